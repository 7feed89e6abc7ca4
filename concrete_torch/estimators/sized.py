"""The ANN and ELM baselines of Li et al. 2023, each selected among ten sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.grouping.folds import build_fold_masks
from concrete_torch.errors import require_choice
from concrete_torch.estimators.base import PREDICTION_CHUNK_SIZE, ScaledRegressor
from concrete_torch.models.fitting.results import Tables, build_weight_table
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.neural.searches import MAX_REFIT_ROWS, predict_network_mean
from concrete_torch.networks.architectures import format_architecture
from concrete_torch.networks.lm import fit_lm
from concrete_torch.networks.results import LMResult
from concrete_torch.runtime.process import release_freed_memory
from concrete_torch.runtime.seeds import derive_seed

ANN_LAYOUTS = ((2,), (4,), (6,), (8,), (10,), (4, 3), (4, 6), (6, 8), (8, 10), (10, 12))
ELM_SIZES = tuple(range(20, 111, 10))
# The paper selects by training error, which favours overfitting.
_SELECTIONS = ("held_out", "training")
_INNER_FOLD_COUNT = 5


class SizeSearchResult(NamedTuple):
    """The scores of each evaluated size.

    Attributes:
        names: The widths of each size's hidden layers, as text.
        training_r2: [sizes].
        training_rmse: [sizes], in the target's unit.
        inner_rmse: [sizes], the mean RMSE over the inner folds, in the target's unit.
        selected_index: The index of the selected size.
    """

    names: list[str]
    training_r2: Floats
    training_rmse: Floats
    inner_rmse: Floats
    selected_index: int

    def to_frame(self) -> pd.DataFrame:
        """Build the report's table.

        Returns:
            One row for each size.
        """
        return pd.DataFrame(
            {
                "hidden units": self.names,
                "training R²": self.training_r2,
                "training RMSE": self.training_rmse,
                "inner-fold RMSE": self.inner_rmse,
                "chosen": np.arange(len(self.names)) == self.selected_index,
            }
        )


class PlainANNRegressor(ScaledRegressor):
    """One logistic network, trained by Levenberg-Marquardt with early stopping.

    A fifth of the training rows is the validation set.

    Args:
        layouts: The hidden layers' widths for each architecture to evaluate.
        selection: "held_out" selects by inner-fold RMSE, and "training" by training RMSE.
        epochs: The maximum number of epochs.
        device: "auto", "cpu" or a CUDA device.
        random_state: The seed, or None for a random one.

    Attributes:
        networks_: The selected network.
        trials_: The scores of each architecture.
    """

    def __init__(
        self,
        layouts: Sequence[Sequence[int]] = ANN_LAYOUTS,
        selection: str = "held_out",
        epochs: int = 1000,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.layouts = layouts
        self.selection = selection
        self.epochs = epochs
        self.device = device
        self.random_state = random_state

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        require_choice("selection", self.selection, _SELECTIONS)
        fold_masks = build_fold_masks(training.inner_folds(_INNER_FOLD_COUNT))
        fold_count = len(fold_masks)

        def train_networks(
            rows: Integers, layouts: Sequence[Sequence[int]], masks: Mask
        ) -> LMResult:
            return fit_lm(
                X[rows],
                y[rows],
                [layout for layout in layouts for _ in masks],
                self.epochs,
                training.seed,
                activation="logistic",
                validation=np.tile(masks[:, rows], (len(layouts), 1)),
                device=self.device,
                dtype=torch.float32,
            )

        sample = training.sample_fold_rows(fold_masks, training.row_limits.max_ranking_rows)
        result = train_networks(sample, self.layouts, fold_masks)
        # Each layout's candidate is its first fold's network. The others only contribute scores.
        candidates = result.networks.select(range(0, len(result.networks), fold_count))
        candidates = candidates.to("cpu", torch.float64)
        self.trials_ = _select_size(
            [format_architecture(layout) for layout in self.layouts],
            candidates.predict(X[sample]).numpy() - y[sample],
            result.validation_rmse.view(-1, fold_count).mean(1).cpu().numpy(),
            y[sample],
            self.target_scale_.scale,
            self.selection,
        )
        self.networks_ = candidates.select([self.trials_.selected_index])
        if len(sample) < len(y):
            rows = training.sample_fold_rows(fold_masks, MAX_REFIT_ROWS)
            refitted = train_networks(rows, self.networks_.architectures, fold_masks[:1]).networks
            self.networks_ = refitted.to("cpu", torch.float64)

    def _predict_scaled(self, X: Floats) -> Floats:
        return predict_network_mean(self.networks_, X)

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "sizes" and "weights".
        """
        weights = build_weight_table(self.networks_, self.encoder_.names)
        return {"sizes": self.trials_.to_frame(), "weights": weights}


