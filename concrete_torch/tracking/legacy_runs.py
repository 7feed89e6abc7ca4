"""The files of a run directory of format 1 or 2, which has no recorded hashes."""

import math
import re
from pathlib import Path

from concrete_torch.tracking.run_layout import (
    CHECKPOINT_DIRECTORY,
    CONFIG_FILE,
    DIGEST_FILE,
    EVENT_FILE_PATTERN,
    FORMULA_FILES,
    MANIFEST_FILE,
    METADATA_DIRECTORY,
    MODELS_DIRECTORY,
    TENSORBOARD_DIRECTORY,
)

_BATCH_SHEET = "batch_sheet.xlsx"
# A finished run wrote one of these last.
_FINAL_OUTPUTS = ("metrics.json", "comparison.csv", "mixes.csv")
_TIMESTAMP_RESOLUTION_SECONDS = 2.0  # FAT's
# The caption that names a figure's or a table's files in a report, such as "tables/pawn.csv, .tex".
_REPORT_FILE_CAPTION = re.compile(r'class="file">((?:figures|tables)/[^<>/.]+)((?:\.\w+, )+\.\w+)<')


def has_run_config(directory: Path) -> bool:
    """Return whether the config file is ours, since other Hydra programs use the same name."""
    return all(_read_setting(directory, key) for key in ("overwrite", "device"))


def may_be_modified(directory: Path, name: str) -> bool:
    """Return whether `name` is a batch sheet, or an editable file that is newer than its run."""
    if name == _BATCH_SHEET:
        return True
    if name.startswith((f"{METADATA_DIRECTORY}/", f"{TENSORBOARD_DIRECTORY}/")):
        return False
    if name.endswith(".safetensors"):
        return False
    modified_time = (directory / name).stat().st_mtime
    return modified_time > _find_finish_time(directory) + _TIMESTAMP_RESOLUTION_SECONDS


def _find_finish_time(directory: Path) -> float:
    """Return the oldest modification time of the run's last files, since any may be edited."""
    if (directory / MANIFEST_FILE).is_file():
        return (directory / MANIFEST_FILE).stat().st_mtime
    if not any((directory / name).is_file() for name in _FINAL_OUTPUTS):
        return -math.inf
    previous = "report.html" if (directory / "report.html").is_file() else "predictions.csv"
    paths = [directory / name for name in (*_FINAL_OUTPUTS, previous)]
    return min(path.stat().st_mtime for path in paths if path.is_file())


def infer_file_names(directory: Path) -> list[str]:
    """Infer the files of a format 1 or unfinished format 2 run from its config and report."""
    if not has_run_config(directory):
        return []
    patterns = [
        f"{TENSORBOARD_DIRECTORY}/{EVENT_FILE_PATTERN}",
        f"{CHECKPOINT_DIRECTORY}/*/*.safetensors",
    ]
    if _read_setting(directory, "strength"):
        names = ["mixes.csv", _BATCH_SHEET]
    elif _read_setting(directory, "experiment"):
        names = ["comparison.csv", "predictions.csv"]
        # Release 0.1.0 had no `explain`, and saved no models.
        if _read_setting(directory, "explain"):
            keys = re.findall(r"^- ([\w.]+)$", _read_setting(directory, "models"), re.MULTILINE)
            names += [
                "model.safetensors",
                *(f"{MODELS_DIRECTORY}/{key}/model.safetensors" for key in keys),
            ]
            names += [
                f"{MODELS_DIRECTORY}/{k}/{n}" for k in keys if "formula" in k for n in FORMULA_FILES
            ]
            patterns.append(f"{TENSORBOARD_DIRECTORY}/*/{EVENT_FILE_PATTERN}")
    else:
        search = _read_setting(directory, "search")
        names = ["metrics.json", "predictions.csv", "model.safetensors"]
        if "name: architecture" in search:
            names.append("architectures.csv")
        if "name: formula" in search:
            names += FORMULA_FILES
    report = directory / "report.html"
    if report.is_file() and "false" not in _read_setting(directory, "report"):
        matches = _REPORT_FILE_CAPTION.findall(report.read_text("utf-8", errors="replace"))
        names += [
            report.name,
            *(stem + suffix for stem, suffixes in matches for suffix in suffixes.split(", ")),
        ]
    paths = (path for pattern in patterns for path in sorted(directory.glob(pattern)))
    relative_paths = (path.relative_to(directory).as_posix() for path in paths)
    return [*names, *relative_paths, DIGEST_FILE, CONFIG_FILE]


def _read_setting(directory: Path, key: str) -> str:
    """Return the lines of a top-level key in the config file, or "" if there is none."""
    path = directory / CONFIG_FILE
    text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    match = re.search(rf"^{key}:.*(?:\n[ -].*)*", text, re.MULTILINE)
    return match[0] if match else ""
