"""Batched ridge regression for the coefficients and the fitness of many formulas.

A formula is an intercept plus a weighted sum of terms, and a term is a product of factors from a
`FactorTable`. A population is therefore a tensor of factor indices, [runs, population, terms,
slots]. Factor 0 is the constant 1 and fills unused slots. A term with no other factor is omitted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from concrete_torch.runtime.devices import compute_chunk_size, get_device_profile

# The nodes that each term adds to the length of its factors.
_TERM_OVERHEAD_LENGTH = 2
# This fraction of each term's mean square keeps the normal equations solvable in float32.
_ROUNDING_RIDGE = 1e-5
_SIGN_PASS_COUNT = 2
# Large enough to force a term's coefficient to zero.
_EXCLUSION_RIDGE = 1e9


@dataclass(frozen=True)
class FactorTable:
    """The factors from which terms are built.

    Attributes:
        values: [factors, rows], scaled to [0, 1].
        lengths: [factors], the node count that each factor adds to a formula.
        signs: [factors], the required sign of the coefficient of a term whose last slot has this
            factor, or 0 for no constraint.
        slot_choices: For each slot of a term, the factor indices from which a gene selects.
    """

    values: Tensor
    lengths: Tensor
    signs: Tensor
    slot_choices: tuple[Tensor, ...]


class Penalties(NamedTuple):
    """The regularisation in fitness = sqrt(MSE + ridge terms) * (1 + length * node count).

    Attributes:
        variance: The ridge on coefficient² * term variance, which discourages terms that cancel.
        magnitude: The ridge on coefficient². Factors are at most 1 on the training rows, so it
            limits a term's value at a new combination of inputs.
        length: The relative increase of the fitness for each node.
    """

    variance: float
    magnitude: float
    length: float


class FormulaFits(NamedTuple):
    """The least-squares solutions of a population.

    Attributes:
        fitness: [runs, population], the penalised RMSE.
        intercepts: [runs, population].
        coefficients: [runs, population, terms], zero for an omitted term.
    """

    fitness: Tensor
    intercepts: Tensor
    coefficients: Tensor


class FormulaFitter:
    """Fits formulas by weighted least squares, with separate training rows for each run.

    Args:
        table: The factors.
        y: [rows], the target.
        row_indices: [runs, sample size], the rows of `table` that each run uses.
        row_weights: [runs, sample size], their non-negative weights.
        penalties: The regularisation.

    Attributes:
        table: The factors.
        penalties: The regularisation.
        run_count: The number of runs.
    """

    def __init__(
        self,
        table: FactorTable,
        y: Tensor,
        row_indices: Tensor,
        row_weights: Tensor,
        penalties: Penalties,
    ) -> None:
        self.table, self.penalties = table, penalties
        # The target is appended as a factor, so that one product gives all the normal equations.
        factors = torch.cat((table.values, y[None]))[:, row_indices].transpose(0, 1)
        root_weights = (row_weights / row_weights.sum(1, keepdim=True)).sqrt()
        self._factors = factors.flatten(0, 1)
        self._weighted_factors = (factors * root_weights[:, None]).flatten(0, 1)
        self.run_count, factor_count = factors.shape[:2]
        run_indices = torch.arange(self.run_count, device=y.device)
        self._run_offsets = run_indices.view(-1, 1, 1, 1) * factor_count
        self._constant_and_target = row_indices.new_zeros(2, len(table.slot_choices))
        self._constant_and_target[1, -1:] += factor_count - 1

    def fit(self, formulas: Tensor) -> FormulaFits:
        """Solve for the coefficients of every formula.

        Args:
            formulas: [runs, population, terms, slots], factor indices.

        Returns:
            Each formula's fitness, intercept and coefficients.
        """
        moments = self._compute_moments(formulas)
        means = moments[:, 0, 1:]
        covariance = torch.baddbmm(moments[:, 1:, 1:], means[..., None], means[:, None], alpha=-1)
        target_variance, cross_covariance = covariance[:, 0, 0], covariance[:, 1:, :1]
        gram = covariance[:, 1:, 1:]
        diagonal = gram.diagonal(0, 1, 2)
        diagonal.mul_(1 + self.penalties.variance).add_(self.penalties.magnitude)
        diagonal.add_(moments.diagonal(0, 1, 2)[:, 2:], alpha=_ROUNDING_RIDGE)

        terms = formulas.flatten(0, 1)
        signs, is_active = self.table.signs[terms[..., -1]], terms.any(2)
        # Each pass drops the terms whose coefficients have the wrong sign, and the next one refits.
        for _ in range(_SIGN_PASS_COUNT):
            exclusion = torch.diag_embed(~is_active * _EXCLUSION_RIDGE)
            cholesky_factor, _ = torch.linalg.cholesky_ex(gram + exclusion)
            coefficients = torch.cholesky_solve(cross_covariance, cholesky_factor)[..., 0]
            is_active = is_active & (coefficients * signs >= 0)
        coefficients = coefficients * is_active

        # Penalised MSE = var(y) + cᵀ (gram c - 2 cov(terms, y)).
        slopes = torch.baddbmm(cross_covariance, gram, coefficients[..., None], beta=-2)[..., 0]
        rmse = (target_variance + (coefficients * slopes).sum(1)).clamp_(min=0).sqrt_()
        lengths = ((self.table.lengths[terms].sum(2) + _TERM_OVERHEAD_LENGTH) * is_active).sum(1)
        fitness = rmse * (1 + self.penalties.length * lengths)
        intercepts = means[:, 0] - (coefficients * means[:, 1:]).sum(1)
        fields = fitness.nan_to_num_(torch.inf, torch.inf), intercepts, coefficients
        return FormulaFits(*(field.unflatten(0, formulas.shape[:2]) for field in fields))

    def _compute_moments(self, formulas: Tensor) -> Tensor:
        """Return the second moments of (1, target, terms): [formulas, 2 + terms, 2 + terms]."""
        leading_terms = self._constant_and_target.expand(*formulas.shape[:2], -1, -1)
        indices = (torch.cat((leading_terms, formulas), 2) + self._run_offsets).flatten(0, 1)
        max_elements = get_device_profile(indices.device).max_tile_elements // 8
        max_chunk_size = max(1, max_elements // (indices.shape[1] * self._factors.shape[1]))
        moments = []
        for chunk in indices.split(compute_chunk_size(len(indices), max_chunk_size)):
            *other_slots, last_slot = chunk.unbind(2)
            columns = torch.embedding(self._weighted_factors, last_slot)
            for slot in other_slots:
                columns.mul_(torch.embedding(self._factors, slot))
            moments.append(torch.bmm(columns, columns.mT))
        return torch.cat(moments)
