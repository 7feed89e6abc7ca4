import numpy as np
from scipy.stats import norm

from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.distribution import (
    PredictiveDistribution,
    compute_half_widths,
)


def test_normal_errors_give_normal_cdf():
    errors = norm.ppf(np.linspace(0, 1, 20_001)[1:-1])
    calibration = Calibration.fit(errors, np.ones(len(errors)), len(errors))
    half_widths = compute_half_widths(calibration, np.ones(41))
    distribution, values = PredictiveDistribution(np.zeros(41), half_widths), np.linspace(-4, 4, 41)
    np.testing.assert_allclose(
        distribution.compute_probability_below(values), norm.cdf(values), atol=2e-3
    )
