"""Figures of a dataset: histograms and a correlation heat map."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Column
from concrete_torch.reporting.figures.style import (
    BLUE,
    ORANGE,
    create_panel_grid,
    format_axis_label,
    shorten_name,
)


def plot_histograms(values: pd.DataFrame, columns: Sequence[Column]) -> Figure:
    """Draw a histogram of each column of `values`. The last, the target, has its own colour."""
    max_columns = 5 if len(columns) > 8 else 4
    figure, axes = create_panel_grid(len(columns), max_columns, height=1.1)
    for panel, (_, series), column in zip(axes, values.items(), columns, strict=True):
        counts, edges = np.histogram(series.dropna(), bins=20)
        panel.stairs(counts, edges, fill=True, color=ORANGE if column is columns[-1] else BLUE)
        panel.set_xlabel(format_axis_label(column, 20))
        panel.locator_params(nbins=3)
    axes[0].set_ylabel("Rows")
    return figure


def plot_correlations(matrix: Floats, columns: Sequence[Column]) -> Figure:
    """Draw the lower triangle of a correlation matrix as a heat map."""
    names = [shorten_name(column.name) for column in columns]
    margin, side = 0.3 + 0.075 * max(map(len, names)), max(2.5, min(6.4, 0.45 * len(names)))
    width, height = margin + side + 0.9, 0.75 * margin + side + 0.3
    figure = Figure((width, height))
    box = margin / width, (height - side - 0.1) / height, side / width, side / height
    panel = figure.add_axes(box)
    edges = np.arange(len(names) + 1) - 0.5
    lower_triangle = np.where(np.tri(len(names), dtype=bool), matrix, np.nan)
    mesh = panel.pcolormesh(edges, edges, lower_triangle, cmap="RdBu_r", vmin=-1, vmax=1)
    panel.invert_yaxis()
    panel.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    panel.set_yticks(range(len(names)), names)
    size = 8 if len(names) < 15 else 6
    for y, x in np.transpose(np.tril_indices(len(names), -1)).tolist():
        if np.isfinite(value := matrix[y, x]):
            colour = "white" if abs(value) > 0.6 else "black"
            panel.text(x, y, f"{value:z.2f}", ha="center", va="center", color=colour, size=size)
    bar_axes = figure.add_axes((box[0] + box[2] + 0.1 / width, box[1], 0.12 / width, box[3]))
    figure.colorbar(mesh, bar_axes, label="R", ticks=[-1, 0, 1])
    return figure
