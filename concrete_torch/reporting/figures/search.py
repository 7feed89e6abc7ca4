"""Figures of searches and of the models that they select, drawn from `report_tables()`."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from concrete_torch.reporting.figures.style import (
    BLUE,
    COLOURS,
    GREY,
    LINE_STYLES,
    ORANGE,
    PAGE_WIDTH,
    create_panel_grid,
    shorten_name,
)

_MAX_TREE_LEAVES, _MAX_TREE_DEPTH = 40, 8


def plot_convergence(table: pd.DataFrame, fitness_label: str) -> Figure:
    """Draw one panel for each kind of search, or for each model with several population sizes."""
    size_counts = table.groupby("model")["population"].transform("nunique")
    table = table.assign(panel=table["model"].where(size_counts > 1, table["search"]))
    # A blend has the same search as the model of its networks alone.
    table = table.drop_duplicates(["panel", "optimizer", "population", "generation"])
    groups = table.groupby("panel", sort=False)
    figure, axes = create_panel_grid(len(groups), max_columns=2, height=2.2, width=5)
    for panel, (title, rows) in zip(axes, groups, strict=True):
        curves = rows.groupby(["optimizer", "population"], sort=False)
        for index, ((optimizer, population), curve) in enumerate(curves):
            panel.plot(
                curve["generation"],
                curve["best"],
                drawstyle="steps-post",
                label=f"{optimizer}, population {population}",
                color=COLOURS[index % len(COLOURS)],
                ls=LINE_STYLES[index % len(LINE_STYLES)],
            )
        panel.set(title=title, xlabel="Generation", ylabel=fitness_label)
        panel.locator_params(axis="x", integer=True)
        panel.legend(ncols=1 + (len(curves) > 4))
    return figure


def plot_networks(weight_tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw the first network of each table of weights, titled by its key."""
    max_inputs = max(
        ((weights["layer"] == 1) & (weights["unit"] == 1) & (weights["network"] == 1)).sum()
        for weights in weight_tables.values()
    )
    height = min(9.0, max(2.2, 0.135 * max_inputs))
    figure, axes = create_panel_grid(len(weight_tables), max_columns=2, height=height, width=5)
    for panel, (label, weights) in zip(axes, weight_tables.items(), strict=True):
        network = weights[weights["network"] == 1]
        matrices = [  # each [fan_out, fan_in], without the bias
            layer["weight"].to_numpy().reshape(layer["unit"].max(), -1)[:, :-1]
            for _, layer in network.groupby("layer")
        ]
        widths = [matrices[0].shape[1], *map(len, matrices)]
        unit_ys = [((width - 1) / 2 - np.arange(width)) / max(widths) for width in widths]
        for x, (matrix, (sources, targets)) in enumerate(
            zip(matrices, pairwise(unit_ys), strict=True)
        ):
            edges = [[(x, source), (x + 1, target)] for target in targets for source in sources]
            line_widths = 0.1 + 1.4 * np.abs(matrix).ravel() / (np.abs(matrix).max() or 1)
            colours = np.where(matrix.ravel() > 0, BLUE, ORANGE).tolist()
            panel.add_collection(
                LineCollection(edges, linewidths=line_widths, colors=colours, alpha=0.7)
            )
        for x, ys in enumerate(unit_ys):
            panel.plot(np.full(len(ys), x), ys, "o", mfc="white", mec="black", ms=6, mew=0.7)
        depth = len(matrices)
        for name, y in zip(network["from"], unit_ys[0], strict=False):
            panel.text(-0.05 * depth, y, shorten_name(name, 22), ha="right", va="center", size=7)
        title = f"{label}: {'-'.join(map(str, widths))}"
        panel.set(title=title, xlim=(-0.42 * depth, depth + 0.1), ylim=(-0.52, 0.52))
        panel.axis("off")
    return figure


def plot_tree(nodes: pd.DataFrame) -> Figure:
    """Draw a model tree from left to right, truncated at the depth that still fits on a page."""
    # A node's path is its sequence of "L" and "R" branches from the root.
    nodes = nodes.assign(path=nodes["node"].replace("root", "")).set_index("path")
    depths, is_leaf = nodes.index.str.len().to_numpy(), (nodes["test"] == "").to_numpy()

    def select_terminals(depth: int) -> "pd.Index[str]":
        return nodes.index[(depths == depth) | (is_leaf & (depths < depth))]

    max_depth = max(
        depth
        for depth in range(min(_MAX_TREE_DEPTH, depths.max()) + 1)
        if len(select_terminals(depth)) <= _MAX_TREE_LEAVES
    )
    terminals = select_terminals(max_depth)
    ys = {path: float(index) for index, path in enumerate(terminals)}
    for path in sorted(
        nodes.index[depths < max_depth].difference(terminals), key=len, reverse=True
    ):
        ys[path] = (ys[path + "L"] + ys[path + "R"]) / 2
    figure = Figure((min(PAGE_WIDTH, 2.0 * (max_depth + 1)), 0.4 + 0.3 * len(terminals)))
    panel = figure.add_axes((0, 0, 1, 1), xlim=(-0.7, max_depth + 0.7), ylim=(len(terminals), -1))
    panel.axis("off")
    for path, y in ys.items():
        node, x = nodes.loc[path], len(path)
        if path:
            panel.plot([x - 1, x - 1, x], [ys[path[:-1]], y, y], color=GREY, lw=0.7)
        name, _, threshold = str(node["test"]).rpartition(" ≤ ")
        if path in terminals:
            text = f"{node['node']}\n{node['rows']} rows" + (", subtree omitted" if name else "")
        else:
            text = f"{shorten_name(name, 18)}\n≤ {threshold}"
        colour = "#fbecc8" if path in terminals else "#dcecf6"
        box = {"boxstyle": "round,pad=0.15", "fc": colour, "ec": "none"}
        panel.text(x, y, text, ha="center", va="center", size=7, bbox=box, linespacing=1.0)
    return figure


def plot_formula_front(front: pd.DataFrame, error_label: str) -> Figure:
    """Draw the Pareto front of formula length against error, and circle the selected formula."""
    figure, (panel,) = create_panel_grid(1, height=2.4, width=4.2)
    for column, label, colour, style in (
        ("inner-fold RMSE", "Mixes held out of the search", BLUE, "o-"),
        ("training RMSE", "Training rows", GREY, "s--"),
    ):
        panel.plot(front["length"], front[column], style, color=colour, ms=4, lw=1, label=label)
    selected = front[front["chosen"]]
    x, y = selected["length"], selected["inner-fold RMSE"]
    panel.scatter(x, y, 130, "none", edgecolors=ORANGE, lw=1.5, label="Chosen")
    panel.set(xlabel="Length: constants, inputs and operations", ylabel=error_label)
    panel.legend()
    return figure
