import numpy as np
import pandas as pd
import pytest
from paths import FIXTURES

from concrete_torch.evaluation.statistics.paired_bootstrap import compute_paired_differences

TABLE_6 = pd.read_csv(FIXTURES / "li2023_table6.csv")
ERRORS = {
    name: (TABLE_6[name] - TABLE_6["measured"]).to_numpy()
    for name in ("ann", "cmrsa_ann", "soa_svm", "soa_rf", "elm", "empirical")
}


def test_best_model_of_li_2023_is_not_significantly_better_than_the_svm():
    errors, mixes = {name: ERRORS[name] for name in ("soa_svm", "cmrsa_ann")}, np.arange(38)
    (pair,) = compute_paired_differences(errors, mixes).itertuples()
    assert (pair.first, pair.significant) == ("cmrsa_ann", False)
    assert (pair.low, pair.high) == pytest.approx((-0.8, 2.8), abs=0.25)
    # Duplicated rows of a mix do not narrow the interval, and more pairs widen every interval.
    duplicated = {name: values.repeat(5) for name, values in errors.items()}
    assert compute_paired_differences(duplicated, mixes.repeat(5))["high"][0] == pytest.approx(
        pair.high
    )
    all_pairs = compute_paired_differences(ERRORS, mixes)
    assert all_pairs["high"][0] > pair.high + 0.3
    assert (all_pairs["first"][4], all_pairs["significant"][4]) == ("cmrsa_ann", True)


def test_equal_models_are_rarely_significantly_different():
    rng = np.random.default_rng(0)
    tables = [
        compute_paired_differences(
            dict(zip("abcde", rng.normal(size=(5, 150)), strict=True)), np.arange(150)
        )
        for _ in range(40)
    ]
    assert sum(table["significant"].any() for table in tables) <= 5
