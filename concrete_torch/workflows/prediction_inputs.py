"""The inputs of `predict` for each batch: its mix, its early result and its specified value."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, combine_masks, drop_empty_masks
from concrete_torch.data.alignment import convert_to_column_unit
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.column_names import has_explicit_age, parse_age
from concrete_torch.data.columns import parse_header
from concrete_torch.data.inference.overrides import resolve_units
from concrete_torch.data.options import TableOptions
from concrete_torch.data.prediction_input import (
    PredictionInput,
    build_single_mix,
    read_prediction_input,
)
from concrete_torch.data.schema import Column, Target
from concrete_torch.data.sheets import (
    describe_column,
    find_error_rows,
    parse_quantity,
    read_column_values,
    read_sheet,
    resolve_column,
)
from concrete_torch.data.units import get_base_factor, get_conversion, get_unit_kind
from concrete_torch.data.validation.extra_columns import parse_test_conditions
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.io.sheet import Sheet
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.forecasting.forecast import EarlyResults, find_unusable_early_results
from concrete_torch.models.forecasting.forecaster import Forecaster
from concrete_torch.workflows.settings import EarlyResult

_MISSING_AGE_MESSAGE = (
    "early.strength needs early.age, the age of that result, such as early.age=7."
)
_SPECIMEN_SHAPES = {"cube", "cylinder"}


class _EarlyColumns(NamedTuple):
    """The early results in a file."""

    table: pd.DataFrame  # the columns "age" and "result", indexed by row number
    error_rows: dict[str, "pd.Index[int]"]  # row numbers, by the description of the error
    column_names: list[str]  # the result column, then any age column
    sheet_name: str | None


def parse_specified_value(value: str | None, model: StrengthModel) -> float | None:
    """Parse the setting `specified`.

    Args:
        value: A number, which may have a unit, or None.
        model: The model whose target the value refers to.

    Returns:
        The value in the unit of the model's target, or None if it is not set.

    Raises:
        InputError: If `value` is not a number in a convertible unit.
    """
    return None if value is None else _parse_result(value, model.schema.target, "specified")


def read_prediction_inputs(
    model: StrengthModel,
    path: Path | None,
    options: TableOptions,
    fixed_values: Mapping[int, float],
    early: EarlyResult,
) -> tuple[PredictionInput, EarlyResults | None]:
    """Read the mixes to predict, with their early results.

    Args:
        model: The model whose inputs are read.
        path: The table of mixes, or None for the single mix in `fixed_values`.
        options: How to read the table.
        fixed_values: By input index, the values from `mix.NAME=`.
        early: The settings `early.strength` and `early.age`.

    Returns:
        The mixes, and with `early.strength` the early result of each valid row.

    Raises:
        InputError: If the table or a setting is invalid, or no early result can be used.
    """
    schema = model.schema
    if early.strength is None:
        if early.age is not None:
            raise InputError("early.age needs early.strength, the result at that age.")
        if path is None:
            return build_single_mix(schema, fixed_values), None
        return read_prediction_input(path, schema, fixed_values, options), None

    forecaster = Forecaster.from_model(model)
    age_column = schema.inputs[forecaster.curve.age_index]
    if path is None:
        if early.age is None:
            raise InputError(_MISSING_AGE_MESSAGE)
        result = _parse_result(early.strength, schema.target, "early.strength")
        results = EarlyResults(np.array([_parse_age(early.age, age_column)]), np.array([result]))
        return build_single_mix(schema, fixed_values), results

    columns = _read_early_columns(
        path, options, early.strength, early.age, schema.target, age_column
    )
    ignored_names = [*to_string_list(options.ignore), *columns.column_names]
    options = replace(options, sheet=columns.sheet_name, ignore=ignored_names)
    rows = read_prediction_input(path, schema, fixed_values, options)
    return _select_usable_results(rows, columns, forecaster)


def _select_usable_results(
    rows: PredictionInput, columns: _EarlyColumns, forecaster: Forecaster
) -> tuple[PredictionInput, EarlyResults]:
    """Set each unusable early result to NaN, and add the reasons to the diagnostics of `rows`."""
    row_numbers, result_name = rows.cells.index[rows.is_valid], columns.column_names[0]
    ages, results = columns.table.reindex(row_numbers).to_numpy().T
    error_masks = {text: row_numbers.isin(index) for text, index in columns.error_rows.items()}
    has_error = combine_masks(error_masks.values(), len(row_numbers))
    is_missing = np.isnan(results) & ~has_error
    parsed = EarlyResults(ages, np.where(has_error, np.nan, results))
    unusable_masks = drop_empty_masks(error_masks)
    unusable_masks |= find_unusable_early_results(forecaster, rows.values[rows.is_valid], parsed)
    is_unusable = combine_masks(unusable_masks.values(), len(row_numbers))
    results = np.where(is_unusable, np.nan, results)
    reason_masks = unusable_masks | {"no early result": is_missing}
    if np.isnan(results).all():
        raise InputError(
            f"Nothing can be forecast from early.strength='{result_name}': its rows have "
            f"{next(iter(reason_masks))}."
        )

    diagnostics = [
        f"From the composition alone: {mask.sum():,} with {reason} "
        f"({format_row_ranges(row_numbers[mask].tolist())})."
        for reason, mask in drop_empty_masks(reason_masks).items()
    ]
    diagnostics.append(
        f"Forecast from the early results in '{result_name}': {np.isfinite(results).sum():,}."
    )
    # An unusable result gets a warning, because it may be the one that shows a failing batch.
    unusable_rows = rows.cells.index.isin(row_numbers[is_unusable])
    warnings = drop_empty_masks({"an early result that could not be used": unusable_rows})
    rows = replace(
        rows, diagnostics=rows.diagnostics + diagnostics, warnings=rows.warnings | warnings
    )
    return rows, EarlyResults(ages, results)


def _read_early_columns(
    path: Path,
    options: TableOptions,
    result_setting: str,
    age_setting: str | None,
    target: Target,
    age_column: Column,
) -> _EarlyColumns:
    def has_result_column(sheet: Sheet) -> bool:
        try:
            return bool(resolve_column(sheet, result_setting, "early.strength"))
        except InputError:
            return False

    sheet = read_sheet(path, has_result_column, options)
    column_numbers = {header.name: header.number for header in sheet.headers}
    unit_overrides = resolve_units(options.units, column_numbers, {})
    name = resolve_column(sheet, result_setting, "early.strength, which names a file's column")
    _require_same_specimen(name, target)
    unit = describe_column(sheet, name, unit_overrides.get(name)).unit
    if get_unit_kind(unit) == "time":
        unit = None  # It is the unit of the age in the header, as in "Days 7".
    results = _convert_to_target_unit(read_column_values(sheet, name, unit), unit, target, name)

    column_names = [name]
    ages: Floats | float
    if age_setting is None or age_setting[:1] in "+-.0123456789":
        ages = _resolve_constant_age(age_setting, name, age_column)
    else:
        column_names.append(age_name := resolve_column(sheet, age_setting, "early.age"))
        metadata = describe_column(sheet, age_name, unit_overrides.get(age_name))
        values = read_column_values(sheet, age_name, metadata.unit)
        ages = convert_to_column_unit(values, metadata, age_column)
    table = pd.DataFrame({"age": ages, "result": results}, sheet.cells.index)
    error_masks = find_error_rows(sheet, column_names)
    error_rows = {text: table.index[mask] for text, mask in error_masks.items()}
    return _EarlyColumns(table, error_rows, column_names, None if sheet.delimiter else sheet.name)


def _require_same_specimen(result_name: str, target: Target) -> None:
    early_shapes = parse_test_conditions(result_name) & _SPECIMEN_SHAPES
    target_shapes = parse_test_conditions(target.name) & _SPECIMEN_SHAPES
    if early_shapes and target_shapes and early_shapes.isdisjoint(target_shapes):
        raise InputError(
            f"early.strength='{result_name}' is measured on {min(early_shapes)}s, but the model "
            f"predicts '{target.name}'. Use a column of {min(target_shapes)} results."
        )


def _resolve_constant_age(age_setting: str | None, result_name: str, age_column: Column) -> float:
    """Return the age from `early.age` or from the result's header, which must agree."""
    days = parse_age(result_name) if has_explicit_age(result_name) else None
    header_age = None if days is None else days / get_base_factor(age_column.unit)
    if age_setting is None:
        if header_age is None:
            raise InputError(_MISSING_AGE_MESSAGE)
        return header_age
    age = _parse_age(age_setting, age_column)
    if header_age is not None and not np.isclose(age, header_age):
        raise InputError(
            f"early.age is {age_setting}, but '{result_name}' names {days:g} days. Omit early.age."
        )
    return age


def _parse_age(text: str, column: Column) -> float:
    value, unit = parse_quantity(text, "early.age")
    metadata = parse_header("early.age", unit=unit)
    return float(convert_to_column_unit(np.array([value]), metadata, column)[0])


def _parse_result(text: str, target: Target, setting: str) -> float:
    value, unit = parse_quantity(text, setting)
    return float(_convert_to_target_unit(np.array([value]), unit, target, setting)[0])


def _convert_to_target_unit(values: Floats, unit: str | None, target: Target, name: str) -> Floats:
    """Convert from `unit`. Unitless values are already in the unit of `target`."""
    if unit is None or unit == target.unit:
        return values
    factor, offset = get_conversion(unit, target.unit or "the training file's unit", name)
    return values * factor + offset
