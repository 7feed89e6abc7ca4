"""The M5P model tree, equivalent to Weka's for numeric inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.features import Encoder
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models.fitting.results import Tables
from concrete_torch.models.fitting.training_set import TrainingSet

_MIN_ROWS_TO_SPLIT = 4
# A node is not split if its targets' standard deviation is below this fraction of the root's.
_MIN_STD_FRACTION = 0.05
_SMOOTHING_CONSTANT = 15.0
_MAX_CHUNK_ELEMENTS = 2**19
# Weka's tolerance for comparing values and gains.
_TOLERANCE = 1e-6
_RIDGE = 1e-8
# An input whose standardised coefficient exceeds this is removed as collinear.
_COLLINEARITY_THRESHOLD = 1.5


@dataclass
class Node:
    """A node of the tree, with its linear model."""

    row_count: int
    coefficients: Floats  # one for each input, then the intercept
    parameter_count: int  # of the whole subtree
    squared_error: float  # of the whole subtree, before smoothing
    split_inputs: set[int] = field(default_factory=set)  # of the whole subtree, before pruning
    split: tuple[int, float] | None = None  # the input index and the threshold
    children: tuple["Node", ...] = ()


class M5PRegressor(TableRegressor):
    """A model tree that is grown, pruned and smoothed with Weka's defaults.

    Attributes:
        root_: The root node. Thresholds and linear models refer to the unscaled inputs.
        encoder_: The imputation and the encoding of the inputs.
    """

    def _fit(self, training: TrainingSet) -> None:
        self.encoder_ = Encoder.fit_min_max(training.values, training.schema)
        X, y = self.encoder_.compute_features(training.values), training.targets
        self.root_ = _build_subtree(X, y, float(y.std()))
        _smooth_leaves(self.root_, np.zeros_like(self.root_.coefficients), 1.0)

    def predict_values(self, values: Floats) -> Floats:
        """Predict from aligned inputs.

        Args:
            values: [rows, inputs], in the schema's order, units and category codes.

        Returns:
            [rows], in the target's unit.
        """
        return _predict_subtree(self.root_, self.encoder_.compute_features(values))

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "tree", with one row for each node.
        """
        rows = _describe_nodes(self.root_, self.encoder_.names, self.schema_.target.noun, "root")
        return {"tree": pd.DataFrame(rows)}


def _build_subtree(X: Floats, y: Floats, root_std: float) -> Node:
    """Grow a subtree and prune it bottom-up."""
    row_count = len(y)
    is_splittable = row_count >= _MIN_ROWS_TO_SPLIT and y.std() >= _MIN_STD_FRACTION * root_std
    split = _find_best_split(X, y) if is_splittable and np.ptp(y) else None
    if split is None:
        constant_model = np.append(np.zeros(X.shape[1]), y.mean())
        return Node(row_count, constant_model, 1, float(y.var() * row_count))

    is_left = X[:, split[0]] <= split[1]
    children = tuple(_build_subtree(X[mask], y[mask], root_std) for mask in (is_left, ~is_left))
    split_inputs = {split[0]}.union(*(child.split_inputs for child in children))
    input_indices = [index for index in sorted(split_inputs) if np.ptp(X[:, index])]
    coefficients, squared_error = _fit_linear_model(X, y, input_indices)
    parameter_count = int(np.count_nonzero(coefficients[:-1])) + 1
    leaf = Node(row_count, coefficients, parameter_count, squared_error, split_inputs)
    subtree = Node(
        row_count,
        coefficients,
        sum(child.parameter_count for child in children) + 1,
        sum(child.squared_error for child in children),
        split_inputs,
        split,
        children,
    )
    leaf_error = _compute_adjusted_error(leaf)
    is_pruned = leaf_error <= _compute_adjusted_error(subtree) or leaf_error < 1e-5 * root_std
    return leaf if is_pruned else subtree


