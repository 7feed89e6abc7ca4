"""The searches of a design: for the lowest objective, the highest strength, or the nearest mix.

Each function searches a batch of problems at once, and returns a result for each. The problems may
differ in their spaces, limits, strengths and air. They must have the same model, materials, ages,
property limits and allowances, so that one prediction serves the whole batch.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Integers
from concrete_torch.mix_design.constraints.base import CandidateMixes
from concrete_torch.mix_design.problem import DesignProblem, MixProblem, StrengthTargets
from concrete_torch.mix_design.search.optimization import SearchResult, search_mixes
from concrete_torch.mix_design.specification.settings import SearchSettings

# Searches predict in float32, so they exceed each strength requirement by this fraction.
_FLOAT32_MARGIN = 1e-5
# Low enough that no reduction in distance outweighs an excess in the objective.
_DISTANCE_WEIGHT = 0.025
# Multiples of `SearchBudget.auxiliary_runs`.
_STRENGTH_RUN_FACTOR, _DISTANCE_RUN_FACTOR = 8, 3

# Maps candidates, their problems' indices and their strength shortfalls to scores and violations.
type _ScoreFunction = Callable[[CandidateMixes, Integers, Floats], tuple[Floats, Floats]]


class DistanceGoal(NamedTuple):
    """A search for the mix that is nearest to another.

    Attributes:
        origin: [inputs], the masses of the other mix.
        weights: [inputs], the factor on each difference in mass.
        max_objective: The carbon or cost to reach, which has priority over the distance.
        initial_mixes: [mixes, inputs], of which the best start the runs.
    """

    origin: Floats
    weights: Floats
    max_objective: float
    initial_mixes: Floats


def minimize_objective(
    problems: Sequence[DesignProblem],
    run_counts: Sequence[int],
    settings: SearchSettings,
    initial_mixes: Floats | None = None,
) -> list[SearchResult]:
    """Minimise carbon or cost, subject to each problem's strength requirements."""
    scales = np.array(list(map(_compute_objective_scale, problems)))

    def compute_scores(
        candidates: CandidateMixes, indices: Integers, shortfall: Floats
    ) -> tuple[Floats, Floats]:
        objective = problems[0].compute_objective(candidates.mixes)
        return objective / scales[indices], shortfall + _FLOAT32_MARGIN

    return _search_batch(problems, compute_scores, run_counts, settings, initial_mixes)


def maximize_strength(
    problems: Sequence[DesignProblem], settings: SearchSettings
) -> list[SearchResult]:
    """Minimise the shortfall in strength, which is negative if the requirements are exceeded."""

    def compute_scores(
        candidates: CandidateMixes, indices: Integers, shortfall: Floats
    ) -> tuple[Floats, Floats]:
        return shortfall, np.zeros(len(indices))

    run_counts = [_STRENGTH_RUN_FACTOR * count for count in settings.budget.auxiliary_runs]
    return _search_batch(problems, compute_scores, run_counts, settings)


def minimize_distance(
    problems: Sequence[DesignProblem], goals: Sequence[DistanceGoal], settings: SearchSettings
) -> list[SearchResult]:
    """Minimise each goal's distance, plus any excess of the objective over the goal's maximum."""
    if not problems:
        return []
    scales = np.array(list(map(_compute_objective_scale, problems)))
    origins, weights, max_objectives = (np.array([goal[i] for goal in goals]) for i in range(3))

    def compute_scores(
        candidates: CandidateMixes, indices: Integers, shortfall: Floats
    ) -> tuple[Floats, Floats]:
        distance = np.linalg.norm((candidates.masses - origins[indices]) * weights[indices], axis=1)
        excess = problems[0].compute_objective(candidates.mixes) - max_objectives[indices]
        scores = _DISTANCE_WEIGHT * distance + excess.clip(min=0) / scales[indices]
        return scores, shortfall + _FLOAT32_MARGIN

    run_counts = [_DISTANCE_RUN_FACTOR * count for count in settings.budget.auxiliary_runs]
    initial_mixes = [goal.initial_mixes for goal in goals]
    return _search_batch(problems, compute_scores, run_counts, settings, initial_mixes)


def _search_batch(
    problems: Sequence[DesignProblem],
    compute_scores: _ScoreFunction,
    run_counts: Sequence[int],
    settings: SearchSettings,
    initial_mixes: Floats | Sequence[Floats] | None = None,
) -> list[SearchResult]:
    if not problems:
        return []
    predictor = problems[0].to_float32()
    # A prediction is proportional to the factor for air, so the targets can be scaled in its place.
    air_factors = np.array([problem.space.air.strength_factor for problem in problems])
    targets = np.array([problem.strength_targets for problem in problems])
    targets *= (air_factors[0] / air_factors)[:, None, None]

    def evaluate_goal(candidates: CandidateMixes, indices: Integers) -> tuple[Floats, Floats]:
        prediction = predictor.predict_strength(candidates)
        shortfall = prediction.compute_shortfall(StrengthTargets(*targets[indices].swapaxes(0, 1)))
        return compute_scores(candidates, indices, shortfall)

    constraints = [problem.reference_ranges.constraints for problem in problems]
    result = search_mixes(
        predictor, evaluate_goal, constraints, run_counts, settings, initial_mixes, problems
    )
    return [result.select_goal(index) for index in range(len(problems))]


def _compute_objective_scale(problem: MixProblem) -> float:
    """Return the mean magnitude of the objective over the training mixes."""
    objective = problem.compute_objective(problem.space.project(problem.space.training_inputs))
    return float(np.abs(objective).mean()) or 1.0
