"""Rectangular ranges of cells, and sheets that are filled with them from the top."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.utility import xl_range_abs, xl_rowcol_to_cell
from xlsxwriter.worksheet import Worksheet

# With no cached result, every spreadsheet program calculates a formula on opening.
_NO_CACHED_RESULT = ""


def format_literal(value: float) -> str:
    """Format `value` for use in a formula, with full precision."""
    return f"({value:.17G})"


class CellRange(NamedTuple):
    """A rectangle of cells. `str` gives its absolute address, and indices are relative to it."""

    sheet: Worksheet
    first_row: int
    first_column: int
    row_count: int
    column_count: int

    def select_columns(self, start: int, count: int = 1) -> Self:
        return self._replace(first_column=self.first_column + start, column_count=count)

    def get_address(self, row: int = 0, column: int = 0) -> str:
        cell = xl_rowcol_to_cell(self.first_row + row, self.first_column + column, True, True)
        return f"{self.sheet.name}!{cell}"

    def write_formula(
        self, row: int, column: int, formula: str, cell_format: Format | None = None
    ) -> None:
        """Write `formula`, which has no leading "=", into one cell."""
        position = self.first_row + row, self.first_column + column
        self.sheet.write_formula(*position, f"={formula}", cell_format, _NO_CACHED_RESULT)

    def write_array_formula(self, formula: str) -> None:
        """Fill the whole range with `formula`, which has no leading "="."""
        self.sheet.write_array_formula(*self._corners, f"{{={formula}}}", None, _NO_CACHED_RESULT)

    @property
    def _corners(self) -> tuple[int, int, int, int]:
        last_row = self.first_row + self.row_count - 1
        return (
            self.first_row,
            self.first_column,
            last_row,
            self.first_column + self.column_count - 1,
        )

    def __str__(self) -> str:
        return f"{self.sheet.name}!{xl_range_abs(*self._corners)}"


class SheetBuilder:
    """Appends titled ranges to a new sheet, each below the previous one."""

    def __init__(self, workbook: Workbook, sheet_name: str) -> None:
        self.sheet = workbook.add_worksheet(sheet_name)
        self._title_format = workbook.add_format({"bold": True})
        self._next_row = 0

    def add_range(
        self, title: str, row_count: int, column_count: int, headers: Sequence[str] = ()
    ) -> CellRange:
        """Reserve an empty range below `title` and an optional row of `headers`."""
        self.sheet.write_string(self._next_row, 0, title, self._title_format)
        for column, header in enumerate(headers):
            self.sheet.write_string(self._next_row + 1, column, header)
        first_row = self._next_row + (2 if headers else 1)
        self._next_row = first_row + row_count + 1
        return CellRange(self.sheet, first_row, 0, row_count, column_count)

    def add_matrix(self, title: str, matrix: ArrayLike) -> CellRange:
        """Write a matrix of numbers. A vector becomes one row."""
        values = np.atleast_2d(np.asarray(matrix, float))
        cells = self.add_range(title, values.shape[0], values.shape[1])
        for row, row_values in enumerate(values.tolist(), cells.first_row):
            self.sheet.write_row(row, 0, row_values)
        return cells

    def add_formula(self, title: str, formula: str) -> str:
        """Write `formula` into one cell, and return its address."""
        cells = self.add_range(title, 1, 1)
        cells.write_formula(0, 0, formula)
        return cells.get_address()

    def add_array_formula(
        self, title: str, row_count: int, column_count: int, formula: str
    ) -> CellRange:
        """Write `formula` as an array formula of this shape."""
        cells = self.add_range(title, row_count, column_count)
        cells.write_array_formula(formula)
        return cells


class CalculationSheets(NamedTuple):
    """The sheets behind the calculator: `steps` for formulas, and `constants` for parameters."""

    steps: SheetBuilder
    constants: SheetBuilder
