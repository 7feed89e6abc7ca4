"""Clustering of the batches of one mix in a log of weighed contents.

Weighing perturbs every bulk ingredient slightly. A designed series changes a few ingredients and
repeats the others exactly. Close compositions are therefore merged only if the table shows noise.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from concrete_torch.arrays import Floats, Integers, Mask

# The relative difference between two batches of one mix.
TYPICAL_WEIGHING_ERROR, MAX_WEIGHING_ERROR = 0.03, 0.08
# A table is a batch log if this fraction of its compositions have a neighbour within those errors.
_MIN_FRACTION_AT_TYPICAL_ERROR, _MIN_FRACTION_AT_MAX_ERROR = 0.45, 0.93
# A smaller relative difference is another rounding of the same values.
_MAX_ROUNDING_ERROR = 0.006
# In any other table, a cluster needs this many batches.
_MIN_BATCHES = 5
# The max coefficient of variation of a content within one mix.
_MAX_VARIATION = 0.035
# A bulk ingredient's median is at least this fraction of the largest median.
_MIN_BULK_FRACTION = 0.1
_MIN_LEVELS = 15
# Fewer compositions than this may be one designed series.
_MIN_LOG_SIZE = 30
# Noise is isotropic: its third singular value is at least this fraction of its first.
_MIN_ISOTROPY = 0.2
_MIN_DISTANCE_RATIO, _MAX_SAMPLE_SIZE = 2.0, 5000
_NEIGHBOUR_COUNT = 8
_GAP_WINDOW, _MIN_GAP = 4, 0.01

# The source and destination indices of a graph's edges.
type Edges = tuple[Integers, Integers]


def to_relative_scale(compositions: Floats) -> tuple[Floats, Mask]:
    """Return the contents on a log scale, where a difference is relative, and the bulk columns."""
    sizes = np.abs(compositions)
    medians = np.array([np.median(c[c > 0]) if (c > 0).any() else 1.0 for c in sizes.T])
    is_bulk = medians >= _MIN_BULK_FRACTION * medians.max()
    # Small doses are rounded more coarsely, so this offset about doubles their tolerance.
    offsets = np.where(is_bulk, 0.05, 1.0) * medians
    return np.sign(compositions) * np.log1p(sizes / offsets), is_bulk


def group_weighed_batches(compositions: Floats) -> Integers:
    """Return a group index for each row of the unique `compositions` [rows, ingredients]."""
    points, is_bulk = to_relative_scale(compositions)
    count, singletons, bulk = len(points), np.arange(len(points)), points[:, is_bulk]
    # A designed experiment reuses a few levels of each ingredient.
    level_count = max(len(np.unique(column)) for column in bulk.T)
    min_bulk_count = 3 if count < _MIN_LOG_SIZE else 2
    if is_bulk.sum() < min_bulk_count or level_count < min(_MIN_LEVELS, count / 2):
        return singletons
    nearest, neighbours = find_neighbours(points, points, _NEIGHBOUR_COUNT + 1, MAX_WEIGHING_ERROR)
    sources, ranks = np.nonzero(neighbours[:, 1:] < count)
    destinations, distances = neighbours[sources, ranks + 1], nearest[sources, ranks + 1]
    differences = bulk[sources] - bulk[destinations]
    # A moisture correction changes only the water and the sand.
    is_perturbed = (differences != 0).sum(1) >= 2
    is_close = is_perturbed & (distances <= TYPICAL_WEIGHING_ERROR)
    is_noise = is_close & (np.abs(differences).max(1, initial=0) > _MAX_ROUNDING_ERROR)

    def compute_linked_fraction(edge_mask: Mask) -> float:
        """Return the fraction of compositions with such an edge, or 0 if they form one series."""
        singular_values = np.linalg.svd(differences[edge_mask], compute_uv=False)[:3]
        is_series = not len(singular_values) or (
            count < _MIN_LOG_SIZE and singular_values[-1] < _MIN_ISOTROPY * singular_values[0]
        )
        return 0.0 if is_series else len(np.unique(sources[edge_mask])) / count

    has_large_errors = compute_linked_fraction(is_perturbed) >= _MIN_FRACTION_AT_MAX_ERROR
    has_errors = (
        has_large_errors or compute_linked_fraction(is_noise) >= _MIN_FRACTION_AT_TYPICAL_ERROR
    )
    is_log = has_errors and (_is_mostly_noise(bulk) or _is_clustered(points))
    is_edge = distances <= MAX_WEIGHING_ERROR if is_log and has_large_errors else is_close
    groups = label_components(count, (sources[is_edge], destinations[is_edge]))
    if not is_log:
        # The batches of one mix form a dense graph, whereas a series of mixes forms a path.
        sizes = np.bincount(groups)
        max_edge_counts = sizes * np.minimum(sizes - 1, _NEIGHBOUR_COUNT)
        edge_counts = np.bincount(groups[sources[is_edge]], minlength=len(sizes))
        is_dense = edge_counts >= 0.6 * max_edge_counts
        groups = np.where((is_dense & (sizes >= _MIN_BATCHES))[groups], groups, count + singletons)
    return _split_groups(bulk, groups, is_log)


def find_neighbours(
    points: Floats, queries: Floats, count: int, radius: float
) -> tuple[Floats, Integers]:
    """Return the Chebyshev distances and indices [queries, count] of the nearest `points`.

    If fewer are within `radius`, the remaining indices are `len(points)`.
    """
    tree, workers = KDTree(points), -1 if len(queries) > 5000 else 1
    return tree.query(queries, count, p=np.inf, distance_upper_bound=radius, workers=workers)


def label_components(node_count: int, *edges: Edges) -> Integers:
    """Return the index of each node's connected component in the undirected graph of `edges`."""
    sources, destinations = (np.concatenate(side) for side in zip(*edges, strict=True))
    weights = np.ones(len(sources), bool)
    graph = coo_array((weights, (sources, destinations)), (node_count, node_count))
    components: Integers = connected_components(graph, directed=False)[1].astype(np.int64)
    return components


