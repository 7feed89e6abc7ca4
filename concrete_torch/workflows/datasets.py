"""Loading the table that a command's `data.*` settings name. This module imports no torch."""

from pathlib import Path

from concrete_torch.data.dataset import YEH_PATH, Dataset, load_dataset
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.workflows.settings import DataSettings


def list_data_paths(data: DataSettings) -> list[Path]:
    """Return the files in `data.path`, or Yeh's table if it is not set.

    Raises:
        InputError: If `data=` selects a table that is not bundled, and `data.path` is not set.
    """
    if data.path is not None:
        return [Path(path).expanduser() for path in to_string_list(data.path)]
    if data.source is not None:
        raise InputError(f"{data.source} Give your copy with data.path=.")
    return [YEH_PATH]


def load_run_dataset(data: DataSettings) -> Dataset:
    """Read the files of `list_data_paths(data)` with the options in `data`."""
    return load_dataset(list_data_paths(data), data)
