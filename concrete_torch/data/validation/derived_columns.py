"""Columns derived from a model's inputs, such as water/cement, and the rows that contradict them.

A derived column has several conventions: a percentage of fly ash may be of the binder or of the
cement. A row is consistent if its value lies in the interval of any one convention.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from concrete_torch.arrays import Floats, Mask, combine_masks, drop_empty_masks
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.column_names import get_stem
from concrete_torch.data.column_roles import (
    ADMIXTURES,
    AGGREGATES,
    BINDERS,
    FINE_AGGREGATES,
    INGREDIENTS,
    TOTALS,
)
from concrete_torch.data.columns import ColumnMetadata, parse_header
from concrete_torch.data.schema import Column, Schema
from concrete_torch.data.units import get_base_factor, get_unit_kind

# The minimum and the maximum of each row, in the column's unit.
Interval = tuple[Floats, Floats]

# Both the contents and the derived column are rounded.
_RELATIVE_TOLERANCE = 0.02
_RATIO_TOLERANCE = 0.005
_PERCENT_TOLERANCE = 0.5
_DOSE_PERCENT_TOLERANCE = 0.05
# An input that a larger fraction of the training rows contradict follows another convention.
_MAX_ERROR_RATE = 0.1
# A water/binder ratio above this is in per cent.
_MAX_RATIO = 5.0
# EN 206's k-values, by which an addition counts as cement.
_K_VALUES = {"cement": 1.0, "fly_ash": 0.4, "slag": 0.6, "silica_fume": 2.0}
# In kg/l, for an amount that is given by volume.
_DENSITY_RANGES = {
    "water": (1.0, 1.0),
    "fibre": (0.9, 7.9),
    **dict.fromkeys(ADMIXTURES, (1.0, 1.4)),
}
_DEFAULT_DENSITY_RANGE = (2.0, 3.2)
_POWDERS = frozenset(INGREDIENTS) - {"water", "fibre", "other_material", *ADMIXTURES, *AGGREGATES}
# Laboratories differ in which powders they count as binder.
_BINDER_CONVENTIONS = (
    ("binder",),
    BINDERS,
    frozenset(BINDERS) - {"other_binder"},
    _POWDERS,
    _POWDERS | {"other_material"},
)
_AGGREGATE_CONVENTIONS = (AGGREGATES, ("total_aggregate",))


def is_derived_column(metadata: ColumnMetadata, schema: Schema) -> bool:
    """Return whether a column is a total, a ratio, or an input in another unit or as a dose.

    Another content of an input's role, such as a second cement, is an additional ingredient.
    """
    if _is_total(metadata, schema):
        return True
    indices = schema.get_indices([metadata.role]) if metadata.role in INGREDIENTS else ()
    is_relative = (get_unit_kind(metadata.unit) or "").endswith(("share", "dose"))
    return bool(indices and (is_relative or _find_inputs_with_same_stem(metadata, schema)))


def find_contradictions(
    values: Floats,
    schema: Schema,
    metadata: ColumnMetadata,
    stated: Floats,
    any_binder: bool = False,
) -> Mask | None:
    """Return the rows where `stated` contradicts `values`, or None if it cannot be derived.

    `any_binder` allows water/binder to count any materials as binder, as a design's settings may.
    """
    contents = _Contents(values, schema)
    with np.errstate(divide="ignore", invalid="ignore"):
        if metadata.role == "water_binder":
            stated = np.where(stated > _MAX_RATIO, stated / 100, stated)
            intervals = list(_compute_water_ratios(contents, metadata, any_binder))
            tolerance = _RATIO_TOLERANCE
        elif _is_total(metadata, schema):
            role_sets = _BINDER_CONVENTIONS if metadata.role == "binder" else _AGGREGATE_CONVENTIONS
            totals, tolerance = contents.list_totals(*role_sets), 0.0
            intervals = [i for total in totals for i in _convert_mass(contents, total, metadata)]
        else:
            intervals = list(_compute_amounts(contents, metadata))
            tolerance = _get_amount_tolerance(metadata)
        if not intervals:
            return None
        margin = tolerance + _RELATIVE_TOLERANCE * np.abs(stated)
        matches = ((low - margin <= stated) & (stated <= high + margin) for low, high in intervals)
        return ~combine_masks(matches, len(stated)) & ~np.isnan(stated)


def find_contradictory_inputs(
    values: Floats, schema: Schema, training_values: Floats
) -> dict[str, Mask]:
    """Check the inputs that are derived from other inputs, such as a total binder content.

    Args:
        values: The new rows, [rows, inputs].
        schema: The inputs.
        training_values: The training rows. An input is checked only if these are consistent.

    Returns:
        The rows that contradict each such input, by the description of the contradiction.
    """
    contradictions = {}
    for index, column in enumerate(schema.inputs):
        metadata = replace(parse_header(column.name), role=column.role, unit=column.unit)
        inputs = (*schema.inputs[:index], Column(column.name), *schema.inputs[index + 1 :])
        other_inputs = replace(schema, inputs=inputs)
        if not is_derived_column(metadata, other_inputs):
            continue
        errors, rows = (
            find_contradictions(table, other_inputs, metadata, table[:, index])
            for table in (training_values, values)
        )
        if rows is not None and errors is not None and errors.mean() <= _MAX_ERROR_RATE:
            contradictions[f"a '{column.name}' that contradicts its contents"] = rows
    return drop_empty_masks(contradictions)


def get_ages_in_days(values: Floats, schema: Schema) -> Floats | None:
    """Return the age at which each row is predicted, or None if the target has none."""
    if schema.age_index is not None:
        return values[:, schema.age_index] * get_base_factor(schema.inputs[schema.age_index].unit)
    if schema.target.days or schema.target.is_strength:
        return np.full(len(values), schema.target.days or DEFAULT_AGE_DAYS, float)
    return None


class _Contents:
    """Sums of a table's masses by role, in kg/m³. A missing value counts as 0."""

    def __init__(self, values: Floats, schema: Schema) -> None:
        self.values, self.schema = values, schema

    def sum_columns(self, indices: Collection[int]) -> Floats:
        total = np.zeros(len(self.values))
        for index in indices:
            total += np.nan_to_num(self.values[:, index]) * (self.schema.mass_factors[index] or 1)
        return total

    def sum_roles(self, roles: Collection[str]) -> Floats:
        return self.sum_columns(self.schema.get_mass_indices(roles))

    def list_totals(self, *role_sets: Collection[str]) -> list[Floats]:
        """Return one sum for each distinct, non-empty set of columns."""
        column_sets = dict.fromkeys(map(self.schema.get_mass_indices, role_sets))
        return [self.sum_columns(indices) for indices in column_sets if indices]


