"""The applicability domain: the training rows, and the distance of a new row from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from concrete_torch.models.fitting.row_limits import RowLimits

# The distance threshold is this quantile of the compositions' out-of-fold distances.
IN_DOMAIN_FRACTION = 0.95
# The distance that is added for exceeding an input's training range by the width of that range.
DISTANCE_PER_RANGE = 10.0
# A smaller excess, as a fraction of the range, is attributed to rounding in a unit conversion.
RANGE_TOLERANCE = 1e-3
# The cap on the excess, which would otherwise be unbounded for an input that was constant.
_MAX_RANGE_EXCESS = 3.0
# Added to each variance before whitening, so that rounding noise does not count as distance.
_VARIANCE_FLOOR = 0.05
_DISTANCE_CHUNK_ELEMENTS = 2**19
_ROW_CHUNK_SIZE = 5000
# The sample of a large table takes this many rows of every mix before it takes more of any.
_ROWS_PER_MIX_BLOCK = 12
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class ReplicateMeans(NamedTuple):
    """The training rows with replicate tests averaged, in float32.

    Attributes:
        inputs: [distinct rows, inputs], in lexicographic order.
        targets: [distinct rows], the mean result of each.
    """

    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Domain:
    """The region of input space that a model was trained on.

    Distances are Euclidean on whitened features, without the age. A combination that breaks the
    table's correlations, such as little water with no admixture, is therefore distant even if
    each value is typical. The `rows` axis is every training row, or a sample of a large table.

    Attributes:
        whitening: [features, axes], the whitening projection. Excluded features have zero rows.
        whitened_compositions: [compositions, axes], the distinct compositions after projection.
        training_inputs: [rows, inputs], in the model's units, with missing values imputed.
        training_targets: [rows], the measured results.
        composition_indices: [rows], each row's index in `whitened_compositions`.
        mix_indices: [rows], each row's mix. Nearly identical compositions are one mix.
        out_of_fold_errors: [rows], predicted minus measured on the transformed scale. None for a
            model file in format 1.
        input_min: [inputs], the minimum over all training rows.
        input_max: [inputs], the maximum over all training rows.
        distance_threshold: The nearest-neighbour distance above which a row is outside the domain.
        max_range_excess: The cap on `compute_range_excess`, or None for no cap.
        imputation_distance: The distance that each missing required input adds. At 0, missing
            values do not put a row outside the domain.
        replicate_inputs: [distinct rows, inputs], the distinct rows of inputs, in float32.
        replicate_mean_targets: [distinct rows], the mean result of each, in float32.
        has_all_replicates: Whether those two cover every training row, instead of only the sample.
    """

    whitening: Tensor
    whitened_compositions: Tensor
    training_inputs: Tensor
    training_targets: Tensor
    composition_indices: Tensor
    mix_indices: Tensor
    out_of_fold_errors: Tensor | None
    input_min: Tensor
    input_max: Tensor
    distance_threshold: float
    max_range_excess: float | None
    imputation_distance: float
    replicate_inputs: Tensor
    replicate_mean_targets: Tensor
    has_all_replicates: bool

    @property
    def composition_inputs(self) -> Tensor:
        """[compositions, inputs]: the first training row of each distinct composition."""
        first_rows = np.unique(self.composition_indices.numpy(), return_index=True)[1]
        return self.training_inputs[torch.from_numpy(first_rows)]

    def compute_neighbour_distance(self, features: Tensor) -> Tensor:
        """Compute the distance to the nearest training composition.

        Args:
            features: [rows, features], from the model's encoder.

        Returns:
            [rows], the whitened distances.
        """
        return _compute_min_distance(features @ self.whitening, self.whitened_compositions)

    def compute_range_excess(self, values: Tensor) -> Tensor:
        """Compute the largest amount by which an input exceeds its training range.

        Args:
            values: [rows, inputs], with no missing value.

        Returns:
            [rows], in widths of that range. It is 0 if every input is in range.
        """
        return _compute_range_excess(values, self.input_min, self.input_max, self.max_range_excess)

    def compute_domain_distance(self, values: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Compute `neighbour distance + DISTANCE_PER_RANGE * range excess`.

        Args:
            values: [rows, inputs], with no missing value.
            features: [rows, features], the encoding of `values`.

        Returns:
            The domain distances, and whether each row is outside the domain. Each is [rows].
        """
        distances = self.compute_neighbour_distance(features)
        excess = self.compute_range_excess(values)
        is_outside = (distances > self.distance_threshold) | (excess > 0)
        return distances + DISTANCE_PER_RANGE * excess, is_outside


