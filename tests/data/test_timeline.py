import pandas as pd
import pytest
from labs import make_lab_table

from concrete_torch.data.dates import format_iso_dates
from concrete_torch.data.timeline import read_timeline
from concrete_torch.errors import InputError


@pytest.mark.parametrize("is_test_date", [False, True])
def test_result_is_available_at_its_age_whichever_date_is_recorded(read_table, is_test_date):
    table = make_lab_table(12)
    casting_dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index // 3 * 5, "D")
    dates = casting_dates + pd.to_timedelta(table["Age"] * is_test_date, "D")
    cells = dates.dt.strftime("%d/%m/%Y")
    cells[4], cells[9], cells[20] = "", "soon 3", "14/6/2012"
    timeline = read_timeline(read_table(table.assign(Date=cells)))
    has_date = timeline.has_date
    expected = casting_dates[has_date].strftime("%Y-%m-%d").tolist()
    assert format_iso_dates(timeline.casting_days[has_date]).tolist() == expected
    ages = timeline.result_days - timeline.casting_days
    assert ages[has_date].tolist() == table["Age"][has_date].tolist()
    assert "blank in row 6." in timeline.diagnostics[-2]
    assert "rows 11, 22 (such as 'soon 3')" in timeline.diagnostics[-1]
    with pytest.raises(InputError, match="fill the cells down"):
        read_timeline(read_table(table.assign(Date=cells.where(table["Age"] == 7, ""))))
