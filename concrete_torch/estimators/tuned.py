"""scikit-learn's SVR and random forest, tuned by a population optimiser as in Li et al. 2023."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import gen_batches
from torch import Tensor

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.grouping.folds import build_fold_masks
from concrete_torch.data.grouping.mixes import factorize_labels
from concrete_torch.estimators.base import ScaledRegressor, fit_on_all_cores
from concrete_torch.estimators.budgets import TuningBudget
from concrete_torch.kernels.svr import predict_svr_grid
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.results import Convergence, Tables
from concrete_torch.models.fitting.training_set import TrainingSet, assign_inner_folds
from concrete_torch.models.neural import searches
from concrete_torch.optimizers import Optimizer, OptimizerParams, minimize
from concrete_torch.runtime.parallel import run_tasks
from concrete_torch.runtime.seeds import derive_seed

SVR_GRID = np.logspace(-3, 2, 40)
SVR_EPSILON = 0.01
# Ten times libsvm's default. Its effect on a score is far below the differences on the grid.
SVR_TUNING_TOLERANCE = 0.01
# Half of scikit-learn's default, which keeps `compare` below 2 GB on the largest table.
_SVR_CACHE_MB = 100
_SVR_CHUNK_ROWS = 256
# The size of each tree's bootstrap sample. More rows do not improve a tree of 1,024 leaves.
_MAX_ROWS_PER_TREE = 8000

# The index of each of the two hyperparameters on the grid.
GridPoint = tuple[int, int]
# Returns [points, block rows, block columns, validation rows]: the predictions for the rectangular
# block of the grid whose last element is each point.
GridPredictor = Callable[[list[GridPoint]], Floats]


def _sample_whole_mixes(training: TrainingSet, max_rows: int) -> Integers:
    random = np.random.default_rng(derive_seed(training.seed, "sample"))
    sort_keys = random.random(len(training.mix_indices))[training.mix_indices]
    return np.sort(np.argsort(sort_keys, kind="stable")[:max_rows])


class GridTunedRegressor(ScaledRegressor):
    """A regressor with two hyperparameters, which an optimiser selects from a grid.

    An individual's fitness is the inner-fold RMSE of its grid point, which is computed once.

    Args:
        optimizer: The optimiser, as for `minimize`.
        populations: One search is run for each size, and the best result is used.
        iterations: The iteration count of each search.
        inner_folds: The number of folds on which each grid point is scored.
        random_state: The seed, or None for a random one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.

    Attributes:
        param_grid: The values of each hyperparameter.
        max_refit_rows: The maximum number of rows for the final fit.
        model_: The fitted scikit-learn estimator.
        best_params_: The selected value of each hyperparameter.
        convergence_: The best fitness in each generation of each search.
    """

    param_grid: ClassVar[dict[str, np.ndarray]]
    max_refit_rows: ClassVar[int]

    def __init__(
        self,
        optimizer: Optimizer = "soa",
        populations: Sequence[int] = (TuningBudget.population,),
        iterations: int = TuningBudget.iterations,
        inner_folds: int = TuningBudget.folds,
        random_state: int | None = 0,
        optimizer_params: OptimizerParams | None = None,
        timeout: float | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.populations = populations
        self.iterations = iterations
        self.inner_folds = inner_folds
        self.random_state = random_state
        self.optimizer_params = optimizer_params
        self.timeout = timeout

    @abstractmethod
    def _get_block_end(self, point: GridPoint) -> GridPoint:
        """Return the grid point whose fitted model also gives the predictions for `point`."""

    @abstractmethod
    def _build_predictor(self, X: Floats, y: Floats, X_test: Floats, seed: int) -> GridPredictor:
        """Return a function that fits to `X` and `y` at grid points, and predicts `X_test`."""

    @abstractmethod
    def _fit_final_model(
        self, point: GridPoint, X: Floats, y: Floats, seed: int, cache: FitCache
    ) -> BaseEstimator:
        """Fit the scikit-learn estimator at `point`."""

    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        seed = derive_seed(training.seed, type(self).__name__)
        point, self.convergence_ = self._search_grid(X, y, training, seed)
        rows = _sample_whole_mixes(training, self.max_refit_rows)
        self.model_ = self._fit_final_model(point, X[rows], y[rows], seed, training.cache)
        self.best_params_ = {
            name: float(values[index])
            for (name, values), index in zip(self.param_grid.items(), point, strict=True)
        }

    def _predict_scaled(self, X: Floats) -> Floats:
        predictions: Floats = self.model_.predict(X)
        return predictions

    def report_tables(self) -> Tables:
        """Build the report's tables.

        Returns:
            "settings" and "convergence".
        """
        settings = pd.DataFrame(self.best_params_.items(), columns=["setting", "value"])
        return {"settings": settings, "convergence": self.convergence_.to_frame()}

    def _search_grid(
        self, X: Floats, y: Floats, training: TrainingSet, seed: int
    ) -> tuple[GridPoint, Convergence]:
        folds = self._build_fold_predictors(X, y, training, seed)
        shape = torch.tensor([len(values) for values in self.param_grid.values()])
        scores = self._load_scores(training.cache, shape.tolist())
        deadline = time.monotonic() + searches.CHECKPOINT_SECONDS

        def save_checkpoint() -> None:
            nonlocal deadline
            training.cache.save_checkpoint(self._checkpoint_name, {"errors": scores})
            deadline = time.monotonic() + searches.CHECKPOINT_SECONDS

        def decode_genomes(genomes: Tensor) -> Tensor:
            return torch.minimum((genomes * shape).long(), shape - 1)

        def compute_objective(genomes: Tensor) -> Tensor:
            points = decode_genomes(genomes[0])
            if unscored := points[scores[points[:, 0], points[:, 1]].isnan()].tolist():
                block_ends = (self._get_block_end((row, column)) for row, column in unscored)
                _score_blocks(list(dict.fromkeys(block_ends)), folds, scores)
                if time.monotonic() >= deadline:
                    save_checkpoint()
            return scores[points[:, 0], points[:, 1]][None]

        convergence = Convergence(
            f"Tuning {' and '.join(self.param_grid)}", self.optimizer, self.target_scale_.scale
        )
        results = [
            minimize(
                compute_objective,
                torch.zeros(2, dtype=torch.float64),
                torch.ones(2),
                self.optimizer,
                population,
                self.iterations,
                1,
                derive_seed(seed, population),
                callback=convergence.add_generation,
                optimizer_params=self.optimizer_params,
                timeout=self.timeout,
            )
            for population in self.populations
        ]
        save_checkpoint()
        best_result = min(results, key=lambda result: result.value.item())
        row, column = decode_genomes(best_result.x[0]).tolist()
        return (row, column), convergence

    def _build_fold_predictors(
        self, X: Floats, y: Floats, training: TrainingSet, seed: int
    ) -> list[tuple[GridPredictor, Floats]]:
        """Return each inner fold's predictor and validation targets."""
        rows = _sample_whole_mixes(training, training.row_limits.max_tuning_rows)
        X, y, groups = X[rows], y[rows], factorize_labels(training.group_indices[rows])
        masks = build_fold_masks(assign_inner_folds(groups, self.inner_folds, training.seed))
        return [(self._build_predictor(X[~m], y[~m], X[m], seed), y[m]) for m in masks]

    @property
    def _checkpoint_name(self) -> str:
        return f"{type(self).__name__}-{self.inner_folds}"

    def _load_scores(self, cache: FitCache, shape: list[int]) -> Tensor:
        """Return the grid's scores, NaN where unscored. Searches on the same rows share them."""

        def create_scores() -> Tensor:
            if checkpoint := cache.load_checkpoint(self._checkpoint_name):
                return checkpoint["errors"]
            return torch.full(shape, torch.nan, dtype=torch.float64)

        return cache.get_or_compute(self._checkpoint_name, create_scores)


