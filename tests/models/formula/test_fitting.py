"""`fit_formula` on synthetic tables. test_end_to_end.py covers the estimator and the commands."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from labs import STRENGTH, make_compositions, make_lab_table

from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.formula import (
    FormulaConfig,
    evaluate_expression,
    fit_formula,
    format_equations,
    format_one_line,
)


class FormulaRegressor(TableRegressor):
    """Retains the problem and the whole search result."""

    def __init__(self, iterations=6, max_terms=6):
        self.iterations, self.max_terms = iterations, max_terms

    def _fit(self, training):
        self.problem_ = TrainingProblem.from_training_set(training, 3, torch.device("cpu"))
        config = FormulaConfig("ga", 20, self.iterations, self.max_terms)
        self.result_ = fit_formula(self.problem_, config)

    def predict_values(self, values):
        values = self.problem_.encoder.impute_missing(values)
        return evaluate_expression(self.result_.selected.formula, values)


def execute_formula(text, inputs):
    namespace = {"sqrt": math.sqrt, "log": math.log} | inputs
    exec(text, namespace)
    return namespace["Strength"]


def test_representable_law_is_recovered_and_a_short_formula_is_selected():
    table = make_compositions(60).assign(Age=np.tile([3, 7, 28, 90], 15))
    expected = (1 + 3 * table["Cement"] / table["Water"] * table["Age"] / (table["Age"] + 3)) ** 2
    model = FormulaRegressor(150).fit(table, expected + np.random.default_rng(0).normal(0, 1.0, 60))
    assert np.sqrt(np.mean((model.predict(table) - expected) ** 2)) < 0.8
    front = model.result_.to_tables(model.schema_)["front"]
    assert front["length"].is_monotonic_increasing
    assert front["chosen"].sum() == 1
    errors = front["inner-fold RMSE"]
    assert errors[front["chosen"]].item() <= 1.005 * errors.min()


@settings(max_examples=12)
@given(seed=st.integers(0, 999), mix_count=st.integers(4, 25))
def test_every_formula_is_finite_increases_with_age_and_matches_its_text(seed, mix_count):
    table, random = make_lab_table(mix_count, seed=seed), np.random.default_rng(seed)
    table = table.rename(columns={"Fly ash": "Fly_ash", "Coarse aggregate": "Coarse_aggregate"})
    if seed % 2:  # one corner of the training ranges then has no binder
        table["Slag"] = np.where(table.index < 6, table["Cement"], 0)
        table["Cement"] -= table["Slag"]
    table["Temperature"] = np.repeat(random.integers(-10, 30, mix_count), 3)
    model = FormulaRegressor().fit(table.drop(columns=STRENGTH), table[STRENGTH])
    values, schema = model.problem_.training.values, model.schema_
    interior, corners = (
        random.random((10, values.shape[1])),
        random.integers(2, size=(30, values.shape[1])),
    )
    mixes = values.min(0) + np.r_[interior, corners] * np.ptp(values, axis=0)
    grid = mixes.repeat(9, axis=0)
    grid[:, schema.age_index] = np.tile([0, 0.5, 1, 7, 8, 28, 90, 365, 9000], len(mixes))
    rows = [dict(zip(schema.names, mix, strict=True)) for mix in mixes.tolist()]
    for formula, *_ in model.result_.front:
        assert (np.diff(evaluate_expression(formula, grid).reshape(-1, 9)) >= -1e-9).all()
        for text in (
            format_one_line(formula, schema),
            "\n".join(format_equations(formula, schema)),
        ):
            actual = [execute_formula(text, row) for row in rows]
            np.testing.assert_allclose(actual, evaluate_expression(formula, mixes), atol=1e-9)


def test_optimizer_params_and_timeout_change_the_search():
    table = make_lab_table(10)
    model = FormulaRegressor().fit(table.drop(columns=STRENGTH), table[STRENGTH])
    default = model.result_.convergence.compute_best_errors()
    mutated, timed_out = (
        fit_formula(
            model.problem_, FormulaConfig("ga", 20, 6, 6, **options)
        ).convergence.compute_best_errors()
        for options in ({"optimizer_params": {"mutation_rate": 1.0}}, {"timeout": 1e-9})
    )
    assert not np.array_equal(mutated, default)
    assert len(timed_out) < len(default)


def test_constant_is_selected_for_pure_noise():
    random = np.random.default_rng(0)
    X, y = random.random((45, 12)), random.normal(size=45)
    result = FormulaRegressor(40).fit(X, y).result_
    assert result.front[-1].training_rmse < 0.95 * y.std() < result.selected.out_of_fold_rmse
    assert result.selected.term_count == 0


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.ones((6, 2)), np.arange(6.0)),
        (np.arange(12.0).reshape(6, 2), np.full(6, 7.0)),
        (np.arange(12.0).reshape(6, 2), np.zeros(6)),
        (np.array([[1.0], [2.0]]), np.array([-3.0, 5.0])),
        (np.arange(1.0, 13).reshape(6, 2) * [1e-18, 1e18], np.arange(6.0) * 1e-12),
    ],
)
def test_formula_for_a_degenerate_table_is_no_worse_than_the_mean(X, y):
    predicted = FormulaRegressor().fit(X, pd.Series(y, name="result")).predict(X)
    assert np.sqrt(np.mean((predicted - y) ** 2)) <= 1.05 * y.std() + 1e-15
