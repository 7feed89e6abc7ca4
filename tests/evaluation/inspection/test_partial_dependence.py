import numpy as np

from concrete_torch.evaluation.inspection.partial_dependence import compute_partial_dependence


def test_partial_dependence_sets_one_input_and_the_age():
    curves = compute_partial_dependence(
        lambda x: x @ [1, 10, 100],
        np.array([[0.0, 0, 1], [0, 0, 3]]),
        0,
        np.array([1.0, 2]),
        1,
        [3, 7],
    )
    np.testing.assert_allclose(curves, [[231, 232], [271, 272]])
