"""Type aliases for NumPy arrays, and operations on masks and rows."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def combine_masks(masks: Iterable[Mask], row_count: int) -> Mask:
    """Compute the elementwise OR of masks.

    Args:
        masks: Any number of masks, each [rows].
        row_count: The number of rows.

    Returns:
        [rows], all false if `masks` is empty.
    """
    return np.logical_or.reduce([np.zeros(row_count, bool), *masks])


def drop_empty_masks(masks: Mapping[str, Mask]) -> dict[str, Mask]:
    """Remove the masks that have no true element.

    Args:
        masks: Masks by name.

    Returns:
        The other masks, in the same order.
    """
    return {name: mask for name, mask in masks.items() if mask.any()}


def find_distinct_rows(values: Floats) -> tuple[Integers, Integers]:
    """Find the rows that differ in at least one bit.

    Args:
        values: [rows, columns].

    Returns:
        The index of each distinct row's first occurrence, [distinct rows], and each row's index
        among the distinct rows, [rows].
    """
    rows = np.ascontiguousarray(values).view(np.dtype((np.void, values.itemsize * values.shape[1])))
    _, first_indices, inverse = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    return first_indices, inverse
