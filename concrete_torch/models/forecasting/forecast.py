"""Forecasts for a table of batches, and the validation of early results and specified values."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Mask, combine_masks, drop_empty_masks
from concrete_torch.data.alignment import InputTable, align_to_schema
from concrete_torch.errors import InputError
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.forecasting.forecaster import Forecaster
from concrete_torch.models.forecasting.interface import ForecastModel
from concrete_torch.models.uncertainty.calibration import require_level
from concrete_torch.models.uncertainty.distribution import (
    LEVELS,
    PredictiveDistribution,
    compute_half_widths,
    compute_interval_bounds,
)

# An early age may be below the minimum training age by this much in log age: 6 days for 7.
EARLY_LOG_AGE_TOLERANCE = 0.15
# A strength below this fraction of the training median is assumed to be in MPa instead of psi.
_MIN_FRACTION_OF_MEDIAN = 0.02


class EarlyResults(NamedTuple):
    """The early test of each batch, in the model's units.

    Attributes:
        ages: [rows], the age at the test.
        results: [rows], its result, or NaN for a batch without one.
    """

    ages: Floats
    results: Floats


class Forecast(NamedTuple):
    """Forecasts for batches. Each field is [rows], and its name is that of a result column.

    Attributes:
        predicted: The point forecast, in the target's unit.
        lower: The lower bound of the prediction interval.
        upper: The upper bound of the prediction interval.
        outside_data: Whether the mix or its early result is outside the training data.
        chance_below: The probability that one test is below the specified value, or None.
    """

    predicted: Floats
    lower: Floats
    upper: Floats
    outside_data: Mask
    chance_below: Floats | None

    def to_columns(self) -> dict[str, Floats | Mask]:
        """Convert the forecast to result columns.

        Returns:
            The fields that are not None, by name.
        """
        return {name: column for name, column in self._asdict().items() if column is not None}


def forecast_batches(
    model: ForecastModel,
    data: InputTable,
    early_age: ArrayLike | None = None,
    early_strength: ArrayLike | None = None,
    specified: ArrayLike | None = None,
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Align and validate the arguments of `StrengthModel.forecast`, and compute the forecast.

    Args:
        model: The fitted model.
        data: The batches, each with the age to forecast.
        early_age: The age of the early result: a scalar, or one value for each row.
        early_strength: The early result: a scalar, or one value for each row, with NaN for none.
        specified: The specified value: a scalar, or one value for each row.
        level: The coverage probability of the interval.

    Returns:
        The columns of `Forecast`, with the index of `data` if that is a frame.

    Raises:
        InputError: If an argument is invalid, or the training data cannot support a forecast.
    """
    mixes = align_to_schema(data, model.schema)
    values, early = model.validate_mixes(mixes), None
    row_count = len(values)
    if early_age is not None and early_strength is not None:
        early = EarlyResults(
            _broadcast_to_rows(early_age, row_count, "early_age"),
            _broadcast_to_rows(early_strength, row_count, "early_strength"),
        )
    elif early_age is not None or early_strength is not None:
        raise InputError("Give both early_age and early_strength, or neither.")
    limits = None if specified is None else _broadcast_to_rows(specified, row_count, "specified")
    forecast = compute_forecast(model, values, early, limits, level)
    forecast.outside_data[combine_masks(model.find_warnings(mixes).values(), row_count)] = True
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(forecast.to_columns(), index)


