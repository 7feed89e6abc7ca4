"""Fitting of the default networks: a population search, LM, then residual Fourier networks.

Network k excludes inner fold k at every stage. Each row therefore has an out-of-fold prediction at
no additional cost.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.fitting.results import Convergence
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.neural.searches import run_weight_search
from concrete_torch.networks.fourier import FourierSettings, fit_fourier_networks
from concrete_torch.networks.lm import LMProgress, estimate_lm_workload, fit_lm
from concrete_torch.networks.stack import Networks
from concrete_torch.networks.weight_search import estimate_search_workload
from concrete_torch.optimizers import Optimizer, OptimizerParams, get_optimizer_name
from concrete_torch.runtime.device_selection import Workload
from concrete_torch.runtime.parallel import CancelCheck
from concrete_torch.runtime.seeds import derive_seed

PENALTIES = (0.3, 1.5, 8.0)


class _FourierPreset(NamedTuple):
    settings: FourierSettings  # with the step count for `_REFERENCE_ROW_COUNT` rows
    base_weight: float  # the target is y - base_weight * the searched networks' prediction


_FOURIER_PRESETS = {
    "broad": _FourierPreset(FourierSettings(frequency_scale=0.35, steps=600), 0.7),
    "fine": _FourierPreset(FourierSettings(frequency_scale=1.0, steps=600), 0.35),
    # In an ensemble with the Gaussian process, this is as accurate as the other two together.
    "quick": _FourierPreset(
        FourierSettings(frequency_scale=1.0, steps=230, batch_rows=208, learning_rate=0.027), 0.35
    ),
}
_REFERENCE_ROW_COUNT, _MAX_STEP_FACTOR = 800, 6.0
# The bound on the searched weights, if LM refines them. Otherwise it is 1.
_INITIAL_WEIGHT_BOUND = 0.5
# The fractions of the fit's progress for the search and for LM.
_SEARCH_PROGRESS, _LM_PROGRESS = 0.15, 0.35


@dataclass(frozen=True)
class NetworkConfig:
    """The settings of `fit_networks`.

    Attributes:
        optimizer: The weight search's optimiser, as for `minimize`.
        population: The number of individuals in each inner fold's search.
        iterations: The search's iteration count.
        hidden: The width of each hidden layer.
        activation: The hidden units' activation function.
        refine: Whether Levenberg-Marquardt (LM) continues from the search's best weights.
        epochs: The total number of LM epochs.
        penalties: Ridge penalties on the summed squared error. The inner folds select one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of the search, in seconds, or None for no limit.
    """

    optimizer: Optimizer
    population: int
    iterations: int
    hidden: Architecture
    activation: str
    refine: bool
    epochs: int
    penalties: tuple[float, ...] = PENALTIES
    optimizer_params: OptimizerParams | None = None
    timeout: float | None = None


class NetworkFitResult(NamedTuple):
    """The result of `fit_networks`.

    Attributes:
        base_model: The networks as an ensemble component, with their out-of-fold predictions.
        networks: One network for each inner fold.
        convergence: The search's best fitness in each generation.
    """

    base_model: BaseModelFit
    networks: Networks
    convergence: Convergence


def estimate_network_workload(
    config: NetworkConfig, row_count: int, input_count: int, fold_count: int
) -> Workload:
    """Estimate the cost of `fit_networks`.

    Args:
        config: The networks' settings.
        row_count: The number of training rows.
        input_count: The number of network inputs.
        fold_count: The number of inner folds.

    Returns:
        The workload from which a device is selected.
    """
    layout, limits = Layout(input_count, config.hidden), RowLimits()
    search_rows = min(row_count, limits.max_weight_search_rows) if config.refine else row_count
    population = fold_count * config.population
    search = estimate_search_workload(layout, search_rows, population, config.iterations)
    if not config.refine:
        return search
    # The first half of the epochs trains each network at every penalty.
    architectures = [config.hidden] * (fold_count * (len(config.penalties) + 1) // 2)
    lm_rows = min(row_count, limits.max_lm_rows)
    return search + estimate_lm_workload(input_count, architectures, lm_rows, config.epochs)


def fit_networks(problem: TrainingProblem, config: NetworkConfig) -> NetworkFitResult:
    """Fit one network for each inner fold, by a weight search and optionally LM.

    Args:
        problem: The encoded training rows and their inner folds.
        config: The networks' settings.

    Returns:
        The networks, their out-of-fold predictions and the search's history.
    """
    row_weights = compute_row_weights(problem)
    convergence = Convergence(
        "Starts of the networks", config.optimizer, problem.target_scale.error_unit
    )
    networks = _search_networks(problem, config, row_weights, convergence)
    name = f"{get_optimizer_name(config.optimizer)} networks"
    if config.refine:
        networks, penalty = _refine_networks(problem, config, networks, row_weights)
        name = f"{name} after LM, penalty {penalty:g}"
    out_of_fold = problem.select_out_of_fold(networks.predict(problem.X))
    base_model = BaseModelFit(name, (EnsembleComponent(1.0, networks),), out_of_fold)
    return NetworkFitResult(base_model, networks, convergence)


def fit_residual_networks(
    problem: TrainingProblem, base_networks: Networks, preset: str, check_cancelled: CancelCheck
) -> BaseModelFit:
    """Fit Fourier-feature networks to the residuals of a fraction of `base_networks`.

    Args:
        problem: The encoded training rows and their inner folds.
        base_networks: The networks from `fit_networks`.
        preset: "broad", "fine" or "quick", which sets the frequencies, the steps and the fraction.
        check_cancelled: Called periodically. It raises an exception to stop the fit.

    Returns:
        Both sets of networks as components, with the out-of-fold predictions of their sum.
    """
    training, initial_progress = problem.training, _SEARCH_PROGRESS + _LM_PROGRESS

    def report_progress(fraction: float) -> None:
        check_cancelled()
        training.callback.on_progress(initial_progress + (1 - initial_progress) * fraction)

    settings, base_weight = _FOURIER_PRESETS[preset]
    step_factor = min(_MAX_STEP_FACTOR, math.sqrt(len(problem.y) / _REFERENCE_ROW_COUNT))
    base_predictions = base_weight * base_networks.predict(problem.X)
    networks = fit_fourier_networks(
        problem.X,
        problem.y - base_predictions,
        compute_row_weights(problem),
        replace(settings, steps=round(settings.steps * step_factor)),
        problem.age_feature_index,
        derive_seed(training.seed, "detail", preset),
        report_progress,
    )
    components = EnsembleComponent(base_weight, base_networks), EnsembleComponent(1.0, networks)
    out_of_fold = problem.select_out_of_fold(base_predictions + networks.predict(problem.X))
    return BaseModelFit(f"with {preset} Fourier networks", components, out_of_fold)


def compute_row_weights(problem: TrainingProblem) -> Tensor:
    """Return [folds, rows]: 0 in the excluded fold, else ∝ 1 / sqrt(tests of the mix), mean 1."""
    folds = torch.arange(problem.fold_count, device=problem.X.device)[:, None]
    test_counts = problem.mix_indices.bincount()[problem.mix_indices].to(problem.y.dtype)
    row_weights = (problem.fold_indices != folds) * test_counts.rsqrt()
    return row_weights * (row_weights > 0).sum(1, keepdim=True) / row_weights.sum(1, keepdim=True)


def _sample_rows(problem: TrainingProblem, max_rows: int) -> Tensor | slice:
    if len(problem.y) <= max_rows:
        return slice(None)
    seed = derive_seed(problem.training.seed, "rows")
    sort_keys = RandomSource(seed, problem.X.device, torch.float32).uniform(len(problem.y))
    return sort_keys.argsort()[:max_rows]


def _search_networks(
    problem: TrainingProblem, config: NetworkConfig, row_weights: Tensor, convergence: Convergence
) -> Networks:
    max_rows = problem.training.row_limits.max_weight_search_rows
    rows = _sample_rows(problem, max_rows) if config.refine else slice(None)
    return run_weight_search(
        problem.X[rows],
        problem.y[rows],
        problem.training,
        convergence,
        _SEARCH_PROGRESS if config.refine else 1.0,
        row_weights[:, rows],
        hidden=config.hidden,
        activation=config.activation,
        optimizer=config.optimizer,
        population=config.population,
        iterations=config.iterations,
        runs=len(row_weights),
        seed=derive_seed(problem.training.seed, "weight search"),
        bound=_INITIAL_WEIGHT_BOUND if config.refine else 1.0,
        optimizer_params=config.optimizer_params,
        timeout=config.timeout,
    ).networks


def _refine_networks(
    problem: TrainingProblem, config: NetworkConfig, networks: Networks, row_weights: Tensor
) -> tuple[Networks, float]:
    """Train at every penalty, then continue at the best one with outliers down-weighted.

    Returns the trained networks and the selected penalty.
    """
    rows = _sample_rows(problem, problem.training.row_limits.max_lm_rows)
    X, y, row_weights = problem.X[rows], problem.y[rows], row_weights[:, rows]
    callback, network_count = problem.training.callback, len(networks)
    penalties = y.new_tensor(config.penalties) / len(y)
    selection_epochs = math.ceil(config.epochs / 2)
    trials = fit_lm(
        X,
        y,
        start=networks.select(list(range(network_count)) * len(penalties)),
        epochs=selection_epochs,
        row_weights=row_weights.repeat(len(penalties), 1),
        penalty=penalties.repeat_interleave(network_count),
        callback=callback.on_lm_step,
    ).networks
    callback.on_progress(_SEARCH_PROGRESS + 0.75 * _LM_PROGRESS)
    errors = (trials.predict(X).view(len(penalties), network_count, -1) - y).abs()
    is_out_of_fold = row_weights == 0
    best = int((errors * is_out_of_fold).sum((1, 2)).argmin())
    training_errors = errors[best].masked_fill(is_out_of_fold, math.nan)
    median_errors = training_errors.nanmedian(1, keepdim=True).values

    def report_step(progress: LMProgress) -> None:
        callback.on_lm_step(progress._replace(epoch=progress.epoch + selection_epochs + 1))

    refined = fit_lm(
        X,
        y,
        start=trials.select(range(best * network_count, (best + 1) * network_count)),
        epochs=config.epochs - selection_epochs,
        # These are the weights of a Cauchy loss with a scale of three median errors.
        row_weights=row_weights / (1 + (errors[best] / (3 * median_errors + 1e-6)) ** 2),
        penalty=penalties[best],
        callback=report_step,
    ).networks
    return refined, config.penalties[best]
