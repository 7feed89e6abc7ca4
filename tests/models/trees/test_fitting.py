import numpy as np
import torch
from problems import make_training_problem
from sklearn.ensemble import ExtraTreesRegressor

from concrete_torch.models.components import predict_weighted_sum
from concrete_torch.models.trees.fitting import fit_forest, flatten_trees


def test_flattened_trees_match_scikit_learn(small):
    X, y = small.iloc[:, :-1].to_numpy(), small.iloc[:, -1]
    reference = ExtraTreesRegressor(5, random_state=0).fit(X[::2], y[::2])
    actual = flatten_trees(reference.estimators_).predict(torch.tensor(X)).mean(0)
    np.testing.assert_allclose(actual, reference.predict(X))


def test_forest_splits_on_columns_and_fits_residuals_of_trend():
    problem = make_training_problem(60, (7, 28))
    fit = fit_forest(problem)
    split_features = fit.components[1].predictor.feature_indices.unique().tolist()
    assert split_features == list(range(len(problem.training.schema.inputs)))
    training_error = (predict_weighted_sum(fit.components, problem.features) - problem.y).std()
    # Each row is interpolated by the trees of three folds out of four.
    assert training_error < 0.3 * (fit.out_of_fold - problem.y).std() < 0.15 * problem.y.std()
