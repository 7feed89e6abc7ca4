import json
from pathlib import Path

import pandas as pd
import pytest

from concrete_torch.metrics import compute_rmse


def test_summary_has_the_rmse_its_interval_and_the_worst_rows(train, small, capsys):
    train("out=a", "report=true")
    saved = json.loads(Path("a/metrics.json").read_text())["held_out"]
    assert saved["rmse_lower"] < saved["rmse"] < saved["rmse_upper"]
    interval = f"{saved['rmse_lower']:#.3g} to {saved['rmse_upper']:#.3g} MPa"
    assert interval in capsys.readouterr().out
    summary_html = Path("a/report.html").read_text("utf-8").split("<h2>")[1]
    assert all(
        text in summary_html for text in (interval, "error_by_range", "error_by_age", "misses")
    )

    rows = pd.read_csv("a/predictions.csv").assign(age=small["age"])
    misses = pd.read_csv("a/tables/worst_misses.csv")
    worst = (rows["predicted"] - small["compressive_strength"]).abs().nlargest(10).index
    assert misses["Spreadsheet row"].tolist() == (worst + 2).tolist()
    assert misses["Measured (MPa)"].tolist() == small["compressive_strength"][worst].tolist()
    by_age = pd.read_csv("a/tables/error_by_age.csv", index_col=0, dtype={0: str}).loc["28"]
    rows_at_28_days = rows.query("age == 28")
    assert by_age["RMSE (MPa)"] == pytest.approx(
        compute_rmse(rows_at_28_days["measured"], rows_at_28_days["predicted"])
    )
    coverage = rows_at_28_days.eval("lower <= measured <= upper").mean()
    assert by_age["Inside the 90% interval (%)"] == round(100 * coverage)
    assert pd.read_csv("a/tables/error_by_range.csv")["Results"].sum() == len(rows)

    network_weight = pd.read_csv(next(Path("a/tables").glob("*_parts.csv")))["weight"][0]
    assert f"a weight of {network_weight:.2f}" in summary_html
    assert "refine=false" in summary_html
