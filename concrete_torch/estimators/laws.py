"""Abrams' and Bolomey's laws, with constants fitted to a table.

Both predict strength from the water and the binder. For a fair comparison with the other models,
each addition counts as cement with a fitted k-value, and ACI 209's curve t / (t + h) with a fitted
half-time h models the age.
"""

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.data.features import compute_fill_values
from concrete_torch.data.schema import Schema
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError, require_choice
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models.fitting.results import Tables
from concrete_torch.models.fitting.training_set import TrainingSet

EQUATIONS = {"abrams": "A / B^(water/binder)", "bolomey": "A (binder/water − B)"}
_REFERENCE_AGE_DAYS = 28.0
# Water/binder is clipped to this range, because real tables have rows with no water or no binder.
_MIN_RATIO, _MAX_RATIO = 0.1, 10.0
# Each constant's initial value, lower bound and upper bound.
_B_SPECS = {"abrams": (7.0, 1.0, np.inf), "bolomey": (0.5, -np.inf, np.inf)}
_K_VALUE_SPEC = (0.7, 0.0, 5.0)
_HALF_TIME_SPEC = (4.0, 1e-3, 365.0)
# The keys in `constants_`.
_HALF_TIME_KEY, _K_VALUE_KEY = "half-time (days)", "k of {}"


def _get_binder_indices(schema: Schema) -> tuple[int, ...]:
    """Return the cement and then the additions, or else a total binder. Empty without water."""
    if not schema.get_mass_indices(["water"]):
        return ()
    if cement := schema.get_mass_indices(["cement"]):
        return (*cement, *schema.get_mass_indices(BINDERS[1:]))
    return schema.get_mass_indices(["binder"])[:1]


def supports_laws(schema: Schema) -> bool:
    """Check whether `LawRegressor` can be fitted to a table.

    Args:
        schema: The table's roles and units.

    Returns:
        Whether the target is a strength, and the inputs give water/binder.
    """
    has_ratio = bool(_get_binder_indices(schema) or schema.get_indices(["water_binder"]))
    return schema.target.is_strength and has_ratio


class LawRegressor(TableRegressor):
    """Abrams' law A / B^(w/b) or Bolomey's law A (b/w - B), fitted by least squares.

    Args:
        law: "abrams" or "bolomey".

    Attributes:
        constants_: A, B, each addition's k-value and the half-time, by name.
        fill_values_: The value that is imputed for each missing input.
    """

    def __init__(self, law: str = "abrams") -> None:
        self.law = law

    def _fit(self, training: TrainingSet) -> None:
        require_choice("law", self.law, EQUATIONS)
        schema = training.schema
        if not supports_laws(schema):
            raise InputError(
                f"law='{self.law}' needs a strength as the target, and the water and the cement "
                f"(or their ratio) as inputs. The target is '{schema.target.name}', and the inputs "
                f"are {', '.join(schema.names)}."
            )
        self.fill_values_ = compute_fill_values(training.values, schema)
        values = self._impute_missing(training.values)
        specs = {"A": (training.targets.mean(), -np.inf, np.inf), "B": _B_SPECS[self.law]}
        for index in _get_binder_indices(schema)[1:]:
            if values[:, index].any():
                specs[_K_VALUE_KEY.format(schema.names[index])] = _K_VALUE_SPEC
        if schema.age_index is not None and np.ptp(values[:, schema.age_index]):
            specs[_HALF_TIME_KEY] = _HALF_TIME_SPEC
        initial, *bounds = np.array(list(specs.values())).T

        def compute_errors(vector: Floats) -> Floats:
            constants = dict(zip(specs, vector, strict=True))
            return self._evaluate_law(constants, values) - training.targets

        solution = least_squares(compute_errors, initial, bounds=bounds, x_scale="jac").x
        self.constants_ = dict(zip(specs, solution.tolist(), strict=True))

    def predict_values(self, values: Floats) -> Floats:
        """Predict from aligned inputs.

        Args:
            values: [rows, inputs], in the schema's order, units and category codes.

        Returns:
            [rows], in the target's unit.
        """
        return np.maximum(self._evaluate_law(self.constants_, self._impute_missing(values)), 0)

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "coefficients".
        """
        (_, a), *other_constants = self.constants_.items()
        rows = [(f"A, in {EQUATIONS[self.law]}", a), *other_constants]
        return {"coefficients": pd.DataFrame(rows, columns=["term", "coefficient"])}

    def _impute_missing(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), self.fill_values_, values)

    def _evaluate_law(self, constants: dict[str, float], values: Floats) -> Floats:
        a, b, age = constants["A"], constants["B"], self.schema_.age_index
        ratio = self._compute_water_binder_ratio(constants, values).clip(_MIN_RATIO, _MAX_RATIO)
        strength: Floats = a / b**ratio if self.law == "abrams" else a * (1 / ratio - b)
        if age is None or (half_time := constants.get(_HALF_TIME_KEY)) is None:
            return strength
        days = np.maximum(values[:, age], 0) * get_base_factor(self.schema_.inputs[age].unit)
        return strength * days / (days + half_time) * (1 + half_time / _REFERENCE_AGE_DAYS)

    def _compute_water_binder_ratio(self, constants: dict[str, float], values: Floats) -> Floats:
        schema = self.schema_
        if not (binders := _get_binder_indices(schema)):
            index = schema.get_indices(["water_binder"])[0]
            is_percentage = self.fill_values_[index] > _MAX_RATIO
            return values[:, index] / (100 if is_percentage else 1)
        masses = values * schema.mass_factors
        # An addition that is in no training mix has a k-value of 0.
        k_values = [constants.get(_K_VALUE_KEY.format(schema.names[k]), 0.0) for k in binders[1:]]
        water: Floats = masses[:, schema.get_mass_indices(["water"])].sum(1)
        return water / np.maximum(masses[:, binders] @ [1.0, *k_values], 1e-9)
