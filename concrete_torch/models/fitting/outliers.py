"""Robust fitting: the replacement of isolated gross outliers among the training targets.

This is a redescending M-estimator in its pseudo-observation form: an outlier takes the value that
the other rows predict for it, so it has no influence on any base model, on the target's scale or on
the tuning. The predictions come from a Gaussian process with fixed hyperparameters on the
logarithm of the target, which is fitted to blocks of neighbouring rows.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.features import Encoder
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.gaussian_process.inference import ExactInference

# An outlier differs from its prediction by this factor and this many robust standard deviations.
_MIN_LOG_RATIO, _MIN_DEVIATIONS = math.log(3), 4.0
# This fraction of the mean target is added before the logarithm, so that zero is not an outlier.
_LOG_SHIFT_FRACTION = 0.05
_MIN_ROWS, _MAX_BLOCK_ROWS = 20, 300
_MAX_OUTLIER_FRACTION = 0.05
# Relative to a linear kernel: the exponential kernel, a mix's random intercept, and the noise.
_LOCAL_VARIANCE, _MIX_VARIANCE, _NOISE_VARIANCE = 0.5, 0.03, 0.03
# Another test of the mix supports an outlier if its residual is this fraction of the outlier's.
_MIN_SUPPORT_FRACTION = 0.5
# This many outliers of one sign, within this fraction of a block's rows, are a real effect.
_MIN_CLUSTER_SIZE, _NEIGHBOUR_FRACTION = 3, 0.1
_MAD_TO_STD = 1.4826


def replace_outlying_targets(training: TrainingSet, encoder: Encoder) -> Floats:
    """Replace each gross outlier that no other test supports by its leave-one-out prediction.

    Args:
        training: The training rows.
        encoder: The map from their values to standardised features.

    Returns:
        [rows], the targets. They are unchanged if any is negative, or if the table has fewer than
        20 rows or more than `RowLimits.max_rows_with_gaussian_process`.
    """
    targets, max_rows = training.targets, training.row_limits.max_rows_with_gaussian_process
    if not _MIN_ROWS <= len(targets) <= max_rows or targets.min() < 0 or not np.ptp(targets):
        return targets
    X, offset = encoder(training.values), _LOG_SHIFT_FRACTION * targets.mean()
    y, shifts = np.log(targets + offset), np.zeros(len(targets))
    age_index = encoder.find_feature_index(training.schema.age_index)
    compositions = X * (np.arange(X.shape[1]) != age_index)
    for rows in _split_into_blocks(compositions, training.mix_indices.argsort(kind="stable")):
        centered = y[rows] - np.median(y[rows])
        shifts[rows] = _estimate_outlier_shifts(X[rows], centered, training.mix_indices[rows])
    return np.where(shifts != 0, np.maximum(np.exp(y - shifts) - offset, 0), targets)


def _split_into_blocks(X: Floats, rows: Integers) -> Iterator[Integers]:
    """Yield the leaves of a k-d tree of `rows`, split at the median of the widest feature."""
    if len(rows) <= _MAX_BLOCK_ROWS:
        yield rows
        return
    order = X[rows, X[rows].var(0).argmax()].argsort(kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _split_into_blocks(X, half)


def _estimate_outlier_shifts(X: Floats, y: Floats, mix_indices: Integers) -> Floats:
    """Return [rows]: each isolated outlier's excess over its prediction, and 0 for other rows."""
    # torch does the matrix work, because NumPy's idle BLAS threads would slow the rest of the fit.
    points, is_same_mix = torch.from_numpy(X), mix_indices[:, None] == mix_indices
    products = (points @ points.T).numpy() / X.shape[1]
    norms = products.diagonal()
    distances = np.sqrt(np.maximum(norms[:, None] + norms - 2 * products, 0))
    covariance = 1 + products + _LOCAL_VARIANCE * np.exp(-distances) + _MIX_VARIANCE * is_same_mix
    covariance += _NOISE_VARIANCE * np.eye(len(y))
    precision = ExactInference.from_covariance(torch.from_numpy(covariance)).precision.numpy()
    coefficients = (precision * y).sum(1)

    def compute_joint_residuals(rows: Integers) -> Floats:
        """Return y minus its prediction with all of `rows` excluded, at `rows`."""
        return np.linalg.solve(precision[np.ix_(rows, rows)], coefficients[rows])

    outliers, shifts = _find_outliers(precision, coefficients), np.zeros(len(y))
    excesses = compute_joint_residuals(outliers)
    for row, excess in zip(outliers, excesses, strict=True):
        mix_rows = np.flatnonzero(is_same_mix[row])
        other_residuals = compute_joint_residuals(mix_rows)[mix_rows != row]
        is_repeated = (other_residuals / excess > _MIN_SUPPORT_FRACTION).any()
        is_near = distances[row, outliers] <= np.quantile(distances[row], _NEIGHBOUR_FRACTION)
        if not is_repeated and (is_near & (excesses * excess > 0)).sum() < _MIN_CLUSTER_SIZE:
            shifts[row] = excess
    return shifts


def _find_outliers(precision: Floats, coefficients: Floats) -> Integers:
    """Delete the largest leave-one-out residual repeatedly, so its neighbours are not flagged."""
    outliers: list[int] = []
    while len(outliers) < _MAX_OUTLIER_FRACTION * len(coefficients):
        diagonal = np.maximum(precision.diagonal(), 1e-6)
        scores = np.abs(coefficients) / np.sqrt(diagonal)
        threshold = _MIN_DEVIATIONS * _MAD_TO_STD * np.median(scores)
        scores[np.abs(coefficients) < _MIN_LOG_RATIO * diagonal] = 0
        if scores[row := int(scores.argmax())] <= threshold:
            break
        outliers.append(row)
        gains = precision[row] / diagonal[row]
        coefficients = coefficients - gains * coefficients[row]
        precision = precision - np.outer(gains, precision[row])
    return np.array(outliers, int)
