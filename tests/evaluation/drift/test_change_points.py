import numpy as np
import pytest

from concrete_torch.evaluation.drift.change_points import (
    find_best_step,
    find_shifts,
    fit_random_effects,
)


def test_change_in_the_distribution_of_mixes_is_not_a_shift():
    rng, days, false_alarm_count = np.random.default_rng(0), np.arange(200.0), 0
    for _ in range(100):
        mixes = (days / 25 + rng.normal(0, 0.7, 200)).astype(int).clip(0, 7)
        values = rng.normal(0, 0.15, 8)[mixes] + rng.normal(0, 0.05, 200)
        false_alarm_count += bool(find_shifts(days, mixes, values, 0.03))
    assert false_alarm_count <= 3


def test_temporary_drop_and_its_recovery_are_both_detected():
    days = np.arange(300.0)
    values = np.random.default_rng(0).normal(0, 0.08, 300) - 0.1 * ((days >= 120) & (days < 180))
    (fall, rise) = find_shifts(days, np.arange(300), values, 0.03)
    assert (fall.day, rise.day) == pytest.approx((120, 180), abs=10)
    assert (fall.size, rise.size) == pytest.approx((-0.1, 0.1), abs=0.03)


def test_step_size_matches_generalized_least_squares_and_two_steps_are_detected():
    rng, days = np.random.default_rng(1), np.arange(150.0)
    mixes = rng.integers(0, 12, 150)
    values = rng.uniform(-0.1, 0.1, 12)[mixes] + rng.uniform(-0.05, 0.05, 150)
    values -= 0.15 * (days >= 50)
    cut, size = find_best_step(days, mixes, values, 0.01)
    precision = np.eye(150) - fit_random_effects(values, mixes).shrinkage * (
        mixes == mixes[:, None]
    )
    design = np.column_stack((np.ones(150), days >= cut))
    fit = np.linalg.solve(design.T @ precision @ design, design.T @ precision @ values)
    assert (cut, size) == (50, pytest.approx(fit[1]))
    shifts = find_shifts(days, mixes, values + 0.1 * (days >= 110), 0.03)
    np.testing.assert_allclose(shifts, [(50, -0.15), (110, 0.1)], atol=0.02)
