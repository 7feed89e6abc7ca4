"""The effect of a prior on a small table, and that no prior is fitted to the table's rows."""

import numpy as np
import pandas as pd
import pytest
from labs import FINNISH_NAMES, INGREDIENTS, STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, load
from concrete_torch.errors import InputError
from concrete_torch.estimators.linear import LinearFormulaRegressor
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.prior import select_prior
from concrete_torch.models.prior.model import ZERO_WEIGHT_MIX_COUNT
from concrete_torch.models.prior.overlap import describe_tests, find_overlapping_tests

TEST_TABLE = make_lab_table(60, seed=9)
BASE_FACTORS = {"lb/yd3": 0.5932764, "kg/m3": 1, "psi": 0.006894757, "ksi": 6.894757, "MPa": 1}


def fit_model(table, prior="auto", estimator_class=ProcessRegressor, **settings):
    return estimator_class(prior=prior, **settings).fit(table.iloc[:, :-1], table.iloc[:, -1])


def compute_test_rmse(model, table=TEST_TABLE):
    return compute_rmse(table.iloc[:, -1], model.predict(table.iloc[:, :-1]))


def add_fly_ash_effect(table):
    ash_fraction = table["Fly ash"] / (table["Cement"] + table["Fly ash"])
    return table.assign(**{STRENGTH: table[STRENGTH] * (1 + 4 * ash_fraction)})


@pytest.fixture(scope="module")
def source_table():
    return add_fly_ash_effect(make_lab_table(80, seed=5))


