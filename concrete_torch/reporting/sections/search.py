"""The report's description of each search and of the model that it selected."""

from collections.abc import Sequence

import pandas as pd

from concrete_torch.evaluation.results import ModelResult
from concrete_torch.reporting.figures.search import (
    plot_convergence,
    plot_formula_front,
    plot_networks,
    plot_tree,
)
from concrete_torch.reporting.figures.style import append_unit
from concrete_torch.reporting.labels import format_file_stem
from concrete_torch.reporting.page import ReportPage

# By the keys of an estimator's `report_tables()`, in the report's order.
_TABLE_CAPTIONS = {
    "sizes": "the sizes tried",
    "populations": "the population sizes tried",
    "settings": "the settings chosen",
    "coefficients": "the formula, on unscaled inputs",
    "front": "length against error. The last column marks the selected formula",
    "formulas": "each formula on that front",
    "parts": "the components that are averaged, weighted on inner folds of whole mixes",
    "swarms": "what each optimiser finds at its budget, against all architectures",
    "tree": "the tree's tests, and each leaf's equation on unscaled inputs",
    "architectures": "every architecture scored. Fitness is the mean inner-fold RMSE",
    "equation": "the equation that turns the next two tables into a prediction",
    "scaling": "each network input's value, from the table's [columns], and its scaling constants",
    "weights": "weights and biases, on scaled inputs and target",
}
_COLLAPSED_TABLES = ("architectures", "equation", "scaling", "weights")
_FULL_PRECISION_TABLES = ("coefficients", "scaling", "weights")


def describe_network_weight(result: ModelResult) -> str | None:
    """State how much of a model comes from the networks that its optimiser searched.

    Args:
        result: The model's results.

    Returns:
        The statement, or None if the model does not blend searched networks with other components.
    """
    if result.network_weight is None or result.network_weight >= 1:
        return None
    return format_network_weight(result.network_weight, result.label)


def format_network_weight(weight: float, model_label: str) -> str:
    """State the searched networks' `weight` in `model_label`, and how to compare optimisers."""
    return (
        f"In {model_label}, the networks that the optimiser searched have a weight of {weight:.2f} "
        "on their own. Further training and other models do the rest, so the score says little "
        "about the optimiser. To compare optimisers, train with refine=false, where the search "
        "alone sets the model."
    )


def add_searches(
    page: ReportPage,
    results: Sequence[ModelResult],
    unit: str | None,
    fitness_title: str,
    suffix: str = "",
) -> None:
    """Add the convergence, the diagrams and the tables of each model's search.

    Args:
        page: The report.
        results: The models' results under one protocol.
        unit: The target's unit.
        fitness_title: The title of the fitness axis, without its unit.
        suffix: The end of each file's stem.
    """
    for notice in filter(None, map(describe_network_weight, results)):
        page.add_paragraph(notice)
    curves = [
        result.tables["convergence"].assign(model=result.label)
        for result in results
        if "convergence" in result.tables
    ]
    if curves:
        table = pd.concat(curves, ignore_index=True)
        figure = plot_convergence(table, append_unit(fitness_title, unit))
        caption = "The best fitness so far, by optimiser and population size."
        page.add_figure(f"convergence{suffix}", figure, caption)
        page.add_table(f"convergence{suffix}", table, caption, collapsed=True)
    _add_network_diagrams(page, results, suffix)
    for result in results:
        label, tables, stem = result.label, result.tables, format_file_stem(result.label)
        if "front" in tables:
            figure = plot_formula_front(tables["front"], append_unit("RMSE", unit))
            page.add_figure(f"{stem}_front{suffix}", figure, f"{label}: length against error.")
        if "tree" in tables:
            page.add_figure(
                f"{stem}{suffix}",
                plot_tree(tables["tree"]),
                f"{label}. Rows that pass a test take the upper branch; the table gives each "
                "leaf's equation.",
            )
        for name, caption in _TABLE_CAPTIONS.items():
            if name in tables:
                page.add_table(
                    f"{stem.removesuffix(f'_{name}')}_{name}{suffix}",
                    tables[name],
                    f"{label}: {caption}.",
                    collapsed=name in _COLLAPSED_TABLES,
                    full_precision=name in _FULL_PRECISION_TABLES,
                )


def _add_network_diagrams(page: ReportPage, results: Sequence[ModelResult], suffix: str) -> None:
    """Models with equal weights share one diagram, titled with all their labels."""
    weight_tables: dict[str, pd.DataFrame] = {}
    for result in results:
        if (weights := result.tables.get("weights")) is not None:
            title = next((key for key, other in weight_tables.items() if other.equals(weights)), "")
            weight_tables.pop(title, None)
            weight_tables[f"{title}, {result.label}" if title else result.label] = weights
    if weight_tables:
        page.add_figure(
            f"networks{suffix}",
            plot_networks(weight_tables),
            "The selected networks (the first, where several are averaged). Blue weights are "
            "positive and orange ones negative; a thicker line is a larger weight.",
        )
    if len(weight_tables) > 1:
        page.add_manuscript_figures(
            (
                (f"{format_file_stem(title)}_network{suffix}", plot_networks({title: weights}))
                for title, weights in weight_tables.items()
            ),
            "Each network alone.",
        )
