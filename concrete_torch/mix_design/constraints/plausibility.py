"""The plausible range of each quantity that a user can limit.

A bound far outside that range is an error of unit or scale. It would silently exclude every mix or
none, so it is rejected.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import ADMIXTURES, AGGREGATES, POWDERS
from concrete_torch.data.schema import Column
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.mix_design.specification.quantities import PERCENTAGE_UNITS

_RATIO_RANGES = {"water_binder": (0.1, 2.0), "water_cement": (0.1, 4.0)}
# In kg/m³, by role. The minimum is the smallest meaningful non-zero bound.
_CONTENT_RANGES = {
    **dict.fromkeys(POWDERS, (1.0, 1500.0)),
    **dict.fromkeys(AGGREGATES, (5.0, 5000.0)),
    **dict.fromkeys(ADMIXTURES, (0.0, 100.0)),
    "cement": (20.0, 1500.0),
    "binder": (50.0, 2000.0),
    "water": (50.0, 600.0),
    "total_aggregate": (5.0, 5000.0),
}
_RATIO_NAME_BY_ROLE = {
    "water": "water_binder",
    "recycled_aggregate": "recycled_share",
    **{role: f"{role}_share" for role in POWDERS},
}
# The default range, as multiples of the largest training value. The minimum rejects a percentage
# that was entered as a fraction, such as 0.015 for 1.5%.
_DEFAULT_MIN_FACTOR, _DEFAULT_MAX_FACTOR = 0.02, 10.0
_CORRECTION_FACTORS = np.array([1e-3, 1e-2, 1e-1, 1e1, 1e2, 1e3])


class QuantityKind(Enum):
    """The kind of a limited quantity. The value is its name in error messages."""

    CONTENT = "a content"
    FRACTION = "a fraction"
    INPUT = "an input"
    PERCENTAGE = "a percentage"
    RATIO = "a ratio"
    TEST_RESULT = "a test result"
    VOLUME = "a volume in litres"


class PlausibleRange(NamedTuple):
    """The range of a quantity in any concrete. A bound of None follows from the training data."""

    minimum: float | None
    maximum: float | None
    kind: QuantityKind
    ratio_name: str | None = None  # the limit that a fraction was probably meant for

    @property
    def ratio_hint(self) -> str:
        """A sentence that suggests the ratio, or "" if there is none."""
        return f" Did you mean limits.{self.ratio_name}?" if self.ratio_name else ""

    def validate_bound(
        self, bound: float, training_values: Floats, setting: str, unit: str | None
    ) -> None:
        """Raise `InputError` unless `bound` is 0, in this range, or among `training_values`."""
        magnitudes = np.abs(training_values[np.isfinite(training_values) & (training_values != 0)])
        if bound == 0 or (self.maximum is None and not len(magnitudes)):
            return
        largest = magnitudes.max(initial=0)
        minimum = _DEFAULT_MIN_FACTOR * largest if self.minimum is None else self.minimum
        maximum = _DEFAULT_MAX_FACTOR * largest if self.maximum is None else self.maximum
        minimum, maximum = magnitudes.min(initial=minimum), max(largest, maximum)
        if minimum <= bound <= maximum:
            return
        bound_text = f"{bound:g} {unit or ''}".rstrip()
        message = (
            f"{setting} is {self.kind.value}, for which {bound_text} is far outside the plausible "
            "range"
        )
        if len(magnitudes):
            message += (
                f"; the tested mixes have {np.nanmin(training_values):.4g} to "
                f"{np.nanmax(training_values):.4g}"
            )
        typical = float(np.median(magnitudes)) if len(magnitudes) else maximum
        raise InputError(f"{message}.{self._suggest_correction(bound, minimum, maximum, typical)}")

    def _suggest_correction(
        self, bound: float, minimum: float, maximum: float, typical: float
    ) -> str:
        if self.ratio_name and 0 < bound <= 1:
            return self.ratio_hint
        if self.kind is QuantityKind.FRACTION and maximum < bound <= 100:
            return f" Did you mean {bound / 100:g}, or {bound:g}%?"
        corrections = [
            value for value in bound * _CORRECTION_FACTORS if minimum <= value <= maximum
        ]
        if bound < 0 or not corrections:
            return ""
        return (
            f" Did you mean {min(corrections, key=lambda value: abs(np.log(value / typical))):g}?"
        )


PASTE_RANGE = PlausibleRange(100.0, 800.0, QuantityKind.VOLUME)


def get_property_range(training_targets: Floats) -> PlausibleRange:
    """Return the range of a measured property, such as slump."""
    minimum = None if training_targets.min() >= 0 else -np.inf
    return PlausibleRange(minimum, None, QuantityKind.TEST_RESULT)


def get_ratio_range(name: str) -> PlausibleRange:
    """Return the range of the ratio called `name` in `limits`."""
    if name in _RATIO_RANGES:
        return PlausibleRange(*_RATIO_RANGES[name], QuantityKind.RATIO)
    return PlausibleRange(0.0, 0.1 if name == "admixture_share" else 1.0, QuantityKind.FRACTION)


def get_content_range(role: str | None, unit: str) -> PlausibleRange:
    """Return the range, in `unit`, of the content of a material with `role`."""
    if role not in _CONTENT_RANGES:
        return PlausibleRange(0.0, None, QuantityKind.CONTENT)
    minimum, maximum = (bound / get_base_factor(unit) for bound in _CONTENT_RANGES[role])
    return PlausibleRange(minimum, maximum, QuantityKind.CONTENT, _RATIO_NAME_BY_ROLE.get(role))


def get_input_range(column: Column) -> PlausibleRange:
    """Return the range of an input that is not a content."""
    if column.unit in PERCENTAGE_UNITS:
        return PlausibleRange(None, None, QuantityKind.PERCENTAGE)
    if column.role == "water_binder":
        # Water/cement columns have this role too, and their range is the wider one.
        return get_ratio_range("water_cement")
    return PlausibleRange(-np.inf if column.role is None else 0.0, None, QuantityKind.INPUT)
