"""Whether strength increases with age in a table. Under sulfate attack or frost, it may not."""

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.grouping.mixes import factorize_labels
from concrete_torch.data.schema import Schema

# A step from one age to the next is a decrease if it loses more than this fraction.
_MIN_DECREASE = 0.05
# Noise and entry errors make some steps decrease. More than this fraction of them is a trend.
_MAX_DECREASING_FRACTION = 0.15
_MIN_STEPS = 4
_MAX_CONTROLLED_LEVELS = 20


def find_age_series(values: Floats, mixes: Integers, schema: Schema) -> Integers:
    """Group the tests of one mix that differ in no controlled input but the age.

    Args:
        values: [rows, inputs].
        mixes: Each row's mix index.
        schema: The inputs.

    Returns:
        Each row's series index.
    """
    series, first_rows = mixes, np.unique(mixes, return_index=True)[1]
    for index in sorted(
        set(range(values.shape[1])) - {*schema.composition_indices, schema.age_index}
    ):
        column = values[:, index]
        if np.array_equal(column, column[first_rows][series]):
            continue
        levels = factorize_labels(column)
        refined = factorize_labels(series * (levels.max() + 1) + levels)
        # A column that is measured for each test would put every row in a separate series.
        if refined.max() < 0.9 * len(refined) or levels.max() < _MAX_CONTROLLED_LEVELS:
            series, first_rows = refined, np.unique(refined, return_index=True)[1]
    return series


def is_increasing_with_age(
    values: Floats, targets: Floats, mixes: Integers, schema: Schema
) -> bool:
    """Decide whether a model should be monotone in the age.

    Args:
        values: [rows, inputs].
        targets: [rows].
        mixes: Each row's mix index.
        schema: The inputs and the target.

    Returns:
        True for a strength with an age input, unless the rows show a decrease.
    """
    if schema.age_index is None or not schema.target.is_strength or targets.min() < 0:
        return False
    ages = values[:, schema.age_index]
    means = pd.Series(targets).groupby([find_age_series(values, mixes, schema), ages]).mean()
    previous = means.groupby(level=0).shift()
    ratios = (means / previous)[previous > 0].droplevel(0)
    if len(ratios) < _MIN_STEPS:
        return not _has_negative_age_effect(values, targets, schema.age_index)
    is_decrease = ratios < 1 - _MIN_DECREASE
    # The decrease may occur only at the last ages, or be small and consistent.
    by_age = ratios.groupby(level=0).agg(["size", "median", "mean", "sem"])
    is_consistent = (by_age["median"] < 0.99) & (by_age["mean"] + 3 * by_age["sem"] < 1)
    return not (
        (is_decrease.mean() > _MAX_DECREASING_FRACTION and is_decrease.sum() >= _MIN_STEPS)
        or (is_consistent & (by_age["size"] >= max(_MIN_STEPS, 0.02 * len(ratios)))).any()
    )


def _has_negative_age_effect(values: Floats, targets: Floats, age_index: int) -> bool:
    """Test whether the t statistic of log age in a linear regression is below -3."""
    design = np.nan_to_num(values)
    responses = np.column_stack((np.log1p(np.maximum(design[:, age_index], 0)), targets))
    design[:, age_index] = 1
    residuals = responses - design @ np.linalg.lstsq(design, responses)[0]
    degrees_of_freedom = len(targets) - design.shape[1] - 1
    if degrees_of_freedom < _MIN_STEPS or residuals.std(0).min() < 1e-9:
        return False
    correlation = pd.Series(residuals[:, 0]).corr(pd.Series(residuals[:, 1]))
    return bool(
        correlation * np.sqrt(degrees_of_freedom) < -3 * np.sqrt(max(0, 1 - correlation**2))
    )
