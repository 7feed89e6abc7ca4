"""Selecting the target columns, and inferring the property and unit that they hold."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import column_names
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.inference.questions import Ask, Question, Topic, raise_question
from concrete_torch.data.schema import COMPRESSIVE, OTHER_PROPERTY, PROPERTIES, Target
from concrete_torch.data.sheets import parse_header_unit, read_column_values, resolve_column
from concrete_torch.data.units import UNITS, find_unit, get_conversion, get_unit_kind, parse_unit
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet

# In a table about concrete, a target with such a name is a compressive strength.
GENERIC_NAME = re.compile(r"(?:y|x|target|output|result|response|column)? ?\d*")
# A median compressive strength above this fraction of the upper bound is in another unit.
_MAX_MEDIAN_FRACTION = 0.55
_MIN_PSI = 100
_MAX_COMPARED_ROWS = 4000


def find_target_candidates(sheet: Sheet) -> list[str]:
    """Find the columns of `sheet` that are named as, or else have the unit of, the target."""
    units = {
        header.name: parse_header_unit(header)
        for header in sheet.headers
        if sheet.get_column(header.name).is_number.any()
        and column_names.parse_property(header.name) is None
    }
    named = [name for name in units if column_names.is_compressive_result(name)]
    unnamed = [
        name
        for name, unit in units.items()
        if (get_unit_kind(unit) == "strength" or column_names.get_replicate_key(name) == "result")
        and not (column_names.describes_material(name) or column_names.is_specified_strength(name))
    ]
    # "Strength (kN)" is a candidate only if no column has a suitable unit.
    return [n for n in named or unnamed if infer_target_kind(n, units[n]) == COMPRESSIVE] or named


def select_target_columns(
    sheet: Sheet, references: Sequence[str], ask: Ask = raise_question
) -> list[str]:
    """Return the target column of `sheet`, or several that each hold one age.

    `references` are the user's choice. Without them, `ask` is called if the choice is unclear.
    """
    if references:
        names = list(dict.fromkeys(resolve_column(sheet, n, "data.target") for n in references))
        if len(names) > 1 and not _are_ages_of_one_test(names):
            raise InputError(
                "With several columns in data.target, each name must give its own age; got "
                f"{quote_names(names)}."
            )
        return names
    names = find_target_candidates(sheet)
    marked = [name for name in sheet.names if column_names.is_marked_as_result(name)]
    if names and len(marked) > 1 and not set(marked) <= set(names):
        names = list(dict.fromkeys(names + marked))
    elif len(names) == 1 or (names and _are_ages_of_one_test(names)):
        return names
    elif names and (name := _find_representative(sheet, names)):
        return [name]
    choices = ", ".join(f"'{name}' (column {sheet.get_header(name).number})" for name in names)
    message = f"The target may be any of {choices}. Choose one with data.target."
    if not names:
        names = [name for name in sheet.names if sheet.get_column(name).is_mostly_numeric][-1:]
        message = (
            "No column is named like a compressive strength. Give the target's name or number with "
            f"data.target. The columns are {quote_names(sheet.names)}."
        )
    (ask if names else raise_question)(Question(Topic.TARGET, tuple(names), message))
    return names[:1]


def read_target_values(sheet: Sheet, names: Sequence[str], units: Sequence[str | None]) -> Floats:
    """Read the columns `names` of `sheet` as [rows, columns], in the first of their `units`."""
    common_unit = next(filter(None, units), None)
    values = np.column_stack(
        [
            read_column_values(sheet, name, unit)
            * (get_conversion(unit, common_unit, name)[0] if unit and common_unit else 1)
            for name, unit in zip(names, units, strict=True)
        ]
    )
    if np.isnan(values).all():
        if sheet.get_column(names[0]).is_error.any():
            raise InputError(sheet.describe_errors(names[0]))
        raise InputError(f"The target '{names[0]}' has no values. Select another with data.target.")
    return values


def infer_sheet_target(
    names: Sequence[str],
    values: Floats,
    units: Sequence[str | None],
    user_unit: str | None,
    ask: Ask = raise_question,
) -> Target:
    """Return the target that the columns `names` hold, from their `values` [rows, columns].

    `units` are the headers' units. `user_unit` overrides them; without it, `ask` is called if the
    values contradict the unit.
    """
    target = infer_target(names[0], values, next(filter(None, units), None), user_unit, ask)
    if target.unit is None and target.kind == COMPRESSIVE:
        target = _ask_for_unit(replace(target, unit="MPa"), values, ask)
    if len(names) > 1:
        target = replace(target, name="result" if target.kind == OTHER_PROPERTY else target.noun)
    return target


def infer_target(
    name: str,
    values: Floats,
    header_unit: str | None = None,
    user_unit: str | None = None,
    ask: Ask = raise_question,
) -> Target:
    """Infer the property, unit and age of a target.

    Args:
        name: The target's name.
        values: Its values.
        header_unit: The unit that the file states.
        user_unit: The user's unit, which overrides all evidence.
        ask: Called if `values` contradict the header's unit.

    Returns:
        The target. A strength without a unit is in MPa, if its values allow that.

    Raises:
        InputError: If a compressive strength's `user_unit` is not a unit of stress.
    """
    unit = (parse_unit(user_unit) or user_unit) if user_unit else header_unit or find_unit(name)
    kind = infer_target_kind(name, unit)
    if not unit and PROPERTIES[kind].is_strength and np.mean(values < 0) > 0.2:
        kind = OTHER_PROPERTY  # probably standard scores
    if kind == COMPRESSIVE and user_unit and get_unit_kind(unit) != "strength":
        choices = ", ".join(key for key, unit in UNITS.items() if unit.kind == "strength")
        raise InputError(f"data.unit must be one of {choices}; got '{user_unit}'.")
    # An unrecognised unit still labels the values, which are then never converted.
    brackets = re.search(r"[(\[]([^)\]]{1,15})[)\]]\s*$", name)
    label = brackets[1] if brackets and not PROPERTIES[kind].is_strength else None
    target = Target(name, kind, unit or label, parse_target_age(name))
    if target.unit is None:
        assumed = replace(target, unit="MPa")
        return assumed if target.is_strength and _is_plausible(assumed, values) else target
    is_accepted = user_unit or _is_plausible(target, values)
    return target if is_accepted else _ask_for_unit(target, values, ask)


def parse_target_age(name: str) -> float | None:
    """Return the age in days that the target's `name` states explicitly, if any."""
    return column_names.parse_age(name) if column_names.has_explicit_age(name) else None


