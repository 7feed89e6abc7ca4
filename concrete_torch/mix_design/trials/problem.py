"""The problem of a round of trials: the admissible mixes, the targets and the existing mixes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.schema import Schema
from concrete_torch.mix_design.constraints.base import MixContents
from concrete_torch.mix_design.materials.contents import MassExpression
from concrete_torch.mix_design.materials.proportions import build_water_reducer_dose
from concrete_torch.mix_design.problem import AdmissibleRegion
from concrete_torch.mix_design.specification.ages import DesignAge
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.uncertainty.domain import ReplicateMeans, compute_replicate_means

WORKABILITY_KINDS = ("slump", "flow")
# Two mixes are the same if no input differs by more than this fraction of its largest value.
_SAME_MIX_TOLERANCE = 5e-4
# The model file stores the tested mixes in float32.
_FLOAT32_TOLERANCE = 1e-6
_AGE_TOLERANCE = 0.02
# A measured air content may differ from the design's by this many percentage points.
_AIR_TOLERANCE = 1.0
# In kg/m³: the water that a water reducer replaces for each 1% of the binder, and how far a trial
# may be drier than the driest tested mixes at step=100%. Both are assumptions.
_WATER_PER_DOSE, _WATER_PER_STEP = 20.0, 15.0
# The quantile of water demand that stands for those mixes. The minimum is often a recording error.
_DRIEST_QUANTILE = 0.05


class StrengthTarget(NamedTuple):
    """The mean `strength` to reach at an `age`, in the unit of the model's target."""

    age: DesignAge
    strength: float


class CandidateList(NamedTuple):
    """The user's mixes: their `table` as given, and `mixes` [rows, inputs] in the model's units."""

    table: pd.DataFrame
    mixes: Floats


