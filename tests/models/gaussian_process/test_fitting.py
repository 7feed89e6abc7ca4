"""The trend's closed-form cross-validation, and monotonicity in the water."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from labs import STRENGTH, make_lab_table
from scipy.optimize import lsq_linear

from concrete_torch import StrengthRegressor
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.models.gaussian_process.fitting import solve_with_trend
from concrete_torch.models.gaussian_process.inference import ExactInference


def test_out_of_fold_residuals_equal_those_of_a_refit():
    root, basis, y = (
        torch.tensor(np.random.default_rng(seed).normal(size=shape))
        for seed, shape in enumerate([(24, 24), (24, 5), 24])
    )
    covariance, folds = root @ root.T / 24 + torch.eye(24), torch.arange(24) % 3
    prior_mean, prior_std = torch.full((5,), 0.1).double(), torch.full((5,), 0.5).double()
    inference = ExactInference.from_covariance(covariance)
    actual = solve_with_trend(inference, basis, y, folds, prior_mean, prior_std).residuals
    for fold in range(3):
        train, test = folds != fold, folds == fold
        whitening = torch.linalg.cholesky(covariance[train][:, train]).inverse()
        matrix = torch.cat((whitening @ basis[train], torch.diag(1 / prior_std)))
        vector = torch.cat((whitening @ y[train], prior_mean / prior_std))
        weights = torch.tensor(lsq_linear(matrix, vector.numpy(), (0, np.inf), "bvls").x)
        detrended = y - basis @ weights
        coefficients = covariance[train][:, train].inverse() @ detrended[train]
        expected = detrended[test] - covariance[test][:, train] @ coefficients
        torch.testing.assert_close(actual[test], expected, atol=1e-6, rtol=0)


def compute_max_increase(model, mixes, column, offsets):
    """Return each mix's maximum increase in prediction as `column` runs through `offsets`."""
    grid = mixes.loc[mixes.index.repeat(len(offsets))].astype(float)
    grid[column] += np.tile(offsets, len(mixes))
    curves = model.predict(grid).reshape(len(mixes), -1)
    return (curves - np.minimum.accumulate(curves, 1)).max(1)


@pytest.fixture(scope="module")
def model_of_reversed_targets():
    table = make_lab_table(25)
    return ProcessRegressor().fit(table.iloc[:, :-1], table.iloc[::-1, -1].to_numpy())


@given(seed=st.integers(0, 1000), scale=st.floats(0.3, 2))
def test_prediction_never_increases_with_water(model_of_reversed_targets, seed, scale):
    mixes, offsets = make_lab_table(3, seed=seed).iloc[:, :-1] * scale, np.arange(-40, 100, 7)
    assert compute_max_increase(model_of_reversed_targets, mixes, "Water", offsets).max() < 1e-9


def test_ensemble_prediction_rarely_increases_with_water(yeh):
    is_test = np.random.default_rng(0).random(len(yeh)) < 0.3
    model = StrengthRegressor().fit(yeh.iloc[~is_test, :-1], yeh.iloc[~is_test, -1])
    increases = compute_max_increase(model, yeh.iloc[is_test, :-1], "water", np.arange(-15, 16, 3))
    assert np.mean(increases > 1) <= 0.03


def test_prediction_never_increases_with_a_water_cement_column():
    table = make_lab_table(25)
    X = table.iloc[:, :-1].assign(Water=table["Water"] / table["Cement"])
    X = X.rename(columns={"Water": "w/c"})
    model = ProcessRegressor().fit(X, table.iloc[::-1, -1].to_numpy())
    assert compute_max_increase(model, X, "w/c", np.linspace(-0.1, 0.1, 9)).max() < 1e-9


def test_ensemble_may_increase_with_water_for_mixes_too_dry_to_compact():
    table = make_lab_table(120, ages=(28,)).drop(columns="Sand")
    X, y = table.iloc[:, :-1], table[STRENGTH] * (table["Water"] / 200) ** 4
    model = StrengthRegressor(members=4, detail=False).fit(X, y)
    assert np.median(compute_max_increase(model, X, "Water", [-10, 10])) > 3


def test_water_cement_ratio_may_be_the_only_input():
    ratio = np.linspace(0.3, 0.7, 30)
    X = pd.DataFrame({"w/c": ratio})
    model = StrengthRegressor(members=3, detail=False).fit(X, 100 / 7**ratio)
    assert model.score(X, 100 / 7**ratio) > 0.99
