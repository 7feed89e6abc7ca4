"""The model file and every export reproduce `predict`, for each kind of model."""

import html
import json
import runpy
import subprocess
import sys
from pathlib import Path

import labs
import numpy as np
import openpyxl
import pandas as pd
import pytest
from browser import open_page
from export_helpers import (
    distill_for_export,
    export_model,
    fit_model,
    load_exported_module,
    recalculate_workbooks,
    reuse_distillation,
)
from paths import FIXTURES

from concrete_torch import StrengthRegressor, load

SPECIFIED = 25
# Column names that would run as code if an export did not escape them.
INJECTION_NAMES = {"superplasticizer": '=1+1 """ \'); import os #', "fly_ash": "<script>$x_1$"}


def convert_to_mixed_units(table):
    table = table.assign(cement=table["cement"] * 1.6856, age=table["age"] * 24)
    names = {"cement": "cement (lb/yd3)", "water": "water (kg/m3)", "age": "age (h)"}
    return table.rename(columns=names)


@pytest.fixture(
    scope="module", params=["default", "no age, logistic", "architecture, mixed units", "formula"]
)
def case(request, small):
    """A fitted estimator, and rows with missing values, a new category and extreme ages."""
    X = small.iloc[:, :-1].rename(columns=INJECTION_NAMES).assign(curing=["wet", "=air*"] * 60)
    y = small.iloc[:, -1]
    rows = X.iloc[[3, 50, 90, 100, 111]].assign(
        age=[1, 10, 28, 70, 9000], curing=["Wet ", "=air*", None, "steam", "wet"]
    )
    rows.iloc[1, 3] = np.nan
    if request.param == "default":
        return StrengthRegressor(model="networks", members=2).fit(X, y), rows
    if request.param == "no age, logistic":
        estimator = StrengthRegressor(
            model="networks", members=2, activation="logistic", detail=False
        )
        return estimator.fit(X.drop(columns="age"), y), rows.drop(columns="age")
    X, rows = convert_to_mixed_units(X), convert_to_mixed_units(rows)
    if request.param == "formula":
        y = y * np.where(X["curing"] == "wet", 1.3, 1)
        return StrengthRegressor(search="formula", iterations=30).fit(X, y), rows
    estimator = StrengthRegressor(
        model="networks", search="architecture", population=3, iterations=2, epochs=10
    )
    return estimator.fit(X, y), rows


@pytest.fixture(scope="module")
def distilled(case):
    return distill_for_export(case[0].model_)


@pytest.fixture
def run_export(run, case, distilled, monkeypatch):
    case[0].save("model.safetensors")
    reuse_distillation(monkeypatch, distilled)
    return lambda file_name: run("export", "run=.", f"out={file_name}")


def predict_with_python_export(run_export, rows):
    """Return [rows, 4]: the prediction, its interval, and the probability below SPECIFIED."""
    run_export("exported.py")
    code = (
        "import json, sys; from exported import *; print([[predict(m), *predict_interval(m), "
        f"chance_below({SPECIFIED}, m)] for m in json.load(sys.stdin)])"
    )
    # -S removes site-packages, so that only the standard library can be imported.
    output = subprocess.check_output(
        [sys.executable, "-E", "-S", "-c", code],
        input=json.dumps(rows.to_dict("records")),
        text=True,
    )
    return np.array(json.loads(output))


def test_model_file_reproduces_predictions(case, tmp_path):
    estimator, rows = case
    estimator.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(rows), estimator.predict(rows))
    np.testing.assert_array_equal(loaded.predict_interval(rows), estimator.predict_interval(rows))


def test_python_export_reproduces_predictions_without_dependencies(run_export, case):
    estimator, rows = case
    predicted = predict_with_python_export(run_export, rows)[:, 0]
    np.testing.assert_allclose(predicted, estimator.predict(rows), rtol=1e-10)


def test_page_matches_python_export(run_export, case):
    model, rows = case[0].model_, case[1].dropna()
    run_export("calculator.html")
    script = (
        "(rows) => rows.map((row) => createPredictor(row).predictAt())"
        f".map((p) => [p.predicted, p.lower, p.upper, p.getProbabilityBelow({SPECIFIED})])"
    )
    with open_page("calculator.html") as page:
        results = page.evaluate(script, model.schema.to_values(rows).tolist())
        assert page.locator(".predicted, #chart .band").count() == 2
    np.testing.assert_allclose(results, predict_with_python_export(run_export, rows), rtol=1e-9)


