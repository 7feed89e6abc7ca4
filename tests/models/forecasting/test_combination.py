import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor

from concrete_torch.models.forecasting.combination import CombinedForecast, solve_simplex_weights
from concrete_torch.models.forecasting.extra_trees import grow_extra_trees
from concrete_torch.models.forecasting.gain import build_gain_terms


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("seed", range(5))
def test_simplex_weights_match_a_general_solver(seed):
    random = np.random.default_rng(seed)
    errors = random.normal(size=(40, 1)) * random.uniform(0, 3, 4) + random.normal(size=(40, 4))
    prior, ridge = random.dirichlet(np.ones(4)), 10 ** random.uniform(-2, 1)
    scaled = errors / np.linalg.norm(errors, axis=0).min()
    expected = minimize(
        lambda w: np.sum((scaled @ w) ** 2) + ridge * np.sum((w - prior) ** 2),
        prior,
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(solve_simplex_weights(errors, prior, ridge), expected.x, atol=1e-4)


def test_extra_trees_are_as_accurate_as_scikit_learn():
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 2] > 0)
    forest = grow_extra_trees(X[:300], y[:300], np.ones((60, 300), bool), random)
    reference = ExtraTreesRegressor(60, max_features=4, random_state=0).fit(X[:300], y[:300])
    errors = forest.predict(torch.from_numpy(X))[0].numpy() - y
    assert compute_rms(errors[:300]) < 0.05
    expected = compute_rms(reference.predict(X[300:]) - y[300:])
    assert compute_rms(errors[300:]) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("best", ["composition", "line"])
@pytest.mark.parametrize("seed", range(3))
def test_combination_is_close_to_a_simple_forecast_that_is_optimal(best, seed):
    random = np.random.default_rng(seed)
    features, noise = random.normal(size=(1120, 6)), random.normal(0, 0.3, (3, 1120))
    early = predicted_early = features[:, 0] - 1
    optimal = predicted = features[:, 0] + 0.3 * features[:, 1]
    if best == "composition":
        early = early + noise[0]
    else:
        optimal, predicted_early, predicted = 1 + 1.2 * early, early + noise[0], optimal + noise[1]
    terms, later = build_gain_terms(early, predicted_early, predicted, features), optimal + noise[2]
    model = CombinedForecast.fit(terms[:120], later[:120], np.arange(120))
    error = compute_rms((model(terms) - later)[120:])
    assert error < 1.1 * compute_rms(noise[2, 120:])
    assert compute_rms(model.errors) == pytest.approx(error, rel=0.2)


def test_pairs_of_one_mix_with_constant_terms_can_be_fitted():
    terms = build_gain_terms(np.zeros(5), np.zeros(5), np.ones(5), np.zeros((5, 2)))
    model = CombinedForecast.fit(terms, np.ones(5), np.zeros(5, int))
    np.testing.assert_allclose(model(terms), 1, atol=1e-6)
