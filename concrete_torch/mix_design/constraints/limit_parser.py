"""Parsing of the setting `limits` into constraints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.alignment import match_columns
from concrete_torch.data.column_names import get_stem, parse_property, quote_names
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, INGREDIENTS
from concrete_torch.data.columns import parse_header
from concrete_torch.data.schema import PROPERTIES
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.mix_design.constraints.base import MixContents
from concrete_torch.mix_design.constraints.limits import InputColumn, Limit
from concrete_torch.mix_design.constraints.plausibility import (
    PASTE_RANGE,
    PlausibleRange,
    get_content_range,
    get_input_range,
    get_property_range,
    get_ratio_range,
)
from concrete_torch.mix_design.constraints.properties import PropertyLimit, PropertyModel
from concrete_torch.mix_design.materials.contents import (
    DEFAULT_CONTENT_UNIT,
    ContentConverter,
    MassExpression,
    is_mass_content,
)
from concrete_torch.mix_design.materials.proportions import (
    OTHER_POWDERS,
    build_proportion,
    get_ratio_roles,
)
from concrete_torch.mix_design.specification.quantities import parse_number, parse_number_and_unit
from concrete_torch.mix_design.specification.settings import Bounds, Quantity

# A search cannot reach a ratio exactly, so one with equal bounds may be lower by this much.
_EQUALITY_TOLERANCE = 0.002
_ROLES_BY_SUM_NAME = {role: (role,) for role in INGREDIENTS} | {
    "binder": BINDERS,
    "aggregate": AGGREGATES,
    "other_binder": OTHER_POWDERS,
}


class _LimitEntry(NamedTuple):
    """One entry of `limits`, before unit conversion."""

    name: str
    setting: str  # for error messages
    bounds: dict[str, Quantity]  # with the keys "min" and "max", where set


class _LimitTarget(NamedTuple):
    """The quantity that a name in `limits` refers to."""

    unbounded_limit: Limit
    plausible_range: PlausibleRange
    is_content: bool = False  # A search can reach a content exactly.


def parse_limits(
    settings: Mapping[str, Bounds], converter: ContentConverter, training_mixes: MixContents
) -> list[Limit]:
    """Parse entries of the form `NAME: (minimum, maximum)`, `NAME.min` or `NAME.max`.

    Entries for the same quantity are intersected. `training_mixes` gives the plausible magnitudes.
    """
    limits: dict[tuple[str, str | None], tuple[Limit, bool]] = {}
    for key, value in settings.items():
        entry = _split_entry(key, value)
        units = [parse_number_and_unit(bound, entry.setting)[1] for bound in entry.bounds.values()]
        has_content_unit = "content" in map(get_unit_kind, units)
        limit, plausible_range, is_content = _find_target(entry.name, converter, has_content_unit)
        if "%" in units and get_unit_kind(limit.unit) == "content":
            raise InputError(
                f"{entry.setting} is a content in {limit.unit}; got {value}."
                + plausible_range.ratio_hint
            )
        training_values = limit.compute_value(training_mixes)
        minimum, maximum = _parse_bounds(entry, limit.unit, plausible_range, training_values)
        limit, _ = limits.get((entry.name, limit.unit), (limit, is_content))
        minimum, maximum = max(limit.minimum, minimum), min(limit.maximum, maximum)
        if minimum > maximum:
            raise InputError(
                f"{entry.setting}: the minimum, {minimum:g}, is above the maximum, {maximum:g}."
            )
        if entry.bounds:
            limit = replace(limit, minimum=minimum, maximum=maximum)
            limits[entry.name, limit.unit] = limit, is_content
    return [
        limit if is_content else _relax_equality(limit) for limit, is_content in limits.values()
    ]


def parse_property_limits(
    settings: Mapping[str, Bounds], properties: Sequence[PropertyModel]
) -> tuple[tuple[PropertyLimit, ...], dict[str, Bounds]]:
    """Return the limits on `properties`, and the entries of `settings` for other quantities."""
    limits = [PropertyLimit(property_model) for property_model in properties]
    other_settings = {}
    for key, value in settings.items():
        entry = _split_entry(key, value)
        if (index := _find_property_index(entry, properties)) is None:
            other_settings[key] = value
            continue
        targets = properties[index].training_targets
        minimum, maximum = _parse_bounds(
            entry, properties[index].unit, get_property_range(targets), targets
        )
        minimum, maximum = max(limits[index].minimum, minimum), min(limits[index].maximum, maximum)
        if minimum >= maximum:
            raise InputError(
                f"{entry.setting}: the minimum, {minimum:g}, must be below the maximum, "
                f"{maximum:g}."
            )
        limits[index] = replace(limits[index], minimum=minimum, maximum=maximum)
    bounded = tuple(limit for limit in limits if np.isfinite([limit.minimum, limit.maximum]).any())
    return bounded, other_settings


def _split_entry(key: str, value: Bounds) -> _LimitEntry:
    bounds: Mapping[str, Bounds | None]
    if key.endswith((".min", ".max")):
        name, _, side = key.rpartition(".")
        bounds = {side: value}
    else:
        pair = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
        if len(pair) != 2:
            raise InputError(
                f"limits.{key} needs a side: limits.{key}.max={value}, limits.{key}.min={value} "
                "or [LOW,HIGH]."
            )
        name, bounds = key, {"min": pair[0], "max": pair[1]}
    set_bounds: dict[str, Quantity] = {
        side: bound if isinstance(bound, float | int) else str(bound)
        for side, bound in bounds.items()
        if str(bound).strip().lower() not in ("none", "null", "")
    }
    return _LimitEntry(name, f"limits.{key}", set_bounds)


def _parse_bounds(
    entry: _LimitEntry, unit: str | None, plausible_range: PlausibleRange, training_values: Floats
) -> tuple[float, float]:
    bounds = {side: parse_number(text, unit, entry.setting) for side, text in entry.bounds.items()}
    for bound in bounds.values():
        plausible_range.validate_bound(bound, training_values, entry.setting, unit)
    return bounds.get("min", -math.inf), bounds.get("max", math.inf)


def _relax_equality(limit: Limit) -> Limit:
    """Lower the minimum of a limit whose bounds are equal. The maximum never changes."""
    if not 0 < limit.minimum == limit.maximum:
        return limit
    scale = max(min(1, 10 * limit.minimum), limit.minimum)
    return replace(limit, minimum=limit.minimum - _EQUALITY_TOLERANCE * scale)


def _find_property_index(entry: _LimitEntry, properties: Sequence[PropertyModel]) -> int | None:
    """Match by the property's name, or else by its target's name or kind."""
    stem = get_stem(entry.name)
    kind = entry.name if entry.name in PROPERTIES else parse_property(entry.name)
    targets = [property_model.model.schema.target for property_model in properties]
    indices = [index for index, item in enumerate(properties) if get_stem(item.name) == stem] or [
        index
        for index, target in enumerate(targets)
        if get_stem(target.name) == stem or kind == target.kind != "other"
    ]
    if len(indices) > 1:
        names = quote_names([properties[index].name for index in indices])
        raise InputError(f"{entry.setting} may refer to any of {names}. Use the full name.")
    return indices[0] if indices else None


def _find_target(name: str, converter: ContentConverter, has_content_unit: bool) -> _LimitTarget:
    """Resolve a name. An exact material name has priority over a role, total or ratio."""
    schema = converter.schema
    for index in converter.indices:
        if schema.names[index] == name:
            return _build_input_target(name, index, converter, has_content_unit)
    if name == "paste":
        return _LimitTarget(Limit(name, build_proportion(converter, name), "l/m³"), PASTE_RANGE)

    ratios = get_ratio_roles(converter)
    roles = ratios[name].numerator if name in ratios else _ROLES_BY_SUM_NAME.get(name, ())
    weights = converter.get_role_weights(roles)
    if name in ratios and weights.any():
        limit = Limit(name, build_proportion(converter, name), None)
        return _LimitTarget(limit, get_ratio_range(name))
    if weights.sum() > 1 or (weights.any() and name in ("binder", "aggregate")):
        return _build_mass_target(name, weights, name, converter.content_unit)
    if weights.any():
        return _build_input_target(name, int(weights.argmax()), converter, has_content_unit)
    for column_name in match_columns(schema, {name: parse_header(name)}):
        index = schema.names.index(column_name)
        return _build_input_target(name, index, converter, has_content_unit)

    if roles:
        raise InputError(f"limits.{name}: the model's table has no {roles[0].replace('_', ' ')}.")
    if parse_property(name):
        raise InputError(
            f"limits.{name} needs a model of it. Train one with data.target=NAME out=runs/other, "
            "and set properties=[runs/other]."
        )
    hint = format_suggestion(name, [*ratios, "paste", *_ROLES_BY_SUM_NAME, *schema.names])
    raise InputError(f"limits: '{name}' is not an input, a total or a ratio.{hint}")


def _build_mass_target(name: str, weights: Floats, role: str | None, unit: str) -> _LimitTarget:
    limit = Limit(name, MassExpression(weights / get_base_factor(unit)), unit)
    return _LimitTarget(limit, get_content_range(role, unit), is_content=True)


def _build_input_target(
    name: str, index: int, converter: ContentConverter, has_content_unit: bool
) -> _LimitTarget:
    """Limit one input in its column's unit, or a dose by its mass if `has_content_unit`."""
    column = converter.schema.inputs[index]
    is_material = index in converter.materials
    if is_material and has_content_unit and not is_mass_content(column):
        weights = np.eye(len(converter.schema.inputs))[index]
        return _build_mass_target(name, weights, column.role, converter.content_unit)
    if (is_material or column.role in ("binder", "total_aggregate")) and is_mass_content(column):
        unit = column.unit or DEFAULT_CONTENT_UNIT
        limit = Limit(name, InputColumn(index), unit)
        return _LimitTarget(limit, get_content_range(column.role, unit), is_material)
    limit = Limit(name, InputColumn(index), column.unit)
    return _LimitTarget(limit, get_input_range(column), is_material)
