import sys
from pathlib import Path

import pandas as pd
import pytest

from concrete_torch.errors import InputError
from concrete_torch.optimizers import ALGORITHMS

CUSTOM_OPTIMIZER_SOURCE = """
from dataclasses import dataclass

from concrete_torch.optimizers import Algorithm


class Contraction(Algorithm):
    @dataclass(frozen=True)
    class Params:
        rate: float = 0.5

    def draw(self, random, generations):
        return (random.uniform(len(generations), *self.shape),)

    def propose(self, swarm, draws):
        offsets = swarm.best_position - swarm.positions
        return swarm.positions + self.params.rate * draws[0] * offsets
"""


@pytest.fixture
def custom_optimizer(tmp_path, monkeypatch):
    (tmp_path / "contraction.py").write_text(CUSTOM_OPTIMIZER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield "contraction.Contraction"
    sys.modules.pop("contraction", None)
    ALGORITHMS.pop("contraction.Contraction", None)


def test_a_custom_optimisers_hyperparameter_can_be_swept(train, custom_optimizer):
    arguments = ["-m", f"optimizer={custom_optimizer}", "refine=false"]
    assert train(*arguments, "optimizer.rate=0.1,0.9", "out=sweep") == 0
    assert pd.read_csv("sweep/runs.csv")["rmse"].nunique() == 2
    with pytest.raises(InputError, match="hyperparameters are: rate"):
        train(*arguments, "optimizer.step_scale=1,2")


def test_a_key_that_one_swept_optimiser_lacks_is_an_error_before_any_job(train):
    with pytest.raises(InputError, match=r"'optimizer\.crossover_rate' for optimizer=ssa"):
        train("-m", "optimizer=ga,ssa", "optimizer.crossover_rate=0.6", "out=sweep")
    assert not Path("sweep").exists()