def _compute_water_ratios(
    contents: _Contents, metadata: ColumnMetadata, any_binder: bool
) -> Iterator[Interval]:
    schema = contents.schema
    for index in schema.get_indices(["water_binder"]):
        ratio = contents.values[:, index]
        ratio = np.where(ratio > _MAX_RATIO, ratio / 100, ratio)
        yield ratio, ratio
    denominators = contents.list_totals(*_BINDER_CONVENTIONS)
    if not (denominators and schema.get_mass_indices(["water"])):
        return
    water, cement = contents.sum_roles(["water"]), contents.sum_roles(["cement"])
    max_water = water + contents.sum_roles(ADMIXTURES)
    if any_binder:
        unassigned = [index for index, column in enumerate(schema.inputs) if column.role is None]
        powders = contents.sum_roles([*_POWDERS, "binder", "other_material"])
        powders += contents.sum_roles(["silica_fume"]) + contents.sum_columns(unassigned)
        yield water / powders, max_water / cement
        return
    if schema.get_mass_indices(["cement"]):
        equivalents = [k * contents.sum_roles([role]) for role, k in _K_VALUES.items()]
        denominators.append(np.sum(equivalents, axis=0))
        # "w/c" is also written for water/binder, but never the reverse.
        if not any(word in get_stem(metadata.name) for word in ("b", "cm", "cementitious")):
            denominators.append(cement)
    for denominator in denominators:
        yield water / denominator, max_water / denominator


