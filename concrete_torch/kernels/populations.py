"""The optimisers' operations that are not elementwise. `positions` is [runs, population, D]."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.simd import populations as simd
from concrete_torch.kernels.simd.launch import (
    CACHE_LINE_ELEMENTS,
    choose_lane_count,
    launch_kernel,
    supports_simd,
)

# An individual's weight on the one k positions later is 2^-k, below float64's precision past this.
_CHAIN_BLOCK = 64
# The costs of copying one coordinate and of one step of scalar code, in multiply-adds.
_COPY_COST, _SCALAR_COST = 6, 30


@fuse_elementwise
def clamp_positions(positions: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Clip `positions` [runs, population, D] to the box from `lower` [D] to `upper` [D]."""
    return positions.clamp(lower, upper)


def update_best(
    positions: Tensor, values: Tensor, best_position: Tensor, best_fitness: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Update each run's best point with a new generation.

    Args:
        positions: [runs, population, D].
        values: The objective's values, [runs, population].
        best_position: The best point so far, [runs, 1, D].
        best_fitness: Its value, [runs, 1].

    Returns:
        The fitness, which is `values` with +inf for each non-finite value, and the new
        `best_position` and `best_fitness`.
    """
    if not supports_simd(positions, values, best_position, best_fitness):
        fitness = values.nan_to_num(math.inf, math.inf, math.inf)
        minimum, index = fitness.min(1, keepdim=True)
        is_improved = (minimum < best_fitness).unsqueeze(2)
        position = _gather_rows_reference(positions, index).where(is_improved, best_position)
        return fitness, position, torch.minimum(minimum, best_fitness)
    runs, population, length = positions.shape
    fitness, position = values.new_empty(runs, population), values.new_empty(runs, 1, length)
    minimum = values.new_empty(runs, 1)
    inputs = positions, values, best_position, best_fitness
    launch_kernel(
        simd.emit_best_update,
        (choose_lane_count(positions, length),),
        (*inputs, fitness, position, minimum, population, length),
        item_count=runs,
        item_cost=population * _SCALAR_COST,
    )
    return fitness, position, minimum


def average_coordinates(positions: Tensor) -> Tensor:
    """Compute each individual's mean coordinate.

    Args:
        positions: [runs, population, D].

    Returns:
        [runs, population, 1].
    """
    if not supports_simd(positions):
        return positions.mean(2, keepdim=True)
    (runs, population, length), means = (
        positions.shape,
        positions.new_empty(*positions.shape[:2], 1),
    )
    arguments = positions, means, length
    launch_kernel(simd.emit_row_mean, (), arguments, runs * population, length * _COPY_COST)
    return means


def add_at_(positions: Tensor, indices: Tensor, values: Tensor) -> None:
    """Add values to individual coordinates, in place.

    Args:
        positions: [runs, population, D], contiguous.
        indices: Indices into each run's flattened positions, [runs, count]. They may repeat.
        values: The values to add, [runs, count].
    """
    genes = positions.view(len(positions), -1)
    if not supports_simd(genes, values):
        genes.scatter_add_(1, indices, values)
        return
    arguments = genes, indices, values, genes.shape[1], values.shape[1]
    launch_kernel(simd.emit_scatter_add, (), arguments, len(genes), values.shape[1] * _SCALAR_COST)


class ChainAverage:
    """SSA's follower update, x'[i] = (x[i] + x'[i - 1]) / 2.

    Args:
        follower_count: The number of individuals after the leaders.
        like: A tensor with the positions' device and float type.
    """

    def __init__(self, follower_count: int, like: Tensor) -> None:
        # x'[k] is 2^-(k + 1) of the last leader, plus 2^-(k - q + 1) of each x[q] with q <= k.
        index = torch.arange(
            min(follower_count, _CHAIN_BLOCK), dtype=like.dtype, device=like.device
        )
        self._leader_weights = 0.5 ** (index[:, None] + 1)
        self._follower_weights = (0.5 ** ((index[:, None] - index).abs() + 1)).tril()

    def __call__(self, leaders: Tensor, positions: Tensor) -> Tensor:
        """Move the followers.

        Args:
            leaders: The leaders' new positions, [runs, leaders, D].
            positions: All previous positions, [runs, population, D].

        Returns:
            `leaders`, then the followers' new positions, [runs, population, D].
        """
        (runs, population, length), leader_count = positions.shape, leaders.shape[1]
        if supports_simd(leaders, positions):
            output = positions.new_empty(positions.shape)
            launch_kernel(
                simd.emit_chain_average,
                (choose_lane_count(positions, length),),
                (leaders, positions, output, leader_count, population, length),
                item_count=runs,
                item_cost=population * length * _COPY_COST,
            )
            return output
        followers, previous = positions[:, leader_count:], leaders[:, -1:]
        if (count := population - leader_count) <= _CHAIN_BLOCK:
            averages = torch.bmm(self._follower_weights.expand(runs, -1, -1), followers)
            return torch.cat((leaders, averages.addcmul_(self._leader_weights, previous)), 1)
        padded = pad(followers, (0, 0, 0, -count % _CHAIN_BLOCK))
        blocks = self._follower_weights @ padded.reshape(runs, -1, _CHAIN_BLOCK, length)
        previous = torch.cat((previous[:, None], blocks[:, :-1, -1:]), 1)
        averages = blocks.addcmul_(self._leader_weights, previous).flatten(1, 2)[:, :count]
        return torch.cat((leaders, averages), 1)


def sample_indices(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Sample indices with replacement, by inverting the cumulative distribution.

    Args:
        weights: Proportional to each index's probability, [runs, count].
        uniforms: Uniform draws from [0, 1), [runs, samples].

    Returns:
        The indices, [runs, samples].
    """
    if not supports_simd(weights, uniforms):
        # A GPU sums in no fixed order; in float64 that cannot change an index.
        cumulative = weights.cumsum(1, dtype=torch.float64)
        return torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
    (runs, weight_count), sample_count = weights.shape, uniforms.shape[1]
    cumulative = weights.new_empty(weights.shape, dtype=torch.float64)
    indices = uniforms.new_empty(uniforms.shape, dtype=torch.int64)
    launch_kernel(
        simd.emit_weighted_sampling,
        (),
        (weights, uniforms, cumulative, indices, weight_count, sample_count),
        item_count=runs,
        item_cost=sample_count * weight_count.bit_length() * _SCALAR_COST,
    )
    return indices


def blend_pairs(positions: Tensor, parent_indices: Tensor, fractions: Tensor) -> Tensor:
    """Apply blend crossover: parents a and b give a + f (b - a) and b + f (a - b).

    Args:
        positions: [runs, population, D].
        parent_indices: Every a, then every b, [runs, 2 * pairs], where pairs is ceil(population /
            2).
        fractions: f, [runs, pairs, D].

    Returns:
        Each pair's first offspring, then each pair's second, truncated to [runs, population, D].
    """
    runs, population, length = positions.shape
    if not supports_simd(positions, fractions):
        parents = _gather_rows_reference(positions, parent_indices).view(runs, 2, -1, length)
        offspring = parents.lerp(parents.flip(1), fractions[:, None]).flatten(1, 2)
        return offspring[:, :population].contiguous()
    output = positions.new_empty(positions.shape)
    launch_kernel(
        simd.emit_pair_blend,
        (choose_lane_count(positions, length),),
        (positions, parent_indices, fractions, output, population, length),
        item_count=runs * fractions.shape[1],
        item_cost=2 * length * _COPY_COST,
    )
    return output


def select_with_elite(keys: Tensor, fitness: Tensor, count: int, elite_count: int = 1) -> Tensor:
    """Select the individuals of lowest fitness, and then those with the smallest keys.

    Args:
        keys: The sort keys, [runs, individuals].
        fitness: [runs, individuals].
        count: The total number to select.
        elite_count: The number to select by `fitness`.

    Returns:
        Their indices in ascending order, [runs, count].
    """
    if elite_count != 1 or not supports_simd(keys, fitness):
        keys = keys.scatter(1, fitness.argsort(dim=1, stable=True)[:, :elite_count], -math.inf)
        return keys.topk(count, 1, largest=False, sorted=False).indices.sort(1).values
    runs, key_count = keys.shape
    indices = keys.new_empty(runs, count, dtype=torch.int64)
    launch_kernel(
        simd.emit_smallest_selection,
        (),
        (keys, fitness, indices, key_count, count),
        item_count=runs,
        item_cost=key_count * 4 * _SCALAR_COST,
        scratch_size=key_count + CACHE_LINE_ELEMENTS,
    )
    return indices


def gather_from_union(first: Tensor, second: Tensor, indices: Tensor) -> Tensor:
    """Index the concatenation of two populations along axis 1.

    Args:
        first: Positions [runs, population, D], or fitness [runs, population].
        second: The same shape as `first`.
        indices: [runs, count], each below 2 * population.

    Returns:
        [runs, count, D] or [runs, count].
    """
    _, population, *lengths = first.shape
    if not supports_simd(first, second):
        union = torch.cat((first, second), 1)
        return _gather_rows_reference(union, indices) if lengths else union.gather(1, indices)
    output, length = first.new_empty(*indices.shape, *lengths), math.prod(lengths)
    launch_kernel(
        simd.emit_row_gather,
        (choose_lane_count(first, length),),
        (first, second, indices, output, population, indices.shape[1], length),
        item_count=indices.numel(),
        item_cost=length * _COPY_COST,
    )
    return output


def gather_random_coordinates(positions: Tensor, uniforms: Tensor) -> Tensor:
    """Replace each coordinate with the same coordinate of a random individual.

    Args:
        positions: [runs, population, D].
        uniforms: Uniform draws from [0, 1), in the same shape.

    Returns:
        output[r, i, j] = positions[r, floor(population * uniforms[r, i, j]), j].
    """
    runs, population, length = positions.shape
    if not supports_simd(positions, uniforms):
        return positions.gather(1, (uniforms * population).long())
    output = positions.new_empty(positions.shape)
    launch_kernel(
        simd.emit_coordinate_gather,
        (choose_lane_count(positions, length),),
        (positions, uniforms, output, population, length),
        item_count=runs * population,
        item_cost=length * _SCALAR_COST,
    )
    return output


def _gather_rows_reference(positions: Tensor, indices: Tensor) -> Tensor:
    return positions.gather(1, indices[..., None].expand(-1, -1, positions.shape[2]))
