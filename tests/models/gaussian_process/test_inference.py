"""Exact inference, with scikit-learn's Gaussian process as the independent reference."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern, WhiteKernel
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict

from concrete_torch.models.gaussian_process.inference import (
    ExactInference,
    cross_validate_noise_variances,
)

KERNEL = 1.7 * Matern([0.8, 1.5, 3.0], nu=1.5) + 0.3 * DotProduct()
NOISE_VARIANCE = 0.05


def make_data(row_count=30):
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, 3))
    return X, np.sin(X).sum(1) + random.normal(0, 0.2, row_count)


def make_reference(kernel=KERNEL, noise_variance=NOISE_VARIANCE):
    return GaussianProcessRegressor(kernel, alpha=noise_variance, optimizer=None)


def factorize_kernel(X):
    return ExactInference.from_covariance(torch.tensor(KERNEL(X) + NOISE_VARIANCE * np.eye(len(X))))


def test_posterior_mean_variance_and_covariance_match_scikit_learn():
    X, y = make_data()
    queries = np.r_[X[:2], 2 * X[2:7]]
    inference, reference = factorize_kernel(X), make_reference().fit(X, y)
    cross_covariance, prior_covariance = map(torch.tensor, (KERNEL(queries, X), KERNEL(queries)))
    mean, std = reference.predict(queries, return_std=True)
    coefficients = inference.compute_coefficients(torch.tensor(y))
    np.testing.assert_allclose(cross_covariance @ coefficients, mean)
    variance = inference.predict_variance(cross_covariance, prior_covariance.diagonal())
    np.testing.assert_allclose(variance, std**2)
    np.testing.assert_allclose(
        inference.predict_covariance(cross_covariance, prior_covariance),
        reference.predict(queries, return_cov=True)[1],
        atol=1e-12,
    )


def test_variance_at_noise_free_training_points_is_zero_and_not_negative():
    covariance = torch.tensor(KERNEL(make_data()[0]))
    inference = ExactInference.from_covariance(covariance)
    variance = inference.predict_variance(covariance, covariance.diagonal())
    assert 0 <= variance.min() <= variance.max() < 1e-12


def test_profile_likelihood_is_scikit_learns_maximum_over_the_scale():
    X, y = make_data()
    fixed_kernel = KERNEL + WhiteKernel(NOISE_VARIANCE)
    best_scale = y @ np.linalg.solve(fixed_kernel(X), y) / len(y)
    lower, best, upper = (
        make_reference(factor * best_scale * fixed_kernel, 0).fit(X, y).log_marginal_likelihood()
        for factor in (0.95, 1, 1.05)
    )
    assert best > max(lower, upper)
    actual = factorize_kernel(X).compute_profile_log_likelihood(torch.tensor(y))
    assert actual.item() == pytest.approx(best)


@pytest.mark.parametrize("fold_sizes", [[3] * 4, [1, 4, 1, 2, 4, 7], [70, 70, 5]])
def test_cross_validation_equals_refitting_with_scikit_learn(fold_sizes):
    X, y = make_data(sum(fold_sizes))
    folds = np.random.default_rng(1).permutation(
        np.repeat(5 * np.arange(len(fold_sizes)), fold_sizes)
    )
    targets = np.column_stack((y, y**2))
    predicted = cross_val_predict(make_reference(), X, targets, groups=folds, cv=LeaveOneGroupOut())
    inference = factorize_kernel(X)
    result = inference.cross_validate(torch.tensor(targets), torch.tensor(folds))
    np.testing.assert_allclose(result.residuals, targets - predicted, atol=1e-9)
    np.testing.assert_allclose(result.coefficients, make_reference().fit(X, targets).alpha_)
    single_output = inference.cross_validate(torch.tensor(y), torch.tensor(folds))
    torch.testing.assert_close(single_output.residuals, result.residuals[:, 0])


def test_leave_one_out_for_each_noise_variance_equals_refitting_with_scikit_learn():
    (X, y), noise_variances = make_data(12), (0.003, 1.0)
    actual = cross_validate_noise_variances(
        torch.tensor(KERNEL(X)), torch.tensor(y), noise_variances
    )
    for residuals, noise_variance in zip(actual, noise_variances, strict=True):
        predicted = cross_val_predict(
            make_reference(KERNEL, noise_variance), X, y, cv=LeaveOneOut()
        )
        np.testing.assert_allclose(residuals, y - predicted)


def test_an_indefinite_covariance_needs_jitter():
    covariance = torch.ones(4, 4, dtype=torch.float64) - 0.01 * torch.eye(4)
    with pytest.raises(torch.linalg.LinAlgError):
        ExactInference.from_covariance(covariance)
    factor = ExactInference.from_covariance(covariance.clone(), jitter=1e-3).cholesky_factor
    torch.testing.assert_close(factor @ factor.T, covariance + (0.004 + 0.016) * torch.eye(4))
