"""Matching of a table's columns to a schema's inputs, with unit conversion.

Prediction, mix design and the joining of files all go through `align_to_schema`.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_names import get_stem, quote_names, rank_age_name
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.columns import ColumnMetadata, parse_header
from concrete_torch.data.dates import compute_age_from_dates
from concrete_torch.data.inference.age import infer_age_unit
from concrete_torch.data.schema import Column, Schema
from concrete_torch.data.sheets import (
    build_sheet,
    describe_column,
    find_error_rows,
    read_column_values,
)
from concrete_torch.data.units import (
    UNKNOWN,
    divide_by_volume,
    get_base_factor,
    get_conversion,
    get_unit_kind,
)
from concrete_torch.data.validation.bounds import find_impossible_inputs
from concrete_torch.data.validation.extra_columns import Finding, FindingKind, check_extra_columns
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import normalize_text

type InputTable = Sheet | pd.DataFrame | Mapping[str, Any] | ArrayLike


@dataclass(frozen=True)
class AlignedInputs:
    """A table in a schema's column order and units.

    Attributes:
        values: [rows, inputs]. A missing value is NaN. Categories are coded from 0, and one that
            the schema lacks is -1.
        findings: The rows that are invalid, or that hold something the inputs do not represent.
        matches: For each input that the table has, the name of its column there.
        diagnostics: Messages about converted, replaced and derived columns.
    """

    values: Floats
    findings: list[Finding] = field(default_factory=list)
    matches: dict[str, str] = field(default_factory=dict)
    diagnostics: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> dict[str, Mask]:
        """The rows of every finding, by its description."""
        return {finding.description: finding.rows for finding in self.findings}

    def require_valid_values(self) -> Floats:
        """Return `values`, for a caller that has no way to attach a warning to a row.

        Returns:
            The array `values`.

        Raises:
            InputError: If a row is invalid, or a prediction for it would be of another mix.
        """
        for finding in (f for f in self.findings if f.kind is not FindingKind.UNMODELED):
            raise InputError(
                f"Row {finding.rows.argmax()} (from 0) has {finding.description}. outside_data "
                "marks all such rows."
            )
        return self.values


def align_to_schema(
    table: InputTable,
    schema: Schema,
    *,
    units: Mapping[str, str | None] | None = None,
    ignored: Collection[str] = (),
    fixed_values: Mapping[int, float] | None = None,
    allow_missing: bool = False,
    table_schema: Schema | None = None,
) -> AlignedInputs:
    """Match a table's columns to a schema's inputs, convert their units, and check the others.

    Columns are matched by `match_columns`. If no column is the age, it is computed from a casting
    date and a test date. An array, or a frame without string labels, is in the schema's order.

    Args:
        table: A sheet, a frame, a mapping from names to values or to columns, or a 2-D array.
        schema: The inputs to produce.
        units: Units by exact column name. They override the headers.
        ignored: Exact names of columns to skip.
        fixed_values: Values by input index, in the schema's units. They apply to every row, and
            replace the table's column.
        allow_missing: Whether an input that the table lacks is NaN, and not an error.
        table_schema: The roles and units of the table's columns, if they are known exactly.

    Returns:
        The aligned values and the findings about them.

    Raises:
        InputError: If an input is absent or matches several columns, a cell is not a number, or a
            unit cannot be converted.
    """
    if isinstance(table, Mapping):
        table = pd.DataFrame(table, index=[0] if all(map(np.isscalar, table.values())) else None)
    if isinstance(table, pd.DataFrame) and all(isinstance(name, str) for name in table.columns):
        if list(table.columns) == schema.names and not (
            units or ignored or fixed_values or table_schema
        ):
            return _build_result(schema.to_values(table), schema, {n: n for n in schema.names})
        table = build_sheet(table)
    if not isinstance(table, Sheet):
        array = np.asarray(table)
        if array.ndim != 2 or array.shape[1] != len(schema.inputs):
            raise InputError(
                f"Expected rows of {quote_names(schema.names)}; got shape {array.shape}."
            )
        return _build_result(schema.to_values(pd.DataFrame(array)), schema, {})

    units, fixed_values = units or {}, fixed_values or {}
    metadata = {n: describe_column(table, n, units.get(n)) for n in table.names if n not in ignored}
    for column in (c for c in (table_schema.inputs if table_schema else ()) if c.name in metadata):
        metadata[column.name] = replace(metadata[column.name], role=column.role, unit=column.unit)
    matches = match_columns(schema, metadata)
    values = np.full((len(table.cells), len(schema.inputs)), np.nan, order="F")
    missing_names, parsed_names, diagnostics = [], [], []
    for index, column in enumerate(schema.inputs):
        if index in fixed_values:
            values[:, index] = fixed_values[index]
            if column.name in matches:
                diagnostics.append(f"The value given with mix. replaces '{matches[column.name]}'.")
        elif (name := matches.get(column.name)) is not None:
            parsed_names.append(name)
            if column.categories:
                cells = table.cells[name].where(pd.notna(table.get_column(name).get_labels()))
                values[:, [index]] = Schema((column,), schema.target).to_values(cells.to_frame())
                continue
            raw = read_column_values(table, name, metadata[name].unit)
            converted = convert_to_column_unit(raw, metadata[name], column, table_schema is None)
            values[:, index] = converted
            if converted is not raw:
                diagnostics.append(f"'{name}' was converted to {column.unit or 'SI units'}.")
        elif column.role == "age" and (ages := compute_age_from_dates(table, ignored)):
            values[:, index] = ages.days / get_base_factor(column.unit)
            diagnostics.append(f"The age is '{ages.test_column}' minus '{ages.casting_column}'.")
        else:
            missing_names.append(column.name)
    if missing_names and not allow_missing:
        is_file = bool(table.delimiter or table.name)
        hint = " Add it, or give one value for all rows as mix.NAME=VALUE." * is_file
        raise InputError(
            f"The model needs {quote_names(missing_names)}, which the data lacks.{hint}"
        )
    errors = find_error_rows(table, parsed_names).items()
    findings = [Finding(FindingKind.INVALID, description, rows) for description, rows in errors]
    extra_columns = [m for name, m in metadata.items() if name not in matches.values()]
    result = _build_result(values, schema, matches)
    findings += [*result.findings, *check_extra_columns(values, schema, table, extra_columns)]
    return replace(result, findings=findings, diagnostics=diagnostics)


def _build_result(values: Floats, schema: Schema, matches: dict[str, str]) -> AlignedInputs:
    impossible = find_impossible_inputs(values, schema).items()
    findings = [Finding(FindingKind.INVALID, text, rows) for text, rows in impossible if rows.any()]
    return AlignedInputs(values, findings, matches)


def match_columns(schema: Schema, metadata: Mapping[str, ColumnMetadata]) -> dict[str, str]:
    """Match columns to inputs: by exact name, by name without case and unit, and then by role.

    Args:
        schema: The inputs to find.
        metadata: The candidate columns, by name.

    Returns:
        For each input that has a match, the name of its column.

    Raises:
        InputError: If an input matches several columns equally well.
    """

    def has_same_stem(column: Column, name: str) -> bool:
        return get_stem(column.name) == get_stem(name)

    def has_same_role(column: Column, name: str) -> bool:
        if column.role is None or len(schema.get_indices([column.role])) > 1:
            return False
        if column.role == "age":
            return rank_age_name(name) > 0
        return metadata[name].role == column.role != "other_material"

    def is_convertible(column: Column, name: str) -> bool:
        return get_unit_kind(metadata[name].unit) in (None, get_unit_kind(column.unit or "kg/m³"))

    criteria: list[Callable[[Column, str], bool]] = [
        lambda column, name: column.name == name,
        lambda column, name: normalize_text(column.name) == normalize_text(name),
        lambda column, name: has_same_stem(column, name) and column.unit == metadata[name].unit,
        lambda column, name: has_same_stem(column, name) and is_convertible(column, name),
        lambda column, name: has_same_role(column, name) and is_convertible(column, name),
        has_same_stem,
        has_same_role,
    ]
    matches: dict[str, str] = {}
    for is_match in criteria:
        for column in (column for column in schema.inputs if column.name not in matches):
            names = [n for n in metadata if n not in matches.values() and is_match(column, n)]
            if len(names) > 1:
                raise InputError(f"The model's '{column.name}' may be any of {quote_names(names)}.")
            if names:
                matches[column.name] = names[0]
    for name in matches.values():
        if f"{name} [2]" in metadata and f"{name} [2]" not in matches.values():
            raise InputError(f"Two columns are named '{name}'. Rename or remove one.")
    return matches


def convert_to_column_unit(
    values: Floats, metadata: ColumnMetadata, column: Column, trust_same_header: bool = True
) -> Floats:
    """Convert values to an input's unit. Values with no stated unit are already in it.

    Args:
        values: The values, in the unit of `metadata`.
        metadata: The description of their column.
        column: The input.
        trust_same_header: Whether a column with the training table's header is in the input's unit,
            even if training overrode the unit in that header.

    Returns:
        The converted values, or `values` itself if no conversion is needed.

    Raises:
        InputError: If either unit is unknown, or they measure different quantities.
    """
    name, source, target = metadata.name, metadata.unit, column.unit
    has_same_name = normalize_text(name) == normalize_text(column.name)
    if trust_same_header and has_same_name and source == parse_header(name).unit:
        return values
    if column.role == "age":
        target = target or "days"
        source = _infer_source_age_unit(values, metadata, target)
    elif column.role in INGREDIENTS or get_unit_kind(source) == "content":
        target = target or "kg/m³"
        source = _infer_source_content_unit(source, target, column)
    if source is None or source == target:
        return values
    if target is None or UNKNOWN in (source, target):
        subject = f"'{name}'" if source == UNKNOWN else f"the model's '{column.name}'"
        raise InputError(
            f"The unit of {subject} is not known, so '{name}' cannot be converted. If it is in the "
            f"training table's unit, name it '{column.name}'."
        )
    factor, offset = get_conversion(source, target, name)
    return values * factor + offset


def _infer_source_age_unit(ages: Floats, metadata: ColumnMetadata, target: str) -> str:
    if get_unit_kind(metadata.unit) == "time" or target == "days":
        return infer_age_unit(metadata, pd.Series(ages))
    if target == "hours" and not (ages % 24 > 0).any():
        return target
    raise InputError(
        f"The model takes the age in {target}, and '{metadata.name}' may be in days. Give its "
        f"unit, as in '{metadata.name} (days)' or 28d."
    )


def _infer_source_content_unit(source: str | None, target: str, column: Column) -> str | None:
    if source == "%" and target.startswith("%"):
        return target
    if get_unit_kind(target) in ("content", "volume_content"):
        source = divide_by_volume(source, "yd³" if source in ("lb", "gal", "fl oz") else "m³")
    # A litre of water weighs a kilogram.
    is_water_volume = column.role == "water" and source == "l/m³"
    return "kg/m³" if is_water_volume and get_unit_kind(target) == "content" else source
