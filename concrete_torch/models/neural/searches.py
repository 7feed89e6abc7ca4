"""The weight search and the architecture search, with progress reports and checkpoints."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.data.features import TargetScale
from concrete_torch.kernels.layout import Architecture
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.results import ArchitectureRanking, Convergence, SearchReplay
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.networks.architecture_search import (
    EXHAUSTIVE,
    CandidatePool,
    TrainedArchitecture,
    list_architectures,
    search_architecture,
)
from concrete_torch.networks.architectures import format_architecture
from concrete_torch.networks.lm import estimate_lm_workload
from concrete_torch.networks.results import WeightSearchResult
from concrete_torch.networks.stack import Networks
from concrete_torch.networks.weight_search import search_weights
from concrete_torch.optimizers import (
    ALGORITHMS,
    Optimizer,
    OptimizerParams,
    Swarm,
    count_generations,
)
from concrete_torch.runtime.device_selection import Workload
from concrete_torch.runtime.seeds import derive_seed

CHECKPOINT_SECONDS = 10.0
REPLAY_COUNT = 21
# The best architecture has at most about 1,000 weights, so more rows would not improve its fit.
MAX_REFIT_ROWS = 30_000
_TYPICAL_ARCHITECTURE = (10, 10)


def build_generation_callback(
    callback: FitCallback,
    convergence: Convergence,
    generation_count: int,
    progress_fraction: float = 1.0,
) -> Callable[[Swarm], None]:
    """Build an optimiser's callback that records each generation and reports the fit's progress.

    Args:
        callback: Receives each generation and the progress.
        convergence: Receives each generation.
        generation_count: The number of generations in the search.
        progress_fraction: The progress of the whole fit after the last generation.

    Returns:
        The function to pass as `callback=` to the search.
    """

    def on_generation(swarm: Swarm) -> None:
        convergence.add_generation(swarm)
        callback.on_generation(swarm)
        callback.on_progress(progress_fraction * (swarm.generation + 1) / generation_count)

    return on_generation


def _build_settings_key(settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the sorted items of `settings`. Unset values are omitted, and mappings are sorted."""
    return sorted(
        (name, tuple(sorted(value.items())) if isinstance(value, Mapping) else value)
        for name, value in settings.items()
        if value is not None and value != {}
    )


def run_weight_search(
    X: Tensor,
    y: Tensor,
    training: TrainingSet,
    convergence: Convergence,
    progress_fraction: float,
    row_weights: Tensor | None = None,
    **settings: Any,
) -> WeightSearchResult:
    """Run `search_weights`, saving checkpoints and resuming from one if it exists.

    Args:
        X: [rows, inputs].
        y: [rows].
        training: Provides the checkpoint cache and the callback.
        convergence: Receives each generation, including those restored from the checkpoint.
        progress_fraction: The progress of the whole fit after this search.
        row_weights: [runs, rows], or None for equal weights.
        **settings: Arguments of `search_weights`, including `optimizer` and `iterations`. They
            determine the checkpoint's name.

    Returns:
        The result of `search_weights`.
    """
    checkpoint_name = f"swarm-{derive_seed(0, _build_settings_key(settings))}"
    first_step, state = len(convergence.best), None
    if checkpoint := training.cache.load_checkpoint(checkpoint_name):
        history = checkpoint["history"].to(X.device)
        tensors = (checkpoint[field].to(X.device) for field in Swarm._fields[1:])
        state = Swarm(len(history) - 1, *tensors)
        for generation, best in enumerate(history):
            convergence.add_generation(state._replace(generation=generation, best_fitness=best))
    generation_count = count_generations(settings["optimizer"], settings["iterations"])
    report_generation = build_generation_callback(
        training.callback, convergence, generation_count, progress_fraction
    )
    deadline = time.monotonic() + CHECKPOINT_SECONDS

    def on_generation(swarm: Swarm) -> None:
        nonlocal deadline
        report_generation(swarm)
        if time.monotonic() >= deadline:
            tensors = dict(zip(Swarm._fields[1:], swarm[1:], strict=True))
            tensors["history"] = torch.stack(convergence.best[first_step:])
            training.cache.save_checkpoint(checkpoint_name, tensors)
            deadline = time.monotonic() + CHECKPOINT_SECONDS

    return search_weights(
        X, y, row_weights=row_weights, callback=on_generation, state=state, **settings
    )