def compute_forecast(
    model: ForecastModel,
    values: Floats,
    early: EarlyResults | None,
    specified: Floats | None,
    level: float,
) -> Forecast:
    """Forecast aligned rows. A row without an early result is predicted from its inputs alone.

    Args:
        model: The fitted model.
        values: [rows, inputs], in the model's order and units.
        early: The early results, or None.
        specified: [rows], the specified values, or None.
        level: The coverage probability of the interval.

    Returns:
        The forecast.

    Raises:
        InputError: If `level`, a specified value or an early result is invalid, or the training
            data cannot support a forecast.
    """
    require_level(level)
    if specified is not None:
        for reason, is_invalid in find_implausible_results(model, specified).items():
            raise InputError(f"specified is {reason}; got {specified[is_invalid][0]:g}.")
    distances, is_outside = model.compute_domain_distance(values)
    predicted = model.predict_values(values)

    # The first level gives the interval, and the others the predictive distribution.
    levels = (level,) if specified is None else (level, *LEVELS)
    half_widths = compute_half_widths(model.calibration, distances, levels)
    if early is not None:
        forecaster = Forecaster.from_model(model)
        for reason, rows in find_unusable_early_results(forecaster, values, early).items():
            subject = f"Row {rows.argmax()} (from 0)" if len(rows) > 1 else "This batch"
            raise InputError(f"{subject} has {reason}.")
        has_result = ~np.isnan(early.results)
        for early_age in np.unique(early.ages[has_result]):
            rows = (early.ages == early_age) & has_result
            predicted[rows], half_widths[rows], is_outlier = forecaster.forecast_along_curve(
                model.encoder.impute_missing(values[rows]),
                early_age,
                early.results[rows],
                partial(compute_half_widths, distances=distances[rows], levels=levels),
            )
            is_outside[rows] |= is_outlier

    target_scale, probability = model.target_scale, None
    lower, upper = compute_interval_bounds(predicted, half_widths[:, 0], target_scale)
    if specified is not None:
        distribution = PredictiveDistribution(target_scale(predicted), half_widths[:, 1:])
        probability = distribution.compute_probability_below(target_scale(specified))
    return Forecast(predicted, lower, upper, is_outside, probability)


def find_unusable_early_results(
    forecaster: Forecaster, values: Floats, early: EarlyResults
) -> dict[str, Mask]:
    """Find the early results with an implausible value or an age that cannot be forecast from.

    Args:
        forecaster: The model's forecaster.
        values: [rows, inputs], each with the age to forecast.
        early: The early results.

    Returns:
        For each reason's display text, the rows that it applies to.
    """
    curve, model = forecaster.curve, forecaster.model
    unit = model.schema.inputs[curve.age_index].unit or "days"
    min_age, max_age = curve.knots[0], curve.knots[-1]
    min_log_age = curve.compute_log_age(min_age) - EARLY_LOG_AGE_TOLERANCE
    is_in_range = curve.compute_log_age(early.ages) >= min_log_age
    is_in_range &= (early.ages >= 0) & (early.ages < max_age)
    is_not_later = model.encoder.impute_missing(values)[:, curve.age_index] <= early.ages
    reasons = {
        f"an early age outside the training range: it must be from {min_age:g} to "
        f"under {max_age:g} {unit}": ~is_in_range,
        "an age that is not later than its early result's": is_not_later & is_in_range,
        **{
            f"an early result that is {reason}": rows
            for reason, rows in find_implausible_results(model, early.results).items()
        },
    }
    return drop_empty_masks(
        {reason: rows & ~np.isnan(early.results) for reason, rows in reasons.items()}
    )


def compute_plausible_range(model: ForecastModel) -> tuple[float, float]:
    """Compute the bounds outside which a value is assumed to be an entry error or in another unit.

    Args:
        model: The fitted model.

    Returns:
        The minimum and the maximum of a test result or a specified value, in the target's unit.
    """
    target, results = model.schema.target, model.domain.training_targets.numpy()
    min_value, max_value = target.bounds
    if target.is_strength and (results > 0).any():
        min_positive = results[results > 0].min()
        min_value = min(_MIN_FRACTION_OF_MEDIAN * np.median(results), min_positive / 2)
    return max(float(min_value), 0.0 if model.target_scale.uses_sqrt else -np.inf), max_value


def find_implausible_results(model: ForecastModel, results: Floats) -> dict[str, Mask]:
    """Find the values outside `compute_plausible_range`.

    Args:
        model: The fitted model.
        results: [rows], test results or specified values.

    Returns:
        For each reason's display text, the rows that it applies to.
    """
    min_value, max_value = compute_plausible_range(model)
    unit = model.schema.target.unit or "the training unit"
    return drop_empty_masks(
        {
            f"too low to be in {unit}": results < min_value,
            f"too high to be in {unit}": results > max_value,
        }
    )


def _broadcast_to_rows(argument: ArrayLike, row_count: int, name: str) -> Floats:
    try:
        values = pd.Series(np.ravel(argument)).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numeric: {error}.") from error
    if len(values) not in (1, row_count) or np.isinf(values).any():
        raise InputError(
            f"{name} must be one finite number, or one for each of the {row_count:,} rows."
        )
    return np.broadcast_to(values, row_count)
