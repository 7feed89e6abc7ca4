"""Regression metrics. Means and variances divide by n, and a zero denominator gives NaN."""

import math

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["compute_rmse", "score"]

METRIC_LABELS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE (%)",
    "mbe": "MBE",
    "rse": "RSE",
    "si": "SI",
    "si_grade": "SI grade",
    "r": "R",
    "r2": "R²",
    "vaf": "VAF (%)",
    "a20": "a20",
}
_METRICS_IN_TARGET_UNIT = ("rmse", "mae", "mbe")
_SCATTER_INDEX_GRADES = ((0.1, "excellent"), (0.2, "good"), (0.3, "fair"), (math.inf, "poor"))

Metrics = dict[str, float | str | None]


def score(measured: ArrayLike, predicted: ArrayLike) -> Metrics:
    """Compute every metric of a set of predictions.

    With `error = predicted - measured`: `mbe` is `mean(error)`, `rse` is
    `mean(error**2) / var(measured)`, `r2` is `1 - rse`, `si` is `rmse / mean(measured)`, `vaf` is
    `100 * (1 - var(error) / var(measured))`, and `a20` is the fraction of rows within 20%.

    Args:
        measured: The measured targets, of shape [rows].
        predicted: The predictions, of shape [rows].

    Returns:
        Each metric by its key in `METRIC_LABELS`. An undefined number is NaN. `si_grade` is a
        word, or None if `si` is negative or undefined.
    """
    y, estimate = np.asarray(measured, float), np.asarray(predicted, float)
    error = estimate - y
    mse = float(np.mean(error**2))
    # Rounding can make the variance of equal numbers positive.
    variance, estimate_variance = (float(v.var()) if np.ptp(v) else 0.0 for v in (y, estimate))
    covariance = float(np.mean((y - y.mean()) * (estimate - estimate.mean())))
    rse = _divide_or_nan(mse, variance)
    scatter_index = _divide_or_nan(math.sqrt(mse), float(y.mean()))
    return {
        "rmse": math.sqrt(mse),
        "mae": float(np.mean(np.abs(error))),
        "mape": 100 * float(np.mean(np.abs(error / y))) if y.all() else math.nan,
        "mbe": float(error.mean()),
        "rse": rse,
        "si": scatter_index,
        "si_grade": next(
            (grade for limit, grade in _SCATTER_INDEX_GRADES if 0 <= scatter_index < limit), None
        ),
        "r": _divide_or_nan(covariance, math.sqrt(variance * estimate_variance)),
        "r2": 1 - rse,
        "vaf": 100 * (1 - _divide_or_nan(float(error.var()), variance)),
        "a20": float(np.mean(np.abs(error) <= 0.2 * np.abs(y))),
    }


def compute_rmse(measured: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the root mean square error, `sqrt(mean((predicted - measured)**2))`.

    Args:
        measured: The measured targets.
        predicted: The predictions, which are broadcast against `measured`.

    Returns:
        The RMSE, in the target's unit.
    """
    return math.sqrt(np.mean((np.asarray(predicted, float) - np.asarray(measured, float)) ** 2))


def compute_taylor_position(measured: ArrayLike, predicted: ArrayLike) -> tuple[float, float]:
    """Compute a model's position in a Taylor diagram.

    The radius is `std(predicted)` and the angle is `arccos(R)`. The measurements lie at
    `(std(measured), 0)`, so the distance to them is the centred RMS difference.

    Args:
        measured: The measured targets, of shape [rows].
        predicted: The predictions, of shape [rows].

    Returns:
        The Cartesian coordinates `(x, y)`, in the target's unit.
    """
    y, estimate = np.asarray(measured, float), np.asarray(predicted, float)
    covariance = np.mean((y - y.mean()) * (estimate - estimate.mean()))
    x = float(covariance / (y.std() or 1.0))
    return x, math.sqrt(max(0.0, estimate.var() - x**2))


def format_metric_label(name: str, unit: str | None) -> str:
    """Format a metric's name for a table heading or an axis.

    Args:
        name: A key of `METRIC_LABELS`.
        unit: The target's unit, if it has one.

    Returns:
        The label, with `unit` if the metric is in the target's unit.
    """
    label = METRIC_LABELS[name]
    return f"{label} ({unit})" if unit and name in _METRICS_IN_TARGET_UNIT else label


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan
