"""The joint distribution of future test results, from what any model file stores.

The covariance is that of a Gaussian process on the tested mixes. For mix features x and ages a,

    k = s² [(1 + l x·x' + Matérn(x, x') + m 1{x = x'}) exp(-r |log a - log a'|) + n δ].

The scale s makes its leave-one-out error equal the model's calibrated error. That estimate is
uncertain, so results follow a multivariate Student's t distribution.

The mean is the model's prediction, plus the Gaussian process's interpolation of its residuals, plus
the part of a trend in cement and binder/water that the tested mixes do not determine. Away from its
data a model regresses to their mean, which would make every mix with little cement look promising.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.data.features import Encoder
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.gaussian_process.inference import ExactInference
from concrete_torch.models.uncertainty.domain import find_nearest_neighbours

DEGREES_OF_FREEDOM = 4
# l, m and n above: the variances of a linear term, of what is specific to a mix, and of one test.
_LINEAR_VARIANCE, _MIX_VARIANCE, _TEST_VARIANCE = 0.2, 0.12, 0.08
_LENGTH_SCALE = 0.5
# The trend's exponents: strength varies as cement^0.3 (binder/water)^0.45.
_CEMENT_EXPONENT, _BINDER_WATER_EXPONENT = 0.3, 0.45
# What a kilogram of each addition counts for in that binder. Other binders count in full.
_EFFICIENCY_FACTORS = {"slag": 0.6, "fly_ash": 0.4, "pozzolan": 0.4, "other_binder": 0.4}
# Keeps the logarithms finite, in kg/m³.
_CONTENT_OFFSET = 20.0
# r above. The errors at 7 and at 28 days have a correlation of 0.85.
_AGE_DECAY_RATE = 0.125
_SAME_MIX_DISTANCE = 1e-5
# The probability that Student's t is within one scale of its centre.
_ONE_SCALE_COVERAGE = 0.626
# With few mixes, s is shrunk towards this fraction of the strength, with the weight of so many.
_PRIOR_RELATIVE_SCALE, _PRIOR_MIX_COUNT = 0.15, 8


def draw_errors(sample_count: int, result_count: int, seed: int) -> Tensor:
    """Return [samples, results]: quasi-random, uncorrelated draws of a multivariate Student's t."""
    uniform = stats.qmc.Sobol(result_count + 1, rng=seed).random(sample_count).clip(1e-9, 1 - 1e-9)
    scales = np.sqrt(DEGREES_OF_FREEDOM / stats.chi2.ppf(uniform[:, :1], DEGREES_OF_FREEDOM))
    return torch.special.ndtri(torch.from_numpy(uniform[:, 1:])).mul_(torch.from_numpy(scales))


class MixPosterior(NamedTuple):
    """What the joint distribution needs of some mixes. Each field starts with [..., mixes].

    Attributes:
        mean: [..., ages], on the model's transformed scale.
        features: [..., features].
        whitened: [..., ages, tests], L⁻¹ times the prior covariance with the tests.
    """

    mean: Tensor
    features: Tensor
    whitened: Tensor

    def select(self, indices: Tensor | slice) -> "MixPosterior":
        """Index the first axis of every field."""
        return MixPosterior(*(field[indices] for field in self))

    def concatenate(self, other: "MixPosterior") -> "MixPosterior":
        """Append the mixes of `other`."""
        return MixPosterior(*map(torch.cat, zip(self, other, strict=True)))


