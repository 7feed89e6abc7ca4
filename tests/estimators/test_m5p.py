import numpy as np

from concrete_torch.estimators.m5p import M5PRegressor, _find_best_split


def test_tree_and_predictions_match_weka():
    i = np.arange(120)
    X = np.column_stack((7 * i % 23, 5 * i % 17, i % 6))
    y = (X[:, 0] - 8) ** 2 / 4 + X[:, 1] * X[:, 2] / 2 + i**2 % 11 / 5
    tree = M5PRegressor().fit(X, y)
    nodes = tree.report_tables()["tree"][["rows", "test"]].to_numpy().tolist()
    assert nodes == [[120, "x0 ≤ 16.5"], [89, ""], [31, ""]]
    predicted = tree.predict([[0, 0, 0], [5, 12, 4], [11, 8, 2], [16, 3, 5], [22, 16, 5]])
    np.testing.assert_allclose(
        predicted, [-3.423746706, 27.037988524, 16.179723221, 21.031366827, 74.359639024], atol=1e-7
    )


def test_best_split_does_not_depend_on_the_chunk_size(small):
    X, y = small.iloc[:, :-1].to_numpy(), small.iloc[:, -1].to_numpy()
    for row_count in range(10, len(y) + 1, 10):
        data = X[:row_count], y[:row_count]
        assert _find_best_split(*data, max_chunk_elements=250) == _find_best_split(*data)
