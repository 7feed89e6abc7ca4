"""Tree traversal. Several rows descend together, without branches, so that their loads overlap."""

from concrete_torch.kernels.simd.builder import Builder, Pointer, Value, Variable

INTERLEAVED_ROWS = 16
BLOCK_ROWS = 512


def emit_tree_traversal(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    feature_count: int,
    X: Pointer,
    roots: Pointer,
    children: Pointer,
    features: Pointer,
    values: Pointer,
    sums: Pointer,
    tree_count: Value,
    row_count: Value,
) -> None:
    """Add the trees' values to `sums` for one block of rows. No child precedes its parent."""
    start = item * BLOCK_ROWS
    stop = (start + BLOCK_ROWS).clamp(max=row_count)
    for tree in builder.loop(0, tree_count):
        for first_row in builder.loop(start, stop, INTERLEAVED_ROWS):
            rows = X + first_row * feature_count
            nodes = [Variable(roots[tree].to("i64")) for _ in range(INTERLEAVED_ROWS)]
            previous_sum = Variable(builder.as_index(-1))
            with builder.repeat() as repeat_if:
                for k, node in enumerate(nodes):
                    x = (rows + k * feature_count)[features[node.value].to("i64")]
                    side = (x > values[node.value]).to("i64")
                    node.value = children[node.value * 2 + side].to("i64")
                node_sum = sum((node.value for node in nodes[1:]), nodes[0].value)
                has_moved = node_sum > previous_sum.value
                previous_sum.value = node_sum
                repeat_if(has_moved)
            for k, node in enumerate(nodes):
                sums[first_row + k] += values[node.value]
