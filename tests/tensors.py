"""Seeded tensors, and their comparison with float64 results."""

import torch
from hypothesis import strategies as st
from torch.testing import assert_close

SEEDS = st.integers(0, 2**16)
# One row, and counts on both sides of each vector and tile width.
ROW_COUNTS = st.sampled_from([1, 2, 7, 8, 15, 17, 23, 24, 25, 33, 97, 150])
HIDDEN_WIDTHS = st.lists(st.sampled_from([1, 2, 3, 4, 5, 7, 9, 16]), min_size=1, max_size=3).map(
    tuple
)


def draw_normal(seed, *shape):
    """Non-contiguous float64 values that float32 holds exactly."""
    values = torch.randn(*shape, 2, generator=torch.Generator().manual_seed(seed))
    return values.double()[..., 0]


def convert_strided(tensor, dtype):
    """`tensor` as `dtype`, and still not contiguous."""
    return torch.stack((tensor, tensor), -1).to(dtype)[..., 0]


def assert_matches(actual, expected, float32_tolerance=2e-5):
    """The tolerance is relative to the largest expected value."""
    tolerance = float32_tolerance if actual.dtype == torch.float32 else 1e-10
    scale = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
    assert_close(actual.double(), expected, rtol=0, atol=tolerance * scale)


def draw_for_shape(*shape):
    """Standard normal float64 values, seeded by the shape."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator)