def _compute_amounts(contents: _Contents, metadata: ColumnMetadata) -> Iterator[Interval]:
    schema = contents.schema
    same_stem_indices = _find_inputs_with_same_stem(metadata, schema)
    for index in same_stem_indices or schema.get_indices([str(metadata.role)]):
        unit, amount = schema.inputs[index].unit, contents.sum_columns([index])
        if schema.mass_factors[index]:
            yield from _convert_mass(contents, amount, metadata)
        elif metadata.unit is not None and get_unit_kind(metadata.unit) == get_unit_kind(unit):
            amount *= get_base_factor(unit) / get_base_factor(metadata.unit)
            yield amount, amount
    if not same_stem_indices and len(indices := schema.get_mass_indices([str(metadata.role)])) > 1:
        yield from _convert_mass(contents, contents.sum_columns(indices), metadata)


def _convert_mass(
    contents: _Contents, mass: Floats, metadata: ColumnMetadata
) -> Iterator[Interval]:
    """Convert `mass`, in kg/m³, to the unit of `metadata` under each convention."""
    unit, kind = metadata.unit, get_unit_kind(metadata.unit)
    scale = 0.01 if kind == "share" else get_base_factor(unit)
    denominators: list[Floats | float] = []
    if kind == "mass" or unit is None:
        # With no volume stated, it is in kg/m³ or in the unit of the model's contents.
        factors = contents.schema.mass_factors
        denominators, scale = [1.0, *{factor for factor in factors if factor}], 1.0
    elif kind in ("content", "volume_content"):
        denominators = [1.0]
    elif kind == "volume_share":
        denominators = [1000.0]  # l/m³
    if kind in ("share", "binder_share", "binder_dose", "cement_share", "cement_dose"):
        denominators += contents.list_totals(*_BINDER_CONVENTIONS, ["cement"])
    if kind == "share":
        denominators += contents.list_totals(INGREDIENTS)
        if metadata.role in AGGREGATES:
            coarse = set(AGGREGATES) - set(FINE_AGGREGATES)
            size_class = FINE_AGGREGATES if metadata.role in FINE_AGGREGATES else coarse
            denominators += contents.list_totals(AGGREGATES, size_class)
    min_density, max_density = _DENSITY_RANGES.get(str(metadata.role), _DEFAULT_DENSITY_RANGE)
    if kind == "share" and metadata.role == "fibre":  # usually by volume
        yield mass / (10 * max_density), mass / (10 * min_density)
    if kind not in ("volume_content", "volume_share", "binder_dose", "cement_dose"):
        min_density = max_density = 1.0
    for denominator in denominators:
        amount = np.where(mass == 0, 0.0, mass / denominator / scale)
        yield amount / max_density, amount / min_density


def _is_total(metadata: ColumnMetadata, schema: Schema) -> bool:
    """By its name alone, "Total aggregate" has the role of a single aggregate."""
    is_aggregate = metadata.role == "aggregate" and not schema.get_indices(["aggregate"])
    is_mass = get_unit_kind(metadata.unit) in (None, "mass", "content")
    has_aggregates = bool(schema.get_mass_indices(AGGREGATES))
    return metadata.role in TOTALS or (is_aggregate and is_mass and has_aggregates)


def _find_inputs_with_same_stem(metadata: ColumnMetadata, schema: Schema) -> list[int]:
    indices = schema.get_indices([str(metadata.role)])
    return [index for index in indices if get_stem(schema.names[index]) == get_stem(metadata.name)]


def _get_amount_tolerance(metadata: ColumnMetadata) -> float:
    """Return the rounding error of such a column at its typical precision, in its unit."""
    kind = get_unit_kind(metadata.unit) or ""
    if not kind.endswith("share"):
        return 0.05 if metadata.role in ADMIXTURES else 0.5
    is_dose = metadata.role in (*ADMIXTURES, "fibre")
    percent = _DOSE_PERCENT_TOLERANCE if is_dose else _PERCENT_TOLERANCE
    return percent if kind == "share" else percent / 100 / get_base_factor(metadata.unit)
