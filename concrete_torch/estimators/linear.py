"""The linear formula of Li et al. 2023: refitted, as printed, or with its misprint corrected."""

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import AGGREGATES, INGREDIENTS
from concrete_torch.data.features import Encoder
from concrete_torch.data.schema import COMPRESSIVE, Schema
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.errors import InputError, require_choice
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models.fitting.results import Tables
from concrete_torch.models.fitting.training_set import TrainingSet

# The paper's equation 9, in days, kg/m³ and MPa. The slope of rice husk ash should be positive.
PRINTED_INTERCEPT = -0.47317
PRINTED_SLOPES = {
    "age": 0.297,
    "cement": 0.0779,
    "rice_husk_ash": -0.0732,
    "water": -0.145,
    "superplasticizer": 1.524,
    "aggregate": 0.0154,
}


def supports_published_formula(schema: Schema) -> bool:
    """Check whether the published coefficients apply to a table.

    Args:
        schema: The table's roles and units.

    Returns:
        Whether the target is compressive strength, and the inputs have the formula's six roles and
        no other ingredient, with contents as mass per volume.
    """
    roles = {column.role for column in schema.inputs if column.role in (*INGREDIENTS, "age")}
    roles = {"aggregate" if role in AGGREGATES else role for role in roles}
    units = (schema.inputs[index].unit for index in schema.get_indices(INGREDIENTS))
    is_per_volume = all(get_unit_kind(unit) == "content" for unit in units)
    return schema.target.kind == COMPRESSIVE and is_per_volume and roles == set(PRINTED_SLOPES)


class LinearFormulaRegressor(TableRegressor):
    """A linear model of the unscaled inputs.

    Args:
        version: "refitted" for ordinary least squares, "printed" for the published coefficients, or
            "corrected" for those with the sign of rice husk ash reversed.

    Attributes:
        coef_: The coefficient of each term, in the table's units.
        intercept_: The intercept, in the target's unit.
        terms_: The name of each term.
        encoder_: The imputation and the encoding of the inputs.
    """

    def __init__(self, version: str = "refitted") -> None:
        self.version = version

    def _fit(self, training: TrainingSet) -> None:
        require_choice("version", self.version, ("refitted", "printed", "corrected"))
        self.encoder_ = Encoder.fit_min_max(training.values, training.schema)
        if self.version == "refitted":
            self._fit_least_squares(training)
        else:
            self._set_published_coefficients(training.schema)

    def predict_values(self, values: Floats) -> Floats:
        """Predict from aligned inputs.

        Args:
            values: [rows, inputs], in the schema's order, units and category codes.

        Returns:
            [rows], in the target's unit.
        """
        if self.version == "refitted":
            X = self.encoder_.compute_features(values)
        else:
            X = self.encoder_.impute_missing(values)
        predictions: Floats = X @ self.coef_ + self.intercept_
        return predictions

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "coefficients".
        """
        terms = {"term": ["intercept", *self.terms_], "coefficient": [self.intercept_, *self.coef_]}
        return {"coefficients": pd.DataFrame(terms)}

    def _fit_least_squares(self, training: TrainingSet) -> None:
        encoder, y = self.encoder_, training.targets
        X = encoder(training.values)
        scaled_mean = X.mean(0)
        X -= scaled_mean
        self.coef_ = np.linalg.lstsq(X, y - y.mean())[0] / encoder.scale
        self.intercept_ = y.mean() - (scaled_mean * encoder.scale + encoder.mean) @ self.coef_
        self.terms_ = encoder.names

    def _set_published_coefficients(self, schema: Schema) -> None:
        if not supports_published_formula(schema):
            raise InputError(
                f"version='{self.version}' needs a compressive strength and exactly the inputs "
                f"{', '.join(PRINTED_SLOPES)}. Use version='refitted' for this table."
            )
        slopes = PRINTED_SLOPES | dict.fromkeys(AGGREGATES, PRINTED_SLOPES["aggregate"])
        if self.version == "corrected":
            slopes["rice_husk_ash"] *= -1
        mpa_slopes = [
            slopes.get(c.role or "", 0.0) * get_base_factor(c.unit) for c in schema.inputs
        ]
        self.coef_ = np.array(mpa_slopes) / get_base_factor(schema.target.unit)
        self.intercept_ = PRINTED_INTERCEPT / get_base_factor(schema.target.unit)
        self.terms_ = schema.names
