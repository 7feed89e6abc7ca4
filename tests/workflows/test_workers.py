import os
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from polling import wait_until

from concrete_torch.evaluation import cross_validation
from concrete_torch.runtime.workers import (
    is_worker,
)

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.usefixtures("two_cores"),
]
SMALL_BUDGET_ARGUMENTS = [
    "experiment.weights.iterations=4",
    "experiment.paper_populations=[4,6]",
    "folds=2",
    "report=false",
]


@pytest.mark.parametrize("worker_outcome", ["succeeds", "fails", "is killed"])
def test_results_match_a_single_process_even_if_a_worker_fails(
    train, tmp_path, monkeypatch, worker_outcome
):
    fit_split = cross_validation.fit_split

    def fit_split_with_fault(*arguments):
        if is_worker():
            (tmp_path / "forked").touch()
            if worker_outcome == "fails":
                raise MemoryError
            if worker_outcome == "is killed":
                os.kill(os.getpid(), signal.SIGKILL)
        wait_until((tmp_path / "forked").exists)
        return fit_split(*arguments)

    monkeypatch.setattr(cross_validation, "fit_split", fit_split_with_fault)
    train("out=forked")
    torch.set_num_threads(1)
    train("out=serial")
    for name in ("predictions.csv", "metrics.json"):
        assert Path("forked", name).read_bytes() == Path("serial", name).read_bytes()


def test_both_protocols_of_a_preset_share_the_workers(run, small_csv):
    arguments = [f"data.path={small_csv}", "experiment=li2023", "models=[cmrsa_ann,elm]"]
    run("compare", *arguments, *SMALL_BUDGET_ARGUMENTS, "out=forked")
    torch.set_num_threads(1)
    run("compare", *arguments, *SMALL_BUDGET_ARGUMENTS, "out=serial")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{out}/comparison.csv") for out in ("forked", "serial"))
    )
    curves = [
        sorted(p.name for p in Path(out, "tensorboard").iterdir()) for out in ("forked", "serial")
    ]
    assert curves[0] == curves[1]
    assert "cmrsa_ann_paper_6" in curves[0]


def test_figures_are_the_same_from_any_process(train):
    train("report=true", "out=forked")
    torch.set_num_threads(1)
    train("report=true", "out=serial")
    figures = sorted(Path("serial/figures").glob("*.png"))
    assert len(figures) > 4
    for path in figures:
        assert Path("forked/figures", path.name).read_bytes() == path.read_bytes()
