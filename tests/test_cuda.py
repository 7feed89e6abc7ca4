"""Tests that need a real GPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from concrete_torch import StrengthRegressor, fit_lm, load, minimize, search_weights
from concrete_torch.optimizers import ALGORITHMS
from concrete_torch.runtime import cuda_graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_cuda_search_is_repeatable_and_scores_as_the_cpu_does(optimizer):
    X = torch.rand(200, 4, generator=torch.Generator().manual_seed(0))
    first, repeated = (
        search_weights(X, X[:, 0], optimizer=optimizer, iterations=20, runs=3, device="cuda")
        for _ in "ab"
    )
    assert torch.equal(first.networks.weights, repeated.networks.weights)
    assert_close(
        first.rmse.cpu(), (first.networks.to("cpu").predict(X) - X[:, 0]).square().mean(1).sqrt()
    )


def test_a_module_trains_as_on_the_cpu():
    X = torch.rand(60, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    module = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.GELU(), torch.nn.Linear(5, 1))
    cpu, cuda = (
        fit_lm(X, X[:, 0].sin(), module=module, epochs=4, device=d) for d in ("cpu", "cuda")
    )
    assert_close(cuda.rmse.cpu(), cpu.rmse, atol=1e-6, rtol=1e-5)
    result = search_weights(X, X[:, 0], module=module, iterations=5, device="cuda")
    errors = result.modules[0](X.cuda())[:, 0].detach().cpu() - X[:, 0]
    assert_close(result.rmse[0].cpu(), errors.square().mean().sqrt())


def test_cuda_lm_matches_the_cpu():
    X = torch.rand(60, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    cpu, cuda = (
        fit_lm(X, (3 * X[:, 0]).sin(), [(3,), (9, 9), (4, 2)], 4, device=device)
        for device in ("cpu", "cuda")
    )
    assert_close(cuda.networks.weights.cpu(), cpu.networks.weights, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("trained_on", "used_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_moves_between_devices(small, tmp_path, trained_on, used_on):
    X = small.iloc[:, :-1]
    model = StrengthRegressor(model="blend", device=trained_on).fit(X, small.iloc[:, -1])
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").to(used_on).predict(X), model.predict(X), rtol=1e-6
    )


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_captured_generations_equal_the_eager_ones(optimizer):
    def compute_sphere(x):
        return (x - 0.3).square().sum(-1)

    upper, eager, captured = torch.ones(5, device="cuda"), [], []
    problem = compute_sphere, -upper, upper, optimizer, 9, 24, 2
    minimize(*problem, callback=eager.append)
    minimize(*problem, callback=captured.append, capturable=True)
    assert_close(captured, eager)
    assert_close(minimize(*problem, state=captured[9], capturable=True).state, eager[-1])


@pytest.mark.parametrize(
    "options",
    [
        {"validation": torch.arange(60) % 4 == 0},
        {"bayesian": True},
        {"penalty": 1e-3, "goal": 0.05},
    ],
)
def test_lm_stops_as_on_the_cpu(options):
    X = torch.rand(60, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = (3 * X[:, 0]).sin() + 0.3 * (40 * X[:, 1]).cos()
    architectures = [(2,), (3,), (14,), (4, 3), (3, 3, 3)]
    cpu, cuda = (
        fit_lm(X, y, architectures, 12, max_failures=2, device=device, **options)
        for device in ("cpu", "cuda")
    )
    assert (cuda.stop_reasons, cuda.epochs.tolist()) == (cpu.stop_reasons, cpu.epochs.tolist())
    assert_close(cuda.rmse.cpu(), cpu.rmse, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("networks", "rows", "hidden"), [(1, 700, (20, 20)), (12, 1100, (24, 24))])
def test_lm_solves_large_systems(networks, rows, hidden):
    X = torch.rand(rows, 8, generator=torch.Generator().manual_seed(0))
    fitted = fit_lm(X, X[:, 0] * X[:, 1], [hidden] * networks, 12, device="cuda")
    assert fitted.rmse.max() < 0.05


def test_a_fit_is_repeatable_and_frees_its_memory(small):
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    predictions, reserved_bytes = [], []
    for _ in range(4):
        predictions.append(StrengthRegressor(device="cuda").fit(X, y).predict(X))
        reserved_bytes.append(torch.cuda.memory_reserved())
    np.testing.assert_array_equal(predictions[0], predictions[-1])
    assert reserved_bytes[-1] - reserved_bytes[1] < 2**28


def test_every_graph_passes_verification_and_leaves_a_fit_unchanged(small, monkeypatch):
    def fit():
        model = StrengthRegressor(search="architecture", population=6, iterations=3, device="cuda")
        model.fit(small.iloc[:, :-1], small.iloc[:, -1])
        return [*model.ranking_.fitness, *model.predict(small.iloc[:, :-1])]

    monkeypatch.setattr(cuda_graphs, "_warn_of_mismatch_once", pytest.fail)
    with_graphs = fit()
    monkeypatch.setenv("CONCRETE_TORCH_CUDA_GRAPHS", "0")
    np.testing.assert_allclose(with_graphs, fit(), rtol=1e-6)


def test_the_caller_can_still_capture_graphs():
    values = torch.ones(3, device="cuda")
    search_weights(torch.rand(20, 2), torch.rand(20), iterations=5, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        values += 1
    graph.replay()
    assert values.tolist() == [2, 2, 2]


def test_every_command_runs(run, small_csv):
    common = f"data.path={small_csv}", "device=cuda"
    run("train", *common, "model=blend", "folds=2", "out=run")
    assert json.loads(Path("run/metrics.json").read_bytes())["device"] == "cuda"
    run("predict", "run=run", *common, "out=gpu.csv")
    run("predict", "run=run", common[0], "device=cpu", "out=cpu.csv")
    pd.testing.assert_frame_equal(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"))
    run("design", "run=run", "strength=15", "device=cuda", "out=mixes")
    assert (pd.read_csv("mixes/mixes.csv")["lower"] >= 20).all()
    models = "models=[networks,gaussian_process,ann_ga,cmrsa_ann_lm,ann]"
    run("compare", *common, models, "folds=2", "report=false", "out=compared")
    assert pd.read_csv("compared/comparison.csv")["rmse"].count() == 5


def test_out_of_gpu_memory_gives_a_one_line_error_and_a_resumable_run(run, small_csv):
    code = (
        "import torch; from concrete_torch.train import COMMAND; "
        "torch.cuda.set_per_process_memory_fraction(2**22 / torch.cuda.mem_get_info()[1]); "
        "COMMAND.main()"
    )
    settings = [f"data.path={small_csv}", "folds=2", "report=false", "device=cuda", "out=run"]
    completed = subprocess.run(
        [sys.executable, "-c", code, *settings], capture_output=True, text=True
    )
    assert completed.stderr.startswith("Error: the GPU ran out of memory")
    assert completed.stderr.count("\n") == 1
    run("train", "resume=run", "device=cpu")
    assert Path("run/metrics.json").exists()
