"""Whether a missing cell means "none" or "not recorded"."""

import numpy as np
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch.data.features import compute_fill_values
from concrete_torch.errors import InputError


@pytest.fixture
def recycled_table():
    """Odd rows have recycled aggregate in place of the natural one."""
    table = make_lab_table(40, (28,))
    table["RCA"] = table["Coarse aggregate"] * (table.index % 2)
    table["Coarse aggregate"] -= table["RCA"]
    return table.astype({"RCA": object})


@pytest.mark.parametrize("cell", ["-", "", "n/a"])
def test_mass_balance_shows_a_missing_cell_to_be_zero(read_table, recycled_table, cell):
    expected = read_table(recycled_table).digest
    recycled_table.loc[4::4, "RCA"] = cell
    assert read_table(recycled_table).digest == expected


@pytest.mark.parametrize("cell", ["-", ""])
def test_mass_balance_shows_a_missing_cell_to_be_unrecorded(read_table, recycled_table, cell):
    recycled_table.loc[[3, 7, 11], "RCA"] = cell
    assert read_table(recycled_table).inputs["RCA"].isna().sum() == 3


def test_total_shows_a_missing_binder_to_be_zero(read_table):
    table = make_lab_table(40, (28,)).assign(Binder=lambda t: t["Cement"] + t["Fly ash"])
    expected = read_table(table).digest
    table.loc[table.index[table["Fly ash"] == 0][1:], "Fly ash"] = np.nan
    assert read_table(table).digest == expected


@pytest.mark.parametrize(("cell", "expected"), [("-", 0), ("", np.nan)])
def test_only_a_dash_is_zero_in_a_dose_that_has_zeros(read_table, cell, expected):
    table = make_lab_table(ages=(28,)).astype({"SP": object})
    table.loc[[0, 5], "SP"] = 0, cell
    np.testing.assert_equal(read_table(table).inputs["SP"].iloc[5], expected)


def test_content_written_once_is_refused_before_any_question(read_table):
    table = make_lab_table().assign(Qz=lambda t: t[STRENGTH] ** 0.5)
    table.loc[table["Age"] > 7, "SP"] = np.nan
    with pytest.raises(InputError, match="leave 'SP' blank under the same mix's amount"):
        read_table(table)


def test_setting_overrides_the_evidence(read_table, recycled_table):
    recycled_table.loc[[3, 7, 11], "RCA"] = ""
    assert not read_table(recycled_table, missing={"rca": "zero"}).inputs["RCA"].isna().any()
    recycled_table.loc[::2, "RCA"] = ""
    dataset = read_table(recycled_table, missing={"recycled_aggregate": "median"})
    assert compute_fill_values(dataset.values, dataset.schema)[-1] > 900
    with pytest.raises(InputError, match=r"data\.missing\.RCA must be one of zero, median"):
        read_table(recycled_table, missing={"RCA": "mean"})


def test_zero_setting_also_applies_to_new_rows(read_table):
    table = make_lab_table().assign(Molarity=lambda t: (8 + t.index % 4).where(t[STRENGTH] > 30))
    dataset = read_table(table, missing={"Molarity": "zero"})
    assert compute_fill_values(dataset.values, dataset.schema)[-1] == 0
