import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from concrete_torch.estimators.tuned import TunedForestRegressor, TunedSVRRegressor, _truncate_tree
from concrete_torch.kernels.svr import predict_svr_grid
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.fitting.training_set import assign_inner_folds


@pytest.mark.parametrize("slope", [5.0, 0.0])
def test_svr_predictions_match_libsvm(slope):
    X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    tuned = TunedSVRRegressor("random", (2,), 1, 2).fit(X[:80], 30 + slope * X[:80, 0] ** 2)
    expected = tuned.target_scale_.inverse_transform(tuned.model_.predict(tuned.encoder_(X)))
    np.testing.assert_allclose(tuned.predict(X), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("tuned_class", "model_class"),
    [(TunedSVRRegressor, SVR), (TunedForestRegressor, RandomForestRegressor)],
)
def test_no_grid_point_is_fitted_twice_and_the_best_fitness_is_the_models_rmse(
    small, monkeypatch, tuned_class, model_class
):
    X, y = small.iloc[:, :-1], small.iloc[:, -1].to_numpy()
    fits, original_fit = [], model_class.fit

    def record_fit(self, X, y):
        if len(y) < len(small):  # the final fit has every row
            fits.append((repr(self), X.tobytes()))
        return original_fit(self, X, y)

    def record_grid_fits(distances, y, params, *options):
        fits.extend((repr(point), distances.numpy().tobytes()) for point in params.tolist())
        return predict_svr_grid(distances, y, params, *options)

    monkeypatch.setattr(model_class, "fit", record_fit)
    monkeypatch.setattr("concrete_torch.estimators.tuned.predict_svr_grid", record_grid_fits)
    cache, mix_indices = FitCache(), np.arange(len(y))
    for optimizer in ("soa", "random"):
        tuned = tuned_class(optimizer, (3, 5), 3, inner_folds=2)
        tuned.fit(X, y, mixes=mix_indices, cache=cache)
    assert 0 < len(fits) == len(set(fits))

    X, y, folds = (
        tuned.encoder_(X.to_numpy()),
        tuned.target_scale_(y),
        assign_inner_folds(mix_indices, 2, 0),
    )
    fold_rmse = [
        compute_rmse(y[is_test], tuned.model_.fit(X[~is_test], y[~is_test]).predict(X[is_test]))
        for is_test in (folds == 0, folds == 1)
    ]
    expected = np.mean(fold_rmse) * tuned.target_scale_.scale
    # Tuning uses a looser SVR tolerance, and a truncated tree breaks ties differently.
    assert tuned.convergence_.compute_best_errors().min() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("tuned_class", "model_class"),
    [(TunedSVRRegressor, SVR), (TunedForestRegressor, RandomForestRegressor)],
)
def test_tuning_and_the_final_fit_have_separate_row_limits(
    small, monkeypatch, tuned_class, model_class
):
    tuning_row_counts, fit_row_counts, original_fit = [], [], model_class.fit

    class LimitedRegressor(tuned_class):
        max_refit_rows = 90

        def _build_predictor(self, X, *arguments):
            tuning_row_counts.append(len(X))
            return super()._build_predictor(X, *arguments)

    def record_fit(self, X, y):
        fit_row_counts.append(len(X))
        return original_fit(self, X, y)

    monkeypatch.setattr(model_class, "fit", record_fit)
    model = LimitedRegressor("random", (1,), 1, inner_folds=2)
    model.fit(small.iloc[:, :-1], small.iloc[:, -1], row_limits=RowLimits(max_tuning_rows=60))
    assert (sum(tuning_row_counts), fit_row_counts[-1]) == (60, 90)


def test_truncated_tree_equals_the_tree_grown_to_that_depth():
    X = np.random.default_rng(0).normal(size=(4000, 3))
    y = np.sin(X).sum(1)
    deep, shallow = (DecisionTreeRegressor(max_depth=depth).fit(X, y) for depth in (9, 4))
    np.testing.assert_allclose(_truncate_tree(deep, 4).predict(X), shallow.predict(X))