def _score_blocks(
    block_ends: list[GridPoint], folds: list[tuple[GridPredictor, Floats]], scores: Tensor
) -> None:
    """Write the mean RMSE over `folds` into `scores`, for the block that ends at each point."""

    def compute_rmse(predict_blocks: GridPredictor, targets: Floats) -> Floats:
        errors = predict_blocks(block_ends) - targets
        return np.sqrt(np.vecdot(errors, errors) / len(targets))

    fold_rmse = run_tasks(lambda fold, _: compute_rmse(*fold), folds, scores.device)
    for (row, column), block in zip(block_ends, np.mean(fold_rmse, axis=0), strict=True):
        scores.numpy()[: row + 1, : column + 1][-block.shape[0] :, -block.shape[1] :] = block


class TunedSVRRegressor(GridTunedRegressor):
    """An RBF support vector regressor, with C and gamma each among 40 values from 0.001 to 100.

    Args:
        optimizer: The optimiser, as for `minimize`.
        populations: One search is run for each size, and the best result is used.
        iterations: The iteration count of each search.
        inner_folds: The number of folds on which each grid point is scored.
        random_state: The seed, or None for a random one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.
    """

    param_grid: ClassVar = {"C": SVR_GRID, "gamma": SVR_GRID}
    max_refit_rows = 10_000

    def _get_block_end(self, point: GridPoint) -> GridPoint:
        return point

    def _build_predictor(self, X: Floats, y: Floats, X_test: Floats, seed: int) -> GridPredictor:
        """Fit all grid points in one batched call. Only the final model uses libsvm."""
        rows = torch.from_numpy(np.vstack((X, X_test)))
        # libsvm also stores the kernel in float32.
        squared_distances = torch.cdist(rows[: len(X)], rows).square_().float()
        targets = torch.tensor(y, dtype=torch.float32)

        def predict_blocks(points: list[GridPoint]) -> Floats:
            params = torch.tensor(SVR_GRID[np.array(points)], dtype=torch.float32)
            predictions = predict_svr_grid(
                squared_distances, targets, params, SVR_EPSILON, SVR_TUNING_TOLERANCE
            )
            return predictions.numpy()[:, None, None]

        return predict_blocks

    def _fit_final_model(
        self, point: GridPoint, X: Floats, y: Floats, seed: int, cache: FitCache
    ) -> SVR:
        C, gamma = SVR_GRID[list(point)]
        model = SVR(C=C, gamma=gamma, epsilon=SVR_EPSILON, cache_size=_SVR_CACHE_MB)
        return cache.get_or_compute(("SVR", point), lambda: model.fit(X, y))

    def _predict_scaled(self, X: Floats) -> Floats:
        """Equal `SVR.predict`, but use matrix products where libsvm loops over pairs of rows."""
        model = self.model_
        if not model.support_.size:  # every target is within epsilon of the intercept
            return super()._predict_scaled(X)
        sums = [
            rbf_kernel(X[rows], model.support_vectors_, gamma=model.gamma) @ model.dual_coef_[0]
            for rows in gen_batches(len(X), _SVR_CHUNK_ROWS)
        ]
        return np.concatenate(sums) + model.intercept_[0]


