"""PAWN sensitivity indices (Pianosi and Wagener 2018)."""

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers

_MAX_SLICES = 10
_PERMUTATION_COUNT = 200


def compute_pawn_indices(inputs: Floats, output: Floats, seed: int = 0) -> pd.DataFrame:
    """Compute each input's PAWN index and its noise floor.

    The index is the median, over slices of the input, of the Kolmogorov–Smirnov distance between
    the distribution of `output` in that slice and in all rows. For correlated inputs it measures
    association, not causation.

    Args:
        inputs: The inputs, of shape [rows, inputs].
        output: The model's predictions, of shape [rows].
        seed: The seed of the permutations.

    Returns:
        One row for each input, with its `index` and its `noise floor`: the 95th percentile of the
        index under random permutations of the input.
    """
    order = np.argsort(output, kind="stable")
    # The empirical distributions are compared only at the last of each run of equal outputs.
    steps = np.flatnonzero(np.append(np.diff(output[order]) > 0, True))
    overall_cdf = ((steps + 1) / len(output)).astype(np.float32)
    rng = np.random.default_rng(seed)
    records = []
    for column in inputs[order].T:
        slice_indices = assign_slices(column)
        permuted = rng.permuted(np.tile(slice_indices, (_PERMUTATION_COUNT, 1)), axis=1)
        assignments = np.vstack((slice_indices, permuted))  # [1 + permutations, rows]
        distances = []
        for slice_index, size in zip(*np.unique(slice_indices, return_counts=True), strict=True):
            counts = (assignments == slice_index).cumsum(1, dtype=np.float32)[:, steps]
            distances.append(np.abs(counts / np.float32(size) - overall_cdf).max(1))
        indices = np.median(distances, axis=0)
        records.append((float(indices[0]), float(np.quantile(indices[1:], 0.95))))
    return pd.DataFrame(records, columns=["index", "noise floor"])


def assign_slices(column: Floats) -> Integers:
    """Return each value's slice: its decile or, with few distinct values, its rank among them."""
    distinct, codes = np.unique(column, return_inverse=True)
    if len(distinct) <= _MAX_SLICES:
        return codes
    # Only the inner edges are used, so that the last slice includes the maximum.
    edges = np.quantile(column, np.linspace(0, 1, _MAX_SLICES + 1)[1:-1])
    return np.searchsorted(edges, column, side="right")
