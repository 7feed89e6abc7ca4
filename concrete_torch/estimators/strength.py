"""`StrengthRegressor`, the estimator that `train` fits, and its Gaussian process alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.alignment import InputTable
from concrete_torch.data.inference.overrides import RoleOverrides
from concrete_torch.data.schema import Schema
from concrete_torch.estimators.assembled import AssembledRegressor
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.drift.fitting import fit_level_history
from concrete_torch.models.drift.times import RowTimes
from concrete_torch.models.ensemble.assembly import assemble_model
from concrete_torch.models.ensemble.base_models import fit_cached_gaussian_process
from concrete_torch.models.ensemble.config import TrainingConfig
from concrete_torch.models.ensemble.fitting import fit_ensemble
from concrete_torch.models.ensemble.settings import (
    AUTO,
    DEFAULT_HIDDEN_WIDTHS,
    FORMULA_OPTIMIZER,
    SEARCH_DEFAULTS,
    ModelSettings,
    OptimizerSettings,
    SearchSettings,
)
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.fitting.results import Tables, build_replay_table, build_weight_table
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.formula.fitting import FormulaConfig, build_formula_model, fit_formula
from concrete_torch.models.prior.model import Prior
from concrete_torch.models.prior.selection import PriorSetting, select_prior
from concrete_torch.optimizers import Optimizer, OptimizerParams, get_optimizer_name
from concrete_torch.runtime.device_selection import Workload


class StrengthRegressor(AssembledRegressor):
    """A stacked ensemble of networks, extra trees and a Gaussian process, with conformal intervals.

    Args:
        optimizer: "ga", "ssa", "goa", "cmrsa", "rsa", "soa", "pso", "gwo", "de", "snes",
            "cmaes", "random" or a subclass of `Algorithm`. An architecture search also takes
            "exhaustive". None selects "ssa", or "ga" for a formula.
        model: "blend", or "networks" to omit the Gaussian process and the trees. "auto" selects
            "blend", or "networks" if `refine` is False.
        search: What the individuals encode: "weights", "architecture" or "formula". A formula is
            the whole model, with no blend or prior.
        population: The number of individuals. None selects the search's default.
        iterations: The number of generations. None selects the search's default.
        optimizer_params: Overrides of the optimiser's hyperparameters, such as
            `{"crossover_rate": 0.6}`.
        timeout: The time limit of each search in seconds, or None for no limit. A search that
            reaches it is not reproducible.
        members: The number of inner folds. Each has one network, trained with that fold excluded.
            None selects the search's default.
        epochs: The maximum number of Levenberg-Marquardt (LM) steps. None selects the search's
            default.
        terms: The maximum number of terms in a formula. None selects 10.
        hidden: The widths of the hidden layers, for a weight search.
        activation: The activation function of the hidden layers.
        refine: Whether LM trains the networks that a weight search returns.
        detail: Whether networks on Fourier features are fitted to the residual of those networks.
        prior: The prior mean for a small table: "auto" for the packaged one, "none", or the run
            directory or model file of a fit to another table.
        drift: Whether a fit with `dates` follows the level of the results over time, and predicts
            for the latest materials.
        roles: Columns by role, such as `{"age": "Time"}`, where the names do not identify them.
        units: Units by column name or role, such as `{"age": "months"}`. The target's key is its
            name.
        device: "auto", "cpu" or a CUDA device.
        random_state: The seed, or None for a random one.

    Attributes:
        model_: The fitted model, as `load` returns it.
        prior_: The prior that the model uses, or None.
        stacking_results_: Each base model's name, weight and out-of-fold RMSE.
        networks_: The searched networks.
        convergence_: The search's best error in each generation.
        formula_: After a formula search, its result, with the Pareto `front` of length and error.
        ranking_: After an architecture search, every architecture that was scored.
        replays_: After an exhaustive search, each optimiser's result on the scored architectures.
    """

    def __init__(
        self,
        optimizer: Optimizer | None = None,
        model: str = ModelSettings.model,
        search: str = SearchSettings.name,
        *,
        population: int | None = None,
        iterations: int | None = None,
        optimizer_params: OptimizerParams | None = None,
        timeout: float | None = None,
        members: int | None = None,
        epochs: int | None = None,
        terms: int | None = None,
        hidden: Sequence[int] = DEFAULT_HIDDEN_WIDTHS,
        activation: str = SearchSettings.activation,
        refine: bool = ModelSettings.refine,
        detail: bool = SearchSettings.detail,
        prior: PriorSetting = ModelSettings.prior,
        drift: bool = ModelSettings.drift,
        roles: RoleOverrides | None = None,
        units: Mapping[str, str] | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.optimizer = optimizer
        self.model = model
        self.search = search
        self.population = population
        self.iterations = iterations
        self.optimizer_params = optimizer_params
        self.timeout = timeout
        self.members = members
        self.epochs = epochs
        self.terms = terms
        self.hidden = hidden
        self.activation = activation
        self.refine = refine
        self.detail = detail
        self.prior = prior
        self.drift = drift
        self.roles = roles
        self.units = units
        self.device = device
        self.random_state = random_state

    @classmethod
    def from_settings(cls, settings: ModelSettings, device: str, seed: int) -> Self:
        """Create an estimator from command-line settings.

        Args:
            settings: The model's settings.
            device: The `device` parameter.
            seed: The `random_state` parameter.

        Returns:
            The unfitted estimator.
        """
        optimizer, search = settings.optimizer, settings.search
        return cls(
            optimizer.name,
            settings.model,
            search.name,
            population=optimizer.population,
            iterations=optimizer.iterations,
            optimizer_params=dict(optimizer.params) or None,
            timeout=optimizer.timeout,
            members=search.members,
            epochs=search.epochs,
            terms=search.terms,
            hidden=tuple(search.hidden),
            activation=search.activation,
            refine=settings.refine,
            detail=search.detail,
            prior=settings.prior,
            drift=settings.drift,
            device=device,
            random_state=seed,
        )

    @property
    def searches_architectures(self) -> bool:
        """Whether the fit sets `ranking_`."""
        return self.search == "architecture"

    def resolve_budget(self, input_count: int = 1) -> dict[str, int]:
        """Validate the parameters, and apply the search's defaults.

        Args:
            input_count: The number of network inputs, for the estimate of memory.

        Returns:
            `population`, `iterations`, `members`, and `epochs` or (for a formula) `terms`.

        Raises:
            InputError: If a parameter is invalid, or the fit would need too much memory.
        """
        return self._build_config().resolve_budget(input_count)

    def resolve_prior(self, values: Floats, targets: Floats, schema: Schema) -> Prior | None:
        """Resolve the `prior` parameter to a prior that was not fitted to any of these rows.

        Args:
            values: [rows, inputs].
            targets: [rows].
            schema: The columns of `values`, and the target.

        Returns:
            The prior, or None if none applies.
        """
        return self._build_config().resolve_prior(values, targets, schema)

    def estimate_workload(self, row_count: int, input_count: int) -> Workload:
        """Estimate the work of one fit that a GPU could run, from which `device="auto"` decides.

        Args:
            row_count: The number of training rows.
            input_count: The number of inputs.

        Returns:
            The workload.
        """
        return self._build_config().estimate_workload(row_count, input_count)

    def predict_at_times(
        self, X: InputTable, times: RowTimes | None
    ) -> tuple[Floats, Floats | None]:
        """Predict each row for the materials of its period, as estimated from the training rows.

        Args:
            X: A frame, matched by column name, or an array in the training order.
            times: The time of each row, or None for the latest materials.

        Returns:
            The same as `predict_with_interval`. Only the intervals of rows after the training
            period allow for future drift.
        """
        predicted, bounds = self.predict_with_interval(X)
        if times is None or (history := self.model_.level_history) is None:
            return predicted, bounds
        is_past = times.values <= history.end
        distances, _ = self.model_.compute_domain_distance(self._align_inputs(X).values[is_past])
        past_model = replace(self.model_, calibration=self._past_calibration)
        bounds[:, is_past] = past_model.compute_interval(
            predicted[is_past], distances, DEFAULT_LEVEL
        )
        return (
            history.adjust_from_latest(predicted, times.values),
            history.adjust_from_latest(bounds, times.values),
        )

    def report_tables(self) -> Tables:
        """Tabulate the networks' weights, the stacking weights and the search, or the formula.

        Returns:
            Tables by name, for display only.
        """
        if self.search == "formula":
            return self.formula_.to_tables(self.schema_)
        input_names = self.model_.encoder.names[: self.networks_.input_count]
        stacking_columns = ["part", "weight", "inner-fold RMSE"]
        tables = {
            "weights": build_weight_table(self.networks_, input_names),
            "parts": pd.DataFrame(self.stacking_results_, columns=stacking_columns),
        }
        if self.ranking_ is not None:
            tables["architectures"] = self.ranking_.to_frame()
        if self.replays_:
            return tables | {"swarms": build_replay_table(self.replays_)}
        return tables | {"convergence": self.convergence_.to_frame()}

    def _build_config(self) -> TrainingConfig:
        default = FORMULA_OPTIMIZER if self.search == "formula" else OptimizerSettings.name
        return TrainingConfig(
            optimizer=default if self.optimizer is None else self.optimizer,
            optimizer_params=self.optimizer_params,
            timeout=self.timeout,
            model=self.model,
            search=self.search,
            population=self.population,
            iterations=self.iterations,
            members=self.members,
            epochs=self.epochs,
            terms=self.terms,
            hidden=self.hidden,
            activation=self.activation,
            refine=self.refine,
            use_fourier_networks=self.detail,
            prior=self.prior,
        )

    def _describe_settings(self, config: TrainingConfig, seed: int) -> dict[str, Any]:
        """Return the parameters with their defaults resolved, for the model file."""
        settings: dict[str, Any] = self.get_params() | config.resolve_budget()
        settings.update(optimizer=get_optimizer_name(config.optimizer), random_state=seed)
        # numpy's scalars, as a grid search passes them, are not JSON-serialisable.
        if self.optimizer_params is not None:
            overrides = self.optimizer_params.items()
            settings["optimizer_params"] = {name: np.asarray(v).tolist() for name, v in overrides}
        if self.timeout is not None:
            settings["timeout"] = float(self.timeout)
        return settings

    def _fit(self, training: TrainingSet) -> None:
        self._fit_with_config(training, self._build_config())

    def _fit_over_time(self, training: TrainingSet, times: RowTimes) -> None:
        config, level_fit = self._build_config(), None
        if self.drift:
            config.resolve_budget()  # reports an invalid setting before the pilot is fitted
            # A prior must not have seen these tests, which only their measured results identify.
            prior = config.resolve_prior(training.values, training.targets, training.schema)
            config = replace(config, prior=prior)
            level_fit = fit_level_history(training, times, self._resolve_device(training), prior)
        self._fit_with_config(level_fit.training if level_fit else training, config)
        if level_fit is not None:
            self._past_calibration = self.model_.calibration
            self.model_ = level_fit.apply_to_model(self.model_)

    def _fit_with_config(self, training: TrainingSet, config: TrainingConfig) -> None:
        budget, device = config.resolve_budget(), self._resolve_device(training)
        settings = self._describe_settings(config, training.seed)
        if self.search == "formula":
            problem = TrainingProblem.from_training_set(training, budget["members"], device)
            formula_config = FormulaConfig(
                config.optimizer,
                budget["population"],
                budget["iterations"],
                budget["terms"],
                config.optimizer_params,
                config.timeout,
            )
            self.formula_ = fit_formula(problem, formula_config)
            self.convergence_ = self.formula_.convergence
            settings["model"] = "formula"
            self.model_ = build_formula_model(problem, self.formula_, settings)
            return
        result = fit_ensemble(training, config, device, settings)
        self.model_ = result.model
        self.prior_ = result.prior
        self.stacking_results_ = result.stacking_results
        self.networks_ = result.networks
        self.convergence_ = result.convergence
        self.ranking_ = result.ranking
        self.replays_ = result.replays


class ProcessRegressor(AssembledRegressor):
    """The Gaussian process of the default ensemble, as a model by itself.

    Args:
        device: "auto", "cpu" or a CUDA device.
        random_state: The seed, or None for a random one.
        prior: The prior mean for a small table, as for `StrengthRegressor`.

    Attributes:
        model_: The fitted model, as `load` returns it.
        prior_: The prior that the model uses, or None.
    """

    def __init__(
        self, device: str = "auto", random_state: int | None = 0, prior: PriorSetting = AUTO
    ) -> None:
        self.prior = prior
        self.device = device
        self.random_state = random_state

    def _fit(self, training: TrainingSet) -> None:
        prior = select_prior(self.prior, training.values, training.targets, training.schema)
        fold_count, device = SEARCH_DEFAULTS["weights"]["members"], self._resolve_device(training)
        problem = TrainingProblem.from_training_set(
            training, fold_count, device, prior, include_totals=True
        )
        self.prior_ = prior if problem.prior else None
        settings = {
            "model": "process",
            "prior": self.prior_ and self.prior_.origin,
            "random_state": training.seed,
        }
        self.model_, _ = assemble_model(problem, [fit_cached_gaussian_process(problem)], settings)
