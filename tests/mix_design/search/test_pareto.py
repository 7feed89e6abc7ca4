"""The Pareto front, and the explanation of tested mixes that dominate it."""

from functools import cache

import numpy as np
import pandas as pd
from design_helpers import SHORT_BUDGET, get_plant_model
from labs import INGREDIENTS

from concrete_torch.mix_design import build_design_problem, find_design
from concrete_torch.mix_design.constraints import compute_total_violation
from concrete_torch.mix_design.results.front import DominanceReason, explain_dominating_mixes
from concrete_torch.mix_design.results.savings import collect_training_mixes
from concrete_torch.mix_design.search import find_pareto_front
from concrete_torch.mix_design.specification import Specification

# Fly ash costs more than cement, so that carbon and cost conflict.
PRICES = pd.DataFrame({"material": INGREDIENTS, "price": [0.1, 0.16, 0, 2, 0.02, 0.015]})


@cache
def get_front():
    specification = Specification(
        [18, 28], [7, 28], materials=PRICES, limits={"water.max": 190}, budget=SHORT_BUDGET
    )
    design = find_design(build_design_problem(get_plant_model(), specification), specification)
    return design, find_pareto_front(design.problem, design.mixes, specification)


def compute_criteria(problem, mixes):
    strengths = problem.predict_strength(problem.create_candidates(mixes)).corrected_mean
    cost = mixes[:, :6] @ PRICES["price"].to_numpy()
    return np.column_stack((problem.compute_objective(mixes), cost, -strengths))


def test_front_is_admissible_and_not_dominated():
    design, front = get_front()
    problem = design.problem
    criteria = compute_criteria(problem, front.mixes)
    np.testing.assert_allclose(criteria, np.hstack((front.totals, -front.strengths)))
    assert len(criteria) > 50
    for row in np.vstack((criteria, compute_criteria(problem, design.mixes))):
        assert not ((row <= criteria + 1e-9).all(1) & (row < criteria - 1e-9).any(1)).any()
    candidates = problem.create_candidates(front.mixes)
    assert not compute_total_violation(problem.common_constraints, candidates).any()
    assert front.mixes[:, 2].max() <= 190


def test_front_outperforms_random_sampling_in_each_pair_of_criteria():
    design, front = get_front()
    problem = design.problem
    sample = problem.space.decode(np.random.default_rng(0).random((10_000, 6)))
    for constraints in ([front.range_constraint], problem.common_constraints):
        sample = sample[
            compute_total_violation(constraints, problem.create_candidates(sample)) == 0
        ]
    random, searched = compute_criteria(problem, sample), compute_criteria(problem, front.mixes)
    for objective, age in ((0, 2), (0, 3), (1, 2), (1, 3)):
        ratios = [
            searched[searched[:, age] <= level, objective].min()
            / random[random[:, age] <= level, objective].min()
            for level in np.quantile(random[:, age], [0.2, 0.35, 0.5, 0.65, 0.8])
        ]
        assert np.mean(ratios) < 1


def test_each_dominating_tested_mix_has_a_reason():
    design, front = get_front()
    training = collect_training_mixes(design.problem)
    table = explain_dominating_mixes(design.problem, front, training)
    measured = compute_criteria(design.problem, training.inputs)
    measured[:, 2:] = -training.strengths
    points = np.hstack((front.totals, -front.strengths))
    assert set(np.flatnonzero((measured[:, None] < points).all(2).any(1))) <= set(table.index)

    # A point of the front with an outlying result, and the same if it violated a limit.
    inputs = front.mixes[[len(points) // 2] * 2]
    outliers = training._replace(
        inputs=inputs, strengths=np.full((2, 2), 99.0), satisfies_limits=np.array([True, False])
    )
    reasons = explain_dominating_mixes(design.problem, front, outliers)["reason"].tolist()
    assert reasons[0] in (DominanceReason.MEASUREMENT, DominanceReason.ALLOWANCE)
    assert reasons[1] == DominanceReason.LIMIT
