"""Dispatch on a file's format."""

from pathlib import Path

from concrete_torch.errors import InputError
from concrete_torch.io.delimited import read_delimited
from concrete_torch.io.grid import Grid
from concrete_torch.io.options import FileOptions
from concrete_torch.io.workbook import read_workbook

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_TEXT_MEGABYTES = 500
MAX_WORKBOOK_MEGABYTES = 100


def read_grids(path: Path, options: FileOptions | None = None) -> list[Grid]:
    """Read the raw cells of a text file or a workbook.

    Args:
        path: The file. Its suffix determines whether it is a workbook.
        options: The sheet and the encoding. By default, every visible sheet is read.

    Returns:
        One grid for a text file, or one for each selected sheet.

    Raises:
        InputError: If the file is absent, empty, too large or malformed.
    """
    if not path.is_file():
        raise InputError(f"There is no file at '{path}'.")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    limit = MAX_WORKBOOK_MEGABYTES if is_workbook else MAX_TEXT_MEGABYTES
    if path.stat().st_size > limit * 1e6:
        raise InputError(f"'{path.name}' is larger than the limit of {limit} MB. Split it.")
    if not path.stat().st_size:
        raise InputError(f"'{path.name}' is empty.")
    options = options or FileOptions()
    return read_workbook(path, options) if is_workbook else [read_delimited(path, options.encoding)]
