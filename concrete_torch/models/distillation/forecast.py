"""A linear approximation of the forecast from an early test result.

The forecaster's Gaussian process contains training compositions, so it cannot be exported.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.errors import InputError
from concrete_torch.models.distillation.distilled_model import DistilledModel
from concrete_torch.models.distillation.interval import (
    CalibrationSample,
    WidthTable,
    fit_width_table,
)
from concrete_torch.models.ensemble.age_curve import AgeCurve
from concrete_torch.models.forecasting.forecaster import Forecaster
from concrete_torch.models.forecasting.gain import build_gain_terms

_MAX_MIX_COUNT = 1500
# Relative to the largest singular value. The features are nearly collinear.
_LEAST_SQUARES_CUTOFF = 1e-3
# The number of columns of `build_gain_terms` that precede the features.
_LEADING_TERM_COUNT = 4
_PREFERRED_EARLY_AGE_DAYS = 7


class LinearForecastStep(NamedTuple):
    """The forecast from one knot age to a later one.

    Attributes:
        weights: [4 + features]. The coefficients of `build_gain_terms` with every feature.
        width_table: The half-widths of the forecast's interval.
    """

    weights: Floats
    width_table: WidthTable


@dataclass(frozen=True)
class DistilledForecast:
    """A forecaster that contains no training composition.

    Attributes:
        curve: The knot ages.
        steps: The step between each two knots, indexed by [later knot][early knot].
        default_early_age: The early knot nearest to 7 days, in the model's unit.
        max_early_error: The prediction error beyond which an early result is an outlier, on the
            standardized scale.
        min_results: [knots]. The minimum training result at or after each age.
        max_results: [knots]. The maximum training result at or before each age.
    """

    curve: AgeCurve
    steps: list[list[LinearForecastStep]]
    default_early_age: float
    max_early_error: float
    min_results: Floats
    max_results: Floats


def distill_forecast(distilled: DistilledModel) -> DistilledForecast | None:
    """Fit a linear model to the teacher's forecast between each two knot ages.

    Args:
        distilled: The distilled model, whose predictions the forecast starts from.

    Returns:
        The forecast, or None if the training table has too few mixes tested at two ages.
    """
    try:
        forecaster = Forecaster.from_model(distilled.teacher)
    except InputError:
        return None
    curve = forecaster.curve
    standard_age = DEFAULT_AGE_DAYS * curve.units_per_day
    early_knots = [knot for knot in curve.knots[:-1] if knot < standard_age] or curve.knots[:1]
    min_results, max_results = forecaster.result_bounds
    return DistilledForecast(
        curve=curve,
        steps=_fit_steps(distilled, forecaster),
        default_early_age=min(
            early_knots,
            key=lambda knot: abs(knot / curve.units_per_day - _PREFERRED_EARLY_AGE_DAYS),
        ),
        max_early_error=forecaster.max_early_error,
        min_results=min_results,
        max_results=max_results,
    )


def _fit_steps(distilled: DistilledModel, teacher: Forecaster) -> list[list[LinearForecastStep]]:
    """Regress the teacher's forecasts on the student's terms, with simulated early results."""
    model, knots = distilled.teacher, teacher.curve.knots
    mixes = distilled.calibration_mixes[:_MAX_MIX_COUNT]
    sample = CalibrationSample.from_mixes(model, distilled.domain, mixes)
    student = replace(teacher, model=distilled.ensemble.model)
    teacher_curve = [teacher.predict_at_age(mixes, age) for age in knots]
    student_curve = [student.predict_at_age(mixes, age) for age in knots]
    features = teacher.get_features(mixes)
    training_errors = np.asarray(model.domain.out_of_fold_errors)
    early_errors = np.random.default_rng(0).choice(training_errors, len(mixes))
    term_mask = np.concatenate((np.ones(_LEADING_TERM_COUNT, bool), teacher.feature_mask))
    steps: list[list[LinearForecastStep]] = [[] for _ in knots]
    for early, later in combinations(range(len(knots)), 2):
        gain_model, calibration = teacher.get_step(early, later)
        early_results = teacher_curve[early] - early_errors
        teacher_terms, student_terms = (
            build_gain_terms(early_results, curve[early], curve[later], features)
            for curve in (teacher_curve, student_curve)
        )
        targets = gain_model(teacher_terms)
        weights = np.zeros(len(term_mask))
        weights[term_mask] = np.linalg.lstsq(student_terms, targets, rcond=_LEAST_SQUARES_CUTOFF)[0]
        errors = student_terms @ weights[term_mask] - targets
        steps[later].append(
            LinearForecastStep(weights, fit_width_table(calibration, errors, sample))
        )
    return steps
