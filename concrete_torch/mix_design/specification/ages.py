"""The ages of a design, validated against the ages in the training data."""

from typing import NamedTuple

import numpy as np

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.models.ensemble.model import StrengthModel

# Accepts an age that was entered or converted to four significant digits.
_RELATIVE_TOLERANCE = 5e-4


class DesignAge(NamedTuple):
    """An age at which a model can predict.

    Attributes:
        input_value: The age in the unit of the model's age input, or None if it has none.
        days: The age in days, or None if the training table does not state its age.
    """

    input_value: float | None
    days: float | None

    @property
    def description(self) -> str:
        """A phrase such as "at 28 days"."""
        if self.days is None:
            return "at the age of the table's tests"
        return f"at {self.days:.4g} {'day' if self.days == 1 else 'days'}"


def is_age_in_range(age: float, min_age: float, max_age: float) -> bool:
    """Return whether `age` is between `min_age` and `max_age`, up to rounding."""
    return min_age * (1 - _RELATIVE_TOLERANCE) <= age <= max_age * (1 + _RELATIVE_TOLERANCE)


def resolve_age(model: StrengthModel, days: float) -> DesignAge:
    """Convert `days` for `model`, or raise `InputError` if its training data do not cover it."""
    schema = model.schema
    if (index := schema.age_index) is not None:
        column = schema.inputs[index]
        if get_unit_kind(column.unit or "days") != "time":
            raise InputError(
                f"The unit of '{column.name}' is unknown. Train again with "
                f"data.units.{column.name}=UNIT, such as days."
            )
        days_per_unit = get_base_factor(column.unit)
        min_age = model.domain.input_min[index].item()
        max_age = model.domain.input_max[index].item()
        _require_age_in_range(days, min_age * days_per_unit, max_age * days_per_unit)
        return DesignAge(float(np.clip(days / days_per_unit, min_age, max_age)), days)
    if target_days := schema.target.days:
        _require_age_in_range(days, target_days, target_days)
        return DesignAge(None, target_days)
    if not np.isclose(days, DEFAULT_AGE_DAYS):
        raise InputError(
            f"age={days:g} cannot be used: the model has no age input, and predicts only at the "
            "age of its training table. Omit age=."
        )
    return DesignAge(None, None)


def _require_age_in_range(days: float, min_days: float, max_days: float) -> None:
    if is_age_in_range(days, min_days, max_days):
        return
    if min_days == max_days:
        raise InputError(
            f"age={days:g} cannot be used: the training mixes were tested only at {max_days:.4g} "
            f"days. Set age={max_days:.4g}, or train on tests at {days:g} days."
        )
    raise InputError(
        f"An age of {days:g} days is outside the tested ages, {min_days:.4g} to {max_days:.4g} "
        "days. age= is in days unless it has a unit, as in age=72h."
    )
