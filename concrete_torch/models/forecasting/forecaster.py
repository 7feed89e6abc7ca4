"""The models of strength gain between ages, fitted to the training rows that a model stores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import torch

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.models.ensemble.age_curve import AgeCurve
from concrete_torch.models.forecasting.combination import CombinedForecast
from concrete_torch.models.forecasting.gain import build_gain_terms
from concrete_torch.models.forecasting.interface import ForecastModel
from concrete_torch.models.forecasting.pairs import RowPairs, assign_series_indices, pair_tests
from concrete_torch.models.uncertainty.calibration import Calibration

_MIN_TOTAL_PAIR_COUNT = 5
# A step adds the pairs of the nearest other ages until it has this many mixes or this many pairs.
_SUFFICIENT_MIX_COUNT, _SUFFICIENT_PAIR_COUNT = 10, 30
# The time to fit a step is cubic in its number of pairs.
_MAX_PAIR_COUNT = 1500
# An early result is an outlier if its error exceeds the largest training error by this factor.
_OUTLIER_ERROR_FACTOR = 1.25


class ForecastStep(NamedTuple):
    """The forecast from one knot of the age curve to a later one.

    Attributes:
        gain: The model of the later result.
        calibration: The calibration of its intervals.
    """

    gain: CombinedForecast
    calibration: Calibration


class CurveForecast(NamedTuple):
    """Forecasts from early results at one age.

    Attributes:
        predicted: [rows], in the target's unit.
        half_widths: [rows, levels], on the transformed scale.
        is_outlier: [rows], whether the early result or its error is outside the training range.
    """

    predicted: Floats
    half_widths: Floats
    is_outlier: Mask


@dataclass(frozen=True)
class Forecaster:
    """Forecasts between the knots of the age curve, interpolated in log age.

    Attributes:
        model: The fitted model.
        curve: The knots, which are tested ages.
        pairs: The paired training rows, by the indices of their earlier and later knots.
        out_of_fold_errors: [rows], the model's errors on its training rows.
    """

    model: ForecastModel
    curve: AgeCurve
    pairs: dict[tuple[int, int], RowPairs]
    out_of_fold_errors: Floats
    _steps: dict[tuple[int, int], ForecastStep] = field(default_factory=dict, init=False)

    @classmethod
    def from_model(cls, model: ForecastModel) -> Self:
        """Pair a model's training rows.

        Args:
            model: The fitted model.

        Returns:
            A forecaster, whose steps are fitted on demand.

        Raises:
            InputError: If the training rows have too few pairs, or the model file is in format 1.
        """
        schema, domain, age_index = model.schema, model.domain, model.schema.age_index
        requirement = "A forecast needs mixes that were tested at two ages"
        if age_index is None:
            raise InputError(f"{requirement}, and this model's table has only one age, or none.")
        if domain.out_of_fold_errors is None:
            raise InputError(
                "This model was saved by release 0.1.0, without the out-of-fold errors that a "
                "forecast needs. Train it again."
            )
        values = domain.training_inputs.numpy()
        ages = values[:, age_index]
        units_per_day = 1 / get_base_factor(schema.inputs[age_index].unit)
        curve = model.age_curve or AgeCurve.fit(ages, age_index, units_per_day)
        knot_indices = _find_nearest_knots(curve, ages)
        series_indices = assign_series_indices(values, domain.mix_indices.numpy(), schema)
        pairs = {
            (early, later): pair_tests(series_indices, knot_indices == early, knot_indices == later)
            for early, later in combinations(range(len(curve.knots)), 2)
        }
        pair_count = sum(len(row_pairs.early) for row_pairs in pairs.values())
        if pair_count < _MIN_TOTAL_PAIR_COUNT:
            too_few = f"only {pair_count} pairs of tests, and {_MIN_TOTAL_PAIR_COUNT} are needed"
            raise InputError(
                f"{requirement}. This model's table has {too_few if pair_count else 'none'}."
            )
        return cls(model, curve, pairs, domain.out_of_fold_errors.numpy())

    @property
    def max_early_error(self) -> float:
        """The error of an early result, on the transformed scale, above which it is an outlier."""
        return _OUTLIER_ERROR_FACTOR * float(np.abs(self.out_of_fold_errors).max())

    @cached_property
    def result_bounds(self) -> tuple[Floats, Floats]:
        """[knots] each: the minimum result from that age on, and the maximum up to that age."""
        # The training rows are only a sample of a large table, but the replicate means cover all.
        domain, age_index = self.model.domain, self.curve.age_index
        ages = np.append(self._inputs[:, age_index], domain.replicate_inputs.numpy()[:, age_index])
        results = np.append(domain.training_targets.numpy(), domain.replicate_mean_targets.numpy())
        knots = _find_nearest_knots(self.curve, ages)
        indices = np.arange(len(self.curve.knots)).clip(knots.min(), knots.max())
        return (
            np.array([results[knots >= index].min() for index in indices]),
            np.array([results[knots <= index].max() for index in indices]),
        )

    @property
    def feature_mask(self) -> Mask:
        """[features]: those that the domain measures distances on, which excludes the age."""
        return np.asarray(self.model.domain.whitening.numpy().any(1))

    def get_step(self, early_index: int, later_index: int) -> ForecastStep:
        """Get the forecast between two knots, fitting it on first use.

        Args:
            early_index: The index of the earlier knot.
            later_index: The index of the later knot.

        Returns:
            The fitted step.
        """
        if (key := (early_index, later_index)) not in self._steps:
            self._steps[key] = self._fit_step(early_index, later_index)
        return self._steps[key]

    def get_features(self, values: Floats) -> Floats:
        """Encode the composition features that a step takes.

        Args:
            values: [rows, inputs].

        Returns:
            [rows, features in `feature_mask`].
        """
        return self.model.encoder(values)[:, self.feature_mask]

    def predict_at_age(self, values: Floats, age: float) -> Floats:
        """Predict at one age, without an early result.

        Args:
            values: [rows, inputs], whose ages are ignored.
            age: The age, in the unit of the age column.

        Returns:
            [rows], on the transformed scale.
        """
        values = np.where(np.arange(values.shape[1]) == self.curve.age_index, age, values)
        return self.model.target_scale(self.model.predict_values(values))

    def forecast_along_curve(
        self,
        values: Floats,
        early_age: float,
        early_results: Floats,
        compute_half_widths: Callable[[Calibration], Floats],
    ) -> CurveForecast:
        """Forecast each row at its age, from early results that are all at one age.

        The forecast is evaluated at the knots, made monotone as in `AgeCurve`, and interpolated in
        log age, starting from the early result.

        Args:
            values: [rows, inputs], with no missing value.
            early_age: The age of the early results.
            early_results: [rows], in the target's unit.
            compute_half_widths: The map from a step's calibration to [rows, levels].

        Returns:
            The forecasts.
        """
        curve, target_scale = self.curve, self.model.target_scale
        knot_log_ages = curve.compute_log_age(curve.knots)
        log_ages = curve.compute_log_age(values[:, curve.age_index])
        early_log_age = float(curve.compute_log_age(early_age))
        first = max(1, int(np.searchsorted(curve.knots, early_age, "right")))
        anchor = max(curve.anchor_index, first)
        fractional_index = np.interp(
            log_ages, knot_log_ages[first:], range(first, len(curve.knots))
        )
        knot_indices = np.arange(
            min(int(fractional_index.min()), anchor),
            max(int(np.ceil(fractional_index.max())), anchor) + 1,
        )
        predict = cache(lambda age: self.predict_at_age(values, age))
        residuals = target_scale(early_results) - predict(early_age)
        min_result, max_result = (
            np.interp(early_log_age, knot_log_ages, bound) for bound in self.result_bounds
        )
        is_outlier = np.abs(residuals) > self.max_early_error
        is_outlier |= (early_results < min_result) | (early_results > max_result)

        features = self.get_features(values)
        at_knots, width_tables = np.empty((len(knot_indices), len(values))), []
        for output, later in zip(at_knots, knot_indices.tolist(), strict=True):
            start = int(np.abs(knot_log_ages[:later] - early_log_age).argmin())
            step = self.get_step(start, later)
            width_tables.append(compute_half_widths(step.calibration))
            at_start, at_end = predict(curve.knots[start]), predict(curve.knots[later])
            terms = build_gain_terms(at_start + residuals, at_start, at_end, features)
            output[:] = target_scale.inverse_transform(step.gain(terms))

        anchor_offset, start_values = anchor - knot_indices[0], early_results
        if self.model.age_curve is not None:
            older, younger = at_knots[anchor_offset:], at_knots[anchor_offset::-1]
            np.maximum.accumulate(older, out=older)
            np.minimum.accumulate(younger, out=younger)
            start_values = np.minimum(early_results, at_knots[0])
        # Late ages have few, similar mixes and so optimistic errors. Widths must not shrink there.
        half_widths = np.array(width_tables)  # [knots, rows, levels]
        half_widths[anchor_offset:] = np.maximum.accumulate(half_widths[anchor_offset:])
        knot_weights = np.maximum(1 - np.abs(fractional_index - knot_indices[:, None]), 0)
        fraction_to_first = np.interp(log_ages, [early_log_age, knot_log_ages[first]], [0, 1])
        return CurveForecast(
            start_values + fraction_to_first * ((knot_weights * at_knots).sum(0) - start_values),
            (knot_weights[..., None] * half_widths).sum(0),
            is_outlier,
        )

    def _fit_step(self, early_index: int, later_index: int) -> ForecastStep:
        pairs, error_factors = self._select_pairs(early_index, later_index)
        knots, mix_indices = self.curve.knots, self._mix_indices[pairs.later]
        early_results, early_predicted = self._shift_to_age(pairs.early, knots[early_index])
        later_results, later_predicted = self._shift_to_age(pairs.later, knots[later_index])
        features = self.get_features(self._inputs[pairs.later])
        terms = build_gain_terms(early_results, early_predicted, later_predicted, features)
        gain = CombinedForecast.fit(terms, later_results, mix_indices)
        errors = gain.errors * error_factors
        distances = self._compute_distance_to_other_mixes(pairs.later)
        # A new batch of a training mix is at distance zero, but still has a batch-to-batch error.
        batch_errors = _compute_within_mix_errors(errors, mix_indices)
        calibration = Calibration.fit(
            np.append(errors, batch_errors),
            np.append(distances, np.zeros_like(batch_errors)),
            len(np.unique(mix_indices)),
        )
        return ForecastStep(gain, calibration)

    def _select_pairs(self, early_index: int, later_index: int) -> tuple[RowPairs, Floats]:
        """Return the pairs that a step is fitted to, and the factor that inflates each error."""
        log_ages = self.curve.compute_log_age(self.curve.knots)

        def compute_age_distance(knots: tuple[int, int]) -> float:
            return float(np.abs(log_ages[list(knots)] - log_ages[[early_index, later_index]]).sum())

        rows, error_factors = np.empty((2, 0), np.int64), np.empty(0)
        for knots in sorted(self.pairs, key=compute_age_distance):
            rows = np.hstack((rows, self.pairs[knots]))
            # A pair at other ages has no information on the span that it is shifted over.
            factor = 1 + compute_age_distance(knots) / np.ptp(log_ages[list(knots)])
            error_factors = np.append(error_factors, np.full(len(self.pairs[knots].early), factor))
            mix_count = len(np.unique(self._mix_indices[rows[0]]))
            if mix_count >= _SUFFICIENT_MIX_COUNT or len(error_factors) >= _SUFFICIENT_PAIR_COUNT:
                break
        sample = np.linspace(0, len(error_factors) - 1, _MAX_PAIR_COUNT)
        sample_indices = np.unique(sample.round().astype(int))
        return RowPairs(*rows[:, sample_indices]), error_factors[sample_indices]

    def _shift_to_age(self, rows: Integers, age: float) -> tuple[Floats, Floats]:
        """Return transformed results and out-of-fold predictions, shifted along the age curve."""
        model, values = self.model, self._inputs[rows]
        results = model.target_scale(model.domain.training_targets.numpy()[rows])
        if (is_shifted := values[:, self.curve.age_index] != age).any():
            unshifted = model.target_scale(model.predict_values(values[is_shifted]))
            results[is_shifted] += self.predict_at_age(values[is_shifted], age) - unshifted
        return results, results + self.out_of_fold_errors[rows]

    def _compute_distance_to_other_mixes(self, rows: Integers) -> Floats:
        domain = self.model.domain
        points = domain.whitened_compositions[domain.composition_indices]
        distances = torch.cdist(points[rows], points).numpy()
        distances[self._mix_indices[rows, None] == self._mix_indices] = np.inf
        return np.nan_to_num(distances.min(1), posinf=0)

    @property
    def _inputs(self) -> Floats:
        return self.model.domain.training_inputs.numpy()

    @property
    def _mix_indices(self) -> Integers:
        return self.model.domain.mix_indices.numpy()


def _find_nearest_knots(curve: AgeCurve, ages: Floats) -> Integers:
    differences = curve.compute_log_age(ages)[:, None] - curve.compute_log_age(curve.knots)
    return np.abs(differences).argmin(1)


def _compute_within_mix_errors(errors: Floats, mix_indices: Integers) -> Floats:
    """For each mix with several errors, return each error minus the mean of the others."""
    counts = np.bincount(mix_indices)[mix_indices]
    totals = np.bincount(mix_indices, errors)[mix_indices]
    return (errors - (totals - errors) / np.maximum(counts - 1, 1))[counts > 1]
