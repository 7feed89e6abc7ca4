"""Elementwise formulas that are written once, and run on the CPU as a single pass."""

from collections.abc import Callable
from functools import lru_cache, wraps
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from concrete_torch.kernels.simd.launch import choose_lane_count, launch_kernel, supports_simd
from concrete_torch.kernels.simd.populations import ELEMENTWISE_BLOCK_ROWS, emit_elementwise

# The cost of reading one operand's element, in multiply-adds.
_OPERAND_COST = 2


class _BroadcastPlan(NamedTuple):
    shape: tuple[int, ...]
    is_vector: tuple[bool, ...]
    sizes_and_strides: tuple[int, ...]  # as `emit_elementwise` takes them
    item_count: int
    item_cost: int


def fuse_elementwise(formula: Callable[..., Any]) -> Callable[..., Tensor]:
    """Decorate an elementwise formula, so that it runs as one SIMD kernel on the CPU.

    Args:
        formula: Its positional arguments are tensors, which broadcast, and its result must depend
            on all of them. Its keyword arguments are compile-time constants. It may use only the
            operators and methods that both `simd.builder.Value` and `Tensor` have.

    Returns:
        A function with the same arguments and result. Where no kernel applies, it calls `formula`
        on the tensors.
    """

    @wraps(formula)
    def apply(*operands: Tensor, **options: float) -> Tensor:
        if not supports_simd(*operands):
            result: Tensor = formula(*operands, **options)
            return result
        plan = _plan_broadcast(*[operand.shape for operand in operands])
        output = operands[0].new_empty(plan.shape)
        launch_kernel(
            emit_elementwise,
            (
                formula,
                tuple(options.items()),
                plan.is_vector,
                choose_lane_count(output, plan.shape[-1]),
            ),
            (output, *operands, *plan.sizes_and_strides),
            plan.item_count,
            plan.item_cost,
        )
        return output

    return apply


@lru_cache(maxsize=1024)
def _plan_broadcast(*shapes: tuple[int, ...]) -> _BroadcastPlan:
    shape = np.broadcast_shapes(*shapes)
    axis_count = max(2, len(shape))
    sizes, *padded_shapes = ((1,) * (axis_count - len(s)) + tuple(s) for s in (shape, *shapes))
    arguments = [sizes[-1]]
    for axis in reversed(range(axis_count - 1)):
        arguments += [sizes[axis], *(prod(s[axis + 1 :]) * (s[axis] > 1) for s in padded_shapes)]
    block_count = ceil(sizes[-2] / ELEMENTWISE_BLOCK_ROWS) if sizes[-1] else 0
    block_size = min(sizes[-2], ELEMENTWISE_BLOCK_ROWS) * sizes[-1]
    return _BroadcastPlan(
        shape,
        tuple(s[-1] > 1 for s in padded_shapes),
        tuple(arguments),
        prod(sizes[:-2]) * block_count,
        block_size * _OPERAND_COST * len(shapes),
    )
