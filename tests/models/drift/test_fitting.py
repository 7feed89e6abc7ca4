"""Fits to a simulated log of 120 batches, whose last 30 are 15% weaker."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from concrete_torch import StrengthRegressor, load
from concrete_torch.data.dataset import load_dataset
from concrete_torch.errors import InputError
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry, evaluate_models
from concrete_torch.evaluation.splits import build_cross_validation_protocol
from concrete_torch.models.drift import RowTimes
from concrete_torch.models.drift.times import read_row_times
from concrete_torch.workflows.export import export
from concrete_torch.workflows.settings import ExportSettings

INPUTS = ["cement", "water", "coarse aggregate", "sand", "age"]
FALL, FIRST_WEAK_ROW = 0.15, 180


def compute_strength(rows):
    return 130 / 14 ** (rows["water"] / rows["cement"]) * np.where(rows["age"] == 7, 0.7, 1)


def simulate_log(fall=FALL, seed=0):
    random = np.random.default_rng(seed)
    contents = random.uniform([280, 160, 1000, 700], [450, 195, 1100, 820], (120, 4)).round()
    batches = pd.DataFrame(contents, columns=INPUTS[:-1])
    batches["date"] = pd.date_range("2025-01-01", periods=120, freq="3D")
    rows = batches.merge(pd.Series([7, 28], name="age"), how="cross")
    factors = random.normal(1, 0.03, len(rows)) * (1 - fall * (rows.index >= FIRST_WEAK_ROW))
    return rows.assign(strength=(compute_strength(rows) * factors).round(2))


def create_estimator(**settings):
    return StrengthRegressor(detail=False, iterations=3, members=4, prior="none", **settings)


def fit_log(log, **settings):
    return create_estimator(**settings).fit(log[INPUTS], log["strength"], dates=log["date"])


def compute_level(model, rows):
    return (model.predict(rows[INPUTS]) / compute_strength(rows)).mean()


@pytest.fixture(scope="module")
def log():
    return simulate_log()


@pytest.fixture(scope="module")
def estimator(log):
    return fit_log(log)


def test_predicts_and_covers_later_batches(estimator):
    later = simulate_log(0, seed=1)
    assert compute_level(estimator, later) == pytest.approx(1 - FALL, abs=0.02)
    measured = later["strength"] * (1 - FALL)
    assert 0.88 < measured.between(*estimator.predict_interval(later[INPUTS])).mean() < 0.995
    assert "2025-12-24" in estimator.model_.level_description


def test_drift_false_pools_all_periods(log):
    pooled = fit_log(log, drift=False)
    assert pooled.model_.level_description is None
    assert compute_level(pooled, log) > 0.93


def test_log_without_drift_predicts_exactly_as_without_dates():
    log = simulate_log(0)
    undated = create_estimator().fit(log[INPUTS], log["strength"])
    np.testing.assert_array_equal(
        fit_log(log).predict_interval(log[INPUTS]), undated.predict_interval(log[INPUTS])
    )


def test_model_file_has_the_history_and_the_measured_results(estimator, log, tmp_path):
    estimator.save(tmp_path / "model.safetensors")
    model = load(tmp_path)
    assert model.level_history.offsets == estimator.model_.level_history.offsets
    np.testing.assert_array_equal(
        model.predict_interval(log[INPUTS]), estimator.predict_interval(log[INPUTS])
    )
    assert model.nearest_mixes(log[INPUTS][:1], 1)["measured"][0] == log["strength"][0]


def test_export_predicts_for_the_latest_materials_and_says_so(log, tmp_path):
    estimator = fit_log(log, model="networks")  # needs no distillation
    estimator.save(tmp_path / "model.safetensors")
    module = runpy.run_path(str(export(ExportSettings(str(tmp_path), str(tmp_path / "m.py")))))
    predicted = [module["predict"](mix) for mix in log[INPUTS].to_dict("records")]
    assert (predicted / compute_strength(log)).mean() == pytest.approx(1 - FALL, abs=0.02)
    assert estimator.model_.level_description in module["NOTE"]


def test_past_rows_are_predicted_at_the_level_of_their_period(estimator, log):
    predicted, bounds = estimator.predict_at_times(log[INPUTS], RowTimes.from_dates(log["date"]))
    ratios = predicted / compute_strength(log)
    assert ratios[:FIRST_WEAK_ROW].mean() == pytest.approx(1, abs=0.02)
    assert ratios[FIRST_WEAK_ROW:].mean() == pytest.approx(1 - FALL, abs=0.02)
    latest_bounds = estimator.predict_interval(log[INPUTS])
    assert np.diff(bounds, axis=0)[0, -1] < np.diff(latest_bounds, axis=0)[0, -1]


def test_negative_target_has_an_additive_level_and_undated_rows_are_used(log):
    results = compute_strength(log) - 40 - 5 * (log.index >= FIRST_WEAK_ROW)
    results += np.random.default_rng(0).normal(0, 1, len(log))
    dates = log["date"].where(log.index % 20 > 0)
    X = log[INPUTS].set_axis(list("abcde"), axis=1)
    model = create_estimator().fit(X, results.rename("y"), dates=dates)
    assert not model.model_.level_history.is_relative
    assert (model.predict(X) - compute_strength(log)).mean() == pytest.approx(-45, abs=0.7)


def test_later_file_without_dates_has_its_level(log, tmp_path):
    paths = [tmp_path / "old.csv", tmp_path / "new.csv"]
    log[:FIRST_WEAK_ROW].drop(columns="date").to_csv(paths[0], index=False)
    log[FIRST_WEAK_ROW:].drop(columns="date").to_csv(paths[1], index=False)
    assert read_row_times(load_dataset(paths[0])) is None
    dataset = load_dataset(paths)
    model = create_estimator().fit(dataset.inputs, dataset.strength, dates=read_row_times(dataset))
    assert compute_level(model, log) == pytest.approx(1 - FALL, abs=0.02)
    assert "last training file" in model.model_.level_description


def test_last_file_without_dates_follows_a_dated_file(log, tmp_path):
    paths = [tmp_path / "old.csv", tmp_path / "new.csv"]
    log[:FIRST_WEAK_ROW].to_csv(paths[0], index=False)
    log[FIRST_WEAK_ROW:].drop(columns="date").to_csv(paths[1], index=False)
    days = read_row_times(load_dataset(paths)).values
    assert (days[FIRST_WEAK_ROW:] == days[:FIRST_WEAK_ROW].max() + 1).all()


@pytest.mark.parametrize("split_name", ["mix", "time"])
def test_held_out_results_do_not_inform_the_level(log, tmp_path, split_name):
    log.to_csv(tmp_path / "log.csv", index=False)
    dataset = load_dataset(tmp_path / "log.csv")
    protocol = build_cross_validation_protocol(dataset, split_name, 4, 0)
    split = [split for split in protocol.splits if not split.is_reported][-1]
    entry = ModelEntry("model", "model", create_estimator())
    plan = EvaluationPlan(replace(protocol, splits=[split]), [entry])
    altered = replace(dataset, strength=dataset.strength * np.where(split.train_mask, 1, 0.5))
    original, changed = (
        evaluate_models(rows, [plan])[0].model_results[0].predicted[split.test_mask]
        for rows in (dataset, altered)
    )
    np.testing.assert_array_equal(original, changed)
    assert (original / dataset.strength[split.test_mask]).std() < 0.05
    assert (original / dataset.strength[split.test_mask]).mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("dates", "message"),
    [([1.0] * 240, "the number 1"), (["3/4/2026"] * 240, "3/4/2026"), (["2026-03-04"], "240 rows")],
)
def test_invalid_dates_raise_input_error(log, dates, message):
    with pytest.raises(InputError, match=message):
        create_estimator().fit(log[INPUTS], log["strength"], dates=dates)
