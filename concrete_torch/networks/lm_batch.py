"""Levenberg-Marquardt on one batch of networks.

It follows MATLAB's trainlm and trainbr. The loss is beta * SSE + alpha * |w|^2: trainlm
fixes beta = 1/rows and alpha = the ridge penalty, and trainbr re-estimates both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.networks import RowBatch
from concrete_torch.networks.lm_models import LMModel
from concrete_torch.networks.lm_systems import RowSystem, WeightSystem
from concrete_torch.runtime.cuda_graphs import Step, capture_cuda_graph
from concrete_torch.runtime.devices import get_device_profile, get_scalar_tensor

INITIAL_DAMPING = 1e-3
BAYESIAN_INITIAL_DAMPING = 5e-3
DAMPING_FACTOR = 10.0
MIN_DAMPING = 1e-20
MAX_DAMPING = 1e10

# On CUDA, torch solves a larger system with a library that a graph cannot capture.
_MAX_CAPTURED_UNKNOWNS = 512

# The stopping conditions are tested in this order.
STOP_REASONS = ("non_finite", "goal", "epochs", "gradient", "damping", "validation")


@dataclass(frozen=True)
class LMSettings:
    """The stopping and regularisation arguments of `fit_lm`."""

    epochs: int
    goal: float
    min_gradient: float
    max_failures: int
    bayesian: bool
    is_penalized: bool  # whether alpha can be above zero


@dataclass
class LMState:
    """The solver's state. The first axis of every field indexes the batch's networks."""

    indices: Tensor  # in the caller's list of networks
    weight_mask: Tensor  # [networks, size], false on padding
    weights: Tensor
    total_row_weight: Tensor
    sse: Tensor
    alpha: Tensor
    beta: Tensor
    damping: Tensor
    epoch: Tensor
    step_accepted: Tensor
    gradient_converged: Tensor
    failure_count: Tensor
    best_weights: Tensor
    best_sse: Tensor
    best_validation_sse: Tensor
    stopped: Tensor
    stop_reason: Tensor  # an index into STOP_REASONS, once stopped

    def list_tensors(self) -> list[Tensor]:
        return list(vars(self).values())

    def select(self, indices: Tensor) -> "LMState":
        return LMState(*(field.index_select(0, indices) for field in self.list_tensors()))


class LMBatch:
    """The solver for one batch of networks.

    Args:
        model: Computes the networks' errors and Jacobians.
        by_rows: Solve with JJ' [rows, rows] instead of J'J [weights, weights].
        settings: The stopping and regularisation settings.
        training: Each network's training rows.
        validation: Each network's validation rows, or None.
        start: The initial `indices`, `weight_mask` and `weights` of `LMState`.
        penalty: Each network's ridge penalty, [networks].
    """

    def __init__(
        self,
        model: LMModel,
        by_rows: bool,
        settings: LMSettings,
        training: RowBatch,
        validation: RowBatch | None,
        start: tuple[Tensor, Tensor, Tensor],
        penalty: Tensor,
    ) -> None:
        self.model = model
        self.by_rows = by_rows
        self.settings = settings
        self.training = training
        self.validation = validation
        indices, weight_mask, weights = start
        all_false = torch.zeros_like(indices, dtype=torch.bool)
        sse = model.compute_sse(weights, indices, training, ~all_false)
        total_row_weight = _sum_squares(training.scale)
        self.state = LMState(
            indices=indices,
            weight_mask=weight_mask,
            weights=weights,
            total_row_weight=total_row_weight,
            sse=sse,
            alpha=penalty,
            beta=1 / total_row_weight,
            damping=torch.full_like(
                sse, BAYESIAN_INITIAL_DAMPING if settings.bayesian else INITIAL_DAMPING
            ),
            epoch=torch.zeros_like(indices),
            step_accepted=all_false,
            gradient_converged=all_false,
            failure_count=torch.zeros_like(indices),
            best_weights=weights,
            best_sse=sse,
            best_validation_sse=sse * math.nan
            if validation is None
            else model.compute_sse(weights, indices, validation, ~all_false),
            stopped=all_false,
            stop_reason=torch.zeros_like(indices),
        )
        if settings.bayesian:
            self._update_hyperparameters(weight_mask.sum(1), ~all_false)
        self._update_stop_state()

    def run(
        self, on_step: Callable[[LMState, Tensor], None], min_removal_count: int
    ) -> list[LMState]:
        """Train until all networks have stopped.

        Args:
            on_step: Called with the state and the batch indices of the networks that took the step.
            min_removal_count: Stopped networks stay in the batch until this many can be removed
                together.

        Returns:
            The final states, one for each group of removed networks.
        """
        finished: list[LMState] = []
        step, device = self._create_step(), self.state.sse.device
        active = torch.arange(len(self.state.sse), device=device)
        while True:
            on_step(self.state, active)
            stopped = self.state.stopped
            active = (~stopped).nonzero()[:, 0]
            if not len(active):
                return [*finished, self.state]
            if len(stopped) - len(active) >= min_removal_count:
                finished.append(self.state.select(stopped.nonzero()[:, 0]))
                self.state, self.training = self.state.select(active), self.training.select(active)
                if self.validation is not None:
                    self.validation = self.validation.select(active)
                step, active = self._create_step(), torch.arange(len(active), device=device)
            self.state = LMState(*step(*self.state.list_tensors()))

    def _create_step(self) -> Step:
        def run_step(*tensors: Tensor) -> list[Tensor]:
            self.state = LMState(*tensors)
            self._take_step()
            return self.state.list_tensors()

        unknown_count = self.training.row_count if self.by_rows else self.state.weights.shape[1]
        if unknown_count > _MAX_CAPTURED_UNKNOWNS or not self.model.is_capturable:
            return run_step
        return capture_cuda_graph(run_step, self.training.scale.device)

    def _take_step(self) -> None:
        """Linearise, and try up to four dampings. If all are rejected, the next step tries more."""
        state = self.state
        system = self._build_linear_system(~state.stopped)
        pending_mask = active_mask = ~(state.gradient_converged | state.stopped)
        # Reading `pending_mask` would stall a GPU, so there the loop always runs twice.
        can_read = get_device_profile(active_mask.device).has_cheap_host_reads
        for _ in range(4 if can_read else 2):
            pending_mask = self._try_damping(system, pending_mask)
            if can_read and not pending_mask.any():
                break
        state.step_accepted = active_mask ^ pending_mask
        state.epoch = state.epoch + state.step_accepted
        self._update_best()
        self._update_stop_state()

    def _build_linear_system(self, active_mask: Tensor) -> WeightSystem | RowSystem:
        state, settings = self.state, self.settings
        jacobian = self.model.compute_jacobian(
            state.weights, state.indices, self.training, state.weight_mask
        )
        gram = jacobian.compute_row_gram() if self.by_rows else jacobian.compute_weight_gram()
        if settings.bayesian:
            count = gram.count_effective_parameters(state.alpha / state.beta)
            self._update_hyperparameters(count, state.step_accepted & (count > 0))
        gradient, ridge_term = jacobian.multiply_transposed(jacobian.residuals, active_mask), None
        if settings.is_penalized:
            ridge_term = state.weights * (state.alpha / state.beta).unsqueeze(1)
            gradient += ridge_term
        gradient_norm = torch.linalg.vector_norm(gradient, dim=1) * state.beta
        state.gradient_converged = gradient_norm <= settings.min_gradient / 2
        if not self.by_rows:
            return WeightSystem(gram, gradient)
        ridge_terms = None if ridge_term is None else (ridge_term, jacobian.multiply(ridge_term))
        return RowSystem(gram, jacobian, ridge_terms)

    def _try_damping(self, system: WeightSystem | RowSystem, pending_mask: Tensor) -> Tensor:
        """Try a step for each pending network. Returns the mask of those that rejected it."""
        state, factor = self.state, get_scalar_tensor(DAMPING_FACTOR)
        shift = (state.alpha + state.damping) / state.beta
        trial_weights = state.weights - system.solve(shift, pending_mask)
        trial_sse = self._compute_sse(trial_weights, self.training, pending_mask)
        if self.settings.is_penalized:
            norm_change = _sum_squares(trial_weights) - _sum_squares(state.weights)
            is_lower = (trial_sse - state.sse).mul_(state.beta).addcmul_(
                norm_change, state.alpha
            ) < 0
        else:
            is_lower = trial_sse < state.sse
        accepted_mask = is_lower & pending_mask
        pending_mask = pending_mask ^ accepted_mask
        state.weights = torch.where(accepted_mask.unsqueeze(1), trial_weights, state.weights)
        state.sse = torch.where(accepted_mask, trial_sse, state.sse)
        decreased = (state.damping / factor).clamp_(min=MIN_DAMPING)
        damping = torch.where(pending_mask, state.damping * factor, state.damping)
        state.damping = torch.where(accepted_mask, decreased, damping)
        return pending_mask

    def _update_best(self) -> None:
        state = self.state
        if self.validation is None:
            state.best_weights, state.best_sse = state.weights, state.sse
            return
        sse = self._compute_sse(state.weights, self.validation, state.step_accepted)
        # A network without validation rows always has an SSE of 0, and keeps its latest weights.
        threshold = state.best_validation_sse.clamp(min=torch.finfo(sse.dtype).tiny)
        is_better = (sse < threshold) & state.step_accepted
        is_worse = (sse > state.best_validation_sse) & state.step_accepted
        state.failure_count = (state.failure_count + is_worse).masked_fill_(is_better, 0)
        state.best_weights = torch.where(is_better.unsqueeze(1), state.weights, state.best_weights)
        state.best_sse = torch.where(is_better, state.sse, state.best_sse)
        state.best_validation_sse = torch.where(is_better, sse, state.best_validation_sse)

    def _update_hyperparameters(self, effective_count: Tensor, mask: Tensor) -> None:
        """Re-estimate alpha and beta as trainbr does. Each is 1 where it is undefined."""
        state = self.state
        alpha = effective_count / (2 * _sum_squares(state.weights))
        beta = (state.total_row_weight - effective_count) / (2 * state.sse)
        alpha, beta = (torch.where(v.isfinite() & (v > 0), v, 1) for v in (alpha, beta))
        state.alpha = torch.where(mask, alpha, state.alpha)
        state.beta = torch.where(mask, beta, state.beta)

    def _update_stop_state(self) -> None:
        state, settings = self.state, self.settings
        conditions = (
            ~(state.sse < math.inf),
            state.sse <= settings.goal * state.total_row_weight,
            state.epoch >= settings.epochs,
            state.gradient_converged,
            state.damping >= MAX_DAMPING,
            state.failure_count >= settings.max_failures,
        )
        should_stop, reason = torch.stack(conditions).max(0)
        state.stop_reason = torch.where(state.stopped, state.stop_reason, reason)
        state.stopped = state.stopped | should_stop

    def _compute_sse(self, weights: Tensor, rows: RowBatch, active_mask: Tensor) -> Tensor:
        return self.model.compute_sse(weights, self.state.indices, rows, active_mask)


def _sum_squares(values: Tensor) -> Tensor:
    return (values * values).sum(1)
