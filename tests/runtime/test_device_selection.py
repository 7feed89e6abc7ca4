"""Which device a setting resolves to, with simulated GPUs."""

from types import SimpleNamespace

import pytest
import torch
from simulated_gpu import simulate_gpu

from concrete_torch import StrengthRegressor, fit_lm, search_weights
from concrete_torch.errors import InputError
from concrete_torch.runtime import device_selection
from concrete_torch.runtime.device_selection import (
    Workload,
    assign_job_device,
    choose_device,
    resolve_device,
)

LARGE_WORKLOAD = Workload(1e14, 1e5)


@pytest.fixture
def install_gpus(monkeypatch):
    """Makes torch list GPUs, of which only some run a kernel."""
    ones = torch.ones

    def install(*is_usable, multiprocessor_count=132):
        def create_ones(*shape, device):
            if not is_usable[device.index or 0]:
                raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")
            return ones(*shape)

        properties = SimpleNamespace(multi_processor_count=multiprocessor_count)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(is_usable))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        monkeypatch.setattr(torch, "ones", create_ones)

    for probe in (device_selection._find_usable_gpu, device_selection._probe_gpu):
        monkeypatch.setattr(device_selection, probe.__name__, probe.__wrapped__)
    return install


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_a_sweeps_jobs_use_the_usable_gpus_in_rotation(install_gpus, name):
    install_gpus(True, False, True)
    devices = [resolve_device(assign_job_device(name, job), LARGE_WORKLOAD) for job in range(4)]
    assert list(map(str, devices)) == ["cuda:0", "cuda:2", "cuda:2", "cuda:0"]
    assert assign_job_device("cpu", 1) == "cpu"


def test_a_gpu_that_runs_no_kernel_is_skipped_with_the_reason(install_gpus, caplog):
    install_gpus(False)
    assert resolve_device(assign_job_device("auto", 0), LARGE_WORKLOAD).type == "cpu"
    assert caplog.messages[0].endswith("not used: CUDA error: no kernel image is available.")
    with pytest.raises(InputError, match=r"no kernel image.*device=cpu"):
        resolve_device("cuda")


def test_a_missing_gpu_raises_an_input_error():
    with pytest.raises(InputError, match="no such GPU"):
        resolve_device("cuda:99")


@pytest.mark.parametrize(
    ("options", "row_count", "expected"),
    [
        ({}, 1030, "cpu"),
        ({}, 200_000, "cpu"),
        ({"search": "architecture"}, 1030, "cpu"),
        ({"search": "formula"}, 200_000, "cpu"),
        ({"refine": False, "population": 75, "iterations": 300}, 1030, "cpu"),
        ({"refine": False, "population": 2000, "iterations": 300}, 50_000, "cuda"),
        ({"search": "architecture", "optimizer": "exhaustive"}, 2500, "cuda"),
    ],
)
def test_auto_selects_a_gpu_only_for_a_large_workload(install_gpus, options, row_count, expected):
    install_gpus(True)
    workload = StrengthRegressor(**options).estimate_workload(row_count, 8)
    assert resolve_device("auto", workload).type == expected


def test_auto_selects_the_cpu_for_many_small_launches_or_a_slow_gpu(install_gpus):
    install_gpus(True)
    assert resolve_device("auto", Workload(1e5, 40) * 1e9).type == "cpu"
    assert choose_device("auto", LARGE_WORKLOAD).reason.endswith(
        "56 s there and 3,333 s on the CPU"
    )
    install_gpus(True, multiprocessor_count=2)
    assert resolve_device("auto", LARGE_WORKLOAD).type == "cpu"


def test_small_work_never_initializes_the_gpu_and_the_reason_is_logged(run, small_csv, capsys):
    X = torch.rand(30, 2)
    with simulate_gpu() as gpu:
        run("train", f"data.path={small_csv}", "folds=2", "model=networks", "report=false")
        search_weights(X, X[:, 0], iterations=2, device="auto")
        fit_lm(X, X[:, 0], [(2,)], 2, device="auto")
    assert gpu.launches.total() == 0
    assert "Device: cpu (1 threads), since the work is too small" in capsys.readouterr().out
