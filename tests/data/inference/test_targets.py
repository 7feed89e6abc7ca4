"""Selecting the target, and inferring its property and unit."""

import json

import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, load, propose_mixes
from concrete_torch.data.age_trend import is_increasing_with_age
from concrete_torch.errors import InputError

FAST_SETTINGS = "folds=2", "search.members=3", "search.detail=false"


@pytest.mark.parametrize(
    ("name", "kind", "unit", "scale"),
    [
        ("Slump (mm)", "slump", "mm", 4),
        ("Slump", "slump", None, 4),
        ("Drying shrinkage (microstrain)", "shrinkage", "microstrain", 12),
        ("Shrinkage (%)", "shrinkage", "%", -0.001),
        ("Split tensile strength", "tensile_strength", "MPa", 0.1),
        ("E (GPa)", "modulus", "GPa", 0.7),
        ("Elastic modulus (MPa)", "modulus", "MPa", 700),
        ("RCPT (coulombs)", "chloride_charge", "coulombs", 60),
        ("Resistivity (kΩ·cm)", "other", "kΩ·cm", 1),
        ("Painuma", "other", None, 4),
    ],
)
def test_target_retains_its_kind_unit_and_rows(read_table, name, kind, unit, scale):
    table = make_lab_table()
    dataset = read_table(table.assign(**{name: table[STRENGTH] * scale}), target=[name])
    assert (dataset.schema.target.kind, dataset.schema.target.unit, len(dataset)) == (
        kind,
        unit,
        90,
    )
    assert STRENGTH not in dataset.schema.names


def test_negative_property_is_trained_reported_and_exported_as_itself(run, tmp_path):
    table = make_lab_table()
    table.assign(**{"Shrinkage (µε)": -10 * table.pop(STRENGTH)}).to_csv("t.csv", index=False)
    run("train", "data.path=t.csv", "data.target=shrinkage", "out=run", *FAST_SETTINGS)
    metrics = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert (metrics["unit"], metrics["held_out"]["r2"] > 0.5) == ("microstrain", True)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "A model of shrinkage" in page
    assert "MPa" not in page
    with pytest.raises(InputError, match="needs a model of compressive strength"):
        propose_mixes("run", 35)


def test_no_slump_is_predicted_above_the_cone():
    table = make_lab_table(ages=(28,))
    slump = (6 * table.pop(STRENGTH)).clip(upper=300).rename("Slump (mm)")
    model = StrengthRegressor(members=3, detail=False).fit(table, slump)
    assert model.predict_interval(table, 0.999)[1].max() == 305


def test_strength_that_falls_with_exposure_is_learned(run):
    table = make_lab_table(ages=(28, 56, 90, 180)).rename(columns={"Age": "Duration (days)"})
    table[STRENGTH] = (table[STRENGTH] * np.tile([1, 0.85, 0.72, 0.55], 30)).round(1)
    table.to_csv("t.csv", index=False)
    run("train", "data.path=t.csv", "out=run", "report=false", *FAST_SETTINGS)
    by_age = load("run").predict(table).reshape(30, 4).mean(0)
    np.testing.assert_allclose(by_age, table[STRENGTH].to_numpy().reshape(30, 4).mean(0), rtol=0.1)
    assert pd.read_csv("run/predictions.csv")["mix"].nunique() == 30


@pytest.mark.parametrize(
    ("factors", "is_increasing"), [([1, 1, 1], True), ([1, 1, 0.8], False), ([1, 0.6, 0.5], False)]
)
def test_only_an_increasing_strength_is_constrained_to_increase(read_table, factors, is_increasing):
    table = make_lab_table()
    table[STRENGTH] *= np.tile(factors, 30)
    dataset = read_table(table)
    assert (
        is_increasing_with_age(dataset.values, dataset.strength, dataset.mixes, dataset.schema)
        == is_increasing
    )


def test_minus_one_means_not_measured(read_table):
    table = make_lab_table().assign(
        Tensile=lambda t: np.where(t["Age"] == 28, t[STRENGTH] / 10, -1)
    )
    assert len(read_table(table, target=["Tensile"])) == 30


def test_the_mean_of_replicates_is_the_target(read_table):
    table = make_lab_table()
    cubes = table.pop(STRENGTH).to_numpy()[:, None] + np.random.default_rng(0).normal(size=(90, 3))
    table[["Strength 1", "Strength 2", "Strength 3"]] = cubes.round(1)
    dataset = read_table(table.assign(**{"Strength, final": cubes.mean(1).round(1)}))
    assert (dataset.schema.target.name, len(dataset.schema.inputs)) == ("Strength, final", 7)


def test_only_column_in_a_unit_of_stress_is_the_target(read_table):
    table = make_lab_table(ages=(28,)).drop(columns="Age")
    target = read_table(table.rename(columns={STRENGTH: "Comp. (MPa, 28 days)"})).schema.target
    assert (target.kind, target.unit, target.days) == ("compressive_strength", "MPa", 28)


def test_percentage_in_a_title_is_not_the_unit(read_table):
    table = make_lab_table().rename(columns={STRENGTH: "Strength, blend 2 (60% OPC, 40% clay)"})
    assert read_table(table).schema.target.unit == "MPa"


@pytest.mark.parametrize("name", ["Strength (psi)", "Strength (%)", "Strength (ksi)"])
def test_unit_setting_overrides_the_header(read_table, name):
    target = read_table(make_lab_table().rename(columns={STRENGTH: name}), unit="MPa").schema.target
    assert (target.kind, target.unit) == ("compressive_strength", "MPa")
