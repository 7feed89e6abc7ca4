"""The position of each weight in a network's flat vector.

Layers are consecutive. A layer is a row-major [units, fan_in + 1] matrix, with the bias last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

Architecture = tuple[int, ...]


class LayerSpan[Size](NamedTuple):
    """One layer's sizes and offsets. `Size` is `int`, or a kernel's run-time integer."""

    fan_in: Size
    unit_count: Size
    weight_offset: Size
    input_offset: Size  # in the concatenation of all layers' inputs, each followed by a 1
    unit_offset: Size  # in the concatenation of all layers' units


@dataclass(frozen=True)
class Layout:
    """The weight layout of a multilayer perceptron with one linear output.

    Attributes:
        input_count: The number of inputs.
        hidden: The widths of the hidden layers.
    """

    input_count: int
    hidden: Architecture

    @classmethod
    def from_architectures(
        cls, input_count: int, architectures: Sequence[Architecture]
    ) -> "Layout":
        """Find the smallest layout to which several architectures can be padded.

        Args:
            input_count: The number of inputs.
            architectures: Hidden widths, all of one depth.

        Returns:
            The layout with each layer's maximum width.
        """
        return cls(input_count, tuple(max(widths) for widths in zip(*architectures, strict=True)))

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (units, fan_in + 1), including the output layer's."""
        widths = (self.input_count, *self.hidden, 1)
        return [(unit_count, fan_in + 1) for fan_in, unit_count in pairwise(widths)]

    @cached_property
    def layer_sizes(self) -> list[int]:
        return [unit_count * column_count for unit_count, column_count in self.shapes]

    @cached_property
    def size(self) -> int:
        """The number of weights, including biases."""
        return sum(self.layer_sizes)

    @cached_property
    def activation_count(self) -> int:
        """The length of the concatenation that `LayerSpan.input_offset` indexes."""
        return sum(column_count for _, column_count in self.shapes)

    @cached_property
    def unit_count(self) -> int:
        """The number of units, including the output."""
        return sum(self.hidden) + 1

    @cached_property
    def spans(self) -> tuple[LayerSpan[int], ...]:
        spans, weight_offset, input_offset, unit_offset = [], 0, 0, 0
        for units, columns in self.shapes:
            spans.append(LayerSpan(columns - 1, units, weight_offset, input_offset, unit_offset))
            weight_offset += units * columns
            input_offset += columns
            unit_offset += units
        return tuple(spans)

    @cached_property
    def span_table(self) -> Tensor:
        """The number of hidden layers, then the fields of `spans`, for a kernel to read."""
        fields = [field for span in self.spans for field in span]
        return torch.tensor([len(self.hidden), *fields], device="cpu")

    def split(self, weights: Tensor) -> list[Tensor]:
        """Split flattened weights into layers.

        Args:
            weights: [networks, size].

        Returns:
            One view [networks, units, fan_in + 1] for each layer.
        """
        blocks = weights.split_with_sizes(self.layer_sizes, dim=1)
        return [block.unflatten(1, shape) for block, shape in zip(blocks, self.shapes, strict=True)]

    def build_weight_mask(self, architectures: Sequence[Architecture]) -> Tensor:
        """Locate the weights of narrower networks in this layout.

        Args:
            architectures: Each network's hidden widths, of this layout's depth.

        Returns:
            [networks, size], false on padding.
        """
        return torch.stack([_build_weight_mask(self, hidden) for hidden in architectures])


@lru_cache(maxsize=1024)
def _build_weight_mask(layout: Layout, hidden: Architecture) -> Tensor:
    mask = torch.zeros(1, layout.size, dtype=torch.bool)
    unpadded_shapes = Layout(layout.input_count, hidden).shapes
    for layer, (units, columns) in zip(layout.split(mask), unpadded_shapes, strict=True):
        layer[:, :units, : columns - 1] = True
        layer[:, :units, -1] = True
    return mask[0]
