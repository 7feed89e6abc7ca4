"""CPU tensors that simulate CUDA tensors, to find mixed devices and count launches with no GPU."""

import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from concrete_torch.kernels import cuda
from concrete_torch.runtime import cuda_graphs, device_selection

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}
_HOST_ONLY = {"numpy", "__array__"}
_GPU_ATTRIBUTES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
# CUDA takes indices, and sources to copy, from the CPU.
_MAY_MIX = {"__getitem__", "__setitem__", "copy_"}


def is_on_gpu(tensor):
    """The flag is on the storage, so that views and results written in place keep it."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _parse_gpu_request(value):
    if isinstance(value, torch.device) or (isinstance(value, str) and value[:3] in ("cpu", "cud")):
        return torch.device(value).type == "cuda"
    return None


class SimulatedGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.launches, self.reads = Counter(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            attribute = function.__self__.__name__
            if attribute in _GPU_ATTRIBUTES and is_on_gpu(args[0]):
                return _GPU_ATTRIBUTES[attribute]
            return function(*args, **kwargs)
        operands = _list_tensors(args, kwargs)
        gpu_flags = [is_on_gpu(tensor) for tensor in operands]
        targets_gpu = {"cpu": False, "cuda": True}.get(
            name, _parse_gpu_request(kwargs.get("device"))
        )
        if name == "to":
            requests = (
                is_on_gpu(a) if torch.is_tensor(a) else _parse_gpu_request(a) for a in args[1:]
            )
            targets_gpu = next((flag for flag in requests if flag is not None), targets_gpu)
            args = (args[0], *(a if _parse_gpu_request(a) is None else CPU for a in args[1:]))
        elif name.startswith("new_") or name.endswith(("_like", "_as")):
            targets_gpu = gpu_flags[0] if targets_gpu is None else targets_gpu
        elif any(gpu_flags):
            assert name not in _HOST_ONLY, f"{name} of a CUDA tensor"
            on_cpu = [t for t, flag in zip(operands, gpu_flags, strict=True) if t.ndim and not flag]
            assert not on_cpu or (name in _MAY_MIX and gpu_flags[0]), f"{name} mixes CPU and CUDA"
        if "device" in kwargs and _parse_gpu_request(kwargs["device"]):
            kwargs["device"] = CPU
        result = args[0] if name == "cuda" else function(*args, **kwargs)
        on_gpu = any(gpu_flags) if targets_gpu is None else targets_gpu
        if targets_gpu is not None and torch.is_tensor(result) and on_gpu != is_on_gpu(result):
            result = result.clone()
        self.reads += any(gpu_flags) and (name in _READS or not on_gpu)
        if on_gpu:
            new_tensors = [tensor for tensor in _list_tensors(result) if not is_on_gpu(tensor)]
            for tensor in new_tensors:
                tensor.untyped_storage().on_gpu = True
            writes = (name.endswith("_") and not name.endswith("__")) or "out" in kwargs
            writes = writes or name == "__setitem__" or (name[:3] == "__i" and name not in _READS)
            self.launches[name] += (bool(new_tensors) and "empty" not in name) or writes
        return result

    def record(self, step, arguments):
        """As a CUDA graph: recording makes every call once, and a replay is one launch."""
        recorded = False

        def launch():
            nonlocal recorded
            launches, reads = self.launches.copy(), self.reads
            step._run_in_place(arguments)
            assert self.reads == reads, "a graph cannot read from the device"
            self.launches = launches if recorded else self.launches
            self.launches["replay"] += 1
            recorded = True

        return SimpleNamespace(replay=launch)


@contextmanager
def simulate_gpu():
    """In this context, `device=cuda` selects the simulated GPU."""
    mode, run, generator = SimulatedGPU(), threading.Thread.run, torch.Generator

    def run_in_mode(thread):
        with mode:
            run(thread)

    with pytest.MonkeyPatch.context() as patch, mode:
        patch.setattr(threading.Thread, "run", run_in_mode)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "get_device_name", lambda _: "simulated")
        patch.setattr(cuda, "supports_layout", lambda _: False)
        patch.setattr(torch, "Generator", lambda _="cpu": generator("cpu"))
        patch.setattr(
            cuda_graphs._CapturedStep, "_capture", lambda *operands: mode.record(*operands)
        )
        for probe in (device_selection._find_usable_gpu, device_selection._probe_gpu):
            patch.setattr(device_selection, probe.__name__, probe.__wrapped__)
        yield mode
