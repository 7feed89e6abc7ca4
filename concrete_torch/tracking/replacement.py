"""Replacing an existing run with a finished one, as a transaction.

The new run is written to a staging directory inside the output directory. The swap moves the old
files to a backup directory and then the new files into the output directory, with the config file
last. That last move is the commit point: before it, nothing is deleted, and this or a later
process can roll back every move.
"""

import json
import os
import shutil
from pathlib import Path

from concrete_torch.runtime.storage import WriteError, find_unused_path, write_json
from concrete_torch.tracking.journal import PRESERVED_FILE_TAG, log_preserved_file
from concrete_torch.tracking.manifest import list_unmodified_files, remove_run_files, write_manifest
from concrete_torch.tracking.run_layout import (
    CHECKPOINT_DIRECTORY,
    CONFIG_FILE,
    MANIFEST_FILE,
    find_conflict,
    is_contained,
    is_link,
    remove_empty_parents,
)

STAGING_DIRECTORY = ".replacement"
# Both are inside the staging directory.
_BACKUP_DIRECTORY = ".old"
_SWAP_PLAN_FILE = ".plan.json"


def get_output_directory(directory: Path) -> Path:
    """Return the parent of `directory` if it is a staging directory, or else `directory`."""
    return directory.parent if directory.name == STAGING_DIRECTORY else directory


def has_staged_run(output_directory: Path) -> bool:
    """Return whether a running or interrupted run is to replace the one in `output_directory`."""
    return (output_directory / STAGING_DIRECTORY / CONFIG_FILE).is_file()


def commit_run(directory: Path, retry_hint: str) -> Path:
    """Remove a finished run's checkpoints, write its manifest, and swap it in if it is staged.

    Args:
        directory: The directory that the run wrote to.
        retry_hint: The end of the error message, which tells the user how to retry.

    Returns:
        The output directory, which now holds the run.

    Raises:
        WriteError: If a file cannot be moved. The existing run is then unchanged.
    """
    output_directory = get_output_directory(directory)
    remove_run_files(directory, f"{CHECKPOINT_DIRECTORY}/")
    write_manifest(directory)
    if directory != output_directory:
        final_names = [MANIFEST_FILE, CONFIG_FILE]
        other_names = [name for name in _list_files(directory) if name not in final_names]
        _swap_files(output_directory, [*other_names, *final_names], retry_hint)
    return output_directory


def discard_staged_run(output_directory: Path) -> None:
    """Remove an abandoned staging directory, or rename it if it holds a file of the user's."""
    staging_directory = output_directory / STAGING_DIRECTORY
    if not staging_directory.exists():
        return
    remove_run_files(staging_directory)
    if _list_files(staging_directory):
        visible_path = output_directory / STAGING_DIRECTORY.lstrip(".")
        preserved_path = find_unused_path(visible_path, PRESERVED_FILE_TAG)
        log_preserved_file(staging_directory, staging_directory.rename(preserved_path))
    else:
        shutil.rmtree(staging_directory)


def recover_interrupted_swap(output_directory: Path) -> None:
    """Roll back a swap that stopped before its commit point, or clean up after a committed one."""
    staging_directory = output_directory / STAGING_DIRECTORY
    plan_path = staging_directory / _SWAP_PLAN_FILE
    if not plan_path.exists():
        return
    if not has_staged_run(output_directory):
        shutil.rmtree(staging_directory, ignore_errors=True)
        return
    plan = json.loads(plan_path.read_bytes())
    for name in plan["new"]:
        is_moved = is_contained(staging_directory, name) and not (staging_directory / name).exists()
        if is_moved and is_contained(output_directory, name) and (output_directory / name).exists():
            _move_file(output_directory / name, staging_directory / name)
    remove_empty_parents(output_directory, plan["new"])
    for name, preserved_name in plan["kept"].items():
        if (
            is_contained(output_directory, name)
            and is_contained(output_directory, preserved_name, may_be_link=True)
            and os.path.lexists(output_directory / preserved_name)
        ):
            _move_file(output_directory / preserved_name, output_directory / name)
    backup_directory = staging_directory / _BACKUP_DIRECTORY
    for path in [] if is_link(backup_directory) else sorted(backup_directory.rglob("*")):
        name = path.relative_to(backup_directory).as_posix()
        if path.is_file() and is_contained(output_directory, name):
            _move_file(path, output_directory / name)
    plan_path.unlink()


def _list_files(directory: Path) -> list[str]:
    """Return relative paths, without hidden files such as partial writes and the swap plan."""
    return [
        path.relative_to(directory).as_posix()
        for path in sorted(directory.rglob("[!.]*"))
        if path.is_file() or is_link(path)
    ]


def _swap_files(output_directory: Path, new_names: list[str], retry_hint: str) -> None:
    staging_directory = output_directory / STAGING_DIRECTORY
    old_names = list_unmodified_files(output_directory)
    # A file, directory or link of the user's may have a name that the new run needs.
    preserved_names = {
        name: find_unused_path(output_directory / name, PRESERVED_FILE_TAG)
        .relative_to(output_directory)
        .as_posix()
        for new_name in new_names
        if (name := find_conflict(output_directory, new_name)) and name not in old_names
    }
    write_json(staging_directory / _SWAP_PLAN_FILE, {"new": new_names, "kept": preserved_names})
    backup_directory = staging_directory / _BACKUP_DIRECTORY
    preserving_moves = [
        (output_directory / name, output_directory / preserved_name)
        for name, preserved_name in preserved_names.items()
    ]
    moves = [
        *((output_directory / name, backup_directory / name) for name in old_names),
        *preserving_moves,
        *((staging_directory / name, output_directory / name) for name in new_names),
    ]
    try:
        for source, target in moves:
            try:
                _move_file(source, target)
            except OSError as error:
                output_path = target if source.is_relative_to(staging_directory) else source
                raise WriteError(
                    f"Cannot replace '{output_path}' ({error.strerror or error}), so the earlier "
                    "results are unchanged. If it is open in Excel or another program, close it "
                    f"and {retry_hint}"
                ) from error
    finally:
        recover_interrupted_swap(output_directory)
    remove_empty_parents(output_directory, old_names)
    for path, preserved_path in preserving_moves:
        log_preserved_file(path, preserved_path)


def _move_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
