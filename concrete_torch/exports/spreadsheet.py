"""Atomic writing of XlsxWriter workbooks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xlsxwriter import Workbook

from concrete_torch.runtime.storage import write_bytes

# Users' text is never interpreted as a formula or a link. The workbook is built in memory because,
# on a full disk, XlsxWriter raises its own exception type and leaves its zip file open.
WORKBOOK_OPTIONS = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}


@contextmanager
def create_workbook(path: Path) -> Iterator[Workbook]:
    """Create a workbook, and save it atomically if the `with` block raises no exception.

    Args:
        path: The file to write.

    Yields:
        The empty workbook.
    """
    buffer = io.BytesIO()
    with Workbook(buffer, WORKBOOK_OPTIONS) as workbook:
        yield workbook
    write_bytes(path, buffer.getvalue())
