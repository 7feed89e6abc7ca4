"""A parsed table: named columns of cells, indexed by spreadsheet row."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.errors import InputError
from concrete_torch.io.cells import UNCALCULATED, CellColumn
from concrete_torch.io.headers import Header


class NonDataRow(StrEnum):
    """Why a non-empty row is not a record. The value is the display text.

    Attributes:
        HEADER: The header is repeated, or starts a further table.
        TEXT: The row has no numbers.
        FOOTNOTE: The row is text with one or two numbers.
        SUMMARY: The row holds statistics of other rows.
    """

    HEADER = "a header"
    TEXT = "no numbers"
    FOOTNOTE = "a note"
    SUMMARY = "a summary"


@dataclass
class Sheet:
    """The table of a text file or of one worksheet.

    Attributes:
        name: The worksheet's name, or "" for a text file.
        headers: One header for each column.
        cells: The raw cells of the data rows, indexed by row number and column name.
        columns: The parsed cells, by column name.
        delimiter: The field delimiter of a text file.
        decimal: The decimal mark that the user set, "." or ",".
        date_order: The date order that the user set.
        uses_1904_dates: Whether serial dates count from 1904.
        non_data_rows: The numbers of the rows that are not records, by `NonDataRow`.
        non_data_cells: The raw cells of those rows, which `predict` copies to its output.
        diagnostics: Messages for the audit about the decisions made while reading.
    """

    name: str
    headers: list[Header]
    cells: pd.DataFrame
    columns: dict[str, CellColumn]
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    uses_1904_dates: bool = False
    non_data_rows: dict[str, list[int]] = field(default_factory=dict)
    non_data_cells: pd.DataFrame | None = None
    diagnostics: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The column names, in order."""
        return [header.name for header in self.headers]

    @property
    def column_numbers(self) -> dict[str, int]:
        """Each column's 1-based number in the spreadsheet, by name."""
        return {header.name: header.number for header in self.headers}

    def get_header(self, name: str) -> Header:
        """Look up a column's header.

        Args:
            name: One of `names`.

        Returns:
            The header.
        """
        return next(header for header in self.headers if header.name == name)

    def get_column(self, name: str) -> CellColumn:
        """Look up a column's parsed cells.

        Args:
            name: One of `names`.

        Returns:
            The column.
        """
        return self.columns[name]

    def parse_numbers(self, name: str, strict: bool = True, allow_errors: bool = False) -> Floats:
        """Return a column's numbers, without converting units.

        Args:
            name: One of `names`.
            strict: Whether to raise for text, spreadsheet errors and an ambiguous decimal mark.
            allow_errors: Whether spreadsheet errors become NaN even if `strict`. The caller then
                handles the rows in `get_column(name).is_error`.

        Returns:
            The values, of shape [rows], with NaN where a cell is not a number.

        Raises:
            InputError: If `strict` and a cell cannot be parsed.
        """
        column = self.get_column(name)
        parsed = column.parsed
        point, comma = parsed.point_values, parsed.comma_values
        values = np.where(np.isfinite(point), point, comma)
        is_ambiguous = np.isfinite(point) & np.isfinite(comma) & (point != comma)
        if is_ambiguous.any() and self._infer_decimal_mark(name, is_ambiguous, strict) == ",":
            values = np.where(is_ambiguous, comma, values)
        if strict and parsed.is_text.any():
            row, text = column.find_first_cell(parsed.is_text)
            other_count = int(column.is_text.sum()) - 1
            remedy = f"Correct it, or if it means not measured, give data.blank=[{text[:40]}]"
            raise InputError(
                f"Row {row}, column '{name}': '{text[:40]}' is not a number"
                + (f", nor are {other_count:,} more cells there" if other_count else "")
                + f". {'Correct or empty it' if any(map(str.isdigit, text)) else remedy}."
            )
        if strict and not allow_errors and parsed.is_error.any():
            raise InputError(self.describe_errors(name))
        return np.where(parsed.is_number, values, np.nan)[column.codes]

    def describe_errors(self, name: str) -> str:
        """Describe a column's first spreadsheet error.

        Args:
            name: A column that has such an error.

        Returns:
            A message with the row, the error and the remedy.
        """
        column = self.get_column(name)
        row, text = column.find_first_cell(column.parsed.is_error)
        count = int(column.is_error.sum()) - 1
        cause, remedy = f"the error {text}", "Correct the formula"
        if text == UNCALCULATED:
            cause = "a formula with no saved value"
            remedy = "Open the file in a spreadsheet, recalculate and save it"
        others = f", and {count:,} more cells there have no value either" if count else ""
        return f"Row {row}, column '{name}' holds {cause}{others}. {remedy}."

    def _infer_decimal_mark(self, name: str, is_ambiguous: Mask, strict: bool) -> str:
        """Resolve cells such as 1,234 by the setting, the column, or else the other columns."""
        if self.decimal:
            return self.decimal
        marks = self.get_column(name).decimal_marks or {
            mark for c in self.columns.values() if c.is_mostly_numeric for mark in c.decimal_marks
        }
        if len(marks) == 1:
            return next(iter(marks))
        if not strict or (self.delimiter == "," and not marks):
            return "."
        row, text = self.get_column(name).find_first_cell(is_ambiguous)
        raise InputError(
            f"Row {row}, column '{name}': '{text}' may be a decimal or a number in the "
            "thousands. Give the decimal mark with data.decimal=point or data.decimal=comma."
        )
