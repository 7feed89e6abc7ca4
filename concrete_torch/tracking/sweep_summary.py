"""The tables that summarise a sweep's job records: `runs.csv` and `summary.csv`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from concrete_torch.reporting.tables import write_csv
from concrete_torch.runtime.storage import WriteError, find_unused_path, observe_writes, write_bytes
from concrete_torch.tracking.sweep import (
    RUNS_FILE,
    SUMMARY_FILE,
    JobRecord,
    JobStatus,
    SweepDirectory,
)

_SUMMARY_METRICS = ("rmse", "mae", "r2")
_SCORE_COLUMNS = ("protocol", *_SUMMARY_METRICS, "train_rmse", "objective", "network_weight")
_JOB_COLUMNS = ("seconds", "job", "directory", "error")


def describe_job_failure(record: JobRecord) -> str | None:
    """Return why a job of a sweep that has ended has no results, or None if it has them."""
    return (
        "it was stopped before it finished" if record.status is JobStatus.STARTED else record.error
    )


def build_runs_table(records: Sequence[JobRecord]) -> pd.DataFrame:
    """Return `runs.csv`: one row for each job, and for `compare` each of its models and protocols.

    A job that a sweeper repeated has a row for each repeat, with the same `directory`.
    """
    rows = [
        record.overrides
        | {"seed": record.seed, "seconds": record.seconds, "job": index, "directory": record.name}
        | result
        for record in records
        for index in record.indices
        for result in _list_results(record)
    ]
    table = pd.DataFrame(rows).sort_values("job", kind="stable", ignore_index=True)
    fixed_columns = ["seed", *_SCORE_COLUMNS, *_JOB_COLUMNS]
    key_columns = [name for name in table.columns if name not in fixed_columns]
    table = table.reindex(columns=[*key_columns, *fixed_columns])
    return table.astype(dict.fromkeys(_SCORE_COLUMNS[1:], float))


def build_summary_table(records: Sequence[JobRecord]) -> pd.DataFrame:
    """Return `summary.csv`: each configuration's mean and standard deviation over seeds."""
    runs = build_runs_table(records)
    runs = runs[runs["job"] == runs.groupby("directory")["job"].transform("min")].copy()
    key_columns = list(runs.columns[: list(runs.columns).index("seed")])
    # A failed job has no protocol. It is grouped with the jobs that differ from it only by seed.
    swept_keys = [key for key in records[0].overrides if key != "seed"]
    configurations = [runs[key] for key in swept_keys] or [pd.Series(0, runs.index)]
    runs["protocol"] = (
        runs["protocol"].groupby(configurations).transform(lambda s: s.ffill().bfill())
    )
    statistics = {
        f"{metric}_{statistic}": (metric, statistic)
        for metric in _SUMMARY_METRICS
        for statistic in ("mean", "std")
    }
    return runs.groupby([*key_columns, "protocol"], sort=False, dropna=False, as_index=False).agg(
        runs=("rmse", "count"),
        failed=("error", "count"),
        **statistics,
        errors=("error", lambda errors: " | ".join(errors.dropna().unique())),
    )


def write_sweep_tables(
    sweep: SweepDirectory, records: Sequence[JobRecord], summary: pd.DataFrame
) -> None:
    """Write `summary.csv` and `runs.csv`.

    If a job has no results, each existing table is first copied, as to `summary-earlier.csv`.

    Args:
        sweep: The sweep's directory.
        records: The records of its jobs.
        summary: `build_summary_table(records)`.

    Raises:
        WriteError: If a table cannot be replaced. It is then saved under another name.
    """
    for name, table in ((SUMMARY_FILE, summary), (RUNS_FILE, build_runs_table(records))):
        path = sweep.path / name
        if path.exists() and any(map(describe_job_failure, records)):
            backup_path = find_unused_path(path, "earlier")
            write_bytes(backup_path, path.read_bytes())
            sweep.journal.record_write(path, backup_path)  # so that it may be replaced
            print(f"Not every job finished, so the earlier {name} is kept as {backup_path}")
        _replace_table(sweep, path, table)


def _list_results(record: JobRecord) -> list[dict[str, object]]:
    if record.status is not JobStatus.FINISHED:
        return [{"error": describe_job_failure(record)}]
    return [
        ({"model": scores.model} if scores.model else {})
        | {name: getattr(scores, name) for name in (*_SCORE_COLUMNS, "error")}
        for scores in record.scores
    ]


def _replace_table(sweep: SweepDirectory, path: Path, table: pd.DataFrame) -> None:
    try:
        with observe_writes(sweep.journal):
            write_csv(path, table)
    except WriteError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        fallback_path = find_unused_path(path, "new")
        write_csv(fallback_path, table)
        raise WriteError(
            f"Cannot replace '{path}', so the table is saved as '{fallback_path}'. If the old one "
            "is open in Excel, close it, and rename the new one."
        ) from error
