"""The trend under the trees: a ridge regression on the Gaussian process's basis functions."""

from typing import NamedTuple

import numpy as np
import torch

from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.gaussian_process.trend import (
    LINEAR_UNIT,
    WATER_UNIT,
    Trend,
    solve_nonnegative,
)
from concrete_torch.networks.stack import Networks

# The ridge penalty on the summed squared error, for a table with one row for each mix.
_PENALTY = 12.0
# The trend has few parameters, so more rows would not improve it.
_MAX_ROWS = 20_000


class FoldTrends(NamedTuple):
    """The result of `fit_fold_trends`. Each trend is one network on `TrainingProblem.features`."""

    by_fold: list[Networks]  # fitted with that inner fold excluded
    mean: Networks


def fit_fold_trends(problem: TrainingProblem) -> FoldTrends:
    """Minimise `|y - b - H w|² + penalty * |w - prior mean|²` over `w >= 0`, for each inner fold.

    The constraint makes each trend non-increasing in the water.
    """
    trend = Trend.from_problem(problem)
    is_fitted = ((trend.unit_kinds == WATER_UNIT) | (trend.unit_kinds == LINEAR_UNIT)).cpu().numpy()
    prior_mean = trend.prior_mean.cpu().numpy()[is_fitted]
    folds = problem.fold_indices.cpu().numpy()
    fold_masks = folds == np.arange(problem.fold_count)[:, None]
    rows = problem.training.sample_fold_rows(fold_masks, _MAX_ROWS)
    basis = trend.compute_activations(problem.features[rows]).cpu().numpy()[:, is_fitted]
    columns = np.column_stack((basis, problem.y[rows].cpu().numpy(), np.ones(len(rows))))
    total_products = columns.T @ columns
    # The rows of a mix are correlated, so the penalty grows with their number.
    penalty = _PENALTY * max(1, len(rows) / problem.training.mix_count)

    weights, intercepts = np.zeros((len(fold_masks), len(is_fitted))), np.zeros(len(fold_masks))
    for fold, in_fold in enumerate(fold_masks[:, rows]):
        products = total_products - columns[in_fold].T @ columns[in_fold]
        sums, row_count = products[-1, :-1], products[-1, -1]
        centered = products[:-1, :-1] - np.outer(sums, sums) / row_count
        gram = centered[:-1, :-1] + penalty * np.eye(len(prior_mean))
        solution = solve_nonnegative(gram, centered[:-1, -1] + penalty * prior_mean)
        weights[fold, is_fitted] = solution
        intercepts[fold] = (sums[-1] - sums[:-1] @ solution) / row_count

    parameters = torch.as_tensor(np.column_stack((weights, intercepts))).to(problem.y)
    *by_fold, mean = (
        trend.build_network(row[:-1], row[-1]) for row in (*parameters, parameters.mean(0))
    )
    return FoldTrends(by_fold, mean)
