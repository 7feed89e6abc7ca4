"""The ranges of the proportions in training mixes of similar strength, and their constraints.

They keep a proposal close to mixes that the plant has batched, because a strength model cannot
predict whether a mix is workable.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.base import CandidateMixes, Constraint, ConstraintKind
from concrete_torch.mix_design.materials.contents import ContentConverter, MassExpression
from concrete_torch.mix_design.materials.proportions import (
    build_proportion,
    build_water_reducer_dose,
)
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.specification.settings import Quantity

# A range excludes this fraction of the similar mixes at each end.
TAIL_FRACTION = 0.05
# A precedent is a similar mix with no more water and no higher dose of water reducer. A proposal
# needs this many, or a third of the similar mixes if that is fewer.
_MIN_PRECEDENT_COUNT = 5
# Water/binder may be this far below the lowest among similar mixes with no higher dose.
_WATER_BINDER_TOLERANCE = 0.02
_WATER_BINDER_WIDTH = 0.2
# The minimum width of a range, relative to its maximum.
_MIN_RELATIVE_WIDTH = 0.04
# The width of the range of a material that no similar mix contains, such as an addition.
_EMPTY_RANGE_WIDTH = 0.1
# Converts an excess in range widths to the scale of the other constraints.
_VIOLATION_PER_WIDTH = 0.5
_TOLERANCE = 1e-6
_MAX_WIDENING = 10


class ReferenceQuantity(Enum):
    """A quantity that has a reference range."""

    CEMENT = auto()
    WATER = auto()
    DOSE = auto()  # of water reducer
    PASTE = auto()
    SAND_RATIO = auto()
    REPLACEMENT = auto()


class ReferenceRange(NamedTuple):
    """The central 90% of one quantity among the similar mixes.

    Attributes:
        name: The name of the quantity in messages.
        expression: The quantity, as a function of the masses.
        unit: The unit of the quantity.
        minimum: The lower end of the range.
        maximum: The upper end of the range.
    """

    name: str
    expression: MassExpression
    unit: str | None
    minimum: float
    maximum: float

    @property
    def width(self) -> float:
        """The scale in which an excess is measured."""
        return self.maximum - self.minimum or _EMPTY_RANGE_WIDTH

    def convert(self, units: DisplayUnits) -> "ReferenceRange":
        """Express the range in other units.

        Args:
            units: The displayed units.

        Returns:
            The same range, whose expression also evaluates to the displayed unit.
        """
        factor = units.convert(1.0, self.unit)
        expression = self.expression._replace(numerator=factor * self.expression.numerator)
        minimum, maximum = factor * self.minimum, factor * self.maximum
        return ReferenceRange(self.name, expression, units.get_unit(self.unit), minimum, maximum)

    def compute_excess(self, masses: Floats) -> Floats:
        """Compute the distance outside the range.

        Args:
            masses: [mixes, inputs], in kg/m³.

        Returns:
            [mixes], in range widths, and negative inside the range.
        """
        values = self.expression.evaluate(masses)
        distance: Floats = np.maximum(self.minimum - values, values - self.maximum)
        return distance / self.width - _TOLERANCE


@dataclass(frozen=True)
class ReferenceRanges:
    """The similar mixes of a design, and the ranges of their proportions.

    Every method takes `masses` [mixes, inputs] in kg/m³, and returns one value for each mix.

    Attributes:
        similar_masses: [similar mixes, inputs], in kg/m³.
        similar_strengths: [similar mixes], predicted at the primary age.
        ranges: The range of each quantity that the model's materials define.
        water_binder: The water/binder ratio.
        widening: How far a mix may exceed each range, in range widths. ∞ disables the ranges.
        overridden: The ranges that conflict with the user's limits, and do not apply.
    """

    similar_masses: Floats
    similar_strengths: Floats
    ranges: Mapping[ReferenceQuantity, ReferenceRange]
    water_binder: MassExpression
    widening: float = 0.0
    overridden: tuple[ReferenceQuantity, ...] = ()

    @property
    def min_precedent_count(self) -> int:
        """The number of precedents that a proposal needs."""
        return min(_MIN_PRECEDENT_COUNT, math.ceil(len(self.similar_masses) / 3))

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The constraints that apply."""
        if math.isinf(self.widening):
            return ()
        range_constraints = [
            _RangeConstraint(reference_range, self.widening)
            for quantity, reference_range in self.ranges.items()
            if quantity not in self.overridden
        ]
        return (*range_constraints, _PrecedentConstraint(self), _WaterBinderConstraint(self))

    def count_precedents(self, masses: Floats) -> Integers:
        """Count the similar mixes with no more water and no higher dose."""
        counts: Integers = (self._compute_precedent_gaps(masses) <= _TOLERANCE).sum(1)
        return counts

    def compute_precedent_excess(self, masses: Floats) -> Floats:
        """Compute the increase of water and dose, in range widths, that gives enough precedents."""
        rank = self.min_precedent_count - 1
        gaps = np.partition(self._compute_precedent_gaps(masses), rank, axis=1)
        return gaps[:, rank] - _TOLERANCE

    def compute_min_water_binder(self, masses: Floats) -> Floats:
        """Compute the lowest water/binder allowed at each dose, or ∞ if the dose is too low."""
        has_lower_dose = self._compute_gaps(ReferenceQuantity.DOSE, masses) <= _TOLERANCE
        ratios = np.where(has_lower_dose, self.water_binder.evaluate(self.similar_masses), np.inf)
        return np.asarray(ratios.min(1) - _WATER_BINDER_TOLERANCE)

    def compute_water_binder_excess(self, masses: Floats) -> Floats:
        """Compute the increase of water/binder and dose, in range widths, to a similar mix."""
        similar_ratios = self.water_binder.evaluate(self.similar_masses)
        differences = similar_ratios - self.water_binder.evaluate(masses)[:, None]
        ratio_gaps = (differences - _WATER_BINDER_TOLERANCE) / _WATER_BINDER_WIDTH
        dose_gaps = self._compute_gaps(ReferenceQuantity.DOSE, masses)
        excess: Floats = np.maximum(ratio_gaps, dose_gaps).min(1) - _TOLERANCE
        return excess

    def compute_max_excess(self, masses: Floats) -> Floats:
        """Compute the largest excess of any kind in range widths, or 0 if there is none."""
        excesses = [
            *(reference_range.compute_excess(masses) for reference_range in self.ranges.values()),
            self.compute_precedent_excess(masses),
            self.compute_water_binder_excess(masses),
        ]
        return np.asarray(np.max(excesses, axis=0).clip(min=0))

    def _compute_precedent_gaps(self, masses: Floats) -> Floats:
        return np.maximum(
            self._compute_gaps(ReferenceQuantity.WATER, masses),
            self._compute_gaps(ReferenceQuantity.DOSE, masses),
        )

    def _compute_gaps(self, quantity: ReferenceQuantity, masses: Floats) -> Floats:
        """Return [mixes, similar mixes]: the similar mix's value minus the mix's, in widths."""
        if (reference_range := self.ranges.get(quantity)) is None:
            return np.full((len(masses), len(self.similar_masses)), -np.inf)
        evaluate = reference_range.expression.evaluate
        return (evaluate(self.similar_masses) - evaluate(masses)[:, None]) / reference_range.width


