"""Strengths far from what their inputs imply, which no other test of the mix supports."""

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.features import Encoder
from concrete_torch.data.schema import Schema
from concrete_torch.data.units import get_base_factor

# An outlier is this factor, and this many robust standard deviations, from the fit.
_MIN_RATIO, _MIN_DEVIATIONS = 3.5, 6.0
# Before this age in days, a retarded mix may have almost no strength.
_MIN_HARDENED_DAYS = 7
_MIN_ROWS, _MAX_FITTED_ROWS = 20, 4000
_ITERATIONS = 6


def find_hardened_rows(values: Floats, schema: Schema) -> Mask:
    """Find the rows of `values` whose age, if `schema` has one, is at least a week."""
    indices = schema.get_indices(["age"])
    factors = [get_base_factor(schema.inputs[index].unit) for index in indices]
    return np.asarray((values[:, indices] * factors >= _MIN_HARDENED_DAYS).all(1))


def find_outlying_targets(values: Floats, targets: Floats, schema: Schema) -> Mask:
    """Compare `targets` with a robust log-linear fit to `values`, which `schema` describes.

    Returns:
        A mask of the outliers, [rows].
    """
    is_outlier = np.zeros(len(targets), bool)
    rows = np.flatnonzero((targets > 0) & find_hardened_rows(values, schema))
    if not (schema.target.is_strength and any(schema.mass_factors)) or len(rows) < _MIN_ROWS:
        return is_outlier
    sample = rows[:: 1 + len(rows) // _MAX_FITTED_ROWS]
    encoder, logs = Encoder.fit_derived(values[sample], schema), np.log(targets[sample])
    terms = np.column_stack((encoder(values[sample]), np.ones(len(sample))))
    ridge, weights = np.diag([1.0] * (terms.shape[1] - 1) + [0.0]), np.ones(len(sample))
    for _ in range(_ITERATIONS):  # iteratively reweighted least squares, with Cauchy weights
        weighted = terms.T * weights
        coefficients = np.linalg.solve(weighted @ terms + ridge, weighted @ logs)
        errors = logs - terms @ coefficients
        scale = max(1.4826 * float(np.median(np.abs(errors))), 0.01)
        weights = 1 / (1 + (errors / (2.4 * scale)) ** 2)
    chunks = np.array_split(rows, 1 + len(rows) // 2**14)
    fitted = np.concatenate([encoder(values[chunk]) @ coefficients[:-1] for chunk in chunks])
    fitted += coefficients[-1]
    errors = np.abs(np.log(targets[rows]) - fitted)
    threshold = max(np.log(_MIN_RATIO), _MIN_DEVIATIONS * scale)
    # Similar errors in other tests show a real effect that the linear fit lacks.
    is_large, is_similar = errors > threshold, errors > threshold / 2
    keys = pd.DataFrame(values[rows[is_similar]][:, schema.composition_indices])
    is_large[is_similar] &= ~keys.duplicated(keep=False).to_numpy() if keys.size else True
    is_outlier[rows] = is_large
    return is_outlier
