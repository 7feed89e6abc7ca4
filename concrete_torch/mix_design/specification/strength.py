"""The strength requirements of a specification, one for each age."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.schema import COMPRESSIVE, Target
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.mix_design.specification.ages import DesignAge, resolve_age
from concrete_torch.mix_design.specification.codes import DesignCode, Standard
from concrete_torch.mix_design.specification.quantities import parse_number, parse_number_and_unit
from concrete_torch.mix_design.specification.settings import Quantity
from concrete_torch.models.ensemble.model import StrengthModel

INCH_POUND_UNITS = ("psi", "ksi")
# In MPa. A value outside these ranges was meant in another unit.
_MIN_STRENGTH, _MAX_STRENGTH = 1, 250
_MIN_DEVIATION, _MAX_DEVIATION = 0.2, 25


class StrengthRequirement(NamedTuple):
    """The strength that a mix must reach at one age, in the unit of the model's target.

    Attributes:
        age: The age of the test.
        specified: The specified strength.
        required_mean: The code's required mean strength, which bounds the prediction.
        calculation: The calculation of `required_mean`, as text.
        code: The code that gave `required_mean`.
    """

    age: DesignAge
    specified: float
    required_mean: float
    calculation: str
    code: DesignCode

    @property
    def is_mean(self) -> bool:
        """Whether `specified` is a mean strength, which does not bound the prediction interval."""
        return self.code.standard is Standard.NONE


def require_compressive_strength(target: Target) -> None:
    """Raise `InputError` unless `target` is a compressive strength with a unit."""
    if target.kind != COMPRESSIVE:
        message = (
            f"A design needs a model of compressive strength; this one predicts '{target.label}'."
        )
        if target.unit is None and target.kind == "other":
            message += " If that is a compressive strength, train again with data.unit=MPa."
        raise InputError(message)
    if target.unit is None:
        raise InputError(
            f"The unit of the model's target '{target.name}' is unknown. Train again with a unit "
            "in its name, such as 'fc (psi)'."
        )


def parse_code(
    standard: Standard, deviation: Quantity | None, tests: Quantity | None, unit: str | None
) -> DesignCode:
    """Parse the settings `deviation` and `tests`. A unitless deviation is in `unit`."""
    test_count = None if tests is None else parse_number(tests, None, "tests")
    if test_count is not None and test_count % 1:
        raise InputError(f"tests must be a whole number; got {tests}.")
    deviation_mpa = None
    if deviation is not None:
        deviation_mpa = parse_number(deviation, unit, "deviation") * get_base_factor(unit)
    code = DesignCode(standard, deviation_mpa, None if test_count is None else int(test_count))
    if deviation_mpa and not _MIN_DEVIATION <= deviation_mpa <= _MAX_DEVIATION:
        raise InputError(
            f"deviation={deviation} is implausible in {unit}. Add its unit, as in 3.5MPa or 500psi."
        )
    return code


def parse_requirements(
    model: StrengthModel,
    strength: Quantity | Sequence[Quantity],
    age: Quantity | Sequence[Quantity],
    code: DesignCode,
    display_unit: str | None = None,
) -> tuple[StrengthRequirement, ...]:
    """Parse the settings `strength` and `age` into requirements, the oldest age first.

    A unitless strength is in the model's unit, or in `display_unit` if it is plausible only there.
    """
    strengths, ages = _to_list(strength), _to_list(age)
    if not strengths or len(strengths) != len(ages):
        raise InputError(
            f"strength has {len(strengths)} values and age has {len(ages)}. Give one strength for "
            "each age, such as strength=[25,40] age=[7,28]."
        )
    ages_in_days = [parse_number(value, "days", "age") for value in ages]
    if model.schema.age_index is None and np.ptp(ages_in_days):
        raise InputError(
            f"age={age} lists several ages, but the model has no age input. Give one strength, or "
            "train on a table with an age column."
        )
    if len(set(ages_in_days)) < len(ages_in_days):
        raise InputError(f"age={age} repeats an age. Give each age once, with its higher strength.")

    unit = model.schema.target.unit
    requirements = []
    for value, days in zip(strengths, ages_in_days, strict=True):
        number, value_unit = parse_number_and_unit(value, "strength")
        specified = parse_number(value, unit, "strength")
        if value_unit is None and display_unit and not _is_plausible_strength(number, unit):
            value_unit = display_unit
            specified = number * get_base_factor(display_unit) / get_base_factor(unit)
        if not _is_plausible_strength(specified, unit):
            raise InputError(
                f"strength={value} is implausible in {unit}. Add its unit, as in 40MPa or 5000psi."
            )
        units = {unit, value_unit}
        edition = replace(code, is_inch_pound=not units.isdisjoint(INCH_POUND_UNITS))
        requirements.append(build_requirement(model, specified, days, edition))
    return sort_requirements(requirements)


def build_requirement(
    model: StrengthModel, specified: float, days: float, code: DesignCode
) -> StrengthRequirement:
    """Apply `code` to a `specified` strength, in the model's unit, at an age of `days`."""
    unit = model.schema.target.unit
    mean_mpa, calculation = code.compute_required_mean(specified * get_base_factor(unit))
    required_mean = mean_mpa / get_base_factor(unit)
    age = resolve_age(model, days)
    return StrengthRequirement(age, specified, required_mean, calculation, code)


def sort_requirements(
    requirements: Iterable[StrengthRequirement],
) -> tuple[StrengthRequirement, ...]:
    """Sort by descending age. The first is the primary one, which `predicted` refers to."""
    return tuple(sorted(requirements, key=lambda requirement: -(requirement.age.input_value or 0)))


def get_specified_at_28_days(requirements: Iterable[StrengthRequirement]) -> float:
    """Return the highest strength specified at 28 days or earlier, or 0 if there is none."""
    return max(
        (
            requirement.specified
            for requirement in requirements
            if (requirement.age.days or DEFAULT_AGE_DAYS) <= DEFAULT_AGE_DAYS
        ),
        default=0,
    )


def _is_plausible_strength(strength: float, unit: str | None) -> bool:
    return _MIN_STRENGTH <= strength * get_base_factor(unit) <= _MAX_STRENGTH


def _to_list(value: Quantity | Sequence[Quantity]) -> list[Quantity]:
    values: list[Quantity] = np.atleast_1d(np.asarray(value, object)).tolist()
    return values
