import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from concrete_torch.evaluation.statistics.rmse_interval import compute_rmse_interval
from concrete_torch.metrics import compute_rmse


def test_interval_covers_the_true_rmse_with_errors_correlated_by_mix():
    rng, mixes, is_covered = np.random.default_rng(0), np.arange(25).repeat(3), []
    for _ in range(300):
        # Student's t with 4 degrees of freedom has a variance of 2.
        errors = rng.standard_t(4, 25)[mixes] + rng.normal(0, 0.5, 75)
        lower, upper = compute_rmse_interval(errors, mixes)
        is_covered.append(lower <= 1.5 <= upper)
    assert 0.88 <= np.mean(is_covered) <= 0.99


@given(seed=st.integers(0, 10**6), scale=st.floats(1e-3, 1e4))
def test_interval_ignores_duplicated_rows_and_narrows_with_more_mixes(seed, scale):
    errors, mixes = np.random.default_rng(seed).normal(size=20), np.arange(20)
    lower, upper = compute_rmse_interval(errors, mixes)
    assert lower < compute_rmse(errors, 0) < upper
    copied = compute_rmse_interval(scale * errors.repeat(4), mixes.repeat(4))
    assert copied == pytest.approx((scale * lower, scale * upper))
    assert compute_rmse_interval(errors.repeat(4), np.arange(80))[1] < upper


def test_heterogeneous_periods_widen_the_interval_and_one_mix_gives_nan():
    periods, rows = np.arange(4).repeat(200), np.arange(800)
    errors = np.random.default_rng(0).normal(size=800) * (1 + periods)
    assert (
        compute_rmse_interval(errors, rows, periods)[1]
        > 1.3 * compute_rmse_interval(errors, rows)[1]
    )
    assert all(map(math.isnan, compute_rmse_interval(errors, 0 * rows)))
    assert compute_rmse_interval(0 * errors, rows) == (0, 0)