@pytest.fixture(scope="module")
def source_run(source_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plant")
    fit_model(source_table).save(directory / "model.safetensors")
    return directory


def test_prior_supplies_the_age_effect_for_a_table_of_one_age():
    table = make_lab_table(6, ages=(28,)).assign(Age=[28, 28, 28, 28, 28, 27])
    assert compute_test_rmse(fit_model(table)) < 0.75 * compute_test_rmse(fit_model(table, "none"))


@pytest.mark.parametrize("in_pounds", [False, True])
def test_sample_of_yeh_gets_the_prior_fitted_without_yeh(yeh, in_pounds):
    table = yeh.sample(12, random_state=0)
    if in_pounds:
        contents = table.columns[:7]
        table[contents] = (table[contents] / BASE_FACTORS["lb/yd3"]).round(1)
        table = table.rename(columns={name: f"{name} (lb/yd3)" for name in contents})
    assert "Yeh" not in fit_model(table).prior_.origin
    assert "Yeh" in fit_model(make_lab_table(6)).prior_.origin


def test_each_yeh_mix_is_recognized_in_whole_pounds(yeh):
    table = yeh.drop_duplicates(list(yeh.columns[:7])).iloc[::10]
    contents = (table.iloc[:, :7] / BASE_FACTORS["lb/yd3"]).round().add_suffix(" (lb/yd3)")
    inputs = contents.assign(age=table["age"])
    schema = LinearFormulaRegressor().fit(inputs, table.iloc[:, -1].rename(STRENGTH)).schema_
    priors = [
        select_prior("auto", row[None], np.array([30.0]), schema)
        for row in schema.to_values(inputs)
    ]
    origins = [prior.origin for prior in priors if prior is not None]
    assert origins
    assert not any("Yeh" in origin for origin in origins)


def test_prior_does_not_depend_on_the_units():
    table, X_test = make_lab_table(8), TEST_TABLE.iloc[:, :-1]
    converted = table.assign(
        Age=24 * table["Age"], **{STRENGTH: table[STRENGTH] / BASE_FACTORS["psi"]}
    )
    converted.columns = [*INGREDIENTS, "Age (hours)", "Strength (psi)"]
    in_psi = fit_model(converted).predict(X_test.rename(columns={"Age": "Age (days)"}))
    np.testing.assert_allclose(
        in_psi * BASE_FACTORS["psi"], fit_model(table).predict(X_test), rtol=0.01
    )


def test_prior_has_no_effect_on_a_table_with_enough_mixes():
    table = make_lab_table(ZERO_WEIGHT_MIX_COUNT, ages=(28,))
    X = table.iloc[:, :-1]
    np.testing.assert_array_equal(fit_model(table).predict(X), fit_model(table, "none").predict(X))


@pytest.mark.parametrize("names", [FINNISH_NAMES, {STRENGTH: "Tensile strength (MPa)"}])
def test_packaged_prior_needs_roles_and_a_compressive_strength(names):
    assert fit_model(make_lab_table(6).rename(columns=names)).prior_ is None


def test_prior_from_a_run_transfers_its_effects_but_not_its_rows(source_run, tmp_path):
    table, test_table = add_fly_ash_effect(make_lab_table(5)), add_fly_ash_effect(TEST_TABLE)
    model = fit_model(table, source_run, StrengthRegressor, members=3, detail=False)
    baseline_rmse = compute_test_rmse(fit_model(table), test_table)
    assert compute_test_rmse(model, test_table) < 0.8 * baseline_rmse
    model.save(tmp_path / "model.safetensors")
    assert len(load(tmp_path).domain.training_inputs) == len(table)


def test_overlapping_tests_are_excluded_from_the_prior(source_table, source_run):
    assert fit_model(source_table[:15], source_run).prior_.origin.startswith("75 mixes")
    with pytest.raises(InputError, match="trained on the tests in this table"):
        fit_model(source_table, source_run)


@pytest.mark.parametrize(
    ("content_unit", "content_step", "strength_unit", "strength_step", "dropped_columns"),
    [
        ("lb/yd3", 1, "psi", 1, ["SP"]),
        ("lb/yd3", 5, "psi", 50, []),
        ("lb/yd3", 0.1, "ksi", 0.1, ["Coarse aggregate", "Sand"]),
        ("kg/m3", 5, "MPa", 1, []),
    ],
)
def test_overlap_is_detected_after_conversion_and_rounding(
    source_table,
    source_run,
    content_unit,
    content_step,
    strength_unit,
    strength_step,
    dropped_columns,
):
    rows = source_table[:45]
    contents = rows[INGREDIENTS].drop(columns=dropped_columns) / BASE_FACTORS[content_unit]
    table = ((contents / content_step).round() * content_step).add_suffix(f" ({content_unit})")
    strength = (
        rows[STRENGTH] / BASE_FACTORS[strength_unit] / strength_step
    ).round() * strength_step
    table = table.assign(Age=rows["Age"], **{f"Strength ({strength_unit})": strength})
    source, regressor = load(source_run), fit_model(table, source_run)
    source_data = source.domain.training_inputs.numpy(), source.domain.training_targets.numpy()
    values, targets = table.to_numpy()[:, :-1], table.to_numpy()[:, -1]
    is_overlapping = find_overlapping_tests(
        describe_tests(*source_data, source.schema, 1),
        describe_tests(values, targets, regressor.schema_, BASE_FACTORS[strength_unit]),
    )
    assert is_overlapping[:45].all()
    # Coarse rounding can produce false matches with other mixes.
    mix_count = int(regressor.prior_.origin.split()[0])
    assert 65 - 2 * (content_step != 1) <= mix_count <= 65


def test_equal_compositions_with_different_targets_are_not_excluded(source_table, source_run):
    table = source_table.query("Age == 90")[:15]
    table[STRENGTH] *= 1.15
    assert fit_model(table, source_run).prior_.origin.startswith("80 mixes")


@pytest.mark.parametrize(
    ("names", "message"),
    [({STRENGTH: "Slump (mm)"}, "predicts 'Strength"), (FINNISH_NAMES, "this table lacks")],
)
def test_incompatible_prior_is_rejected_with_the_reason(source_run, names, message):
    with pytest.raises(InputError, match=message):
        fit_model(make_lab_table(5).rename(columns=names), source_run)


def test_missing_run_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"[Nn]o model"):
        fit_model(make_lab_table(5), tmp_path / "missing")


def test_train_excludes_the_test_rows_of_every_fold_from_the_prior(
    run, source_table, source_run, monkeypatch, capsys
):
    table = pd.concat([source_table[:6], add_fly_ash_effect(make_lab_table(8))])
    table.to_csv("new.csv", index=False)
    origins, build_problem = [], TrainingProblem.from_training_set

    def record_prior(training, fold_count, device, prior, *args, **kwargs):
        origins.append(prior.origin)
        return build_problem(training, fold_count, device, prior, *args, **kwargs)

    monkeypatch.setattr(TrainingProblem, "from_training_set", record_prior)
    budget = ["folds=2", "search.members=2", "search.detail=false", "report=false"]
    run("train", "data.path=new.csv", f"prior={source_run}", *budget, "out=run")
    assert [origin[:8] for origin in origins] == ["78 mixes"] * 3
    assert "prior fitted to 78 mixes" in capsys.readouterr().out
