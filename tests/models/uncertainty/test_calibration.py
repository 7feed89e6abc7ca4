import numpy as np
import pytest
from scipy.stats import norm

from concrete_torch.errors import InputError
from concrete_torch.models.uncertainty.calibration import Calibration


def test_fit_recovers_distance_dependent_noise():
    random = np.random.default_rng(0)
    distances = random.uniform(0, 4, 20_000)
    calibration = Calibration.fit(random.normal(0, 1 + 0.5 * distances), distances, 20_000)
    np.testing.assert_allclose(
        calibration.compute_half_width(np.array([0.0, 4.0]), 0.9), [1.645, 3 * 1.645], rtol=0.05
    )
    with pytest.raises(InputError, match="level"):
        calibration.compute_half_width(distances, 90)


@pytest.mark.parametrize("mix_count", [1, 2, 10, 40, 5000])
@pytest.mark.parametrize("noise_std", [0, 1])
def test_width_is_strictly_increasing_in_level(mix_count, noise_std):
    errors = 1 + noise_std * np.random.default_rng(0).normal(size=3 * mix_count)
    calibration = Calibration.fit(errors, np.ones(3 * mix_count), mix_count)
    levels = [0.01, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.999999]
    widths = [calibration.compute_half_width(np.ones(1), level)[0] for level in levels]
    assert np.isfinite(widths).all()
    assert np.diff(widths).min() > 0
    assert not noise_std or widths[-1] > 1.2 * widths[-4]


@pytest.mark.parametrize(("mix_count", "rows_per_mix"), [(10, 1), (10, 30), (40, 5)])
def test_coverage_holds_with_few_mixes_and_correlated_rows(mix_count, rows_per_mix):
    random, levels, coverages = np.random.default_rng(0), np.array([0.9, 0.95, 0.99]), []
    for _ in range(500):
        errors = random.normal(size=mix_count).repeat(rows_per_mix)
        calibration = Calibration.fit(errors, np.ones(len(errors)), mix_count)
        widths = [calibration.compute_half_width(np.ones(1), level)[0] for level in levels]
        coverages.append(2 * norm.cdf(widths) - 1)
    np.testing.assert_allclose(1 - np.mean(coverages, 0), 1 - levels, rtol=0.25, atol=0.005)


@pytest.mark.parametrize("distance", [0.0, 1.0])
def test_widened_interval_covers_the_sum_of_both_errors(distance):
    random = np.random.default_rng(0)
    distances = random.uniform(0, 2, 50_000)
    errors = random.normal(0, 1 + distances)
    calibration = Calibration.fit(errors, distances, len(errors))
    widened = calibration.widen(random.normal(0, 1.5, 2000), np.abs(errors).mean())
    half_width = widened.compute_half_width(np.array(distance), 0.9)
    assert half_width == pytest.approx(1.645 * np.hypot(1 + distance, 1.5), rel=0.04)
