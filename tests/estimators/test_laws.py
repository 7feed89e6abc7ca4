import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch.errors import InputError
from concrete_torch.estimators.laws import LawRegressor


@pytest.mark.parametrize(
    ("law", "a", "b", "compute_strength"),
    [
        ("abrams", 120, 9, lambda ratio: 120 / 9**ratio),
        ("bolomey", 25, 0.45, lambda ratio: 25 * (1 / ratio - 0.45)),
    ],
)
def test_constants_k_value_and_half_time_are_recovered(law, a, b, compute_strength):
    table = make_lab_table().drop(columns=STRENGTH)
    ratio = table["Water"] / (table["Cement"] + 0.4 * table["Fly ash"])
    strength = compute_strength(ratio) * table["Age"] / (table["Age"] + 5) * 33 / 28
    model = LawRegressor(law).fit(table, strength)
    expected = {"A": a, "B": b, "k of Fly ash": 0.4, "half-time (days)": 5}
    assert model.constants_ == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(model.predict(table), strength, rtol=1e-5)

    ratio_model = LawRegressor(law).fit(pd.DataFrame({"w/c": ratio}), compute_strength(ratio))
    assert ratio_model.constants_ == pytest.approx({"A": a, "B": b}, rel=1e-4)
    with pytest.raises(InputError, match="water and the cement"):
        LawRegressor(law).fit(table[["Cement", "Age"]], strength)
