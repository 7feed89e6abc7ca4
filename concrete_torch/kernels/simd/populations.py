"""The optimisers' kernels. An individual's coordinates run along the vector lanes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from concrete_torch.kernels.simd.builder import BIT_COUNTS, Builder, Pointer, Value, Variable
from concrete_torch.kernels.simd.functions import emit_sum

ELEMENTWISE_BLOCK_ROWS = 32
RANDOM_BLOCK_SIZE = 4096


def loop_vectors(length: Value, lanes: int) -> Iterator[Value]:
    """Offsets of vectors that cover `length` >= `lanes` elements. The last two may overlap."""
    for offset in length.builder.loop(0, length, lanes):
        yield offset.clamp(max=length - lanes)


def emit_elementwise(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    formula: Callable[..., Value],
    options: tuple[tuple[str, Any], ...],
    is_vector: tuple[bool, ...],
    lanes: int,
    output: Pointer,
    *arguments: Any,
) -> None:
    """`item` indexes the output's leading axes, and then blocks of its rows.

    `arguments` holds the operands, the row length, and then for each other axis from the last its
    size and each operand's stride. An operand that is not `is_vector` is constant along a row.
    """
    count = len(is_vector)
    operands, (length, *layout) = arguments[:count], arguments[count:]
    (row_count, *row_strides), *leading_axes = (
        layout[start : start + count + 1] for start in range(0, len(layout), count + 1)
    )
    block_count = (row_count + (ELEMENTWISE_BLOCK_ROWS - 1)) // ELEMENTWISE_BLOCK_ROWS
    index, first_row = item // block_count, item % block_count * ELEMENTWISE_BLOCK_ROWS
    output += index * row_count * length
    for size, *strides in leading_axes:
        operands = tuple(p + index % size * s for p, s in zip(operands, strides, strict=True))
        index //= size
    for row in builder.loop(first_row, (first_row + ELEMENTWISE_BLOCK_ROWS).clamp(max=row_count)):
        sources = [p + row * stride for p, stride in zip(operands, row_strides, strict=True)]
        scalars = [source[0] for source in sources]
        for offset in loop_vectors(length, lanes):
            values = [
                source.load(offset, lanes) if varies else scalar
                for source, scalar, varies in zip(sources, scalars, is_vector, strict=True)
            ]
            output[row * length + offset] = formula(*values, **dict(options))


def emit_uniform(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    hash_counters: Callable[..., Value],
    fraction_bits: int,
    output: Pointer,
    count: Value,
    first_key: Value,
    second_key: Value,
) -> None:
    """Emit one block of `RandomSource.uniform`."""
    start = item * RANDOM_BLOCK_SIZE
    stop = (start + RANDOM_BLOCK_SIZE).clamp(max=count)
    vector_stop = stop - stop % builder.lanes
    loops = (start, vector_stop, builder.lanes), (vector_stop, stop, 1)
    lane_offsets = builder.get_lane_indices(), builder.constant(0, "i32")
    for bounds, lane_indices in zip(loops, lane_offsets, strict=True):
        for index in builder.loop(*bounds):
            counters = index.to("i32") + lane_indices
            bits = hash_counters(counters, first_key.to("i32"), second_key.to("i32"))
            output[index] = bits.to(builder.float_type) * 2.0**-fraction_bits


def _find_minimum(values: Pointer, count: Value) -> tuple[Value, Value]:
    """The smallest of `values`, none of which is NaN, and its first index."""
    minimum, position = Variable(values[0]), Variable(values.builder.as_index(0))
    for index in values.builder.loop(1, count):
        position.value = index.where(values[index] < minimum.value, position.value)
        minimum.value = minimum.value.clamp(max=values[index])
    return minimum.value, position.value


def emit_best_update(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    lanes: int,
    positions: Pointer,
    values: Pointer,
    best_position: Pointer,
    best_fitness: Pointer,
    fitness: Pointer,
    new_position: Pointer,
    new_fitness: Pointer,
    population: Value,
    length: Value,
) -> None:
    """Emit one run of `update_best`."""
    for index in builder.loop(run * population, (run + 1) * population):
        fitness[index] = values[index].where(values[index].abs() < math.inf, math.inf)
    minimum, index = _find_minimum(fitness + run * population, population)
    is_improved = minimum < best_fitness[run]
    new_fitness[run] = minimum.where(is_improved, best_fitness[run])
    candidate = positions + (run * population + index) * length
    source = candidate.where(is_improved, best_position + run * length)
    for offset in loop_vectors(length, lanes):
        new_position[run * length + offset] = source.load(offset, lanes)


def emit_row_mean(
    builder: Builder, row: Value, scratch: Pointer, values: Pointer, means: Pointer, length: Value
) -> None:
    """Emit one individual of `average_coordinates`."""
    means[row] = emit_sum(values + row * length, length) / length.to(builder.float_type)


def emit_scatter_add(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    target: Pointer,
    indices: Pointer,
    values: Pointer,
    run_size: Value,
    value_count: Value,
) -> None:
    """Emit one run of `add_at_`."""
    target += run * run_size
    for index in builder.loop(run * value_count, (run + 1) * value_count):
        target[indices[index]] += values[index]


def emit_chain_average(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    lanes: int,
    leaders: Pointer,
    positions: Pointer,
    output: Pointer,
    leader_count: Value,
    population: Value,
    length: Value,
) -> None:
    """Emit one run of `ChainAverage`."""
    leaders += run * leader_count * length
    positions, output = (pointer + run * population * length for pointer in (positions, output))
    for offset in loop_vectors(leader_count * length, lanes):
        output[offset] = leaders.load(offset, lanes)
    for row in builder.loop(leader_count * length, population * length, length):
        for offset in loop_vectors(length, lanes):
            previous = output.load(row - length + offset, lanes)
            output[row + offset] = (positions.load(row + offset, lanes) + previous) * 0.5


def emit_weighted_sampling(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    weights: Pointer,
    uniforms: Pointer,
    cumulative: Pointer,
    indices: Pointer,
    weight_count: Value,
    sample_count: Value,
) -> None:
    """Emit one run of `sample_indices`."""
    weights, cumulative = weights + run * weight_count, cumulative + run * weight_count
    total = Variable(builder.constant(0.0, "double"))
    for index in builder.loop(0, weight_count):
        total.value = cumulative[index] = total.value + weights[index].to("double")
    uniforms, indices = uniforms + run * sample_count, indices + run * sample_count
    for sample in builder.loop(0, sample_count):
        indices[sample] = 0
    # All binary searches advance together and without branches, so their loads overlap.
    remaining = Variable(weight_count)
    with builder.when(weight_count > 1), builder.repeat() as repeat_if:
        half = remaining.value // 2
        for sample in builder.loop(0, sample_count):
            threshold, start = uniforms[sample].to("double") * total.value, indices[sample]
            indices[sample] = start + (cumulative[start + half - 1] < threshold).to("i64") * half
        remaining.value -= half
        repeat_if(remaining.value > 1)


def emit_pair_blend(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    lanes: int,
    positions: Pointer,
    parent_indices: Pointer,
    fractions: Pointer,
    output: Pointer,
    population: Value,
    length: Value,
) -> None:
    """Emit one pair of `blend_pairs`. `item` indexes [runs, pairs]."""
    pair_count = (population + 1) // 2
    run, pair = item // pair_count, item % pair_count
    positions, output = (pointer + run * population * length for pointer in (positions, output))
    parent_indices += run * 2 * pair_count + pair
    first, second = (positions + parent_indices[index] * length for index in (0, pair_count))
    # In an odd population the last pair has one child, which overwrites its sibling.
    sibling = (pair + pair_count).where(pair + pair_count < population, pair)
    for offset in loop_vectors(length, lanes):
        start, end = first.load(offset, lanes), second.load(offset, lanes)
        step = (end - start) * fractions.load(item * length + offset, lanes)
        output[sibling * length + offset] = end - step
        output[pair * length + offset] = start + step


def emit_smallest_selection(
    builder: Builder,
    run: Value,
    scratch: Pointer,
    keys: Pointer,
    fitness: Pointer,
    indices: Pointer,
    key_count: Value,
    selected_count: Value,
) -> None:
    """Emit one run of `select_with_elite`: find the threshold by bisection on the keys' bits."""
    bit_count = BIT_COUNTS[builder.float_type]
    integer_type, max_integer = f"i{bit_count}", 2 ** (bit_count - 1) - 1
    ranks = Pointer(builder, scratch.name, integer_type)
    keys, indices = keys + run * key_count, indices + run * selected_count
    for index in builder.loop(0, key_count):
        key = keys[index]
        bits = key.where(key.eq(key), math.inf).view(integer_type)
        ranks[index] = (bits ^ max_integer).where(bits < 0, bits)  # ordered as the floats are
    ranks[_find_minimum(fitness + run * key_count, key_count)[1]] = -max_integer - 1
    ranks[key_count] = builder.constant(max_integer, integer_type, builder.lanes)

    def count_below(bound: Value) -> Value:
        counts = Variable(builder.constant(0, integer_type, builder.lanes))
        for index in builder.loop(0, key_count, builder.lanes):
            counts.value += (ranks.load(index) < bound).to(integer_type)
        return counts.value.sum().to("i64")

    threshold, bit = (Variable(builder.constant(-max_integer - 1, integer_type)) for _ in range(2))
    for _ in builder.loop(0, bit_count):
        candidate = threshold.value + bit.value
        threshold.value = candidate.where(count_below(candidate) < selected_count, threshold.value)
        bit.value >>= 1
    tie_count = Variable(selected_count - count_below(threshold.value))
    position = Variable(builder.as_index(0))
    for index in builder.loop(0, key_count):
        with builder.when(position.value < selected_count):
            is_tie = ranks[index].eq(threshold.value) & (tie_count.value > 0)
            indices[position.value] = index
            position.value += ((ranks[index] < threshold.value) | is_tie).to("i64")
            tie_count.value -= is_tie.to("i64")


def emit_row_gather(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    lanes: int,
    first: Pointer,
    second: Pointer,
    indices: Pointer,
    output: Pointer,
    population: Value,
    index_count: Value,
    length: Value,
) -> None:
    """Emit one individual of `gather_from_union`. `item` indexes [runs, index_count]."""
    index = indices[item]
    offset = (item // index_count * population + index) * length
    source = (first + offset).where(index < population, second + (offset - population * length))
    for offset in loop_vectors(length, lanes):
        output[item * length + offset] = source.load(offset, lanes)


def emit_coordinate_gather(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    lanes: int,
    positions: Pointer,
    uniforms: Pointer,
    output: Pointer,
    population: Value,
    length: Value,
) -> None:
    """Emit one individual of `gather_random_coordinates`. `item` indexes [runs, population]."""
    positions += (item - item % population) * length
    rows = builder.allocate("i32", max(2, lanes))
    for offset in loop_vectors(length, lanes):
        scaled = uniforms.load(item * length + offset, lanes) * population.to(builder.float_type)
        rows[0] = scaled.to("i32").clamp(0, (population - 1).to("i32"))
        for lane in range(lanes):
            source = positions + (rows[lane].to("i64") * length + offset)
            output[item * length + offset + lane] = source[lane]
