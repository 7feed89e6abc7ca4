"""A design accounts for every input: each material in any unit, the air, and the age."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design_helpers import (
    LAB_CARBON,
    LAB_GRAVITIES,
    SHORT_BUDGET_OVERRIDES,
    build_problem,
    fit_model,
    propose_with_short_budget,
)

from concrete_torch.data.schema import Column, Schema, Target
from concrete_torch.errors import InputError
from concrete_torch.mix_design import load_current_mix
from concrete_torch.mix_design.results import evaluate_training_mixes

ROLES = ["cement", "fly_ash", "water", "superplasticizer", "coarse_aggregate", "fine_aggregate"]
STEEL = pd.DataFrame({"material": ["steel"], "carbon": [1.5], "specific_gravity": [7.85]})
MPA = Target("strength", unit="MPa")
_generator = np.random.default_rng(0)
MASSES = pd.DataFrame(
    _generator.uniform([280, 0, 150, 1, 980, 680], [430, 90, 195, 6, 1100, 800], (60, 6)),
    columns=ROLES,
)
MASSES = MASSES.mul(980 / (MASSES @ (1 / LAB_GRAVITIES)), axis=0)
BINDER = MASSES["cement"] + MASSES["fly_ash"]
STRENGTHS = 22 * (BINDER / MASSES["water"]) + _generator.normal(0, 1, 60)
UNIFORM_DRAWS = _generator.random(60)
# The kg/m³ in one of each unit, for a liquid of specific gravity 1.1.
KG_PER_UNIT = {
    "lb/yd³": lambda mix: 0.45359237 / 0.9144**3,
    "l/m³": lambda mix: 1.1,
    "ml/m³": lambda mix: 0.0011,
    "fl oz/yd³": lambda mix: 1.1 * 0.02957353 / 0.9144**3,
    "% by volume": lambda mix: 11,
    "% of cement": lambda mix: mix["cement"] / 100,
    "% of binder": lambda mix: (mix["cement"] + mix["fly_ash"]) / 100,
    "ml/kg": lambda mix: 0.0011 * (mix["cement"] + mix["fly_ash"]),
    "ml/100 kg": lambda mix: 0.000011 * (mix["cement"] + mix["fly_ash"]),
    "oz/cwt": lambda mix: 1.1 * 0.02957353 / 45.359237 * (mix["cement"] + mix["fly_ash"]),
}


def fit_with_columns(overrides=None, strength=STRENGTHS, target=MPA):
    """`overrides` maps a column to its values, and replaces any column of the same name."""
    columns = {role: (Column(role, role), MASSES[role]) for role in ROLES}
    columns |= {column.name: (column, values) for column, values in (overrides or {}).items()}
    X = pd.DataFrame({name: values for name, (_, values) in columns.items()})
    schema = Schema(tuple(column for column, _ in columns.values()), target)
    return fit_model(X, strength, schema=schema)


def fit_with_dose_unit(unit):
    column = Column("superplasticizer", "superplasticizer", unit)
    return fit_with_columns({column: MASSES["superplasticizer"] / KG_PER_UNIT[unit](MASSES)})


def assert_yield_and_carbon(mixes, masses, gravities=LAB_GRAVITIES, carbon=LAB_CARBON, air=0.02):
    np.testing.assert_allclose(masses @ (1 / gravities) / 1000 + air, 1, atol=5e-4)
    np.testing.assert_allclose(masses @ carbon, mixes["carbon"], rtol=1e-5)


def read_batch_sheet(output_directory):
    return pd.read_excel(
        f"{output_directory}/batch_sheet.xlsx", header=4, index_col=0, engine="calamine"
    )


@pytest.mark.parametrize("unit", KG_PER_UNIT)
def test_dose_in_any_unit_is_counted_by_mass(unit):
    model, limits = fit_with_dose_unit(unit), {"superplasticizer.min": "3 kg/m3"}
    mixes = propose_with_short_budget(model, 35, limits=limits, proposals=2, widen="all")
    masses = mixes[ROLES].assign(
        superplasticizer=mixes["superplasticizer"] * KG_PER_UNIT[unit](mixes)
    )
    assert_yield_and_carbon(mixes, masses)
    assert 3 - 1e-6 <= masses["superplasticizer"][0] < 3.5

    problem = build_problem(model, 35)
    np.testing.assert_allclose(
        np.sort(evaluate_training_mixes(problem)["objective"]),
        np.sort(MASSES @ LAB_CARBON),
        rtol=1e-5,
    )
    larger = 1.05 * MASSES.iloc[0]
    larger["superplasticizer"] /= KG_PER_UNIT[unit](larger) * (1.05 if "volume" in unit else 1)
    today = load_current_mix(problem, larger.to_dict()).mix
    assert problem.compute_objective(today)[0] == pytest.approx(
        MASSES.iloc[0] @ LAB_CARBON, rel=1e-5
    )


def test_limit_on_a_dose_is_in_the_column_unit():
    model = fit_with_dose_unit("% of binder")
    mixes = propose_with_short_budget(model, 35, limits={"superplasticizer": ("1%", 1.2)})
    assert mixes["superplasticizer"].between(1, 1.2).all()
    for bound in (0.012, 120):
        with pytest.raises(InputError, match=r"Did you mean 1\.2"):
            propose_with_short_budget(model, 35, limits={"superplasticizer.max": bound})


def test_batch_sheet_has_a_dose_by_mass_and_in_the_column_unit(run):
    fit_with_dose_unit("% of binder").save("model.safetensors")
    run(
        "design",
        *SHORT_BUDGET_OVERRIDES,
        "run=model.safetensors",
        "strength=35",
        "fixed.superplasticizer=1",
        "out=a",
    )
    mix, sheet = pd.read_csv("a/mixes.csv").iloc[0], read_batch_sheet("a")
    kg = pytest.approx((mix["cement"] + mix["fly_ash"]) / 100)
    assert sheet.loc["superplasticizer", ["kg/m³", "Dose", "Dose unit"]].tolist() == [
        kg,
        1,
        "% of binder",
    ]
    assert mix["superplasticizer in kg/m³"] == kg
    assert sheet.loc["Total", ["Volume (m³)", "kg CO₂e/m³"]].tolist() == pytest.approx(
        [1, mix["carbon"]], abs=1e-3
    )


def test_addition_dosed_as_a_fraction_is_part_of_the_binder():
    model = fit_with_columns(
        {Column("fly_ash", "fly_ash", "% of binder"): 100 * MASSES["fly_ash"] / BINDER}
    )
    mixes = propose_with_short_budget(model, 35, limits={"fly_ash_share.max": 0.15})
    masses = mixes[ROLES].assign(
        fly_ash=mixes["cement"] * mixes["fly_ash"] / (100 - mixes["fly_ash"])
    )
    assert_yield_and_carbon(mixes, masses)
    assert 13 < mixes["fly_ash"].max() <= 15 + 1e-9


@pytest.mark.parametrize("role", ["superplasticizer", None])
@pytest.mark.parametrize("unit", ["% of binder", "%"])
def test_material_in_two_units_counts_once(role, unit):
    model = fit_with_columns(
        {Column("dose", role, unit): 100 * MASSES["superplasticizer"] / BINDER}
    )
    mixes = propose_with_short_budget(model, 35)
    assert_yield_and_carbon(mixes, mixes[ROLES])
    binder = mixes["cement"] + mixes["fly_ash"]
    np.testing.assert_allclose(mixes["dose"], 100 * mixes["superplasticizer"] / binder)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (Column("retarder", "admixture", "l/m³"), 0.004 * MASSES["cement"]),
        (Column("retarder", None, "ml/m³"), 4 * MASSES["cement"]),
        (Column("filler", None, "kg/m³"), MASSES["fly_ash"]),
    ],
)
def test_material_proportional_to_another_is_not_derived(column, values):
    with pytest.raises(InputError, match=f"No carbon factor is known for '{column.name}'"):
        propose_with_short_budget(fit_with_columns({column: values}), 35)


@pytest.mark.parametrize("unit", ["%", "unknown"])
def test_dose_with_ambiguous_unit_raises(unit):
    model = fit_with_columns(
        {Column("superplasticizer", "superplasticizer", unit): np.round(UNIFORM_DRAWS, 1)}
    )
    for fixed in ({}, {"superplasticizer": 0.5}):
        with pytest.raises(InputError, match=r"data\.units\.superplasticizer=UNIT"):
            propose_with_short_budget(model, 35, fixed=fixed)
    mixes = propose_with_short_budget(model, 35, fixed={"superplasticizer": 0})
    assert_yield_and_carbon(mixes, mixes[ROLES])


@pytest.mark.parametrize(
    ("role", "unit", "kg_per_unit"),
    [
        ("fibre", None, 1),
        ("other_material", "kg/m³", 1),
        (None, "kg/m³", 1),
        ("fibre", "% by volume", 78.5),
        (None, "% by volume", 78.5),
    ],
)
def test_fixed_material_is_counted_and_requires_properties(role, unit, kg_per_unit):
    # The steel displaces other materials, so each tested mix is still 1 m³.
    reduced_contents = {
        Column(r, r): MASSES[r] * (1 - 100 * UNIFORM_DRAWS / 7.85 / 980) for r in ROLES
    }
    model = fit_with_columns(
        reduced_contents | {Column("steel", role, unit): 100 * UNIFORM_DRAWS / kg_per_unit}
    )
    fixed = {"steel": 80 / kg_per_unit}
    with pytest.raises(InputError, match="No carbon factor is known for 'steel'.*materials=FILE"):  # noqa: RUF043
        propose_with_short_budget(model, 35, fixed=fixed)
    mixes = propose_with_short_budget(model, 35, fixed=fixed, materials=STEEL)
    assert_yield_and_carbon(
        mixes,
        mixes[ROLES].assign(steel=80),
        np.append(LAB_GRAVITIES, 7.85),
        np.append(LAB_CARBON, 1.5),
    )


def test_model_and_yield_use_the_same_air_content():
    air = 3 + 4 * UNIFORM_DRAWS
    columns = {Column(role, role): MASSES[role] * (100 - air) / 98 for role in ROLES}
    model = fit_with_columns(
        columns | {Column("Air (%)", "air", "%"): air}, STRENGTHS * (1.1 - 0.05 * air)
    )
    for settings in ({"air": "5%"}, {"fixed": {"Air (%)": 5}}, {"air": 0.05, "fixed": {"air": 5}}):
        mixes = propose_with_short_budget(model, 25, proposals=1, **settings)
        assert mixes.loc[0, ["Air (%)", "air"]].tolist() == [5, 0.05]
        assert_yield_and_carbon(mixes, mixes[ROLES], air=0.05)
        np.testing.assert_allclose(mixes["predicted"], model.predict(mixes[model.schema.names]))
    with pytest.raises(InputError, match="disagree"):
        propose_with_short_budget(model, 25, air="2%", fixed={"Air (%)": 5})
    for settings in ({}, {"air": "9%"}, {"fixed": {"Air (%)": 0.05}}):
        with pytest.raises(InputError, match="outside the tested air contents"):
            propose_with_short_budget(model, 25, **settings)


def test_error_states_the_volume_available_for_air():
    with pytest.raises(InputError, match=r"volume of about 2\.0% for air, not 8\.0%"):
        propose_with_short_budget(fit_with_columns(), 20, air="8%")


@pytest.mark.parametrize(("unit", "per_day"), [(None, 1), ("hours", 24), ("weeks", 1 / 7)])
def test_age_setting_is_in_days_for_any_model_unit(unit, per_day):
    model = fit_with_columns({Column("age", "age", unit): np.tile([1, 7, 28], 20) * per_day})
    for settings in ({}, {"age": 28}, {"age": "672h"}, {"age": "4 weeks"}):
        age = build_problem(model, 30, **settings).age
        assert (age.input_value, age.description) == (pytest.approx(28 * per_day), "at 28 days")
    assert "predicted_7" in propose_with_short_budget(model, [20, 25], [7, 28], proposals=1)
    with pytest.raises(InputError, match="outside the tested ages, 1 to 28 days"):
        build_problem(model, 30, age=672)


@pytest.mark.parametrize(
    "table",
    [
        {"overrides": {Column("age", "age"): 90}},
        {"target": Target("90-day strength", unit="MPa", days=90)},
    ],
)
def test_single_age_table_accepts_only_that_age(table):
    model = fit_with_columns(**table)
    for settings in ({}, {"age": 28}):
        with pytest.raises(InputError, match=r"tested only at 90 days.*age=90"):
            propose_with_short_budget(model, 35, **settings)
    assert "at 90 days" in propose_with_short_budget(model, 35, 90).attrs["working"][0]


def test_outputs_state_that_the_model_has_no_age_input(run, capsys):
    fit_with_columns().save("model.safetensors")
    run("design", *SHORT_BUDGET_OVERRIDES, "run=model.safetensors", "strength=35", "out=a")
    for text in (capsys.readouterr().out, Path("a/report.html").read_text("utf-8")):
        assert "no age input, so every strength here is at the age of the table" in text
    with pytest.raises(InputError, match="several ages"):
        propose_with_short_budget("model.safetensors", [25, 35], [7, 28])
    with pytest.raises(InputError, match="Omit age="):
        propose_with_short_budget("model.safetensors", 25, 7)


def test_target_other_than_compressive_strength_raises():
    with pytest.raises(InputError, match=r"compressive strength; this one predicts 'slump \(mm\)'"):
        propose_with_short_budget(fit_with_columns(target=Target("slump", "slump", unit="mm")), 35)
