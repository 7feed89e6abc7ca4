"""The export description: a distilled model as JSON-compatible values, with no training mixes.

Its keys extend those of the model file (docs/model.md), and are read by every export: the scripts
in `calculator/`, the formulas in `workbook/` and `model.py.txt`.

The keys are a stored format, so some differ from the names in the source:

    centre, spread      mean, scale
    top, bottom         numerator, denominator
    low, high           an input's training range
    possible            the physically valid range
    most, is_most       the target's maximum; whether a specified value is a maximum
    typical, fill       the example's value; the substitute for a missing value
    blank_is_a_guess    whether a missing value is imputed, and not taken as zero
    most_overshoot      the cap on an input's excess over its training range
    per_range           the distance added for each training range of excess
    per_blank           the distance added if an input is missing
    batch               the mass balance
"""

import math
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from concrete_torch.data import ENTRAPPED_AIR
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.mix_design.materials.contents import get_dosing
from concrete_torch.mix_design.materials.mass_balance import MassBalance
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.distillation.distilled_model import DistilledModel
from concrete_torch.models.distillation.forecast import DistilledForecast
from concrete_torch.models.distillation.interval import WidthTable
from concrete_torch.models.forecasting.forecast import EARLY_LOG_AGE_TOLERANCE
from concrete_torch.models.serialization.description import (
    Description,
    describe_model,
    describe_predictor,
)
from concrete_torch.models.uncertainty.distribution import LEVELS
from concrete_torch.models.uncertainty.domain import DISTANCE_PER_RANGE, RANGE_TOLERANCE

# Copied unchanged from the model file's description.
_MODEL_FILE_KEYS = ("unused", "target", "features", "soft_limit", "age_curve", "formula")
# Replaces `Domain.max_range_excess` for a format 1 model, which has none. JSON has no infinity.
_UNLIMITED_RANGE_EXCESS = 1e12
# The target kinds whose specified value is a maximum by default.
_KINDS_WITH_MAXIMUM = ("chloride_charge", "shrinkage")
# The relative error accepted in a typed derived input, such as a ratio rounded to two decimals.
_DERIVED_INPUT_TOLERANCE = 0.015


class ModelOrigin(NamedTuple):
    """The provenance that an export displays.

    Attributes:
        name: The name of the run directory, or of the model file.
        file_hash: A prefix of the model file's SHA-256 hash, which distinguishes its versions.
        export_date: The date of the export.
    """

    name: str
    file_hash: str
    export_date: date


def describe_export(
    distilled: DistilledModel, mass_balance: MassBalance, origin: ModelOrigin
) -> Description:
    """Build the description that every export format renders.

    Args:
        distilled: The distilled model.
        mass_balance: The mass balance of the model's inputs.
        origin: The model's provenance.

    Returns:
        Nested dicts and lists. The medians in `inputs`, which may be a training composition, are
        replaced by `distilled.example` and `distilled.fill_values`.
    """
    student, domain, target = (
        distilled.ensemble.model,
        distilled.domain,
        distilled.teacher.schema.target,
    )
    model_description = describe_model(student)
    return {
        **{key: model_description[key] for key in _MODEL_FILE_KEYS},
        "inputs": [
            column | {"typical": example, "fill": fill_value}
            for column, example, fill_value in zip(
                model_description["inputs"],
                distilled.example.tolist(),
                distilled.fill_values.tolist(),
                strict=True,
            )
        ],
        "networks": _describe_networks(student.components),
        "domain": {
            "whitening": student.domain.whitening.T.tolist(),
            "networks": _describe_networks(domain.components),
            "scale": domain.scale,
            "log_bounds": list(domain.log_bounds),
            "warning_distance": domain.warning_distance,
        },
        "interval": {
            "level": DEFAULT_LEVEL,
            "levels": list(LEVELS),
            **_describe_width_table(distilled.interval.width_table),
            "ranges": distilled.interval.range_widths.tolist(),
            "rounding": RANGE_TOLERANCE,
            "most_overshoot": student.domain.max_range_excess or _UNLIMITED_RANGE_EXCESS,
            "per_range": DISTANCE_PER_RANGE,
            "per_blank": distilled.interval.missing_distances.tolist(),
        },
        "specified": {
            "is_most": target.kind in _KINDS_WITH_MAXIMUM,
            "is_strength": target.is_strength,
            "possible": list(map(_to_json_number, distilled.interval.plausible_range)),
        },
        "batch": _describe_mass_balance(mass_balance),
        "note": " ".join(
            filter(
                None, (distilled.teacher.level_description, distilled.ensemble.approximation_notice)
            )
        ),
        "origin": {
            "name": origin.name,
            "hash": origin.file_hash,
            "date": origin.export_date.isoformat(),
        },
    }


