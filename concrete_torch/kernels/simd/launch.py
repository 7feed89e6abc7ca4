"""Compiles a kernel on its first use, and runs its work items on one or more threads.

Each work item writes its own outputs, and no sum crosses items. A result therefore does not depend
on the thread count.
"""

import threading
from array import array
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from concrete_torch.kernels.simd.builder import BIT_COUNTS, INDEX, Builder, Pointer
from concrete_torch.kernels.simd.compiler import get_compiler
from concrete_torch.kernels.simd.threads import NativeFunction, run_on_threads
from concrete_torch.runtime.parallel import get_core_count

# Called as emit(builder, item, scratch, *constants, *arguments) to emit one work item.
type Emitter = Callable[..., None]

_SCALAR_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.bool: "i8",
}
_FLOAT_DTYPES = (torch.float32, torch.float64)
# Costs are in multiply-adds, of which a core does about 30 per nanosecond.
_MIN_COST_PER_THREAD = 3e5
# Python handles signals between native calls, so this bounds the latency of Ctrl-C.
_MAX_COST_PER_CALL = 2e9
_CHUNKS_PER_THREAD = 8
# The argument block starts with these fields. Threads increment the first two atomically.
_NEXT_ITEM, _NEXT_THREAD, _STOP_ITEM, _CHUNK_SIZE, _SCRATCH, _SCRATCH_SIZE, _HEADER_SIZE = range(7)
CACHE_LINE_ELEMENTS = 16

_vector_bits = {"AVX512": 512, "AVX2": 256}.get(torch.backends.cpu.get_cpu_capability(), 128)
_compiled_kernels: dict[Hashable, NativeFunction] = {}
_compilation_lock = threading.Lock()


class NativeCall(NamedTuple):
    """One call of a compiled kernel, for the work items from `first_item` to its block's stop."""

    function: NativeFunction
    block: array[int]  # the header's fields, then the kernel's arguments
    tensors: dict[int, Tensor]  # by the field of `block` that holds their address
    first_item: int
    thread_count: int

    def run(self) -> None:
        function, block, _, first_item, thread_count = self
        block[_NEXT_ITEM], block[_NEXT_THREAD] = first_item, 0
        run_on_threads(function, block.buffer_info()[0], thread_count)


_recorded_calls: ContextVar[list[NativeCall] | None] = ContextVar("recorded_calls", default=None)


@contextmanager
def record_native_calls() -> Iterator[list[NativeCall]]:
    """Collect the calls that this thread makes inside the block."""
    calls: list[NativeCall] = []
    token = _recorded_calls.set(calls)
    try:
        yield calls
    finally:
        _recorded_calls.reset(token)


def get_vector_bits() -> int:
    """Get the vector width of the CPU kernels.

    Returns:
        128, 256 or 512 bits, or 0 if the torch references run instead.
    """
    return _vector_bits


@contextmanager
def use_vector_bits(bit_count: int) -> Iterator[None]:
    """Select the CPU kernels' vector width within a `with` block. Any width runs on any CPU.

    Args:
        bit_count: 128, 256 or 512, or 0 for the torch references.

    Yields:
        Nothing.
    """
    global _vector_bits
    previous, _vector_bits = _vector_bits, bit_count
    try:
        yield
    finally:
        _vector_bits = previous


def supports_simd(*tensors: Tensor) -> bool:
    """Whether `tensors` are on the CPU, and all float32 or all float64."""
    if torch.compiler.is_compiling() or not _vector_bits:
        return False
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.dtype is not dtype or not tensor.is_cpu:
            return False
    return dtype in _FLOAT_DTYPES


def get_lane_count(tensor: Tensor) -> int:
    """Get the number of elements of `tensor`'s type in one vector."""
    return _vector_bits // (8 * tensor.itemsize)


def choose_lane_count(tensor: Tensor, length: int) -> int:
    """Get the lane count of the widest vector that has at most `length` elements."""
    return min(get_lane_count(tensor), 1 << (length | 1).bit_length() - 1)


