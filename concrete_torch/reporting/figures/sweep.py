"""Figures of a sweep: convergence, box plots, mean ranks and the effect of a swept number."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FormatStrFormatter, LogLocator, NullLocator

from concrete_torch.arrays import Floats
from concrete_torch.evaluation.sweep.configurations import ConvergenceBand
from concrete_torch.reporting.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    LINE_STYLES,
    MARKERS,
    PAGE_WIDTH,
    RED,
    create_panel_grid,
    create_row_panels,
    is_in_first_column,
)

_CHARACTER_WIDTH = 0.072  # inches, at the report's font size
_LOG_AXIS_MIN_RATIO = 4
_MAX_VALUE_TICKS = 8


def plot_convergence_bands(bands: Mapping[str, ConvergenceBand], fitness_label: str) -> Figure:
    """Overlay the bands if each can have its own colour, and otherwise give each a panel."""
    if len(bands) <= len(COLOURS):
        figure, axes = _create_legend_panel(list(bands))
        for index, (label, band) in enumerate(bands.items()):
            _draw_band(axes[0], band, index, label)
        axes[0].legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    else:
        figure, axes = create_panel_grid(len(bands), height=1.3)
        for panel, (label, band) in zip(axes, bands.items(), strict=True):
            for other in bands.values():
                panel.plot(other.evaluation_counts, other.median, color="#dddddd", lw=0.6, zorder=0)
            _draw_band(panel, band, 0, label)
            panel.set_title(textwrap.fill(label, 30), size=7)
    lowest = min(band.lower.min() for band in bands.values())
    highest = max(band.upper.max() for band in bands.values())
    log_ticks = (1, 2, 3, 5, 7) if len(axes) == 1 and highest < 20 * lowest else (1, 2, 5)
    for panel in axes:
        panel.set_xlabel("Fitness evaluations")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if highest > _LOG_AXIS_MIN_RATIO * lowest > 0:
            panel.set_yscale("log")
            panel.yaxis.set_major_locator(LogLocator(subs=log_ticks))
            panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            panel.yaxis.set_minor_locator(NullLocator())
        if highest > lowest:
            panel.set_ylim(lowest - 0.05 * min(abs(lowest), highest - lowest), 1.02 * highest)
        if is_in_first_column(panel, axes):
            panel.set_ylabel(fitness_label)
    return figure


def plot_score_boxes(scores: Mapping[str, Floats], score_label: str) -> Figure:
    """Draw one horizontal box plot for each configuration, with every run as a point."""
    figure, (panel,) = create_row_panels(list(scores), row_height=0.36)
    for row, values in enumerate(scores.values()):
        if len(values) > 1:
            panel.boxplot(
                values,
                positions=[row],
                widths=0.62,
                orientation="horizontal",
                showfliers=False,
                manage_ticks=False,
                medianprops={"color": RED, "linewidth": 1.5},
            )
        offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        panel.plot(values, row + offsets, "o", color=BLUE, alpha=0.6, ms=3.5, mew=0)
    panel.set_xlabel(score_label)
    return figure


def plot_critical_difference(
    mean_ranks: Mapping[str, float], cliques: Sequence[Sequence[str]], critical_difference: float
) -> Figure:
    """Draw Demšar's diagram, from `mean_ranks` in ascending order."""
    method_count, left_count = len(mean_ranks), (len(mean_ranks) + 1) // 2
    # With few seeds, the critical difference is longer than the axis of ranks.
    right_end = max(method_count, 1 + critical_difference)
    margin = 0.85 + _CHARACTER_WIDTH * max(map(len, mean_ranks))
    width, top_margin = 4.2 + 2 * margin, 0.95
    first_label_y = 0.25 + 0.09 * len(cliques)  # y is in inches below the axis of ranks
    y_max = first_label_y + 0.22 * (left_count + 0.25)
    figure = Figure((width, top_margin + y_max))
    panel = figure.add_axes((margin / width, 0, 4.2 / width, 1))
    panel.set(xlim=(1, right_end), ylim=(y_max, -top_margin))
    panel.axis("off")

    def draw_line(x: Sequence[float], y: Sequence[float], colour: str, lw: float = 0.8) -> None:
        panel.plot(x, y, color=colour, lw=lw, clip_on=False, solid_capstyle="round")

    draw_line([1, method_count], [0, 0], "black")
    for rank in range(1, method_count + 1):
        draw_line([rank, rank], [0, -0.06], "black")
        if method_count <= 12 or rank % 2:
            panel.text(rank, -0.1, str(rank), ha="center", va="bottom")
    panel.text((1 + method_count) / 2, -0.3, "Mean rank", ha="center", va="bottom")
    ruler = [1, 1 + critical_difference]
    panel.plot(ruler, [-0.6, -0.6], "|-", color="black", lw=0.8, clip_on=False)
    panel.text(1, -0.68, f"CD = {critical_difference:.2f}", va="bottom")
    padding = 0.03 * (right_end - 1)
    for index, (label, mean_rank) in enumerate(mean_ranks.items()):
        is_left = index < left_count
        y = first_label_y + 0.22 * (index if is_left else method_count - 0.5 - index)
        x = 1 - padding if is_left else right_end + padding
        draw_line([mean_rank, mean_rank, x], [0, y, y], GREY)
        text_x, alignment = (x - padding / 2, "right") if is_left else (x + padding / 2, "left")
        panel.text(text_x, y, f"{label} ({mean_rank:.2f})", ha=alignment, va="center")
    for index, clique in enumerate(cliques):
        ends = [mean_ranks[clique[0]] - padding / 3, mean_ranks[clique[-1]] + padding / 3]
        draw_line(ends, [0.13 + 0.09 * index] * 2, BLUE, 3)
    return figure


