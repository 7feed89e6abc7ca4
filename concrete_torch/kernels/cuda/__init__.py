"""CUDA kernels, written in Triton. Triton is imported only when one of them is first needed."""

import logging
from importlib.util import find_spec

import torch
from torch import Tensor

from concrete_torch.errors import get_first_line
from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import Layout

__all__: list[str] = []

# The activations of a wider layer would spill from registers to device memory.
MAX_LAYER_WIDTH = 128

_unsupported_layouts: set[Layout] = set()


def sum_squared_errors(
    weights: Tensor,
    inputs: Tensor,
    targets: Tensor,
    scale: Tensor,
    layout: Layout,
    activation: Activation,
) -> Tensor | None:
    """As `kernels.networks.sum_squared_errors`, or None if the caller must use the reference."""
    if not weights.is_cuda or weights.dtype != torch.float32 or torch.compiler.is_compiling():
        return None
    if not supports_layout(layout):
        return None
    try:
        from concrete_torch.kernels.cuda.networks import launch_squared_errors

        return launch_squared_errors(weights, inputs, targets, scale, layout, activation)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        # Triton needs a C compiler, a recent GPU and enough shared memory. It raises a different
        # exception type for each, always before the kernel is launched.
        _unsupported_layouts.add(layout)
        message = "Triton cannot run here (%s), so networks are scored by torch."
        logging.getLogger(__name__).warning(message, get_first_line(error))
        return None


def supports_layout(layout: Layout) -> bool:
    is_narrow = max(layout.input_count, *layout.hidden) <= MAX_LAYER_WIDTH
    return is_narrow and layout not in _unsupported_layouts and find_spec("triton") is not None
