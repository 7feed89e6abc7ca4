"""The cache of results that several models share, and the checkpoints of an interrupted fit."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.schema import Schema
from concrete_torch.runtime.storage import write_bytes


@dataclass(frozen=True)
class FitCache:
    """Entries are keyed by a hash of the training data, so one cache can serve any set of rows.

    Attributes:
        checkpoint_directory: Where checkpoints are written, or None to write none.
    """

    checkpoint_directory: Path | None = None
    _data_key: str = ""
    _entries: dict[Hashable, Any] = field(default_factory=dict)

    def bind_data(self, *data: Floats | Integers | Schema | int) -> Self:
        """Create the view of this cache for one training set.

        Args:
            *data: Everything that identifies the training set: its arrays, schema and seed.

        Returns:
            A cache with the same storage, whose keys include the hash of `data`.
        """
        digest = hashlib.sha256()
        for item in data:
            if isinstance(item, np.ndarray):
                digest.update(np.ascontiguousarray(item).data)
            else:
                digest.update(repr(item).encode())
        return replace(self, _data_key=digest.hexdigest()[:16])

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Get an in-memory entry, computing it on first use.

        Args:
            key: What identifies the entry, apart from the training data.
            compute: The function that computes it.

        Returns:
            The cached result of `compute`.
        """
        if (self._data_key, key) not in self._entries:
            self._entries[self._data_key, key] = compute()
        value: Value = self._entries[self._data_key, key]
        return value

    def load_checkpoint(self, name: str) -> dict[str, Tensor] | None:
        """Read a checkpoint.

        Args:
            name: The name that it was saved under.

        Returns:
            Its tensors on the CPU, or None if it does not exist.
        """
        path = self._get_checkpoint_path(name)
        return safetensors.torch.load(path.read_bytes()) if path and path.exists() else None

    def save_checkpoint(self, name: str, tensors: dict[str, Tensor]) -> None:
        """Write a checkpoint atomically, unless `checkpoint_directory` is None.

        Args:
            name: A name that is valid in a file name.
            tensors: The tensors, on any device.
        """
        if path := self._get_checkpoint_path(name):
            # safetensors rejects tensors that share storage or are not contiguous.
            copies = {
                key: tensor.cpu().clone(memory_format=torch.contiguous_format)
                for key, tensor in tensors.items()
            }
            write_bytes(path, safetensors.torch.save(copies))

    def _get_checkpoint_path(self, name: str) -> Path | None:
        directory = self.checkpoint_directory
        return directory and directory / f"{self._data_key}-{name}.safetensors"
