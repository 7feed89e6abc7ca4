"""Loading a training table: its inputs, its audit and its limits."""

import datetime

import numpy as np
import pandas as pd
import pytest
from labs import make_lab_table

from concrete_torch.data import dataset as dataset_module
from concrete_torch.data.columns import Source
from concrete_torch.data.dataset import load_dataset, load_yeh
from concrete_torch.data.dates import format_iso_dates, parse_dates
from concrete_torch.data.inference.questions import UnconfirmedSchemaError
from concrete_torch.data.options import ReadOptions
from concrete_torch.errors import InputError


@pytest.fixture
def table(yeh):
    return yeh.iloc[184:208].reset_index(drop=True)


def replace_cell(table, column, cell, row=3):
    table = table.astype(object)
    table.loc[row, column] = cell
    return table


def test_digest_is_stable_across_releases(read_table):
    """Run directories store the digest, and cannot be resumed if it changes."""
    assert load_yeh().digest == "a3c6f396ecb8842392c5df120ddae39338fe63f0dd2a40bf998e4b2728ef2f03"
    schema = read_table(make_lab_table()).schema
    assert schema.serialize().endswith("'unused': (Unused(name='Strength (MPa)', constant=None),)}")


@pytest.mark.parametrize(
    "header",
    [
        "cement,water,Strength 7 days (MPa),Strength 28 days (MPa)",
        "cement,water,fc7,fc28",
        "cement,water,7d,28d",
        "cement,water,Strength day_7,Strength day_28",
        ",,Compressive strength (MPa),\ncement,water,7 days,28 days",
        "cement,water,Compressive strength (MPa),\n,,7,28",
    ],
)
def test_one_column_for_each_age(read_table, header):
    rows = [
        f"{300 + 10 * k},{170 + 3 * (k % 4)},{20 + k},{30 + k if k else 'n/a'}" for k in range(8)
    ]
    dataset = read_table("\n".join([header, *rows]))
    assert dataset.schema.names == ["cement", "water", "age"]
    assert (len(dataset), dataset.mix_count, dataset.audit.excluded_rows) == (15, 8, {})
    assert dataset.values[:3, 2].tolist() == [7, 7, 28]
    assert dataset.strength[:3].tolist() == [20, 21, 31]


