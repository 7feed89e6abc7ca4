"""Many short optimiser runs in one batch, each inside an adaptive box of the unit cube.

The best mixes lie where several constraints intersect, in narrow regions that are not aligned with
the axes. So after each round, a run's box is centred on its best point, and rotated and scaled to
the covariance of its elite points, as in CMA-ES.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.optimizers import minimize

POPULATION_SIZE = 16
_ITERATIONS_PER_ROUND = 6
_ELITE_FRACTION = 0.15
# The next covariance is the mean of the elite's and the previous one, with these weights.
_ELITE_WEIGHT, _PREVIOUS_WEIGHT = 4.5, 0.7
# Half the side of a box, as a fraction of each material's range.
_INITIAL_RADIUS, _MIN_RADIUS, _MAX_RADIUS = 0.12, 3e-4, 0.5

# Maps points [goals × runs × population, dimensions] to the repaired points and their fitness.
type FitnessFunction = Callable[[Floats], tuple[Floats, Floats]]


class TrustRegions(NamedTuple):
    """The box of each run: the points `centre + offset @ axes` with offsets in [−1, 1].

    Attributes:
        centres: [goals, runs, dimensions], the best point of each run.
        axes: [goals, runs, dimensions, dimensions].
        fitness: [goals, runs], at `centres`. Lower is better.
    """

    centres: Floats
    axes: Floats
    fitness: Floats


def create_regions(centres: Floats, fitness: Floats) -> TrustRegions:
    """Create an axis-aligned box around each of `centres` [goals, runs, dimensions]."""
    axes = np.tile(_INITIAL_RADIUS * np.eye(centres.shape[-1]), (*fitness.shape, 1, 1))
    return TrustRegions(centres, axes, fitness)


def select_best_regions(regions: TrustRegions, run_count: int) -> TrustRegions:
    """Keep the `run_count` runs with the lowest fitness for each goal."""
    indices = np.arange(len(regions.fitness))[:, None], regions.fitness.argsort(1)[:, :run_count]
    return TrustRegions(regions.centres[indices], regions.axes[indices], regions.fitness[indices])


def run_round(
    evaluate: FitnessFunction, regions: TrustRegions, optimizer: str, seed: int
) -> TrustRegions:
    """Run `optimizer` inside every box, and return the adapted boxes."""
    centres, axes = regions.centres[..., None, :], regions.axes
    batch_shape, dimension_count = regions.fitness.shape, centres.shape[-1]
    point_history, fitness_history = [centres], [regions.fitness[..., None]]

    def evaluate_offsets(offsets: Tensor) -> Tensor:
        points = centres + offsets.numpy().reshape(*batch_shape, -1, dimension_count) @ axes
        repaired_points, fitness = evaluate(points.reshape(-1, dimension_count))
        point_history.append(repaired_points.reshape(points.shape))
        fitness_history.append(fitness.reshape(points.shape[:-1]))
        return torch.from_numpy(fitness).view(offsets.shape[:2])

    upper = torch.ones(dimension_count, dtype=torch.float64)
    minimize(
        evaluate_offsets,
        -upper,
        upper,
        optimizer=optimizer,
        population=POPULATION_SIZE,
        iterations=_ITERATIONS_PER_ROUND,
        runs=regions.fitness.size,
        seed=seed,
    )
    points, fitness = np.concatenate(point_history, -2), np.concatenate(fitness_history, -1)
    elite_count = round(_ELITE_FRACTION * fitness.shape[-1])
    elite = np.take_along_axis(points, fitness.argsort(-1)[..., :elite_count, None], -2)
    # Measuring from the previous centre also stretches the box in the direction that it moved.
    steps = elite - centres
    covariance = 0.5 * (
        _ELITE_WEIGHT * steps.swapaxes(-1, -2) @ steps / elite_count
        + axes.swapaxes(-1, -2) @ axes * _PREVIOUS_WEIGHT
    )
    variances, directions = np.linalg.eigh(covariance)
    radii = np.sqrt(np.clip(variances, _MIN_RADIUS**2, _MAX_RADIUS**2))
    new_axes = radii[..., None] * directions.swapaxes(-1, -2)
    return TrustRegions(elite[..., 0, :], new_axes, fitness.min(-1))
