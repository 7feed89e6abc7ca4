"""Joined files give the same dataset as one file with all their rows."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from labs import INGREDIENTS, STRENGTH, make_lab_table

from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.dates import format_iso_dates
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.timeline import read_timeline
from concrete_torch.errors import InputError

FULL_TABLE = make_lab_table(16, ages=(7, 28))
FIRST, SECOND = FULL_TABLE[:24], FULL_TABLE[24:]


def to_wide_format(table):
    table = table.pivot_table(STRENGTH, INGREDIENTS, "Age", sort=False)
    return table.rename(columns="Strength, {} days (MPa)".format).reset_index()


def to_us_units(table):
    names = {"Cement": "OPC", "Sand": "Fine aggregate"}
    contents = (table[INGREDIENTS] / 0.5932764).rename(
        columns=lambda n: f"{names.get(n, n)} (lb/yd3)"
    )
    others = {"Age (weeks)": table["Age"] / 7, "fc (psi)": table[STRENGTH] / 0.006894757}
    return contents.assign(**others).iloc[:, ::-1]


def rename_target(table, name, factor=1):
    return table.assign(**{name: table[STRENGTH] * factor}).drop(columns=STRENGTH)


def replace_age_with_dates(table, date_format):
    casting_dates = pd.Timestamp("2025-01-13") + pd.to_timedelta(table.index // 2, "D")
    test_dates = casting_dates + pd.to_timedelta(table["Age"].to_numpy(), "D")
    dates = {
        "Cast": casting_dates.strftime(date_format),
        "Tested": test_dates.strftime(date_format),
    }
    return table.drop(columns="Age").assign(**dates)


@pytest.fixture
def join(tmp_path):
    def load_files(*tables, **options):
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(tables)]]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        return load_dataset(paths, ReadOptions(**options))

    return load_files


@pytest.mark.parametrize(
    "tables",
    [
        (FIRST, SECOND),
        (FIRST, rename_target(SECOND, "Strength (ksi)", 1 / 6.894757)),
        (FIRST, replace_age_with_dates(SECOND, "%d/%m/%Y")),
        (replace_age_with_dates(FIRST, "%m/%d/%Y"), replace_age_with_dates(SECOND, "%d/%m/%Y")),
        (FIRST, to_wide_format(SECOND)),
        (to_wide_format(FIRST), SECOND),
        (
            to_wide_format(FULL_TABLE[:4]),
            to_us_units(FULL_TABLE[4:20]),
            to_wide_format(FULL_TABLE[20:]),
        ),
        (FIRST, to_us_units(SECOND).assign(Slump=120, Remarks="cast on site")),
        (
            FIRST.assign(Age=FIRST["Age"].map(lambda days: f"{24 * days} h")),
            SECOND.rename(columns={"Age": "Age (days)"}),
        ),
    ],
)
def test_any_layout_and_unit_joins(join, tables):
    dataset = join(*tables)
    values = dataset.values / [*[1] * 6, 24 if dataset.schema.inputs[-1].unit == "hours" else 1]
    np.testing.assert_allclose(np.column_stack((values, dataset.strength)), FULL_TABLE, rtol=1e-6)
    assert (dataset.mix_count, dataset.audit.row_count) == (16, sum(map(len, tables)))


def test_row_numbers_identify_the_file(join):
    second = SECOND.astype(object)
    second.iloc[1, -1], second.iloc[2, 0] = "", "#REF!"
    findings = " ".join(join(FIRST, second).audit.format_findings())
    for text in ("blank strength (row 1003)", "'Cement' (row 1004)", "'b.csv' is numbered 1001"):
        assert text in findings


def test_a_material_that_only_one_file_has_is_zero_in_the_other(join):
    assert join(FIRST, SECOND.assign(Slag=20)).inputs["Slag"].tolist() == [0] * 24 + [20] * 8
    assert join(FIRST, SECOND.assign(Air=6)).inputs["Air"].tolist() == [2] * 24 + [6] * 8
    assert not join(FIRST, SECOND.drop(columns="SP")).inputs["SP"][24:].any()


def test_a_constant_that_differs_between_files_is_an_input(join):
    dataset = join(FIRST.assign(Temperature=20), SECOND.assign(Temperature=30))
    assert set(dataset.inputs["Temperature"]) == {20, 30}


def test_a_file_with_no_group_column_is_one_group(join):
    dataset = join(FIRST.assign(Study=np.repeat([1, 2], 12)), SECOND, group="Study")
    assert dataset.groups.tolist() == [0] * 12 + [1] * 12 + [2] * 8


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (FIRST, SECOND.drop(columns="Water"), "In 'b.csv': there is no column for 'Water'"),
        (FIRST, SECOND.drop(columns="Age"), "no column for 'Age'"),
        (FIRST, SECOND.drop(columns=STRENGTH), "no compressive strength to add"),
        (FIRST, SECOND.rename(columns={"Fly ash": "Lentotuhka"}), "no column like 'Lentotuhka'"),
        (FIRST, SECOND.rename(columns={"Fly ash": "Slag"}), "If that is 'Slag'"),
        (FIRST, SECOND.assign(Humidity=60), r"data.ignore=\[Humidity\]"),
        (FIRST, SECOND.assign(Cement="lots"), "In 'b.csv': Row 2, column 'Cement'"),
        (FIRST, SECOND * [*[1.686] * 6, 1, 1], "Give their units"),
        (FIRST, SECOND.assign(fc=SECOND[STRENGTH] * 145).drop(columns=STRENGTH), "may differ"),
        (FIRST[1::2].drop(columns="Age"), SECOND, "an age other than 28 days"),
        (FIRST, SECOND.assign(Curing="steam"), "no column like 'Curing'"),
        (FIRST, SECOND.assign(**{"Cement type": "CEM III"}), "no column like 'Cement type'"),
        (FIRST, SECOND.assign(Jälkihoito="höyry"), "no column like 'Jälkihoito'"),
        (FIRST, SECOND.assign(SP=SECOND["SP"] * 1000), "'SP' is typically"),
        *(
            (rename_target(FIRST, names[0]), rename_target(SECOND, names[1]), "states cube results")
            for names in (
                ("Cylinder strength (MPa)", "Cube strength (MPa)"),
                ("Zylinderdruckfestigkeit", "Würfeldruckfestigkeit"),
            )
        ),
        (FIRST.assign(Specimen="cylinder"), SECOND.assign(Specimen="cubo"), "states cube results"),
        (
            rename_target(FIRST, "Strength"),
            rename_target(SECOND, "Strength", 0.145),
            "units may differ",
        ),
    ],
)
def test_incompatible_file_is_rejected_with_the_cause(join, first, second, message):
    with pytest.raises(InputError, match=message):
        join(first, second)


def test_column_of_a_further_file_can_be_ignored(join):
    assert len(join(FIRST, SECOND.assign(Humidity=60), ignore=["Humidity"])) == 32


def test_the_command_takes_a_list_and_resumes_it(train, run, monkeypatch):
    FIRST.to_csv("lab (old).csv", index=False)
    to_wide_format(SECOND).to_excel("trials.xlsx", index=False)
    with pytest.raises(InputError, match="each once"):
        train("data.path=[trials.xlsx,./trials.xlsx]")

    def raise_interrupt(*arguments, **settings):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("concrete_torch.workflows.train.evaluate_models", raise_interrupt)
        train("data.path=[lab (old).csv,trials.xlsx]", "out=a")
    to_wide_format(SECOND[2:]).to_excel("trials.xlsx", index=False)
    with pytest.raises(InputError, match="data has changed"):
        run("train", "resume=a")
    to_wide_format(SECOND).to_excel("trials.xlsx", index=False)
    run("train", "resume=a")
    assert json.loads(Path("a/metrics.json").read_text())
    assert len(pd.read_csv("a/predictions.csv")) == 32


def test_dates_keep_their_text_and_their_column_can_be_set(tmp_path, join):
    cells = [40359, "18/10/2010", datetime.date(2011, 3, 2), "-"] * 6
    FIRST.assign(Date=cells, Poured=np.arange(24) // 2 + 45000).to_excel(
        tmp_path / "a.xlsx", index=False
    )

    def load_dates(**options):
        return load_dataset(tmp_path / "a.xlsx", ReadOptions(**options)).dates

    for options in ({"ignore": "Poured"}, {"features": [*INGREDIENTS, "Age"]}):
        assert load_dates(**options).tolist()[:4] == ["40359", "18/10/2010", "2011-03-02", ""]
    assert load_dates(roles={"date": "poured"}).tolist()[:3] == ["45000", "45000", "45001"]
    assert load_dates(roles={"date": "none"}, ignore="Poured") is None
    joined = join(FIRST.assign(Date="2020-01-05"), to_wide_format(SECOND).assign(Cast="2021-02-03"))
    assert joined.dates.tolist() == ["2020-01-05"] * 24 + ["2021-02-03"] * 8


def test_curing_that_both_files_record_is_not_rejected(join):
    dataset = join(FIRST.assign(Curing="water"), SECOND.assign(Curing="steam"))
    assert set(dataset.inputs["Curing"]) == {"water", "steam"}


def test_category_input_separates_specimens(join):
    dataset = join(
        FIRST.assign(Test="cylinder"), SECOND.assign(Test="cube"), roles={"category": "Test"}
    )
    assert dataset.inputs["Test"].tolist() == ["cylinder"] * 24 + ["cube"] * 8


def test_date_order_is_resolved_for_each_file(join):
    def load_dates(date, **options):
        dataset = join(
            FIRST.assign(Date=["21/09/2025", "03/10/2025"] * 12),
            SECOND.assign(Date=date),
            **options,
        )
        return format_iso_dates(read_timeline(dataset).recorded_days)[[1, -1]].tolist()

    assert load_dates(["11/30/2025", "11/10/2025"] * 4) == ["2025-10-03", "2025-11-10"]
    with pytest.raises(InputError, match=r"'11/10/2025'.*data\.date_order=mdy"):
        load_dates("11/10/2025")
    assert load_dates("11/10/2025", date_order="mdy") == ["2025-10-03", "2025-11-10"]