def _is_mostly_noise(bulk: Floats) -> bool:
    """Whether a majority of contents vary only by noise, as when grades differ only in cement."""
    has_many_levels = np.array([len(np.unique(column)) >= _MIN_LEVELS for column in bulk.T])
    return bool(np.mean(has_many_levels & (bulk.std(0) < 0.7 * _MAX_VARIATION)) > 0.5)


def _is_clustered(points: Floats) -> bool:
    """Whether nearest neighbours are much closer than after permuting each column.

    The comparison is needed because in a long table of distinct mixes, each has close neighbours.
    """
    generator = np.random.default_rng(0)
    sample = generator.permutation(points)[:_MAX_SAMPLE_SIZE]
    observed, permuted = (
        np.median(find_neighbours(table, table[:500], 2, np.inf)[0][:, 1])
        for table in (sample, generator.permuted(sample, axis=0))
    )
    return bool(permuted > _MIN_DISTANCE_RATIO * observed)


def _split_groups(points: Floats, groups: Integers, is_log: bool) -> Integers:
    """Split groups at gaps along their principal axis, until each is within `_MAX_VARIATION`.

    A wide group with no gap is bisected in a batch log. Elsewhere it is a series of distinct mixes.
    """
    order = np.argsort(groups, kind="stable")
    clusters = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    stack, next_label = [rows for rows in clusters if len(rows) > 2], int(groups.max()) + 1
    while stack:
        rows = stack.pop()
        centered = points[rows] - points[rows].mean(0)
        projection = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1]
        is_wide = centered.std(0).max() > _MAX_VARIATION
        threshold = _find_gap(np.sort(projection))
        if threshold is None and is_wide and is_log:
            threshold = _find_min_variance_split(np.sort(projection))
        if threshold is not None:
            is_above = projection > threshold
            groups[rows[is_above]], next_label = next_label, next_label + 1
            stack += [half for half in (rows[is_above], rows[~is_above]) if len(half) > 2]
        elif is_wide:
            groups[rows], next_label = next_label + np.arange(len(rows)), next_label + len(rows)
    return groups


def _find_gap(sorted_values: Floats) -> float | None:
    """Return the start of the widest gap that exceeds the span of the windows on both sides."""
    window = _GAP_WINDOW
    if len(sorted_values) < 2 * (window + 1):
        return None
    gaps = np.diff(sorted_values)[window:-window]
    spans = sorted_values[window:] - sorted_values[:-window]
    gaps = gaps * (gaps > spans[: -window - 1] + spans[window + 1 :])
    return float(sorted_values[window + gaps.argmax()]) if gaps.max() > _MIN_GAP else None


def _find_min_variance_split(sorted_values: Floats) -> float:
    """Return the threshold that minimizes the within-group variance of values with mean 0."""
    counts = np.arange(1, len(sorted_values))
    scores = sorted_values.cumsum()[:-1] ** 2 / (counts * (len(sorted_values) - counts))
    return float(sorted_values[np.argmax(scores)])
