"""Reptile search algorithm (Abualigah et al. 2022).

The inventors' manuscript and code disagree; docs/methods.md states which is followed where.
"""

from dataclasses import dataclass

from torch import Tensor

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.populations import average_coordinates, gather_random_coordinates
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import (
    EPSILON,
    Algorithm,
    Draws,
    GreedyAlgorithm,
    SearchSpace,
    Swarm,
)
from concrete_torch.optimizers.hyperparameters import define_hyperparameter

# The hyperparameters that `inventors_code=True` selects.
INVENTORS_CODE_PARAMS = {"beta": 0.005, "code_reduction": True}


class ReptileSearch(GreedyAlgorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        alpha: float = define_hyperparameter(0.1, 0)  # the offset of the percentage difference P
        beta: float = define_hyperparameter(0.1, 0)  # the step of the first quarter
        sense_scale: float = define_hyperparameter(2.0, 0)  # the evolutionary sense's start
        code_reduction: bool = False  # R as in the inventors' code, not their manuscript

    params: Params

    start_is_an_iteration = False

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        self.population, self.alpha, self.beta, self.epsilon = self._create_scalars(
            space.population, self.params.alpha, self.params.beta, EPSILON
        )

    def draw(self, random: RandomSource, generations: range) -> Draws:
        block_length = len(generations)
        direction = random.integers(3, block_length, self.space.runs, 1, 1) - 1
        remaining = 1 - self.schedule(generations) / self.space.iterations
        sense = self.params.sense_scale * direction * remaining
        quarters = [(4 * generation - 1) // self.space.iterations for generation in generations]
        return random.uniform(block_length, *self.shape), sense, quarters

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        # No quarter uses both random agents of the equations. For one draw u, the integer part of
        # N u selects that agent, and its fractional part is an independent uniform number.
        uniform, sense, quarter = draws
        positions, best = swarm.positions, swarm.best_position
        if quarter == 1:
            partners = gather_random_coordinates(positions, uniform)
            return _compute_belly_walk(partners, best, sense, uniform, self.population)
        operands = positions, average_coordinates(positions), best, self.width, self.alpha
        if quarter == 2:
            return _compute_hunting_coordination(*operands, uniform, self.population)
        return _approach_best(
            *operands,
            gather_random_coordinates(positions, uniform),
            uniform,
            self.population,
            self.beta if quarter == 0 else self.epsilon,
            code_reduction=self.params.code_reduction,
        )


def _compute_difference(
    x: Tensor, mean: Tensor, best: Tensor, width: Tensor, alpha: Tensor
) -> Tensor:
    """The paper's percentage difference P."""
    return alpha + (x - mean) / (best * width + EPSILON)


@fuse_elementwise
def _compute_belly_walk(
    partner: Tensor, best: Tensor, sense: Tensor, uniform: Tensor, population: Tensor
) -> Tensor:
    """The second quarter's "belly walking"."""
    return best * sense * partner * (uniform * population).frac()


@fuse_elementwise
def _compute_hunting_coordination(
    x: Tensor,
    mean: Tensor,
    best: Tensor,
    width: Tensor,
    alpha: Tensor,
    uniform: Tensor,
    population: Tensor,
) -> Tensor:
    """The third quarter's "hunting coordination"."""
    return best * _compute_difference(x, mean, best, width, alpha) * (uniform * population).frac()


@fuse_elementwise
def _approach_best(
    x: Tensor,
    mean: Tensor,
    best: Tensor,
    width: Tensor,
    alpha: Tensor,
    partner: Tensor,
    uniform: Tensor,
    population: Tensor,
    rate: Tensor,
    *,
    code_reduction: bool,
) -> Tensor:
    """The first quarter's "high walking" and the last one's "hunting cooperation"."""
    divisor = best + EPSILON
    reduction = best - partner / divisor if code_reduction else (best - partner) / divisor
    hunting = best * rate * _compute_difference(x, mean, best, width, alpha)
    return best - hunting - reduction * (uniform * population).frac()
