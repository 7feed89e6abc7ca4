"""A run in progress: its directory, checkpoints, TensorBoard events and console output."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import c_double
from dataclasses import dataclass, field
from enum import Enum, auto
from multiprocessing.sharedctypes import RawValue
from pathlib import Path
from typing import Never

from tqdm import tqdm

from concrete_torch.errors import InputError, is_out_of_gpu_memory
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.networks.lm import LMProgress
from concrete_torch.optimizers import Swarm
from concrete_torch.reporting.tables import replace_unprintable
from concrete_torch.runtime.storage import write_text
from concrete_torch.runtime.workers import is_worker
from concrete_torch.tracking.journal import STREAMING, Journal, hash_file
from concrete_torch.tracking.manifest import record_run_files, remove_run_files
from concrete_torch.tracking.output_paths import find_resume_directory, lock_directory
from concrete_torch.tracking.replacement import commit_run, get_output_directory
from concrete_torch.tracking.run_layout import (
    CHECKPOINT_DIRECTORY,
    DIGEST_FILE,
    EVENT_FILE_PATTERN,
    JOURNAL_FILE,
    TENSORBOARD_DIRECTORY,
    is_run_finished,
)
from concrete_torch.tracking.tensorboard import EventLog

# `DIGEST_FILE` holds this version and the data's digest. Format 1 held only the digest.
_DIRECTORY_FORMAT = "3"


class Verbosity(Enum):
    """How much a run prints."""

    FULL = auto()
    SUMMARY = auto()  # quiet=true
    NONE = auto()  # a job of a sweep


@dataclass
class Run:
    """The outputs of a `train` or `compare` run that is in progress.

    Attributes:
        directory: Where to write. It is a staging directory while the run replaces another.
        verbosity: How much `log` and `log_summary` print.
        logs_events: Whether the run should write TensorBoard events.
    """

    directory: Path
    verbosity: Verbosity = Verbosity.FULL
    logs_events: bool = True
    _progress_bar: "tqdm[Never] | None" = None
    # Shared with forked workers. It has no lock, since a lost update affects only the display.
    _completed_cost: c_double = field(default_factory=lambda: RawValue(c_double))

    @property
    def output_directory(self) -> Path:
        """The directory that holds the results once the run is committed."""
        return get_output_directory(self.directory)

    @property
    def checkpoint_directory(self) -> Path:
        """The directory of the run's checkpoints."""
        return self.directory / CHECKPOINT_DIRECTORY

    def log(self, text: str) -> None:
        """Print `text` above the progress bar, at full verbosity only."""
        if self.verbosity is Verbosity.FULL:
            self.log_summary(text)

    def log_summary(self, text: str) -> None:
        """Print `text`, also with `quiet=true`."""
        if self.verbosity is not Verbosity.NONE:
            tqdm.write("\n".join(map(replace_unprintable, text.split("\n"))))

    @contextmanager
    def show_progress(self, total_cost: float) -> Iterator[None]:
        """On a terminal, display a progress bar for fits whose costs sum to `total_cost`."""
        with tqdm(
            total=total_cost,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left",
            disable=None if self.verbosity is Verbosity.FULL else True,
            leave=False,
            smoothing=0,
        ) as self._progress_bar:
            yield

    def advance_progress(self, cost: float = 0.0) -> None:
        """Add `cost` to the completed work, and redraw the progress bar in the main process."""
        self._completed_cost.value += cost
        if (bar := self._progress_bar) is not None and not bar.disable and not is_worker():
            bar.update(min(self._completed_cost.value, bar.total or 0) - bar.n)

    def create_callback(
        self, label: str, cost: float, events: EventLog | None = None
    ) -> FitCallback:
        """Return the callback of one fit.

        Args:
            label: The text beside the progress bar.
            cost: The fit's part of the progress bar's total.
            events: Receives the fit's generations and LM steps.
        """
        if self._progress_bar is not None and not is_worker():
            self._progress_bar.set_description_str(label)
        return _RunCallback(self, cost, events)

    def open_event_log(self, subdirectory: str = "") -> AbstractContextManager[EventLog]:
        """Open an event file in `tensorboard/SUBDIRECTORY`."""
        return open_event_log(Journal(self.directory, JOURNAL_FILE), subdirectory)


