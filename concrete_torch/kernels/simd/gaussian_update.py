"""The kernel of `update_separable_gaussian`, and the formulas that its reference uses too."""

import math
from typing import Any

from concrete_torch.kernels.simd.builder import Builder, Pointer, Value, Variable
from concrete_torch.kernels.simd.populations import loop_vectors

# A standard deviation of zero, as in a box of no width, then gives z = 0. It is a normal float32.
_MIN_STD = 1e-30
# A larger |z| is the rounding error of a sample from a distribution that has converged.
_MAX_Z = 8.0
_MAX_LOG_STEP = 10.0


def standardize_sample(x: Any, mean: Any, std: Any) -> Any:
    """z = (x - mean) / std, on tensors or on a kernel's values."""
    return ((x - mean) * (1 / std.clamp(min=_MIN_STD))).clamp(-_MAX_Z, _MAX_Z)


def finish_update(
    mean: Any, std: Any, mean_step: Any, log_step: Any, lower: Any, upper: Any
) -> tuple[Any, Any]:
    """The new mean and standard deviation, on tensors or on a kernel's values."""
    new_std = (std * log_step.clamp(-_MAX_LOG_STEP, _MAX_LOG_STEP).exp()).clamp(min=_MIN_STD)
    return (mean + std * mean_step).clamp(lower, upper), new_std.clamp(max=upper - lower)


def emit_gaussian_update(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    lanes: int,
    distribution: Pointer,
    positions: Pointer,
    fitness: Pointer,
    rank_weights: Pointer,
    lower: Pointer,
    upper: Pointer,
    output: Pointer,
    run_count: Value,
    population: Value,
    length: Value,
) -> None:
    """Emit one run of `update_separable_gaussian`.

    `scratch` holds each individual's two weights, and then the fitness, padded to a full vector.
    """
    mean_weights, std_weights, values = (scratch + population * block for block in range(3))
    for index in builder.loop(0, population):
        values[index] = fitness[run * population + index]
    values[population] = builder.splat(math.inf)
    for index in builder.loop(0, population):
        rank = _count_predecessors(values, index, population)
        mean_weights[index], std_weights[index] = (
            rank_weights[rank],
            rank_weights[population + rank],
        )

    positions += run * population * length
    starts = run * length, (run_count + run) * length
    for offset in loop_vectors(length, lanes):
        mean, std = (distribution.load(start + offset, lanes) for start in starts)
        zero = builder.constant(0.0, builder.float_type, lanes)
        mean_step, log_step = Variable(zero), Variable(zero)
        for index in builder.loop(0, population):
            z = standardize_sample(positions.load(index * length + offset, lanes), mean, std)
            mean_step.value += z * mean_weights[index]
            log_step.value += (z * z - 1) * std_weights[index]
        bounds = lower.load(offset, lanes), upper.load(offset, lanes)
        results = finish_update(mean, std, mean_step.value, log_step.value, *bounds)
        for start, result in zip(starts, results, strict=True):
            output[start + offset] = result


def _count_predecessors(values: Pointer, index: Value, count: Value) -> Value:
    """The position of `values[index]` in a stable sort of the first `count` values."""
    builder, value = values.builder, values[index]
    counts = Variable(builder.constant(0, "i32", builder.lanes))
    for start in builder.loop(0, count, builder.lanes):
        others = values.load(start)
        is_earlier = builder.get_lane_indices() < (index - start).to("i32")
        counts.value += ((others < value) | (others.eq(value) & is_earlier)).to("i32")
    return counts.value.sum().to("i64")
