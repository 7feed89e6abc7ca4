"""The mass balance of a model's inputs: its derived inputs, and the range of plausible yields.

A derived input is a sum or a ratio of the materials' masses, such as total binder or water/binder.
An exported calculator recomputes it from the materials, and warns of an implausible yield.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import ENTRAPPED_AIR
from concrete_torch.data.column_roles import AGGREGATES, BINDERS
from concrete_torch.mix_design.materials.catalog import MaterialCatalog
from concrete_torch.mix_design.materials.classification import classify_inputs
from concrete_torch.mix_design.materials.contents import ContentConverter, MassExpression
from concrete_torch.mix_design.materials.roles import resolve_roles
from concrete_torch.mix_design.specification.settings import TableSource
from concrete_torch.models.ensemble.model import StrengthModel

# An expression matches an input if its median error is below this fraction of the input's std.
_MATCH_TOLERANCE = 0.2
# A least-squares expression also fits the table's rounding, so its error is multiplied by this.
_FITTED_ERROR_PENALTY = 2
# The range of plausible yields is at least 1 m³ ± this.
_MIN_YIELD_TOLERANCE = 0.05
# Tolerances taken from the training data exclude this fraction of it, which may be entry errors.
_OUTLIER_FRACTION = 0.005


@dataclass(frozen=True)
class MassBalance:
    """The relations between a model's inputs that follow from the materials' masses.

    Attributes:
        converter: Converts the inputs to masses and volumes.
        derived_expressions: The expression of each derived input, by input index.
        derived_residuals: By input index, the difference between a derived input and its
            expression that the rounding of the training table explains.
        cementitious_indices: The inputs that count as binder in water/binder. A filler such as
            ground limestone does not.
        air_index: The index of the air content, or None if it is not an input.
        yield_range: The minimum and maximum plausible yield in m³, or None unless binder, water
            and aggregate all have a mass.
    """

    converter: ContentConverter
    derived_expressions: dict[int, MassExpression]
    derived_residuals: dict[int, float]
    cementitious_indices: frozenset[int]
    air_index: int | None
    yield_range: tuple[float, float] | None

    @classmethod
    def from_model(cls, model: StrengthModel, materials: TableSource | None = None) -> Self:
        """Infer the mass balance from a model's training rows and the materials' properties.

        Args:
            model: A fitted model.
            materials: The user's carbon factors, specific gravities and roles, if any.

        Returns:
            The mass balance of the model's inputs.

        Raises:
            InputError: If `materials` is invalid.
        """
        schema, rows = model.schema, model.domain.training_inputs.numpy()
        catalog = MaterialCatalog(materials, schema.names)
        resolved_schema = resolve_roles(schema, catalog)
        # Only the user's roles replace the model's, which define its derived inputs.
        inputs = tuple(
            replace(column, role=resolved.role) if catalog.get_stated_role(column.name) else column
            for column, resolved in zip(schema.inputs, resolved_schema.inputs, strict=True)
        )
        converter, fitted = classify_inputs(replace(schema, inputs=inputs), catalog, rows)
        masses = np.nan_to_num(converter.compute_masses(rows))
        expressions = _select_expressions(converter, fitted, rows, masses)
        residuals = {
            index: np.abs(expression.evaluate(masses) - rows[:, index])
            for index, expression in expressions.items()
        }
        air_index = next(iter(schema.get_indices(["air"])), None)
        return cls(
            converter,
            expressions,
            {
                k: float(np.quantile(values, 1 - _OUTLIER_FRACTION))
                for k, values in residuals.items()
            },
            frozenset(resolved_schema.get_indices(BINDERS)),
            air_index,
            _compute_yield_range(converter, rows, air_index),
        )

    def update_derived_inputs(self, values: Floats) -> Floats:
        """Recompute the derived inputs from the materials.

        Args:
            values: [rows, inputs], in the model's units.

        Returns:
            A copy of `values` with the derived inputs replaced.
        """
        masses, updated = np.nan_to_num(self.converter.compute_masses(values)), values.copy()
        for index, expression in self.derived_expressions.items():
            updated[:, index] = expression.evaluate(masses)
        return updated


def _select_expressions(
    converter: ContentConverter, fitted: dict[int, MassExpression], rows: Floats, masses: Floats
) -> dict[int, MassExpression]:
    """Match each input in `fitted` to a standard definition, or to its least-squares expression."""
    # With too few distinct compositions, least squares reproduces any column.
    is_overdetermined = len(np.unique(masses, axis=0)) > 2 * len(converter.materials)
    water, cement, binder = map(converter.get_role_weights, (["water"], ["cement"], BINDERS))
    definitions = [
        MassExpression(water, binder),
        MassExpression(water, cement),
        MassExpression(binder),
    ]
    selected = {}
    for index, fitted_expression in fitted.items():
        candidates = [*definitions, fitted_expression] if is_overdetermined else definitions
        errors = np.abs([candidate.evaluate(masses) - rows[:, index] for candidate in candidates])
        is_match = np.median(errors, 1) < _MATCH_TOLERANCE * rows[:, index].std()
        scores = errors.mean(1)
        scores[len(definitions) :] *= _FITTED_ERROR_PENALTY
        if is_match.any():
            selected[index] = candidates[int(np.where(is_match, scores, np.inf).argmin())]
    return selected


def _compute_yield_range(
    converter: ContentConverter, rows: Floats, air_index: int | None
) -> tuple[float, float] | None:
    """Return a range that covers both 1 m³ and the yields of the training `rows`.

    The specific gravities are only typical, and a material may have none, so the computed yield of
    a correct mix may differ from 1 m³.
    """
    for roles in (BINDERS, ["water"], AGGREGATES):
        has_role = converter.get_role_weights(roles) > 0
        if not np.isfinite(converter.kilograms_per_unit[has_role]).any():
            return None
    air_volumes = ENTRAPPED_AIR if air_index is None else rows[:, air_index] / 100
    yields = np.unique(np.nansum(converter.compute_volumes(rows), 1) + air_volumes)
    min_yield = np.quantile(yields, _OUTLIER_FRACTION, method="lower")
    max_yield = np.quantile(yields, 1 - _OUTLIER_FRACTION, method="higher")
    # Rounded outwards to 0.01 m³.
    return (
        min(1 - _MIN_YIELD_TOLERANCE, math.floor(100 * min_yield) / 100),
        max(1 + _MIN_YIELD_TOLERANCE, math.ceil(100 * max_yield) / 100),
    )
