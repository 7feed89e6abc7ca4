"""The steps of fitting an ensemble: the prior, the searches, the base models and their assembly."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from concrete_torch.models.ensemble.assembly import assemble_model
from concrete_torch.models.ensemble.base_models import fit_base_models
from concrete_torch.models.ensemble.config import TrainingConfig
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.ensemble.settings import (
    SEARCH_DEFAULTS,
    OptimizerSettings,
    resolve_model_kind,
)
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.fitting.results import (
    ArchitectureRanking,
    Convergence,
    SearchReplay,
    StackingResult,
)
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.neural.searches import (
    get_candidate_pool,
    replay_searches,
    run_architecture_search,
)
from concrete_torch.models.prior.model import Prior
from concrete_torch.networks.architecture_search import EXHAUSTIVE
from concrete_torch.networks.stack import Networks

# Early stopping for the networks that only rank architectures: half of MATLAB's `max_fail`.
_RANKING_MAX_VALIDATION_FAILURES = 3


@dataclass(frozen=True)
class EnsembleFit:
    """A fitted ensemble, with the results of its searches.

    Attributes:
        model: The fitted model.
        prior: The prior that it uses, or None.
        stacking_results: Each base model's weight and out-of-fold RMSE.
        networks: The searched networks, on the CPU.
        convergence: The history of the architecture search if there was one, or else of the weight
            search.
        ranking: The architectures that were scored, or None.
        replays: After an exhaustive search, each optimiser's result on the scored architectures.
    """

    model: StrengthModel
    prior: Prior | None
    stacking_results: list[StackingResult]
    networks: Networks
    convergence: Convergence
    ranking: ArchitectureRanking | None
    replays: list[SearchReplay]


class _ArchitectureSearch(NamedTuple):
    ranking: ArchitectureRanking
    convergence: Convergence
    replays: list[SearchReplay]


def fit_ensemble(
    training: TrainingSet, config: TrainingConfig, device: torch.device, settings: dict[str, Any]
) -> EnsembleFit:
    """Fit an ensemble.

    Args:
        training: The training rows.
        config: The configuration, with `search` "weights" or "architecture".
        device: The device on which to fit.
        settings: The settings that the model records. `model` and `prior` are resolved here.

    Returns:
        The model, with the results of its searches.

    Raises:
        InputError: If a setting is invalid.
    """
    model_kind = resolve_model_kind(config.model, config.refine)
    is_blend, searches_architectures = model_kind == "blend", config.search == "architecture"
    # The selected architecture is trained with the default budget, on new folds. The folds that
    # selected it would give optimistic errors, and so intervals that are too narrow.
    budget = SEARCH_DEFAULTS["weights"] if searches_architectures else config.resolve_budget()
    prior = config.resolve_prior(training.values, training.targets, training.schema)
    problem = TrainingProblem.from_training_set(
        training, budget["members"], device, prior, is_blend
    )
    prior = prior if problem.prior else None
    config.resolve_budget(problem.X.shape[1])  # checks memory at the actual number of features

    search = _search_architectures(problem, config) if searches_architectures else None
    if search is not None:
        optimizer = OptimizerSettings.name if config.optimizer == EXHAUSTIVE else config.optimizer
        config = replace(config, optimizer=optimizer, hidden=search.ranking.architectures[0])
        # The callback follows only the architecture search.
        problem = replace(problem, training=replace(problem.training, callback=FitCallback()))
    network_fit, fits, prior_weights = fit_base_models(
        problem, config.build_network_config(budget), config.use_fourier_networks, is_blend
    )
    settings = settings | {"model": model_kind, "prior": prior and prior.origin}
    model, stacking_results = assemble_model(problem, fits, settings, prior_weights)
    return EnsembleFit(
        model=model,
        prior=prior,
        stacking_results=stacking_results,
        networks=network_fit.networks.to("cpu"),
        convergence=search.convergence if search else network_fit.convergence,
        ranking=search.ranking if search else None,
        replays=search.replays if search else [],
    )


def _search_architectures(problem: TrainingProblem, config: TrainingConfig) -> _ArchitectureSearch:
    training, budget = problem.training, config.resolve_budget()
    population, iterations = budget["population"], budget["iterations"]
    pool = get_candidate_pool(
        problem.X,
        problem.y.new_tensor(problem.target_scale(training.targets)),
        training,
        budget["members"],
        config.activation,
        budget["epochs"],
        "derived",
        _RANKING_MAX_VALIDATION_FAILURES,
    )
    _, ranking, convergence = run_architecture_search(
        pool,
        training,
        config.optimizer,
        population,
        iterations,
        problem.target_scale,
        optimizer_params=config.optimizer_params,
        timeout=config.timeout,
    )
    is_exhaustive = config.optimizer == EXHAUSTIVE
    replays = replay_searches(pool, population, iterations, training.seed) if is_exhaustive else []
    return _ArchitectureSearch(ranking, convergence, replays)
