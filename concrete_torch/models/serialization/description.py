"""The description of a fitted model, from which its file and every export are generated.

A description is nested dicts and lists of JSON values and tensors. Its keys are the file format,
which docs/model.md lists. They are independent of the classes' field names, and this module maps
between the two.
"""

import math
from typing import Any

import torch
from torch import Tensor

from concrete_torch.data.features import Encoder, Feature, TargetScale
from concrete_torch.data.schema import Column, Schema, Target, UnusedColumn
from concrete_torch.data.validation.bounds import get_input_bounds
from concrete_torch.kernels.layout import Layout
from concrete_torch.models.components import EnsembleComponent, Predictor
from concrete_torch.models.drift.history import LevelHistory
from concrete_torch.models.ensemble.age_curve import AgeCurve
from concrete_torch.models.ensemble.state import ModelState
from concrete_torch.models.formula.expression import restore_formula
from concrete_torch.models.gaussian_process.model import GaussianProcess
from concrete_torch.models.trees.model import Forest
from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.domain import Domain
from concrete_torch.networks.fourier import FourierNetworks
from concrete_torch.networks.stack import Networks

# Any change to the keys below, or to their interpretation, needs a new version and a migration.
FORMAT_VERSION = 3

Description = dict[str, Any]


def describe_model(model: ModelState) -> Description:
    """Convert a model to its description.

    Args:
        model: The fitted model.

    Returns:
        The description, in format `FORMAT_VERSION`. It includes training rows.
    """
    target, target_scale = model.schema.target, model.target_scale
    curve, calibration = model.age_curve, model.calibration
    return {
        "inputs": _describe_inputs(model),
        "unused": [{"name": name, "constant": value} for name, value in model.schema.unused],
        "target": {
            "name": target.name,
            "kind": target.kind,
            "unit": target.unit,
            "days": target.days,
            "noun": target.full_noun,
            "root": target_scale.uses_sqrt,
            "centre": target_scale.mean,
            "spread": target_scale.scale,
            "most": target_scale.max_value,
        },
        "features": _describe_features(model.encoder),
        "soft_limit": model.encoder.soft_limit,
        "members": [
            {"weight": weight, **describe_predictor(predictor)}
            for weight, predictor in model.components
        ],
        "formula": model.formula,
        "age_curve": curve
        and {
            "input": curve.age_index,
            "day": curve.units_per_day,
            "knots": list(curve.knots),
            "anchor": curve.anchor_index,
        },
        "calibration": {
            "base": calibration.intercept,
            "slope": calibration.slope,
            "scores": list(calibration.scores),
            "top_level": calibration.max_level,
            "mixes": calibration.mix_count,
        },
        "domain": _describe_domain(model.domain),
        "settings": model.settings,
        "level_history": model.level_history and _describe_level_history(model.level_history),
    }


def restore_model(description: Description) -> ModelState:
    """Convert a description to a model.

    Args:
        description: The description, in format `FORMAT_VERSION`.

    Returns:
        The model's parameters.

    Raises:
        KeyError: If a required key is missing.
    """
    inputs, target = description["inputs"], description["target"]
    curve, calibration = description["age_curve"], description["calibration"]
    formula, history = description.get("formula"), description["level_history"]
    return ModelState(
        schema=_restore_schema(description),
        encoder=_restore_encoder(description),
        target_scale=TargetScale(
            mean=target["centre"],
            scale=target["spread"],
            uses_sqrt=target["root"],
            max_value=target["most"],
        ),
        components=tuple(
            EnsembleComponent(entry["weight"], _restore_predictor(entry))
            for entry in description["members"]
        ),
        age_curve=curve
        and AgeCurve(
            age_index=curve["input"],
            units_per_day=curve["day"],
            knots=tuple(curve["knots"]),
            anchor_index=curve["anchor"],
        ),
        domain=_restore_domain(description["domain"], inputs),
        calibration=Calibration(
            intercept=calibration["base"],
            slope=calibration["slope"],
            scores=tuple(calibration["scores"]),
            max_level=calibration["top_level"],
            mix_count=calibration["mixes"],
        ),
        settings=description["settings"],
        formula=restore_formula(formula) if formula else None,
        level_history=history and _restore_level_history(history),
    )