def test_workbook_matches_python_export_in_libreoffice(run_export, case, tmp_path):
    rows = case[1]
    run_export("calculator.xlsx")
    workbook = openpyxl.load_workbook("calculator.xlsx")
    calculator = workbook["Calculator"]
    name_cells, entry_cells, unit_cells = calculator.iter_cols(
        min_row=8, max_row=7 + rows.shape[1], max_col=3
    )
    assert [(cell.value, cell.data_type) for cell in name_cells] == [
        (name, "s") for name in rows.columns
    ]
    assert all(cell.value for cell in unit_cells)
    assert all(sheet.protection.sheet for sheet in workbook)
    unlocked = {
        cell for row in calculator.iter_rows() for cell in row if not cell.protection.locked
    }
    assert unlocked == {calculator["E3"], *entry_cells}

    example = pd.DataFrame([[cell.value for cell in entry_cells]], columns=rows.columns)
    calculator["E3"], calculator["E4"].number_format = SPECIFIED, "General"
    invalid_row = ["many", *rows.iloc[0, 1:]]
    paths = [tmp_path / "calculator.xlsx"]
    for index, row in enumerate([*rows.to_numpy(), invalid_row]):
        for cell, value in zip(entry_cells, row, strict=True):
            cell.value = None if pd.isna(value) else value
            cell.data_type = "s" if isinstance(value, str) else "n"
        paths.append(tmp_path / f"mix{index}.xlsx")
        workbook.save(paths[-1])
    *valid_sheets, invalid_sheet = recalculate_workbooks(paths)

    sheets = np.array(valid_sheets)
    expected = predict_with_python_export(run_export, pd.concat([example, rows]))
    np.testing.assert_allclose(sheets[:, 2:5, 1].astype(float), expected[:, :3], rtol=1e-9)
    risks = expected[1:, 3]
    np.testing.assert_allclose(sheets[1:, 3, 4].astype(float), risks, rtol=1e-7)
    expected_verdicts = np.select([risks > 0.5, risks > 0.05], ["Fail", "At risk"], "Pass")
    verdicts = [verdict.partition(",")[0] for verdict in sheets[1:, 4, 4]]
    assert verdicts == expected_verdicts.tolist()
    assert (invalid_sheet[2, 1], invalid_sheet[7, 5]) == ("see Check", "not a number")


def test_exported_interval_has_nominal_coverage_on_new_mixes(tmp_path):
    table, new_tests = labs.make_lab_table(100), labs.make_lab_table(300, ages=(28,), seed=1)
    export_model(fit_model(table, model="networks", members=4, detail=False), tmp_path, ["py"])
    exported, mixes = load_exported_module(tmp_path), new_tests.iloc[:, :-1].to_dict("records")
    lower, upper = np.transpose(list(map(exported["predict_interval"], mixes)))
    assert 0.85 <= new_tests[labs.STRENGTH].between(lower, upper).mean() <= 0.96
    assert exported["chance_below"](lower[0], mixes[0]) == pytest.approx(0.05)
    outlier = dict(zip(mixes[0], [430, 0, 199, 1.1, 1095, table["Sand"].max(), 28], strict=True))
    assert "unlike the tested mixes" in exported["cautions"](outlier)[0]


def test_format1_model_exports_with_its_notice_in_every_format(run, monkeypatch, capsys):
    notice = "This export is <1 MPa from predict."
    run_directory = FIXTURES / "format1_runs/networks"
    distilled = distill_for_export(load(run_directory))
    reuse_distillation(monkeypatch, distilled)
    monkeypatch.setattr(type(distilled.ensemble), "approximation_notice", notice)
    for file_name in ("model.py", "calculator.xlsx", "calculator.html"):
        run("export", f"run={run_directory}", f"out={file_name}")
    assert capsys.readouterr().out.count(notice) == 3
    assert runpy.run_path("model.py")["NOTE"] == notice
    assert notice in pd.read_excel("calculator.xlsx", header=None, engine="calamine")[0].tolist()
    assert f">{html.escape(notice)}<" in Path("calculator.html").read_text("utf-8")
