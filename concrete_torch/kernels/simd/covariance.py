"""The Gaussian process's covariance. Queries run along the vector lanes."""

from concrete_torch.kernels.simd.builder import Builder, Pointer, Value, Variable
from concrete_torch.kernels.simd.functions import emit_tanh

RADIAL_TERM_COUNT = 2
# The mismatch term saturates at this difference between two standardised inputs.
MISMATCH_SCALE = 0.03
# One wide value spans these vectors, which interleaves the long dependency chains of exp.
VECTORS_PER_ITEM = 4
_VECTORS_PER_PASS = 2


def emit_tanh_sums(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    gain: float,
    columns: Pointer,
    centers: Pointer,
    sums: Pointer,
    center_count: Value,
    stride: Value,
) -> None:
    """The sum of tanh(gain * (x - center)) over its column's centers, for one vector of x."""
    offset = item * builder.lanes
    x, total = columns.load(offset), Variable(builder.splat(0.0))
    centers += offset // stride * center_count
    for index in builder.loop(0, center_count):
        total.value += emit_tanh((x - centers[index]) * gain)
    sums[offset] = total.value


def _emit_partial_terms(
    queries: Pointer, point: Pointer, factors: Pointer, length: Value, terms: Pointer, count: int
) -> None:
    """Over `length` inputs: the radial terms' squared distances, then the product terms.

    `queries` is [length, 2, item width], `point` [length, 2], and `terms` [count, item width].
    """
    builder, product_count = queries.builder, count - RADIAL_TERM_COUNT
    width, lanes = VECTORS_PER_ITEM * builder.lanes, _VECTORS_PER_PASS * builder.lanes
    for offset in builder.loop(0, width, lanes):
        sums = [Variable(builder.constant(0.0, builder.float_type, lanes)) for _ in range(count)]
        for index in builder.loop(0, length):
            query = queries + (index * (2 * width) + offset)
            source = factors + index * (count + product_count)
            difference = query.load(0, lanes) - point[index * 2]
            square = difference * difference
            gap = (query.load(width, lanes) - point[index * 2 + 1]).abs()
            mismatch = gap.clamp(max=MISMATCH_SCALE)
            for t, total in enumerate(sums):
                if t < RADIAL_TERM_COUNT:
                    total.value += square * source[t]
                else:
                    total.value = (
                        total.value + gap * source[t] + mismatch * source[t + product_count]
                    )
        for t, total in enumerate(sums):
            terms[offset + t * width] = total.value
    for t in range(RADIAL_TERM_COUNT, count):
        terms[t * width] = terms.load(t * width, width).exp_bounded(-1.0)


def emit_covariance(
    builder: Builder,
    item: Value,
    scratch: Pointer,
    term_count: int,
    query_compositions: Pointer,
    query_ages: Pointer,
    query_age_counts: Pointer,
    compositions: Pointer,
    ages: Pointer,
    point_order: Pointer,
    composition_starts: Pointer,
    age_indices: Pointer,
    output: Pointer,
    composition_count: Value,
    composition_length: Value,
    age_count: Value,
    age_length: Value,
    max_query_ages: Value,
    stride: Value,
    factors: Pointer,
    variances: Pointer,
    coefficients: Pointer | None = None,
) -> None:
    """One block of compositions, each queried at up to `query_age_counts[item]` ages.

    `query_compositions` is [items, inputs, 2, width], and `query_ages` [items, ages, 2, width].
    `output` is [points, `stride`] or, with `coefficients`, zeros of shape [query ages, `stride`].
    """
    width = VECTORS_PER_ITEM * builder.lanes
    size, query_age_count = term_count * width, query_age_counts[item]
    query_compositions += item * composition_length * (2 * width)
    query_ages += item * max_query_ages * age_length * (2 * width)
    output, age_terms = output + item * width, scratch + size
    age_factors = factors + composition_length * (2 * term_count - RADIAL_TERM_COUNT)
    for age in builder.loop(0, age_count):
        for k in builder.loop(0, query_age_count):
            terms, point = (
                age_terms + (age * query_age_count + k) * size,
                ages + age * age_length * 2,
            )
            queries = query_ages + k * (2 * width)
            _emit_partial_terms(queries, point, age_factors, age_length, terms, term_count)
            for t in range(RADIAL_TERM_COUNT, term_count):
                terms[t * width] = terms.load(t * width, width) * variances[t]

    def compute_covariance(terms: Pointer) -> Value:
        def load_pair(t: int) -> tuple[Value, Value]:
            return scratch.load(t * width, width), terms.load(t * width, width)

        matern, exponential = (
            Value.__add__(*load_pair(t)).sqrt() for t in range(RADIAL_TERM_COUNT)
        )
        covariance = (matern * variances[0] + variances[0]) * matern.exp_bounded(-1.0)
        covariance += exponential.exp_bounded(-1.0) * variances[1]
        for t in range(RADIAL_TERM_COUNT, term_count):
            covariance += Value.__mul__(*load_pair(t))
        return covariance

    for composition in builder.loop(0, composition_count):
        point = compositions + composition * composition_length * 2
        _emit_partial_terms(
            query_compositions, point, factors, composition_length, scratch, term_count
        )
        bounds = composition_starts[composition], composition_starts[composition + 1]
        for position in builder.loop(*bounds):
            index = point_order[position]
            terms = age_terms + age_indices[index] * query_age_count * size
            if coefficients is None:
                output[index * stride] = compute_covariance(terms)
                continue
            for k in builder.loop(0, query_age_count):
                product = compute_covariance(terms + k * size) * coefficients[index]
                output[k * stride] = output.load(k * stride, width) + product
