"""Uniform random search: the baseline for the other optimisers."""

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, Swarm


class RandomSearch(Algorithm):
    def draw(self, random: RandomSource, generations: range) -> Draws:
        uniform = random.uniform(len(generations), *self.shape)
        return (torch.addcmul(self.space.lower, uniform, self.width),)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        return draws[0]
