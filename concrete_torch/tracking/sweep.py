"""A sweep's directory: one run directory and one record for each job, and the sweep's command."""

import hashlib
import json
import math
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from filelock import FileLock

from concrete_torch.errors import InputError
from concrete_torch.runtime.storage import write_json
from concrete_torch.tracking.journal import OUTPUT_JOURNAL_FILE, STREAMING, Journal, hash_file
from concrete_torch.tracking.manifest import is_run_directory
from concrete_torch.tracking.output_paths import create_run_directory, lock_directory
from concrete_torch.tracking.run_layout import LOCK_FILE, require_no_link

SUMMARY_FILE = "summary.csv"
RUNS_FILE = "runs.csv"
SELECTION_FILE = "selection.json"
_RECORDS_DIRECTORY = ".jobs"
_COMMAND_FILE = ".jobs/command.json"
_PROGRESS_FILE = ".jobs/progress"
# Hydra's sweepers write these themselves, so no `WriteObserver` sees them.
_HYDRA_FILES = ("multirun.yaml", "optimization_results.yaml")
_NO_HASH = ""  # ends a `STREAMING` record, and matches no content
_MAX_JOB_NAME_LENGTH = 80


class JobStatus(StrEnum):
    """The state of a job. One that is `STARTED` after its sweep has ended was interrupted."""

    STARTED = "started"
    FINISHED = "finished"
    FAILED = "failed"


class FoldScore(NamedTuple):
    """One model's errors on one outer fold of an adaptive sweep's job.

    Attributes:
        validation_mse: The mean squared error on an inner holdout of the fold's training rows.
        test_squared_error: The sum of squared errors on the fold's test rows.
        test_row_count: The number of those test rows.
    """

    validation_mse: float
    test_squared_error: float
    test_row_count: int


@dataclass(frozen=True)
class ModelScores:
    """One model's results under one protocol. A score that is undefined is None.

    Attributes:
        protocol: The protocol's name, such as "held_out".
        model: The model's label in a `compare` job, and None in a `train` job.
        error: The model's failure as one line, or None.
        rmse: The RMSE on the protocol's test rows.
        mae: The mean absolute error on those rows.
        r2: The coefficient of determination on those rows.
        train_rmse: The RMSE on the training rows.
        network_weight: The searched networks' weight in the ensemble.
        convergence: The cumulative evaluation counts, and the best fitness at each count.
        objective: The RMSE on inner holdouts, which an adaptive sweeper minimises.
        folds: The errors on each outer fold, in an adaptive sweep.
    """

    protocol: str
    model: str | None = None
    error: str | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    train_rmse: float | None = None
    network_weight: float | None = None
    convergence: tuple[Sequence[int], Sequence[float]] | None = None
    objective: float | None = None
    folds: Sequence[FoldScore] = ()


@dataclass
class JobRecord:
    """What a sweep stores about one job.

    Attributes:
        overrides: The value of each swept setting, as text.
        seed: The job's seed.
        indices: The job's positions in the sweep. There are several if a sweeper repeats it.
        status: Whether the job has finished.
        error: The reason that a `FAILED` job failed.
        seconds: The wall time of the job's last attempt.
        data_digest: The SHA-256 digest of the job's dataset.
        unit: The target's unit.
        scores: A `FINISHED` job's results, those of the primary protocol first.
    """

    overrides: dict[str, str]
    seed: int
    indices: list[int] = field(default_factory=list)
    status: JobStatus = JobStatus.STARTED
    error: str | None = None
    seconds: float | None = None
    data_digest: str = ""
    unit: str | None = None
    scores: list[ModelScores] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of the job's run directory."""
        return format_job_name(self.overrides)

    @property
    def objective(self) -> float | None:
        """The lowest objective among the job's models, or None if there is none."""
        return min((s.objective for s in self.scores if s.objective is not None), default=None)


