"""Exact Gaussian process regression, for any covariance function.

The ensemble's Gaussian process, the strength-gain forecast and the mix design's surrogates each
build their covariance matrices and use this module for the linear algebra. The prior mean is zero.
The equations are from Rasmussen and Williams, Gaussian Processes for Machine Learning, sections
2.2 and 5.4.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

# Folds up to this size are solved in one batch, and larger ones individually to bound the memory.
_MAX_BATCHED_FOLD_SIZE = 64
_JITTER_GROWTH = 4
# Keeps the profile likelihood finite when every target is zero.
_MIN_QUADRATIC_FORM = 1e-12


class CrossValidationResult(NamedTuple):
    """The result of `ExactInference.cross_validate`. Both fields have the shape of its `targets`.

    Attributes:
        coefficients: K⁻¹ y, for the fit to all rows.
        residuals: Each target minus its posterior mean given the other folds, in float64.
    """

    coefficients: Tensor
    residuals: Tensor


@dataclass(frozen=True)
class ExactInference:
    """A factorised training covariance K = k(X, X) + noise, and the posterior that follows from it.

    Below, K* = k(X*, X) is the covariance of the query points with the training points.

    Attributes:
        cholesky_factor: [rows, rows], the lower triangular L with K = L Lᵀ.
    """

    cholesky_factor: Tensor

    @classmethod
    def from_covariance(cls, covariance: Tensor, jitter: Tensor | float | None = None) -> Self:
        """Factorise a training covariance.

        Args:
            covariance: [rows, rows], including the noise. A retry modifies it in place.
            jitter: A positive variance. While the factorisation fails, 4, 16, ... times `jitter` is
                added to the diagonal and non-finite entries are set to zero. None allows no retry.

        Returns:
            The factorisation.

        Raises:
            torch.linalg.LinAlgError: If `jitter` is None and `covariance` is not positive definite.
        """
        if jitter is None:
            return cls(torch.linalg.cholesky(covariance))
        factor, error_code = torch.linalg.cholesky_ex(covariance)
        while error_code:
            jitter = _JITTER_GROWTH * jitter
            covariance.diagonal().add_(jitter)
            factor, error_code = torch.linalg.cholesky_ex(covariance.nan_to_num_(0, 0, 0))
        return cls(factor)

    @cached_property
    def precision(self) -> Tensor:
        """K⁻¹, [rows, rows]."""
        return torch.cholesky_inverse(self.cholesky_factor)

    def compute_coefficients(self, targets: Tensor) -> Tensor:
        """Solve K c = y. The posterior mean at the query points is K* c.

        Args:
            targets: y, as [rows] or [rows, outputs].

        Returns:
            c, with the shape of `targets`.
        """
        columns = targets if targets.ndim == 2 else targets[:, None]
        return torch.cholesky_solve(columns, self.cholesky_factor).reshape(targets.shape)

    def predict_variance(self, cross_covariance: Tensor, prior_variance: Tensor) -> Tensor:
        """Compute the posterior variance diag(k(X*, X*) - K* K⁻¹ K*ᵀ).

        Args:
            cross_covariance: K*, [queries, rows].
            prior_variance: [queries], the diagonal of k(X*, X*). Add the noise variance to it for
                the variance of a new observation.

        Returns:
            [queries], never negative.
        """
        return (prior_variance - self._whiten(cross_covariance.T).square().sum(0)).clamp(min=0)

    def predict_covariance(self, cross_covariance: Tensor, prior_covariance: Tensor) -> Tensor:
        """Compute the joint posterior covariance k(X*, X*) - K* K⁻¹ K*ᵀ.

        Args:
            cross_covariance: K*, [queries, rows].
            prior_covariance: k(X*, X*), [queries, queries].

        Returns:
            [queries, queries].
        """
        whitened = self._whiten(cross_covariance.T)
        return torch.addmm(prior_covariance, whitened.T, whitened, alpha=-1)

    def compute_profile_log_likelihood(self, targets: Tensor) -> Tensor:
        """Compute the maximum over s of log N(y; 0, s K), which is at s = yᵀ K⁻¹ y / rows.

        Args:
            targets: y, [rows].

        Returns:
            The log marginal likelihood at that scale, as a scalar.
        """
        quadratic_form = self._whiten(targets[:, None]).square().sum() + _MIN_QUADRATIC_FORM
        log_scale = (2 * math.pi * quadratic_form / len(targets)).log()
        return -len(targets) / 2 * (log_scale + 1) - self.cholesky_factor.diagonal().log().sum()

    def cross_validate(self, targets: Tensor, folds: Tensor) -> CrossValidationResult:
        """Cross-validate without refitting: fold I has the residuals ([K⁻¹]_II)⁻¹ [K⁻¹ y]_I.

        Args:
            targets: y, as [rows] or [rows, outputs].
            folds: [rows], each row's integer fold label. Folds may differ in size.

        Returns:
            The coefficients of the fit to all rows, and the out-of-fold residuals.
        """
        coefficients = self.precision @ targets
        columns = coefficients.double().reshape(len(folds), -1)
        residuals = torch.empty_like(columns)
        sorted_folds, order = folds.sort(stable=True)
        fold_sizes = sorted_folds.unique_consecutive(return_counts=True)[1]
        row_fold_sizes = fold_sizes.repeat_interleave(fold_sizes)
        for size in fold_sizes.unique().tolist():
            fold_indices = order[row_fold_sizes == size].view(-1, size)
            batch_size = len(fold_indices) if size <= _MAX_BATCHED_FOLD_SIZE else 1
            for indices in fold_indices.split(batch_size):
                blocks = self.precision[indices[:, :, None], indices[:, None]].double()
                residuals[indices] = torch.linalg.solve(blocks, columns[indices])
        return CrossValidationResult(coefficients, residuals.reshape(targets.shape))

    def _whiten(self, columns: Tensor) -> Tensor:
        """Return L⁻¹ `columns`."""
        return torch.linalg.solve_triangular(self.cholesky_factor, columns, upper=False)


def cross_validate_noise_variances(
    covariance: Tensor, targets: Tensor, noise_variances: Sequence[float]
) -> Tensor:
    """Compute the leave-one-out residuals [K⁻¹ y]_i / [K⁻¹]_ii for several noise variances.

    This equals `ExactInference.cross_validate` with one row in each fold, but one
    eigendecomposition serves every K = `covariance` + noise variance * I.

    Args:
        covariance: k(X, X), [rows, rows], without noise.
        targets: y, [rows].
        noise_variances: The positive variances to evaluate.

    Returns:
        [noise variances, rows]: each target minus its posterior mean given the other rows.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    inverse_eigenvalues = 1 / (eigenvalues + targets.new_tensor(noise_variances)[:, None])
    coefficients = (inverse_eigenvalues * (targets @ eigenvectors)) @ eigenvectors.T
    residuals: Tensor = coefficients / (inverse_eigenvalues @ eigenvectors.square().T)
    return residuals
