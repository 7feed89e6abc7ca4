"""The papers' hybrids of a network and a population optimiser, on min-max scaled inputs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.data.grouping.folds import build_fold_masks
from concrete_torch.estimators.base import ScaledRegressor
from concrete_torch.estimators.budgets import ArchitectureBudget, WeightBudget
from concrete_torch.kernels.layout import Layout
from concrete_torch.models.fitting.results import Convergence, Tables, build_weight_table
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.neural.searches import (
    MAX_REFIT_ROWS,
    estimate_architecture_workload,
    get_candidate_pool,
    predict_network_mean,
    run_architecture_search,
    run_weight_search,
)
from concrete_torch.networks.lm import fit_lm
from concrete_torch.networks.results import WeightSearchResult
from concrete_torch.networks.weight_search import estimate_search_workload
from concrete_torch.optimizers import Optimizer, OptimizerParams
from concrete_torch.runtime.device_selection import Workload
from concrete_torch.runtime.devices import as_float_tensor
from concrete_torch.runtime.seeds import derive_seed

# The first of these folds is LM's validation set.
_INNER_FOLD_COUNT = 5


class ArchitectureSearchRegressor(ScaledRegressor):
    """The architecture search of Kandiri et al. 2021.

    The prediction is the mean of the best architecture's networks, one for each inner fold.

    Args:
        optimizer: The optimiser, as for `minimize`, or "exhaustive".
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
        inner_folds: The number of folds on which each architecture is scored.
        epochs: The maximum number of Levenberg-Marquardt epochs for each network.
        device: "auto", "cpu" or a CUDA device.
        random_state: The seed, or None for a random one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.

    Attributes:
        networks_: The best architecture's networks.
        ranking_: Every evaluated architecture. `ranking_.predicted` has each training row's
            prediction by the network for which it was a validation row, as the paper reports.
        convergence_: The best fitness in each generation.
    """

    def __init__(
        self,
        optimizer: Optimizer = "ssa",
        population: int = ArchitectureBudget.population,
        iterations: int = ArchitectureBudget.iterations,
        inner_folds: int = ArchitectureBudget.folds,
        epochs: int = ArchitectureBudget.epochs,
        device: str = "auto",
        random_state: int | None = 0,
        optimizer_params: OptimizerParams | None = None,
        timeout: float | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.population = population
        self.iterations = iterations
        self.inner_folds = inner_folds
        self.epochs = epochs
        self.device = device
        self.random_state = random_state
        self.optimizer_params = optimizer_params
        self.timeout = timeout

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        inputs, targets = _to_tensors(X, y, self._resolve_device(training))
        pool = get_candidate_pool(
            inputs, targets, training, self.inner_folds, "tanh", self.epochs, "plain"
        )
        networks, self.ranking_, self.convergence_ = run_architecture_search(
            pool,
            training,
            self.optimizer,
            self.population,
            self.iterations,
            self.target_scale_,
            optimizer_params=self.optimizer_params,
            timeout=self.timeout,
        )
        self.networks_ = networks.to(dtype=torch.float64)

    def _predict_scaled(self, X: Floats) -> Floats:
        return predict_network_mean(self.networks_, X)

    def estimate_workload(self, row_count: int, input_count: int) -> Workload:
        """Estimate the cost of one fit.

        Args:
            row_count: The number of training rows.
            input_count: The number of inputs.

        Returns:
            The workload from which `device="auto"` selects a device.
        """
        return estimate_architecture_workload(
            row_count, input_count, self.population, self.iterations, self.inner_folds, self.epochs
        )

    @property
    def searches_architectures(self) -> bool:
        """True: a fit sets `ranking_`."""
        return True

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "weights", "architectures" and, unless the search is exhaustive, "convergence".
        """
        tables = {"weights": build_weight_table(self.networks_, self.encoder_.names)}
        if self.ranking_ is not None:
            tables["architectures"] = self.ranking_.to_frame()
        if self.convergence_.best:
            tables["convergence"] = self.convergence_.to_frame()
        return tables


