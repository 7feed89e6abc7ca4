import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from concrete_torch.errors import InputError
from concrete_torch.estimators.linear import LinearFormulaRegressor


def test_refitted_formula_matches_scikit_learn(small):
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    expected = LinearRegression().fit(X, y).predict(X)
    np.testing.assert_allclose(LinearFormulaRegressor().fit(X, y).predict(X), expected)


def test_printed_formula_rejects_other_ingredients(small):
    with pytest.raises(InputError, match="rice_husk_ash"):
        LinearFormulaRegressor("printed").fit(small.iloc[:, :-1], small.iloc[:, -1])


def test_correction_removes_the_bias_of_the_printed_formula():
    # At the mean mix of Li et al., whose strength is 48.14, the misprint gives a bias of -9.05.
    mean_mix = pd.Series(
        {
            "Cement": 409.02,
            "RHA": 62.33,
            "Superplasticizer": 3.34,
            "Aggregate": 1621.51,
            "Water": 193.54,
            "Age": 34.57,
        }
    )
    X = pd.DataFrame([mean_mix, mean_mix * 1.1])
    printed, corrected = (
        LinearFormulaRegressor(version).fit(X, [48, 50]).predict(X)[0]
        for version in ("printed", "corrected")
    )
    assert (printed, corrected) == pytest.approx((48.14 - 9.05, 48.14), abs=0.1)
