"""Resolving a `device` setting. `auto` compares the estimated times of the CPU and a GPU."""

import logging
import os
import re
import warnings
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch

from concrete_torch.errors import InputError, get_first_line
from concrete_torch.runtime.parallel import get_core_count

# Multiply-adds per second. The CPU's rate is that of the SIMD kernels. The GPU's is a fifth of
# the peak of a multiprocessor with 64 lanes at 1.3 GHz.
_CORE_RATE, _MULTIPROCESSOR_RATE = 3e10, 1.6e10
# Startup is creating a context, loading CUDA's libraries and compiling a Triton kernel.
_GPU_STARTUP_SECONDS, _LAUNCH_SECONDS = 8.0, 1e-5
# The estimates are rough, so a GPU is selected only above this estimated speedup.
_MIN_GPU_SPEEDUP = 2.0
# The memory of a process's CUDA context and of the largest batch that `GPU_PROFILE` allows.
_GPU_BYTES_PER_JOB = 4 * 2**30


@dataclass(frozen=True)
class Workload:
    """An estimate of the work that could run on a GPU. Estimates can be added and scaled.

    Attributes:
        multiply_add_count: The number of multiply-add operations.
        launch_count: The number of sequential kernel launches.
    """

    multiply_add_count: float = 0.0
    launch_count: float = 0.0  # of kernels, which run one after another

    def __add__(self, other: "Workload") -> "Workload":
        multiply_add_count = self.multiply_add_count + other.multiply_add_count
        return Workload(multiply_add_count, self.launch_count + other.launch_count)

    def __mul__(self, repeat_count: float) -> "Workload":
        return Workload(self.multiply_add_count * repeat_count, self.launch_count * repeat_count)


NO_WORKLOAD = Workload()


class DeviceChoice(NamedTuple):
    """The result of `choose_device`.

    Attributes:
        device: The selected device.
        reason: A clause for the log that explains the selection.
    """

    device: torch.device
    reason: str

    def describe(self) -> str:
        """Describe the choice for the log.

        Returns:
            The device, its GPU model or thread count, and `reason`.
        """
        if self.device.type == "cuda":
            return f"{self.device} ({torch.cuda.get_device_name(self.device)}), {self.reason}"
        return f"cpu ({get_core_count()} threads), {self.reason}"


def choose_device(name: str, workload: Workload = NO_WORKLOAD) -> DeviceChoice:
    """Resolve a `device` setting.

    Args:
        name: "auto", "cpu", "cuda" or "cuda:N". "auto:N" prefers GPU N if it selects a GPU.
        workload: The work to be done, from which "auto" estimates each device's time.

    Returns:
        The device, and the reason for selecting it.

    Raises:
        InputError: `name` is invalid, or names a GPU that is missing or cannot run a kernel.
    """
    if not re.fullmatch(r"cpu|(auto|cuda)(:\d+)?", str(name)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N; got '{name}'.")
    kind, _, index = str(name).partition(":")
    if kind == "auto":
        return _choose_faster_device(workload, int(index or 0))
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device={name}, but PyTorch sees no such GPU here. Use device=cpu.")
        if error := _probe_gpu(device):
            raise InputError(f"device={name} cannot be used ({error}). Use device=cpu.")
    return DeviceChoice(device, "as requested")


def resolve_device(name: str, workload: Workload = NO_WORKLOAD) -> torch.device:
    """Resolve a `device` setting, without the reason.

    Args:
        name: As for `choose_device`.
        workload: As for `choose_device`.

    Returns:
        The device.

    Raises:
        InputError: As for `choose_device`.
    """
    return choose_device(name, workload).device


def _choose_faster_device(workload: Workload, preferred_index: int) -> DeviceChoice:
    """Compare estimated times. CUDA is initialised only if the CPU's exceeds the GPU's overhead."""
    cpu = torch.device("cpu")
    if not torch.cuda.device_count():
        return DeviceChoice(cpu, "since PyTorch sees no GPU")
    cpu_seconds = workload.multiply_add_count / (_CORE_RATE * get_core_count())
    gpu_seconds = _GPU_STARTUP_SECONDS + workload.launch_count * _LAUNCH_SECONDS
    if cpu_seconds > _MIN_GPU_SPEEDUP * gpu_seconds:
        if (gpu := _find_usable_gpu(preferred_index)) is None:
            return DeviceChoice(cpu, "since no GPU here can run a kernel")
        multiprocessor_count = torch.cuda.get_device_properties(gpu).multi_processor_count
        gpu_seconds += workload.multiply_add_count / (_MULTIPROCESSOR_RATE * multiprocessor_count)
        if cpu_seconds > _MIN_GPU_SPEEDUP * gpu_seconds:
            estimates = f"{gpu_seconds:,.0f} s there and {cpu_seconds:,.0f} s on the CPU"
            return DeviceChoice(gpu, f"since the work is estimated at {estimates}")
    return DeviceChoice(cpu, "since the work is too small to gain from the GPU")


def assign_job_device(name: str, job_index: int) -> str:
    """Assign the usable GPUs to a sweep's jobs in round-robin order.

    Args:
        name: The `device` setting.
        job_index: The job's index in the sweep.

    Returns:
        The job's `device` setting. It is `name` unless that is "auto" or "cuda".
    """
    if name == "auto" and torch.cuda.device_count() > 1:
        return f"auto:{job_index}"
    return str(_find_usable_gpu(job_index) or name) if name == "cuda" else name


def count_local_jobs(name: str) -> int:
    """Compute how many jobs of a sweep can run in parallel on this machine.

    Args:
        name: The `device` setting.

    Returns:
        The number of jobs that fit in the GPUs' memory, at most one for each core. Without a usable
        GPU it is -1, which means one for each core.
    """
    indices = range(0 if name == "cpu" else torch.cuda.device_count())
    if not indices or _find_usable_gpu(0) is None:
        return -1
    sizes = [torch.cuda.get_device_properties(index).total_memory for index in indices]
    # Jobs use the GPUs in rotation, so the smallest sets the count for each.
    return min(len(sizes) * max(1, min(sizes) // _GPU_BYTES_PER_JOB), os.cpu_count() or 1)


@cache
def _find_usable_gpu(first_index: int) -> torch.device | None:
    count = torch.cuda.device_count()
    for index in range(first_index, first_index + count):
        device = torch.device("cuda", index % count) if count > 1 else torch.device("cuda")
        if not (error := _probe_gpu(device)):
            return device
        logging.getLogger(__name__).warning("The GPU %s is not used: %s.", device, error)
    return None


@cache
def _probe_gpu(gpu: torch.device) -> str | None:
    """Return the error if `gpu` cannot run a kernel, such as one that is too old, or else None."""
    try:
        # torch's own warnings repeat the error, at length.
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return get_first_line(error).partition(". ")[0].rstrip(".")
    return None
