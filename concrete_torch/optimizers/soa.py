"""Seagull optimisation algorithm (Dhiman and Kumar 2019), in the form of its MATLAB code."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class SeagullOptimization(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        initial_control: float = define_hyperparameter(2.0, 0, 10)  # fc, which falls to 0
        spiral_growth: float = define_hyperparameter(1.0, -5, 5)  # b in exp(b l) cos(2 pi l)

    params: Params

    def draw(self, random: RandomSource, generations: range) -> Draws:
        block_length = len(generations)
        elapsed = (self.schedule(generations) - 1) / self.space.iterations
        control = self.params.initial_control * (1 - elapsed)
        attraction = random.uniform(block_length, *self.shape).mul_(2).sub_(1).mul_(control)
        angle = random.uniform(block_length, *self.shape).mul_(control - 1).add_(1)
        radius = (angle * self.params.spiral_growth).exp_()
        return control, attraction, radius.mul_(angle.mul_(math.tau).cos_())

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        control, attraction, spiral = draws
        best = swarm.best_position
        distance = (best - swarm.positions).mul_(attraction).addcmul_(control, swarm.positions)
        return torch.addcmul(best, distance, spiral)
