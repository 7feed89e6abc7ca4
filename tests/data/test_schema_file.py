"""A schema file reproduces a reading, and the user's corrections override all evidence."""

import numpy as np
import pandas as pd
import pytest
from labs import INGREDIENTS, STRENGTH, make_lab_table

from concrete_torch.errors import InputError
from concrete_torch.reporting.tables import write_csv, write_workbook


def make_varied_table():
    table = make_lab_table().rename(columns={"SP": "SP (% of binder)"})
    return table.assign(
        **{"Curing": np.repeat(["wet", "air"], 45), "Curing temp": 20, "=ID": range(90)},
        Date=np.repeat(pd.date_range("2026-01-01", periods=30), 3),
        **{"Fly ash": table["Fly ash"].replace(0, np.nan)},
    )


def make_wide_table():
    table = make_lab_table().pivot_table(STRENGTH, INGREDIENTS, "Age")
    return table.rename(columns="{} days".format).reset_index()


TABLES = {
    "varied": make_varied_table,
    "one column for each age": make_wide_table,
    "unknown units": lambda: make_lab_table().apply(
        lambda c: c * (0.03 if c.name in INGREDIENTS else 1)
    ),
}
WRITERS = {
    "schema.csv": write_csv,
    "schema.xlsx": write_workbook,
    "semicolons.csv": lambda path, table: table.to_csv(
        path, sep=";", index=False, encoding="cp1252"
    ),
}


@pytest.fixture
def read_with_schema(read_table, tmp_path):
    def read(table, text, **options):
        (tmp_path / "schema.csv").write_text(text, "utf-8")
        return read_table(table, schema=str(tmp_path / "schema.csv"), **options)

    return read


@pytest.mark.parametrize("file_name", WRITERS)
@pytest.mark.parametrize("name", TABLES)
def test_unchanged_schema_gives_the_same_dataset(read_table, tmp_path, name, file_name):
    table = TABLES[name]()
    expected = read_table(table)
    assert expected.audit.schema_table["column"].tolist() == list(table.columns)
    WRITERS[file_name](tmp_path / file_name, expected.audit.schema_table)
    assert read_table(table, schema=str(tmp_path / file_name)).digest == expected.digest


def test_schema_overrides_evidence_and_settings_override_the_schema(read_with_schema):
    table = make_lab_table().assign(Load=lambda t: t[STRENGTH] * 22.5)
    text = "column,role,unit\nLoad,input,\nSP,ignore,\nFly ash,Slag,lb/yd3\nAge,age,weeks\n"
    columns = {c.name: (c.role, c.unit) for c in read_with_schema(table, text).schema.inputs}
    assert [columns.get(name) for name in ("Load", "SP", "Fly ash", "Age")] == [
        *((None, None), None, ("slag", "lb/yd³"), ("age", "weeks"))
    ]
    settings = {"ignore": "Load", "roles": {"admixture": "SP"}, "units": {"age": "hours"}}
    inputs = read_with_schema(table, text, **settings).schema.inputs
    assert (inputs[3].role, inputs[-1].name, inputs[-1].unit) == ("admixture", "Age", "hours")


def test_schema_selects_the_target_and_its_unit(read_with_schema):
    table = make_lab_table().assign(Painuma=lambda t: t["Water"] - t["SP"] ** 2)
    text = f"column,role,unit\nPainuma,target,mm\n{STRENGTH},ignore,\nAbsent,ignore,\n"
    target = read_with_schema(table, text).schema.target
    assert (target.name, target.unit) == ("Painuma", "mm")
    schema = read_with_schema(table, text, target=STRENGTH).schema
    assert (schema.target.unit, "Painuma" in schema.names) == ("MPa", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,use\nSP,ignore\n", "needs the headers 'column' and 'role'"),
        ("column,role\nSP,glue\n", "column 'SP': the role must be one of target, ignore"),
        ("column,role\nCemnt,cement\n", "no column 'Cemnt'. Did you mean 'Cement'"),
        ("column,role\nSP,ignore\nSP,input\n", "listed twice"),
        ("column,role\nSP,age\nAge,age\n", "several columns the role age"),
        ("column,role,unit\nSP,admixture,scoops\n", "'scoops' is not a known unit"),
        ("column,role,missing\nSP,admixture,mean\n", "missing must be one of zero, median"),
    ],
)
def test_invalid_schema_is_rejected(read_with_schema, text, message):
    with pytest.raises(InputError, match=message):
        read_with_schema(make_lab_table(), text)
