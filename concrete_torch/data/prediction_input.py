"""The rows that `predict` receives, from a file or from the command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask, combine_masks, drop_empty_masks
from concrete_torch.data.alignment import align_to_schema, match_columns
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.column_names import quote_names, rank_age_name
from concrete_torch.data.columns import parse_header
from concrete_torch.data.inference.overrides import resolve_units
from concrete_torch.data.options import TableOptions
from concrete_torch.data.schema import Schema
from concrete_torch.data.sheets import parse_quantity, read_sheet, resolve_column
from concrete_torch.data.validation.extra_columns import FindingKind
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.io.cells import normalize_category
from concrete_torch.io.options import to_string_list
from concrete_torch.io.sheet import Sheet


@dataclass(frozen=True)
class PredictionInput:
    """Rows to predict, including a file's rows that are not records.

    Attributes:
        cells: The cells to show beside the predictions, indexed by spreadsheet row.
        values: [rows, inputs], in the model's order and units.
        invalid_rows: The rows that get no prediction, by the description of the cause.
        warnings: The rows whose prediction is flagged, by the description of the cause.
        diagnostics: Messages about how the file was read.
    """

    cells: pd.DataFrame
    values: Floats
    invalid_rows: dict[str, Mask]
    warnings: dict[str, Mask]
    diagnostics: list[str]

    @property
    def is_valid(self) -> Mask:
        """The rows that get a prediction."""
        return ~combine_masks(self.invalid_rows.values(), len(self.values))


def parse_mix_settings(
    settings: Mapping[str, object], schema: Schema, option: str
) -> dict[int, float]:
    """Parse settings such as `mix.cement=300` or `mix.age=4w`.

    Args:
        settings: Values by name. Names are matched as column names are.
        schema: The model's inputs.
        option: The settings' prefix, for messages.

    Returns:
        Values by input index, in the model's units. A category is given as its code.

    Raises:
        InputError: If a name is not an input, or a value is not valid for its input.
    """
    if not settings:
        return {}
    matches = match_columns(schema, {name: parse_header(name) for name in settings})
    columns = {matches[column.name]: column for column in schema.inputs if column.name in matches}
    cells, units = dict(settings), {}
    for name, cell in settings.items():
        if name not in columns and not rank_age_name(name):
            inputs = f" Its inputs are {quote_names(schema.names)}."
            hint = format_suggestion(name, schema.names) or inputs
            raise InputError(f"{option}: the model has no input '{name}'.{hint}")
        if name not in columns and schema.age_index is not None:
            raise InputError(f"{option}: '{name}' gives the age a second time. Give it once.")
        if not (categories := columns[name].categories if name in columns else ()):
            cells[name], units[name] = parse_quantity(cell, f"{option}.{name}")
        elif normalize_category(cell) not in categories:
            raise InputError(
                f"{option}.{name} must be one of {quote_names(list(categories))}; got '{cell}'."
            )
    aligned = align_to_schema(pd.DataFrame([cells]), schema, units=units, allow_missing=True)
    # A model with no age input accepts the age of its tests.
    for finding in (f for f in aligned.findings if f.kind is FindingKind.OTHER_AGE):
        raise InputError(
            f"{option}.{finding.column}={settings[finding.column]} is {finding.description}."
        )
    values = aligned.values[0].tolist()
    return {i: values[i] for i, name in enumerate(schema.names) if name in aligned.matches}


def build_single_mix(schema: Schema, fixed_values: Mapping[int, float]) -> PredictionInput:
    """Build one row from the command line's values.

    Args:
        schema: The model's inputs.
        fixed_values: The value of every input, by index.

    Returns:
        The row.

    Raises:
        InputError: If an input has no value, or an impossible one.
    """
    if names := [name for index, name in enumerate(schema.names) if index not in fixed_values]:
        raise InputError(
            f"The model needs {quote_names(names)}, which the data lacks. "
            "Give each as mix.NAME=VALUE."
        )
    values = np.array([[fixed_values[index] for index in range(len(schema.inputs))]])
    cells = schema.to_frame(values)
    for description in align_to_schema(cells, schema).warnings:
        raise InputError(f"This mix has {description}.")
    return PredictionInput(cells, values, {}, {}, [])


def read_prediction_input(
    path: Path, schema: Schema, fixed_values: Mapping[int, float], options: TableOptions
) -> PredictionInput:
    """Read a file of mixes for a model.

    Args:
        path: A CSV file or a workbook.
        schema: The model's inputs.
        fixed_values: Values by input index that apply to every row.
        options: The user's settings.

    Returns:
        One row for each non-empty row below the file's header.

    Raises:
        InputError: If the file cannot be read, or cannot be aligned to `schema`.
    """

    def has_every_input(sheet: Sheet) -> bool:
        metadata = {h.name: parse_header(h.name, h.unit_text) for h in sheet.headers}
        matches = match_columns(schema, metadata)
        return all(name in matches or i in fixed_values for i, name in enumerate(schema.names))

    sheet = read_sheet(path, has_every_input, options)
    units = resolve_units(options.units, sheet.column_numbers, {})
    if "age" in units:
        units = {name: units["age"] for name in sheet.names if rank_age_name(name)} | units
    ignored = [resolve_column(sheet, n, "data.ignore") for n in to_string_list(options.ignore)]
    aligned = align_to_schema(
        sheet, schema, units=units, ignored=ignored, fixed_values=fixed_values
    )

    cells = _get_display_cells(sheet)
    for index, value in sorted(fixed_values.items()):
        column = schema.inputs[index]
        name = f"{column.name} (used)" if column.name in aligned.matches else column.name
        cells[name] = column.categories[int(value)] if column.categories else value
    values = aligned.values
    if sheet.non_data_cells is not None:
        cells = pd.concat([cells, sheet.non_data_cells]).sort_index()
        values = pd.DataFrame(values, sheet.cells.index).reindex(cells.index).to_numpy(copy=True)
    invalid_rows = {kind: cells.index.isin(rows) for kind, rows in sheet.non_data_rows.items()}
    warnings: dict[str, Mask] = {}
    for finding in aligned.findings:
        masks = invalid_rows if finding.kind is FindingKind.INVALID else warnings
        masks[finding.description] = cells.index.isin(sheet.cells.index[finding.rows])
    is_empty = schema.find_rows_without_composition(values, excluded_indices=fixed_values)
    invalid_rows["no mix"] = is_empty & ~combine_masks(invalid_rows.values(), len(cells))
    invalid_rows = drop_empty_masks(invalid_rows)
    diagnostics = [*sheet.diagnostics, *aligned.diagnostics]
    for cause, rows in invalid_rows.items():
        ranges = format_row_ranges(cells.index[rows].tolist())
        diagnostics.append(f"Not predicted: {rows.sum():,} with {cause} ({ranges}).")
    return PredictionInput(cells, values, invalid_rows, warnings, diagnostics)


def _get_display_cells(sheet: Sheet) -> pd.DataFrame:
    """Return the raw cells, with decimal commas replaced by points as in the predictions."""
    cells = sheet.cells.copy()
    for name, column in sheet.columns.items():
        is_numeric = (column.is_number | column.is_missing).all()
        if "," in column.decimal_marks and is_numeric and not column.unit_counts:
            cells[name] = sheet.parse_numbers(name, strict=False)
    return cells
