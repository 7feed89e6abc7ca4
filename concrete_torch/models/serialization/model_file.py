"""The model file: safetensors, with the rest of the description as JSON in its metadata.

Reading a model file runs no code.
"""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from concrete_torch import __version__
from concrete_torch.errors import InputError
from concrete_torch.models.ensemble.state import ModelState
from concrete_torch.models.serialization.description import (
    FORMAT_VERSION,
    describe_model,
    restore_model,
)
from concrete_torch.models.serialization.format1 import upgrade_format1
from concrete_torch.runtime.storage import write_bytes

FORMAT = "concrete_torch"
MODEL_FILE = "model.safetensors"
# The only tensor whose size is unbounded in the number of training rows.
_COMPRESSED_TENSOR_NAME = "domain.means"


def write_model(model: ModelState, path: Path | str) -> None:
    """Write a model file atomically, in the current format.

    Args:
        model: The fitted model.
        path: The file to write.
    """
    tensors: dict[str, Tensor] = {}

    def extract_tensors(value: Any, *keys: str | int) -> Any:
        """Move each tensor in `value` to `tensors`, and replace it with a reference."""
        if isinstance(value, dict):
            return {key: extract_tensors(item, *keys, key) for key, item in value.items()}
        if isinstance(value, list):
            return [extract_tensors(item, *keys, index) for index, item in enumerate(value)]
        if not isinstance(value, Tensor):
            return value
        if (name := ".".join(map(str, keys))) == _COMPRESSED_TENSOR_NAME:
            tensors[name] = _compress_matrix(value)
            return {"$tensor": name, "columns": value.shape[1]}
        tensors[name] = value.cpu().clone(memory_format=torch.contiguous_format)
        return {"$tensor": name}

    description_json = json.dumps(extract_tensors(describe_model(model)), default=str)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "model": description_json,
        "sha256": _compute_checksum(description_json, tensors),
    }
    write_bytes(Path(path), safetensors.torch.save(tensors, metadata))


def read_model(path: Path | str) -> ModelState:
    """Read a model file in the current format or an earlier one.

    Args:
        path: A model file, or a run directory that contains one.

    Returns:
        The model's parameters, on the CPU.

    Raises:
        InputError: If the file is missing, damaged, not a model file or in a newer format.
    """
    path = Path(path).expanduser()
    file_path = path / MODEL_FILE if path.is_dir() else path
    if not file_path.is_file():
        hint = f" If its run was interrupted, finish it with resume={path}."
        raise InputError(f"There is no model at '{path}'.{hint if path.is_dir() else ''}")

    def resolve_reference(entry: dict[str, Any]) -> dict[str, Any] | Tensor:
        if "$tensor" not in entry:
            return entry
        tensor: Tensor = tensors[entry["$tensor"]]
        return _decompress_matrix(tensor, entry["columns"]) if "columns" in entry else tensor

    try:
        with safetensors.safe_open(file_path, "pt") as file:
            metadata = file.metadata() or {}
            _require_supported_format(metadata, file_path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] != _compute_checksum(metadata["model"], tensors):
            raise InputError(f"'{file_path}' is damaged: its content does not match its checksum.")
        description = json.loads(metadata["model"], object_hook=resolve_reference)
        if (version := int(metadata["format_version"])) == 1:
            description = upgrade_format1(description, tensors)
        if version <= 2:
            description["level_history"] = None
        return restore_model(description)
    except InputError:
        raise
    except (safetensors.SafetensorError, zlib.error, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"'{file_path}' is truncated, damaged or not a model file ({error})."
        ) from error


def _require_supported_format(metadata: dict[str, str], path: Path) -> None:
    if metadata.get("format") != FORMAT:
        raise InputError(f"'{path}' is not a concrete_torch model.")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"'{path}' is in format {version}, newer than format {FORMAT_VERSION}, which this "
            "release reads. Upgrade concrete_torch."
        )


def _compute_checksum(description_json: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(description_json.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _compress_matrix(matrix: Tensor) -> Tensor:
    """Compress as float32 in column-major order, in which repeated values are adjacent."""
    compressed = zlib.compress(matrix.numpy().astype("<f4", copy=False).tobytes("F"))
    return torch.frombuffer(bytearray(compressed), dtype=torch.uint8)


def _decompress_matrix(compressed: Tensor, column_count: int) -> Tensor:
    values = np.frombuffer(zlib.decompress(compressed.numpy().tobytes()), "<f4")
    return torch.tensor(values.reshape(column_count, -1).T)
