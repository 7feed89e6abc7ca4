"""Forecasts from an early result and `chance_below`, in Python and through `predict`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labs import STRENGTH, add_test_results, make_compositions, make_lab_table
from paths import FIXTURES

from concrete_torch import StrengthRegressor, load
from concrete_torch.errors import InputError
from concrete_torch.metrics import compute_rmse

MPA_PER_PSI = 0.006894757


def fit_model(table):
    estimator = StrengthRegressor(model="networks", members=4, detail=False)
    return estimator.fit(table.iloc[:, :-1], table.iloc[:, -1]).model_


def split_by_age(table):
    """Split a table that alternates two ages into the later inputs, and the results at each age."""
    results = table[STRENGTH].to_numpy()
    return table.iloc[1::2, :-1], results[::2], results[1::2]


def compute_coverage(forecast, measured):
    return np.mean((forecast["lower"] <= measured) & (measured <= forecast["upper"]))


def format_mix_arguments(mix):
    return [f"mix.{name}={value}" for name, value in mix.items()]


@pytest.fixture(scope="module")
def model():
    return fit_model(make_lab_table(100))


@pytest.fixture(scope="module")
def batches():
    return split_by_age(make_lab_table(500, ages=(7, 28), seed=1))


@pytest.fixture
def run_predict(run, model):
    model.save("model")
    return lambda *arguments: run("predict", "run=model", *arguments)


def test_early_result_reduces_error_and_interval_width(model, batches):
    X, early, later = batches
    forecast, baseline = model.forecast(X, 7, early), model.forecast(X)
    assert list(forecast.index) == list(X.index)
    np.testing.assert_array_equal(baseline[["lower", "upper"]].T, model.predict_interval(X))
    # The simulated batches vary by 7%, and each test by a further 3%.
    baseline_rmse = compute_rmse(later, baseline["predicted"])
    assert compute_rmse(later, forecast["predicted"]) < 0.65 * baseline_rmse
    baseline_width = (baseline["upper"] - baseline["lower"]).mean()
    assert (forecast["upper"] - forecast["lower"]).mean() < 0.7 * baseline_width
    assert 0.85 <= compute_coverage(forecast, later) <= 0.96


@pytest.mark.parametrize("has_early_result", [True, False])
def test_probability_is_calibrated_and_consistent_with_interval(model, batches, has_early_result):
    X, early, later = batches
    early_arguments = (7, early) if has_early_result else (None, None)
    # A calibrated CDF, evaluated at the measured results, is uniformly distributed.
    forecast = model.forecast(X, *early_arguments, specified=later)
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    assert forecast["chance_below"].quantile(levels).tolist() == pytest.approx(levels, abs=0.1)
    for column, expected in (("lower", 0.05), ("predicted", 0.5), ("upper", 0.95)):
        at_bound = model.forecast(X, *early_arguments, specified=forecast[column])
        np.testing.assert_allclose(at_bound["chance_below"], expected)


def test_repeated_compositions_are_forecast_per_batch():
    compositions = make_compositions(6).loc[np.random.default_rng(0).integers(0, 6, 500)]
    log = add_test_results(compositions, (7, 28))
    # A third of the later results are missing, as in an active production log.
    model = fit_model(log[:500].drop(range(1, 500, 6)))
    X, early, later = split_by_age(log[500:])
    forecast = model.forecast(X, 7, early)
    assert compute_rmse(later, forecast["predicted"]) < 0.65 * compute_rmse(later, model.predict(X))
    assert compute_coverage(forecast, later) > 0.85


@given(early_age=st.floats(6, 80), early=st.floats(5, 60))
def test_forecast_is_monotone_in_age_and_independent_of_other_rows(
    model, batches, early_age, early
):
    X = batches[0].iloc[[0] * 6].assign(Age=np.geomspace(early_age + 0.5, 120, 6))
    forecast = model.forecast(X, early_age, early)
    predicted = forecast["predicted"]
    assert (np.diff(predicted) >= -1e-9).all()
    assert ((forecast["lower"] < predicted) & (predicted < forecast["upper"])).all()
    pd.testing.assert_frame_equal(model.forecast(X[2:3], early_age, early), forecast[2:3])


def test_ages_without_pairs_use_pairs_at_other_ages():
    table = make_lab_table(80)
    model = fit_model(table[table["Age"] != np.where(table.index < 120, 90, 7)])
    X, early, later = split_by_age(make_lab_table(200, ages=(7, 90), seed=2))
    forecast = model.forecast(X, 7, early)
    assert compute_rmse(later, forecast["predicted"]) < 0.85 * compute_rmse(later, model.predict(X))
    assert compute_coverage(forecast, later) > 0.85


def test_early_result_with_large_error_is_flagged(model, batches):
    X = batches[0][~model.outside_data(batches[0])][:1]
    expected = model.predict(X.assign(Age=7))[0]
    forecast = model.forecast(X.iloc[[0, 0]], 7, [expected, expected / 4])
    assert forecast["outside_data"].tolist() == [False, True]


def test_early_result_outside_training_range_is_flagged():
    table = make_lab_table(40)
    model, early = fit_model(table), table.loc[table["Age"] == 7, STRENGTH]
    X = table.iloc[[early.idxmax() + 1] * 2 + [early.idxmin() + 1] * 2, :-1]
    results = [early.max(), early.max() + 0.5, early.min(), early.min() - 0.5]
    assert model.forecast(X, 7, results)["outside_data"].tolist() == [False, True, False, True]


def test_model_without_pairs_rejects_early_result(batches):
    table = make_lab_table(20)
    model = fit_model(table[table["Age"] == np.tile([7, 28], 10).repeat(3)])
    with pytest.raises(InputError, match=r"tested at two ages. This model's table has none"):
        model.forecast(batches[0], 7, batches[1])


def test_format1_model_rejects_early_result_but_gives_probability():
    model = load(FIXTURES / "format1_runs/networks")
    X = pd.read_csv(FIXTURES / "format1_runs/mixes.csv")[model.schema.names]
    with pytest.raises(InputError, match="Train it again"):
        model.forecast(X, 7, 24)
    assert model.forecast(X, specified=30)["chance_below"].between(0, 1).all()


def test_command_forecasts_one_batch(run_predict, model, batches, capsys):
    mix = batches[0].iloc[:1]
    arguments = [*format_mix_arguments(mix.iloc[0]), "specified=38"]
    run_predict(*arguments, "early.age=7", "early.strength=27")
    run_predict(*arguments, "early.age=168h", f"early.strength={27 / MPA_PER_PSI}psi")
    run_predict(*arguments)
    output, expected = capsys.readouterr().out, model.forecast(mix, 7, 27, 38).iloc[0]
    assert output.count(f"Predicted {expected['predicted']:.2f} MPa; 90% interval") == 2
    assert output.count(f"alone gives {model.predict(mix)[0]:.2f} MPa") == 2
    assert output.count("that a test falls below 38 MPa is") == 3


def test_command_reads_early_results_from_column(run_predict, model, batches, capsys):
    X, early = batches[0][:5], batches[1][:5].copy()
    early[1], early[2] = np.nan, -1
    table = X.drop(columns="Age").assign(**{"R7 (psi)": early / MPA_PER_PSI})
    table.to_excel("new.xlsx", index=False)
    run_predict("data.path=new.xlsx", "mix.age=28", "early.strength=R7", "specified=35")
    result, output = pd.read_csv("new-predicted.csv"), capsys.readouterr().out
    early[2] = np.nan
    expected = model.forecast(X, 7, early, 35).assign(early_result=early)
    numeric_columns = expected.columns.drop("outside_data")
    np.testing.assert_allclose(result[numeric_columns], expected[numeric_columns])
    np.testing.assert_allclose(result["predicted"][1:3], model.predict(X[1:3]))
    assert result["caution"].notna().tolist() == [False, False, True, False, False]
    assert "alone: 1 with no early result (row 3)" in output


def test_command_reads_early_ages_from_column(run_predict, model, batches):
    X, early, ages = batches[0][:3].assign(Age=90), batches[1][:3], [7, 8, 28]
    X.assign(first=early, when=ages).to_csv("new.csv", index=False, sep=";", decimal=",")
    run_predict("data.path=new.csv", "early.strength=first", "early.age=when")
    expected = [model.forecast(X[k : k + 1], ages[k], early[k]).iloc[0, 0] for k in range(3)]
    np.testing.assert_allclose(pd.read_csv("new-predicted.csv")["predicted"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("early.age=7", "needs early.strength"),
        ("early.strength=24", "needs early.age"),
        ("early.age=7 early.strength=high", "must be a number"),
        ("early.age=7 early.strength=3500", "too high to be in MPa"),
        ("early.age=7 early.strength=0", "too low to be in MPa"),
        ("early.age=7 early.strength=24mm", "cannot be converted"),
        ("early.age=28 early.strength=24", "not later than"),
        ("early.age=1 early.strength=9", "from 7 to under 90 days"),
        ("specified=5000", "too high to be in MPa"),
        ("specified=nan", "must be a number"),
    ],
)
def test_command_rejects_invalid_arguments(run_predict, batches, arguments, message):
    with pytest.raises(InputError, match=message):
        run_predict(*format_mix_arguments(batches[0].iloc[0]), *arguments.split())


def test_command_rejects_early_age_that_contradicts_column_name(run_predict, batches):
    batches[0][:3].assign(fc7=batches[1][:3]).to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="7 days"):
        run_predict("data.path=new.csv", "early.strength=fc7", "early.age=14")
