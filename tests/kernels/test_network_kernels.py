"""Forward passes at every vector width, against one float64 network at a time."""

import math

import pytest
import reference
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tensors import HIDDEN_WIDTHS, ROW_COUNTS, SEEDS, assert_matches, convert_strided, draw_normal
from torch.testing import assert_close

from concrete_torch.kernels.activations import ACTIVATIONS, RELU
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, compute_outputs, sum_squared_errors

pytestmark = pytest.mark.usefixtures("vector_bits")
ACTIVATION_NAMES = st.sampled_from(list(ACTIVATIONS))


@pytest.mark.parametrize("specialize", [False, True])
@settings(max_examples=12)
@given(
    seed=SEEDS,
    shape=st.tuples(ROW_COUNTS, st.sampled_from([1, 4, 9]), HIDDEN_WIDTHS),
    activation=ACTIVATION_NAMES,
    is_shared=st.booleans(),
)
@example(seed=0, shape=(41, 50, (70, 33)), activation="tanh", is_shared=True)
@example(seed=1, shape=(4001, 40, (3,)), activation="logistic", is_shared=False)
def test_squared_errors_match_each_network(dtype, specialize, seed, shape, activation, is_shared):
    row_count, input_count, hidden = shape
    X, y = draw_normal(seed, row_count, input_count), draw_normal(seed + 1, row_count)
    layout = Layout(input_count, hidden)
    weights = draw_normal(seed + 2, 2, 3, layout.size)
    row_weights = draw_normal(seed + 3, 2, row_count).add(0.5).clamp(min=0)
    build = RowBatch.from_shared_table if is_shared else RowBatch.from_weighted_rows
    rows = build(*(convert_strided(tensor, dtype) for tensor in (X, y, row_weights)))
    arguments = convert_strided(weights, dtype), rows, layout, ACTIVATIONS[activation]
    expected = [
        (reference.compute_output(w, X, hidden, activation) - y).square() @ row_weights[run]
        for run in range(2)
        for w in weights[run]
    ]
    actual = sum_squared_errors(*arguments, specialize=specialize)
    assert_matches(actual, torch.stack(expected).view(2, 3))


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_any_non_finite_weight_gives_nan_for_its_network_alone(dtype, value, activation):
    layout, X = Layout(3, (4, 2)), draw_normal(0, 19, 3).to(dtype)
    weights = draw_normal(1, layout.size + 1, layout.size).to(dtype).fill_diagonal_(value)
    rows = RowBatch.from_shared_table(X, X[:, 0], torch.ones(1, 19, dtype=dtype))
    sums = sum_squared_errors(weights, rows, layout, activation, specialize=True)
    assert sums.isnan().tolist() == [True] * layout.size + [False]


@given(seed=SEEDS, row_count=ROW_COUNTS, hidden=HIDDEN_WIDTHS, activation=ACTIVATION_NAMES)
@example(seed=0, row_count=0, hidden=(2,), activation="tanh")
def test_outputs_match_each_network(dtype, seed, row_count, hidden, activation):
    layout, X = Layout(5, hidden), draw_normal(seed, row_count, 5)
    weights = draw_normal(seed + 1, 3, layout.size)
    arguments = convert_strided(weights, dtype), convert_strided(X, dtype)
    expected = torch.stack([reference.compute_output(w, X, hidden, activation) for w in weights])
    assert_matches(compute_outputs(*arguments, layout, ACTIVATIONS[activation]), expected)


@given(seed=SEEDS, row_count=ROW_COUNTS, sine_count=st.integers(0, 3))
def test_fourier_features_follow_the_inputs(dtype, seed, row_count, sine_count):
    layout, X = Layout(3 * (1 + sine_count), (6,)), draw_normal(seed, row_count, 3)
    weights = draw_normal(seed + 1, 2, layout.size)
    frequencies, phases = 8 * draw_normal(seed + 2, 2, 2, sine_count, 3)
    features = frequencies.to(dtype), phases.to(dtype)
    actual = compute_outputs(weights.to(dtype), X.to(dtype), layout, RELU, features)
    for k, (first, last) in enumerate(zip(*layout.split(weights), strict=True)):
        inputs = torch.cat((X, (X[:, None] * frequencies[k] + phases[k]).sin().flatten(1)), 1)
        hidden = (inputs @ first[:, :-1].T + first[:, -1]).relu()
        assert_matches(actual[k], hidden @ last[0, :-1] + last[0, -1])


@pytest.mark.parametrize(("name", "exact"), [("tanh", torch.tanh), ("logistic", torch.sigmoid)])
def test_activations_are_within_their_documented_error(dtype, name, exact):
    extremes = torch.tensor([-math.inf, math.inf, 3e38, -1e-40, math.nan])
    z = torch.cat((torch.linspace(-40, 40, 400_001), extremes)).to(dtype)
    identity = torch.tensor([[1.0, 0, 1, 0]], dtype=dtype)
    actual = compute_outputs(identity, z[:, None], Layout(1, (1,)), ACTIVATIONS[name])[0]
    tolerance = 1.4e-6 if dtype == torch.float32 else 1e-13
    assert_close(actual.double(), exact(z.double()), atol=tolerance, rtol=0, equal_nan=True)


def test_weights_of_another_layout_are_rejected():
    X, layout = torch.ones(4, 3), Layout(3, (2,))
    rows = RowBatch.from_shared_table(X, X[:, 0], torch.ones(1, 4))
    with pytest.raises(ValueError, match="do not fit"):
        compute_outputs(torch.ones(2, 5), X, layout, RELU)
    with pytest.raises(ValueError, match="do not fit"):
        sum_squared_errors(torch.ones(2, 5), rows, layout, RELU)
