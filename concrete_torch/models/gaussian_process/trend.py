"""The Gaussian process's mean function: fixed tanh basis functions with non-negative weights.

For a compressive strength, every basis function is non-increasing in water and the kernel excludes
water. The posterior mean is then non-increasing in water, whatever the training data.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.networks.stack import Networks

# The values in `Trend.unit_kinds`.
WATER_UNIT, LINEAR_UNIT, PRIOR_UNIT, CONSTANT_UNIT = range(4)
# The locations and the slope of the sigmoid steps in each feature that depends on water.
_STEP_LOCATIONS = (-2.0, -1.0, 0.0, 1.0, 2.0)
_STEP_SLOPE = 0.8
# Units on water/binder and one other feature model the interaction of the two.
_INTERACTION_SLOPE, _INTERACTION_BIAS = 0.5, 0.7
_LINEAR_SLOPE = 1 / 3
# The sum of the water units' prior mean weights, when there is no prior from other tables.
_TOTAL_WATER_WEIGHT = 1.5


@dataclass(frozen=True)
class Trend:
    """The basis of the mean function `m(x) = sum_j w_j * tanh(layer_j @ [x, 1])`, with `w >= 0`.

    Attributes:
        layer: [units, features + 1], with the bias last.
        unit_kinds: [units], each `WATER_UNIT`, `LINEAR_UNIT`, `PRIOR_UNIT` or `CONSTANT_UNIT`.
        prior_mean: [units], the prior mean of `w`.
        offset_weights: [units], the part of `w` that is already subtracted from
            `TrainingProblem.y`.
    """

    layer: Tensor
    unit_kinds: Tensor
    prior_mean: Tensor
    offset_weights: Tensor

    @classmethod
    def from_problem(cls, problem: TrainingProblem) -> Self:
        """Build the basis for a problem's features.

        Args:
            problem: The encoded training rows.

        Returns:
            The basis, on the problem's device.
        """
        axes = torch.eye(problem.features.shape[1] + 1, dtype=problem.features.dtype)
        bias = axes[-1]
        water_units = _build_water_units(problem, axes)
        # A pair of opposite units acts as one unit whose weight may have either sign.
        linear_units = [
            direction * _LINEAR_SLOPE * axes[index]
            for index, sign in enumerate(problem.water_signs)
            if not sign
            for direction in (-1, 1)
        ]
        prior_units, prior_output = axes[:0], axes.new_zeros(0)
        if problem.prior is not None:
            prior_units, output_layer = (matrix.cpu() for matrix in problem.prior.get_layers(0))
            prior_output = output_layer[0, :-1]
        units_by_kind = {
            WATER_UNIT: water_units,
            LINEAR_UNIT: linear_units,
            PRIOR_UNIT: list(prior_units),
            CONSTANT_UNIT: [bias, -bias],
        }
        layer = torch.stack([unit for units in units_by_kind.values() for unit in units])
        kinds = torch.tensor([kind for kind, units in units_by_kind.items() for _ in units])
        offset = axes.new_zeros(len(kinds)).masked_scatter_(kinds == PRIOR_UNIT, prior_output)
        water_weight = (1 - problem.prior_weight) * _TOTAL_WATER_WEIGHT / max(1, len(water_units))
        prior_mean = offset + water_weight * (kinds == WATER_UNIT).to(axes.dtype)
        return cls(*(tensor.to(problem.X.device) for tensor in (layer, kinds, prior_mean, offset)))

    def compute_activations(self, features: Tensor) -> Tensor:
        """Evaluate the basis functions.

        Args:
            features: [rows, features].

        Returns:
            [rows, units].
        """
        return torch.addmm(self.layer[:, -1], features, self.layer[:, :-1].T).tanh_()

    def build_network(self, weights: Tensor, constant: Tensor) -> Networks:
        """Express a fitted mean function as a network, without its units of zero weight.

        Args:
            weights: [units], the output weights.
            constant: The output bias, a scalar.

        Returns:
            One network with one hidden layer of at least one unit.
        """
        active = (weights != 0).nonzero()[:, 0] if weights.any() else weights.new_zeros(1).long()
        vector = torch.cat((self.layer[active].flatten(), weights[active], constant.reshape(1)))
        return Networks(self.layer.shape[1] - 1, ((len(active),),), "tanh", vector[None])


def _build_water_units(problem: TrainingProblem, axes: Tensor) -> list[Tensor]:
    """Return the units that decrease with water. `axes` is the identity on [features, bias]."""
    bias, signs = axes[-1], problem.water_signs[: problem.X.shape[1]]
    steps = [
        _STEP_SLOPE * (location * bias - sign * axes[index])
        for index, sign in enumerate(signs)
        if sign
        for location in _STEP_LOCATIONS
    ]
    if not steps:
        return []
    water_axis = axes[problem.water_feature_index]
    interactions = [
        _INTERACTION_SLOPE * (direction * axes[index] - water_axis) + shift * bias
        for index, sign in enumerate(signs)
        if not sign
        for direction in (-1, 1)
        for shift in (-_INTERACTION_BIAS, _INTERACTION_BIAS)
    ]
    return steps + interactions


def solve_nonnegative(gram: Floats, moments: Floats) -> Floats:
    """Minimise `x @ gram @ x / 2 - x @ moments` subject to `x >= 0`.

    Args:
        gram: [n, n], positive semidefinite with a positive diagonal.
        moments: [n].

    Returns:
        [n], the minimiser.
    """
    scale = np.sqrt(np.diag(gram))
    factor = np.linalg.cholesky(gram / scale / scale[:, None] + 1e-9 * np.eye(len(gram)))
    right_side = solve_triangular(factor, moments / scale, lower=True)
    return nnls(factor.T, right_side, maxiter=50 * len(gram))[0] / scale
