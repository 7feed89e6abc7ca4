"""The results of searches and of stacking, and their tables for reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Integers
from concrete_torch.kernels.layout import Architecture
from concrete_torch.networks.architectures import format_architecture
from concrete_torch.networks.stack import Networks
from concrete_torch.optimizers import Optimizer, Swarm, get_optimizer_name

# Tables for display, by name.
Tables = dict[str, pd.DataFrame]


class Convergence:
    """The best fitness in each generation of one or more consecutive searches.

    Args:
        search: What the individuals encode, such as "weights".
        optimizer: The optimiser.
        scale: The factor that converts fitness to the target's unit.

    Attributes:
        steps: The population size and the generation index of each recorded generation.
        best: The best fitness of each run, for each recorded generation.
    """

    def __init__(self, search: str, optimizer: Optimizer, scale: float = 1.0) -> None:
        self.search, self.optimizer, self.scale = search, get_optimizer_name(optimizer), scale
        self.steps: list[tuple[int, int]] = []
        self.best: list[Tensor] = []

    def add_generation(self, swarm: Swarm) -> None:
        """Record a generation.

        Args:
            swarm: The evaluated population.
        """
        self.steps.append((swarm.fitness.shape[1], swarm.generation))
        self.best.append(swarm.best_fitness)

    def compute_best_errors(self) -> Floats:
        """Average the best fitness over the runs.

        Returns:
            [generations], in the target's unit.
        """
        return torch.stack(self.best).mean((1, 2)).double().cpu().numpy() * self.scale

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the history.

        Returns:
            The columns `search`, `optimizer`, `population`, `generation` and `best`.
        """
        table = pd.DataFrame(self.steps, columns=["population", "generation"])
        table.insert(0, "search", self.search)
        table.insert(1, "optimizer", self.optimizer)
        return table.assign(best=self.compute_best_errors())


@dataclass(frozen=True)
class ArchitectureRanking:
    """The result of an architecture search.

    Attributes:
        architectures: Every architecture that was scored, the best first.
        fitness: The mean inner-fold RMSE of each, in the target's unit.
        fold_indices: [rows], the inner fold of each training row.
        predicted: [rows], the best architecture's prediction by the network that used the row's
            fold for early stopping and scoring.
    """

    architectures: list[Architecture]
    fitness: list[float]
    fold_indices: Integers
    predicted: Floats

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the ranking.

        Returns:
            The columns `rank`, `hidden units` and `fitness`.
        """
        names = list(map(format_architecture, self.architectures))
        ranks = range(1, len(names) + 1)
        return pd.DataFrame({"rank": ranks, "hidden units": names, "fitness": self.fitness})


class SearchReplay(NamedTuple):
    """Medians over one optimiser's repeated searches of exhaustively scored architectures.

    Attributes:
        optimizer: The optimiser's name.
        rank: The rank of the architecture that it selected, from 1.
        percent_above_best: That architecture's excess RMSE over the best one's.
        architectures_scored: The number of distinct architectures that it evaluated.
    """

    optimizer: str
    rank: float
    percent_above_best: float
    architectures_scored: float


class StackingResult(NamedTuple):
    """One base model's contribution to an ensemble.

    Attributes:
        name: The base model's name.
        weight: Its stacking weight.
        rmse: Its out-of-fold RMSE, in the target's unit.
    """

    name: str
    weight: float
    rmse: float


def build_replay_table(replays: Sequence[SearchReplay]) -> pd.DataFrame:
    """Tabulate replayed searches.

    Args:
        replays: The result for each optimiser.

    Returns:
        One row for each optimiser.
    """
    columns = ["optimizer", "median rank", "median % above the best", "median architectures scored"]
    return pd.DataFrame(replays, columns=columns)


def build_weight_table(networks: Networks, input_names: Sequence[str]) -> pd.DataFrame:
    """Tabulate every weight and bias, which apply to the scaled inputs and target.

    Args:
        networks: The networks.
        input_names: The name of each network input.

    Returns:
        The columns `network`, `layer`, `unit` (each numbered from 1), `from` and `weight`.
    """
    records = []
    for network_index in range(len(networks)):
        sources = list(input_names)
        for depth, layer in enumerate(networks.get_layers(network_index), 1):
            for unit, weights in enumerate(layer.tolist(), 1):
                records += [
                    (network_index + 1, depth, unit, source, weight)
                    for source, weight in zip([*sources, "bias"], weights, strict=True)
                ]
            sources = [f"unit {unit + 1}" for unit in range(len(layer))]
    return pd.DataFrame(records, columns=["network", "layer", "unit", "from", "weight"])
