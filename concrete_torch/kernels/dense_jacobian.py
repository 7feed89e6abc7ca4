"""A Jacobian stored as a dense matrix, with the interface of `normal_equations.Jacobian`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from concrete_torch.kernels.normal_equations import GramMatrix
from concrete_torch.kernels.simd.launch import supports_simd
from concrete_torch.kernels.simd.tiles import get_tile_width

# On a CPU, a Gram matrix is built in strips of this height, which skips most of its lower triangle.
_STRIP_HEIGHT = 64


@dataclass(frozen=True)
class DenseJacobian:
    """The Jacobian of each network's weighted residuals.

    Attributes:
        matrix: J, [networks, rows, weights].
        residuals: [networks, rows].
    """

    matrix: Tensor  # J, [networks, rows, weights]
    residuals: Tensor  # [networks, rows]

    def multiply(self, vectors: Tensor) -> Tensor:
        """Compute J v.

        Args:
            vectors: v, [networks, weights].

        Returns:
            [networks, rows].
        """
        return torch.bmm(vectors[:, None], self.matrix.mT)[:, 0]

    def multiply_transposed(self, vectors: Tensor, active_mask: Tensor) -> Tensor:
        """Compute J' v.

        Args:
            vectors: v, [networks, rows].
            active_mask: Ignored, since every network is computed.

        Returns:
            [networks, weights].
        """
        return torch.bmm(vectors[:, None], self.matrix)[:, 0]

    def compute_weight_gram(self) -> GramMatrix:
        """Compute J'J, of size [weights, weights] for each network."""
        return _compute_gram(self.matrix.mT)

    def compute_row_gram(self) -> GramMatrix:
        """Compute JJ', of size [rows, rows] for each network."""
        return _compute_gram(self.matrix)


def _compute_gram(vectors: Tensor) -> GramMatrix:
    """The inner products of `vectors` [networks, size, length], padded for the SIMD solver."""
    network_count, size, _ = vectors.shape
    if not supports_simd(vectors):
        return GramMatrix(torch.bmm(vectors, vectors.mT), size)
    padded_size = size + -size % get_tile_width(vectors)
    gram = vectors.new_zeros(network_count, padded_size, padded_size)
    for start in range(0, size, _STRIP_HEIGHT):
        strip = slice(start, min(start + _STRIP_HEIGHT, size))
        gram[:, strip, start:size] = torch.bmm(vectors[:, strip], vectors[:, start:].mT)
    return GramMatrix(gram, size)
