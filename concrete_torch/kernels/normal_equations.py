"""The Jacobian of stacked networks, its Gram matrices, and their shifted linear systems.

For one layer and one row, d(residual)/dW[i, j] = delta[i] * input[j]. Every product that LM needs
follows from those two factors, so J itself is never stored as a dense matrix.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, compute_activations, estimate_forward_cost
from concrete_torch.kernels.simd import normal_equations as simd
from concrete_torch.kernels.simd.launch import CACHE_LINE_ELEMENTS, launch_kernel, supports_simd
from concrete_torch.kernels.simd.networks import emit_jacobian_factors
from concrete_torch.kernels.simd.tiles import TILE_HEIGHT, get_tile_width
from concrete_torch.runtime.devices import compute_chunk_size, get_device_profile

# With few networks, Gram matrices are summed in row segments, to make this many work items.
_MIN_GRAM_ITEMS = 4
_MIN_SEGMENT_ROWS = 384


@dataclass(frozen=True)
class GramMatrix:
    """A batch of symmetric matrices G.

    Attributes:
        padded: [networks, padded size, padded size]. Only the upper triangle of the first `size`
            rows and columns is valid.
        size: The order of G.
    """

    padded: Tensor  # [networks, at least size, the same]
    size: int

    def to_dense(self) -> Tensor:
        """Return both triangles without padding, as [networks, size, size]."""
        upper = self.padded[:, : self.size, : self.size].triu()
        return upper + upper.triu(1).mT

    def solve_shifted(self, shift: Tensor, right_side: Tensor, active_mask: Tensor) -> Tensor:
        """Solve (G + shift * I) x = right_side by Cholesky factorisation.

        Args:
            shift: [networks].
            right_side: [networks, at least size]. Entries past `size` are padding.
            active_mask: [networks]. The result is unspecified where it is false.

        Returns:
            x, padded with zeros like `right_side`. It is not finite if the factorisation fails.
        """
        network_count, padded_size, _ = self.padded.shape
        size, vector_stride = self.size, right_side.shape[1]
        if supports_simd(self.padded, shift, right_side) and not padded_size % (
            width := get_tile_width(shift)
        ):
            solutions = right_side.new_zeros(right_side.shape)
            tensors = self.padded, shift, right_side, active_mask, solutions
            launch_kernel(
                simd.emit_shifted_solve,
                (),
                (*tensors, size, padded_size, vector_stride),
                item_count=network_count,
                item_cost=padded_size**3 / 5,
                scratch_size=simd.count_solver_scratch(padded_size, width),
            )
            return solutions
        factor, failed = self._factorize(shift)
        half = torch.linalg.solve_triangular(factor, right_side[:, :size, None], upper=False)
        solutions = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
        return pad(solutions.masked_fill_(failed[:, None], math.nan), (0, vector_stride - size))

    def count_effective_parameters(self, shift: Tensor) -> Tensor:
        """Compute the sum of e / (e + shift) over each matrix's eigenvalues e.

        Args:
            shift: [networks].

        Returns:
            [networks], NaN where the Cholesky factorisation fails.
        """
        factor, failed = self._factorize(shift)
        identity = torch.eye(self.size, dtype=factor.dtype, device=factor.device)
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        count: Tensor = (1 - shift[:, None] * inverse.square_().sum(1)).sum(1)
        return count.masked_fill_(failed, math.nan)

    def _factorize(self, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The lower Cholesky factors of G + shift * I, and which of them failed."""
        # The transpose is a column-major lower triangle, which LAPACK takes without copying.
        factor = self.padded[:, : self.size, : self.size].triu().mT
        factor.diagonal(dim1=1, dim2=2).add_(shift[:, None])
        status = torch.empty(len(factor), dtype=torch.int32, device=factor.device)
        torch.linalg.cholesky_ex(factor, out=(factor, status))
        return factor, status.bool()


