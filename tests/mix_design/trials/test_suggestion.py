from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design_helpers import LAB_CARBON, LAB_GRAVITIES, compute_true_strength, get_slump_model
from labs import INGREDIENTS, STRENGTH
from scipy.spatial.distance import pdist
from trial_helpers import CANDIDATES, RANGES, TABLE, get_model

from concrete_torch import suggest_trials
from concrete_torch.errors import InputError

FIXTURES = Path(__file__).parents[2] / "fixtures"
TRAINING_ROWS = TABLE[TABLE["Age"] == 28]


def test_twelve_mixes_get_six_distinct_trials_that_satisfy_every_limit():
    limits = {"water_binder.max": 0.5, "Cement.min": 230}
    trials = suggest_trials(get_model(), [25, 40], [7, 28], limits=limits, step="20%")
    contents, training_contents = (
        trials[INGREDIENTS].to_numpy(),
        TRAINING_ROWS[INGREDIENTS].to_numpy(),
    )
    widths = np.ptp(training_contents, axis=0)
    assert len(trials) == 6
    assert pdist(contents[:, :4] / widths[:4], "chebyshev").min() >= 0.05 - 1e-9
    assert contents @ (1 / LAB_GRAVITIES) / 1000 + 0.02 == pytest.approx(1, abs=1e-3)
    steps = np.abs(contents[:, None] - training_contents)[..., :4] / widths[:4]
    assert steps.max(2).min(1).max() <= 0.2 + 1e-6
    assert (trials["Water"] / (trials["Cement"] + trials["Fly ash"]) <= 0.5).all()
    assert (trials["Cement"] >= 230).all()
    best = (training_contents[TRAINING_ROWS[STRENGTH] >= 40] @ LAB_CARBON).min()
    assert trials["carbon_saving"].to_numpy() == pytest.approx(
        best - contents @ LAB_CARBON, abs=0.01
    )
    assert trials["carbon"].max() < best
    assert compute_true_strength(trials).between(trials["lower"], trials["upper"]).all()
    assert 0 < trials.attrs["expected_saving"] < trials["carbon_saving"].max()
    assert trials["predicted"].to_numpy() == pytest.approx(get_model().predict(trials))
    assert {"predicted_7", "required_7", "probability", "purpose"} <= set(trials)


def test_an_unreachable_target_gets_the_strongest_trials():
    trials = suggest_trials(get_model(), 150, count=2)
    assert (trials["purpose"] == "reach the target").all()
    assert (trials["probability"] < 0.02).all()
    assert compute_true_strength(trials).min() > TRAINING_ROWS[STRENGTH].quantile(0.8)
    assert trials.attrs["expected_saving"] is None


def test_a_trial_with_less_water_has_more_water_reducer():
    def compute_demand(mixes):
        return mixes["Water"] + 2000 * mixes["SP"] / (mixes["Cement"] + mixes["Fly ash"])

    trials = suggest_trials(get_model(), 40, count=2)
    assert compute_demand(trials).min() >= compute_demand(TABLE).quantile(0.05) - 4.51


def test_the_default_step_grows_to_meet_a_limit_but_an_explicit_one_does_not():
    minimum = TABLE["Fly ash"].max() * 1.45
    settings = {"count": 1, "limits": {"Fly ash.min": minimum}}
    trials = suggest_trials(get_model(), 40, **settings)
    assert trials["Fly ash"].min() >= minimum
    assert any("60%" in line for line in trials.attrs["summary"])
    with pytest.raises(InputError, match="cannot be met"):
        suggest_trials(get_model(), 40, step=0.3, **settings)


def test_exposure_and_other_properties_apply():
    settings = {"properties": {"slump": get_slump_model()}, "limits": {"slump.min": 130}}
    trials = suggest_trials(get_model(), 35, count=2, exposure="F2", **settings)
    assert (trials["slump"] >= 130).all()
    assert (trials["water_binder"] <= 0.45).all()
    assert trials["air"].to_numpy() == pytest.approx(0.06)


@pytest.mark.parametrize(("version", "fixed"), [(1, {"curing": "wet"}), (2, {})])
def test_model_files_of_earlier_formats_get_trials(version, fixed):
    trials = suggest_trials(FIXTURES / f"format{version}.safetensors", 40, count=2, fixed=fixed)
    assert len(trials) == 2
    assert trials["probability"].between(0, 1).all()


def test_candidates_keep_their_cells_and_index_and_are_reproducible():
    candidates = CANDIDATES.assign(name=[f"=M{index}" for index in CANDIDATES.index])
    trials = suggest_trials(get_model(), 40, count=5, candidates=candidates)
    assert trials.index.nunique() == 5
    pd.testing.assert_frame_equal(trials[candidates.columns], candidates.loc[trials.index])
    assert trials.equals(suggest_trials(get_model(), 40, count=5, candidates=candidates))
    successes = trials[compute_true_strength(trials) >= 40]
    assert successes["carbon_saving"].max() > 0


