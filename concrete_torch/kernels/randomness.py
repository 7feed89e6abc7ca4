"""Random numbers that do not use torch's global generator."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from concrete_torch.kernels.simd.launch import launch_kernel, supports_simd
from concrete_torch.kernels.simd.populations import RANDOM_BLOCK_SIZE, emit_uniform
from concrete_torch.runtime.seeds import derive_seed

_FRACTION_BITS = 24
_WORD_MASK = 2**32 - 1
# The cost of generating one random number, in multiply-adds.
_HASH_COST = 10


class RandomSource:
    """A seeded stream of random tensors.

    Args:
        seed: Determines the stream.
        device: The tensors' device.
        dtype: The tensors' float type.
    """

    def __init__(self, seed: int, device: torch.device, dtype: torch.dtype) -> None:
        self.seed, self.device, self.dtype = seed, device, dtype
        self._call_count = 0

    @cached_property
    def generator(self) -> torch.Generator:
        generator = torch.Generator(self.device if self.device.type == "cuda" else "cpu")
        return generator.manual_seed(self.seed)

    def uniform(self, *shape: int) -> Tensor:
        """Draw from the uniform distribution on [0, 1), in steps of 2^-24.

        On the CPU, element i is a keyed hash of i, so the result is the same on any number of
        threads.

        Args:
            *shape: The tensor's shape.

        Returns:
            The draws.
        """
        if self.device.type != "cpu":
            bits = torch.empty(shape, dtype=self.dtype, device=self.device)
            bits.random_(2**_FRACTION_BITS, generator=self.generator)
            return bits.mul_(2.0**-_FRACTION_BITS)
        self._call_count += 1
        keys = [derive_seed(self.seed, self._call_count, index) for index in range(2)]
        output, count = torch.empty(shape, dtype=self.dtype, device=self.device), math.prod(shape)
        if not supports_simd(output):
            bits = _hash_counters(torch.arange(count, device=self.device), *keys)
            return output.copy_(bits.view(shape)).mul_(2.0**-_FRACTION_BITS)
        launch_kernel(
            emit_uniform,
            (_hash_counters, _FRACTION_BITS),
            (output, count, *keys),
            item_count=math.ceil(count / RANDOM_BLOCK_SIZE),
            item_cost=RANDOM_BLOCK_SIZE * _HASH_COST,
        )
        return output

    def exponential(self, *shape: int) -> Tensor:
        """Draw from the exponential distribution with mean 1.

        Args:
            *shape: The tensor's shape.

        Returns:
            The draws.
        """
        return self.uniform(*shape).neg_().log1p_().neg_()

    def normal(self, *shape: int) -> Tensor:
        """Draw from the standard normal distribution.

        Args:
            *shape: The tensor's shape.

        Returns:
            The draws.
        """
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=self.dtype)

    def integers(self, count: int, *shape: int) -> Tensor:
        """Draw integers uniformly from 0 to `count` - 1.

        Args:
            count: The exclusive upper bound.
            *shape: The tensor's shape.

        Returns:
            The draws, as int64.
        """
        return self.uniform(*shape).mul_(count).long()


def _hash_counters(counters: Any, first_key: Any, second_key: Any) -> Any:
    """Two keyed rounds of a 32-bit xorshift-multiply mixer, on int64 tensors or i32 vectors."""
    state = counters
    for key in (first_key, second_key):
        state = (state + key) & _WORD_MASK
        state = (state ^ state >> 16) * 0x21F0AAAD & _WORD_MASK
        state = (state ^ state >> 15) * 0x735A2D97 & _WORD_MASK
        state = state ^ state >> 15
    return state >> (32 - _FRACTION_BITS)
