"""Grey wolf optimiser (Mirjalili et al. 2014).

A `Swarm`'s memory is the `leader_count` best points ever evaluated, each followed by its fitness.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class GreyWolfOptimizer(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        leader_count: int = define_hyperparameter(3, 1, 100)
        initial_control: float = define_hyperparameter(2.0, 0)  # a, which falls to 0
        max_leader_factor: float = define_hyperparameter(2.0, 0)  # C is uniform up to this

    params: Params

    def first_memory(self, positions: Tensor, fitness: Tensor) -> Tensor:
        candidates = _append_fitness(positions, fitness)
        if self.space.population < self.params.leader_count:  # an individual then leads repeatedly
            candidates = candidates.repeat(1, self.params.leader_count, 1)
        return _select_leaders(candidates, self.params.leader_count)

    def draw(self, random: RandomSource, generations: range) -> Draws:
        runs, population, dimensions = self.shape
        shape = len(generations), runs, self.params.leader_count, population, dimensions
        elapsed = (self.schedule(generations) - 1) / self.space.iterations
        control = self.params.initial_control * (1 - elapsed)
        step_factor = random.uniform(*shape).mul_(2).sub_(1).mul_(control[..., None])
        return step_factor, random.uniform(*shape).mul_(self.params.max_leader_factor)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        step_factor, leader_factor = draws
        leaders = swarm.memory[:, :, None, :-1]
        distance = (leader_factor * leaders).sub_(swarm.positions[:, None]).abs_()
        return torch.addcmul(leaders, step_factor, distance, value=-1).mean(1)

    def remember(self, swarm: Swarm, positions: Tensor, fitness: Tensor) -> Tensor:
        candidates = torch.cat((swarm.memory, _append_fitness(positions, fitness)), 1)
        return _select_leaders(candidates, self.params.leader_count)


def _append_fitness(positions: Tensor, fitness: Tensor) -> Tensor:
    return torch.cat((positions, fitness[..., None]), 2)


def _select_leaders(candidates: Tensor, count: int) -> Tensor:
    """Select the `count` best. The sort is stable, so a tie does not replace a leader."""
    indices = candidates[..., -1].argsort(dim=1, stable=True)[:, :count]
    return candidates.take_along_dim(indices[..., None], 1)