def describe_forecast(forecast: DistilledForecast) -> Description:
    """Build the entry `forecast` of the web page's description.

    Args:
        forecast: The distilled forecast.

    Returns:
        Its parameters as nested dicts and lists.
    """
    return {
        "day": forecast.curve.units_per_day,
        "knots": list(forecast.curve.knots),
        "anchor": forecast.curve.anchor_index,
        "allowance": EARLY_LOG_AGE_TOLERANCE,
        "usual_age": forecast.default_early_age,
        "usual_error": forecast.max_early_error,
        "min_results": forecast.min_results.tolist(),
        "max_results": forecast.max_results.tolist(),
        "steps": [
            [
                {"weights": step.weights.tolist(), **_describe_width_table(step.width_table)}
                for step in steps_to_knot
            ]
            for steps_to_knot in forecast.steps
        ],
    }


def _describe_width_table(table: WidthTable) -> Description:
    return {"widths": table.widths.tolist(), "growth": table.growth}


def _describe_networks(components: Iterable[EnsembleComponent]) -> list[Description]:
    """Unstack the components into one entry for each network, with the weight of its output."""
    networks = []
    for weight, predictor in components:
        stacked = describe_predictor(predictor)
        network_count = len(stacked["layers"][0])
        networks += [
            {
                "weight": weight / network_count,
                "activation": stacked["activation"],
                "layers": [layer[index].tolist() for layer in stacked["layers"]],
                **{
                    key: stacked[key][index].tolist() if key in stacked else []
                    for key in ("frequencies", "phases")
                },
            }
            for index in range(network_count)
        ]
    return networks


def _describe_mass_balance(balance: MassBalance) -> Description:
    converter = balance.converter
    columns = converter.schema.inputs
    return {
        "materials": [
            {
                "input": index,
                "kilograms": _to_json_number(converter.kilograms_per_unit[index]),
                "per": str(dosing.basis) if (dosing := get_dosing(columns[index])) else "concrete",
                "is_binder": columns[index].role in BINDERS,
                "is_cementitious": index in balance.cementitious_indices,
                "is_cement": columns[index].role == "cement",
                "gravity": _to_json_number(material.specific_gravity),
                "carbon": _to_json_number(material.carbon),
                "source": material.source,
            }
            for index, material in converter.materials.items()
        ],
        "derived": [
            {
                "input": index,
                "top": numerator.tolist(),
                "bottom": None if denominator is None else denominator.tolist(),
                # A supplied value is used within `rounding`, and accepted within `tolerance`.
                "rounding": balance.derived_residuals[index],
                "tolerance": _DERIVED_INPUT_TOLERANCE,
            }
            for index, (numerator, denominator) in balance.derived_expressions.items()
        ],
        "air_input": balance.air_index,
        "entrapped_air": ENTRAPPED_AIR,
        "yield_range": None if balance.yield_range is None else list(balance.yield_range),
    }


def _to_json_number(value: float) -> float | None:
    """Return None for NaN or infinity, which JSON cannot represent."""
    return float(value) if math.isfinite(value) else None