def test_tested_pending_repeated_and_inadmissible_candidates_are_not_selected():
    rows = pd.concat([TRAINING_ROWS[INGREDIENTS], CANDIDATES, CANDIDATES], ignore_index=True)
    limit = CANDIDATES["Water"].median()
    trials = suggest_trials(
        get_model(),
        40,
        count=50,
        candidates=rows,
        pending=CANDIDATES[:30],
        limits={"Water.max": limit},
    )
    assert sorted(trials.index) == [k for k in range(42, 72) if rows.loc[k, "Water"] <= limit]


def test_a_candidates_new_ingredient_counts_in_its_carbon_and_widens_its_interval():
    rows = CANDIDATES.iloc[[0, 0]].assign(Slag=[0.0, 150.0])
    trials = suggest_trials(get_model(), 40, count=2, candidates=rows).sort_values("Slag")
    assert trials["carbon"].diff().iloc[1] == pytest.approx(150 * 0.095)
    assert (trials["upper"] - trials["lower"]).diff().iloc[1] > 0


def test_another_round_is_unlikely_to_pay_if_no_candidate_can_save():
    rows = CANDIDATES.assign(Cement=CANDIDATES["Cement"] + 200)
    trials = suggest_trials(get_model(), 30, count=2, candidates=rows)
    assert (trials["purpose"] == "more data only").all()
    assert any("unlikely to pay" in line for line in trials.attrs["summary"])


def test_a_first_round_covers_the_ranges_within_the_limits():
    ranges = pd.concat([RANGES, pd.DataFrame([["water_binder", 0.3, 0.6]], columns=RANGES.columns)])
    trials = suggest_trials(ranges=ranges, count=12, limits={"slag_share.max": 0.4})
    contents = trials[RANGES["material"]].to_numpy()
    points = (contents - RANGES["min"].to_numpy()) / (RANGES["max"] - RANGES["min"]).to_numpy()
    assert points.min() >= 0
    assert points.max() <= 1
    assert np.ptp(points, axis=0).min() > 0.7
    assert pdist(points).min() > 0.4
    assert contents @ (1 / np.array([3150, 2900, 1000, 2680, 2640])) == pytest.approx(
        0.98, abs=1e-3
    )
    assert trials["water_binder"].between(0.3, 0.6).all()
    assert (trials["replacement_share"] <= 0.4).all()
    assert trials["probability"].isna().all()


def test_a_first_round_meets_a_narrow_limit():
    trials = suggest_trials(ranges=RANGES, limits={"water_binder": (0.45, 0.45)})
    assert len(trials.drop_duplicates()) == 6
    assert trials["water_binder"].between(0.448, 0.45).all()


def test_a_first_round_from_candidates_needs_no_model():
    trials = suggest_trials(candidates=CANDIDATES, count=8)
    pd.testing.assert_frame_equal(trials[INGREDIENTS], CANDIDATES.loc[trials.index])
    assert trials.index.nunique() == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strength": None}, "needs strength="),
        ({"count": 0}, "count"),
        ({"count": 2.5}, "whole number"),
        ({"cuont": 2}, "count"),
        ({"step": -1}, "step must be"),
        ({"age": 90}, "outside the tested ages"),
        ({"candidates": CANDIDATES, "ranges": RANGES}, "either candidates or ranges"),
        ({"candidates": CANDIDATES.drop(columns="Water")}, "row 100 has no 'Water'"),
        ({"candidates": CANDIDATES.assign(Water=-1)}, "row 100"),
        ({"candidates": TRAINING_ROWS[INGREDIENTS]}, "no mix that is untested"),
        ({"candidates": CANDIDATES, "objective": "cost"}, "price"),
        ({"pending": CANDIDATES[["Water"]]}, "lacks 'Cement'"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        suggest_trials(get_model(), **{"strength": 40, **settings})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "ranges=FILE"),
        ({"ranges": RANGES.drop(columns="max")}, "material, min and max"),
        ({"ranges": RANGES.assign(min=500)}, "min <= max"),
        ({"ranges": pd.concat([RANGES, RANGES])}, "twice"),
        ({"ranges": RANGES[RANGES["material"] != "water"]}, "ranges needs.*water"),
        ({"ranges": RANGES, "limits": {"water_binder.max": 0.2}}, "water_binder"),
    ],
)
def test_invalid_ranges_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        suggest_trials(**settings)
