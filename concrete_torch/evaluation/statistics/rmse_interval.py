"""A confidence interval for the saved model's RMSE on further mixes."""

import math

import numpy as np
from scipy.special import stdtrit

from concrete_torch.arrays import Floats, Integers

RMSE_CONFIDENCE_LEVEL = 0.9
# The jackknife misses two sources of variance: difficult mixes that are absent from the sample, and
# the difference between the saved model and the folds' models. They add this constant, divided by
# the number of mixes, to the variance of log RMSE. docs/scores.md describes its calibration.
_EXTRA_VARIANCE = 1.5


def compute_rmse_interval(
    errors: Floats, cluster_indices: Integers, period_indices: Integers | None = None
) -> tuple[float, float]:
    """Compute a t interval for log RMSE, from a jackknife of whole clusters.

    With n clusters, the bounds are `rmse * exp(±t * sqrt(jackknife_variance + 1.5 / n))`.

    Args:
        errors: The test rows' errors, of shape [rows].
        cluster_indices: For each row, the cluster of rows with correlated errors.
        period_indices: Each row's period. The interval is then at least as wide as that of a
            jackknife of whole periods.

    Returns:
        The lower and upper bounds at `RMSE_CONFIDENCE_LEVEL`. Both are NaN for a single cluster.
    """
    margin = _compute_log_margin(errors, cluster_indices, _EXTRA_VARIANCE)
    if period_indices is not None:
        margin = max(margin, _compute_log_margin(errors, period_indices, 0.0))
    rmse = math.sqrt(np.mean(errors**2))
    return rmse / math.exp(margin), rmse * math.exp(margin)


def _compute_log_margin(errors: Floats, clusters: Integers, extra_variance: float) -> float:
    _, cluster_indices, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if (cluster_count := len(sizes)) < 2:
        return math.nan
    squared_sums = np.bincount(cluster_indices, errors**2)
    leave_one_out_mse = (squared_sums.sum() - squared_sums) / (sizes.sum() - sizes)
    # `min_mse` keeps the logarithm finite if all but one cluster are predicted exactly.
    min_mse = 1e-4 * np.mean(errors**2) or 1.0
    variance = (cluster_count - 1) * np.var(np.log(np.maximum(leave_one_out_mse, min_mse)) / 2)
    quantile = stdtrit(cluster_count - 1, (1 + RMSE_CONFIDENCE_LEVEL) / 2)
    return quantile * math.sqrt(variance + extra_variance / cluster_count)
