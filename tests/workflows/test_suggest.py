from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from labs import INGREDIENTS, make_lab_table
from trial_helpers import CANDIDATES, RANGES, get_model

from concrete_torch.errors import InputError

TRAIN_OVERRIDES = ["folds=2", "search.members=2", "search.detail=false", "report=false"]


def enter_results(path, ages_by_trial):
    """Enter simulated strengths in a batch sheet, at the listed ages of each trial."""
    workbook = openpyxl.load_workbook(path)
    sheet = workbook["Results"]
    headers = [cell.value.lower() for cell in sheet[4]]
    for row, ages in enumerate(ages_by_trial, 5):
        mix = dict(zip(headers, (cell.value for cell in sheet[row]), strict=True))
        strength = 27 * ((mix["cement"] + 0.7 * mix.get("slag", 0)) / mix["water"] - 0.5)
        for age in ages:
            column = headers.index(f"strength, {age} days (mpa)") + 1
            sheet.cell(row, column, round(strength * {7: 0.7, 28: 1}[age], 1))
    workbook.save(path)


def test_a_campaign_from_ranges_tracks_results_forecasts_and_pending_trials(run, capsys):
    RANGES.to_csv("ranges.csv", index=False)
    run("suggest", "ranges=ranges.csv", "count=8", "out=round0")
    enter_results("round0/batch_sheet.xlsx", [(7, 28)] * 8)
    run("train", "data.path=round0/batch_sheet.xlsx", "out=model0", *TRAIN_OVERRIDES)
    run("suggest", "run=model0", "strength=42", "count=4", "ranges=ranges.csv", "out=round1")
    enter_results("round1/batch_sheet.xlsx", [(), (7,), (7, 28), (7, 28)])
    paths = "data.path=[round0/batch_sheet.xlsx,round1/batch_sheet.xlsx]"
    run("train", paths, "out=model1", *TRAIN_OVERRIDES)
    capsys.readouterr()
    run("suggest", "run=model1", "strength=42", "count=3", "ranges=ranges.csv", "out=round2")
    assert "not suggested again: 1 of" in capsys.readouterr().out

    first, second = (pd.read_csv(f"round{k}/mixes.csv") for k in (1, 2))
    names, widths = RANGES["material"], (RANGES["max"] - RANGES["min"]).to_numpy()
    steps = np.abs(first[names].to_numpy()[:, None] - second[names].to_numpy()) / widths
    assert steps.max(2).min() >= 0.05 - 1e-6
    forecasts = pd.read_csv("round2/tables/forecasts.csv")
    assert forecasts["forecast"].tolist() == pytest.approx(first["predicted"] - first["allowance"])
    assert forecasts["measured"].isna().tolist() == [True, True, False, False]
    rounds = pd.read_csv("round2/tables/rounds.csv")
    assert rounds["tested"].tolist() == [8, 2]
    assert rounds.iloc[:, -1].is_monotonic_decreasing
    assert "experiments" in Path("round2/report.html").read_text("utf-8")

    # A batch sheet with results is never replaced.
    content = Path("round1/batch_sheet.xlsx").read_bytes()
    with pytest.raises(InputError):
        run("suggest", "run=model1", "strength=42", "out=round1", "overwrite=true")
    assert Path("round1/batch_sheet.xlsx").read_bytes() == content


def test_early_results_join_a_table_of_one_age_with_a_constant_ingredient(run):
    make_lab_table(12, ages=(28,)).assign(Water=170).to_csv("lab.csv", index=False)
    run("train", "data.path=lab.csv", "out=model0", *TRAIN_OVERRIDES)
    run("suggest", "run=model0", "strength=40", "count=2", "out=round1")
    trials = pd.read_csv("round1/mixes.csv")
    assert (trials["Water"] == 170).all()
    enter_results("round1/batch_sheet.xlsx", [(7,), (7,)])
    run("train", "data.path=[lab.csv,round1/batch_sheet.xlsx]", "out=model1", *TRAIN_OVERRIDES)
    with pytest.raises(InputError, match="no mix that is untested"):
        run("suggest", "run=model1", "strength=40", "candidates=round1/mixes.csv", "out=round2")


def test_a_model_file_selects_candidates_in_us_units(run, capsys):
    get_model().save("model.safetensors")
    CANDIDATES.assign(Name="=1+1").to_csv("our mixes (2026).csv", index=False)
    settings = ["strength=5800", "units=us", "count=3", "candidates=our mixes (2026).csv"]
    run("suggest", "run=model.safetensors", *settings, "out=round")
    assert "5800 psi" in capsys.readouterr().out
    trials = pd.read_csv("round/mixes.csv")
    assert len(trials.merge(CANDIDATES.round(6), on=INGREDIENTS[:1])) >= 3
    assert trials["required (psi)"].to_numpy() == pytest.approx(5800)
    assert not trials["Name"].str.startswith("=").any()
    assert openpyxl.load_workbook("round/batch_sheet.xlsx").sheetnames[-2:] == ["Mix 3", "Results"]
