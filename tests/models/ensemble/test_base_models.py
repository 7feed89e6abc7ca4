"""The rows that each base model is fitted to: its training folds, within the `RowLimits`."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from concrete_torch import StrengthRegressor
from concrete_torch.data.dataset import load_dataset
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.gaussian_process.fitting import fit_gaussian_process
from concrete_torch.models.neural import fitting as neural_fitting
from concrete_torch.models.neural.fitting import NetworkConfig, fit_networks, fit_residual_networks
from concrete_torch.models.trees.fitting import fit_forest
from concrete_torch.networks import architecture_search

CONFIG = NetworkConfig("ssa", 8, 4, (4,), "tanh", True, 4)


@pytest.fixture(scope="module")
def problem(small_csv):
    dataset = load_dataset(small_csv)
    data = dataset.schema.to_values(dataset.inputs), dataset.strength, dataset.mixes, dataset.groups
    training = TrainingSet(*data, dataset.schema, 0, FitCallback(), FitCache())
    return TrainingProblem.from_training_set(training, 3, torch.device("cpu"))


@pytest.fixture
def record_row_counts(monkeypatch):
    """`record_row_counts(module, name)` returns the list of `len(X)` in that function's calls."""

    def install_spy(module, name):
        row_counts, function = [], getattr(module, name)

        def record_call(X, *arguments, **options):
            row_counts.append(len(X))
            return function(X, *arguments, **options)

        monkeypatch.setattr(module, name, record_call)
        return row_counts

    return install_spy


def set_row_limits(problem, **limits):
    return replace(problem, training=replace(problem.training, row_limits=RowLimits(**limits)))


def fit_neural_base_models(problem):
    # The penalty is selected on all folds, so only one is offered.
    result = fit_networks(problem, replace(CONFIG, penalties=(1.5,)))
    fourier = fit_residual_networks(problem, result.networks, "quick", lambda: None)
    return [result.base_model, fourier]


@pytest.mark.parametrize(
    "fit_models",
    [fit_neural_base_models, lambda problem: [fit_forest(problem)]],
    ids=["networks", "trees"],
)
@pytest.mark.parametrize("fold_index", [0, 2])
def test_out_of_fold_predictions_are_independent_of_fold_targets(problem, fit_models, fold_index):
    in_fold = problem.fold_indices == fold_index
    perturbed = replace(problem, y=torch.where(in_fold, -problem.y, problem.y))
    for before, after in zip(fit_models(problem), fit_models(perturbed), strict=True):
        expected, actual = before.out_of_fold, after.out_of_fold
        assert_close(actual[in_fold], expected[in_fold], atol=1e-3, rtol=0)
        assert not torch.allclose(actual[~in_fold], expected[~in_fold], atol=0.01)


def test_weight_search_and_lm_subsample_large_table(problem, record_row_counts):
    problem = set_row_limits(problem, max_weight_search_rows=50, max_lm_rows=80)
    search_row_counts = record_row_counts(neural_fitting, "run_weight_search")
    lm_row_counts = record_row_counts(neural_fitting, "fit_lm")
    base_model = fit_networks(problem, CONFIG).base_model
    assert (set(search_row_counts), set(lm_row_counts)) == ({50}, {80})
    assert (base_model.out_of_fold - problem.y).std() < 0.7 * problem.y.std()
    # Without LM the search is the whole fit, so it uses every row.
    fit_networks(problem, replace(CONFIG, refine=False))
    assert search_row_counts[-1] == 120


def test_gaussian_process_subsamples_and_predicts_every_row(problem):
    problem = set_row_limits(problem, max_gaussian_process_rows=70, max_likelihood_block_rows=40)
    base_model = fit_gaussian_process(problem)
    assert len(base_model.components[-1].predictor.points) == 70
    assert (base_model.out_of_fold - problem.y).std() < 0.7 * problem.y.std()


def test_blend_omits_gaussian_process_above_row_limit(small):
    estimator = StrengthRegressor(members=2, detail=False)
    row_limits = RowLimits(max_rows_with_gaussian_process=119)
    estimator.fit(small.iloc[:, :-1], small.iloc[:, -1], row_limits=row_limits)
    assert [result.name for result in estimator.stacking_results_[1:]] == ["Extra trees"]


def test_architectures_are_ranked_on_sample_and_best_is_refitted_on_all(small, record_row_counts):
    row_counts = record_row_counts(architecture_search, "fit_lm")
    estimator = StrengthRegressor(search="architecture", population=3, iterations=2, epochs=5)
    estimator.fit(small.iloc[:, :-1], small.iloc[:, -1], row_limits=RowLimits(max_ranking_rows=45))
    assert (set(row_counts[:-1]), row_counts[-1]) == ({45}, 120)
