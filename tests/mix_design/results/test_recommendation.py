"""The recommendation that opens a design."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest
from design_helpers import (
    LAB_CARBON,
    SHORT_BUDGET_OVERRIDES,
    SMALL_TABLE,
    build_problem,
    fit_table,
    get_small_model,
    propose_with_short_budget,
)
from labs import INGREDIENTS, STRENGTH

from concrete_torch.mix_design import CurrentMix
from concrete_torch.mix_design.results import Design, build_recommendation
from concrete_torch.mix_design.search import Step


def test_the_console_and_the_report_open_with_the_recommendation(run, capsys):
    table = SMALL_TABLE.copy()
    lean_rows = table["Cement"] == table["Cement"].min()
    table.loc[lean_rows, STRENGTH] = [30, 39]
    table.loc[lean_rows, ["Cement", "SP"]] = [200, 1]
    fit_table(table).save("model.safetensors")
    run(
        "design",
        *SHORT_BUDGET_OVERRIDES,
        "run=model.safetensors",
        "strength=30",
        "limits.cement.max=400",
        "out=a",
    )
    mix, lean = pd.read_csv("a/mixes.csv").iloc[0], table[lean_rows].iloc[0]
    opening = capsys.readouterr().out.split("\n\n")[0]
    assert opening.startswith(f"Try mix 1 first: Cement {mix['Cement']:g}, ")
    assert f"lowest carbon of the mixes found that qualify, {mix['carbon']:.1f}" in opening
    is_active = mix["predicted"] - mix["allowance"] < 1.01 * 38.3
    assert ("Active constraints on mix 1: the required mean of 38.3 MPa" in opening) == is_active
    assert "cement at most 400" not in opening
    assert f"A tested mix is better: Cement {lean['Cement']:g}, " in opening
    assert f"measured 39.0 MPa at 28 days, at {lean[INGREDIENTS] @ LAB_CARBON:.1f}" in opening
    section = Path("a/report.html").read_text("utf-8").split("<section")[1]
    paragraphs = html.unescape(" ".join(re.findall("<p>(.*)</p>", section)))
    assert paragraphs == opening.replace("\n", " ")


def test_recommendation_names_only_active_limits():
    model = get_small_model()
    limits = {"cement.min": 380, "water.max": 250}
    mixes = propose_with_short_budget(model, 25, limits=limits, proposals=1, widen="all")
    active = mixes.attrs["recommendation"][2]
    assert mixes["Cement"][0] == pytest.approx(380, rel=0.01)
    assert ("cement at least 380" in active, "water at most" in active) == (True, False)


def test_smallest_step_from_the_current_mix_is_recommended():
    model = get_small_model()
    today = SMALL_TABLE.loc[SMALL_TABLE["Cement"].idxmax(), INGREDIENTS]
    mixes = propose_with_short_budget(model, 28, today=today)
    index = mixes["step"].tolist().index("cautious")
    assert mixes.attrs["recommendation"][0].startswith(f"Try mix {index + 1} first")
    values = mixes[model.schema.names].to_numpy()
    for strength, expected in ((28, "Keep today's mix"), (60, "Try mix 1 first")):
        problem = build_problem(model, strength)
        design = Design(problem, values[-1:], CurrentMix(values[:1]), (Step.OPTIMUM,))
        assert build_recommendation(design).action.startswith(expected)
