"""The Pareto front of carbon, cost and the strength at each age, by decomposition.

As in MOEA/D, many single-objective subproblems run in one batch and share their results. Each
minimises a weighted sum of carbon and cost, subject to a minimum strength at one or more ages.
Every admissible mix enters one archive. Each round draws new subproblems, and starts each one from
its best mix in the archive.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.mix_design.constraints.base import (
    CandidateMixes,
    Constraint,
    ConstraintKind,
    compute_total_violation,
)
from concrete_torch.mix_design.constraints.reference_ranges import ReferenceRanges
from concrete_torch.mix_design.problem import DesignProblem, Objective
from concrete_torch.mix_design.search.optimization import REJECTED_FITNESS
from concrete_torch.mix_design.search.trust_regions import (
    POPULATION_SIZE,
    TrustRegions,
    create_regions,
    run_round,
)
from concrete_torch.mix_design.similar_mixes import find_reference_ranges
from concrete_torch.mix_design.specification.settings import SearchSettings
from concrete_torch.runtime.seeds import derive_seed

# The number of strengths that have reference ranges, and the subproblems for each auxiliary run.
_LEVEL_COUNT = 7
# The front spans these quantiles of the training mixes' predicted strengths.
_STRENGTH_QUANTILES = (0.03, 0.97)
# The front has this many strengths for each pair of an objective and an age.
_POINTS_PER_PAIR = 30
# The strengths of a subproblem at several ages differ by up to this fraction of their ranges.
_MAX_LEVEL_GAP = 0.2
# The score for each unit of relative shortfall in strength, in the search and the final selection.
_SEARCH_PENALTY, _SELECTION_PENALTY = 4.0, 1000.0
# The weight of every criterion in every score, so that a best mix is never dominated.
_TIE_BREAK_WEIGHT = 1e-3
# A relative advantage below this is a rounding error.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ParetoFront:
    """Mixes of which none is better than another in every criterion.

    Attributes:
        mixes: [points, inputs], in ascending order of strength at the primary age.
        objectives: Carbon, and also cost if every price is known.
        totals: [points, objectives], for 1 m³.
        strengths: [points, ages], predicted minus the selection-bias allowance.
        range_constraint: The reference ranges that every point satisfies.
    """

    mixes: Floats
    objectives: tuple[Objective, ...]
    totals: Floats
    strengths: Floats
    range_constraint: Constraint


@dataclass(frozen=True)
class _AnyReferenceRanges(Constraint):
    """A mix must be within the reference ranges of at least one strength."""

    alternatives: Sequence[ReferenceRanges]

    kind = ConstraintKind.REFERENCE_RANGE

    @property
    def description(self) -> str:
        return "the reference ranges"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        violation = np.full(len(candidates.mixes), np.inf)
        for ranges in self.alternatives:
            if (mask := violation > 0).any():
                total = compute_total_violation(ranges.constraints, candidates.select(mask))
                violation[mask] = np.minimum(violation[mask], total)
        return violation


class _Subproblems(NamedTuple):
    """`weights` [subproblems, objectives] and minimum `strengths` [subproblems, ages], or 0."""

    weights: Floats
    strengths: Floats


class _Archive:
    """Evaluates mixes, and stores the admissible ones with their normalised criteria."""

    def __init__(
        self,
        problem: DesignProblem,
        objectives: Sequence[Objective],
        range_constraint: Constraint,
        optimum: Floats,
    ) -> None:
        self._problem, self._objectives = problem.to_float32(), objectives
        constraints = (*self._problem.common_constraints, range_constraint)
        self._algebraic_constraints = [item for item in constraints if not item.requires_model]
        self._model_constraints = [item for item in constraints if item.requires_model]
        self._total_scales = np.abs(compute_totals(problem, objectives, optimum)[0]).clip(min=1e-9)
        self._strength_scales = problem.strength_targets.required_mean
        self.mixes = optimum
        self.totals, self.strengths = self._compute_criteria(problem.create_candidates(optimum))
        # The run that found each mix. Run 0 stands for the initial mixes.
        self.run_indices: Integers = np.zeros(1, int)

    def add_mixes(self, mixes: Floats, run_indices: Integers) -> tuple[Floats, Floats, Floats]:
        """Return the totals, the strengths and the fitness penalty of each of `mixes`."""
        candidates = self._problem.create_candidates(mixes)
        violation = compute_total_violation(self._algebraic_constraints, candidates)
        penalty = REJECTED_FITNESS + violation
        totals = np.zeros((len(mixes), len(self._objectives)))
        strengths = np.zeros((len(mixes), len(self._strength_scales)))
        if (mask := violation == 0).any():
            candidates = candidates.select(mask)
            totals[mask], strengths[mask] = self._compute_criteria(candidates)
            model_violation = compute_total_violation(self._model_constraints, candidates)
            penalty[mask] = _SEARCH_PENALTY * model_violation
        is_admissible = penalty == 0
        self.mixes = np.concatenate((self.mixes, mixes[is_admissible]))
        self.totals = np.concatenate((self.totals, totals[is_admissible]))
        self.strengths = np.concatenate((self.strengths, strengths[is_admissible]))
        self.run_indices = np.concatenate((self.run_indices, run_indices[is_admissible]))
        return totals, strengths, penalty

    def evaluate_points(
        self, points: Floats, subproblems: _Subproblems, run_indices: Integers
    ) -> tuple[Floats, Floats]:
        """Return the repaired points and their fitness. Each point has a row of `subproblems`."""
        mixes = self._problem.space.decode(points)
        totals, strengths, penalty = self.add_mixes(mixes, run_indices)
        scores = self._compute_scores(subproblems, totals, strengths, _SEARCH_PENALTY)
        fitness = np.where(penalty < REJECTED_FITNESS, scores + penalty, penalty)
        return self._problem.space.encode(mixes), fitness

    def find_best(self, subproblems: _Subproblems, penalty: float) -> tuple[Integers, Floats]:
        """Return the index and the score of each subproblem's best mix."""
        broadcast = _Subproblems(*(values[:, None] for values in subproblems))
        scores = self._compute_scores(broadcast, self.totals, self.strengths, penalty)
        return scores.argmin(1), scores.min(1)

    def _compute_criteria(self, candidates: CandidateMixes) -> tuple[Floats, Floats]:
        totals = compute_totals(self._problem, self._objectives, candidates.mixes)
        strengths = self._problem.predict_strength(candidates).corrected_mean
        return totals / self._total_scales, strengths

    def _compute_scores(
        self, subproblems: _Subproblems, totals: Floats, strengths: Floats, penalty: float
    ) -> Floats:
        shortfall = ((subproblems.strengths - strengths) / self._strength_scales).max(-1)
        tie_break = totals.sum(-1) - (strengths / self._strength_scales).sum(-1)
        weighted_total = (subproblems.weights * totals).sum(-1)
        scores: Floats = weighted_total + penalty * shortfall.clip(min=0)
        return scores + _TIE_BREAK_WEIGHT * tie_break