def describe_predictor(predictor: Predictor) -> Description:
    """Convert one component's predictor to its description.

    Args:
        predictor: The predictor. Stacked networks must all have the same architecture.

    Returns:
        Its `kind` ("networks", "process" or "forest") and its parameters.
    """
    if isinstance(predictor, Networks):
        (hidden,) = set(predictor.architectures)
        layers = Layout(predictor.input_count, hidden).split(predictor.weights)
        return {"kind": "networks", "activation": predictor.activation, "layers": layers}
    if isinstance(predictor, FourierNetworks):
        return {
            "kind": "networks",
            "activation": "relu",
            "layers": predictor.layout.split(predictor.weights),
            "frequencies": predictor.frequencies,
            "phases": predictor.phases,
        }
    if isinstance(predictor, GaussianProcess):
        return {
            "kind": "process",
            "inputs": predictor.feature_indices,
            "points": predictor.points,
            "coefficients": predictor.coefficients,
            "lengths": predictor.length_scales,
            "quantiles": predictor.quantiles,
            "rates": predictor.rates,
            "variances": predictor.variances,
        }
    return {
        "kind": "forest",
        "roots": predictor.roots,
        "children": predictor.children,
        "inputs": predictor.feature_indices,
        "values": predictor.values,
    }


def _restore_predictor(entry: Description) -> Predictor:
    if entry["kind"] == "process":
        return GaussianProcess(
            feature_indices=entry["inputs"],
            points=entry["points"],
            coefficients=entry["coefficients"],
            length_scales=entry["lengths"],
            quantiles=entry["quantiles"],
            rates=entry["rates"],
            variances=entry["variances"],
        )
    if entry["kind"] == "forest":
        return Forest(
            roots=entry["roots"],
            children=entry["children"],
            feature_indices=entry["inputs"],
            values=entry["values"],
        )
    layers: list[Tensor] = entry["layers"]
    hidden = tuple(layer.shape[1] for layer in layers[:-1])
    weights = torch.cat([layer.flatten(1) for layer in layers], 1)
    if "frequencies" in entry:
        return FourierNetworks(
            hidden=hidden, frequencies=entry["frequencies"], phases=entry["phases"], weights=weights
        )
    return Networks(
        input_count=layers[0].shape[2] - 1,
        architectures=(hidden,) * len(weights),
        activation=entry["activation"],
        weights=weights,
    )


def _describe_inputs(model: ModelState) -> list[Description]:
    schema, domain, bounds = model.schema, model.domain, get_input_bounds(model.schema)
    # The medians may equal a training composition, so exports replace them with `build_example`.
    medians = domain.training_inputs.quantile(0.5, 0, interpolation="nearest").tolist()
    return [
        {
            "name": column.name,
            "role": column.role,
            "unit": column.unit,
            "categories": list(column.categories),
            "in_recipe": index in schema.composition_indices,
            "fill": model.encoder.fill_values[index],
            "factor": model.encoder.factors[index],
            "low": domain.input_min[index].item(),
            "high": domain.input_max[index].item(),
            # The remaining keys are derived values, which exports read and `restore_model` ignores.
            "typical": medians[index],
            "blank_is_a_guess": bool(model.median_imputation_mask[index]),
            "possible": [
                bound if math.isfinite(bound) else None
                for bound in bounds.get(index, (-math.inf, math.inf))
            ],
        }
        for index, column in enumerate(schema.inputs)
    ]


