import json
from pathlib import Path

import pytest

from concrete_torch.errors import InputError
from concrete_torch.tracking.output_paths import create_run_directory, lock_directory


def test_a_finished_run_is_replaced_only_with_overwrite(train):
    train("out=a")
    Path("a/user.txt").write_text("user content")
    model = Path("a/model.safetensors").read_bytes()
    with pytest.raises(InputError, match="already holds a run"):
        train("out=a", "seed=1")
    with pytest.raises(InputError, match="no column"):
        train("out=a", "overwrite=true", "data.target=typo")
    with pytest.raises(InputError, match="would be overwritten"):
        train(
            "out=a",
            "overwrite=true",
            "data.path=a/predictions.csv",
            "data.target=measured",
            "data.features=[lower]",
        )
    assert Path("a/model.safetensors").read_bytes() == model
    train("out=a", "seed=1", "overwrite=true")
    assert json.loads(Path("a/metrics.json").read_bytes())["seed"] == 1
    assert Path("a/user.txt").read_text() == "user content"


def test_a_conflicting_unwritable_or_locked_directory_is_rejected(train):
    Path("thesis/figures").mkdir(parents=True)
    with pytest.raises(InputError, match="not written by a run"):
        train("out=thesis", "overwrite=true")
    Path("file").touch()
    with pytest.raises(InputError, match="Cannot write to"):
        train("out=file/run")
    with lock_directory(Path("busy")), pytest.raises(InputError, match="Another run"):
        train("out=busy")
    assert len({create_run_directory("ssa") for _ in range(5)}) == 5
