"""The Gaussian process's covariance function, between queries and its training points.

It is sum over terms t of variance[t] * correlation_t(d[t]), with d[t] summed over the inputs:

- two radial terms, d = sum of weight * (x - p)^2 and r = sqrt(d): the Matérn 3/2 correlation
  (1 + r) exp(-r), and exp(-r);
- product terms exp(-d), with d = sum of rate * g + mismatch_rate * min(g / MISMATCH_SCALE, 1),
  where g = |x - p| after `warp_towards_ranks`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.networks import pad_rows
from concrete_torch.kernels.simd import covariance as simd
from concrete_torch.kernels.simd.covariance import MISMATCH_SCALE, RADIAL_TERM_COUNT
from concrete_torch.kernels.simd.launch import get_lane_count, launch_kernel, supports_simd
from concrete_torch.runtime.devices import get_device_profile

__all__ = [
    "MISMATCH_SCALE",
    "RADIAL_TERM_COUNT",
    "CovarianceFunction",
    "compute_correlations_",
    "warp_towards_ranks",
]

_RANK_SMOOTHING = 0.1
# Bounds the kernel's scratch memory, which grows with the ages that share a composition.
_MAX_RUN_LENGTH = 12
# The costs of one tanh and of one pair of query and point, in multiply-adds.
_TANH_COST, _PAIR_COST = 40, 200


def warp_towards_ranks(X: Tensor, quantiles: Tensor) -> Tensor:
    """Average each input with its smoothed rank, which reduces skew.

    The rank is scaled so that uniformly distributed ranks have a standard deviation of 1.

    Args:
        X: The inputs, [rows, inputs].
        quantiles: The values among which each input is ranked, [inputs, quantiles].

    Returns:
        The warped inputs, [rows, inputs].

    Raises:
        ValueError: The numbers of inputs differ.
    """
    (row_count, input_count), quantile_count = X.shape, quantiles.shape[1]
    if len(quantiles) != input_count:
        raise ValueError(f"X has {input_count} inputs, and quantiles has {len(quantiles)}.")
    if supports_simd(X, quantiles):
        columns, lanes = pad_rows(X.T), get_lane_count(X)
        sums = torch.empty_like(columns)
        launch_kernel(
            simd.emit_tanh_sums,
            (1 / _RANK_SMOOTHING,),
            (columns, quantiles, sums, quantile_count, columns.shape[1]),
            item_count=columns.numel() // lanes,
            item_cost=lanes * quantile_count * _TANH_COST,
        )
        ranks = sums[:, :row_count].T
    else:
        ranks = (X[..., None] - quantiles).div_(_RANK_SMOOTHING).tanh_().sum(2)
    return X.add(ranks, alpha=3**0.5 / max(1, quantile_count)).div_(2)


def compute_correlations_(distances: Tensor) -> Tensor:
    """Convert each term's distances to correlations, in place.

    Args:
        distances: d for each term, [terms, ...], with the radial terms first.

    Returns:
        `distances`, which now holds the correlations.
    """
    distances[:RADIAL_TERM_COUNT].sqrt_()
    matern_factor = distances[0] + 1
    correlations = distances.neg_().exp_()
    correlations[0] *= matern_factor
    return correlations


def _stack_with_ranks(X: Tensor, quantiles: Tensor) -> Tensor:
    """Stack the raw and the warped inputs, as [inputs, 2, rows]."""
    return torch.stack((X.T, warp_towards_ranks(X, quantiles).T), 1)


def _find_runs(X: Tensor, max_length: int) -> tuple[Tensor, Tensor]:
    """The start and length of each run of equal rows, longest first and otherwise in order."""
    indices = torch.arange(len(X))
    is_start = pad((X[1:] != X[:-1]).any(1), (1, 0), value=True)
    offsets = indices - (indices * is_start).cummax(0).values
    starts = indices[offsets % max_length == 0]
    lengths, order = starts.diff(append=indices[-1:] + 1).sort(descending=True, stable=True)
    return starts[order], lengths


class _DistinctPoints(NamedTuple):
    """The distinct values that some of the inputs take among the training points."""

    values: Tensor  # [distinct, inputs, 2]: raw, and warped
    inverse_indices: Tensor  # [points]

    @classmethod
    def find(cls, points: Tensor, quantiles: Tensor) -> "_DistinctPoints":
        # The padding column lets `unique` take a tensor with no inputs.
        distinct, inverse_indices = pad(points, (1, 0)).unique(dim=0, return_inverse=True)
        values = _stack_with_ranks(distinct[:, 1:], quantiles).movedim(2, 0).contiguous()
        return cls(values, inverse_indices)


@dataclass(frozen=True)
class CovarianceFunction:
    """The covariance function for a fixed set of training points.

    The last input is the age, if there is one. Many points differ only in age, so distances are
    computed once for each distinct composition and each distinct age.

    Attributes:
        quantiles: As for `warp_towards_ranks`, [inputs, quantiles].
        factors: [inputs, 2 + 2 * product terms]: weights, rates, then mismatch rates.
        variances: Each term's variance, [terms].
        compositions: The points' distinct values in all inputs but the last.
        ages: The points' distinct values in the last input.
        point_order: The points' indices, sorted by composition, [points].
        composition_starts: Each composition's offset in `point_order`, [compositions + 1].
    """

    quantiles: Tensor  # [inputs, quantiles]
    factors: Tensor  # [inputs, 2 + 2 * product terms]: weights, rates, then mismatch rates
    variances: Tensor  # [terms]
    compositions: _DistinctPoints
    ages: _DistinctPoints
    point_order: Tensor  # [points], sorted by composition
    composition_starts: Tensor  # [compositions + 1], in `point_order`

    @classmethod
    def build(
        cls, points: Tensor, quantiles: Tensor, weights: Tensor, rates: Tensor, variances: Tensor
    ) -> "CovarianceFunction":
        """Precompute what depends only on the training points and the hyperparameters.

        Args:
            points: The training points, [points, inputs].
            quantiles: As for `warp_towards_ranks`, [inputs, quantiles].
            weights: The radial terms' weights, [2, inputs].
            rates: The product terms' rates, then their mismatch rates, [2, product terms, inputs].
            variances: Each term's variance, [2 + product terms].

        Returns:
            The covariance function.

        Raises:
            ValueError: The shapes do not agree.
        """
        factors = torch.cat((weights, rates[0], rates[1] / MISMATCH_SCALE)).T.contiguous()
        if factors.shape != (points.shape[1], 2 * len(variances) - RADIAL_TERM_COUNT):
            raise ValueError(
                f"points {list(points.shape)}, weights {list(weights.shape)}, rates "
                f"{list(rates.shape)} and variances {list(variances.shape)} do not agree."
            )
        compositions = _DistinctPoints.find(points[:, :-1], quantiles[:-1])
        ages = _DistinctPoints.find(points[:, -1:], quantiles[-1:])
        order = compositions.inverse_indices.argsort(stable=True)
        starts = pad(compositions.inverse_indices.bincount().cumsum(0), (1, 0))
        return cls(quantiles, factors, variances, compositions, ages, order, starts)

    def evaluate(self, X: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """Compute the covariance between queries and the training points.

        Args:
            X: The queries, [rows, inputs].
            coefficients: A vector [points] by which the covariance is multiplied, or None.

        Returns:
            The covariance, [rows, points], or its product with `coefficients`, [rows].

        Raises:
            ValueError: A shape does not match the training points.
        """
        shapes = X.shape[1:], self.point_order.shape if coefficients is None else coefficients.shape
        if shapes != (self.factors.shape[:1], self.point_order.shape):
            raise ValueError(f"X {list(X.shape)} or coefficients do not fit the training points.")
        floats = (self.factors, self.variances, *([] if coefficients is None else [coefficients]))
        if len(X) and supports_simd(X, self.ages.values, *floats):
            return self._evaluate_simd(X, floats, is_product=coefficients is not None)
        return self._evaluate_reference(_stack_with_ranks(X, self.quantiles), coefficients)

    def _evaluate_simd(self, X: Tensor, floats: tuple[Tensor, ...], is_product: bool) -> Tensor:
        """Consecutive rows that differ only in age share the distances of their composition."""
        width, point_count = simd.VECTORS_PER_ITEM * get_lane_count(X), len(self.point_order)
        starts, lengths = _find_runs(X[:, :-1], _MAX_RUN_LENGTH if is_product else 1)
        run_count, max_length = len(starts), int(lengths[0])
        starts, lengths = (
            pad(starts, (0, -run_count % width)),
            pad(lengths, (0, -run_count % width)),
        )
        positions, stride = torch.arange(max_length)[:, None], len(starts)
        is_queried = positions < lengths
        rows = starts + positions * is_queried

        def split_into_items(queries: Tensor) -> Tensor:
            return queries.unflatten(-1, (-1, width)).movedim(-2, 0)

        compositions = _stack_with_ranks(X[starts, :-1], self.quantiles[:-1])
        ages = _stack_with_ranks(X[:, -1:], self.quantiles[-1:])[:, :, rows].movedim(2, 0)
        output = X.new_zeros(max_length, stride) if is_product else X.new_empty(point_count, stride)
        launch_kernel(
            simd.emit_covariance,
            (len(self.variances),),
            (
                *(split_into_items(compositions), split_into_items(ages), lengths[::width]),
                *(self.compositions.values, self.ages.values, self.point_order),
                *(self.composition_starts, self.ages.inverse_indices, output),
                *(*self.compositions.values.shape[:2], *self.ages.values.shape[:2]),
                *(max_length, stride, *floats),
            ),
            item_count=stride // width,
            item_cost=width * point_count * _PAIR_COST * len(X) / run_count,
            scratch_size=width * len(self.variances) * (1 + len(self.ages.values) * max_length),
        )
        if not is_product:
            return output[:, :run_count].T
        return X.new_empty(len(X)).index_copy_(0, rows[is_queried], output[is_queried])

    def _evaluate_reference(self, queries: Tensor, coefficients: Tensor | None) -> Tensor:
        """Compute `evaluate` in torch, for `queries` [inputs, 2, rows]."""
        (input_count, _, row_count), point_count = queries.shape, len(self.point_order)
        elements_per_row = point_count * (2 * input_count + len(self.variances))
        max_elements = get_device_profile(queries.device).max_tile_elements
        chunk_rows = max(1, max_elements // elements_per_row)
        output = queries.new_empty((row_count, point_count) if coefficients is None else row_count)

        def compute_distances(chunk: Tensor, inputs: slice, points: _DistinctPoints) -> Tensor:
            raw, warped = (chunk[inputs] - points.values[..., None]).abs_().unbind(2)
            weights = self.factors[inputs, :RADIAL_TERM_COUNT].T
            rates, mismatch_rates = self.factors[inputs, RADIAL_TERM_COUNT:].T.tensor_split(2)
            products = rates @ warped + mismatch_rates @ warped.clamp(max=MISMATCH_SCALE)
            return torch.cat((weights @ raw.square(), products), 1)[points.inverse_indices]

        for chunk, target in zip(
            queries.split(chunk_rows, 2), output.split(chunk_rows), strict=True
        ):
            distances = compute_distances(chunk, slice(-1), self.compositions)
            distances += compute_distances(chunk, slice(-1, None), self.ages)
            correlations = compute_correlations_(distances.transpose(0, 1))
            covariance = torch.einsum("t,tpr->rp", self.variances, correlations)
            target.copy_(covariance if coefficients is None else covariance @ coefficients)
        return output
