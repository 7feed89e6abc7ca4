"""The forward pass of the networks, with one array formula for each layer."""

import numpy as np

from concrete_torch.exports.workbook.cells import CalculationSheets, CellRange
from concrete_torch.models.serialization.description import Description

_ACTIVATION_TEMPLATES = {
    "tanh": "TANH({0})",
    "logistic": "(1+TANH({0}/2))/2",
    "relu": "{0}*({0}>0)",
}


def write_networks(
    sheets: CalculationSheets, title: str, inputs: CellRange, networks: list[Description]
) -> tuple[CellRange, CellRange]:
    """Apply `networks` to `inputs` [rows, features].

    Returns:
        The outputs [rows, networks], and the networks' weights in the ensemble [networks, 1].
    """
    outputs = sheets.steps.add_range(f"{title}: network outputs", inputs.row_count, len(networks))
    for index, network in enumerate(networks):
        name = f"{title}, network {index + 1}"
        _write_forward_pass(sheets, name, network, inputs, outputs.select_columns(index))
    weights = [[network["weight"]] for network in networks]
    return outputs, sheets.constants.add_matrix(f"{title}: ensemble weights", weights)


def _write_forward_pass(
    sheets: CalculationSheets, name: str, network: Description, inputs: CellRange, output: CellRange
) -> None:
    activations = str(_write_fourier_features(sheets, name, network, inputs))
    for depth, layer in enumerate(network["layers"], 1):
        title, matrix = f"{name}, layer {depth}", np.array(layer).T
        weights = sheets.constants.add_matrix(f"{title}: weights (inputs × units)", matrix[:-1])
        biases = sheets.constants.add_matrix(f"{title}: biases", matrix[-1])
        if depth == len(network["layers"]):
            pre_activations = output
        else:
            pre_activations = sheets.steps.add_range(
                f"{title}: input to {network['activation']}", inputs.row_count, len(layer)
            )
        pre_activations.write_array_formula(f"MMULT({activations},{weights})+{biases}")
        activations = _ACTIVATION_TEMPLATES[network["activation"]].format(pre_activations)


def _write_fourier_features(
    sheets: CalculationSheets, name: str, network: Description, inputs: CellRange
) -> CellRange:
    """Return `inputs`, followed by sin(frequency * input + phase) for each frequency band."""
    bands = list(zip(network["frequencies"], network["phases"], strict=True))
    if not bands:
        return inputs
    width = inputs.column_count
    features = sheets.steps.add_range(
        f"{name}: inputs and Fourier features", inputs.row_count, width * (1 + len(bands))
    )
    features.select_columns(0, width).write_array_formula(str(inputs))
    for band, (frequency_values, phase_values) in enumerate(bands, 1):
        title = f"{name}, band {band}"
        frequencies = sheets.constants.add_matrix(f"{title}: frequencies", frequency_values)
        phases = sheets.constants.add_matrix(f"{title}: phases", phase_values)
        sines = features.select_columns(band * width, width)
        sines.write_array_formula(f"SIN({inputs}*{frequencies}+{phases})")
    return features
