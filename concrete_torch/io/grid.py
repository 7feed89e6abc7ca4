"""The raw cells of a file, before a header is identified."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

MAX_COLUMNS = 1000
MAX_CELLS = 30_000_000


@dataclass(frozen=True)
class Grid:
    """The cells of a text file or of one sheet.

    Attributes:
        name: The sheet's name, or "" for a text file.
        cells: Indexed by 1-based row and column numbers. Empty ranges may be omitted.
        delimiter: The field delimiter of a text file.
        merged_ranges: The 0-based (row, column) of each merged range's first and last cell.
        uses_1904_dates: Whether the workbook's serial dates count from 1904.
    """

    name: str
    cells: pd.DataFrame
    delimiter: str | None = None
    merged_ranges: Sequence[tuple[tuple[int, int], tuple[int, int]]] = ()
    uses_1904_dates: bool = False