class ELMRegressor(ScaledRegressor):
    """Huang's extreme learning machine: least squares on random logistic hidden units.

    Args:
        sizes: The hidden unit counts to evaluate.
        selection: "held_out" selects by inner-fold RMSE, and "training" by training RMSE.
        random_state: The seed, or None for a random one.

    Attributes:
        weights_: [inputs, units], the hidden layer's weights.
        biases_: [units].
        output_weights_: [units].
        trials_: The scores of each size.
    """

    def __init__(
        self,
        sizes: Sequence[int] = ELM_SIZES,
        selection: str = "held_out",
        random_state: int | None = 0,
    ) -> None:
        self.sizes = sizes
        self.selection = selection
        self.random_state = random_state

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        require_choice("selection", self.selection, _SELECTIONS)
        fold_masks = build_fold_masks(training.inner_folds(_INNER_FOLD_COUNT))
        parameters, training_errors, inner_rmse = [], [], []
        inputs, targets = torch.from_numpy(X), torch.tensor(y)
        for size in self.sizes:
            random = np.random.default_rng(derive_seed(training.seed, "elm", size))
            weights, biases = random.uniform(-1, 1, (X.shape[1], size)), random.uniform(0, 1, size)
            release_freed_memory(X.size)
            layer = torch.tensor(biases), torch.tensor(weights)
            # The R factor of a fold's [activations, target] has the same least-squares solutions
            # and residual norms as its rows.
            r_factors = [
                torch.linalg.qr(
                    torch.column_stack((_compute_activations(inputs[mask], *layer), targets[mask])),
                    mode="r",
                ).R
                for mask in fold_masks
            ]
            output_weights = _solve_least_squares(r_factors)
            parameters.append((weights, biases, output_weights.numpy()))
            predictions = [
                _compute_activations(chunk, *layer) @ output_weights
                for chunk in inputs.split(PREDICTION_CHUNK_SIZE)
            ]
            training_errors.append(torch.cat(predictions).numpy() - y)
            inner_rmse.append(np.mean(_compute_fold_norms(r_factors) / np.sqrt(fold_masks.sum(1))))
        self.trials_ = _select_size(
            list(map(str, self.sizes)),
            np.array(training_errors),
            np.array(inner_rmse),
            y,
            self.target_scale_.scale,
            self.selection,
        )
        self.weights_, self.biases_, self.output_weights_ = parameters[self.trials_.selected_index]

    def _predict_scaled(self, X: Floats) -> Floats:
        predictions: Floats = expit(X @ self.weights_ + self.biases_) @ self.output_weights_
        return predictions

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "sizes".
        """
        return {"sizes": self.trials_.to_frame()}


def _compute_activations(inputs: Tensor, biases: Tensor, weights: Tensor) -> Tensor:
    return torch.addmm(biases, inputs, weights).sigmoid_()


def _solve_least_squares(blocks: list[Tensor]) -> Tensor:
    """Return the minimum-norm solution for `blocks` of rows, whose last column is the target."""
    system = torch.cat(blocks)
    solution: Tensor = torch.linalg.lstsq(system[:, :-1], system[:, -1:], driver="gelsd").solution
    return solution[:, 0]


def _compute_fold_norms(r_factors: list[Tensor]) -> Floats:
    """Return the norm of each fold's errors under the solution for the other folds."""
    norms = []
    for fold, factor in enumerate(r_factors):
        solution = _solve_least_squares(r_factors[:fold] + r_factors[fold + 1 :])
        norms.append((factor[:, :-1] @ solution - factor[:, -1]).norm().item())
    return np.array(norms)


def _select_size(
    names: list[str],
    training_errors: Floats,
    inner_rmse: Floats,
    y: Floats,
    scale: float,
    selection: str,
) -> SizeSearchResult:
    """Score the sizes from `training_errors` [sizes, rows]. `scale` is the target's scale."""
    mse = np.mean(training_errors**2, axis=1)
    selected_index = int(np.nanargmin(inner_rmse if selection == "held_out" else mse))
    r2 = 1 - mse / (y.var() or np.nan)
    return SizeSearchResult(names, r2, np.sqrt(mse) * scale, inner_rmse * scale, selected_index)
