"""Shapley values, estimated by antithetic sampling of permutations."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.evaluation.inspection.sensitivity import assign_slices

# Maps inputs of shape [rows, inputs] to predictions of shape [rows].
PredictFunction = Callable[[Floats], Floats]

_MAX_CHUNK_ELEMENTS = 2**20


def compute_shapley_values(
    predict: PredictFunction, rows: Floats, background: Floats, seed: int = 0
) -> Floats:
    """Attribute each prediction's difference from the background's mean to the inputs.

    Starting from each background row, inputs are replaced by the explained row's one at a time, in
    a random order and in its reverse. A row's values sum exactly to
    `predict(row) - mean(predict(background))`.

    Args:
        predict: The model.
        rows: The rows to explain, of shape [rows, inputs].
        background: The reference rows, of shape [background rows, inputs].
        seed: The seed of the permutations.

    Returns:
        The Shapley values, of shape [rows, inputs].
    """
    input_count, rng = rows.shape[1], np.random.default_rng(seed)
    starts = np.tile(background, (2, 1))[None, :, None]  # [1, paths, 1, inputs]

    def explain_chunk(chunk: Floats) -> Floats:
        # The step at which each input is replaced: [rows, paths, inputs].
        steps = rng.random((len(chunk), len(background), input_count)).argsort(-1)
        steps = np.concatenate((steps, input_count - 1 - steps), axis=1)
        is_replaced = steps[:, :, None, :] < np.arange(input_count + 1)[:, None]
        paths = np.where(is_replaced, chunk[:, None, None], starts)
        predictions = predict(paths.reshape(-1, input_count)).reshape(paths.shape[:3])
        return np.take_along_axis(np.diff(predictions, axis=2), steps, axis=2).mean(1)

    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // (starts.size * (input_count + 1)))
    return np.concatenate(
        [
            explain_chunk(rows[start : start + chunk_size])
            for start in range(0, len(rows), chunk_size)
        ]
    )


def find_strongest_interaction(column: Floats, shapley_values: Floats, others: Floats) -> int:
    """Find the input that is most correlated with one input's Shapley values, within its slices.

    Args:
        column: The input's values, of shape [rows].
        shapley_values: Its Shapley values, of shape [rows].
        others: The candidate inputs, of shape [rows, candidates].

    Returns:
        A column index of `others`.
    """
    slice_indices = assign_slices(column)
    table = pd.DataFrame(np.column_stack((shapley_values, others)))
    centred = table - table.groupby(slice_indices).transform("mean")
    # An interaction's sign may differ between slices, so absolute values are summed.
    products = centred.mul(centred[0], axis=0).groupby(slice_indices).sum().abs().sum()
    return int(np.argmax((products / centred.std()).fillna(0).to_numpy()[1:]))
