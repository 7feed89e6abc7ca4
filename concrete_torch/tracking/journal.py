"""An append-only record of the files that a command writes, with their SHA-256 hashes.

A file may be replaced only while its content has a recorded hash. Any other file belongs to the
user, and is renamed instead. Each record is appended before its file appears, so a killed process
leaves no file unrecorded.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from concrete_torch.runtime.storage import find_unused_path
from concrete_torch.tracking.run_layout import (
    find_conflict,
    is_contained,
    remove_empty_parents,
    require_no_link,
)

# Recorded instead of a hash while a library is still appending to a file. It matches any content.
STREAMING = "streaming"
# The journal of outputs outside a run directory, in the same directory as they are.
OUTPUT_JOURNAL_FILE = ".concrete_torch.jsonl"
# A preserved file is renamed with this tag, as in `batch_sheet-kept.xlsx`.
PRESERVED_FILE_TAG = "kept"

# For each relative POSIX path, the hashes of the versions that were written there.
FileHashes = Mapping[str, Collection[str]]


def hash_file(path: Path) -> str:
    """Return the SHA-256 hash of a file, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_unmodified(directory: Path, name: str, hashes: FileHashes) -> bool:
    """Return whether `name` is a readable file inside `directory` whose content is in `hashes`."""
    if not (hashes.get(name) and is_contained(directory, name)):
        return False
    try:
        return (directory / name).is_file() and (
            STREAMING in hashes[name] or hash_file(directory / name) in hashes[name]
        )
    except OSError:
        return False


def log_preserved_file(path: Path, preserved_path: Path) -> None:
    """Tell the user that `path` was renamed to `preserved_path` instead of being replaced."""
    print(f"'{path}' is not an unmodified output, so it is kept as '{preserved_path}'.")


@dataclass(frozen=True)
class Journal:
    """The `WriteObserver` for the files under `directory`. Forked workers can share one.

    Attributes:
        directory: The root of the recorded paths.
        file_name: The journal's path, relative to `directory`.
    """

    directory: Path
    file_name: str

    @property
    def path(self) -> Path:
        """The journal file, which must not be a link."""
        path = self.directory / self.file_name
        require_no_link(path)
        return path

    def read_hashes(self) -> dict[str, set[str]]:
        """Return the hash of every version written, by relative path."""
        hashes: dict[str, set[str]] = {}
        for line in self.path.read_bytes().split(b"\n") if self.path.is_file() else ():
            # A killed process may leave a truncated line.
            with suppress(ValueError, TypeError):
                name, digest = json.loads(line)
                versions = hashes.setdefault(str(name), set())
                versions.discard(STREAMING)
                versions.add(digest)
        return hashes

    def append(self, digests: Mapping[str, str]) -> None:
        """Record hashes by relative path, in one write so that processes do not interleave."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as stream:
            stream.write("".join(f"\n{json.dumps(item)}" for item in digests.items()).encode())

    def prepare_write(self, path: Path) -> None:
        """Rename any entry of the user's that conflicts with a write to `path`."""
        if not path.is_relative_to(self.directory):
            return
        name = path.relative_to(self.directory).as_posix()
        conflict = find_conflict(self.directory, name)
        if conflict is None or (
            conflict == name and is_unmodified(self.directory, name, self.read_hashes())
        ):
            return
        source = self.directory / conflict
        with suppress(FileNotFoundError):  # another worker renamed it first
            log_preserved_file(source, source.rename(find_unused_path(source, PRESERVED_FILE_TAG)))

    def record_write(self, path: Path, content_path: Path) -> None:
        """Record the hash of `content_path`, which is about to be renamed to `path`."""
        if path.is_relative_to(self.directory):
            self.append({path.relative_to(self.directory).as_posix(): hash_file(content_path)})

    def remove_unmodified_files(self, entries: Collection[str]) -> None:
        """Remove the unmodified files that are, or are inside, one of the top-level `entries`."""
        hashes = self.read_hashes()
        names = [name for name in hashes if name.partition("/")[0] in entries]
        for name in names:
            if is_unmodified(self.directory, name, hashes):
                (self.directory / name).unlink()
        remove_empty_parents(self.directory, names)


class SiblingJournals:
    """The `WriteObserver` for standalone outputs: each is recorded in its parent directory."""

    def prepare_write(self, path: Path) -> None:
        """Rename any entry of the user's that conflicts with a write to `path`."""
        Journal(path.parent, OUTPUT_JOURNAL_FILE).prepare_write(path)

    def record_write(self, path: Path, content_path: Path) -> None:
        """Record the hash of `content_path`, which is about to be renamed to `path`."""
        # In a shared directory, another user may own the journal. An unrecorded file is preserved.
        with suppress(PermissionError):
            Journal(path.parent, OUTPUT_JOURNAL_FILE).record_write(path, content_path)
