import math
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concrete_torch import minimize
from concrete_torch.errors import InputError
from concrete_torch.optimizers import ALGORITHMS, get_optimizer_name, import_algorithm

SHIFT = torch.linspace(-60, 60, 10, dtype=torch.float64)
BOX = torch.full_like(SHIFT, -100), torch.full_like(SHIFT, 100)
every_optimizer = pytest.mark.parametrize("optimizer", ALGORITHMS)


def compute_sphere(x):
    return (x - SHIFT).square().sum(-1)


@pytest.mark.parametrize(
    ("optimizer", "low", "high"),
    [
        ("ga", 1e-3, 1),
        ("ssa", 0, 1e-7),
        ("goa", 0, 1e-4),
        ("soa", 30, 3e3),
        ("pso", 0, 1e-7),
        ("gwo", 1e-3, 30),
        ("de", 0, 30),
        ("snes", 0, 1e-7),
        ("cmaes", 0, 1e-7),
        ("random", 2e3, 1e4),
        ("rsa", 3e3, 3e4),
        ("cmrsa", 3e3, 3e4),
    ],
)
def test_shifted_sphere_reaches_the_expected_order_of_magnitude(optimizer, low, high):
    """A correct RSA does no better than random search here."""
    assert low <= minimize(compute_sphere, *BOX, optimizer, 30, 300, runs=11).value.median() <= high


@pytest.mark.parametrize("optimizer", ["ga", "ssa", "goa"])
def test_float32_and_negative_objectives_converge_too(optimizer):
    result = minimize(
        lambda x: compute_sphere(x) - 50, *BOX, optimizer, runs=5, dtype=torch.float32
    )
    assert result.x.dtype == torch.float32
    assert result.value.median() < (0 if optimizer == "ga" else -49.9)


@every_optimizer
@given(
    population=st.integers(1, 9),
    iterations=st.integers(1, 6),
    runs=st.integers(1, 3),
    size=st.integers(1, 4),
)
def test_result_is_the_best_point_evaluated(optimizer, population, iterations, runs, size):
    evaluated = []

    def evaluate(x):
        evaluated.append(x.clone())
        return (x - 1.3).abs().sum(-1)

    result = minimize(evaluate, [1.0] * size, [2.0] * size, optimizer, population, iterations, runs)
    points = torch.cat(evaluated, 1)
    assert points.shape == (runs, result.evaluations, size)
    assert result.evaluations == population * (iterations + (optimizer in ("ga", "rsa", "cmrsa")))
    assert ((points >= 1) & (points <= 2)).all()
    assert torch.equal(result.value, evaluate(points).amin(1))
    assert torch.equal(result.value, evaluate(result.x[:, None])[:, 0])


@every_optimizer
def test_a_seed_reproduces_a_search_and_runs_differ(optimizer):
    before = torch.get_rng_state()
    first, repeated, other = [], [], []
    for seed, states in ((1, first), (1, repeated), (2, other)):
        minimize(compute_sphere, *BOX, optimizer, 9, 5, 4, seed, callback=states.append)
    assert torch.equal(first[-1].positions, repeated[-1].positions)
    assert len(torch.cat((first[0].positions, other[0].positions)).unique(dim=0)) == 8
    assert torch.equal(before, torch.get_rng_state())


@every_optimizer
def test_resuming_from_any_generation_gives_the_same_result(optimizer):
    states = []
    arguments = compute_sphere, *BOX, optimizer, 101, 20, 40
    uninterrupted = minimize(*arguments, callback=states.append)
    for state in (states[0], states[6], states[8], states[-1]):
        assert torch.equal(
            minimize(*arguments, state=state).state.positions, uninterrupted.state.positions
        )


@every_optimizer
@pytest.mark.parametrize("non_finite", [math.nan, -math.inf, math.inf])
def test_a_non_finite_value_is_never_the_best(optimizer, non_finite):
    def evaluate(x):
        values = torch.where(x[..., 0] > 0, non_finite, compute_sphere(x))
        values[0] = non_finite
        return values

    result = minimize(evaluate, *BOX, optimizer, 20, 15, 3)
    assert result.value[0] == math.inf
    assert result.value[1:].isfinite().all()
    assert (result.x[1:, 0] <= 0).all()
    assert result.state.positions.isfinite().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"optimizer": "bees"}, "optimizer must be one of"),
        ({"optimizer": "json.JSONDecoder"}, "optimizer must be one of"),
        ({"optimizer": dict}, "optimizer must be one of"),
        ({"population": 0}, "population must be at least 1"),
        ({"upper": [0.0, -1.0]}, "lower <= upper"),
        ({"timeout": 0}, "timeout must be a positive"),
        ({"inventors_code": True}, "rsa and cmrsa only"),
        ({"upper": [1.0]}, "one length"),
        ({"objective": lambda x: x}, "must return"),
    ],
)
def test_the_error_names_an_invalid_argument(overrides, message):
    with pytest.raises(InputError, match=message):
        minimize(**{"objective": lambda x: x.sum(-1), "lower": [0, 0], "upper": [1, 1]} | overrides)


def test_a_timeout_stops_the_search_and_its_state_resumes(monkeypatch):
    states = []
    monkeypatch.setattr("concrete_torch.optimizers.loop.monotonic", lambda: len(states))
    arguments = compute_sphere, *BOX, "ssa", 8, 20
    result = minimize(*arguments, timeout=4.5, callback=states.append)
    assert (result.state.generation, result.evaluations) == (4, 5 * 8)
    assert torch.equal(minimize(*arguments, state=result.state).x, minimize(*arguments).x)


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    source = "from concrete_torch.optimizers.de import DifferentialEvolution\n"
    (tmp_path / "user_search.py").write_text(source + "class Custom(DifferentialEvolution): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("user_search", None)
    ALGORITHMS.pop("user_search.Custom", None)


def test_a_dotted_path_is_imported_only_on_request(user_module):
    with pytest.raises(InputError, match="must be one of"):
        minimize(compute_sphere, *BOX, "user_search.Custom")
    assert "user_search" not in sys.modules
    import_algorithm("user_search.Custom")
    expected = minimize(compute_sphere, *BOX, "de", 8, 5).x
    for optimizer in ("user_search.Custom", sys.modules["user_search"].Custom):
        assert torch.equal(minimize(compute_sphere, *BOX, optimizer, 8, 5).x, expected)
        assert get_optimizer_name(optimizer) == "Custom"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no_such_module.Custom", "No module named"),
        ("user_search.Absent", "no attribute 'Absent'"),
        ("user search.Custom", "cannot be imported"),
        ("json.JSONDecoder", "not a subclass"),
    ],
)
def test_an_invalid_dotted_path_raises_an_input_error(user_module, path, message):
    with pytest.raises(InputError, match=message):
        import_algorithm(path)
