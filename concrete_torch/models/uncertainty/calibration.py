"""Normalised conformal prediction intervals, calibrated on out-of-fold errors."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.errors import InputError
from concrete_torch.models import DEFAULT_LEVEL

_QUANTILE_COUNT = 401
# The bounds on the fraction of the mean absolute error that is attributed to the distance.
_MIN_DISTANCE_FRACTION, _MAX_DISTANCE_FRACTION = 0.15, 0.7
# Tied errors give equal quantiles. This multiple of the level makes the width strictly increasing.
_TIE_BREAK = 1e-9


@dataclass(frozen=True)
class Calibration:
    """The half-width `score(level) * (intercept + slope * distance)`, on the transformed scale.

    Attributes:
        intercept: The expected absolute error at a domain distance of zero.
        slope: Its increase for each unit of domain distance.
        scores: Quantiles of the nonconformity score, the absolute error over its expected value,
            at evenly spaced levels from 0 to `max_level`.
        max_level: The highest level that the data resolve. Higher ones are extrapolated.
        mix_count: The number of mixes that the errors come from.
    """

    intercept: float
    slope: float
    scores: tuple[float, ...]
    max_level: float
    mix_count: int

    @classmethod
    def fit(
        cls, errors: Floats, distances: Floats, mix_count: int, replicate_error: float = 0
    ) -> Self:
        """Regress the absolute error on the distance, and take quantiles of the scores.

        Args:
            errors: [rows], the out-of-fold errors on the transformed scale.
            distances: [rows], the out-of-fold domain distances.
            mix_count: The number of distinct mixes among the rows.
            replicate_error: The mean absolute error among replicate tests, a lower bound for
                `intercept`.

        Returns:
            The calibration.
        """
        absolute_errors = np.abs(errors)
        mean_error = float(absolute_errors.mean()) or 1e-12
        mean_distance = float(distances.mean()) or 1.0
        covariance = np.mean((distances - distances.mean()) * absolute_errors)
        fraction = float(covariance / (distances.var() or 1.0)) * mean_distance / mean_error
        max_fraction = min(_MAX_DISTANCE_FRACTION, 1 - replicate_error / mean_error)
        fraction = max(min(fraction, max_fraction), _MIN_DISTANCE_FRACTION)
        intercept, slope = (1 - fraction) * mean_error, fraction * mean_error / mean_distance
        # The errors of one mix are correlated, so the sample size is `mix_count`. The highest
        # quantile that it resolves is the midpoint of the last mix's rows.
        max_quantile = 1 - 0.5 / mix_count
        scores = np.quantile(
            absolute_errors / (intercept + slope * distances),
            np.linspace(0, max_quantile, _QUANTILE_COUNT),
        )
        # Conformal prediction reads a level at the quantile `level * (mix_count + 1) / mix_count`.
        max_level = max_quantile * mix_count / (mix_count + 1)
        return cls(intercept, slope, tuple(scores.tolist()), max_level, mix_count)

    def widen(self, added_errors: Floats, mean_error: float) -> Self:
        """Allow for a further error that is independent of the calibrated one and of the distance.

        Args:
            added_errors: An equally weighted sample of that error, on the transformed scale.
            mean_error: The mean absolute error of the rows that the calibration was fitted to.

        Returns:
            A calibration for the sum of both errors. Its scores are exact at the mean distance,
            and its 90% interval is also exact at a distance of zero.
        """
        scores = np.array(self.scores)
        levels = np.linspace(0, self.max_level, len(scores))

        def convolve_scores(expected_error: float) -> Floats:
            sums = np.add.outer(np.append(scores, -scores), added_errors / expected_error)
            return np.maximum(np.quantile(np.abs(sums), np.linspace(0, 1, len(scores))), scores)

        mean_error = max(mean_error, self.intercept * (1 + _MIN_DISTANCE_FRACTION))
        widened = convolve_scores(mean_error)
        at_zero, at_mean = (
            np.interp(DEFAULT_LEVEL, levels, quantiles) + _TIE_BREAK
            for quantiles in (convolve_scores(self.intercept), widened)
        )
        intercept = min(float(self.intercept * at_zero / at_mean), mean_error)
        slope = self.slope * (mean_error - intercept) / (mean_error - self.intercept)
        return replace(self, intercept=intercept, slope=slope, scores=tuple(widened.tolist()))

    def compute_half_width(self, distances: Floats, level: float) -> Floats:
        """Compute the half-width of the interval.

        Args:
            distances: Domain distances, of any shape.
            level: The coverage probability.

        Returns:
            The half-widths on the transformed scale, in the shape of `distances`.

        Raises:
            InputError: If `level` is not between 0 and 1.
        """
        require_level(level)
        levels = np.linspace(0, self.max_level, len(self.scores))
        score = float(np.interp(level, levels, self.scores))
        if level > self.max_level:
            score += self._extrapolate_tail(level)
        return (score + _TIE_BREAK * level) * (self.intercept + self.slope * distances)

    def _extrapolate_tail(self, level: float) -> float:
        """Return the excess over the last score at a `level` above `max_level`.

        Scores above the median are modelled as exponential, with a rate estimated from half of the
        mixes. Integrating over that rate gives a Lomax tail, which is heavier for fewer mixes.
        """
        upper_scores = np.array(self.scores[len(self.scores) // 2 :])
        mean_excess = float(np.mean(upper_scores - upper_scores[0]))
        shape = max(1.0, self.mix_count / 2)
        survival_ratio = (1 - self.max_level) / (1 - level)
        return mean_excess * shape * math.expm1(math.log(survival_ratio) / shape)


def require_level(level: float) -> None:
    """Validate the coverage probability of an interval.

    Args:
        level: The coverage probability.

    Raises:
        InputError: If `level` is not strictly between 0 and 1.
    """
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.9; got {level}.")
