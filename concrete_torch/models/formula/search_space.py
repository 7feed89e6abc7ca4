"""The mapping between one table's factors as tensors, for the search, and as expressions."""

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.age_trend import is_increasing_with_age
from concrete_torch.models.fitting.problem import TrainingProblem
from concrete_torch.models.formula.expression import (
    Expression,
    evaluate_expression,
    round_significant,
)
from concrete_torch.models.formula.factors import FactorLibrary, build_term
from concrete_torch.runtime.seeds import derive_seed
from concrete_torch.symbolic.least_squares import FactorTable, FormulaFits, FormulaFitter, Penalties

# A larger table is sampled: for each search, and for the final fit of the coefficients.
MAX_SEARCH_ROWS, MAX_FITTING_ROWS = 1000, 20_000
# Both are divided by the mix count.
_VARIANCE_RIDGE, _MAGNITUDE_RIDGE = 0.05, 0.1
_LENGTH_PENALTY = 2e-4
# A formula is clipped to the range of the training targets, extended by this fraction of it.
_CLIP_MARGIN = 0.1
# Rounding the coefficients may change a fitted value by this fraction of the target's scale.
_MAX_ROUNDING_ERROR = 0.01
_MIN_DIGITS, _FLOAT64_DIGITS = 3, 17

# The coefficient of each term, keyed by its sorted factor indices. The intercept's key is ().
_Coefficients = dict[tuple[int, ...], float]


