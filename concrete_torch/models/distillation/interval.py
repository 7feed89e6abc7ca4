"""Prediction intervals for a distilled model.

They apply the teacher's calibration at the distilled domain distance. The half-widths are then
scaled up until the student rarely passes a mix that the teacher rates as at risk.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from concrete_torch.arrays import Floats
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.distillation.domain import DistilledDomain
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.forecasting.forecast import compute_plausible_range
from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.distribution import compute_half_widths

# With the specified value exactly at the student's pass threshold, the teacher's probability of
# missing it exceeds `_MAX_RISK` for at most `_EXCEEDANCE_FRACTION` of the calibration mixes.
_MAX_RISK = 0.075
_EXCEEDANCE_FRACTION = 0.01


class CalibrationSample(NamedTuple):
    """The mixes on which half-widths are calibrated.

    Attributes:
        mixes: [rows, inputs].
        distances: [rows]. The teacher's domain distances.
        estimated_distances: [rows]. The student's estimates of `distances`.
    """

    mixes: Floats
    distances: Floats
    estimated_distances: Floats

    @classmethod
    def from_mixes(cls, teacher: StrengthModel, domain: DistilledDomain, mixes: Floats) -> Self:
        """Compute both domain distances of `mixes`."""
        distances = teacher.compute_domain_distance(mixes)[0]
        return cls(mixes, distances, domain.estimate_distance(mixes))


class WidthTable(NamedTuple):
    """An interval's half-widths: half_width[level] = widths[level] * (1 + growth * distance).

    Attributes:
        widths: [levels]. The half-widths at distance 0 for each of `LEVELS`, on the standardized
            scale.
        growth: The relative increase of a half-width for each unit of domain distance.
    """

    widths: Floats
    growth: float


@dataclass(frozen=True)
class DistilledInterval:
    """The parameters from which an export computes a prediction interval.

    Attributes:
        width_table: The half-widths as a function of the distance.
        range_widths: [inputs]. The divisor of each input's excess over its training range.
        missing_distances: [inputs]. The distance that is added if an input is missing.
        plausible_range: The minimum and maximum accepted as a specified value. Each may be
            infinite.
    """

    width_table: WidthTable
    range_widths: Floats
    missing_distances: Floats
    plausible_range: tuple[float, float]


def distill_interval(
    teacher: StrengthModel, student: StrengthModel, sample: CalibrationSample
) -> DistilledInterval:
    """Calibrate the interval of `student`, so that it is no more optimistic than `teacher`'s."""
    domain, standardize = teacher.domain, teacher.target_scale
    errors = standardize(student.predict_values(sample.mixes)) - standardize(
        teacher.predict_values(sample.mixes)
    )
    range_widths = torch.maximum(domain.input_max - domain.input_min, 0.1 * domain.input_max.abs())
    is_required = np.isin(range(len(range_widths)), teacher.schema.required_indices)
    return DistilledInterval(
        width_table=fit_width_table(teacher.calibration, errors, sample),
        range_widths=range_widths.clamp(min=1e-12).numpy(),
        missing_distances=domain.imputation_distance
        * (is_required & teacher.median_imputation_mask),
        plausible_range=compute_plausible_range(teacher),
    )


def fit_width_table(
    calibration: Calibration, errors: Floats, sample: CalibrationSample
) -> WidthTable:
    """Scale the teacher's half-widths up to allow for the student's approximation error.

    Args:
        calibration: The teacher's calibration.
        errors: [rows]. Student minus teacher for each mix of `sample`, on the standardized scale.
        sample: The calibration mixes and their distances.

    Returns:
        Half-widths that are never below the teacher's at the same distance.
    """
    required_widths = calibration.compute_half_width(sample.distances, 1 - 2 * _MAX_RISK)
    unscaled_widths = calibration.compute_half_width(sample.estimated_distances, DEFAULT_LEVEL)
    # The specified value may be a minimum or a maximum, so both signs of the error are covered.
    ratios = (required_widths + np.array([errors, -errors])) / unscaled_widths
    scale_factor = max(1, *np.quantile(ratios, 1 - _EXCEEDANCE_FRACTION, axis=1))
    widths_at_zero, widths_at_one = compute_half_widths(calibration, np.array([0.0, 1.0]))
    growth = float(widths_at_one[-1] / widths_at_zero[-1] - 1)
    return WidthTable(widths_at_zero * scale_factor, growth)
