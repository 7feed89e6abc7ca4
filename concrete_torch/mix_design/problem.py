"""The optimisation problem: a search space, an objective, constraints and strength requirements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.base import (
    CandidateMixes,
    Constraint,
    compute_total_violation,
)
from concrete_torch.mix_design.constraints.domain import (
    PropertyDomainConstraint,
    StrengthDomainConstraint,
)
from concrete_torch.mix_design.constraints.exposure import ExposureRules
from concrete_torch.mix_design.constraints.limits import Limit
from concrete_torch.mix_design.constraints.properties import PropertyLimit, PropertyModel
from concrete_torch.mix_design.constraints.reference_ranges import ReferenceRanges
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.search.space import MixSpace, SpaceConstraint
from concrete_torch.mix_design.selection_bias.allowance import Allowance
from concrete_torch.mix_design.specification.ages import DesignAge
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.mix_design.specification.strength import StrengthRequirement
from concrete_torch.models.ensemble.model import StrengthModel


class Objective(StrEnum):
    """The quantity to minimise. The values are those of `objective=`, and name result columns."""

    CARBON = "carbon"
    COST = "cost"

    @property
    def material_property(self) -> MaterialProperty:
        """The property per kg whose total is the objective."""
        return MaterialProperty.CARBON if self is Objective.CARBON else MaterialProperty.PRICE


class StrengthTargets(NamedTuple):
    """Lower bounds on strength, each [..., requirements].

    Attributes:
        required_mean: The bound on the prediction.
        specified: The bound on the lower end of the prediction interval, or −∞.
    """

    required_mean: Floats
    specified: Floats

    @classmethod
    def from_requirements(cls, requirements: Sequence[StrengthRequirement]) -> Self:
        """Collect the bounds of `requirements`."""
        return cls(
            np.array([requirement.required_mean for requirement in requirements]),
            np.array([-np.inf if item.is_mean else item.specified for item in requirements]),
        )


class StrengthPrediction(NamedTuple):
    """Predicted strengths after the correction for air, each [mixes, requirements].

    Attributes:
        mean: The prediction.
        lower: The lower end of the prediction interval.
        upper: The upper end of the prediction interval.
        allowance: The selection-bias allowance, which the other fields do not include.
    """

    mean: Floats
    lower: Floats
    upper: Floats
    allowance: Floats

    @property
    def corrected_mean(self) -> Floats:
        """The prediction minus the allowance."""
        return self.mean - self.allowance

    def compute_shortfall(self, targets: StrengthTargets) -> Floats:
        """Compute how far each mix is below its targets, after the allowance.

        Args:
            targets: The bounds, for all mixes or for each one.

        Returns:
            [mixes], the largest shortfall as a fraction of the highest required mean. It is
            negative if a mix exceeds every target.
        """
        gaps = np.maximum(targets.required_mean - self.mean, targets.specified - self.lower)
        scale = targets.required_mean.max(-1, keepdims=True)
        shortfall: Floats = ((gaps + self.allowance) / scale).max(-1)
        return shortfall


@dataclass(frozen=True)
class AdmissibleRegion:
    """The materials, bounds and limits of a mix. They need no strength model.

    Attributes:
        space: The search space.
        objective: The quantity to minimise.
        level: The coverage of the prediction intervals.
        user_limits: The limits on inputs, sums and ratios from `limits` and `fixed`.
        exposure: The rules of the exposure classes, of which there may be none.
        properties: The models of other properties.
        property_limits: The limits on those properties.
    """

    space: MixSpace
    objective: Objective
    level: float
    user_limits: tuple[Limit, ...]
    exposure: ExposureRules
    properties: tuple[PropertyModel, ...]
    property_limits: tuple[PropertyLimit, ...]

    @property
    def units(self) -> DisplayUnits:
        """The units in which results are displayed."""
        return self.space.units

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The user's limits, then those of the exposure classes."""
        return (*self.user_limits, *self.exposure.limits)

    def compute_objective(self, mixes: Floats) -> Floats:
        """Compute the carbon or the cost of 1 m³.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], NaN where a material's carbon factor or price is unknown.
        """
        return self.space.converter.compute_total(self.objective.material_property, mixes)


