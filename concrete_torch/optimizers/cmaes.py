"""Covariance matrix adaptation (Hansen's tutorial of 2016, with negative weights).

Samples are mean + sigma * A z, where C = A A'. A is C's Cholesky factor, and A^-1 whitens the
step size's path in place of C^-1/2 (Krause, Arbones and Igel 2016), so no eigendecomposition is
needed. The box is mapped to the unit cube, and clipped samples update the distribution.

`Swarm.memory` is [runs, 2 D + 5, D]: the fields of `_Distribution`, one after another.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.base import Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import define_hyperparameter


class _Distribution(NamedTuple):
    """Each field is [runs, 1, D] or [runs, D, D]. A scalar is repeated along its row."""

    mean: Tensor
    sigma: Tensor
    sigma_path: Tensor
    path_variance: Tensor  # of each coordinate of `sigma_path` under random selection
    covariance_path: Tensor
    covariance: Tensor
    factor: Tensor  # A', upper triangular


class CovarianceMatrixAdaptation(Algorithm):
    @dataclass(frozen=True)
    class Params(Algorithm.Params):
        """None selects the tutorial's formula in D and the population."""

        initial_std: float = define_hyperparameter(0.1, 1e-12, 1)  # as a fraction of the box
        parent_fraction: float = define_hyperparameter(0.5, 0, 1)
        mean_learning_rate: float = define_hyperparameter(1.0, 0, 1)
        rank_one_rate: float | None = define_hyperparameter(None, 0, 1)
        rank_mu_rate: float | None = define_hyperparameter(None, 0, 1)
        covariance_path_rate: float | None = define_hyperparameter(None, 0, 1)
        sigma_path_rate: float | None = define_hyperparameter(None, 0, 1)
        sigma_damping: float | None = define_hyperparameter(None, 1e-3)
        active: bool = True  # the worse individuals get negative weights

    params: Params
    needs_box = False

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        (_, population, n), params = self.shape, self.params
        ranks = torch.arange(1, population + 1, dtype=torch.float64, device="cpu")
        raw = math.log(max(population * params.parent_fraction, 1) + 0.5) - ranks.log()
        positive, negative = raw.clamp(min=0), raw.clamp(max=0)
        mu = self.effective_count = _count_effective_weights(positive)

        def get_rate(name: str, default: float) -> float:
            return default if (value := getattr(params, name)) is None else float(value)

        self.c_1 = get_rate("rank_one_rate", 2 / ((n + 1.3) ** 2 + mu))
        c_mu = get_rate("rank_mu_rate", 2 * (mu - 2 + 1 / mu) / ((n + 2) ** 2 + mu))
        self.c_mu = max(0.0, min(1 - self.c_1, c_mu))
        self.c_c = get_rate("covariance_path_rate", (4 + mu / n) / (n + 4 + 2 * mu / n))
        self.c_sigma = get_rate("sigma_path_rate", (mu + 2) / (n + mu + 5))
        excess = max(0, math.sqrt(max(0, mu - 1) / (n + 1)) - 1)
        self.damping = get_rate("sigma_damping", 1 + 2 * excess + self.c_sigma)
        self.expected_norm = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        weights = positive / positive.sum()
        if params.active and self.c_mu > 0 and negative.any():
            negative_sum = min(
                1 + self.c_1 / self.c_mu,
                1 + 2 * _count_effective_weights(negative) / (mu + 2),
                (1 - self.c_1 - self.c_mu) / (n * self.c_mu),  # C stays positive definite
            )
            weights -= negative / negative.sum() * negative_sum
        self.weight_sum, self.weights = float(weights.sum()), weights.to(self.width)

    def start(self, random: RandomSource) -> Tensor:
        samples = random.normal(*self.shape) * self.params.initial_std + 0.5
        return torch.addcmul(self.space.lower, samples, self.width)

    def first_memory(self, positions: Tensor, fitness: Tensor) -> Tensor:
        zeros = torch.zeros_like(positions[:, :1])
        identity = torch.diag_embed(zeros[:, 0] + 1)
        mean, sigma = zeros + 0.5, zeros + self.params.initial_std
        initial = _Distribution(mean, sigma, zeros, zeros, zeros, identity, identity)
        return self._update_distribution(initial, positions, fitness)

    def draw(self, random: RandomSource, generations: range) -> Draws:
        return (random.normal(len(generations), *self.shape),)

    def propose(self, swarm: Swarm, draws: Draws) -> Tensor:
        state = _unpack_distribution(swarm.memory)
        samples = torch.addcmul(state.mean, torch.bmm(draws[0], state.factor), state.sigma)
        return torch.addcmul(self.space.lower, samples, self.width)

    def remember(self, swarm: Swarm, positions: Tensor, fitness: Tensor) -> Tensor:
        return self._update_distribution(_unpack_distribution(swarm.memory), positions, fitness)

    def _update_distribution(self, old: _Distribution, x: Tensor, fitness: Tensor) -> Tensor:
        n, limits = self.shape[2], torch.finfo(x.dtype)
        samples = ((x - self.space.lower) / self.width).nan_to_num_(0.5)
        steps = (samples - old.mean) / old.sigma  # y, [runs, population, D]
        whitened = torch.linalg.solve_triangular(old.factor, steps, upper=True, left=False)
        weights = self.weights[fitness.argsort(dim=1, stable=True).argsort(1)][:, None]
        parent_weights = weights.clamp(min=0)
        step = torch.bmm(parent_weights, steps)
        mean = torch.addcmul(old.mean, old.sigma, step, value=self.params.mean_learning_rate)

        def advance_path(path: Tensor, rate: float, step: Tensor) -> Tensor:
            gain = math.sqrt(rate * (2 - rate) * self.effective_count)
            return (path * (1 - rate)).add_(step, alpha=gain)

        sigma_path = advance_path(old.sigma_path, self.c_sigma, torch.bmm(parent_weights, whitened))
        path_variance = 1 - (1 - old.path_variance) * (1 - self.c_sigma) ** 2
        norm_ratio = sigma_path.norm(dim=2, keepdim=True) / self.expected_norm
        growth = ((norm_ratio - 1) * (self.c_sigma / self.damping)).clamp_(max=1).exp_()
        sigma = (old.sigma * growth).clamp_(limits.eps, 1 / limits.eps)

        # While sigma is growing fast, the covariance's path is stalled.
        is_stalled = norm_ratio >= (1.4 + 2 / (n + 1)) * path_variance[..., :1].sqrt()
        path = advance_path(old.covariance_path, self.c_c, step * ~is_stalled)
        stall_loss = is_stalled.to(x.dtype) * (self.c_1 * self.c_c * (2 - self.c_c))
        decay = stall_loss + (1 - self.c_1 - self.c_mu * self.weight_sum)
        squared_norms = whitened.square().sum(2)[:, None].clamp_(min=limits.eps)
        rank_weights = weights.where(weights >= 0, weights * n / squared_norms) * self.c_mu
        covariance = (old.covariance * decay).baddbmm_(steps.mT * rank_weights, steps)
        covariance.baddbmm_(path.mT, path, alpha=self.c_1)

        # Once rounding makes C indefinite, or it has collapsed, the last valid one stays in use.
        factor, status = torch.linalg.cholesky_ex(covariance, upper=True)
        is_valid = (status == 0) & (factor.diagonal(dim1=1, dim2=2).amin(1) > limits.eps)
        covariance = covariance.where(is_valid[:, None, None], old.covariance)
        factor = factor.where(is_valid[:, None, None], old.factor)
        return torch.cat((mean, sigma, sigma_path, path_variance, path, covariance, factor), 1)


def _count_effective_weights(weights: Tensor) -> float:
    return float(weights.sum() ** 2 / weights.square().sum())


def _unpack_distribution(memory: Tensor) -> _Distribution:
    dimension_count = memory.shape[2]
    return _Distribution(*memory.split_with_sizes([1] * 5 + [dimension_count] * 2, 1))
