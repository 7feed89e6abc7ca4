"""The estimate of the selection bias."""

import numpy as np
import pytest
from design_helpers import (
    PLANT_COMPOSITIONS,
    PLANT_TABLE,
    compute_true_strength,
    fit_model,
    propose_with_short_budget,
)
from labs import STRENGTH

from concrete_torch.mix_design.selection_bias import estimate_bias_factor


def test_bias_factor_is_the_expected_maximum_of_the_surrogate_errors():
    """The best of 1,000 equal mixes is overestimated by 3.24 std, or by 0 if surrogates agree."""
    errors = np.random.default_rng(0).normal(size=(1000, 400))
    assert estimate_bias_factor(errors - 10, np.ones(1000)) == pytest.approx(3.24, abs=0.15)
    assert estimate_bias_factor(errors[:, :1].repeat(20, axis=1), np.arange(1000.0)) == 0


def test_allowance_reduces_the_error_caused_by_outliers():
    """The table is synthetic, so the proposal's true strength is available."""
    is_outlier = PLANT_TABLE["Cement"].isin(PLANT_COMPOSITIONS["Cement"].nsmallest(20)[::5])
    model = fit_model(
        PLANT_TABLE.drop(columns=STRENGTH), PLANT_TABLE[STRENGTH] * np.where(is_outlier, 1.5, 1)
    )
    mix = propose_with_short_budget(model, 30, proposals=1, level=0.2, widen="all").iloc[0]
    assert mix["predicted"] - mix["allowance"] >= mix["required"]
    error = mix["predicted"] - compute_true_strength(mix)
    assert abs(error - mix["allowance"]) < error
