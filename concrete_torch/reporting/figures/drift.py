"""The figure of a model's residuals over time, with a CUSUM chart."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from concrete_torch.data.dates import to_datetimes
from concrete_torch.evaluation.drift.analysis import DriftAnalysis, ResidualTrend
from concrete_torch.reporting.figures.style import (
    BLUE,
    GREY,
    MAX_SCATTER_POINTS,
    ORANGE,
    RED,
    append_unit,
    create_panel_grid,
)


def format_shift_size(size: float, is_relative: bool, unit: str | None) -> str:
    """Format a shift with its sign: as a percentage if `is_relative`, and otherwise in `unit`."""
    if is_relative:
        return f"{size:+.0%}"
    return f"{float(f'{size:.2g}'):+g} {unit or ''}".strip()


def plot_residuals_over_time(
    drift: DriftAnalysis, trend: ResidualTrend, unit: str | None
) -> Figure:
    """Draw `trend` in the upper panel, and the CUSUM with its shifts in the lower one."""
    figure, (upper, lower) = create_panel_grid(2, max_columns=1, height=2.0, width=8)
    stride = 1 + len(trend.days) // MAX_SCATTER_POINTS
    dates, residuals = to_datetimes(trend.days)[::stride], trend.residuals[::stride]
    upper.plot(dates, residuals, ".", ms=4, mew=0, alpha=0.5, rasterized=True, label="Test")
    label = f"Mean of {trend.window} tests"
    upper.plot(dates, trend.moving_average[::stride], color=ORANGE, label=label)
    upper.set_ylabel(append_unit("Measured less predicted", unit))
    if len(trend.period_starts):
        starts, transform = to_datetimes(trend.period_starts), upper.get_xaxis_transform()
        upper.vlines(starts, 0, 1, GREY, ":", transform=transform, lw=0.9, label="Cut-off")
    upper.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98))

    series = drift.series
    stride = 1 + len(series.days) // MAX_SCATTER_POINTS
    cusum = series.cusum * (100 if series.is_relative else 1)
    lower.plot(to_datetimes(series.days[::stride]), cusum[::stride], color=BLUE)
    lower.set(
        xlabel="Day of casting", ylabel=append_unit("CUSUM", "%" if series.is_relative else unit)
    )
    for index, (day, size) in enumerate(drift.shifts):
        lower.axvline(to_datetimes(day), color=RED, ls="--", lw=1)  # type: ignore[arg-type]
        lower.annotate(
            format_shift_size(size, series.is_relative, unit),
            (day, 1),
            (0, 3 + 10 * (index % 2)),
            xycoords=lower.get_xaxis_transform(),
            textcoords="offset points",
            ha="center",
            color=RED,
        )
    margin = max(3.0, 0.02 * np.ptp(series.days))
    for panel in (upper, lower):
        panel.axhline(0, color=GREY, lw=0.8)
        panel.set_xlim(*to_datetimes(series.days[[0, -1]] + [-margin, margin]))
        panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=4))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure
