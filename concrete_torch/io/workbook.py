"""Reading of Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CellError,
    SheetMetadata,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from concrete_torch.arrays import Integers, Mask
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.io.grid import MAX_COLUMNS, Grid
from concrete_torch.io.options import FileOptions
from concrete_torch.io.text import normalize_text
from concrete_torch.io.xlsx import WORKBOOK_PART, Addresses, preprocess_xlsx, require_cell_count

_ODS_PART = "content.xml"
_LONG_ODS_GAP = re.compile(rb'number-rows-repeated="(\d{5,})"')
# calamine does not expose the date system. These are its markers in .xlsx, .ods and .xls (the
# records Date1904 and CalcPrecision).
_DATE_1904_MARKERS = (
    b'date1904="1"',
    b'date1904="true"',
    b'null-date table:date-value="1904',
    b"\x22\x00\x02\x00\x01\x00\x0e\x00\x02\x00",
)


def read_workbook(path: Path, options: FileOptions) -> list[Grid]:
    """Read `options.sheet`, or else every visible sheet."""
    content = metadata = path.read_bytes()
    try:
        # `is_zipfile` is also true for an .xls file with an embedded theme.
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        parts = archive.namelist() if archive else []
        is_ods = _ODS_PART in parts
        if archive and (is_ods or WORKBOOK_PART in parts):
            metadata = archive.read(_ODS_PART if is_ods else WORKBOOK_PART)
        if is_ods:
            _reject_distant_ods_cells(metadata, path)
        workbook = load_workbook(io.BytesIO(content))
        names = _select_sheets(workbook.sheets_metadata, options)
        addresses: dict[str, Addresses] = {}
        if WORKBOOK_PART in parts:
            content, addresses = preprocess_xlsx(content, names)
            workbook = load_workbook(io.BytesIO(content))
        uses_1904_dates = any(marker in metadata for marker in _DATE_1904_MARKERS)
        grids = []
        for name in names:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
            cells = _read_cells(worksheet, addresses.get(name))
            merged_ranges = () if is_ods else worksheet.merged_cell_ranges
            grids.append(Grid(name, cells, None, merged_ranges, uses_1904_dates))
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise InputError(
            f"'{path.name}' cannot be opened as a workbook ({error}). If it is text, name it .csv."
        ) from error
    return grids


def _reject_distant_ods_cells(xml: bytes, path: Path) -> None:
    """calamine allocates every cell up to the last one as soon as it opens an .ods file."""
    for table in xml.split(b"</table:table>"):
        gap = _LONG_ODS_GAP.search(table)
        if gap and table.find(b"office:value-type", gap.end()) >= 0:
            raise InputError(
                f"'{path.name}' has a stray cell {int(gap[1]):,} rows below its table. Ctrl+End "
                "goes to it; delete its row."
            )


def _select_sheets(sheets: Sequence[SheetMetadata], options: FileOptions) -> list[str]:
    sheets = [sheet for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible_names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if options.sheet is None:
        return visible_names
    reference = str(options.sheet)
    for name in names:
        if normalize_text(name) == normalize_text(reference):
            return [name]
    if reference.isdecimal() and 1 <= int(reference) <= len(visible_names):
        return [visible_names[int(reference) - 1]]
    raise InputError(
        f"{options.sheet_setting}: there is no '{reference}' among {names}."
        f"{format_suggestion(reference, names)}"
    )


def _read_cells(sheet: CalamineSheet, addresses: Addresses | None) -> pd.DataFrame:
    require_cell_count(sheet.name, sheet.height * sheet.width)
    cells = np.array(sheet.to_python(skip_empty_area=False, preserve_errors=True), dtype=object)
    if not cells.size:
        return pd.DataFrame()
    is_filled = cells != ""
    rows, columns = _collapse_gaps(is_filled.any(1)), _collapse_gaps(is_filled.any(0))
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"Sheet '{sheet.name}' has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}."
        )
    cells = cells[np.ix_(rows, columns)]
    for column in cells.T:
        if CellError in set(map(type, column)):
            column[:] = [cell.value if isinstance(cell, CellError) else cell for cell in column]
    if addresses is None:
        return pd.DataFrame(cells, rows + 1, columns + 1, dtype=object)
    row_numbers, column_numbers = np.take(addresses.rows, rows), np.take(addresses.columns, columns)
    return pd.DataFrame(cells, row_numbers, column_numbers, dtype=object)


def _collapse_gaps(is_filled: Mask) -> Integers:
    """Return the filled indices and the first of each empty range, since gaps separate tables."""
    return np.flatnonzero(is_filled | np.r_[True, is_filled[:-1]])
