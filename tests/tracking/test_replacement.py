"""Replacing a run preserves the user's files, and the old run until the new one is committed."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from concrete_torch import load
from concrete_torch.errors import InputError
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.tracking import replacement
from concrete_torch.tracking.run_layout import MANIFEST_FILE, SCHEMA_FILE

USER_FILES = ["figures/site.png", "tables/prices.csv", "tensorboard/notes.txt", "comparison.txt"]


def read_files(directory):
    """Return the content of every file outside the staging directory, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
        and replacement.STAGING_DIRECTORY not in path.parts
        and path.name != ".lock"
    }


def add_user_files(directory, names):
    for name in names:
        Path(directory, name).parent.mkdir(exist_ok=True)
        Path(directory, name).write_text("user content")


def read_seed(directory):
    return json.loads(Path(directory, "metrics.json").read_text())["seed"]


@pytest.fixture
def locked_files(monkeypatch):
    """The set of file names that cannot be moved, replaced or removed, as on Windows."""
    names = set()

    def wrap_file_operation(call):
        def call_unless_locked(*paths, **options):
            if any(Path(path).as_posix().endswith(tuple(names)) for path in paths):
                raise PermissionError(errno.EACCES, "Permission denied")
            return call(*paths, **options)

        return call_unless_locked

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, wrap_file_operation(getattr(os, name)))
    return names


def test_only_the_earlier_runs_files_are_removed(train):
    train("out=a", "report=true")
    add_user_files("a", USER_FILES)
    shutil.copytree("a", "legacy")
    for name in (MANIFEST_FILE, SCHEMA_FILE):  # release 0.1.0 wrote neither
        Path("legacy", name).unlink()
    train("out=fresh")
    for directory in ("a", "legacy"):
        train(f"out={directory}", "overwrite=true", "seed=1")
        remaining_names = {name for name in read_files(directory) if "tfevents" not in name}
        assert remaining_names == {
            name for name in read_files("fresh") if "tfevents" not in name
        } | set(USER_FILES)
        assert len(list(Path(directory).glob("tensorboard/events*"))) == 1
        assert read_seed(directory) == 1
        assert not Path(directory, replacement.STAGING_DIRECTORY).exists()


def test_a_user_file_with_an_output_name_is_preserved(run, train, small_csv, capsys):
    train("out=a")
    add_user_files("a", ["comparison.csv"])
    arguments = ["models=[linear]", "folds=2", "report=false"]
    run("compare", f"data.path={small_csv}", *arguments, "out=a", "overwrite=true")
    assert Path("a/comparison-kept.csv").read_text() == "user content"
    assert "comparison-kept.csv" in capsys.readouterr().out
    assert not Path("a/model.safetensors").exists()


def test_another_programs_hydra_directory_is_not_a_run(train):
    Path("other_program").mkdir()
    add_user_files("other_program", [".hydra/config.yaml", "metrics.json"])
    with pytest.raises(InputError, match="not written by a run"):
        train("out=other_program", "overwrite=true")


def test_an_interrupted_overwrite_preserves_the_old_run_and_resumes(run, train, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    train("out=a")
    before = read_files("a")
    with monkeypatch.context() as patch:
        patch.setattr(FitCache, "save_checkpoint", raise_interrupt)
        with pytest.raises(KeyboardInterrupt) as interrupt_info:
            train("out=a", "overwrite=true", "seed=1")
    assert interrupt_info.value.__notes__ == ["Continue with resume=a"]
    assert read_files("a") == before
    load("a")
    run("train", "resume=a")
    train("out=uninterrupted", "seed=1")
    assert read_files("a")["predictions.csv"] == read_files("uninterrupted")["predictions.csv"]


def test_a_locked_file_rolls_back_the_swap(run, train, locked_files):
    train("out=a")
    before = read_files("a")
    locked_files.add("a/predictions.csv")
    for attempt in (
        lambda: train("out=a", "overwrite=true", "seed=1"),
        lambda: run("train", "resume=a"),
    ):
        with pytest.raises(OSError, match=r"predictions.csv.*close it and continue with resume=a$"):
            attempt()
        assert read_files("a") == before
    locked_files.clear()
    run("train", "resume=a")
    assert read_seed("a") == 1


def test_a_kill_at_any_step_of_the_swap_is_repaired(run, train, monkeypatch):
    train("out=a")
    add_user_files("a", USER_FILES)
    move, copies = replacement._move_file, []

    def copy_then_move(source, target):
        copies.append(shutil.copytree("a", f"killed{len(copies)}"))
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(replacement, "_move_file", copy_then_move)
        train("out=a", "overwrite=true", "seed=1")
    assert len(copies) > 10
    for directory in copies:
        run("train", f"resume={directory}")
        assert read_files(directory) == read_files("a")


def test_a_design_is_replaced_atomically(run, model_file, locked_files, short_search):
    arguments = [f"run={model_file}", "out=d", "overwrite=true", "proposals=1", *short_search]
    run("design", *arguments, "strength=30")
    add_user_files("d", USER_FILES[:2])
    before = read_files("d")
    locked_files.add("d/batch_sheet.xlsx")
    with pytest.raises(OSError, match=r"batch_sheet.xlsx.*run the command again"):
        run("design", *arguments, "strength=35")
    assert read_files("d") == before
    locked_files.clear()
    run("design", *arguments, "strength=35")
    assert read_files("d").keys() == before.keys()
    assert read_files("d")["mixes.csv"] != before["mixes.csv"]


def test_a_sweep_preserves_a_summary_that_it_cannot_replace_completely(train, locked_files):
    train("-m", "seed=0,1", "out=s")
    add_user_files("s/seed-0", USER_FILES)
    before = Path("s/summary.csv").read_bytes()
    locked_files.add("s/summary.csv")
    with pytest.raises(OSError, match=r"saved as .*summary-new.csv"):
        train("-m", "seed=0,2", "out=s", "overwrite=true")
    locked_files.clear()
    assert train("-m", "seed=0,1", "folds=1", "out=s", "overwrite=true") == 1
    assert Path("s/summary-earlier.csv").read_bytes() == before
    assert set(USER_FILES) < set(read_files("s/seed-0"))
    load("s/seed-1")


@pytest.mark.parametrize("command", ["predict", "export", "design"])
def test_a_full_disk_gives_one_line(
    run, model_file, small_model_file, small_csv, short_search, monkeypatch, command
):
    write = Path.write_bytes

    def write_until_full(path, content):
        if path.suffix != ".xlsx":
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    arguments = {
        "predict": [f"data.path={small_csv}", "out=p.xlsx"],
        "export": [f"run={small_model_file}"],
        "design": ["strength=30", "proposals=1", "out=d", *short_search],
    }
    with pytest.raises(OSError, match=r"^Cannot write '\S+xlsx': No space left.*try again\.$"):
        run(command, f"run={model_file}", *arguments[command])
    assert not read_files(".")
