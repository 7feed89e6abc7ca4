import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import NAMES, format_csv, format_line, load_sheet, make_table

from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn, parse_cell


@given(hundredths=st.integers(-(10**9), 10**9), marks=st.sampled_from([",.", ".,", " ,", "'."]))
def test_number_with_thousands_separator_has_one_value(hundredths, marks):
    cell = parse_cell(f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert [value for value in cell[:2] if np.isfinite(value)] == [hundredths / 100]


def test_dashes_are_distinguished_from_other_missing_cells():
    column = CellColumn(pd.Series(["-", "", "n/a", "—", "-5", "x"], dtype=object))
    assert column.is_missing.tolist() == [True, True, True, True, False, False]
    assert column.is_dash.tolist() == [True, False, False, True, False, False]


def test_each_cell_keeps_its_unit(write_csv, load_csv):
    table = make_table().astype(object)
    table.loc[:3, "Age"] = ["24h", "7-day", "1 Year", "2 weeks"]
    header, body = format_csv(table).split("\n", 1)
    sheet = load_sheet(write_csv(f"{header}\n{format_line(*['kg/m3'] * 5, '(Days)', '')}{body}"))
    assert sheet.parse_numbers("Age")[:5].tolist() == [24, 7, 1, 2, 28]
    assert sheet.get_column("Age").units[:5].tolist() == ["h", "day", "year", "weeks", None]
    assert sheet.get_header("Age").unit_text == "(Days)"
    assert load_csv(format_csv(table)).inputs["Age"][:5].tolist() == [1, 7, 365, 14, 28]
    table.loc[5, "Age"] = "28 MPa"
    with pytest.raises(InputError, match="Row 7, column 'Age' is in mpa"):
        load_csv(format_csv(table))


@pytest.mark.parametrize(
    "error", ["#REF!", "#DIV/0!", "#N/A", "#¡VALOR!", "#BEZUG!", "#NV", "#ДЕЛ/0!", "Err:502"]
)
def test_rows_with_an_error_in_a_used_column_are_excluded(load_csv, error):
    table = make_table().astype(object).assign(Remarks=error)
    table.loc[[0, 9], "Fly ash"] = table.loc[4, NAMES[-1]] = error
    dataset = load_csv(format_csv(table))
    assert list(dataset.audit.excluded_rows.values()) == [[2, 11], [6]]
    assert len(dataset) == 33
    assert len(load_csv(format_csv(table), blank=[error])) == 35


def test_other_missing_markers_need_the_blank_setting(write_csv):
    table = make_table().astype(object)
    table.loc[3, "Water"], table.loc[4, "Sand"] = "not measured", -1.0
    path = write_csv(format_csv(table))
    with pytest.raises(InputError, match=r"data.blank=\[not measured\]"):
        load_sheet(path).parse_numbers("Water")
    sheet = load_sheet(path, blank=["Not measured", "-1"])
    for name, row_number in (("Water", 5), ("Sand", 6)):
        assert sheet.cells.index[np.isnan(sheet.parse_numbers(name))].tolist() == [row_number]


@pytest.mark.parametrize(
    ("row", "name", "text"), [(3, "water", "about 170"), (0, "cement", "tbc"), (3, "cement", "inf")]
)
def test_text_in_a_numeric_column_is_located(load_csv, yeh_sample, row, name, text):
    table = yeh_sample.astype(object)
    table.loc[row, name] = text
    with pytest.raises(InputError, match=f"Row {row + 2}, column '{name}': '{text}' is not a num"):
        load_csv(format_csv(table))


def test_ambiguous_decimal_mark_needs_the_setting(load_csv, yeh_sample):
    text = format_csv(yeh_sample.round().astype(int).assign(coarse_aggregate="1.040"), sep=";")
    with pytest.raises(InputError, match=r"'1\.040' may be a decimal or a number in the thousands"):
        load_csv(text)
    assert load_csv(text, decimal="comma").inputs["coarse_aggregate"].iloc[0] == 1040
