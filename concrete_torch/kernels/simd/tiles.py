"""The register-blocked matrix product on which the network and linear-algebra kernels are built.

A tile is up to `TILE_HEIGHT` rows of a few vectors each: enough independent sums to hide the
latency of a multiply-add, and few enough to stay in registers.
"""

from collections.abc import Callable, Iterator

from torch import Tensor

from concrete_torch.kernels.simd.builder import BIT_COUNTS, Builder, Index, Pointer, Value, Variable
from concrete_torch.kernels.simd.launch import get_lane_count, get_vector_bits

type Tile = list[list[Value]]

TILE_HEIGHT = 4
# By vector width. Every tile width in elements is then a multiple of TILE_HEIGHT, and divides 96.
_VECTORS_PER_TILE_ROW = {128: 4, 256: 3, 512: 2}
_MAX_UNROLLED_DEPTH = 8


def get_tile_width(tensor: Tensor) -> int:
    """Get the number of elements of `tensor`'s type in one row of a tile."""
    return get_lane_count(tensor) * _VECTORS_PER_TILE_ROW[get_vector_bits()]


def get_vector_offsets(builder: Builder) -> range:
    """The offset of each vector in a tile's row. The range's `stop` is the tile's width."""
    vector_count = _VECTORS_PER_TILE_ROW[builder.lanes * BIT_COUNTS[builder.float_type]]
    return range(0, vector_count * builder.lanes, builder.lanes)


def fill_tile(builder: Builder, values: list[Value] | list[float]) -> Tile:
    """A tile whose row r is `values[r]` in every lane."""
    return [[builder.splat(value)] * len(get_vector_offsets(builder)) for value in values]


def load_tile(source: Pointer, stride: Index, height: int = TILE_HEIGHT) -> Tile:
    offsets = get_vector_offsets(source.builder)
    rows = [source + stride * row for row in range(height)]
    return [[row.load(offset) for offset in offsets] for row in rows]


def store_tile(target: Pointer, stride: Index, tile: Tile) -> None:
    for row, vectors in enumerate(tile):
        for offset, vector in zip(get_vector_offsets(target.builder), vectors, strict=True):
            (target + stride * row)[offset] = vector


def map_tile(function: Callable[..., Value], *tiles: Tile) -> Tile:
    return [list(map(function, *rows)) for rows in zip(*tiles, strict=True)]


def fold_tile(tile: Tile, count: Index, update: Callable[[Tile, Index], Tile]) -> Tile:
    """Apply `update(tile, k)` for k in range(`count`), with the tile held in registers."""
    if isinstance(count, int) and count <= _MAX_UNROLLED_DEPTH:
        for k in range(count):
            tile = update(tile, k)
        return tile
    variables = [[Variable(vector) for vector in row] for row in tile]
    for index in tile[0][0].builder.loop(0, count):
        updated = update([[variable.value for variable in row] for row in variables], index)
        for variable_row, row in zip(variables, updated, strict=True):
            for variable, vector in zip(variable_row, row, strict=True):
                variable.value = vector
    return [[variable.value for variable in row] for row in variables]


def add_product(
    tile: Tile,
    left: Pointer,
    left_strides: tuple[Index, Index],
    right: Pointer,
    right_stride: Index,
    depth: Index,
    *,
    negate: bool = False,
) -> Tile:
    """tile[r, j] + sum over k < `depth` of left[r, k] * right[k, j], or minus it if `negate`."""
    left_rows = [left + left_strides[0] * row for row in range(len(tile))]

    def add_outer_product(sums: Tile, k: Index) -> Tile:
        (vectors,) = load_tile(right + right_stride * k, 0, 1)
        offset, updated = left_strides[1] * k, []
        for left_row, row in zip(left_rows, sums, strict=True):
            factor = left.builder.splat(left_row[offset])
            pairs = zip(row, vectors, strict=True)
            updated.append([s - factor * v if negate else s + factor * v for s, v in pairs])
        return updated

    return fold_tile(tile, depth, add_outer_product)


def split_into_tiles(builder: Builder, row_count: Index) -> Iterator[tuple[Index, int]]:
    """Loop over the fewest tiles of nearly equal height, yielding each first row and height."""
    start: Index = 0
    tiles_left = (row_count + (TILE_HEIGHT - 1)) // TILE_HEIGHT
    for height in range(TILE_HEIGHT, 0, -1):
        excess = row_count - start - tiles_left * (height - 1)
        tile_count = max(excess, 0) if isinstance(excess, int) else excess.clamp(min=0)
        stop = start + tile_count * height
        if isinstance(tile_count, int) and tile_count <= 1:
            yield from [(start, height)] * tile_count
        else:
            yield from ((first_row, height) for first_row in builder.loop(start, stop, height))
        start, tiles_left = stop, tiles_left - tile_count
