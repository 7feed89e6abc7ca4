"""The constraints that keep a mix inside each model's applicability domain."""

from dataclasses import dataclass

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.base import CandidateMixes, Constraint, ConstraintKind
from concrete_torch.mix_design.constraints.properties import PropertyModel
from concrete_torch.models.ensemble.model import StrengthModel

# The violation of a mix that is within the distance threshold, but outside an input's range.
_MIN_VIOLATION = 1e-3


class StrengthDomainConstraint(Constraint):
    """A mix must be inside the domain of the strength model."""

    kind = ConstraintKind.STRENGTH_DOMAIN
    requires_model = True

    @property
    def description(self) -> str:
        return "the boundary of the training data"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        return _compute_domain_violation(candidates.model, *candidates.domain_result)


@dataclass(frozen=True)
class PropertyDomainConstraint(Constraint):
    """A mix must be inside the domain of another property's model."""

    property_model: PropertyModel

    kind = ConstraintKind.PROPERTY_DOMAIN
    requires_model = True

    @property
    def description(self) -> str:
        return f"the boundary of the {self.property_model.name} model's training data"

    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        model = self.property_model.model
        inputs = self.property_model.convert_inputs(candidates.mixes)
        return _compute_domain_violation(model, *model.compute_domain_distance(inputs))


def _compute_domain_violation(model: StrengthModel, distance: Floats, is_outside: Mask) -> Floats:
    violation = distance / model.domain.distance_threshold - 1
    return np.where(is_outside, np.maximum(violation, _MIN_VIOLATION), violation)