class WeightSearchRegressor(ScaledRegressor):
    """The weight search of Li et al. 2023, for one logistic network.

    Args:
        optimizer: The optimiser, as for `minimize`.
        populations: One search is run for each size. The minimum training RMSE selects among them.
        iterations: The iteration count of each search.
        hidden: The width of each hidden layer.
        refine: Whether Levenberg-Marquardt then trains the network, with a fifth of the training
            rows as the validation set for early stopping.
        device: "auto", "cpu" or a CUDA device.
        random_state: The seed, or None for a random one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.

    Attributes:
        networks_: The fitted network.
        training_errors_: The training RMSE of each search, in the target's unit.
        convergence_: The best fitness in each generation of each search.
    """

    def __init__(
        self,
        optimizer: Optimizer = "cmrsa",
        populations: Sequence[int] = (WeightBudget.population,),
        iterations: int = WeightBudget.iterations,
        hidden: Sequence[int] = (4, 3),
        refine: bool = True,
        device: str = "auto",
        random_state: int | None = 0,
        optimizer_params: OptimizerParams | None = None,
        timeout: float | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.populations = populations
        self.iterations = iterations
        self.hidden = hidden
        self.refine = refine
        self.device = device
        self.random_state = random_state
        self.optimizer_params = optimizer_params
        self.timeout = timeout

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        inputs, targets = _to_tensors(X, y, self._resolve_device(training))
        scale = self.target_scale_.scale
        fold_masks = build_fold_masks(training.inner_folds(_INNER_FOLD_COUNT))
        search_rows = training.sample_fold_rows(fold_masks, training.row_limits.max_ranking_rows)

        def run_searches() -> tuple[list[WeightSearchResult], Convergence]:
            convergence = Convergence("Weight search", self.optimizer, scale)
            results = [
                run_weight_search(
                    inputs[search_rows],
                    targets[search_rows],
                    training,
                    convergence,
                    progress_fraction=0.0,
                    hidden=tuple(self.hidden),
                    activation="logistic",
                    optimizer=self.optimizer,
                    population=population,
                    iterations=self.iterations,
                    seed=derive_seed(training.seed, "weight search", population),
                    optimizer_params=self.optimizer_params,
                    timeout=self.timeout,
                )
                for population in self.populations
            ]
            return results, convergence

        params = tuple(sorted((self.optimizer_params or {}).items()))
        budget = tuple(self.populations), self.iterations, self.timeout
        key = self.optimizer, params, budget, tuple(self.hidden)
        results, self.convergence_ = training.cache.get_or_compute(key, run_searches)
        self.training_errors_ = np.array([result.rmse.item() for result in results]) * scale
        networks = results[int(self.training_errors_.argmin())].networks
        if self.refine:
            rows = training.sample_fold_rows(fold_masks, MAX_REFIT_ROWS)
            networks = fit_lm(
                inputs[rows], targets[rows], start=networks, validation=fold_masks[0, rows]
            ).networks
        self.networks_ = networks.to("cpu", torch.float64)

    def _predict_scaled(self, X: Floats) -> Floats:
        return predict_network_mean(self.networks_, X)

    def estimate_workload(self, row_count: int, input_count: int) -> Workload:
        """Estimate the cost of one fit.

        Args:
            row_count: The number of training rows.
            input_count: The number of inputs.

        Returns:
            The workload from which `device="auto"` selects a device.
        """
        search_count = len(self.populations)
        return estimate_search_workload(
            Layout(input_count, tuple(self.hidden)),
            min(row_count, RowLimits().max_ranking_rows),
            sum(self.populations) // search_count,
            self.iterations * search_count,
        )

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "weights" and, without `refine`, "convergence" and "populations".
        """
        tables = {"weights": build_weight_table(self.networks_, self.encoder_.names)}
        # The variants with and without `refine` have the same searches, which are reported once.
        if self.refine:
            return tables
        populations = {
            "population": list(self.populations),
            "training RMSE": self.training_errors_,
            "chosen": np.arange(len(self.training_errors_)) == self.training_errors_.argmin(),
        }
        return tables | {
            "convergence": self.convergence_.to_frame(),
            "populations": pd.DataFrame(populations),
        }


def _to_tensors(X: Floats, y: Floats, device: torch.device) -> tuple[Tensor, Tensor]:
    return as_float_tensor(X, device, torch.float32), as_float_tensor(y, device, torch.float32)
