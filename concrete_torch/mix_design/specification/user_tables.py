"""Reading of a user's table of materials or products, whose records may contain only text."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.data.sheets import LEXICON, build_sheet, read_sheet
from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn
from concrete_torch.io.files import read_grids
from concrete_torch.io.sheet import NonDataRow, Sheet
from concrete_torch.io.text import format_cell


def read_user_table(
    path: Path,
    is_key_header: Callable[[str], bool],
    is_record: Callable[[dict[str, str]], bool],
) -> Sheet:
    """Read a table as `train` does, but also keep the records that have no numeric cell.

    Args:
        path: A CSV file or a workbook.
        is_key_header: Whether a header is that of a column which the table must have.
        is_record: Whether a row with few or no numbers, as text by header, is a record.

    Raises:
        InputError: If the file cannot be parsed.
    """

    def is_suitable(sheet: Sheet) -> bool:
        return any(map(is_key_header, sheet.names))

    text_sheet = _read_text_table(path, is_key_header, is_record)
    try:
        sheet = read_sheet(path, is_suitable)
    except InputError:
        if text_sheet is None:
            raise
        return text_sheet
    sheet = _restore_records(sheet, is_record)
    # The reader takes leading records without numbers for further rows of the header.
    if text_sheet is not None and text_sheet.cells.index[0] < sheet.cells.index[0]:
        return text_sheet
    return sheet


def _restore_records(sheet: Sheet, is_record: Callable[[dict[str, str]], bool]) -> Sheet:
    """Move the records that were taken for text or footnotes back into the table."""
    if sheet.non_data_cells is None:
        return sheet
    kinds = (NonDataRow.TEXT, NonDataRow.FOOTNOTE)
    rows = [row for kind in kinds for row in sheet.non_data_rows.get(kind, [])]
    records = _select_records(sheet.non_data_cells.loc[rows], is_record)
    if records.empty:
        return sheet
    cells = pd.concat([sheet.cells.astype(object), records.astype(object)]).sort_index()
    return replace(
        sheet,
        cells=cells,
        columns={name: CellColumn(cells[name], LEXICON.is_unit) for name in sheet.names},
        non_data_rows={
            kind: remaining
            for kind, numbers in sheet.non_data_rows.items()
            if (remaining := [number for number in numbers if number not in records.index])
        },
    )


def _read_text_table(
    path: Path,
    is_key_header: Callable[[str], bool],
    is_record: Callable[[dict[str, str]], bool],
) -> Sheet | None:
    """Take the first row with a key header as the header. Returns None unless one sheet has it."""
    sheets = []
    for grid in read_grids(path):
        texts = grid.cells.map(format_cell)
        is_header = texts.map(is_key_header).any(axis=1) & ((texts != "").sum(axis=1) > 1)
        for index in np.flatnonzero(is_header)[:1]:
            names = texts.iloc[index]
            names = names[(names != "") & ~names.duplicated()]
            body = grid.cells.iloc[index + 1 :][names.index].set_axis(list(names), axis=1)
            sheets.append(build_sheet(_select_records(body, is_record).astype(object)))
    return sheets[0] if len(sheets) == 1 and len(sheets[0].cells) else None


def _select_records(
    cells: pd.DataFrame, is_record: Callable[[dict[str, str]], bool]
) -> pd.DataFrame:
    mask = [
        is_record({str(name): format_cell(cell) for name, cell in row.items()})
        for _, row in cells.iterrows()
    ]
    return cells[np.array(mask, bool)]
