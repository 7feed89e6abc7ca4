"""Weight search (Li et al. 2023): each individual of the population is a network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from concrete_torch.errors import InputError, require_at_least
from concrete_torch.kernels.activations import get_activation
from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, estimate_forward_cost, sum_squared_errors
from concrete_torch.networks.architectures import as_architecture
from concrete_torch.networks.conversion import convert_to_networks
from concrete_torch.networks.module_stack import ModuleStack
from concrete_torch.networks.results import WeightSearchResult
from concrete_torch.networks.stack import Networks, as_row_weights, as_training_data
from concrete_torch.optimizers import Optimizer, OptimizerParams, Swarm, get_algorithm, minimize
from concrete_torch.optimizers.loop import Objective
from concrete_torch.runtime.device_selection import Workload, resolve_device
from concrete_torch.runtime.devices import DeviceLike, TensorLike
from concrete_torch.runtime.parallel import CancelCheck, run_tasks, use_single_threaded_torch

# Up to this size, each run gets a copy of just its rows, so that rows of weight zero cost nothing.
_MAX_COPIED_ELEMENTS = 2**24
_LAUNCHES_PER_GENERATION = 40
# The cost of one activation in eager torch, in multiply-adds.
_MODULE_UNIT_COST = 30


_compute_sqrt = fuse_elementwise(lambda values: values.sqrt())


def search_weights(
    X: TensorLike,
    y: TensorLike,
    hidden: Sequence[int] = (4, 3),
    activation: str = "tanh",
    optimizer: Optimizer = "ssa",
    population: int = 75,
    iterations: int = 300,
    runs: int = 1,
    seed: int = 0,
    *,
    module: nn.Module | None = None,
    optimizer_params: OptimizerParams | None = None,
    timeout: float | None = None,
    bound: float | None = None,
    row_weights: TensorLike | None = None,
    device: DeviceLike = None,
    dtype: torch.dtype | None = None,
    callback: Callable[[Swarm], None] | None = None,
    state: Swarm | None = None,
    inventors_code: bool = False,
    compile: bool | None = None,
) -> WeightSearchResult:
    """Search for the network weights with the lowest RMSE. Nothing is scaled.

    Args:
        X: The inputs, [rows, inputs].
        y: The targets, [rows].
        hidden: The widths of the hidden layers.
        activation: The hidden units: "tanh" or "logistic".
        optimizer: A name in `ALGORITHMS`, or a subclass of `Algorithm`.
        population: The number of networks in each run.
        iterations: The number of iterations.
        runs: The number of independent searches.
        seed: Determines every random number.
        module: Any `torch.nn.Module` that maps [rows, inputs] to [rows] or [rows, 1], instead of
            `hidden` and `activation`. Copies of it run in evaluation mode, and the parameters with
            `requires_grad` are searched, whatever their current values.
        optimizer_params: The hyperparameters that replace the algorithm's defaults, by name.
        timeout: As for `minimize`, in seconds.
        bound: The largest absolute value of a weight. By default it is 1, and SNES and CMA-ES
            start in [-1, 1] but may leave it.
        row_weights: [rows] or [runs, rows]. A row of weight zero has no influence.
        device: By default that of `X`. "auto" selects a GPU if it is estimated to be faster.
        dtype: The float type. By default that of `X`.
        callback: Called with the `Swarm` after every generation, the start included.
        state: A `Swarm` from a call with the same arguments, from which the search resumes.
        inventors_code: As for `minimize`.
        compile: Apply `torch.compile`, unless the faster SIMD kernels run the search.

    Returns:
        Each run's best network or module, and its RMSE.

    Raises:
        InputError: An argument or hyperparameter is invalid, or X or y is not finite.
    """
    inputs, targets = as_training_data(X, y, device, dtype)
    if not inputs.is_meta and not (inputs.isfinite().all() and targets.isfinite().all()):
        row = int((inputs.isfinite().all(1) & targets.isfinite()).int().argmin())
        raise InputError(f"X and y must be finite; row {row} has NaN or infinity.")
    require_at_least("runs", runs, 1)
    if bound is not None and not 0 <= bound < math.inf:
        raise InputError(f"bound must be finite and not negative; got {bound}.")
    original = None
    stack: Networks | ModuleStack
    if module is None:
        layout = Layout(inputs.shape[1], as_architecture(hidden))
        weights = inputs.new_zeros(runs, layout.size)
        stack = Networks(layout.input_count, (layout.hidden,) * runs, activation, weights)
    elif isinstance(module, nn.Module):
        original = ModuleStack.from_modules([module] * runs, inputs)
        stack = convert_to_networks(original, inputs) or original
    else:
        raise InputError(f"module must be one torch.nn.Module; got {module!r}.")
    size = stack.weights.shape[1]
    if device == "auto":
        workload = _estimate_workload(_estimate_row_cost(stack), len(targets), runs * population)
        device = resolve_device(device, workload * iterations)
        inputs, targets = inputs.to(device), targets.to(device)
        stack = stack.to(inputs.device, inputs.dtype)

    with torch.inference_mode(isinstance(stack, Networks)), use_single_threaded_torch():
        rows = _build_row_batch(inputs, targets, row_weights, runs)
        upper = inputs.new_full((size,), 1.0 if bound is None else bound)
        is_perceptron = isinstance(stack, Networks)
        result = minimize(
            _create_objective(stack, rows),
            -upper,
            upper,
            optimizer,
            population,
            iterations,
            runs,
            seed,
            optimizer_params=optimizer_params,
            timeout=timeout,
            clip=bound is not None or get_algorithm(optimizer).needs_box,
            callback=callback,
            state=state,
            nonnegative=True,
            inventors_code=inventors_code,
            compile=bool(compile) and not (is_perceptron and rows.supports_simd(upper)),
            # A user-defined algorithm or module may not be capturable.
            capturable=is_perceptron
            and get_algorithm(optimizer).__module__.startswith("concrete_torch."),
        )
    # Cloned outside inference mode, so that callers get ordinary tensors.
    trained = replace(stack, weights=result.x.clone())
    return WeightSearchResult(trained, original, result.value.clone(), result.evaluations)


def _create_objective(stack: Networks | ModuleStack, rows: RowBatch) -> Objective:
    """Create the function from weights [runs, population, size] to RMSEs [runs, population]."""
    if isinstance(stack, ModuleStack):
        return partial(_compute_module_rmse, stack, rows)
    layout = Layout(stack.input_count, stack.architectures[0])
    activation = get_activation(stack.activation)

    def compute_rmse(weights: Tensor) -> Tensor:
        return _compute_sqrt(sum_squared_errors(weights, rows, layout, activation, specialize=True))

    return compute_rmse


def _compute_module_rmse(stack: ModuleStack, rows: RowBatch, weights: Tensor) -> Tensor:
    """Compute the RMSEs [runs, population], with one task for each run and its rows."""
    used = slice(rows.row_count)

    def compute_run(run: int, _: CancelCheck) -> Tensor:
        X, y, scale = (t[run % len(t)][..., used] for t in (rows.inputs, rows.targets, rows.scale))
        outputs = stack.with_private_template().compute_population_outputs(weights[run], X.T)
        return ((outputs - y) * scale).square_().sum(1).sqrt_()

    return torch.stack(run_tasks(compute_run, range(len(weights)), weights.device))


def _estimate_row_cost(stack: Networks | ModuleStack) -> int:
    if isinstance(stack, ModuleStack):
        return stack.weights.shape[1] + _MODULE_UNIT_COST * stack.elements_per_row
    return estimate_forward_cost(Layout(stack.input_count, stack.architectures[0]))


def _estimate_workload(row_cost: int, row_count: int, network_count: int) -> Workload:
    return Workload(network_count * row_count * row_cost, _LAUNCHES_PER_GENERATION)


def estimate_search_workload(
    layout: Layout, row_count: int, network_count: int, generation_count: int
) -> Workload:
    """Estimate the work of one call to `search_weights`.

    Args:
        layout: The networks' layout.
        row_count: The number of training rows.
        network_count: The number of networks in each generation, over all runs.
        generation_count: The number of generations.

    Returns:
        The estimate, for `choose_device`.
    """
    generation = _estimate_workload(estimate_forward_cost(layout), row_count, network_count)
    return generation * generation_count


def _build_row_batch(
    inputs: Tensor, targets: Tensor, row_weights: TensorLike | None, runs: int
) -> RowBatch:
    """Normalise each run's row weights to sum to 1, so that its weighted SSE is the MSE."""
    if row_weights is None:
        uniform = targets.new_full((1, len(targets)), 1 / len(targets))
        return RowBatch.from_shared_table(inputs, targets, uniform)
    weights = as_row_weights("row_weights", row_weights, runs, targets)
    if not weights.any(1).all():
        run = int(weights.any(1).int().argmin())
        raise InputError(f"row_weights are all zero for run {run}; it needs at least one row.")
    weights = weights / weights.sum(1, keepdim=True)
    if runs * inputs.numel() <= _MAX_COPIED_ELEMENTS and not weights.all():
        return RowBatch.from_weighted_rows(inputs, targets, weights)
    return RowBatch.from_shared_table(inputs, targets, weights)
