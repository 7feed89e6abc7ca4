"""The physical bounds of inputs and targets, which training, prediction and exports all enforce."""

import math

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_roles import ADMIXTURES, INGREDIENTS
from concrete_torch.data.schema import Schema, Target
from concrete_torch.data.units import get_base_factor, get_unit_kind

# The density, in kg/m³, of the heaviest concretes, which have steel aggregate.
_MAX_CONTENT = 6000.0


def get_input_bounds(schema: Schema) -> dict[int, tuple[float, float]]:
    """Return the minimum and maximum of each bounded input of `schema`, by index, in its unit."""
    bounds = {}
    for index in schema.get_indices([*INGREDIENTS, "age", "air"]):
        column, maximum = schema.inputs[index], math.inf
        # A dose with no stated unit may be in ml or oz, and so reach thousands.
        if get_unit_kind(column.unit) == "content" and column.role not in ADMIXTURES:
            maximum = _MAX_CONTENT / get_base_factor(column.unit)
        bounds[index] = 0.0, 100.0 if column.role == "air" else maximum
    return bounds


def find_impossible_inputs(values: Floats, schema: Schema) -> dict[str, Mask]:
    """Return, by reason, the rows of `values` that are outside the input bounds of `schema`."""
    masks = {}
    for index, (minimum, maximum) in get_input_bounds(schema).items():
        column = schema.inputs[index]
        masks[f"a negative '{column.name}'"] = values[:, index] < minimum
        masks[f"over {maximum:,.0f} {column.unit} of '{column.name}'"] = values[:, index] > maximum
    return masks


def find_impossible_targets(targets: Floats, target: Target) -> dict[str, Mask]:
    """Return, by reason, the `targets` that are outside the bounds of `target`."""
    minimum, maximum = target.bounds
    return {
        f"a negative {target.noun}": targets < minimum,
        f"a {target.noun} over {maximum:,.4g} {target.unit}": np.asarray(targets > maximum),
    }
