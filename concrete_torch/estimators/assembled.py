"""The base class of the estimators that fit a `StrengthModel`."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.alignment import InputTable
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.ensemble.model import StrengthModel


class AssembledRegressor(TableRegressor):
    """An estimator whose fit produces a `StrengthModel`, to which it delegates its predictions.

    Attributes:
        model_: The fitted model, as `load` returns it.
    """

    model_: StrengthModel

    def predict(self, X: InputTable) -> Floats:
        """Predict the target.

        Args:
            X: A frame, matched by column name, or an array in the training order.

        Returns:
            [rows], in the unit of the training target.

        Raises:
            InputError: If an input column is missing, or a row has an impossible value or an
                ingredient or age that is not in the training data.
        """
        mixes = self._align_inputs(X)
        return self.model_.predict_values(self.model_.validate_mixes(mixes))

    def predict_interval(
        self, X: InputTable, level: float = DEFAULT_LEVEL
    ) -> tuple[Floats, Floats]:
        """Predict the interval for a single test of each mix.

        Args:
            X: A frame, matched by column name, or an array in the training order.
            level: The coverage probability on mixes that are not in the training data.

        Returns:
            The lower and the upper bounds, each [rows].

        Raises:
            InputError: As for `predict`, or if `level` is not between 0 and 1.
        """
        mixes = self._align_inputs(X)
        prediction = self.model_.predict_with_uncertainty(self.model_.validate_mixes(mixes), level)
        return prediction.lower, prediction.upper

    def predict_with_interval(self, X: InputTable) -> tuple[Floats, Floats]:
        """Predict the target and its 90% interval.

        Args:
            X: A frame, matched by column name, or an array in the training order.

        Returns:
            The predictions [rows], and the lower and upper bounds [2, rows].
        """
        values = self._align_inputs(X).require_valid_values()
        prediction = self.model_.predict_with_uncertainty(values)
        return prediction.predicted, np.array([prediction.lower, prediction.upper])

    def outside_data(self, X: InputTable) -> Mask:
        """Flag the rows whose prediction is an extrapolation.

        Args:
            X: A frame, matched by column name, or an array in the training order.

        Returns:
            [rows], True if the row is outside the training domain or has a warning.
        """
        mixes = self._align_inputs(X)
        return self.model_.find_out_of_domain_rows(mixes)

    def forecast(
        self,
        X: InputTable,
        early_age: ArrayLike | None = None,
        early_strength: ArrayLike | None = None,
        specified: ArrayLike | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame:
        """Forecast each batch's result at its age in `X`, from its early result.

        Args:
            X: A frame, matched by column name, or an array in the training order.
            early_age: The age of the early result: a scalar, or one value for each row.
            early_strength: The early result: a scalar, or one value for each row (NaN for none).
            specified: The specified value: a scalar, or one value for each row.
            level: The coverage probability of the interval.

        Returns:
            The same columns as `StrengthModel.forecast`.

        Raises:
            InputError: If an argument is invalid, or the training data cannot support a forecast.
        """
        check_is_fitted(self, "model_")
        return self.model_.forecast(X, early_age, early_strength, specified, level)

    def save(self, path: Path | str) -> None:
        """Write the model file, which `load` opens. It contains training rows.

        Args:
            path: The file to write.
        """
        check_is_fitted(self, "model_")
        self.model_.save(path)

    def predict_values(self, values: Floats) -> Floats:
        """Predict the target, without aligning or validating the inputs.

        Args:
            values: [rows, inputs], in the order, units and category codes of `schema_`.

        Returns:
            [rows], the predictions.
        """
        return self.model_.predict_values(values)
