"""From the results so far to the next round of trials."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.mix_design.constraints.property_loader import resolve_model
from concrete_torch.mix_design.specification.settings import (
    ModelSource,
    Quantity,
    SettingValue,
    TableSource,
)
from concrete_torch.mix_design.trials.descriptions import describe_diagnostics, describe_round
from concrete_torch.mix_design.trials.forecast import TrialForecaster
from concrete_torch.mix_design.trials.problem import TrialProblem
from concrete_torch.mix_design.trials.problem_builder import build_trial_problem, parse_step
from concrete_torch.mix_design.trials.results import TrialRound
from concrete_torch.mix_design.trials.search import (
    sample_admissible_mixes,
    search_trials,
    select_by_saving,
    select_space_filling,
)
from concrete_torch.mix_design.trials.settings import TrialSettings
from concrete_torch.models.ensemble.model import StrengthModel

# Unless `step` is set, these are tried in order until a mix satisfies the limits. With `ranges`,
# which bound the trials anyway, the first is skipped.
_DEFAULT_STEPS = (0.3, 0.6, 1.2, 2.4)


def suggest_trials(
    model: ModelSource | None = None,
    strength: Quantity | Sequence[Quantity] | None = None,
    age: Quantity | Sequence[Quantity] = DEFAULT_AGE_DAYS,
    **settings: SettingValue | Sequence[TableSource],
) -> pd.DataFrame:
    """Suggest the trial batches with the highest expected saving in carbon or cost.

    Args:
        model: A fitted `StrengthRegressor`, a loaded model, or the path of a model file or run.
            Without one, the trials cover `ranges` or `candidates` evenly.
        strength: The mean strength to reach, or one for each age.
        age: The age of each strength, in days unless it has a unit.
        **settings: The other fields of `TrialSettings`, such as `count` and `candidates`.

    Returns:
        The table of `mixes.csv`, with each trial's `probability` of reaching the targets. Rows of
        `candidates` keep their index. `attrs["expected_saving"]` is that of the round, or None
        while no tested mix qualifies, and `attrs["summary"]` is a list of sentences.

    Raises:
        InputError: If a setting is invalid, or no new mix satisfies the limits.
    """
    valid_names = [field.name for field in fields(TrialSettings)]
    for name in settings.keys() - valid_names:
        raise InputError(
            f"suggest_trials has no setting '{name}'.{format_suggestion(name, valid_names)}"
        )
    trials = plan_round(
        None if model is None else resolve_model(model, "suggest_trials"),
        TrialSettings(strength=strength, age=age, **cast("dict[str, Any]", settings)),
    )
    table = trials.to_frame()
    table.attrs["expected_saving"] = trials.forecast and trials.forecast.expected_saving
    table.attrs["summary"] = [*describe_round(trials), *describe_diagnostics(trials)]
    return table


def plan_round(model: StrengthModel | None, settings: TrialSettings) -> TrialRound:
    """Select the next round of trials.

    Args:
        model: The strength model, or None before the first results.
        settings: The targets, the limits and the source of mixes.

    Returns:
        The trials, with their forecasts.

    Raises:
        InputError: If a setting is invalid, or no new mix satisfies the limits.
    """
    steps: Sequence[float] = _DEFAULT_STEPS
    if settings.step is not None:
        steps = [parse_step(settings.step)]
    elif model is None or settings.candidates is not None:
        steps = _DEFAULT_STEPS[:1]
    elif settings.ranges is not None:
        steps = _DEFAULT_STEPS[1:]
    errors = []
    for step in steps:
        try:
            problem = build_trial_problem(model, settings, step)
            if problem.candidates is not None:
                return _select_candidates(problem, problem.candidates.mixes, settings)
            return _search_region(problem, settings)
        except InputError as error:
            errors.append(error)
    raise errors[-1]


def _search_region(problem: TrialProblem, settings: TrialSettings) -> TrialRound:
    pool = sample_admissible_mixes(problem, settings)
    if problem.model is None:
        mixes = pool[select_space_filling(problem, pool, settings.count)]
        return TrialRound(problem, _sort_by_objective(problem, mixes), settings.count)
    forecaster = TrialForecaster.fit(problem, problem.model, pool)
    acquisition = forecaster.create_acquisition(settings.count, settings.seed)
    mixes = _sort_by_objective(problem, search_trials(forecaster, acquisition, pool, settings))
    return TrialRound(
        problem, mixes, settings.count, forecaster.forecast_round(mixes, settings.seed)
    )


def _sort_by_objective(problem: TrialProblem, mixes: Floats) -> Floats:
    return mixes[problem.region.compute_objective(mixes).argsort(kind="stable")]


def _select_candidates(problem: TrialProblem, mixes: Floats, settings: TrialSettings) -> TrialRound:
    mixes = problem.set_age(mixes)
    indices = np.sort(np.unique(mixes, axis=0, return_index=True)[1])
    existing = np.vstack((problem.tested_mixes, problem.pending_mixes))
    indices = indices[problem.match_mixes(mixes[indices], existing) < 0]
    if not len(indices := indices[problem.is_admissible(mixes[indices])]):
        raise InputError(
            "candidates has no mix that is untested and satisfies the limits. Add other mixes, or "
            "relax limits or fixed."
        )
    if problem.model is None:
        indices = np.sort(indices[select_space_filling(problem, mixes[indices], settings.count)])
        return TrialRound(problem, mixes[indices], settings.count, None, indices)
    forecaster = TrialForecaster.fit(problem, problem.model, mixes[indices])
    acquisition = forecaster.create_acquisition(settings.count, settings.seed)
    indices = indices[select_by_saving(forecaster, acquisition, mixes[indices], settings.count)]
    forecast = forecaster.forecast_round(mixes[indices], settings.seed)
    return TrialRound(problem, mixes[indices], settings.count, forecast, indices)