@dataclass(frozen=True)
class MixProblem(AdmissibleRegion):
    """An `AdmissibleRegion` with a strength model, but no strength requirement.

    Attributes:
        model: The strength model.
        age: The primary age, at which domains and other properties are evaluated.
    """

    model: StrengthModel
    age: DesignAge

    @cached_property
    def common_constraints(self) -> tuple[Constraint, ...]:
        """The constraints that apply at any strength."""
        return (
            SpaceConstraint(self.space),
            *self.limits,
            *self.property_limits,
            *map(PropertyDomainConstraint, self.properties),
            StrengthDomainConstraint(),
        )

    def to_float32(self) -> Self:
        """Switch every model to float32, which is about twice as fast.

        Returns:
            A copy of the problem.
        """

        def convert_property(item: PropertyModel) -> PropertyModel:
            return replace(item, model=replace(item.model, dtype=torch.float32))

        properties = {item.name: convert_property(item) for item in self.properties}
        return replace(
            self,
            model=replace(self.model, dtype=torch.float32),
            properties=tuple(properties.values()),
            property_limits=tuple(
                replace(limit, property_model=properties[limit.property_model.name])
                for limit in self.property_limits
            ),
        )

    def set_age(self, mixes: Floats, age: DesignAge) -> Floats:
        """Set the age input, if the model has one.

        Args:
            mixes: [mixes, inputs], which is not modified.
            age: The age to set.

        Returns:
            A copy of `mixes` at `age`.
        """
        result = mixes.copy()
        if age.input_value is not None:
            result[:, self.model.schema.age_index] = age.input_value
        return result

    def create_candidates(self, mixes: Floats) -> CandidateMixes:
        """Prepare mixes for the evaluation of constraints and strengths.

        Args:
            mixes: [mixes, inputs], in the model's units, at any age.

        Returns:
            The mixes at the primary age, with their masses.
        """
        masses = self.space.converter.compute_masses(mixes)
        return CandidateMixes(self.set_age(mixes, self.age), masses, self.model)

    def predict_mean_strength(self, mixes: Floats, ages: Sequence[DesignAge]) -> Floats:
        """Predict strengths, with the correction for air.

        Args:
            mixes: [mixes, inputs], in the model's units.
            ages: The ages to predict at.

        Returns:
            [mixes, ages], in the unit of the model's target.
        """
        strengths = [self.model.predict_values(self.set_age(mixes, age)) for age in ages]
        return self.space.air.strength_factor * np.column_stack(strengths)


@dataclass(frozen=True)
class DesignProblem(MixProblem):
    """A `MixProblem` with strength requirements. `build_design_problem` creates one.

    Attributes:
        requirements: The strength requirements, the oldest age first.
        reference_ranges: The proportions of the training mixes of similar strength.
        allowances: The selection-bias allowance for each requirement. With none, predictions are
            not corrected, as in the pilot search that estimates them.
    """

    requirements: tuple[StrengthRequirement, ...]
    reference_ranges: ReferenceRanges
    allowances: tuple[Allowance, ...] = ()

    @property
    def ages(self) -> list[DesignAge]:
        """The age of each requirement."""
        return [requirement.age for requirement in self.requirements]

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """Every constraint other than strength."""
        return (*self.common_constraints, *self.reference_ranges.constraints)

    @cached_property
    def strength_targets(self) -> StrengthTargets:
        """The bounds of the requirements, as arrays."""
        return StrengthTargets.from_requirements(self.requirements)

    def predict_strength(self, candidates: CandidateMixes) -> StrengthPrediction:
        """Predict the strength at the age of each requirement.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            The predictions, their intervals and their allowances.
        """
        air_factor = self.space.air.strength_factor
        mean = self.predict_mean_strength(candidates.mixes, self.ages)
        model_mean = mean / air_factor
        distance, _ = candidates.domain_result
        lower, upper = self.model.compute_interval(model_mean, distance[:, None], self.level)
        allowances = np.zeros_like(mean)
        for index, allowance in enumerate(self.allowances):
            inputs = self.set_age(candidates.mixes, self.requirements[index].age)
            allowances[:, index] = allowance.compute_total(inputs, model_mean[:, index])
        return StrengthPrediction(
            mean, air_factor * lower, air_factor * upper, air_factor * allowances
        )

    def compute_strength_shortfall(self, candidates: CandidateMixes) -> Floats:
        """Compute the violation of the strength requirements.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], positive where a requirement is not met after the allowance.
        """
        return self.predict_strength(candidates).compute_shortfall(self.strength_targets)

    def is_feasible(self, mixes: Floats) -> Mask:
        """Check every strength requirement and every constraint.

        Args:
            mixes: [mixes, inputs], in the model's units.

        Returns:
            [mixes], True where all are satisfied.
        """
        candidates = self.create_candidates(mixes)
        is_admissible = compute_total_violation(self.constraints, candidates) <= 0
        return is_admissible & (self.compute_strength_shortfall(candidates) <= 0)
