"""Creating, locking and validating output paths, so that no existing file is lost."""

import itertools
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from concrete_torch.errors import InputError
from concrete_torch.tracking.manifest import is_run_directory, read_file_hashes, record_run_files
from concrete_torch.tracking.replacement import (
    STAGING_DIRECTORY,
    commit_run,
    discard_staged_run,
    get_output_directory,
    has_staged_run,
    recover_interrupted_swap,
)
from concrete_torch.tracking.run_layout import (
    CHECKPOINT_DIRECTORY,
    LOCK_FILE,
    METADATA_DIRECTORY,
    require_no_link,
)

DEFAULT_RUNS_DIRECTORY = Path("runs")


def create_run_directory(label: str) -> Path:
    """Create and return a new directory `runs/TIMESTAMP-label`, unique among concurrent runs."""
    _require_writable(DEFAULT_RUNS_DIRECTORY)
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
    for attempt in itertools.count(1):
        directory = DEFAULT_RUNS_DIRECTORY / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            directory.mkdir()  # atomic, so only one process succeeds
        except FileExistsError:
            continue
        break
    return directory


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, after recovering any interrupted replacement.

    The operating system releases the lock when the process exits, even if it is killed.

    Raises:
        InputError: If `directory` is locked by another process, or is not writable.
    """
    _require_writable(directory)
    for name in (LOCK_FILE, METADATA_DIRECTORY, STAGING_DIRECTORY):
        require_no_link(directory / name)
    lock = FileLock(directory / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is using '{directory}'. Wait for it to finish, or choose another out=."
        ) from None
    try:
        recover_interrupted_swap(directory)
        yield
    finally:
        lock.release()


@contextmanager
def claim_run_directory(
    out: str | None,
    label: str,
    outputs: Sequence[str],
    overwrite: bool,
    inputs: Sequence[Path] = (),
) -> Iterator[Path]:
    """Lock an output directory, and yield the directory to write to and pass to `commit_run`.

    If `out` holds a run, the yielded path is its staging directory, and the existing run is
    unchanged until the commit.

    Args:
        out: The output directory, or None to create one under `runs/`.
        label: The suffix of a created directory's name.
        outputs: The relative paths that the command may write.
        overwrite: Whether an existing run may be replaced.
        inputs: The command's input files, which must not be replaced.

    Yields:
        The output directory, or its staging directory.

    Raises:
        InputError: As `lock_directory` and `check_output_directory` do.
    """
    directory = create_run_directory(label) if out is None else Path(out).expanduser()
    with lock_directory(directory):
        replaces_run = check_output_directory(directory, outputs, overwrite, inputs)
        discard_staged_run(directory)
        yield directory / STAGING_DIRECTORY if replaces_run else directory


@contextmanager
def write_run_atomically(
    out: str | None, label: str, outputs: Sequence[str], overwrite: bool, inputs: Sequence[Path]
) -> Iterator[Path]:
    """Yield a staging directory whose files are committed together, or discarded on an error.

    This is for commands that cannot be resumed.

    Args:
        out: The output directory, or None to create one under `runs/`.
        label: The suffix of a created directory's name.
        outputs: The relative paths that the command may write.
        overwrite: Whether an existing run may be replaced.
        inputs: The command's input files, which must not be replaced.

    Yields:
        The directory to write to.

    Raises:
        InputError: As `claim_run_directory` does.
        WriteError: If a file of the existing run cannot be replaced.
    """
    with claim_run_directory(out, label, outputs, overwrite, inputs) as directory:
        staging_directory = get_output_directory(directory) / STAGING_DIRECTORY
        try:
            with record_run_files(staging_directory):
                yield staging_directory
            commit_run(staging_directory, "run the command again")
        finally:
            recover_interrupted_swap(staging_directory.parent)
            shutil.rmtree(staging_directory, ignore_errors=True)


def check_output_directory(
    directory: Path, outputs: Sequence[str], overwrite: bool, inputs: Sequence[Path]
) -> bool:
    """Check that a command may write to `directory`.

    Args:
        directory: The output directory. It is created if it does not exist.
        outputs: The relative paths that the command may write.
        overwrite: Whether an existing run may be replaced.
        inputs: The command's input files, which must not be replaced.

    Returns:
        Whether `directory` holds a run that the command would replace.

    Raises:
        InputError: If `directory` is not writable, holds a run and `overwrite` is false, or an
            output would replace an input or a file that no run wrote.
    """
    _require_writable(directory)
    if not is_run_directory(directory) and not has_staged_run(directory):
        if conflicts := [directory / name for name in outputs if (directory / name).exists()]:
            raise InputError(
                f"'{conflicts[0]}' was not written by a run, and an output has the same name. "
                "Choose another out=."
            )
        return False
    replaced_paths = {(directory / name).resolve() for name in read_file_hashes(directory)}
    for input_path in inputs:
        if input_path.resolve() in replaced_paths:
            raise InputError(f"The input '{input_path}' would be overwritten. Choose another out=.")
    if not overwrite:
        is_unfinished = (find_resume_directory(directory) / CHECKPOINT_DIRECTORY).exists()
        resume_hint = f"finish it with resume={directory}, " if is_unfinished else ""
        raise InputError(
            f"'{directory}' already holds a run: {resume_hint}choose another out=, or replace it "
            "with overwrite=true."
        )
    return True


def find_resume_directory(directory: Path) -> Path:
    """Return the staging directory of `directory` if a run is staged there, or else `directory`."""
    return directory / STAGING_DIRECTORY if has_staged_run(directory) else directory


def resolve_output_file(
    out: str, suffixes: Sequence[str], overwrite: bool, inputs: Sequence[Path]
) -> Path:
    """Validate the path of a command's single output file, and create its parent directory.

    Args:
        out: The path, as the user typed it.
        suffixes: The allowed suffixes, in lower case and with the dot.
        overwrite: Whether the file may already exist.
        inputs: The command's input files, which must not be replaced.

    Returns:
        `out`, with `~` expanded.

    Raises:
        InputError: If `out` is an input, has another suffix, is not writable, or exists and
            `overwrite` is false.
    """
    path = Path(out).expanduser()
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"out='{out}' is an input file. Choose another name.")
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"out must be a {' or '.join(suffixes)} file; got '{out}'.")
    if path.exists() and not overwrite:
        raise InputError(
            f"'{out}' already exists. Choose another out=, or replace it with overwrite=true."
        )
    _require_writable(path.parent)
    return path


def _require_writable(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # On Windows, `tempfile` retries about 2**31 times in a read-only directory.
        probe_path = directory / f".probe-{uuid.uuid4().hex[:12]}"
        probe_path.touch(exist_ok=False)
        probe_path.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to '{directory}': {error.strerror}.") from error
