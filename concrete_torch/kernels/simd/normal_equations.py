"""Gram matrices and J'v from a Jacobian's factors, and a Cholesky solver."""

from concrete_torch.kernels.simd.builder import Builder, Index, Pointer, Value
from concrete_torch.kernels.simd.networks import Layers
from concrete_torch.kernels.simd.tiles import (
    TILE_HEIGHT,
    Tile,
    add_product,
    fill_tile,
    fold_tile,
    get_vector_offsets,
    load_tile,
    map_tile,
    split_into_tiles,
    store_tile,
)

# Rows of J that are formed at once, so that one panel of them stays in the L1 cache.
JACOBIAN_CHUNK_ROWS = 96


def _select_network(
    layers: Layers, network: Value, activations: Pointer, deltas: Pointer, stride: Value
) -> tuple[Pointer, Pointer, Index]:
    """One network's factors, and the number of rows in its `activations`."""
    last = layers.get_span(layers.hidden_count)
    activation_count = last.input_offset + last.fan_in + 1
    deltas += network * (last.unit_offset + 1) * stride
    return activations + network * activation_count * stride, deltas, activation_count


def _add_gram_product(
    tile: Tile, matrix: Pointer, stride: Index, depth: Index, row: Value, column: Value
) -> Tile:
    """Add the tile of M'M at (`row`, `column`), for a row-major M with `depth` rows."""
    return add_product(tile, matrix + row, (1, stride), matrix + column, stride, depth)


def emit_weight_gram(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    activations: Pointer,
    deltas: Pointer,
    span_table: Pointer,
    gram: Pointer,
    network_count: Value,
    size: Value,
    padded_size: Value,
    jacobian_stride: Value,
    stride: Value,
    row_count: Value,
    segment_length: Value,
) -> None:
    """J'J of one segment of rows. `item` indexes [segments, networks], as `gram` does."""
    layers, width, lanes = Layers(span_table), get_vector_offsets(builder).stop, builder.lanes
    activations, deltas, activation_count = _select_network(
        layers, item % network_count, activations, deltas, stride
    )
    gram += item * padded_size * padded_size
    jacobian, transposed = scratch, scratch + jacobian_stride * JACOBIAN_CHUNK_ROWS
    first_row = item // network_count * segment_length
    stop_row = (first_row + segment_length).clamp(max=row_count)
    for chunk in builder.loop(first_row, stop_row, JACOBIAN_CHUNK_ROWS):
        depth = (stop_row - chunk).clamp(max=JACOBIAN_CHUNK_ROWS)
        for index in builder.loop(0, activation_count):
            for row in builder.loop(0, depth):
                transposed[row * activation_count + index] = activations[
                    index * stride + chunk + row
                ]
        # A vector may overrun its unit's columns. The next unit, or the zeros, overwrite that part.
        for span in layers.loop(with_output=True):
            for unit in builder.loop(0, span.unit_count):
                unit_deltas = deltas + ((unit + span.unit_offset) * stride + chunk)
                for index in builder.loop(0, span.fan_in + 1, lanes):
                    source = transposed + (index + span.input_offset)
                    target = jacobian + (unit * (span.fan_in + 1) + span.weight_offset + index)
                    for row in builder.loop(0, depth):
                        inputs = source.load(row * activation_count)
                        target[row * jacobian_stride] = inputs * unit_deltas[row]
        for column in builder.loop(size, padded_size, lanes):
            for row in builder.loop(0, depth):
                jacobian[row * jacobian_stride + column] = builder.splat(0.0)

        is_continued = chunk > first_row
        for column in builder.loop(0, padded_size, width):
            for row in builder.loop(0, (column + width).clamp(max=size), TILE_HEIGHT):
                target = gram + (row * padded_size + column)
                stored = load_tile(target, padded_size)
                tile = [[vector.where(is_continued, 0.0) for vector in line] for line in stored]
                tile = _add_gram_product(tile, jacobian, jacobian_stride, depth, row, column)
                store_tile(target, padded_size, tile)


