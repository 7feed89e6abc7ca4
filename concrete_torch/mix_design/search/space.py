"""The search space: mixes that are inside the inputs' ranges and yield one cubic metre."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import AGGREGATES
from concrete_torch.data.schema import Schema
from concrete_torch.mix_design.constraints.base import Constraint, ConstraintKind, MixContents
from concrete_torch.mix_design.materials.contents import (
    MIN_DENOMINATOR,
    ContentConverter,
    MassExpression,
)
from concrete_torch.mix_design.materials.doses import DoseRules
from concrete_torch.mix_design.specification.air import AirContent
from concrete_torch.mix_design.specification.display_units import DisplayUnits

# Rounding the contents changes the yield by less than this, in m³.
_YIELD_TOLERANCE = 5e-4
# Converts an error in yield or range to the scale of the other constraints.
_VIOLATION_SCALE = 10


class ExclusionReason(Enum):
    """Why a design omits a material that the user did not exclude."""

    RARE_WITHOUT_PROPERTIES = auto()
    RARE_AT_STRENGTH = auto()
    UNKNOWN_TO_PROPERTY_MODEL = auto()
    NOT_IN_CURRENT_MIX = auto()  # only in the search for a cautious step


class Exclusion(NamedTuple):
    """A `reason` to omit a material, with the name of any property model that causes it."""

    reason: ExclusionReason
    property_name: str | None = None


@dataclass(frozen=True)
class MixSpace:
    """A map from the unit cube to mixes.

    Each coordinate sets one free material, and the free aggregates are then scaled to fill 1 m³.

    Attributes:
        converter: The materials and their units.
        derived_inputs: By index, the expression for each input that follows from the materials.
        fixed_values: By index, the value of each fixed input, including any air input.
        air: The air content of every mix.
        lower: [inputs], the lower bound of each input.
        upper: [inputs], the upper bound of each input.
        dose_rules: The minimum doses and the mutually exclusive materials.
        training_inputs: [rows, inputs], the training mixes, from which searches start.
        exclusions: By index, why each omitted material has an upper bound of 0.
        units: The units in which results are displayed.
    """

    converter: ContentConverter
    derived_inputs: Mapping[int, MassExpression]
    fixed_values: Mapping[int, float]
    air: AirContent
    lower: Floats
    upper: Floats
    dose_rules: DoseRules
    training_inputs: Floats
    exclusions: Mapping[int, Exclusion] = field(default_factory=dict)
    units: DisplayUnits = field(default_factory=DisplayUnits)

    @property
    def schema(self) -> Schema:
        """The model's schema, with the roles of the design."""
        return self.converter.schema

    @cached_property
    def used_indices(self) -> list[int]:
        """The materials that a mix may contain."""
        return [index for index in self.converter.indices if self.upper[index] > 0]

    @cached_property
    def free_indices(self) -> list[int]:
        """The materials whose content varies, one for each coordinate of the unit cube."""
        return [index for index in self.converter.indices if self.upper[index] > self.lower[index]]

    @cached_property
    def free_aggregate_indices(self) -> list[int]:
        """The aggregates that are scaled to fill 1 m³."""
        columns = self.schema.inputs
        return [index for index in self.free_indices if columns[index].role in AGGREGATES]

    @cached_property
    def exclusive_indices(self) -> list[int]:
        """The mutually exclusive materials, if at least two of them are still available."""
        indices = [index for index in self.dose_rules.exclusive_indices if self.upper[index] > 0]
        return indices if len(indices) > 1 else []

    @cached_property
    def _rounding_factors(self) -> Floats:
        """[free]: contents are rounded to 0.1 or 0.01, and small doses to three digits."""
        maxima = self.upper[self.free_indices]
        decimals = np.maximum(2, np.ceil(2 - np.log10(np.maximum(maxima, 1e-9))))
        return np.where(maxima > 50, 10.0, 10**decimals)

    @cached_property
    def _min_doses(self) -> Floats:
        """[free], rounded up. An upper bound below a minimum dose overrides that dose."""
        doses = np.where(self.dose_rules.min_doses <= self.upper, self.dose_rules.min_doses, 0)
        factors = self._rounding_factors
        return np.ceil(doses[self.free_indices] * factors - 1e-6) / factors

    def exclude_materials(self, exclusions: Mapping[int, Exclusion]) -> Self:
        """Omit materials, except those that have a positive lower bound.

        Args:
            exclusions: By index, the reason to omit each material.

        Returns:
            The smaller space.
        """
        applied = {
            index: exclusion
            for index, exclusion in exclusions.items()
            if self.upper[index] > 0 == self.lower[index]
        }
        upper = self.upper.copy()
        upper[list(applied)] = 0
        return replace(self, upper=upper, exclusions={**self.exclusions, **applied})

    def decode(self, points: Floats) -> Floats:
        """Map points of the unit cube to mixes, rounded to batching precision.

        Args:
            points: [mixes, free materials]. Values outside [0, 1] are clipped.

        Returns:
            [mixes, inputs], in the model's units. The age is not set.
        """
        free, aggregates = self.free_indices, self.free_aggregate_indices
        mixes = np.tile(self.lower, (len(points), 1))
        mixes[:, free] += np.clip(points, 0, 1) * (self.upper - self.lower)[free]
        if exclusive := self.exclusive_indices:
            largest = (mixes[:, exclusive] / self.upper[exclusive]).argmax(1)
            mixes[:, exclusive] *= largest[:, None] == np.arange(len(exclusive))
        amounts = mixes[:, free]
        is_trace = (amounts < self._min_doses / 2) & (self.lower[free] == 0)
        mixes[:, free] = np.where(is_trace, 0, np.maximum(amounts, self._min_doses))

        volumes = self.converter.compute_volumes(mixes)
        aggregate_volume = volumes[:, aggregates].sum(1)
        available_volume = 1 - self.air.fraction - volumes.sum(1) + aggregate_volume
        scale = np.maximum(available_volume, 0) / np.maximum(aggregate_volume, MIN_DENOMINATOR)
        mixes[:, aggregates] *= scale[:, None]
        mixes[:, free] = np.round(mixes[:, free] * self._rounding_factors) / self._rounding_factors
        self.update_derived_inputs(mixes)
        return mixes

    def encode(self, mixes: Floats) -> Floats:
        """Map mixes to the nearest points of the unit cube.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes, free materials].
        """
        free = self.free_indices
        return np.clip((mixes - self.lower)[:, free] / (self.upper - self.lower)[free], 0, 1)

    def project(self, mixes: Floats) -> Floats:
        """Move mixes into the space: apply the bounds, and correct the yield to 1 m³.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes, inputs].
        """
        return self.decode(self.encode(mixes))

    def update_derived_inputs(self, mixes: Floats) -> None:
        """Recompute the derived inputs, such as water/binder, from the materials.

        Args:
            mixes: [mixes, inputs], modified in place.
        """
        if self.derived_inputs:
            masses = self.converter.compute_masses(mixes)
            for index, expression in self.derived_inputs.items():
                mixes[:, index] = expression.evaluate(masses)

    def get_air_fractions(self, mixes: Floats) -> Floats:
        """Get the air content from the model's air input, or else from the design.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], as fractions of the volume.
        """
        if self.air.input_indices:
            return mixes[:, self.air.input_indices[0]] / 100
        return np.full(len(mixes), self.air.fraction)

    def compute_yields(self, mixes: Floats) -> Floats:
        """Compute the absolute volume of the materials and the air.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], in m³.
        """
        material_volumes: Floats = self.converter.compute_volumes(mixes).sum(1)
        return material_volumes + self.get_air_fractions(mixes)

    def compute_bound_excess(self, mixes: Floats) -> Floats:
        """Compute how far a content is outside its bounds, as a scaled aggregate can be.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], the largest excess as a fraction of the range, and negative inside it.
        """
        free = self.free_indices
        amounts, lower, upper = mixes[:, free], self.lower[free], self.upper[free]
        minima = np.where(amounts > 0, np.maximum(lower, self._min_doses), lower)
        excess = np.maximum(minima - amounts, amounts - upper) / (upper - lower)
        return np.asarray(excess.max(1))


@dataclass(frozen=True)
class SpaceConstraint(Constraint):
    """A mix must belong to `space`."""

    space: MixSpace

    kind = ConstraintKind.SEARCH_SPACE

    @property
    def description(self) -> str:
        return f"a yield of 1 {self.space.units.volume_unit} with every content in its range"

    def compute_violation(self, candidates: MixContents) -> Floats:
        yield_error = np.abs(self.space.compute_yields(candidates.mixes) - 1) - _YIELD_TOLERANCE
        bound_excess = self.space.compute_bound_excess(candidates.mixes)
        return _VIOLATION_SCALE * np.maximum(yield_error, bound_excess)
