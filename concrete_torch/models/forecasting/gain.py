"""The regression of a batch's later result on its early result, for one pair of ages.

The prior mean is the model's prediction at the later age plus 0.7 of its residual at the early age.
A Gaussian process with a linear term and a local term corrects it. The local term learns that
similar compositions gain strength similarly. It contains the training compositions, so exports omit
it. All results are on the scale of the fitted target.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Integers
from concrete_torch.models.gaussian_process.inference import ExactInference

# For the constant, the early residual, the predicted gain and the early result.
PRIOR_WEIGHTS = (0.0, -0.3, 1.0, 1.0)
_PRIOR_VARIANCES = (2.0, 0.5, 2.0, 0.5)
# For all features together. Each feature's value is scaled by the feature count.
_FEATURE_VARIANCE = 0.3
# (local variance, noise variance), from no local structure to almost no noise.
_VARIANCE_GRID = ((0.0, 1.0), (0.5, 0.7), (1.5, 0.4), (2.0, 0.15), (3.0, 0.04))
# The fraction of the noise variance that is a random effect of the mix. It absorbs the mix's
# out-of-fold error, which the model fitted to all rows does not have.
_MIX_NOISE_FRACTION = 0.5
# Three standard deviations of a normal distribution, in median absolute errors.
_OUTLIER_THRESHOLD = 4.45
_MAX_KERNEL_ELEMENTS = 2**21


class LocalKernel(NamedTuple):
    """What makes two batches similar, for the local term.

    Attributes:
        inverse_length_scales: For the four leading terms.
        feature_length_scale: For all features together.
    """

    inverse_length_scales: tuple[float, float, float, float]
    feature_length_scale: float


EARLY_RESULT_KERNEL = LocalKernel((0.0, 0.5, 0.5, 0.5), 4.0)
COMPOSITION_KERNEL = LocalKernel((0.0, 0.0, 0.0, 1 / 6), 1.0)


def build_gain_terms(
    early: Floats, predicted_early: Floats, predicted: Floats, features: Floats
) -> Floats:
    """Build the regressors of a `GainModel`.

    Args:
        early: [rows], the measured early results.
        predicted_early: [rows], the model's predictions at the early age.
        predicted: [rows], the model's predictions at the later age.
        features: [rows, features].

    Returns:
        [rows, 4 + features]: 1, the early residual, the predicted gain, `early` and `features`.
    """
    residual, gain = early - predicted_early, predicted - predicted_early
    return np.column_stack((np.ones(len(early)), residual, gain, early, features))


@dataclass(frozen=True)
class GainModel:
    """later = x · weights + sum over i of coefficients[i] * exp(-|x / length scales - points[i]|).

    Attributes:
        weights: [terms].
        inverse_length_scales: [terms].
        points: [pairs, terms], the training regressors times `inverse_length_scales`.
        coefficients: [pairs].
        errors: [pairs], the leave-one-mix-out forecast minus the measured result.
    """

    weights: Tensor
    inverse_length_scales: Tensor
    points: Tensor
    coefficients: Tensor
    errors: Floats

    @classmethod
    def fit(
        cls,
        terms: Floats,
        later: Floats,
        mixes: Integers,
        variance_grid: Sequence[tuple[float, float]] = _VARIANCE_GRID,
        kernel: LocalKernel = EARLY_RESULT_KERNEL,
    ) -> Self:
        """Fit to pairs of an early and a later test.

        Args:
            terms: [pairs, terms], from `build_gain_terms`.
            later: [pairs], the measured later results.
            mixes: [pairs], each pair's mix index.
            variance_grid: Candidate (local variance, noise variance) pairs, which are averaged with
                their likelihoods as weights. The middle one is used to detect outliers.
            kernel: The length scales of the local term.

        Returns:
            The fitted model.
        """
        X, mix_indices = torch.from_numpy(terms), torch.tensor(mixes)
        prior_weights, prior_variances, inverse_length_scales = _build_prior(X, kernel)
        # The constant and the early residual are not centred.
        mean = X.mean(0)
        mean[:2] = 0
        centered, points = X - mean, X * inverse_length_scales
        y = torch.from_numpy(later) - X @ prior_weights
        linear_covariance = centered * prior_variances @ centered.T
        local_correlation = _compute_correlation(points, points)
        is_same_mix = (mix_indices[:, None] == mix_indices).double()

        def factorize_covariance(local_variance: float, noise_variance: float) -> ExactInference:
            covariance = torch.add(linear_covariance, local_correlation, alpha=local_variance)
            covariance.add_(is_same_mix, alpha=_MIX_NOISE_FRACTION * noise_variance)
            covariance.diagonal().add_((1 - _MIX_NOISE_FRACTION) * noise_variance)
            return ExactInference.from_covariance(covariance)

        # Winsorising the residuals limits the influence of an entry error or a mismatched pair.
        central_variances = variance_grid[len(variance_grid) // 2]
        _, residuals = factorize_covariance(*central_variances).cross_validate(y, mix_indices)
        limit = _OUTLIER_THRESHOLD * float(np.median(residuals.abs().numpy()))
        excess = residuals - residuals.clamp(-limit, limit)
        y = y - excess

        log_likelihoods = torch.stack(
            [
                factorize_covariance(*pair).compute_profile_log_likelihood(y)
                for pair in variance_grid
            ]
        )
        # The likelihood is tempered, because pairs from one mix or laboratory are not independent.
        grid_weights = (log_likelihoods / 2).softmax(0)
        local_variance, noise_variance = (grid_weights @ X.new_tensor(variance_grid)).tolist()
        inference = factorize_covariance(local_variance, noise_variance)
        coefficients, residuals = inference.cross_validate(y, mix_indices)
        weights = prior_variances * (coefficients @ centered)
        weights[0] -= weights @ mean
        return cls(
            prior_weights + weights,
            inverse_length_scales,
            points,
            local_variance * coefficients,
            -(residuals + excess).numpy(),
        )

    def __call__(self, terms: Floats) -> Floats:
        """Forecast the later results [rows] from `terms` [rows, terms]."""
        forecasts = []
        for X in torch.from_numpy(terms).split(_MAX_KERNEL_ELEMENTS // len(self.points)):
            correlation = _compute_correlation(X * self.inverse_length_scales, self.points)
            forecasts.append(X @ self.weights + correlation @ self.coefficients)
        return torch.cat(forecasts).numpy()


def _build_prior(X: Tensor, kernel: LocalKernel) -> tuple[Tensor, Tensor, Tensor]:
    """Return the prior weight, prior variance and inverse length scale of each column of `X`."""
    feature_count = X.shape[1] - len(PRIOR_WEIGHTS)
    variance = _FEATURE_VARIANCE / max(1, feature_count)
    inverse_length_scale = 1 / (kernel.feature_length_scale * max(1, feature_count) ** 0.5)
    return (
        X.new_tensor([*PRIOR_WEIGHTS, *[0.0] * feature_count]),
        X.new_tensor([*_PRIOR_VARIANCES, *[variance] * feature_count]),
        X.new_tensor([*kernel.inverse_length_scales, *[inverse_length_scale] * feature_count]),
    )


def _compute_correlation(queries: Tensor, points: Tensor) -> Tensor:
    return torch.cdist(queries, points).neg_().exp_()
