import numpy as np
import pytest
from scipy.special import expit

from concrete_torch.estimators.base import PREDICTION_CHUNK_SIZE
from concrete_torch.estimators.sized import ELMRegressor
from concrete_torch.metrics import compute_rmse


@pytest.mark.parametrize(("selection", "expected"), [("training", "110"), ("held_out", "20")])
def test_only_selection_by_training_error_picks_the_overfitted_elm(small, selection, expected):
    trials = ELMRegressor((20, 110), selection).fit(small.iloc[:, :-1], small.iloc[:, -1]).trials_
    assert trials.names[trials.selected_index] == expected


def test_elm_on_several_chunks_matches_one_matrix_product():
    X = np.random.default_rng(0).normal(size=(PREDICTION_CHUNK_SIZE + 7, 2))
    y = 30 + np.sin(X).sum(1)
    model = ELMRegressor(sizes=(10,)).fit(X, y, mixes=np.arange(len(y)))
    scaled = expit(model.encoder_(X) @ model.weights_ + model.biases_) @ model.output_weights_
    expected = model.target_scale_.inverse_transform(scaled)
    np.testing.assert_allclose(model.predict(X), expected)
    assert model.trials_.training_rmse[0] == pytest.approx(compute_rmse(y, expected))