def find_pareto_front(
    problem: DesignProblem, proposals: Floats, settings: SearchSettings
) -> ParetoFront:
    """Search for the trade-off between carbon, cost and the strength at each of the problem's ages.

    Every point satisfies the problem's limits, and the reference ranges of some strength.

    Args:
        problem: The problem, with its allowances. Its required strengths do not apply.
        proposals: [mixes, inputs], feasible mixes with the best first. None dominates the front.
        settings: The optimiser, the seed and the budget.

    Returns:
        The front.
    """
    space, ages = problem.space, problem.ages
    objectives = tuple(
        objective
        for objective in Objective
        if np.isfinite(
            space.converter.get_property(objective.material_property)[space.used_indices]
        ).all()
    )
    training_mixes = np.unique(space.project(space.training_inputs), axis=0)
    training_strengths = problem.predict_mean_strength(training_mixes, ages)
    strength_range = np.quantile(training_strengths, _STRENGTH_QUANTILES, axis=0)
    levels = np.linspace(strength_range[0, :1], strength_range[1, :1], _LEVEL_COUNT)
    ranges = find_reference_ranges(problem, ages[:1], levels, problem.reference_ranges.widening)
    range_constraint = _AnyReferenceRanges([problem.reference_ranges, *ranges])

    archive = _Archive(problem, objectives, range_constraint, proposals[:1])
    initial_mixes = np.vstack((proposals[1:], training_mixes))
    archive.add_mixes(initial_mixes, np.zeros(len(initial_mixes), int))
    generator = np.random.default_rng(derive_seed(settings.seed, "pareto"))
    axes = create_regions(space.encode(proposals[:1]), np.zeros(1)).axes
    for round_index, run_count in enumerate(settings.budget.auxiliary_runs):
        count = _LEVEL_COUNT * run_count
        subproblems = _draw_subproblems(generator, count, len(objectives), strength_range)
        indices, fitness = archive.find_best(subproblems, _SEARCH_PENALTY)
        # A run continues with the box of the run that found its starting mix.
        centres, start_axes = (
            space.encode(archive.mixes[indices]),
            axes[archive.run_indices[indices]],
        )
        point_indices = np.arange(count).repeat(POPULATION_SIZE)
        evaluate = partial(
            archive.evaluate_points,
            subproblems=_Subproblems(*(values[point_indices] for values in subproblems)),
            run_indices=len(axes) + point_indices,
        )
        regions = run_round(
            evaluate,
            TrustRegions(centres[None], start_axes[None], fitness[None]),
            settings.optimizer,
            derive_seed(settings.seed, "pareto", round_index),
        )
        axes = np.concatenate((axes, regions.axes[0]))

    grid = _build_subproblem_grid(generator, len(objectives), strength_range)
    indices, _ = archive.find_best(grid, _SELECTION_PENALTY)
    mixes = np.vstack((proposals, archive.mixes[indices]))
    front = _select_front(problem, mixes, objectives, range_constraint)
    # A training mix may lie between two levels of the grid, and dominate a point that is there.
    is_initial = archive.run_indices == 0
    initial_mixes, strengths = archive.mixes[is_initial], archive.strengths[is_initial]
    totals = compute_totals(problem, objectives, initial_mixes)
    mixes = np.vstack((front.mixes, initial_mixes[find_dominating_mixes(front, totals, strengths)]))
    return _select_front(problem, mixes, objectives, range_constraint)


