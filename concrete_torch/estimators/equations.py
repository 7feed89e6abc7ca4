"""The equations and scaling constants with which a reader can evaluate a network's weights."""

import pandas as pd

from concrete_torch.data.features import Encoder, Feature, TargetScale
from concrete_torch.data.schema import Schema
from concrete_torch.estimators.base import ScaledRegressor, TableRegressor
from concrete_torch.estimators.strength import StrengthRegressor
from concrete_torch.models.fitting.results import Tables
from concrete_torch.networks.stack import Networks

_ACTIVATION_TEMPLATES = {"tanh": "tanh({})", "logistic": "1 / (1 + exp(−({})))"}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def build_network_tables(estimator: TableRegressor) -> Tables:
    """Build the tables that accompany an estimator's table of weights.

    Args:
        estimator: A fitted estimator.

    Returns:
        The tables "equation" and "scaling", or no tables if `estimator` has no `networks_`.
    """
    networks = getattr(estimator, "networks_", None)
    if not isinstance(networks, Networks):
        return {}
    output = "m"
    if isinstance(estimator, ScaledRegressor):
        encoder, target_scale = estimator.encoder_, estimator.target_scale_
        label = "The prediction"
    elif isinstance(estimator, StrengthRegressor):
        encoder, target_scale = estimator.model_.encoder, estimator.model_.target_scale
        label = "These networks' prediction. They are one part of the model; export gives the whole"
        if estimator.prior_ is not None:
            label += ". They were fitted to the prior's residuals, and p is its output"
            output = "(m + p)"
    else:
        return {}
    equation = f"{estimator.schema_.target.label} = {_format_inverse_scaling(target_scale, output)}"
    steps = [*_list_network_steps(networks, encoder), (label, equation)]
    return {
        "equation": pd.DataFrame(steps, columns=["step", "equation"]),
        # The encoder's remaining features are inputs of the ensemble's other components.
        "scaling": _build_scaling_table(encoder, estimator.schema_).head(networks.input_count),
    }


def _format_inverse_scaling(target_scale: TargetScale, output: str) -> str:
    text = f"{target_scale.mean:.8g} + {target_scale.scale:.8g} × {output}"
    return f"max({text}, 0)²" if target_scale.uses_sqrt else text


def _list_network_steps(networks: Networks, encoder: Encoder) -> list[tuple[str, str]]:
    """Return the label and the equation of each step from the inputs to the mean output m."""
    steps = [
        ("Each input, with the constants of the scaling table", "x = (value − centre) / spread")
    ]
    layer_input = "x"
    if encoder.soft_limit is not None:
        steps.append(("Its soft limit", f"z = x / sqrt(1 + (x / {encoder.soft_limit:g})²)"))
        layer_input = "z"
    layer_count = len(networks.architectures[0]) + 1
    for layer in range(1, layer_count + 1):
        subscript = str(layer).translate(_SUBSCRIPTS)
        affine = f"W{subscript} {layer_input} + b{subscript}"
        hidden = f"h{subscript} = {_ACTIVATION_TEMPLATES[networks.activation].format(affine)}"
        label = f"Layer {layer}" if layer > 1 else "Layer 1, with W and b from the table of weights"
        steps.append((label, hidden if layer < layer_count else f"y = {affine}"))
        layer_input = f"h{subscript}"
    if len(networks) == 1:
        return [*steps, ("There is one network", "m = y")]
    return [*steps, (f"The mean of the {len(networks)} networks", "m = mean(y)")]


def _build_scaling_table(encoder: Encoder, schema: Schema) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "input": encoder.names,
            "value": [_format_feature(feature, encoder, schema) for feature in encoder.features],
            "centre": encoder.mean,
            "spread": encoder.scale,
        }
    )


def _format_feature(feature: Feature, encoder: Encoder, schema: Schema) -> str:
    """Return the equation of `Feature.compute_values`, in the table's column names and units."""

    def format_sum(indices: tuple[int, ...]) -> str:
        terms = ((encoder.factors[index], f"[{schema.names[index]}]") for index in indices)
        return " + ".join(
            name if factor == 1 else f"{factor:.8g} × {name}" for factor, name in terms
        )

    text = format_sum(feature.numerator)
    if feature.level is not None:
        category = schema.inputs[feature.numerator[0]].categories[feature.level]
        return f"1 if {text} is {category}, else 0"
    if feature.denominator:
        numerator = f"({text})" if len(feature.numerator) > 1 else text
        text = (
            f"{numerator} / max({format_sum(feature.denominator)}, {feature.min_denominator:.8g})"
        )
    return text if feature.log_shift is None else f"ln({text} + {feature.log_shift:.8g})"