class SearchSpace:
    """The factors of one training problem."""

    def __init__(self, problem: TrainingProblem) -> None:
        training, device = problem.training, problem.y.device
        self.problem, self.values = problem, problem.encoder.impute_missing(training.values)
        library = FactorLibrary.from_table(self.values, training.schema, problem.encoder)
        self._factors = library.factors
        random = np.random.default_rng(derive_seed(training.seed, "formula rows"))
        self._sample = random.permutation(len(self.values))[:MAX_FITTING_ROWS]
        self._folds = problem.fold_indices.cpu().numpy()

        columns, maxima = [], []
        for factor in self._factors:
            column = factor.compute_values(self.values)
            maxima.append(column.max())
            columns.append((column[self._sample] / maxima[-1]).astype(np.float32))
        self._factor_maxima = np.array(maxima)
        is_increasing = is_increasing_with_age(
            self.values, training.targets, training.mix_indices, training.schema
        )
        self._table = FactorTable(
            torch.tensor(np.array(columns), device=device),
            problem.y.new_tensor([factor.length for factor in self._factors]),
            problem.y.new_tensor([factor.age_sign * is_increasing for factor in self._factors]),
            tuple(torch.tensor(choices, device=device) for choices in library.slot_choices),
        )

    def build_fold_fitter(self) -> FormulaFitter:
        """Build a fitter whose run k excludes inner fold k."""
        is_excluded = self._folds[self._sample] == np.arange(self.problem.fold_count)[:, None]
        row_count = min(MAX_SEARCH_ROWS, (~is_excluded).sum(1).max())
        rows = np.argsort(is_excluded, axis=1, kind="stable")[:, :row_count]
        return self._build_fitter(rows, (~np.take_along_axis(is_excluded, rows, 1)).astype(float))

    def build_full_fitter(self) -> FormulaFitter:
        """Build a fitter with one run, on the rows of all folds."""
        rows = np.arange(len(self._sample))[None]
        return self._build_fitter(rows, np.ones(rows.shape))

    def predict_out_of_fold(self, fold_formulas: list[Expression]) -> Floats:
        """Predict the rows of inner fold k with `fold_formulas[k]`."""
        predictions = np.empty(len(self.values))
        for fold, formula in enumerate(fold_formulas):
            mask = self._folds == fold
            predictions[mask] = evaluate_expression(formula, self.values[mask])
        return predictions

    def decode_best_formulas(
        self, fitter: FormulaFitter, formulas: Tensor, round_coefficients: bool = False
    ) -> list[Expression]:
        """Express each run's best of `formulas` [runs, count, terms, slots] in table units."""
        fits = FormulaFits(*(field.cpu().double() for field in fitter.fit(formulas)))
        target_scale, expressions = self.problem.target_scale, []
        for run, best in enumerate(fits.fitness.argmin(1).tolist()):
            intercept = fits.intercepts[run, best].item() * target_scale.scale + target_scale.mean
            coefficients: _Coefficients = {(): intercept}
            for indices, scaled in zip(
                formulas[run, best].tolist(), fits.coefficients[run, best].tolist(), strict=True
            ):
                if scaled:
                    key = tuple(sorted(filter(None, indices)))
                    coefficient = scaled * target_scale.scale / self._factor_maxima[indices].prod()
                    coefficients[key] = coefficients.get(key, 0.0) + float(coefficient)
            build_sum = self._build_rounded_sum if round_coefficients else self._build_sum
            expressions.append(self._apply_output_transform(build_sum(coefficients)))
        return expressions

    def _build_fitter(self, rows: Integers, weights: Floats) -> FormulaFitter:
        training, y = self.problem.training, self.problem.y
        if self.problem.target_scale.uses_sqrt:
            # An error in sqrt(target) is a larger error in the target where the target is larger.
            relative_targets = training.targets[self._sample] / (training.targets.mean() or 1.0)
            weights = weights * np.sqrt(relative_targets + 0.15)[rows]
        mix_count = training.mix_count
        return FormulaFitter(
            self._table,
            y[torch.tensor(self._sample, device=y.device)],
            torch.tensor(rows, device=y.device),
            y.new_tensor(weights),
            Penalties(_VARIANCE_RIDGE / mix_count, _MAGNITUDE_RIDGE / mix_count, _LENGTH_PENALTY),
        )

    def _build_sum(self, coefficients: _Coefficients, digits: int = _FLOAT64_DIGITS) -> Expression:
        total: Expression = round_significant(coefficients[()], digits)
        # Sorting by the last factor groups the terms that have the same factor of the age.
        for indices in sorted(filter(None, coefficients), key=lambda indices: indices[::-1]):
            magnitude = round_significant(abs(coefficients[indices]), digits)
            term = build_term(magnitude, [self._factors[index] for index in indices])
            total = ("+" if coefficients[indices] > 0 else "-", total, term)
        return total

    def _build_rounded_sum(self, coefficients: _Coefficients) -> Expression:
        """Build the sum with the fewest digits that satisfy `_MAX_ROUNDING_ERROR`."""
        values, is_constant = self.values[self._sample], not np.ptp(self.problem.training.targets)
        tolerance = 0.0 if is_constant else _MAX_ROUNDING_ERROR * self.problem.target_scale.scale
        exact_sum = self._build_sum(coefficients)
        exact_values = evaluate_expression(exact_sum, values)
        for digits in range(_MIN_DIGITS, _FLOAT64_DIGITS):
            rounded_sum = self._build_sum(coefficients, digits)
            if np.abs(evaluate_expression(rounded_sum, values) - exact_values).max() <= tolerance:
                return rounded_sum
        return exact_sum

    def _apply_output_transform(self, total: Expression) -> Expression:
        """Invert the target's square root, if any, and clip the result."""
        targets, target_scale = self.problem.training.targets, self.problem.target_scale
        margin = _CLIP_MARGIN * (np.ptp(targets) or abs(targets[0]) or 1.0)
        step = 10 ** np.floor(np.log10(margin))
        upper = round_significant(np.ceil((targets.max() + margin) / step) * step, 12)
        lower = round_significant(np.floor((targets.min() - margin) / step) * step, 12)
        if target_scale.max_value is not None:
            upper = min(upper, target_scale.max_value)
        if target_scale.uses_sqrt:
            return ("min", upper, ("square", ("max", 0.0, total)))
        return ("min", upper, ("max", lower, total))
