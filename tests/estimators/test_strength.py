"""`StrengthRegressor`: accuracy, reproducibility, physical constraints and accepted inputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from labs import add_test_results, make_compositions
from sklearn.base import clone

from concrete_torch import StrengthRegressor, load
from concrete_torch.data.dataset import load_yeh
from concrete_torch.errors import InputError
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.fitting.cache import FitCache


@pytest.mark.parametrize("optimizer", ["ga", "ssa", "goa", "cmrsa"])
def test_held_out_error_and_interval_coverage(optimizer):
    yeh = load_yeh()
    is_test = yeh.mixes % 4 == 0
    X_test, y_test = yeh.inputs[is_test], yeh.strength[is_test]
    model = StrengthRegressor(optimizer).fit(yeh.inputs[~is_test], yeh.strength[~is_test])
    lower, upper = model.predict_interval(X_test)
    assert compute_rmse(y_test, model.predict(X_test)) < 6.6
    assert 0.82 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.98
    assert model.outside_data(X_test).mean() < 0.15


@pytest.mark.parametrize(
    ("model_fixture", "table_fixture"), [("fitted", "yeh"), ("blend", "small")]
)
def test_fit_is_independent_of_thread_count(request, model_fixture, table_fixture):
    model, table = request.getfixturevalue(model_fixture), request.getfixturevalue(table_fixture)
    thread_count, X = torch.get_num_threads(), table.iloc[:, :-1]
    torch.set_num_threads(1 if thread_count > 1 else 2)
    try:
        predicted = clone(model).fit(X, table.iloc[:, -1]).predict(X)
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_allclose(predicted, model.predict(X), rtol=1e-9)


def test_lm_refinement_improves_searched_networks(yeh):
    X, y = yeh.iloc[:, :-1], yeh.iloc[:, -1]
    unrefined_r2, refined_r2 = (
        StrengthRegressor(model="networks", refine=refine, detail=False).fit(X, y).score(X, y)
        for refine in (False, True)
    )
    assert unrefined_r2 < 0.85 < 0.9 < refined_r2


@pytest.mark.parametrize("model_fixture", ["fitted", "blend"])
def test_strength_is_nonnegative_and_nondecreasing_in_age(request, yeh, model_fixture):
    model, ages = request.getfixturevalue(model_fixture), np.append(0, np.geomspace(0.1, 2000, 40))
    input_max = yeh.iloc[:, :-1].max().to_numpy()
    compositions = np.random.default_rng(0).uniform(0, 1.5, (30, 8)) * input_max
    compositions[0] = 0
    grid = pd.DataFrame(compositions.repeat(len(ages), 0), columns=yeh.columns[:-1])
    grid["age"] = np.tile(ages, 30)
    predicted, (lower, upper) = model.predict(grid), model.predict_interval(grid)
    assert np.diff(predicted.reshape(30, -1)).min() > -1e-6
    assert ((lower >= 0) & (lower <= predicted) & (predicted <= upper)).all()


def test_calibration_counts_mixes_and_extrapolates_to_higher_levels(small):
    X, y = pd.concat([small.iloc[:50, :-1]] * 3), np.tile(small.iloc[:50, -1], 3)
    model = StrengthRegressor(detail=False, members=4).fit(X, y)
    assert model.model_.calibration.mix_count == 10
    levels = [0.01, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.999999]
    assert np.diff([model.predict_interval(X[:1], level)[1][0] for level in levels]).min() > 0


def test_interval_covers_new_batches_of_training_compositions():
    compositions = make_compositions(8, 3)
    training, test = (
        add_test_results(compositions.loc[indices], (28,), seed=indices[0])
        for indices in np.random.default_rng(0).integers(8, size=(2, 250))
    )
    model = StrengthRegressor(members=4, detail=False)
    model.fit(training.iloc[:, :-1], training.iloc[:, -1])
    lower, upper = model.predict_interval(test.iloc[:, :-1])
    assert test.iloc[:, -1].between(lower, upper).mean() > 0.85


def test_forecast_matches_saved_model(fitted, model_file, yeh):
    X = yeh.iloc[:5, :-1].assign(age=28)
    pd.testing.assert_frame_equal(fitted.forecast(X, 7, 24), load(model_file).forecast(X, 7, 24))


def test_columns_match_by_name_role_and_unit(fitted, yeh):
    X = yeh.iloc[:20, :-1]
    renamed = (
        X.iloc[:, ::-1]
        .assign(note="x")
        .rename(columns={"blast_furnace_slag": "GGBS", "age": "AGE (days)"})
    )
    renamed["Cement (lb/yd3)"] = renamed.pop("cement") / 0.5932764
    np.testing.assert_allclose(fitted.predict(renamed), fitted.predict(X))
    assert fitted.model_.predict(X.iloc[0].to_dict()) == pytest.approx(fitted.predict(X)[0])
    with pytest.raises(InputError, match="'water'"):
        fitted.predict(X.drop(columns="water"))


def test_fit_accepts_categories_and_missing_values(small):
    X = small.iloc[:, :-1].assign(curing=["wet", "Air"] * 60)
    y = small.iloc[:, -1] * np.where(X["curing"] == "wet", 1, 0.6)
    X.iloc[:3, 0] = np.nan
    model = StrengthRegressor().fit(X, y)
    assert model.score(X, y) > 0.9
    queries = X.iloc[[50, 50]].assign(curing=["AIR ", "steam"])
    assert model.outside_data(queries).tolist() == [False, True]


@pytest.mark.parametrize(
    ("search", "settings"),
    [("weights", {"refine": False}), ("architecture", {"epochs": 2}), ("formula", {"terms": 3})],
    ids=["weights", "architecture", "formula"],
)
def test_optimizer_params_and_timeout_reach_each_search(small, search, settings):
    X, y, cache = small.iloc[:, :-1], small.iloc[:, -1], FitCache()
    budget = {"population": 6, "iterations": 8, "members": 2}
    estimator = StrengthRegressor("ga", "networks", search, detail=False, **budget, **settings)

    def fit_convergence(**params):
        # The cache is shared, so its keys must distinguish the settings.
        fitted = clone(estimator).set_params(**params).fit(X, y, cache=cache)
        return fitted.convergence_.compute_best_errors()

    default = fit_convergence()
    assert not np.array_equal(fit_convergence(optimizer_params={"mutation_rate": 0.9}), default)
    assert len(fit_convergence(timeout=1e-9)) < len(default)


def test_model_file_records_optimizer_params_as_json(small, tmp_path):
    params = {"mutation_rate": np.float32(0.5)}
    estimator = StrengthRegressor("ga", refine=False, iterations=2, optimizer_params=params)
    estimator.fit(small.iloc[:, :-1], small.iloc[:, -1]).save(tmp_path / "model.safetensors")
    assert load(tmp_path).settings["optimizer_params"] == {"mutation_rate": 0.5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer_params": {"mutation": 0.1}}, "mutation"),
        ({"timeout": 0}, "timeout must be a positive"),
        ({"timeout": "1"}, "timeout must be a positive"),
        ({"optimizer": "exhaustive", "search": "architecture", "timeout": 1}, "no timeout"),
    ],
)
def test_invalid_optimizer_settings_are_rejected_before_fitting(settings, message):
    with pytest.raises(InputError, match=message):
        StrengthRegressor(**settings).resolve_budget()
