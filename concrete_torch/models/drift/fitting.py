"""Estimating the level history of a training set from a pilot model's out-of-fold residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.models.drift.history import LevelHistory
from concrete_torch.models.drift.posterior import BatchResiduals, LevelPosterior, estimate_level
from concrete_torch.models.drift.times import RowTimes
from concrete_torch.models.ensemble.base_models import fit_cached_gaussian_process
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.ensemble.settings import SEARCH_DEFAULTS
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.prior.model import Prior
from concrete_torch.models.trees.fitting import fit_forest
from concrete_torch.models.uncertainty.domain import sample_reference_rows

_MIN_BATCH_COUNT, _MAX_PERIOD_COUNT = 15, 100
# A model follows the level only if it probably changed, and by at least this fraction.
_MIN_DRIFT_PROBABILITY, _MIN_LEVEL_RANGE = 0.5, 0.02
# For a target with negative values, a level of 1 is this many standard deviations.
_ADDITIVE_SENSITIVITY = 3.0
# The lower bound of a predicted square root, as a fraction of the mean.
_MIN_RELATIVE_ROOT = 0.2
# Intervals allow for the drift over this fraction of the table's time span, and for the scatter of
# this fraction of its latest rows.
_HORIZON_FRACTION = 0.2
_MIN_RECENT_ROW_COUNT = 30
_DRIFT_SAMPLE_SIZE = 200


class LevelFit(NamedTuple):
    """A level history, and what follows from it.

    Attributes:
        history: The level of each period.
        training: The training set, with its targets adjusted to the latest level.
        future_errors: An equally weighted sample of the latest level's error in the near future,
            on the transformed scale.
        is_recent: [rows of the domain], True for the latest rows.
    """

    history: LevelHistory
    training: TrainingSet
    future_errors: Floats
    is_recent: Mask

    def apply_to_model(self, model: StrengthModel) -> StrengthModel:
        """Record the history in a model that was fitted to `training`, and widen its intervals."""
        errors = np.abs(np.asarray(model.domain.out_of_fold_errors))
        calibration = model.calibration.widen(self.future_errors, float(errors.mean()))
        # The scatter may drift too. Intervals follow an increase, but not a decrease.
        if self.is_recent.sum() >= _MIN_RECENT_ROW_COUNT and errors.any():
            factor = max(1.0, float(errors[self.is_recent].mean() / errors.mean()))
            calibration = replace(calibration, scores=tuple(factor * s for s in calibration.scores))
        return replace(model, calibration=calibration, level_history=self.history)


def fit_level_history(
    training: TrainingSet, times: RowTimes, device: torch.device, prior: Prior | None
) -> LevelFit | None:
    """Estimate how the level of the results changed over time.

    The pilot is the ensemble's Gaussian process, which the ensemble reuses if there is no drift.

    Args:
        training: The training rows.
        times: The time of each of those rows.
        device: The device on which to fit the pilot.
        prior: The ensemble's prior, or None.

    Returns:
        The fit, or None if there is too little evidence of a change.
    """
    rows = np.flatnonzero(~np.isnan(times.values))
    keys = np.column_stack((times.values[rows], training.mix_indices[rows]))
    batch_keys, batch_indices = np.unique(keys, axis=0, return_inverse=True)
    batch_times, batch_mixes = batch_keys.T
    if len(batch_keys) < _MIN_BATCH_COUNT or not np.ptp(batch_times):
        return None
    starts = _choose_period_starts(batch_times)
    periods = np.searchsorted(starts, batch_times, "right") - 1

    fold_count = SEARCH_DEFAULTS["weights"]["members"]
    problem = TrainingProblem.from_training_set(
        training, fold_count, device, prior, include_totals=True
    )
    target_scale = problem.target_scale
    is_small = len(problem.y) <= training.row_limits.max_rows_with_gaussian_process
    pilot = fit_cached_gaussian_process(problem) if is_small else fit_forest(problem)
    residuals, sensitivities = _compute_residuals(problem, pilot.out_of_fold)
    columns = np.column_stack((residuals, sensitivities, problem.X.cpu().numpy()))
    means = pd.DataFrame(columns[rows]).groupby(batch_indices).mean().to_numpy()
    mixes: Integers = np.unique(batch_mixes, return_inverse=True)[1]
    batches = BatchResiduals(means[:, 0], means[:, 1], means[:, 2:], mixes, periods)
    posterior = estimate_level(batches, starts, has_transients=times.are_dates)
    is_probable = posterior.drift_probability >= _MIN_DRIFT_PROBABILITY
    if not is_probable or np.ptp(posterior.levels) < _MIN_LEVEL_RANGE:
        return None

    # The pilot predicts at the mean level. A level L multiplies the square root by 1 + L / 2.
    levels = posterior.levels - posterior.levels[periods].mean()
    if target_scale.uses_sqrt:
        offsets = 2 * np.log(np.maximum(1 + levels / 2, _MIN_RELATIVE_ROOT))
    else:
        offsets = levels * _ADDITIVE_SENSITIVITY * target_scale.scale
    offsets -= offsets[-1]
    sample = sample_reference_rows(
        torch.tensor(training.mix_indices), training.row_limits.max_reference_rows
    )
    history = LevelHistory(
        starts=tuple(starts.tolist()),
        end=float(batch_times[-1]),
        offsets=tuple(offsets.tolist()),
        mean_offset=float(offsets[periods[batch_indices]].mean()),
        is_relative=target_scale.uses_sqrt,
        are_dates=times.are_dates,
        measured_targets=torch.tensor(training.targets)[sample],
    )
    targets = history.adjust_to_latest(training.targets, times.values)
    targets = np.minimum(targets, target_scale.max_value or np.inf)
    cache = training.cache.bind_data(
        training.values, targets, training.mix_indices, training.group_indices, training.seed
    )
    future_errors = _sample_future_errors(posterior, _HORIZON_FRACTION * times.are_dates)
    return LevelFit(
        history,
        replace(training, targets=targets, cache=cache),
        future_errors * sensitivities.mean(),
        times.values[sample.numpy()] >= np.nanquantile(times.values, 1 - _HORIZON_FRACTION),
    )


def _choose_period_starts(batch_times: Floats) -> Floats:
    """Return every distinct time, or else periods that shorten towards the end of a long series."""
    if len(distinct := np.unique(batch_times)) <= _MAX_PERIOD_COUNT:
        return distinct
    remaining_fractions = np.linspace(1, 0, _MAX_PERIOD_COUNT, endpoint=False) ** 1.5
    return np.unique(batch_times[((1 - remaining_fractions) * len(batch_times)).astype(int)])


def _compute_residuals(
    problem: TrainingProblem, out_of_fold: torch.Tensor
) -> tuple[Floats, Floats]:
    """Return the transformed residuals, and their derivatives with respect to the level."""
    scale, residuals = problem.target_scale, (problem.y - out_of_fold).double().cpu().numpy()
    if not scale.uses_sqrt:
        return residuals, np.full(len(residuals), _ADDITIVE_SENSITIVITY)
    roots = np.sqrt(problem.training.targets) - residuals * scale.scale
    return residuals, np.maximum(roots, _MIN_RELATIVE_ROOT * scale.mean) / (2 * scale.scale)


def _sample_future_errors(posterior: LevelPosterior, horizon: float) -> Floats:
    """Sample the level's error at a uniform time within `horizon`, a fraction of the time span.

    It is the error of the estimate, plus the random walk, plus the steps at their past frequency.
    """
    variance = posterior.latest_variance + posterior.random_walk_variance * horizon / 2
    errors = np.sqrt(variance) * ndtri((np.arange(_DRIFT_SAMPLE_SIZE) + 0.5) / _DRIFT_SAMPLE_SIZE)
    # This table was selected for having a change, so half a step is deducted from its count.
    step_probability = horizon / 2 * (1 - 0.5 / max(1, len(posterior.step_sizes)))
    steps = np.repeat(posterior.step_sizes, round(_DRIFT_SAMPLE_SIZE * step_probability))
    errors[np.linspace(0, len(errors) - 1, len(steps)).astype(int)] += steps
    return np.asarray(errors)
