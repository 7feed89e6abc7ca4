"""Compares the Triton kernel with the float64 reference, on a GPU or in Triton's interpreter."""

import math

import reference
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tensors import HIDDEN_WIDTHS, ROW_COUNTS, SEEDS, assert_matches, convert_strided, draw_normal

from concrete_torch.kernels.activations import ACTIVATIONS
from concrete_torch.kernels.cuda.networks import launch_squared_errors
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    seed=SEEDS,
    shape=st.tuples(ROW_COUNTS, st.sampled_from([1, 8, 17]), HIDDEN_WIDTHS),
    activation=st.sampled_from(list(ACTIVATIONS)),
    is_shared=st.booleans(),
)
@example(seed=0, shape=(201, 50, (70, 33)), activation="tanh", is_shared=True)
@example(seed=1, shape=(130, 3, (4, 20, 1)), activation="logistic", is_shared=False)
def check_squared_errors(device, seed, shape, activation, is_shared):
    row_count, input_count, hidden = shape
    X, y = draw_normal(seed, row_count, input_count), draw_normal(seed + 1, row_count)
    layout = Layout(input_count, hidden)
    weights = draw_normal(seed + 2, 6, layout.size)
    weights[0, seed % layout.size], weights[4, 0] = math.nan, math.inf
    row_weights = draw_normal(seed + 3, 2, row_count).add(0.5).clamp(min=0)
    flattened, *table = (
        convert_strided(t.to(device), torch.float32) for t in (weights, X, y, row_weights)
    )
    rows = (RowBatch.from_shared_table if is_shared else RowBatch.from_weighted_rows)(*table)
    fields = (field[..., : rows.row_count] for field in (rows.inputs, rows.targets, rows.scale))
    actual = launch_squared_errors(flattened, *fields, layout, ACTIVATIONS[activation]).cpu()
    finite = [1, 2, 3, 5]
    expected = [
        (reference.compute_output(weights[k], X, hidden, activation) - y).square()
        @ row_weights[k // 3]
        for k in finite
    ]
    assert actual[[0, 4]].isnan().all()
    assert_matches(actual[finite], torch.stack(expected))


if __name__ == "__main__":
    check_squared_errors("cpu")
    print("checked")
