"""Table reading with the vocabulary of concrete, and conversion of a column to one unit."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_names import find_column, is_age_label, mentions_strength
from concrete_torch.data.columns import ColumnMetadata, parse_header
from concrete_torch.data.units import get_conversion, get_unit_kind, parse_unit
from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn, parse_cell
from concrete_torch.io.headers import Header
from concrete_torch.io.options import FileOptions
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.table import read_table
from concrete_torch.io.text import Lexicon

# Common markers for "not measured" in a column that cannot be negative.
_MISSING_SENTINELS = (-1, -9, -99, -999, -9999)
_MIN_SENTINEL_COUNT = 3


def _is_unit(text: str) -> bool:
    """A single letter after a number is usually part of a label, as in mix 1C or 3N."""
    is_long_enough = len(text) > 1 or text in "%dhjwyl" or not text.isascii()
    return is_long_enough and parse_unit(text) is not None


LEXICON = Lexicon(_is_unit, mentions_strength, is_age_label)


def read_sheet(
    path: Path,
    is_suitable: Callable[[Sheet], bool],
    options: FileOptions | None = None,
    preferred_sheet: str | None = None,
) -> Sheet:
    """Call `concrete_torch.io.read_table` with the units and result names of concrete.

    Args:
        path: A CSV file or a workbook.
        is_suitable: Whether a sheet has the columns that the caller needs.
        options: The user's settings.
        preferred_sheet: The name of the sheet to select if several are suitable.

    Returns:
        The file's table.

    Raises:
        InputError: If the file cannot be parsed, has no data rows, or has several suitable sheets.
    """
    return read_table(path, is_suitable, LEXICON, options or FileOptions(), preferred_sheet)


def build_sheet(frame: pd.DataFrame) -> Sheet:
    """Parse a frame's cells as a file's are parsed.

    Args:
        frame: Any table. A repeated column name gets a suffix, as in "Water [2]".

    Returns:
        A sheet with the frame's index and cells, in which an ambiguous decimal mark is a point.
    """

    def parse_column(cells: "pd.Series[Any]") -> CellColumn:
        if pd.api.types.is_numeric_dtype(cells):
            return CellColumn(pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index))
        if cells.dtype != object:
            cells = cells.astype(str).where(cells.notna())
        return CellColumn(cells.astype(object).where(cells.notna(), ""), _is_unit)

    names = pd.Series(list(map(str, frame.columns)), dtype=object)
    counts = names.groupby(names).cumcount() + 1
    names = names.where(counts == 1, names + counts.map(" [{}]".format))
    frame = frame.set_axis(list(names), axis=1)
    headers = [Header(number, name) for number, name in enumerate(frame.columns, 1)]
    columns = {name: parse_column(frame[name]) for name in frame.columns}
    return Sheet("", headers, frame, columns, decimal=".")


def resolve_column(sheet: Sheet, reference: object, option: str) -> str:
    """Find the column that a setting refers to.

    Args:
        sheet: The table.
        reference: A name, loosely spelled, or a 1-based column number.
        option: The setting's name, for messages.

    Returns:
        The column's exact name.

    Raises:
        InputError: If no column or several columns match.
    """
    return find_column(reference, sheet.column_numbers, option)


def parse_header_unit(header: Header) -> str | None:
    """Return the unit that `header` states in its name or its row of units."""
    return parse_header(header.name, header.unit_text).unit


def describe_column(sheet: Sheet, name: str, unit_override: str | None = None) -> ColumnMetadata:
    """Describe a column by its header, and by the units in its cells.

    Args:
        sheet: The table.
        name: The column's name.
        unit_override: The unit that the user set.

    Returns:
        The metadata. Its unit is that of the unitless cells or, if every cell has a unit, the most
        frequent one.
    """
    header, column = sheet.get_header(name), sheet.get_column(name)
    unit, header_unit, unit_counts = unit_override, parse_header_unit(header), column.unit_counts
    cell_unit = next(map(parse_unit, unit_counts), None)
    if unit is None and cell_unit is not None and not _is_same_percentage(cell_unit, header_unit):
        is_unitless = column.is_number & ~column.units.astype(bool)
        is_time = get_unit_kind(cell_unit) == "time"
        if not is_unitless.any():
            unit = "days" if is_time and len(set(map(parse_unit, unit_counts))) > 1 else cell_unit
        elif header_unit is None and is_time:
            unit = "days"
        elif header_unit is None:
            # A unit in a minority of the nonzero cells marks an exception, not the column's unit.
            unitless_count = np.count_nonzero(sheet.parse_numbers(name, strict=False)[is_unitless])
            unit = cell_unit if unitless_count <= sum(unit_counts.values()) else None
    return parse_header(name, header.unit_text, unit)


def _is_same_percentage(cell_unit: str, column_unit: str | None) -> bool:
    return cell_unit == "%" and (column_unit or "").startswith("%")


def read_column_values(sheet: Sheet, name: str, unit: str | None) -> Floats:
    """Read a numeric column, converting each cell that has its own unit.

    Args:
        sheet: The table.
        name: The column's name.
        unit: The unit of the column's unitless cells, and of the result.

    Returns:
        The values, of shape [rows], with NaN for missing cells and spreadsheet errors.

    Raises:
        InputError: If a cell is text, or its unit cannot be converted to `unit`.
    """
    values, column = sheet.parse_numbers(name, allow_errors=True), sheet.get_column(name)
    for text in column.unit_counts:
        cell_unit, rows = str(parse_unit(text)), column.units == text
        if _is_same_percentage(cell_unit, unit):
            continue
        if unit is None or get_unit_kind(cell_unit) != get_unit_kind(unit):
            others = f"are in {unit}" if unit else "state no unit"
            raise InputError(
                f"Row {column.row_numbers[rows][0]}, column '{name}' is in {text}, but the other "
                f"cells {others}. Correct it, or give their unit with data.units.{name}=UNIT."
            )
        factor, offset = get_conversion(cell_unit, unit, name)
        values[rows] = values[rows] * factor + offset
    return values


def find_missing_sentinel(values: Floats) -> float | None:
    """Return the number, such as -1, that denotes a missing value in `values`, if there is one."""
    negatives = values[values < 0]
    is_repeated = len(negatives) >= _MIN_SENTINEL_COUNT and np.ptp(negatives) == 0
    return float(negatives[0]) if is_repeated and negatives[0] in _MISSING_SENTINELS else None


def find_error_rows(sheet: Sheet, names: Iterable[str]) -> dict[str, Mask]:
    """Find the spreadsheet errors in some columns.

    Args:
        sheet: The table.
        names: The columns' names.

    Returns:
        For each column that has errors, a description and the mask of its rows.
    """
    return {
        f"an error or an uncalculated formula in '{name}'": is_error
        for name in names
        if np.any(is_error := sheet.get_column(name).is_error)
    }


def parse_quantity(value: object, option: str) -> tuple[float, str | None]:
    """Parse the value of a setting, such as "5000 psi". An ambiguous decimal mark is a point.

    Args:
        value: A number, or text with an optional unit.
        option: The setting's name, for messages.

    Returns:
        The number and its unit, if any.

    Raises:
        InputError: If `value` is not a number.
    """
    cell = parse_cell(value, lambda text: parse_unit(text) is not None)
    if not cell.is_number:
        raise InputError(f"{option} must be a number; got '{value}'.")
    number = cell.point_value if math.isfinite(cell.point_value) else cell.comma_value
    return number, parse_unit(cell.unit or "")
