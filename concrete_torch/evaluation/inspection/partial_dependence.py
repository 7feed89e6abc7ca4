"""Partial dependence: the mean prediction as one input varies."""

from collections.abc import Sequence

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.evaluation.inspection.shapley import PredictFunction


def compute_partial_dependence(
    predict: PredictFunction,
    rows: Floats,
    input_index: int,
    grid: Floats,
    age_index: int | None,
    ages: Sequence[float],
) -> Floats:
    """Compute the mean prediction for `rows` at each value of one input, and at each age.

    Args:
        predict: The model.
        rows: The rows to average over, of shape [rows, inputs].
        input_index: The column to vary.
        grid: Its values, of shape [points].
        age_index: The column of the age, or None if there is none.
        ages: The ages. Empty if `age_index` is None.

    Returns:
        The curves, of shape [max(1, len(ages)), points].
    """
    inputs = np.tile(rows, (max(1, len(ages)), len(grid), 1, 1))
    inputs[..., input_index] = grid[:, None]
    if age_index is not None:
        inputs[..., age_index] = np.asarray(ages)[:, None, None]
    curves: Floats = predict(inputs.reshape(-1, rows.shape[1])).reshape(inputs.shape[:3]).mean(2)
    return curves
