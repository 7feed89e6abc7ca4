"""The damped least-squares step, solved by weights or by rows, whichever is cheaper.

Both solve (J'J + shift * I) d = J'r + ridge * w, and the step is -d. Where a factorisation fails,
d is not finite, and LM rejects the step like any other that does not lower the loss.
"""

from typing import NamedTuple

from torch import Tensor

from concrete_torch.kernels.dense_jacobian import DenseJacobian
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import estimate_forward_cost
from concrete_torch.kernels.normal_equations import GramMatrix, Jacobian


class WeightSystem(NamedTuple):
    """The system in J'J, with one unknown for each weight."""

    gram: GramMatrix  # J'J
    gradient: Tensor  # [networks, weights], J'r + ridge * w

    def solve(self, shift: Tensor, active_mask: Tensor) -> Tensor:
        return self.gram.solve_shifted(shift, self.gradient, active_mask)


class RowSystem(NamedTuple):
    """The system in JJ', with one unknown for each row.

    With k = ridge / shift, d = k w + J'(JJ' + shift * I)^-1 (r - k J w).
    """

    gram: GramMatrix  # JJ'
    jacobian: Jacobian | DenseJacobian
    ridge_terms: tuple[Tensor, Tensor] | None  # ridge * w, and J times that; None without a ridge

    def solve(self, shift: Tensor, active_mask: Tensor) -> Tensor:
        right_side, ridge_terms = self.jacobian.residuals, self.ridge_terms
        if ridge_terms:
            right_side = right_side - ridge_terms[1] / shift[:, None]
        solution = self.gram.solve_shifted(shift, right_side, active_mask)
        direction = self.jacobian.multiply_transposed(solution, active_mask)
        return direction.addcdiv_(ridge_terms[0], shift[:, None]) if ridge_terms else direction


class StepCost(NamedTuple):
    """The estimated cost of one network's LM step.

    Attributes:
        by_rows: Whether `RowSystem` is cheaper than `WeightSystem`.
        nanoseconds: The time on one core.
        element_count: The number of tensor elements stored.
    """

    by_rows: bool
    nanoseconds: float  # of one network's epoch on one core
    element_count: int  # stored for one network


def choose_system(layout: Layout, row_count: int) -> StepCost:
    """Select the cheaper system. The constants were fitted to float32 timings on an AVX2 core."""
    size, factor_count = layout.size, layout.activation_count + layout.unit_count
    passes = 0.15 * row_count * estimate_forward_cost(layout)
    by_weights = row_count * size * (0.5 + 0.0125 * size) + _estimate_two_solves(size)
    by_rows = row_count * (0.015 * row_count * factor_count + 0.1 * size)
    by_rows += _estimate_two_solves(row_count)
    element_count = row_count * (factor_count + layout.input_count)
    if by_rows < by_weights:
        return StepCost(True, passes + by_rows, element_count + row_count**2)
    return StepCost(False, passes + by_weights, element_count + size**2)


def choose_dense_system(size: int, row_count: int) -> StepCost:
    """Select the cheaper system for a dense Jacobian of `size` columns."""
    unknown_count = min(size, row_count)
    nanoseconds = row_count * size * (4 + 0.02 * unknown_count) + _estimate_two_solves(
        unknown_count
    )
    return StepCost(row_count < size, nanoseconds, row_count * size + unknown_count**2)


def _estimate_two_solves(size: int) -> float:
    return 0.0085 * size**3 + 1.0 * size**2
