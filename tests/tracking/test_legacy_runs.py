"""Run directories that release 0.1.0 wrote."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paths import FIXTURES

from concrete_torch import load

PREDICTION_COLUMNS = ["predicted", "lower", "upper"]


@pytest.fixture(autouse=True)
def copy_legacy_runs(run):
    shutil.copytree(FIXTURES / "format1_runs", ".", dirs_exist_ok=True)


def read_expected(name):
    table = pd.read_csv("predicted.csv").query("run == @name").drop(columns="run")
    return table.iloc[:, :-4], table.iloc[:, -4:]


@pytest.mark.parametrize("name", ["networks", "blend", "architecture"])
def test_predictions_are_the_same_also_after_saving_again(run, name):
    rows, expected_outputs = read_expected(name)
    rows.to_csv("rows.csv", index=False)
    load(name).save("again.safetensors")
    for source in (name, "again.safetensors"):
        model = load(source)
        actual = [model.predict(rows), *model.predict_interval(rows)]
        np.testing.assert_allclose(actual, expected_outputs[PREDICTION_COLUMNS].T, rtol=1e-6)
        assert model.outside_data(rows).tolist() == expected_outputs["outside_data"].tolist()
    run("predict", f"run={name}", "data.path=rows.csv", "out=new.csv")
    np.testing.assert_allclose(
        pd.read_csv("new.csv").iloc[:, 8], expected_outputs["predicted"], atol=0.01
    )


@pytest.mark.parametrize("name", ["networks", "architecture"])
def test_an_export_gives_the_same_predictions(run, name):
    rows, expected_outputs = read_expected(name)
    run("export", f"run={name}", "out=exported.py")
    predict = runpy.run_path("exported.py")["predict"]
    actual = list(map(predict, rows.to_dict("records")))
    np.testing.assert_allclose(actual, expected_outputs["predicted"], rtol=1e-6)


@pytest.mark.parametrize(("command", "name"), [("train", "blend"), ("compare", "comparison")])
def test_resuming_a_finished_run_changes_nothing(run, command, name, capsys):
    before = Path(name, "predictions.csv").read_bytes()
    run(command, f"resume={name}")
    assert "already finished" in capsys.readouterr().out
    assert Path(name, "predictions.csv").read_bytes() == before


def test_an_unfinished_run_restarts_from_its_settings(run):
    run("train", "resume=unfinished")
    settings = ["folds=2", "search.members=2", "search.detail=false", "report=false"]
    run("train", "data.path=mixes.csv", *settings, "model=networks", "out=uninterrupted")
    resumed, uninterrupted = (
        json.loads(Path(n, "metrics.json").read_text()) for n in ("unfinished", "uninterrupted")
    )
    assert resumed == uninterrupted
