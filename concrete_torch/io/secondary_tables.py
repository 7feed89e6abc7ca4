"""Further tables on a sheet: each is read by its own header, excluded, or rejected."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from concrete_torch.arrays import Integers, Mask
from concrete_torch.errors import InputError
from concrete_torch.io.grid import Grid
from concrete_torch.io.headers import Header, find_headers
from concrete_torch.io.layout import Layout
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import Lexicon, format_cell, format_column_letters, normalize_text

_SAMPLE_ROWS = 8
_MIN_COMMON_NAMES = 3


def _normalize_name(name: object) -> str:
    """Remove what differs when a name is typed again: case, punctuation and a "[2]" suffix."""
    return re.sub(r" \[\d+\]$|[^\w%]|_", "", normalize_text(format_cell(name)))


def find_main_headers(sheet: Sheet) -> list[Header]:
    """Return the main table's headers. A short list beside it is excluded, with a diagnostic."""
    named = [header for header in sheet.headers if header.is_named]
    keys = [_normalize_name(header.name) for header in named]
    _reject_names_in_unnamed_columns(sheet, set(keys))
    gaps = [index for index, (a, b) in enumerate(pairwise(named), 1) if b.number > a.number + 1]
    restarts = [index for index in range(1, len(keys)) if keys[index] == keys[0]]
    for split in sorted({*gaps, *restarts}):
        left, right = set(keys[:split]), set(keys[split:])
        if len(left & right) >= max(_MIN_COMMON_NAMES, len(left) - 1, len(right) - 1):
            raise _build_side_table_error(sheet.cells.index[0] - 1, named[split])

    headers = sheet.headers
    blocks = [named[start:stop] for start, stop in pairwise([0, *gaps, len(named)])]
    if len(blocks) < 2:
        return headers
    heights = [_compute_height(sheet, block) for block in blocks]
    main_keys = {_normalize_name(header.name) for header in blocks[int(np.argmax(heights))]}
    for block, height in zip(blocks, heights, strict=True):
        if len(block) < 2 or not 0 < height < max(heights):
            continue
        common_count = len({_normalize_name(header.name) for header in block} & main_keys)
        labels = sheet.get_column(block[0].name)
        is_list = labels.is_text[:height].all() and len(set(labels.codes[:height])) == height
        if is_list and height <= max(heights) / 2:
            headers = [header for header in headers if header not in block]
            span = "-".join(format_column_letters(h.number) for h in (block[0], block[-1]))
            sheet.diagnostics.append(f"Columns {span} are a separate table, and are not read.")
        elif common_count > len(block) / 2 or (common_count and block[0].name.endswith("]")):
            raise _build_side_table_error(sheet.cells.index[0] - 1, block[0])
    return headers


def _compute_height(sheet: Sheet, headers: Sequence[Header]) -> int:
    is_filled = ~np.all([sheet.get_column(header.name).is_missing for header in headers], axis=0)
    return int(np.flatnonzero(is_filled).max(initial=-1)) + 1


def _reject_names_in_unnamed_columns(sheet: Sheet, keys: set[str]) -> None:
    """Raise if the header's names recur in a lower row, beside the table."""
    unnamed = [header for header in sheet.headers if not header.is_named]
    if keys and unnamed:
        columns = (sheet.get_column(header.name) for header in unnamed)
        is_name = np.array([c.match_text(lambda t: _normalize_name(t) in keys) for c in columns])
        for row in np.flatnonzero(is_name.sum(0) >= _MIN_COMMON_NAMES).tolist():
            raise _build_side_table_error(sheet.cells.index[row], unnamed[is_name[:, row].argmax()])


def _build_side_table_error(row_number: int, header: Header) -> InputError:
    return InputError(
        f"Row {row_number}, column {format_column_letters(header.number)}: a second table starts "
        "beside the first. Move its rows below the first table, or to a separate sheet."
    )


def align_lower_tables(
    sheet: Sheet, header_cells: pd.DataFrame, grid: Grid, lexicon: Lexicon
) -> tuple[pd.DataFrame | None, Mask]:
    """Put the columns of each table below the first into the first table's order.

    Returns:
        The reordered cells, or None if the order is already the same, and the mask of header rows.
    """
    layout = Layout(sheet)
    column_numbers = [sheet.get_header(name).number for name in layout.names]
    header_keys = header_cells[column_numbers].map(_normalize_name).to_numpy(object)
    is_header = _find_header_candidates(layout, header_keys)
    if not is_header.any():
        return None, is_header
    cells, aligned = sheet.cells[layout.names].to_numpy(), sheet.cells.to_numpy(copy=True)
    data_rows = np.flatnonzero(layout.has_numbers & ~is_header)
    header_rows = np.flatnonzero(is_header)
    orders: list[tuple[int, list[int] | None]] = []
    # Header rows with no data row between them form one header.
    boundaries = np.flatnonzero(np.diff(np.searchsorted(data_rows, header_rows))) + 1
    for rows in np.split(header_rows, boundaries):
        start = int(rows[0])
        sample_rows = data_rows[np.searchsorted(data_rows, start) :][:_SAMPLE_ROWS]
        if all(_is_repeated_header(cells[row], header_keys, layout) for row in rows):
            # A row of units alone does not determine the order.
            if not all(_is_unit_row(cells[row], lexicon) for row in rows):
                orders.append((start, None))
        elif _is_header_of(layout, rows, sample_rows):
            # The row above may be a group header.
            first = start - int(start > 0 and not layout.has_numbers[start - 1])
            block = sheet.cells.index[[*range(first, sample_rows[0]), *sample_rows]]
            block_cells = grid.cells.loc[block, [header.number for header in sheet.headers]]
            headers = find_headers(block_cells, lexicon)[0]
            orders.append((start, _match_headers(sheet, headers, start)))
        else:
            is_header[rows] = False
    if all(order is None for _, order in orders):
        return None, is_header
    for (start, order), (stop, _) in pairwise([*orders, (len(aligned), None)]):
        if order is not None:
            aligned[start:stop] = aligned[start:stop, order]
            row_number = sheet.cells.index[start]
            sheet.diagnostics.append(f"The table at row {row_number} is read by its own header.")
    return pd.DataFrame(aligned, sheet.cells.index, sheet.names, dtype=object), is_header


