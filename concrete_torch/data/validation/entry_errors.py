"""Rows to exclude as impossible or contradicted, and rows to flag.

A row is excluded only by a physical bound, by the mass balance, or by other tests of its own mix.
No row is excluded for being unusual or hard to predict.
"""

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers, Mask, combine_masks
from concrete_torch.data.age_trend import find_age_series, is_increasing_with_age
from concrete_torch.data.column_roles import BINDERS, INGREDIENTS
from concrete_torch.data.grouping.mixes import factorize_labels, find_mixes
from concrete_torch.data.schema import Schema
from concrete_torch.data.validation.bounds import find_impossible_inputs, find_impossible_targets
from concrete_torch.data.validation.outliers import find_hardened_rows, find_outlying_targets

# A misplaced decimal point is a factor of 10. A true result is within these factors of its
# replicates, and of what its mix's other ages imply.
_MAX_REPLICATE_RATIO, _MAX_SERIES_RATIO = 4.0, 6.0
_MIN_RETAINED_FRACTION = 0.7
_MAX_COMPARED_ROWS = 20


def find_invalid_rows(values: Floats, targets: Floats, schema: Schema) -> dict[str, Mask]:
    """Find the rows that are impossible, or that their mix or the mass balance contradicts.

    Args:
        values: The inputs, [rows, inputs].
        targets: The target's values, [rows].
        schema: The columns' roles and units.

    Returns:
        A mask, [rows], for each reason.
    """
    masks = find_impossible_targets(targets, schema.target) | find_impossible_inputs(values, schema)
    for noun, roles in (("water", ["water"]), ("binder", BINDERS)):
        if schema.get_indices(roles[:1]):
            is_zero = (values[:, schema.get_indices(roles)] == 0).all(1)
            # If many rows have none, another column holds it.
            masks[f"no {noun}"] = is_zero & (is_zero.mean() < 0.03 or is_zero.sum() == 1)
    is_valid = ~combine_masks(masks.values(), len(targets))
    if is_valid.sum() < 2:
        return masks
    contents = np.nan_to_num(values[is_valid]) * schema.mass_factors
    for index in (index for index in schema.composition_indices if schema.mass_factors[index]):
        reason = f"a misplaced decimal point in '{schema.names[index]}'"
        mask = masks[reason] = np.zeros_like(is_valid)
        mask[is_valid] = _find_content_errors(contents, index, schema)
    is_valid = ~combine_masks(masks.values(), len(targets))
    if schema.target.is_strength:
        reason = f"a {schema.target.noun} that the same mix's other tests contradict"
        mask = masks[reason] = np.zeros_like(is_valid)
        mask[is_valid] = _find_target_errors(values[is_valid], targets[is_valid], schema)
    return masks


def find_flagged_rows(
    values: Floats, targets: Floats, mixes: Integers, schema: Schema
) -> dict[str, Mask]:
    """Find the rows that are retained, but that the user should check.

    Args:
        values: The inputs, [rows, inputs].
        targets: The target's values, [rows].
        mixes: The index of each row's mix, [rows].
        schema: The columns' roles and units.

    Returns:
        A mask, [rows], for each reason.
    """
    is_duplicate = pd.DataFrame(np.column_stack((values, targets))).duplicated().to_numpy()
    masks: dict[str, Mask] = {
        "the same values as an earlier row": is_duplicate,
        "a blank input": np.asarray(np.isnan(values).any(1)),
    }
    if schema.target.is_strength:
        masks["zero strength"] = targets == 0
    is_outlier = find_outlying_targets(values, targets, schema)
    masks[f"an unusual {schema.target.noun} for its inputs"] = is_outlier
    for index in schema.get_indices(["water", "age"]):
        masks[f"zero '{schema.names[index]}'"] = values[:, index] == 0
    if schema.age_index is not None and is_increasing_with_age(values, targets, mixes, schema):
        series = find_age_series(values, mixes, schema)
        tests = pd.Series(targets).groupby([series, values[:, schema.age_index]], dropna=False)
        earlier = tests.mean().groupby(level=0).cummax().groupby(level=0).shift().to_numpy()
        is_lower = targets < _MIN_RETAINED_FRACTION * earlier[tests.ngroup().to_numpy()]
        masks["a strength far below the same mix's earlier one"] = is_lower
    return masks


