"""The Jacobian's products and the solver at every vector width, against autograd and LAPACK."""

import math

import pytest
import reference
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tensors import HIDDEN_WIDTHS, ROW_COUNTS, SEEDS, assert_matches, convert_strided, draw_normal
from torch.nn.functional import pad

from concrete_torch.kernels.activations import ACTIVATIONS
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, pad_rows
from concrete_torch.kernels.normal_equations import GramMatrix, compute_jacobian

pytestmark = pytest.mark.usefixtures("vector_bits")
BOTH_ACTIVE = torch.tensor([True, True])


@settings(max_examples=15)
@given(
    seed=SEEDS,
    shape=st.tuples(ROW_COUNTS, st.sampled_from([1, 5, 18]), HIDDEN_WIDTHS),
    activation=st.sampled_from(list(ACTIVATIONS)),
)
@example(seed=0, shape=(901, 2, (3,)), activation="tanh")
@example(seed=1, shape=(9, 3, (45, 2)), activation="logistic")
def test_the_jacobians_products_match_autograd(dtype, seed, shape, activation):
    row_count, input_count, hidden = shape
    X, y = draw_normal(seed, row_count, input_count), draw_normal(seed + 1, row_count)
    layout, scale = Layout(input_count, hidden), draw_normal(seed + 2, 2, row_count).abs() + 0.1
    weights, by_row = draw_normal(seed + 3, 2, layout.size), draw_normal(seed + 4, 2, row_count)
    tensors = (convert_strided(tensor, dtype) for tensor in (X, y, scale.square()))
    rows, mask = RowBatch.from_weighted_rows(*tensors), layout.build_weight_mask([hidden] * 2)
    arguments = convert_strided(weights, dtype), mask, rows, layout, ACTIVATIONS[activation]
    jacobian = compute_jacobian(*arguments)

    J = (
        torch.stack([reference.compute_jacobian(w, X, hidden, activation) for w in weights])
        * scale[..., None]
    )
    outputs = torch.stack([reference.compute_output(w, X, hidden, activation) for w in weights])
    assert_matches(jacobian.residuals[:, :row_count], (outputs - y) * scale)
    assert_matches(jacobian.compute_weight_gram().to_dense(), J.mT @ J, 1e-4)
    assert_matches(jacobian.compute_row_gram().to_dense(), J @ J.mT, 1e-4)
    transposed_product = jacobian.multiply_transposed(pad_rows(by_row.to(dtype)), BOTH_ACTIVE)
    assert_matches(transposed_product, (by_row[:, None] @ J)[:, 0], 1e-4)
    product = jacobian.multiply(weights.to(dtype))[:, :row_count]
    assert_matches(product, (J @ weights[..., None])[..., 0], 1e-4)


def build_gram(matrices, dtype):
    """With NaN in the lower triangle, which nothing may read."""
    padded = pad_rows(matrices.to(dtype))
    padded = pad(padded, (0, 0, 0, padded.shape[2] - padded.shape[1]))
    is_lower = torch.ones_like(padded, dtype=torch.bool).tril(-1)
    return GramMatrix(padded.masked_fill(is_lower, math.nan), matrices.shape[1])


@given(seed=SEEDS, size=st.integers(1, 110))
def test_the_shifted_solve_matches_lapack(dtype, seed, size):
    roots, right_side = draw_normal(seed, 2, size, 9), draw_normal(seed + 1, 2, size)
    matrices, shift = roots @ roots.mT / size, torch.tensor([0.5, 3.0], dtype=torch.float64)
    gram, shifted = build_gram(matrices, dtype), matrices + shift[:, None, None] * torch.eye(size)
    padded_right_side = pad(right_side, (0, 3)).to(dtype)
    actual = gram.solve_shifted(shift.to(dtype), padded_right_side, BOTH_ACTIVE)
    assert_matches(actual, pad(torch.linalg.solve(shifted, right_side), (0, 3)))
    eigenvalues = torch.linalg.eigvalsh(matrices)
    expected_count = (eigenvalues / (eigenvalues + shift[:, None])).sum(1)
    assert_matches(gram.count_effective_parameters(shift.to(dtype)), expected_count)


@pytest.mark.parametrize("entry", [-5.0, -1.0, math.nan])
@pytest.mark.parametrize("index", [0, 13, 40])
def test_a_failed_factorization_affects_its_network_alone(dtype, entry, index):
    matrices, ones = torch.eye(41).repeat(2, 1, 1), torch.ones(2, 41, dtype=dtype)
    matrices[0, index, index] = entry
    solutions = build_gram(matrices, dtype).solve_shifted(ones[:, 0], ones, BOTH_ACTIVE)
    assert not solutions[0].isfinite().all()
    assert_matches(solutions[1], ones[1].double() / 2)
