"""`propose_mixes` from end to end."""

import numpy as np
import pytest
from design_helpers import (
    YEH_CARBON,
    YEH_GRAVITIES,
    build_problem,
    get_plant_model,
    propose_with_short_budget,
)

from concrete_torch.errors import InputError
from concrete_torch.mix_design import InfeasibleDesignError


def test_proposals_satisfy_every_requirement(fitted):
    limits = {
        "water_binder.max": 0.42,
        "slag_share": ("10%", 0.4),
        "binder.min": "600 lb/yd3",
        "cement": (150, None),
    }
    mixes = propose_with_short_budget(
        fitted, [20, "5000 psi"], [7, 28], limits=limits, fixed={"fly_ash": 0}, air="3%"
    )
    masses = mixes.iloc[:, :7]
    binder = masses.iloc[:, :3].sum(axis=1)
    assert len(mixes) == 5
    assert mixes["carbon"].is_monotonic_increasing
    np.testing.assert_allclose(mixes["carbon"], masses @ YEH_CARBON)
    np.testing.assert_allclose(masses @ (1 / YEH_GRAVITIES) / 1000, 0.97, atol=2e-4)
    assert (mixes["water"] / binder).max() <= 0.42 + 1e-12
    assert (mixes["blast_furnace_slag"] / binder).between(0.1 - 1e-12, 0.4 + 1e-12).all()
    assert (binder.min() >= 355.9, mixes["cement"].min() >= 150, mixes["fly_ash"].max()) == (
        True,
        True,
        0,
    )
    for age, specified, mean in ((7, 20, 27), (28, 34.473, 42.747)):
        assert 0.95 * fitted.predict(mixes.assign(age=age)).min() >= mean
        assert 0.95 * fitted.predict_interval(mixes.assign(age=age))[0].min() >= specified
    np.testing.assert_allclose(mixes["predicted"], 0.95 * fitted.predict(mixes))
    assert not fitted.outside_data(mixes[fitted.feature_names_in_]).any()
    assert masses.diff().abs().max(axis=1)[1:].min() > 3


def test_infeasible_design_reports_active_constraints_and_attainable_strength(fitted):
    limits = {"water_binder.min": 0.6}
    with pytest.raises(
        InfeasibleDesignError, match=r"Active constraints: water_binder at least 0\.6"
    ) as error:
        propose_with_short_budget(fitted, 55, limits=limits)
    attainable = float(str(error.value).split("specified strength is about ")[1].split()[0])
    assert len(propose_with_short_budget(fitted, attainable - 2, limits=limits))
    with pytest.raises(InfeasibleDesignError, match="No mix of any strength"):
        propose_with_short_budget(fitted, 20, limits={"water_binder.max": 0.1})


def test_code_none_designs_for_a_mean_strength():
    best = propose_with_short_budget(get_plant_model(), 40, code="none", proposals=1).iloc[0]
    assert best["required"] == 40 <= best["predicted"] - best["allowance"] < 40.5
    assert best["lower"] < 40
    exposure = build_problem(get_plant_model(), 20, code="none", exposure="XC4").exposure
    assert "the minimum specified strength" in exposure.unchecked_requirements[0]
    with pytest.raises(InputError, match="code=none adds no margin"):
        build_problem(get_plant_model(), 40, code="none", deviation=3)


def test_blend_model_is_supported(blend):
    mixes = propose_with_short_budget(blend, 15, proposals=2)
    assert blend.predict_interval(mixes)[0].min() >= 15
