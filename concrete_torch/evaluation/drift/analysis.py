"""The evaluation of a table with dates: shifts, scores by period and the trend of the residuals."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.dates import format_iso_dates
from concrete_torch.data.timeline import Timeline, read_timeline
from concrete_torch.errors import InputError
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry, evaluate_models
from concrete_torch.evaluation.drift.change_points import (
    ResidualSeries,
    Shift,
    compute_residual_series,
)
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.evaluation.splits import build_cross_validation_protocol
from concrete_torch.evaluation.statistics.error_breakdown import (
    compute_group_scores,
    tabulate_test_rows,
)

_REFERENCE_FOLD_COUNT = 4


@dataclass(frozen=True)
class DriftAnalysis:
    """The shifts in a table's results over time.

    Attributes:
        timeline: The rows' dates.
        series: The residuals by batch, and their shifts.
    """

    timeline: Timeline
    series: ResidualSeries

    @property
    def shifts(self) -> list[Shift]:
        """The shifts. A size is a fraction for a strength, and otherwise in the target's unit."""
        convert = math.expm1 if self.series.is_relative else float
        return [Shift(day, convert(size)) for day, size in self.series.shifts]


class ResidualTrend(NamedTuple):
    """One model's test residuals, in order of casting.

    Attributes:
        days: The day of casting, of shape [rows].
        residuals: Measured minus predicted, of shape [rows].
        moving_average: The centred moving average of the residuals, with NaN at each end.
        window: The number of rows in that average.
        period_starts: The first day of each period. Empty unless the folds are periods.
        period_scores: The result of `compute_period_scores`, or None unless the folds are periods.
    """

    days: Floats
    residuals: Floats
    moving_average: Floats
    window: int
    period_starts: Floats
    period_scores: pd.DataFrame | None


def read_audited_timeline(dataset: Dataset) -> Timeline | None:
    """Read a dataset's dates, and record in its audit how they were read or why they were not.

    Args:
        dataset: The rows.

    Returns:
        The timeline, or None if the dataset has no readable dates.
    """
    if dataset.dates is None:
        return None
    try:
        timeline = read_timeline(dataset)
    except InputError as error:
        dataset.audit.messages.append(f"Errors are not followed over time. {error}")
        return None
    dataset.audit.messages += timeline.diagnostics
    return timeline


def analyze_drift(
    dataset: Dataset, timeline: Timeline | None, seed: int, device: str
) -> DriftAnalysis | None:
    """Detect shifts in the results over time.

    The residuals come from a cross-validated Gaussian process that ignores the dates. Those of an
    evaluated model would hide a shift that it follows.

    Args:
        dataset: The rows.
        timeline: Their dates, or None.
        seed: The seed of the Gaussian process and its folds.
        device: The device of the Gaussian process.

    Returns:
        The analysis, or None if `timeline` is None.
    """
    if timeline is None:
        return None
    predicted = _predict_with_reference_model(dataset, seed, device)
    return DriftAnalysis(timeline, compute_residual_series(dataset, timeline, predicted))


def compute_period_scores(
    timeline: Timeline, result: ModelResult, dataset: Dataset
) -> pd.DataFrame:
    """Score each period of a forward evaluation.

    Args:
        timeline: The rows' dates.
        result: A model's results under the forward protocol.
        dataset: The rows.

    Returns:
        One row for each period: its first and last days of casting, `from` and `to`; `trained_on`,
        the number of results available at its start; and the columns of `compute_group_scores`.
    """
    period_indices = pd.Series(result.fold_indices)[result.test_mask]
    days = pd.Series(timeline.casting_days)[result.test_mask].groupby(period_indices)
    periods = {
        "from": format_iso_dates(days.min()),
        "to": format_iso_dates(days.max()),
        "trained_on": [int((timeline.result_days < start).sum()) for start in days.min()],
    }
    scores = compute_group_scores(tabulate_test_rows(result, dataset), period_indices)
    return pd.DataFrame(periods).join(scores)


def compute_residual_trend(
    timeline: Timeline, result: ModelResult, dataset: Dataset
) -> ResidualTrend:
    """Order a model's test residuals by day of casting, and smooth them.

    Args:
        timeline: The rows' dates. Rows without a date are excluded.
        result: The model's results.
        dataset: The rows.

    Returns:
        The residuals and their moving average.
    """
    rows = np.flatnonzero(result.test_mask & timeline.has_date)
    rows = rows[np.argsort(timeline.casting_days[rows], kind="stable")]
    days, residuals = timeline.casting_days[rows], (result.measured - result.predicted)[rows]
    window = int(np.clip(len(rows) // 15, 5, 200))
    moving_average = pd.Series(residuals).rolling(window, center=True).mean().to_numpy()
    starts: Floats = np.empty(0)
    scores = None
    if result.folds_are_periods:
        starts = np.asarray(pd.Series(days).groupby(result.fold_indices[rows]).min(), float)
        scores = compute_period_scores(timeline, result, dataset)
    return ResidualTrend(days, residuals, moving_average, window, starts, scores)


def _predict_with_reference_model(dataset: Dataset, seed: int, device: str) -> Floats:
    split = "mix" if dataset.groups.max() + 1 >= 2 * _REFERENCE_FOLD_COUNT else "row"
    protocol = build_cross_validation_protocol(dataset, split, _REFERENCE_FOLD_COUNT, seed)
    protocol = replace(protocol, splits=[fold for fold in protocol.splits if not fold.is_reported])
    entry = ModelEntry("reference", "", ProcessRegressor(device, seed))
    (result,) = evaluate_models(dataset, [EvaluationPlan(protocol, [entry])])[0].model_results
    if result.failure is not None:
        raise result.failure
    return result.predicted
