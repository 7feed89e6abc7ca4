import numpy as np
import pandas as pd
import pytest

from concrete_torch.evaluation.results import ModelResult, SplitResult


def make_result(**fields):
    """Make four rows with errors of 1, 1 and 5 in two folds. The last row is not tested."""
    fold_indices, predicted = np.array([0, 0, 1, -1]), np.array([1, -1, 5, np.nan])
    arrays = np.zeros(4), np.arange(4), fold_indices, predicted, np.zeros(4), np.zeros((2, 4))
    return ModelResult("model", *arrays, **fields)


def test_cumulative_rmse_ends_at_the_pooled_rmse():
    result = make_result()
    assert result.compute_cumulative_rmse() == pytest.approx([1, result.test_rmse])


def test_convergence_curve_counts_the_evaluations_of_consecutive_searches():
    table = pd.DataFrame({"population": [10, 10, 20, 20], "best": [5.0, 3.0, 4.0, 2.0]})
    curve = make_result(tables={"convergence": table}).convergence_curve
    assert curve == ([10, 20, 40, 60], [5, 3, 3, 2])
    assert make_result().convergence_curve is None


def test_checkpoint_preserves_the_network_weight():
    tensors = SplitResult(np.zeros(2), None, network_weight=0.03).to_tensors()
    assert SplitResult.from_tensors(tensors).network_weight == 0.03
