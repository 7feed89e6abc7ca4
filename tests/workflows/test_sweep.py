import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from polling import wait_until

from concrete_torch.errors import InputError
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.runtime.workers import is_worker
from concrete_torch.tracking.run_layout import JOURNAL_FILE, SWEEP_ID_FILE
from concrete_torch.workflows import sweep

GRID = ["-m", "optimizer=ga,ssa", "seed=0,1", "refine=false"]
OPTUNA = ["-m", "hydra/sweeper=optuna", "refine=false"]
requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def read_runs(directory):
    """Return `runs.csv` without its only column that is not reproducible."""
    return pd.read_csv(Path(directory, "runs.csv")).drop(columns="seconds")


def read_test_rmse(directory):
    return json.loads(Path(directory, "metrics.json").read_bytes())["held_out"]["rmse"]


@pytest.fixture
def record_calls(monkeypatch):
    """Return a function that wraps a function of `sweep`, and lists its calls' first arguments."""

    def wrap_function(name):
        calls, function = [], getattr(sweep, name)

        def record_and_call(first, *others):
            calls.append(first)
            return function(first, *others)

        monkeypatch.setattr(sweep, name, record_and_call)
        return calls

    return wrap_function


@pytest.fixture
def train_until_interrupt(train, monkeypatch):
    """Return a function that runs `train`, and interrupts it after a number of checkpoints."""

    def run_until_interrupt(checkpoint_count, *arguments):
        names, save_checkpoint = [], FitCache.save_checkpoint

        def save_and_count(self, name, tensors):
            save_checkpoint(self, name, tensors)
            names.append(name)
            if len(names) == checkpoint_count:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(FitCache, "save_checkpoint", save_and_count)
            with pytest.raises(KeyboardInterrupt) as interrupt_info:
                train(*arguments)
        return interrupt_info.value

    return run_until_interrupt


def test_a_sweep_reads_the_table_once_and_summarises_its_jobs(train, record_calls, capsys):
    reads = record_calls("load_run_dataset")
    assert train(*GRID, "out=sweep") == 0
    assert len(reads) == 1
    summary = pd.read_csv("sweep/summary.csv").set_index("optimizer")
    rmses = [read_test_rmse(f"sweep/optimizer-ga_seed-{seed}") for seed in (0, 1)]
    assert summary.loc["ga", ["runs", "rmse_mean", "rmse_std"]].tolist() == pytest.approx(
        [2, np.mean(rmses), np.std(rmses, ddof=1)]
    )
    runs = read_runs("sweep")
    assert runs["optimizer"].tolist() == ["ga", "ga", "ssa", "ssa"]
    assert runs["rmse"][:2].tolist() == pytest.approx(rmses)
    output = capsys.readouterr().out
    assert "rmse_mean" in output
    assert "[4/4, 00:00 left] optimizer-ssa_seed-1" in output
    train("optimizer=ga", "seed=1", "refine=false", "out=single")
    assert read_test_rmse("single") == rmses[1]
    with pytest.raises(InputError, match="already holds a sweep"):
        train(*GRID, "out=sweep")
    train("-m", "optimizer=goa,soa", "refine=false", "out=sweep", "overwrite=true")
    assert pd.read_csv("sweep/summary.csv")["optimizer"].tolist() == ["goa", "soa"]


def test_a_sweep_has_one_report_unless_job_reports_are_requested(train):
    train(*GRID, "report=true", "out=sweep")
    assert list(Path("sweep").rglob("report.html")) == [Path("sweep/report.html")]
    assert len(pd.read_csv("sweep/pairwise_tests.csv")) == 1
    assert len(list(Path("sweep").rglob("events.out.*"))) == 2
    train("-m", "seed=0", "refine=false", "job_reports=true", "out=sweep", "overwrite=true")
    assert list(Path("sweep").rglob("report.html")) == [Path("sweep/run/report.html")]
    assert not Path("sweep/figures").exists()
    assert len(list(Path("sweep/tensorboard").rglob("events.out.*"))) == 1
    assert Path("sweep/run/tensorboard").exists()


def test_a_comparison_has_a_row_for_each_model(run, small_csv):
    arguments = [f"data.path={small_csv}", "models=[linear,m5p]", "folds=2", "report=false"]
    assert run("compare", "-m", "seed=0,1", *arguments, "out=sweep") == 0
    assert len(read_runs("sweep")) == 4
    summary = pd.read_csv("sweep/summary.csv")
    assert summary[["model", "runs"]].to_numpy().tolist() == [
        ["Linear, refitted", 2],
        ["M5P tree", 2],
    ]


def test_an_interval_needs_an_adaptive_sweeper(train):
    with pytest.raises(InputError, match="add hydra/sweeper=optuna"):
        train("-m", "optimizer.population=int(interval(3,9))")


def test_an_unreadable_table_is_one_error(train):
    with pytest.raises(InputError, match="no file at"):
        train(*GRID, "data.path=nowhere.csv", "out=sweep")
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    "launcher", [["launcher=local"], ["launcher=slurm", "hydra/launcher=submitit_local"]]
)
def test_a_launcher_matches_the_serial_sweep_and_survives_a_failure(train, launcher):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    arguments = ["-m", "optimizer.population=0,6", "search.epochs=2", "model=networks"]
    assert train(*arguments, "out=serial") == train(*arguments, "out=parallel", *launcher) == 1
    serial, parallel = (pd.read_csv(f"{name}/summary.csv") for name in ("serial", "parallel"))
    assert serial[["runs", "failed"]].to_numpy().tolist() == [[0, 1], [1, 0]]
    assert "population must be at least 1" in serial["errors"][0]
    pd.testing.assert_frame_equal(parallel, serial, rtol=1e-4)


