"""Every command on CPU tensors that simulate CUDA tensors. Any mixing of devices fails."""

import json
from pathlib import Path

import labs
import pandas as pd
import pytest
import torch
from simulated_gpu import simulate_gpu

from concrete_torch.runtime import device_selection

SMALL = ["folds=2", "report=false", "search.members=2", "optimizer.iterations=2", "quiet=true"]


@pytest.fixture
def table(run):
    labs.make_lab_table(30, ages=(7, 28)).to_csv("lab.csv", index=False)
    return "data.path=lab.csv"


def test_the_simulated_gpu_rejects_mixed_devices_and_counts_launches_and_reads():
    with simulate_gpu() as gpu:
        on_gpu = torch.ones(3, device="cuda")
        with pytest.raises(AssertionError, match="mixes"):
            on_gpu[:2] + torch.ones(2)
        with pytest.raises(AssertionError, match="numpy"):
            on_gpu.numpy()
        assert (on_gpu * torch.tensor(2.0)).add_(1).view(3, 1).cpu().numpy().sum() == 9
    assert (gpu.launches.total(), gpu.reads) == (3, 1)


def test_a_default_model_trains_predicts_exports_and_designs(run, table, short_search):
    with simulate_gpu() as gpu:
        run("train", table, *SMALL, "device=cuda", "out=run")
        # The budget for Yeh's table is 15,000 a fit.
        assert 1000 < gpu.launches.total() < 3 * 10_000
        run("predict", "run=run", table, "device=cuda", "out=on_gpu.csv")
        run("design", "run=run", "strength=20", *short_search, "device=cuda", "out=design")
        before = gpu.launches.total()
        run("predict", "run=run", table, "out=on_cpu.csv")
        run("export", "run=run", "out=model.py")
        assert gpu.launches.total() == before
    assert json.loads(Path("run/metrics.json").read_text())["device"] == "cuda"
    pd.testing.assert_frame_equal(pd.read_csv("on_gpu.csv"), pd.read_csv("on_cpu.csv"))


@pytest.mark.parametrize(
    "settings",
    [["search=formula"], ["search=architecture", "optimizer.population=3", "search.detail=false"]],
    ids=["formula", "architecture"],
)
def test_formula_and_architecture_searches_run_on_the_gpu(run, table, settings):
    with simulate_gpu() as gpu:
        run("train", table, *SMALL, *settings, "model=networks", "device=cuda", "out=run")
    assert gpu.launches.total() > 100


def test_compare_runs_on_the_gpu(run, table):
    budgets = [f"experiment.{key}.iterations=1" for key in ("architectures", "weights", "tuning")]
    budgets += ["experiment.architectures.population=2", "experiment.tuning.population=2"]
    models = "models=[gaussian_process,ann_goa,cmrsa_ann_lm,soa_svm,elm]"
    with simulate_gpu():
        run("compare", table, models, *budgets, "folds=2", "report=false", "device=cuda", "out=run")
    assert pd.read_csv("run/comparison.csv")["error"].isna().all()


@pytest.mark.parametrize(("gigabytes", "jobs"), [(2, 1), (12, 3), (80, 16)])
def test_a_local_sweep_limits_its_jobs_to_the_gpu_memory(monkeypatch, gigabytes, jobs):
    properties = type("Properties", (), {"total_memory": gigabytes * 2**30})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    with simulate_gpu():
        assert (
            device_selection.count_local_jobs("auto"),
            device_selection.count_local_jobs("cpu"),
        ) == (jobs, -1)
