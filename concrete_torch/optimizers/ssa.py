"""Salp swarm algorithm (Mirjalili et al. 2017), as in its inventors' code."""

import operator
from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.populations import ChainAverage
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class SalpSwarm(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        leader_fraction: float = define_hyperparameter(0.5, 0, 1)
        # The leaders' step is c1 = step_scale * exp(-(step_decay * t / T)^2).
        step_scale: float = define_hyperparameter(2.0, 0)
        step_decay: float = define_hyperparameter(4.0, 0)

    params: Params

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        self.leader_count = max(1, int(space.population * self.params.leader_fraction))
        self.average_chain = ChainAverage(space.population - self.leader_count, space.lower)

    def draw(self, random: RandomSource, generations: range) -> Draws:
        runs, _, dimension_count = self.shape
        iteration = self.schedule(generations) + 1
        decay = self.params.step_decay * iteration / self.space.iterations
        step_scale = self.params.step_scale * torch.exp(-(decay**2))
        uniform = random.uniform(len(generations), runs, self.leader_count, dimension_count)
        return (_compute_leader_steps(uniform, step_scale, self.space.lower, self.width),)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        return self.average_chain(_add(swarm.best_position, draws[0]), swarm.positions)


_add = fuse_elementwise(operator.add)


@fuse_elementwise
def _compute_leader_steps(uniform: Tensor, scale: Tensor, lower: Tensor, width: Tensor) -> Tensor:
    """One draw on [-1, 1) gives both a sign and an independent uniform magnitude."""
    signed = uniform * 2 - 1
    return (lower + signed.abs() * width) * scale.copysign(signed)
