import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import FIXTURES

from concrete_torch.metrics import compute_taylor_position, score

TABLE_6 = pd.read_csv(FIXTURES / "li2023_table6.csv")
# R², VAF, RMSE and MAE are from Li's Table 5. The others were computed independently.
METRIC_NAMES = ("r2", "vaf", "rmse", "mae", "r", "mape", "mbe", "si", "rse")
TOLERANCES = (1e-4, 3e-3, 1e-3, 1e-3, 1e-4, 1e-3, 1e-4, 1e-4, 1e-4)
EXPECTED_METRICS = {
    "ann": (0.8572, 86.0686, 7.6353, 5.2808, 0.9278, 14.569, 1.1924, 0.1528, 0.1428),
    "cmrsa_ann": (0.9709, 97.0911, 3.4489, 2.6451, 0.9860, 6.062, 0.1379, 0.0690, 0.0291),
    "soa_svm": (0.9494, 95.0044, 4.5436, 3.0904, 0.9756, 8.486, 0.4997, 0.0909, 0.0506),
    "soa_rf": (0.8941, 89.5048, 6.5743, 4.8037, 0.9684, 12.753, -0.6116, 0.1316, 0.1059),
    "elm": (0.7020, 70.6826, 11.0294, 8.5905, 0.8514, 19.457, -1.4000, 0.2208, 0.2980),
    "empirical": (0.3716, 57.3263, 16.0169, 13.1709, 0.7719, 31.441, -9.0726, 0.3206, 0.6284),
}


@pytest.mark.parametrize(
    ("model", "grade", "centred_rms_difference"),
    [
        ("ann", "good", 7.5414),
        ("cmrsa_ann", "excellent", 3.4452),
        ("soa_svm", "excellent", 4.5154),
        ("soa_rf", "good", 6.5458),
        ("elm", "fair", 10.9406),
        ("empirical", "poor", 13.1994),
    ],
)
def test_metrics_and_taylor_distance_match_li_2023(model, grade, centred_rms_difference):
    measured, predicted = TABLE_6["measured"].to_numpy(), TABLE_6[model].to_numpy()
    metrics = score(measured, predicted)
    for name, expected, tolerance in zip(
        METRIC_NAMES, EXPECTED_METRICS[model], TOLERANCES, strict=True
    ):
        assert metrics[name] == pytest.approx(expected, abs=tolerance), name
    assert metrics["si_grade"] == grade
    distance = math.dist(compute_taylor_position(measured, predicted), (measured.std(), 0))
    assert distance == pytest.approx(centred_rms_difference, abs=1e-4)


@given(seed=st.integers(0, 10**6))
def test_metric_identities(seed):
    measured, predicted = np.random.default_rng(seed).uniform(5, 80, (2, 12))
    metrics = score(measured, predicted)
    assert metrics["vaf"] / 100 - metrics["r2"] == pytest.approx(
        metrics["mbe"] ** 2 / measured.var()
    )
    assert metrics["r2"] <= metrics["vaf"] / 100 <= metrics["r"] ** 2 + 1e-12


def test_a20_and_zero_denominators():
    assert score([10, 10, 10, 20], [8, 12.1, 11, 5])["a20"] == 0.5
    assert all(math.isnan(score([0.1] * 3, [1, 2, 3])[name]) for name in ("rse", "r2", "r", "vaf"))
    assert math.isnan(score([0, 1], [1, 1])["mape"])
