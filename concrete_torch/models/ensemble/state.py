"""The fitted parameters of a model, which is what a model file stores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.features import Encoder, TargetScale
from concrete_torch.data.schema import Schema
from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.drift.history import LevelHistory
from concrete_torch.models.ensemble.age_curve import AgeCurve
from concrete_torch.models.formula.expression import Expression
from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.domain import Domain


@dataclass(frozen=True)
class ModelState:
    """The fitted parameters of a model. `StrengthModel` adds the prediction methods.

    Attributes:
        schema: The input columns and the target, with their roles and units.
        encoder: The map from input values to standardised features.
        target_scale: The transform of the target to the scale on which the components predict.
        components: The weighted predictors whose sum is the prediction.
        age_curve: The constraint that the target is non-decreasing in age, or None.
        domain: The training rows, and the distance to them.
        calibration: The width of prediction intervals as a function of that distance.
        settings: The settings of the fit, by name, as JSON-serialisable values.
        formula: A closed-form expression that replaces `components` and `age_curve`, or None.
        level_history: The drift of the training results, or None if none was found. With it, all
            predictions and the domain's results are at the latest level.
    """

    schema: Schema
    encoder: Encoder
    target_scale: TargetScale
    components: tuple[EnsembleComponent, ...]
    age_curve: AgeCurve | None
    domain: Domain
    calibration: Calibration
    settings: dict[str, Any]
    formula: Expression | None = None
    level_history: LevelHistory | None = None

    @property
    def measured_targets(self) -> Floats:
        """[rows]: the results of the domain's rows, before any adjustment for drift."""
        history = self.level_history
        return (history.measured_targets if history else self.domain.training_targets).numpy()

    @property
    def level_description(self) -> str | None:
        """A sentence on which materials the predictions are for, if the model follows a drift."""
        return self.level_history.describe(self.schema.target) if self.level_history else None

    @property
    def median_imputation_mask(self) -> Mask:
        """[inputs]: False for the ingredients whose missing value means a content of zero."""
        is_ingredient = np.array([column.role in INGREDIENTS for column in self.schema.inputs])
        return np.asarray(~(is_ingredient & np.equal(self.encoder.fill_values, 0)))
