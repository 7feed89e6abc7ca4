import numpy as np
import pytest
from scipy import stats
from trial_helpers import create_forecaster, get_model

from concrete_torch.mix_design.trials.posterior import DEGREES_OF_FREEDOM


@pytest.mark.parametrize(("strength", "age"), [(40, 28), ([28, 40], [7, 28])])
@pytest.mark.parametrize("committed_count", [0, 2])
def test_expected_saving_matches_an_independent_simulation(strength, age, committed_count):
    forecaster, mixes = create_forecaster(get_model(), strength=strength, age=age)
    acquisition = forecaster.create_acquisition(5, seed=0, is_smoothed=False)
    singles = acquisition.evaluate(forecaster.create_trials(mixes[:, None]))
    mixes = mixes[singles.argsort(descending=True)[:5].numpy()]
    trials = forecaster.create_trials(mixes)
    covariance = forecaster.posterior.compute_covariance(trials.posterior)
    samples = stats.multivariate_t(trials.posterior.mean.flatten(), covariance, DEGREES_OF_FREEDOM)
    results = samples.rvs(200_000, random_state=0).reshape(200_000, 5, -1)
    is_success = (results >= forecaster.thresholds.numpy()).all(2)
    savings = is_success * np.maximum(forecaster.best_objective - trials.objective.numpy(), 0)
    expected = (savings.max(1) - savings[:, :committed_count].max(1, initial=0)).mean()

    acquisition = acquisition.commit(trials.select(slice(committed_count)))
    actual = acquisition.evaluate(forecaster.create_trials(mixes[None, committed_count:]))
    assert expected > 0.5
    assert float(actual) == pytest.approx(expected, rel=0.06)


def test_a_pending_mix_lowers_the_value_of_a_similar_one():
    forecaster, mixes = create_forecaster(get_model(), strength=40)
    trials = forecaster.create_trials(mixes[:, None])
    before = forecaster.create_acquisition(1, seed=0).evaluate(trials)
    index = int(before.argmax())
    pending = forecaster.problem.schema.to_frame(mixes[[index]]) * 1.002
    forecaster, _ = create_forecaster(get_model(), strength=40, pending=pending)
    assert forecaster.create_acquisition(1, seed=0).evaluate(trials)[index] < before[index] / 2