def compute_totals(
    problem: DesignProblem, objectives: Sequence[Objective], mixes: Floats
) -> Floats:
    """Return [mixes, objectives]: the carbon or cost of 1 m³, or NaN where it is unknown."""
    compute_total = problem.space.converter.compute_total
    return np.column_stack([compute_total(item.material_property, mixes) for item in objectives])


def find_dominance(criteria: Floats, others: Floats) -> Mask:
    """Return [criteria, others]: whether a row is no larger in any column, and smaller in one.

    A NaN compares as neither, so a criterion that was not measured is ignored.
    """
    differences = criteria[:, None] - others
    return np.asarray(~(differences > 0).any(-1) & (differences < 0).any(-1))


def find_non_dominated(criteria: Floats) -> Mask:
    """Return the rows of `criteria` [points, criteria to minimise] that no other row dominates."""
    return np.asarray(~find_dominance(criteria, criteria).any(0))


def find_dominating_mixes(front: ParetoFront, totals: Floats, strengths: Floats) -> Mask:
    """Find the mixes that dominate a point of the front, or of one of its two-criterion fronts.

    Args:
        front: The front to compare with.
        totals: [mixes, objectives], or NaN where unknown.
        strengths: [mixes, ages], or NaN where unknown.

    Returns:
        [mixes].
    """
    criteria, front_criteria = (
        np.hstack((totals, -strengths)),
        np.hstack((front.totals, -front.strengths)),
    )
    criteria += _TOLERANCE * np.abs(criteria)
    objective_count = totals.shape[1]
    subsets = product(range(objective_count), range(objective_count, criteria.shape[1]))
    mask = np.zeros(len(criteria), bool)
    for columns in (*map(list, subsets), list(range(criteria.shape[1]))):
        values, points = criteria[:, columns], front_criteria[:, columns]
        is_dominating = find_dominance(values, points[find_non_dominated(points)]).any(1)
        mask |= is_dominating & np.isfinite(values).all(1)
    return mask


def _select_front(
    problem: DesignProblem,
    mixes: Floats,
    objectives: tuple[Objective, ...],
    range_constraint: Constraint,
) -> ParetoFront:
    """Evaluate `mixes` in float64, and keep those that are admissible and not dominated."""
    mixes = np.unique(problem.set_age(mixes, problem.age), axis=0)
    violation = compute_total_violation(
        problem.common_constraints, problem.create_candidates(mixes)
    )
    mixes = mixes[violation == 0]
    totals = compute_totals(problem, objectives, mixes)
    strengths = problem.predict_strength(problem.create_candidates(mixes)).corrected_mean
    indices = np.flatnonzero(find_non_dominated(np.hstack((totals, -strengths))))
    indices = indices[np.argsort(strengths[indices, 0], kind="stable")]
    return ParetoFront(
        mixes[indices], objectives, totals[indices], strengths[indices], range_constraint
    )


def _draw_subproblems(
    generator: np.random.Generator, count: int, objective_count: int, strength_range: Floats
) -> _Subproblems:
    """Draw subproblems whose levels are stratified over `strength_range` [2, ages].

    Two thirds have one objective, and half have a minimum strength at only one age.
    """
    age_count = strength_range.shape[1]
    indices = np.arange(count)
    is_main_age = np.eye(age_count, dtype=bool)[indices % age_count]
    gaps = generator.uniform(0, _MAX_LEVEL_GAP, (count, age_count)) * ~is_main_age
    levels = ((indices + generator.random(count)) / count)[:, None] - gaps
    is_constrained = is_main_age | (generator.random((count, 1)) < 1 / 2)
    strengths = strength_range[0] + levels * np.ptp(strength_range, axis=0)
    single_weights = np.eye(objective_count)[generator.integers(objective_count, size=count)]
    mixed_weights = generator.dirichlet(np.ones(objective_count), count)
    weights = np.where(generator.random((count, 1)) < 2 / 3, single_weights, mixed_weights)
    return _Subproblems(weights, strengths * is_constrained)


def _build_subproblem_grid(
    generator: np.random.Generator, objective_count: int, strength_range: Floats
) -> _Subproblems:
    """Return evenly spaced subproblems for each objective and age, and some that combine them."""
    levels = np.linspace(strength_range[0], strength_range[1], _POINTS_PER_PAIR)
    parts = [
        _Subproblems(np.tile(weights, (len(levels), 1)), levels * is_age)
        for weights, is_age in product(np.eye(objective_count), np.eye(levels.shape[1]))
    ]
    parts.append(
        _draw_subproblems(generator, len(parts) * len(levels) // 2, objective_count, strength_range)
    )
    return _Subproblems(*map(np.concatenate, zip(*parts, strict=True)))
