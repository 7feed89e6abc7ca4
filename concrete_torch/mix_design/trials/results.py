"""A round of trials, and the table of `mixes.csv`."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Integers
from concrete_torch.mix_design.results.proposals import (
    append_columns,
    build_objective_columns,
    build_property_columns,
    build_proportion_columns,
    build_yield_columns,
)
from concrete_torch.mix_design.results.unit_conversion import convert_mix_table
from concrete_torch.mix_design.trials.forecast import TrialForecast
from concrete_torch.mix_design.trials.problem import TrialProblem

# A round is unlikely to pay if its expected saving is below this fraction of the best objective.
MIN_USEFUL_SAVING = 0.01
# The lowest probabilities of a likely and of a possible saving.
_LIKELY_PROBABILITY, _POSSIBLE_PROBABILITY = 0.5, 0.2
_FORECAST_COLUMNS = (
    "predicted",
    "lower",
    "upper",
    "required",
    "allowance",
    "probability",
    "purpose",
)


class Purpose(StrEnum):
    """What a trial is for. The values are those of the column `purpose`.

    Attributes:
        COVERAGE: There are no results yet, and the trials cover the ranges.
        FEASIBILITY: No tested mix reaches the targets, and this one may.
        LIKELY_SAVING: It improves on the best tested mix, with a probability of at least 50%.
        POSSIBLE_SAVING: It does so with a probability of 20% to 50%.
        EXPLORATION: It does so with a lower probability.
        NO_SAVING: It is the nearest to a saving, since no other candidate is left.
    """

    COVERAGE = "cover the ranges"
    FEASIBILITY = "reach the target"
    LIKELY_SAVING = "likely saving"
    POSSIBLE_SAVING = "possible saving"
    EXPLORATION = "explore"
    NO_SAVING = "more data only"


@dataclass(frozen=True)
class TrialRound:
    """The trials to cast next.

    Attributes:
        problem: The problem that they were selected for.
        mixes: [trials, inputs], in the model's units.
        requested_count: The number of trials that the user requested.
        forecast: Their forecast, or None without a model.
        candidate_indices: Their indices in the list of candidates, or None without one.
    """

    problem: TrialProblem
    mixes: Floats
    requested_count: int
    forecast: TrialForecast | None = None
    candidate_indices: Integers | None = None

    @property
    def purposes(self) -> list[Purpose]:
        """The purpose of each trial."""
        best_objective = self.problem.best_objective
        if self.forecast is None or best_objective is None:
            purpose = Purpose.COVERAGE if self.forecast is None else Purpose.FEASIBILITY
            return [purpose] * len(self.mixes)

        def classify_trial(objective: float, probability: float) -> Purpose:
            if objective >= best_objective:
                return Purpose.NO_SAVING
            if probability >= _LIKELY_PROBABILITY:
                return Purpose.LIKELY_SAVING
            is_possible = probability >= _POSSIBLE_PROBABILITY
            return Purpose.POSSIBLE_SAVING if is_possible else Purpose.EXPLORATION

        objectives = self.problem.region.compute_objective(self.mixes)
        return list(map(classify_trial, objectives, self.forecast.probability))

    @property
    def is_unlikely_to_pay(self) -> bool:
        """Whether the expected saving is below `MIN_USEFUL_SAVING` of the best tested mix's."""
        saving, best = self.forecast and self.forecast.expected_saving, self.problem.best_objective
        return saving is not None and best is not None and saving < MIN_USEFUL_SAVING * abs(best)

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the trials.

        Returns:
            The table of `mixes.csv`. Rows from a list of candidates keep their cells and index.
        """
        problem, region = self.problem, self.problem.region
        contents = problem.create_contents(self.mixes)
        columns: dict[str, ArrayLike] = {}
        if (forecast := self.forecast) is not None:
            for index, (age, strength) in enumerate(problem.targets):
                suffix = f"_{age.days:g}" if index else ""
                columns[f"predicted{suffix}"] = forecast.predicted[:, index]
                columns[f"lower{suffix}"] = forecast.lower[:, index]
                columns[f"upper{suffix}"] = forecast.upper[:, index]
                columns[f"required{suffix}"] = strength
                columns[f"allowance{suffix}"] = (forecast.predicted - forecast.mean)[:, index]
        columns["probability"] = np.nan if forecast is None else forecast.probability
        columns["purpose"] = [purpose.value for purpose in self.purposes]
        columns |= build_property_columns(region, contents.mixes)
        columns |= build_objective_columns(region, self.mixes)
        if problem.best_objective is not None:
            savings = problem.best_objective - region.compute_objective(self.mixes)
            columns[f"{region.objective}_saving"] = savings
        if np.isfinite(problem.step):
            columns["distance"] = problem.find_nearest_anchors(self.mixes)[0]
        if problem.schema.get_indices(["water"]) and problem.schema.get_indices(["cement"]):
            columns |= build_proportion_columns(region, contents)
        columns |= build_yield_columns(region, contents)
        inputs = problem.schema.to_frame(contents.mixes)
        table = convert_mix_table(region, append_columns(inputs, columns))
        if problem.candidates is None or self.candidate_indices is None:
            return table
        # A list that came from an earlier round or a design has outdated forecasts.
        rows = problem.candidates.table.iloc[self.candidate_indices]
        rows = rows.drop(columns=list(_FORECAST_COLUMNS), errors="ignore")
        return append_columns(rows, dict(table.iloc[:, inputs.shape[1] :]))
