"""Atomic file writes: a reader sees either the old content or the complete new content."""

import errno
import itertools
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol


class WriteError(OSError):
    """A file could not be written. The message has its path and, where known, a remedy."""

    @classmethod
    def from_os_error(cls, path: Path, cause: OSError) -> "WriteError":
        """Wrap an error of the operating system.

        Args:
            path: The file that was being written.
            cause: The original error.

        Returns:
            The exception to raise.
        """
        remedy = ""
        if cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = " Free some space, and try again."
        elif isinstance(cause, PermissionError) and path.exists():
            remedy = " If it is open in Excel or another program, close it and try again."
        return cls(f"Cannot write '{path}': {cause.strerror or cause}.{remedy}")


class WriteObserver(Protocol):
    """Receives a notification before and after each atomic write."""

    def prepare_write(self, path: Path) -> None:
        """Called before anything is created for `path`."""

    def record_write(self, path: Path, content_path: Path) -> None:
        """Called once `content_path` is complete, before it is renamed to `path`."""


# Process-wide, so that threads and forked workers share it.
_observers: list[WriteObserver] = []


@contextmanager
def observe_writes(observer: WriteObserver) -> Iterator[None]:
    """Notify an observer of every atomic write in a `with` block.

    Args:
        observer: The observer. It also receives the writes of other threads.

    Yields:
        Nothing.
    """
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file atomically, through a temporary file in the same directory.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        The temporary path. It replaces `path` if the block raises no exception.

    Raises:
        WriteError: The file cannot be written.
    """
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        for observer in _observers:
            observer.prepare_write(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as stream:
            os.fsync(stream.fileno())
        for observer in _observers:
            observer.record_write(path, partial)
        partial.replace(path)
    except OSError as error:
        raise WriteError.from_os_error(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def find_unused_path(path: Path, tag: str) -> Path:
    """Find a similar file name that does not exist.

    Args:
        path: The original path, such as `summary.csv`.
        tag: The text to append to its stem, such as "new".

    Returns:
        `summary-new.csv`, or `summary-new-2.csv` if that exists, and so on.
    """
    tags = (tag if count == 1 else f"{tag}-{count}" for count in itertools.count(1))
    names = (path.with_stem(f"{path.stem}-{tag}") for tag in tags)
    return next(name for name in names if not os.path.lexists(name))


def write_bytes(path: Path, content: bytes) -> None:
    """Write a binary file atomically.

    Args:
        path: The destination. Missing parent directories are created.
        content: The bytes.

    Raises:
        WriteError: The file cannot be written.
    """
    with write_atomically(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically.

    Args:
        path: The destination. Missing parent directories are created.
        text: The content. Line endings are not translated.

    Raises:
        WriteError: The file cannot be written.
    """
    write_bytes(path, text.encode())


def write_json(path: Path, content: object) -> None:
    """Write an indented JSON file atomically.

    Args:
        path: The destination. Missing parent directories are created.
        content: A JSON-serialisable value. NaN and infinity are written as null.

    Raises:
        WriteError: The file cannot be written.
    """
    write_text(path, json.dumps(_replace_nan(content), indent=2, ensure_ascii=False) + "\n")


def _replace_nan(content: object) -> object:
    if isinstance(content, dict):
        return {key: _replace_nan(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_replace_nan(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