@requires_fork
@pytest.mark.parametrize("is_worker_killed", [False, True])
def test_forked_jobs_match_the_serial_sweep(train, two_cores, monkeypatch, is_worker_killed):
    train(*GRID, "out=serial", "workers=1")
    run_training = sweep.run_training

    def mark_and_train(*arguments):
        if is_worker():
            Path("forked").touch()
            if is_worker_killed:
                os.kill(os.getpid(), signal.SIGKILL)
        wait_until(Path("forked").exists)
        return run_training(*arguments)

    monkeypatch.setattr(sweep, "run_training", mark_and_train)
    assert train(*GRID, "out=parallel") == 0
    pd.testing.assert_frame_equal(read_runs("parallel"), read_runs("serial"), check_exact=True)


def test_a_model_that_cannot_be_forked_runs_in_spawned_workers(run, small_csv):
    arguments = ["-m", f"data.path={small_csv}", "models=[sklearn.svm.SVR]", "report=false"]
    arguments += ["folds=2", "params.SVR.C=1,30"]
    assert run("compare", *arguments, "out=spawned", "workers=2") == 0
    run("compare", *arguments, "out=serial")
    pd.testing.assert_frame_equal(read_runs("spawned"), read_runs("serial"))


def test_an_interrupted_sweep_resumes_without_repeating_a_finished_job(
    run, train, train_until_interrupt, record_calls, small, monkeypatch
):
    small.to_csv("lab.csv", index=False)
    train(*GRID, "out=uninterrupted")
    # Each job saves three checkpoints, so this interrupts the third job.
    interrupt = train_until_interrupt(7, *GRID, "data.path=lab.csv", "out=sweep")
    assert interrupt.__notes__ == [f"Continue with resume={Path('sweep').resolve()}"]
    with pytest.raises(InputError, match="folds cannot be given"):
        run("train", "resume=sweep", "folds=3")
    with pytest.raises(InputError, match="not started by compare"):
        run("compare", "resume=sweep")
    small.replace(28, 29).to_csv("changed.csv", index=False)
    with pytest.raises(InputError, match="data has changed"):
        run("train", "resume=sweep", "data.path=changed.csv")
    jobs = record_calls("run_training")
    with monkeypatch.context() as patch:
        patch.chdir("uninterrupted")
        assert run("train", "resume=../sweep") == 0
    assert [settings.resume is not None for settings in jobs] == [True, False]
    pd.testing.assert_frame_equal(read_runs("sweep"), read_runs("uninterrupted"), check_exact=True)
    assert run("train", "-m", "resume=sweep") == 0
    assert len(jobs) == 2


def test_a_job_can_be_resumed_alone(run, train_until_interrupt):
    train_until_interrupt(1, "-m", "seed=0,1", "refine=false", "out=sweep")
    run("train", "resume=sweep/seed-0")
    rmse = read_test_rmse("sweep/seed-0")
    assert run("train", "resume=sweep") == 0
    assert read_runs("sweep")["rmse"][0] == pytest.approx(rmse)


def test_a_job_that_was_killed_before_its_first_file_is_run_again(train):
    Path("sweep/seed-0/.hydra").mkdir(parents=True)
    Path("sweep/seed-0", JOURNAL_FILE).write_text(json.dumps([SWEEP_ID_FILE, "0" * 64]))
    assert train("-m", "seed=0,1", "refine=false", "out=sweep") == 0


@pytest.mark.parametrize(
    "argument",
    [
        "optimizer=my_search.Steps",
        "+hydra.callbacks.log._target_=my_search.Callback",
        "data=../my_config",
        "ingredient=${oc.env:HOME}",
        "--config-dir=my_conf",
    ],
)
def test_a_saved_argument_that_can_load_code_must_be_repeated(run, argument):
    Path("sweep/.jobs").mkdir(parents=True)
    command = {"name": "train", "arguments": ["-m", "seed=0,1", argument]}
    Path("sweep/.jobs/command.json").write_text(json.dumps(command))
    with pytest.raises(InputError, match="repeat them: resume=sweep seed=0,1 "):
        run("train", "resume=sweep")


def test_optuna_minimises_the_validation_error_and_reuses_a_repeated_trial(train, record_calls):
    jobs = record_calls("run_training")
    arguments = ["optimizer.population=int(interval(5,6))", "hydra.sweeper.n_trials=5", "seed=0,1"]
    assert train(*OPTUNA, *arguments, "out=study") == 0
    runs = read_runs("study")
    assert runs["seed"].tolist() == [0, 1] * 5
    assert len(jobs) == runs["directory"].nunique() == 4
    assert not np.isclose(runs["objective"], runs["rmse"]).any()
    objectives = runs.groupby("optimizer.population")["objective"].mean()
    study = OmegaConf.load("study/optimization_results.yaml")
    assert study.best_params["optimizer.population"] == objectives.idxmin()
    assert study.best_value == pytest.approx(objectives.min())
    selection = json.loads(Path("study/selection.json").read_bytes())
    assert selection["settings"] == {"optimizer.population": str(objectives.idxmin())}
    assert selection["nested_test_rmse"] > 0


def test_an_optuna_study_survives_a_failed_trial_and_resumes(run, train, train_until_interrupt):
    arguments = [*OPTUNA, "optimizer.population=0,4,5,6", "hydra.sweeper.n_trials=6"]
    assert train(*arguments, "out=uninterrupted") == 1
    train_until_interrupt(7, *arguments, "out=study")
    assert run("train", "resume=study") == 1
    pd.testing.assert_frame_equal(read_runs("study"), read_runs("uninterrupted"))
