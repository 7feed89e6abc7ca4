"""The combination of several forecasts of a later result, weighted by their out-of-fold errors."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch

from concrete_torch.arrays import Floats, Integers
from concrete_torch.models.forecasting.extra_trees import grow_extra_trees
from concrete_torch.models.forecasting.gain import (
    COMPOSITION_KERNEL,
    EARLY_RESULT_KERNEL,
    PRIOR_WEIGHTS,
    GainModel,
)
from concrete_torch.models.trees.model import Forest

# For the two Gaussian processes, the trees, the composition alone and the line. The trees' errors
# are pessimistic, since each is from a tenth of the trees, so the weights are shrunk towards these
# with the strength of this many mixes.
_PRIOR_WEIGHTS, _PRIOR_MIX_COUNT = (0.27, 0.25, 0.42, 0.03, 0.03), 45.0
_FOLD_COUNT = 10
# The trees of one fold see about this many pairs in all, within these bounds on their number.
_PAIR_BUDGET, _MIN_TREES_PER_FOLD, _MAX_TREES_PER_FOLD = 6000, 6, 25
# A result is clipped at this multiple of the 90th percentile of the absolute errors.
_OUTLIER_FACTOR = 4.0
# The coefficients of the leading terms that give the model's prediction without the early result.
_COMPOSITION_WEIGHTS = (0.0, -1.0, 1.0, 1.0)
_CONSTANT_AND_EARLY_RESULT = [0, 3]


@dataclass(frozen=True)
class CombinedForecast:
    """A weighted mean of two Gaussian processes, extra trees, the composition alone and a line.

    Attributes:
        gain_models: The Gaussian processes.
        forest: The trees, which correct the same prior mean as the Gaussian processes.
        line: The intercept and the slope of the regression on the early result.
        weights: [5], in the order above. They are non-negative and sum to 1.
        errors: [pairs], the combined out-of-fold forecast minus the measured result.
    """

    gain_models: tuple[GainModel, ...]
    forest: Forest
    line: Floats
    weights: Floats
    errors: Floats

    @classmethod
    def fit(cls, terms: Floats, later: Floats, mixes: Integers) -> Self:
        """Fit each forecast to pairs of an early and a later test, and weight them.

        Args:
            terms: [pairs, terms], from `build_gain_terms`.
            later: [pairs], the measured later results.
            mixes: [pairs], each pair's mix index.

        Returns:
            The fitted combination.
        """
        gain_models = tuple(
            GainModel.fit(terms, later, mixes, kernel=kernel)
            for kernel in (EARLY_RESULT_KERNEL, COMPOSITION_KERNEL)
        )
        # One entry error must not set the weights, or enter the trees and the line.
        errors = (gain_models[0].errors + gain_models[1].errors) / 2
        limit = _OUTLIER_FACTOR * np.quantile(np.abs(errors), 0.9, method="lower")
        targets = later + errors - errors.clip(-limit, limit)
        distinct_mixes, groups = np.unique(mixes, return_inverse=True)
        if len(distinct_mixes) == 1:
            groups = np.arange(len(mixes))
        random = np.random.default_rng(0)
        folds = (random.permutation(groups.max() + 1) % _FOLD_COUNT)[groups]
        training_masks = folds != np.arange(folds.max() + 1)[:, None]

        prior_mean, X = _apply_weights(terms, PRIOR_WEIGHTS), terms[:, 1:]
        tree_count = min(max(_PAIR_BUDGET // len(X), _MIN_TREES_PER_FOLD), _MAX_TREES_PER_FOLD)
        tree_masks = training_masks.repeat(tree_count, 0)
        forest = grow_extra_trees(X, targets - prior_mean, tree_masks, random)
        line_terms = terms[:, _CONSTANT_AND_EARLY_RESULT]
        from_trees, from_line = prior_mean.copy(), np.empty(len(later))
        for mask, roots in zip(training_masks, forest.roots.split(tree_count), strict=True):
            from_trees[~mask] += _predict_forest(replace(forest, roots=roots), X[~mask])
            line = np.linalg.lstsq(line_terms[mask], targets[mask])[0]
            from_line[~mask] = line_terms[~mask] @ line
        out_of_fold = np.column_stack(
            (
                *(later + model.errors for model in gain_models),
                from_trees,
                _apply_weights(terms, _COMPOSITION_WEIGHTS),
                from_line,
            )
        )
        weights = solve_simplex_weights(
            out_of_fold - targets[:, None],
            np.array(_PRIOR_WEIGHTS),
            _PRIOR_MIX_COUNT / len(distinct_mixes),
        )
        line = np.linalg.lstsq(line_terms, targets)[0]
        return cls(gain_models, forest, line, weights, out_of_fold @ weights - later)

    def __call__(self, terms: Floats) -> Floats:
        """Forecast the later results [rows] from `terms` [rows, terms]."""
        forecasts = (
            *(model(terms) for model in self.gain_models),
            _apply_weights(terms, PRIOR_WEIGHTS) + _predict_forest(self.forest, terms[:, 1:]),
            _apply_weights(terms, _COMPOSITION_WEIGHTS),
            terms[:, _CONSTANT_AND_EARLY_RESULT] @ self.line,
        )
        return np.column_stack(forecasts) @ self.weights


def solve_simplex_weights(errors: Floats, prior_weights: Floats, ridge: float) -> Floats:
    """Minimise `|E w|^2 + ridge * |w - prior_weights|^2` subject to `w >= 0` and `sum(w) = 1`.

    Every set of nonzero weights is tried, which is exact and needs no scipy.

    Args:
        errors: [rows, forecasts]. `E` is this divided by the norm of its best column.
        prior_weights: [forecasts], summing to 1.
        ridge: The strength of the shrinkage, which must be positive.

    Returns:
        [forecasts], the weights `w`.
    """
    count = len(prior_weights)
    errors = errors / max(np.linalg.norm(errors, axis=0).min(), 1e-3 * np.linalg.norm(errors), 1e-9)
    # Since the weights sum to 1, the objective is the quadratic form `w' gram w`.
    deviations = np.eye(count) - prior_weights[:, None]
    gram = errors.T @ errors + ridge * deviations.T @ deviations + 1e-9 * np.eye(count)
    candidates = []
    for mask in filter(any, product((False, True), repeat=count)):
        support, weights = np.flatnonzero(mask), np.zeros(count)
        weights[support] = np.linalg.solve(gram[np.ix_(support, support)], np.ones(len(support)))
        if weights.min() >= 0:
            candidates.append(weights / weights.sum())
    return min(candidates, key=lambda weights: float(weights @ gram @ weights))


def _apply_weights(terms: Floats, weights: tuple[float, ...]) -> Floats:
    return terms[:, : len(weights)] @ np.array(weights)


def _predict_forest(forest: Forest, X: Floats) -> Floats:
    return forest.predict(torch.from_numpy(np.ascontiguousarray(X)))[0].numpy()
