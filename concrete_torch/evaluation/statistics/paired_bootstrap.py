"""Simultaneous confidence intervals for differences in RMSE, from a paired cluster bootstrap."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers

RESAMPLE_COUNT = 2000
_MAX_CHUNK_ELEMENTS = 2**22


def compute_paired_differences(
    errors: Mapping[str, Floats], cluster_indices: Integers, level: float = 0.95, seed: int = 0
) -> pd.DataFrame:
    """Compute `RMSE(second) - RMSE(first)`, with an interval, for every pair of models.

    The intervals hold for all pairs simultaneously. Each margin is the pair's bootstrap standard
    deviation times the `level` quantile of the maximum standardized deviation over the pairs.

    Args:
        errors: Each model's errors on the same rows, by name. At least two models.
        cluster_indices: For each row, the cluster that is resampled as a whole, such as its mix.
        level: The simultaneous confidence level.
        seed: The seed of the resampling.

    Returns:
        One row for each pair, with the columns `first`, `second`, `difference`, `low`, `high` and
        `significant`. `first` has the lower RMSE, and the best model's pairs come first.
    """
    names = sorted(errors, key=lambda name: np.mean(errors[name] ** 2))
    _, clusters, sizes = np.unique(cluster_indices, return_inverse=True, return_counts=True)
    squared_sums = np.column_stack([np.bincount(clusters, errors[name] ** 2) for name in names])
    rng, cluster_count = np.random.default_rng(seed), len(sizes)
    chunk_count = min(RESAMPLE_COUNT, 1 + RESAMPLE_COUNT * cluster_count // _MAX_CHUNK_ELEMENTS)
    chunks = []
    for chunk in np.array_split(range(RESAMPLE_COUNT), chunk_count):
        draws = rng.multinomial(
            cluster_count, np.full(cluster_count, 1 / cluster_count), len(chunk)
        )
        chunks.append(np.sqrt(draws @ squared_sums / (draws @ sizes)[:, None]))
    resampled = np.concatenate(chunks)  # [resamples, models]
    observed = np.sqrt(squared_sums.sum(0) / sizes.sum())

    first, second = np.array(list(combinations(range(len(names)), 2))).T
    difference = observed[second] - observed[first]
    deviations = resampled[:, second] - resampled[:, first] - difference
    scale = deviations.std(0)
    max_deviations = np.abs(deviations / np.where(scale > 0, scale, 1)).max(1)
    margin = np.quantile(max_deviations, level) * scale
    return pd.DataFrame(
        {
            "first": [names[index] for index in first],
            "second": [names[index] for index in second],
            "difference": difference,
            "low": difference - margin,
            "high": difference + margin,
            "significant": difference > margin,
        }
    )