def infer_target_kind(name: str, unit: str | None) -> str:
    """Return the key of `PROPERTIES` for a target with this `name` and `unit`."""
    kind = column_names.parse_property(name)
    kind = kind or {"GPa": "modulus", "coulombs": "chloride_charge"}.get(unit or "")
    if kind is None:
        is_generic = GENERIC_NAME.fullmatch(column_names.normalize_name(name))
        is_stress = get_unit_kind(unit) == "strength" and not column_names.is_other_strength(name)
        is_compressive = is_generic or is_stress or column_names.is_compressive_result(name)
        kind = COMPRESSIVE if is_compressive else OTHER_PROPERTY
    # "Strength (%)" is a fraction of another strength, and "Strength (kN)" is a load.
    expected = PROPERTIES[kind].unit_kind
    return OTHER_PROPERTY if expected and get_unit_kind(unit) not in (None, expected) else kind


def is_proportional(first: Floats, second: Floats) -> bool:
    """Return whether `first` is a constant multiple of `second`, to rounding.

    Zeros are skipped, since they also stand for "not measured".
    """
    step = max(1, len(first) // _MAX_COMPARED_ROWS)
    first, second = np.nan_to_num(first[::step]), np.nan_to_num(second[::step])
    is_measured = (first != 0) & (second != 0)
    if len(np.unique(second[is_measured])) < 8:
        return False
    ratio_error, variation = (
        np.quantile(np.abs(values / np.median(values) - 1), 0.9) if np.median(values) else np.inf
        for values in (first[is_measured] / second[is_measured], second[is_measured])
    )
    return bool(ratio_error < min(0.02, 0.1 * variation))


def _is_plausible(target: Target, values: Floats) -> bool:
    median = float(np.nanmedian(values))
    if target.kind != COMPRESSIVE:
        return median <= target.bounds[1]
    minimum = _MIN_PSI if target.unit == "psi" else -np.inf
    return minimum <= median <= _MAX_MEDIAN_FRACTION * target.bounds[1]


def _ask_for_unit(target: Target, values: Floats, ask: Ask) -> Target:
    """Question the target's unit, and return the target with the proposed one."""
    is_stress = get_unit_kind(target.unit) == "strength"
    proposal = "psi" if target.unit == "MPa" else "MPa" if is_stress else None
    message = (
        f"'{target.name}' is typically {np.nanmedian(values):,.0f}, which cannot be {target.unit}. "
        f"Give its unit, such as data.unit={proposal or 'UNIT'}."
    )
    ask(Question(Topic.UNIT, (target.name,), message))
    return replace(target, unit=proposal or target.unit)


def _are_ages_of_one_test(names: Sequence[str]) -> bool:
    ages = [column_names.parse_age(name) for name in names]
    return (
        None not in ages
        and len(set(ages)) == len(ages)
        and any(map(column_names.has_explicit_age, names))
        and len({column_names.get_replicate_key(name) for name in names}) == 1
    )


def _find_representative(sheet: Sheet, names: Sequence[str]) -> str | None:
    """Find the first of one result in several units, or the mean among its replicates."""
    values = np.column_stack([sheet.parse_numbers(name, strict=False) for name in names])
    units = {parse_header_unit(sheet.get_header(name)) for name in names}
    # A cube strength that is computed from a cylinder strength is proportional too.
    if len(units) == len(names) and all(is_proportional(v, values[:, 0]) for v in values.T[1:]):
        return next((name for name in names if find_unit(name) == "MPa"), names[0])
    values = values[np.isfinite(values).all(1)]
    if len(names) < 3 or not len(values):
        return None
    # The mean of some columns is also the mean of those columns and itself.
    errors = np.quantile(np.abs(values - values.mean(1, keepdims=True)), 0.8, axis=0)
    best, second = np.argsort(errors)[:2]
    return names[best] if errors[best] < 0.2 * errors[second] else None
