"""The Bayesian estimate of a level that may wander and may change in steps.

    residual = sensitivity * (level[period] + transient[period]) + covariates · β + mix + noise

The level is a random walk plus steps. The transient effect, such as one day's weather, and the
random effect of the mix are not part of it. The noise variance is profiled out, and the other
variances and the position of the last step are averaged with their posterior probabilities.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from concrete_torch.arrays import Floats, Integers

# Standard deviations are fractions of the result.
# The prior probability of each standard deviation of the random walk over the whole series.
_RANDOM_WALK_PRIOR = {0.0: 0.85, 0.03: 0.05, 0.08: 0.05, 0.2: 0.05}
_TRANSIENT_PRIOR = {0.0: 0.55, 0.015: 0.2, 0.03: 0.15, 0.06: 0.1}
_STEP_STD, _STEP_PROBABILITY, _MAX_STEP_COUNT = 0.12, 0.3, 8
# The prior variance of all covariates' effects together, relative to the noise variance.
_COVARIATE_VARIANCE = 0.3
_MIN_REPEAT_COUNT = 5
# Residuals are clipped at three standard deviations, in median absolute deviations, from a moving
# median, which follows a step.
_CLIP_THRESHOLD, _MEDIAN_WINDOW = 4.45, 9
_MIN_NOISE_VARIANCE = 1e-6


class BatchResiduals(NamedTuple):
    """One residual for each batch, in order of time.

    Attributes:
        residuals: [batches], measured minus predicted, on a scale with constant variance.
        sensitivities: [batches], the derivative of the residual with respect to the level.
        covariates: [batches, covariates], standardised features that the residual may depend on.
        mix_indices: [batches], each batch's mix, numbered from 0.
        period_indices: [batches], each batch's period, numbered from 0.
    """

    residuals: Floats
    sensitivities: Floats
    covariates: Floats
    mix_indices: Integers
    period_indices: Integers


class LevelPosterior(NamedTuple):
    """The posterior of the level.

    Attributes:
        levels: [periods], the posterior mean, up to a constant.
        drift_probability: The probability that the level is not constant.
        latest_variance: The variance of the last period's level minus the mean level.
        random_walk_variance: The expected variance of the random walk over the whole series.
        step_sizes: The estimated size of each probable step.
        next_step: The first period after the step that is being averaged over, if it is probable.
    """

    levels: Floats
    drift_probability: float
    latest_variance: float
    random_walk_variance: float
    step_sizes: list[float]
    next_step: int | None


@dataclass(frozen=True)
class _Likelihood:
    """The normal equations of the periods' effects, after integrating out all other effects."""

    information: Floats  # [periods, periods]
    score: Floats  # [periods]
    sum_of_squares: float
    degrees_of_freedom: int

    @classmethod
    def from_batches(cls, batches: BatchResiduals) -> Self:
        residuals, sensitivities, covariates, mixes, periods = batches
        residuals, noise_variance, mix_variance_ratio = _clip_and_estimate_noise(residuals, mixes)
        rows, period_count = np.arange(len(residuals)), int(periods.max()) + 1
        other_columns = np.column_stack((sensitivities, covariates, residuals))
        columns = sparse.hstack(
            (sparse.csr_array((sensitivities, (rows, periods))), other_columns), format="csr"
        )
        # Woodbury's identity for the block-diagonal covariance of the mix effects.
        mix_sums = sparse.csr_array((np.ones(len(rows)), (mixes, rows))) @ columns
        shrinkage = mix_variance_ratio / (1 + mix_variance_ratio * np.bincount(mixes))
        gram = (columns.T @ columns - mix_sums.T @ (mix_sums * shrinkage[:, None])).toarray()
        # The constant has a flat prior.
        covariate_count = covariates.shape[1]
        ridge = np.diag([0, *[covariate_count / _COVARIATE_VARIANCE] * covariate_count])
        nuisance, retained = slice(period_count, -1), [*range(period_count), -1]
        cross = gram[nuisance, retained]
        reduced = gram[np.ix_(retained, retained)]
        reduced -= cross.T @ np.linalg.solve(gram[nuisance, nuisance] + ridge, cross)
        reduced /= noise_variance
        return cls(reduced[:-1, :-1], reduced[:-1, -1], float(reduced[-1, -1]), len(rows) - 1)


def estimate_level(batches: BatchResiduals, times: Floats, has_transients: bool) -> LevelPosterior:
    """Estimate the level of each period. Steps are added one by one while another is probable.

    Args:
        batches: The residuals, from at least two periods.
        times: [periods], increasing.
        has_transients: Whether a period can deviate from the level without a lasting change.

    Returns:
        The posterior.
    """
    likelihood, fractions = _Likelihood.from_batches(batches), (times - times[0]) / np.ptp(times)
    transient_prior = _TRANSIENT_PRIOR if has_transients else {0.0: 1.0}
    steps: list[int] = []
    posterior = _average_hypotheses(likelihood, fractions, transient_prior, steps)
    while posterior.next_step is not None and len(steps) < _MAX_STEP_COUNT:
        steps.append(posterior.next_step)
        extended = _average_hypotheses(likelihood, fractions, transient_prior, steps)
        if extended.next_step is None:
            break
        posterior = extended
    return posterior


