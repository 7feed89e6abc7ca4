"""The command, the Python API and the export treat the columns of new_rows data alike."""

import runpy

import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, load, propose_mixes
from concrete_torch.data.alignment import align_to_schema
from concrete_torch.data.schema import Column, Schema, Target
from concrete_torch.data.validation.extra_columns import FindingKind
from concrete_torch.errors import InputError

SCHEMA = Schema(
    (
        Column("Cement", "cement", "kg/m³"),
        Column("Water", "water", "kg/m³"),
        Column("Age", "age", "days"),
    ),
    Target("Cylinder strength", unit="MPa"),
)


def fit_model(table, directory, target=STRENGTH):
    regressor = StrengthRegressor(model="networks", members=4, detail=False)
    regressor.fit(table.drop(columns=target), table[target]).save(directory / "model.safetensors")
    return directory / "model.safetensors"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_model(make_lab_table(ages=(7, 28, 90, 365)), tmp_path_factory.mktemp("lab"))


@pytest.fixture
def new_rows():
    return make_lab_table().iloc[[1, 1, 1], :-1].reset_index(drop=True)


@pytest.fixture
def predict(run):
    def predict_table(model, table, *arguments):
        table.to_csv("new.csv", index=False)
        run("predict", f"run={model}", "data.path=new.csv", "overwrite=true", *arguments)
        return pd.read_csv("new-predicted.csv")

    return predict_table


@pytest.fixture
def load_export(run):
    def load_function(model, name="predict"):
        run("export", f"run={model}", "out=model.py")
        return runpy.run_path("model.py")[name]

    return load_function


@pytest.mark.parametrize("name", ["Slag", "Nano clay (kg/m3)", "Masuunikuona"])
def test_new_ingredient_is_flagged(model, new_rows, predict, load_export, name):
    new_rows[name] = [0, 100, 200]
    table = predict(model, new_rows)
    assert (
        table["outside_data"].tolist() == load(model).outside_data(new_rows).tolist() == [0, 1, 1]
    )
    assert name in table["caution"][1]
    assert not predict(model, new_rows, f"data.ignore=[{name}]")["outside_data"].any()
    predict_exported = load_export(model)
    assert predict_exported(new_rows.iloc[0].to_dict()) == pytest.approx(table["predicted"][0])
    with pytest.raises(ValueError, match="does not account for"):
        predict_exported(new_rows.iloc[1].to_dict())


def test_python_predict_raises_for_a_new_ingredient(model, new_rows):
    with pytest.raises(InputError, match="'Slag', which the model never saw"):
        load(model).predict(new_rows.assign(Slag=100))


@pytest.mark.parametrize(("name", "text"), [("Cement type", "CEM III"), ("Fibre", "1.5%")])
def test_text_about_a_material_is_flagged(model, new_rows, predict, name, text):
    new_rows[name] = [None, text, text]
    is_flagged = predict(model, new_rows)["outside_data"].tolist()
    assert is_flagged == load(model).outside_data(new_rows).tolist() == [0, 1, 1]


def test_labels_and_results_pass_through(model, new_rows, predict):
    table = predict(model, new_rows.assign(ID=[7, 9, 8], Site="north", Slump=120, **{STRENGTH: 40}))
    assert not table["outside_data"].any()
    assert "caution" not in table


@pytest.mark.parametrize(("name", "days"), [("90-day strength (MPa)", 90), (STRENGTH, 28)])
def test_single_age_model_flags_other_ages(tmp_path, new_rows, predict, run, name, days):
    table = make_lab_table(ages=(days,)).drop(columns="Age").rename(columns={STRENGTH: name})
    model = fit_model(table, tmp_path, name)
    is_flagged = predict(model, new_rows.assign(Age=[7, 28, 90]))["outside_data"]
    assert is_flagged.tolist() == [age != days for age in (7, 28, 90)]
    assert not predict(model, new_rows.drop(columns="Age"))["outside_data"].any()
    with pytest.raises(InputError, match=f"other than {days} days"):
        run("predict", f"run={model}", "mix.age=7")


def test_design_requires_the_age_in_the_target_name(tmp_path):
    table = make_lab_table(ages=(90,)).drop(columns="Age").rename(columns={STRENGTH: "fc90"})
    with pytest.raises(InputError, match="tested only at 90 days"):
        propose_mixes(fit_model(table, tmp_path, "fc90"), 35, 28)


def test_months_are_converted_and_an_unknown_unit_is_rejected(model, new_rows, predict):
    in_days = predict(model, new_rows.assign(Age=[90, 180, 360]))["predicted"]
    months = new_rows.assign(Age=[3, 6, 12])
    for table, *settings in (
        [months.rename(columns={"Age": "Age (months)"})],
        [months, "data.units.age=months"],
    ):
        np.testing.assert_allclose(predict(model, table, *settings)["predicted"], in_days)
    with pytest.raises(InputError, match="'kk' is not a known unit"):
        predict(model, months.rename(columns={"Age": "Age (kk)"}))


