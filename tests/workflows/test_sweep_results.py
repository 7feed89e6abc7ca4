import numpy as np
import pytest

from concrete_torch.tracking.sweep import FoldScore, JobRecord, ModelScores
from concrete_torch.workflows.sweep_results import compute_nested_test_rmse


def create_trial(*folds):
    scores = ModelScores("held_out", folds=[FoldScore(*fold) for fold in folds])
    return JobRecord({}, seed=0, scores=[scores])


def test_each_fold_is_predicted_by_the_trial_with_its_lowest_validation_error():
    trials = [create_trial((1, 90, 10), (9, 0, 5)), create_trial((2, 0, 10), (3, 45, 5))]
    assert compute_nested_test_rmse(trials) == pytest.approx(np.sqrt((90 + 45) / 15))


def test_trials_with_different_folds_have_no_nested_score():
    assert compute_nested_test_rmse([create_trial((1, 9, 10)), create_trial((1, 9, 8))]) is None
