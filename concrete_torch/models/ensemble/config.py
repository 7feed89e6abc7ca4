"""`TrainingConfig`: the validation of a model's settings, and the cost of its fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Schema
from concrete_torch.errors import InputError, require_at_least, require_choice
from concrete_torch.kernels.activations import ACTIVATIONS
from concrete_torch.kernels.layout import Layout
from concrete_torch.models.ensemble.settings import AUTO, NO_PRIOR, SEARCH_DEFAULTS
from concrete_torch.models.neural.fitting import (
    PENALTIES,
    NetworkConfig,
    estimate_network_workload,
)
from concrete_torch.models.neural.searches import estimate_architecture_workload
from concrete_torch.models.prior.model import Prior
from concrete_torch.models.prior.selection import PriorSetting, select_prior
from concrete_torch.networks.architecture_search import EXHAUSTIVE, list_architectures
from concrete_torch.networks.architectures import as_architecture
from concrete_torch.optimizers import ALGORITHMS, Optimizer, OptimizerParams, resolve_params
from concrete_torch.runtime.device_selection import Workload

MODEL_KINDS = (AUTO, "blend", "networks")
MAX_GIGABYTES = 4
MAX_MEMBERS = 100
MAX_TERMS = 20
# Tuning the Gaussian process, Adam and formula search launch many small kernels at any table size.
_FIXED_WORKLOAD = Workload(launch_count=200_000)


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that determine a fit. `StrengthRegressor` describes each in full.

    Attributes:
        optimizer: The population-based optimiser.
        optimizer_params: Overrides of its hyperparameters, or None.
        timeout: The time limit of each search in seconds, or None for no limit.
        model: One of `MODEL_KINDS`.
        search: A key of `SEARCH_DEFAULTS`.
        population: The number of individuals, or None for the search's default.
        iterations: The number of generations, or None for the search's default.
        members: The number of inner folds, or None for the search's default.
        epochs: The maximum number of LM steps, or None for the search's default.
        terms: The maximum number of terms in a formula, or None for the default.
        hidden: The widths of the hidden layers.
        activation: The activation function of the hidden layers.
        refine: Whether LM trains the networks that a weight search returns.
        use_fourier_networks: Whether Fourier networks are fitted to their residual.
        prior: The source of the prior mean.
    """

    optimizer: Optimizer
    optimizer_params: OptimizerParams | None
    timeout: float | None
    model: str
    search: str
    population: int | None
    iterations: int | None
    members: int | None
    epochs: int | None
    terms: int | None
    hidden: Sequence[int]
    activation: str
    refine: bool
    use_fourier_networks: bool
    prior: PriorSetting

    def resolve_budget(self, input_count: int = 1) -> dict[str, int]:
        """Validate the settings, and apply the search's defaults.

        Args:
            input_count: The number of network inputs, for the estimate of memory.

        Returns:
            `population`, `iterations`, `members`, and `epochs` or (for a formula) `terms`.

        Raises:
            InputError: If a setting is invalid, or the fit would exceed `MAX_GIGABYTES`.
        """
        self._validate_optimizer()
        self._validate_choices()
        overrides = {
            "population": self.population,
            "iterations": self.iterations,
            "members": self.members,
            "epochs": self.epochs,
            "terms": self.terms,
        }
        budget: dict[str, int] = {}
        for name, default in SEARCH_DEFAULTS[self.search].items():
            value = default if overrides[name] is None else overrides[name]
            if not isinstance(value, Integral):
                raise InputError(f"{name} must be a whole number; got {value!r}.")
            budget[name] = int(value)
            require_at_least(name, budget[name], 2 if name == "members" else 1)
        for name, max_value in (("members", MAX_MEMBERS), ("terms", MAX_TERMS)):
            if budget.get(name, 0) > max_value:
                raise InputError(f"{name} must be at most {max_value}; got {budget[name]}.")
        if (gigabytes := self._estimate_bytes(budget, input_count) / 1e9) > MAX_GIGABYTES:
            raise InputError(
                f"This fit would need about {gigabytes:,.0f} GB of memory, and the limit is "
                f"{MAX_GIGABYTES} GB. Reduce population, members or hidden."
            )
        return budget

    def resolve_prior(self, values: Floats, targets: Floats, schema: Schema) -> Prior | None:
        """Select a prior that was not fitted to any of these rows.

        Args:
            values: [rows, inputs].
            targets: [rows].
            schema: The columns of `values`, and the target.

        Returns:
            The prior, or None. A formula has none. Neither has `refine=False` by default, since
            that setting evaluates the optimiser alone.
        """
        if self.search == "formula" or (self.prior == AUTO and not self.refine):
            return None
        return select_prior(self.prior, values, targets, schema)

    def build_network_config(self, budget: dict[str, int]) -> NetworkConfig:
        """Build the configuration of the weight search.

        Args:
            budget: Its `population`, `iterations` and `epochs`.

        Returns:
            The configuration.
        """
        return NetworkConfig(
            self.optimizer,
            budget["population"],
            budget["iterations"],
            as_architecture(self.hidden),
            self.activation,
            self.refine,
            budget["epochs"],
            optimizer_params=self.optimizer_params,
            timeout=self.timeout,
        )

    def estimate_workload(self, row_count: int, input_count: int) -> Workload:
        """Estimate the work of one fit that a GPU could run.

        Args:
            row_count: The number of training rows.
            input_count: The number of inputs.

        Returns:
            The workload.

        Raises:
            InputError: If a setting is invalid.
        """
        budget = self.resolve_budget()
        if self.search == "formula":
            return _FIXED_WORKLOAD
        if self.search == "weights":
            return _FIXED_WORKLOAD + estimate_network_workload(
                self.build_network_config(budget), row_count, input_count, budget["members"]
            )
        population, iterations = budget["population"], budget["iterations"]
        if self.optimizer == EXHAUSTIVE:
            population, iterations = len(list_architectures()), 1
        return _FIXED_WORKLOAD + estimate_architecture_workload(
            row_count, input_count, population, iterations, budget["members"], budget["epochs"]
        )

    def _validate_optimizer(self) -> None:
        if isinstance(self.optimizer, str):
            require_choice("optimizer", self.optimizer, [*ALGORITHMS, EXHAUSTIVE])
        if self.optimizer != EXHAUSTIVE:
            resolve_params(self.optimizer, self.optimizer_params)
        elif self.optimizer_params or self.timeout is not None:
            raise InputError(
                "optimizer=exhaustive scores every architecture, so it takes no hyperparameter "
                "and no timeout. Remove them, or select another optimizer."
            )
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout > 0):
            raise InputError(f"timeout must be a positive number of seconds; got {self.timeout!r}.")

    def _validate_choices(self) -> None:
        require_choice("model", self.model, MODEL_KINDS)
        require_choice("search", self.search, SEARCH_DEFAULTS)
        require_choice("activation", self.activation, ACTIVATIONS)
        actual = f"got search={self.search}"
        if self.search != "formula" and self.terms is not None:
            raise InputError(f"terms needs search=formula; {actual}.")
        if self.search == "formula" and self.prior not in (AUTO, NO_PRIOR, None):
            raise InputError("search=formula takes no prior. Remove the prior setting.")
        if self.search != "architecture" and self.optimizer == EXHAUSTIVE:
            raise InputError(f"optimizer=exhaustive needs search=architecture; {actual}.")
        if self.search != "weights" and not self.refine:
            raise InputError(
                f"refine=false needs search=weights; {actual}, which trains every candidate."
            )

    def _estimate_bytes(self, budget: dict[str, int], input_count: int) -> int:
        """Estimate peak memory. An optimiser holds about ten float32 copies of its population."""
        weight_count = Layout(input_count, as_architecture(self.hidden)).size
        bytes_per_gene, members = 40 * budget["population"], budget["members"]
        if self.search == "formula":  # each inner fold has separate normal equations
            return bytes_per_gene * members * (budget["terms"] + 2) ** 2
        gene_count = members * weight_count if self.search == "weights" else 12
        # LM holds three Gram matrices on each core.
        lm_bytes = 24 * weight_count**2 + 40 * len(PENALTIES) * members * weight_count
        return max(bytes_per_gene * gene_count, lm_bytes if self.refine else 0)
