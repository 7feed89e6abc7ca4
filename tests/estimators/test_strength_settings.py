"""The errors for invalid settings of `StrengthRegressor`."""

import pytest

from concrete_torch import StrengthRegressor
from concrete_torch.errors import InputError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "forest"}, "model must be"),
        ({"population": 0}, "population"),
        ({"optimizer": "exhaustive"}, "needs search=architecture"),
        ({"population": 10**9}, "GB of memory"),
        ({"hidden": (2000, 2000)}, "GB of memory"),
        ({"members": 1}, "members"),
    ],
)
def test_fit_names_an_invalid_setting(small, settings, message):
    with pytest.raises(InputError, match=message):
        StrengthRegressor(**settings).fit(small.iloc[:, :-1], small.iloc[:, -1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": 0}, "at least 1"),
        ({"terms": 500}, "at most 20"),
        ({"population": 10**8}, "GB of memory"),
        ({"optimizer": "exhaustive"}, "needs search=architecture"),
        ({"refine": False}, "needs search=weights"),
        ({"search": "weights", "terms": 4}, "needs search=formula"),
    ],
)
def test_resolve_budget_names_an_invalid_formula_setting(settings, message):
    with pytest.raises(InputError, match=message):
        StrengthRegressor(**{"search": "formula"} | settings).resolve_budget()
