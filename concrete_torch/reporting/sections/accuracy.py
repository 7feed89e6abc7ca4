"""The report's accuracy tables and figures, and the paired comparison of models."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.inspection.age_curves import AgeCurveExamples
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.evaluation.statistics.paired_bootstrap import RESAMPLE_COUNT
from concrete_torch.metrics import METRIC_LABELS, Metrics, format_metric_label
from concrete_torch.reporting.figures.accuracy import (
    NO_DIFFERENCE,
    plot_difference_intervals,
    plot_error_histograms,
    plot_metric_bars,
    plot_predicted_against_measured,
    plot_prediction_curves,
    plot_taylor_diagram,
)
from concrete_torch.reporting.figures.age_curves import plot_age_curve_panels
from concrete_torch.reporting.figures.style import append_unit
from concrete_torch.reporting.labels import format_file_stem
from concrete_torch.reporting.page import ReportPage

_PlotFunction = Callable[[Sequence[ModelResult], str | None], Figure]


def build_metric_table(
    metrics: Mapping[str, Metrics], unit: str | None, heading: str = "Model"
) -> pd.DataFrame:
    """Tabulate metrics for display.

    Args:
        metrics: Each row's metrics, by its name.
        unit: The target's unit.
        heading: The heading of the column of names.

    Returns:
        A column of names, followed by a labelled column for each metric.
    """
    table = pd.DataFrame(list(metrics.values()))
    table = table[[name for name in METRIC_LABELS if name in table]]
    table = table.rename(columns=lambda name: format_metric_label(name, unit))
    table.insert(0, heading, list(metrics))
    return table


def build_prediction_table(results: Sequence[ModelResult], dataset: Dataset) -> pd.DataFrame:
    """Tabulate several models' predictions for the test rows.

    Args:
        results: The models' results under one protocol.
        dataset: The rows.

    Returns:
        The columns `row`, `mix`, `fold` and `measured`, followed by one for each model.
    """
    columns = {
        "row": dataset.inputs.index,
        "mix": dataset.mixes,
        "fold": results[0].fold_indices,
        "measured": dataset.strength,
    }
    table = pd.DataFrame(columns | {result.label: result.predicted for result in results})
    return table[results[0].test_mask]


def add_accuracy(
    page: ReportPage, results: Sequence[ModelResult], dataset: Dataset, suffix: str = ""
) -> None:
    """Add the metrics and figures of one protocol's models. `suffix` ends each file's stem."""
    target = dataset.schema.target
    unit, noun = target.unit, target.noun

    def add_figure(name: str, plot: _PlotFunction, caption: str, per_model: bool = False) -> None:
        page.add_figure(name + suffix, plot(results, unit), caption)
        if per_model and len(results) > 1:
            page.add_manuscript_figures(
                (
                    (f"{format_file_stem(result.label)}_{name}{suffix}", plot([result], unit))
                    for result in results
                ),
                "The same, for each model alone.",
            )

    page.add_table(
        f"metrics{suffix}",
        build_metric_table({each.label: each.compute_test_metrics() for each in results}, unit),
        "Error on the test rows, pooled over folds. MBE above zero is overprediction, a20 is the "
        "fraction of rows predicted within 20%, and an empty cell is undefined.",
    )
    page.add_table(
        f"training_metrics{suffix}",
        build_metric_table({each.label: each.compute_train_metrics() for each in results}, unit),
        "Error on the training rows. It shows how closely a model fits, not how well it predicts.",
    )
    add_figure(
        "metric_bars",
        plot_metric_bars,
        "Training and test rows side by side. A wide gap indicates overfitting.",
    )
    add_figure(
        "predicted_vs_measured",
        plot_predicted_against_measured,
        f"Predicted against measured {noun} on the test rows.",
        per_model=True,
    )
    add_figure(
        "prediction_curves",
        partial(plot_prediction_curves, target_title=target.title),
        f"The test rows in order of measured {noun}.",
        per_model=True,
    )
    add_figure(
        "error_distributions",
        plot_error_histograms,
        f"Predicted minus measured {noun}. The outermost bars include all larger errors.",
        per_model=True,
    )
    add_figure(
        "taylor_diagram",
        plot_taylor_diagram,
        "Taylor diagram. Nearer the star is better. The distance excludes bias, so it is not the "
        "RMSE.",
    )
    page.add_table(
        f"predictions{suffix}",
        build_prediction_table(results, dataset),
        "Predictions for each test row.",
        collapsed=True,
    )


def add_age_curves(page: ReportPage, examples: AgeCurveExamples) -> None:
    """Add the saved model's curves for some training mixes."""
    titles = [f"The mix of row {row_number}" for row_number in examples.row_numbers]
    page.add_figure(
        "age_curves",
        plot_age_curve_panels(examples.curves, titles, examples.measurements, "Measured"),
        "The saved model's strength-age curves for mixes tested at many ages. It was trained on "
        "these tests.",
    )


def add_differences(
    page: ReportPage,
    pairs: pd.DataFrame,
    unit: str | None,
    controls: Mapping[str, str],
    suffix: str = "",
) -> None:
    """Add the paired comparison of one protocol's models.

    Args:
        page: The report.
        pairs: The result of `compute_paired_differences`.
        unit: The target's unit.
        controls: For each optimiser's model, by label, the same model with random search.
        suffix: The end of each file's stem.
    """
    best = pairs["first"].iloc[0]
    best_pairs = pairs[pairs["first"] == best]
    tied_labels = best_pairs["second"][~best_pairs["significant"]].tolist()
    page.add_heading("Which differences are real")
    page.add_paragraph(
        f"{best} has the lowest RMSE. "
        + (
            f"There is {NO_DIFFERENCE} between it and {', '.join(tied_labels)}. "
            if tied_labels
            else "It is detectably better than every other model. "
        )
        + f"The intervals come from {RESAMPLE_COUNT:,} paired resamples of whole mixes, and hold "
        f"at 95% for all {len(pairs)} pairs at once. They reflect the choice of mixes, not of seed."
    )
    page.add_figure(
        f"differences{suffix}",
        plot_difference_intervals(best_pairs, unit),
        f"Each model's RMSE above that of {best}. An interval that reaches zero shows "
        f"{NO_DIFFERENCE}.",
    )
    verdicts = (pairs["first"] + " is better").where(pairs["significant"], NO_DIFFERENCE)
    table = pairs.drop(columns="significant").assign(verdict=verdicts)
    table = table.rename(columns={"difference": append_unit("second's RMSE less first's", unit)})
    is_control_pair = [
        controls.get(first) == second or controls.get(second) == first
        for first, second in zip(pairs["first"], pairs["second"], strict=True)
    ]
    if any(is_control_pair):
        page.add_table(
            f"swarms_against_random{suffix}",
            table[is_control_pair],
            "Each optimiser beside random search at the same budget.",
        )
    page.add_table(f"differences{suffix}", table, "Every pair of models.", collapsed=True)