class TunedForestRegressor(GridTunedRegressor):
    """A random forest, with a depth from 1 to 10 and from 1 to 100 trees.

    One fit scores the whole grid, because the first trees of the largest forest, truncated at a
    depth, form a smaller forest.

    Args:
        optimizer: The optimiser, as for `minimize`.
        populations: One search is run for each size, and the best result is used.
        iterations: The iteration count of each search.
        inner_folds: The number of folds on which each grid point is scored.
        random_state: The seed, or None for a random one.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.
    """

    param_grid: ClassVar = {"depth": np.arange(1, 11), "trees": np.arange(1, 101)}
    max_refit_rows = 100_000

    def _build_largest_forest(self, row_count: int, seed: int) -> RandomForestRegressor:
        max_depth, tree_count = map(len, self.param_grid.values())
        max_samples = _MAX_ROWS_PER_TREE if row_count > _MAX_ROWS_PER_TREE else None
        return RandomForestRegressor(
            tree_count, max_depth=max_depth, max_samples=max_samples, random_state=seed
        )

    def _get_block_end(self, point: GridPoint) -> GridPoint:
        return len(self.param_grid["depth"]) - 1, len(self.param_grid["trees"]) - 1

    def _build_predictor(self, X: Floats, y: Floats, X_test: Floats, seed: int) -> GridPredictor:
        def predict_blocks(points: list[GridPoint]) -> Floats:
            # On a small table, scikit-learn's input validation takes longer than the fit.
            with config_context(assume_finite=True, skip_parameter_validation=True):
                trees = self._build_largest_forest(len(y), seed).fit(X, y).estimators_
            rows = X_test.astype(np.float32)
            # Truncation is in place, so the depths must decrease.
            predictions = [
                [_truncate_tree(tree, depth).predict(rows, check_input=False) for tree in trees]
                for depth in self.param_grid["depth"][::-1]
            ]
            return np.cumsum(predictions[::-1], 1)[None] / self.param_grid["trees"][:, None]

        return predict_blocks

    def _fit_final_model(
        self, point: GridPoint, X: Floats, y: Floats, seed: int, cache: FitCache
    ) -> RandomForestRegressor:
        largest = cache.get_or_compute(
            "forest", lambda: fit_on_all_cores(self._build_largest_forest(len(y), seed), X, y)
        )
        model = copy(largest).set_params(max_depth=point[0] + 1, n_estimators=point[1] + 1)
        trees = deepcopy(largest.estimators_[: model.n_estimators])
        model.estimators_ = [_truncate_tree(tree, model.max_depth) for tree in trees]
        return model


def _truncate_tree(tree: DecisionTreeRegressor, depth: int) -> DecisionTreeRegressor:
    """Turn the nodes at `depth` into leaves, in place. Every node stores the mean of its rows."""
    nodes = tree.tree_
    is_new_leaf = nodes.compute_node_depths() == depth + 1
    nodes.children_left[is_new_leaf] = nodes.children_right[is_new_leaf] = -1
    return tree
