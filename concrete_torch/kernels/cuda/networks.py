"""Population scoring in one Triton kernel. Activations stay in registers and shared memory."""

import math
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import Layout

# tl.dot takes no dimension below this.
_MIN_DOT_SIZE = 16
_BLOCK_ROWS = 64
# Rows are split into segments until there are this many programs, several for each multiprocessor.
_MIN_PROGRAM_COUNT = 1024


@triton.jit
def _apply_layer(
    x: tl.tensor,
    matrix: tl.tensor,
    FAN_IN: tl.constexpr,
    UNIT_COUNT: tl.constexpr,
    PADDED_UNIT_COUNT: tl.constexpr,
    IS_TANH: tl.constexpr,
) -> tl.tensor:
    """From x [rows, padded fan-in] to [rows, padded units]. Padding has zero weights."""
    column, unit = tl.arange(0, x.shape[1])[:, None], tl.arange(0, PADDED_UNIT_COUNT)[None, :]
    unit_weights, is_unit = matrix + unit * (FAN_IN + 1), unit < UNIT_COUNT
    transposed = tl.load(unit_weights + column, is_unit & (column < FAN_IN), 0.0)
    # The default, a single TF32 product, would keep only three digits.
    z = tl.dot(x, transposed, input_precision="tf32x3") + tl.load(
        unit_weights + FAN_IN, is_unit, 0.0
    )
    if IS_TANH:
        return 2 / (1 + tl.exp2(z * -2.8853900817779268)) - 1
    return 1 / (1 + tl.exp2(z * -1.4426950408889634))


@triton.jit
def squared_errors_kernel(
    weights: tl.tensor,
    inputs: tl.tensor,
    targets: tl.tensor,
    scale: tl.tensor,
    sums: tl.tensor,
    networks_per_table: tl.tensor,
    networks_per_input_table: tl.tensor,
    row_count: tl.tensor,
    segment_length: tl.tensor,
    WIDTHS: tl.constexpr,
    PADDED_WIDTHS: tl.constexpr,
    OFFSETS: tl.constexpr,
    DEPTH: tl.constexpr,
    SIZE: tl.constexpr,
    IS_TANH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    """One program scores one network on one segment of rows, and writes sums[segment, network]."""
    network, segment = tl.program_id(0).to(tl.int64), tl.program_id(1)
    weights += network * SIZE
    inputs += network // networks_per_input_table * WIDTHS[0] * row_count
    targets += network // networks_per_input_table * row_count
    scale += network // networks_per_table * row_count

    # 0 * w is NaN for an infinite w, which a saturating activation would otherwise hide.
    lane = tl.arange(0, BLOCK_ROWS)
    total = tl.zeros([BLOCK_ROWS], tl.float32)
    for start in range(0, SIZE, BLOCK_ROWS):
        total += 0.0 * tl.load(weights + start + lane, start + lane < SIZE, 0.0)

    column = tl.arange(0, PADDED_WIDTHS[0])[None, :]
    unit = tl.arange(0, PADDED_WIDTHS[DEPTH])[None, :]
    output_weights = tl.load(weights + OFFSETS[DEPTH] + unit, unit < WIDTHS[DEPTH], 0.0)
    output_bias = tl.load(weights + SIZE - 1)
    stop = tl.minimum((segment + 1) * segment_length, row_count)
    for start in range(segment * segment_length, stop, BLOCK_ROWS):
        row = start + lane
        is_input = (row < stop)[:, None] & (column < WIDTHS[0])
        x = tl.load(inputs + column * row_count + row[:, None], is_input, 0.0)
        for k in tl.static_range(DEPTH):
            matrix = weights + OFFSETS[k]
            x = _apply_layer(x, matrix, WIDTHS[k], WIDTHS[k + 1], PADDED_WIDTHS[k + 1], IS_TANH)
        error = (
            tl.sum(x * output_weights, 1) + output_bias - tl.load(targets + row, row < stop, 0.0)
        )
        residual = error * tl.load(scale + row, row < stop, 0.0)
        total += residual * residual
    tl.store(sums + segment * tl.num_programs(0) + network, tl.sum(total))


def get_constants(layout: Layout, activation: Activation) -> dict[str, Any]:
    """The `tl.constexpr` arguments of `squared_errors_kernel`."""
    widths = (layout.input_count, *layout.hidden)
    return {
        "WIDTHS": widths,
        "PADDED_WIDTHS": tuple(max(_MIN_DOT_SIZE, triton.next_power_of_2(w)) for w in widths),
        "OFFSETS": tuple(span.weight_offset for span in layout.spans),
        "DEPTH": len(layout.hidden),
        "SIZE": layout.size,
        "IS_TANH": activation.name == "tanh",
        "BLOCK_ROWS": _BLOCK_ROWS,
    }


def launch_squared_errors(
    weights: Tensor,
    inputs: Tensor,
    targets: Tensor,
    scale: Tensor,
    layout: Layout,
    activation: Activation,
) -> Tensor:
    """From `weights` [networks, size] and the fields of a `RowBatch`, the sums [networks]."""
    network_count, row_count = len(weights), scale.shape[1]
    block_count = math.ceil(row_count / _BLOCK_ROWS)
    segment_length = _BLOCK_ROWS * max(1, block_count * network_count // _MIN_PROGRAM_COUNT)
    segment_length = min(segment_length, _BLOCK_ROWS * block_count)
    sums = weights.new_empty(math.ceil(row_count / segment_length), network_count)
    # Triton launches on the current device. Its interpreter takes CPU tensors.
    with torch.cuda.device(weights.device) if weights.is_cuda else nullcontext():
        squared_errors_kernel[network_count, len(sums)](
            *(tensor.contiguous() for tensor in (weights, inputs, targets, scale)),
            sums,
            network_count // len(scale),
            network_count // len(inputs),
            row_count,
            segment_length,
            **get_constants(layout, activation),
        )
    return sums[0] if len(sums) == 1 else sums.sum(0)
