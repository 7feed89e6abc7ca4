import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_files import format_csv, format_line

from concrete_torch import StrengthRegressor
from concrete_torch.errors import InputError
from concrete_torch.workflows import predict as predict_workflow
from concrete_torch.workflows.settings import NewDataSettings, PredictSettings


@pytest.fixture
def predict(run, model_file):
    return lambda *arguments: run("predict", f"run={model_file}", *arguments)


def test_any_column_order_extra_columns_and_other_units(predict, fitted, small, capsys):
    X = small.iloc[:10, :-1]
    new_rows = (
        (X.iloc[:, 6::-1] / 0.5932764)
        .rename(columns="{} (lb/yd³)".format)
        .assign(Note="=cmd()", AGE=X["age"])
    )
    new_rows.to_csv("new.csv", index=False, sep=";", decimal=",")
    predict("data.path=new.csv", "nearest=2")
    result = pd.read_csv("new-predicted.csv")
    assert list(result.columns) == [
        *new_rows.columns,
        "predicted",
        "lower",
        "upper",
        "outside_data",
    ]
    np.testing.assert_allclose(
        result[["predicted", "lower", "upper"]].T, [fitted.predict(X), *fitted.predict_interval(X)]
    )
    np.testing.assert_allclose(result.iloc[:, 0], new_rows.iloc[:, 0])
    assert set(result["Note"]) == {"'=cmd()"}
    assert "0 are marked outside_data" in capsys.readouterr().out
    assert (
        pd.read_csv("new-predicted-nearest.csv")["row"].tolist()
        == np.arange(2, 12).repeat(2).tolist()
    )


def test_every_row_gets_an_output_row_in_order(predict, small, capsys):
    new_rows = small.iloc[:6, :-1].astype(object).assign(name=list("abcdef"))
    new_rows.iloc[1, 3], new_rows.iloc[2, :8], new_rows.iloc[3, 0], new_rows.iloc[4, 0] = (
        "n/a",
        "",
        -1,
        900,
    )
    new_rows.to_excel("new.xlsx", index=False)
    predict("data.path=new.xlsx", "out=out.xlsx")
    result = pd.read_excel("out.xlsx", engine="calamine")
    assert "".join(result["name"]) == "abcdef"
    assert result["predicted"].notna().tolist() == [True, True, False, False, True, True]
    assert result["outside_data"][2:].tolist() == [True, True, True, False]
    assert "taken as typical (row 3)" in capsys.readouterr().out


def test_one_mix_on_the_command_line(predict, fitted, small, capsys):
    mix = small.iloc[0, :-1].rename({"blast_furnace_slag": "slag"})
    predict(*(f"mix.{name}={value}" for name, value in mix.items()))
    predict("mix={" + ", ".join(f"{name}: {value}" for name, value in mix.items()) + "}")
    assert (
        capsys.readouterr().out.count(f"Predicted {fitted.predict(small.iloc[:1])[0]:.2f} MPa") == 2
    )
    assert list(Path().iterdir()) == []


def test_a_missing_column_is_named_and_can_be_supplied(predict, fitted, small):
    small.iloc[:3, :7].to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="needs 'age'"):
        predict("data.path=new.csv")
    predict("data.path=new.csv", "mix.age=56", "out=p.csv")
    np.testing.assert_allclose(
        pd.read_csv("p.csv")["predicted"], fitted.predict(small.iloc[:3].assign(age=56))
    )


def test_overwriting_needs_the_setting(predict, small):
    small.to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="is an input file"):
        predict("data.path=new.csv", "out=./new.csv", "overwrite=true")
    predict("data.path=new.csv", "out=p.csv")
    with pytest.raises(InputError, match="already exists"):
        predict("data.path=new.csv", "out=p.csv")
    predict("data.path=p.csv", "out=again.csv")
    second_result = pd.read_csv("again.csv")
    np.testing.assert_allclose(second_result["predicted"], second_result["predicted (input)"])


def test_fractions_in_a_percentage_column_are_rejected(run, small):
    X = small.iloc[:, :-1].assign(**{"ratio (%)": [10.0, 30.0, 50.0] * 40})
    StrengthRegressor(refine=False).fit(X, small.iloc[:, -1]).save("model")
    X.assign(**{"ratio (%)": X["ratio (%)"] / 100}).to_excel("new.xlsx", index=False)
    with pytest.raises(InputError, match="per cent"):
        run("predict", "run=model", "data.path=new.xlsx")


def test_redirected_output_keeps_characters_that_cp1252_lacks(model_file, small, tmp_path):
    name = "SiO₂ − 硅"
    small.iloc[:2].assign(**{name: 1.5}).to_csv(tmp_path / "new.csv", index=False)
    settings = [f"run={model_file}", f"data.path={tmp_path}/new.csv", f"out={tmp_path}/p.csv"]
    output = subprocess.check_output(
        [sys.executable, "-m", "concrete_torch.predict", *settings],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert name in output.decode("utf-8")


def test_predict_imports_only_what_it_uses():
    code = (
        "import sys, concrete_torch.workflows.predict; print(*{'sklearn', 'scipy', "
        "'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_errors_and_summaries_are_skipped_and_missing_values_imputed(predict, small, capsys):
    table = small[:12].astype(object)
    table.loc[1, "fly_ash"], table.loc[2, "water"] = "#REF!", -1
    Path("new.csv").write_text(format_csv(table) + format_line("Promedio", *small[:12].mean()[1:]))
    predict("data.path=new.csv", "data.blank=[x,-1]")
    is_skipped = pd.read_csv("new-predicted.csv")["predicted"].isna()
    assert np.flatnonzero(is_skipped).tolist() == [1, 12]
    lines = [line for line in capsys.readouterr().out.splitlines() if "Not predicted: 1 " in line]
    assert len(lines) == 2
    assert any(line.endswith("formula in 'fly_ash' (row 3).") for line in lines)


@pytest.mark.parametrize(
    ("name", "nearest", "message"),
    [("a.xlsx", 0, "A workbook takes 119 rows"), ("a.csv", 1, "lists 119 mixes at most")],
)
def test_output_over_its_limit_is_rejected(model_file, small_csv, tmp_path, name, nearest, message):
    data = NewDataSettings(path=str(small_csv))
    settings = PredictSettings(str(model_file), data, nearest=nearest, out=str(tmp_path / name))
    with pytest.raises(InputError, match=message):
        predict_workflow.predict(settings, predict_workflow.OutputLimits(119, 119))
    assert list(tmp_path.iterdir()) == []
