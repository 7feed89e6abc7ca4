"""Selection of the training mixes that define a design's reference ranges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import AGGREGATES, FINE_AGGREGATES
from concrete_torch.mix_design.constraints.base import compute_total_violation
from concrete_torch.mix_design.constraints.limits import Limit
from concrete_torch.mix_design.constraints.reference_ranges import (
    ReferenceQuantity,
    ReferenceRange,
    ReferenceRanges,
    compute_reference_ranges,
)
from concrete_torch.mix_design.materials.contents import MassExpression
from concrete_torch.mix_design.problem import MixProblem, StrengthTargets
from concrete_torch.mix_design.specification.ages import DesignAge
from concrete_torch.mix_design.specification.strength import StrengthRequirement

# A mix is similar if its dissimilarity is at most 1. Each of these differences adds 1:
_STRENGTH_TOLERANCE = 0.15  # a relative difference in strength
_VIOLATION_TOLERANCE = 0.05  # a total violation of the limits
_CONDITION_TOLERANCE = 0.4  # a difference in a fixed input, as a fraction of its range
_MORTAR_DISSIMILARITY = 10
_MIN_SIMILAR_COUNT, _MAX_SIMILAR_COUNT = 15, 300


def estimate_mean_strengths(
    problem: MixProblem, requirements: Sequence[StrengthRequirement]
) -> Floats:
    """Return [requirements]: the mean that meets each, given a typical prediction interval."""
    model, air_factor = problem.model, problem.space.air.strength_factor
    required_mean, specified = StrengthTargets.from_requirements(requirements)
    if requirements[0].is_mean:
        return required_mean
    typical_distance = np.array(model.domain.distance_threshold / 3)
    _, upper = model.compute_interval(specified / air_factor, typical_distance, problem.level)
    return np.maximum(required_mean, air_factor * upper)


def find_reference_ranges(
    problem: MixProblem, ages: Sequence[DesignAge], strengths: Floats, widening: float
) -> list[ReferenceRanges]:
    """Find the reference ranges at several strengths.

    Args:
        problem: Its limits and fixed conditions also count towards similarity.
        ages: The ages of `strengths`, the primary one first.
        strengths: [goals, ages], mean strengths in the unit of the model's target.
        widening: How far a mix may exceed each range, in range widths.

    Returns:
        The ranges for each row of `strengths`.
    """
    space = problem.space
    # Use one row for each mix, because its replicates and other ages have the same proportions.
    _, first_rows = np.unique(problem.model.domain.mix_indices.numpy(), return_index=True)
    mixes = space.training_inputs[first_rows]
    for index, value in space.fixed_values.items():
        if index not in space.converter.materials:
            mixes[:, index] = value
    predicted = problem.predict_mean_strength(mixes, ages)
    base_dissimilarity = _compute_limit_dissimilarity(problem, mixes)
    base_dissimilarity += _compute_condition_dissimilarity(problem, mixes)
    results = []
    for goal_strengths in strengths:
        ratio = np.maximum(predicted / goal_strengths, 1e-3).min(1)
        dissimilarity = np.abs(np.log(ratio)) / np.log1p(_STRENGTH_TOLERANCE) + base_dissimilarity
        count = np.clip((dissimilarity <= 1).sum(), _MIN_SIMILAR_COUNT, _MAX_SIMILAR_COUNT)
        indices = np.argsort(dissimilarity, kind="stable")[:count]
        ranges = compute_reference_ranges(
            space.converter, mixes[indices], predicted[indices, 0], widening
        )
        overridden = _find_overridden_ranges(problem, ranges, mixes[indices])
        results.append(replace(ranges, overridden=overridden))
    return results


def _compute_limit_dissimilarity(problem: MixProblem, mixes: Floats) -> Floats:
    """Return [mixes]: the violation of the bounds, the limits and `either`."""
    space, indices = problem.space, problem.space.converter.indices
    maxima = problem.model.domain.input_max.numpy()[indices].clip(1e-9)
    bound_excess = np.maximum(space.lower - mixes, mixes - space.upper)[:, indices] / maxima
    violation: Floats = np.maximum(bound_excess, 0).sum(1)
    candidates = problem.create_candidates(mixes)
    candidates = replace(candidates, masses=np.nan_to_num(candidates.masses))
    violation += compute_total_violation([*problem.limits, *problem.property_limits], candidates)
    if exclusive := space.exclusive_indices:
        violation += np.sort(mixes[:, exclusive] / space.upper[exclusive])[:, -2]
    return violation / _VIOLATION_TOLERANCE


def _compute_condition_dissimilarity(problem: MixProblem, mixes: Floats) -> Floats:
    """Return [mixes]: the difference from the fixed conditions, plus a penalty for mortars."""
    space = problem.space
    row_differences = np.zeros(len(space.training_inputs))
    for index, value in space.fixed_values.items():
        column = space.training_inputs[:, index]
        if index in space.converter.materials or not np.ptp(column):
            continue
        if space.schema.inputs[index].categories:
            row_differences += column != value
        else:
            row_differences += np.abs(column - value) / np.ptp(column)
    differences = pd.Series(row_differences).groupby(problem.model.domain.mix_indices.numpy()).min()
    dissimilarity = differences.to_numpy() / _CONDITION_TOLERANCE

    # A mortar is a poor reference for a concrete, unless the matching mixes are mainly mortars.
    coarse_weights = space.converter.get_role_weights(set(AGGREGATES) - set(FINE_AGGREGATES))
    is_mortar = mixes @ coarse_weights == 0
    is_matching = dissimilarity <= max(1.0, float(dissimilarity.min()))
    min_concrete_count = min(_MIN_SIMILAR_COUNT, is_matching.sum() / 2)
    if (is_matching & ~is_mortar).sum() >= min_concrete_count and space.upper @ coarse_weights > 0:
        dissimilarity = dissimilarity + _MORTAR_DISSIMILARITY * is_mortar
    return np.asarray(dissimilarity)


def _find_overridden_ranges(
    problem: MixProblem, ranges: ReferenceRanges, similar_mixes: Floats
) -> tuple[ReferenceQuantity, ...]:
    """Return the ranges that the limits or the fixed values make unreachable."""
    space = problem.space
    if not (space.fixed_values or problem.limits):
        return ()
    reachable_masses = space.converter.compute_masses(space.project(similar_mixes))
    return tuple(
        quantity
        for quantity, reference_range in ranges.ranges.items()
        if reference_range.compute_excess(reachable_masses).min() > 0
        or any(_is_disjoint(limit, reference_range) for limit in problem.limits)
    )


def _is_disjoint(limit: Limit, reference_range: ReferenceRange) -> bool:
    """Return whether both are on the same quantity, in any unit, and do not overlap."""
    limited, reference = limit.quantity, reference_range.expression
    if not isinstance(limited, MassExpression):
        return False
    scale = reference.numerator.sum() / limited.numerator.sum()
    is_same_quantity = np.allclose(scale * limited.numerator, reference.numerator) and (
        np.array_equal(np.asarray(limited.denominator), np.asarray(reference.denominator))
    )
    is_above = scale * limit.minimum > reference_range.maximum
    is_below = scale * limit.maximum < reference_range.minimum
    return bool(is_same_quantity and (is_above or is_below))