def emit_row_gram(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    activations: Pointer,
    deltas: Pointer,
    span_table: Pointer,
    gram: Pointer,
    stride: Value,
    row_count: Value,
) -> None:
    """JJ', the sum over layers of (A'A) * (D'D) elementwise. `item` indexes [networks, panels]."""
    layers, width = Layers(span_table), get_vector_offsets(builder).stop
    network, column = item * width // stride, item * width % stride
    activations, deltas, _ = _select_network(layers, network, activations, deltas, stride)
    zeros, total = fill_tile(builder, [0.0] * TILE_HEIGHT), scratch + TILE_HEIGHT * width
    for row in builder.loop(0, (column + width).clamp(max=row_count), TILE_HEIGHT):
        store_tile(total, width, zeros)
        for span in layers.loop(with_output=True):
            source = activations + stride * span.input_offset
            tile = _add_gram_product(zeros, source, stride, span.fan_in + 1, row, column)
            store_tile(scratch, width, tile)
            source = deltas + stride * span.unit_offset
            tile = _add_gram_product(zeros, source, stride, span.unit_count, row, column)
            terms = load_tile(total, width), load_tile(scratch, width), tile
            store_tile(total, width, map_tile(lambda s, a, d: s + a * d, *terms))
        target = gram + ((network * stride + row) * stride + column)
        store_tile(target, stride, load_tile(total, width))


