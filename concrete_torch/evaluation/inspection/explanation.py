"""The explanation of one fitted model: PAWN indices, Shapley values and partial dependence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.features import compute_fill_values
from concrete_torch.data.schema import Schema
from concrete_torch.evaluation.inspection.partial_dependence import compute_partial_dependence
from concrete_torch.evaluation.inspection.sensitivity import compute_pawn_indices
from concrete_torch.evaluation.inspection.shapley import (
    PredictFunction,
    compute_shapley_values,
    find_strongest_interaction,
)

_MAX_INTERACTION_ROWS = 3000
_MAX_PAWN_ROWS = 2500
_MAX_CURVES, _MAX_CURVE_ROWS, _MAX_CURVE_AGES, _CURVE_POINT_COUNT = 8, 16, 4, 12
# Pairs of (max explained rows, approximate number of predictions).
_SAMPLE_BUDGET, _FULL_BUDGET = (80, 24_000), (10_000, 400_000)
_MIN_BACKGROUND_ROWS, _MAX_BACKGROUND_ROWS = 3, 64
_MAX_DEPENDENCE_INPUTS = 12


@dataclass(frozen=True)
class ShapleyExplanation:
    """The Shapley values of a random sample of rows.

    Attributes:
        row_indices: The explained rows' positions in the dataset, in random order.
        inputs: Their inputs with missing values imputed, of shape [rows, inputs].
        values: Their Shapley values, of shape [rows, inputs].
        importances: Each input's mean absolute Shapley value, of shape [inputs].
        background_count: The number of background rows.
        baseline: The mean prediction for the background rows.
        interactions: For each input of a dependence plot, by index, the index of the numeric input
            that interacts with it most, or None. Empty unless all rows were explained.
    """

    row_indices: Integers
    inputs: Floats
    values: Floats
    importances: Floats
    background_count: int
    baseline: float
    interactions: dict[int, int | None]

    @property
    def ranked_inputs(self) -> Integers:
        """The input indices, in descending order of importance."""
        return np.argsort(-self.importances)

    @property
    def predicted(self) -> Floats:
        """The explained rows' predictions: `baseline` plus their Shapley values."""
        predicted: Floats = self.baseline + self.values.sum(1)
        return predicted


class ResponseCurves(NamedTuple):
    """The partial dependence on several inputs.

    Attributes:
        row_count: The number of rows that each curve averages.
        ages: The age of each curve. Empty if the table has no age.
        curves: By input index, the grid of shape [points] and the curves of shape [ages, points].
    """

    row_count: int
    ages: list[float]
    curves: dict[int, tuple[Floats, Floats]]


class Explanation(NamedTuple):
    """What one model responds to.

    Attributes:
        pawn_indices: The columns `input`, `index`, `noise floor` and `above noise`, in descending
            order of `index`.
        pawn_row_count: The number of rows that the indices come from.
        shapley: The Shapley values.
        response_curves: The partial dependence.
    """

    pawn_indices: pd.DataFrame
    pawn_row_count: int
    shapley: ShapleyExplanation
    response_curves: ResponseCurves


