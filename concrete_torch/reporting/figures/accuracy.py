"""Figures of models' predictions on their test rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from concrete_torch.arrays import Floats
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.metrics import format_metric_label
from concrete_torch.reporting.figures.style import (
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    MAX_SCATTER_POINTS,
    ORANGE,
    PINK,
    RED,
    append_unit,
    create_panel_grid,
    create_row_panels,
)

NO_DIFFERENCE = "no detectable difference"
_BAR_METRICS = ("rmse", "mae", "mape", "r2")
_TAYLOR_COLOURS = (BLUE, RED, GREEN, PINK)


def plot_metric_bars(results: Sequence[ModelResult], unit: str | None) -> Figure:
    """Draw a panel for each metric, with bars for each model's training and test rows."""
    figure, axes = create_row_panels([result.label for result in results], len(_BAR_METRICS), 0.32)
    series = (
        ("Training rows", ORANGE, -0.19, [result.compute_train_metrics() for result in results]),
        ("Tested rows", BLUE, 0.19, [result.compute_test_metrics() for result in results]),
    )
    for panel, name in zip(axes, _BAR_METRICS, strict=True):
        for label, colour, offset, model_metrics in series:
            lengths = np.array([metrics[name] for metrics in model_metrics], dtype=float)
            panel.barh(np.arange(len(results)) + offset, lengths, 0.38, color=colour, label=label)
        panel.set_xlabel(format_metric_label(name, unit))
        panel.set_xlim(0, 1 if name == "r2" else None)
    axes[0].legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def plot_predicted_against_measured(results: Sequence[ModelResult], unit: str | None) -> Figure:
    """Draw a scatter plot for each model, with lines at errors of 0, ±10% and ±20%.

    Args:
        results: The models' results.
        unit: The target's unit.

    Returns:
        A figure with one panel for each model.
    """
    count = len(results)
    figure, axes = create_panel_grid(count, height=3.4 if count == 1 else 1.6 if count > 3 else 2.3)
    all_measured = np.concatenate([result.test_pairs[0] for result in results])
    low, high = 1.1 * min(0, all_measured.min()), 1.1 * max(0, all_measured.max())
    for panel, result in zip(axes, results, strict=True):
        measured, predicted = _subsample_pairs(result)
        panel.plot(measured, predicted, ".", ms=4, mew=0, alpha=0.5, color=BLUE, rasterized=True)
        for fraction, style, label in ((0, "-", "Exact"), (0.1, "--", "±10%"), (0.2, ":", "±20%")):
            panel.plot(
                [low, high, np.nan, low, high],
                np.outer([1 + fraction, 1 - fraction], [low, high, np.nan]).ravel()[:-1],
                style,
                color=GREY,
                lw=0.8,
                label=label,
            )
        annotation = f"RMSE {result.test_rmse:.4g}"
        panel.text(0.98, 0.03, annotation, transform=panel.transAxes, ha="right", size=8)
        panel.set(
            xlim=(low, high),
            ylim=(min(low, predicted.min()), max(high, predicted.max())),
            title=result.label,
            xlabel=append_unit("Measured", unit),
            ylabel=append_unit("Predicted", unit),
        )
    axes[0].legend(loc="upper left")
    return figure


def plot_prediction_curves(
    results: Sequence[ModelResult], unit: str | None, target_title: str
) -> Figure:
    """Draw each model's predictions in ascending order of the measured value."""
    height = 2.2 if len(results) == 1 else 1.4
    figure, axes = create_panel_grid(len(results), max_columns=3, height=height, width=7)
    for panel, result in zip(axes, results, strict=True):
        measured, predicted = _subsample_pairs(result)
        ranks = np.linspace(1, result.test_mask.sum(), len(measured))
        panel.plot(ranks, predicted, color=BLUE, lw=0.6, label="Predicted")
        panel.plot(ranks, measured, color=ORANGE, lw=1.6, label="Measured")
        panel.set(
            title=result.label, xlabel="Rows, lowest first", ylabel=append_unit(target_title, unit)
        )
    axes[0].legend(loc="upper left")
    return figure


