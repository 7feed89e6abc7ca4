"""`StrengthModel`: predictions, intervals and forecasts from a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Mask, combine_masks
from concrete_torch.data.alignment import AlignedInputs, InputTable, align_to_schema
from concrete_torch.data.validation.derived_columns import find_contradictory_inputs
from concrete_torch.errors import InputError
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.components import (
    EnsembleComponent,
    move_predictor,
    predict_weighted_sum,
)
from concrete_torch.models.ensemble.state import ModelState
from concrete_torch.models.forecasting.forecast import forecast_batches
from concrete_torch.models.formula.expression import evaluate_expression
from concrete_torch.models.serialization.model_file import read_model, write_model
from concrete_torch.models.uncertainty.distribution import compute_interval_bounds
from concrete_torch.models.uncertainty.domain import find_nearest_neighbours
from concrete_torch.runtime.device_selection import resolve_device
from concrete_torch.runtime.parallel import CancelCheck, run_tasks

_CHUNK_SIZE = 4096


class Prediction(NamedTuple):
    """Predictions with their uncertainty. Each field is [rows].

    Attributes:
        predicted: The point prediction, in the target's unit.
        lower: The lower bound of the prediction interval.
        upper: The upper bound of the prediction interval.
        outside_data: Whether the row is outside the training domain.
    """

    predicted: Floats
    lower: Floats
    upper: Floats
    outside_data: Mask


@dataclass(frozen=True)
class StrengthModel(ModelState):
    """A fitted model of strength, or of another property, as `load` returns it.

    Methods that take `data` match its columns to the model's inputs and convert their units.
    Methods that take `values` expect [rows, inputs] in the model's order, units and category
    codes, with NaN for a missing value. Results are in the unit of the training target.

    Attributes:
        schema: The input columns and the target, with their roles and units.
        encoder: The map from input values to standardised features.
        target_scale: The transform of the target to the scale on which the components predict.
        components: The weighted predictors whose sum is the prediction.
        age_curve: The constraint that the target is non-decreasing in age, or None.
        domain: The training rows, and the distance to them.
        calibration: The width of prediction intervals as a function of that distance.
        settings: The settings of the fit, by name.
        formula: A closed-form expression that replaces `components` and `age_curve`, or None.
        level_history: The drift of the training results, or None if none was found. With it, all
            predictions and the domain's results are at the latest level.
        device: The torch device on which the components are evaluated.
        dtype: The floating-point type in which they are evaluated. float32 is faster.
    """

    device: str = "cpu"
    dtype: torch.dtype = torch.float64

    def predict(self, data: InputTable) -> Floats:
        """Predict the target.

        Args:
            data: A frame or a mapping, matched by column name, or an array in the training order.

        Returns:
            [rows], the predictions.

        Raises:
            InputError: If an input column is missing, or `validate_mixes` rejects a row.
        """
        return self.predict_values(self.validate_mixes(align_to_schema(data, self.schema)))

    def predict_interval(
        self, data: InputTable, level: float = DEFAULT_LEVEL
    ) -> tuple[Floats, Floats]:
        """Predict the interval for a single test of each mix.

        Args:
            data: A frame or a mapping, matched by column name, or an array in the training order.
            level: The coverage probability on mixes that are not in the training data.

        Returns:
            The lower and the upper bounds, each [rows].

        Raises:
            InputError: As for `predict`, or if `level` is not between 0 and 1.
        """
        values = self.validate_mixes(align_to_schema(data, self.schema))
        prediction = self.predict_with_uncertainty(values, level)
        return prediction.lower, prediction.upper

    def outside_data(self, data: InputTable) -> Mask:
        """Flag the rows whose prediction is an extrapolation.

        Args:
            data: A frame or a mapping, matched by column name, or an array in the training order.

        Returns:
            [rows], True if the row is outside the training domain or has a warning.

        Raises:
            InputError: If an input column is missing.
        """
        return self.find_out_of_domain_rows(align_to_schema(data, self.schema))

    def forecast(
        self,
        data: InputTable,
        early_age: ArrayLike | None = None,
        early_strength: ArrayLike | None = None,
        specified: ArrayLike | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame:
        """Forecast each batch's result at its age in `data`, from its early result.

        Args:
            data: A frame or a mapping, matched by column name, or an array in the training order.
            early_age: The age of the early result: a scalar, or one value for each row.
            early_strength: The early result: a scalar, or one value for each row. A row with NaN
                is predicted from its composition alone.
            specified: The specified value: a scalar, or one value for each row.
            level: The coverage probability of the interval.

        Returns:
            The columns `predicted`, `lower`, `upper` and `outside_data`. With `specified`, also
            `chance_below`: the probability that one test falls below it.

        Raises:
            InputError: If an argument is invalid, or the training data cannot support a forecast.
        """
        return forecast_batches(self, data, early_age, early_strength, specified, level)

    def nearest_mixes(self, data: InputTable, count: int = 3) -> pd.DataFrame:
        """List each row's nearest training mixes, each at its closest tested age.

        Args:
            data: A frame or a mapping, matched by column name, or an array in the training order.
            count: The number of mixes for each row.

        Returns:
            The columns `query` (the row's index in `data`, from 0), `distance`, `measured` and
            the inputs.

        Raises:
            InputError: If an input column is missing.
        """
        return self.find_nearest_mixes(align_to_schema(data, self.schema).values, count)

    def to(self, device: str) -> Self:
        """Select the device on which the model predicts.

        Args:
            device: "auto", "cpu" or a CUDA device.

        Returns:
            A copy of the model that uses `device`.

        Raises:
            InputError: If `device` is not available.
        """
        return replace(self, device=str(resolve_device(device)))

    def save(self, path: Path | str) -> None:
        """Write the model file. It contains training rows.

        Args:
            path: The file to write.
        """
        write_model(self, path)

    def validate_mixes(self, mixes: AlignedInputs) -> Floats:
        """Reject aligned rows that the model cannot predict.

        Args:
            mixes: The result of `align_to_schema`.

        Returns:
            [rows, inputs], the values of `mixes`.

        Raises:
            InputError: If a row has an impossible value or an ingredient or age that is not in the
                training data, or if a percentage is on a different scale from the training data.
        """
        self.require_same_percentages(mixes.values)
        return mixes.require_valid_values()

    def require_same_percentages(self, values: Floats) -> None:
        """Reject a percentage column that is in fractions here but not in training, or vice versa.

        A workbook stores 10% as 0.1, and a text file as 10.

        Args:
            values: [rows, inputs]. Fewer than three rows are not checked.

        Raises:
            InputError: If a column's maximum implies the other scale.
        """
        for index, column in enumerate(self.schema.inputs):
            if len(values) < 3 or not (column.unit or "").startswith("%"):
                continue
            new_max = np.nan_to_num(values[:, index]).max()
            training_max = float(self.domain.input_max[index])
            is_too_small = training_max > 2 and 0 < new_max <= min(1, training_max / 70)
            is_too_large = 0 < training_max <= 1 and new_max > 20 * training_max
            if is_too_small or is_too_large:
                raise InputError(
                    f"The maximum of '{column.name}' is {new_max:g} here and {training_max:g} in "
                    "training, so one seems to be in per cent and the other in fractions. Use the "
                    "same scale as the training file."
                )

    def find_out_of_domain_rows(self, mixes: AlignedInputs) -> Mask:
        """Flag the aligned rows that are outside the training domain or have a warning.

        Args:
            mixes: The result of `align_to_schema`.

        Returns:
            [rows], True for a flagged row.
        """
        _, is_outside = self.compute_domain_distance(mixes.values)
        return combine_masks([is_outside, *self.find_warnings(mixes).values()], len(mixes.values))

    def find_warnings(self, mixes: AlignedInputs) -> dict[str, Mask]:
        """Collect the alignment's warnings, and those for inputs that contradict the contents.

        Args:
            mixes: The result of `align_to_schema`.

        Returns:
            For each warning's display text, the rows that it applies to.
        """
        training_inputs = self.domain.training_inputs.numpy()
        return mixes.warnings | find_contradictory_inputs(
            mixes.values, self.schema, training_inputs
        )

    def find_imputed_cells(self, values: Floats) -> Mask:
        """Find the missing cells that are imputed with a typical value instead of zero.

        Args:
            values: [rows, inputs].

        Returns:
            [rows, inputs], True for such a cell.
        """
        return np.isnan(values) & self.median_imputation_mask

    def find_nearest_mixes(self, values: Floats, count: int) -> pd.DataFrame:
        """List each row's nearest training mixes, each at its closest tested age.

        Args:
            values: [rows, inputs].
            count: The number of mixes for each row.

        Returns:
            The same columns as `nearest_mixes`.
        """
        values, domain = self.encoder.impute_missing(values), self.domain
        training_inputs = domain.training_inputs.numpy()
        points = torch.from_numpy(self.encoder(values)) @ domain.whitening
        # Several compositions may belong to one mix, so more than `count` are retrieved.
        distances, composition_indices = find_nearest_neighbours(
            points, domain.whitened_compositions, 4 * count + 4
        )
        neighbours = pd.DataFrame(
            {
                "query": np.indices(distances.shape)[0].ravel(),
                "distance": distances.numpy().ravel(),
                "composition": composition_indices.numpy().ravel(),
            }
        )
        training_rows = pd.DataFrame(
            {"composition": domain.composition_indices.numpy(), "mix": domain.mix_indices.numpy()}
        )
        matches = neighbours.merge(training_rows.reset_index()).assign(age_difference=0.0)
        if (age_index := self.schema.age_index) is not None:
            training_ages = training_inputs[:, age_index].take(matches["index"])
            query_ages = values[:, age_index].take(matches["query"])
            matches["age_difference"] = abs(training_ages - query_ages)
        matches = (
            matches.sort_values(["query", "age_difference", "distance"])
            .drop_duplicates(["query", "mix"])
            .sort_values(["query", "distance"])
            .groupby("query")
            .head(count)
            .reset_index(drop=True)
        )
        measured = self.measured_targets[matches["index"]]
        inputs = self.schema.to_frame(training_inputs[matches["index"]])
        return pd.concat([matches[["query", "distance"]].assign(measured=measured), inputs], axis=1)

    def predict_values(self, values: Floats) -> Floats:
        """Predict the target, without aligning or validating the inputs.

        Args:
            values: [rows, inputs].

        Returns:
            [rows], the predictions.
        """

        def predict_chunk(chunk: Floats) -> Floats:
            if self.formula is not None:
                return evaluate_expression(self.formula, chunk)
            if self.age_curve is None:
                return self._predict_unconstrained(chunk)
            return self.age_curve.predict_monotone(self._predict_unconstrained, chunk)

        return np.concatenate(self._map_chunks(predict_chunk, values))

    def compute_domain_distance(self, values: Floats) -> tuple[Floats, Mask]:
        """Compute the distance from the training data, which sets the width of an interval.

        Args:
            values: [rows, inputs]. Each missing required input adds to the distance.

        Returns:
            The distances, and whether each row is outside the training domain. Each is [rows].
        """
        domain = self.domain

        def measure_chunk(chunk: Floats) -> Floats:
            features = torch.from_numpy(self.encoder(chunk))
            outputs = domain.compute_domain_distance(torch.from_numpy(chunk), features)
            return torch.stack(outputs).numpy()

        distances, is_outside = np.concatenate(self._map_chunks(measure_chunk, values), axis=1)
        is_imputed = self.find_imputed_cells(values) & (domain.imputation_distance > 0)
        missing_count = is_imputed[:, list(self.schema.required_indices)].sum(1)
        return (
            distances + domain.imputation_distance * missing_count,
            (is_outside > 0) | is_imputed.any(1),
        )

    def predict_with_uncertainty(self, values: Floats, level: float = DEFAULT_LEVEL) -> Prediction:
        """Predict the target, its interval and whether each row is outside the training domain.

        Args:
            values: [rows, inputs].
            level: The coverage probability of the interval.

        Returns:
            The predictions with their uncertainty.

        Raises:
            InputError: If `level` is not between 0 and 1.
        """
        distances, is_outside = self.compute_domain_distance(values)
        predicted = self.predict_values(values)
        lower, upper = self.compute_interval(predicted, distances, level)
        return Prediction(predicted, lower, upper, is_outside)

    def compute_interval(
        self, predicted: Floats, distance: Floats, level: float
    ) -> tuple[Floats, Floats]:
        """Compute the prediction interval around point predictions.

        Args:
            predicted: The point predictions.
            distance: The distances from `compute_domain_distance`, broadcastable to `predicted`.
            level: The coverage probability.

        Returns:
            The lower and the upper bounds.

        Raises:
            InputError: If `level` is not between 0 and 1.
        """
        half_width = self.calibration.compute_half_width(distance, level)
        return compute_interval_bounds(predicted, half_width, self.target_scale)

    def _map_chunks(self, function: Callable[[Floats], Floats], values: Floats) -> list[Floats]:
        """Apply `function` to imputed chunks concurrently, so numpy code overlaps the kernels."""

        def run_chunk(start: int, check_cancelled: CancelCheck) -> Floats:
            return function(self.encoder.impute_missing(values[start : start + _CHUNK_SIZE]))

        starts = range(0, max(1, len(values)), _CHUNK_SIZE)
        return run_tasks(run_chunk, starts, torch.device(self.device))

    @cached_property
    def _device_components(self) -> list[EnsembleComponent]:
        return [
            EnsembleComponent(weight, move_predictor(predictor, self.device, self.dtype))
            for weight, predictor in self.components
        ]

    def _predict_unconstrained(self, values: Floats) -> Floats:
        features = torch.from_numpy(self.encoder(values)).to(self.device, self.dtype)
        transformed = predict_weighted_sum(self._device_components, features)
        return self.target_scale.inverse_transform(transformed.double().cpu().numpy())


def load(path: Path | str) -> StrengthModel:
    """Load a saved model.

    Args:
        path: A model file, or a run directory that contains one.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If the file is missing, damaged, not a model file or in a newer format.
    """
    return StrengthModel(**vars(read_model(path)))
