"""Replayed kernel launches against the step that was recorded."""

import pytest
import torch
from tensors import draw_normal
from torch.testing import assert_close

from concrete_torch import minimize, search_weights
from concrete_torch.errors import InputError
from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.simd.replay import capture_kernel_launches
from concrete_torch.optimizers import ALGORITHMS, Algorithm

X = draw_normal(0, 40, 3).float()
add = fuse_elementwise(lambda a, b, *, factor: a + b * factor)


@pytest.mark.parametrize("optimizer", ALGORITHMS)
@pytest.mark.parametrize(("population", "runs"), [(1, 1), (7, 3)])
def test_every_generation_equals_the_eager_one(optimizer, population, runs, monkeypatch):
    def list_generations():
        swarms = []
        search_weights(
            X, X[:, 0], (3,), "tanh", optimizer, population, 20, runs, callback=swarms.append
        )
        return swarms

    recorded = list_generations()
    monkeypatch.setattr("concrete_torch.optimizers.loop.capture_kernel_launches", lambda step: step)
    assert_close(recorded, list_generations(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer", "call_count"), [("ga", 1), ("ssa", 1), ("cmrsa", 4), ("pso", 19)]
)
def test_only_a_generation_with_torch_operations_reruns_its_python(
    optimizer, call_count, monkeypatch
):
    calls, propose = [], ALGORITHMS[optimizer].propose
    monkeypatch.setattr(ALGORITHMS[optimizer], "propose", lambda *a: calls.append(0) or propose(*a))
    search_weights(X, X[:, 0], optimizer=optimizer, iterations=20)
    assert len(calls) == call_count


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, k: (add(a, b, factor=k), add(b, b, factor=0.5)),
        lambda a, b, k: (add(a, b * 2, factor=k), add(b, a, factor=0.5)),
        lambda a, b, k: (add(a[[1, 0]], b, factor=k), add(a[1], b[:, :1], factor=1)),
        lambda a, b, k: (b, add(a, b, factor=k)),
        lambda a, b, k: (add(a, b, factor=k),) * 2,
    ],
    ids=["kernels", "torch", "indexing", "argument returned", "output repeated"],
)
@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_captured_step_gives_the_steps_results(step, is_aliased):
    start = torch.arange(6.0).view(2, 3)
    expected = actual = start, start if is_aliased else start + 1
    captured, history = capture_kernel_launches(step), []
    for factor in (1, 1, 2, 1, 2, 1):
        expected, actual = step(*expected, factor), captured(*actual, factor)
        history.append((actual, expected))
    assert_close(*zip(*history, strict=True))


def test_tensors_of_the_wrong_shape_never_reach_a_kernel():
    class SingleProposal(Algorithm):
        def propose(self, swarm, draws):
            return swarm.best_position

    problem = lambda x: x.sum(2), [0, 0], [1, 1]
    with pytest.raises(InputError, match=r"propose must return \[1, 30, 2\]"):
        minimize(*problem, SingleProposal)
    state = minimize(*problem, iterations=2).state
    with pytest.raises(InputError, match=r"state\.fitness is \(1, 3\)"):
        minimize(*problem, state=state._replace(fitness=state.fitness[:, :3]))
