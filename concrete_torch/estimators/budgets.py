"""The papers' search budgets, which are the defaults of the baselines and of `compare`."""

from dataclasses import dataclass


@dataclass
class ArchitectureBudget:
    """The budget of the architecture search in Kandiri et al. 2021.

    Attributes:
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
        folds: The number of inner folds on which each architecture is scored.
        epochs: The maximum number of Levenberg-Marquardt epochs for each network.
    """

    population: int = 30
    iterations: int = 100
    folds: int = 5
    epochs: int = 1000


@dataclass
class WeightBudget:
    """The budget of the weight search in Li et al. 2023.

    Attributes:
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
    """

    population: int = 75
    iterations: int = 300


@dataclass
class TuningBudget(WeightBudget):
    """The budget of the hyperparameter search in Li et al. 2023.

    Attributes:
        population: The optimiser's population.
        iterations: The optimiser's iteration count.
        folds: The number of inner folds on which each grid point is scored.
    """

    folds: int = 5
