"""Validation of a specification against a model."""

import pandas as pd
import pytest
from design_helpers import PLANT_TABLE, build_problem, fit_model, propose_with_short_budget
from labs import STRENGTH

from concrete_torch.errors import InputError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strength": 5000}, "Add its unit"),
        ({"age": 900}, "outside the tested ages"),
        ({"strength": [20, 30]}, "one strength for each age"),
        ({"limits": {"cement.max": 50}}, "cannot be met"),
        ({"limits": {"cement": 300}}, "needs a side"),
        ({"limits": {"slag_share.max": 40}}, "is a fraction"),
        ({"limits": {"recycled_share.min": 0.3}}, "has no recycled aggregate"),
        ({"fixed": {"colour": 1}}, "no input 'colour'"),
        ({"objective": "cost"}, "No price is known"),
        ({"air": 2}, "air must be"),
        ({"deviation": 3, "tests": 5}, "at least 15"),
        ({"deviation": 3, "tests": 30, "code": "en"}, "at least 35"),
        ({"deviation": 500}, "implausible in MPa"),
        ({"deviation": 3, "tests": 20.5}, "whole number"),
        ({"strength": None}, "must be a number"),
        ({"strength": float("nan")}, "must be a number"),
        ({"strength": [20, 30], "age": [28, "672h"]}, "each age once"),
        ({"age": "28 MPa"}, "must be in days"),
        ({"level": 90}, "level must be"),
        ({"proposals": 2.5}, "whole number"),
        ({"widen": 50}, "such as 50%"),
        ({"either": ["slag"]}, "two or more materials"),
        ({"either": ["cement", "water"]}, "needs all of"),
        ({"least_dose": {"slag": 900}}, "up to the 359.4 tested"),
        ({"limits": {"slump.min": 150}}, "needs a model of it"),
        ({"limit": {}}, "Did you mean 'limits'"),
    ],
)
def test_invalid_specification_raises(fitted, settings, message):
    with pytest.raises(InputError, match=message):
        propose_with_short_budget(fitted, **{"strength": 30} | settings)


def test_missing_contents_properties_or_inputs_raise(small):
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    with pytest.raises(InputError, match="not ratios; the model has no cement or water"):
        propose_with_short_budget(
            fit_model(X.iloc[:, 5:].assign(**{"w/c": X["water"] / X["cement"]}), y), 20
        )
    model = fit_model(
        X.rename(columns={"fly_ash": "calcined clay"}).assign(temperature=[20, 30] * 60), y
    )
    with pytest.raises(InputError, match="No carbon factor is known for 'calcined clay'"):
        propose_with_short_budget(model, 20)
    with pytest.raises(InputError, match="also takes 'temperature'"):
        propose_with_short_budget(model, 20, fixed={"calcined clay": 0})
    table = pd.DataFrame(
        {"material": ["calcined clay"], "carbon": [0.02], "specific_gravity": [2.2]}
    )
    assert set(
        propose_with_short_budget(model, 12, fixed={"temperature": 30}, materials=table)[
            "temperature"
        ]
    ) == {30}


def test_rare_material_is_excluded_unless_requested():
    X = PLANT_TABLE.drop(columns=STRENGTH).assign(Retarder=2.0 * (PLANT_TABLE.index < 4))
    model = fit_model(X, PLANT_TABLE[STRENGTH])
    assert build_problem(model, 30).space.upper[-1] == 0
    with pytest.raises(InputError, match="No carbon factor is known for 'Retarder'"):
        build_problem(model, 30, fixed={"Retarder": 2})
