"""The settings that select `compare`'s models and their budgets. This module imports no torch."""

from dataclasses import dataclass, field
from typing import Any

from concrete_torch.estimators.budgets import ArchitectureBudget, TuningBudget, WeightBudget


@dataclass
class ExperimentSettings:
    """The search budgets of a comparison. The defaults are the papers'.

    Attributes:
        name: "modest", or "kandiri2021" or "li2023", which add that paper's protocol.
        architectures: The budget of an architecture search.
        weights: The budget of a weight search.
        tuning: The budget for tuning the SVR and the random forest.
        paper_populations: The population sizes to try under a paper's protocol, instead of those
            in `weights` and `tuning`.
    """

    name: str = "modest"
    architectures: ArchitectureBudget = field(default_factory=ArchitectureBudget)
    weights: WeightBudget = field(default_factory=WeightBudget)
    tuning: TuningBudget = field(default_factory=TuningBudget)
    paper_populations: list[int] | None = None

    def get_budgets(self) -> dict[str, ArchitectureBudget | WeightBudget]:
        """Return each budget by the name of its field."""
        return {"architectures": self.architectures, "weights": self.weights, "tuning": self.tuning}


@dataclass
class ModelSelection:
    """The models of a comparison.

    Attributes:
        experiment: Their search budgets.
        models: Keys of the model registry, or import paths of scikit-learn regressor classes.
        params: Constructor arguments for each model, by its key or its class's name.
        optimizer: `timeout` and hyperparameters, for each model whose optimiser declares them.
    """

    experiment: ExperimentSettings = field(default_factory=ExperimentSettings)
    models: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
