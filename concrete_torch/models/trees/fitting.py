"""Fitting of the ensemble's extremely randomised trees, to the residuals of a smooth trend.

Trees approximate a smooth surface poorly and cannot extrapolate, so a trend on the derived features
models that part. The trees split on the table's columns alone, in which a series of mixes has
exactly equal values.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from concrete_torch.models.components import EnsembleComponent, move_predictor
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.trees.model import Forest
from concrete_torch.models.trees.trend import fit_fold_trends
from concrete_torch.runtime.seeds import derive_seed

_TREES_PER_FOLD = 12
_MAX_ROWS_PER_TREE = 8000
# `min_samples_leaf` grows to keep a tree within this, which limits the file to a few megabytes.
_MAX_LEAVES_PER_TREE = 4000


def fit_forest(problem: TrainingProblem) -> BaseModelFit:
    """Fit a trend and an equal number of extremely randomised trees with each inner fold excluded.

    Args:
        problem: The encoded training rows and their inner folds.

    Returns:
        The mean trend and the forest of all those trees as components, with each row's prediction
        by the trend and the trees that excluded it.
    """
    trends, feature_indices = fit_fold_trends(problem), _select_column_features(problem)
    X = problem.X[:, feature_indices].contiguous().cpu().numpy()
    y, folds = problem.y.cpu().numpy(), problem.fold_indices.cpu().numpy()
    min_leaf_size = math.ceil(min(len(y), _MAX_ROWS_PER_TREE) / _MAX_LEAVES_PER_TREE)
    out_of_fold, trees = np.empty_like(y), []
    # `ExtraTreesRegressor` and scikit-learn's input validation would double the time.
    with config_context(skip_parameter_validation=True):
        for fold, fold_trend in enumerate(trends.by_fold):
            trend_values = fold_trend.predict(problem.features)[0].cpu().numpy()
            residuals, in_fold = y - trend_values, folds == fold
            train_rows, X_test, fold_trees = np.flatnonzero(~in_fold), X[in_fold], []
            is_sampled = len(train_rows) > _MAX_ROWS_PER_TREE
            random = np.random.RandomState(
                derive_seed(problem.training.seed, "forest", fold) % 2**32
            )
            for _ in range(_TREES_PER_FOLD):
                rows = random.choice(train_rows, _MAX_ROWS_PER_TREE) if is_sampled else train_rows
                tree = ExtraTreeRegressor(min_samples_leaf=min_leaf_size, random_state=random)
                fold_trees.append(tree.fit(X[rows], residuals[rows], check_input=False))
            predictions = [tree.tree_.predict(X_test)[:, 0] for tree in fold_trees]
            out_of_fold[in_fold] = trend_values[in_fold] + np.mean(predictions, 0)
            trees += fold_trees
    forest = flatten_trees(trees)
    split_features = torch.tensor(feature_indices, dtype=torch.int16)[forest.feature_indices.long()]
    forest = move_predictor(replace(forest, feature_indices=split_features), problem.X.device)
    components = EnsembleComponent(1.0, trends.mean), EnsembleComponent(1.0, forest)
    return BaseModelFit("Extra trees", components, problem.y.new_tensor(out_of_fold))


def _select_column_features(problem: TrainingProblem) -> list[int]:
    """Return the indices in `problem.X` of the features that depend on one column."""
    features = problem.encoder.features[: problem.X.shape[1]]
    return [k for k, f in enumerate(features) if len(f.numerator) == 1 and not f.denominator]


def flatten_trees(estimators: Sequence[DecisionTreeRegressor]) -> Forest:
    """Convert scikit-learn's trees to flat tensors.

    Args:
        estimators: Fitted single-output regression trees.

    Returns:
        A forest that predicts their mean.
    """
    trees = [estimator.tree_ for estimator in estimators]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children, feature_indices, values = [], [], []
    for root, tree in zip(roots, trees, strict=True):
        is_leaf = tree.children_left < 0
        children.append(
            np.where(is_leaf, -1, [root + tree.children_left, root + tree.children_right]).T
        )
        feature_indices.append(np.maximum(tree.feature, 0))
        values.append(np.where(is_leaf, tree.value[:, 0, 0], tree.threshold))
    return Forest(
        torch.tensor(roots, dtype=torch.int32),
        torch.tensor(np.concatenate(children), dtype=torch.int32),
        torch.tensor(np.concatenate(feature_indices), dtype=torch.int16),
        torch.tensor(np.concatenate(values)),
    )
