"""The properties of every estimator: scikit-learn's checks, no leakage and safe caching."""

from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from concrete_torch import StrengthRegressor
from concrete_torch.data.dataset import load_dataset
from concrete_torch.estimators.hybrids import ArchitectureSearchRegressor, WeightSearchRegressor
from concrete_torch.estimators.linear import LinearFormulaRegressor
from concrete_torch.estimators.m5p import M5PRegressor
from concrete_torch.estimators.sized import ELMRegressor, PlainANNRegressor
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.estimators.trees import TreeEnsembleRegressor
from concrete_torch.estimators.tuned import TunedForestRegressor, TunedSVRRegressor
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry, evaluate_models
from concrete_torch.evaluation.splits import build_cross_validation_protocol
from concrete_torch.models.fitting.cache import FitCache


class SmallTunedForestRegressor(TunedForestRegressor):
    param_grid: ClassVar = TunedForestRegressor.param_grid | {"trees": np.arange(1, 11)}


CACHING_ESTIMATORS = [
    StrengthRegressor(),
    StrengthRegressor(search="architecture", population=3, iterations=2, epochs=10),
    ProcessRegressor(),
    ArchitectureSearchRegressor(population=3, iterations=2, inner_folds=2, epochs=10),
    TunedSVRRegressor(populations=(4,), iterations=3, inner_folds=2),
]
ESTIMATORS = [
    *CACHING_ESTIMATORS,
    WeightSearchRegressor(populations=(6,), iterations=4),
    PlainANNRegressor(layouts=((2,), (3,)), epochs=15),
    ELMRegressor(sizes=(10, 30)),
    M5PRegressor(),
    LinearFormulaRegressor(),
    TreeEnsembleRegressor(),
    SmallTunedForestRegressor(populations=(1,), iterations=1, inner_folds=2),
    StrengthRegressor(search="formula", population=10, iterations=4, members=2, terms=3),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimator_passes_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_predictions_for_a_fold_do_not_depend_on_its_targets(small_csv, tmp_path):
    """`evaluate_models` has every row, and its fits use one cache and one checkpoint directory."""
    estimators = [*ESTIMATORS, StrengthRegressor(model="blend")]
    entries = [ModelEntry(str(index), repr(model), model) for index, model in enumerate(estimators)]
    dataset = load_dataset(small_csv)
    protocol = build_cross_validation_protocol(dataset, "mix", 2, 0)
    plans, is_test = [EvaluationPlan(protocol, entries)], protocol.fold_indices == 0
    (before,) = evaluate_models(dataset, plans, tmp_path / "before")
    dataset.strength[is_test] = dataset.strength[is_test][::-1] * 1.5
    (after,) = evaluate_models(dataset, plans, tmp_path / "after")
    for old, new in zip(before.model_results, after.model_results, strict=True):
        assert (old.failure, new.failure) == (None, None)
        np.testing.assert_array_equal(new.predicted[is_test], old.predicted[is_test], old.label)
        np.testing.assert_array_equal(new.interval[:, is_test], old.interval[:, is_test], old.label)
        assert not np.allclose(new.predicted[~is_test], old.predicted[~is_test]), old.label


@pytest.mark.parametrize("estimator", CACHING_ESTIMATORS, ids=repr)
def test_cache_entries_for_other_targets_are_not_reused(estimator, small, tmp_path):
    X, y, cache = small.iloc[:, :-1], small.iloc[:, -1], FitCache(tmp_path)
    clone(estimator).fit(X, y[::-1].to_numpy(), cache=cache)
    actual = clone(estimator).fit(X, y, cache=cache).predict(X)
    np.testing.assert_array_equal(actual, clone(estimator).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "estimator",
    [
        ArchitectureSearchRegressor("ga", population=4, iterations=4, inner_folds=2, epochs=3),
        WeightSearchRegressor("ga", populations=(6,), iterations=4, refine=False),
        TunedSVRRegressor("ga", populations=(4,), iterations=4, inner_folds=2),
    ],
    ids=repr,
)
def test_optimizer_params_and_timeout_change_the_search_despite_a_cache(estimator, small):
    X, y, cache = small.iloc[:, :-1], small.iloc[:, -1], FitCache()
    default, mutated, timed_out = (
        clone(estimator)
        .set_params(**params)
        .fit(X, y, cache=cache)
        .convergence_.compute_best_errors()
        for params in ({}, {"optimizer_params": {"mutation_rate": 1.0}}, {"timeout": 1e-9})
    )
    assert not np.array_equal(mutated, default)
    assert len(timed_out) < len(default)
