"""The interface between an algorithm and the search loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.randomness import RandomSource

# The papers' guard against division by zero. It is a normal number in float32 too.
EPSILON = 2.0**-52

# An unclipped search is still limited to this many box widths from the box, against overflow.
_MAX_EXCURSION = 1e6

Draws = tuple[Any, ...]


@dataclass(frozen=True)
class SearchSpace:
    """The box, budget and hyperparameters of one call to `minimize`.

    Attributes:
        lower: The lower bounds, [D].
        upper: The upper bounds, [D].
        runs: The number of independent searches.
        population: The number of individuals in each run.
        iterations: The number of iterations.
        nonnegative: Whether the caller guarantees that the objective is never below zero.
        params: An instance of the algorithm's `Params`, or None for the defaults.
        clip: Whether points are confined to the box.
    """

    lower: Tensor
    upper: Tensor
    runs: int
    population: int
    iterations: int
    nonnegative: bool = False
    params: "Algorithm.Params | None" = None
    clip: bool = True


class Swarm(NamedTuple):
    """The state of all runs after one generation. It is never modified, so a callback may store it.

    Attributes:
        generation: The generation's index. 0 is the evaluated initial population.
        positions: [runs, population, D].
        fitness: The objective's values, [runs, population].
        best_position: The best point evaluated so far, [runs, 1, D].
        best_fitness: That point's value, [runs, 1].
        memory: Any other state of the algorithm, such as velocities.
    """

    generation: int
    positions: Tensor
    fitness: Tensor
    best_position: Tensor
    best_fitness: Tensor
    memory: Tensor = torch.empty(0)


class Algorithm(ABC):
    """The base class of population optimisers.

    One generation is `propose`, then the loop's clipping and evaluation, `select` and `remember`.
    Those methods modify neither their arguments nor `self`, and take what varies with the
    generation from `draws`, so that one captured or compiled generation serves a whole search.

    A subclass declares its hyperparameters as a nested, frozen dataclass named `Params`.

    Args:
        space: The box, budget and hyperparameters.

    Attributes:
        params: The hyperparameters, as an instance of `Params`.
        width: The box's side lengths, [D].
        limits: The lower and upper bounds to which the loop clips.
        shape: (runs, population, D).
        start_is_an_iteration: Whether evaluating the initial population counts as an iteration.
        needs_box: Whether a weight search without an explicit `bound` clips its weights.
    """

    @dataclass(frozen=True)
    class Params:
        """The algorithm's hyperparameters. There are none by default."""

    start_is_an_iteration: ClassVar[bool] = True
    needs_box: ClassVar[bool] = True

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.params: Any = self.Params() if space.params is None else space.params
        self.width = space.upper - space.lower
        margin = self.width * (0 if space.clip else _MAX_EXCURSION)
        self.limits = space.lower - margin, space.upper + margin
        self.shape = (space.runs, space.population, len(space.lower))

    def start(self, random: RandomSource) -> Tensor:
        """Create the initial population. By default it is uniform in the box.

        Args:
            random: The seeded source of random numbers.

        Returns:
            Positions, [runs, population, D].
        """
        return torch.addcmul(self.space.lower, random.uniform(*self.shape), self.width)

    def draw(self, random: RandomSource, generations: range) -> Draws:
        """Draw a block of generations' random numbers, and compute what needs no swarm.

        Args:
            random: The seeded source of random numbers.
            generations: The indices of the block's generations.

        Returns:
            Tensors or lists whose first axis is `generations`.
        """
        return ()

    @abstractmethod
    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        """Compute the next generation's positions, before clipping.

        Args:
            swarm: The state after the previous generation.
            draws: This generation's slice of each result of `draw`.

        Returns:
            Positions, [runs, population, D].
        """

    def select(
        self, swarm: Swarm, positions: Tensor, fitness: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        """Choose the survivors. By default every proposal is accepted.

        Args:
            swarm: The state after the previous generation.
            positions: The clipped proposals, [runs, population, D].
            fitness: Their values, [runs, population].
            draws: This generation's slice of each result of `draw`.

        Returns:
            The survivors' positions and fitness, in the same shapes.
        """
        return positions, fitness

    def first_memory(self, positions: Tensor, fitness: Tensor) -> Tensor | None:
        """Create `Swarm.memory`, if the algorithm has state besides its population.

        Args:
            positions: The initial population, [runs, population, D].
            fitness: Its values, [runs, population].

        Returns:
            A tensor of any shape, or None.
        """
        return None

    def remember(self, swarm: Swarm, positions: Tensor, fitness: Tensor) -> Tensor | None:
        """Update `Swarm.memory`.

        Args:
            swarm: The state after the previous generation.
            positions: The clipped proposals, [runs, population, D].
            fitness: Their values, [runs, population].

        Returns:
            A tensor of the shape that `first_memory` returned, or None.
        """
        return None

    def schedule(self, generations: range) -> Tensor:
        """Convert generation indices to a tensor that broadcasts over a block of populations.

        Args:
            generations: The indices that `draw` received.

        Returns:
            [generations, 1, 1, 1].
        """
        lower = self.space.lower
        indices = torch.arange(
            generations.start, generations.stop, dtype=lower.dtype, device=lower.device
        )
        return indices.view(-1, 1, 1, 1)

    def _create_scalars(self, *values: float) -> tuple[Tensor, ...]:
        """Convert `values` to tensors, so that a fused kernel is not recompiled for each value."""
        return tuple(self.width.new_full((), value) for value in values)


class GreedyAlgorithm(Algorithm):
    """An `Algorithm` in which each individual keeps the better of its old and its new position.

    Args:
        space: The box, budget and hyperparameters.
    """

    def select(
        self, swarm: Swarm, positions: Tensor, fitness: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        pair = fitness.unsqueeze(2), swarm.fitness.unsqueeze(2)
        survivors = _select_improved(positions, swarm.positions, *pair)
        return survivors, _select_improved(fitness, swarm.fitness, fitness, swarm.fitness)


@fuse_elementwise
def _select_improved(new: Tensor, old: Tensor, new_fitness: Tensor, old_fitness: Tensor) -> Tensor:
    return new.where(new_fitness < old_fitness, old)
