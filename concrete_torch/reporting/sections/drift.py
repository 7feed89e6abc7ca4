"""The report's section on a table with dates: errors over time, and their shifts."""

import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.data.dates import format_iso_dates
from concrete_torch.evaluation.drift.analysis import DriftAnalysis, ResidualTrend
from concrete_torch.evaluation.drift.change_points import FALSE_ALARM_RATE, MIN_SEGMENT_DAYS
from concrete_torch.reporting.figures.drift import format_shift_size, plot_residuals_over_time
from concrete_torch.reporting.page import ReportPage
from concrete_torch.reporting.sections.summary import format_group_scores


def describe_shifts(drift: DriftAnalysis, dataset: Dataset) -> str:
    """Describe the detected shifts, for the console and the report.

    Args:
        drift: The result of `analyze_drift`.
        dataset: The rows, whose target is named.

    Returns:
        One sentence.
    """
    target = dataset.schema.target
    if not drift.series.is_long_enough:
        return (
            f"A shift over time cannot be detected in under {2 * MIN_SEGMENT_DAYS} days of casting."
        )
    if not drift.shifts:
        return f"No shift in {target.noun} over time was found."
    clauses = [
        f"{'rose' if size > 0 else 'fell'} by about "
        f"{format_shift_size(abs(size), drift.series.is_relative, target.unit).lstrip('+')} "
        f"around {format_iso_dates(day)}"
        for day, size in drift.shifts
    ]
    return (
        "The materials seem to have shifted: for the same compositions, "
        f"{target.noun} {', then '.join(clauses)}."
    )


def format_period_scores(scores: pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """Label the scores of a forward evaluation for display.

    Args:
        scores: The result of `compute_period_scores`.
        unit: The target's unit.

    Returns:
        One row for each period, named by its dates.
    """
    table = scores.set_index(scores["from"] + " to " + scores["to"])
    table = table.drop(columns=["from", "to", "width"]).rename(columns={"trained_on": "Trained on"})
    return format_group_scores(table, "Cast", unit)


def add_drift_section(
    page: ReportPage, drift: DriftAnalysis, trend: ResidualTrend, model_label: str, dataset: Dataset
) -> None:
    """Add the shifts, and the residual `trend` of the model `model_label`."""
    unit = dataset.schema.target.unit
    advice = (
        " A change in curing or testing looks the same. The default model estimates the level of "
        "each period and predicts for the latest, unless drift=false. The baselines do not."
    )
    page.add_section("Over time")
    page.add_paragraph(describe_shifts(drift, dataset) + advice * bool(drift.shifts))
    if trend.period_scores is None:
        page.add_paragraph(
            "The score of this run mixes earlier and later tests. For the error to expect from now "
            "on, run it with split=time."
        )
    else:
        page.add_table(
            "error_by_period",
            format_period_scores(trend.period_scores, unit),
            f"{model_label}, by period. A bias above zero means that results were lower than "
            "predicted.",
        )
    page.add_figure(
        "errors_over_time",
        plot_residuals_over_time(drift, trend, unit),
        f"Above, each result minus its prediction by {model_label}, which has no step if that "
        "model follows the level. Below, the cumulative sum (CUSUM) of each batch's residual from "
        "a Gaussian process fitted "
        "to other tests of all periods. It rises while results are high, falls while they are low, "
        f"and turns at a shift. The false alarm rate is about {FALSE_ALARM_RATE:.0%}.",
    )
