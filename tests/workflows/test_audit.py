"""The audit command, and the question that train asks about a table."""

import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table
from paths import REPOSITORY_ROOT

from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.inference.questions import UnconfirmedSchemaError
from concrete_torch.errors import InputError
from concrete_torch.workflows.audit import resolve_questions
from concrete_torch.workflows.settings import DataSettings

FAST_SETTINGS = (
    "folds=2",
    "model=networks",
    "search.members=2",
    "search.detail=false",
    "report=false",
)


@pytest.fixture
def table_path(tmp_path, monkeypatch):
    """A table in the working directory, with an unnamed test result."""
    monkeypatch.chdir(tmp_path)
    make_lab_table().assign(Qz=lambda t: t[STRENGTH] ** 0.5).to_csv("my lab.csv", index=False)
    return tmp_path / "my lab.csv"


def read_roles(path):
    return pd.read_csv(path).set_index("column")["role"].to_dict()


def test_audit_writes_the_schema_without_importing_torch(table_path):
    arguments = [f"data.path={table_path}", f"out={table_path.with_name('schema.csv')}"]
    command = [sys.executable, "-X", "importtime", "-m", "concrete_torch.audit", *arguments]
    result = subprocess.run(command, capture_output=True, check=True, cwd=REPOSITORY_ROOT)
    modules = {line.split()[-1] for line in result.stderr.decode().splitlines()}
    assert not modules & {"torch", "sklearn", "matplotlib"}
    assert b"To confirm" in result.stdout
    schema = pd.read_csv("schema.csv")
    assert list(schema.columns[:5]) == ["column", "role", "unit", "missing", "source"]
    assert schema.iloc[0, :4].tolist() == ["Cement", "cement", "kg/m³", "median"]
    assert schema.loc[6, "samples"] == "7 | 28 | 90"


def test_audit_does_not_overwrite_a_schema(run, table_path):
    run("audit", f"data.path={table_path}", "data.ignore=Qz")
    with pytest.raises(InputError, match="already exists"):
        run("audit", f"data.path={table_path}")


def test_message_has_the_next_command_and_the_run_saves_its_schema(run, table_path):
    Path("my lab-schema.csv").write_text("the user's file")
    with pytest.raises(InputError, match=r"'Qz'.*run: python -m concrete_torch\.train") as caught:
        run("train", "data.path=my lab.csv", "out=run", *FAST_SETTINGS)
    assert not Path("run").exists()
    assert Path("my lab-schema.csv").read_text() == "the user's file"
    run("train", *shlex.split(str(caught.value).partition("run: ")[2])[3:])
    assert read_roles("run/schema.csv") == read_roles("my lab-schema-new.csv")
    assert read_roles("run/schema.csv")["Qz"] == "ignore"


@pytest.mark.parametrize(
    ("answers", "role", "age_unit"),
    [([""], None, "days"), (["Qz", "Qy=input", "qz=condition; Age=weeks"], "condition", "weeks")],
)
def test_prompt_accepts_or_corrects_the_proposal(table_path, monkeypatch, answers, role, age_unit):
    data, replies = DataSettings(path=str(table_path)), iter(answers)
    monkeypatch.setattr("builtins.input", lambda prompt: next(replies))
    with pytest.raises(UnconfirmedSchemaError) as caught:
        load_dataset(table_path, data)
    resolve_questions(caught.value, data, ["train"], interactive=True)
    inputs = {column.name: column for column in load_dataset(table_path, data).schema.inputs}
    assert (inputs["Qz"].role if "Qz" in inputs else None, inputs["Age"].unit) == (role, age_unit)


def test_declined_prompt_gives_the_message(table_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "n")
    with pytest.raises(UnconfirmedSchemaError) as caught:
        load_dataset(table_path)
    with pytest.raises(InputError, match="correct it, and run"):
        resolve_questions(caught.value, DataSettings(path=str(table_path)), [], interactive=True)
