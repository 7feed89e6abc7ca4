import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from table_files import load_sheet, make_table, write_workbook

from concrete_torch.data.dates import (
    compute_age_from_dates,
    format_iso_dates,
    parse_dates,
    read_date_texts,
)
from concrete_torch.data.sheets import build_sheet
from concrete_torch.errors import InputError

FORMATS = [
    *["%Y-%m-%d", "%Y-%m-%d %H:%M:00", "%Y-%m-%dT08:00:00Z", "%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日"],
    *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%m-%Y 9:05", "%m/%d/%y 2:15 PM", "%d %m %Y"],
    *["%d-%b-%y", "%b %d, %Y", "%A, %dth of %B %Y", "%d%b%Y", "%y-%m-%d"],
]
CASTING_DATES = pd.Series(pd.date_range("2024-01-03", periods=12, freq="9D"))
AGES = pd.to_timedelta([7, 28, 29] * 4, "D")


def parse_to_iso(*cells, date_order=None):
    return format_iso_dates(parse_dates(pd.Series(cells, name="Cast"), date_order).days).tolist()


def format_serial(date):
    return str((date - datetime.date(1899, 12, 30)).days)


@pytest.mark.parametrize("date_format", FORMATS)
@given(days=st.lists(st.integers(0, 700), min_size=1, max_size=8))
def test_text_and_serial_dates_in_one_column(date_format, days):
    start = datetime.date(2019, 3, 25)
    dates = [start, datetime.date(2019, 4, 2), *(start + datetime.timedelta(d) for d in days)]
    cells = [date.strftime(date_format) for date in dates] + [
        format_serial(d) + ".5" for d in dates
    ]
    assert parse_to_iso(*cells) == [date.isoformat() for date in dates] * 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3/4/2020", "13/4/2020"], "2020-04-03"),
        (["3/4/2020", "4/13/2020"], "2020-03-04"),
        (["03.04.2020", "01.02.2020"], "2020-04-03"),
        (["24-01-03", "24-02-17", "24-03-28", "25-01-09"], "2024-01-03"),
        (["03-01-24", "17-02-24", "28-03-24", "09-01-25"], "2024-01-03"),
        (["99-12-03", "99-12-04", "00-01-05"], "1999-12-03"),
    ],
)
def test_column_proves_its_order(cells, expected):
    assert parse_to_iso(*cells)[0] == expected


@pytest.mark.parametrize(
    ("cells", "date_order", "expected"),
    [
        (["3/4/2020", "5/6/2020"], "mdy", "2020-03-04"),
        # That the rows are chronological in one order is no proof.
        (["5/1/2020", "9/1/2020", "2/2/2020", "6/2/2020"], "dmy", "2020-01-05"),
        (["24-01-22", "24-01-23"], "ymd", "2024-01-22"),
        (["3/4/2020", "13/4/2020", "4/13/2020"], "dmy", "2020-04-03"),
    ],
)
def test_unproven_order_needs_the_setting(cells, date_order, expected):
    with pytest.raises(InputError, match=f"'{cells[0]}'.*data.date_order={date_order}"):
        parse_to_iso(*cells)
    assert parse_to_iso(*cells, date_order=date_order)[0] == expected


@pytest.mark.parametrize("cells", [["2019", "2020"], ["10:30"], ["Mar-20"], [""]])
def test_column_without_full_dates_is_rejected(cells):
    with pytest.raises(InputError, match="does not hold dates"):
        parse_to_iso(*cells)


@pytest.mark.parametrize("year", ["2021", "21"])
def test_invalid_cells_have_no_date(year):
    valid = [f"{day}/6/{year}" for day in range(1, 29)]
    invalid = ["", "n/a", f"31/6/{year}", "16/12010", "23/6/021", "7", "1/1/9999"]
    assert parse_to_iso(*valid, *invalid)[27:] == ["2021-06-28"] + [""] * len(invalid)


def test_day_and_month_that_excel_swapped_are_restored():
    dates = [datetime.date(2019, 1, 2) + datetime.timedelta(5 * step) for step in range(60)]
    expected = [date.isoformat() for date in dates]

    def make_cells(store_date):
        return [
            format_serial(store_date(d)) if d.day <= 12 else d.strftime("%d/%m/%Y") for d in dates
        ]

    swapped = make_cells(lambda date: date.replace(month=date.day, day=date.month))
    assert parse_to_iso(*swapped) == expected
    order = np.random.default_rng(0).permutation(60)
    assert parse_to_iso(*np.array(swapped)[order]) == np.array(expected)[order].tolist()
    assert parse_to_iso(*make_cells(lambda date: date)) == expected


def test_unformatted_serial_dates_in_a_1904_workbook(tmp_path):
    def set_epoch(workbook):
        workbook.epoch = CALENDAR_MAC_1904

    serial = (datetime.date(2024, 3, 5) - datetime.date(1904, 1, 1)).days
    path = write_workbook(tmp_path / "a.xlsx", make_table().assign(Date=serial), set_epoch)
    assert set(read_date_texts(load_sheet(path), "Date")) == {"2024-03-05"}


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y"])
@pytest.mark.parametrize("names", [("Date cast", "Date tested"), ("Valettu", "Koestettu")])
def test_age_is_the_difference_of_two_dates(names, date_format):
    columns = {names[1]: CASTING_DATES + AGES, names[0]: CASTING_DATES}
    sheet = build_sheet(pd.DataFrame({n: d.dt.strftime(date_format) for n, d in columns.items()}))
    ages = compute_age_from_dates(sheet)
    assert (ages.days.tolist(), *ages[1:]) == (AGES.days.tolist(), *names)


def test_other_dates_give_no_age():
    delays = pd.to_timedelta(np.arange(12) * 3 + 33, "D")
    frame = pd.DataFrame({"Cast": CASTING_DATES, "Invoiced": CASTING_DATES + delays})
    assert compute_age_from_dates(build_sheet(frame)) is None
    ages = compute_age_from_dates(build_sheet(frame.assign(Broken=CASTING_DATES + AGES)))
    assert ages[1:] == ("Cast", "Broken")


def test_two_equally_plausible_test_dates_are_rejected():
    columns = {f"Test {age}": CASTING_DATES + pd.Timedelta(days=age) for age in (7, 28)}
    sheet = build_sheet(pd.DataFrame({"Cast": CASTING_DATES, **columns}))
    with pytest.raises(InputError, match="The age may run from"):
        compute_age_from_dates(sheet)
    assert set(compute_age_from_dates(sheet, ignored=["Test 7"]).days) == {28}
