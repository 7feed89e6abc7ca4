"""Maximum a posteriori estimation of the Gaussian process's length scales and variances.

The marginal likelihood is approximated by a sum over small blocks of neighbouring mixes. Dense
blocks identify short length scales that a uniform subsample would miss, and the cost of a step does
not depend on the row count.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from concrete_torch.kernels.covariance import (
    MISMATCH_SCALE,
    RADIAL_TERM_COUNT,
    compute_correlations_,
)
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.models.gaussian_process.model import compute_radial_weights
from concrete_torch.networks.adam import Adam

# Added to the covariance's diagonal, for a target of variance 1.
JITTER = 1e-3

_BLOCK_COUNT, _BLOCKS_PER_STEP = 16, 2
_STEP_COUNT, _LEARNING_RATE = 48, 0.3
# With more inputs than this, blocks get fewer rows, so that their memory stays constant.
_MAX_INPUTS_AT_FULL_BLOCK_SIZE = 32
# Relative to the hyperprior, the likelihood has the weight of at most this many rows.
_MAX_EFFECTIVE_ROWS = 1000

# The hyperprior is log-normal. These are the means of the logarithms, for a target of variance 1.
_LOG_LENGTH_SCALES = (2.3, 1.2)
_LOG_RATES = ((-2.5, -1.5), (-4.0, -1.5))
_LOG_TERM_STDS = (0.0, -1.0, -0.7, -1.2)
# In the order of `Hyperparameters.effect_variances`.
_LOG_EFFECT_STDS = (-1.5, -2.3, -1.6, -2.3, -1.5, -0.7)
_MIN_HYPERPRIOR_STD, _MAX_HYPERPRIOR_STD = 0.4, 1.8


class TrainingData(NamedTuple):
    """The rows from which the hyperparameters are estimated."""

    X: Tensor  # [rows, inputs]
    warped: Tensor  # [rows, inputs]: X after `warp_towards_ranks`
    y: Tensor  # [rows]
    mix_indices: Tensor  # [rows]
    age: Tensor  # [rows]: standardised, or zeros if the table has no age
    trend_bases: tuple[Tensor, ...]  # [rows, basis functions] for each of the trend's three groups

    def select_rows(self, indices: Tensor) -> "TrainingData":
        """Return the rows at `indices`."""
        X, warped, y, mix_indices, age = (field[indices] for field in self[:5])
        trend_bases = tuple(basis[indices] for basis in self.trend_bases)
        return TrainingData(X, warped, y, mix_indices, age, trend_bases)


class Hyperparameters(NamedTuple):
    """The covariance function's parameters, as in `GaussianProcess`, and the random effects'."""

    length_scales: Tensor
    rates: Tensor
    variances: Tensor
    # [6]: a mix's random intercept, its random slope in age, the observation noise, and the
    # weights of the trend's three groups of basis functions.
    effect_variances: Tensor

    @classmethod
    def from_logarithms(cls, log_parameters: Tensor, input_count: int) -> Self:
        """Unpack the vector of log length scales, log rates and log standard deviations."""
        counts = len(_LOG_TERM_STDS), len(_LOG_EFFECT_STDS)
        scales, stds = log_parameters.exp().split([len(log_parameters) - sum(counts), sum(counts)])
        scales = scales.view(RADIAL_TERM_COUNT + 2 * len(_LOG_RATES[0]), input_count)
        rates = scales[RADIAL_TERM_COUNT:].unflatten(0, (2, -1))
        return cls(scales[:RADIAL_TERM_COUNT], rates, *stds.square().split(counts))


def fit_hyperparameters(
    data: TrainingData, max_block_rows: int, random: RandomSource
) -> Hyperparameters:
    """Minimise the negative log posterior by Adam, starting at the hyperprior's mean."""
    input_count = data.X.shape[1]
    size_factor = min(1, math.sqrt(_MAX_INPUTS_AT_FULL_BLOCK_SIZE / max(1, input_count)))
    blocks = _sample_blocks(data, int(max_block_rows * size_factor), random)
    batches = [BlockLikelihood(data, indices) for indices in blocks.split(_BLOCKS_PER_STEP)]
    log_scales = data.X.new_tensor([*_LOG_LENGTH_SCALES, *_LOG_RATES[0], *_LOG_RATES[1]])
    log_stds = data.X.new_tensor([*_LOG_TERM_STDS, *_LOG_EFFECT_STDS])
    prior_mean = torch.cat((log_scales.repeat_interleave(input_count), log_stds))
    # `prior_std` shrinks with `mix_count`, because small tables cannot identify every length scale.
    mix_count = len(data.mix_indices.unique())
    prior_std = min(max(0.6 * math.log(mix_count / 5), _MIN_HYPERPRIOR_STD), _MAX_HYPERPRIOR_STD)
    likelihood_weight = min(len(data.y), _MAX_EFFECTIVE_ROWS) / batches[0].y.numel()
    log_parameters = prior_mean.clone()
    optimizer = Adam(log_parameters)
    for step in range(_STEP_COUNT):
        hyperparameters = Hyperparameters.from_logarithms(log_parameters, input_count)
        gradient = batches[step % len(batches)].compute_gradient(hyperparameters)
        gradient.mul_(likelihood_weight).add_(log_parameters - prior_mean, alpha=prior_std**-2)
        optimizer.step(gradient, _LEARNING_RATE * min(prior_std, 1) * (1.05 - step / _STEP_COUNT))
    return Hyperparameters.from_logarithms(log_parameters, input_count)


