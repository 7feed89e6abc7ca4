"""Stacking: the weights of the base models, from their out-of-fold errors."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from concrete_torch.arrays import Floats, Integers
from concrete_torch.models.ensemble.water_monotonicity import enforce_water_monotonicity
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem

# The strength of the shrinkage towards the prior weights, as a number of mixes. A blend's is
# relative to the effective mix count, and the weak one to the actual count.
_BLEND_PRIOR_MIX_COUNT, _WEAK_PRIOR_MIX_COUNT = 40.0, 6.0
# Hyperparameters that are tuned on all inner folds make the out-of-fold RMSE too low, by about
# `_TUNED_PARAMETER_COUNT / mix_count`. Their hyperprior bounds that fraction on a small table.
_TUNED_PARAMETER_COUNT, _MAX_OPTIMISM = 32.0, 0.18
# A blend's shrinkage, and then the water constraint, are dropped if they multiply the out-of-fold
# RMSE by more than `_MAX_ERROR_RATIO + _SAMPLING_ALLOWANCE / effective mix count`. Water does
# increase the strength of mixes that are too dry to compact.
_MAX_ERROR_RATIO, _SAMPLING_ALLOWANCE = 1.06, 1.5
# Smaller weights are set to zero, which saves evaluating their base models.
_MIN_WEIGHT = 0.02
# The weight of the least-squares equation that makes the weights sum to 1.
_SUM_CONSTRAINT_WEIGHT = 1e4


def fit_stacking_weights(
    problem: TrainingProblem,
    base_models: Sequence[BaseModelFit],
    errors: Floats,
    prior_weights: Sequence[float] | None = None,
) -> Floats:
    """Fit the weights under the prior and the water constraint, unless the data contradict those.

    Args:
        problem: The encoded training rows.
        base_models: The fitted base models.
        errors: [rows, base models], the out-of-fold errors on the transformed scale.
        prior_weights: The weights to shrink towards, or None for weak shrinkage to equal weights.

    Returns:
        [base models], non-negative and summing to 1.
    """
    mix_count = problem.training.mix_count
    optimism = _estimate_optimism(mix_count)
    errors = errors * [1 + optimism * model.is_tuned_on_all_folds for model in base_models]
    unconstrained = solve_stacking_weights(errors, _WEAK_PRIOR_MIX_COUNT / mix_count, prior_weights)
    if prior_weights is None:
        return unconstrained
    effective_count = count_effective_mixes(errors @ prior_weights, problem.training.mix_indices)
    shrunk = solve_stacking_weights(errors, _BLEND_PRIOR_MIX_COUNT / effective_count, prior_weights)
    max_ratio = _MAX_ERROR_RATIO + _SAMPLING_ALLOWANCE / effective_count
    max_error = max_ratio * np.linalg.norm(errors @ unconstrained)
    for weights in (shrunk, unconstrained):
        constrained = enforce_water_monotonicity(problem, base_models, weights)
        if np.linalg.norm(errors @ constrained) <= max_error:
            return constrained
    return unconstrained


def compute_stacked_errors(
    base_models: Sequence[BaseModelFit], errors: Floats, weights: Floats, mix_count: int
) -> Floats:
    """Combine the out-of-fold errors into those that calibrate the intervals.

    An error of the networks or the trees is pessimistic, since it is that of one fold's model and
    not of their mean. That offsets the optimism of a tuned base model of equal weight, so only the
    excess weight is corrected.

    Args:
        base_models: The fitted base models.
        errors: [rows, base models], the out-of-fold errors on the transformed scale.
        weights: [base models], the stacking weights.
        mix_count: The number of distinct mixes among the rows.

    Returns:
        [rows], the errors of the ensemble.
    """
    excess_weight = weights @ [1 if model.is_tuned_on_all_folds else -1 for model in base_models]
    return errors @ weights * (1 + _estimate_optimism(mix_count) * max(0.0, float(excess_weight)))


def _estimate_optimism(mix_count: int) -> float:
    """Return the fraction by which a tuned base model's RMSE exceeds its out-of-fold RMSE."""
    return min(_MAX_OPTIMISM, _TUNED_PARAMETER_COUNT / mix_count)


def count_effective_mixes(errors: Floats, mix_indices: Integers) -> float:
    """Compute Kish's effective sample size `(sum s)² / sum s²` of the mixes' squared errors `s`.

    A table whose squared error comes from a few mixes compares models as poorly as a small one.

    Args:
        errors: [rows].
        mix_indices: [rows], each row's mix, numbered from 0.

    Returns:
        A number from 1 to the number of mixes.
    """
    squared_errors = np.bincount(mix_indices, np.square(errors))
    return max(1.0, float(squared_errors.sum() ** 2 / (np.square(squared_errors).sum() or 1.0)))


def solve_stacking_weights(
    errors: Floats, penalty: float, prior_weights: Sequence[float] | None = None
) -> Floats:
    """Minimise `|E w|² + penalty * |w - w0|²` subject to `w >= 0` and `sum(w) = 1`.

    `E` is `errors` divided by the norm of its best column, so a much better base model dominates
    on a table of any size.

    Args:
        errors: [rows, base models], the out-of-fold errors.
        penalty: The strength of the shrinkage.
        prior_weights: `w0`, up to normalisation, or None for equal weights.

    Returns:
        [base models], the weights `w`. Those below 0.02 are set to zero.
    """
    model_count = errors.shape[1]
    prior_mean = np.ones(model_count) if prior_weights is None else np.array(prior_weights)
    ridge = np.sqrt(penalty)
    errors = errors / (np.linalg.norm(errors, axis=0).min() or 1.0)
    sum_constraint = np.full(model_count, _SUM_CONSTRAINT_WEIGHT)
    matrix = np.vstack((np.linalg.qr(errors, "r"), ridge * np.eye(model_count), sum_constraint))
    right_side = np.zeros(len(matrix))
    right_side[-model_count - 1 : -1] = ridge * prior_mean / prior_mean.sum()
    right_side[-1] = _SUM_CONSTRAINT_WEIGHT
    weights: Floats = nnls(matrix, right_side)[0]
    weights[weights < _MIN_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()
