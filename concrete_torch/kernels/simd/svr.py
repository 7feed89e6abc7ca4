"""Sequential minimal optimisation for one SVR. Rows run along the vector lanes."""

import math
from collections.abc import Callable

from concrete_torch.kernels.simd.builder import Builder, Pointer, Value, Variable

# Below exp(MIN_EXPONENT) a kernel value is negligible, and its products would be subnormal.
MIN_EXPONENT = -60.0
# Replaces the zero curvature of two identical rows.
MIN_CURVATURE = 1e-12


def _reduce_max(vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = vector.slice_lanes(0, half).clamp(min=vector.slice_lanes(half, half))
    return vector


def _find_max(length: Value, compute: Callable[[Value], Value]) -> tuple[Value, Value]:
    """The largest of `compute(offset)` over vectors that cover `length`, and its first index."""
    builder = length.builder
    best, best_offsets = Variable(builder.splat(-math.inf)), Variable(builder.splat(0.0))
    for offset in builder.loop(0, length, builder.lanes):
        values = compute(offset)
        offsets = builder.splat(offset.to(builder.float_type))
        best_offsets.value = offsets.where(values > best.value, best_offsets.value)
        best.value = best.value.clamp(min=values)
    maximum = _reduce_max(best.value)
    indices = best_offsets.value + builder.get_lane_indices().to(builder.float_type)
    first = -_reduce_max((-indices).where(best.value.eq(maximum), -math.inf))
    return maximum, first.to("i64").clamp(max=length - 1)


def emit_svr(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    epsilon: float,
    tolerance: float,
    squared_distances: Pointer,
    y: Pointer,
    settings: Pointer,
    output: Pointer,
    row_count: Value,
    stride: Value,
    max_steps: Value,
) -> None:
    """Emit one SVR's fit. `output` holds the gradient Kb - y, with y = 0 on the test rows."""
    C, gamma, gradient = settings[item * 2], settings[item * 2 + 1], output + item * stride
    duals, upper_terms, lower_terms, kernel = (scratch + stride * k for k in range(4))
    for offset in builder.loop(0, row_count * stride, builder.lanes):
        kernel[offset] = (squared_distances.load(offset) * -gamma).clamp(min=MIN_EXPONENT).exp()

    def set_dual(index: Value, dual: Value) -> None:
        """The terms are what the slope above and below `dual` adds to the gradient."""
        tube = builder.constant(epsilon, builder.float_type)
        duals[index] = dual
        upper_terms[index] = (-tube).where(dual < 0.0, tube).where(dual < C, math.inf)
        lower_terms[index] = tube.where(dual > 0.0, -tube).where(dual > -C, -math.inf)

    for index in builder.loop(0, row_count):
        gradient[index] = -y[index]
        set_dual(index, builder.constant(0.0, builder.float_type))
    for index in builder.loop(row_count, stride):
        gradient[index], upper_terms[index], lower_terms[index] = 0.0, math.inf, -math.inf

    def compute_curvature(kernel_value: Value) -> Value:
        return (2.0 - kernel_value * 2.0).clamp(min=MIN_CURVATURE)

    step_count, midpoint = Variable(builder.as_index(0)), Variable(C)
    with builder.repeat() as repeat_if:
        descent, i = _find_max(row_count, lambda k: -(gradient.load(k) + upper_terms.load(k)))
        row_i, max_gaps = kernel + i * stride, Variable(builder.splat(-math.inf))

        def compute_gain(offset: Value) -> Value:
            gaps = gradient.load(offset) + lower_terms.load(offset) + descent
            max_gaps.value = max_gaps.value.clamp(min=gaps)
            return (gaps * gaps / compute_curvature(row_i.load(offset))).where(gaps > 0.0, 0.0)

        _, j = _find_max(row_count, compute_gain)
        max_gap = _reduce_max(max_gaps.value)
        midpoint.value = max_gap * 0.5 - descent
        is_running = (max_gap >= tolerance) & (step_count.value < max_steps)
        with builder.when(is_running):
            dual_i, dual_j, row_j = duals[i], duals[j], kernel + j * stride
            upper_limit, lower_limit = C.where(dual_i >= 0.0, 0.0), (-C).where(dual_j <= 0.0, 0.0)
            step = (gradient[j] + lower_terms[j] + descent) / compute_curvature(row_i[j])
            step = step.clamp(max=upper_limit - dual_i).clamp(max=dual_j - lower_limit)
            set_dual(i, upper_limit.where(step.eq(upper_limit - dual_i), dual_i + step))
            set_dual(j, lower_limit.where(step.eq(dual_j - lower_limit), dual_j - step))
            for offset in builder.loop(0, stride, builder.lanes):
                change = row_i.load(offset) - row_j.load(offset)
                gradient[offset] = gradient.load(offset) + step * change
        step_count.value += 1
        repeat_if(is_running)

    free_sum, free_count = (Variable(builder.constant(0.0, builder.float_type)) for _ in range(2))
    for index in builder.loop(0, row_count):
        with builder.when(upper_terms[index].eq(lower_terms[index])):
            free_sum.value += gradient[index] + upper_terms[index]
            free_count.value += 1.0
    bias = (free_sum.value / free_count.value).where(free_count.value > 0.0, midpoint.value)
    for offset in builder.loop(0, stride, builder.lanes):
        gradient[offset] = gradient.load(offset) - bias
