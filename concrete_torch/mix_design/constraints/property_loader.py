"""Loading of the models in `properties`, and their alignment with the strength model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.alignment import align_to_schema, match_columns
from concrete_torch.data.column_names import get_stem, quote_names
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.columns import parse_header
from concrete_torch.data.prediction_input import parse_mix_settings
from concrete_torch.data.schema import COMPRESSIVE, Schema
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.properties import PropertyModel
from concrete_torch.mix_design.specification.ages import is_age_in_range
from concrete_torch.mix_design.specification.settings import ModelSource, PropertySources, Quantity
from concrete_torch.models.ensemble.model import StrengthModel, load


def resolve_model(source: ModelSource, setting: str) -> StrengthModel:
    """Return the model of an estimator, a model file or a run. Errors name `setting`."""
    model = load(source) if isinstance(source, str | Path) else getattr(source, "model_", source)
    if not isinstance(model, StrengthModel):
        raise InputError(
            f"{setting} needs a fitted model or its path; got {type(source).__name__}. If that is "
            "an estimator, call its fit method first."
        )
    return model


def load_property_models(sources: PropertySources | None, device: str) -> dict[str, StrengthModel]:
    """Return the models by name: the key in a mapping, or else the name of the target."""
    if sources is None:
        return {}
    if isinstance(sources, Mapping):
        models = [resolve_model(source, "properties") for source in sources.values()]
        names = list(map(str, sources))
    else:
        if isinstance(sources, str) or not isinstance(sources, Sequence):
            sources = [sources]
        models = [resolve_model(source, "properties") for source in sources]
        names = [model.schema.target.name for model in models]
    if len(set(map(get_stem, names))) < len(names):
        raise InputError(
            f"properties has two models of one property among {quote_names(names)}. Remove one."
        )
    for name, model in zip(names, models, strict=True):
        if model.schema.target.kind == COMPRESSIVE:
            raise InputError(
                f"properties: '{name}' is a model of compressive strength. Train a model of the "
                "other property with data.target=NAME."
            )
    return {name: replace(model, device=device) for name, model in zip(names, models, strict=True)}


def find_matching_names(names: Collection[str], schema: Schema) -> list[str]:
    """Return those of `names` that refer to an input of `schema`."""
    return list(match_columns(schema, {name: parse_header(name) for name in names}).values())


def align_property_model(
    name: str,
    model: StrengthModel,
    strength_schema: Schema,
    days: float | None,
    fixed: Mapping[str, Quantity],
) -> PropertyModel:
    """Express the inputs of `model` as an affine function of the strength model's inputs.

    Args:
        name: The name of the property.
        model: The model of the property.
        strength_schema: The schema of the strength model.
        days: The age of the design, if it is stated.
        fixed: The setting `fixed`, which supplies inputs that the strength model lacks.

    Raises:
        InputError: If nothing determines an input of `model`.
    """
    schema = model.schema
    # Unit conversions are affine, so the images of the origin and the unit vectors define them.
    input_count = len(strength_schema.inputs)
    probes = pd.DataFrame(np.eye(input_count + 1, input_count, -1), columns=strength_schema.names)
    ignored = [
        column.name
        for column in strength_schema.inputs
        if column.role == "age" or column.categories
    ]
    aligned = align_to_schema(
        probes, schema, ignored=ignored, allow_missing=True, table_schema=strength_schema
    )
    fixed_settings = {key: fixed[key] for key in find_matching_names(fixed, schema)}
    fixed_values = parse_mix_settings(fixed_settings, schema, "fixed")
    conversion = np.zeros((input_count, len(schema.inputs)))
    offset = np.zeros(len(schema.inputs))
    for index, column in enumerate(schema.inputs):
        minimum = model.domain.input_min[index].item()
        maximum = model.domain.input_max[index].item()
        if column.role == "age":
            offset[index] = _resolve_age(name, days, minimum, maximum, get_base_factor(column.unit))
        elif column.name in aligned.matches and not column.categories:
            offset[index] = aligned.values[0, index]
            conversion[:, index] = aligned.values[1:, index] - offset[index]
        elif index in fixed_values:
            offset[index] = fixed_values[index]
        elif minimum == maximum:
            offset[index] = minimum
        elif column.role not in INGREDIENTS or minimum > 0:
            remedy = (
                "Train both models on the same ingredients, under the same names."
                if column.role in INGREDIENTS
                else f"Set it with fixed.{column.name}=VALUE."
            )
            raise InputError(
                f"The {name} model takes '{column.name}', which the design does not set. {remedy}"
            )
    return PropertyModel(name, model, conversion, offset)


def _resolve_age(
    name: str, days: float | None, min_age: float, max_age: float, days_per_unit: float
) -> float:
    """Return the design's age in the model's unit, or the model's age if it has only one."""
    age = min_age if min_age == max_age else (days or DEFAULT_AGE_DAYS) / days_per_unit
    if not is_age_in_range(age, min_age, max_age):
        raise InputError(
            f"The {name} model was trained on ages of {min_age * days_per_unit:.4g} to "
            f"{max_age * days_per_unit:.4g} days; got age={age * days_per_unit:.4g}."
        )
    return age