@dataclass(frozen=True)
class Jacobian:
    """The Jacobian J [networks, rows, weights] of scale * (output - target), in factored form.

    Attributes:
        layout: The networks' layout.
        activations: Each layer's inputs, [networks, layout.activation_count, padded rows].
        deltas: The residual's derivative by each unit's weighted sum, [networks, layout.unit_count,
            padded rows].
        residuals: [networks, padded rows].
        row_count: The number of rows before padding.
        uses_simd: Whether the SIMD kernels compute the products.
    """

    layout: Layout
    activations: Tensor  # [networks, layout.activation_count, padded rows]
    deltas: Tensor  # [networks, layout.unit_count, padded rows]
    residuals: Tensor  # [networks, padded rows]
    row_count: int
    uses_simd: bool

    def multiply(self, vectors: Tensor) -> Tensor:
        """Compute J v.

        Args:
            vectors: v, [networks, weights].

        Returns:
            [networks, padded rows].
        """
        pairs = zip(self.layout.split(vectors), self._split_factors(), strict=True)
        terms = [torch.bmm(layer, inputs).mul_(deltas) for layer, (inputs, deltas) in pairs]
        return torch.cat(terms, 1).sum(1)

    def multiply_transposed(self, vectors: Tensor, active_mask: Tensor) -> Tensor:
        """Compute J' v.

        Args:
            vectors: v, [networks, padded rows].
            active_mask: [networks]. The result is unspecified where it is false.

        Returns:
            [networks, weights].
        """
        if not self.uses_simd:
            pairs = self._split_factors()
            blocks = [torch.bmm(deltas * vectors[:, None], inputs.mT) for inputs, deltas in pairs]
            return torch.cat([block.flatten(1) for block in blocks], 1)
        (network_count, stride), size = self.residuals.shape, self.layout.size
        products = vectors.new_zeros(network_count, size)
        launch_kernel(
            simd.emit_transposed_product,
            (),
            (*self._get_kernel_arguments(), vectors, active_mask, products, size, stride),
            item_count=network_count,
            item_cost=2 * size * stride,
            scratch_size=stride,
        )
        return products

    def compute_weight_gram(self) -> GramMatrix:
        """Compute J'J, of size [weights, weights] for each network."""
        (network_count, stride), size = self.residuals.shape, self.layout.size
        if not self.uses_simd:
            return GramMatrix(self._compute_weight_gram_reference(), size)
        width = get_tile_width(self.deltas)
        padded_size = size + -size % width
        # An odd number of cache lines keeps the rows of J in different cache sets.
        line_count = math.ceil((padded_size + width) / CACHE_LINE_ELEMENTS) | 1
        jacobian_stride = line_count * CACHE_LINE_ELEMENTS
        max_rows = max(
            _MIN_SEGMENT_ROWS, self.row_count / math.ceil(_MIN_GRAM_ITEMS / network_count)
        )
        segment_length = compute_chunk_size(self.row_count, math.ceil(max_rows))
        segment_count = math.ceil(self.row_count / segment_length)
        grams = self.deltas.new_empty(segment_count, network_count, padded_size, padded_size)
        sizes = network_count, size, padded_size, jacobian_stride
        chunk_width = jacobian_stride + self.layout.activation_count
        launch_kernel(
            simd.emit_weight_gram,
            (),
            (*self._get_kernel_arguments(), grams, *sizes, stride, self.row_count, segment_length),
            item_count=segment_count * network_count,
            item_cost=segment_length * padded_size**2 / 2,
            scratch_size=simd.JACOBIAN_CHUNK_ROWS * chunk_width + width,
        )
        total = grams[0]
        for segment in range(1, segment_count):
            total += grams[segment]
        return GramMatrix(total, size)

    def compute_row_gram(self) -> GramMatrix:
        """Compute JJ', of size [rows, rows] for each network."""
        network_count, stride = self.residuals.shape
        if not self.uses_simd:
            gram = self.deltas.new_zeros(network_count, stride, stride)
            for inputs, deltas in self._split_factors():
                gram.addcmul_(torch.bmm(inputs.mT, inputs), torch.bmm(deltas.mT, deltas))
            return GramMatrix(gram, self.row_count)
        gram, width = (
            self.deltas.new_empty(network_count, stride, stride),
            get_tile_width(self.deltas),
        )
        launch_kernel(
            simd.emit_row_gram,
            (),
            (*self._get_kernel_arguments(), gram, stride, self.row_count),
            item_count=network_count * stride // width,
            item_cost=width * stride * self.layout.activation_count,
            scratch_size=2 * TILE_HEIGHT * width,
        )
        return GramMatrix(gram, self.row_count)

    def _compute_weight_gram_reference(self) -> Tensor:
        (network_count, stride), size = self.residuals.shape, self.layout.size
        max_elements = get_device_profile(self.deltas.device).max_lm_batch_elements
        chunk_rows = max(1024, max_elements // (network_count * size))
        gram = self.deltas.new_zeros(network_count, size, size)
        for start in range(0, stride, chunk_rows):
            rows = slice(start, start + chunk_rows)
            pairs = self._split_factors()
            blocks = [
                deltas[:, :, None, rows] * inputs[:, None, :, rows] for inputs, deltas in pairs
            ]
            transposed = torch.cat([block.flatten(1, 2) for block in blocks], 1)
            gram.baddbmm_(transposed, transposed.mT)
        return gram

    def _split_factors(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's inputs, followed by a row of ones, and its deltas."""
        unit_counts, column_counts = zip(*self.layout.shapes, strict=True)
        inputs = self.activations.split_with_sizes(column_counts, 1)
        return list(zip(inputs, self.deltas.split_with_sizes(unit_counts, 1), strict=True))

    def _get_kernel_arguments(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.activations, self.deltas, self.layout.span_table


def compute_jacobian(
    weights: Tensor, weight_mask: Tensor, rows: RowBatch, layout: Layout, activation: Activation
) -> Jacobian:
    """Compute each network's residuals and Jacobian on its table.

    Args:
        weights: [networks, layout.size], zero where a network is padded.
        weight_mask: [networks, layout.size], false where a network is padded.
        rows: One table for each network.
        layout: The layout to which the networks are padded.
        activation: The hidden units' activation.

    Returns:
        The Jacobian. A padded unit outputs zero, so the columns for padding are zero.
    """
    network_count, stride = rows.scale.shape
    if rows.supports_simd(weights):
        activations = weights.new_empty(network_count, layout.activation_count, stride)
        deltas = weights.new_empty(network_count, layout.unit_count, stride)
        residuals, width = weights.new_empty(network_count, stride), get_tile_width(weights)
        launch_kernel(
            emit_jacobian_factors,
            (activation,),
            (
                *(weights, weight_mask, layout.span_table, rows.inputs, rows.targets, rows.scale),
                *(activations, deltas, residuals, layout.size, stride),
            ),
            item_count=network_count * stride // width,
            item_cost=2 * width * estimate_forward_cost(layout),
        )
        return Jacobian(layout, activations, deltas, residuals, rows.row_count, uses_simd=True)
    layers, scale = layout.split(weights), rows.scale[:, None]
    *layer_inputs, outputs = compute_activations(layers, rows.inputs, activation)
    for hidden_output, mask in zip(layer_inputs[1:], layout.split(weight_mask), strict=False):
        hidden_output *= mask[..., -1:]
    layer_deltas = [scale]
    for layer, layer_input in zip(layers[:0:-1], layer_inputs[:0:-1], strict=True):
        gradient = torch.bmm(layer[..., :-1].mT, layer_deltas[0])
        layer_deltas.insert(0, gradient.mul_(activation.compute_derivative(layer_input)))
    ones = torch.ones_like(scale)
    activations = torch.cat([block for inputs in layer_inputs for block in (inputs, ones)], 1)
    residuals = (outputs[:, 0] - rows.targets).mul_(rows.scale)
    deltas = torch.cat(layer_deltas, 1)
    return Jacobian(layout, activations, deltas, residuals, rows.row_count, uses_simd=False)
