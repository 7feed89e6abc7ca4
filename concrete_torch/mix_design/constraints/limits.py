"""Limits on one input, or on a function of the materials' masses."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.base import Constraint, ConstraintKind, MixContents
from concrete_torch.mix_design.materials.contents import MassExpression
from concrete_torch.mix_design.specification.display_units import DisplayUnits

# Violations are relative to the larger bound, or to this if both are about 0.
_MIN_SCALE = 0.01


class MassFunction(Protocol):
    """A quantity that depends only on the materials' masses."""

    def evaluate(self, masses: Floats) -> Floats:
        """Map `masses` [mixes, inputs], in kg/m³, to values [mixes]."""


class InputColumn(NamedTuple):
    """One input of the model, in the model's unit."""

    input_index: int


@dataclass(frozen=True)
class Limit(Constraint):
    """The constraint minimum ≤ quantity ≤ maximum.

    Attributes:
        name: The name of the quantity in messages.
        quantity: A function of the masses, or an input of the model.
        unit: The unit of the quantity and its bounds.
        minimum: The lower bound, or −∞.
        maximum: The upper bound, or ∞.
        units: The units of `description`.
    """

    name: str
    quantity: MassFunction | InputColumn
    unit: str | None
    minimum: float = -math.inf
    maximum: float = math.inf
    units: DisplayUnits = field(default_factory=DisplayUnits)

    kind = ConstraintKind.LIMIT

    @property
    def description(self) -> str:
        """A phrase such as "cement at least 300 kg/m³"."""
        return describe_bounds(self.name, self.minimum, self.maximum, self.unit, self.units)

    @property
    def input_indices(self) -> list[int]:
        """The limited input, or the inputs in the numerator of a sum or ratio."""
        if isinstance(self.quantity, MassExpression):
            return list(map(int, np.flatnonzero(self.quantity.numerator)))
        return [self.quantity.input_index] if isinstance(self.quantity, InputColumn) else []

    def compute_value(self, candidates: MixContents) -> Floats:
        """Evaluate the quantity.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], in `unit`.
        """
        if isinstance(self.quantity, InputColumn):
            return candidates.mixes[:, self.quantity.input_index]
        return self.quantity.evaluate(candidates.masses)

    def compute_violation(self, candidates: MixContents) -> Floats:
        """Compute the distance outside the bounds, relative to the larger bound.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], positive outside the bounds.
        """
        value = self.compute_value(candidates)
        bounds = filter(math.isfinite, (self.minimum, self.maximum))
        scale = max([_MIN_SCALE, *map(abs, bounds)])
        violation: Floats = np.maximum(self.minimum - value, value - self.maximum) / scale
        return violation

    def is_trivially_satisfied(self, candidates: MixContents) -> Mask:
        """Find the mixes in which the quantity is 0 although it may be positive.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], True for those mixes.
        """
        return np.asarray((self.compute_value(candidates) == 0) & (self.maximum > 0))


def describe_bounds(
    name: str, minimum: float, maximum: float, unit: str | None, units: DisplayUnits
) -> str:
    """Return a phrase such as "water at least 150 and at most 190 kg/m³"."""
    phrases = [
        f"{prefix} {format_bound(bound, unit, units)}"
        for prefix, bound in (("at least", minimum), ("at most", maximum))
        if math.isfinite(bound)
    ]
    return f"{name} {' and '.join(phrases)} {units.get_unit(unit) or ''}".rstrip()


def format_bound(bound: float, unit: str | None, units: DisplayUnits) -> str:
    """Format `bound`, which is in `unit`. A converted one is rounded to four digits."""
    if units.get_unit(unit) == unit:
        return f"{bound:g}"
    return f"{float(f'{units.convert(bound, unit):.4g}'):g}"
