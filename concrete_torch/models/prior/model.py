"""The cross-table prior: one small network on features that are common to all concretes.

It predicts the square root of the strength in MPa. The signs of its weights are constrained, so its
output increases with age and decreases with water/binder.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import (
    AGGREGATES,
    BINDERS,
    FINE_AGGREGATES,
    RECYCLED_AGGREGATES,
)
from concrete_torch.data.features import SOFT_LIMIT, Encoder, Feature
from concrete_torch.data.schema import Schema
from concrete_torch.data.units import get_base_factor, get_unit_kind

HIDDEN_UNIT_COUNT = 4
# The prior's weight is zero for a table with at least this many mixes.
ZERO_WEIGHT_MIX_COUNT = 110
# The mean and the scale of each input of the network. Model files store these names.
INPUT_SCALES = {
    "log water/binder": (-0.75, 0.3),
    "log age": (3.2, 1.0),
    "slag share": (0.15, 0.2),
    "ash share": (0.12, 0.15),
    "reactive share": (0.02, 0.06),
    "recycled share": (0.1, 0.25),
    "log binder": (6.0, 0.3),
    "dose": (0.01, 0.01),
    "sand ratio": (0.45, 0.15),
}
# The weights and the bias of each hidden unit, followed by those of the output.
WEIGHT_COUNT = HIDDEN_UNIT_COUNT * (len(INPUT_SCALES) + 2) + 1
# The roles in the numerator of each input that is a fraction of the binder.
_BINDER_FRACTION_ROLES = {
    "slag share": ("slag",),
    "ash share": ("fly_ash", "pozzolan", "other_binder"),
    "reactive share": ("silica_fume", "metakaolin", "rice_husk_ash"),
    "dose": ("superplasticizer",),
}
# Lower bounds on the denominators, in kg/m³.
_MIN_BINDER, _MIN_AGGREGATE = 40.0, 180.0
_RATIO_LOG_SHIFT = 0.04
_DEFAULT_AGE_DAYS = 28.0


@dataclass(frozen=True)
class Prior:
    """The prior's network, with one hidden layer of tanh units.

    Attributes:
        weights: The `WEIGHT_COUNT` weights and biases.
        origin: A description of the data to which they were fitted, for display.
    """

    weights: tuple[float, ...]
    origin: str

    def compute_weight(self, mix_count: int) -> float:
        """Compute the prior's weight, max(0, 1 - mix_count / `ZERO_WEIGHT_MIX_COUNT`)².

        Args:
            mix_count: The number of training mixes.

        Returns:
            The multiplier of the prior's output, from 0 to 1.
        """
        return max(0.0, 1 - mix_count / ZERO_WEIGHT_MIX_COUNT) ** 2

    @property
    def layers(self) -> tuple[Floats, Floats]:
        """The hidden layer [units, inputs + 1] and the output layer [units + 1], biases last."""
        return split_layers(np.array(self.weights))


def split_layers(weights: Floats) -> tuple[Floats, Floats]:
    """Return the two layers that the first `WEIGHT_COUNT` of `weights` define."""
    output_start = WEIGHT_COUNT - HIDDEN_UNIT_COUNT - 1
    return weights[:output_start].reshape(HIDDEN_UNIT_COUNT, -1), weights[output_start:WEIGHT_COUNT]


class _InputDefinition(NamedTuple):
    """The network's input before standardisation is multiplier * feature + offset."""

    feature: Feature
    multiplier: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class PriorInputs:
    """The network's inputs for one table. An input that the table lacks is a constant.

    Attributes:
        encoder: Computes the standardised inputs for which the table has columns.
        input_indices: The index of each of those in `INPUT_SCALES`.
        constants: [inputs], the standardised value of the other inputs, and 0 at `input_indices`.
    """

    encoder: Encoder
    input_indices: tuple[int, ...]
    constants: Floats

    @classmethod
    def from_table(cls, values: Floats, schema: Schema) -> Self | None:
        """Map a table's columns to the network's inputs.

        Args:
            values: [rows, columns], the training inputs.
            schema: Their roles and units.

        Returns:
            The mapping, or None if the table gives no water/binder or its age has no time unit.
        """
        binder = schema.get_mass_indices(BINDERS) if schema.get_mass_indices(["cement"]) else ()
        binder = binder or schema.get_mass_indices(["binder"])[:1]
        if not binder:
            return None
        definitions = {d.feature.name: d for d in _generate_input_definitions(schema, binder)}
        has_unknown_age_unit = schema.age_index is not None and "log age" not in definitions
        if "log water/binder" not in definitions or has_unknown_age_unit:
            return None
        defaults = dict.fromkeys([*_BINDER_FRACTION_ROLES, "recycled share"], 0.0)
        defaults["log age"] = math.log1p(schema.target.days or _DEFAULT_AGE_DAYS)
        scores = np.array(
            [
                0.0 if name in definitions else (defaults.get(name, mean) - mean) / scale
                for name, (mean, scale) in INPUT_SCALES.items()
            ]
        )
        encoder = Encoder.fit_imputation(values, schema).add_features(
            (replace(d.feature, name=f"{name} (prior)") for name, d in definitions.items()),
            ((INPUT_SCALES[name][0] - d.offset) / d.multiplier for name, d in definitions.items()),
            (INPUT_SCALES[name][1] / d.multiplier for name, d in definitions.items()),
        )
        input_indices = tuple(map(list(INPUT_SCALES).index, definitions))
        return cls(encoder, input_indices, scores / np.hypot(1, scores / SOFT_LIMIT))

    def compute_scores(self, values: Floats) -> Floats:
        """Compute the network's standardised inputs.

        Args:
            values: [rows, columns], in the schema's order and units.

        Returns:
            [rows, inputs].
        """
        scores = np.tile(self.constants, (len(values), 1))
        scores[:, self.input_indices] = self.encoder(values)
        return scores


