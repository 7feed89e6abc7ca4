"""A module that the perceptron kernels cannot run, so that both sides need `torch.func`."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class ResidualNetwork(nn.Module):
    """GELU layers, and a linear path from the inputs to the output."""

    def __init__(self, input_count: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        shapes = pairwise((input_count, *hidden))
        layers = [layer for shape in shapes for layer in (nn.Linear(*shape), nn.GELU())]
        self.body = nn.Sequential(*layers, nn.Linear(hidden[-1], 1))
        self.skip = nn.Linear(input_count, 1, bias=False)

    def forward(self, X: Tensor) -> Tensor:
        return self.body(X) + self.skip(X)


def create_residual_networks(
    input_count: int, hidden: tuple[int, ...], count: int
) -> list[nn.Module]:
    torch.manual_seed(0)
    return [ResidualNetwork(input_count, hidden) for _ in range(count)]