def estimate_architecture_workload(
    row_count: int, input_count: int, population: int, iterations: int, fold_count: int, epochs: int
) -> Workload:
    """Estimate the cost of an architecture search, assuming that a third of its proposals are new.

    Args:
        row_count: The number of training rows.
        input_count: The number of network inputs.
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
        fold_count: The number of inner folds.
        epochs: The maximum number of LM epochs.

    Returns:
        The workload from which a device is selected.
    """
    architectures = [_TYPICAL_ARCHITECTURE] * max(1, population * fold_count // 3)
    training_rows = min(row_count, RowLimits().max_ranking_rows) * (fold_count - 1) // fold_count
    return estimate_lm_workload(input_count, architectures, training_rows, epochs) * iterations


def get_candidate_pool(
    X: Tensor,
    y: Tensor,
    training: TrainingSet,
    fold_count: int,
    activation: str,
    epochs: int,
    encoding_name: str,
    max_failures: int = 6,
) -> CandidatePool:
    """Get the cached pool of trained architectures, which all searches with these settings share.

    A new pool restores the existing checkpoints, and saves one after each batch that it trains.

    Args:
        X: [rows, inputs].
        y: [rows].
        training: Provides the folds, the seed and the cache.
        fold_count: The number of inner folds.
        activation: The hidden units' activation function.
        epochs: The maximum number of LM epochs.
        encoding_name: Identifies, in the cache key, how `X` was computed from `training.values`.
        max_failures: The number of epochs without a better validation error after which LM stops.

    Returns:
        The pool.
    """
    name = (
        f"candidates-{encoding_name}-{fold_count}-{activation}-{epochs}-{max_failures}"
        f"-{training.seed}"
    )

    def create_pool() -> CandidatePool:
        pool = CandidatePool(
            X,
            y,
            training.inner_folds(fold_count),
            activation,
            epochs,
            training.seed,
            max_failures=max_failures,
            max_rows=training.row_limits.max_ranking_rows,
            max_final_rows=MAX_REFIT_ROWS,
        )
        while checkpoint := training.cache.load_checkpoint(f"{name}-{len(pool.candidates)}"):
            pool.candidates |= _decode_checkpoint(checkpoint, X.shape[1], activation)
        pool.batch_callbacks.append(
            lambda batch: training.cache.save_checkpoint(
                f"{name}-{len(pool.candidates) - len(batch)}", _encode_checkpoint(batch)
            )
        )
        return pool

    return training.cache.get_or_compute(name, create_pool)


def _encode_checkpoint(batch: dict[Architecture, TrainedArchitecture]) -> dict[str, Tensor]:
    tensors = {}
    for hidden, candidate in batch.items():
        name = format_architecture(hidden)
        tensors[f"{name} weights"] = candidate.networks.weights
        tensors[f"{name} fitness"] = torch.tensor(candidate.fitness, dtype=torch.float64)
    return tensors


def _decode_checkpoint(
    tensors: dict[str, Tensor], input_count: int, activation: str
) -> dict[Architecture, TrainedArchitecture]:
    batch = {}
    for name in {key.split()[0] for key in tensors}:
        hidden, weights = tuple(map(int, name.split("-"))), tensors[f"{name} weights"]
        networks = Networks(input_count, (hidden,) * len(weights), activation, weights)
        batch[hidden] = TrainedArchitecture(tensors[f"{name} fitness"].item(), networks)
    return batch


def run_architecture_search(
    pool: CandidatePool,
    training: TrainingSet,
    optimizer: Optimizer,
    population: int,
    iterations: int,
    target_scale: TargetScale,
    *,
    optimizer_params: OptimizerParams | None = None,
    timeout: float | None = None,
) -> tuple[Networks, ArchitectureRanking, Convergence]:
    """Search for the architecture with the minimum inner-fold RMSE.

    Args:
        pool: Trains and caches the architectures.
        training: Provides the seed and the callback.
        optimizer: The optimiser, as for `minimize`, or "exhaustive".
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
        target_scale: Converts errors and predictions to the target's unit.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of the search, in seconds, or None for no limit.

    Returns:
        The best architecture's networks, one for each inner fold; the ranking of all evaluated
        architectures; and the best fitness in each generation.
    """
    callback, error_unit = training.callback, target_scale.error_unit
    convergence = Convergence("Architecture search", optimizer, error_unit)
    if optimizer == EXHAUSTIVE:
        architecture_count = len(list_architectures())
        pool.batch_callbacks.append(
            lambda _: callback.on_progress(len(pool.candidates) / architecture_count)
        )
    generation_count = 1 if optimizer == EXHAUSTIVE else count_generations(optimizer, iterations)
    result = search_architecture(
        pool,
        optimizer,
        population,
        iterations,
        derive_seed(training.seed, "architecture search"),
        callback=build_generation_callback(callback, convergence, generation_count),
        optimizer_params=optimizer_params,
        timeout=timeout,
    )
    networks = pool.train_on_all_rows(result.hidden)
    architectures = sorted(result.visited, key=result.visited.__getitem__)
    fold_indices = pool.fold_masks.cpu().int().argmax(0)
    validation_predictions = networks.predict(pool.inputs.cpu()).gather(0, fold_indices[None])[0]
    ranking = ArchitectureRanking(
        architectures,
        [result.visited[hidden] * error_unit for hidden in architectures],
        fold_indices.numpy(),
        target_scale.inverse_transform(validation_predictions.double().numpy()),
    )
    return networks, ranking, convergence


def replay_searches(
    pool: CandidatePool, population: int, iterations: int, seed: int
) -> list[SearchReplay]:
    """Measure how close each optimiser gets to the best architecture, without further training.

    Args:
        pool: A pool in which every architecture is already trained.
        population: Each optimiser's population.
        iterations: Each optimiser's iteration count.
        seed: The seed from which those of the `REPLAY_COUNT` repeats are derived.

    Returns:
        Each optimiser's medians over the repeats.
    """
    architectures = sorted(pool.candidates, key=lambda hidden: pool.candidates[hidden].fitness)
    ranks = {hidden: rank for rank, hidden in enumerate(architectures, 1)}
    best_fitness = min(candidate.fitness for candidate in pool.candidates.values())
    replays = []
    for optimizer in ALGORITHMS:
        records = []
        for repeat in range(REPLAY_COUNT):
            repeat_seed = derive_seed(seed, "replay", repeat)
            result = search_architecture(pool, optimizer, population, iterations, repeat_seed)
            percent_above_best = 100 * (result.fitness / best_fitness - 1)
            records.append((ranks[result.hidden], percent_above_best, len(result.visited)))
        replays.append(SearchReplay(optimizer, *np.median(records, axis=0).tolist()))
    return replays


def predict_network_mean(networks: Networks, X: Floats) -> Floats:
    """Average the networks' predictions, in float64 on the CPU.

    Args:
        networks: The networks.
        X: [rows, inputs].

    Returns:
        [rows].
    """
    return networks.to("cpu", torch.float64).predict(X).mean(0).numpy()
