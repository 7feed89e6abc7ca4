"""A unit is parsed, inferred from the values, or asked for."""

import numpy as np
import pytest
from labs import INGREDIENTS, STRENGTH, make_lab_table

from concrete_torch.data.columns import parse_header
from concrete_torch.data.features import Encoder
from concrete_torch.data.units import get_base_factor, get_conversion, get_unit_kind
from concrete_torch.errors import InputError

KG_TO_LB_PER_YARD = 1 / 0.5932764


@pytest.mark.parametrize(
    ("header", "kind", "factor"),
    [
        ("Cement (lb/ft³)", "content", 16.01846),
        ("Cement, lbs per cubic yard", "content", 0.5932764),
        ("Cement (t/m3)", "content", 1000),
        ("HRWR (oz/yd3)", "volume_content", 0.0386807),
        ("Water (gal/cy)", "volume_content", 4.951132),
        ("SP [litres/m3]", "volume_content", 1),
        ("WR (fl. oz/cwt)", "binder_dose", 6.519847e-4),
        ("SP (ml/100 kg cement)", "cement_dose", 1e-5),
        ("SP (% by wt. of cement)", "cement_share", 0.01),
        ("SP/B (%)", "binder_share", 0.01),
        ("Steel fibre (vol %)", "volume_share", 0.01),
        ("Alter (Monate)", "time", 30),
        ("Age (yr)", "time", 365),
        ("Fly ash (F)", None, 1),
        ("WR_HR", None, 1),
        ("F_D", None, 1),
        ("Na2O (l)", None, 1),
        ("Cost ($/kg)", None, 1),
        ("Age_h", "time", 1 / 24),
        ("SSA_m2_kg", "specific_surface", 1),
        ("NaOH (kg in 1m3 mix)", "content", 1),
    ],
)
def test_header_unit_has_the_right_factor(header, kind, factor):
    unit = parse_header(header).unit
    assert (get_unit_kind(unit), get_base_factor(unit)) == (kind, pytest.approx(factor, rel=1e-6))


def test_temperatures_convert_with_their_offset():
    factor, offset = get_conversion("°F", "°C", "Temp")
    assert np.array([32, 212]) * factor + offset == pytest.approx([0, 100])


def get_units(dataset):
    return [column.unit for column in dataset.schema.inputs]


@pytest.mark.parametrize(("cell", "days"), [("24h", 1), ("1 year", 365), ("3 Monate", 90)])
def test_unit_in_one_cell_applies_to_that_cell(read_table, cell, days):
    table = make_lab_table().astype({"Age": object})
    table.loc[0 if days < 7 else 2, "Age"] = cell
    assert set(read_table(table).inputs["Age"]) == {7, 28, 90, days}


def test_months_and_years_are_ages_in_a_header(read_table):
    table = make_lab_table(ages=(7, 90, 365))
    wide = table.pivot_table(STRENGTH, INGREDIENTS, "Age").reset_index()
    dataset = read_table(wide.rename(columns={7: "7 days", 90: "3 months", 365: "1 year"}))
    assert dataset.inputs["age"].tolist() == [7, 90, 365] * 30


@pytest.mark.parametrize(
    ("factor", "bulk", "dose"),
    [(1, "kg/m³", "kg/m³"), (KG_TO_LB_PER_YARD, "lb/yd³", "unknown"), (0.03, "unknown", "unknown")],
)
def test_the_sum_of_the_contents_shows_their_unit(read_table, factor, bulk, dose):
    table = make_lab_table()
    table[INGREDIENTS] = (table[INGREDIENTS] * factor).round(2)
    assert get_units(read_table(table)) == [bulk, bulk, bulk, dose, bulk, bulk, "days"]


def test_the_user_states_units_by_column_or_role(read_table):
    table = make_lab_table()
    table[INGREDIENTS] /= 16
    dataset = read_table(table, units={"contents": "lb/ft3", "superplasticizer": "oz/cwt"})
    assert get_units(dataset)[2:4] == ["lb/ft³", "oz/cwt"]
    with pytest.raises(InputError, match="'sacks' is not a known unit"):
        read_table(table, units={"Cement": "sacks"})


def test_headers_that_the_sum_contradicts_are_questioned(read_table):
    table = make_lab_table()
    table[INGREDIENTS] *= KG_TO_LB_PER_YARD
    table = table.rename(columns={name: f"{name} (kg/m3)" for name in INGREDIENTS})
    with pytest.raises(InputError, match=r"data\.units\.contents=lb/yd3"):
        read_table(table)
    assert get_units(read_table(table, units={"contents": "lb/yd3"}))[0] == "lb/yd³"


@pytest.mark.parametrize(("name", "ages"), [("Age (kk)", (1, 3, 6)), ("Age", (24, 168, 672))])
def test_an_age_that_does_not_look_like_days_is_asked_for(read_table, name, ages):
    table = make_lab_table(ages=ages).rename(columns={"Age": name})
    with pytest.raises(InputError, match=r"data\.units\.age="):
        read_table(table)
    assert get_units(read_table(table, units={"age": "months"}))[-1] == "months"


def test_ratios_are_of_masses_whatever_each_columns_unit(read_table):
    table = make_lab_table()
    mixed = table.assign(Cement=table["Cement"] * KG_TO_LB_PER_YARD).rename(
        columns={"Cement": "Cement (lb/yd3)", "Water": "Water (l/m3)", "Sand": "Sand (kg/m3)"}
    )
    expected, actual = (
        Encoder.fit_derived(d.values, d.schema)(d.values) for d in map(read_table, (table, mixed))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("name", "value"), [("Qz", 90), ("Qz (months)", 3)])
def test_one_age_under_an_unknown_name_is_still_the_models_age(read_table, name, value):
    table = make_lab_table(ages=(90,)).drop(columns="Age").assign(**{name: value})
    assert read_table(table).schema.target.days == 90
