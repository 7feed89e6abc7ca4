"""Conversion between `Networks` and `nn.Sequential`, so that a perceptron runs on the kernels."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from concrete_torch.kernels.layout import Layout
from concrete_torch.networks.module_stack import ModuleStack
from concrete_torch.networks.stack import Networks

_ACTIVATION_CLASSES: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "logistic": nn.Sigmoid}
_MAX_TEST_ROWS = 64


def create_modules(networks: Networks) -> list[nn.Module]:
    """Create one `nn.Sequential` for each network, which maps [rows, inputs] to [rows, 1]."""
    modules: list[nn.Module] = []
    for index in range(len(networks)):
        layers: list[nn.Module] = []
        for matrix in networks.get_layers(index):
            # On the meta device, initialisation draws nothing from torch's global generator.
            linear = nn.Linear(matrix.shape[1] - 1, len(matrix), device="meta")
            linear.weight = nn.Parameter(matrix[:, :-1].clone())
            linear.bias = nn.Parameter(matrix[:, -1].clone())
            layers += [linear, _ACTIVATION_CLASSES[networks.activation]()]
        modules.append(nn.Sequential(*layers[:-1]).eval())
    return modules


def convert_to_networks(stack: ModuleStack, X: Tensor) -> Networks | None:
    """Convert modules that are multilayer perceptrons to `Networks`.

    Args:
        stack: The modules.
        X: Inputs [rows, inputs] on which the conversion is verified.

    Returns:
        The equivalent networks, or None unless each module is an `nn.Sequential` that alternates
        `nn.Linear` with either `nn.Tanh` or `nn.Sigmoid`.
    """
    if type(stack.template) is not nn.Sequential or stack.constants:
        return None
    layers = list(stack.template)
    linears = [layer for layer in layers if type(layer) is nn.Linear]
    activation = _find_activation(layers[1::2])
    if activation is None or linears != layers[::2] or len(layers) % 2 == 0:
        return None
    layout = Layout(X.shape[1], tuple(linear.out_features for linear in linears[:-1]))
    if layout.size != stack.weights.shape[1]:  # a bias is absent, or a layer is used twice
        return None
    indices = _list_parameter_indices(layout)
    weights = stack.weights[:, indices]
    networks = Networks(layout.input_count, (layout.hidden,) * len(stack), activation, weights)
    # A hook may change what the layers compute. The test uses fixed non-zero weights, because the
    # modules' current ones may hide the change, as an output layer of zeros does.
    test_weights = torch.arange(layout.size, device=X.device).to(X.dtype).cos()[None] / 2
    rows = X[:_MAX_TEST_ROWS]
    with torch.no_grad():
        expected = replace(stack, is_vectorized=False).compute_population_outputs(
            test_weights, rows
        )
    test_network = replace(networks.select([0]), weights=test_weights[:, indices])
    is_equal = torch.allclose(test_network.predict(rows), expected, 1e-4, 1e-4, equal_nan=True)
    return networks if is_equal else None


def convert_to_module_weights(networks: Networks) -> Tensor:
    """Reorder the weights of networks with one architecture to that of `ModuleStack.weights`."""
    layout = Layout(networks.input_count, networks.architectures[0])
    return networks.weights[:, _list_parameter_indices(layout).argsort()]


def _find_activation(layers: Sequence[nn.Module]) -> str | None:
    classes = {type(layer) for layer in layers}
    return next((name for name, cls in _ACTIVATION_CLASSES.items() if classes == {cls}), None)


def _list_parameter_indices(layout: Layout) -> Tensor:
    """For each weight of `layout`, its index among the modules' flattened parameters."""
    blocks = []
    for span in layout.spans:
        size = span.unit_count * span.fan_in
        indices = torch.arange(size + span.unit_count) + span.weight_offset
        blocks.append(
            torch.cat((indices[:size].view(span.unit_count, -1), indices[size:, None]), 1)
        )
    return torch.cat([block.flatten() for block in blocks])
