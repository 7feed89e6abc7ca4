"""A file that the user modified is preserved, and nothing outside the run directory is touched."""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest
from matplotlib.figure import Figure
from paths import FIXTURES

from concrete_torch.errors import InputError
from concrete_torch.reporting.figures.writer import FigureWriter
from concrete_torch.tracking.manifest import (
    list_unmodified_files,
    record_run_files,
    write_manifest,
)
from concrete_torch.tracking.run_layout import (
    CONFIG_FILE,
    JOURNAL_FILE,
    MANIFEST_FILE,
    is_contained,
)
from concrete_torch.workflows import train as train_workflow

USER_CONTENT = b"typed by the user"
FORMAT_1_RUNS = FIXTURES / "format1_runs"


def hash_files(directory):
    return {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(directory).rglob("*")
        if path.is_file() and path.name not in (".lock", "files.json")
    }


def read_manifest(directory):
    return json.loads(Path(directory, MANIFEST_FILE).read_bytes())


def list_preserved_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*-kept*")
    )


def convert_to_format_2(directory):
    """Format 2's manifest is a list of names, written when the run finished."""
    names = [name for name in read_manifest(directory) if name != CONFIG_FILE]
    Path(directory, MANIFEST_FILE).write_text(json.dumps(names))


def modify_after_run(path):
    Path(path).write_bytes(USER_CONTENT)
    os.utime(path, (time.time() + 60,) * 2)


@pytest.fixture
def run_design(run, model_file, short_search):
    settings = [f"run={model_file}", "out=d", "overwrite=true", "proposals=1", "strength=30"]
    return lambda: run("design", *settings, *short_search)


