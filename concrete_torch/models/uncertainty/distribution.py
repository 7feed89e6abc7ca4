"""The predictive distribution of one test that a calibration implies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data.features import TargetScale
from concrete_torch.models.uncertainty.calibration import Calibration

# The coverage levels at which half-widths are tabulated for linear interpolation.
LEVELS = (0.0, *(k / 20 for k in range(1, 20)), 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999)


def compute_half_widths(
    calibration: Calibration, distances: Floats, levels: Sequence[float] = LEVELS
) -> Floats:
    """Tabulate the half-widths of the intervals at several levels.

    Args:
        calibration: The interval calibration.
        distances: [rows], the domain distances.
        levels: Coverage probabilities. The half-width at 0 is 0.

    Returns:
        [rows, levels], on the transformed scale.
    """
    return np.column_stack(
        [
            calibration.compute_half_width(distances, level) if level else 0 * distances
            for level in levels
        ]
    )


def compute_interval_bounds(
    predicted: Floats, half_width: Floats, target_scale: TargetScale
) -> tuple[Floats, Floats]:
    """Convert an interval that is symmetric on the transformed scale to the target's unit.

    Args:
        predicted: The point predictions, in the target's unit.
        half_width: The half-widths, on the transformed scale.
        target_scale: The transform.

    Returns:
        The lower and the upper bounds, which always enclose `predicted`.
    """
    median = target_scale(predicted)
    lower = target_scale.inverse_transform(median - half_width)
    upper = target_scale.inverse_transform(median + half_width)
    return np.minimum(lower, predicted), np.maximum(upper, predicted)


class PredictiveDistribution(NamedTuple):
    """A symmetric distribution for each row, on the transformed scale.

    Attributes:
        median: [rows].
        half_widths: [rows, levels], the half-widths of the central intervals at `LEVELS`.
    """

    median: Floats
    half_widths: Floats

    def compute_probability_below(self, values: Floats) -> Floats:
        """Evaluate the cumulative distribution function: 0.05 at the 90% interval's lower bound.

        Args:
            values: [rows], on the transformed scale.

        Returns:
            [rows], the probability that one test is below each value.
        """
        offset, rows, levels = values - self.median, np.arange(len(values)), np.array(LEVELS)
        right = (self.half_widths[:, :-1] <= np.abs(offset)[:, None]).sum(1).clip(min=1)
        inner, outer = self.half_widths[rows, right - 1], self.half_widths[rows, right]
        fraction = np.minimum((np.abs(offset) - inner) / np.maximum(outer - inner, 1e-300), 1)
        level = levels[right - 1] + fraction * (levels[right] - levels[right - 1])
        return (1 + np.sign(offset) * level) / 2
