"""The outputs and squared errors of stacked networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels import cuda
from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.simd import networks as simd
from concrete_torch.kernels.simd.launch import launch_kernel, supports_simd
from concrete_torch.kernels.simd.tiles import get_tile_width
from concrete_torch.runtime.devices import compute_chunk_size, get_device_profile

# A larger table is scored in segments of this many values, each of which stays in the L2 cache.
_MAX_SEGMENT_ELEMENTS = 2**16
# The cost of one unit's activation, in multiply-adds.
_ACTIVATION_COST = 10


@dataclass(frozen=True)
class RowBatch:
    """Training tables with their rows along the last axis, padded with rows of zero weight.

    If `inputs` and `targets` hold one table and `scale` several, all use that table.

    Attributes:
        inputs: [tables or 1, inputs, padded rows].
        targets: [tables or 1, padded rows].
        scale: The square root of each row's weight, [tables, padded rows].
        row_count: The number of rows before padding.
    """

    inputs: Tensor  # [tables or 1, inputs, padded rows]
    targets: Tensor  # [tables or 1, padded rows]
    scale: Tensor  # [tables, padded rows], the square root of each row's weight
    row_count: int  # before padding

    @classmethod
    def from_shared_table(cls, X: Tensor, y: Tensor, row_weights: Tensor) -> "RowBatch":
        """Create tables that differ only in their row weights, and store the rows once.

        Args:
            X: The inputs, [rows, inputs].
            y: The targets, [rows].
            row_weights: [tables, rows].

        Returns:
            The batch.
        """
        return cls(pad_rows(X.T[None]), pad_rows(y[None]), pad_rows(row_weights.sqrt()), len(y))

    @classmethod
    def from_weighted_rows(cls, X: Tensor, y: Tensor, row_weights: Tensor) -> "RowBatch":
        """Create tables that each hold a copy of only their rows of positive weight.

        Args:
            X: The inputs, [rows, inputs].
            y: The targets, [rows].
            row_weights: [tables, rows].

        Returns:
            The batch. Its `row_count` is that of the table with the most rows.
        """
        is_used = row_weights > 0
        row_count = max(1, int(is_used.sum(1).max()))
        indices = (~is_used).to(torch.uint8).argsort(dim=1, stable=True)[:, :row_count]
        scale = row_weights.gather(1, indices).sqrt()
        # Padding repeats a used row. Another may hold NaN, which a weight of 0 would not cancel.
        indices = torch.where(scale > 0, indices, indices[:, :1])
        return cls(pad_rows(X[indices].mT), pad_rows(y[indices]), pad_rows(scale), row_count)

    def select(self, indices: Tensor) -> "RowBatch":
        """Select tables from a batch that `from_weighted_rows` created.

        Args:
            indices: The tables' indices, [count].

        Returns:
            A new batch.
        """
        fields = self.inputs, self.targets, self.scale
        inputs, targets, scale = (field.index_select(0, indices) for field in fields)
        return RowBatch(inputs, targets, scale, self.row_count)

    def supports_simd(self, weights: Tensor) -> bool:
        """Test whether the SIMD kernels can evaluate networks on these rows.

        Args:
            weights: The networks' weights.

        Returns:
            Whether the device, the float type and the padding are supported.
        """
        is_supported = supports_simd(weights, self.inputs)
        return is_supported and not self.scale.shape[1] % get_tile_width(weights)


def pad_rows(values: Tensor) -> Tensor:
    """Pad the last axis with zeros to a multiple of the SIMD tile width, as a contiguous tensor."""
    padding = -values.shape[-1] % get_tile_width(values) if supports_simd(values) else 0
    return (pad(values, (0, padding)) if padding else values).contiguous()


def estimate_forward_cost(layout: Layout) -> int:
    """Estimate the cost of evaluating one network on one row.

    Args:
        layout: The network's layout.

    Returns:
        The equivalent number of multiply-adds.
    """
    return layout.size + _ACTIVATION_COST * layout.unit_count


def compute_activations(
    layers: Sequence[Tensor], inputs: Tensor, activation: Activation
) -> list[Tensor]:
    """The reference forward pass: `inputs`, then each layer's output as [networks, units, rows].

    `inputs` is [tables, inputs, rows]. Consecutive networks share a table, in equal groups.
    """
    activations = [inputs]
    for depth, layer in enumerate(layers, 1):
        grouped = layer.reshape(len(activations[-1]), -1, layer.shape[2])
        sums = torch.baddbmm(grouped[..., -1:], grouped[..., :-1], activations[-1])
        sums = sums.view(*layer.shape[:2], -1)
        activations.append(activation.apply_(sums) if depth < len(layers) else sums)
    return activations


def compute_outputs(
    weights: Tensor,
    X: Tensor,
    layout: Layout,
    activation: Activation,
    fourier_features: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Evaluate networks of one layout on the same rows.

    Args:
        weights: [networks, layout.size].
        X: The inputs, [rows, inputs].
        layout: The networks' layout.
        activation: The hidden units' activation.
        fourier_features: Frequencies and phases, both [networks, sines per input, inputs]. The
            first layer then takes x, followed by each sin(frequency * x + phase).

    Returns:
        The outputs, [networks, rows].

    Raises:
        ValueError: A shape does not match `layout`.
    """
    (network_count, size), (row_count, input_count) = weights.shape, X.shape
    frequencies, phases = fourier_features or [weights.new_empty(network_count, 0, input_count)] * 2
    sine_shape = network_count, layout.input_count // input_count - 1, input_count
    if size != layout.size or layout.input_count % input_count or frequencies.shape != sine_shape:
        raise ValueError(
            f"weights {list(weights.shape)} and X {list(X.shape)} do not fit {layout}."
        )
    phases = phases.expand(sine_shape)
    uses_simd = supports_simd(weights, X, frequencies, phases)
    elements_per_row = input_count + network_count * (1 if uses_simd else layout.activation_count)
    chunk_rows = max(1, get_device_profile(X.device).max_tile_elements // elements_per_row)
    outputs = X.new_empty(network_count, row_count)
    compute_chunk = _compute_outputs_simd if uses_simd else _compute_outputs_reference
    for chunk, target in zip(X.split(chunk_rows), outputs.split(chunk_rows, 1), strict=True):
        target.copy_(compute_chunk(weights, chunk, layout, activation, frequencies, phases))
    return outputs


def _compute_outputs_simd(
    weights: Tensor, X: Tensor, layout: Layout, activation: Activation, *features: Tensor
) -> Tensor:
    inputs, width, network_count = pad_rows(X.T), get_tile_width(X), len(weights)
    outputs = X.new_empty(network_count, stride := inputs.shape[1])
    tensors = weights, layout.span_table, inputs, *features, outputs
    launch_kernel(
        simd.emit_outputs,
        (activation,),
        (*tensors, layout.size, network_count, len(inputs), stride),
        item_count=stride // width * network_count,
        item_cost=width * estimate_forward_cost(layout),
        scratch_size=width * layout.activation_count,
    )
    return outputs[:, : len(X)]


def _compute_outputs_reference(
    weights: Tensor, X: Tensor, layout: Layout, activation: Activation, *features: Tensor
) -> Tensor:
    inputs, (frequencies, phases) = X.T[None], features
    if frequencies.numel():
        sines = torch.addcmul(phases[..., None], frequencies[..., None], inputs).sin_()
        inputs = torch.cat((inputs.expand(len(weights), -1, -1), sines.flatten(1, 2)), 1)
    return compute_activations(layout.split(weights), inputs, activation)[-1][:, 0]


def sum_squared_errors(
    weights: Tensor,
    rows: RowBatch,
    layout: Layout,
    activation: Activation,
    *,
    active_mask: Tensor | None = None,
    specialize: bool = False,
) -> Tensor:
    """Each network's sum over rows of (scale * (output - target))^2.

    Args:
        weights: [..., size]. Consecutive networks share a table of `rows`, in equal groups.
        rows: The tables.
        layout: The networks' layout.
        activation: The hidden units' activation.
        active_mask: [networks]. The result is unspecified where it is false.
        specialize: Compile a kernel for this layout, which is faster over many calls.

    Returns:
        [...], which is NaN for a network with an infinite or NaN weight.
    """
    table_count, stride = rows.scale.shape
    network_count = weights.numel() // layout.size
    if weights.shape[-1] != layout.size or network_count % table_count:
        raise ValueError(f"weights {list(weights.shape)} do not fit {table_count} of {layout}.")
    if not rows.supports_simd(weights):
        flattened = weights.reshape(network_count, layout.size)
        tensors = flattened, rows.inputs, rows.targets, rows.scale
        sums = cuda.sum_squared_errors(*tensors, layout, activation) if specialize else None
        if sums is None:
            sums = _sum_squared_errors_reference(flattened, rows, layout, activation)
        return sums.view(weights.shape[:-1])
    width = get_tile_width(weights)
    max_tiles = max(4, _MAX_SEGMENT_ELEMENTS // ((layout.input_count + 2) * width))
    segment_length = width * compute_chunk_size(stride // width, max_tiles)
    segment_count = math.ceil(stride / segment_length)
    sums = weights.new_empty(segment_count, *weights.shape[:-1])
    launch_kernel(
        simd.emit_squared_errors,
        (activation, layout.spans if specialize else None),
        (
            *(weights, layout.span_table, rows.inputs, rows.targets, rows.scale, sums),
            *(layout.size, network_count, network_count // table_count),
            *(int(rows.inputs.shape[0] == 1), stride, segment_length),
            *(() if active_mask is None else (active_mask,)),
        ),
        item_count=segment_count * network_count,
        item_cost=segment_length * estimate_forward_cost(layout),
        scratch_size=width * layout.activation_count,
    )
    # `cumsum` adds in a fixed order, where `sum` may split the axis among threads.
    return sums[0] if segment_count == 1 else sums.cumsum(0)[-1]


def _sum_squared_errors_reference(
    weights: Tensor, rows: RowBatch, layout: Layout, activation: Activation
) -> Tensor:
    max_elements = get_device_profile(weights.device).max_tile_elements
    chunk_rows = max(1, max_elements // (len(weights) * layout.unit_count))
    sums, layers = (weights * 0).sum(1), layout.split(weights)
    chunks = (field.split(chunk_rows, -1) for field in (rows.inputs, rows.targets, rows.scale))
    for inputs, targets, scale in zip(*chunks, strict=True):
        outputs = compute_activations(layers, inputs, activation)[-1]
        residuals = outputs.view(len(scale), -1, scale.shape[1]).sub_(targets[:, None])
        sums += residuals.mul_(scale[:, None]).square_().sum(2).flatten()
    return sums
