"""The required mean strength under ACI 301 and EN 206."""

from dataclasses import replace

import pytest
from design_helpers import build_problem

from concrete_torch.data.schema import Target
from concrete_torch.mix_design.specification import DesignCode, Standard

PSI = 0.006894757


@pytest.mark.parametrize(
    ("code", "specified", "mean"),
    [
        (DesignCode(), 20, 27),
        (DesignCode(), 21, 29.3),
        (DesignCode(), 35, 43.3),
        (DesignCode(), 40, 49),
        (DesignCode(Standard.ACI, 3), 30, 34.02),
        (DesignCode(Standard.ACI, 5), 30, 38.2),
        (DesignCode(Standard.ACI, 5, 15), 40, 49.514),
        (DesignCode(Standard.ACI, 3, 20), 40, 44.3416),
        (DesignCode(Standard.EN), 30, 38),
        (DesignCode(Standard.EN, 4), 30, 38),
        (DesignCode(Standard.EN, 5, 35), 30, 40),
        (DesignCode(Standard.EN, 2), 30, 36),
    ],
)
def test_required_mean_strength(code, specified, mean):
    assert code.compute_required_mean(specified).value == pytest.approx(mean)
    assert code.find_max_specified(mean + 1e-9) == pytest.approx(specified)


@pytest.mark.parametrize(
    ("unit", "settings", "mean"),
    [
        ("psi", {"strength": 2500}, 3500),
        ("psi", {"strength": 3000}, 4200),
        ("psi", {"strength": 5000}, 6200),
        ("psi", {"strength": 6000}, 7300),
        ("psi", {"strength": "3 ksi"}, 4200),
        ("ksi", {"strength": 3}, 4.2),
        ("MPa", {"strength": "3000psi"}, 4200 * PSI),
        ("MPa", {"strength": "5 ksi"}, 6200 * PSI),
        ("MPa", {"strength": 20.7}, 27.7),
        ("psi", {"strength": 4000, "deviation": 400}, 4536),
        ("psi", {"strength": 5000, "deviation": 700}, 6131),
        ("psi", {"strength": 5050, "deviation": 700}, 6176),
        ("psi", {"strength": 4000, "code": "en"}, 4000 + 8 / PSI),
    ],
)
def test_psi_selects_the_inch_pound_thresholds(fitted, unit, settings, mean):
    model = replace(fitted.model_, schema=replace(fitted.schema_, target=Target("fc", unit=unit)))
    assert build_problem(model, **settings).requirements[0].required_mean == pytest.approx(mean)


def test_calculation_is_in_the_unit_of_the_edition():
    assert (
        DesignCode(is_inch_pound=True)
        .compute_required_mean(3000 * PSI)
        .calculation.endswith("3000 + 1200 = 4200 psi")
    )
