"""Captured steps against eager ones, with a tape of CPU operations in place of a CUDA graph."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from concrete_torch import fit_lm, search_weights
from concrete_torch.errors import GraphCaptureError
from concrete_torch.kernels import use_vector_bits
from concrete_torch.networks import fourier, lm_batch
from concrete_torch.optimizers import ALGORITHMS, loop
from concrete_torch.runtime import cuda_graphs
from concrete_torch.runtime.devices import GPU_PROFILE, use_cpu_profile

X = torch.rand(40, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
Y = (3 * X[:, 0]).sin() + 0.3 * (40 * X[:, 1]).cos()


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the same operations on the same tensors, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.has_run = [], True

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert torch.Tag.data_dependent_output not in operation.tags
        assert torch.Tag.dynamic_output_shape not in operation.tags
        result = operation(*arguments, **(options or {}))
        self.calls.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        if self.has_run:  # recording on a CPU also runs the step
            self.has_run = False
            return
        recomputed = {}

        def get_latest(value):
            return recomputed.get(id(value), value)

        for operation, *inputs, result in self.calls:
            arguments, options = tree_map(get_latest, inputs)
            new_result = operation(*arguments, **options)
            pairs = zip(tree_leaves(result), tree_leaves(new_result), strict=False)
            recomputed |= {id(old): new for old, new in pairs if old is not None}


class TapedStep(cuda_graphs._CapturedStep):
    def _capture(self, arguments):
        with Tape() as tape:
            self._run_in_place(arguments)
        return tape


@pytest.fixture
def run_eager_and_captured(monkeypatch):
    def run_both(function):
        eager = function()
        profile = replace(GPU_PROFILE, max_random_block_elements=2**18)
        for module in (loop, lm_batch, fourier):
            monkeypatch.setattr(module, "capture_cuda_graph", TapedStep)
        monkeypatch.setattr(cuda_graphs, "_warn_of_mismatch_once", pytest.fail)
        with use_cpu_profile(profile), use_vector_bits(0):
            return eager, function()

    return run_both


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_every_stored_generation_equals_the_eager_one(optimizer, run_eager_and_captured):
    def record_states():
        states = []
        search_weights(X, Y, (3,), "tanh", optimizer, 7, 16, 2, callback=states.append)
        return states

    assert_close(*run_eager_and_captured(record_states))


@pytest.mark.parametrize(
    "options",
    [
        {"validation": torch.arange(40) % 4 == 0},
        {"bayesian": True},
        {"penalty": 1e-3, "goal": 0.04},
    ],
)
def test_stopped_networks_are_not_modified_in_a_captured_batch(options, run_eager_and_captured):
    eager, captured = run_eager_and_captured(
        lambda: fit_lm(X, Y, [(2,), (3,), (3,), (12,), (4, 3)], 12, max_failures=2, **options)
    )
    assert captured.stop_reasons == eager.stop_reasons
    assert torch.equal(captured.epochs, eager.epochs)
    assert_close(captured.networks.weights, eager.networks.weights, atol=1e-5, rtol=1e-5)


def test_adam_follows_its_schedule(run_eager_and_captured):
    settings = fourier.FourierSettings(frequency_scale=1.0, steps=8)
    arguments = X, Y.expand(2, -1), torch.ones(2, 40), settings, 2, 0, lambda _: None
    assert_close(*run_eager_and_captured(lambda: fourier.fit_fourier_networks(*arguments).weights))


def test_a_graph_whose_result_differs_is_not_used(monkeypatch, caplog):
    graph = SimpleNamespace(replay=lambda: None)
    monkeypatch.setattr(cuda_graphs._CapturedStep, "_capture", lambda *_: graph)
    cuda_graphs._warn_of_mismatch_once.cache_clear()
    step = cuda_graphs._CapturedStep(lambda a, b: (b, a + b), X.device)
    pair = torch.zeros(1), torch.ones(1)
    for _ in range(10):
        pair = step(*pair)
    assert [value.item() for value in pair] == [55, 89]
    assert ["result differed" in message for message in caplog.messages] == [True]


def test_a_failed_capture_names_the_variable_that_disables_graphs(monkeypatch):
    def fail_capture(*_):
        raise RuntimeError("operation not permitted when stream is capturing\nSee ...")

    def create_step():
        return cuda_graphs.capture_cuda_graph(lambda a: (a + 1,), torch.device("cuda"))

    monkeypatch.setattr(cuda_graphs._CapturedStep, "_capture", fail_capture)
    with pytest.raises(GraphCaptureError, match=r"is capturing\).*CONCRETE_TORCH_CUDA_GRAPHS=0"):
        create_step()(torch.zeros(1))
    monkeypatch.setenv("CONCRETE_TORCH_CUDA_GRAPHS", "0")
    assert create_step()(torch.zeros(1)) == (1,)
