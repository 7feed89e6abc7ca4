"""Identification of the rows that are tests of the same mix."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.grouping.weighing import (
    TYPICAL_WEIGHING_ERROR,
    Edges,
    find_neighbours,
    group_weighed_batches,
    label_components,
    to_relative_scale,
)
from concrete_torch.data.schema import Schema
from concrete_torch.data.units import get_base_factor, get_unit_kind

# Two compositions are linked if no ingredient differs by more than the smaller of these.
MAX_CONTENT_DIFFERENCE = 1.0
MAX_RANGE_FRACTION = 0.02
MIX_RULE = (
    f"Rows counted as one mix if every ingredient differed by at most {MAX_CONTENT_DIFFERENCE:g} "
    f"kg/m³ and {MAX_RANGE_FRACTION:.0%} of its range, or only by the scatter of weighing."
)

# A cluster that exceeds both this extent, in tolerances, and this fraction of the compositions is
# clustered again with half the tolerance.
_MAX_CLUSTER_EXTENT = 8.0
_MAX_CLUSTER_FRACTION = 0.05
# Linking only the nearest neighbours avoids quadratic time on dense data.
_NEIGHBOUR_COUNT = 16


def find_mixes(values: Floats, schema: Schema) -> Integers:
    """Cluster rows whose compositions differ only by rounding, weighing error or missing values.

    Args:
        values: [rows, inputs]. The target is not used.
        schema: The inputs.

    Returns:
        Each row's mix index, from 0 in order of first appearance.
    """
    if not (indices := list(schema.composition_indices)):
        return np.arange(len(values))
    composition_of_row, first_rows = _factorize_rows(values[:, indices])
    raw = values[first_rows][:, indices]
    compositions = np.nan_to_num(raw)
    ranges = np.ptp(compositions, axis=0)
    units = [schema.inputs[index].unit for index in indices]
    factors = [get_base_factor(u) if get_unit_kind(u) == "content" else 1 for u in units]
    max_differences = MAX_CONTENT_DIFFERENCE / np.array(factors)
    tolerances = np.where(ranges > 0, np.minimum(max_differences, MAX_RANGE_FRACTION * ranges), 1)
    max_size = max(_NEIGHBOUR_COUNT, _MAX_CLUSTER_FRACTION * len(compositions))
    clusters = _cluster_points((compositions - compositions.min(0)) / tolerances, max_size)
    mixes = merge_groups(clusters, group_weighed_batches(compositions))
    may_be_zero = ~np.isin(indices, schema.required_indices) & ~(raw == 0).any(0)
    edges = _build_group_edges(mixes), *_link_incomplete_rows(raw, mixes, may_be_zero)
    return factorize_labels(label_components(len(mixes), *edges)[composition_of_row])


def merge_groups(*groupings: Integers) -> Integers:
    """Compute the finest grouping that splits no group of any of several groupings.

    Args:
        *groupings: Each row's group index, in each grouping.

    Returns:
        Each row's merged group index, from 0 in order of first appearance.
    """
    edges = map(_build_group_edges, groupings)
    return factorize_labels(label_components(len(groupings[0]), *edges))


def factorize_labels(labels: ArrayLike) -> Integers:
    """Encode labels as integers.

    Args:
        labels: A 1-D array. A missing value is a label too.

    Returns:
        Codes from 0, in order of first appearance.
    """
    return pd.factorize(np.asarray(labels), use_na_sentinel=False)[0].astype(np.int64)


def _build_group_edges(groups: Integers) -> Edges:
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    return np.arange(len(groups)), first_rows[group_of_row]


def _link_incomplete_rows(compositions: Floats, mixes: Integers, may_be_zero: Mask) -> list[Edges]:
    """Link each composition that has missing values to those that match its other values.

    If the missing values may be zeros, the match must be a single mix. Otherwise a control mix
    would merge a whole series of doses.
    """
    is_missing, edges = np.isnan(compositions), []
    points = to_relative_scale(np.nan_to_num(compositions))[0]
    pattern_of_row, first_rows = _factorize_rows(is_missing.astype(float))
    for pattern, missing_mask in enumerate(is_missing[first_rows]):
        if not 0 < missing_mask.sum() <= len(missing_mask) / 2:
            continue
        rows = np.flatnonzero(pattern_of_row == pattern)
        others = np.flatnonzero((pattern_of_row != pattern) & ~is_missing[:, ~missing_mask].any(1))
        if not len(others):
            continue
        complete, queries = points[others][:, ~missing_mask], points[rows][:, ~missing_mask]
        _, neighbours = find_neighbours(complete, queries, _NEIGHBOUR_COUNT, TYPICAL_WEIGHING_ERROR)
        is_match = neighbours < len(others)
        candidates = others[np.where(is_match, neighbours, 0)]
        if may_be_zero[missing_mask].all():
            is_same_mix = (mixes[candidates] == mixes[candidates[:, :1]]) | ~is_match
            is_match &= is_same_mix.all(1, keepdims=True)
        edges.append((rows[np.nonzero(is_match)[0]], candidates[is_match]))
    return edges


def _factorize_rows(matrix: Floats) -> tuple[Integers, Integers]:
    """Return each row's code, and the first row with each code."""
    codes = factorize_labels(pd.util.hash_pandas_object(pd.DataFrame(matrix + 0.0), index=False))
    return codes, np.unique(codes, return_index=True)[1]


def _cluster_points(points: Floats, max_size: float) -> Integers:
    """Single-linkage clustering at a Chebyshev distance of 1."""
    count = len(points)
    # The margin absorbs the rounding error of a difference such as 136.4 - 135.4.
    _, neighbours = find_neighbours(points, points, _NEIGHBOUR_COUNT + 1, 1 + 1e-9)
    # All points in one unit cell are linked, however many there are.
    cell_of_point, first_points = _factorize_rows(np.floor(points))
    neighbours = np.column_stack((neighbours, first_points[cell_of_point]))
    sources, ranks = np.nonzero(neighbours < count)
    clusters = label_components(count, (sources, neighbours[sources, ranks]))
    for cluster in np.flatnonzero(np.bincount(clusters) > max_size):
        mask = clusters == cluster
        if np.ptp(points[mask], axis=0).max() > _MAX_CLUSTER_EXTENT:
            clusters[mask] = clusters.max() + 1 + _cluster_points(2 * points[mask], max_size)
    return clusters
