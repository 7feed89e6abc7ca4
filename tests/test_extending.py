"""The examples in docs/extending.md."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch

from concrete_torch import load
from concrete_torch.errors import InputError
from concrete_torch.optimizers import ALGORITHMS
from concrete_torch.tracking.tensorboard import EventLog

DOCUMENT = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
CODE_BLOCKS = re.findall(r"```python\n(.*?)```", DOCUMENT, re.DOTALL)
CUSTOM_OPTIMIZER = "my_search.ShrinkingSteps"


@pytest.fixture
def examples():
    namespace = {}
    exec("\n".join(CODE_BLOCKS), namespace)
    return namespace


@pytest.mark.parametrize("search", ["weights", "formula"])
def test_the_optimiser_finds_a_minimum_and_trains_a_model(examples, small, search):
    torch.testing.assert_close(examples["result"].x, torch.full((1, 2), 0.3), atol=0.01, rtol=0)
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    model = examples["estimator"].set_params(search=search, members=2, iterations=9, detail=False)
    assert model.fit(X, y).score(X, y) > 0.7
    assert model.model_.settings["optimizer"] == model.convergence_.optimizer == "ShrinkingSteps"


@pytest.fixture
def unload_module(tmp_path, monkeypatch):
    """Save the example as a module, and yield a function that restores a new process's state."""
    (tmp_path / "my_search.py").write_text(CODE_BLOCKS[0])
    monkeypatch.syspath_prepend(tmp_path)

    def unload_module():
        sys.modules.pop("my_search", None)
        ALGORITHMS.pop(CUSTOM_OPTIMIZER, None)

    yield unload_module
    unload_module()


def test_a_user_config_selects_the_optimiser(train, unload_module, tmp_path):
    (tmp_path / "my_conf/optimizer").mkdir(parents=True)
    (tmp_path / "my_conf/optimizer/shrinking.yaml").write_text(f"name: {CUSTOM_OPTIMIZER}")
    train("optimizer=shrinking", "search=formula", "out=a", "--config-dir", "my_conf")
    assert json.loads(Path("a/metrics.json").read_text())["optimizer"] == CUSTOM_OPTIMIZER


def test_a_saved_run_cannot_import_an_optimiser(train, run, unload_module, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(EventLog, "log_generation", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(f"optimizer={CUSTOM_OPTIMIZER}", "search=formula", "out=a")
    unload_module()
    with pytest.raises(InputError, match=f"not enough to import.*{CUSTOM_OPTIMIZER}"):
        run("train", "resume=a")
    assert "my_search" not in sys.modules
    run("train", "resume=a", f"optimizer={CUSTOM_OPTIMIZER}")
    unload_module()
    run("train", "resume=a")
    assert load("a").settings["optimizer"] == "ShrinkingSteps"
    assert "my_search" not in sys.modules


def test_the_baseline_fits(examples, small):
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    assert examples["NeighbourRegressor"]().fit(X, y).score(X, y) > 0.2