def test_two_dates_give_the_age_unless_one_is_ignored(read_table):
    table = make_lab_table()
    ages = table.pop("Age")
    cast = pd.Timestamp("2026-01-01") + pd.to_timedelta(table.index // 3, "D")
    table = table.assign(**{"Date cast": cast, "Date tested": cast + pd.to_timedelta(ages, "D")})
    assert read_table(table).inputs["age"].tolist() == ages.tolist()
    assert read_table(table, ignore=["Date tested"]).schema.age_index is None


def test_date_order_setting_applies_to_the_dates(read_table):
    table = make_lab_table().assign(Date=[f"24-01-{1 + index // 9:02}" for index in range(90)])
    dates = parse_dates(read_table(table, date_order="ymd").dates)
    assert format_iso_dates(dates.days)[0] == "2024-01-01"


@pytest.mark.parametrize("name", ["Age", "Time", "days", "Curing period (d)", "龄期", "x8"])
def test_age_is_identified_by_name_or_by_values(read_table, table, name):
    age = read_table(table.rename(columns={"age": name})).audit.schema_table.iloc[7]
    source = Source.VALUES if name == "x8" else Source.NAME
    assert (age["role"], age["source"]) == ("age", source)


def test_cell_that_means_not_measured_is_flagged(read_table, table):
    audit = read_table(replace_cell(table, "water", "tbc"), blank=["tbc"]).audit
    assert audit.flagged_rows["a blank input"] == [5]


def test_identifiers_and_results_are_not_inputs(read_table, table):
    strength, index = table["compressive_strength"], np.arange(24)
    noise = np.random.default_rng(0).normal(size=24)
    non_inputs = {
        "Serial_No": index * 7,
        "k": index + 100,
        "Mix": index // 3,
        "Cast": [datetime.date(2026, 1, 1 + day) for day in index],
        "Year": 2000 + index % 3,
        "Slump (mm)": 100 + 20 * noise,
        "Splitting tensile": strength / 10,
        "B": strength + noise / 20,
        "Target mean strength": 30 + index % 2,
        "Std": noise**2,
        "Remarks": [f"note {number}" for number in index],
    }
    inputs = {
        "Cement strength (MPa)": 42.5 + 10 * (index % 2),
        "RCA water absorption (%)": 4 + noise,
        "Curing": ["Wet", "wet ", "Air"] * 8,
    }
    dataset = read_table(table.assign(**non_inputs, **inputs))
    assert dataset.schema.names == [*table.columns[:-1], *inputs]
    assert dataset.schema.inputs[-1].categories == ("air", "wet")
    selected = read_table(table.assign(**non_inputs), features=["cement", "slump"])
    assert selected.schema.names == ["cement", "Slump (mm)"]


def test_roles_and_units_come_from_headers(read_table, table):
    expected = {
        "OPC (lb/yd³)": ("cement", "lb/yd³"),
        "GGBS": ("slag", "kg/m³"),
        "FA": ("fly_ash", "kg/m³"),
        "Eff. water": ("water", "kg/m³"),
        "HRWR (%)": ("superplasticizer", "%"),
        "NCA 20 mm": ("coarse_aggregate", "kg/m³"),
        "Sand, kg/m3": ("fine_aggregate", "kg/m³"),
        "Age (h)": ("age", "hours"),
    }
    in_psi = table.assign(compressive_strength=table["compressive_strength"] * 145)
    schema = read_table(in_psi.set_axis([*expected, "f'c (psi)"], axis=1)).schema
    assert {column.name: (column.role, column.unit) for column in schema.inputs} == expected
    assert schema.target.unit == "psi"
    ambiguous = table.rename(columns={"fly_ash": "SF"})
    assert "'SF' may be silica fume or fibre" in " ".join(read_table(ambiguous).audit.messages)
    assert read_table(ambiguous, roles={"fibre": "sf"}).schema.inputs[2].role == "fibre"


def test_percent_cells_and_repeated_names(read_table, table):
    percentages = pd.DataFrame({"replacement": ["10%", "12.5 %", "0"] * 8})
    dataset = read_table(pd.concat([table, table[["water"]] / 2, percentages], axis=1))
    assert dataset.schema.names[-2:] == ["water [2]", "replacement"]
    assert dataset.values[:3, -1].tolist() == [10, 12.5, 0]


def test_audit_accounts_for_every_row(read_table, table):
    frame = pd.concat([table, table.iloc[[10]]], ignore_index=True).astype(object)
    frame.iloc[0, -1] = "-"
    frame.iloc[1, -1] = 2950
    frame.iloc[2, 0] = -5
    frame.iloc[3, 3] = "n/a"
    frame.iloc[4, -1] = 0
    dataset = read_table("Title\n" + frame.to_csv(index=False))
    assert (dataset.audit.row_count, len(dataset)) == (25, 22)
    assert dataset.audit.excluded_rows == {
        "a blank strength": [3],
        "a strength over 400 MPa": [4],
        "a negative 'cement'": [5],
    }
    assert dataset.audit.flagged_rows == {
        "zero strength": [7],
        "the same values as an earlier row": [27],
        "a blank input": [6],
        "a strength far below the same mix's earlier one": [7],
    }


def test_group_column_is_no_input_and_does_not_change_mixes(read_table, table):
    dataset = read_table(table.assign(lab=list("aabbcc") * 4), group="Lab")
    assert "lab" not in dataset.schema.names
    np.testing.assert_array_equal(dataset.mixes, read_table(table).mixes)


INVALID_TABLES = {
    "at least 10 usable rows; there are 4": lambda t: t.iloc[:4],
    "Row 3 has a test result, but no mix": lambda t: replace_cell(t, t.columns[:7], "", row=1),
    "is constant": lambda t: t.assign(compressive_strength=30),
    "Row 5, column 'water': 'about 170' is not": lambda t: replace_cell(t, "water", "about 170"),
    "Row 2, column 'cement': 'tbc' is not": lambda t: replace_cell(t, "cement", "tbc", row=0),
    "may be any of 'compressive_strength' .column 9., 'fc cube'": lambda t: t.assign(
        **{"fc cube": t["water"] / 5}
    ),
    "cannot be MPa. Give its unit": lambda t: t.assign(
        compressive_strength=t["compressive_strength"] * 145
    ),
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_invalid_table_gets_a_one_line_error(read_table, table, message):
    with pytest.raises(InputError, match=message) as caught:
        read_table(INVALID_TABLES[message](table))
    assert "\n" not in str(caught.value)


def test_unit_setting_answers_the_question(read_table, table):
    in_psi = table.assign(compressive_strength=table["compressive_strength"] * 145)
    assert read_table(in_psi, unit="PSI").schema.target.unit == "psi"


def test_trained_schema_answers_the_question(tmp_path):
    table, path = make_lab_table(), tmp_path / "lab.csv"
    table.assign(Qz=table.iloc[:, -1] ** 0.5).to_csv(path, index=False)
    with pytest.raises(UnconfirmedSchemaError):
        load_dataset(path)
    for options in (ReadOptions(ignore="Qz"), ReadOptions(roles={"input": "Qz"})):
        trained = load_dataset(path, options)
        assert load_dataset(path, trained_schema=trained.schema).digest == trained.digest


def test_table_past_the_row_limit_is_refused(small_csv, monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_ROWS", 120)
    assert len(load_dataset(small_csv)) == 120
    monkeypatch.setattr(dataset_module, "MAX_ROWS", 119)
    with pytest.raises(InputError, match="has 120 rows; training takes 119"):
        load_dataset(small_csv)