@dataclass(frozen=True)
class _RangeConstraint(Constraint):
    reference_range: ReferenceRange
    widening: float

    kind = ConstraintKind.REFERENCE_RANGE

    @property
    def description(self) -> str:
        return f"the reference range of {self.reference_range.name}"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        excess = self.reference_range.compute_excess(candidates.masses)
        return _VIOLATION_PER_WIDTH * (excess - self.widening)

    def is_trivially_satisfied(self, candidates: CandidateMixes) -> Mask:
        values = self.reference_range.expression.evaluate(candidates.masses)
        return np.asarray((values == 0) & (self.reference_range.maximum > 0))


@dataclass(frozen=True)
class _PrecedentConstraint(Constraint):
    reference: ReferenceRanges

    kind = ConstraintKind.REFERENCE_RANGE

    @property
    def description(self) -> str:
        return "the joint reference range of water and water reducer"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        excess = self.reference.compute_precedent_excess(candidates.masses)
        return _VIOLATION_PER_WIDTH * (excess - self.reference.widening)


@dataclass(frozen=True)
class _WaterBinderConstraint(Constraint):
    reference: ReferenceRanges

    kind = ConstraintKind.REFERENCE_RANGE

    @property
    def description(self) -> str:
        return "the joint reference range of water/binder and water reducer"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        excess = self.reference.compute_water_binder_excess(candidates.masses)
        return _VIOLATION_PER_WIDTH * (excess - self.reference.widening)


def compute_reference_ranges(
    converter: ContentConverter, mixes: Floats, strengths: Floats, widening: float
) -> ReferenceRanges:
    """Compute the ranges of the similar `mixes` [mixes, inputs], which have `strengths` [mixes]."""
    masses = np.nan_to_num(converter.compute_masses(mixes))
    content_unit = converter.content_unit
    cement, water = (
        MassExpression(converter.get_role_weights([role]) / get_base_factor(content_unit))
        for role in ("cement", "water")
    )
    paste, sand_ratio, replacement = (
        build_proportion(converter, name) for name in ("paste", "sand_ratio", "replacement_share")
    )
    dose = build_water_reducer_dose(converter)
    definitions = {
        ReferenceQuantity.CEMENT: ("cement", cement, content_unit),
        ReferenceQuantity.WATER: ("water", water, content_unit),
        ReferenceQuantity.DOSE: ("water reducer", dose, "% of binder"),
        ReferenceQuantity.PASTE: ("paste", paste, "l/m³"),
        ReferenceQuantity.SAND_RATIO: ("sand ratio", sand_ratio, None),
        ReferenceQuantity.REPLACEMENT: ("replacement share", replacement, None),
    }
    ranges = {}
    for quantity, (name, expression, unit) in definitions.items():
        if expression.numerator.any():
            values = expression.evaluate(masses)
            minimum, maximum = np.quantile(values, [TAIL_FRACTION, 1 - TAIL_FRACTION]).tolist()
            padding = max(0.0, _MIN_RELATIVE_WIDTH * maximum - (maximum - minimum)) / 2
            ranges[quantity] = ReferenceRange(
                name, expression, unit, minimum - padding, maximum + padding
            )
    water_binder = build_proportion(converter, "water_binder")
    return ReferenceRanges(masses, strengths, ranges, water_binder, widening)


def parse_widening(value: Quantity) -> float:
    """Parse the setting `widen` into range widths. "all" gives ∞."""
    if str(value).lower() == "all":
        return math.inf
    message = f"widen takes a fraction of each range's width, such as 50%, or all; got {value}."
    try:
        widening = parse_number(value, None, "widen")
    except InputError as error:
        raise InputError(message) from error
    if not 0 <= widening < _MAX_WIDENING:
        raise InputError(message)
    return widening