def explain_model(
    predict: PredictFunction,
    dataset: Dataset,
    seed: int,
    curve_input: str | None = None,
    all_rows: bool = False,
) -> Explanation:
    """Compute what a fitted model responds to on a dataset.

    Args:
        predict: The model.
        dataset: The rows to explain.
        seed: The seed of the row samples and permutations.
        curve_input: The name of the one input to compute partial dependence for. None selects the
            most important numeric inputs.
        all_rows: Whether to compute Shapley values for up to 10,000 rows rather than 80, and find
            the inputs' interactions.

    Returns:
        The explanation.
    """
    schema, values = dataset.schema, dataset.values
    values = np.where(np.isnan(values), compute_fill_values(values, schema), values)
    sample = np.random.default_rng(seed).permutation(values)[:_MAX_PAWN_ROWS]
    predicted = predict(sample)

    pawn = compute_pawn_indices(sample, predicted, seed)
    pawn.insert(0, "input", np.array(schema.names))
    pawn["above noise"] = pawn["index"] > pawn["noise floor"]

    sorted_sample = sample[np.argsort(predicted)]
    shapley = _explain_rows(predict, values, sorted_sample, schema, seed, all_rows)

    if curve_input is None:
        curve_indices = [
            index
            for index in shapley.ranked_inputs.tolist()
            if index != schema.age_index
            and not schema.inputs[index].categories
            and np.ptp(values[:, index])
        ][:_MAX_CURVES]
    else:
        curve_indices = [schema.names.index(curve_input)]
    curves = _compute_curves(predict, values, sample[:_MAX_CURVE_ROWS], curve_indices, schema)
    return Explanation(pawn.sort_values("index", ascending=False), len(sample), shapley, curves)


def _explain_rows(
    predict: PredictFunction,
    values: Floats,
    sorted_sample: Floats,
    schema: Schema,
    seed: int,
    all_rows: bool,
) -> ShapleyExplanation:
    """The background is drawn from `sorted_sample`, which is in ascending order of prediction."""
    max_rows, prediction_budget = _FULL_BUDGET if all_rows else _SAMPLE_BUDGET
    row_indices = np.random.default_rng(seed).permutation(len(values))[:max_rows]
    inputs = values[row_indices]
    distinct_rows, inverse = np.unique(inputs, axis=0, return_inverse=True)
    count = prediction_budget // (2 * len(distinct_rows) * (values.shape[1] + 1))
    count = int(np.clip(count, _MIN_BACKGROUND_ROWS, _MAX_BACKGROUND_ROWS))
    # A small background represents the table only if it is stratified by prediction.
    background = sorted_sample[(2 * np.arange(count) + 1) * len(sorted_sample) // (2 * count)]
    shapley_values = compute_shapley_values(predict, distinct_rows, background, seed)[inverse]
    importances = np.abs(shapley_values).mean(0)
    interactions = {}
    if all_rows:
        interactions = _find_interactions(
            inputs[:_MAX_INTERACTION_ROWS],
            shapley_values[:_MAX_INTERACTION_ROWS],
            importances,
            schema,
        )
    baseline = float(predict(background).mean())
    return ShapleyExplanation(
        row_indices, inputs, shapley_values, importances, count, baseline, interactions
    )


def _find_interactions(
    inputs: Floats, shapley_values: Floats, importances: Floats, schema: Schema
) -> dict[int, int | None]:
    varying = [index for index in np.argsort(-importances).tolist() if np.ptp(inputs[:, index])]
    numeric = [index for index, column in enumerate(schema.inputs) if not column.categories]
    interactions: dict[int, int | None] = dict.fromkeys(varying[:_MAX_DEPENDENCE_INPUTS])
    for index in interactions:
        if others := [other for other in numeric if other != index]:
            interactions[index] = others[
                find_strongest_interaction(
                    inputs[:, index], shapley_values[:, index], inputs[:, others]
                )
            ]
    return interactions


def _compute_curves(
    predict: PredictFunction, values: Floats, rows: Floats, indices: list[int], schema: Schema
) -> ResponseCurves:
    """Average over `rows`, on a grid that spans the central 98% of each input in `values`."""
    ages: list[float] = []
    if schema.age_index is not None:
        ages = sorted(pd.Series(values[:, schema.age_index]).value_counts().index[:_MAX_CURVE_AGES])
    curves = {}
    for index in indices:
        low, high = np.quantile(values[:, index], [0.01, 0.99])
        if low == high:
            low, high = values[:, index].min(), values[:, index].max()
        grid = np.linspace(low, high, _CURVE_POINT_COUNT)
        curves[index] = (
            grid,
            compute_partial_dependence(predict, rows, index, grid, schema.age_index, ages),
        )
    return ResponseCurves(len(rows), ages, curves)
