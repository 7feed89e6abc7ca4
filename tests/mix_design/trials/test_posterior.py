import numpy as np
import pandas as pd
import pytest
import torch
from design_helpers import fit_table
from labs import STRENGTH, add_test_results
from scipy import stats
from trial_helpers import CANDIDATES, TABLE, create_forecaster, get_model

from concrete_torch.mix_design.trials.posterior import DEGREES_OF_FREEDOM, draw_errors


def test_errors_follow_students_t():
    errors = draw_errors(4096, 3, seed=0).numpy()
    for column in errors.T:
        assert stats.kstest(column, stats.t(DEGREES_OF_FREEDOM).cdf).statistic < 0.01


def test_covariance_is_positive_definite_and_the_same_in_batches():
    forecaster, mixes = create_forecaster(get_model(), strength=[20, 35], age=[7, 28])
    posterior = forecaster.posterior
    covariance = posterior.compute_covariance(posterior.predict(mixes[:6]))
    assert torch.linalg.eigvalsh(covariance).min() > 0
    batches = posterior.compute_covariance(posterior.predict(mixes[:6].reshape(2, 3, -1)))
    torch.testing.assert_close(batches[1], covariance[6:, 6:])
    # The ages of one mix are adjacent, and more strongly correlated than two mixes.
    assert covariance[0, 1] > covariance[0, 2::2].max()


def test_uncertainty_is_lowest_at_a_tested_mix_and_grows_with_distance():
    forecaster, _ = create_forecaster(get_model(), strength=35)
    posterior, mix = forecaster.posterior, forecaster.problem.tested_mixes[0]
    mixes = np.array([mix * [factor, *[1] * (len(mix) - 1)] for factor in (1, 1.05, 1.6)])
    variances = posterior.compute_covariance(posterior.predict(mixes)).diagonal()
    assert variances[0] < variances[1] < variances[2]


def test_an_early_result_moves_the_forecast_of_its_mix():
    forecasts = []
    for factor in (0.75, 1.25):
        early = add_test_results(CANDIDATES.iloc[:1], (7,), 1, 0)
        early[STRENGTH] *= factor
        forecaster, mixes = create_forecaster(fit_table(pd.concat([TABLE, early])), strength=35)
        forecasts.append(forecaster.forecast_round(mixes[:1], seed=0).mean[0, 0])
    assert forecasts[1] > 1.25 * forecasts[0]


def test_probability_agrees_with_the_interval():
    forecaster, mixes = create_forecaster(get_model(), strength=35)
    lower = forecaster.forecast_round(mixes[:1], seed=0).lower[0, 0]
    forecaster, _ = create_forecaster(get_model(), strength=lower)
    assert forecaster.forecast_round(mixes[:1], 0).probability[0] == pytest.approx(0.95, abs=0.003)