@dataclass
class _RunCallback(FitCallback):
    run: Run
    cost: float
    events: EventLog | None
    completed_fraction: float = 0.0

    def on_progress(self, fraction: float) -> None:
        if fraction > self.completed_fraction:
            self.run.advance_progress((fraction - self.completed_fraction) * self.cost)
            self.completed_fraction = fraction

    def on_generation(self, swarm: Swarm) -> None:
        if self.events is not None:
            self.events.log_generation(swarm)

    def on_lm_step(self, progress: LMProgress) -> None:
        if self.events is not None:
            self.events.log_lm_step(progress)


@contextmanager
def open_event_log(journal: Journal, subdirectory: str = "") -> Iterator[EventLog]:
    """Open an event file in `tensorboard/SUBDIRECTORY` of the journal's directory.

    TensorBoard names the file and appends to it, so its hash is recorded when it is closed.
    """
    directory = journal.directory / TENSORBOARD_DIRECTORY / subdirectory
    journal.prepare_write(directory / EVENT_FILE_PATTERN.rstrip(".*"))
    existing_paths = set(directory.glob(EVENT_FILE_PATTERN))
    events = EventLog(directory)
    names = [
        path.relative_to(journal.directory).as_posix()
        for path in set(directory.glob(EVENT_FILE_PATTERN)) - existing_paths
    ]
    journal.append(dict.fromkeys(names, STREAMING))
    with events:
        yield events
    journal.append({name: hash_file(journal.directory / name) for name in names})


def recover_finished_run(output_directory: Path) -> bool:
    """Return whether the run in `output_directory` is finished, and commit it if it is staged."""
    directory = find_resume_directory(output_directory)
    output_directory = get_output_directory(directory)
    is_staged = directory != output_directory
    with lock_directory(output_directory) if is_staged else nullcontext():
        if not is_run_finished(directory):
            return False
        if is_staged:
            print(f"Saved in {commit_run(directory, _format_resume_hint(output_directory))}")
        else:
            print(f"The run in '{output_directory}' is already finished.")
    return True


@contextmanager
def reopen_run_directory(output_directory: Path, data_digest: str) -> Iterator[Path]:
    """Lock an unfinished run, and yield the directory that it writes to.

    Raises:
        InputError: If the run's checkpoints are for data with another digest.
    """
    directory = find_resume_directory(output_directory)
    with lock_directory(get_output_directory(directory)):
        digest_path = directory / DIGEST_FILE
        content = digest_path.read_text() if digest_path.exists() else ""
        directory_format, _, saved_digest = content.rpartition(" ")
        if directory_format != _DIRECTORY_FORMAT:
            # Another release may have read the table differently, so the run restarts.
            remove_run_files(directory, f"{CHECKPOINT_DIRECTORY}/")
        elif saved_digest != data_digest:
            raise InputError(
                f"The data has changed since the run in '{get_output_directory(directory)}' "
                "began, so it cannot be resumed. Restore the data, or start again with "
                "overwrite=true."
            )
        for partial_path in directory.rglob(".partial-*"):
            partial_path.unlink()
        yield directory


@contextmanager
def track_run(
    directory: Path, data_digest: str, metadata: dict[str, str], verbosity: Verbosity
) -> Iterator[Run]:
    """Record the files that the block writes, and commit the run if the block succeeds.

    Args:
        directory: A locked directory from `claim_run_directory` or `reopen_run_directory`.
        data_digest: The digest of the run's dataset.
        metadata: The text of each file to write first, by relative path.
        verbosity: How much the run prints.
    """
    run = Run(directory, verbosity)
    resume_hint = _format_resume_hint(run.output_directory)
    with record_run_files(directory):
        for name, text in (metadata | {DIGEST_FILE: f"{_DIRECTORY_FORMAT} {data_digest}"}).items():
            write_text(directory / name, text)
        run.checkpoint_directory.mkdir(exist_ok=True)
        try:
            yield run
        except BaseException as error:
            is_resumable = isinstance(error, KeyboardInterrupt | MemoryError)
            if (is_resumable or is_out_of_gpu_memory(error)) and verbosity is not Verbosity.NONE:
                error.add_note(resume_hint[0].upper() + resume_hint[1:])
            raise
    run.directory = commit_run(directory, resume_hint)


def _format_resume_hint(output_directory: Path) -> str:
    return f"continue with resume={shlex.quote(str(output_directory))}"
