"""The forward and backward passes. Table rows run along the vector lanes, one tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import LayerSpan
from concrete_torch.kernels.simd.builder import Builder, Index, Pointer, Value, Variable
from concrete_torch.kernels.simd.functions import emit_activation, emit_sin, emit_sum
from concrete_torch.kernels.simd.tiles import (
    Tile,
    add_product,
    fill_tile,
    get_vector_offsets,
    load_tile,
    map_tile,
    split_into_tiles,
    store_tile,
)

# Smaller deltas are flushed to zero. Their products would be subnormal, which is slow on some CPUs.
_MIN_DELTA = 1e-15


@dataclass(frozen=True)
class Layers:
    """A layout's spans: `constants` if given, and otherwise read from `Layout.span_table`."""

    table: Pointer
    constants: tuple[LayerSpan[int], ...] | None = None

    @property
    def hidden_count(self) -> Index:
        return len(self.constants) - 1 if self.constants else self.table[0]

    def get_span(self, index: Index) -> LayerSpan[Index]:
        if self.constants and isinstance(index, int):
            return LayerSpan(*self.constants[index])
        fields = self.table + (index * len(LayerSpan._fields) + 1)
        return LayerSpan(*(fields[k] for k in range(len(LayerSpan._fields))))

    def loop(self, *, with_output: bool = False) -> Iterator[LayerSpan[Index]]:
        stop = self.hidden_count + int(with_output)
        indices = range(stop) if isinstance(stop, int) else self.table.builder.loop(0, stop)
        return map(self.get_span, indices)


def _copy_inputs(
    source: Pointer, source_stride: Index, target: Pointer, target_stride: Index, count: Index
) -> None:
    for index in source.builder.loop(0, count):
        tile = load_tile(source + source_stride * index, 0, 1)
        store_tile(target + target_stride * index, 0, tile)


def _emit_forward(
    layers: Layers,
    weights: Pointer,
    activation: Activation,
    buffer: Pointer,
    stride: Index,
    *,
    inputs: tuple[Pointer, Index] | None = None,
    weight_mask: Pointer | None = None,
) -> Tile:
    """One tile of outputs. Each layer's input is kept in `buffer`, at its `input_offset`.

    The first layer reads `inputs`, a pointer and a stride, if that is given; otherwise the caller
    has filled its part of `buffer`. A unit whose bias is false in `weight_mask` outputs zero.
    """
    builder = weights.builder

    def compute_sums(span: LayerSpan[Index], first_unit: Index, height: int) -> Tile:
        columns = span.fan_in + 1
        matrix = weights + (span.weight_offset + first_unit * columns)
        biases = fill_tile(builder, [matrix[columns * r + span.fan_in] for r in range(height)])
        source = buffer + stride * span.input_offset, stride
        if inputs is not None and span.input_offset == 0:
            source = inputs
        return add_product(biases, matrix, (columns, 1), *source, span.fan_in)

    for span in layers.loop():
        for first_unit, height in split_into_tiles(builder, span.unit_count):
            sums = compute_sums(span, first_unit, height)
            outputs = map_tile(lambda z: emit_activation(activation.name, z), sums)
            if weight_mask is not None:
                mask = weight_mask + (span.weight_offset + span.fan_in)
                flags = [mask[(first_unit + r) * (span.fan_in + 1)] for r in range(height)]
                factors = fill_tile(builder, [flag.to(builder.float_type) for flag in flags])
                outputs = map_tile(Value.__mul__, outputs, factors)
            first_output = span.input_offset + span.fan_in + 1 + first_unit
            store_tile(buffer + stride * first_output, stride, outputs)
    return compute_sums(layers.get_span(layers.hidden_count), 0, 1)


def _emit_residuals(outputs: Tile, targets: Pointer, scale: Pointer) -> Tile:
    tiles = outputs, load_tile(targets, 0, 1), load_tile(scale, 0, 1)
    return map_tile(lambda output, target, factor: (output - target) * factor, *tiles)


