"""The results of an evaluation: of one split, of one model, and of all models of a protocol."""

import json
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.dataset import Dataset
from concrete_torch.evaluation.splits import FORWARD, EvaluationProtocol, Split
from concrete_torch.evaluation.statistics.rmse_interval import compute_rmse_interval
from concrete_torch.evaluation.sweep.records import ConvergenceCurve
from concrete_torch.metrics import Metrics, compute_rmse, compute_taylor_position, score
from concrete_torch.models.fitting.results import ArchitectureRanking, Tables

# The keys under which checkpoints store an architecture search's inner folds and predictions.
_INNER_FOLDS_KEY, _INNER_PREDICTIONS_KEY = "own folds", "own predicted"


@dataclass
class SplitResult:
    """One model's predictions for the rows of `Split.prediction_mask`.

    Attributes:
        predicted: The predictions, of shape [rows].
        interval: The prediction intervals' bounds, of shape [2, rows], if the model has any.
        ranking: The result of an architecture search on a reported split.
        tables: The model's tables for a report, on a reported split.
        network_weight: The searched networks' weight in the blend, on a reported split.
    """

    predicted: Floats
    interval: Floats | None
    ranking: ArchitectureRanking | None = None
    tables: Tables = field(default_factory=dict)
    network_weight: float | None = None

    def to_tensors(self) -> dict[str, Tensor]:
        """Serialize to a checkpoint. Everything but the arrays goes in one tensor of JSON bytes."""
        arrays: dict[str, Floats | Integers | None] = {
            "predicted": self.predicted,
            "interval": self.interval,
        }
        metadata: dict[str, object] = {
            "tables": {name: table.to_dict("list") for name, table in self.tables.items()},
            "network_weight": self.network_weight,
        }
        if (ranking := self.ranking) is not None:
            metadata |= {"architectures": ranking.architectures, "fitness": ranking.fitness}
            arrays[_INNER_FOLDS_KEY] = ranking.fold_indices
            arrays[_INNER_PREDICTIONS_KEY] = ranking.predicted
        encoded = torch.frombuffer(bytearray(json.dumps(metadata).encode()), dtype=torch.uint8)
        return {"json": encoded} | {
            name: torch.tensor(array) for name, array in arrays.items() if array is not None
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        """Deserialize the result of `to_tensors`."""
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        metadata, ranking = json.loads(arrays["json"].tobytes()), None
        if "architectures" in metadata:
            ranking = ArchitectureRanking(
                list(map(tuple, metadata["architectures"])),
                metadata["fitness"],
                arrays[_INNER_FOLDS_KEY],
                arrays[_INNER_PREDICTIONS_KEY],
            )
        tables = {name: pd.DataFrame(columns) for name, columns in metadata["tables"].items()}
        network_weight = metadata.get("network_weight")
        return cls(arrays["predicted"], arrays.get("interval"), ranking, tables, network_weight)


@dataclass
class ModelResult:
    """One model's results under one protocol. Arrays cover all rows, with NaN for no value.

    Attributes:
        label: The model's display name.
        measured: The targets, of shape [rows].
        cluster_indices: For each row, the cluster of rows with correlated errors.
        fold_indices: For each row, the fold that tested it, or `NO_FOLD`.
        predicted: The out-of-fold predictions, of shape [rows].
        train_predicted: The reported split's predictions for its training rows, of shape [rows].
        interval: The bounds of the out-of-fold prediction intervals, of shape [2, rows].
        ranking: The result of the reported split's architecture search, if any.
        tables: The reported split's tables for a report.
        network_weight: The weight of the searched networks alone in the reported split's blend.
            None if the model is not a `StrengthRegressor` of networks.
        failure: The exception that stopped the model, if any.
        folds_are_periods: Whether the folds are consecutive periods.
    """

    label: str
    measured: Floats
    cluster_indices: Integers
    fold_indices: Integers
    predicted: Floats
    train_predicted: Floats
    interval: Floats
    ranking: ArchitectureRanking | None = None
    tables: Tables = field(default_factory=dict)
    network_weight: float | None = None
    failure: Exception | None = None
    folds_are_periods: bool = False

    @classmethod
    def create_empty(cls, label: str, dataset: Dataset, protocol: EvaluationProtocol) -> Self:
        """Create a result with no predictions.

        Args:
            label: The model's display name.
            dataset: The rows.
            protocol: The protocol under which the model will be evaluated.

        Returns:
            A result for `add_split` to fill.
        """
        clusters = dataset.groups if protocol.cluster_indices is None else protocol.cluster_indices
        return cls(
            label,
            dataset.strength,
            clusters,
            protocol.fold_indices,
            predicted=np.full(len(dataset), np.nan),
            train_predicted=np.full(len(dataset), np.nan),
            interval=np.full((2, len(dataset)), np.nan),
            folds_are_periods=protocol.name == FORWARD,
        )

    def add_split(self, result: SplitResult, split: Split) -> None:
        """Copy one split's predictions into this result.

        Args:
            result: The predictions for `split.prediction_mask`.
            split: The split.
        """
        is_test = split.test_mask[split.prediction_mask]
        self.predicted[split.test_mask] = result.predicted[is_test]
        if result.interval is not None:
            self.interval[:, split.test_mask] = result.interval[:, is_test]
        if split.is_reported:
            is_train = split.train_mask[split.prediction_mask]
            self.train_predicted[split.train_mask] = result.predicted[is_train]
            self.ranking, self.tables = result.ranking, result.tables
            self.network_weight = result.network_weight

    @property
    def error_message(self) -> str | None:
        """`failure` as one line, or None."""
        if self.failure is None:
            return None
        return " ".join(f"{type(self.failure).__name__}: {self.failure}".split())

    @property
    def train_mask(self) -> Mask:
        """The reported split's training rows."""
        return ~np.isnan(self.train_predicted)

    @property
    def test_mask(self) -> Mask:
        """The rows with an out-of-fold prediction."""
        return ~np.isnan(self.predicted)

    @property
    def test_pairs(self) -> tuple[Floats, Floats]:
        """The measured and the predicted values of the test rows."""
        return self.measured[self.test_mask], self.predicted[self.test_mask]

    @property
    def test_errors(self) -> Floats:
        """Predicted minus measured, for the test rows."""
        return (self.predicted - self.measured)[self.test_mask]

    @property
    def test_rmse(self) -> float:
        """The RMSE on the test rows, pooled over the folds."""
        return compute_rmse(*self.test_pairs)

    @property
    def rmse_interval(self) -> tuple[float, float]:
        """The confidence interval of `test_rmse`, from `compute_rmse_interval`."""
        mask = self.test_mask
        period_indices = self.fold_indices[mask] if self.folds_are_periods else None
        return compute_rmse_interval(self.test_errors, self.cluster_indices[mask], period_indices)

    @property
    def taylor_position(self) -> tuple[float, float]:
        """The test predictions' coordinates in a Taylor diagram."""
        return compute_taylor_position(*self.test_pairs)

    @property
    def convergence_curve(self) -> ConvergenceCurve | None:
        """The reported split's best fitness by evaluations, or None if there was no search.

        Each generation evaluates its whole population. Consecutive searches, as at several
        population sizes, count as one.
        """
        table = self.tables.get("convergence")
        if table is None or table.empty:
            return None
        return ConvergenceCurve(
            table["population"].cumsum().tolist(), table["best"].cummin().tolist()
        )

    def compute_cumulative_rmse(self) -> list[float]:
        """Compute the test RMSE of the first fold, of the first two folds, and so on.

        Returns:
            One value for each fold. The last is `test_rmse`.
        """
        folds = self.fold_indices[self.test_mask]
        squared_sums = np.bincount(folds, self.test_errors**2).cumsum()
        return [float(rmse) for rmse in np.sqrt(squared_sums / np.bincount(folds).cumsum())]

    def compute_train_metrics(self) -> Metrics:
        """Compute the metrics of the reported split's training rows.

        Returns:
            The result of `metrics.score`.
        """
        return score(self.measured[self.train_mask], self.train_predicted[self.train_mask])

    def compute_test_metrics(self) -> Metrics:
        """Compute the metrics of the test rows, pooled over the folds.

        Returns:
            The result of `metrics.score`, with `rmse_lower` and `rmse_upper`. For a model with
            intervals, `coverage` is the fraction of rows inside theirs.
        """
        measured, predicted = self.test_pairs
        lower, upper = self.interval[:, self.test_mask]
        metrics = score(measured, predicted)
        metrics["rmse_lower"], metrics["rmse_upper"] = self.rmse_interval
        if not np.isnan(lower).any():
            metrics["coverage"] = float(np.mean((lower <= measured) & (measured <= upper)))
        return metrics


@dataclass(frozen=True)
class Evaluation:
    """The results of all models under one protocol.

    Attributes:
        protocol: The protocol.
        model_results: One result for each entry of the plan, in the plan's order.
    """

    protocol: EvaluationProtocol
    model_results: list[ModelResult]

    @property
    def ranked_results(self) -> list[ModelResult]:
        """The results without a failure, in ascending order of test RMSE."""
        finished = (result for result in self.model_results if result.failure is None)
        return sorted(finished, key=lambda result: result.test_rmse)