@pytest.mark.parametrize("name", ["SP (oz/yd3)", "SP (%)", "SP (ml/kg)", "SP (scoops)"])
def test_dose_in_an_inconvertible_unit_is_rejected(model, new_rows, predict, name):
    renamed = new_rows.rename(columns={"SP": name})
    with pytest.raises(InputError, match="cannot be converted"):
        predict(model, renamed)
    with pytest.raises(InputError, match="cannot be converted"):
        load(model).predict(renamed)


def test_missing_cement_or_age_is_flagged_and_its_interval_widens(
    model, new_rows, predict, load_export
):
    new_rows.loc[1, "Cement"] = new_rows.loc[2, "Age"] = np.nan
    table = predict(model, new_rows)
    assert (
        table["outside_data"].tolist() == load(model).outside_data(new_rows).tolist() == [0, 1, 1]
    )
    width = table["upper"] - table["lower"]
    assert width[1:].min() > 1.3 * width[0]
    get_warnings = load_export(model, "cautions")
    assert [len(get_warnings(row)) for row in new_rows.to_dict("records")] == [0, 1, 1]


def test_impossible_mix_is_rejected_by_every_interface(model, new_rows, predict, load_export):
    new_rows.loc[1, "Cement"] = -5
    assert predict(model, new_rows)["predicted"].isna().tolist() == [False, True, False]
    with pytest.raises(InputError, match="negative 'Cement'"):
        load(model).predict(new_rows)
    with pytest.raises(ValueError, match="cannot be -5"):
        load_export(model)(new_rows.iloc[1].to_dict())


def test_change_in_a_constant_training_condition_is_flagged(run, new_rows, predict):
    make_lab_table().assign(**{"Curing temp": 20}).to_csv("lab.csv", index=False)
    run("train", "data.path=lab.csv", "out=run", "folds=2", "report=false", "search.detail=false")
    table = predict("run", new_rows.assign(**{"Curing temp": [20, 60, np.nan]}))
    assert table["outside_data"].tolist() == [False, True, False]


def test_the_export_reads_categories_and_mixed_units_as_the_model_does(tmp_path, load_export):
    table = make_lab_table().assign(Shape=np.repeat(["Cube 150 mm³", "Cylinder"], 45))
    table = table.assign(**{"Cement (lb/yd3)": table.pop("Cement") / 0.5932764})
    model = fit_model(table.rename(columns={"Sand": "Sand (kg/m3)"}), tmp_path)
    row = table.rename(columns={"Sand": "Sand (kg/m3)"}).iloc[1].to_dict()
    assert load_export(model)(row) == pytest.approx(load(model).predict(row)[0], rel=1e-9)


def test_fixed_dose_without_a_role_needs_a_carbon_factor(tmp_path):
    model = fit_model(make_lab_table().assign(Kuitu=np.repeat([0, 40, 80], 30)), tmp_path)
    with pytest.raises(InputError, match="No carbon factor is known for 'Kuitu'"):
        propose_mixes(model, 30, fixed={"Kuitu": 80})


def test_columns_are_matched_by_role_and_converted():
    aligned = align_to_schema(
        {"Edad": "4 weeks", "Agua (l/m3)": 170, "OPC": 600}, SCHEMA, units={"OPC": "lb/yd³"}
    )
    np.testing.assert_allclose(aligned.values, [[355.966, 170, 28]], atol=1e-3)
    assert aligned.matches == {"Cement": "OPC", "Water": "Agua (l/m3)", "Age": "Edad"}
    assert not aligned.findings


def test_absent_input_is_fixed_missing_or_an_error():
    mix = {"Cement": 300, "Water": 170}
    with pytest.raises(InputError, match="needs 'Age'"):
        align_to_schema(mix, SCHEMA)
    assert np.isnan(align_to_schema(mix, SCHEMA, allow_missing=True).values[0, 2])
    assert align_to_schema(mix, SCHEMA, fixed_values={0: 250, 2: 7}).values.tolist() == [
        [250, 170, 7]
    ]


def test_table_schema_overrides_identical_headers():
    table_schema = Schema((Column("Cement", "cement", "lb/yd³"), *SCHEMA.inputs[1:]), SCHEMA.target)
    aligned = align_to_schema(
        {"Cement": 600, "Water": 170, "Age": 7}, SCHEMA, table_schema=table_schema
    )
    assert aligned.values[0, 0] == pytest.approx(355.966, abs=1e-3)


def test_age_is_computed_from_two_dates():
    dates = {"Cast": "14/03/2026", "Tested": ["21/03/2026", "11/04/2026"]}
    aligned = align_to_schema({"Cement": 300, "Water": 170, **dates}, SCHEMA)
    assert (aligned.values[:, 2].tolist(), aligned.findings) == ([7, 28], [])


def test_another_specimen_is_flagged():
    table = {"Cement": 300, "Water": 170, "Age": 7, "Specimen": ["Cylinder", "150 mm cube", None]}
    (finding,) = align_to_schema(table, SCHEMA).findings
    assert (finding.kind, finding.rows.tolist()) == (FindingKind.UNMODELED, [False, True, False])