def emit_transposed_product(
    builder: Builder,
    network: Value,
    scratch: Pointer,
    activations: Pointer,
    deltas: Pointer,
    span_table: Pointer,
    vectors: Pointer,
    active_mask: Pointer,
    products: Pointer,
    size: Value,
    stride: Value,
) -> None:
    """J'v: for each weight, the sum over rows of its input * its unit's delta * v."""
    layers, width = Layers(span_table), get_vector_offsets(builder).stop
    activations, deltas, _ = _select_network(layers, network, activations, deltas, stride)
    vectors, products = vectors + network * stride, products + network * size

    def emit_dot_products(source: Pointer, target: Pointer, height: int) -> None:
        def add_products(sums: Tile, index: Index) -> Tile:
            weighted = load_tile(scratch + index * width, 0, 1) * height
            inputs = load_tile(source + index * width, stride, height)
            return map_tile(lambda s, x, w: s + x * w, sums, inputs, weighted)

        sums = fold_tile(fill_tile(builder, [0.0] * height), stride // width, add_products)
        for row, (first, *others) in enumerate(sums):
            target[row] = sum(others, first).sum()

    with builder.when(active_mask[network] > 0):
        for span in layers.loop(with_output=True):
            for unit in builder.loop(0, span.unit_count):
                unit_deltas = deltas + (unit + span.unit_offset) * stride
                for row in builder.loop(0, stride, builder.lanes):
                    scratch[row] = unit_deltas.load(row) * vectors.load(row)
                target = products + (unit * (span.fan_in + 1) + span.weight_offset)
                for first_input, height in split_into_tiles(builder, span.fan_in + 1):
                    source = activations + stride * (span.input_offset + first_input)
                    emit_dot_products(source, target + first_input, height)


class _CholeskySolver:
    """Solves (G + shift I) x = b through G + shift I = U'U.

    U is stored without its diagonal, in panels of one tile's width, so that both operands of each
    tile's product are contiguous. The factorisation is left-looking, and solves U'z = b as it goes.
    """

    def __init__(
        self, scratch: Pointer, gram: Pointer, size: Value, padded_size: Value, shift: Value
    ) -> None:
        self.builder, self.gram, self.shift = scratch.builder, gram, shift
        self.size, self.padded_size = size, padded_size
        self.offsets = get_vector_offsets(self.builder)
        self.width = self.offsets.stop
        self.right_side, self.z, self.x, self.inverse_diagonal, self.factor = (
            scratch + padded_size * k for k in range(5)
        )

    def get_panel(self, column: Value) -> Pointer:
        """The panel that starts at `column`. It has `column + width` rows."""
        return self.factor + column * (column + self.width) // 2

    def emit_factorization(self) -> None:
        builder, width = self.builder, self.width
        for column in builder.loop(0, self.size, width):
            for earlier_column in builder.loop(0, column, width):
                for row in builder.loop(earlier_column, earlier_column + width, TILE_HEIGHT):
                    self._emit_tile(row, column, earlier_column, on_diagonal=False)
            for row in builder.loop(column, (column + width).clamp(max=self.size), TILE_HEIGHT):
                self._emit_tile(row, column, column, on_diagonal=True)

    def _emit_tile(self, row: Value, column: Value, row_panel: Value, on_diagonal: bool) -> None:
        """U's tile at (`row`, `column`). U's column `row` is in the panel at `row_panel`."""
        builder, width = self.builder, self.width
        panel, left = self.get_panel(column), self.get_panel(row_panel) + (row - row_panel)
        tile = load_tile(self.gram + (row * self.padded_size + column), self.padded_size)
        tile = add_product(tile, left, (1, width), panel, width, row, negate=True)
        for r in range(TILE_HEIGHT):
            index = row + r
            target = panel + index * width
            if on_diagonal:
                store_tile(target, 0, tile[r : r + 1])
                pivot = (target[index - column] + self.shift).where(index < self.size, 1.0)
                self.inverse_diagonal[index] = 1.0 / pivot.sqrt()
                self.z[index] = self.right_side[index] * self.inverse_diagonal[index]
            inverse, z = self.inverse_diagonal[index], self.z[index]
            vectors = [vector * inverse for vector in tile[r]]
            if on_diagonal:
                columns = builder.get_lane_indices() + (column - index).to("i32")
                pairs = zip(vectors, self.offsets, strict=True)
                vectors = [vector.where(columns > -offset, 0.0) for vector, offset in pairs]
            store_tile(target, 0, [vectors])
            for later in range(r + 1, TILE_HEIGHT):
                factor = left[index * width + later]
                tile[later] = [s - factor * v for s, v in zip(tile[later], vectors, strict=True)]
            for offset, vector in zip(self.offsets, vectors, strict=True):
                remainder = self.right_side + column
                remainder[offset] = remainder.load(offset) - z * vector

    def emit_back_substitution(self) -> None:
        """Solve Ux = z, a tile's rows at a time from the last. Unsolved entries of x are zero."""
        builder, width = self.builder, self.width
        last_row = (self.size - 1) // TILE_HEIGHT * TILE_HEIGHT
        for distance in builder.loop(0, self.size, TILE_HEIGHT):
            self._substitute_rows(last_row - distance, (last_row - distance) // width * width)

    def _substitute_rows(self, row: Value, row_panel: Value) -> None:
        width = self.width

        def add_products(sums: Tile, index: Index) -> Tile:
            column = row_panel + index * width
            entries = load_tile(self.get_panel(column) + row * width, width)
            solved = load_tile(self.x + column, 0, 1) * TILE_HEIGHT
            return map_tile(lambda s, u, x: s + u * x, sums, entries, solved)

        panel_count = (self.size - row_panel + (width - 1)) // width
        sums = fold_tile(fill_tile(self.builder, [0.0] * TILE_HEIGHT), panel_count, add_products)
        block = self.get_panel(row_panel) + (row * width + row - row_panel)
        solved: dict[int, Value] = {}
        for r in reversed(range(TILE_HEIGHT)):
            remainder = self.z[row + r] - sum(sums[r][1:], sums[r][0]).sum()
            for later, x in solved.items():
                remainder -= block[r * width + later] * x
            solved[r] = self.x[row + r] = remainder * self.inverse_diagonal[row + r]


def count_solver_scratch(padded_size: int, tile_width: int) -> int:
    """Count the solver's scratch elements: four vectors, and the panels of the Cholesky factor."""
    return 4 * padded_size + padded_size * (padded_size + tile_width) // 2


def emit_shifted_solve(
    builder: Builder,
    network: Value,
    scratch: Pointer,
    gram: Pointer,
    shifts: Pointer,
    right_sides: Pointer,
    active_mask: Pointer,
    solutions: Pointer,
    size: Value,
    padded_size: Value,
    vector_stride: Value,
) -> None:
    """Emit one network of `GramMatrix.solve_shifted`."""
    with builder.when(active_mask[network] > 0):
        gram += network * padded_size * padded_size
        solver = _CholeskySolver(scratch, gram, size, padded_size, shifts[network])
        for index in builder.loop(0, padded_size, builder.lanes):
            solver.right_side[index] = solver.x[index] = builder.splat(0.0)
        for index in builder.loop(0, size):
            solver.right_side[index] = right_sides[network * vector_stride + index]
        solver.emit_factorization()
        solver.emit_back_substitution()
        for index in builder.loop(0, size):
            solutions[network * vector_stride + index] = solver.x[index]
