from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import make_training_problem
from scipy.optimize import minimize

from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.ensemble.stacking import (
    compute_stacked_errors,
    count_effective_mixes,
    fit_stacking_weights,
    solve_stacking_weights,
)
from concrete_torch.models.fitting.problem import BaseModelFit
from concrete_torch.networks.stack import Networks


def make_base_model(problem, water_slope=0.0, **flags):
    """Return a base model whose prediction is `water_slope * tanh(water/binder)`."""
    input_count = problem.X.shape[1]
    weights = torch.zeros(1, input_count + 3)
    weights[0, problem.water_feature_index], weights[0, -2] = 1, water_slope
    network = Networks(input_count, ((1,),), "tanh", weights)
    return BaseModelFit("model", (EnsembleComponent(1.0, network),), problem.y, **flags)


def test_penalty_shrinks_weights_towards_equal_weights():
    errors = np.random.default_rng(0).normal(size=(2000, 2)) * [1, 3]
    assert solve_stacking_weights(errors, 0.003) == pytest.approx([0.9, 0.1], abs=0.02)
    assert solve_stacking_weights(errors, 6) == pytest.approx([0.5, 0.5], abs=0.2)


def test_penalty_shrinks_weights_towards_prior_weights():
    errors = np.random.default_rng(0).normal(size=(3000, 2)) * [1, 2]
    assert solve_stacking_weights(errors, 40, [0.3, 0.7]) == pytest.approx([0.3, 0.7], abs=0.05)
    assert solve_stacking_weights(errors, 4e-4, [0.3, 0.7]) == pytest.approx([0.8, 0.2], abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_weights_match_general_constrained_solver(seed):
    errors = np.random.default_rng(seed).normal(size=(50, 3)) * [1, 1.5, 2]
    prior_weights, scaled = [0.2, 0.3, 0.5], errors / np.linalg.norm(errors, axis=0).min()
    expected = minimize(
        lambda w: np.sum((scaled @ w) ** 2) + 0.5 * np.sum((w - prior_weights) ** 2),
        prior_weights,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    ).x
    assert solve_stacking_weights(errors, 0.5, prior_weights) == pytest.approx(expected, abs=2e-3)


def test_effective_mix_count_falls_when_few_mixes_dominate_the_error():
    mix_indices = np.repeat(np.arange(50), 2)
    assert count_effective_mixes(np.ones(100), mix_indices) == pytest.approx(50)
    assert count_effective_mixes(1.0 * (mix_indices < 4), mix_indices) == pytest.approx(4)
    assert count_effective_mixes(np.zeros(100), mix_indices) == 1


def test_model_tuned_on_all_folds_gets_less_weight_for_equal_errors():
    problem = make_training_problem(200, (28,))
    errors = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 2)))[0]
    model = make_base_model(problem)
    tuned = replace(model, is_tuned_on_all_folds=True)
    weights = fit_stacking_weights(problem, [model, model], errors, [0.5, 0.5])
    assert weights == pytest.approx([0.5, 0.5], abs=1e-3)
    assert fit_stacking_weights(problem, [model, tuned], errors, [0.5, 0.5])[1] < 0.46


@pytest.mark.parametrize(("tuned_weight", "expected"), [(0.3, 1), (0.75, 1.05), (1, 1.1)])
def test_calibration_errors_are_corrected_for_excess_tuned_weight(tuned_weight, expected):
    model = BaseModelFit("model", (), torch.zeros(1))
    models = [model, replace(model, is_tuned_on_all_folds=True)]
    weights = np.array([1 - tuned_weight, tuned_weight])
    assert compute_stacked_errors(models, np.ones((1, 2)), weights, 320) == pytest.approx(expected)


@pytest.mark.parametrize(("monotone_error", "is_constrained"), [(1.03, True), (1.5, False)])
def test_water_constraint_holds_unless_the_errors_contradict_it(monotone_error, is_constrained):
    problem = make_training_problem(200, (28,))
    errors = np.random.default_rng(0).normal(size=(200, 1)) * [1, monotone_error]
    models = [make_base_model(problem, 2), make_base_model(problem, is_monotone_in_water=True)]
    weights = fit_stacking_weights(problem, models, errors, [0.5, 0.5])
    assert weights[1] > 0.85 if is_constrained else weights[1] < 0.1
