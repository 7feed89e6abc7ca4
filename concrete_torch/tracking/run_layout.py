"""File names in a run directory, and checks that a relative path stays inside it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from concrete_torch.errors import InputError

METADATA_DIRECTORY = ".hydra"
CONFIG_FILE = ".hydra/config.yaml"
DIGEST_FILE = ".hydra/data.sha256"
MANIFEST_FILE = ".hydra/files.json"
JOURNAL_FILE = ".hydra/files.jsonl"
SWEEP_ID_FILE = ".hydra/sweep_id"
LOCK_FILE = ".lock"
CHECKPOINT_DIRECTORY = "checkpoints"
MODELS_DIRECTORY = "models"
TENSORBOARD_DIRECTORY = "tensorboard"
EVENT_FILE_PATTERN = "events.out.tfevents.*"
METRICS_FILE = "metrics.json"
COMPARISON_FILE = "comparison.csv"
PREDICTIONS_FILE = "predictions.csv"
ARCHITECTURES_FILE = "architectures.csv"
SCHEMA_FILE = "schema.csv"
FORMULA_FILES = ("formula.txt", "formula.tex")
REPORT_OUTPUTS = ("report.html", "figures", "tables")
# The top-level entries that `train` or `compare` may write.
RUN_OUTPUTS = (
    METRICS_FILE,
    COMPARISON_FILE,
    PREDICTIONS_FILE,
    ARCHITECTURES_FILE,
    "model.safetensors",
    MODELS_DIRECTORY,
    *FORMULA_FILES,
    *REPORT_OUTPUTS,
    TENSORBOARD_DIRECTORY,
    CHECKPOINT_DIRECTORY,
    DIGEST_FILE,
    CONFIG_FILE,
)

# Windows parses "\" as a separator and ":" as a drive or a stream, and strips trailing dots and
# spaces. The rule for the last character also rejects "." and "..".
_PATH_COMPONENT = re.compile(r"[^\\:\x00]*[^\\:\x00. ]")


def is_run_finished(directory: Path) -> bool:
    """Return whether `directory` has the file that `train` or `compare` writes last."""
    return any((directory / name).exists() for name in (METRICS_FILE, COMPARISON_FILE))


def is_link(path: Path) -> bool:
    """Return whether `path` is a symbolic link or a Windows junction."""
    return path.is_symlink() or path.is_junction()


def require_no_link(path: Path) -> None:
    """Raise `InputError` if `path` is a symbolic link or a Windows junction."""
    if is_link(path):
        raise InputError(
            f"'{path}' is a symbolic link, and nothing is written outside '{path.parent}'. Remove "
            "the link, or choose another out=."
        )


def is_contained(directory: Path, name: str, may_be_link: bool = False) -> bool:
    """Return whether `directory / name` is inside `directory` on every platform, through no link.

    Args:
        directory: The root of the check.
        name: A relative POSIX path, possibly read from an untrusted manifest.
        may_be_link: Allow the last component to be a link, for a caller that does not follow it.
    """
    components = name.split("/")
    depths = range(1, len(components) + (not may_be_link))
    return all(map(_PATH_COMPONENT.fullmatch, components)) and not any(
        is_link(directory.joinpath(*components[:depth])) for depth in depths
    )


def find_conflict(directory: Path, name: str) -> str | None:
    """Return the entry that writing `name` would replace, or a parent that is a file or a link."""
    for parent in reversed(Path(name).parents[:-1]):
        if is_link(directory / parent) or (directory / parent).is_file():
            return parent.as_posix()
    return name if os.path.lexists(directory / name) else None


def remove_empty_parents(directory: Path, names: Iterable[str]) -> None:
    """Remove the empty subdirectories of `directory` that are parents of any of `names`."""
    parents = {parent.as_posix() for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        if is_contained(directory, parent):
            with suppress(OSError):
                (directory / parent).rmdir()
