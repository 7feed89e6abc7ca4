"""The constraint that predicted strength is non-decreasing in age."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, find_distinct_rows

MAX_KNOT_COUNT = 12
# The minimum spacing of interior knots, in log age.
_MIN_KNOT_SPACING = 0.15


@dataclass(frozen=True)
class AgeCurve:
    """A monotone, piecewise-linear interpolation of a prediction function in log age.

    The function `f` is evaluated at the knots. With `a = anchor_index`, the value at knot `k` is
    `max(f[a], ..., f[k])` for `k >= a`, and `min(f[k], ..., f[a])` for `k < a`.

    Attributes:
        age_index: The index of the age among the inputs.
        units_per_day: One day, in the unit of the age column.
        knots: Tested ages, in ascending order.
        anchor_index: The index of the knot with the most tests.
    """

    age_index: int
    units_per_day: float
    knots: tuple[float, ...]
    anchor_index: int

    @classmethod
    def fit(cls, ages: Floats, age_index: int, units_per_day: float) -> Self:
        """Select the knots: the extreme ages, then well-spaced ages in order of frequency.

        Args:
            ages: [rows], the age of each training row.
            age_index: The index of the age among the inputs.
            units_per_day: One day, in the unit of `ages`.

        Returns:
            A curve with at most `MAX_KNOT_COUNT` knots.
        """
        unique_ages, counts = np.unique(np.maximum(ages, 0), return_counts=True)
        log_ages = np.log1p(unique_ages / units_per_day)
        min_spacing = max(_MIN_KNOT_SPACING, np.ptp(log_ages) / (2 * MAX_KNOT_COUNT))
        by_frequency = np.argsort(-counts, kind="stable").tolist()
        selected = {0, len(unique_ages) - 1, by_frequency[0]}
        for index in by_frequency:
            if (
                len(selected) < MAX_KNOT_COUNT
                and np.abs(log_ages[list(selected)] - log_ages[index]).min() > min_spacing
            ):
                selected.add(index)
        knot_indices = sorted(selected)
        knots = tuple(unique_ages[knot_indices].tolist())
        return cls(age_index, units_per_day, knots, knot_indices.index(by_frequency[0]))

    def compute_log_age(self, ages: ArrayLike) -> Floats:
        """Compute `log(1 + age in days)`, the axis of the interpolation.

        Args:
            ages: Ages in the unit of the age column. Negative ones count as zero.

        Returns:
            An array of the same shape.
        """
        log_ages: Floats = np.log1p(np.maximum(np.asarray(ages, float), 0) / self.units_per_day)
        return log_ages

    def predict_monotone(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """Evaluate the monotone interpolation of `function`.

        The result is constant beyond the last knot, and falls to zero at age zero.

        Args:
            function: The unconstrained prediction, from [rows, inputs] to [rows].
            values: [rows, inputs], with no missing value.

        Returns:
            [rows], in the unit of `function`.
        """
        knot_log_ages = self.compute_log_age(self.knots)
        log_ages = self.compute_log_age(values[:, self.age_index])
        fractional_index = np.interp(log_ages, knot_log_ages, np.arange(len(self.knots)))
        left, right = np.floor(fractional_index).astype(int), np.ceil(fractional_index).astype(int)
        compositions = values.copy()
        compositions[:, self.age_index] = 0
        first_rows, composition_indices = find_distinct_rows(compositions)

        # Each distinct composition is evaluated only at the knots from the anchor to its ages.
        is_needed = np.zeros((len(first_rows), len(self.knots)), bool)
        is_needed[composition_indices, left] = is_needed[composition_indices, right] = True
        older, younger = np.s_[:, self.anchor_index :], np.s_[:, self.anchor_index :: -1]
        for side in (older, younger):
            is_needed[side] = np.logical_or.accumulate(is_needed[side][:, ::-1], 1)[:, ::-1]
        is_needed[:, self.anchor_index] = True
        rows, knot_indices = np.nonzero(is_needed)
        queries = compositions[first_rows[rows]]
        queries[:, self.age_index] = np.take(self.knots, knot_indices)
        curves = np.zeros(is_needed.shape)
        curves[rows, knot_indices] = function(queries)

        curves[older] = np.maximum.accumulate(curves[older], 1)
        curves[younger] = np.minimum.accumulate(curves[younger], 1)
        at_left, at_right = curves[composition_indices, left], curves[composition_indices, right]
        predicted = at_left + (fractional_index - left) * (at_right - at_left)
        if knot_log_ages[0]:
            return predicted * np.minimum(log_ages / knot_log_ages[0], 1)
        return predicted
