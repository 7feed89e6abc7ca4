"""The figures of a mix design's report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from concrete_torch.evaluation.inspection.age_curves import AgeCurves
from concrete_torch.mix_design.constraints.reference_ranges import ReferenceQuantity
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.results.summary import DesignSummary, RangeCheck, TradeOffPanel
from concrete_torch.reporting.design.tables import get_objective_label
from concrete_torch.reporting.figures.age_curves import plot_age_curve_panels
from concrete_torch.reporting.figures.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    append_unit,
    create_panel_grid,
)

_LIGHT_GREY = "#b5b5b5"
# The x and y quantities of each panel. A panel is omitted unless both have a reference range.
_QUANTITY_PAIRS = (
    (ReferenceQuantity.WATER, ReferenceQuantity.DOSE),
    (ReferenceQuantity.CEMENT, ReferenceQuantity.REPLACEMENT),
    (ReferenceQuantity.PASTE, ReferenceQuantity.SAND_RATIO),
)
_FALLBACK_PAIR = (ReferenceQuantity.WATER, ReferenceQuantity.CEMENT)


def plot_proposal_age_curves(curves: AgeCurves, problem: DesignProblem) -> Figure:
    """Plot each proposal's strength against age, with the specified strengths as points."""
    ages = np.array([requirement.age.input_value for requirement in problem.requirements], float)
    specified = np.array([requirement.specified for requirement in problem.requirements], float)
    specified = problem.units.convert_strength(specified)
    titles = [f"Mix {index + 1}" for index in range(len(curves.predicted))]
    return plot_age_curve_panels(curves, titles, [(ages, specified)] * len(titles), "Specified")


def plot_reference_ranges(summary: DesignSummary) -> Figure:
    """Plot the proposals among the training mixes, with the reference ranges as rectangles."""
    checks = summary.range_checks
    pairs = [pair for pair in _QUANTITY_PAIRS if set(pair) <= set(checks)] or [_FALLBACK_PAIR]
    figure, panels = create_panel_grid(len(pairs), height=2.8, width=2.9)
    for panel, (x_quantity, y_quantity) in zip(panels, pairs, strict=True):
        _draw_range_panel(panel, summary, checks[x_quantity], checks[y_quantity])
    panels[0].legend(loc="upper right", fontsize=7)
    return figure


def _draw_range_panel(panel: Axes, summary: DesignSummary, x: RangeCheck, y: RangeCheck) -> None:
    for x_values, y_values, colour, size, label in (
        (x.training_values, y.training_values, _LIGHT_GREY, 3, "Tested"),
        (x.similar_values, y.similar_values, ORANGE, 5, "Similar"),
    ):
        panel.plot(
            x_values, y_values, ".", color=colour, ms=size, mew=0, label=label, rasterized=True
        )
    proposals = slice(len(summary.design.mixes))
    panel.plot(
        x.values[proposals], y.values[proposals], "D", color=RED, ms=4, mew=0, label="Proposals"
    )
    if summary.design.current_mix is not None:
        panel.plot(x.values[-1], y.values[-1], "*", color="black", ms=10, mew=0, label="Today")

    x_range, y_range = x.reference_range, y.reference_range
    corner = x_range.minimum, y_range.minimum
    width, height = x_range.maximum - x_range.minimum, y_range.maximum - y_range.minimum
    panel.add_patch(
        Rectangle(corner, width, height, fill=False, ec=BLUE, lw=0.8, label="Reference range")
    )
    panel.set(
        xlabel=append_unit(x_range.name.capitalize(), x_range.unit),
        ylabel=append_unit(y_range.name.capitalize(), y_range.unit),
        xlim=_get_axis_limits(x),
        ylim=_get_axis_limits(y),
    )


def _get_axis_limits(check: RangeCheck) -> tuple[float, float]:
    """Cover the similar and the compared mixes with padding, extending only slightly below zero."""
    values = np.concatenate((check.similar_values, check.values))
    padding = 0.3 * (np.ptp(values) or 0.1)
    return max(values.min() - padding, -padding / 5), values.max() + padding


def plot_pareto_front(summary: DesignSummary) -> Figure:
    """Plot carbon and cost against the strength at each age, with the tested mixes."""
    column_count = len(summary.design.problem.ages)
    row_count = len(summary.trade_offs) // column_count
    if column_count == 1:
        row_count, column_count = 1, row_count
    width, height = (6.5, 3.8) if len(summary.trade_offs) == 1 else (3.9, 3.0)
    figure = Figure((width * column_count, height * row_count + 0.5), layout="constrained")
    panels = figure.subplots(row_count, column_count, squeeze=False).ravel()
    for panel, trade_off in zip(panels, summary.trade_offs, strict=True):
        _draw_trade_off(panel, summary, trade_off)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_trade_off(panel: Axes, summary: DesignSummary, trade_off: TradeOffPanel) -> None:
    qualifies, units = summary.training_mixes.qualifies, summary.design.problem.units
    for mask, colour, label in (
        (~qualifies, _LIGHT_GREY, "Tested"),
        (qualifies, ORANGE, "Tested, and qualifies"),
    ):
        points = trade_off.measured[:, mask]
        panel.plot(*points, ".", color=colour, ms=5, mew=0, label=label, rasterized=True)
    if len(summary.dominating_mixes):
        points = trade_off.measured[:, summary.dominating_mixes.index]
        label = "Tested, and dominates the front"
        panel.plot(*points, "o", mfc="none", mec=GREY, mew=0.5, ms=4, label=label)
    if len(summary.trade_offs) > 1:
        label = "Front, better in another panel"
        panel.plot(*trade_off.front, ".", color=BLUE, alpha=0.45, ms=4, mew=0, label=label)
    panel.plot(*trade_off.envelope, "-o", color=BLUE, ms=2.5, lw=1.2, label="Front")
    proposals = trade_off.compared[:, : len(summary.design.mixes)]
    panel.plot(*proposals, "D", color=RED, mec="white", ms=5, label="Proposals")
    if summary.design.current_mix is not None:
        label = "Today's mix, predicted"
        panel.plot(*trade_off.compared[:, -1], "*", color="black", ms=11, label=label)
    panel.axvline(trade_off.required_mean, color=GREY, ls="--", lw=0.8, label="Required mean")
    panel.set(
        xlabel=append_unit(f"Strength {trade_off.age.description}", units.strength_unit),
        ylabel=get_objective_label(units, trade_off.objective),
    )
    panel.locator_params(nbins=6)
