"""`compile=True` against the eager search.

Generating code takes seconds, so most tests run the traced graph as it is.
"""

import math
import shutil

import pytest
import torch
from tensors import draw_for_shape
from torch.testing import assert_close

from concrete_torch import minimize, search_weights
from concrete_torch.kernels import use_vector_bits
from concrete_torch.optimizers import ALGORITHMS

BOX = -torch.ones(3, dtype=torch.float64), 2 * torch.ones(3, dtype=torch.float64)


def compute_sphere(x):
    return (x - 0.3).square().sum(-1)


@pytest.fixture
def traced_only(monkeypatch):
    """Skips code generation."""
    torch.compiler.reset()
    compile_step = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda step, **_: compile_step(step, backend="eager", dynamic=False)
    )
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_every_generation_matches_the_eager_one(optimizer, traced_only):
    eager, compiled = [], []
    minimize(compute_sphere, *BOX, optimizer, 7, 24, 2, callback=eager.append)
    minimize(compute_sphere, *BOX, optimizer, 7, 24, 2, callback=compiled.append, compile=True)
    assert_close(compiled, eager)


def test_a_later_search_uses_the_new_objective_and_box(traced_only):
    for shift in (0.0, 1.0):
        offset = BOX[0] * shift

        def evaluate(x, offset=offset):
            return compute_sphere(x - offset)

        problem = evaluate, BOX[0] - shift, BOX[1], "ssa", 6, 9
        assert_close(minimize(*problem, compile=True).x, minimize(*problem).x)


def test_an_objective_that_cannot_be_traced_is_still_called_every_generation(traced_only):
    calls = []

    def evaluate(x):
        calls.append(x)
        return torch.tensor([[math.hypot(*individual) for individual in run] for run in x.tolist()])

    problem = torch.compiler.disable(evaluate), *BOX, "ga", 4, 6
    eager = minimize(*problem).state
    count = len(calls)
    assert_close(minimize(*problem, compile=True).state, eager)
    assert_close(calls[count:], calls[:count])


def test_a_search_on_the_simd_kernels_needs_no_torch_compile(monkeypatch):
    X, y = draw_for_shape(40, 3).float(), draw_for_shape(40).float()
    expected = search_weights(X, y, (2,), iterations=5).networks.weights
    monkeypatch.setattr(torch, "compile", None)
    actual = search_weights(X, y, (2,), iterations=5, compile=True).networks.weights
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("optimizer", "hidden"), [("ga", (2,)), ("ssa", (40,))])
def test_generated_code_scores_correctly_and_resumes(optimizer, hidden, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    X, y, states = draw_for_shape(61, 2).float(), draw_for_shape(61).float(), []
    problem = X, y, hidden, "tanh", optimizer, 11, 8, 2
    with use_vector_bits(0):
        result = search_weights(*problem, device=device, compile=True, callback=states.append)
        resumed = search_weights(*problem, device=device, compile=True, state=states[3])
    errors = result.networks.to("cpu").predict(X) - y
    assert_close(result.rmse.cpu(), errors.square().mean(1).sqrt())
    assert (result.rmse < states[0].best_fitness[:, 0]).all()
    assert torch.equal(resumed.networks.weights, result.networks.weights)