def _sample_blocks(data: TrainingData, block_size: int, random: RandomSource) -> Tensor:
    """Return [blocks, block_size]: the indices of the rows nearest to randomly drawn mixes."""
    row_count = len(data.y)
    if row_count <= block_size:
        return torch.arange(row_count, device=data.y.device)[None]
    # The age column is zeroed, so that all tests of a mix are at the same distance.
    compositions = data.X * data.X.ne(data.age[:, None]).any(0)
    distances = torch.cdist(compositions[random.integers(row_count, _BLOCK_COUNT)], compositions)
    return distances.argsort(dim=1, stable=True)[:, :block_size]


class BlockLikelihood:
    """The summed marginal likelihood of the blocks of `data` at `indices` [blocks, block size].

    It precomputes the differences of each pair of rows in a block's lower triangle.
    """

    def __init__(self, data: TrainingData, indices: Tensor) -> None:
        self.block_count, block_size = indices.shape
        rows, columns = torch.tril_indices(block_size, block_size, device=indices.device)
        offsets = torch.arange(self.block_count, device=indices.device)[:, None] * block_size**2
        self.pair_indices = (offsets + rows * block_size + columns).flatten()
        self.y = data.y[indices].unsqueeze(2)

        def gather_pairs(matrices: Tensor) -> Tensor:
            return matrices.flatten(-3).index_select(-1, self.pair_indices)

        inputs = torch.cat((data.X, data.warped), 1).T.contiguous()
        differences = inputs.index_select(1, indices[:, rows].flatten())
        differences -= inputs.index_select(1, indices[:, columns].flatten())
        raw, warped = differences.abs_().split([data.X.shape[1]] * 2)
        self.squared_differences = raw.square()
        self.warped_differences = torch.cat((warped, (warped / MISMATCH_SCALE).clamp_(max=1)))
        mix_indices, age = data.mix_indices[indices], data.age[indices]
        is_same_mix = (mix_indices.unsqueeze(2) == mix_indices.unsqueeze(1)).to(data.X.dtype)
        self.identity = torch.eye(block_size, dtype=data.X.dtype, device=data.X.device)
        effects = [is_same_mix, is_same_mix * age.unsqueeze(2) * age.unsqueeze(1)]
        effects.append(self.identity.expand_as(is_same_mix))
        effects += [basis[indices] @ basis[indices].mT for basis in data.trend_bases]
        self.effects = gather_pairs(torch.stack(effects))
        # An off-diagonal pair occurs twice in the symmetric matrix, and a diagonal one once.
        self.pair_weights = 1 - self.effects[2] / 2

    def compute_gradient(self, hyperparameters: Hyperparameters) -> Tensor:
        """Return the negative log likelihood's gradient with respect to the log parameters.

        For a parameter θ it is tr((K⁻¹ - c cᵀ) dK/dθ) / 2, with c = K⁻¹ y. It is zero if a
        block's covariance is not positive definite.
        """
        length_scales, rates, variances, effect_variances = hyperparameters
        weights, rates = compute_radial_weights(length_scales), rates.transpose(0, 1).flatten(1)
        distances = torch.cat((weights @ self.squared_differences, rates @ self.warped_differences))
        radii = distances[:RADIAL_TERM_COUNT].sqrt()
        terms = compute_correlations_(distances)
        pair_covariances = torch.addmv(variances @ terms, self.effects.T, effect_variances)
        covariance = (JITTER * self.identity).repeat(self.block_count, 1, 1)
        covariance.view(-1).index_add_(0, self.pair_indices, pair_covariances)
        factor, error_codes = torch.linalg.cholesky_ex(covariance)
        # A failed factorisation may have a zero pivot, for which `cholesky_inverse` would raise.
        factor.diagonal(dim1=1, dim2=2).masked_fill_(error_codes[:, None] != 0, 1)
        precision = torch.cholesky_inverse(factor).mT  # symmetric, and contiguous when transposed
        coefficients = precision @ self.y
        covariance_gradient = precision.baddbmm_(coefficients, coefficients.mT, alpha=-1)
        pair_gradient = covariance_gradient.reshape(-1).index_select(0, self.pair_indices)
        pair_gradient.mul_(self.pair_weights)

        terms *= pair_gradient
        variance_gradient = terms.sum(1) * variances
        # d(term) / d(r²) is -term / (2 (1 + r)) for the Matérn term, and -term / (2 r) for exp(-r).
        radii[0] += 1
        terms[:RADIAL_TERM_COUNT] /= radii.clamp_(min=1e-4)
        length_gradient = terms[:RADIAL_TERM_COUNT] @ self.squared_differences.T * weights
        rate_gradient = terms[RADIAL_TERM_COUNT:] @ self.warped_differences.T * -rates
        gradient = torch.cat(
            (
                (length_gradient * variances[:RADIAL_TERM_COUNT, None]).flatten(),
                (rate_gradient * variances[RADIAL_TERM_COUNT:, None])
                .unflatten(1, (2, len(self.squared_differences)))
                .transpose(0, 1)
                .flatten(),
                2 * variance_gradient,
                2 * effect_variances * (self.effects @ pair_gradient),
            )
        )
        return gradient.nan_to_num_(0, 0, 0) * (error_codes == 0).all()
