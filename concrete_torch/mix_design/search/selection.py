"""Selection of a few distinct proposals from the feasible mixes of a search."""

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import ADMIXTURES, AGGREGATES
from concrete_torch.mix_design.problem import DesignProblem

# Pairs of the minimum distance between proposals, in standard deviations of the similar mixes, and
# the maximum relative increase in the objective. Each is tried until there are enough proposals.
_DIVERSITY_SCHEDULE = ((1.0, 0.12), (0.6, 0.12), (0.6, np.inf), (0.25, np.inf))
# These affect strength little, so they count less in the distance between proposals.
_SECONDARY_ROLES = (*AGGREGATES, *ADMIXTURES)
_SECONDARY_WEIGHT = 0.3
# The minimum standard deviation of a content, relative to its maximum in the similar mixes.
_MIN_RELATIVE_STD = 0.07
_FEASIBILITY_CHUNK_SIZE = 64


def select_best_feasible(problem: DesignProblem, ranked_mixes: Floats) -> Floats:
    """Return the first of `ranked_mixes` that is feasible in float64, as [0 or 1, inputs]."""
    for start in range(0, len(ranked_mixes), _FEASIBILITY_CHUNK_SIZE):
        mixes = ranked_mixes[start : start + _FEASIBILITY_CHUNK_SIZE]
        if (is_feasible := problem.is_feasible(mixes)).any():
            return mixes[is_feasible][:1]
    return ranked_mixes[:0]


def select_diverse_mixes(
    problem: DesignProblem, ranked_mixes: Floats, count: int, selected_mixes: Floats
) -> Floats:
    """Greedily extend `selected_mixes` to at most `count` feasible mixes that differ enough."""
    compute_masses = problem.space.converter.compute_masses
    weights = compute_content_weights(problem, _SECONDARY_WEIGHT)
    points = compute_masses(ranked_mixes) * weights

    def compute_distances(mix: Floats) -> Floats:
        point = compute_masses(mix[None]) * weights
        return np.asarray(np.linalg.norm(points - point, axis=1))

    distances = np.full(len(ranked_mixes), np.inf)
    for mix in selected_mixes:
        distances = np.minimum(distances, compute_distances(mix))
    objective = problem.compute_objective(ranked_mixes)
    best_objective = problem.compute_objective(selected_mixes).min(initial=np.inf)
    for min_distance, max_increase in _DIVERSITY_SCHEDULE:
        is_eligible = objective <= best_objective + max_increase * (abs(best_objective) or 1)
        while len(selected_mixes) < count:
            indices = np.flatnonzero(is_eligible & (distances >= min_distance))
            if not len(indices := indices[:_FEASIBILITY_CHUNK_SIZE]):
                break
            is_feasible = problem.is_feasible(ranked_mixes[indices])
            distances[indices[~is_feasible]] = 0
            if is_feasible.any():
                mix = ranked_mixes[indices[is_feasible.argmax()]]
                selected_mixes = np.vstack((selected_mixes, mix))
                distances = np.minimum(distances, compute_distances(mix))
    return selected_mixes


def compute_content_weights(problem: DesignProblem, secondary_weight: float = 1.0) -> Floats:
    """Return [inputs]: 1 / std among the similar mixes for each free material, and otherwise 0."""
    converter, free = problem.space.converter, problem.space.free_indices
    similar_masses = problem.reference_ranges.similar_masses
    std = np.maximum(similar_masses.std(0), _MIN_RELATIVE_STD * similar_masses.max(0))
    training_std = np.nan_to_num(converter.compute_masses(problem.space.training_inputs)).std(0)
    std = np.where(std > 0, std, training_std)
    role_weights = np.where(converter.get_role_weights(_SECONDARY_ROLES), secondary_weight, 1)
    weights = np.zeros(len(std))
    weights[free] = role_weights[free] / std[free]
    return weights