def _find_content_errors(contents: Floats, index: int, schema: Schema) -> Mask:
    """Find outlying contents of one input that a factor of 10 would reconcile.

    They must agree after the correction with the mass balance, or with other rows of their mix.
    """
    column, is_error = contents[:, index], np.zeros(len(contents), bool)
    levels = np.unique(column[column > 0])
    tail, gaps = max(1, len(levels) // 10), np.flatnonzero(levels[1:] >= 2 * levels[:-1])
    suspects = [(column > levels[gap], 0.1) for gap in gaps if gap >= len(levels) - 1 - tail]
    suspects += [((column > 0) & (column <= levels[gap]), 10.0) for gap in gaps if gap < tail]
    for mask, factor in suspects if len(levels) > 2 else ():
        if mask.sum() > max(1, 0.05 * len(mask)):
            continue
        others = contents[:, [i for i in schema.get_mass_indices(INGREDIENTS) if i != index]]
        # A light ingredient may replace a heavy one, so the total is regressed on the others.
        total = column + others.sum(1)
        terms = np.column_stack((others, np.ones(len(column))))
        expected = terms @ np.linalg.lstsq(terms[~mask], total[~mask])[0]
        corrected, median = total + column * (factor - 1), np.median(total)
        is_contradicted = mask & (np.abs(corrected - median) < 0.15 * median)
        for errors in (np.abs(total - median), np.abs(total - expected)):
            is_contradicted &= errors > 2 * max(0.05 * median, 6 * np.median(errors))
        is_error |= is_contradicted
        for row in np.flatnonzero(mask)[: _MAX_COMPARED_ROWS * (others.shape[1] > 2)]:
            is_same_mix = np.isclose(column, column[row] * factor) & (others == others[row]).all(1)
            is_error[row] |= (column == column[row]).sum() == 1 and is_same_mix.sum() > 1
    return is_error


def _find_target_errors(values: Floats, targets: Floats, schema: Schema) -> Mask:
    """Find strengths that the replicates or the other ages of their mix contradict."""
    mixes = find_mixes(values, schema)
    series, age_index = find_age_series(values, mixes, schema), schema.age_index
    ages = np.zeros(len(targets)) if age_index is None else np.nan_to_num(values[:, age_index])
    logs = np.log(targets.clip(1e-3 * targets.mean() + 1e-12))
    age_codes = factorize_labels(ages)
    tests = factorize_labels(series * (age_codes.max() + 1) + age_codes)
    deviations = np.abs(logs - _compute_group_medians(logs, tests))
    is_error = (np.bincount(tests)[tests] > 2) & (deviations > np.log(_MAX_REPLICATE_RATIO))
    has_several_ages = np.bincount(series)[series] > np.bincount(tests)[tests]
    rows = np.flatnonzero(has_several_ages & ~is_error)
    if age_index is None or not len(rows):
        return is_error
    # Median polish of log(strength) = series effect + age effect.
    levels = logs = logs[rows]
    for _ in range(3):
        residuals = logs - _compute_group_medians(levels, series[rows])
        levels = logs - _compute_group_medians(residuals, age_codes[rows])
    is_hardened = find_hardened_rows(values, schema)[rows]
    rows, levels = rows[is_hardened], levels[is_hardened]
    series, offsets = series[rows], levels - pd.Series(levels).median()
    counts = np.bincount(series)[series]
    others = (np.bincount(series, levels)[series] - levels) / np.maximum(counts - 1, 1)
    max_offsets = pd.Series(np.abs(offsets)).groupby(series).transform("max").to_numpy()
    # Of two tests, the low one may be a real failure, and excluding it would bias the score.
    is_outvoted = (counts > 2) | ((counts > 1) & (offsets > 0))
    is_contradicted = is_outvoted & (np.abs(offsets) == max_offsets)
    is_contradicted &= np.abs(levels - others) > np.log(_MAX_SERIES_RATIO)
    # Under frost or sulfate attack, strength may really collapse with age.
    if is_contradicted.any() and is_increasing_with_age(values, targets, mixes, schema):
        is_error[rows[is_contradicted]] = True
    return is_error


def _compute_group_medians(values: Floats, groups: Integers) -> Floats:
    """Return the median of each value's group."""
    return pd.Series(values).groupby(groups, sort=False).transform("median").to_numpy()
