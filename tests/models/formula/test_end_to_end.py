"""search=formula through the estimator, the commands and their output files."""

import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, load
from concrete_torch.reporting.formula import write_formula

IRREGULAR_NAMES = {
    "Cement": "Cement (lb/yd3)",
    "Water": "Water (kg/m3)",
    "Age": "Age (h)",
    "SP": "ΔT & 50%_#1\n$x",
    "Sand": "lambda",
    "Coarse aggregate": "log",
}


@pytest.fixture(scope="module")
def irregular_fit():
    """A model and its inputs, with mixed units, non-identifier names, a category and NaNs."""
    table = make_lab_table(45)
    table["Curing"] = np.repeat(["wet", "it's {dry}", "steam"] * 15, 3)
    table[STRENGTH] *= np.where(table["Curing"] == "it's {dry}", 0.6, 1) * table["SP"] ** 0.2
    table = table.assign(Cement=table["Cement"] * 1.6856, Age=table["Age"] * 24)
    table.loc[:2, "Water"] = np.nan
    X = table.drop(columns=STRENGTH).rename(columns=IRREGULAR_NAMES)
    return StrengthRegressor(search="formula", iterations=60).fit(X, table[STRENGTH]), X


def test_formula_txt_and_its_legend_reproduce_the_predictions(irregular_fit, tmp_path):
    model, X = irregular_fit
    write_formula(tmp_path, model.model_.formula, model.model_)
    text = (tmp_path / "formula.txt").read_text("utf-8")
    legend = re.findall(r"^# (\w+): (.*); a blank is (.*)$", text, re.MULTILINE)
    assert "it's {dry}" in text
    assert "ΔT" in text
    for (_, row), predicted in zip(X.iterrows(), model.predict(X), strict=True):
        namespace = {"sqrt": math.sqrt, "log": math.log}
        for symbol, label, fill_value in legend:
            (cell,) = (v for name, v in row.items() if label.startswith(name.replace("\n", " ")))
            namespace[symbol] = float(fill_value) if pd.isna(cell) else cell
        exec(text, namespace)
        assert namespace["Strength"] == pytest.approx(predicted, rel=1e-10)
    constants = re.findall(r"(?<![\w.])\d[\d.]*", text.partition("\n\n")[2])
    assert max(len(constant.replace(".", "").strip("0")) for constant in constants) <= 5


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="no LaTeX")
def test_formula_tex_compiles(irregular_fit, tmp_path):
    write_formula(tmp_path, irregular_fit[0].model_.formula, irregular_fit[0].model_)
    document = r"\documentclass{article}\usepackage{amsmath}\begin{document}\input{formula}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "paper.pdf").stat().st_size


def test_interval_has_the_nominal_coverage_on_new_mixes():
    table, test_table = make_lab_table(80), make_lab_table(200, seed=1)
    model = StrengthRegressor(search="formula", iterations=60)
    model.fit(table.drop(columns=STRENGTH), table[STRENGTH])
    assert model.model_.settings["optimizer"] == "ga"
    assert (
        0.85
        <= test_table[STRENGTH].between(*model.predict_interval(test_table.iloc[:, :-1])).mean()
        <= 0.97
    )
    assert model.score(test_table.iloc[:, :-1], test_table[STRENGTH]) > 0.9


def test_formula_may_decrease_with_age_if_the_table_does():
    table = make_lab_table(20)
    table[STRENGTH] *= np.where(table["Age"] > 7, 20 / table["Age"], 1.5) ** 0.5
    X = table.drop(columns=STRENGTH)
    predicted = (
        StrengthRegressor(search="formula", iterations=40).fit(X, table[STRENGTH]).predict(X)
    )
    assert (np.diff(predicted.reshape(-1, 3))[:, 1] < 0).all()


def test_train_writes_the_formula_and_the_other_commands_accept_it(train, run, small, small_csv):
    train("search=formula", "search.terms=3", "report=true", "out=a")
    assert json.loads(Path("a/metrics.json").read_text())["optimizer"] == "ga"
    front = pd.read_csv("a/tables/ga_formula_front.csv")
    assert front["terms"].max() <= 3
    assert Path("a/figures/ga_formula_front.png").exists()
    assert r"\Sigma" in Path("a/formula.tex").read_text("utf-8")

    run("predict", "run=a", f"data.path={small_csv}", "out=predicted.csv")
    namespace = {"sqrt": math.sqrt, "log": math.log} | small.iloc[7].to_dict()
    exec(Path("a/formula.txt").read_text("utf-8"), namespace)
    predicted = pd.read_csv("predicted.csv")["predicted"][7]
    assert namespace[small.columns[-1]] == pytest.approx(predicted, rel=1e-3)
    run("export", "run=a", "out=a.xlsx")
    steps = [str(row[0].value) for row in openpyxl.load_workbook("a.xlsx")["Steps"].iter_rows()]
    assert re.fullmatch(r"=MIN\([\d.]+,MAX\(0,.*\)\^2\)", steps[steps.index("Prediction") + 1])

    train("out=a", "overwrite=true", "model=networks")
    assert not Path("a/formula.txt").exists()


def test_compare_includes_the_formula_and_the_laws_where_they_apply(run, small_csv):
    models = "models=[formula,abrams,bolomey]", "params.formula.iterations=4"
    arguments = f"data.path={small_csv}", "folds=2", "report=false", *models
    run("compare", *arguments, "out=a")
    scores = pd.read_csv("a/comparison.csv").set_index("model")["r2"]
    assert (scores[["GA formula", "Abrams' law", "Bolomey's law"]] > 0).all()
    assert load("a/models/formula").formula is not None
    assert Path("a/models/formula/formula.txt").exists()
    run("compare", *arguments, "data.ignore=[water]", "out=b")
    assert pd.read_csv("b/comparison.csv")["model"].tolist() == ["GA formula"]