@dataclass(frozen=True)
class JointPosterior:
    """The posterior of the results of any mixes at some ages.

    Attributes:
        model: The model that gives the mean.
        ages: [ages], in the unit of the model's age input. It is [0] if there is none.
        encoder: The features of the covariance function.
        test_features: [tests, features].
        test_ages: [tests].
        inference: The factorised covariance of the tests, for s = 1.
        whitened_residuals: [tests], L⁻¹ times the results minus the model's predictions and trend.
        trend_mean: The trend's mean over the tests.
        scale: s, on the model's transformed scale.
        selection_bias: The mean is lowered by this multiple of the standard deviation that
            further tests of similar mixes could remove.
    """

    model: StrengthModel
    ages: Floats
    encoder: Encoder
    test_features: Tensor
    test_ages: Floats
    inference: ExactInference
    whitened_residuals: Tensor
    trend_mean: float
    scale: float
    selection_bias: float = 0.0

    @classmethod
    def fit(
        cls, model: StrengthModel, tests: Floats, results: Floats, ages: Floats, queries: Floats
    ) -> Self:
        """Condition on test results.

        Args:
            model: A fitted model.
            tests: [tests, inputs], distinct rows of its training data.
            results: [tests], their mean results.
            ages: [ages], at which to predict.
            queries: [mixes, inputs], typical of those to be predicted. With `tests`, they set the
                features' scales, so that a material which no test contains adds uncertainty.

        Returns:
            The posterior.
        """
        age_index = model.schema.age_index
        test_ages = np.zeros(len(tests)) if age_index is None else tests[:, age_index]
        compositions = np.unique(_set_age(model, tests, ages[0]), axis=0)
        mixes = np.vstack((compositions, _set_age(model, queries, ages[0])))
        encoder = Encoder.fit_derived(mixes, model.schema)
        features = _encode_mixes(encoder, _set_age(model, tests, ages[0]))
        covariance = _compute_mix_covariance(features, features)
        covariance *= _compute_age_correlation(test_ages, test_ages)
        covariance.diagonal().add_(_TEST_VARIANCE)
        inference = ExactInference.from_covariance(covariance)
        residuals = model.target_scale(results) - model.target_scale(model.predict_values(tests))
        trend = _compute_trend(model, tests)
        residuals -= trend - (trend_mean := float(trend.mean()))
        whitened_residuals = torch.linalg.solve_triangular(
            inference.cholesky_factor, torch.from_numpy(residuals)[:, None], upper=False
        )[:, 0]
        scale = _estimate_scale(model, compositions, _encode_mixes(encoder, compositions))
        return cls(
            model,
            ages,
            encoder,
            features,
            test_ages,
            inference,
            whitened_residuals,
            trend_mean,
            scale,
        )

    def predict(self, mixes: Floats) -> MixPosterior:
        """Evaluate `mixes` [..., mixes, inputs] at each age."""
        model, rows = self.model, mixes.reshape(-1, mixes.shape[-1])
        inputs = np.stack([_set_age(model, rows, age) for age in self.ages], 1)
        predicted = model.predict_values(inputs.reshape(-1, rows.shape[1]))
        mean = torch.from_numpy(model.target_scale(predicted)).view(inputs.shape[:2])
        features = _encode_mixes(self.encoder, inputs[:, 0])
        covariance = _compute_mix_covariance(features, self.test_features)[:, None]
        covariance = covariance * _compute_age_correlation(self.ages, self.test_ages)
        whitened = torch.linalg.solve_triangular(
            self.inference.cholesky_factor.T, covariance.flatten(0, 1), upper=True, left=False
        ).reshape(covariance.shape)
        trend = torch.from_numpy(_compute_trend(model, rows) - self.trend_mean)
        mean = mean + trend[:, None] + whitened @ self.whitened_residuals
        prior_variance = 2 + _LINEAR_VARIANCE * features.square().sum(1, keepdim=True)
        nugget = _MIX_VARIANCE + _TEST_VARIANCE
        stds = (prior_variance + nugget - whitened.square().sum(2)).clamp(min=nugget).sqrt()
        mean -= self.selection_bias * self.scale * (stds - nugget**0.5)
        fields = mean, features, whitened
        return MixPosterior(*(field.unflatten(0, mixes.shape[:-1]) for field in fields))

    def create_empty(self) -> MixPosterior:
        """Return the posterior of no mixes."""
        features, age_count = self.test_features[:0], len(self.ages)
        whitened = features.new_zeros(0, age_count, len(self.test_ages))
        return MixPosterior(features.new_zeros(0, age_count), features, whitened)

    def compute_covariance(self, mixes: MixPosterior, others: MixPosterior | None = None) -> Tensor:
        """Compute the covariance of new results: within each batch of `mixes`, or with `others`.

        Returns:
            [..., mixes * ages, other mixes * ages], with the ages of a mix adjacent.
        """
        columns = mixes if others is None else others
        prior = _compute_mix_covariance(mixes.features, columns.features)[..., None, :, None]
        prior = prior * _compute_age_correlation(self.ages, self.ages)[:, None]
        explained = mixes.whitened.flatten(-3, -2) @ columns.whitened.flatten(-3, -2).mT
        covariance = prior.flatten(-4, -3).flatten(-2) - explained
        if others is None:
            covariance.diagonal(dim1=-2, dim2=-1).add_(_TEST_VARIANCE)
        return self.scale**2 * covariance


