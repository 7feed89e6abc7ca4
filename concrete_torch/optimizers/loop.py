"""The search loop of every optimiser: clipping, scoring, tracking the best, and resuming."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from concrete_torch.errors import InputError, require_at_least
from concrete_torch.kernels import get_vector_bits
from concrete_torch.kernels.populations import clamp_positions, update_best
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.kernels.simd.replay import capture_kernel_launches
from concrete_torch.optimizers.base import Algorithm, Draws, SearchSpace, Swarm
from concrete_torch.optimizers.hyperparameters import OptimizerParams
from concrete_torch.optimizers.registry import (
    Optimizer,
    get_algorithm,
    get_optimizer_name,
    resolve_params,
)
from concrete_torch.optimizers.rsa import INVENTORS_CODE_PARAMS, ReptileSearch
from concrete_torch.runtime.cuda_graphs import Step, capture_cuda_graph, clone_outputs
from concrete_torch.runtime.devices import (
    DeviceLike,
    TensorLike,
    as_float_tensor,
    get_device_profile,
)
from concrete_torch.runtime.parallel import use_single_threaded_torch
from concrete_torch.runtime.seeds import derive_seed

Objective = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class OptimizationResult:
    """The result of `minimize`.

    Attributes:
        x: Each run's best point, [runs, D].
        value: The objective there, [runs].
        evaluations: The number of points that each run evaluated.
        state: The final state, from which a search that timed out can resume.
    """

    x: Tensor
    value: Tensor
    evaluations: int
    state: Swarm


def count_generations(optimizer: Optimizer, iterations: int) -> int:
    """Count the times that a search evaluates its population, the start included.

    Args:
        optimizer: A name in `ALGORITHMS`, or a subclass of `Algorithm`.
        iterations: As for `minimize`.

    Returns:
        `iterations`, or one more for an algorithm whose start is not an iteration.
    """
    return iterations + (not get_algorithm(optimizer).start_is_an_iteration)


@torch.no_grad()
def minimize(
    objective: Objective,
    lower: TensorLike,
    upper: TensorLike,
    optimizer: Optimizer = "ga",
    population: int = 30,
    iterations: int = 300,
    runs: int = 1,
    seed: int = 0,
    *,
    optimizer_params: OptimizerParams | None = None,
    timeout: float | None = None,
    clip: bool = True,
    device: DeviceLike = None,
    dtype: torch.dtype | None = None,
    callback: Callable[[Swarm], None] | None = None,
    state: Swarm | None = None,
    nonnegative: bool = False,
    inventors_code: bool = False,
    compile: bool = False,
    capturable: bool = False,
) -> OptimizationResult:
    """Minimise `objective` in a box, in `runs` independent searches at once.

    Args:
        objective: Maps [runs, population, D] to [runs, population]. A non-finite value
            counts as +infinity.
        lower: The box's lower bounds, [D].
        upper: The box's upper bounds, [D].
        optimizer: A name in `ALGORITHMS`, or a subclass of `Algorithm`.
        population: The number of individuals in each run.
        iterations: The number of iterations.
        runs: The number of independent searches.
        seed: Determines every random number.
        optimizer_params: The hyperparameters that replace the algorithm's defaults, by name.
        timeout: Stop after the generation during which this many seconds have passed. Schedules
            still follow `iterations`, and the result then depends on the machine's speed.
        clip: Confine the points to the box. If false, the box determines only the initial
            population and the step sizes.
        device: By default that of `lower`. "auto" is the same, as the objective's cost is unknown.
        dtype: The float type. By default that of `lower`.
        callback: Called with the `Swarm` after every generation, the start included.
        state: A `Swarm` from a call with the same arguments. The search resumes from it, and
            ends as the uninterrupted one would.
        nonnegative: Guarantees that the objective is never below zero, so GA skips its check.
        inventors_code: For RSA and CMRSA, use the constants of the inventors' code rather
            than their manuscript's.
        compile: Run each generation, the objective included, through `torch.compile`. The
            objective must then depend on its argument alone, and have no side effect. The first
            call with a new shape takes seconds, and on a CPU it needs a C++ compiler.
        capturable: Guarantees that the objective has no side effect and never reads a tensor from
            the host. On CUDA, each generation is then replayed as a CUDA graph.

    Returns:
        Each run's best point and value, and the final state.

    Raises:
        InputError: An argument or hyperparameter is invalid, or `objective` or the algorithm
            returns the wrong shape.
    """
    deadline = compute_deadline(timeout)
    for name, count in (("population", population), ("iterations", iterations), ("runs", runs)):
        require_at_least(name, count, 1)
    bounds = _validate_bounds(lower, upper, None if device == "auto" else device, dtype)
    if inventors_code:
        optimizer_params = _merge_inventors_code(optimizer, optimizer_params)
    params = resolve_params(optimizer, optimizer_params)
    space = SearchSpace(*bounds, runs, population, iterations, nonnegative, params, clip)
    algorithm = get_algorithm(optimizer)(space)
    generation_count = count_generations(optimizer, iterations)

    if state is None:
        state = _initialize_swarm(algorithm, objective, seed)
        if callback is not None:
            callback(state)
    else:
        _validate_state(state, algorithm.shape)

    device, generation = space.lower.device, state.generation
    tensors: Sequence[Tensor] = state[1:] if state.memory.numel() else state[1:-1]
    function = _compile_step(_advance_swarm) if compile else _advance_swarm
    step: Step = partial(function, algorithm, objective, len(tensors))
    if capturable and device.type != "cpu":
        step = capture_cuda_graph(step, device)
    elif capturable and not compile:
        step = capture_kernel_launches(step)
    for draws in _generate_draws(algorithm, seed, range(generation + 1, generation_count)):
        if monotonic() >= deadline:
            break
        generation, tensors = generation + 1, step(*tensors, *draws)
        if callback is not None:
            callback(Swarm(generation, *clone_outputs(step, tensors)))
    state = Swarm(generation, *tensors)
    evaluations = (generation + 1) * population
    return OptimizationResult(
        state.best_position[:, 0], state.best_fitness[:, 0], evaluations, state
    )


def compute_deadline(timeout: float | None) -> float:
    """Convert a search's timeout to the time at which it stops.

    Args:
        timeout: In seconds from now, or None for no limit.

    Returns:
        A value of `time.monotonic`, or infinity.

    Raises:
        InputError: `timeout` is not positive.
    """
    if timeout is not None and not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds; got {timeout}.")
    return math.inf if timeout is None else monotonic() + timeout


def _compile_step(step: Step) -> Step:
    # This adds the vector width to the key of torch's disk cache. Otherwise code that was cached
    # for another width is reused, and gives wrong sums.
    options: dict[str, Any] = {"cpp.simdlen": get_vector_bits()} if get_vector_bits() > 128 else {}
    return torch.compile(step, dynamic=False, options=options)


def _initialize_swarm(algorithm: Algorithm, objective: Objective, seed: int) -> Swarm:
    positions = algorithm.start(_create_random_source(algorithm, seed, "start"))
    positions = clamp_positions(positions, *algorithm.limits)
    values = _evaluate_objective(objective, positions)
    infinity = torch.full_like(values[:, :1], math.inf)
    fitness, *best = update_best(positions, values, positions[:, :1], infinity)
    swarm, memory = Swarm(0, positions, fitness, *best), algorithm.first_memory(positions, fitness)
    return swarm if memory is None else swarm._replace(memory=memory)


def _advance_swarm(
    algorithm: Algorithm, objective: Objective, tensor_count: int, *arguments: Any
) -> Sequence[Tensor]:
    """Run one generation. `arguments` is a `Swarm`'s `tensor_count` tensors, then the draws."""
    draws = arguments[tensor_count:]
    swarm = Swarm(0, *arguments[:tensor_count])
    positions = clamp_positions(algorithm.propose(swarm, draws), *algorithm.limits)
    if positions.shape != algorithm.shape:
        raise InputError(
            f"propose must return {list(algorithm.shape)}; got {list(positions.shape)}."
        )
    values = _evaluate_objective(objective, positions)
    fitness, *best = update_best(positions, values, swarm.best_position, swarm.best_fitness)
    survivors = algorithm.select(swarm, positions, fitness, draws)
    _validate_state(Swarm(0, *survivors, *best), algorithm.shape)
    memory = algorithm.remember(swarm, positions, fitness)
    return (*survivors, *best) if memory is None else (*survivors, *best, memory)


