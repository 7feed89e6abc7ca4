import numpy as np
import pytest

from concrete_torch.models.drift.posterior import BatchResiduals, estimate_level

PERIOD_COUNT, BATCHES_PER_PERIOD, NOISE = 60, 3, 0.04
PERIODS = np.arange(PERIOD_COUNT).repeat(BATCHES_PER_PERIOD)


def estimate_from_levels(levels, seed=0, mixes=None, added=0.0):
    random = np.random.default_rng(seed)
    residuals = levels[PERIODS] + random.normal(0, NOISE, len(PERIODS)) + added
    mixes = np.arange(len(PERIODS)) if mixes is None else mixes
    covariates = random.normal(size=(len(PERIODS), 3))
    batches = BatchResiduals(residuals, np.ones(len(PERIODS)), covariates, mixes, PERIODS)
    return estimate_level(batches, np.arange(PERIOD_COUNT, dtype=float), has_transients=True)


@pytest.mark.parametrize(
    "levels",
    [
        np.repeat([0, -0.12], [52, 8]),
        np.repeat([0, -0.15, 0], 20),
        np.repeat([0, 0.1, -0.1], [20, 30, 10]),
        np.linspace(0, -0.2, PERIOD_COUNT),
    ],
    ids=["step", "dip", "two steps", "trend"],
)
@pytest.mark.parametrize("seed", range(3))
def test_recovers_the_level_relative_to_the_latest(levels, seed):
    posterior = estimate_from_levels(levels, seed)
    errors = (posterior.levels - posterior.levels[-1]) - (levels - levels[-1])
    assert posterior.drift_probability > 0.99
    assert np.abs(errors).mean() < 0.025


def test_step_size_and_variance_match_a_difference_of_means():
    posterior = estimate_from_levels(np.repeat([0, -0.2], 30))
    assert posterior.step_sizes == pytest.approx([-0.2], abs=0.02)
    # Half of the difference between two means of 90 batches each.
    assert np.sqrt(posterior.latest_variance) == pytest.approx(NOISE / np.sqrt(180), abs=0.003)


def test_constant_level_is_rarely_taken_for_drift():
    posteriors = [estimate_from_levels(np.zeros(PERIOD_COUNT), seed) for seed in range(30)]
    assert sum(posterior.drift_probability > 0.5 for posterior in posteriors) <= 3


def test_faulty_last_test_is_not_a_step():
    added = np.where(np.arange(len(PERIODS)) == len(PERIODS) - 1, -0.9, 0)
    assert np.ptp(estimate_from_levels(np.zeros(PERIOD_COUNT), added=added).levels) < 0.02


def test_daily_variation_is_not_drift():
    effects = np.random.default_rng(0).normal(0, 0.05, (20, PERIOD_COUNT))
    posteriors = [estimate_from_levels(effect, seed) for seed, effect in enumerate(effects)]
    assert sum(posterior.drift_probability > 0.5 for posterior in posteriors) <= 4


def test_change_in_which_mixes_are_cast_is_not_drift():
    indices = np.arange(len(PERIODS))
    mixes = np.where(PERIODS < 40, indices % 3, 2 + indices % 2)
    biases = np.array([0.2, 0.1, 0.0, -0.3])[mixes]
    posterior = estimate_from_levels(np.zeros(PERIOD_COUNT), mixes=mixes, added=biases)
    assert posterior.drift_probability < 0.5
