"""Finding the tests that occur in two tables, despite different units and rounding."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, FINE_AGGREGATES
from concrete_torch.data.schema import Schema

# The groups of roles whose total contents identify a composition.
ROLE_GROUPS = (BINDERS, ("water",), FINE_AGGREGATES, AGGREGATES)
_ROUNDING_STEPS = (100, 50, 10, 5, 1, 0.5, 0.1, 0.05, 0.01)
# A larger step, as a fraction of the maximum, indicates round design values and not rounding.
_MAX_RELATIVE_STEP = 0.04
# Relative tolerances for an approximate conversion factor, such as 0.59 or 145.
_CONTENT_TOLERANCE, _RESULT_TOLERANCE = 0.006, 0.005


class RoundedValues(NamedTuple):
    """Quantities with their rounding errors.

    Attributes:
        values: [rows, quantities].
        errors: [quantities], the maximum absolute rounding error of each.
    """

    values: Floats
    errors: Floats


def estimate_rounding_error(values: Floats) -> float:
    """Estimate the maximum rounding error of a column.

    Args:
        values: [rows]. Non-finite values are ignored.

    Returns:
        Half of the largest decimal step that divides every value, or 0 if none does.
    """
    values = values[np.isfinite(values)]
    max_step = _MAX_RELATIVE_STEP * np.abs(values).max(initial=0)
    for step in _ROUNDING_STEPS:
        if step <= max_step and np.allclose(values / step, np.round(values / step), 0, 1e-3):
            return step / 2
    return 0.0


def sum_contents(values: Floats, schema: Schema) -> RoundedValues:
    """Sum the contents in each of `ROLE_GROUPS`.

    Args:
        values: [rows, inputs]. A missing value counts as zero.
        schema: The columns of `values`.

    Returns:
        [rows, role groups], in kg/m³.
    """
    factors = np.array(schema.mass_factors)
    errors = factors * [estimate_rounding_error(column) for column in values.T]
    contents = np.nan_to_num(values) * factors
    groups = [schema.get_mass_indices(roles) for roles in ROLE_GROUPS]
    return RoundedValues(
        np.column_stack([contents[:, group].sum(1) for group in groups]),
        np.array([errors[list(group)].sum() for group in groups]),
    )


def describe_tests(
    values: Floats, results: Floats, schema: Schema, result_factor: float
) -> RoundedValues:
    """Compute the quantities by which tests are matched between tables.

    Args:
        values: [rows, inputs].
        results: [rows], the measured results.
        schema: The columns of `values`.
        result_factor: The factor that converts `results` to the unit common to both tables.

    Returns:
        [2 * rows, role groups + 1]: each row's total contents with its result, and then with the
        mean result of its replicates, since the other table may list either.
    """
    totals = sum_contents(values, schema)
    means = pd.Series(results).groupby(list(np.nan_to_num(values).T)).transform("mean")
    both_results = result_factor * np.concatenate((results, means))
    return RoundedValues(
        np.column_stack((np.tile(totals.values, (2, 1)), both_results)),
        np.append(totals.errors, result_factor * estimate_rounding_error(results)),
    )


def find_overlapping_tests(tests: RoundedValues, other_tests: RoundedValues) -> Mask:
    """Find the tests that are also in another table, to within the rounding of both.

    Args:
        tests: The result of `describe_tests` for one table.
        other_tests: The same for the other. A total that either table lacks is not compared.

    Returns:
        [rows], True for each row of the first table that has a match.
    """
    is_compared = tests.values.any(0) & other_tests.values.any(0)
    is_compared[-1] = True
    relative = np.array([_CONTENT_TOLERANCE] * len(ROLE_GROUPS) + [_RESULT_TOLERANCE])
    absolute = tests.errors + other_tests.errors + 1e-9

    def scale_by_tolerance(values: Floats) -> Floats:
        """Transform so that a distance of 1 is the tolerance `absolute + relative * value`."""
        scaled: Floats = np.log(absolute + relative * np.abs(values)) / relative
        return scaled[:, is_compared]

    tree = KDTree(np.unique(scale_by_tolerance(other_tests.values), axis=0))
    distances = tree.query(scale_by_tolerance(tests.values), p=np.inf, distance_upper_bound=1)[0]
    return np.asarray(np.isfinite(distances).reshape(2, -1).any(0))