def plot_setting_effect(table: pd.DataFrame, setting_label: str, score_label: str) -> Figure:
    """Plot a `SettingEffect.table` whose `series` column holds display text.

    A grid gets one line for each series. Scattered values, as from Optuna, get unconnected points.
    """
    series_names = table["series"].unique().tolist()
    is_grid = len(series_names) <= min(len(COLOURS), len(table) - 1)
    figure, (panel,) = _create_legend_panel(series_names if is_grid else [])
    groups = table.groupby("series", sort=False) if is_grid else [("", table)]
    for index, (name, rows) in enumerate(groups):
        panel.errorbar(
            rows["value"],
            rows["median"],
            (rows["median"] - rows["lower"], rows["upper"] - rows["median"]),
            color=COLOURS[index],
            ls=LINE_STYLES[index % len(LINE_STYLES)] if is_grid else "none",
            marker=MARKERS[index],
            ms=4,
            lw=1.2,
            elinewidth=0.8,
            capsize=2 * is_grid,
            label=name,
        )
    values = np.unique(table["value"])
    if values[-1] > _LOG_AXIS_MIN_RATIO**2 * values[0] > 0:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.xaxis.set_minor_locator(NullLocator())
    if is_grid and len(values) <= _MAX_VALUE_TICKS:
        panel.set_xticks(values, [f"{value:.4g}" for value in values])
    panel.set(xlabel=setting_label, ylabel=score_label)
    if is_grid and len(series_names) > 1:
        panel.legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    return figure


def _create_legend_panel(labels: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Create one panel with space on its right for a legend of `labels`."""
    longest = max(map(len, labels), default=0)
    legend_width = 0.6 + _CHARACTER_WIDTH * longest if longest else 0.0
    width = min(5.0, max(3.0, PAGE_WIDTH - 0.85 - legend_width))
    return create_panel_grid(1, height=3.0, width=width, right_margin=0.15 + legend_width)


def _draw_band(panel: Axes, band: ConvergenceBand, style_index: int, label: str) -> None:
    colour, line_style = COLOURS[style_index], LINE_STYLES[style_index % len(LINE_STYLES)]
    counts = band.evaluation_counts
    panel.fill_between(counts, band.lower, band.upper, color=colour, alpha=0.18, lw=0)
    marker = "o" if len(counts) == 1 else None
    panel.plot(counts, band.median, color=colour, ls=line_style, marker=marker, label=label)
