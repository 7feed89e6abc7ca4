import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import (
    NAMES,
    add_mix_labels,
    assert_sheet_equals,
    format_csv,
    format_line,
    load_sheet,
    make_table,
)

from concrete_torch.errors import InputError


@given(
    order=st.permutations(["Mix", *NAMES]), separator=st.sampled_from(["", "\n", "\nSeries B\n"])
)
def test_lower_table_is_read_by_its_header(write_csv, order, separator):
    table = add_mix_labels(make_table())
    second = table[18:27][order].rename(columns=str.upper)
    text = format_csv(table[:18]) + separator + format_csv(second) + format_csv(table[27:])
    assert_sheet_equals(write_csv(text), table)


def test_lower_table_with_other_columns_or_units_is_rejected(write_csv):
    table = make_table()
    other = table[18:].rename(columns={NAMES[-1]: "Biegezug"})
    with pytest.raises(InputError, match=r"Row 21 starts a second table.*'Biegezug'"):
        load_sheet(write_csv(format_csv(table[:18]) + "\n" + format_csv(other)))
    with pytest.raises(InputError, match=r"Row 38 starts a second table.*'Batch'"):
        load_sheet(write_csv(format_csv(table) + "Batch,Slump,Air\n1,120,2\n2,90,3\n"))
    header = format_line(*NAMES) + format_line(*["lb/yd3"] * 5, "days", "MPa")
    with pytest.raises(InputError, match="gives 'Cement' in lb/yd3"):
        load_sheet(
            write_csv(format_csv(table[:18]) + header + format_csv(table[18:], header=False))
        )


def test_second_header_of_ages_is_not_data(write_csv):
    table = make_table()[["Cement", "Sand", "Water"]].set_axis(["Mix", "7 days", "28 days"], axis=1)
    sheet = load_sheet(
        write_csv(format_csv(table[:18]) + format_csv(table[18:].iloc[:, [0, 2, 1]]))
    )
    np.testing.assert_array_equal(sheet.parse_numbers("7 days"), table["7 days"])


@pytest.mark.parametrize(("column", "row"), [(7, 0), (9, 0), (9, 5)])
def test_side_table_is_rejected(tmp_path, column, row):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        make_table().to_excel(writer, index=False)
        make_table(1, 8).to_excel(writer, index=False, startcol=column, startrow=row)
    with pytest.raises(InputError, match=f"Row {row + 1}, column [HJ]: a second table"):
        load_sheet(tmp_path / "two.xlsx")


def test_price_list_beside_the_table_is_excluded(write_csv):
    prices = pd.DataFrame({"": "", "Material": ["Cement", "Sand"], "Price": [0.1, 0.02]})
    sheet = load_sheet(write_csv(format_csv(pd.concat([make_table(), prices], axis=1))))
    assert sheet.names == NAMES
    assert "Columns I-J" in sheet.diagnostics[0]
