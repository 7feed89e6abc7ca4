"""Constrained search for mixes, for several goals in one batch. It is independent of strength."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from concrete_torch.arrays import Floats, Integers
from concrete_torch.mix_design.constraints.base import (
    CandidateMixes,
    Constraint,
    compute_total_violation,
)
from concrete_torch.mix_design.problem import MixProblem
from concrete_torch.mix_design.search.trust_regions import (
    POPULATION_SIZE,
    create_regions,
    run_round,
    select_best_regions,
)
from concrete_torch.mix_design.specification.settings import SearchSettings
from concrete_torch.runtime.seeds import derive_seed

# The fitness added for each unit of violation. It is high enough that no violation pays, and low
# enough that a search can move along a constraint.
_PENALTY_WEIGHT = 2.0
# The fitness of a mix that was rejected without running a model, before its violation is added.
REJECTED_FITNESS = 1000.0

# Maps candidates and the index of each one's goal to a score to minimise, which should be of
# order 1, and to the violation of the goal's requirement. Both are [mixes].
type GoalFunction = Callable[[CandidateMixes, Integers], tuple[Floats, Floats]]


@dataclass(frozen=True)
class SearchResult:
    """The mixes that a search evaluated.

    Attributes:
        feasible_mixes: [mixes, inputs], those that satisfy the constraints and their goal.
        scores: [mixes], the score of each feasible mix.
        goal_indices: [mixes], the goal of each feasible mix.
        admissible_mixes: Those that satisfy the constraints, but not necessarily their goal.
        admissible_goal_indices: The goal of each admissible mix.
        fittest_mixes: [goals, inputs], the best for each goal, even if it is infeasible.
    """

    feasible_mixes: Floats
    scores: Floats
    goal_indices: Integers
    admissible_mixes: Floats
    admissible_goal_indices: Integers
    fittest_mixes: Floats

    def select_goal(self, goal_index: int) -> "SearchResult":
        """Extract the result of one goal.

        Args:
            goal_index: The goal to select.

        Returns:
            A result in which it is the only goal, with the index 0.
        """
        is_feasible = self.goal_indices == goal_index
        is_admissible = self.admissible_goal_indices == goal_index
        return SearchResult(
            self.feasible_mixes[is_feasible],
            self.scores[is_feasible],
            np.zeros(is_feasible.sum(), int),
            self.admissible_mixes[is_admissible],
            np.zeros(is_admissible.sum(), int),
            self.fittest_mixes[[goal_index]],
        )

    def rank_mixes(self, goal_index: int = 0) -> Floats:
        """Sort the feasible mixes of one goal.

        Args:
            goal_index: The goal to select.

        Returns:
            [mixes, inputs], the lowest score first.
        """
        indices = np.flatnonzero(self.goal_indices == goal_index)
        return self.feasible_mixes[indices[np.argsort(self.scores[indices], kind="stable")]]


class _PenalizedFitness:
    """Computes score + penalty × violation, and records the mixes that satisfy the constraints."""

    def __init__(
        self,
        problem: MixProblem,
        evaluate_goal: GoalFunction,
        goal_constraints: Sequence[Sequence[Constraint]],
        goal_problems: Sequence[MixProblem] | None,
    ) -> None:
        self._problem = problem
        self._evaluate_goal = evaluate_goal
        self._model_constraints = [c for c in problem.common_constraints if c.requires_model]
        if goal_problems is None:
            self._spaces = [problem.space]
            self._algebraic_constraints = _list_algebraic_constraints(problem)
            self._goal_constraints = goal_constraints
        else:
            self._spaces = [goal_problem.space for goal_problem in goal_problems]
            self._algebraic_constraints = []
            self._goal_constraints = [
                [*_list_algebraic_constraints(goal_problem), *constraints]
                for goal_problem, constraints in zip(goal_problems, goal_constraints, strict=True)
            ]
        no_mixes = np.empty((0, len(problem.space.lower)))
        self._feasible = [(no_mixes, np.zeros(0), np.zeros(0, int))]
        self._admissible = [(no_mixes, np.zeros(0, int))]

    def evaluate_mixes(self, mixes: Floats, goal_indices: Integers) -> Floats:
        candidates = self._problem.create_candidates(mixes)
        violation = compute_total_violation(self._algebraic_constraints, candidates)
        for goal_index, constraints in enumerate(self._goal_constraints):
            if (is_goal := goal_indices == goal_index).any():
                violation[is_goal] += compute_total_violation(
                    constraints, candidates.select(is_goal)
                )
        fitness = REJECTED_FITNESS + violation
        # The models take nearly all of the time, so they run only on mixes that may be feasible.
        if (mask := violation == 0).any():
            fitness[mask] = self._evaluate_models(candidates.select(mask), goal_indices[mask])
        return fitness

    def evaluate_points(self, points: Floats, goal_indices: Integers) -> tuple[Floats, Floats]:
        mixes = self.decode(points)
        return self.encode(mixes), self.evaluate_mixes(mixes, goal_indices)

    def decode(self, points: Floats) -> Floats:
        """Map `points`, of which each goal has equally many in turn, to mixes."""
        blocks = zip(self._spaces, np.split(points, len(self._spaces)), strict=True)
        return np.vstack(
            [space.decode(rows[:, : len(space.free_indices)]) for space, rows in blocks]
        )

    def encode(self, mixes: Floats) -> Floats:
        """Invert `decode`. A space with fewer free materials leaves its last coordinates at 0."""
        dimension_count = max(len(space.free_indices) for space in self._spaces)
        points = np.zeros((len(self._spaces), len(mixes) // len(self._spaces), dimension_count))
        for index, rows in enumerate(np.split(mixes, len(self._spaces))):
            space = self._spaces[index]
            points[index, :, : len(space.free_indices)] = space.encode(rows)
        return points.reshape(len(mixes), dimension_count)

    def build_result(self, fittest_mixes: Floats) -> SearchResult:
        mixes, scores, goal_indices = map(np.concatenate, zip(*self._feasible, strict=True))
        admissible, admissible_goals = map(np.concatenate, zip(*self._admissible, strict=True))
        return SearchResult(
            mixes, scores, goal_indices, admissible, admissible_goals, fittest_mixes
        )

    def _evaluate_models(self, candidates: CandidateMixes, goal_indices: Integers) -> Floats:
        scores, goal_violation = self._evaluate_goal(candidates, goal_indices)
        model_violation = compute_total_violation(self._model_constraints, candidates)
        violation = np.maximum(goal_violation, 0) + model_violation
        is_admissible = model_violation == 0
        self._admissible.append((candidates.mixes[is_admissible], goal_indices[is_admissible]))
        mask = violation == 0
        self._feasible.append((candidates.mixes[mask], scores[mask], goal_indices[mask]))
        return scores + _PENALTY_WEIGHT * violation


def _list_algebraic_constraints(problem: MixProblem) -> list[Constraint]:
    return [item for item in problem.common_constraints if not item.requires_model]


def search_mixes(
    problem: MixProblem,
    evaluate_goal: GoalFunction,
    goal_constraints: Sequence[Sequence[Constraint]],
    run_counts: Sequence[int],
    settings: SearchSettings,
    initial_mixes: Floats | Sequence[Floats] | None = None,
    goal_problems: Sequence[MixProblem] | None = None,
) -> SearchResult:
    """Minimise a score for each of several goals, subject to the problem's common constraints.

    Args:
        problem: The search space and the constraints that all goals have in common.
        evaluate_goal: Gives each candidate's score, and the violation of its goal's requirement.
        goal_constraints: For each goal, its additional constraints, which may be none.
        run_counts: The number of runs for each goal in each round.
        settings: The optimiser and the seed.
        initial_mixes: [mixes, inputs], of which the best start the runs, or a list with such an
            array for each goal. The default is the training mixes.
        goal_problems: For each goal, a problem whose space and limits replace those of `problem`.
            The constraints that run a model are still those of `problem`.

    Returns:
        The feasible mixes for each goal.
    """
    goal_indices = np.arange(len(goal_constraints))
    fitness_function = _PenalizedFitness(problem, evaluate_goal, goal_constraints, goal_problems)
    if initial_mixes is None:
        initial_mixes = problem.space.training_inputs
    start_mixes, start_fitness = [], []
    for goal_index in range(len(goal_indices)):
        space = (problem if goal_problems is None else goal_problems[goal_index]).space
        mixes = (
            initial_mixes if isinstance(initial_mixes, np.ndarray) else initial_mixes[goal_index]
        )
        mixes = np.unique(space.project(mixes), axis=0)
        fitness = fitness_function.evaluate_mixes(mixes, np.full(len(mixes), goal_index))
        start_indices = fitness.argsort()[np.arange(run_counts[0]) % len(mixes)]
        start_mixes.append(mixes[start_indices])
        start_fitness.append(fitness[start_indices])
    centres = fitness_function.encode(np.vstack(start_mixes))
    regions = create_regions(
        centres.reshape(len(goal_indices), run_counts[0], -1), np.array(start_fitness)
    )
    for round_index, run_count in enumerate(run_counts):
        point_goals = goal_indices.repeat(run_count * POPULATION_SIZE)
        regions = run_round(
            partial(fitness_function.evaluate_points, goal_indices=point_goals),
            select_best_regions(regions, run_count),
            settings.optimizer,
            derive_seed(settings.seed, "mixes", round_index),
        )
    fittest_points = regions.centres[goal_indices, regions.fitness.argmin(1)]
    return fitness_function.build_result(fitness_function.decode(fittest_points))
