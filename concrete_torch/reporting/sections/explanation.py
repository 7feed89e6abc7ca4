"""The report's explanation of one model: PAWN indices, Shapley values and response curves."""

import numpy as np
import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.inspection.explanation import Explanation, ShapleyExplanation
from concrete_torch.reporting.figures.inspection import (
    plot_dependence,
    plot_dependence_grid,
    plot_pawn_indices,
    plot_response_curves,
    plot_shapley_summary,
)
from concrete_torch.reporting.figures.style import append_unit
from concrete_torch.reporting.labels import format_file_stem
from concrete_torch.reporting.page import ReportPage


def add_explanation_section(
    page: ReportPage, model_label: str, explanation: Explanation, dataset: Dataset
) -> None:
    """Add the `explanation` of the model `model_label` on `dataset`."""
    schema, shapley, response = dataset.schema, explanation.shapley, explanation.response_curves
    page.add_section("Explanation")
    page.add_paragraph(
        f"This section describes {model_label}, fitted to all rows. Ingredients vary together in "
        "real mixes, so it shows what the model responds to, not what causes a result."
    )
    page.add_figure(
        "pawn",
        plot_pawn_indices(explanation.pawn_indices),
        f"PAWN sensitivity on {explanation.pawn_row_count:,} rows. A randomly permuted input stays "
        "below the noise floor with a probability of 95%.",
    )
    page.add_table("pawn", explanation.pawn_indices, "PAWN indices.", collapsed=True)
    page.add_figure(
        "attributions",
        plot_shapley_summary(shapley, schema),
        f"Sampled Shapley values for {len(shapley.row_indices):,} rows, against "
        f"{shapley.background_count} reference rows: how far each input moves a prediction.",
    )
    title = append_unit("mean absolute Shapley value", schema.target.unit)
    importances = pd.DataFrame({"input": schema.names, title: shapley.importances})
    page.add_table(
        "attributions",
        importances.iloc[shapley.ranked_inputs],
        "The mean absolute Shapley value of each input.",
        collapsed=True,
    )
    if page.manuscript:
        _add_shapley_details(page, shapley, dataset)
    if response.curves:
        page.add_figure(
            "response_curves",
            plot_response_curves(response, schema),
            f"Mean predicted {schema.target.noun} of {response.row_count} of the table's mixes as "
            "one input varies, with the other inputs unchanged.",
        )


def _add_shapley_details(page: ReportPage, shapley: ShapleyExplanation, dataset: Dataset) -> None:
    schema, rows = dataset.schema, shapley.row_indices
    baselines = np.full(len(rows), shapley.baseline)
    columns = [dataset.inputs.index[rows], baselines, *shapley.values.T, shapley.predicted]
    # The names are set afterwards, since an input may be named "row" or "predicted" too.
    table = pd.DataFrame(dict(enumerate(columns)))
    table = table.set_axis(["row", "baseline", *schema.names, "predicted"], axis=1)
    page.add_table(
        "shapley_values",
        table.iloc[np.argsort(rows)],
        "Each row's Shapley values. With the baseline, they add up to its prediction.",
        collapsed=True,
    )
    if not shapley.interactions:
        return
    page.add_figure(
        "dependence",
        plot_dependence_grid(shapley, schema),
        "Each input's Shapley value against the input, the most influential first. Scatter at one "
        "value comes from interactions with other inputs, and a little from sampling.",
    )
    page.add_manuscript_figures(
        (
            (
                f"dependence_{index + 1}_{format_file_stem(schema.names[index])}",
                plot_dependence(shapley, schema, index),
            )
            for index in shapley.interactions
        ),
        "Each dependence plot alone, coloured by the input that accounts for most of its scatter.",
    )
