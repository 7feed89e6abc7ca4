"""The target against age, with the prediction interval as a band."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from concrete_torch.arrays import Floats
from concrete_torch.evaluation.inspection.age_curves import AgeCurves
from concrete_torch.reporting.figures.style import BLUE, RED, append_unit, create_panel_grid


def plot_age_curve_panels(
    curves: AgeCurves,
    titles: Sequence[str],
    points: Sequence[tuple[Floats, Floats]],
    point_label: str,
) -> Figure:
    """Draw one panel for each mix, on a logarithmic axis of age.

    Args:
        curves: The result of `compute_age_curves`.
        titles: Each panel's title.
        points: For each panel, the ages and the values of the points to mark.
        point_label: The points' legend entry.

    Returns:
        The figure.
    """
    ages, max_value = curves.ages, curves.upper.max()
    figure, axes = create_panel_grid(len(curves.predicted), height=2.0)
    # Knots are ticks, in order of priority, unless their labels would overlap.
    ticks, min_spacing = curves.knots[:1], np.log(ages[-1] / ages[0]) / 6
    for age in curves.knots[1:]:
        if np.abs(np.log(np.array(ticks) / age)).min() > min_spacing:
            ticks.append(age)
    for index, panel in enumerate(axes):
        bounds, label = (curves.lower[index], curves.upper[index]), f"{curves.level:.0%} interval"
        panel.fill_between(ages, *bounds, color=BLUE, alpha=0.18, lw=0, label=label)
        panel.plot(ages, curves.predicted[index], color=BLUE, label="Predicted")
        panel.plot(*points[index], "o", color=RED, ms=4, label=point_label)
        panel.set(
            xscale="log",
            ylim=(0, 1.05 * max_value),
            title=titles[index],
            xlabel=append_unit("Age", curves.age_column.unit or "days"),
            ylabel=append_unit(curves.target.title, curves.target.unit),
        )
        panel.set_xticks(ticks, [f"{age:.4g}" for age in ticks])
        panel.xaxis.set_minor_locator(NullLocator())
    is_low = curves.predicted[0].mean() < max_value / 2
    axes[0].legend(loc="upper left" if is_low else "lower right")
    return figure
