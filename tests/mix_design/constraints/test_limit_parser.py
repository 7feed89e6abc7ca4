"""Resolving the names in `limits`, and validating their bounds."""

from dataclasses import replace

import pytest
from design_helpers import (
    build_problem,
    get_plant_model,
    get_small_model,
    propose_with_short_budget,
)

from concrete_torch.data.schema import Column
from concrete_torch.errors import InputError


@pytest.mark.parametrize(
    ("key", "bound", "hint"),
    [
        ("water_binder.max", 45, "Did you mean 0.45"),
        ("water_binder.max", 4.5, "Did you mean 0.45"),
        ("water_binder.min", "0.4%", "Did you mean 0.4"),
        ("water_cement", (None, 55), "Did you mean 0.55"),
        ("water_binder.max", "0.45 MPa", "a unitless number"),
        ("replacement_share.max", 30, "0.3, or 30%"),
        ("slag_share.min", -0.2, "far outside"),
        ("fly_ash.max", 0.3, "limits.fly_ash_share"),
        ("slag.max", "40%", "limits.slag_share"),
        ("water.max", 0.45, "limits.water_binder"),
        ("water.max", 1800, "Did you mean 180"),
        ("binder.min", 0.35, "Did you mean 350"),
        ("cement.max", 350_000, "Did you mean 350"),
        ("admixture_share.max", 1.2, "0.012, or 1.2%"),
        ("paste.max", 0.28, "Did you mean 280"),
        ("sand_ratio.min", 40, "0.4, or 40%"),
        ("superplasticizer.max", 5000, "Did you mean 5"),
    ],
)
def test_implausible_bound_raises_with_a_correction(fitted, key, bound, hint):
    with pytest.raises(InputError, match=hint):
        build_problem(fitted.model_, 30, limits={key: bound})


def test_nonbinding_limits_are_accepted(fitted):
    limits = {"water_binder": (0, 1), "slag_share.max": 1, "cement.max": 900, "fly_ash.max": 0}
    assert len(build_problem(fitted.model_, 30, limits=limits).limits) == 4


def test_exact_name_limits_only_that_material():
    model = get_small_model()
    columns = list(model.schema.inputs)
    columns[:2] = Column("cement", "cement"), Column("OPC 2", "cement")
    renamed = replace(model, schema=replace(model.schema, inputs=tuple(columns)))
    (limit,) = build_problem(renamed, 30, limits={"cement.min": 300}).limits
    assert limit.input_indices == [0]


@pytest.mark.parametrize(
    "limits",
    [
        {"water_binder": (0.45, 0.45)},
        {"water_binder.min": 0.45, "water_binder.max": 0.45},
    ],
)
def test_ratio_with_equal_bounds_never_exceeds_its_maximum(limits):
    model = get_small_model()
    mixes = propose_with_short_budget(model, 25, limits=limits)
    ratio = mixes["Water"] / (mixes["Cement"] + mixes["Fly ash"])
    assert ratio.between(0.448 - 1e-12, 0.45 + 1e-12).all()


def test_each_proportion_can_be_limited():
    plant = get_plant_model()
    limits = {"paste.max": 310, "sand_ratio": (0.42, "45%"), "admixture_share.min": "1%"}
    mixes = propose_with_short_budget(plant, 25, limits=limits, proposals=2)
    assert mixes["paste"].max() <= 310 + 1e-9
    assert mixes["sand_ratio"].between(0.42, 0.45).all()
    assert mixes["admixture_share"].min() >= 0.01 - 1e-12
