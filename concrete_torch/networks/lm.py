"""`fit_lm`: train many networks at once by Levenberg-Marquardt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from concrete_torch.errors import InputError, require_at_least
from concrete_torch.kernels.activations import get_activation
from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.kernels.networks import RowBatch
from concrete_torch.networks.architectures import as_architecture, group_by_architecture
from concrete_torch.networks.batching import BatchPlan, plan_batches, plan_module_batches
from concrete_torch.networks.conversion import convert_to_networks
from concrete_torch.networks.initialization import apply_nguyen_widrow, draw_uniform_weights
from concrete_torch.networks.lm_batch import STOP_REASONS, LMBatch, LMSettings, LMState
from concrete_torch.networks.lm_models import LMModel, ModuleModel, PerceptronModel
from concrete_torch.networks.lm_systems import choose_dense_system, choose_system
from concrete_torch.networks.module_stack import ModuleLike, ModuleStack, as_module_list
from concrete_torch.networks.results import LMResult
from concrete_torch.networks.stack import Networks, as_row_weights, as_training_data
from concrete_torch.runtime.device_selection import Workload, resolve_device
from concrete_torch.runtime.devices import (
    DeviceLike,
    TensorLike,
    as_float_tensor,
    get_device_profile,
)
from concrete_torch.runtime.parallel import CancelCheck, run_tasks, use_single_threaded_torch

# Training often stops early, so an estimate of its work counts no more epochs than this.
_MAX_ESTIMATED_EPOCHS = 20
_LAUNCHES_PER_STEP = 300
_MULTIPLY_ADDS_PER_NANOSECOND = 30


class LMProgress(NamedTuple):
    """The networks that have just taken a step. The tensors stay on their device.

    Attributes:
        indices: The networks' indices in the caller's list.
        epoch: Each one's number of accepted steps.
        mse: Each one's mean squared error on its training rows.
        damping: Each one's damping, mu.
    """

    indices: Tensor
    epoch: Tensor
    mse: Tensor
    damping: Tensor


def fit_lm(
    X: TensorLike,
    y: TensorLike,
    architectures: Sequence[Sequence[int]] | None = None,
    epochs: int = 1000,
    seed: int = 0,
    *,
    activation: str = "tanh",
    start: Networks | None = None,
    module: ModuleLike | None = None,
    row_weights: TensorLike | None = None,
    validation: TensorLike | None = None,
    penalty: TensorLike = 0.0,
    bayesian: bool = False,
    goal: float = 0.0,
    min_gradient: float = 1e-7,
    max_failures: int = 6,
    device: DeviceLike = None,
    dtype: torch.dtype | None = None,
    callback: Callable[[LMProgress], None] | None = None,
) -> LMResult:
    """Fit many networks at once by Levenberg-Marquardt, each with a separate damping and stop.

    A step solves (J'J + mu I) d = -J'r, where r is the residuals and J their Jacobian. Exactly
    one of `architectures`, `start` and `module` defines the networks. Nothing is scaled.

    Args:
        X: The inputs, [rows, inputs].
        y: The targets, [rows].
        architectures: Each network's hidden widths; they start by Nguyen and Widrow's rule.
        epochs: The maximum number of accepted steps.
        seed: Determines the initial weights of `architectures`.
        activation: The hidden units of `architectures`: "tanh" or "logistic".
        start: Networks to train further.
        module: A `torch.nn.Module` that maps [rows, inputs] to [rows] or [rows, 1], or a list of
            modules that differ only in their parameters and buffers. Copies are trained from
            their current parameters, in evaluation mode. Parameters without `requires_grad` stay
            fixed.
        row_weights: [rows] or [networks, rows]. A row of weight zero has no influence.
        validation: A mask, [rows] or [networks, rows], of rows that only stop training.
        penalty: The loss is MSE + penalty * |w|^2. A scalar, or one value for each network.
        bayesian: Estimate the penalty from the marginal likelihood instead, as trainbr does.
        goal: Stop at this MSE.
        min_gradient: Stop at this norm of the loss's gradient.
        max_failures: After this many epochs with a validation error above the lowest, stop and
            return the weights that had the lowest.
        device: By default that of `X`. "auto" selects a GPU if it is estimated to be faster.
        dtype: The float type. By default that of `X`.
        callback: Called after every step of every batch, possibly from several threads.

    Returns:
        The trained networks or modules, their errors, and why each one stopped.

    Raises:
        InputError: An argument is invalid, or the shapes do not agree.
    """
    inputs, targets = as_training_data(X, y, device, dtype)
    require_at_least("epochs", epochs, 0)
    require_at_least("max_failures", max_failures, 1)
    sources = {"architectures": architectures, "start": start, "module": module}
    passed = [name for name, value in sources.items() if value is not None]
    if len(passed) != 1:
        raise InputError(
            f"Pass either architectures or start or module; got {' and '.join(passed) or 'none'}."
        )
    original = None
    stack: Networks | ModuleStack
    if module is None:
        stack = start or _draw_networks(inputs.shape[1], architectures, activation, seed)
        if stack.input_count != inputs.shape[1]:
            raise InputError(
                f"start takes {stack.input_count} inputs, but X has {inputs.shape[1]}."
            )
    else:
        original = ModuleStack.from_modules(as_module_list(module), inputs)
        stack = convert_to_networks(original, inputs) or original
    if device == "auto":
        device = resolve_device(device, _estimate_workload(stack, len(inputs), epochs))
        inputs, targets = inputs.to(device), targets.to(device)
    stack = stack.to(inputs.device, inputs.dtype)
    training_weights, validation_weights = _split_row_weights(
        row_weights, validation, len(stack), targets
    )
    penalties = as_float_tensor(penalty, inputs.device, inputs.dtype).reshape(-1)
    if len(penalties) not in (1, len(stack)) or not (penalties >= 0).all():
        raise InputError(
            f"penalty must be one value or {len(stack)}, and not negative; "
            f"got {penalties.tolist()}."
        )
    if bayesian and (penalties.any() or validation is not None):
        raise InputError(
            "bayesian=True estimates the penalty, and takes no validation rows. "
            "Remove penalty and validation, or set bayesian=False."
        )
    is_penalized = bayesian or bool(penalties.any())
    settings = LMSettings(epochs, goal, min_gradient, max_failures, bayesian, is_penalized)

    def train_batch(plan: BatchPlan, check_cancelled: CancelCheck) -> list[LMState]:
        def on_step(state: LMState, active: Tensor) -> None:
            check_cancelled()
            if callback is not None:
                mse = state.sse / state.total_row_weight
                fields = state.indices, state.epoch, mse, state.damping
                callback(LMProgress(*(field.index_select(0, active) for field in fields)))

        # torch.func cannot differentiate in inference mode.
        with torch.inference_mode(isinstance(stack, Networks)), torch.no_grad():
            indices = torch.tensor(plan.indices, device=inputs.device)
            training = RowBatch.from_weighted_rows(inputs, targets, training_weights[indices])
            model, weight_mask, weights = _prepare_batch(
                stack, plan, None if architectures is None else training
            )
            batch = LMBatch(
                model,
                plan.cost.by_rows,
                settings,
                training,
                None
                if validation_weights is None
                else RowBatch.from_weighted_rows(inputs, targets, validation_weights[indices]),
                (indices, weight_mask, weights),
                penalties.expand(len(stack))[indices],
            )
            max_idle_ns = get_device_profile(inputs.device).lm_max_idle_ns
            return batch.run(on_step, int(max_idle_ns / plan.cost.nanoseconds) + 1)

    max_rows = int(training_weights.count_nonzero(dim=1).max())
    if isinstance(stack, Networks):
        plans = plan_batches(stack.input_count, stack.architectures, max_rows, inputs.device)
    else:
        plans = plan_module_batches(len(stack), stack.weights.shape[1], max_rows, inputs.device)
    with use_single_threaded_torch():
        batches = run_tasks(train_batch, plans, inputs.device)
    states = [state for batch in batches for state in batch]
    return _collect_result(states, stack, original, validation_weights)


def estimate_lm_workload(
    input_count: int, architectures: Sequence[Architecture], row_count: int, epochs: int
) -> Workload:
    """Estimate the work of one call to `fit_lm`.

    Args:
        input_count: The number of inputs.
        architectures: Each network's hidden widths.
        row_count: The number of training rows.
        epochs: The maximum number of epochs.

    Returns:
        The estimate, for `choose_device`.
    """
    groups = group_by_architecture(architectures)
    nanoseconds = sum(
        len(indices) * choose_system(Layout(input_count, hidden), row_count).nanoseconds
        for hidden, indices in groups.items()
    )
    batch_count = len({len(hidden) for hidden in groups})
    step = Workload(nanoseconds * _MULTIPLY_ADDS_PER_NANOSECOND, batch_count * _LAUNCHES_PER_STEP)
    return step * min(epochs, _MAX_ESTIMATED_EPOCHS)


def _estimate_workload(stack: Networks | ModuleStack, row_count: int, epochs: int) -> Workload:
    if isinstance(stack, Networks):
        return estimate_lm_workload(stack.input_count, stack.architectures, row_count, epochs)
    nanoseconds = len(stack) * choose_dense_system(stack.weights.shape[1], row_count).nanoseconds
    step = Workload(nanoseconds * _MULTIPLY_ADDS_PER_NANOSECOND, _LAUNCHES_PER_STEP)
    return step * min(epochs, _MAX_ESTIMATED_EPOCHS)


def _draw_networks(
    input_count: int, architectures: Sequence[Sequence[int]] | None, activation: str, seed: int
) -> Networks:
    if architectures is None or not len(architectures):
        raise InputError("architectures must list at least one network's hidden widths.")
    hidden = tuple(map(as_architecture, architectures))
    get_activation(activation)
    return Networks(
        input_count, hidden, activation, draw_uniform_weights(input_count, hidden, seed)
    )


def _prepare_batch(
    stack: Networks | ModuleStack, plan: BatchPlan, initialization_rows: RowBatch | None
) -> tuple[LMModel, Tensor, Tensor]:
    """Return a batch's model, weight mask and weights, by Nguyen-Widrow if rows are passed."""
    if isinstance(stack, ModuleStack):
        weights = stack.weights[plan.indices]
        weight_mask = torch.ones_like(weights, dtype=torch.bool)
        return ModuleModel(stack.with_private_template()), weight_mask, weights
    selected, activation = stack.select(plan.indices), get_activation(stack.activation)
    layout = Layout(stack.input_count, plan.hidden)
    weight_mask = layout.build_weight_mask(selected.architectures).to(stack.weights.device)
    unpadded = selected.weights[_build_prefix_mask(weight_mask, selected.weights.shape[1])]
    weights = unpadded.new_zeros(weight_mask.shape).masked_scatter_(weight_mask, unpadded)
    if initialization_rows is not None:
        widths = weights.new_tensor(selected.architectures)
        inputs = initialization_rows.inputs[..., : initialization_rows.row_count]
        weights = apply_nguyen_widrow(weights, layout, widths, inputs, activation)
    return PerceptronModel(layout, activation), weight_mask, weights


def _split_row_weights(
    row_weights: TensorLike | None,
    validation: TensorLike | None,
    network_count: int,
    targets: Tensor,
) -> tuple[Tensor, Tensor | None]:
    """Return the training and the validation row weights, each [networks, rows]."""
    row_weights = torch.ones_like(targets) if row_weights is None else row_weights
    training_weights = as_row_weights("row_weights", row_weights, network_count, targets)
    validation_weights = None
    if validation is not None:
        is_validation = as_row_weights("validation", validation, network_count, targets) > 0
        validation_weights = training_weights * is_validation
        training_weights = training_weights - validation_weights
    if not training_weights.any(1).all():
        index = int(training_weights.any(1).int().argmin())
        raise InputError(
            f"Network {index} needs at least one training row, but each row has a zero in "
            "row_weights or is a validation row."
        )
    return training_weights, validation_weights


def _build_prefix_mask(weight_mask: Tensor, width: int) -> Tensor:
    """Left-align the true elements of each row of `weight_mask`, as [networks, width]."""
    return torch.arange(width, device=weight_mask.device) < weight_mask.sum(1, keepdim=True)


def _collect_result(
    states: list[LMState],
    start: Networks | ModuleStack,
    original: ModuleStack | None,
    validation_weights: Tensor | None,
) -> LMResult:
    weights = torch.zeros_like(start.weights)
    for state in states:
        prefix_mask = _build_prefix_mask(state.weight_mask, weights.shape[1])
        weights[state.indices] = weights[state.indices].masked_scatter_(
            prefix_mask, state.best_weights[state.weight_mask]
        )
    order = torch.cat([state.indices for state in states]).argsort()

    def gather_field(get_field: Callable[[LMState], Tensor]) -> Tensor:
        return torch.cat([get_field(state) for state in states])[order]

    validation_weight = math.nan if validation_weights is None else validation_weights.sum(1)
    validation_sse = gather_field(lambda state: state.best_validation_sse)
    reasons = gather_field(lambda state: state.stop_reason)
    return LMResult(
        replace(start, weights=weights),
        original,
        rmse=gather_field(lambda state: state.best_sse / state.total_row_weight).sqrt(),
        validation_rmse=(validation_sse / validation_weight).sqrt(),
        epochs=gather_field(lambda state: state.epoch),
        stop_reasons=tuple(STOP_REASONS[reason] for reason in reasons.tolist()),
    )
