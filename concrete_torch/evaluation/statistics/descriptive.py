"""Descriptive statistics and correlations of a dataset's numeric columns."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.data.schema import Column

HIGH_CORRELATION = 0.8


@dataclass(frozen=True)
class DescriptiveStatistics:
    """Statistics of the numeric inputs and the target. Tables are indexed by position in `columns`.

    Attributes:
        columns: The numeric inputs, followed by the target.
        values: Their values, of shape [rows, columns].
        summary: One row for each column, with its extremes and its sample moments.
        correlations: The Pearson correlations, of shape [columns, columns].
        correlated_inputs: The names and the correlation of each pair of inputs whose absolute
            correlation exceeds `HIGH_CORRELATION`.
    """

    columns: list[Column]
    values: pd.DataFrame
    summary: pd.DataFrame
    correlations: pd.DataFrame
    correlated_inputs: list[tuple[str, str, float]]


def compute_descriptive_statistics(dataset: Dataset) -> DescriptiveStatistics:
    """Describe a dataset's numeric columns, ignoring missing values.

    Args:
        dataset: The rows.

    Returns:
        The statistics of each column and of each pair of columns.
    """
    inputs, target = dataset.schema.inputs, dataset.schema.target
    indices = [index for index, column in enumerate(inputs) if not column.categories]
    columns = [*(inputs[index] for index in indices), Column(target.name, unit=target.unit)]
    values = pd.DataFrame(np.column_stack((dataset.values[:, indices], dataset.strength)))
    summary = pd.DataFrame(
        {
            "column": [column.label for column in columns],
            "minimum": values.min(),
            "maximum": values.max(),
            "mean": values.mean(),
            "median": values.median(),
            "deviation": values.std(),
            "skewness": values.skew(),
            "kurtosis": values.kurt(),
        }
    )
    correlations = values.corr()
    matrix = correlations.to_numpy()
    correlated_inputs = [
        (columns[first].name, columns[second].name, float(matrix[first, second]))
        for first, second in combinations(range(len(indices)), 2)
        if abs(matrix[first, second]) > HIGH_CORRELATION
    ]
    return DescriptiveStatistics(columns, values, summary, correlations, correlated_inputs)
