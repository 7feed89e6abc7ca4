import subprocess
import sys
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module

from concrete_torch.cli.composition import register_schema
from concrete_torch.errors import InputError
from concrete_torch.train import COMMAND
from concrete_torch.workflows.settings import convert_to_settings


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("optimiser=ga", "no setting 'optimiser'. Did you mean 'optimizer'?"),
        ("optimizer=bees", "optimizer must be one of"),
        ("optimizer.populaton=5", "Did you mean 'optimizer.population'?"),
        ("population=5", "Did you mean 'optimizer.population'?"),
        ("optimizer.population=many", "optimizer.population=many"),
        ("workers=2", "workers applies only to a sweep"),
        ("optimizer.population=0", "population must be at least 1"),
        ("seed=0,1", "Add -m"),
        ("seed=(", "Cannot read 'seed=('"),
        ("split=random", "split must be one of mix, row, time"),
        ("split=time", "split=time needs dates. No column of dates was found."),
        ("device=cuda:99", "no such GPU"),
        ("folds=500", "500 folds need at least 500 distinct mixes"),
        ("data.path=nowhere.csv", "no file at 'nowhere.csv'"),
        ("data.roles.sement=a", "Did you mean 'data.roles.cement'?"),
        ("data=rha", "supplementary file"),
        ("data=rac", "compiled from the article's references"),
        ("results.csv", "is not KEY=VALUE"),
        ("resume=nowhere", "no run to resume"),
    ],
)
def test_an_invalid_argument_prints_one_line_and_writes_nothing(
    run, monkeypatch, capsys, argument, message
):
    monkeypatch.setattr(sys, "argv", ["train", argument])
    with pytest.raises(SystemExit) as exit_info:
        COMMAND.main()
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert (capsys.readouterr().err, list(Path().iterdir())) == ("", [])


@pytest.mark.parametrize("name", ["train", "compare", "predict", "export", "design", "suggest"])
def test_help_does_not_import_torch(tmp_path, name):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", f"concrete_torch.{name}", "--help"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    assert f"python -m concrete_torch.{name} " in process.stdout
    assert " torch\n" not in process.stderr


@pytest.mark.parametrize("group", ["optimizer", "search", "data", "experiment"])
def test_every_config_composes(group):
    name = "compare" if group == "experiment" else "train"
    command = import_module(f"concrete_torch.{name}").COMMAND
    register_schema(name, command.settings_class)
    with initialize_config_module("concrete_torch.conf", version_base="1.3"):
        for file in files("concrete_torch.conf").joinpath(group).iterdir():
            config = compose(name, [f"{group}={file.name.removesuffix('.yaml')}"])
            assert isinstance(convert_to_settings(config), command.settings_class)


@pytest.mark.parametrize(
    ("command", "arguments", "key"),
    [
        ("train", ["+foo=1"], "foo"),
        ("train", ["++search.foo=1"], "search.foo"),
        ("train", ["+data.foo.bar=1"], "data.foo"),
        ("train", ["mix.cement=300"], "mix"),
        ("train", ["-m", "+foo=1,2"], "foo"),
        ("train", ["-m", "+optimizer.mutation_rate=0.0,0.9"], "optimizer.mutation_rate"),
        ("compare", ["+experiment.weights.foo=1"], "experiment.weights.foo"),
        ("predict", ["run=a", "+early.foo=1"], "early.foo"),
        ("export", ["run=a", "+foo=1"], "foo"),
        ("design", ["run=a", "strength=30", "+foo=1"], "foo"),
    ],
)
def test_a_key_that_nothing_reads_is_an_error(run, command, arguments, key):
    with pytest.raises(InputError, match=f"no setting '{key}'"):
        run(command, *arguments)
    assert list(Path().iterdir()) == []
