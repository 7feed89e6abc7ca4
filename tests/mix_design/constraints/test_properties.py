"""Models of other properties, and limits on them."""

import numpy as np
import pytest
from design_helpers import (
    PLANT_COMPOSITIONS,
    build_problem,
    compute_true_slump,
    fit_model,
    get_plant_model,
    get_slump_model,
    propose_with_short_budget,
)
from labs import INGREDIENTS

from concrete_torch.errors import InputError


def test_property_is_limited_and_reported_with_its_interval():
    plant = get_plant_model()
    slump = get_slump_model()
    mixes = propose_with_short_budget(
        plant, 25, properties={"sag": slump}, limits={"slump.min": "17 cm"}
    )
    as_trained = mixes[INGREDIENTS].rename(columns="{} (kg/m3)".format)
    expected = [slump.predict(as_trained), *slump.predict_interval(as_trained)]
    np.testing.assert_allclose(mixes[["sag", "sag_lower", "sag_upper"]].T, expected)
    assert (mixes["sag"].min() >= 170, compute_true_slump(mixes).min() > 160) == (True, True)
    assert not slump.outside_data(as_trained).any()
    assert not plant.outside_data(mixes).any()
    assert "no slump model" not in "".join(mixes.attrs["working"])


def test_incompatible_property_model_raises():
    plant = get_plant_model()
    slump = get_slump_model()

    def build_with_property(model, **settings):
        return build_problem(plant, 30, properties=[model], **settings)

    results = compute_true_slump(PLANT_COMPOSITIONS).rename("Slump (mm)")
    model_without_fly_ash = fit_model(PLANT_COMPOSITIONS.drop(columns="Fly ash"), results)
    assert build_with_property(model_without_fly_ash).space.upper[1] == 0
    temperature_model = fit_model(PLANT_COMPOSITIONS.assign(Temperature=[10, 20, 30] * 30), results)
    problem = build_with_property(temperature_model, fixed={"temperature": 25})
    assert problem.properties[0].offset[-1] == 25
    for model, settings, message in (
        (plant, {}, "a model of compressive strength"),
        (temperature_model, {}, "fixed.Temperature=VALUE"),
        (fit_model(PLANT_COMPOSITIONS.drop(columns="SP"), results), {}, "does not take 'SP'"),
        (slump, {"limits": {"slump.min": 0.15}}, "Did you mean 150"),
        (slump, {"limits": {"slump": (180, 150)}}, "must be below"),
    ):
        with pytest.raises(InputError, match=message):
            build_with_property(model, **settings)
