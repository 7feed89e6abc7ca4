"""The natural-gradient update of a Gaussian with a diagonal covariance, from ranked samples."""

import torch
from torch import Tensor

from concrete_torch.kernels.simd.gaussian_update import (
    emit_gaussian_update,
    finish_update,
    standardize_sample,
)
from concrete_torch.kernels.simd.launch import (
    CACHE_LINE_ELEMENTS,
    choose_lane_count,
    launch_kernel,
    supports_simd,
)

# The kernel ranks by counting, in quadratic time, so a larger population is sorted by torch.
_MAX_COUNTED_POPULATION = 2048


def update_separable_gaussian(
    distribution: Tensor,
    positions: Tensor,
    fitness: Tensor,
    rank_weights: Tensor,
    lower: Tensor,
    upper: Tensor,
) -> Tensor:
    """Compute mean + std * sum(a_k z_k) and std * exp(sum(b_k (z_k^2 - 1))), within a box.

    Args:
        distribution: The means, then the standard deviations, [2, runs, 1, D].
        positions: The samples x_k, [runs, population, D]. z_k is (x_k - mean) / std.
        fitness: Their values, [runs, population], none NaN. Equal ones are ranked by index.
        rank_weights: a and b for each rank, lowest fitness first, [2, population].
        lower: The box's lower bounds, [D].
        upper: The box's upper bounds, [D].

    Returns:
        The new `distribution`. The mean is in the box, and the std at most the box's width.

    Raises:
        ValueError: `distribution` does not match `positions`. The kernel checks no index.
    """
    runs, population, length = positions.shape
    if distribution.shape != (2, runs, 1, length):
        raise ValueError(
            f"distribution must be {[2, runs, 1, length]}; got {list(distribution.shape)}."
        )
    tensors = distribution, positions, fitness, rank_weights, lower, upper
    if population > _MAX_COUNTED_POPULATION or not supports_simd(*tensors):
        mean, std = distribution
        ranks = fitness.argsort(dim=1, stable=True).argsort(1)
        mean_weights, std_weights = rank_weights[:, ranks[:, None]]
        z = standardize_sample(positions, mean, std)
        sums = mean_weights @ z, std_weights @ (z * z - 1)
        return torch.stack(finish_update(mean, std, *sums, lower, upper))
    output = distribution.new_empty(distribution.shape)
    launch_kernel(
        emit_gaussian_update,
        (choose_lane_count(positions, length),),
        (*tensors, output, runs, population, length),
        item_count=runs,
        item_cost=population * (2 * population + 8 * length),
        scratch_size=3 * population + CACHE_LINE_ELEMENTS,
    )
    return output