def plot_error_histograms(results: Sequence[ModelResult], unit: str | None) -> Figure:
    """Draw a histogram of each model's errors, with common bins and axes."""
    height = 2.0 if len(results) == 1 else 1.1
    figure, axes = create_panel_grid(len(results), height=height, width=5)
    model_errors = [result.test_errors for result in results]
    limit = np.quantile(np.abs(np.concatenate(model_errors)), 0.995) or 1.0
    edges = np.linspace(-limit, limit, 32)
    histograms = [
        100 * np.histogram(errors.clip(-limit, limit), edges)[0] / len(errors)
        for errors in model_errors
    ]
    for panel, result, histogram in zip(axes, results, histograms, strict=True):
        panel.stairs(histogram, edges, fill=True, color=BLUE)
        panel.axvline(0, color=GREY, lw=0.8)
        panel.set(
            title=result.label,
            xlabel=append_unit("Error", unit),
            ylabel="Rows (%)",
            ylim=(0, 1.05 * np.max(histograms)),
        )
    return figure


def plot_taylor_diagram(results: Sequence[ModelResult], unit: str | None) -> Figure:
    """Draw one Taylor diagram of all models, with a second quadrant for negative correlations."""
    measured_std = float(results[0].test_pairs[0].std()) or 1.0
    points = np.array([result.taylor_position for result in results])
    radius = max(1.25 * measured_std, 1.08 * np.hypot(*points.T).max())
    has_negative = bool(points[:, 0].min() < 0)
    figure = Figure((8.0, 4.9))
    panel = figure.add_axes((0.08, 0.1, 0.55, 0.84), aspect="equal", anchor="SW")
    angles = np.linspace(0, np.pi if has_negative else np.pi / 2, 100)
    arc = np.array([np.cos(angles), np.sin(angles)])
    panel.plot(*radius * arc, color="black", lw=0.8, clip_on=False)
    panel.plot(*measured_std * arc, color=GREY, lw=0.8)
    for correlation in (-0.9, -0.5) * has_negative + (0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99):
        x, y = radius * correlation, radius * np.sqrt(1 - correlation**2)
        panel.plot([0, x], [0, y], color="#dddddd", lw=0.6, zorder=0)
        panel.text(1.05 * x, 1.04 * y, f"{correlation:g}", ha="center", va="center", size=8)
    panel.text(0.8 * radius, 0.8 * radius, "Correlation, R", rotation=-45, ha="center", va="center")
    angles, label_index = np.linspace(0, np.pi, 200), 168
    for distance in float(f"{measured_std / 4:.1g}") * np.arange(1, 5):
        x, y = measured_std + distance * np.cos(angles), distance * np.sin(angles)
        is_inside = np.hypot(x, y) <= radius
        panel.plot(x[is_inside], y[is_inside], "--", color=ORANGE, lw=0.7)
        panel.text(
            x[label_index],
            y[label_index],
            f"{distance:g}",
            color=RED,
            size=8,
            ha="right",
            clip_on=True,
        )
    panel.plot(measured_std, 0, "*", color="black", ms=12, clip_on=False, label="Measured")
    panel.plot(
        [], [], "--", color=ORANGE, lw=0.7, label=append_unit("Centred RMS difference", unit)
    )
    for index, (result, point) in enumerate(zip(results, points, strict=True)):
        marker, colour = (
            MARKERS[index % len(MARKERS)],
            _TAYLOR_COLOURS[index % len(_TAYLOR_COLOURS)],
        )
        panel.plot(*point, marker, color=colour, ms=6, mec="white", mew=0.4, label=result.label)
    label = append_unit("Standard deviation", unit)
    panel.set(xlim=(-radius * has_negative, radius), ylim=(0, radius), xlabel=label, ylabel=label)
    figure.legend(loc="upper left", bbox_to_anchor=(0.66, 0.98))
    return figure


def plot_difference_intervals(pairs: pd.DataFrame, unit: str | None) -> Figure:
    """Draw the rows of `compute_paired_differences` that have one model as `first`."""
    figure, (panel,) = create_row_panels(pairs["second"].tolist())
    is_significant = pairs["significant"].to_numpy()
    for mask, colour, face, label in (
        (is_significant, BLUE, BLUE, "Detectably worse"),
        (~is_significant, GREY, "white", NO_DIFFERENCE.capitalize()),
    ):
        rows, y = pairs[mask], np.flatnonzero(mask)
        panel.hlines(y, rows["low"], rows["high"], color=colour)
        panel.plot(rows["difference"], y, "o", color=colour, mfc=face, ms=5, label=label)
    panel.axvline(0, color="black", lw=0.8)
    panel.set_xlabel(append_unit("Difference in RMSE", unit))
    panel.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def _subsample_pairs(result: ModelResult) -> tuple[Floats, Floats]:
    """Sort the test rows by measured value, and take at most `MAX_SCATTER_POINTS` evenly."""
    measured, predicted = result.test_pairs
    order = np.argsort(measured, kind="stable")[:: 1 + len(measured) // MAX_SCATTER_POINTS]
    return measured[order], predicted[order]