@dataclass(frozen=True)
class SweepCommand:
    """The command line that started a sweep. A saved one is untrusted input.

    Attributes:
        name: "train" or "compare".
        arguments: The command's arguments, as the user typed them.
        working_directory: The directory that relative paths in `arguments` start from.
        sweep_id: Distinguishes the sweep's jobs from those of a sweep that it overwrites.
    """

    name: str
    arguments: list[str]
    working_directory: str = field(default_factory=lambda: str(Path.cwd()))
    sweep_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return the command of the sweep in `directory`, or None if it has none."""
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((directory / _COMMAND_FILE).read_bytes()))
        return None


@dataclass(frozen=True)
class SweepDirectory:
    """The job records of an open sweep. Any process of the sweep may use a copy.

    Attributes:
        path: The absolute path of the directory.
        sweep_id: The identifier that each of the sweep's records and run directories holds.
    """

    path: Path
    sweep_id: str

    @property
    def journal(self) -> Journal:
        """The journal of the sweep's summary and report files."""
        return Journal(self.path, OUTPUT_JOURNAL_FILE)

    @contextmanager
    def lock_job(self, name: str) -> Iterator[None]:
        """Wait until no other process is running the job `name`, and hold its lock."""
        lock_path = self.path / _RECORDS_DIRECTORY / f"{name}.lock"
        require_no_link(lock_path)
        with FileLock(lock_path):
            yield

    def read_record(self, name: str) -> JobRecord | None:
        """Return the record of the job `name`, or None if this sweep has not started it."""
        return self._parse_record(self._get_record_path(name))

    def read_records(self) -> list[JobRecord]:
        """Return the records of all started jobs, in the sweep's order."""
        records = map(self._parse_record, (self.path / _RECORDS_DIRECTORY).glob("job-*.json"))
        return sorted(filter(None, records), key=lambda record: min(record.indices))

    def write_record(self, record: JobRecord) -> None:
        """Store `record`, replacing the job's earlier one."""
        write_json(self._get_record_path(record.name), {"sweep_id": self.sweep_id} | asdict(record))

    def count_completed_job(self, is_reused: bool) -> tuple[int, int]:
        """Count one completed job, with a one-byte append that is atomic among processes.

        Args:
            is_reused: Whether the job's result was stored already, so that it took no time.

        Returns:
            The number of jobs completed since the sweep was opened, and how many were executed.
        """
        with (self.path / _PROGRESS_FILE).open("a+b", buffering=0) as stream:
            stream.write(b"0" if is_reused else b"1")
            completed_count = stream.tell()
            stream.seek(0)
            return completed_count, stream.read(completed_count).count(b"1")

    def _get_record_path(self, name: str) -> Path:
        return self.path / _RECORDS_DIRECTORY / f"job-{name}.json"

    def _parse_record(self, path: Path) -> JobRecord | None:
        if not path.is_file():
            return None
        content = json.loads(path.read_bytes())
        if content.pop("sweep_id") != self.sweep_id:
            return None
        scores = [
            ModelScores(**item | {"folds": [FoldScore(*fold) for fold in item["folds"]]})
            for item in content["scores"]
        ]
        return JobRecord(**content | {"status": JobStatus(content["status"]), "scores": scores})


def compute_trial_objective(records: Sequence[JobRecord | None]) -> float:
    """Return the mean objective of a trial's jobs, or infinity if one of them has none."""
    objectives = [None if record is None else record.objective for record in records]
    return fmean(math.inf if objective is None else objective for objective in objectives)


def is_sweep_directory(directory: Path) -> bool:
    """Return whether a sweep has been started in `directory`."""
    return (directory / _RECORDS_DIRECTORY).exists()


@contextmanager
def open_sweep(out: str | None, command: SweepCommand, overwrite: bool) -> Iterator[SweepDirectory]:
    """Lock a sweep's directory, and save `command` there for `resume=`.

    If the block starts no job, the directory is restored to its earlier state.

    Args:
        out: The directory, or None to create one under `runs/`.
        command: The sweep's command. To resume a sweep, pass the one that is saved in `out`.
        overwrite: Whether another sweep in `out` may be replaced.

    Raises:
        InputError: If `out` is locked, or holds results that may not be replaced.
    """
    directory = create_run_directory("sweep") if out is None else Path(out).expanduser()
    with lock_directory(directory):
        require_no_link(directory / _RECORDS_DIRECTORY)
        previous_command = SweepCommand.load(directory)
        if previous_command != command:
            _check_sweep_directory(directory, overwrite)
        sweep = SweepDirectory(directory.resolve(), command.sweep_id)
        write_json(sweep.path / _COMMAND_FILE, asdict(command))
        (sweep.path / _PROGRESS_FILE).unlink(missing_ok=True)
        for name in _HYDRA_FILES:
            sweep.journal.prepare_write(sweep.path / name)
        sweep.journal.append(dict.fromkeys(_HYDRA_FILES, STREAMING))
        try:
            yield sweep
        finally:
            for name in _HYDRA_FILES:
                path = sweep.path / name
                sweep.journal.append({name: hash_file(path) if path.is_file() else _NO_HASH})
            if not sweep.read_records():
                _restore_directory(sweep.path, previous_command)


def format_job_name(overrides: Mapping[str, str]) -> str:
    """Return a name such as `optimizer-ga_seed-0`. A sanitised name gets a hash, to stay unique."""
    raw_name = "_".join(f"{key}-{value}" for key, value in overrides.items()) or "run"
    safe_name = re.sub(r"[^\w.-]+", "-", raw_name)[:_MAX_JOB_NAME_LENGTH]
    if safe_name == raw_name:
        return safe_name
    return f"{safe_name}-{hashlib.sha256(raw_name.encode()).hexdigest()[:6]}"


def _check_sweep_directory(directory: Path, overwrite: bool) -> None:
    if is_sweep_directory(directory):
        if not overwrite:
            raise InputError(
                f"'{directory}' already holds a sweep: finish it with resume={directory}, choose "
                "another out=, or replace it with overwrite=true."
            )
    elif is_run_directory(directory):
        raise InputError(f"'{directory}' holds a single run. Choose another out= for the sweep.")
    elif (directory / SUMMARY_FILE).exists():
        raise InputError(
            f"'{directory / SUMMARY_FILE}' was not written by a sweep, and an output has the same "
            "name. Choose another out=."
        )


def _restore_directory(directory: Path, previous_command: SweepCommand | None) -> None:
    """Undo `open_sweep` for a sweep that started no job."""
    with suppress(OSError):
        if previous_command is not None:
            write_json(directory / _COMMAND_FILE, asdict(previous_command))
            return
        (directory / _COMMAND_FILE).unlink()
        (directory / _RECORDS_DIRECTORY).rmdir()
        names = {path.name for path in directory.iterdir()}
        if names <= {LOCK_FILE, OUTPUT_JOURNAL_FILE, *_HYDRA_FILES}:
            shutil.rmtree(directory)