def _restore_schema(description: Description) -> Schema:
    inputs, target = description["inputs"], description["target"]
    return Schema(
        inputs=tuple(
            Column(
                name=entry["name"],
                role=entry["role"],
                unit=entry["unit"],
                categories=tuple(entry["categories"]),
            )
            for entry in inputs
        ),
        target=Target(
            name=target["name"], kind=target["kind"], unit=target["unit"], days=target["days"]
        ),
        within_mix=tuple(entry["name"] for entry in inputs if not entry["in_recipe"]),
        unused=tuple(
            UnusedColumn(entry["name"], entry["constant"]) for entry in description["unused"]
        ),
    )


def _describe_features(encoder: Encoder) -> list[Description]:
    return [
        {
            "name": feature.name,
            "top": list(feature.numerator),
            "bottom": list(feature.denominator),
            "floor": feature.min_denominator,
            "log_shift": feature.log_shift,
            "level": feature.level,
            "centre": mean,
            "spread": scale,
        }
        for feature, mean, scale in zip(encoder.features, encoder.mean, encoder.scale, strict=True)
    ]


def _restore_encoder(description: Description) -> Encoder:
    inputs, features = description["inputs"], description["features"]
    return Encoder(
        fill_values=_collect_values(inputs, "fill"),
        factors=_collect_values(inputs, "factor"),
        features=tuple(
            Feature(
                name=entry["name"],
                numerator=tuple(entry["top"]),
                denominator=tuple(entry["bottom"]),
                min_denominator=entry["floor"],
                log_shift=entry["log_shift"],
                level=entry["level"],
            )
            for entry in features
        ),
        mean=_collect_values(features, "centre"),
        scale=_collect_values(features, "spread"),
        soft_limit=description["soft_limit"],
    )


def _describe_domain(domain: Domain) -> Description:
    # In "tested" and "means", the last column is the target.
    return {
        "whitening": domain.whitening,
        "recipes": domain.whitened_compositions,
        "tested": torch.column_stack((domain.training_inputs, domain.training_targets)),
        "recipe_of_row": domain.composition_indices,
        "mix_of_row": domain.mix_indices,
        "errors": domain.out_of_fold_errors,
        "limit": domain.distance_threshold,
        "most_overshoot": domain.max_range_excess,
        "guess_distance": domain.imputation_distance,
        "means": torch.column_stack((domain.replicate_inputs, domain.replicate_mean_targets)),
        "means_are_complete": domain.has_all_replicates,
    }


def _restore_domain(entry: Description, inputs: list[Description]) -> Domain:
    return Domain(
        whitening=entry["whitening"],
        whitened_compositions=entry["recipes"],
        training_inputs=entry["tested"][:, :-1],
        training_targets=entry["tested"][:, -1],
        composition_indices=entry["recipe_of_row"],
        mix_indices=entry["mix_of_row"],
        out_of_fold_errors=entry.get("errors"),
        input_min=torch.tensor(_collect_values(inputs, "low"), dtype=torch.float64),
        input_max=torch.tensor(_collect_values(inputs, "high"), dtype=torch.float64),
        distance_threshold=entry["limit"],
        max_range_excess=entry.get("most_overshoot"),
        imputation_distance=entry["guess_distance"],
        replicate_inputs=entry["means"][:, :-1],
        replicate_mean_targets=entry["means"][:, -1],
        has_all_replicates=entry["means_are_complete"],
    )


def _describe_level_history(history: LevelHistory) -> Description:
    return {
        "starts": list(history.starts),
        "end": history.end,
        "offsets": list(history.offsets),
        "mean_offset": history.mean_offset,
        "is_relative": history.is_relative,
        "are_dates": history.are_dates,
        "measured": history.measured_targets,
    }


def _restore_level_history(entry: Description) -> LevelHistory:
    return LevelHistory(
        starts=tuple(entry["starts"]),
        end=entry["end"],
        offsets=tuple(entry["offsets"]),
        mean_offset=entry["mean_offset"],
        is_relative=entry["is_relative"],
        are_dates=entry["are_dates"],
        measured_targets=entry["measured"],
    )


def _collect_values(entries: list[Description], key: str) -> tuple[float, ...]:
    return tuple(entry[key] for entry in entries)