@pytest.fixture
def interrupt_train(train, monkeypatch):
    """Return a function that runs `train` until it has written predictions.csv."""

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    def run_until_interrupt(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(train_workflow, "_log_final_events", raise_interrupt)
            with pytest.raises(KeyboardInterrupt):
                train(*arguments)

    return run_until_interrupt


def test_results_typed_into_a_batch_sheet_are_preserved(run_design, capsys):
    run_design()
    assert read_manifest("d") == hash_files("d")
    Path("d/batch_sheet.xlsx").write_bytes(USER_CONTENT)
    run_design()
    assert "batch_sheet-kept.xlsx" in capsys.readouterr().out
    assert list_preserved_files("d") == ["batch_sheet-kept.xlsx"]
    # An earlier release recorded no hash, so its batch sheet is preserved whatever its timestamp.
    convert_to_format_2("d")
    batch_sheet = Path("d/batch_sheet.xlsx").read_bytes()
    run_design()
    assert list_preserved_files("d") == ["batch_sheet-kept-2.xlsx", "batch_sheet-kept.xlsx"]
    assert Path("d/batch_sheet-kept.xlsx").read_bytes() == USER_CONTENT
    assert Path("d/batch_sheet-kept-2.xlsx").read_bytes() == batch_sheet


def test_any_modified_file_is_preserved_whether_or_not_its_name_is_needed(train, run, small_csv):
    train("out=a")
    assert read_manifest("a") == hash_files("a")
    (event_file,) = Path("a/tensorboard").iterdir()
    for path in ("a/predictions.csv", "a/metrics.json", "a/.hydra/config.yaml", event_file):
        Path(path).write_bytes(USER_CONTENT)
    arguments = [f"data.path={small_csv}", "models=[linear]", "folds=2", "report=false"]
    run("compare", *arguments, "out=a", "overwrite=true")
    expected = ["predictions-kept.csv", "metrics.json", ".hydra/config-kept.yaml"]
    expected.append(f"tensorboard/{event_file.name}")
    assert hash_files("a").keys() - read_manifest("a").keys() == set(expected)
    assert {Path("a", name).read_bytes() for name in expected} == {USER_CONTENT}


def test_a_resumed_run_preserves_a_file_modified_since_the_interruption(run, interrupt_train):
    interrupt_train("out=a")
    Path("a/predictions.csv").write_bytes(USER_CONTENT)
    with Path("a", JOURNAL_FILE).open("ab") as journal:
        journal.write(b'\n["truncated by a ki')
    run("train", "resume=a")
    assert Path("a/predictions-kept.csv").read_bytes() == USER_CONTENT
    assert hash_files("a").keys() - read_manifest("a").keys() == {"predictions-kept.csv"}
    assert not Path("a/checkpoints").exists()


def test_an_unfinished_run_is_overwritten_without_leftovers(train, interrupt_train):
    interrupt_train("out=a")
    train("out=a", "overwrite=true")
    assert read_manifest("a") == hash_files("a")
    interrupt_train("out=a", "overwrite=true")
    Path("a/.replacement/predictions.csv").write_bytes(USER_CONTENT)
    train("out=a", "overwrite=true")
    assert hash_files("a").keys() - read_manifest("a").keys() == {
        "replacement-kept/predictions.csv"
    }


def test_figures_from_forked_workers_are_recorded(tmp_path, two_cores):
    figures = FigureWriter(tmp_path / "figures", for_print=False)
    figures.output_directory.mkdir()
    figures.get_path("0", "png").write_bytes(USER_CONTENT)
    with record_run_files(tmp_path):
        for index in range(4):
            figures.add_figure(str(index), Figure(figsize=(1, 1)))
        figures.write_figures()
    write_manifest(tmp_path)
    assert len(read_manifest(tmp_path)) == 8
    assert hash_files(tmp_path).items() - read_manifest(tmp_path).items() == {
        ("figures/0-kept.png", hashlib.sha256(USER_CONTENT).hexdigest())
    }


@pytest.mark.parametrize(
    "name",
    [
        *[r"..\thesis.docx", r"figures\..\..\thesis.docx", "../thesis.docx", ".. /thesis.docx"],
        *["C:thesis.docx", "C:/thesis.docx", r"\thesis.docx", "/thesis.docx"],
        *["thesis.docx:stream", "thesis.docx.", "", "."],
    ],
)
def test_a_path_that_is_ambiguous_on_any_platform_is_rejected(tmp_path, name):
    assert not is_contained(tmp_path, name)
    assert is_contained(tmp_path, PureWindowsPath(r"tables\强度 (1).csv").as_posix())


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_manifest_cannot_name_a_file_outside_the_run(tmp_path, has_hashes):
    run_directory, thesis = tmp_path / "run", tmp_path / "thesis.docx"
    (run_directory / ".hydra").mkdir(parents=True)
    # On POSIX, the second is an ordinary file in the run directory.
    for path in (thesis, run_directory / r"..\thesis.docx", run_directory / "report.html"):
        path.write_bytes(USER_CONTENT)
    (run_directory / "link").symlink_to(tmp_path)
    names = [r"..\thesis.docx", "../thesis.docx", str(thesis), "link/thesis.docx", "report.html"]
    hashes = dict.fromkeys(names, hashlib.sha256(USER_CONTENT).hexdigest())
    (run_directory / MANIFEST_FILE).write_text(json.dumps(hashes if has_hashes else names))
    assert list_unmodified_files(run_directory) == ["report.html", MANIFEST_FILE]


def test_nothing_is_written_or_removed_through_a_link(train):
    train("out=a")
    Path("a/tensorboard").rename("elsewhere")
    Path("a/tensorboard").symlink_to(Path("elsewhere").resolve())
    before = hash_files("elsewhere")
    train("out=a", "overwrite=true")
    assert hash_files("elsewhere") == before
    assert [path.name for path in Path("a").iterdir() if path.is_symlink()] == ["tensorboard-kept"]
    Path("a/.replacement").symlink_to(Path("elsewhere").resolve())
    with pytest.raises(InputError, match=r"\.replacement' is a symbolic link"):
        train("out=a", "overwrite=true")
    assert hash_files("elsewhere") == before


def test_an_earlier_releases_file_is_preserved_if_it_is_newer_than_its_run(train):
    shutil.copytree(FORMAT_1_RUNS / "networks", "format1", copy_function=shutil.copy)
    train("out=format2")
    convert_to_format_2("format2")
    for directory, name in (("format1", "metrics.json"), ("format2", "predictions.csv")):
        modify_after_run(Path(directory, name))
        train(f"out={directory}", "overwrite=true")
        (preserved_name,) = hash_files(directory).keys() - read_manifest(directory).keys()
        assert Path(directory, preserved_name).read_bytes() == USER_CONTENT


def test_a_sweeps_modified_summary_is_preserved(train):
    sweep = ["-m", "seed=0", "out=s", "overwrite=true"]
    train(*sweep)
    train(*sweep)
    assert list_preserved_files("s") == []
    for name in ("summary.csv", "multirun.yaml", "run/predictions.csv"):
        Path("s", name).write_bytes(USER_CONTENT)
    train(*sweep)
    assert [Path("s", name).read_bytes() for name in list_preserved_files("s")] == [
        USER_CONTENT
    ] * 3
    assert pd.read_csv("s/summary.csv")["runs"].tolist() == [1]


@pytest.mark.parametrize(("command", "name"), [("predict", "p.csv"), ("export", "model.py")])
def test_overwrite_replaces_only_an_unmodified_output(
    run, small_model_file, small_csv, command, name
):
    path = Path("results", name)
    arguments = [f"run={small_model_file}", f"out={path}", "overwrite=true"]
    arguments += [f"data.path={small_csv}"] * (command == "predict")
    run(command, *arguments)
    run(command, *arguments)
    assert list_preserved_files("results") == []
    expected = path.read_bytes()
    path.write_bytes(USER_CONTENT)
    run(command, *arguments)
    assert path.with_stem(f"{path.stem}-kept").read_bytes() == USER_CONTENT
    assert path.read_bytes() == expected
