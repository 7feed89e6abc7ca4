import numpy as np
import torch
from problems import make_training_problem
from sklearn.linear_model import Ridge

from concrete_torch.models.gaussian_process.trend import CONSTANT_UNIT, Trend
from concrete_torch.models.trees.trend import fit_fold_trends


def test_fold_trends_match_nonnegative_ridge():
    problem = make_training_problem(60, (7, 28))
    trend, trends = Trend.from_problem(problem), fit_fold_trends(problem)
    is_fitted = trend.unit_kinds != CONSTANT_UNIT
    basis = trend.compute_activations(problem.features)[:, is_fitted].double().numpy()
    for fold, network in enumerate(trends.by_fold):
        rows = (problem.fold_indices != fold).numpy()
        # The prior mean enters as pseudo-observations. The penalty is 12 for each row of a mix.
        centered, y = basis[rows] - basis[rows].mean(0), problem.y.numpy()[rows]
        reference = Ridge(1e-9, positive=True, fit_intercept=False, tol=1e-12).fit(
            np.vstack((centered, 24**0.5 * np.eye(basis.shape[1]))),
            np.concatenate((y - y.mean(), 24**0.5 * trend.prior_mean[is_fitted].numpy())),
        )
        expected = y.mean() + centered @ reference.coef_
        np.testing.assert_allclose(network.predict(problem.features)[0, rows], expected, atol=5e-3)
    predictions = torch.cat([network.predict(problem.features) for network in trends.by_fold])
    torch.testing.assert_close(trends.mean.predict(problem.features)[0], predictions.mean(0))
