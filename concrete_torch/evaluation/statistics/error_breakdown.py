"""A model's test errors by predicted value, by age and by row."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from concrete_torch.arrays import Floats
from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.metrics import Metrics

_MAX_VALUE_BINS = 7
_MAX_AGE_BINS = 8
_WORST_ROW_COUNT = 10


@dataclass(frozen=True)
class ErrorBreakdown:
    """The size and location of one model's test errors.

    Attributes:
        row_count: The number of test rows.
        mix_count: The number of mixes among them.
        metrics: The result of `ModelResult.compute_test_metrics`.
        median_absolute_error: The median of the absolute errors.
        p90_absolute_error: Their 90th percentile.
        below_interval_fraction: The fraction of results below their prediction interval.
        scores_by_prediction: The result of `compute_group_scores` for bins of the prediction.
        scores_by_age: The same for bins of the age, or None if the table has no age.
        worst_rows: The rows of `tabulate_test_rows` with the largest absolute errors.
    """

    row_count: int
    mix_count: int
    metrics: Metrics
    median_absolute_error: float
    p90_absolute_error: float
    below_interval_fraction: float
    scores_by_prediction: pd.DataFrame
    scores_by_age: pd.DataFrame | None
    worst_rows: pd.DataFrame


def compute_error_breakdown(result: ModelResult, dataset: Dataset) -> ErrorBreakdown:
    """Summarize where a model's test errors are large.

    Args:
        result: The model's predictions.
        dataset: The rows that `result` refers to.

    Returns:
        The quantiles of the errors, the scores by group and the worst rows.
    """
    rows = tabulate_test_rows(result, dataset)
    absolute_errors = rows["error"].abs().to_numpy()
    median, p90 = np.quantile(absolute_errors, [0.5, 0.9])
    return ErrorBreakdown(
        row_count=len(rows),
        mix_count=rows["mix"].nunique(),
        metrics=result.compute_test_metrics(),
        median_absolute_error=median,
        p90_absolute_error=p90,
        below_interval_fraction=float((rows["measured"] < rows["lower"]).mean()),
        scores_by_prediction=compute_group_scores(rows, bin_values(rows["predicted"].to_numpy())),
        scores_by_age=(
            compute_group_scores(rows, bin_ages(rows["age"].to_numpy())) if "age" in rows else None
        ),
        worst_rows=rows.iloc[np.argsort(-absolute_errors, kind="stable")[:_WORST_ROW_COUNT]],
    )


def tabulate_test_rows(result: ModelResult, dataset: Dataset) -> pd.DataFrame:
    """Tabulate the test rows. `error` is predicted minus measured, and `age` is optional."""
    lower, upper = result.interval
    rows = pd.DataFrame(
        {
            "row": dataset.inputs.index,
            "mix": dataset.mixes,
            "measured": result.measured,
            "predicted": result.predicted,
            "error": result.predicted - result.measured,
            "lower": lower,
            "upper": upper,
        }
    )
    if dataset.schema.age_index is not None:
        rows["age"] = dataset.values[:, dataset.schema.age_index]
    return rows[result.test_mask]


def compute_group_scores(
    rows: pd.DataFrame, groups: "pd.Categorical[str] | pd.Series[int]"
) -> pd.DataFrame:
    """Score groups of `tabulate_test_rows`. Without intervals, `coverage` and `width` are NaN."""
    width = rows["upper"] - rows["lower"]
    is_covered = rows["measured"].between(rows["lower"], rows["upper"]).astype(float)
    scores = (
        rows.assign(
            squared_error=rows["error"] ** 2,
            width=width,
            is_covered=is_covered.where(width.notna()),
        )
        .groupby(pd.Series(groups, rows.index), observed=True)
        .agg(
            results=("row", "size"),
            mixes=("mix", "nunique"),
            rmse=("squared_error", "mean"),
            bias=("error", "mean"),
            coverage=("is_covered", "mean"),
            width=("width", "median"),
        )
    )
    return scores.assign(rmse=np.sqrt(scores["rmse"]))


def bin_values(values: Floats) -> "pd.Categorical[str]":
    """Bin values at round edges. The outer bins are unbounded, and include the outliers."""
    low, high = np.quantile(values, [0.03, 0.97])
    ticks = MaxNLocator(_MAX_VALUE_BINS, steps=[1, 2, 5, 10]).tick_values(low, high)
    edges = [edge for edge in ticks if low < edge < high]
    if not edges:
        return pd.Categorical(["all"] * len(values))
    inner_names = [f"{start:zg} to {stop:zg}" for start, stop in pairwise(edges)]
    names = [f"under {edges[0]:zg}", *inner_names, f"{edges[-1]:zg} and over"]
    return pd.Categorical.from_codes(np.searchsorted(edges, values, "right"), pd.Index(names))


def bin_ages(ages: Floats) -> "pd.Categorical[str]":
    """Assign each age to the nearest of the most frequent ages. Missing ages get their own bin."""
    present_ages = pd.Series(ages).dropna()
    frequent_ages = np.sort(present_ages.value_counts().index[:_MAX_AGE_BINS])
    codes = np.searchsorted((frequent_ages[1:] + frequent_ages[:-1]) / 2, ages, "left")
    bounds = present_ages.groupby(codes[present_ages.index]).agg(["min", "max"]).to_numpy()
    names = [f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in bounds]
    codes = np.where(np.isnan(ages), len(names), codes)
    return pd.Categorical.from_codes(codes, pd.Index([*names, "blank"]))