def find_nearest_neighbours(
    points: Tensor, references: Tensor, count: int = 1
) -> tuple[Tensor, Tensor]:
    """Find each point's nearest references, by Euclidean distance.

    Args:
        points: [points, axes].
        references: [references, axes].
        count: The number of neighbours, which is capped at the number of references.

    Returns:
        The distances in ascending order, and the references' indices. Each is [points, count].
    """
    squared_norms = references.square().sum(1)
    # Preallocated, since small allocations between the large temporaries would fragment the heap.
    indices = points.new_empty(len(points), min(count, len(references)), dtype=torch.long)
    chunk_size = max(1, _DISTANCE_CHUNK_ELEMENTS // len(references))
    for chunk, output in zip(points.split(chunk_size), indices.split(chunk_size), strict=True):
        # The squared distance, minus the point's squared norm, which does not affect the order.
        sort_keys = torch.addmm(squared_norms, chunk, references.T, alpha=-2)
        output.copy_(sort_keys.topk(output.shape[1], largest=False).indices)
    # Recomputed from differences, since the matrix product loses precision on short distances.
    distances: Tensor = torch.linalg.vector_norm(points.unsqueeze(1) - references[indices], dim=2)
    return distances, indices


def fit_domain(
    values: Tensor,
    features: Tensor,
    targets: Tensor,
    errors: Tensor,
    mix_indices: Tensor,
    fold_indices: Tensor,
    age_feature_index: int | None,
    *,
    feature_count: int | None = None,
    replicate_means: ReplicateMeans | None = None,
    max_reference_rows: int = RowLimits.max_reference_rows,
) -> tuple[Domain, Tensor]:
    """Fit the domain of a model's training rows.

    Args:
        values: [rows, inputs], with no missing value.
        features: [rows, features], the encoding of `values`.
        targets: [rows], the measured results.
        errors: [rows], the out-of-fold errors on the transformed scale.
        mix_indices: [rows], each row's mix.
        fold_indices: [rows], each row's fold.
        age_feature_index: The feature to exclude from distances, or None.
        feature_count: Distances use only this many leading features. None uses all.
        replicate_means: The result of `compute_replicate_means`, if it is already available.
        max_reference_rows: The maximum number of rows that the domain stores.

    Returns:
        The domain, and [rows], each row's domain distance from the rows of the other folds.
    """
    included = [k for k in range(feature_count or features.shape[1]) if k != age_feature_index]
    # With no feature but the age, the selection is one zero column, and every distance is 0.
    identity = torch.eye(features.shape[1], dtype=features.dtype)
    selection = identity[:, included or [0]] * bool(included)
    sample = sample_reference_rows(mix_indices, max_reference_rows)
    compositions, composition_indices = (features[sample] @ selection).unique(
        dim=0, return_inverse=True
    )
    centred = compositions - compositions.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(compositions))
    whitening = axes / (variances.clamp(min=0) + _VARIANCE_FLOOR).sqrt() @ axes.T
    projection = selection @ whitening

    distances, excess = torch.zeros_like(targets), torch.zeros_like(targets)
    # Rows are processed in chunks, to avoid copying a large table.
    for fold_index in fold_indices.unique():
        is_in_fold = fold_indices == fold_index
        references = features[sample[~is_in_fold[sample]]] @ projection
        training_chunks = (~is_in_fold).nonzero()[:, 0].split(_ROW_CHUNK_SIZE)
        extremes = [bound for rows in training_chunks for bound in values[rows].aminmax(dim=0)]
        lower, upper = torch.stack(extremes).aminmax(dim=0)
        for rows in is_in_fold.nonzero()[:, 0].split(_ROW_CHUNK_SIZE):
            distances[rows] = _compute_min_distance(features[rows] @ projection, references)
            excess[rows] = _compute_range_excess(values[rows], lower, upper, _MAX_RANGE_EXCESS)
    composition_distances = compositions.new_zeros(len(compositions)).scatter_reduce_(
        0, composition_indices, distances[sample], "amax"
    )

    replicate_means = replicate_means or compute_replicate_means(values, targets)
    domain = Domain(
        whitening=projection,
        whitened_compositions=compositions @ whitening,
        training_inputs=values[sample],
        training_targets=targets[sample],
        composition_indices=composition_indices,
        mix_indices=mix_indices[sample],
        out_of_fold_errors=errors[sample],
        input_min=values.amin(0),
        input_max=values.amax(0),
        distance_threshold=max(1e-6, composition_distances.quantile(IN_DOMAIN_FRACTION).item()),
        max_range_excess=_MAX_RANGE_EXCESS,
        imputation_distance=DISTANCE_PER_RANGE / 2,
        replicate_inputs=replicate_means.inputs,
        replicate_mean_targets=replicate_means.targets,
        has_all_replicates=True,
    )
    return domain, distances + DISTANCE_PER_RANGE * excess


def compute_replicate_means(values: Tensor, targets: Tensor) -> ReplicateMeans:
    """Average the results of the rows whose inputs are equal in float32.

    Args:
        values: [rows, inputs].
        targets: [rows].

    Returns:
        The distinct rows and their mean results.
    """
    columns = values.numpy().T.astype(np.float32, order="C")
    order, is_group_start = np.lexsort(columns[::-1]), np.arange(len(values)) == 0
    for column in columns:
        is_group_start[1:] |= np.diff(column[order]) != 0
    starts = np.flatnonzero(is_group_start)
    means = np.add.reduceat(targets.numpy()[order], starts) / np.diff(starts, append=len(order))
    inputs = np.ascontiguousarray(columns.T[order[starts]])
    return ReplicateMeans(torch.from_numpy(inputs), torch.from_numpy(means.astype(np.float32)))


def _compute_min_distance(points: Tensor, references: Tensor) -> Tensor:
    return find_nearest_neighbours(points, references)[0][:, 0]


def _compute_range_excess(
    values: Tensor, lower: Tensor, upper: Tensor, max_excess: float | None
) -> Tensor:
    width = torch.maximum(upper - lower, 0.1 * upper.abs()).clamp(min=1e-12)
    excess = torch.maximum(lower - values, values - upper) / width
    return (excess.amax(1) - RANGE_TOLERANCE).clamp(min=0, max=max_excess)


def sample_reference_rows(mix_indices: Tensor, max_rows: int) -> Tensor:
    """Return up to `max_rows` sorted row indices: quasi-random mixes, with all their ages."""
    mixes = mix_indices.numpy()
    rank_in_mix = pd.Series(mixes).groupby(mixes).cumcount().to_numpy()
    order = np.lexsort((mixes * _GOLDEN_RATIO % 1, rank_in_mix // _ROWS_PER_MIX_BLOCK))
    return torch.from_numpy(np.sort(order[:max_rows]))
