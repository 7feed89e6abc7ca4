"""A model's predictions against age, for fixed mixes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.schema import Column, Target
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.ensemble.model import StrengthModel

_GRID_POINT_COUNT = 20
_CANDIDATE_COUNT, _EXAMPLE_COUNT = 12, 4


class AgeCurves(NamedTuple):
    """Predictions and their intervals on a grid of ages.

    Attributes:
        ages: The grid, in ascending order, of shape [ages].
        predicted: The predictions, of shape [mixes, ages].
        lower: The intervals' lower bounds, of shape [mixes, ages].
        upper: The intervals' upper bounds, of shape [mixes, ages].
        level: The intervals' coverage.
        knots: The model's knots on the grid: its anchor first, then in descending order.
        age_column: The model's age input.
        target: The model's target.
    """

    ages: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    level: float
    knots: list[float]
    age_column: Column
    target: Target


class AgeCurveExamples(NamedTuple):
    """The age curves of some of a dataset's compositions, with their test results.

    Attributes:
        curves: The curves.
        row_numbers: The spreadsheet row of each composition's first result.
        measurements: Each composition's ages and measured targets.
    """

    curves: AgeCurves
    row_numbers: list[int]
    measurements: list[tuple[Floats, Floats]]


def compute_age_curves(
    model: StrengthModel, mixes: Floats, level: float = DEFAULT_LEVEL, factor: float = 1.0
) -> AgeCurves | None:
    """Predict each mix over the range of ages that the model was trained on.

    Args:
        model: The model.
        mixes: The inputs, of shape [mixes, inputs]. Their age is ignored.
        level: The intervals' coverage.
        factor: A multiplier of the predictions and bounds.

    Returns:
        The curves, or None if the model has no age curve with at least two knots.
    """
    curve = model.age_curve
    if curve is None or len(curve.knots) < 2:
        return None
    min_age = max(curve.knots[0], 0.5 * curve.units_per_day)
    knots = [knot for knot in curve.knots if knot >= min_age]
    ages = np.union1d(np.geomspace(min_age, curve.knots[-1], _GRID_POINT_COUNT), knots)
    inputs = np.repeat(mixes, len(ages), axis=0)
    inputs[:, curve.age_index] = np.tile(ages, len(mixes))
    prediction = model.predict_with_uncertainty(inputs, level)
    predicted, lower, upper = (
        factor * values.reshape(len(mixes), -1)
        for values in (prediction.predicted, prediction.lower, prediction.upper)
    )
    knots = [curve.knots[curve.anchor_index] or min_age, *reversed(knots)]
    age_column, target = model.schema.inputs[curve.age_index], model.schema.target
    return AgeCurves(ages, predicted, lower, upper, level, knots, age_column, target)


def compute_example_age_curves(model: StrengthModel, dataset: Dataset) -> AgeCurveExamples | None:
    """Compute the curves of up to four compositions that were tested at many ages.

    Args:
        model: The model.
        dataset: The rows, from which compositions are selected to span the target's range.

    Returns:
        The curves and the measurements, or None if the model has no age curve.
    """
    if model.age_curve is None:
        return None
    values, age_index = model.encoder.impute_missing(dataset.values), model.age_curve.age_index
    keys = pd.DataFrame(np.delete(values, age_index, axis=1)).assign(mix=dataset.mixes)
    composition_indices = keys.groupby(list(keys.columns)).ngroup().to_numpy()
    candidates = (
        pd.DataFrame({"age": values[:, age_index], "target": dataset.strength})
        .groupby(composition_indices)
        .agg(age_count=("age", "nunique"), max_target=("target", "max"))
        .nlargest(_CANDIDATE_COUNT, "age_count")
        .sort_values("max_target")
    )
    positions = np.unique(np.linspace(0, len(candidates) - 1, _EXAMPLE_COUNT).round().astype(int))
    row_groups = [
        np.flatnonzero(composition_indices == index) for index in candidates.index[positions]
    ]
    first_rows = [int(rows[0]) for rows in row_groups]
    if (curves := compute_age_curves(model, values[first_rows])) is None:
        return None
    measurements = [(values[rows, age_index], dataset.strength[rows]) for rows in row_groups]
    return AgeCurveExamples(curves, dataset.inputs.index[first_rows].tolist(), measurements)
