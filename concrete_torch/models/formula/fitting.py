"""Fitting of a formula: one search for each inner fold, then the selection of its length.

Each search excludes its fold. The errors of the length-error front, the selected length and the
prediction intervals therefore come from mixes to which no term or coefficient was fitted.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Schema
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.ensemble.assembly import assemble_model
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.fitting.results import Convergence, Tables
from concrete_torch.models.formula.expression import Expression, count_nodes, evaluate_expression
from concrete_torch.models.formula.notation import format_one_line, split_terms
from concrete_torch.models.formula.search_space import SearchSpace
from concrete_torch.models.neural.searches import build_generation_callback
from concrete_torch.optimizers import Optimizer, OptimizerParams, count_generations
from concrete_torch.runtime.parallel import use_single_threaded_torch
from concrete_torch.runtime.seeds import derive_seed
from concrete_torch.symbolic.least_squares import FormulaFitter
from concrete_torch.symbolic.search import eliminate_terms, search_formulas

# The shortest formula whose out-of-fold RMSE is within this fraction of the minimum is selected.
_SELECTION_TOLERANCE = 0.005
# With few mixes the out-of-fold RMSE is too noisy to limit the term count, so the mix count does.
_MIXES_PER_TERM, _MIN_TERM_LIMIT = 3, 3
_SEARCH_PROGRESS_FRACTION = 0.8


@dataclass(frozen=True)
class FormulaConfig:
    """The settings of a formula search.

    Attributes:
        optimizer: The optimiser, as for `minimize`.
        population: The number of individuals in each inner fold's search.
        iterations: The iteration count of the main search.
        max_terms: The maximum number of terms, excluding the intercept.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of each search, in seconds, or None for no limit.
    """

    optimizer: Optimizer
    population: int
    iterations: int
    max_terms: int
    optimizer_params: OptimizerParams | None = None
    timeout: float | None = None


class FrontPoint(NamedTuple):
    """One formula on the front of length against error.

    Attributes:
        formula: The expression, fitted to all training rows.
        training_rmse: Its RMSE on those rows, in the target's unit.
        out_of_fold_rmse: The RMSE of the inner folds' formulas with the same term limit.
    """

    formula: Expression
    training_rmse: float
    out_of_fold_rmse: float

    @property
    def term_count(self) -> int:
        """The number of terms, excluding the intercept."""
        return len(split_terms(self.formula)[1]) - 1

    @property
    def length(self) -> int:
        """The node count of `formula`."""
        return count_nodes(self.formula)


class FormulaSearchResult(NamedTuple):
    """The result of `fit_formula`.

    Attributes:
        front: The non-dominated formulas and the selected one, in order of length.
        selected: The formula that the model uses.
        out_of_fold: [rows], the predictions from which `selected.out_of_fold_rmse` is computed.
        convergence: The main search's best fitness in each generation.
    """

    front: list[FrontPoint]
    selected: FrontPoint
    out_of_fold: Floats
    convergence: Convergence

    def to_tables(self, schema: Schema) -> Tables:
        """Build the report's tables.

        Args:
            schema: The columns to which the formulas refer.

        Returns:
            The tables "front", "formulas" and "convergence".
        """
        rows = [
            (p.term_count, p.length, p.training_rmse, p.out_of_fold_rmse, p is self.selected)
            for p in self.front
        ]
        columns = ["terms", "length", "training RMSE", "inner-fold RMSE", "chosen"]
        front = pd.DataFrame(rows, columns=columns)
        texts = [format_one_line(point.formula, schema) for point in self.front]
        return {
            "front": front,
            "formulas": front[["length"]].assign(formula=texts),
            "convergence": self.convergence.to_frame(),
        }


def fit_formula(problem: TrainingProblem, config: FormulaConfig) -> FormulaSearchResult:
    """Search for formulas of every term count, and select one by its out-of-fold RMSE.

    Args:
        problem: The encoded training rows and their inner folds.
        config: The search's settings.

    Returns:
        The front, and the selected formula with its out-of-fold predictions.
    """
    training, space = problem.training, SearchSpace(problem)
    term_limit = max(_MIN_TERM_LIMIT, training.mix_count // _MIXES_PER_TERM)
    config = replace(config, max_terms=min(config.max_terms, term_limit))
    convergence = Convergence("Formula search", config.optimizer, problem.target_scale.error_unit)
    points, predictions = [], []
    with torch.inference_mode(), use_single_threaded_torch():
        fold_fitter, full_fitter = space.build_fold_fitter(), space.build_full_fitter()
        for formulas in _search_each_term_count(problem, config, fold_fitter, convergence):
            fold_formulas = space.decode_best_formulas(fold_fitter, formulas)
            predictions.append(space.predict_out_of_fold(fold_formulas))
            (formula,) = space.decode_best_formulas(
                full_fitter, formulas.flatten(0, 1)[None], round_coefficients=True
            )
            training_rmse = compute_rmse(
                training.targets, evaluate_expression(formula, space.values)
            )
            out_of_fold_rmse = compute_rmse(training.targets, predictions[-1])
            points.append(FrontPoint(formula, training_rmse, out_of_fold_rmse))
    max_rmse = min(point.out_of_fold_rmse for point in points) * (1 + _SELECTION_TOLERANCE)
    index = next(k for k, point in enumerate(points) if point.out_of_fold_rmse <= max_rmse)
    front = _find_front(points, points[index])
    return FormulaSearchResult(front, points[index], predictions[index], convergence)


def build_formula_model(
    problem: TrainingProblem, result: FormulaSearchResult, settings: dict[str, Any]
) -> StrengthModel:
    """Build a model from the selected formula, with intervals calibrated on the inner folds.

    Args:
        problem: The problem that was passed to `fit_formula`.
        result: The result of `fit_formula`.
        settings: The fit's settings, which are stored in the model file.

    Returns:
        A model that predicts with the formula.
    """
    out_of_fold = problem.y.new_tensor(problem.target_scale(result.out_of_fold))
    model, _ = assemble_model(problem, [BaseModelFit("formula", (), out_of_fold)], settings)
    return replace(model, formula=result.selected.formula)


def _find_front(points: list[FrontPoint], selected: FrontPoint) -> list[FrontPoint]:
    """Return `selected`, and each point whose training RMSE is below that of all shorter ones."""
    front: list[FrontPoint] = []
    for point in sorted(points, key=lambda p: (p.length, p.training_rmse, p is not selected)):
        if point is selected or all(point.training_rmse < other.training_rmse for other in front):
            front.append(point)
    return front


def _search_each_term_count(
    problem: TrainingProblem, config: FormulaConfig, fitter: FormulaFitter, convergence: Convergence
) -> list[Tensor]:
    """Return, at index k, each run's formulas of k terms as [runs, formulas, terms, slots].

    A subset of a long formula's terms is rarely a good short formula. The main search is therefore
    followed by shorter searches with a half and a quarter of the terms.
    """
    generation_count = count_generations(config.optimizer, config.iterations)
    on_generation = build_generation_callback(
        problem.training.callback, convergence, generation_count, _SEARCH_PROGRESS_FRACTION
    )
    elimination_paths = []
    for divisor in (1, 2, 4):
        if term_count := config.max_terms // divisor:
            # Every optimiser gets the same evaluation count, whether or not it counts the initial
            # population as an iteration.
            iterations = generation_count // divisor**2 - count_generations(config.optimizer, 0)
            best_formulas = search_formulas(
                fitter,
                term_count,
                config.optimizer,
                config.population,
                max(1, iterations),
                derive_seed(problem.training.seed, "formula search", term_count),
                on_generation if divisor == 1 else None,
                optimizer_params=config.optimizer_params,
                timeout=config.timeout,
            )
            path = eliminate_terms(fitter, best_formulas)
            elimination_paths.append(pad(path, (0, 0, 0, config.max_terms - term_count)))
    return [
        torch.stack([path[:, k] for path in elimination_paths if k < path.shape[1]], 1)
        for k in range(config.max_terms + 1)
    ]
