"""The covariance, tree and SVR kernels at every vector width, against independent references."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVR
from sklearn.tree import ExtraTreeRegressor
from tensors import ROW_COUNTS, SEEDS, assert_matches, convert_strided, draw_normal

from concrete_torch.kernels.covariance import MISMATCH_SCALE, CovarianceFunction
from concrete_torch.kernels.svr import predict_svr_grid
from concrete_torch.kernels.trees import TreeTable
from concrete_torch.models.components import move_predictor
from concrete_torch.models.trees.fitting import flatten_trees

pytestmark = pytest.mark.usefixtures("vector_bits")


@given(
    seed=SEEDS,
    row_count=ROW_COUNTS,
    point_count=ROW_COUNTS,
    input_count=st.integers(0, 5),
    product_count=st.sampled_from([0, 2]),
)
def test_the_covariance_is_the_sum_of_its_terms(
    dtype, seed, row_count, point_count, input_count, product_count
):
    X = (draw_normal(seed, row_count, input_count) * 64).round() / 64
    # Runs of rows differ in the last input alone.
    X[:, :-1] = X[torch.arange(row_count).sqrt().long() // 2, :-1]
    points = draw_normal(seed + 1, point_count, input_count).round()
    quantiles = draw_normal(seed + 2, input_count, 3 * product_count)
    weights = draw_normal(seed + 3, 2, input_count).abs()
    rates = draw_normal(seed + 4, 2, product_count, input_count).abs()
    variances = draw_normal(seed + 5, 2 + product_count).abs()
    coefficients = draw_normal(seed + 6, point_count)

    def warp(values):
        ranks = ((values[..., None] - quantiles) / 0.1).tanh().mean(2).nan_to_num()
        return (values + 3**0.5 * ranks) / 2

    matern, exponential = ((X[:, None] - points).square() @ weights.T).sqrt().unbind(2)
    gaps = (warp(X)[:, None] - warp(points)).abs()
    distances = gaps @ rates[0].T + (gaps / MISMATCH_SCALE).clamp(max=1) @ rates[1].T
    terms = (1 + matern) * (-matern).exp(), (-exponential).exp(), (-distances).exp()
    expected = torch.dstack(terms) @ variances

    fields = (convert_strided(t, dtype) for t in (points, quantiles, weights, rates, variances))
    function, queries = CovarianceFunction.build(*fields), convert_strided(X, dtype)
    assert_matches(function.evaluate(queries), expected, 1e-4)
    assert_matches(
        function.evaluate(queries, coefficients.to(dtype)), expected @ coefficients, 1e-4
    )


@given(seed=SEEDS, row_count=st.sampled_from([1, 7, 9, 513]), training_count=ROW_COUNTS)
def test_tree_predictions_match_scikit_learn(dtype, seed, row_count, training_count):
    X, y = draw_normal(seed, training_count, 4).numpy(), draw_normal(seed + 1, training_count)
    trees = [ExtraTreeRegressor(random_state=seed + k).fit(X, y.numpy()) for k in range(3)]
    queries = draw_normal(seed + 2, row_count, 4)
    expected = torch.tensor(np.array([tree.predict(queries.numpy()) for tree in trees]))
    forest = move_predictor(flatten_trees(trees), "cpu", dtype)
    assert_matches(forest.predict(convert_strided(queries, dtype)), expected.mean(0)[None])


@pytest.mark.parametrize(
    ("root", "child", "feature"), [(3, 1, 0), (-1, 1, 0), (0, 3, 0), (0, 1, 2), (0, 1, -1)]
)
def test_a_tree_with_an_index_out_of_range_is_rejected(root, child, feature):
    children, features = (
        torch.tensor([[child, 2], [-1, -1], [-1, -1]]),
        torch.tensor([feature, 0, 0]),
    )
    with pytest.raises(ValueError, match="A tree"):
        TreeTable(torch.tensor([root]), children, features, torch.zeros(3)).sum_leaf_values(
            torch.zeros(1, 2)
        )


@settings(max_examples=8)
@given(seed=SEEDS, row_count=st.sampled_from([2, 9, 33]), slope=st.sampled_from([1.0, 0.3, 0.0]))
def test_svr_predictions_match_libsvm(dtype, seed, row_count, slope):
    rows = draw_normal(seed, row_count + 5, 3)
    rows[1] = rows[0]
    X, test_rows = rows[:row_count], rows[row_count:]
    y = slope * (X[:, 0].sin() + draw_normal(seed + 1, row_count) / 5)
    grid = torch.tensor([[0.001, 1.0], [0.5, 0.01], [3.0, 0.5], [100.0, 100.0]])
    arguments = (convert_strided(t, dtype) for t in (torch.cdist(X, rows).square(), y, grid))
    actual = predict_svr_grid(*arguments, 0.01, 1e-4)
    for predicted, (C, gamma) in zip(actual, grid.tolist(), strict=True):
        model = SVR(C=C, gamma=gamma, epsilon=0.01, tol=1e-6).fit(X.numpy(), y.numpy())
        np.testing.assert_allclose(predicted, model.predict(test_rows.numpy()), atol=2e-3)
