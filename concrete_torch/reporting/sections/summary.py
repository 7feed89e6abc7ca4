"""The opening section of a report: the size of the errors, their uncertainty and their location."""

import math
from collections.abc import Sequence

import pandas as pd

from concrete_torch.data.schema import Schema
from concrete_torch.evaluation.results import Evaluation, ModelResult
from concrete_torch.evaluation.statistics.error_breakdown import ErrorBreakdown
from concrete_torch.evaluation.statistics.rmse_interval import RMSE_CONFIDENCE_LEVEL
from concrete_torch.reporting.figures.style import append_unit
from concrete_torch.reporting.page import ReportPage
from concrete_torch.reporting.published_results import PUBLISHED_RESULTS
from concrete_torch.reporting.sections.search import describe_network_weight

_WORST_ROW_TITLES = {
    "measured": "Measured",
    "predicted": "Predicted",
    "error": "Error",
    "lower": "Interval from",
    "upper": "Interval to",
}


def describe_rmse(result: ModelResult, unit: str | None) -> str:
    """Describe a model's test RMSE and its interval, for the console and the report.

    Args:
        result: The model's results.
        unit: The target's unit.

    Returns:
        One sentence for the RMSE, and another for its interval if that is defined.
    """
    lower, upper = result.rmse_interval
    interval = (
        f" Other tests of the same kind would probably give {_format_amount(lower, None)} to "
        f"{_format_amount(upper, unit)} ({RMSE_CONFIDENCE_LEVEL:.0%} confidence)."
    )
    estimate = f"The typical error (RMSE) was {_format_amount(result.test_rmse, unit)}."
    return estimate + interval * math.isfinite(lower)


def add_train_summary(
    page: ReportPage,
    evaluation: Evaluation,
    breakdown: ErrorBreakdown,
    schema: Schema,
    extra_findings: Sequence[str],
) -> None:
    """Add the summary of the one model of `evaluation`. `extra_findings` extend its list."""
    (result,), protocol = evaluation.model_results, evaluation.protocol
    unit, noun, metrics = schema.target.unit, schema.target.noun, breakdown.metrics
    page.add_section("Summary")
    page.add_paragraph(
        f"The model ({result.label}) was scored on {protocol.title}: {breakdown.row_count:,} "
        f"results of {breakdown.mix_count:,} mixes. {protocol.sentence}"
    )
    findings = [
        describe_rmse(result, unit),
        "Half of the predictions were within "
        f"{_format_amount(breakdown.median_absolute_error, unit)} of the test, and nine in ten "
        f"within {_format_amount(breakdown.p90_absolute_error, unit)}. R² was {metrics['r2']:.3f}.",
    ]
    if "coverage" in metrics:
        findings.append(
            f"The 90% interval held {metrics['coverage']:.1%} of those results, which took no part "
            f"in sizing it; {breakdown.below_interval_fraction:.1%} fell below it."
        )
    page.add_bullets([*findings, *extra_findings, *filter(None, [describe_network_weight(result)])])

    heading = append_unit(f"Predicted {noun}", unit)
    page.add_table(
        "error_by_range",
        format_group_scores(breakdown.scores_by_prediction, heading, unit),
        f"By predicted {noun}. A bias above zero means that results were lower than predicted. A "
        "row with few mixes is unreliable.",
    )
    titles = {"row": "Spreadsheet row"}
    if breakdown.scores_by_age is not None and schema.age_index is not None:
        titles["age"] = append_unit("Age", schema.inputs[schema.age_index].unit or "days")
        table = format_group_scores(breakdown.scores_by_age, titles["age"], unit)
        page.add_table("error_by_age", table, "By age at test.")
    titles |= {column: append_unit(title, unit) for column, title in _WORST_ROW_TITLES.items()}
    page.add_table(
        "worst_misses",
        breakdown.worst_rows[list(titles)].rename(columns=titles).dropna(axis=1, how="all"),
        "The largest errors. Check these rows for an entry error, an invalid test or a material "
        "that the table does not record.",
    )


def add_comparison_summary(
    page: ReportPage, evaluations: Sequence[Evaluation], unit: str | None, experiment: str
) -> None:
    """Add each model's RMSE under each protocol, and the results that `experiment` published."""
    page.add_section("Summary")
    protocols = [evaluation.protocol for evaluation in evaluations]
    page.add_bullets(
        [
            *(f"{protocol.title.capitalize()}: {protocol.description}." for protocol in protocols),
            *filter(None, map(describe_network_weight, evaluations[0].ranked_results)),
        ]
    )
    page.add_table(
        "summary",
        _build_comparison_table(evaluations, unit),
        f"RMSE on the test rows, and the first column's {RMSE_CONFIDENCE_LEVEL:.0%} interval. In a "
        "column all models had the same folds, so they can differ detectably where intervals "
        "overlap.",
    )
    if published := PUBLISHED_RESULTS.get(experiment):
        caption = f"{published.caption} It is for reference: this report claims no reproduction."
        page.add_table("published", published.table, caption)


def format_group_scores(scores: pd.DataFrame, heading: str, unit: str | None) -> pd.DataFrame:
    """Label the result of `compute_group_scores`. Its index becomes the column `heading`."""
    titles = {
        "results": "Results",
        "mixes": "Mixes",
        "rmse": append_unit("RMSE", unit),
        "bias": append_unit("Bias", unit),
        "coverage": "Inside the 90% interval (%)",
        "width": append_unit("Its median width", unit),
    }
    table = scores.assign(coverage=(100 * scores["coverage"]).round()).rename(columns=titles)
    table.insert(0, heading, scores.index.astype(str))
    return table.dropna(axis=1, how="all")


def _build_comparison_table(evaluations: Sequence[Evaluation], unit: str | None) -> pd.DataFrame:
    main_results = evaluations[0].model_results
    table = pd.DataFrame({"Model": [result.label for result in main_results]})
    for evaluation in evaluations:
        table[append_unit(f"RMSE, {evaluation.protocol.title}", unit)] = [
            result.test_rmse if result.failure is None else math.nan
            for result in evaluation.model_results
        ]
    intervals = [
        result.rmse_interval if result.failure is None else (math.nan, math.nan)
        for result in main_results
    ]
    table.insert(2, "Interval from", [lower for lower, _ in intervals])
    table.insert(3, "Interval to", [upper for _, upper in intervals])
    failures = [
        "; ".join(dict.fromkeys(filter(None, (result.error_message for result in results))))
        for results in zip(*(evaluation.model_results for evaluation in evaluations), strict=True)
    ]
    if any(failures):
        table["Failure"] = failures
    return table.sort_values(table.columns[1])


def _format_amount(value: float, unit: str | None) -> str:
    text = f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    return f"{text} {unit}" if unit else text
