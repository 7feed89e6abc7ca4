import math

import torch
from hypothesis import given
from hypothesis import strategies as st
from tensors import draw_normal
from torch.testing import assert_close

from concrete_torch.kernels import use_vector_bits
from concrete_torch.kernels.gaussian_update import update_separable_gaussian


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 37), st.integers(0, 99))
def test_the_kernel_matches_the_reference(vector_bits, dtype, runs, population, length, seed):
    distribution = draw_normal(seed, 2, runs, 1, length).abs() + 0.1
    positions = draw_normal(seed + 1, runs, population, length)
    # Rounding makes ties.
    fitness = draw_normal(seed + 2, runs, population).mul(3).round()
    fitness[fitness > 3] = math.inf
    weights, upper = draw_normal(seed + 3, 2, population) / 50, torch.full((length,), 1.5)
    tensors = [t.to(dtype) for t in (distribution, positions, fitness, weights, -upper, upper)]
    with use_vector_bits(0):
        expected = update_separable_gaussian(*tensors)
    assert_close(update_separable_gaussian(*tensors), expected, atol=1e-5, rtol=1e-4)
