"""Differential evolution (Storn and Price 1997), in its classic form DE/rand/1/bin."""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, GreedyAlgorithm, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class DifferentialEvolution(GreedyAlgorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        differential_weight: float = define_hyperparameter(0.5, 0, 2)  # F
        crossover_rate: float = define_hyperparameter(0.9, 0, 1)  # CR

    params: Params

    def draw(self, random: RandomSource, generations: range) -> Draws:
        runs, population, dimension_count = self.shape
        shape = len(generations), runs, population
        crossover_mask = random.uniform(*shape, dimension_count) < self.params.crossover_rate
        crossover_mask.scatter_(3, random.integers(dimension_count, *shape, 1), True)
        run_offsets = torch.arange(runs, device=random.device)[:, None] * population
        return crossover_mask, self._draw_partners(random, shape) + run_offsets

    def _draw_partners(self, random: RandomSource, shape: tuple[int, int, int]) -> Tensor:
        """Draw three other individuals for each one, all distinct if the population allows."""
        population = self.space.population
        excluded = [torch.arange(population, device=random.device).expand(shape)]
        for count in (1, 2, 3):
            # A rank among the remaining indices becomes an index by skipping each excluded one.
            partner = random.integers(max(1, population - count), *shape)
            for earlier in torch.stack(excluded).sort(0).values:
                partner += partner >= earlier
            excluded.append(partner % population)
        return torch.stack(excluded[1:], 1)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        crossover_mask, partners = draws
        base, minuend, subtrahend = torch.embedding(swarm.positions.flatten(0, 1), partners)
        mutants = base.add(minuend - subtrahend, alpha=self.params.differential_weight)
        return torch.where(crossover_mask, mutants, swarm.positions)
