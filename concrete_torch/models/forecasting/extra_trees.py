"""Extremely randomised trees (Geurts et al. 2006) in numpy, since `predict` has no scikit-learn."""

import numpy as np
import torch

from concrete_torch.arrays import Floats, Mask
from concrete_torch.models.trees.model import Forest

_CANDIDATE_COUNT, _MAX_DEPTH = 6, 16


def grow_extra_trees(X: Floats, y: Floats, row_masks: Mask, random: np.random.Generator) -> Forest:
    """Grow all trees together, one depth at a time.

    Each node draws random features with uniform thresholds, and takes the split that most reduces
    the squared error.

    Args:
        X: [rows, features].
        y: [rows].
        row_masks: [trees, rows], the training rows of each tree. Each needs at least one.
        random: The source of the candidate splits.

    Returns:
        The forest, with its roots in the order of `row_masks`.
    """
    X = X.astype(np.float32)  # as `Forest.predict` rounds it
    # Each entry is one row in one node of the current depth. Entries are sorted by node.
    nodes, rows = np.nonzero(row_masks)
    node_count, children, feature_indices, values = 0, [], [], []
    for depth in range(_MAX_DEPTH + 1):
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        counts = np.diff(starts, append=len(nodes))
        means = np.add.reduceat(y[rows], starts) / counts
        features = random.integers(X.shape[1], size=(len(starts), _CANDIDATE_COUNT))
        samples = X[rows[:, None], features[nodes]].astype(float)  # [entries, candidates]
        low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
        thresholds = low + random.random(low.shape) * (high - low)
        is_above = samples > thresholds[nodes]
        above_counts = np.add.reduceat(is_above, starts, dtype=int)
        above_sums = np.add.reduceat(is_above * (y[rows] - means[nodes])[:, None], starts)
        products = above_counts * (counts[:, None] - above_counts)
        best = (above_sums**2 / np.maximum(products, 1)).argmax(1)
        best_cells = np.arange(len(starts)), best
        is_split = (products[best_cells] > 0) & (depth < _MAX_DEPTH)
        first_children = 2 * (is_split.cumsum() - 1)
        node_count += len(starts)
        child_indices = node_count + first_children[:, None] + [0, 1]
        children.append(np.where(is_split[:, None], child_indices, -1))
        feature_indices.append(features[best_cells])
        values.append(np.where(is_split, thresholds[best_cells], means))
        if not is_split.any():
            break
        next_nodes = first_children[nodes] + is_above[np.arange(len(nodes)), best[nodes]]
        entries = np.flatnonzero(is_split[nodes])
        entries = entries[next_nodes[entries].argsort(kind="stable")]
        nodes, rows = next_nodes[entries], rows[entries]
    return Forest(
        torch.arange(len(row_masks), dtype=torch.int32),
        torch.tensor(np.concatenate(children), dtype=torch.int32),
        torch.tensor(np.concatenate(feature_indices), dtype=torch.int16),
        torch.tensor(np.concatenate(values)),
    )
