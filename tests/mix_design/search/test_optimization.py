"""The quality of the search, and its use without a strength requirement."""

import numpy as np
import pytest
from design_helpers import SHORT_BUDGET, get_plant_model

from concrete_torch.errors import InputError
from concrete_torch.mix_design import build_design_problem, build_mix_problem, find_design
from concrete_torch.mix_design.constraints import Limit, compute_total_violation
from concrete_torch.mix_design.materials import MassExpression
from concrete_torch.mix_design.search import search_mixes
from concrete_torch.mix_design.search.goals import minimize_objective
from concrete_torch.mix_design.specification import (
    MixSettings,
    SearchBudget,
    SearchSettings,
    Specification,
)


def test_search_outperforms_random_sampling_for_two_seeds(fitted):
    specification = Specification(35, proposals=1, budget=SHORT_BUDGET)
    design = find_design(build_design_problem(fitted.model_, specification), specification)
    problem = design.problem
    sample = problem.space.decode(np.random.default_rng(0).random((30_000, 7)))
    constraints = [item for item in problem.constraints if not item.requires_model]
    sample = sample[compute_total_violation(constraints, problem.create_candidates(sample)) == 0]
    (repeat,) = minimize_objective([problem], SHORT_BUDGET.main_runs, SearchSettings(seed=1))
    carbon = problem.compute_objective(np.vstack((design.mixes, repeat.rank_mixes()[:1])))
    assert carbon.max() < problem.compute_objective(sample[problem.is_feasible(sample)]).min()
    assert carbon.max() < 1.05 * carbon.min()


def test_search_needs_no_strength_requirement():
    """Two goals in one batch minimise carbon, the second with an additional constraint."""
    problem = build_mix_problem(
        get_plant_model(), MixSettings(exposure="XC1", limits={"water.max": 180})
    )
    cement = MassExpression(problem.space.converter.get_role_weights(["cement"]))
    goal_constraints = [[], [Limit("cement", cement, "kg/m³", minimum=380)]]

    def evaluate_goal(candidates, goal_indices):
        return problem.compute_objective(candidates.mixes) / 300, np.zeros(len(goal_indices))

    result = search_mixes(problem, evaluate_goal, goal_constraints, [4, 4, 2, 2], SearchSettings())
    mixes = np.vstack([result.rank_mixes(goal_index)[0] for goal_index in (0, 1)])
    candidates = problem.create_candidates(mixes)
    assert not compute_total_violation(problem.common_constraints, candidates).any()
    assert mixes[0, 0] < 380 <= mixes[1, 0] < 390
    assert mixes[:, 2].max() <= 180


@pytest.mark.parametrize("run_counts", [[], [4, 8], [4, 0]])
def test_invalid_budget_raises(run_counts):
    with pytest.raises(InputError, match=r"budget\.main_runs must"):
        SearchBudget(main_runs=run_counts)
