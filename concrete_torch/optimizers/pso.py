"""Particle swarm optimisation (Kennedy and Eberhart 1995), with Clerc's constriction constants.

A `Swarm`'s positions are the particles' personal bests. Its memory holds their current
positions and velocities.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, GreedyAlgorithm, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class ParticleSwarm(GreedyAlgorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        inertia: float = define_hyperparameter(0.7298, 0)
        cognitive_acceleration: float = define_hyperparameter(1.49618, 0)
        social_acceleration: float = define_hyperparameter(1.49618, 0)

    params: Params

    def first_memory(self, positions: Tensor, fitness: Tensor) -> Tensor:
        return torch.stack((positions, torch.zeros_like(positions)))

    def draw(self, random: RandomSource, generations: range) -> Draws:
        factors = random.uniform(len(generations), 2, *self.shape)
        factors[:, 0] *= self.params.cognitive_acceleration
        factors[:, 1] *= self.params.social_acceleration
        return (factors,)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        (current, velocity), (cognitive, social) = swarm.memory, draws[0]
        moved = current.add(velocity, alpha=self.params.inertia)
        moved.addcmul_(cognitive, swarm.positions - current)
        return moved.addcmul_(social, swarm.best_position - current)

    def remember(self, swarm: Swarm, positions: Tensor, fitness: Tensor) -> Tensor:
        """The velocity is the step that was taken, so a bound absorbs any excess."""
        return torch.stack((positions, positions - swarm.memory[0]))
