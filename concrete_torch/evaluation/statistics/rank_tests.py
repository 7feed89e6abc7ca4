"""Nonparametric tests of several methods on common blocks, such as seeds (Demšar 2006)."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from concrete_torch.arrays import Floats

SIGNIFICANCE_LEVEL = 0.05
MIN_FRIEDMAN_METHODS = 3
MIN_BLOCKS = 2


class FriedmanResult(NamedTuple):
    """The result of Friedman's test of k methods on n blocks.

    Attributes:
        statistic: The chi-squared statistic with k - 1 degrees of freedom, corrected for ties.
        p_value: The p-value of the hypothesis that all methods have the same distribution.
        block_count: The number n of blocks in which every method has a score.
        mean_ranks: Each method's mean rank, by name, in ascending order. The lowest score has
            rank 1.
        critical_difference: Nemenyi's `q * sqrt(k * (k + 1) / (12 * n))`, where `q` is the
            studentized range's quantile at `1 - SIGNIFICANCE_LEVEL`.
    """

    statistic: float
    p_value: float
    block_count: int
    mean_ranks: dict[str, float]
    critical_difference: float


def run_friedman_test(scores: pd.DataFrame) -> FriedmanResult | None:
    """Test whether any method differs from the others, on the complete blocks.

    Args:
        scores: One row for each block and one column for each method. A missing score is NaN.

    Returns:
        The result, or None with fewer than three methods or two complete blocks.
    """
    complete = scores.dropna().to_numpy()
    block_count, method_count = complete.shape
    if method_count < MIN_FRIEDMAN_METHODS or block_count < MIN_BLOCKS:
        return None
    # scipy's tie correction divides by zero if the scores are equal within every block.
    statistic, p_value = (
        stats.friedmanchisquare(*complete.T) if np.ptp(complete, axis=1).any() else (0.0, 1.0)
    )
    ranks = stats.rankdata(complete, axis=1).mean(0)
    mean_ranks = {scores.columns[i]: float(ranks[i]) for i in np.argsort(ranks, kind="stable")}
    critical_difference = _get_range_quantile(method_count) * math.sqrt(
        method_count * (method_count + 1) / (12 * block_count)
    )
    return FriedmanResult(
        float(statistic), float(p_value), block_count, mean_ranks, critical_difference
    )


def run_wilcoxon_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """Run a two-sided Wilcoxon signed-rank test on each pair of methods, with Holm's correction.

    A pair is tested on the blocks in which both methods have a score. Zero differences are
    dropped, as in Wilcoxon's method, and a pair with no other difference has a p-value of 1.

    Args:
        scores: One row for each block and one column for each method. A missing score is NaN.

    Returns:
        One row for each pair: the names `first` and `second`; `paired_count`; `wins`, `ties` and
        `losses`, where a win is a block in which `first` is lower; `median_difference`, of `second`
        minus `first`; `statistic`, the rank sum of the wins minus that of the losses; `p_value`;
        and `p_holm`. The last three are NaN for a pair with fewer than two common blocks.
    """
    first, second = np.triu_indices(scores.shape[1], 1)
    values = scores.to_numpy(float).T
    differences = values[second] - values[first]  # [pairs, blocks]
    paired_counts = np.isfinite(differences).sum(1)
    statistics, p_values = np.full((2, len(first)), np.nan)
    for index in np.flatnonzero(paired_counts >= MIN_BLOCKS):
        nonzero = differences[index][np.abs(differences[index]) > 0]
        statistics[index] = np.sign(nonzero) @ stats.rankdata(np.abs(nonzero))
        p_values[index] = stats.wilcoxon(nonzero).pvalue if len(nonzero) > 1 else 1.0
    medians = np.full(len(first), np.nan)
    if paired_counts.any():
        medians[paired_counts > 0] = np.nanmedian(differences[paired_counts > 0], axis=1)
    return pd.DataFrame(
        {
            "first": scores.columns[first],
            "second": scores.columns[second],
            "paired_count": paired_counts,
            "wins": (differences > 0).sum(1),
            "ties": (differences == 0).sum(1),
            "losses": (differences < 0).sum(1),
            "median_difference": medians,
            "statistic": statistics,
            "p_value": p_values,
            "p_holm": apply_holm_correction(p_values),
        }
    )


def apply_holm_correction(p_values: Floats) -> Floats:
    """Adjust p-values by Holm's step-down method, which bounds the family-wise error rate.

    With m sorted p-values, `adjusted[i] = min(1, max((m - j) * p[j] for j <= i))`.

    Args:
        p_values: The raw p-values. A NaN marks a test that was not run, and does not count in m.

    Returns:
        The adjusted p-values, in the order of `p_values`.
    """
    order = np.argsort(p_values, kind="stable")[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def count_required_blocks(pair_count: int) -> int:
    """Return the minimum number of blocks at which an exact Wilcoxon test can be significant.

    With n blocks the smallest p-value is `2 / 2**n`, and Holm's correction multiplies it by
    `pair_count`.
    """
    return math.floor(math.log2(2 * max(1, pair_count) / SIGNIFICANCE_LEVEL)) + 1


@cache
def _get_range_quantile(method_count: int) -> float:
    return float(stats.studentized_range.ppf(1 - SIGNIFICANCE_LEVEL, method_count, math.inf))
