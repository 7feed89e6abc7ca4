"""Wide ReLU networks on random Fourier features, trained together by Adam.

These networks are fitted to the residuals of a smooth network. The sines of the inputs let them
learn local structure, such as one laboratory's series of mixes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.kernels.activations import RELU
from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.kernels.networks import compute_outputs
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.networks.adam import Adam
from concrete_torch.runtime.cuda_graphs import capture_cuda_graph
from concrete_torch.runtime.devices import get_device_profile, get_scalar_tensor

# The pseudo-Huber loss is quadratic below this error, and linear above it.
HUBER_DELTA = 0.1
_INITIAL_SINE_GAIN = 0.5
_WARM_UP_STEPS = 30


@dataclass(frozen=True)
class FourierSettings:
    """The hyperparameters of `fit_fourier_networks`.

    Attributes:
        frequency_scale: The standard deviation of the frequencies, in cycles per unit of input.
        steps: The number of Adam steps.
        hidden: The widths of the hidden layers.
        frequency_count: The number of sines of each input.
        octaves: The base-2 logarithm of the ratio of the last frequency's scale to the first's.
        batch_rows: The number of rows in each network's minibatch.
        learning_rate: The scale of a schedule with a linear warm-up and a linear decay.
        weight_decay: AdamW's weight decay.
        input_noise: The standard deviation of the noise that is added to the training inputs.
    """

    frequency_scale: float  # the typical cycles per unit of input
    steps: int
    hidden: Architecture = (40, 32)
    frequency_count: int = 4  # for each input
    octaves: float = 0.0  # by which the first frequency is below the last
    batch_rows: int = 128
    learning_rate: float = 0.015
    weight_decay: float = 0.2
    input_noise: float = 0.05


@dataclass(frozen=True)
class FourierNetworks:
    """ReLU networks whose first layer takes x, followed by each sin(frequency * x + phase).

    Attributes:
        hidden: The widths of the hidden layers.
        frequencies: [networks, frequencies, inputs].
        phases: [networks, frequencies, inputs].
        weights: [networks, layout.size].
    """

    hidden: Architecture
    frequencies: Tensor  # [networks, frequencies, inputs]
    phases: Tensor  # [networks, frequencies, inputs]
    weights: Tensor  # [networks, size]; the first layer takes the inputs, then their sines

    @property
    def input_count(self) -> int:
        return self.frequencies.shape[2]

    @property
    def layout(self) -> Layout:
        return Layout((1 + self.frequencies.shape[1]) * self.input_count, self.hidden)

    def predict(self, X: Tensor) -> Tensor:
        """Evaluate every network.

        Args:
            X: The inputs, [rows, inputs].

        Returns:
            The outputs, [networks, rows].
        """
        return compute_outputs(self.weights, X, self.layout, RELU, (self.frequencies, self.phases))


def compute_loss_gradient(
    layers: Sequence[Tensor], inputs: Tensor, targets: Tensor, gradients: Sequence[Tensor]
) -> None:
    """Compute the gradient of each network's sum of sqrt(error^2 + HUBER_DELTA^2).

    Args:
        layers: The weight matrices, each [networks, units, fan_in], without biases.
        inputs: [networks, inputs, rows].
        targets: [networks, 1, rows].
        gradients: Receive the result, in the shapes of `layers`.
    """
    activations = [inputs]
    for layer in layers[:-1]:
        activations.append(torch.bmm(layer, activations[-1]).relu_())
    delta = torch.baddbmm(targets, layers[-1], activations[-1], beta=-1)
    delta /= delta.hypot(get_scalar_tensor(HUBER_DELTA))
    for layer, layer_input, gradient in zip(
        layers[::-1], activations[::-1], gradients[::-1], strict=True
    ):
        torch.bmm(delta, layer_input.mT, out=gradient)
        if layer_input is not inputs:
            delta = torch.ops.aten.threshold_backward(torch.bmm(layer.mT, delta), layer_input, 0)


@torch.inference_mode()
def fit_fourier_networks(
    X: Tensor,
    targets: Tensor,
    row_weights: Tensor,
    settings: FourierSettings,
    smooth_input: int | None,
    seed: int,
    report_progress: Callable[[float], None],
) -> FourierNetworks:
    """Fit a batch of networks by Adam on the pseudo-Huber loss.

    Args:
        X: The inputs, [rows, inputs].
        targets: Each network's targets, [networks, rows].
        row_weights: [networks, rows], proportional to the probability of sampling a row.
        settings: The hyperparameters.
        smooth_input: The index of an input that gets no sines and no noise, such as the age, or
            None.
        seed: Determines every random number.
        report_progress: Called after each step with the completed fraction.

    Returns:
        The trained networks.
    """
    network_count, input_count = len(targets), X.shape[1]
    random = RandomSource(seed, X.device, X.dtype)
    indices = torch.arange(input_count, device=X.device)
    periodic_mask = (indices != (-1 if smooth_input is None else smooth_input)).to(X.dtype)
    sine_shape = network_count, settings.frequency_count, input_count
    frequencies = random.normal(*sine_shape) * settings.frequency_scale * math.tau * periodic_mask
    frequencies *= torch.logspace(
        -settings.octaves, 0, settings.frequency_count, 2, dtype=X.dtype, device=X.device
    )[:, None]
    untrained = FourierNetworks(
        settings.hidden, frequencies, random.uniform(*sine_shape) * math.tau * periodic_mask, X[:0]
    )

    # Only the first layer has biases, on an input of ones. Each hidden layer's last unit starts as
    # a constant, and so acts as the next layer's bias. A step then takes fewer operations.
    widths = untrained.layout.input_count + 1, *settings.hidden, 1
    shapes = [(network_count, units, fan_in) for fan_in, units in pairwise(widths)] + [
        (network_count, 1, widths[0])
    ]
    weights = random.uniform(sum(map(math.prod, shapes))) * 2 - 1
    gradient = torch.empty_like(weights)
    (*layers, gains), (*gradients, gain_gradient) = (
        _split_views(t, shapes) for t in (weights, gradient)
    )
    for layer in layers:
        layer /= math.sqrt(layer.shape[2])
        layer[..., -1] = 0
    for layer in layers[:-1]:
        layer[:, -1] = 0
        layer[:, -1, -1] = 1
    layers[-1] *= 0.1
    # A learned gain scales each input for all units together.
    gains.fill_(1)[..., input_count:-1] = _INITIAL_SINE_GAIN

    def compute_gradient(_: Tensor, columns: Tensor, batch_targets: Tensor) -> tuple[Tensor]:
        compute_loss_gradient([layers[0] * gains, *layers[1:]], columns, batch_targets, gradients)
        torch.sum(gradients[0] * layers[0], 1, keepdim=True, out=gain_gradient)
        gradients[0] *= gains
        return (gradient,)

    adam, gradient_step = (
        Adam(weights, settings.weight_decay),
        capture_cuda_graph(compute_gradient, X.device),
    )
    batches = _generate_batches(untrained, X, targets, row_weights, periodic_mask, settings, random)
    latest_gradient = torch.zeros_like(weights)
    for step, batch in enumerate(batches):
        (latest_gradient,) = gradient_step(latest_gradient, *batch)
        fraction = min((step + 1) / _WARM_UP_STEPS, 1 - step / settings.steps)
        adam.step(latest_gradient, settings.learning_rate * fraction)
        report_progress((step + 1) / settings.steps)
    stored = [layers[0] * gains, *(pad(layer, (0, 1)) for layer in layers[1:])]
    return replace(untrained, weights=torch.cat([layer.flatten(1) for layer in stored], 1))


def _split_views(flattened: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    blocks = flattened.split(list(map(math.prod, shapes)))
    return [block.view(shape) for block, shape in zip(blocks, shapes, strict=True)]


def _generate_batches(
    networks: FourierNetworks,
    X: Tensor,
    targets: Tensor,
    row_weights: Tensor,
    periodic_mask: Tensor,
    settings: FourierSettings,
    random: RandomSource,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each step's first-layer inputs and targets, which are computed in chunks of steps."""
    count, batch_rows, width = len(targets), settings.batch_rows, networks.layout.input_count + 1
    cumulative = row_weights.double().cumsum(1)
    noise = random.normal(count, X.shape[1], batch_rows + settings.steps) * settings.input_noise
    noise = (noise * periodic_mask[:, None]).unfold(2, batch_rows, 1).movedim(2, 0)
    uniform_draws = random.uniform(count, settings.steps * batch_rows) * cumulative[:, -1:]
    row_indices = torch.searchsorted(cumulative, uniform_draws, right=True)
    batch_targets = targets.gather(1, row_indices).view(count, -1, 1, batch_rows).transpose(0, 1)
    row_indices = row_indices.view(count, -1, batch_rows).transpose(0, 1)
    chunk_size = max(
        1, get_device_profile(X.device).max_cached_elements // (count * width * batch_rows)
    )
    block = X.new_ones(min(chunk_size, settings.steps), count, width, batch_rows)
    for start in range(0, settings.steps, chunk_size):
        rows = row_indices[start : start + chunk_size]
        columns, sines = block[: len(rows), :, :-1].tensor_split([X.shape[1]], 2)
        torch.add(noise[start : start + len(rows)], torch.embedding(X, rows).mT, out=columns)
        phases, frequencies = networks.phases.unsqueeze(3), networks.frequencies.unsqueeze(3)
        angles = torch.addcmul(phases, frequencies, columns.unsqueeze(2))
        torch.sin(angles.flatten(2, 3), out=sines)
        yield from zip(block, batch_targets[start : start + len(rows)], strict=False)
