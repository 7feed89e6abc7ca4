"""Selection of a file's table, and separation of its data rows from the rest of the sheet."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Mask, drop_empty_masks
from concrete_torch.errors import InputError, require_choice
from concrete_torch.io.cells import (
    MIN_PLACEHOLDER_COUNT,
    CellColumn,
    is_ditto,
    is_placeholder_candidate,
)
from concrete_torch.io.files import read_grids
from concrete_torch.io.grid import Grid
from concrete_torch.io.headers import Header, find_headers
from concrete_torch.io.layout import Layout, find_footnote_rows
from concrete_torch.io.options import DATE_ORDERS, FileOptions, to_string_list
from concrete_torch.io.secondary_tables import align_lower_tables, find_main_headers
from concrete_torch.io.sheet import NonDataRow, Sheet
from concrete_torch.io.summaries import find_summary_rows
from concrete_torch.io.text import Lexicon, normalize_text

_DECIMAL_MARKS = {"point": ".", "comma": ","}
_MIN_UNIQUE_NUMBERS = 5


class _Candidate(NamedTuple):
    grid: Grid
    sheet: Sheet  # Every row below the header.
    header_cells: pd.DataFrame


def read_table(
    path: Path,
    is_suitable: Callable[[Sheet], bool],
    lexicon: Lexicon,
    options: FileOptions,
    preferred_sheet: str | None = None,
) -> Sheet:
    """Read the table of a CSV file or a workbook.

    Args:
        path: The file.
        is_suitable: Whether a sheet has the columns that the caller needs. It selects among a
            workbook's sheets, unless `options.sheet` is set.
        lexicon: The caller's units and result names.
        options: The user's settings.
        preferred_sheet: The name of the sheet to select if several are suitable. If it is given
            and no sheet is suitable, the first is returned, so the caller can report the cause.

    Returns:
        The data rows, without titles, footnotes, summaries and repeated headers.

    Raises:
        InputError: If the file cannot be parsed, has no data rows, or has several suitable sheets.
    """
    if options.decimal is not None:
        require_choice("data.decimal", options.decimal, _DECIMAL_MARKS)
    if options.date_order is not None:
        require_choice("data.date_order", options.date_order, DATE_ORDERS)
    options = replace(options, blank=to_string_list(options.blank))
    grids = read_grids(path, options)
    candidates = list(filter(None, (_split_header(grid, lexicon, options) for grid in grids)))
    # Only the selected sheet's layout is validated, since the others may hold anything.
    if len(candidates) > 1:
        suitable = [c for c in candidates if is_suitable(c.sheet)]
        candidates = suitable or candidates[: None if preferred_sheet is None else 1]
        candidates = [c for c in candidates if c.grid.name == preferred_sheet] or candidates
        # A single column is a list, such as a copy of the results, and not a table.
        candidates = [c for c in candidates if len(c.sheet.headers) > 1] or candidates
    if len(candidates) > 1:
        names = ", ".join(f"'{candidate.grid.name}'" for candidate in candidates)
        raise InputError(
            f"'{path.name}' has several tables. Choose one with {options.sheet_setting}: {names}."
        )
    sheet = _select_data_rows(candidates[0], lexicon, options) if candidates else None
    if sheet is None:
        is_workbook = not any(grid.delimiter for grid in grids)
        hint = f" A hidden sheet is read only if {options.sheet_setting} names it." * is_workbook
        raise InputError(f"'{path.name}' has no rows of data.{hint}")
    return sheet


def _split_header(grid: Grid, lexicon: Lexicon, options: FileOptions) -> _Candidate | None:
    """Return None if there are no numbers below the header."""
    cells = grid.cells
    if cells.empty:
        return None
    headers, start = find_headers(cells, lexicon, options.blank)
    if start >= len(cells):
        return None
    # A cell that is merged over several rows is stored in the first of them.
    for (first_row, column), (last_row, last_column) in grid.merged_ranges:
        is_in_body = first_row + 1 in cells.index and first_row + 1 >= cells.index[start]
        if is_in_body and column == last_column and column + 1 in cells.columns:
            value: Any = cells.loc[first_row + 1, column + 1]
            cells.loc[first_row + 1 : last_row + 1, column + 1] = value
    body = cells.iloc[start:].set_axis([header.name for header in headers], axis=1)
    decimal = _DECIMAL_MARKS.get(options.decimal or "")
    sheet = Sheet(grid.name, headers, body, {}, grid.delimiter, decimal, options.date_order)
    sheet.uses_1904_dates = grid.uses_1904_dates
    sheet = _parse_columns(sheet, body, lexicon, options)
    if not any(c.is_number.any() or c.is_error.any() for c in sheet.columns.values()):
        return None
    return _Candidate(grid, _select_columns(sheet, headers), cells.iloc[:start])


def _parse_columns(
    sheet: Sheet, cells: pd.DataFrame, lexicon: Lexicon, options: FileOptions
) -> Sheet:
    columns = {n: CellColumn(cells[n], lexicon.is_unit, options.blank) for n in sheet.names}
    return replace(sheet, cells=cells, columns=columns)


def _select_columns(sheet: Sheet, headers: list[Header]) -> Sheet:
    """Keep the columns of `headers`, except those with no name and no value."""
    headers = [h for h in headers if h.is_named or not sheet.get_column(h.name).is_missing.all()]
    columns = {header.name: sheet.get_column(header.name) for header in headers}
    return replace(sheet, headers=headers, cells=sheet.cells[list(columns)], columns=columns)


def _select_data_rows(
    candidate: _Candidate, lexicon: Lexicon, options: FileOptions
) -> Sheet | None:
    grid, sheet, header_cells = candidate
    sheet = _select_columns(sheet, find_main_headers(sheet))
    if dittos := drop_empty_masks({n: c.match_text(is_ditto) for n, c in sheet.columns.items()}):
        sheet = _parse_columns(sheet, _fill_ditto_marks(sheet, dittos), lexicon, options)
    cells, is_header = align_lower_tables(sheet, header_cells, grid, lexicon)
    if cells is not None:
        sheet = _parse_columns(sheet, cells, lexicon, options)

    layout = Layout(sheet)
    is_candidate = layout.has_numbers & ~is_header
    is_footnote = find_footnote_rows(layout) & is_candidate
    is_summary = find_summary_rows(sheet, layout, is_candidate, is_candidate & ~is_footnote)
    is_data = is_candidate & ~is_footnote & ~is_summary
    if not is_data.any():
        for name in (name for name, column in sheet.columns.items() if column.is_error.any()):
            raise InputError(sheet.describe_errors(name))
        return None
    masks: dict[str, Mask] = {
        NonDataRow.HEADER: is_header,
        NonDataRow.TEXT: ~layout.is_empty & ~layout.has_numbers & ~is_header,
        NonDataRow.FOOTNOTE: is_footnote & ~is_summary,
        NonDataRow.SUMMARY: is_summary,
    }
    cells = sheet.cells
    if not is_data.all():
        columns = {name: column.select_rows(is_data) for name, column in sheet.columns.items()}
        sheet = replace(sheet, cells=cells[is_data], columns=columns)
        sheet = _select_columns(sheet, sheet.headers)
    for kind, rows in drop_empty_masks(masks).items():
        sheet.non_data_rows[kind] = cells.index[rows].tolist()
    if sheet.non_data_rows:
        sheet.non_data_cells = cells.loc[~is_data & ~layout.is_empty, sheet.names]
    if grid.delimiter is not None:
        _reject_overlong_rows(sheet)
    _mark_placeholders(sheet)
    return sheet


def _fill_ditto_marks(sheet: Sheet, masks: dict[str, Mask]) -> pd.DataFrame:
    """Return the cells, with each one in its column's mask replaced by the cell above."""
    cells, indices = sheet.cells.copy(), np.arange(len(sheet.cells))
    # Empty rows and headings between two records are skipped.
    has_numbers = Layout(sheet).has_numbers
    for name, is_mark in masks.items():
        previous = np.maximum.accumulate(np.where(has_numbers & ~is_mark, indices, -1))
        sources = np.where(is_mark & (previous >= 0), previous, indices)
        cells[name] = pd.Series(cells[name].to_numpy()[sources], cells.index, dtype=object)
    return cells