def emit_squared_errors(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    activation: Activation,
    spans: tuple[LayerSpan[int], ...] | None,
    weights: Pointer,
    span_table: Pointer,
    inputs: Pointer,
    targets: Pointer,
    scale: Pointer,
    sums: Pointer,
    size: Value,
    network_count: Value,
    networks_per_table: Value,
    has_shared_inputs: Value,
    stride: Value,
    segment_length: Value,
    active_mask: Pointer | None = None,
) -> None:
    """Emit one network's SSE on one row segment. `item` indexes `sums` [segments, networks]."""
    layers, width = Layers(span_table, spans), get_vector_offsets(builder).stop
    network, first_row = item % network_count, item // network_count * segment_length
    table, input_count = network // networks_per_table, layers.get_span(0).fan_in
    input_table = table * (1 - has_shared_inputs)
    weights, inputs = weights + network * size, inputs + input_table * input_count * stride
    targets, scale = targets + input_table * stride, scale + table * stride
    stop_row = (first_row + segment_length).clamp(max=stride)
    if active_mask is not None:
        stop_row = stop_row.where(active_mask[network] > 0, 0)

    total = Variable(builder.splat(0.0))
    for row in builder.loop(first_row, stop_row, width):
        if spans is None:
            _copy_inputs(inputs + row, stride, scratch, width, input_count)
        source = None if spans is None else (inputs + row, stride)
        outputs = _emit_forward(layers, weights, activation, scratch, width, inputs=source)
        for residual in _emit_residuals(outputs, targets + row, scale + row)[0]:
            total.value += residual * residual
    # 0 * w is NaN for an infinite w, which a saturating activation would otherwise hide.
    sums[item] = total.value.sum() + emit_sum(weights, size, 0.0)


def emit_outputs(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    activation: Activation,
    weights: Pointer,
    span_table: Pointer,
    inputs: Pointer,
    frequencies: Pointer,
    phases: Pointer,
    outputs: Pointer,
    size: Value,
    network_count: Value,
    input_count: Value,
    stride: Value,
) -> None:
    """Emit one network's outputs on one tile of rows. `item` indexes [row tiles, networks]."""
    layers, width = Layers(span_table), get_vector_offsets(builder).stop
    network, row = item % network_count, item // network_count * width
    _copy_inputs(inputs + row, stride, scratch, width, input_count)
    sine_count = layers.get_span(0).fan_in - input_count
    for first_sine in builder.loop(0, sine_count, input_count):
        for index in builder.loop(0, input_count):
            parameter = network * sine_count + first_sine + index
            frequency, phase = frequencies[parameter], phases[parameter]
            (vectors,) = load_tile(scratch + index * width, 0, 1)
            sines = [emit_sin(x * frequency + phase) for x in vectors]
            store_tile(scratch + (input_count + first_sine + index) * width, 0, [sines])
    tile = _emit_forward(layers, weights + network * size, activation, scratch, width)
    store_tile(outputs + (network * stride + row), 0, tile)


def emit_jacobian_factors(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    activation: Activation,
    weights: Pointer,
    weight_mask: Pointer,
    span_table: Pointer,
    inputs: Pointer,
    targets: Pointer,
    scale: Pointer,
    activations: Pointer,
    deltas: Pointer,
    residuals: Pointer,
    size: Value,
    stride: Value,
) -> None:
    """Emit the forward and backward pass on one tile. `item` indexes [networks, row tiles]."""
    layers, width = Layers(span_table), get_vector_offsets(builder).stop
    network, row = item * width // stride, item * width % stride
    input_count, last = layers.get_span(0).fan_in, layers.get_span(layers.hidden_count)
    weights, weight_mask = weights + network * size, weight_mask + network * size
    activations += network * (last.input_offset + last.fan_in + 1) * stride + row
    deltas += network * (last.unit_offset + 1) * stride + row
    targets, scale = targets + item * width, scale + item * width

    inputs += network * input_count * stride + row
    _copy_inputs(inputs, stride, activations, stride, input_count)
    for span in layers.loop(with_output=True):
        ones_row = activations + stride * (span.input_offset + span.fan_in)
        store_tile(ones_row, 0, fill_tile(builder, [1.0]))
    outputs = _emit_forward(
        layers, weights, activation, activations, stride, weight_mask=weight_mask
    )
    store_tile(residuals + item * width, 0, _emit_residuals(outputs, targets, scale))

    def apply_derivative(gradient: Value, output: Value) -> Value:
        delta: Value = gradient * activation.compute_derivative(output)
        return builder.splat(0.0).where(delta.abs() < _MIN_DELTA, delta)

    store_tile(deltas + stride * last.unit_offset, 0, load_tile(scale, 0, 1))
    for depth in builder.loop(0, layers.hidden_count):
        span = layers.get_span(layers.hidden_count - depth)
        for first_input, height in split_into_tiles(builder, span.fan_in):
            gradients = add_product(
                fill_tile(builder, [0.0] * height),
                weights + (span.weight_offset + first_input),
                (1, span.fan_in + 1),
                deltas + stride * span.unit_offset,
                stride,
                span.unit_count,
            )
            source = activations + stride * (span.input_offset + first_input)
            tile = map_tile(apply_derivative, gradients, load_tile(source, stride, height))
            store_tile(
                deltas + stride * (span.unit_offset - span.fan_in + first_input), stride, tile
            )
