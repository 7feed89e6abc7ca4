"""Weighing errors, batch-level columns, missing cells and groups never split a mix across folds."""

import numpy as np
import pandas as pd
import pytest
from labs import FINNISH_NAMES, INGREDIENTS, add_test_results, make_compositions, make_lab_table

from concrete_torch import StrengthRegressor
from concrete_torch.errors import InputError
from concrete_torch.evaluation.splits import assign_outer_folds


def make_batch_log(mix_count, batches_per_mix, weighing_error, seed=0):
    """Return a table of weighed batches at two ages, and each row's true mix index."""
    true_mixes = np.repeat(range(mix_count), batches_per_mix)
    nominal = make_compositions(mix_count, seed).loc[true_mixes]
    noise_factors = np.random.default_rng(seed).normal(1, weighing_error, nominal.shape)
    return add_test_results((nominal * noise_factors).round(1), (7, 28)), true_mixes.repeat(2)


def assert_not_split(groups, true_mixes):
    assert pd.Series(groups).groupby(np.asarray(true_mixes)).nunique().max() == 1


@pytest.mark.parametrize("names", [{}, FINNISH_NAMES], ids=["English headers", "Finnish headers"])
@pytest.mark.parametrize(
    ("mix_count", "batches_per_mix", "weighing_error"),
    [(8, 25, 0.005), (8, 25, 0.015), (5, 600, 0.01), (30, 3, 0.005), (30, 2, 0.01), (12, 8, 0.01)],
)
def test_weighed_batches_of_one_composition_are_one_mix(
    read_table, mix_count, batches_per_mix, weighing_error, names
):
    table, true_mixes = make_batch_log(mix_count, batches_per_mix, weighing_error)
    # These two are too small for the mass balance to identify, so they need confirmation.
    roles = {"input": [names["Fly ash"], names["SP"]]} if names else {}
    dataset = read_table(table.rename(columns=names), roles=roles)
    assert_not_split(dataset.mixes, true_mixes)
    assert dataset.mix_count >= 0.85 * mix_count


def test_weighed_batches_are_merged_among_nominal_compositions(read_table):
    table, _ = make_batch_log(1, 10, 0.005, seed=5)
    dataset = read_table(pd.concat([table, make_lab_table(60)]))
    assert (len(set(dataset.mixes[:20])), dataset.mix_count) == (1, 61)


def test_close_grades_stay_distinct_when_weighing_error_is_smaller(read_table):
    grades = make_compositions(1).loc[[0] * 6].assign(Cement=300.0 + 20 * np.arange(6))
    true_mixes = np.repeat(range(6), 40)
    nominal = grades.iloc[true_mixes]
    table = add_test_results(
        (nominal * np.random.default_rng(0).normal(1, 0.005, nominal.shape)).round(1)
    )
    np.testing.assert_array_equal(read_table(table).mixes, true_mixes.repeat(3))


@pytest.mark.parametrize("name", ["Air content (%)", "Concrete temp", "Qz"])
def test_batch_level_column_does_not_create_mixes(read_table, yeh, name):
    table = yeh.assign(**{name: np.random.default_rng(0).uniform(1, 6, len(yeh)).round(1)})
    assert read_table(table).mix_count == 316
    inputs = table.drop(columns="compressive_strength")
    estimator = StrengthRegressor(members=2, iterations=2, epochs=2, detail=False)
    domain = estimator.fit(inputs, table["compressive_strength"]).model_.domain
    assert len(domain.mix_indices.unique()) == 316


@pytest.mark.parametrize("column", INGREDIENTS)
def test_missing_cell_does_not_separate_row_from_its_mix(read_table, column):
    table = make_lab_table()
    table.loc[[4, 50], column] = np.nan
    np.testing.assert_array_equal(read_table(table).mixes, np.repeat(range(30), 3))


