"""The command and the Python API check each column that is not an input against the inputs."""

import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, load
from concrete_torch.data.validation.derived_columns import find_contradictory_inputs
from concrete_torch.errors import InputError

MIX = {
    **{"Cement": 330.0, "Fly ash": 70.0, "Water": 176.0, "SP": 4.0},
    **{"Coarse aggregate": 1030.0, "Sand": 740.0, "Age": 28},
}
FAST_SETTINGS = [
    "folds=2",
    "report=false",
    "search.detail=false",
    "search.members=2",
    "model=networks",
]


def fit_model(table, path):
    regressor = StrengthRegressor(model="networks", members=4, detail=False)
    regressor.fit(table.drop(columns=STRENGTH), table[STRENGTH]).save(path)
    return path


def make_rows(columns):
    return pd.DataFrame(MIX | columns)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return fit_model(make_lab_table(60), tmp_path_factory.mktemp("lab") / "model.safetensors")


@pytest.fixture
def predict(run, model_path):
    def predict_table(table, *arguments, model=model_path):
        table.to_csv("new.csv", index=False)
        run("predict", f"run={model}", "data.path=new.csv", "overwrite=true", *arguments)
        return pd.read_csv("new-predicted.csv")

    return predict_table


@pytest.mark.parametrize(
    ("name", "consistent", "contradictory"),
    [
        ("w/c", [0.53, 0.44, 0.49], [0.75, 0.38]),
        ("Water/binder ratio", [0.44, 0.45], [0.53, 0.35]),
        ("W/B (%)", [44], [60]),
        ("w/cm", ["0,44"], ["0,75"]),
        ("Total binder", [400], [330]),
        ("Binder (lb/yd3)", [674], [400]),
        ("Total aggregate", [1770], [1500]),
        ("Fly ash (%)", [17.5, 18, 21], [30, 0]),
        ("PFA replacement", ["17.5%"], ["40%"]),
        ("Ceniza volante (%)", [17.5], [35]),
        ("Fly ash/cement", [0.21], [0.4]),
        ("Sand (%)", [42], [55]),
        ("SP (% of binder)", [1.0], [1.5, 0]),
        ("SP (ml/kg)", [9], [20]),
        ("Cement (lb/yd3)", [556], [330]),
        ("Test age (days)", [28], [7, 90]),
        ("Edad (semanas)", [4], [1, 28]),
        ("Prüfalter", ["28 d", "4 weeks"], ["7 d"]),
        ("Curing days", [28], [3]),
        ("Strength age", [28], [7]),
    ],
)
def test_derived_column_flags_the_rows_that_contradict_it(
    model_path, predict, name, consistent, contradictory
):
    table = make_rows({name: [None, *consistent, *contradictory]})
    expected = [False] * (1 + len(consistent)) + [True] * len(contradictory)
    result = predict(table)
    assert result["outside_data"].tolist() == expected
    assert load(model_path).outside_data(table).tolist() == expected
    assert f"'{name}' that contradicts" in result["caution"].iloc[-1]


@pytest.mark.parametrize(("name", "value"), [("w/c", 0.75), ("Test age (days)", 7)])
def test_python_predict_raises_for_a_contradiction(model_path, name, value):
    with pytest.raises(InputError, match="contradicts"):
        load(model_path).predict(MIX | {name: value})


def test_a_test_date_is_checked_against_the_age(model_path, predict):
    test_dates = ["31/03/2026", "01/04/2026", None, "10/03/2026"]
    table = make_rows({"Cast date": "03/03/2026", "Date tested": test_dates})
    assert predict(table)["outside_data"].tolist() == [False, False, False, True]
    for name in ("Cast date", "Date tested"):
        table[name] = pd.to_datetime(table[name], dayfirst=True)
    assert load(model_path).outside_data(table).tolist() == [False, False, False, True]


def test_second_age_setting_is_rejected(run, model_path):
    settings = [f"mix.{name}={value}" for name, value in MIX.items()]
    with pytest.raises(InputError, match="'test_age' gives the age a second time"):
        run("predict", f"run={model_path}", *settings, "mix.test_age=7")


