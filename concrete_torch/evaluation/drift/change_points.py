"""Detection of shifts in the mean residual over time.

Each batch contributes one residual, whatever its number of specimens. A model's bias often persists
for a mix, so each mix has a random effect, and a change in which mixes are cast is not a shift.
Shifts are located by binary segmentation, at the maximum of the standardized CUSUM.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.timeline import Timeline

FALSE_ALARM_RATE = 0.01
MIN_SEGMENT_DAYS = 5  # days of casting on each side of a shift
# The candidate cuts of a long series are correlated, and equal about this many independent tests.
_MAX_INDEPENDENT_TESTS = 80
# A long series can detect a shift of 1%, which is too small to act on.
_MIN_RELATIVE_SHIFT = 0.03
# Residuals are clipped at this many standard deviations from their median.
_CLIP_THRESHOLD = 3.0
_MIN_ROWS_FOR_AGE_BIAS = 20


class Shift(NamedTuple):
    """A step in the mean residual.

    Attributes:
        day: The first day of casting after the step.
        size: The mean after the step minus the mean before it.
    """

    day: float
    size: float


@dataclass(frozen=True)
class ResidualSeries:
    """One residual for each batch, in order of casting.

    Attributes:
        days: The day of casting, of shape [batches].
        residuals: Measured minus predicted, of shape [batches].
        cusum: The cumulative sum of the residuals, after subtracting their mean and mix effects.
        is_relative: Whether residuals are log ratios, rather than differences in the target's unit.
        shifts: The detected shifts, on the scale of `residuals`.
    """

    days: Floats
    residuals: Floats
    cusum: Floats
    is_relative: bool
    shifts: list[Shift]

    @property
    def is_long_enough(self) -> bool:
        """Whether there are enough days of casting to test for a shift."""
        return len(np.unique(self.days)) >= 2 * MIN_SEGMENT_DAYS


class RandomEffectsFit(NamedTuple):
    """A fit of a constant mean with a random effect for each mix. Arrays have shape [batches].

    Attributes:
        residuals: The values minus the mean and the mix's effect.
        shrinkage: The fraction of the mix's sum of values that is its estimated effect.
        weights: Each batch's weight in the generalized least-squares mean.
    """

    residuals: Floats
    shrinkage: Floats
    weights: Floats


def compute_residual_series(
    dataset: Dataset, timeline: Timeline, predicted: Floats
) -> ResidualSeries:
    """Aggregate residuals by batch, and detect shifts in them.

    Args:
        dataset: The rows.
        timeline: Their dates.
        predicted: Out-of-fold predictions, from models whose training rows span all periods.

    Returns:
        The series and its shifts.
    """
    measured, is_relative = dataset.strength, dataset.schema.target.is_strength
    if is_relative:
        min_value = 0.05 * np.abs(measured).mean()
        residuals = np.log(np.maximum(measured, min_value) / np.maximum(predicted, min_value))
    else:
        residuals = measured - predicted
    rows = pd.DataFrame({"day": timeline.casting_days, "mix": dataset.mixes, "residual": residuals})
    if (age_index := dataset.schema.age_index) is not None:
        # The latest batches have only early results, so a bias at one age would resemble a shift.
        by_age = rows.groupby(dataset.values[:, age_index], dropna=False)["residual"]
        is_frequent = by_age.transform("size") >= _MIN_ROWS_FOR_AGE_BIAS
        rows["residual"] -= by_age.transform("median").where(is_frequent, 0)
    batches = rows.dropna().groupby(["day", "mix"], as_index=False).mean()
    days, mixes, values = (batches[name].to_numpy() for name in ("day", "mix", "residual"))
    min_size = _MIN_RELATIVE_SHIFT * (1 if is_relative else measured.std())
    cusum = fit_random_effects(_clip_outliers(values), mixes).residuals.cumsum()
    return ResidualSeries(
        days, values, cusum, is_relative, find_shifts(days, mixes, values, min_size)
    )


def find_shifts(days: Floats, mixes: Integers, values: Floats, min_size: float) -> list[Shift]:
    """Detect steps in the mean of a series by binary segmentation.

    Args:
        days: Each batch's day of casting, in ascending order.
        mixes: Each batch's mix index.
        values: Each batch's residual.
        min_size: The minimum absolute size of a shift.

    Returns:
        The shifts, in order of day.
    """

    def find_step(
        start: int, stop: int, rate: float = FALSE_ALARM_RATE
    ) -> tuple[int, float] | None:
        step = find_best_step(days[start:stop], mixes[start:stop], values[start:stop], rate)
        return (start + step[0], step[1]) if step and abs(step[1]) >= min_size else None

    def find_cuts(start: int, stop: int) -> list[int]:
        # A drop and its recovery cancel in the whole segment, but not in one of three overlapping
        # half-length windows.
        edges = np.linspace(start, stop, 5).astype(int).tolist()
        windows = zip(edges, edges[2:], strict=False)
        window_steps = (find_step(*window, FALSE_ALARM_RATE / 3) for window in windows)
        step = find_step(start, stop) or next(filter(None, window_steps), None)
        return [*find_cuts(start, step[0]), step[0], *find_cuts(step[0], stop)] if step else []

    # A second pass estimates each step again, between its neighbours.
    start, shifts = 0, []
    for stop in [*find_cuts(0, len(days)), len(days)][1:]:
        if step := find_step(start, stop):
            start = step[0]
            shifts.append(Shift(float(days[start]), step[1]))
    return shifts


def find_best_step(
    days: Floats, mixes: Integers, values: Floats, false_alarm_rate: float
) -> tuple[int, float] | None:
    """Return the most significant step's first index and generalized least-squares size, if any."""
    day_starts = np.unique(days, return_index=True)[1]
    cuts = day_starts[MIN_SEGMENT_DAYS : len(day_starts) - MIN_SEGMENT_DAYS + 1]
    if not len(cuts) or not np.ptp(values):
        return None
    residuals, shrinkage, weights = fit_random_effects(_clip_outliers(values), mixes)
    # The regressor x is 1 before a cut and 0 after it. With the precision matrix P, cumulative sums
    # give the score x'Py and the information x'Px for every cut.
    earlier_counts = pd.Series(mixes).groupby(mixes).cumcount().to_numpy()
    information = np.cumsum(1 - shrinkage * (2 * earlier_counts + 1))
    information = np.maximum((information - weights.cumsum() ** 2 / weights.sum())[cuts - 1], 1e-12)
    score = residuals.cumsum()[cuts - 1]
    best = int(np.argmax(score**2 / information))
    # Batches of one day are correlated, so the noise is estimated from differences between days.
    daily_sums = np.add.reduceat(residuals, day_starts)
    noise_variance = np.mean(np.diff(daily_sums) ** 2) / 2 * len(day_starts) / np.sum(1 - shrinkage)
    tail_probability = false_alarm_rate / 2 / min(len(cuts), _MAX_INDEPENDENT_TESTS)
    # A variance from successive differences has two thirds of the sample's degrees of freedom.
    threshold = stdtrit(2 * (len(day_starts) - 1) / 3, 1 - tail_probability)
    if score[best] ** 2 <= threshold**2 * noise_variance * information[best]:
        return None
    return int(cuts[best]), float(-score[best] / information[best])


def fit_random_effects(values: Floats, mixes: Integers) -> RandomEffectsFit:
    """Fit `value = mean + effect[mix] + noise`, with variances from the method of moments."""
    by_mix = pd.Series(values).groupby(mixes)
    counts, sums = by_mix.transform("size").to_numpy(), by_mix.transform("sum").to_numpy()
    # Differences between a mix's successive batches are nearly unaffected by a shift.
    differences = by_mix.diff().dropna().to_numpy()
    has_repeats = len(differences) >= MIN_SEGMENT_DAYS
    within_variance = np.mean(differences**2) / 2 if has_repeats else values.var()
    # The lower bound keeps a mix effect, since several batches of a mix may be cast together.
    variance_ratio = np.clip(values.var() / (within_variance or np.inf) - 1, 0.1, 100)
    shrinkage = variance_ratio / (1 + variance_ratio * counts)
    weights = 1 - shrinkage * counts
    residuals = values - shrinkage * sums - weights * np.average(values, weights=weights)
    return RandomEffectsFit(residuals, shrinkage, weights)


def _clip_outliers(values: Floats) -> Floats:
    median, margin = np.median(values), _CLIP_THRESHOLD * values.std()
    return np.clip(values, median - margin, median + margin)