def _generate_input_definitions(
    schema: Schema, binder: tuple[int, ...]
) -> Iterator[_InputDefinition]:
    """Yield each input that the table provides. `binder` has the binder columns' indices."""
    is_per_volume = get_unit_kind(schema.inputs[binder[0]].unit or "kg/m³") == "content"
    # Masses per batch define the ratios too, but no bound in kg/m³ applies to them.
    min_binder = _MIN_BINDER if is_per_volume else 1e-9
    if water := schema.get_mass_indices(["water"]):
        yield _InputDefinition(
            Feature("log water/binder", water, binder, min_binder, _RATIO_LOG_SHIFT)
        )
    elif ratio := schema.get_indices(["water_binder"])[:1]:
        yield _InputDefinition(Feature("log water/binder", ratio, log_shift=_RATIO_LOG_SHIFT))
    age = schema.age_index
    if age is not None and get_unit_kind(unit := schema.inputs[age].unit or "days") == "time":
        units_per_day = 1 / get_base_factor(unit)
        feature = Feature("log age", (age,), log_shift=units_per_day)
        yield _InputDefinition(feature, offset=-math.log(units_per_day))
    if is_per_volume:
        yield _InputDefinition(Feature("log binder", binder, log_shift=1.0))
    aggregates = schema.get_mass_indices(AGGREGATES)
    min_aggregate = min_binder * _MIN_AGGREGATE / _MIN_BINDER
    fractions = [(*entry, binder, min_binder) for entry in _BINDER_FRACTION_ROLES.items()]
    fractions.append(("recycled share", RECYCLED_AGGREGATES, aggregates, min_aggregate))
    for name, roles, denominator, min_denominator in fractions:
        indices = schema.get_indices(roles)
        percentages = tuple(k for k in indices if (schema.inputs[k].unit or "").startswith("%"))
        if numerator := schema.get_mass_indices(roles):
            yield _InputDefinition(Feature(name, numerator, denominator, min_denominator))
        elif percentages:
            yield _InputDefinition(Feature(name, percentages), multiplier=0.01)
    if (sand := schema.get_mass_indices(FINE_AGGREGATES)) and sand != aggregates:
        yield _InputDefinition(Feature("sand ratio", sand, aggregates, min_aggregate))
