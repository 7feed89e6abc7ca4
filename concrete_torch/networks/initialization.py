"""Initial weights by Nguyen and Widrow's rule, as MATLAB's initnw applies it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from concrete_torch.kernels.activations import Activation
from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.networks.architectures import group_by_architecture
from concrete_torch.runtime.seeds import derive_seed


def draw_uniform_weights(
    input_count: int, architectures: Sequence[Architecture], seed: int
) -> Tensor:
    """Draw every weight uniformly from [-1, 1), as [networks, largest size].

    The random stream depends only on `seed` and the architecture, so a network's initial weights do
    not depend on the other architectures or on the device.
    """
    groups = group_by_architecture(architectures)
    sizes = {hidden: Layout(input_count, hidden).size for hidden in groups}
    weights = torch.zeros(len(architectures), max(sizes.values()), dtype=torch.float32)
    for hidden, indices in groups.items():
        random = RandomSource(derive_seed(seed, hidden), weights.device, weights.dtype)
        weights[indices, : sizes[hidden]] = random.uniform(len(indices), sizes[hidden]) * 2 - 1
    return weights


def apply_nguyen_widrow(
    uniform: Tensor, layout: Layout, widths: Tensor, inputs: Tensor, activation: Activation
) -> Tensor:
    """Distribute each hidden layer's unsaturated regions evenly over the range of its inputs.

    Args:
        uniform: Draws from [-1, 1), [networks, layout.size], zero where a network is padded.
        layout: The layout to which the networks are padded.
        widths: Each network's unpadded hidden widths, [networks, layers].
        inputs: Each network's training rows, [networks, inputs, rows].
        activation: The hidden units' activation.

    Returns:
        The initial weights, [networks, layout.size].
    """
    weights = uniform.clone()
    low, high = inputs.amin(2).unsqueeze(1), inputs.amax(2).unsqueeze(1)
    for layer, width in zip(layout.split(weights)[:-1], widths.T[..., None, None], strict=True):
        is_varying = high > low
        index = torch.arange(layer.shape[1], device=layer.device).view(1, -1, 1)
        unit_mask = index < width
        fan_in = is_varying.sum(2, keepdim=True).clamp(min=1).to(width.dtype)
        norm = 0.7 * width ** (1 / fan_in) * activation.active_half_width
        matrix = torch.nn.functional.normalize(layer[..., :-1] * is_varying, dim=2) * norm
        spacing = (2 * index - (width - 1)) / (width - 1).clamp(min=1)
        bias = norm * spacing * unit_mask * (1 - 2 * (matrix[..., :1] < 0))
        matrix = matrix / torch.where(is_varying, (high - low) / 2, 1)
        layer[..., :-1] = matrix
        layer[..., -1:] = bias - (matrix * (high + low) / 2).sum(2, keepdim=True)
        low, high = (unit_mask.mT.to(layer.dtype) * bound for bound in (activation.minimum, 1))
    return weights