def test_control_mix_does_not_merge_dose_series(read_table):
    series = make_compositions(1).loc[[0] * 8].assign(Fibres=[np.nan, *range(10, 80, 10)])
    assert read_table(add_test_results(series)).mix_count == 8


def test_groups_merge_mixes_and_never_split_them(read_table):
    table = make_lab_table().assign(Batch=np.arange(90) * 7, Study=np.repeat(range(10), 9))
    by_batch, by_study = (read_table(table, group=name) for name in ("Batch", "Study"))
    for dataset in (by_batch, by_study):
        assert dataset.mix_count == 30
        assert_not_split(assign_outer_folds(dataset, "mix", 5, 0), dataset.mixes)
    assert_not_split(assign_outer_folds(by_study, "mix", 5, 0), table["Study"])
    with pytest.raises(InputError, match="mixes recur across those of data.group"):  # noqa: RUF043
        assign_outer_folds(read_table(table.assign(Lab=list("abc") * 30), group="Lab"), "mix", 2, 0)


def test_train_accepts_five_mixes_and_rejects_fewer_than_folds(run):
    make_batch_log(5, 100, 0.005)[0].to_csv("log.csv", index=False)
    run("train", "data.path=log.csv", "out=run", "search.detail=false")
    predictions = pd.read_csv("run/predictions.csv")
    assert predictions.groupby("mix")["fold"].nunique().tolist() == [1] * 5
    make_batch_log(3, 100, 0.005)[0].to_csv("log.csv", index=False)
    with pytest.raises(InputError, match=r"there are 3\. Give folds=3"):
        run("train", "data.path=log.csv")


@pytest.mark.parametrize("columns", [INGREDIENTS, ["Water"], ["Cement", "Water", "Sand"]])
def test_contents_entered_only_at_first_age_are_rejected(read_table, columns):
    table = make_lab_table().assign(Curing=np.repeat(["air", "wet"], 45))
    table.loc[table["Age"] > 7, columns] = np.nan
    with pytest.raises(InputError, match=r"(?i)row 3.*fill"):
        read_table(table)


def test_total_binder_is_not_counted_as_ingredient(read_table):
    table = make_lab_table()
    with_binders = table.assign(Qz=table["Cement"] * 0.95, Qy=table["Cement"] * 0.05)
    schema = read_table(with_binders.assign(Cement=table["Cement"] + table["Fly ash"])).schema
    roles = {column.name: column.role for column in schema.inputs}
    assert [roles[name] for name in ("Cement", "Qz", "Qy")] == ["binder", "cement", "other_binder"]


def test_moisture_corrections_do_not_create_mixes(read_table):
    true_mixes = np.repeat(range(5), 200)
    log, drift = (
        make_compositions(5).loc[true_mixes],
        np.random.default_rng(0).normal(0, 4, len(true_mixes)),
    )
    table = add_test_results(
        log.assign(Water=log["Water"] - drift, Sand=log["Sand"] + drift), (28,)
    )
    np.testing.assert_array_equal(read_table(table.round(1)).mixes, true_mixes)


def test_addition_entered_only_at_first_age_is_rejected(read_table):
    table = make_lab_table()
    table.loc[table["Age"] > 7, ["Fly ash", "SP"]] = np.nan
    with pytest.raises(InputError, match="Fill the cells down"):
        read_table(table)


def test_unrecognised_column_that_completes_density_is_aggregate(read_table):
    schema = read_table(make_lab_table().rename(columns={"Coarse aggregate": "Sepeli"})).schema
    assert schema.inputs[4].role == "aggregate"


@pytest.mark.parametrize("mix_count", [300, 3000, 20_000])
@pytest.mark.parametrize("dropped_columns", [[], ["Fly ash", "SP"]])
def test_large_table_of_distinct_compositions_is_not_merged(read_table, mix_count, dropped_columns):
    table = make_lab_table(mix_count, (28,)).drop(columns=dropped_columns)
    assert read_table(table).mix_count > 0.6 * mix_count