def _find_header_candidates(layout: Layout, header_keys: np.ndarray) -> Mask:
    """Find the rows with more names than numbers in the numeric columns."""
    is_name = layout.is_text.copy()
    for index, column in enumerate(layout.columns):
        # Among unitless numbers, "28 days" is a name.
        if 0 < sum(column.unit_counts.values()) < column.is_number.sum() / 2:
            is_name[:, index] |= column.units.astype(bool)
    is_name &= layout.is_numeric_column
    rows = np.flatnonzero(is_name.any(1))
    codes, is_name = np.array([column.codes[rows] for column in layout.columns]).T, is_name[rows]
    for index in np.flatnonzero(layout.is_numeric_column).tolist():
        # So is a unitless 28, if the first header has it in that column.
        keys, cells = set(header_keys[:, index]) - {""}, layout.columns[index].unique_cells
        repeats = [c for c in np.unique(codes[:, index]) if _normalize_name(cells[c]) in keys]
        is_name[:, index] |= np.isin(codes[:, index], repeats)
    number_counts = (layout.is_number[rows] & layout.is_numeric_column & ~is_name).sum(1)
    is_header = np.zeros(len(layout.has_numbers), bool)
    for row in np.flatnonzero(is_name.sum(1) > np.maximum(number_counts, 1)):
        columns = np.flatnonzero(is_name[row])
        names = (layout.columns[index].unique_cells[codes[row, index]] for index in columns)
        # The same text in every cell is a placeholder.
        is_header[rows[row]] = len(set(map(normalize_text, names))) > 1
    return is_header


def _is_repeated_header(row: np.ndarray, header_keys: np.ndarray, layout: Layout) -> bool:
    """Return whether `row` equals a row of the first header, except in one text column."""
    differs = header_keys != np.array(list(map(_normalize_name, row)), object)
    return bool((~differs[:, layout.is_numeric_column].any(1) & (differs.sum(1) <= 1)).any())


def _is_unit_row(row: np.ndarray, lexicon: Lexicon) -> bool:
    texts = [text for text in map(format_cell, row) if text]
    return sum(map(lexicon.is_unit, texts)) > len(texts) / 2


def _is_header_of(layout: Layout, rows: Integers, data_rows: Integers) -> bool:
    """A header spans the numeric columns of `data_rows`; a comment spans only some of them."""
    if not len(data_rows) or layout.value_counts[data_rows].max() < 2:
        return False
    return bool((~layout.is_missing[rows].all(0))[layout.is_number[data_rows].any(0)].mean() > 0.6)


def _match_headers(sheet: Sheet, headers: list[Header], start: int) -> list[int] | None:
    """Return the index in `headers` of each column of `sheet`, or None for the same order."""
    subject = f"Row {sheet.cells.index[start]} starts a second table"
    remedy = "Move it to a separate sheet, or give both tables the same columns."
    unmatched = {index: header for index, header in enumerate(headers) if header.is_named}
    order, missing_names = {}, []
    for index, expected in enumerate(sheet.headers):
        if not expected.is_named:
            continue
        key = _normalize_name(expected.name)
        match = next((i for i, h in unmatched.items() if _normalize_name(h.name) == key), None)
        if match is None:
            missing_names.append(expected.name)
            continue
        order[index], unit = match, unmatched.pop(match).unit_text
        if unit and _normalize_name(unit) != _normalize_name(expected.unit_text):
            raise InputError(f"{subject}, which gives '{expected.name}' in {unit}. {remedy}")
    if missing_names or unmatched:
        differences = [f"has '{header.name}'" for header in unmatched.values()][:1]
        differences += [f"lacks '{name}'" for name in missing_names[:1]]
        raise InputError(f"{subject}, with other columns: it {' and '.join(differences)}. {remedy}")
    unused = iter(sorted(set(range(len(headers))) - set(order.values())))
    indices = [order[index] if index in order else next(unused) for index in range(len(headers))]
    return None if indices == sorted(indices) else indices