def _set_age(model: StrengthModel, mixes: Floats, age: float) -> Floats:
    return np.where(np.arange(mixes.shape[1]) == model.schema.age_index, age, mixes)


def _compute_trend(model: StrengthModel, mixes: Floats) -> Floats:
    """Return [mixes], on the transformed scale and up to a constant."""
    schema = model.schema
    masses = mixes * schema.mass_factors

    def sum_masses(weights: Mapping[str, float]) -> Floats:
        factors = [weights.get(column.role or "", 0.0) for column in schema.inputs]
        return np.asarray(np.maximum(masses @ factors, 0) + _CONTENT_OFFSET)

    binder = sum_masses(dict.fromkeys(BINDERS, 1.0) | _EFFICIENCY_FACTORS)
    log_strength = _CEMENT_EXPONENT * np.log(sum_masses({"cement": 1.0}))
    log_strength += _BINDER_WATER_EXPONENT * np.log(binder / sum_masses({"water": 1.0}))
    return np.asarray(log_strength * _get_relative_unit(model))


def _get_relative_unit(model: StrengthModel) -> float:
    """Return the derivative of the transformed scale by log strength, at the mean strength."""
    strengths = float(model.domain.training_targets.mean()) * np.exp([-0.05, 0.05])
    return 10 * float(np.ptp(model.target_scale(strengths)))


def _encode_mixes(encoder: Encoder, mixes: Floats) -> Tensor:
    """Return features whose squared norm is about 1."""
    return torch.from_numpy(encoder(mixes)) / max(1, len(encoder.features)) ** 0.5


def _compute_mix_covariance(features: Tensor, others: Tensor) -> Tensor:
    distances = torch.cdist(features, others, compute_mode="donot_use_mm_for_euclid_dist")
    radii = 3**0.5 / _LENGTH_SCALE * distances
    matern = (1 + radii) * (-radii).exp()
    linear = _LINEAR_VARIANCE * features @ others.mT
    return 1 + linear + matern + _MIX_VARIANCE * (distances < _SAME_MIX_DISTANCE)


def _compute_age_correlation(ages: Floats, other_ages: Floats) -> Tensor:
    differences = np.abs(np.log1p(ages)[:, None] - np.log1p(other_ages))
    return torch.from_numpy(np.exp(-_AGE_DECAY_RATE * differences))


def _estimate_scale(model: StrengthModel, compositions: Floats, features: Tensor) -> float:
    """Return s: the ratio of the calibrated error of each left-out mix to its error for s = 1."""
    covariance = _compute_mix_covariance(features, features)
    covariance.diagonal().add_(_TEST_VARIANCE)
    precisions = ExactInference.from_covariance(covariance).precision.diagonal().numpy()
    domain = model.domain
    points = torch.from_numpy(model.encoder(compositions)) @ domain.whitening
    distances = find_nearest_neighbours(points, domain.whitened_compositions, 2)[0][:, -1].numpy()
    errors = model.calibration.compute_half_width(distances, _ONE_SCALE_COVERAGE)
    prior_scale = _PRIOR_RELATIVE_SCALE * _get_relative_unit(model)
    variances = np.mean(errors**2 * precisions), prior_scale**2
    weights = model.calibration.mix_count, _PRIOR_MIX_COUNT
    return float(np.sqrt(np.average(variances, weights=weights)))