def _reject_overlong_rows(sheet: Sheet) -> None:
    """A number after the last named column means that a cell was split, shifting the others."""
    last = sheet.get_column(sheet.names[-1])
    is_named = [header.is_named for header in sheet.headers]
    if any(is_named) and not is_named[-1] and last.is_number.any():
        raise InputError(
            f"Row {last.row_numbers[last.is_number][0]} has more cells than the header "
            "has names. Name every column, and quote numbers that contain a comma."
        )


def _mark_placeholders(sheet: Sheet) -> None:
    """Mark a short word that recurs in numeric columns as a missing value."""
    counts: dict[str, Counter[str]] = {}  # By text, then by column.
    for name, column in sheet.columns.items():
        codes = np.flatnonzero(column.parsed.is_text)
        is_measurement = column.parsed.is_number.sum() >= max(_MIN_UNIQUE_NUMBERS, 2 * len(codes))
        if len(codes) and (is_measurement or column.is_mostly_numeric):
            for code, count in zip(codes, np.bincount(column.codes)[codes].tolist(), strict=True):
                text = normalize_text(column.unique_cells[code])
                counts.setdefault(text, Counter())[name] += count
    for text, by_column in sorted(counts.items()):
        if (count := by_column.total()) >= MIN_PLACEHOLDER_COUNT and is_placeholder_candidate(text):
            names = ", ".join(f"'{name}'" for name in by_column)
            sheet.diagnostics.append(f"'{text}' is read as a blank in {count:,} cells of {names}.")
            for name in by_column:
                sheet.columns[name].mark_placeholder(text)