def test_derived_input_that_contradicts_the_contents_is_flagged(tmp_path, predict):
    table = make_lab_table(60)
    table["Binder"] = table["Cement"] + table["Fly ash"]
    table["w/b"] = (table["Water"] / table["Binder"]).round(2)
    model = fit_model(table, tmp_path / "model.safetensors")
    rows = make_rows({"Binder": [400, 370, 400], "w/b": [0.44, 0.44, 0.39]})
    assert predict(rows, model=model)["outside_data"].tolist() == [False, True, True]
    assert load(model).outside_data(rows).tolist() == [False, True, True]
    assert load(model).forecast(rows)["outside_data"].tolist() == [False, True, True]
    # The same columns under a convention that the contents do not explain are not checked.
    schema, values = load(model).schema, table.drop(columns=STRENGTH).to_numpy()
    values[:, -2:] *= 1.2, 0.6
    assert find_contradictory_inputs(values[:3], schema, values) == {}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Slag", [0, "#REF!"]),
        ("Slag", [None, "#¿NOMBRE?"]),
        ("w/c", [0.53, "#DIV/0!"]),
        ("w/c", [0.53, 0.53, "high"]),
        ("Test age", [28, "#N/A"]),
        ("Masuunikuona", [None, "#ЗНАЧ!"]),
    ],
)
def test_an_unreadable_cell_that_may_matter_is_flagged(model_path, predict, name, cells):
    table = make_rows({name: cells, "Slump (mm)": "#REF!", "Remarks": "#REF!"})
    expected = [False] * (len(cells) - 1) + [True]
    assert predict(table)["outside_data"].tolist() == expected
    assert load(model_path).outside_data(table).tolist() == expected


def test_an_error_in_an_early_result_or_its_age_is_flagged(predict, capsys):
    table = make_rows({"Early": [None, "#REF!", None, 27], "Early age": [7, 7, "#VALUE!", 7]})
    result = predict(table, "early.strength=Early", "early.age=Early age", "specified=30")
    assert result["outside_data"].tolist()[:3] == [False, True, True]
    assert result["early_result"].notna().tolist() == [False, False, False, True]
    assert "an error or an uncalculated formula in 'Early' (row 3)" in capsys.readouterr().out


def test_added_air_of_a_design_is_flagged(model_path, predict):
    design_columns = {"predicted": 40.0, "required": 33.0, "allowance": 1.0, "water_binder": 0.44}
    table = make_rows(design_columns | {"air": [0.02, 0.06], "air_factor": [1, 0.8]})
    result = predict(table)
    assert result["outside_data"].tolist() == load(model_path).outside_data(table).tolist()
    assert result["outside_data"].tolist() == [False, True]
    assert "'air' above 2%" in result["caution"][1]


def test_rows_that_are_not_data_do_not_shift_the_check(predict):
    table = make_rows({"ID": list("abcdefgh"), "w/c": [0.53] * 7 + [0.75]})
    table.loc[8] = {**table.drop(columns="ID").mean(), "ID": "Average"}
    assert predict(table)["caution"].notna().tolist() == [False] * 7 + [True, False]


@pytest.mark.parametrize("setting", ["data.ignore=[Slag,w/c,Cement type]", "data.features=[{}]"])
def test_columns_excluded_from_training_pass_through(run, predict, setting):
    excluded = {"Slag": 50.0, "w/c": 0.9, "Cement type": "CEM III"}
    make_lab_table(60).assign(**excluded).to_csv("lab.csv", index=False)
    run("train", "data.path=lab.csv", "out=run", *FAST_SETTINGS, setting.format(",".join(MIX)))
    table = make_rows(excluded | {"Slag": [50, 80, "#REF!"]})
    result = predict(table, model="run")
    assert "caution" not in result
    assert not result["outside_data"].any()
    np.testing.assert_allclose(load("run").predict(table), result["predicted"])


def test_an_ignored_column_of_a_later_file_passes_through(run, predict):
    make_lab_table(30).to_csv("a.csv", index=False)
    make_lab_table(30, seed=1).assign(Slag=50).to_csv("b.csv", index=False)
    run("train", "data.path=[a.csv,b.csv]", "data.ignore=[Slag]", "out=run", *FAST_SETTINGS)
    assert "caution" not in predict(make_rows({"Slag": [50, 50]}), model="run")
