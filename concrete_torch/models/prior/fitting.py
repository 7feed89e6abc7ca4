"""Fitting of the prior's network to one or more tables, by robust bounded least squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from concrete_torch.arrays import Floats, Integers
from concrete_torch.models.prior.model import (
    HIDDEN_UNIT_COUNT,
    INPUT_SCALES,
    WEIGHT_COUNT,
    Prior,
    split_layers,
)

# The loss is quadratic for errors below this, in √MPa, and linear above it.
_ROBUST_LOSS_SCALE = 0.7
# Ridge penalties on each table's linear term, relative to that table's mean squared error.
_TABLE_SLOPE_PENALTY, _TABLE_INTERCEPT_PENALTY = 0.3, 0.03
_MAX_EVALUATIONS = 60


class SourceTable(NamedTuple):
    """A table to which a prior is fitted.

    Attributes:
        scores: [rows, inputs], from `PriorInputs.compute_scores`.
        sqrt_targets: [rows], the square roots of the targets in their base unit.
        mix_indices: [rows].
    """

    scores: Floats
    sqrt_targets: Floats
    mix_indices: Integers


def fit_prior(
    sources: Sequence[SourceTable],
    penalty: float,
    base_prior: Prior | None = None,
    monotone: bool = True,
) -> tuple[float, ...]:
    """Fit the network's weights.

    Tables have equal weight. With several, each also has a linear term, which is then discarded.

    Args:
        sources: The tables.
        penalty: The ridge penalty on the distance of the weights from those of `base_prior`.
        base_prior: The initial weights and the ridge's centre. None penalises the weights' norm.
        monotone: Whether the output must increase with age and decrease with water/binder.

    Returns:
        The `WEIGHT_COUNT` weights for a `Prior`.
    """
    input_count, table_count = len(INPUT_SCALES), len(sources) if len(sources) > 1 else 0
    inputs = np.vstack([np.column_stack((s.scores, np.ones(len(s.scores)))) for s in sources])
    targets = np.concatenate([source.sqrt_targets for source in sources])
    table_weights = [np.bincount(s.mix_indices)[s.mix_indices] ** -0.5 for s in sources]
    root_weights = np.concatenate([np.sqrt(weights / weights.sum()) for weights in table_weights])
    table_indices = np.repeat(range(len(sources)), [len(source.scores) for source in sources])
    table_inputs = np.hstack(
        [inputs[:, :0], *(inputs * (table_indices == k)[:, None] for k in range(table_count))]
    )

    def build_vector(hidden: list[float], output: float, bias: float, table: list[float]) -> Floats:
        """Repeat the entries for one hidden unit and for one table, in the parameters' order."""
        return np.array(
            [*hidden * HIDDEN_UNIT_COUNT, *[output] * HIDDEN_UNIT_COUNT, bias, *table * table_count]
        )

    hidden_penalties = [penalty] * input_count + [penalty / 10]
    table_penalties = [_TABLE_SLOPE_PENALTY] * input_count + [_TABLE_INTERCEPT_PENALTY]
    root_penalties = np.sqrt(build_vector(hidden_penalties, penalty / 16, 0, table_penalties))
    # Input 0 is log water/binder, and input 1 is log age.
    unbounded = [np.inf] * (input_count + 1)
    lower = (
        -build_vector([np.inf, 0, *unbounded[2:]], 0, np.inf, unbounded) if monotone else -np.inf
    )
    upper = build_vector([0, *unbounded[1:]], np.inf, np.inf, unbounded) if monotone else np.inf
    initial_hidden = [-0.3, 0.3] + [0] * (input_count - 1)
    initial = build_vector(initial_hidden, 1, targets.mean(), [0] * (input_count + 1))
    initial += np.random.default_rng(0).normal(0, 0.1, len(initial))
    ridge_center = np.zeros_like(initial)
    if base_prior is not None:
        initial[:WEIGHT_COUNT] = ridge_center[:WEIGHT_COUNT] = base_prior.weights

    def compute_forward(weights: Floats) -> tuple[Floats, Floats]:
        """Return the hidden activations and the errors."""
        hidden, output = split_layers(weights)
        activations = np.tanh(inputs @ hidden.T)
        predictions = activations @ output[:-1] + output[-1] + table_inputs @ weights[WEIGHT_COUNT:]
        return activations, predictions - targets

    def compute_residuals(weights: Floats) -> Floats:
        errors = compute_forward(weights)[1]
        robust_errors = errors * (1 + (errors / _ROBUST_LOSS_SCALE) ** 2) ** -0.25
        ridge_terms = root_penalties * (weights - ridge_center)
        return np.concatenate((root_weights * robust_errors, ridge_terms))

    def compute_jacobian(weights: Floats) -> Floats:
        activations, errors = compute_forward(weights)
        deltas = (1 - activations**2) * split_layers(weights)[1][:-1]
        hidden_jacobian = (deltas[:, :, None] * inputs[:, None]).reshape(len(inputs), -1)
        jacobian = np.column_stack((hidden_jacobian, activations, inputs[:, -1], table_inputs))
        base = 1 + (errors / _ROBUST_LOSS_SCALE) ** 2
        robust_slopes = root_weights * (base + 1) / 2 * base**-1.25
        return np.vstack((robust_slopes[:, None] * jacobian, np.diag(root_penalties)))

    # The matrices are small, and idle BLAS threads slow other jobs on the same cores.
    with threadpool_limits(1, "blas"):
        result = least_squares(
            compute_residuals,
            np.clip(initial, lower, upper),
            compute_jacobian,
            (lower, upper),
            max_nfev=_MAX_EVALUATIONS,
        )
    return tuple(result.x[:WEIGHT_COUNT].tolist())
