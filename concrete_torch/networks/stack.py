"""Many networks stored as one tensor, and the validation of their training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from concrete_torch.errors import InputError
from concrete_torch.kernels.activations import get_activation
from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.kernels.networks import compute_outputs
from concrete_torch.networks.architectures import group_by_architecture
from concrete_torch.runtime.devices import DeviceLike, TensorLike, as_float_tensor


def as_training_data(
    X: TensorLike, y: TensorLike, device: DeviceLike, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    """Validate and convert X [rows, inputs] and y [rows]. `device="auto"` does not move them."""
    inputs = as_float_tensor(X, None if device == "auto" else device, dtype)
    targets = as_float_tensor(y, inputs.device, inputs.dtype)
    row_count = len(inputs) if inputs.ndim == 2 else 0
    if not inputs.numel() or not row_count or targets.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"X must be [rows, inputs] and y [rows]; got {list(inputs.shape)} "
            f"and {list(targets.shape)}."
        )
    return inputs, targets.reshape(row_count)


def as_row_weights(name: str, values: TensorLike, count: int, targets: Tensor) -> Tensor:
    """Validate the parameter `name`, and broadcast its `values` to [count, rows]."""
    shape = (count, len(targets))
    weights = as_float_tensor(values, targets.device, targets.dtype)
    if weights.shape not in (shape, shape[1:]) or not (weights >= 0).all():
        minimum = weights.min().item() if weights.numel() else 0
        raise InputError(
            f"{name} must be {list(shape)} or [{shape[1]}], and not negative; "
            f"got shape {list(weights.shape)} with a minimum of {minimum:g}."
        )
    return weights.expand(shape)


@dataclass(frozen=True)
class Networks:
    """Multilayer perceptrons with the same inputs and activation, and any architectures.

    Attributes:
        input_count: The number of inputs.
        architectures: Each network's hidden widths.
        activation: The hidden units: "tanh" or "logistic".
        weights: [networks, largest size]: each network's layers in order, followed by zeros.
    """

    input_count: int
    architectures: tuple[Architecture, ...]
    activation: str
    weights: Tensor

    def __len__(self) -> int:
        return len(self.architectures)

    def select(self, indices: Sequence[int]) -> "Networks":
        """Select some of the networks.

        Args:
            indices: Their indices, in any order.

        Returns:
            A new stack.
        """
        architectures = tuple(self.architectures[index] for index in indices)
        size = max(Layout(self.input_count, hidden).size for hidden in set(architectures))
        return replace(
            self, architectures=architectures, weights=self.weights[list(indices), :size]
        )

    def to(self, device: DeviceLike = None, dtype: torch.dtype | None = None) -> "Networks":
        """Convert the weights.

        Args:
            device: The new device, or None for the current one.
            dtype: The new float type, or None for the current one.

        Returns:
            A new stack.
        """
        return replace(self, weights=self.weights.to(device=device, dtype=dtype))

    def get_layers(self, index: int) -> list[Tensor]:
        """Get one network's weight matrices.

        Args:
            index: The network's index.

        Returns:
            One [units, fan_in + 1] view for each layer, with the bias in the last column.
        """
        layout = Layout(self.input_count, self.architectures[index])
        return [layer[0] for layer in layout.split(self.weights[index, None, : layout.size])]

    def predict(self, X: TensorLike) -> Tensor:
        """Evaluate every network.

        Args:
            X: The inputs, [rows, inputs].

        Returns:
            The outputs, [networks, rows].

        Raises:
            InputError: `X` has another shape.
        """
        inputs = as_float_tensor(X, self.weights.device, self.weights.dtype)
        if inputs.ndim != 2 or inputs.shape[1] != self.input_count:
            raise InputError(f"X must be [rows, {self.input_count}]; got {list(inputs.shape)}.")
        activation = get_activation(self.activation)
        outputs = inputs.new_empty(len(self), len(inputs))
        for hidden, indices in group_by_architecture(self.architectures).items():
            layout = Layout(self.input_count, hidden)
            weights = self.weights[indices, : layout.size]
            outputs[indices] = compute_outputs(weights, inputs, layout, activation)
        return outputs
