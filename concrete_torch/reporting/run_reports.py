"""The sections of the reports of `train` and `compare`, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.drift.analysis import DriftAnalysis, ResidualTrend
from concrete_torch.evaluation.inspection.age_curves import AgeCurveExamples
from concrete_torch.evaluation.inspection.explanation import Explanation
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.evaluation.statistics.descriptive import DescriptiveStatistics
from concrete_torch.evaluation.statistics.error_breakdown import ErrorBreakdown
from concrete_torch.reporting.labels import Labels
from concrete_torch.reporting.page import ReportPage
from concrete_torch.reporting.sections.accuracy import add_accuracy, add_age_curves, add_differences
from concrete_torch.reporting.sections.data import add_data_section
from concrete_torch.reporting.sections.drift import add_drift_section, describe_shifts
from concrete_torch.reporting.sections.explanation import add_explanation_section
from concrete_torch.reporting.sections.methods import Provenance, add_methods_section
from concrete_torch.reporting.sections.search import add_searches
from concrete_torch.reporting.sections.summary import add_comparison_summary, add_train_summary


@dataclass(frozen=True)
class ReportContent:
    """The results that the reports of both commands show.

    Attributes:
        dataset: The rows, with the user's labels as column names.
        original_dataset: The rows with their original column names, for the methods.
        evaluations: The results under each protocol, with the user's labels as model names.
        statistics: The statistics of `dataset`.
        drift: The shifts over time and the best model's residuals, or None without dates.
        explanation: The label and the explanation of one model, or None.
        provenance: How the models were fitted.
    """

    dataset: Dataset
    original_dataset: Dataset
    evaluations: Sequence[Evaluation]
    statistics: DescriptiveStatistics
    drift: tuple[DriftAnalysis, ResidualTrend] | None
    explanation: tuple[str, Explanation] | None
    provenance: Provenance


def write_train_report(
    output_directory: Path,
    content: ReportContent,
    breakdown: ErrorBreakdown,
    age_curves: AgeCurveExamples | None,
    manuscript: bool,
    labels: Labels,
) -> list[str]:
    """Write the report of one model.

    Args:
        output_directory: The run's directory.
        content: The results, with one evaluation of one model.
        breakdown: The model's test errors by group.
        age_curves: The saved model's curves, or None if it has no age curve.
        manuscript: Whether to also write figures for print, and the tables for Word and LaTeX.
        labels: The user's replacements for titles.

    Returns:
        Warnings for the console.
    """
    dataset, (evaluation,) = content.dataset, content.evaluations
    title = f"A model of {content.original_dataset.schema.target.full_noun}"
    page = ReportPage(
        output_directory, title, content.original_dataset.summary(), manuscript, labels
    )
    findings = [describe_shifts(content.drift[0], dataset)] if content.drift else []
    add_train_summary(page, evaluation, breakdown, dataset.schema, findings)
    _add_drift(page, content)
    add_data_section(page, dataset, content.statistics)
    page.add_section("Accuracy")
    add_accuracy(page, evaluation.model_results, dataset)
    if age_curves is not None:
        add_age_curves(page, age_curves)
    page.add_section("Search")
    add_searches(page, evaluation.model_results, dataset.schema.target.unit, "Approximate RMSE")
    return _finish_report(page, content)


def write_compare_report(
    output_directory: Path,
    content: ReportContent,
    differences: Sequence[pd.DataFrame | None],
    controls: Mapping[str, str],
    experiment: str,
    manuscript: bool,
    labels: Labels,
) -> list[str]:
    """Write the report of several models.

    Args:
        output_directory: The run's directory.
        content: The results.
        differences: For each evaluation, the result of `compute_paired_differences`, or None if
            fewer than two models finished.
        controls: For each optimiser's model, by label, the same model with random search.
        experiment: The experiment's name. A paper's experiment adds its published results.
        manuscript: Whether to also write figures for print, and the tables for Word and LaTeX.
        labels: The user's replacements for titles.

    Returns:
        Warnings for the console.
    """
    dataset, unit = content.dataset, content.dataset.schema.target.unit
    title = f"Models of {content.original_dataset.schema.target.full_noun}, compared"
    page = ReportPage(
        output_directory, title, content.original_dataset.summary(), manuscript, labels
    )
    add_comparison_summary(page, content.evaluations, unit, experiment)
    add_data_section(page, dataset, content.statistics)
    for evaluation, pairs in zip(content.evaluations, differences, strict=True):
        if not (results := evaluation.ranked_results):
            continue
        protocol = evaluation.protocol
        suffix = "_paper" if protocol.follows_paper else ""
        page.add_section(f"Accuracy: {protocol.title}")
        page.add_paragraph(protocol.sentence)
        add_accuracy(page, results, dataset, suffix)
        if pairs is not None:
            add_differences(page, pairs, unit, controls, suffix)
        if any(result.tables for result in results):
            page.add_section(f"Search: {protocol.title}")
            page.add_paragraph(
                f"These are the models fitted to {results[0].train_mask.sum():,} rows, whose "
                "training error is shown above."
            )
            in_plan_order = [each for each in evaluation.model_results if each.failure is None]
            add_searches(page, in_plan_order, unit, "RMSE", suffix)
    _add_drift(page, content)
    return _finish_report(page, content)


def _add_drift(page: ReportPage, content: ReportContent) -> None:
    if content.drift is not None:
        best = content.evaluations[0].ranked_results[0]
        add_drift_section(page, *content.drift, best.label, content.dataset)


def _finish_report(page: ReportPage, content: ReportContent) -> list[str]:
    if content.explanation is not None:
        add_explanation_section(page, *content.explanation, content.dataset)
    add_methods_section(page, content.original_dataset, content.evaluations, content.provenance)
    return page.write_files()
