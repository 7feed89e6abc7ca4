"""Real-coded genetic algorithm, with the roulette survival of Kandiri et al. 2021."""

import math
import operator
from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.errors import InputError
from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.populations import (
    add_at_,
    blend_pairs,
    gather_from_union,
    sample_indices,
    select_with_elite,
)
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter

ROULETTE_GUARD = 1e-12
# At a lower rate, the gaps between mutations could overflow int64.
_MIN_MUTATION_RATE = 1e-15


class GeneticAlgorithm(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        crossover_rate: float = define_hyperparameter(0.9, 0, 1)
        blend_overshoot: float = define_hyperparameter(0.25, 0)  # alpha in BLX-alpha crossover
        mutation_rate: float | None = define_hyperparameter(None, 0, 1)  # per gene; None is 1/D
        mutation_scale: float = define_hyperparameter(0.1, 0)  # as a fraction of the box
        elite_count: int = define_hyperparameter(1, 0)

    params: Params

    start_is_an_iteration = False

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        indices = torch.arange(2 * space.population, device=self.width.device)
        self.union_indices = indices.repeat(space.runs, 1)
        self.mutation_stds = (self.width * self.params.mutation_scale).repeat(space.population)
        self.crossover = self._create_scalars(
            self.params.crossover_rate, self.params.blend_overshoot
        )
        if self.params.elite_count > space.population:
            raise InputError(
                f"optimizer.elite_count must be at most the population, {space.population}; "
                f"got {self.params.elite_count}."
            )

    def draw(self, random: RandomSource, generations: range) -> Draws:
        runs, population, gene_count = self.shape
        block_length, pair_count = len(generations), (population + 1) // 2
        parent_draws = random.uniform(block_length, runs, 2 * pair_count)
        fractions = _compute_blend_fractions(
            random.uniform(block_length, runs, pair_count, 1),
            random.uniform(block_length, runs, pair_count, gene_count),
            *self.crossover,
        )
        survival_draws = random.exponential(block_length, runs, 2 * population)
        return parent_draws, fractions, *self._draw_mutations(random, block_length), survival_draws

    def _draw_mutations(self, random: RandomSource, block_length: int) -> tuple[Tensor, Tensor]:
        """Indices into each run's flattened offspring, and the noise to add there.

        Each gene mutates with probability p. Drawing the geometric gaps between mutations takes
        about p N D numbers, where a mask takes N D.
        """
        runs, population, gene_count = self.shape
        rate = 1 / gene_count if self.params.mutation_rate is None else self.params.mutation_rate
        mean_count = round(rate * population * gene_count)
        # The count's variance is below its mean, so it exceeds this with probability < 1e-12.
        shape = block_length, runs, mean_count + 8 * math.isqrt(mean_count) + 16
        gap_scale = -1 / math.log1p(-max(rate, _MIN_MUTATION_RATE)) if rate < 1 else 0.0
        indices = random.exponential(*shape).mul_(gap_scale).long().add_(1).cumsum_(-1).sub_(1)
        is_inside = indices < (population * gene_count if rate > 0 else 0)
        indices *= is_inside
        return indices, random.normal(*shape).mul_(self.mutation_stds.take(indices)).mul_(is_inside)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        parent_draws, fractions, mutation_indices, noise, _ = draws
        parent_indices = sample_indices(self._compute_weights(swarm.fitness), parent_draws)
        offspring = blend_pairs(swarm.positions, parent_indices, fractions)
        add_at_(offspring, mutation_indices, noise)
        return offspring

    def select(
        self, swarm: Swarm, positions: Tensor, fitness: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        union_fitness = gather_from_union(swarm.fitness, fitness, self.union_indices)
        # The smallest of exponential draw / weight are a roulette selection without replacement.
        sort_keys = _divide(draws[-1], self._compute_weights(union_fitness))
        indices = select_with_elite(
            sort_keys, union_fitness, self.space.population, self.params.elite_count
        )
        survivors = gather_from_union(swarm.positions, positions, indices)
        return survivors, gather_from_union(swarm.fitness, fitness, indices)

    def _compute_weights(self, fitness: Tensor) -> Tensor:
        """The roulette's weights: 1/F, or max F - F in a run that has a negative value."""
        if self.space.nonnegative:
            return _invert_fitness(fitness)
        max_fitness = fitness.nan_to_num(posinf=-math.inf).amax(1, keepdim=True)
        margin = (max_fitness - fitness).add_(ROULETTE_GUARD).clamp_(min=0)
        return margin.where(fitness.amin(1, keepdim=True) < 0, _invert_fitness(fitness))


_divide = fuse_elementwise(operator.truediv)


@fuse_elementwise
def _invert_fitness(fitness: Tensor) -> Tensor:
    return 1 / (fitness + ROULETTE_GUARD)


@fuse_elementwise
def _compute_blend_fractions(
    pair_draws: Tensor, gene_draws: Tensor, rate: Tensor, overshoot: Tensor
) -> Tensor:
    fractions = gene_draws * (1 + 2 * overshoot) - overshoot
    return fractions.where(pair_draws < rate, 0.0)
