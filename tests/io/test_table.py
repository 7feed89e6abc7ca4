"""Headers, titles, footnotes and placeholders around a table."""

import numpy as np
import pytest
from table_files import (
    add_mix_labels,
    assert_dataset_equals,
    assert_sheet_equals,
    format_csv,
    insert_line,
    load_sheet,
    make_table,
)

from concrete_torch.errors import InputError

LAYOUTS = {
    "mixed scripts": lambda t: format_csv(
        t.rename(columns={"cement": "=1+1 <b> ${x} Résultat 水泥"})
    ),
    "a column named NA": lambda t: format_csv(t.rename(columns={"coarse_aggregate": "NA"})),
    "title rows": lambda t: "Lab results, 2026\nExported by,lab 3\n\n" + format_csv(t),
    "unit row": lambda t: insert_line(t, 1, "kg/m3," * 7 + "(days),MPa"),
    "group row": lambda t: insert_line(t, 0, "Binders,,,Liquids,,Aggregates,,,Result"),
    "empty rows": lambda t: insert_line(t, 5, ",,,,,,,,\n\n   ") + "\n\n",
    "empty columns": lambda t: "".join(f",{line},,\n" for line in format_csv(t).splitlines()),
    "repeated header": lambda t: insert_line(t, 9, ",".join(t.columns)),
    "footer": lambda t: format_csv(t) + "Mean,1,2,3,4,5,6,7,8\nSource: our lab\n",
    "units in cells": lambda t: format_csv(t.assign(age=t["age"].map("{} days".format))),
    "index column": lambda t: t.to_csv(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_same_dataset(load_csv, yeh_sample, layout):
    assert_dataset_equals(load_csv(LAYOUTS[layout](yeh_sample)), yeh_sample)


def test_table_without_header_gets_numbered_columns(write_csv, yeh):
    table = yeh.iloc[::40]
    sheet = load_sheet(write_csv(format_csv(table, header=False)))
    assert sheet.names == [f"column {number}" for number in range(1, 10)]
    np.testing.assert_array_equal(sheet.parse_numbers("column 9"), table.iloc[:, -1])


@pytest.mark.parametrize(
    "footnotes",
    [
        "\nNotes:\n1,Cured at 20 C\n2,Cubes 150 mm\n",
        "1,Curado a 20 C, sin aire\n2,Cubos\n",
        "Nr.,Anmerkung\n1,Wasserlagerung\n2,Würfel\n",
        "Water temperature,20\nChecked by,AB\n",
    ],
)
@pytest.mark.parametrize("has_labels", [False, True])
def test_footnotes_are_excluded_and_listed(write_csv, footnotes, has_labels):
    table = add_mix_labels(make_table()) if has_labels else make_table()
    sheet = assert_sheet_equals(write_csv(format_csv(table) + footnotes), table)
    assert sum(map(len, sheet.non_data_rows.values())) == len(footnotes.strip().split("\n"))


def test_formulas_filled_down_below_the_table_are_not_records(write_csv):
    table = make_table()
    assert_sheet_equals(write_csv(format_csv(table) + ",,,,,,#DIV/0!\n" * 200), table)


@pytest.mark.parametrize("placeholder", ["x", "NR", "k.A.", "无"])
def test_recurring_placeholder_is_missing_and_reported(write_csv, placeholder):
    cells, expected = make_table().astype(object), make_table().astype(float)
    cells.loc[[0, 1, 20], ["Cement", "Gravel", "Sand"]] = placeholder
    expected.loc[[0, 1, 20], ["Cement", "Gravel", "Sand"]] = np.nan
    sheet = assert_sheet_equals(write_csv(format_csv(cells)), expected)
    assert "is read as a blank in 9 cells" in sheet.diagnostics[0]


def test_title_and_an_empty_row_after_every_row(write_csv):
    table = make_table()
    text = "Results 10-10-23,,,,,,\n" + format_csv(table).replace("\n", "\n,,,,,,\n")
    assert_sheet_equals(write_csv(text), table)


@pytest.mark.parametrize("setting", ["decimal", "date_order"])
def test_invalid_setting_is_rejected(write_csv, setting):
    with pytest.raises(InputError, match=f"data.{setting} must be one of"):
        load_sheet(write_csv(format_csv(make_table())), **{setting: "other"})
