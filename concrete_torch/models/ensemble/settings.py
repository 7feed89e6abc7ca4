"""The model's settings and their defaults, shared by the estimator and the command line."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT_HIDDEN_WIDTHS = (8, 4)
AUTO, NO_PRIOR = "auto", "none"
# For each kind of search, the values of the budget settings that are None.
SEARCH_DEFAULTS = {
    "weights": {"population": 30, "iterations": 30, "members": 8, "epochs": 16},
    "architecture": {"population": 20, "iterations": 20, "members": 3, "epochs": 100},
    "formula": {"population": 30, "iterations": 400, "members": 3, "terms": 10},
}
# The default optimiser of a formula search. conf/search/formula.yaml must match it.
FORMULA_OPTIMIZER = "ga"


@dataclass
class OptimizerSettings:
    """The `optimizer.*` settings.

    Attributes:
        name: The name of a registered algorithm.
        population: The number of individuals, or None for the search's default.
        iterations: The number of generations, or None for the search's default.
        timeout: The time limit of each search in seconds, or None for no limit.
        params: Overrides of the algorithm's hyperparameters, by name.
    """

    name: str = "ssa"
    population: int | None = None
    iterations: int | None = None
    timeout: float | None = None
    params: dict[str, Any] = field(default_factory=dict)


@dataclass
class SearchSettings:
    """The `search.*` settings. None selects the value in `SEARCH_DEFAULTS`.

    Attributes:
        name: What the individuals encode: "weights", "architecture" or "formula".
        members: The number of inner folds, each of which has one network.
        epochs: The maximum number of Levenberg-Marquardt steps.
        terms: The maximum number of terms in a formula.
        hidden: The widths of the hidden layers.
        activation: The activation function of the hidden layers.
        detail: Whether Fourier networks are fitted to the residual of the searched networks.
    """

    name: str = "weights"
    members: int | None = None
    epochs: int | None = None
    terms: int | None = None
    hidden: list[int] = field(default_factory=lambda: list(DEFAULT_HIDDEN_WIDTHS))
    activation: str = "tanh"
    detail: bool = True


@dataclass
class ModelSettings:
    """The command-line settings of `StrengthRegressor`.

    Attributes:
        optimizer: The population-based optimiser and its budget.
        search: What the optimiser searches for.
        model: "blend" or "networks". "auto" is resolved on construction.
        refine: Whether Levenberg-Marquardt trains the networks that a weight search returns.
        prior: "auto", "none", or the path of a run on another table.
        drift: Whether to follow the level of the results over dates or joined files.
    """

    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    model: str = AUTO
    refine: bool = True
    prior: str | None = AUTO
    drift: bool = True

    def __post_init__(self) -> None:
        self.model = resolve_model_kind(self.model, self.refine)


def resolve_model_kind(model: str, refine: bool) -> str:
    """Resolve `model="auto"`.

    Args:
        model: The `model` setting.
        refine: The `refine` setting. False is used to evaluate the optimiser alone, whose effect
            the other base models of a blend would mask.

    Returns:
        `model`, or for "auto", "blend" if `refine` and "networks" otherwise.
    """
    if model != AUTO:
        return model
    return "blend" if refine else "networks"
