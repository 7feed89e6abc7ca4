from pathlib import Path

import pytest

from concrete_torch.errors import InputError
from concrete_torch.tracking.sweep import (
    FoldScore,
    JobRecord,
    JobStatus,
    ModelScores,
    SweepCommand,
    format_job_name,
    open_sweep,
)
from concrete_torch.tracking.sweep_summary import build_runs_table, build_summary_table


def create_record(optimizer, seed, indices, rmse=None):
    record = JobRecord({"optimizer": optimizer, "seed": str(seed)}, seed, indices)
    if rmse is not None:
        record.status = JobStatus.FINISHED
        record.scores = [ModelScores("held_out", rmse=rmse, folds=[FoldScore(1.0, 2.0, 3)])]
    return record


def test_a_record_is_visible_only_to_its_own_sweep(tmp_path):
    command, record = SweepCommand("train", ["-m"]), create_record("ga", 0, [0], 5.0)
    with open_sweep(str(tmp_path), command, overwrite=False) as sweep:
        sweep.write_record(record)
    with open_sweep(str(tmp_path), SweepCommand("train", ["-m"]), overwrite=True) as sweep:
        assert sweep.read_records() == []
    # The second sweep started no job, so the first can still be resumed.
    with open_sweep(str(tmp_path), SweepCommand.load(tmp_path), overwrite=False) as sweep:
        assert sweep.read_records() == [record]


def test_a_sweep_does_not_start_in_a_single_runs_directory(train):
    train("out=a")
    with pytest.raises(InputError, match="holds a single run"):
        train("-m", "seed=0,1", "out=a", "overwrite=true")
    assert not Path("a/.jobs").exists()


def test_sanitised_job_names_stay_distinct():
    assert format_job_name({"optimizer": "ga", "seed": "0"}) == "optimizer-ga_seed-0"
    assert format_job_name({"path": "a/b"}) != format_job_name({"path": "a b"})


def test_a_repeated_job_is_listed_twice_and_summarised_once():
    records = [
        create_record("ga", 0, [0, 4], 4.0),
        create_record("ga", 1, [1], 6.0),
        create_record("ssa", 0, [2]),
        create_record("ssa", 1, [3], 7.0),
    ]
    assert build_runs_table(records)["job"].tolist() == [0, 1, 2, 3, 4]
    summary = build_summary_table(records)
    assert summary[["optimizer", "runs", "failed", "rmse_mean"]].to_numpy().tolist() == [
        ["ga", 2, 0, 5.0],
        ["ssa", 1, 1, 7.0],
    ]