def _average_hypotheses(
    likelihood: _Likelihood,
    fractions: Floats,
    transient_prior: dict[float, float],
    steps: list[int],
) -> LevelPosterior:
    """Average over the variances, and over no further step or one at any period, given `steps`."""
    count, step_variance = len(fractions), _STEP_STD**2
    information, score = likelihood.information, likelihood.score
    # Column k is a step at period k. Column 0 is zero: the hypothesis of no further step.
    step_columns = np.tri(count) * (np.arange(count) > 0)
    step_prior = np.append(
        1 - _STEP_PROBABILITY, np.full(count - 1, _STEP_PROBABILITY / (count - 1))
    )
    fixed_steps = step_columns[:, steps]
    contrast = np.eye(count)[-1] - 1 / count
    grid = list(product(_RANDOM_WALK_PRIOR, transient_prior))
    log_weights, levels, variances, sizes = [], [], [], []
    for walk_std, transient_std in grid:
        level_covariance = walk_std**2 * np.minimum.outer(fractions, fractions)
        level_covariance += step_variance * fixed_steps @ fixed_steps.T
        covariance = level_covariance + transient_std**2 * np.eye(count)
        # With the design Z and the data's covariance K, these are Z' K⁻¹ Z and Z' K⁻¹ y.
        system = np.eye(count) + information @ covariance
        solution = np.linalg.solve(system, np.column_stack((information, score)))
        precision, weighted_score = solution[:, :-1], solution[:, -1]
        # A further step is a rank-one update of K.
        step_scores, step_precision = weighted_score @ step_columns, precision @ step_columns
        inflation = 1 + step_variance * (step_columns * step_precision).sum(0)
        step_sizes = step_variance * step_scores / inflation
        sum_of_squares = likelihood.sum_of_squares - score @ covariance @ weighted_score
        sum_of_squares = np.maximum(sum_of_squares - step_sizes * step_scores, 1e-9)
        log_determinant = np.linalg.slogdet(system)[1] + np.log(inflation)
        log_weights.append(
            np.log(_RANDOM_WALK_PRIOR[walk_std] * transient_prior[transient_std] * step_prior)
            - (log_determinant + likelihood.degrees_of_freedom * np.log(sum_of_squares)) / 2
        )
        step_effects = step_columns - level_covariance @ step_precision
        levels.append((level_covariance @ weighted_score)[:, None] + step_effects * step_sizes)
        projected = level_covariance @ contrast
        variance = projected @ contrast - projected @ precision @ projected
        variances.append(variance + (contrast @ step_effects) ** 2 * step_variance / inflation)
        fixed_sizes = fixed_steps.T @ (weighted_score[:, None] - step_precision * step_sizes)
        sizes.append(np.vstack((step_variance * fixed_sizes, step_sizes)))

    weights = softmax(np.array(log_weights))  # [variances, further step]
    mean_levels = np.einsum("gk,gpk->p", weights, np.array(levels))
    deviations = contrast @ np.array(levels) - contrast @ mean_levels
    walk_variances = np.array([walk_std**2 for walk_std, _ in grid])
    has_step = weights[:, 0].sum() < 0.5
    mean_sizes = np.einsum("gk,gsk->s", weights, np.array(sizes)).tolist()
    return LevelPosterior(
        levels=mean_levels,
        drift_probability=1.0 if steps else 1 - float(weights[walk_variances == 0, 0].sum()),
        latest_variance=max(0.0, float((weights * (np.array(variances) + deviations**2)).sum())),
        random_walk_variance=float(weights.sum(1) @ walk_variances),
        step_sizes=mean_sizes if has_step else mean_sizes[:-1],
        next_step=1 + int(weights[:, 1:].sum(0).argmax()) if has_step else None,
    )


def _clip_and_estimate_noise(residuals: Floats, mixes: Integers) -> tuple[Floats, float, float]:
    """Return the clipped residuals, the noise variance, and the mix effect's relative variance."""
    series = pd.Series(residuals)
    # Only a mix with several batches has a bias that can be told from an outlier.
    by_mix = series.groupby(mixes)
    is_repeated = by_mix.transform("size") >= _MIN_REPEAT_COUNT
    mix_bias = by_mix.transform("median").where(is_repeated, 0)
    window = (series - mix_bias).rolling(_MEDIAN_WINDOW, center=True, min_periods=1)
    expected = mix_bias + window.median()
    # Successive differences are nearly unaffected by a change of level.
    limit = _CLIP_THRESHOLD * (series - mix_bias).diff().abs().median() / np.sqrt(2)
    series = series.clip(expected - limit, expected + limit)
    differences = series.diff().dropna()
    # The difference of two mixes includes their effects, and that of one mix's batches does not.
    between = differences[np.diff(mixes) != 0]
    within = series.groupby(mixes).diff().dropna()
    total_variance, noise_variance = (
        float(((sample if len(sample) >= _MIN_REPEAT_COUNT else differences) ** 2).mean()) / 2
        + _MIN_NOISE_VARIANCE
        for sample in (between, within)
    )
    # The lower bound keeps a mix effect, since several batches of a mix may be cast together.
    ratio = float(np.clip(total_variance / noise_variance - 1, 0.1, 100))
    return np.asarray(series, float), noise_variance, ratio
