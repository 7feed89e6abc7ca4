"""Matching of a row's numbers to the column statistics of other rows.

The score of a match is -log10 of the probability that a data row matches as closely.
"""

from enum import IntEnum

import numpy as np

from concrete_torch.arrays import Floats

STRONG_SCORE = 6.0
WEAK_SCORE = 1.5
_MISMATCH_PENALTY = 1.5
# A row of means may hold a count or a total in this fraction of its columns.
_MAX_MISMATCH_FRACTION = 0.25
_QUARTILES = np.linspace(0, 1, 5)


class Statistic(IntEnum):
    """A statistic that a summary row may hold. Those from MIN on are order statistics."""

    MEAN, SUM, COUNT, RANGE, STD, VARIANCE, STANDARD_ERROR, CV, CV_PERCENT = range(9)
    MIN, LOWER_QUARTILE, MEDIAN, UPPER_QUARTILE, MAX = range(9, 14)


def _compute_statistics(column: Floats, with_order_statistics: bool) -> Floats:
    """Return [statistics, 2], with the population and the sample form of each dispersion."""
    values = np.full((len(Statistic), 2), np.nan)
    if not (count := len(column)):
        return values
    mean, std = column.mean(), column.std() * np.array([1, (count / max(count - 1, 1)) ** 0.5])
    cv = std / (mean or np.inf)
    values[: Statistic.STD, 0] = mean, mean * count, count, np.ptp(column)
    values[Statistic.STD : Statistic.MIN] = std, std**2, std / count**0.5, cv, 100 * cv
    if with_order_statistics:
        quartiles = np.interp(_QUARTILES * (count - 1), np.arange(count), np.sort(column))
        values[Statistic.MIN :, 0] = quartiles
    return values


def compute_rounding_error(values: Floats) -> Floats:
    """Return half a unit in each value's last decimal place, with a margin for ties."""
    errors = np.full(np.shape(values), 1e-6)
    for decimals in range(5, -1, -1):
        errors[np.abs(np.round(values, decimals) - values) < 1e-9] = 0.51 * 10.0**-decimals
    return errors


def match_statistic(row: Floats, block: Floats) -> tuple[Statistic | None, float]:
    """Return the statistic of `block` [columns, rows] that best matches `row`, and its score."""
    # The last columns are results, which vary the most and so reject a data row soonest.
    indices, errors = np.flatnonzero(np.isfinite(row))[::-1], compute_rounding_error(row)
    scores = np.zeros(len(Statistic))
    allowed_mismatches = np.full(len(Statistic), _MAX_MISMATCH_FRACTION * len(indices))
    allowed_mismatches[Statistic.MIN :] = 0
    for index in indices:
        value, error, column = row[index], errors[index], block[index][np.isfinite(block[index])]
        statistics = _compute_statistics(column, allowed_mismatches[Statistic.MIN :].max() >= 0)
        is_match = (np.abs(statistics - value) <= error).any(1)
        allowed_mismatches -= ~is_match
        if allowed_mismatches.max() < 0:
            return None, 0.0
        scores -= _MISMATCH_PENALTY * ~is_match
        for statistic in np.flatnonzero(is_match):
            scores[statistic] += _score_value(value, error, column, statistic == Statistic.MEAN)
    scores[allowed_mismatches < 0] = 0
    return (Statistic(int(scores.argmax())), scores.max()) if scores.max() > 0 else (None, 0.0)


def score_subtotal(row: Floats, block: Floats) -> float:
    """Return the score of a `row` that equals the mean or sum of `block` [columns, rows]."""
    return sum(
        _score_value(value, error, column[np.isfinite(column)], is_mean=True)
        for value, error, column in zip(row, compute_rounding_error(row), block, strict=True)
        if np.isfinite(value)
    )


def _score_value(value: float, error: float, column: Floats, is_mean: bool) -> float:
    low, high = column.min(), column.max()
    # The center point of a designed experiment equals the mean, and is a data row.
    if is_mean and abs(value - (low + high) / 2) <= error:
        return 0.0
    span = max(max(high, value) - min(low, value), 2 * error)
    probability = max(float(np.mean(np.abs(column - value) <= error)), 2 * error / span)
    return float(-np.log10(probability))
