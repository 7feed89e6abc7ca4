"""The report step of `train` and `compare`: compute with `evaluation`, then render."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.drift.analysis import DriftAnalysis, compute_residual_trend
from concrete_torch.evaluation.inspection.age_curves import compute_example_age_curves
from concrete_torch.evaluation.inspection.explanation import explain_model
from concrete_torch.evaluation.inspection.shapley import PredictFunction
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.evaluation.statistics.descriptive import compute_descriptive_statistics
from concrete_torch.evaluation.statistics.error_breakdown import compute_error_breakdown
from concrete_torch.evaluation.statistics.paired_bootstrap import compute_paired_differences
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.reporting.run_reports import (
    ReportContent,
    write_compare_report,
    write_train_report,
)
from concrete_torch.reporting.sections.methods import Provenance
from concrete_torch.workflows.report_options import ReportOptions


def create_train_report(
    output_directory: Path,
    dataset: Dataset,
    evaluation: Evaluation,
    model: StrengthModel,
    drift: DriftAnalysis | None,
    provenance: Provenance,
    options: ReportOptions,
) -> list[str]:
    """Analyze one trained model, and write its report.

    Args:
        output_directory: The run's directory.
        dataset: The rows.
        evaluation: The model's results.
        model: The saved model, fitted to all rows.
        drift: The shifts over time, or None without dates.
        provenance: How the model was fitted.
        options: The report's settings.

    Returns:
        Warnings for the console.
    """
    # An explanation takes tens of thousands of predictions, for which float32 is precise enough.
    predict = replace(model, dtype=torch.float32).predict_values
    explained_model = evaluation.model_results[0].label, predict
    content = _compute_content(dataset, [evaluation], explained_model, drift, provenance, options)
    (result,) = content.evaluations[0].model_results
    breakdown = compute_error_breakdown(result, content.dataset)
    age_curves = compute_example_age_curves(model, content.dataset)
    return write_train_report(
        output_directory, content, breakdown, age_curves, options.manuscript, options.labels
    )


def create_compare_report(
    output_directory: Path,
    dataset: Dataset,
    evaluations: Sequence[Evaluation],
    controls: Mapping[str, str],
    experiment: str,
    explained_model: tuple[str, PredictFunction] | None,
    drift: DriftAnalysis | None,
    provenance: Provenance,
    options: ReportOptions,
) -> list[str]:
    """Analyze a comparison of models, and write its report.

    Args:
        output_directory: The run's directory.
        dataset: The rows.
        evaluations: The results under each protocol, the main one first.
        controls: For each optimiser's model, by label, the same model with random search.
        experiment: The experiment's name.
        explained_model: The label and the prediction function of the model to explain, or None.
        drift: The shifts over time, or None without dates.
        provenance: How the models were fitted.
        options: The report's settings.

    Returns:
        Warnings for the console.
    """
    labels = options.labels
    content = _compute_content(dataset, evaluations, explained_model, drift, provenance, options)
    differences = [_compare_models(each, dataset, provenance.seed) for each in content.evaluations]
    controls = {
        labels.translate_text(model): labels.translate_text(control)
        for model, control in controls.items()
    }
    return write_compare_report(
        output_directory, content, differences, controls, experiment, options.manuscript, labels
    )


def _compute_content(
    original_dataset: Dataset,
    evaluations: Sequence[Evaluation],
    explained_model: tuple[str, PredictFunction] | None,
    drift: DriftAnalysis | None,
    provenance: Provenance,
    options: ReportOptions,
) -> ReportContent:
    labels = options.labels
    dataset = labels.relabel_dataset(original_dataset)
    evaluations = [labels.relabel_evaluation(evaluation) for evaluation in evaluations]
    drift_and_trend, explanation = None, None
    if drift is not None:
        best = evaluations[0].ranked_results[0]
        drift_and_trend = drift, compute_residual_trend(drift.timeline, best, dataset)
    if explained_model is not None:
        model_label, predict = explained_model
        ingredient = options.ingredient and labels.translate_text(options.ingredient)
        explanation = (
            labels.translate_text(model_label),
            explain_model(predict, dataset, provenance.seed, ingredient, options.manuscript),
        )
    statistics = compute_descriptive_statistics(dataset)
    return ReportContent(
        dataset, original_dataset, evaluations, statistics, drift_and_trend, explanation, provenance
    )


def _compare_models(evaluation: Evaluation, dataset: Dataset, seed: int) -> pd.DataFrame | None:
    if len(results := evaluation.ranked_results) < 2:
        return None
    errors = {result.label: result.test_errors for result in results}
    return compute_paired_differences(errors, dataset.groups[results[0].test_mask], seed=seed)
