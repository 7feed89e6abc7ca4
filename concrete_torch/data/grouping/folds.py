"""Grouped cross-validation folds."""

import numpy as np

from concrete_torch.arrays import Integers, Mask
from concrete_torch.errors import InputError


def assign_folds(groups: Integers, fold_count: int, seed: int) -> Integers:
    """Assign whole groups to folds with about equal row counts. The target is not used.

    Args:
        groups: Each row's group index.
        fold_count: The number of folds.
        seed: The random seed.

    Returns:
        Each row's fold index.

    Raises:
        InputError: If there are fewer groups than folds.
    """
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < fold_count:
        raise InputError(
            f"{fold_count} folds need at least {fold_count} distinct mixes; there are {len(sizes)}."
        )
    # Largest first, which balances the folds. With the jitter, `seed` matters if all sizes differ.
    order = np.argsort(-sizes * np.random.default_rng(seed).uniform(1, 1.5, len(sizes)))
    fold_of_group = np.empty(len(sizes), dtype=np.int64)
    row_counts = [0] * fold_count
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        fold_of_group[group] = fold = row_counts.index(min(row_counts))
        row_counts[fold] += size
    return fold_of_group[group_of_row]


def build_fold_masks(folds: Integers) -> Mask:
    """Convert fold indices to masks.

    Args:
        folds: Each row's fold index.

    Returns:
        [folds, rows], true for the rows of each fold.
    """
    return folds == np.unique(folds)[:, None]
