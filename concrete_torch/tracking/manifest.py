"""Which of a run directory's files the run wrote, and whether they are unmodified.

An unfinished run has a journal. Finishing compacts that into the manifest, which maps each file's
relative path to its SHA-256 hash.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from concrete_torch.runtime.storage import observe_writes, write_json
from concrete_torch.tracking.journal import FileHashes, Journal, hash_file, is_unmodified
from concrete_torch.tracking.legacy_runs import has_run_config, infer_file_names, may_be_modified
from concrete_torch.tracking.run_layout import (
    CONFIG_FILE,
    JOURNAL_FILE,
    MANIFEST_FILE,
    is_contained,
    remove_empty_parents,
)

_RECORD_FILES = (JOURNAL_FILE, MANIFEST_FILE)


def is_run_directory(directory: Path) -> bool:
    """Return whether a command of any release has written a run to `directory`."""
    return any((directory / name).is_file() for name in _RECORD_FILES) or has_run_config(directory)


def read_file_hashes(directory: Path) -> FileHashes:
    """Return the hashes of the run's existing files. An unverifiable file has none."""

    def is_existing_file(name: object) -> bool:
        return (
            isinstance(name, str) and is_contained(directory, name) and (directory / name).is_file()
        )

    journal = Journal(directory, JOURNAL_FILE)
    if journal.path.is_file():
        return {
            name: hashes for name, hashes in journal.read_hashes().items() if is_existing_file(name)
        }
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
    except FileNotFoundError:
        manifest = infer_file_names(directory)
    except ValueError:
        return {}
    if isinstance(manifest, dict):
        return {name: [digest] for name, digest in manifest.items() if is_existing_file(name)}
    # Format 2 lists names without hashes, and may omit the config file.
    return {
        name: [] if may_be_modified(directory, name) else [hash_file(directory / name)]
        for name in ([*manifest, CONFIG_FILE] if isinstance(manifest, list) else [])
        if is_existing_file(name) and name not in _RECORD_FILES
    }


def list_unmodified_files(directory: Path) -> list[str]:
    """Return the relative paths that may be removed, with the journal and manifest last."""
    hashes = read_file_hashes(directory)
    names = [name for name in hashes if is_unmodified(directory, name, hashes)]
    return names + [name for name in _RECORD_FILES if (directory / name).is_file()]


@contextmanager
def record_run_files(directory: Path) -> Iterator[None]:
    """Record each atomic write under `directory`, and preserve the user's files."""
    journal = Journal(directory, JOURNAL_FILE)
    if not journal.path.is_file() and (hashes := read_file_hashes(directory)):
        journal.append({name: digest for name in hashes for digest in hashes[name]})
    with observe_writes(journal):
        yield


def write_manifest(directory: Path) -> None:
    """Replace the journal with the manifest."""
    digests = {}
    for name, hashes in sorted((all_hashes := read_file_hashes(directory)).items()):
        if is_unmodified(directory, name, all_hashes):
            digests[name] = hash_file(directory / name)
        elif hashes:
            digests[name] = min(hashes)  # any recorded hash shows that it is modified
    write_json(directory / MANIFEST_FILE, digests)
    (directory / JOURNAL_FILE).unlink(missing_ok=True)


def remove_run_files(directory: Path, prefix: str = "") -> None:
    """Remove the unmodified files whose relative paths start with `prefix`."""
    names = [name for name in list_unmodified_files(directory) if name.startswith(prefix)]
    for name in names:
        (directory / name).unlink()
    remove_empty_parents(directory, [*names, f"{prefix}*"])
