import numpy as np
import pytest

from concrete_torch.models.forecasting.gain import GainModel, build_gain_terms


def test_linear_weights_are_recovered_despite_an_entry_error():
    random = np.random.default_rng(0)
    early, residual, gain = random.normal(size=(3, 300))
    terms = build_gain_terms(early, early - residual, early - residual + gain, np.empty((300, 0)))
    later = terms @ [0.2, -0.4, 0.7, 1.1] + random.normal(0, 0.02, 300)
    later[0] += 10
    # With a local variance of 0, the model is only its linear weights.
    model = GainModel.fit(terms, later, np.arange(300), variance_grid=[(0.0, 1.0)])
    np.testing.assert_allclose(model.weights, [0.2, -0.4, 0.7, 1.1], atol=0.01)
    assert model.errors[0] == pytest.approx(-10, abs=0.1)
