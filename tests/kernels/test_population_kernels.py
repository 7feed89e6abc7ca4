"""The optimisers' kernels at every vector width, against loops and the float64 reference."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensors import SEEDS, assert_matches, convert_strided, draw_normal
from torch.testing import assert_close

from concrete_torch.kernels import populations, use_vector_bits
from concrete_torch.kernels.elementwise import fuse_elementwise
from concrete_torch.kernels.randomness import RandomSource

CPU = torch.device("cpu")
SHAPES = st.tuples(
    st.integers(1, 3), st.sampled_from([1, 2, 5, 34, 141]), st.sampled_from([1, 3, 8, 21, 37])
)


def draw_uniform(seed, *shape):
    return RandomSource(seed, CPU, torch.float64).uniform(*shape)


def combine(a, b, c, *, gain):
    smooth = (a * gain - b).exp() + (1 - c).abs().sqrt() / (2 + b * b) - (-a).clamp(-1.0, 0.5)
    return smooth.where(a < c, (b * 4).frac().copysign(c))


@given(seed=SEEDS, shape=SHAPES, masks=st.lists(st.integers(0, 7), min_size=2, max_size=2))
def test_a_fused_formula_broadcasts_as_torch_does(vector_bits, dtype, seed, shape, masks):
    shapes = [[size if mask >> k & 1 else 1 for k, size in enumerate(shape)] for mask in masks]
    operands = [draw_normal(seed + k, *s) for k, s in enumerate((shapes[0], shapes[1][1:], shape))]
    actual = fuse_elementwise(combine)(*(convert_strided(t, dtype) for t in operands), gain=0.5)
    assert_matches(actual, combine(*operands, gain=0.5))


def test_clamping_keeps_nan(vector_bits, dtype):
    positions = torch.tensor([math.nan, math.inf, -math.inf, 0.5] * 5, dtype=dtype)
    bound = torch.ones(20, dtype=dtype)
    actual = populations.clamp_positions(positions, -bound, bound)
    assert_close(actual, positions.clamp(-1, 1), equal_nan=True)


@given(seed=SEEDS, shape=SHAPES)
def test_the_chain_follows_its_recurrence(vector_bits, dtype, seed, shape):
    positions, leader_count = draw_normal(seed, *shape), max(1, shape[1] // 3)
    leaders = draw_normal(seed + 1, shape[0], leader_count, shape[2])
    expected = torch.cat((leaders, positions[:, leader_count:]), 1)
    for index in range(leader_count, shape[1]):
        expected[:, index] = (expected[:, index] + expected[:, index - 1]) / 2
    chain = populations.ChainAverage(shape[1] - leader_count, positions.to(dtype))
    assert_matches(chain(*(convert_strided(t, dtype) for t in (leaders, positions))), expected)


@given(seed=SEEDS, shape=SHAPES)
def test_sampling_inverts_the_cumulative_weights(vector_bits, dtype, seed, shape):
    runs, weight_count, sample_count = shape
    weights = draw_normal(seed, runs, weight_count).clamp(min=0)
    uniforms = draw_uniform(seed, runs, sample_count)
    actual = populations.sample_indices(convert_strided(weights, dtype), uniforms.to(dtype))
    for run, cumulative in enumerate(weights.cumsum(1).numpy()):
        expected = np.searchsorted(cumulative, uniforms[run].numpy() * cumulative[-1])
        assert actual[run].tolist() == expected.tolist()


@given(seed=SEEDS, shape=SHAPES)
def test_each_pair_gives_two_opposite_blends(vector_bits, dtype, seed, shape):
    (runs, population, length), positions = shape, draw_normal(seed, *shape)
    pair_count = (population + 1) // 2
    indices = (draw_uniform(seed, runs, 2 * pair_count) * population).long()
    fractions = draw_normal(seed + 1, runs, pair_count, length)
    a, b = positions[torch.arange(runs)[:, None], indices].chunk(2, 1)
    expected = torch.cat((a + fractions * (b - a), b + fractions * (a - b)), 1)[:, :population]
    arguments = convert_strided(positions, dtype), indices, convert_strided(fractions, dtype)
    assert_matches(populations.blend_pairs(*arguments), expected)


@given(
    keys=st.lists(
        st.one_of(
            st.floats(min_value=-9, width=32), st.just(math.nan), st.sampled_from([0.0, -1.0, 2.0])
        ),
        min_size=1,
        max_size=70,
    ),
    fraction=st.floats(0.01, 1),
)
def test_the_elite_and_the_smallest_keys_are_selected_despite_ties_and_nan(
    vector_bits, dtype, keys, fraction
):
    table, count = torch.tensor([keys, keys[::-1]], dtype=dtype), math.ceil(fraction * len(keys))
    fitness = draw_normal(count, *table.shape).to(dtype)
    indices = populations.select_with_elite(table, fitness, count)
    table.scatter_(1, fitness.argmin(1, keepdim=True), -math.inf)
    assert [len(set(row)) for row in indices.tolist()] == [count, count]
    table = table.nan_to_num(math.inf, math.inf, -math.inf)
    assert torch.equal(table.gather(1, indices).sort().values, table.sort().values[:, :count])


@given(seed=SEEDS, shape=SHAPES, non_finite_value=st.sampled_from([math.nan, math.inf, -math.inf]))
def test_the_best_is_the_lowest_finite_value_so_far(
    vector_bits, dtype, seed, shape, non_finite_value
):
    positions, values = (convert_strided(draw_normal(seed, *s), dtype) for s in (shape, shape[:2]))
    best_position, best_fitness = positions[:, :1] + 9, values[:, :1].flip(0) - 1
    values = values.where(values > -1.2, non_finite_value)
    fitness, *best = populations.update_best(positions, values, best_position, best_fitness)
    assert torch.equal(fitness, values.where(values.isfinite(), math.inf))
    minimum, index = torch.cat((best_fitness, fitness), 1).min(1, keepdim=True)
    candidates = torch.cat((best_position, positions), 1)
    assert torch.equal(best[0], candidates.take_along_dim(index[..., None], 1))
    assert torch.equal(best[1], minimum)


@given(seed=SEEDS, shape=SHAPES)
def test_means_and_repeated_additions_match_numpy(vector_bits, dtype, seed, shape):
    positions, values = draw_normal(seed, *shape), draw_normal(seed + 1, shape[0], 9)
    means = populations.average_coordinates(convert_strided(positions, dtype))
    assert_matches(means, torch.tensor(positions.numpy().mean(2, keepdims=True)))
    indices = (draw_uniform(seed, *values.shape) * shape[1] * shape[2]).long()
    actual, expected = positions.to(dtype).contiguous().clone(), positions.flatten(1).numpy().copy()
    populations.add_at_(actual, indices, convert_strided(values, dtype))
    np.add.at(expected, (np.arange(shape[0])[:, None], indices.numpy()), values.numpy())
    assert_matches(actual.flatten(1), torch.tensor(expected))


@given(seed=SEEDS, shape=SHAPES)
def test_gathers_match_indexing(vector_bits, dtype, seed, shape):
    first, second = (convert_strided(draw_normal(seed + k, *shape), dtype) for k in range(2))
    uniforms, population = draw_uniform(seed, *shape).to(dtype), shape[1]
    indices, runs = (uniforms[..., 0] * 2 * population).long(), torch.arange(shape[0])[:, None]
    expected = torch.cat((first, second), 1)[runs, indices]
    assert torch.equal(populations.gather_from_union(first, second, indices), expected)
    fitness = populations.gather_from_union(first[..., 0], second[..., 0], indices[:, :2])
    assert torch.equal(fitness, expected[:, :2, 0])
    expected = first[runs[..., None], (uniforms * population).long(), torch.arange(shape[2])]
    assert torch.equal(populations.gather_random_coordinates(first, uniforms), expected)


@given(seed=SEEDS, count=st.sampled_from([0, 1, 7, 33, 4096, 9001]))
def test_a_seed_gives_the_same_numbers_at_every_width(vector_bits, dtype, seed, count):
    actual = RandomSource(seed, CPU, dtype).uniform(count)
    with use_vector_bits(0):
        assert torch.equal(actual.double(), draw_uniform(seed, count))


@pytest.mark.parametrize("seed", range(3))
def test_random_numbers_are_uniform_and_independent(seed):
    source = RandomSource(seed, CPU, torch.float64)
    first, second = source.uniform(2**18).numpy(), source.uniform(2**18).numpy()
    assert stats.kstest(first, "uniform").pvalue > 1e-4
    lagged = [np.roll(first, lag) for lag in (1, 2, 8, 4096, 2**16)]
    low_bits = first * 2**20 % 1
    for other in (second, draw_uniform(seed + 1, 2**18).numpy(), low_bits, *lagged):
        counts = np.histogram2d(first, other, 16, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(counts.ravel()).pvalue > 1e-4
