"""Fitting the base models of an ensemble, each with its prior stacking weight."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.gaussian_process.fitting import fit_gaussian_process
from concrete_torch.models.neural.fitting import (
    NetworkConfig,
    NetworkFitResult,
    fit_networks,
    fit_residual_networks,
)
from concrete_torch.models.trees.fitting import fit_forest
from concrete_torch.runtime.parallel import CancelCheck, run_tasks, use_single_threaded_torch

# The weights towards which stacking shrinks a blend.
_NETWORKS_PRIOR_WEIGHT = 0.04
_FOURIER_PRIOR_WEIGHT = 0.18
_FOREST_PRIOR_WEIGHT = 0.2
_GAUSSIAN_PROCESS_PRIOR_WEIGHT = 0.58


class BaseModels(NamedTuple):
    """The inputs of stacking.

    Attributes:
        network_fit: The result of the weight search.
        fits: Every base model. That of `network_fit` is first, which reports rely on.
        prior_weights: The prior stacking weight of each of `fits`, or None for equal weights.
    """

    network_fit: NetworkFitResult
    fits: list[BaseModelFit]
    prior_weights: list[float] | None


def fit_base_models(
    problem: TrainingProblem, config: NetworkConfig, use_fourier_networks: bool, is_blend: bool
) -> BaseModels:
    """Fit the base models. The networks run concurrently with the trees and the Gaussian process.

    Args:
        problem: The encoded training rows.
        config: The configuration of the searched networks.
        use_fourier_networks: Whether to add Fourier networks. They also require `config.refine`.
        is_blend: Whether to add extra trees and a Gaussian process.

    Returns:
        The base models with their prior weights.
    """
    fourier_presets: list[str] = []
    if use_fourier_networks and config.refine:
        fourier_presets = ["quick"] if is_blend else ["broad", "fine"]
    max_rows = problem.training.row_limits.max_rows_with_gaussian_process
    has_gaussian_process = len(problem.y) <= max_rows
    # A mapping is not hashable, so the cache key has its items instead.
    hyperparameters = frozenset((config.optimizer_params or {}).items())
    config_key = replace(config, optimizer_params=None), hyperparameters

    def get_network_fit() -> NetworkFitResult:
        return _fit_cached(problem, config_key, lambda: fit_networks(problem, config))

    def fit_neural_models(check_cancelled: CancelCheck) -> list[BaseModelFit]:
        network_fit = get_network_fit()

        def fit_preset(preset: str, check_preset_cancelled: CancelCheck) -> BaseModelFit:
            # A single preset runs on this thread, where only the outer task can be cancelled.
            check = check_preset_cancelled if len(fourier_presets) > 1 else check_cancelled
            return _fit_cached(
                problem,
                (config_key, preset),
                lambda: fit_residual_networks(problem, network_fit.networks, preset, check),
            )

        return [network_fit.base_model, *run_tasks(fit_preset, fourier_presets, problem.X.device)]

    def fit_nonparametric_models(check_cancelled: CancelCheck) -> list[BaseModelFit]:
        fits = [fit_cached_gaussian_process(problem)] if has_gaussian_process else []
        return [fit_forest(problem), *fits]

    tasks = [fit_neural_models, fit_nonparametric_models] if is_blend else [fit_neural_models]
    with use_single_threaded_torch() if config.refine else nullcontext():
        task_results = run_tasks(lambda task, check: task(check), tasks, problem.X.device)
    blend_weights = [
        _NETWORKS_PRIOR_WEIGHT,
        *[_FOURIER_PRIOR_WEIGHT] * len(fourier_presets),
        _FOREST_PRIOR_WEIGHT,
        *[_GAUSSIAN_PROCESS_PRIOR_WEIGHT] * has_gaussian_process,
    ]
    fits = [fit for task_fits in task_results for fit in task_fits]
    return BaseModels(get_network_fit(), fits, blend_weights if is_blend else None)


def fit_cached_gaussian_process(problem: TrainingProblem) -> BaseModelFit:
    """Fit the Gaussian process, or reuse that of another model of the same rows.

    Args:
        problem: The encoded training rows.

    Returns:
        The fitted base model.
    """
    with use_single_threaded_torch():
        return _fit_cached(problem, "gaussian process", lambda: fit_gaussian_process(problem))


def _fit_cached[Fit](problem: TrainingProblem, key: Hashable, fit: Callable[[], Fit]) -> Fit:
    """Call `fit` once for each `key` and each variant of `problem` on the same training rows."""
    # The prior has zero weights on the features that it ignores, and a blend has more features.
    # Dropping the zeros lets `model=blend` and `model=networks` share their networks.
    prior_key = problem.prior and tuple(filter(None, problem.prior.weights[0].tolist()))
    training = problem.training
    problem_key = problem.fold_count, problem.X.device, prior_key, training.row_limits
    return training.cache.get_or_compute((key, problem_key), fit)
