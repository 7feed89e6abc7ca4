"""The results of a sweep's jobs, as the input of `analyze_sweep`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class ConvergenceCurve(NamedTuple):
    """The progress of one search.

    Attributes:
        evaluation_counts: The cumulative number of fitness evaluations after each generation.
        best_fitness: The lowest fitness up to each generation.
    """

    evaluation_counts: Sequence[int]
    best_fitness: Sequence[float]


@dataclass(frozen=True)
class SweepRun:
    """The result of one configuration with one seed.

    Attributes:
        settings: The swept overrides without `seed`, such as `{"optimizer": "ga"}`.
        seed: The seed of the folds and of the model. Runs with equal seeds are paired.
        test_rmse: The held-out RMSE, or NaN if the run failed.
        train_rmse: The RMSE on the training rows, or NaN if the run failed.
        convergence: The search's progress on all rows, or None if the model has no search.
        network_weight: The searched networks' weight in the blend, or None if there are none.
        objective: The value that the job returned to Hydra's sweeper, if any.
        unit: The target's unit.
        protocol: The name of the evaluation protocol.
        data_digest: The dataset's SHA-256 digest.
        error: The failure message, or None if the run finished.
    """

    settings: Mapping[str, str]
    seed: int
    test_rmse: float = math.nan
    train_rmse: float = math.nan
    convergence: ConvergenceCurve | None = None
    network_weight: float | None = None
    objective: float | None = None
    unit: str | None = None
    protocol: str = ""
    data_digest: str = ""
    error: str | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the run has no error and a finite `test_rmse`."""
        return self.error is None and math.isfinite(self.test_rmse)

    @property
    def final_fitness(self) -> float:
        """The search's best fitness at its last generation, or NaN without a search."""
        if self.convergence is None or not len(self.convergence.best_fitness):
            return math.nan
        return self.convergence.best_fitness[-1]
