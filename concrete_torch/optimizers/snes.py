"""Separable natural evolution strategy (Schaul, Glasmachers and Schmidhuber 2011).

Each run adapts a Gaussian with a diagonal covariance. With z_k = (x_k - mean) / std, and
utilities u_k that depend on the rank of x_k alone:

    mean <- mean + mean_learning_rate * std * sum(u_k z_k)
    std <- std * exp(std_learning_rate / 2 * sum(u_k (z_k^2 - 1)))

`Swarm.memory` is [2, runs, 1, D]: the means, then the standard deviations.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.gaussian_update import update_separable_gaussian
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class SeparableNES(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        initial_std: float = define_hyperparameter(0.1, 1e-12, 1)  # as a fraction of the box
        mean_learning_rate: float = define_hyperparameter(1.0, 0)
        # None is (3 + ln D) / (5 sqrt D).
        std_learning_rate: float | None = define_hyperparameter(None, 0)
        mirrored: bool = True  # sample in pairs z and -z

    params: Params
    needs_box = False

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        runs, population, dimension_count = self.shape
        ranks = torch.arange(1, population + 1, dtype=self.width.dtype, device=self.width.device)
        weights = (math.log(population / 2 + 1) - ranks.log()).clamp(min=0)
        utilities = weights / weights.sum() - 1 / population
        std_rate = self.params.std_learning_rate
        if std_rate is None:
            std_rate = (3 + math.log(dimension_count)) / (5 * math.sqrt(dimension_count))
        self.rank_weights = torch.stack(
            (utilities * self.params.mean_learning_rate, utilities * (std_rate / 2))
        )
        initial = torch.stack((space.lower + self.width / 2, self.width * self.params.initial_std))
        self.initial_distribution = initial[:, None, None].repeat(1, runs, 1, 1)

    def start(self, random: RandomSource) -> Tensor:
        mean, std = self.initial_distribution
        return _scale_and_shift(self.draw(random, range(1))[0][0], std, mean)

    def first_memory(self, positions: Tensor, fitness: Tensor) -> Tensor:
        return self._update_distribution(self.initial_distribution, positions, fitness)

    def draw(self, random: RandomSource, generations: range) -> Draws:
        runs, population, dimension_count = self.shape
        if not self.params.mirrored:
            return (random.normal(len(generations), *self.shape),)
        normal = random.normal(len(generations), runs, (population + 1) // 2, dimension_count)
        return (torch.cat((normal, -normal[:, :, : population // 2]), 2),)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        return _scale_and_shift(draws[0], swarm.memory[1], swarm.memory[0])

    def remember(self, swarm: Swarm, positions: Tensor, fitness: Tensor) -> Tensor:
        return self._update_distribution(swarm.memory, positions, fitness)

    def _update_distribution(self, current: Tensor, positions: Tensor, fitness: Tensor) -> Tensor:
        return update_separable_gaussian(
            current, positions, fitness, self.rank_weights, *self.limits
        )


@fuse_elementwise
def _scale_and_shift(normal: Tensor, std: Tensor, mean: Tensor) -> Tensor:
    return normal * std + mean
