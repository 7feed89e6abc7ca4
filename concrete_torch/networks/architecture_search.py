"""Architecture search (Kandiri et al. 2021): individuals encode layers, scored by k-fold LM."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import batched, product
from time import monotonic

import torch
from torch import Tensor

from concrete_torch.errors import InputError
from concrete_torch.kernels.layout import Architecture
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.networks.lm import fit_lm
from concrete_torch.networks.stack import Networks, as_training_data
from concrete_torch.optimizers import Algorithm, Optimizer, Swarm, minimize
from concrete_torch.optimizers.hyperparameters import OptimizerParams, create_params
from concrete_torch.optimizers.loop import compute_deadline
from concrete_torch.runtime.devices import DeviceLike, TensorLike
from concrete_torch.runtime.seeds import derive_seed

EXHAUSTIVE = "exhaustive"
MAX_LAYERS = 3
MAX_UNITS = 16

# Candidates go to the solver in batches, to bound its row masks and to report progress.
_MAX_MASK_ELEMENTS = 2**24
_MAX_BATCH_CANDIDATES = 128


def list_architectures(layers: int = MAX_LAYERS, units: int = MAX_UNITS) -> list[Architecture]:
    """List every architecture of a search space.

    Args:
        layers: The maximum number of hidden layers.
        units: The maximum width of a layer.

    Returns:
        The architectures, ordered by depth and then by their widths.
    """
    widths = range(1, units + 1)
    return [hidden for depth in range(1, layers + 1) for hidden in product(widths, repeat=depth)]


def decode_genomes(genomes: Tensor, units: int = MAX_UNITS) -> list[Architecture]:
    """Convert the optimiser's positions to architectures.

    Args:
        genomes: [individuals, 2 * layers] in [0, 1]: each layer's on/off gene, then each layer's
            width gene. The layer with the largest on/off gene is always present.
        units: The maximum width of a layer.

    Returns:
        Each individual's hidden widths.
    """
    switches, sizes = genomes.chunk(2, dim=1)
    is_present = (switches >= 0.5).scatter_(1, switches.argmax(1, keepdim=True), True)
    widths = (sizes * units).long().clamp_(max=units - 1).add_(1) * is_present
    return [tuple(filter(None, row)) for row in widths.tolist()]


@dataclass(frozen=True)
class TrainedArchitecture:
    """An architecture after k-fold training.

    Attributes:
        fitness: The mean of the folds' validation RMSEs.
        networks: One for each fold. Fold k is network k's validation set.
    """

    fitness: float  # the mean of the folds' RMSEs
    networks: Networks  # network k stopped on, and was scored on, fold k


class CandidatePool:
    """A cache of the architectures trained on one table, which several searches can use.

    Args:
        X: The inputs, [rows, inputs].
        y: The targets, [rows].
        folds: The number of random folds, or each row's fold index, [rows].
        activation: The hidden units: "tanh" or "logistic".
        epochs: As for `fit_lm`.
        seed: Determines the folds, the row samples and the initial weights.
        max_failures: As for `fit_lm`.
        max_rows: On a table with more rows, candidates train on an equal sample of every fold.
        max_final_rows: The same limit for `train_on_all_rows`.
        device: By default that of `X`.
        dtype: The float type. By default that of `X`.

    Attributes:
        candidates: Every architecture that `compute_fitness` has trained.
        batch_callbacks: Callbacks that receive each newly trained batch of `candidates`.

    Raises:
        InputError: `folds` or the shape of `X` or `y` is invalid.
    """

    def __init__(
        self,
        X: TensorLike,
        y: TensorLike,
        folds: TensorLike = 5,
        activation: str = "tanh",
        epochs: int = 1000,
        seed: int = 0,
        *,
        max_failures: int = 6,
        max_rows: int | None = None,
        max_final_rows: int | None = None,
        device: DeviceLike = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.inputs, self.targets = as_training_data(X, y, device, dtype)
        self.activation, self.epochs, self.seed = activation, epochs, seed
        self.max_failures = max_failures
        row_count = len(self.targets)
        random = RandomSource(derive_seed(seed, "folds"), torch.device("cpu"), torch.float32)
        shuffled = torch.randperm(row_count, generator=random.generator).to(self.inputs.device)
        if isinstance(folds, int):
            folds = shuffled % max(1, folds)
        fold_indices = torch.as_tensor(folds, device=self.inputs.device)
        self.fold_masks = fold_indices == fold_indices.unique()[:, None]
        if fold_indices.shape != (row_count,) or len(self.fold_masks) < 2:
            raise InputError(
                f"folds must be a count of 2 or more, or a fold index for each of {row_count} "
                f"rows; got {len(self.fold_masks)} folds in shape {list(fold_indices.shape)}."
            )

        def sample_rows(max_count: int | None) -> Tensor | None:
            if max_count is None or row_count <= max_count:
                return None
            per_fold = max_count // len(self.fold_masks)
            return torch.cat([shuffled[mask[shuffled]][:per_fold] for mask in self.fold_masks])

        self.sample, self.final_sample = sample_rows(max_rows), sample_rows(max_final_rows)
        self.candidates: dict[Architecture, TrainedArchitecture] = {}
        self.final_candidates = self.candidates if self.sample is None else {}
        self.batch_callbacks: list[Callable[[dict[Architecture, TrainedArchitecture]], None]] = []

    def compute_fitness(self, architectures: Iterable[Architecture]) -> list[float]:
        """Score architectures, training in batches those that are not cached.

        Args:
            architectures: The hidden widths of each. They may repeat.

        Returns:
            Each one's mean validation RMSE over the folds, or infinity if that is not finite.
        """
        requested = list(architectures)
        untrained = [hidden for hidden in dict.fromkeys(requested) if hidden not in self.candidates]
        row_count = len(self.targets if self.sample is None else self.sample)
        batch_size = max(
            1, min(_MAX_BATCH_CANDIDATES, _MAX_MASK_ELEMENTS // (row_count * len(self.fold_masks)))
        )
        for start in range(0, len(untrained), batch_size):
            trained = self._train(untrained[start : start + batch_size], self.sample)
            self.candidates |= trained
            for callback in self.batch_callbacks:
                callback(trained)
        return [self.candidates[hidden].fitness for hidden in requested]

    def train_on_all_rows(self, hidden: Architecture) -> Networks:
        """Train an architecture on up to `max_final_rows` rows, unless it is cached.

        Args:
            hidden: The hidden widths.

        Returns:
            One network for each fold.
        """
        if hidden not in self.final_candidates:
            self.final_candidates |= self._train([hidden], self.final_sample)
        return self.final_candidates[hidden].networks

    def _train(
        self, architectures: list[Architecture], sample: Tensor | None
    ) -> dict[Architecture, TrainedArchitecture]:
        fold_count, rows = len(self.fold_masks), slice(None) if sample is None else sample
        fitted = fit_lm(
            self.inputs[rows],
            self.targets[rows],
            [hidden for hidden in architectures for _ in range(fold_count)],
            self.epochs,
            self.seed,
            activation=self.activation,
            max_failures=self.max_failures,
            validation=self.fold_masks[:, rows].repeat(len(architectures), 1),
        )
        errors = (
            fitted.validation_rmse.view(-1, fold_count)
            .mean(1)
            .nan_to_num(math.inf, math.inf)
            .tolist()
        )
        networks = replace(fitted.networks, weights=fitted.networks.weights.cpu())
        return {
            hidden: TrainedArchitecture(
                errors[k], networks.select(range(k * fold_count, (k + 1) * fold_count))
            )
            for k, hidden in enumerate(architectures)
        }


@dataclass(frozen=True)
class ArchitectureSearchResult:
    """The result of `search_architecture`.

    Attributes:
        hidden: The best architecture.
        fitness: Its mean validation RMSE. This is optimistic, since the same rows stopped its
            training and selected it.
        networks: Its networks, one for each fold.
        visited: The fitness of every architecture that the search scored.
    """

    hidden: Architecture
    fitness: float  # the best of many, on rows that also stopped training: optimistic
    networks: Networks  # the winner's, one for each fold
    visited: dict[Architecture, float]


def search_architecture(
    pool: CandidatePool,
    optimizer: Optimizer = "ssa",
    population: int = 20,
    iterations: int = 20,
    seed: int = 0,
    *,
    layers: int = MAX_LAYERS,
    units: int = MAX_UNITS,
    optimizer_params: OptimizerParams | None = None,
    timeout: float | None = None,
    callback: Callable[[Swarm], None] | None = None,
) -> ArchitectureSearchResult:
    """Find the architecture with the lowest k-fold error.

    Args:
        pool: The table, and the candidates that are already trained.
        optimizer: As for `minimize`, or "exhaustive" to score every architecture.
        population: The number of individuals.
        iterations: The number of iterations.
        seed: Determines the search's random numbers.
        layers: The maximum number of hidden layers.
        units: The maximum width of a layer.
        optimizer_params: As for `minimize`.
        timeout: As for `minimize`. An exhaustive search starts with the fewest layers.
        callback: As for `minimize`.

    Returns:
        The best architecture, its networks, and every visited architecture's error.

    Raises:
        InputError: An argument or hyperparameter is invalid.
    """
    visited: dict[Architecture, float] = {}

    def score_architectures(architectures: list[Architecture]) -> list[float]:
        errors = pool.compute_fitness(architectures)
        visited.update(zip(architectures, errors, strict=True))
        return errors

    def run_search(
        score: Callable[[list[Architecture]], list[float]], callback: Callable[[Swarm], None] | None
    ) -> None:
        def compute_errors(genomes: Tensor) -> Tensor:
            return genomes.new_tensor([score(decode_genomes(genomes[0], units))])

        bounds = torch.zeros(2 * layers, dtype=torch.float64), torch.ones(2 * layers)
        budget = population, iterations, 1, seed
        minimize(
            compute_errors,
            *bounds,
            optimizer,
            *budget,
            optimizer_params=optimizer_params,
            timeout=timeout,
            callback=callback,
            nonnegative=True,
        )

    def record_architectures(architectures: list[Architecture]) -> list[float]:
        upcoming.extend(architectures)
        return [0.0] * len(architectures)

    if optimizer == "random" and timeout is None:
        # Random search ignores the scores, so all generations can be trained in sorted batches.
        upcoming: list[Architecture] = []
        run_search(record_architectures, None)
        pool.compute_fitness(sorted(upcoming, key=lambda hidden: (len(hidden), hidden)))
    if optimizer == EXHAUSTIVE:
        create_params(Algorithm.Params, optimizer_params or {}, EXHAUSTIVE)
        deadline = compute_deadline(timeout)
        for batch in batched(list_architectures(layers, units), _MAX_BATCH_CANDIDATES):
            score_architectures(list(batch))
            if monotonic() >= deadline:
                break
    else:
        run_search(score_architectures, callback)
    hidden = min(visited, key=visited.__getitem__)
    return ArchitectureSearchResult(
        hidden, visited[hidden], pool.candidates[hidden].networks, visited
    )
