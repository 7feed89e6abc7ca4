"""The migration from model file format 1 (release 0.1.0) to format 2."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.columns import parse_header
from concrete_torch.data.inference.targets import infer_target_kind, parse_target_age
from concrete_torch.data.schema import COMPRESSIVE
from concrete_torch.data.units import find_unit, get_unit_kind
from concrete_torch.models.serialization.description import Description
from concrete_torch.models.uncertainty.domain import compute_replicate_means


def upgrade_format1(stored: dict[str, Any], tensors: dict[str, Tensor]) -> Description:
    """Convert a format 1 file to a description with the same predictions and intervals.

    Args:
        stored: The file's JSON metadata.
        tensors: The file's tensors, by name.

    Returns:
        The description, in format 2.
    """

    def select_tensors(prefix: str) -> dict[str, Tensor]:
        names = [name for name in tensors if name.startswith(f"{prefix}.")]
        return {name.partition(".")[2]: tensors[name] for name in names}

    schema, encoder, domain = stored["schema"], stored["encoder"], select_tensors("domain")
    training_rows, row_count = domain["tested"], stored["calibration"]["rows"]
    age_curve = stored["age_curve"]
    inputs = zip(schema["inputs"], encoder["fill"], domain["low"], domain["high"], strict=True)
    features = zip(encoder["features"], encoder["centre"], encoder["spread"], strict=True)
    replicate_means = compute_replicate_means(training_rows[:, :-1], training_rows[:, -1])
    return {
        "inputs": [
            column
            | {
                "unit": _upgrade_unit(column),
                "in_recipe": column["name"] not in schema["within_mix"],
                "fill": fill_value,
                "factor": 1.0,  # format 1 summed columns without converting their units
                "low": input_min.item(),
                "high": input_max.item(),
            }
            for column, fill_value, input_min, input_max in inputs
        ],
        "unused": [],
        "target": _upgrade_target(schema) | stored["target_scale"] | {"most": None},
        "features": [
            feature | {"centre": mean, "spread": scale} for feature, mean, scale in features
        ],
        "soft_limit": encoder["soft_limit"],
        "members": [
            {"weight": entry["weight"]}
            | _upgrade_predictor(entry["kind"], entry["fields"], select_tensors(f"part{index}"))
            for index, entry in enumerate(stored["parts"])
        ],
        "age_curve": age_curve and age_curve | {"input": age_curve["column"]},
        # Format 1 ranked its scores by rows instead of mixes, and did not widen intervals for
        # missing values. Both are preserved, so that its intervals do not change.
        "calibration": stored["calibration"]
        | {"top_level": row_count / (row_count + 1), "mixes": len(domain["mix_of_row"].unique())},
        "domain": domain
        | {
            "limit": stored["domain"]["limit"],
            "guess_distance": 0.0,
            "means": torch.column_stack(replicate_means),
            "means_are_complete": row_count == len(training_rows),
        },
        "settings": stored["settings"],
    }


def _upgrade_unit(column: dict[str, Any]) -> str | None:
    """Parse the header again: release 0.1.0 recognised fewer units, and read "kg" as kg/m³."""
    if column["unit"] or column["categories"]:
        return column["unit"]
    unit = parse_header(column["name"]).unit
    has_default_unit = column["role"] in (*INGREDIENTS, "age")
    return None if has_default_unit and get_unit_kind(unit) in (None, "mass") else unit


def _upgrade_target(schema: dict[str, Any]) -> Description:
    """Infer the property from its name: format 1 treated every target as a compressive strength."""
    name, unit = schema["target"]["name"], schema["target"]["unit"]
    kind, header_unit = infer_target_kind(name, None), find_unit(name)
    has_age = any(column["role"] == "age" for column in schema["inputs"])
    return {
        "name": name,
        "kind": COMPRESSIVE if kind == "other" else kind,
        "unit": unit if get_unit_kind(header_unit) in (None, "strength") else header_unit,
        "days": None if has_age else parse_target_age(name),
    }


def _upgrade_predictor(
    kind: str, fields: dict[str, Any], tensors: dict[str, Tensor]
) -> Description:
    if kind == "process":
        # The Gaussian process took every feature, and had no product terms.
        feature_count = tensors["points"].shape[1]
        return {
            "kind": kind,
            "inputs": torch.arange(feature_count),
            "rates": torch.zeros(2, 0, feature_count),
            "quantiles": torch.zeros(feature_count, 0),
            **tensors,
        }
    if kind == "forest":
        return {"kind": kind, **tensors}
    weights = tensors.pop("weights")
    if kind == "networks":
        activation, input_count = fields["activation"], fields["inputs"]
        hidden = fields["architectures"][0]
    else:
        _, frequency_count, feature_count = tensors["frequencies"].shape
        activation, input_count = "relu", (1 + frequency_count) * feature_count
        hidden = fields["hidden"]
    # Each network was one vector, ordered by layer and then by unit, with the bias last.
    shapes = [(fan_out, fan_in + 1) for fan_in, fan_out in pairwise((input_count, *hidden, 1))]
    blocks = weights.split([height * width for height, width in shapes], 1)
    layers = [block.unflatten(1, shape) for block, shape in zip(blocks, shapes, strict=True)]
    return {"kind": "networks", "activation": activation, "layers": layers, **tensors}
