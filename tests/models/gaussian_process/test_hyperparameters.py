"""The covariance function and the likelihood's gradient, against direct implementations."""

import numpy as np
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from concrete_torch.kernels.covariance import MISMATCH_SCALE, warp_towards_ranks
from concrete_torch.models.gaussian_process.hyperparameters import (
    JITTER,
    BlockLikelihood,
    Hyperparameters,
    TrainingData,
)
from concrete_torch.models.gaussian_process.model import GaussianProcess

INPUT_COUNT = 3
PARAMETER_COUNT = 6 * INPUT_COUNT + 10


def draw_normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def compute_reference_covariance(X, warped, hyperparameters):
    length_scales, rates, variances, _ = hyperparameters
    scaled = (X.unsqueeze(1) - X) / length_scales[:, None, None]
    matern_radii, exponential_radii = (scaled.square().sum(3) + 1e-30).sqrt()
    differences = (warped.unsqueeze(1) - warped).abs()
    distances = differences @ rates[0].T + (differences / MISMATCH_SCALE).clamp(max=1) @ rates[1].T
    matern = (1 + 3**0.5 * matern_radii) * torch.exp(-(3**0.5) * matern_radii)
    return torch.dstack((matern, torch.exp(-exponential_radii), torch.exp(-distances))) @ variances


def test_covariance_is_the_sum_of_its_terms():
    X, quantiles = (
        draw_normal(20, INPUT_COUNT).round(decimals=1),
        draw_normal(INPUT_COUNT, 5, seed=1),
    )
    parameters = Hyperparameters.from_logarithms(draw_normal(PARAMETER_COUNT, seed=2), INPUT_COUNT)
    model = GaussianProcess(torch.arange(INPUT_COUNT), X, X[:, 0], quantiles, *parameters[:3])
    expected = compute_reference_covariance(X, warp_towards_ranks(X, quantiles), parameters)
    assert_close(model.covariance.evaluate(X), expected)

    radial_only = parameters._replace(variances=parameters.variances * torch.tensor([1, 1, 0, 0]))
    terms = zip(parameters.variances, parameters.length_scales.numpy(), (1.5, 0.5), strict=False)
    expected = sum(float(variance) * Matern(scales, nu=nu)(X) for variance, scales, nu in terms)
    np.testing.assert_allclose(compute_reference_covariance(X, X, radial_only), expected)


def test_likelihood_gradient_matches_autograd():
    X = draw_normal(30, INPUT_COUNT).round(decimals=1)
    y, age, mix_indices = draw_normal(30, seed=1), draw_normal(30, seed=2), torch.arange(30) // 3
    bases = tuple(draw_normal(30, 2, seed=seed) for seed in (3, 4, 5))
    log_parameters = (draw_normal(PARAMETER_COUNT, seed=6) / 2).requires_grad_()
    parameters = Hyperparameters.from_logarithms(log_parameters, INPUT_COUNT)
    is_same_mix = (mix_indices[:, None] == mix_indices).double()
    effects = [is_same_mix, is_same_mix * age.outer(age), torch.eye(30), *(b @ b.T for b in bases)]
    covariance = compute_reference_covariance(X, X.tanh(), parameters) + JITTER * torch.eye(30)
    covariance = covariance + torch.dstack(effects) @ parameters.effect_variances
    for block in (slice(15), slice(15, 30)):
        normal = torch.distributions.MultivariateNormal(0 * y[block], covariance[block, block])
        (-normal.log_prob(y[block])).backward(retain_graph=True)

    data = TrainingData(X, X.tanh(), y, mix_indices, age, bases)
    likelihood = BlockLikelihood(data, torch.arange(30).view(2, 15))
    detached = Hyperparameters.from_logarithms(log_parameters.detach(), INPUT_COUNT)
    assert_close(likelihood.compute_gradient(detached), log_parameters.grad)