def _find_best_split(
    X: Floats, y: Floats, max_chunk_elements: int = _MAX_CHUNK_ELEMENTS
) -> tuple[int, float] | None:
    best_split, best_gain = None, -math.inf
    for columns in gen_batches(X.shape[1], max(1, max_chunk_elements // len(y))):
        splits = _find_column_splits(X[:, columns], y)
        for index, (gain, threshold) in enumerate(splits, columns.start):
            if gain > best_gain + _TOLERANCE:
                best_split, best_gain = (index, threshold), gain
    return best_split


def _find_column_splits(X: Floats, y: Floats) -> list[tuple[float, float]]:
    """Return each column's maximum reduction of variance^(1/5), and the threshold that gives it.

    Each side of a threshold has at least a fifth of the rows.
    """
    row_count = len(y)
    margin = max(1, row_count // 5)
    left_counts = np.arange(margin + 1, row_count - margin)
    order = np.argsort(X, axis=0, kind="stable")
    values, targets = np.take_along_axis(X, order, 0), y[order]
    sums, squares = targets.cumsum(0), (targets**2).cumsum(0)

    def compute_impurity(counts: Integers, sums: Floats, squares: Floats) -> Floats:
        variance = np.abs((squares - sums**2 / counts) / counts)
        impurity: Floats = counts / row_count * variance**0.2
        return impurity

    counts, left_sums, left_squares = (
        left_counts[:, None],
        sums[left_counts - 1],
        squares[left_counts - 1],
    )
    gains = (
        y.var() ** 0.2
        - compute_impurity(counts, left_sums, left_squares)
        - compute_impurity(row_count - counts, sums[-1] - left_sums, squares[-1] - left_squares)
    )
    gains[values[left_counts] - values[left_counts - 1] < _TOLERANCE] = -math.inf
    best_counts, columns = left_counts[gains.argmax(0)], np.arange(X.shape[1])
    thresholds = (values[best_counts - 1, columns] + values[best_counts, columns]) / 2
    return list(zip(gains.max(0).tolist(), thresholds.tolist(), strict=True))


def _fit_linear_model(X: Floats, y: Floats, input_indices: list[int]) -> tuple[Floats, float]:
    """Fit by least squares, remove collinear inputs, then eliminate inputs by Akaike's criterion.

    Returns the coefficients, with the intercept last, and the summed squared error.
    """
    row_count, y_mean, y_std = len(y), y.mean(), y.std(ddof=1)
    columns, inputs = np.array(input_indices, int), X[:, input_indices]
    means, stds = inputs.mean(0), inputs.std(0, ddof=1)
    standardized, centered = (inputs - means) / stds, y - y_mean
    gram = standardized.T @ standardized + _RIDGE * np.eye(len(columns))
    moments = standardized.T @ centered

    def fit_subset(subset: list[int]) -> tuple[Floats, float, Floats]:
        """Return the coefficients, the squared error and the absolute standardised slopes."""
        slopes = np.zeros(len(columns))
        slopes[subset] = np.linalg.solve(gram[subset][:, subset], moments[subset])
        coefficients = np.zeros(X.shape[1] + 1)
        coefficients[columns] = slopes / stds
        coefficients[-1] = y_mean - means @ coefficients[columns]
        errors = standardized @ slopes - centered
        return coefficients, float(errors @ errors), np.abs(slopes[subset]) / y_std

    subset = list(range(len(columns)))
    coefficients, squared_error, magnitudes = fit_subset(subset)
    while subset and magnitudes.max() > _COLLINEARITY_THRESHOLD:
        del subset[int(magnitudes.argmax())]
        coefficients, squared_error, magnitudes = fit_subset(subset)
    full_error, full_count = squared_error, len(subset) + 1
    best_score = float(row_count + full_count)
    while subset and full_error > 0:
        del subset[int(magnitudes.argmin())]
        trial_coefficients, trial_error, magnitudes = fit_subset(subset)
        score = trial_error / full_error * (row_count - full_count) + 2 * (len(subset) + 1)
        if not score < best_score:
            break
        coefficients, squared_error, best_score = trial_coefficients, trial_error, score
    return coefficients, squared_error


def _compute_adjusted_error(node: Node) -> float:
    """Return RMSE * (n + 2 p) / (n - p), for n rows and p parameters."""
    n, p = node.row_count, node.parameter_count
    factor = (n + 2 * p) / (n - p) if n > p else 10.0
    return factor * math.sqrt(node.squared_error / n)


def _smooth_leaves(node: Node, ancestor_sum: Floats, weight: float) -> None:
    """Add the ancestors' weighted models to each leaf's, so that prediction needs no smoothing."""
    for child in node.children:
        child_fraction = child.row_count / (child.row_count + _SMOOTHING_CONSTANT)
        contribution = weight * (1 - child_fraction) * node.coefficients
        _smooth_leaves(child, ancestor_sum + contribution, weight * child_fraction)
    if not node.children:
        node.coefficients = ancestor_sum + weight * node.coefficients


def _predict_subtree(node: Node, X: Floats) -> Floats:
    if node.split is None:
        leaf_predictions: Floats = X @ node.coefficients[:-1] + node.coefficients[-1]
        return leaf_predictions
    predictions = np.empty(len(X))
    is_left = X[:, node.split[0]] <= node.split[1]
    for child, mask in zip(node.children, (is_left, ~is_left), strict=True):
        predictions[mask] = _predict_subtree(child, X[mask])
    return predictions


def _describe_nodes(
    node: Node, input_names: list[str], target_name: str, path: str
) -> Iterator[dict[str, str | int]]:
    """Yield a row for each node. In `path`, L is the side on which the parent's test is true."""
    if node.split is None:
        slopes = zip(node.coefficients[:-1], input_names, strict=True)
        terms = [f"{slope:+.5g} × {name}" for slope, name in slopes if slope]
        equation = " ".join([f"{target_name} = {node.coefficients[-1]:.5g}", *terms])
        yield {"node": path, "rows": node.row_count, "test": "", "equation": equation}
        return
    test = f"{input_names[node.split[0]]} ≤ {node.split[1]:.5g}"
    yield {"node": path, "rows": node.row_count, "test": test, "equation": ""}
    for side, child in zip("LR", node.children, strict=True):
        yield from _describe_nodes(
            child, input_names, target_name, path.removeprefix("root") + side
        )
