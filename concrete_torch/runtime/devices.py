"""The chunk sizes for each device type, and conversion to tensors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from numpy.typing import ArrayLike

from concrete_torch.runtime.device_selection import resolve_device

DeviceLike = str | torch.device | None
TensorLike = torch.Tensor | ArrayLike


@dataclass(frozen=True)
class DeviceProfile:
    """The chunk sizes and costs that differ between a CPU and a GPU.

    Attributes:
        max_tile_elements: The maximum size of the temporaries in one chunk of a torch operation.
        max_cached_elements: The maximum size of a temporary that is read several times.
        max_random_block_elements: The maximum number of coordinates whose random numbers are drawn
            in one call.
        max_lm_batch_elements: The maximum number of elements that one LM batch stores.
        lm_step_overhead_ns: The cost of dispatching one LM step, in equivalent CPU time.
        lm_max_idle_ns: The work per step, in CPU time, that stopped networks may use before they
            are removed from their batch.
        has_cheap_host_reads: Whether Python can read a tensor without stalling the device.
    """

    max_tile_elements: int  # of the temporaries of one chunk of a reference operation
    max_cached_elements: int  # of a temporary that is read several times
    max_random_block_elements: int  # coordinates whose random numbers are drawn in one call
    max_lm_batch_elements: int  # held at once by one batch of LM networks
    lm_step_overhead_ns: float  # of dispatching one LM step, in equivalent CPU time
    lm_max_idle_ns: float  # work per step, in CPU time, that stopped networks may waste
    has_cheap_host_reads: bool  # whether Python can read a tensor without stalling the device


# A CPU needs tiles that stay in cache, and a GPU needs few, large launches.
CPU_PROFILE = DeviceProfile(2**21, 2**18, 2**21, 2**22, 1e6, 0.0, has_cheap_host_reads=True)
GPU_PROFILE = DeviceProfile(2**27, 2**27, 2**25, 2**28, 1e8, 2.5e7, has_cheap_host_reads=False)

_cpu_profile = CPU_PROFILE


def get_device_profile(device: torch.device) -> DeviceProfile:
    """Look up the chunk sizes and costs for a device.

    Args:
        device: Any device.

    Returns:
        The CPU's profile, by default `CPU_PROFILE`, or `GPU_PROFILE` for any other device.
    """
    return _cpu_profile if device.type == "cpu" else GPU_PROFILE


@contextmanager
def use_cpu_profile(profile: DeviceProfile) -> Iterator[None]:
    """Select the CPU's profile within a `with` block, for all threads.

    Args:
        profile: The profile. `GPU_PROFILE` runs the GPU's code paths on the CPU.

    Yields:
        Nothing.
    """
    global _cpu_profile
    previous, _cpu_profile = _cpu_profile, profile
    try:
        yield
    finally:
        _cpu_profile = previous


@cache
def get_scalar_tensor(value: float) -> torch.Tensor:
    """Get a cached scalar tensor. A torch operation takes it twice as fast as a Python number.

    Args:
        value: The scalar.

    Returns:
        A 0-dimensional float32 CPU tensor, which combines with any device and float type. It must
        not be modified.
    """
    with torch.inference_mode(False):
        return torch.tensor(value, dtype=torch.float32, device="cpu")


def compute_chunk_size(total: int, max_size: int) -> int:
    """Compute the chunk size that splits items evenly into the fewest chunks.

    Args:
        total: The number of items.
        max_size: The maximum chunk size.

    Returns:
        `ceil(total / ceil(total / max_size))`.
    """
    return math.ceil(total / math.ceil(total / max_size))


def as_float_tensor(
    values: TensorLike, device: DeviceLike = None, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """Convert values to a floating-point tensor without a gradient.

    Args:
        values: A tensor, an array or nested sequences.
        device: The device or its setting, or None for that of `values`.
        dtype: The float type, or None for that of `values`. Integers then become float32.

    Returns:
        The tensor, which may share memory with `values`.
    """
    if isinstance(device, str) and device != "meta":
        device = resolve_device(device)
    tensor = torch.as_tensor(values, dtype=dtype, device=device).detach()
    return tensor if tensor.is_floating_point() else tensor.float()
