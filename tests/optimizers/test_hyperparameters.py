from dataclasses import asdict, dataclass, fields
from dataclasses import field as define_field
from typing import Literal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from paths import REPOSITORY_ROOT

from concrete_torch import minimize, search_weights
from concrete_torch.errors import InputError
from concrete_torch.optimizers import ALGORITHMS, Algorithm, define_hyperparameter, resolve_params

HYPERPARAMETERS = [
    pytest.param(name, field, id=f"{name}.{field.name}")
    for name, algorithm in ALGORITHMS.items()
    for field in fields(algorithm.Params)
]


def record_points(optimizer, optimizer_params=None, **arguments):
    """Every point that a short search evaluates."""
    points = []

    def evaluate(x):
        points.append(x.clone())
        return (x - 0.7).square().sum(-1)

    box = torch.full((5,), -2.0), torch.full((5,), 3.0)
    minimize(evaluate, *box, optimizer, 12, 16, 2, optimizer_params=optimizer_params, **arguments)
    return torch.stack(points)


@pytest.mark.parametrize(("optimizer", "field"), HYPERPARAMETERS)
def test_each_hyperparameter_changes_the_search(optimizer, field):
    default = field.default
    changed = {bool: not default, int: (default or 0) + 3}.get(type(default), (default or 0.7) / 2)
    expected = record_points(optimizer)
    assert torch.equal(record_points(optimizer, {field.name: default}), expected)
    assert not torch.equal(record_points(optimizer, {field.name: changed}), expected)


@pytest.mark.parametrize("optimizer", ALGORITHMS)
@given(data=st.data())
def test_any_valid_values_give_finite_points(optimizer, data):
    overrides = {}
    for field in fields(ALGORITHMS[optimizer].Params):
        minimum, maximum = np.clip(field.metadata.get("range", (0, 1)), -12, 12)
        strategies = {bool: st.booleans(), int: st.integers(int(minimum), int(maximum))}
        strategy = strategies.get(type(field.default), st.floats(minimum, maximum))
        overrides[field.name] = data.draw(strategy)
    assert record_points(optimizer, overrides).isfinite().all()


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_the_config_file_lists_every_default(optimizer):
    config = OmegaConf.load(REPOSITORY_ROOT / "conf" / "optimizer" / f"{optimizer}.yaml")
    assert dict(config) == {"name": optimizer, **asdict(resolve_params(optimizer))}


@pytest.mark.parametrize(
    ("optimizer", "overrides", "message"),
    [
        ("ga", {"mutation_rat": 0.1}, "no hyperparameter 'mutation_rat'. Did you mean"),
        ("random", {"rate": 0.1}, "Its hyperparameters: none"),
        ("ga", {"crossover_rate": 1.5}, r"crossover_rate must be in \[0, 1\]; got 1.5"),
        ("ga", {"crossover_rate": "high"}, "must be a finite number; got 'high'"),
        ("ga", {"crossover_rate": True}, "must be a finite number"),
        ("ga", {"crossover_rate": None}, "must be a finite number"),
        ("ga", {"mutation_scale": float("nan")}, "must be a finite number"),
        ("ga", {"elite_count": 1.5}, "must be an integer"),
        ("ga", {"elite_count": 13}, "at most the population, 12"),
        ("snes", {"mirrored": 1}, "must be true or false"),
        ("ga", [0.5], "must map names to values"),
    ],
)
def test_an_invalid_hyperparameter_is_named(optimizer, overrides, message):
    with pytest.raises(InputError, match=message):
        record_points(optimizer, overrides)


def test_numpy_scalars_become_the_declared_type():
    params = resolve_params("ga", {"elite_count": np.int64(2), "mutation_rate": np.float32(0.5)})
    assert (type(params.elite_count), type(params.mutation_rate)) == (int, float)


def test_inventors_code_selects_two_hyperparameters():
    expected = record_points("cmrsa", {"beta": 0.005, "code_reduction": True})
    assert torch.equal(record_points("cmrsa", inventors_code=True), expected)


class ConstantStep(Algorithm):
    @dataclass(frozen=True)
    class Params:
        step: float = define_hyperparameter(0.0, minimum=0)

    def propose(self, swarm, draws):
        return swarm.positions + self.params.step


def test_a_user_defined_algorithm_declares_hyperparameters():
    assert record_points(ConstantStep).diff(dim=0).max() == 0
    steps = record_points(ConstantStep, {"step": 0.125}).diff(dim=0)
    assert steps.max() == pytest.approx(0.125, abs=1e-6)
    with pytest.raises(InputError, match=r"optimizer\.step must be in"):
        record_points(ConstantStep, {"step": -1})


class Configurable(ConstantStep):
    @dataclass(frozen=True)
    class Params(ConstantStep.Params):
        betas: tuple[float, float] = (0.9, 0.99)
        topology: Literal["ring", "star"] | None = None
        is_adaptive: bool = False
        derived: float = define_field(init=False)


def test_a_hyperparameter_may_be_a_tuple_a_literal_or_a_numpy_boolean():
    overrides = {"betas": (0.5, 0.6), "topology": "star", "is_adaptive": np.True_}
    params = resolve_params(Configurable, overrides)
    assert (params.betas, params.topology, params.is_adaptive) == ((0.5, 0.6), "star", True)
    with pytest.raises(InputError, match="must be 'ring' or 'star' or null; got 'tree'"):
        resolve_params(Configurable, {"topology": "tree"})


def test_params_without_the_dataclass_decorator_are_rejected():
    class Undecorated(ConstantStep):
        class Params(Algorithm.Params):
            step: float = define_hyperparameter(0.1)

    with pytest.raises(InputError, match=r"Undecorated\.Params with @dataclass"):
        resolve_params(Undecorated)


def test_a_weight_search_takes_hyperparameters():
    X = torch.linspace(-1, 1, 40).view(20, 2)
    first, second = (
        search_weights(X, X[:, 0], optimizer="ga", iterations=20, optimizer_params=params).rmse
        for params in (None, {"crossover_rate": 0.3})
    )
    assert first != second
