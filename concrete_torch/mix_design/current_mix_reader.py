"""Reading of the current mix (the setting `today`) from values, a frame or a file."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.data.alignment import AlignedInputs, align_to_schema
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.column_names import normalize_name, parse_role, rank_age_name
from concrete_torch.data.columns import parse_header
from concrete_torch.data.prediction_input import parse_mix_settings
from concrete_torch.data.schema import Schema
from concrete_torch.data.sheets import describe_column, read_sheet
from concrete_torch.data.units import get_unit_kind
from concrete_torch.data.validation.extra_columns import FindingKind
from concrete_torch.errors import InputError
from concrete_torch.io.options import FileOptions
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import format_cell, normalize_text
from concrete_torch.mix_design.specification.settings import CurrentMixSource

FILE_KEY, ROW_KEY, SHEET_KEY = "file", "row", "sheet"
# The number of rows that are searched for the names of materials.
_MAX_MATERIAL_ROWS = 50


class _CurrentMixOptions(FileOptions):
    sheet_setting = "today.sheet"


class MixValues(NamedTuple):
    """The values that a source has for a mix.

    Attributes:
        values: By input index, in the model's units.
        omitted_indices: The optional materials that a table does not list. Their values are 0.
    """

    values: dict[int, float]
    omitted_indices: list[int]


def read_current_mix(
    source: CurrentMixSource, schema: Schema, material_indices: Collection[int]
) -> MixValues:
    """Read `source`. A mapping may have a "file", "sheet" and "row"; other keys override values."""
    settings = dict(source) if isinstance(source, Mapping) else {FILE_KEY: source}
    table, row, sheet_name = (settings.pop(key, None) for key in (FILE_KEY, ROW_KEY, SHEET_KEY))
    overrides = parse_mix_settings(settings, schema, "today")
    if table is None:
        if row is not None:
            raise InputError(
                f"today has the row {row} but no file. Add one, as in "
                "today={'file': PATH, 'row': 17}."
            )
        return MixValues(overrides, [])

    if isinstance(table, pd.DataFrame | pd.Series):
        aligned, row_index = _align_frame(table, schema), 0
    else:
        options = _CurrentMixOptions(sheet=None if sheet_name is None else str(sheet_name))
        sheet = read_sheet(Path(str(table)).expanduser(), _contains_mix, options)
        aligned, row_index = _align_sheet(sheet, None if row is None else str(row), schema)
    return extract_mix_values(aligned, row_index, schema, material_indices, overrides)


def extract_mix_values(
    aligned: AlignedInputs,
    row_index: int,
    schema: Schema,
    material_indices: Collection[int],
    overrides: Mapping[int, float] | None = None,
) -> MixValues:
    """Return one row's materials and air. An invalid value or a new material raises an error."""
    for finding in aligned.findings:
        is_error = finding.kind in (FindingKind.NEW_INGREDIENT, FindingKind.INVALID)
        if is_error and finding.rows[row_index]:
            raise InputError(f"Today's mix has {finding.description}.")

    amounts = aligned.values[row_index]
    indices = (*material_indices, *schema.get_indices(["air"]))
    values = {index: float(amounts[index]) for index in indices if np.isfinite(amounts[index])}
    values |= overrides or {}
    omitted_indices = [
        index
        for index in material_indices
        if index not in values and index not in schema.required_indices
    ]
    return MixValues(values | dict.fromkeys(omitted_indices, 0.0), omitted_indices)


def _align_frame(table: "pd.DataFrame | pd.Series", schema: Schema) -> AlignedInputs:
    if isinstance(table, pd.DataFrame):
        if len(table) != 1:
            raise InputError(f"today needs a frame with one row; got {len(table)} rows.")
        table = table.iloc[0]
    numbers = pd.to_numeric(table, errors="coerce").dropna()
    amounts = {str(name): float(value) for name, value in numbers.items()}
    return align_to_schema(amounts, schema, ignored=_list_age_names(amounts), allow_missing=True)


def _align_sheet(sheet: Sheet, row: str | None, schema: Schema) -> tuple[AlignedInputs, int]:
    """Return the aligned table, and the index of the mix in it."""
    if (material_column := _find_material_column(sheet)) is not None:
        return _align_vertical_mix(sheet, material_column, schema), 0
    row_index = _find_row_index(sheet, row)
    ignored = _list_age_names(sheet.names)
    return align_to_schema(sheet, schema, ignored=ignored, allow_missing=True), row_index


def _align_vertical_mix(sheet: Sheet, material_column: str, schema: Schema) -> AlignedInputs:
    """Align a table that has one row for each material."""
    amount_column = _find_amount_column(sheet)
    header_unit_text = sheet.get_header(amount_column).unit_text or amount_column
    rows = zip(
        map(format_cell, sheet.cells[material_column]),
        sheet.parse_numbers(amount_column),
        sheet.get_column(amount_column).units,
        strict=True,
    )
    amounts, units = {}, {}
    for name, amount, cell_unit in rows:
        if np.isnan(amount) or normalize_name(name) in ("", "total"):
            continue
        metadata = parse_header(name, cell_unit or "")
        if metadata.unit is None and metadata.role != "air":
            metadata = parse_header(name, header_unit_text)
        amounts[name], units[name] = float(amount), metadata.unit
    ignored = _list_age_names(amounts)
    return align_to_schema(amounts, schema, units=units, ignored=ignored, allow_missing=True)


def _list_age_names(names: Iterable[str]) -> list[str]:
    """Return the names of age columns, which are ignored because the design sets the age."""
    return [name for name in names if rank_age_name(name)]


def _has_cement_and_water(names: Iterable[str]) -> bool:
    return {"cement", "water"} <= set(map(parse_role, names))


def _contains_mix(sheet: Sheet) -> bool:
    return _has_cement_and_water(sheet.names) or _find_material_column(sheet) is not None


def _find_material_column(sheet: Sheet) -> str | None:
    """Return the column whose cells are names of materials, if there is one."""
    cells = sheet.cells.head(_MAX_MATERIAL_ROWS)
    for name in sheet.names:
        if _has_cement_and_water(map(format_cell, cells[name])):
            return name
    return None


def _find_amount_column(sheet: Sheet) -> str:
    """Return the first column with a unit of content, or else the only numeric column."""
    numeric_names = [name for name in sheet.names if sheet.get_column(name).is_mostly_numeric]
    for name in numeric_names:
        if get_unit_kind(describe_column(sheet, name).unit) == "content":
            return name
    if len(numeric_names) != 1:
        raise InputError(
            f"today: the table has {len(numeric_names)} numeric columns beside the materials. Put "
            "a unit such as kg/m3 in the header of the column of amounts."
        )
    return numeric_names[0]


def _find_row_index(sheet: Sheet, row: str | None) -> int:
    """Locate `row`, which is a spreadsheet row number or a label that only one row contains."""
    row_numbers = sheet.cells.index
    if row is None:
        is_match = np.ones(len(row_numbers), bool)
    elif row.isdecimal():
        is_match = np.asarray(row_numbers == int(row))
    else:
        is_match = (sheet.cells.map(normalize_text) == normalize_text(row)).any(axis=1).to_numpy()
    if is_match.sum() != 1:
        subject = f"the label '{row}'" if row is not None and is_match.any() else "mixes"
        candidates = row_numbers[is_match] if is_match.any() else row_numbers
        raise InputError(
            "today: select one mix with today.row=, by its row number or its label. The file has "
            f"{subject} in {format_row_ranges(candidates.tolist())}."
        )
    return int(is_match.argmax())
