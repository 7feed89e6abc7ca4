import subprocess
import sys
import time
from pathlib import Path

import pytest

from concrete_torch.errors import InputError
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.neural import searches

COMPARE_ARGUMENTS = [
    "models=[ann_ga,ann_random,cmrsa_ann_lm,soa_svm]",
    "folds=2",
    "report=false",
    "experiment.weights.iterations=3",
    "experiment.architectures.population=3",
    "experiment.architectures.iterations=3",
    "experiment.tuning.iterations=2",
]


@pytest.fixture
def interrupt_after(monkeypatch):
    """`interrupt_after(n)` interrupts after checkpoint n (0: never), and lists those saved."""
    monkeypatch.setattr(searches, "CHECKPOINT_SECONDS", 0)
    save_checkpoint = FitCache.save_checkpoint

    def install_interrupt(count):
        saved_names = []

        def save_and_count(self, name, tensors):
            save_checkpoint(self, name, tensors)
            saved_names.append(name)
            if len(saved_names) == count:
                raise KeyboardInterrupt

        monkeypatch.setattr(FitCache, "save_checkpoint", save_and_count)
        return saved_names

    return install_interrupt


def assert_same_files(first, second, *names):
    for name in names:
        assert Path(first, name).read_bytes() == Path(second, name).read_bytes(), name


@pytest.mark.parametrize(
    "settings",
    [["optimizer=ga"], ["search=architecture", "optimizer=ga", "optimizer.population=4"]],
)
def test_train_resumes_to_the_same_result_without_redoing_work(
    run, train, interrupt_after, settings
):
    all_checkpoints = interrupt_after(0)
    train(*settings, "out=uninterrupted")
    for checkpoint_count in (2, len(all_checkpoints) // 2, len(all_checkpoints)):
        interrupt_after(checkpoint_count)
        with pytest.raises(KeyboardInterrupt):
            train(*settings, f"out=interrupted{checkpoint_count}")
        remaining_checkpoints = interrupt_after(0)
        run("train", f"resume=interrupted{checkpoint_count}")
        assert remaining_checkpoints == all_checkpoints[checkpoint_count:]
        assert_same_files(
            "uninterrupted", f"interrupted{checkpoint_count}", "metrics.json", "predictions.csv"
        )


def test_compare_resumes_to_the_same_result(run, small_csv, interrupt_after):
    all_checkpoints = interrupt_after(0)
    run("compare", f"data.path={small_csv}", *COMPARE_ARGUMENTS, "out=uninterrupted")
    for checkpoint_count in (2, 12, len(all_checkpoints) - 2):
        interrupt_after(checkpoint_count)
        with pytest.raises(KeyboardInterrupt):
            run(
                "compare",
                f"data.path={small_csv}",
                *COMPARE_ARGUMENTS,
                f"out=interrupted{checkpoint_count}",
            )
        interrupt_after(0)
        run("compare", f"resume=interrupted{checkpoint_count}")
        assert_same_files(
            "uninterrupted", f"interrupted{checkpoint_count}", "comparison.csv", "predictions.csv"
        )


def test_a_killed_process_can_be_resumed(run, small_csv, interrupt_after):
    settings = [f"data.path={small_csv}", "report=false", "folds=4", "search.members=3"]
    process = subprocess.Popen(
        [sys.executable, "-m", "concrete_torch.train", *settings, "out=killed"],
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None and not list(Path().glob("killed/checkpoints/*/*fit-*")):
        time.sleep(0.005)
    process.kill()
    assert process.wait() != 0
    assert not Path("killed/metrics.json").exists()
    all_checkpoints = interrupt_after(0)
    run("train", *settings, "out=uninterrupted")
    remaining_checkpoints = interrupt_after(0)
    run("train", "resume=killed")
    assert 0 < len(remaining_checkpoints) < len(all_checkpoints)
    assert_same_files("uninterrupted", "killed", "metrics.json", "predictions.csv")


def test_resuming_rejects_other_data_or_settings(run, train, small, interrupt_after, capsys):
    small.to_csv("lab.csv", index=False)
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        train("data.path=lab.csv", "out=a")
    with pytest.raises(InputError, match="seed cannot be given"):
        run("train", "resume=a", "seed=3")
    with pytest.raises(InputError, match="not started by compare"):
        run("compare", "resume=a")
    with pytest.raises(InputError, match="finish it with resume=a"):
        train("out=a")
    small.replace(28, 29).to_csv("lab.csv", index=False)
    with pytest.raises(InputError, match="data has changed"):
        run("train", "resume=a")
    small.to_csv("moved.csv", index=False, sep=";")
    run("train", "resume=a", "data.path=moved.csv")
    run("train", "resume=a")
    assert "already finished" in capsys.readouterr().out