@dataclass(frozen=True)
class TrialProblem:
    """Everything that the selection of a round depends on.

    Attributes:
        region: The materials and the limits.
        model: The strength model, or None before the first results.
        targets: With a model, the strengths to reach, the oldest age first.
        widths: [inputs], the range of each input, which is the unit of `step`.
        step: The largest distance from a tested mix, in ranges. It is infinite if none applies.
        cast_mixes: [mixes, inputs], from the tables of pending mixes. Some may be tested.
        candidates: The list to select from, or None to search the region.
        has_water_range: Whether `ranges` bounds the water.
    """

    region: AdmissibleRegion
    model: StrengthModel | None
    targets: tuple[StrengthTarget, ...]
    widths: Floats
    step: float
    cast_mixes: Floats
    candidates: CandidateList | None
    has_water_range: bool

    @property
    def schema(self) -> Schema:
        """The inputs, with the roles of the design."""
        return self.region.space.schema

    @property
    def target_strengths(self) -> Floats:
        """[targets], in the unit of the model's target."""
        return np.array([target.strength for target in self.targets])

    @property
    def tested_mixes(self) -> Floats:
        """[mixes, inputs], the distinct tested compositions at the primary age."""
        return self._test_results[0]

    @property
    def measured_strengths(self) -> Floats:
        """[tested mixes, targets], the mean results corrected for air, or NaN if there is none."""
        return self._test_results[1]

    @cached_property
    def _test_results(self) -> tuple[Floats, Floats]:
        if self.model is None:
            return np.empty((0, len(self.widths))), np.empty((0, 0))
        domain = self.model.domain
        return self._tabulate_results(
            ReplicateMeans(domain.replicate_inputs, domain.replicate_mean_targets)
        )

    @cached_property
    def unadjusted_strengths(self) -> Floats:
        """[tested mixes], at the primary age, before any adjustment for drift."""
        strengths = self.measured_strengths[:, 0].copy()
        if self.model is not None and self.model.level_history is not None:
            targets = self.model.level_history.measured_targets
            means = compute_replicate_means(self.model.domain.training_inputs, targets)
            mixes, measured = self._tabulate_results(means)
            indices = self.match_mixes(mixes, self.tested_mixes)
            strengths[indices[indices >= 0]] = measured[indices >= 0, 0]
        return strengths

    def _tabulate_results(self, means: ReplicateMeans) -> tuple[Floats, Floats]:
        inputs, strengths = (tensor.double().numpy() for tensor in means)
        mixes, mix_indices = np.unique(self.set_age(inputs), axis=0, return_inverse=True)
        measured = np.full((len(mixes), len(self.targets)), np.nan)
        for column, (age, _) in enumerate(self.targets):
            is_at_age = np.ones(len(inputs), bool)
            if age.input_value is not None:
                ages = inputs[:, self.schema.age_index]
                is_at_age = np.isclose(ages, age.input_value, rtol=_AGE_TOLERANCE)
            measured[mix_indices[is_at_age], column] = strengths[is_at_age]
        return mixes, measured * self.region.space.air.strength_factor

    @cached_property
    def pending_mixes(self) -> Floats:
        """[mixes, inputs], the cast mixes that have no result at any age."""
        mixes = np.unique(self.set_age(self.cast_mixes), axis=0)
        return mixes[self.match_mixes(mixes, self.tested_mixes) < 0]

    @cached_property
    def may_qualify(self) -> Mask:
        """[tested mixes]: whether each is admissible, and has no result below a target."""
        minima = self.target_strengths * (1 - _FLOAT32_TOLERANCE)
        has_objective = np.isfinite(self.region.compute_objective(self.tested_mixes))
        has_failed = (self.measured_strengths < minima).any(1)
        return np.asarray(self.is_admissible(self.tested_mixes) & has_objective & ~has_failed)

    @property
    def qualifies(self) -> Mask:
        """[tested mixes]: whether each is admissible, and its results reach every target."""
        return np.asarray(self.may_qualify & ~np.isnan(self.measured_strengths).any(1))

    @cached_property
    def best_mix(self) -> Floats | None:
        """[inputs], the qualifying tested mix of the lowest objective, or None if there is none."""
        mixes = self.tested_mixes[self.qualifies]
        return mixes[self.region.compute_objective(mixes).argmin()] if len(mixes) else None

    @property
    def best_objective(self) -> float | None:
        """The carbon or the cost of `best_mix`."""
        if self.best_mix is None:
            return None
        return float(self.region.compute_objective(self.best_mix[None])[0])

    @cached_property
    def anchor_mixes(self) -> Floats:
        """[tested mixes, inputs], with their free aggregates scaled to a yield of 1 m³."""
        space, mixes = self.region.space, self.tested_mixes.copy()
        volumes = np.nan_to_num(space.converter.compute_volumes(mixes))
        aggregate_volumes = volumes[:, space.free_aggregate_indices].sum(1)
        excess = volumes.sum(1) + space.air.fraction - 1
        factors = 1 - excess / np.where(aggregate_volumes > 0, aggregate_volumes, np.inf)
        mixes[:, space.free_aggregate_indices] *= np.maximum(factors, 0)[:, None]
        return mixes

    @cached_property
    def _anchor_tree(self) -> KDTree:
        return KDTree(self.scale_contents(self.anchor_mixes))

    def scale_contents(self, mixes: Floats) -> Floats:
        """Return [mixes, materials]: the contents that have a range, in units of that range."""
        indices = [index for index in self.region.space.converter.indices if self.widths[index]]
        return mixes[:, indices] / self.widths[indices]

    def find_nearest_anchors(self, mixes: Floats) -> tuple[Floats, Integers]:
        """Return the Chebyshev distance, in ranges, to the nearest anchor mix, and its index."""
        distances, indices = self._anchor_tree.query(self.scale_contents(mixes), p=np.inf)
        return np.asarray(distances), np.asarray(indices)

    def set_age(self, mixes: Floats, target_index: int = 0) -> Floats:
        """Return a copy of `mixes` [mixes, inputs] at the age of one target."""
        result = mixes.copy()
        if self.schema.age_index is not None:
            result[:, self.schema.age_index] = self.targets[target_index].age.input_value
        return result

    def match_mixes(self, mixes: Floats, references: Floats) -> Integers:
        """Return for each of `mixes` the index of the same mix in `references`, or -1."""
        if not len(mixes) or not len(references):
            return np.full(len(mixes), -1)
        indices = [k for k in self.schema.composition_indices if k != self.schema.age_index]
        scales = np.maximum(np.abs(references[:, indices]).max(0), 1e-9)
        tree = KDTree(references[:, indices] / scales)
        distances, matches = tree.query(mixes[:, indices] / scales, p=np.inf)
        return np.where(distances <= _SAME_MIX_TOLERANCE, matches, -1)

    def create_contents(self, mixes: Floats) -> MixContents:
        """Return `mixes` [mixes, inputs] at the primary age, with their masses."""
        return MixContents(self.set_age(mixes), self.region.space.converter.compute_masses(mixes))

    def compute_limit_violation(self, mixes: Floats) -> Floats:
        """Return [mixes], the summed violation of the limits on contents and other properties."""
        contents, total = self.create_contents(mixes), np.zeros(len(mixes))
        for limit in self.region.limits:
            total += np.maximum(limit.compute_violation(contents), 0)
        for property_limit in self.region.property_limits:
            total += np.maximum(property_limit.compute_violation(contents), 0)
        return total

    @cached_property
    def min_water_demand(self) -> float:
        """The lowest `compute_water_demand` of a trial, or -∞ if the user bounds workability."""
        region, water_indices = self.region, self.schema.get_indices(["water"])
        has_water_limit = any(
            limit.minimum > 0 and tuple(limit.input_indices) == water_indices and limit.unit
            for limit in region.user_limits
        )
        is_fixed = not set(water_indices) & set(region.space.free_indices)
        has_slump_limit = any(
            limit.property_model.model.schema.target.kind in WORKABILITY_KINDS
            for limit in region.property_limits
        )
        if (
            np.isinf(self.step)
            or self.has_water_range
            or has_water_limit
            or is_fixed
            or has_slump_limit
        ):
            return -np.inf
        demands = self.compute_water_demand(self.tested_mixes)
        return float(np.nanquantile(demands, _DRIEST_QUANTILE)) - _WATER_PER_STEP * self.step

    def compute_water_demand(self, mixes: Floats) -> Floats:
        """Return [mixes], in kg/m³: the water, plus that which the water reducer replaces."""
        converter = self.region.space.converter
        masses = converter.compute_masses(mixes)
        water = MassExpression(converter.get_role_weights(["water"])).evaluate(masses)
        return water + _WATER_PER_DOSE * build_water_reducer_dose(converter).evaluate(masses)

    def is_admissible(self, mixes: Floats) -> Mask:
        """Check existing `mixes` [mixes, inputs] against `limits`, `fixed` and `either`."""
        space = self.region.space
        mask = self.compute_limit_violation(mixes) <= _FLOAT32_TOLERANCE
        for index, value in space.fixed_values.items():
            tolerance = _AIR_TOLERANCE if index in space.air.input_indices else 0
            mask &= np.isclose(mixes[:, index], value, atol=tolerance)
        exclusive_indices = list(space.dose_rules.exclusive_indices)
        return np.asarray(mask & (np.count_nonzero(mixes[:, exclusive_indices], axis=1) <= 1))