def _validate_bounds(
    lower: TensorLike, upper: TensorLike, device: DeviceLike, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    low = torch.atleast_1d(as_float_tensor(lower, device, dtype))
    high = torch.atleast_1d(as_float_tensor(upper, low.device, low.dtype))
    if low.ndim != 1 or low.shape != high.shape or not len(low):
        raise InputError(
            f"lower and upper must be vectors of one length; got {list(low.shape)} "
            f"and {list(high.shape)}."
        )
    is_valid = (low <= high) & (high - low).isfinite()
    if not low.is_meta and not is_valid.all():
        index = int(is_valid.int().argmin())
        raise InputError(
            f"lower and upper must be finite, with lower <= upper; at index {index} they are "
            f"{low[index].item():g} and {high[index].item():g}."
        )
    return low, high


def _validate_state(state: Swarm, shape: tuple[int, ...]) -> None:
    """Validate the shapes of `state`, since the kernels do no bounds checking."""
    runs, population, dimension_count = shape
    expected_shapes = shape, (runs, population), (runs, 1, dimension_count), (runs, 1)
    for name, tensor, expected in zip(Swarm._fields[1:], state[1:], expected_shapes, strict=False):
        if tensor.shape != expected:
            raise InputError(f"state.{name} is {tuple(tensor.shape)}, not {expected}.")


def _merge_inventors_code(
    optimizer: Optimizer, overrides: OptimizerParams | None
) -> OptimizerParams:
    if not issubclass(get_algorithm(optimizer), ReptileSearch):
        name = get_optimizer_name(optimizer)
        raise InputError(f"inventors_code applies to rsa and cmrsa only; got optimizer={name}.")
    return {**INVENTORS_CODE_PARAMS, **(overrides or {})}


def _create_random_source(algorithm: Algorithm, seed: int, purpose: object) -> RandomSource:
    lower = algorithm.space.lower
    return RandomSource(derive_seed(seed, purpose), lower.device, lower.dtype)


def _generate_draws(algorithm: Algorithm, seed: int, generations: range) -> Iterator[Draws]:
    """Yield each generation's draws. Blocks are seeded by index, so a search can resume."""
    max_elements = get_device_profile(algorithm.width.device).max_random_block_elements
    block_length = max(1, max_elements // math.prod(algorithm.shape))
    first_block = generations.start - (generations.start - 1) % block_length
    for start in range(first_block, generations.stop, block_length):
        block = range(start, min(start + block_length, generations.stop))
        with use_single_threaded_torch():
            draws = algorithm.draw(_create_random_source(algorithm, seed, start), block)
        by_generation = zip(block, *map(tuple, draws), strict=True)
        yield from (row[1:] for row in by_generation if row[0] >= generations.start)


def _evaluate_objective(objective: Objective, positions: Tensor) -> Tensor:
    values = objective(positions)
    if not isinstance(values, Tensor) or values.dtype != positions.dtype:
        values = torch.as_tensor(values, dtype=positions.dtype, device=positions.device)
    if values.shape != positions.shape[:2]:
        raise InputError(
            f"The objective must return [runs, population] = {list(positions.shape[:2])}; "
            f"got {list(values.shape)}."
        )
    return values
