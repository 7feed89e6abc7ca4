"""Models of other properties, such as slump, and the limits on their predictions."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.mix_design.constraints.base import Constraint, ConstraintKind, MixContents
from concrete_torch.mix_design.constraints.limits import describe_bounds
from concrete_torch.mix_design.selection_bias.allowance import Allowance, BoundSide
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.models.ensemble.model import StrengthModel

# No slump reaches this value in centimetres or inches, so a larger one is in millimetres.
_MAX_SLUMP_IN_OTHER_UNITS = 40


@dataclass(frozen=True)
class PropertyModel:
    """A model of another property, whose inputs are `mixes @ conversion + offset`.

    Attributes:
        name: The name of the property in results and limits.
        model: The fitted model.
        conversion: [strength model's inputs, this model's inputs].
        offset: [this model's inputs], which includes its age and its fixed inputs.
    """

    name: str
    model: StrengthModel
    conversion: Floats
    offset: Floats

    @property
    def training_targets(self) -> Floats:
        """[rows], the measured values in the training data."""
        return self.model.domain.training_targets.numpy()

    @property
    def unit(self) -> str | None:
        """The unit of the property, if it is stated or can be inferred."""
        target = self.model.schema.target
        if target.unit is None and target.kind == "slump":
            return "mm" if self.training_targets.max() > _MAX_SLUMP_IN_OTHER_UNITS else None
        return target.unit

    def convert_inputs(self, mixes: Floats) -> Floats:
        """Convert mixes of the strength model to inputs of this model.

        Args:
            mixes: [mixes, strength model's inputs].

        Returns:
            [mixes, this model's inputs].
        """
        return mixes @ self.conversion + self.offset

    def predict_with_interval(self, mixes: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """Predict the property.

        Args:
            mixes: [mixes, strength model's inputs].
            level: The coverage of the prediction interval.

        Returns:
            The prediction and the lower and upper ends of its interval, each [mixes].
        """
        result = self.model.predict_with_uncertainty(self.convert_inputs(mixes), level)
        return result[0], result[1], result[2]


@dataclass(frozen=True)
class PropertyLimit(Constraint):
    """The constraint minimum + allowance ≤ predicted property ≤ maximum − allowance.

    Attributes:
        property_model: The model of the property.
        minimum: The lower bound, or −∞.
        maximum: The upper bound, or ∞.
        allowances: The selection-bias allowance for each finite bound, or none.
        units: The units of `description`.
    """

    property_model: PropertyModel
    minimum: float = -math.inf
    maximum: float = math.inf
    allowances: tuple[Allowance, ...] = ()
    units: DisplayUnits = field(default_factory=DisplayUnits)

    kind = ConstraintKind.PROPERTY_LIMIT
    requires_model = True

    @property
    def description(self) -> str:
        """A phrase such as "slump at least 150 mm"."""
        name, unit = self.property_model.name, self.property_model.unit
        return describe_bounds(name, self.minimum, self.maximum, unit, self.units)

    def remove_allowances(self) -> Self:
        """Return a copy for mixes that no search selected, which have no selection bias."""
        return replace(self, allowances=())

    def predict_with_allowances(self, mixes: Floats) -> tuple[Floats, dict[BoundSide, Floats]]:
        """Return the prediction for `mixes`, and the allowance at each bound.

        Each allowance is at most a quarter of the range, so that its middle half stays feasible.
        """
        inputs = self.property_model.convert_inputs(mixes)
        predicted = self.property_model.model.predict_values(inputs)
        max_allowance = (self.maximum - self.minimum) / 4
        return predicted, {
            allowance.side: np.minimum(allowance.compute_total(inputs, predicted), max_allowance)
            for allowance in self.allowances
        }

    def compute_violation(self, candidates: MixContents) -> Floats:
        """Return the distance outside the bounds, relative to the property's mean magnitude."""
        predicted, allowances = self.predict_with_allowances(candidates.mixes)
        minimum = self.minimum + allowances.get(BoundSide.LOWER, 0)
        maximum = self.maximum - allowances.get(BoundSide.UPPER, 0)
        scale = np.abs(self.property_model.training_targets).mean()
        violation: Floats = np.maximum(minimum - predicted, predicted - maximum) / scale
        return violation
