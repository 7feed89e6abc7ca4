"""The mean strength that a design code requires for a specified strength.

The rules come from secondary sources, and were not checked against the standards.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError, require_at_least, require_choice


class Standard(StrEnum):
    """A standard for the required mean strength. The values are those of `code=`."""

    ACI = "aci"
    EN = "en"
    NONE = "none"


_TITLES = {Standard.ACI: "ACI 301", Standard.EN: "EN 206"}
_MIN_TEST_COUNTS = {Standard.ACI: 15, Standard.EN: 35}
_FULL_TEST_COUNTS = {Standard.ACI: 30, Standard.EN: 35}
# ACI's factor on a standard deviation from fewer than 30 tests.
_ACI_TEST_COUNTS = (15, 20, 25, 30)
_ACI_FACTORS = (1.16, 1.08, 1.03, 1.0)


class RequiredMean(NamedTuple):
    """A mean strength in MPa, and its calculation as text."""

    value: float
    calculation: str


class _Criterion(NamedTuple):
    """One lower bound on the mean strength, in the edition's unit."""

    value: float
    expression: str


class _AciEdition(NamedTuple):
    """Each edition has round numbers in its unit, so neither is a conversion of the other."""

    unit: str
    low_threshold: float  # the specified strengths at which the rule changes
    high_threshold: float
    low_margin: float  # the three margins for a plant with no test record
    middle_margin: float
    high_margin: float
    max_shortfall: float  # of a single test below the specified strength


_METRIC = _AciEdition("MPa", 21, 35, 7, 8.3, 5, 3.45)
_INCH_POUND = _AciEdition("psi", 3000, 5000, 1000, 1200, 700, 500)


def parse_standard(name: str, setting: str) -> Standard:
    """Return the standard called `name`. Errors name `setting`."""
    require_choice(setting, name, list(Standard))
    return Standard(name)


@dataclass(frozen=True)
class DesignCode:
    """A standard, with the plant's test record.

    Attributes:
        standard: The standard whose rules apply.
        deviation: The plant's standard deviation between batches in MPa, or None with no record.
        test_count: The number of tests behind `deviation`, or None for a full record.
        is_inch_pound: Whether ACI's inch-pound edition applies.

    Raises:
        InputError: If `deviation` is negative, or `test_count` is too low for the standard.
    """

    standard: Standard = Standard.ACI
    deviation: float | None = None
    test_count: int | None = None
    is_inch_pound: bool = False

    def __post_init__(self) -> None:
        require_at_least("deviation", self.deviation or 0, 0)
        if self.standard is Standard.NONE:
            if (self.deviation, self.test_count) != (None, None):
                raise InputError("code=none adds no margin, so omit deviation= and tests=.")
            return
        minimum = _MIN_TEST_COUNTS[self.standard]
        if self.deviation is not None and self.test_count is not None and self.test_count < minimum:
            raise InputError(
                f"{_TITLES[self.standard]} accepts a deviation from at least {minimum} tests; got "
                f"tests={self.test_count}. Omit deviation= to use the margin for no test record."
            )

    @property
    def unit(self) -> str | None:
        """The unit in which the margin is calculated, or None if there is no margin."""
        if self.standard is Standard.NONE:
            return None
        return "psi" if self.is_inch_pound and self.standard is Standard.ACI else "MPa"

    def compute_required_mean(self, specified: float) -> RequiredMean:
        """Apply the standard's margin.

        Args:
            specified: The specified strength in MPa.

        Returns:
            The largest of the standard's lower bounds on the mean strength.
        """
        if self.standard is Standard.NONE:
            return RequiredMean(specified, "the strength as entered, with no margin (code=none)")
        is_aci = self.standard is Standard.ACI
        edition = _INCH_POUND if self.is_inch_pound and is_aci else _METRIC
        scale = get_base_factor(edition.unit)
        # Rounding keeps a strength that is exactly on a threshold there after a unit conversion.
        strength = round(specified / scale, 6)
        deviation = None if self.deviation is None else self.deviation / scale
        if is_aci:
            criteria = _list_aci_criteria(strength, deviation, self.test_count, edition)
        else:
            criteria = _list_en_criteria(strength, deviation)
        decimals = 2 if edition is _METRIC else 0
        equations = " and ".join(f"{text} = {value:.{decimals}f}" for value, text in criteria)
        prefix = "the larger of " if len(criteria) > 1 else ""
        return RequiredMean(
            max(criteria).value * scale,
            f"{self._describe_basis()}: {prefix}{equations} {edition.unit}",
        )

    def find_max_specified(self, mean: float) -> float:
        """Invert `compute_required_mean`.

        Args:
            mean: A mean strength in MPa.

        Returns:
            The largest specified strength that `mean` satisfies, to 0.1 MPa, or 0 if none.
        """
        for tenths in range(int(10 * mean), 0, -1):
            if self.compute_required_mean(tenths / 10).value <= mean:
                return tenths / 10
        return 0.0

    def _describe_basis(self) -> str:
        title = _TITLES[self.standard]
        if self.deviation is None:
            source = "EN 1992" if self.standard is Standard.EN else title
            return f"{source}, with no record of the plant's standard deviation"
        test_count = self.test_count or f"at least {_FULL_TEST_COUNTS[self.standard]}"
        return f"{title}, with the plant's standard deviation over {test_count} tests"


def _list_en_criteria(strength: float, deviation: float | None) -> list[_Criterion]:
    if deviation is None:
        return [_Criterion(strength + 8, f"{strength:.4g} + 8")]
    # The 5% fractile alone, f + 1.645 s, would fail about a quarter of conformity assessments.
    return [
        _Criterion(strength + 2 * deviation, f"{strength:.4g} + 2 × {deviation:.3g}"),
        _Criterion(strength + 6, f"{strength:.4g} + 6"),
    ]


def _list_aci_criteria(
    strength: float, deviation: float | None, test_count: int | None, edition: _AciEdition
) -> list[_Criterion]:
    strength_text = f"{strength:.4g}" if edition is _METRIC else f"{strength:.0f}"
    is_high_strength = strength > edition.high_threshold
    if deviation is None:
        if is_high_strength:
            margin = edition.high_margin
            return [_Criterion(1.1 * strength + margin, f"1.1 × {strength_text} + {margin}")]
        margin = edition.low_margin if strength < edition.low_threshold else edition.middle_margin
        return [_Criterion(strength + margin, f"{strength_text} + {margin}")]

    factor = float(np.interp(test_count or _ACI_TEST_COUNTS[-1], _ACI_TEST_COUNTS, _ACI_FACTORS))
    deviation_text = f"{factor:.3g} × {deviation:.4g}"
    three_test_average = _Criterion(
        strength + 1.34 * factor * deviation, f"{strength_text} + 1.34 × {deviation_text}"
    )
    if is_high_strength:
        single_test = _Criterion(
            0.9 * strength + 2.33 * factor * deviation,
            f"0.9 × {strength_text} + 2.33 × {deviation_text}",
        )
    else:
        single_test = _Criterion(
            strength + 2.33 * factor * deviation - edition.max_shortfall,
            f"{strength_text} + 2.33 × {deviation_text} − {edition.max_shortfall}",
        )
    return [three_test_average, single_test]
