import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from casting_logs import make_casting_log
from labs import STRENGTH, make_lab_table

from concrete_torch.errors import InputError


def read_metrics(run_directory):
    return json.loads(Path(run_directory, "metrics.json").read_text("utf-8"))


def test_changing_later_results_leaves_earlier_periods_unchanged(train):
    table = make_casting_log(60)
    table.to_csv("log.csv", index=False)
    train("data.path=log.csv", "split=time", "out=before")
    before = pd.read_csv("before/predictions.csv")
    scores = read_metrics("before")
    assert (scores["protocol"], len(before)) == ("forward", 60)
    assert scores["held_out"]["rmse"] == pytest.approx(
        before.eval("(predicted - measured) ** 2").mean() ** 0.5
    )
    # This includes the 28-day results of batches that were cast before the cut-off.
    cut_off = pd.Timestamp(scores["periods"][0]["from"])
    is_unavailable = table["Date"] + pd.to_timedelta(table["Age"], "D") >= cut_off
    assert (is_unavailable & (table["Date"] < cut_off)).any()
    assert scores["periods"][0]["trained_on"] == (~is_unavailable).sum()
    table.loc[is_unavailable, STRENGTH] *= 1.2
    table.to_csv("log.csv", index=False)
    train("data.path=log.csv", "split=time", "out=after")
    after, columns = pd.read_csv("after/predictions.csv"), ["row", "predicted", "lower", "upper"]
    is_first_period = before["fold"] == 0
    pd.testing.assert_frame_equal(
        after[is_first_period][columns], before[is_first_period][columns], check_exact=True
    )
    assert (after["predicted"] - before["predicted"])[~is_first_period].mean() > 0.5


@pytest.mark.parametrize("split", ["mix", "time"])
def test_injected_drop_is_detected_and_a_stationary_table_has_no_shift(train, split, capsys):
    make_casting_log().to_csv("steady.csv", index=False)
    train("data.path=steady.csv", f"split={split}", "out=steady")
    assert read_metrics("steady")["shifts"] == []
    assert "No shift in strength" in capsys.readouterr().out

    make_casting_log(drop_date="2024-09-01").to_csv("drop.csv", index=False)
    train("data.path=drop.csv", f"split={split}", "out=drop", f"report={split == 'time'}")
    (shift,) = read_metrics("drop")["shifts"]
    assert abs(pd.Timestamp(shift["date"]) - pd.Timestamp("2024-09-01")).days < 30
    assert shift["change"] == pytest.approx(-0.1, abs=0.03)
    assert "strength fell by about" in capsys.readouterr().out
    if split == "time":
        page = Path("drop/report.html").read_text("utf-8")
        assert all(text in page for text in (shift["date"], "CUSUM", "error_by_period"))


def test_unreadable_dates_are_an_error_only_with_split_time(train, capsys):
    make_lab_table(12).assign(Date=np.tile(["3/4/2020", "5/2/2020", "1/6/2020"], 12)).to_csv(
        "a.csv", index=False
    )
    with pytest.raises(InputError, match=r"split=time needs dates.*3/4/2020"):
        train("data.path=a.csv", "split=time")
    train("data.path=a.csv", "out=a")
    assert "shifts" not in read_metrics("a")
    assert "Errors are not followed over time" in capsys.readouterr().out
