"""Repeating a step's kernel launches without running its Python code: a CUDA graph for the CPU.

A small generation spends most of its time in Python, between kernels. Its first run is recorded,
and later runs only patch the addresses of the step's arguments and outputs into the same calls.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from concrete_torch.kernels.simd.launch import NativeCall, record_native_calls

type Step = Callable[..., Sequence[Tensor]]

# torch functions that neither read nor write a tensor's elements.
_METADATA_FUNCTIONS = frozenset({"__get__", "__len__", "data_ptr", "new_empty", "numel"})
# These also access no element, provided that they return a view.
_VIEW_FUNCTIONS = frozenset({"__getitem__", "contiguous", "unsqueeze", "view"})


def capture_kernel_launches(step: Step) -> Step:
    """Wrap a step so that repeated calls replay its SIMD kernel launches.

    Args:
        step: A pure function. Tensor arguments keep their shapes and types from call to call, and
            each other argument value is recorded separately.

    Returns:
        The wrapper. It calls `step` every time if that also computes with torch operations.
    """
    variants: dict[tuple[object, ...], Step] = {}

    def run_step(*arguments: Any) -> Sequence[Tensor]:
        key = tuple([value for value in arguments if not isinstance(value, Tensor)])
        if key in variants:
            return variants[key](*arguments)
        with _ComputationDetector() as detector, record_native_calls() as calls:
            outputs = step(*arguments)
        tensors = [value for value in (*arguments, *outputs) if isinstance(value, Tensor)]
        if detector.has_computed:
            variants[key] = step
        elif _are_contiguous_and_disjoint(tensors) and _are_launch_arguments(outputs, calls):
            variants[key] = _Recording(calls, tensors, outputs)
        return outputs

    return run_step


class _ComputationDetector(TorchFunctionMode):
    """Detects any torch operation that a replay of the kernel launches would omit."""

    has_computed = False

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        if name in _VIEW_FUNCTIONS:
            storages = result.untyped_storage(), args[0].untyped_storage()
            self.has_computed |= storages[0].data_ptr() != storages[1].data_ptr()
        elif name not in _METADATA_FUNCTIONS:
            self.has_computed = True
        return result


def _get_address_range(tensor: Tensor) -> range:
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def _are_contiguous_and_disjoint(tensors: Sequence[Tensor]) -> bool:
    ranges = sorted(map(_get_address_range, tensors), key=lambda addresses: addresses.start)
    are_disjoint = all(first.stop <= second.start for first, second in pairwise(ranges))
    return are_disjoint and all(tensor.is_contiguous() for tensor in tensors)


def _are_launch_arguments(outputs: Sequence[Tensor], calls: Sequence[NativeCall]) -> bool:
    """Whether each of `outputs` was passed, unsliced, to some kernel."""
    ranges = {_get_address_range(tensor) for call in calls for tensor in call.tensors.values()}
    return all(_get_address_range(output) in ranges for output in outputs)


class _Recording:
    """Recorded calls, which hold references to their temporaries.

    `tensors` lists the step's tensor arguments and then `outputs`, whose addresses each replay
    replaces.
    """

    def __init__(
        self, calls: list[NativeCall], tensors: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._calls, self._output_templates = calls, outputs
        self._patches = [
            (call.block, field, index, call.block[field] - addresses.start)
            for index, addresses in enumerate(map(_get_address_range, tensors))
            for call in calls
            for field in call.tensors
            if call.block[field] in addresses
        ]

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        inputs = [value.contiguous() for value in arguments if isinstance(value, Tensor)]
        outputs = [torch.empty_like(template) for template in self._output_templates]
        addresses = [tensor.data_ptr() for tensor in inputs + outputs]
        for block, field, index, offset in self._patches:
            block[field] = addresses[index] + offset
        for call in self._calls:
            call.run()
        return outputs
