"""Repeating a step as a CUDA graph.

A step is dozens of small kernels, and Python takes longer to launch one than a GPU takes to run
it. A graph captures the kernels once, and launches them all in one call. It is used only if its
first result matches that of the eager step.
"""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from concrete_torch.errors import GraphCaptureError, get_first_line

Step = Callable[..., Sequence[Tensor]]

_ENVIRONMENT_VARIABLE = "CONCRETE_TORCH_CUDA_GRAPHS"
# torch's capture state is shared by all threads.
_capture_lock = threading.Lock()
# Graphs on one stream never overlap, so they share the memory pool of the latest one.
_latest_graphs: dict[torch.cuda.Stream, torch.cuda.CUDAGraph] = {}


def capture_cuda_graph(step: Step, device: torch.device) -> Step:
    """Wrap a step so that repeated calls replay a CUDA graph.

    Args:
        step: Returns new values for its first few arguments. It must be deterministic, and must not
            read a tensor from the host. Tensor arguments keep their shapes from call to call, and
            each other argument value is captured as a separate graph.
        device: The device of its tensors.

    Returns:
        The wrapper, whose next call may overwrite its previous results (see `clone_outputs`), or
        `step` itself if `device` is not a GPU or graphs are disabled.
    """
    is_enabled = device.type == "cuda" and os.environ.get(_ENVIRONMENT_VARIABLE) != "0"
    return _CapturedStep(step, device) if is_enabled else step


def clone_outputs(step: Step, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Copy a step's results if its next call would overwrite them.

    Args:
        step: A result of `capture_cuda_graph`.
        outputs: What it last returned.

    Returns:
        Tensors that later calls do not modify.
    """
    return [output.clone() for output in outputs] if isinstance(step, _CapturedStep) else outputs


class _CapturedStep:
    def __init__(self, step: Step, device: torch.device) -> None:
        self.step, self.device = step, device
        self.buffers: dict[int, Tensor] = {}  # by the argument's index
        self.outputs: list[Tensor] = []
        self.replays: dict[tuple[object, ...], Callable[[], None]] = {}

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        constants = []
        for index, argument in enumerate(arguments):
            if not isinstance(argument, Tensor):
                constants.append(argument)
            elif index not in self.buffers:
                self.buffers[index] = argument.clone(memory_format=torch.contiguous_format)
            elif argument is not self.buffers[index]:
                self.buffers[index].copy_(argument)
        if replay := self.replays.get(variant := tuple(constants)):
            replay()
        else:
            inputs = [self.buffers.get(index, value) for index, value in enumerate(arguments)]
            self.replays[variant] = self._run_first_step(inputs)
        return self.outputs

    def _run_first_step(self, inputs: Sequence[Any]) -> Callable[[], None]:
        """Compare the graph with the eager step, and return the function for later steps."""
        # The eager step also lets libraries compile and allocate, which a graph cannot capture.
        expected = [output.clone() for output in self.step(*inputs)]
        self.outputs = list(inputs[: len(expected)])
        try:
            graph = self._capture(inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # torch's allocator may stay in capture mode and abort later, so the process must exit.
            raise GraphCaptureError(
                f"CUDA graph capture failed ({get_first_line(error)}). Start a new process with "
                f"device=cpu, or with the environment variable {_ENVIRONMENT_VARIABLE}=0."
            ) from error
        graph.replay()
        if torch.allclose(_flatten(self.outputs), _flatten(expected), 1e-4, 1e-7, equal_nan=True):
            return graph.replay
        _warn_of_mismatch_once()
        for output, value in zip(self.outputs, expected, strict=True):
            output.copy_(value)
        return partial(self._run_in_place, inputs)

    def _run_in_place(self, inputs: Sequence[Any]) -> None:
        addresses = {_get_address(output) for output in self.outputs}
        # A result that aliases an argument is cloned before any argument is overwritten.
        updates = [
            (output, result.clone() if _get_address(result) in addresses else result)
            for output, result in zip(self.outputs, self.step(*inputs), strict=True)
            if result is not output
        ]
        for output, result in updates:
            output.copy_(result)

    def _capture(self, inputs: Sequence[Any]) -> torch.cuda.CUDAGraph:
        """Capture the step without `torch.cuda.graph`, which empties the allocator's cache."""
        stream = torch.cuda.current_stream(self.device)
        with _capture_lock, torch.cuda.stream(_get_capture_stream(stream)):
            latest, graph = _latest_graphs.get(stream), torch.cuda.CUDAGraph()
            # This creates tensors that torch keeps, and later updates outside inference mode.
            with torch.inference_mode(False):
                graph.capture_begin(latest.pool() if latest else None, capture_error_mode="relaxed")
            try:
                self._run_in_place(inputs)
            finally:
                graph.capture_end()
            _latest_graphs[stream] = graph
        return graph


@cache
def _warn_of_mismatch_once() -> None:
    logging.getLogger(__name__).warning(
        "A step runs without its CUDA graph, whose result differed."
    )


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _get_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@cache
def _get_capture_stream(stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """Create a side stream, since CUDA cannot capture on the default stream or a busy one."""
    return torch.cuda.Stream(stream.device)
