"""Fitting of the ensemble's Gaussian process.

    y = trend(x) + f(x) + intercept[mix] + slope[mix] * age + noise

f is the Gaussian process, and the intercept and the slope are random effects. Neither is used to
predict, because a new mix's are unknown.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from concrete_torch.kernels.covariance import warp_towards_ranks
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.models.components import EnsembleComponent, predict_weighted_sum
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.gaussian_process.hyperparameters import (
    JITTER,
    TrainingData,
    fit_hyperparameters,
)
from concrete_torch.models.gaussian_process.inference import ExactInference
from concrete_torch.models.gaussian_process.model import GaussianProcess
from concrete_torch.models.gaussian_process.trend import (
    LINEAR_UNIT,
    PRIOR_UNIT,
    WATER_UNIT,
    Trend,
    solve_nonnegative,
)
from concrete_torch.runtime.seeds import derive_seed

_QUANTILE_COUNT = 16
# A block that consists of one mix's replicates has no information about the length scales.
_MAX_TUNING_TESTS_PER_MIX = 8
_MIN_RESIDUAL_STD = 0.05
# The groups of basis functions whose weights have a fitted prior variance.
_TREND_GROUPS = (WATER_UNIT, LINEAR_UNIT, PRIOR_UNIT)


class TrendSolution(NamedTuple):
    """The result of `solve_with_trend`."""

    weights: Tensor  # [basis functions]
    coefficients: Tensor  # [rows], of the Gaussian process
    residuals: Tensor  # [rows]: y minus its out-of-fold prediction


@torch.inference_mode()
def fit_gaussian_process(problem: TrainingProblem) -> BaseModelFit:
    """Fit the hyperparameters, the trend and the posterior mean.

    The cost is cubic in the row count, so a table above `RowLimits.max_gaussian_process_rows` is
    sampled by whole mixes. Features that depend on the water enter only through the trend, which
    cannot increase with the water.

    Args:
        problem: The encoded training rows and their inner folds.

    Returns:
        The trend and the Gaussian process as components, with their out-of-fold predictions.
    """
    X, limits, age_index = problem.X, problem.training.row_limits, problem.age_feature_index
    random = RandomSource(derive_seed(problem.training.seed, "process"), X.device, torch.float32)
    order = random.uniform(len(X))[problem.mix_indices].argsort(stable=True)
    rows = order[: limits.max_gaussian_process_rows]
    trend = Trend.from_problem(problem)
    basis = trend.compute_activations(problem.features[rows])
    # Constant basis functions are not centred, because they would become zero.
    basis_mean = basis.mean(0) * trend.layer[:, :-1].any(1)
    basis -= basis_mean
    y = problem.y[rows] + basis @ trend.offset_weights

    prior_residuals = y - basis @ trend.prior_mean
    scale = prior_residuals.std(correction=0).clamp(min=_MIN_RESIDUAL_STD)
    feature_indices = _select_features(problem)
    points = problem.features[rows][:, feature_indices]
    quantiles = _compute_quantiles(points)
    data = TrainingData(
        points,
        warp_towards_ranks(points, quantiles),
        prior_residuals / scale,
        problem.mix_indices[rows],
        X.new_zeros(len(rows)) if age_index is None else X[rows, age_index],
        tuple(basis[:, trend.unit_kinds == kind] for kind in _TREND_GROUPS),
    )
    tuning_data = data.select_rows(_limit_tests_per_mix(data.mix_indices, random))
    length_scales, rates, variances, effect_variances = fit_hyperparameters(
        tuning_data, limits.max_likelihood_block_rows, random
    )
    variances, effect_variances = variances * scale**2, effect_variances * scale**2
    model = GaussianProcess(
        feature_indices, points, torch.zeros_like(y), quantiles, length_scales, rates, variances
    )
    inference = _factorize_covariance(model, data, effect_variances, JITTER * scale**2)

    group_stds = torch.cat((effect_variances[-len(_TREND_GROUPS) :].sqrt(), scale.new_ones(1)))
    folds, prior_std = problem.fold_indices[rows], group_stds[trend.unit_kinds]
    solution = solve_with_trend(inference, basis, y, folds, trend.prior_mean, prior_std)
    weights = solution.weights - trend.offset_weights
    components = (
        EnsembleComponent(1.0, trend.build_network(weights, -basis_mean @ weights)),
        EnsembleComponent(1.0, replace(model, coefficients=solution.coefficients)),
    )
    out_of_fold = problem.y.clone()
    out_of_fold[rows] -= solution.residuals
    # Rows outside the sample are not training rows, so their direct predictions are out of sample.
    is_unsampled = torch.ones_like(problem.y, dtype=torch.bool).index_fill_(0, rows, False)
    for indices in is_unsampled.nonzero()[:, 0].split(len(rows)):
        out_of_fold[indices] = predict_weighted_sum(components, problem.features[indices])
    return BaseModelFit(
        "Gaussian process",
        components,
        out_of_fold,
        is_monotone_in_water=any(problem.water_signs),
        is_tuned_on_all_folds=True,
    )


def _select_features(problem: TrainingProblem) -> Tensor:
    """Return the indices of the features that do not depend on the water, with the age last."""
    indices = [k for k in range(problem.table_feature_count) if not problem.water_signs[k]]
    indices.sort(key=lambda index: index == problem.age_feature_index)
    return torch.tensor(indices, dtype=torch.long, device=problem.X.device)


def _compute_quantiles(points: Tensor) -> Tensor:
    """Return [inputs, quantiles] of `points` [rows, inputs]."""
    levels = (torch.arange(_QUANTILE_COUNT, device=points.device) + 0.5) / _QUANTILE_COUNT
    return points.sort(0).values[(levels * len(points)).long()].T.contiguous()


def _limit_tests_per_mix(mix_indices: Tensor, random: RandomSource) -> Tensor:
    """Return the indices of at most `_MAX_TUNING_TESTS_PER_MIX` random rows of each mix."""
    order = (mix_indices.double() + random.uniform(len(mix_indices))).argsort()
    positions = torch.arange(len(mix_indices), device=mix_indices.device)
    ranks_within_mix = positions - torch.searchsorted(mix_indices[order], mix_indices[order])
    return order[ranks_within_mix < _MAX_TUNING_TESTS_PER_MIX]


def _factorize_covariance(
    model: GaussianProcess, data: TrainingData, effect_variances: Tensor, jitter: Tensor
) -> ExactInference:
    """Factorise the covariance of f plus the random effects plus the noise."""
    intercept_variance, slope_variance, noise_variance = effect_variances[:3]
    covariance = model.covariance.evaluate(data.X)
    rows, columns = (data.mix_indices[:, None] == data.mix_indices).nonzero().T
    slope_covariance = slope_variance * data.age[rows] * data.age[columns]
    covariance[rows, columns] += intercept_variance + slope_covariance
    covariance.diagonal().add_(noise_variance + jitter)
    # For noise-free data, `noise_variance` can be below the rounding error of a large matrix.
    return ExactInference.from_covariance(covariance, jitter)


def solve_with_trend(
    inference: ExactInference,
    basis: Tensor,
    y: Tensor,
    folds: Tensor,
    prior_mean: Tensor,
    prior_std: Tensor,
) -> TrendSolution:
    """Fit the trend H = `basis` [rows, basis functions] by generalised least squares.

    The weights minimise (y - H w)ᵀ K⁻¹ (y - H w) + |(w - `prior_mean`) / `prior_std`|² over w >= 0.
    They are refitted for each of `folds` [rows], by subtracting that fold's contribution from the
    normal equations.
    """
    columns = torch.column_stack((basis, y))
    coefficients, column_residuals = inference.cross_validate(columns, folds)
    products = columns.double().T @ coefficients.double()
    prior_precision = prior_std.double().cpu().numpy() ** -2
    prior_moments = prior_precision * prior_mean.cpu().numpy()

    def solve_weights(products: Tensor) -> Tensor:
        symmetric = ((products + products.T) / 2).cpu().numpy()
        gram = symmetric[:-1, :-1] + np.diag(prior_precision)
        return y.new_tensor(solve_nonnegative(gram, symmetric[:-1, -1] + prior_moments))

    residuals = torch.empty_like(y)
    for fold in folds.unique():
        rows = (folds == fold).nonzero()[:, 0]
        fold_residuals = column_residuals[rows]
        weights = solve_weights(products - coefficients[rows].double().T @ fold_residuals).double()
        residuals[rows] = (fold_residuals[:, -1] - fold_residuals[:, :-1] @ weights).to(y.dtype)
    weights = solve_weights(products)
    return TrendSolution(weights, coefficients[:, -1] - coefficients[:, :-1] @ weights, residuals)
