"""The steps from a current mix towards the optimum, for a batch of problems."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.search.goals import DistanceGoal, minimize_distance
from concrete_torch.mix_design.search.selection import compute_content_weights, select_best_feasible
from concrete_torch.mix_design.search.space import Exclusion, ExclusionReason
from concrete_torch.mix_design.specification.settings import SearchSettings

# In standard deviations of the similar mixes.
_MIN_STEP_DISTANCE = 0.15
# A search for a step starts from the nearest feasible mixes, and from points on the line to them.
_NEAREST_START_COUNT, _INTERPOLATED_START_COUNT = 8, 12
_PRECEDENT_COUNT = 40


class Step(StrEnum):
    """The relation of a proposal to the current mix. The values are those of the column `step`."""

    OPTIMUM = "optimum"
    MIDDLE = "middle"
    CAUTIOUS = "cautious"
    ALTERNATIVE = "alternative"


class StepProblem(NamedTuple):
    """A `problem`, its `current_mix` [1, inputs], and `ranked_mixes` with the optimum first."""

    problem: DesignProblem
    current_mix: Floats
    ranked_mixes: Floats


def find_steps(
    batch: Sequence[StepProblem], settings: SearchSettings, include_middle: bool = True
) -> list[dict[Step, Floats]]:
    """Find the optimum and up to two smaller steps for each problem, each as [1, inputs].

    The cautious step has only the current mix's materials. It is the nearest feasible mix that
    achieves a third of the optimum's saving, or else as much as those materials allow. The middle
    step is the nearest that achieves half of the remainder. A step that almost equals another, or
    that saves nothing although the optimum does, is omitted.
    """
    current = np.array([item.problem.compute_objective(item.current_mix)[0] for item in batch])
    best = np.array([item.problem.compute_objective(item.ranked_mixes[:1])[0] for item in batch])
    max_objectives = np.where(best < current, current - (current - best) / 3, np.inf)
    nearest = _find_nearest(batch, max_objectives, settings, allow_new_materials=False)
    results, start_objectives = [], np.maximum(current, best)
    for index, (item, mix) in enumerate(zip(batch, nearest, strict=True)):
        steps = {Step.OPTIMUM: item.ranked_mixes[:1]}
        objective = item.problem.compute_objective(mix).min(initial=np.inf)
        if len(mix) and (objective < current[index] or best[index] >= current[index]):
            start_objectives[index] = objective
            _add_step(item, steps, Step.CAUTIOUS, mix)
        results.append(steps)
    if include_middle:
        nearest = _find_nearest(batch, (start_objectives + best) / 2, settings, True)
        for item, steps, mix in zip(batch, results, nearest, strict=True):
            _add_step(item, steps, Step.MIDDLE, mix)
    return results


def find_new_materials(problem: DesignProblem, current_mix: Floats, mixes: Floats) -> Mask:
    """Return [mixes, inputs]: whether a mix has a material that `current_mix` [1, inputs] lacks."""
    is_material = np.isin(np.arange(mixes.shape[1]), problem.space.converter.indices)
    return np.asarray((mixes > 0) & (current_mix == 0) & is_material)


def _add_step(item: StepProblem, steps: dict[Step, Floats], step: Step, mix: Floats) -> None:
    """Add `mix` to `steps`, unless it is too close to one, or is not between its neighbours."""
    problem, others = item.problem, np.vstack(list(steps.values()))
    objective, other_objectives = (
        problem.compute_objective(mix)[0],
        problem.compute_objective(others),
    )
    if objective < other_objectives[0]:
        # The search for a step may find a mix that is better than the optimum.
        steps[Step.OPTIMUM] = mix
        return
    compute_masses = problem.space.converter.compute_masses
    differences = (compute_masses(others) - compute_masses(mix)) * compute_content_weights(problem)
    is_distinct = np.linalg.norm(differences, axis=1).min() >= _MIN_STEP_DISTANCE
    if is_distinct and (objective < other_objectives[1:]).all():
        steps[step] = mix


def _find_nearest(
    batch: Sequence[StepProblem],
    max_objectives: Floats,
    settings: SearchSettings,
    allow_new_materials: bool,
) -> list[Floats]:
    """Return each problem's step as [1, inputs], or as [0, inputs] if no mix is feasible."""
    problems, goals = [], []
    for item, max_objective in zip(batch, max_objectives, strict=True):
        problem, current_mix, mixes = item
        goal = DistanceGoal(
            problem.space.converter.compute_masses(current_mix)[0],
            compute_content_weights(problem),
            float(max_objective),
            mixes,
        )
        nearest = _rank_by_distance(problem, goal, mixes)[:_NEAREST_START_COUNT]
        interpolated = np.linspace(current_mix[0], nearest[0], _INTERPOLATED_START_COUNT)
        initial_mixes = np.vstack((nearest, interpolated))
        if not allow_new_materials:
            absent = [index for index in problem.space.free_indices if not current_mix[0, index]]
            exclusions = dict.fromkeys(absent, Exclusion(ExclusionReason.NOT_IN_CURRENT_MIX))
            problem = replace(problem, space=problem.space.exclude_materials(exclusions))
            # The optimum may be weak without its new materials, so similar tested mixes also start.
            initial_mixes = np.vstack(
                (initial_mixes, _select_precedents(problem, goal, current_mix))
            )
        problems.append(problem)
        goals.append(goal._replace(initial_mixes=initial_mixes))

    steps = []
    results = minimize_distance(problems, goals, settings)
    for item, goal, result in zip(batch, goals, results, strict=True):
        mixes = np.vstack((result.rank_mixes(), item.ranked_mixes))
        if not allow_new_materials:
            mixes = mixes[~find_new_materials(item.problem, item.current_mix, mixes).any(1)]
        steps.append(
            select_best_feasible(item.problem, _rank_by_distance(item.problem, goal, mixes))
        )
    return steps


def _rank_by_distance(problem: DesignProblem, goal: DistanceGoal, mixes: Floats) -> Floats:
    """Sort the mixes that reach the goal's objective by distance, and the others by objective."""
    masses = problem.space.converter.compute_masses(mixes)
    distances = np.linalg.norm((masses - goal.origin) * goal.weights, axis=1)
    excess = np.maximum(problem.compute_objective(mixes) - goal.max_objective, 0)
    return mixes[np.lexsort((distances, excess))]


def _select_precedents(problem: DesignProblem, goal: DistanceGoal, current_mix: Floats) -> Floats:
    """Return the nearest training mixes that have no new material."""
    mixes = np.unique(problem.set_age(problem.space.training_inputs, problem.age), axis=0)
    mixes = mixes[~find_new_materials(problem, current_mix, mixes).any(1)]
    return _rank_by_distance(problem, goal._replace(max_objective=np.inf), mixes)[:_PRECEDENT_COUNT]
