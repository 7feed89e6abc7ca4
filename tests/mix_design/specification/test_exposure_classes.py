"""Combining exposure classes, and replacing the built-in table."""

import numpy as np
import pandas as pd
import pytest
from design_helpers import build_problem, get_plant_model

from concrete_torch.errors import InputError


def summarize_rules(model, strength, exposure, **settings):
    problem = build_problem(model, strength, exposure=exposure, **settings)
    # Cement, slag, fly ash and water, in Yeh's order.
    mix = np.array([[200.0, 60, 100, 160, 5, 1000, 800, 28]])
    candidates = problem.create_candidates(mix)
    limits = [
        (item.compute_value(candidates)[0], item.minimum, item.maximum) for item in problem.limits
    ]
    return limits, problem.requirements[0].specified, problem.space.air.fraction


def test_strictest_rule_of_each_kind_applies(fitted):
    model, counted = fitted.model_, 200 + 0.6 * 60 + 0.4 * 66
    limits, specified, air = summarize_rules(model, 25, ["xc4", "XF2", "XA2"], specimen="cube")
    water = 160 + 0.7 * 5
    np.testing.assert_allclose(limits, [(water / counted, -np.inf, 0.5), (counted, 320, np.inf)])
    assert (specified, air) == (37, 0.04)
    assert summarize_rules(model, 25, "XC4", specimen="cylinder")[1] == 30
    assert summarize_rules(model, 37, "XD1")[1] == 37

    limits, specified, air = summarize_rules(model, 25, "F3", specimen="cylinder")
    expected = np.array([160, 100, 60, 100, 160]) / 360
    np.testing.assert_allclose(np.array(limits)[:, ::2].T, [expected, [0.4, 0.25, 0.5, 0.35, 0.5]])
    assert (specified, air) == (35, 0.06)
    assert summarize_rules(model, 25, "S1", specimen="cube")[1] == pytest.approx(28 / 0.8)
    late = build_problem(model, 45, 90, exposure="XC2", specimen="cube")
    assert [(item.age.days, item.specified) for item in late.requirements] == [(90, 45), (28, 30)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exposure": "XC4"}, "30 MPa on cylinders, or 37 on cubes"),
        ({"exposure": "XC5"}, "no class 'XC5'"),
        ({"exposure": "XF2", "specimen": "cube", "air": "3%"}, "needs 4% air"),
        ({"exposure": "XC1", "specimen": "prism"}, "specimen"),
        ({"exposure": "A", "exposure_rules": pd.DataFrame({"class": ["A"], "wc": [0.5]})}, "'wc'"),
        (
            {"exposure": "A", "exposure_rules": pd.DataFrame({"class": ["A"], "least_air": [4]})},
            "a percentage with %",
        ),
    ],
)
def test_invalid_or_ambiguous_exposure_raises(settings, message):
    plant = get_plant_model()
    with pytest.raises(InputError, match=message):
        build_problem(plant, 32, **settings)


def test_national_rules_replace_the_builtin_table(fitted, tmp_path):
    path = tmp_path / "national.csv"
    path.write_text("Our annex\nClass;Most water/binder;Least cement;k slag\nXC4;0,6;280;0,8\n")
    limits, specified, _ = summarize_rules(fitted.model_, 25, "XC4", exposure_rules=path)
    np.testing.assert_allclose(limits, [(160 / 248, -np.inf, 0.6), (248, 280, np.inf)])
    assert specified == 25
    with pytest.raises(InputError, match="no class 'XD1'"):
        summarize_rules(fitted.model_, 25, "XD1", exposure_rules=path)
