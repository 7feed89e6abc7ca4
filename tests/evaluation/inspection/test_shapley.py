from itertools import permutations

import numpy as np

from concrete_torch.evaluation.inspection.shapley import (
    compute_shapley_values,
    find_strongest_interaction,
)


def test_shapley_values_match_the_definition():
    def predict(x):
        return 2 * x[:, 0] + x[:, 1] * x[:, 2]

    rows, background = np.random.default_rng(0).normal(size=(2, 4, 3))
    expected = np.zeros((4, 3))
    for k, order in ((k, order) for k in range(4) for order in permutations(range(3))):
        path = background.copy()
        for column in order:
            before = predict(path).mean()
            path[:, column] = rows[k, column]
            expected[k, column] += (predict(path).mean() - before) / 6
    np.testing.assert_allclose(
        compute_shapley_values(predict, rows, background), expected, atol=1e-12
    )


def test_strongest_interaction_is_the_input_in_the_product_term():
    x, *others = np.random.default_rng(0).normal(size=(4, 300))
    assert find_strongest_interaction(x, x + x * others[1], np.transpose(others)) == 1
