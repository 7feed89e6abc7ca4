"""Roles that sums and quotients establish, in any language."""

import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table


def get_roles(dataset):
    return {column.name: column.role for column in dataset.schema.inputs}


@pytest.mark.parametrize("factor", [1, 1 / 0.5932764], ids=["kg", "lb"])
def test_aggregate_beside_sand_is_coarse_or_total_by_the_mass(read_table, factor):
    table = make_lab_table().rename(columns={"Coarse aggregate": "Aggregate"})
    table[table.columns[:6]] *= factor
    assert get_roles(read_table(table))["Aggregate"] == "coarse_aggregate"
    table["Aggregate"] += table["Sand"]
    assert get_roles(read_table(table))["Aggregate"] == "total_aggregate"


def test_unnamed_column_that_completes_the_mass_is_an_aggregate(read_table):
    table = make_lab_table().rename(columns={"Coarse aggregate": "Sepeli"})
    assert get_roles(read_table(table))["Sepeli"] == "aggregate"


def test_total_identifies_its_unnamed_parts(read_table):
    table = make_lab_table().rename(columns={"Cement": "Klinkkeri"})
    roles = get_roles(read_table(table.assign(Cement=table["Klinkkeri"] + table["Fly ash"])))
    assert (roles["Cement"], roles["Klinkkeri"]) == ("binder", "cement")


def test_quotient_of_contents_is_an_input(read_table):
    table = make_lab_table()
    table["Qz"] = (100 * table["Sand"] / (table["Sand"] + table["Coarse aggregate"])).round(1)
    assert "Qz" in read_table(table).schema.names


def test_percentages_that_sum_to_100_are_inputs_even_if_they_count_up(read_table):
    second, third = np.tile(np.arange(5, 20), 2), np.repeat([0, 6], 15)
    table = pd.DataFrame({"Qa": 100 - second - third, "Qb": second, "Qc": third})
    dataset = read_table(table.assign(**{"CS 28 days": 30 + second + third / 2}))
    assert dataset.schema.names == ["Qa", "Qb", "Qc"]


def test_spanish_table_with_citations_and_two_units(read_table):
    table = make_lab_table(ages=(28,)).drop(columns=["Fly ash", "SP", "Age"])
    names = ["cemento", "agua", "agregado_grueso", "agregado_fino"]
    table = table.assign(
        resistencia_kg_cm2=(table[STRENGTH] * 10.197).round(1),
        autor=np.repeat(list("ABC"), 10),
        anio=np.repeat([2009, 2012, 2020], 10),
        fuente_url=np.repeat([f"https://example.invalid/{index}" for index in range(3)], 10),
    )
    table.columns = [*(f"{name}_kg_m3" for name in names), "resistencia_mpa", *table.columns[5:]]
    dataset = read_table(table)
    assert list(get_roles(dataset).values()) == [
        *("cement", "water", "coarse_aggregate", "fine_aggregate")
    ]
    assert dataset.schema.target.name == "resistencia_mpa"