def launch_kernel(
    emit: Emitter,
    constants: tuple[Hashable, ...],
    arguments: tuple[Any, ...],
    item_count: int,
    item_cost: float,
    scratch_size: int = 0,
) -> None:
    """Run `emit`'s kernel for each item in `range(item_count)`.

    Args:
        emit: Emits the code of one work item.
        constants: Python values for `emit`. Each distinct tuple is compiled separately.
        arguments: Integers and CPU tensors, which `emit` receives as `Value` and `Pointer`. The
            first is a tensor of the kernel's float type. Outputs must be contiguous; other
            tensors are copied if they are not. Nothing checks an index against a tensor's size.
        item_count: The number of work items.
        item_cost: The approximate cost of one item, in multiply-adds.
        scratch_size: The number of floats of uninitialised working memory for each thread.
    """
    block, tensors = [0] * _HEADER_SIZE, {}
    dtypes: list[torch.dtype | None] = []
    for argument in arguments:
        if type(argument) is int:
            block.append(argument)
            dtypes.append(None)
        else:
            tensors[len(block)] = tensor = argument.contiguous()
            block.append(tensor.data_ptr())
            dtypes.append(tensor.dtype)
    key = emit, constants, tuple(dtypes), _vector_bits
    function = _compiled_kernels.get(key) or _compile_once(key)

    thread_count = min(item_count, int(item_count * item_cost / _MIN_COST_PER_THREAD))
    thread_count = min(thread_count, get_core_count()) if thread_count > 1 else 1
    if scratch_size:
        block[_SCRATCH_SIZE] = scratch_size + -scratch_size % CACHE_LINE_ELEMENTS
        tensors[_SCRATCH] = arguments[0].new_empty(thread_count * block[_SCRATCH_SIZE])
        block[_SCRATCH] = tensors[_SCRATCH].data_ptr()
    items_per_call = thread_count * max(1, int(_MAX_COST_PER_CALL / (item_cost + 1)))
    for start in range(0, item_count, items_per_call):
        block[_STOP_ITEM] = stop = min(start + items_per_call, item_count)
        block[_CHUNK_SIZE] = (stop - start) // (thread_count * _CHUNKS_PER_THREAD) or 1
        call = NativeCall(function, array("q", block), tensors, start, thread_count)
        call.run()
        if (recorded_calls := _recorded_calls.get()) is not None:
            recorded_calls.append(call)


def generate_ir(
    emit: Emitter,
    constants: tuple[Hashable, ...],
    dtypes: tuple[Any, ...],
    vector_bits: int,
) -> str:
    """Generate the LLVM IR of `kernel`, which takes chunks of work items until none is left."""
    float_type = _SCALAR_TYPES[dtypes[0]]
    builder = Builder(float_type, vector_bits // BIT_COUNTS[float_type])
    block = Pointer(builder, "%arguments", INDEX)

    def load_pointer(field: int, scalar_type: str) -> Pointer:
        return Pointer(builder, builder.emit(f"load ptr, ptr {(block + field).name}"), scalar_type)

    def fetch_and_add(field: int, amount: Any) -> Any:
        instruction = f"atomicrmw add ptr {(block + field).name}, {amount} monotonic"
        return builder.emit_value(instruction, INDEX)

    arguments = [
        block[field] if dtype is None else load_pointer(field, _SCALAR_TYPES[dtype])
        for field, dtype in enumerate(dtypes, _HEADER_SIZE)
    ]
    thread_index = fetch_and_add(_NEXT_THREAD, builder.as_index(1))
    scratch = load_pointer(_SCRATCH, float_type) + thread_index * block[_SCRATCH_SIZE]
    chunk_size, stop = block[_CHUNK_SIZE], block[_STOP_ITEM]
    with builder.repeat() as repeat_if:
        start = fetch_and_add(_NEXT_ITEM, chunk_size)
        for item in builder.loop(start, (start + chunk_size).clamp(max=stop)):
            emit(builder, item, scratch, *constants, *arguments)
        repeat_if(start + chunk_size < stop)
    # Without this, LLVM splits 512-bit vectors on CPUs that prefer 256.
    return builder.format_module("kernel", f'"min-legal-vector-width"="{vector_bits}"')


def _compile_once(key: Any) -> NativeFunction:
    with _compilation_lock:
        if key not in _compiled_kernels:
            _compiled_kernels[key] = get_compiler().compile_function(generate_ir(*key))
        return _compiled_kernels[key]
