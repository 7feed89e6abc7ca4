"""Figures of a model's explanation: PAWN indices, Shapley values and response curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from concrete_torch.data.schema import Schema
from concrete_torch.evaluation.inspection.explanation import ResponseCurves, ShapleyExplanation
from concrete_torch.reporting.figures.style import (
    BLUE,
    GREY,
    LINE_STYLES,
    MAX_SCATTER_POINTS,
    RED,
    append_unit,
    create_panel_grid,
    create_row_panels,
    format_axis_label,
    is_in_first_column,
    shorten_name,
)

_MAX_PLOTTED_INPUTS = 20


def plot_pawn_indices(indices: pd.DataFrame) -> Figure:
    """Draw the first rows of `Explanation.pawn_indices` as bars, with their noise floors."""
    indices = indices.head(_MAX_PLOTTED_INPUTS)
    figure, (panel,) = create_row_panels([shorten_name(name) for name in indices["input"]])
    rows = range(len(indices))
    panel.barh(rows, indices["index"], 0.65, color=BLUE, label="Index")
    panel.plot(indices["noise floor"], rows, "D", color=RED, mec="white", label="Noise floor")
    panel.set_xlabel("PAWN index (median Kolmogorov–Smirnov distance)")
    panel.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def plot_shapley_summary(shapley: ShapleyExplanation, schema: Schema) -> Figure:
    """Draw a strip plot of each important input's Shapley values, coloured by the input's rank."""
    indices, target = shapley.ranked_inputs[:_MAX_PLOTTED_INPUTS], schema.target
    values = shapley.values[:MAX_SCATTER_POINTS, indices]
    names = [shorten_name(schema.names[index]) for index in indices]
    figure, (panel,) = create_row_panels(names, row_height=0.32)
    y = np.arange(len(names)) + np.linspace(-0.28, 0.28, len(values))[:, None]
    ranks = pd.DataFrame(shapley.inputs[:MAX_SCATTER_POINTS, indices]).rank(pct=True).to_numpy()
    points = panel.scatter(values, y, c=ranks, cmap="viridis", s=12, lw=0, vmin=0, vmax=1)
    panel.axvline(0, color="black", lw=0.8)
    panel.set_xlabel(append_unit(f"Effect on predicted {target.noun}", target.unit))
    colour_bar = figure.colorbar(points, ax=panel, label="Value of the input", pad=0.02)
    colour_bar.set_ticks([0, 1], labels=["Low", "High"])
    return figure


def plot_dependence_grid(shapley: ShapleyExplanation, schema: Schema) -> Figure:
    """Draw the Shapley value against the input, for each key of `shapley.interactions`."""
    figure, axes = create_panel_grid(len(shapley.interactions), max_columns=3, height=1.7)
    for panel, index in zip(axes, shapley.interactions, strict=True):
        _draw_dependence(panel, shapley, schema, index, colour_index=None)
        if not is_in_first_column(panel, axes):
            panel.set_ylabel("")
    return figure


def plot_dependence(shapley: ShapleyExplanation, schema: Schema, input_index: int) -> Figure:
    """Draw one input's dependence plot, coloured by the input that interacts with it most."""
    figure, (panel,) = create_panel_grid(1, height=2.8, width=4.0)
    _draw_dependence(panel, shapley, schema, input_index, shapley.interactions[input_index])
    return figure


def plot_response_curves(response: ResponseCurves, schema: Schema) -> Figure:
    """Draw one panel for each input, with one line for each age."""
    height = 2.8 if len(response.curves) == 1 else 1.7
    figure, axes = create_panel_grid(len(response.curves), height=height, width=4.5)
    all_curves = np.array([curves for _, curves in response.curves.values()])
    for panel, (index, (grid, curves)) in zip(axes, response.curves.items(), strict=True):
        for curve, line_style in zip(curves, LINE_STYLES, strict=False):
            panel.plot(grid, curve, line_style)
        panel.set_xlabel(format_axis_label(schema.inputs[index]))
        panel.set_ylim(min(0, 1.05 * all_curves.min()), max(0, 1.05 * all_curves.max()))
        if is_in_first_column(panel, axes):
            panel.set_ylabel(append_unit(schema.target.title, schema.target.unit))
    if schema.age_index is not None:
        unit = schema.inputs[schema.age_index].unit or "days"
        labels = [f"{age:g} {unit}" for age in response.ages]
        figure.legend(
            axes[0].lines, labels, ncols=len(labels), loc="upper center", borderaxespad=0.1
        )
    return figure


def _draw_dependence(
    panel: Axes,
    shapley: ShapleyExplanation,
    schema: Schema,
    input_index: int,
    colour_index: int | None,
) -> None:
    column, inputs = schema.inputs[input_index], shapley.inputs[:MAX_SCATTER_POINTS]
    x, y = inputs[:, input_index], shapley.values[:MAX_SCATTER_POINTS, input_index]
    if colour_index is None:
        panel.plot(x, y, ".", ms=4, mew=0, alpha=0.5, color=BLUE, rasterized=True)
    else:
        low, high = np.quantile(inputs[:, colour_index], [0.02, 0.98])
        points = panel.scatter(x, y, 12, inputs[:, colour_index], vmin=low, vmax=high, lw=0)
        label = format_axis_label(schema.inputs[colour_index], 40)
        panel.figure.colorbar(points, ax=panel, label=label, pad=0.03)
    if column.categories:
        labels = [shorten_name(name, 12) for name in column.categories]
        panel.set_xticks(range(len(labels)), labels, size=7)
        panel.set_xlim(-0.5, len(labels) - 0.5)
    panel.axhline(0, color=GREY, lw=0.8)
    panel.set(
        xlabel=format_axis_label(column, 36),
        ylabel=append_unit("Shapley value", schema.target.unit),
    )
