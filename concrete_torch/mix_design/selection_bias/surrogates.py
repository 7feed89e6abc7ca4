"""Inexpensive surrogate models, each fitted to a random half of the training mixes.

A surrogate is the mean of a Gaussian process and a few extremely randomised trees. The surrogates
are fitted to the training rows stored in a model file, so they are available for any type of model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.tree import ExtraTreeRegressor
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.gaussian_process.inference import (
    ExactInference,
    cross_validate_noise_variances,
)

# Each split of the mixes into halves gives two surrogates.
SPLIT_COUNT = 10
_TREES_PER_SURROGATE = 5
# A large table is reduced to the mixes nearest to the reference mix and a sample of the others.
_MAX_NEAR_MIXES, _MAX_FAR_MIXES = 400, 100
# Several reference mixes cover a larger region, so they get more of the nearest mixes.
_MAX_NEAR_MIXES_OF_SEVERAL = 700
# The grid for the Gaussian process. Length scales are in standard deviations of a feature.
_LENGTH_SCALES = (0.35, 0.7, 1.4, 2.8)
_NOISE_VARIANCES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_LINEAR_VARIANCE = 0.5


@dataclass(frozen=True)
class SurrogateEnsemble:
    """2 * `SPLIT_COUNT` surrogates. Surrogates 2k and 2k + 1 are fitted to complementary halves.

    Attributes:
        model: The model whose encoder, target scale and training rows are used.
        points: [mixes, features], the training inputs.
        length_scale: The length scale of every surrogate's Gaussian process.
        coefficients: [mixes, surrogates], zero for a mix outside the surrogate's half.
        trees: The trees of each surrogate in turn.
    """

    model: StrengthModel
    points: Tensor
    length_scale: float
    coefficients: Tensor
    trees: list[ExtraTreeRegressor]

    @classmethod
    def fit(
        cls, model: StrengthModel, reference_mixes: Floats, random: np.random.Generator
    ) -> Self:
        """Fit the surrogates for one age and one region of the input space.

        Args:
            model: A fitted model.
            reference_mixes: [mixes, inputs], typical of those to be predicted, at their age.
            random: The generator for the splits and the trees' seeds.

        Returns:
            The fitted surrogates.
        """
        X, y = _build_training_data(model, reference_mixes, random)
        points, targets = torch.from_numpy(X), torch.from_numpy(y)
        length_scale, noise_variance = _select_hyperparameters(points, targets)
        covariance = _compute_covariance(points, points, length_scale)
        covariance.diagonal().add_(noise_variance)
        permutations = [random.permutation(len(y)) for _ in range(SPLIT_COUNT)]
        halves = [half for permutation in permutations for half in np.array_split(permutation, 2)]
        coefficients, trees = targets.new_zeros(len(y), len(halves)), []
        for index, half in enumerate(halves):
            rows = torch.from_numpy(half)
            inference = ExactInference.from_covariance(covariance[rows[:, None], rows])
            coefficients[rows, index] = inference.compute_coefficients(targets[rows])
            trees += [
                ExtraTreeRegressor(max_features=0.5, random_state=seed).fit(X[half], y[half])
                for seed in random.integers(2**31, size=_TREES_PER_SURROGATE)
            ]
        return cls(model, points, length_scale, coefficients, trees)

    def predict(self, values: Floats) -> Floats:
        """Predict with every surrogate.

        Args:
            values: [rows, inputs], in the schema's order and units.

        Returns:
            [rows, surrogates], in the target's unit.
        """
        features = self.model.encoder(values)
        covariance = _compute_covariance(torch.from_numpy(features), self.points, self.length_scale)
        posterior_means = (covariance @ self.coefficients).numpy()
        features32 = np.ascontiguousarray(features, np.float32)
        tree_predictions = np.column_stack([tree.tree_.predict(features32) for tree in self.trees])
        tree_means = tree_predictions.reshape(*posterior_means.shape, _TREES_PER_SURROGATE).mean(2)
        return self.model.target_scale.inverse_transform((posterior_means + tree_means) / 2)


def _build_training_data(
    model: StrengthModel, reference_mixes: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the features and the scaled target of each mix, at the age of `reference_mixes`.

    For a mix with no test at that age, the test at the nearest age is shifted by the difference
    between the model's predictions at the two ages.
    """
    domain, scale, age_index = model.domain, model.target_scale, model.schema.age_index
    training_inputs, mix_indices = domain.training_inputs.numpy(), domain.mix_indices.numpy()
    values, targets = training_inputs.copy(), scale(domain.training_targets.numpy())
    age_distances = np.zeros(len(values))
    if age_index is not None:
        age = reference_mixes[0, age_index]
        age_distances = np.abs(np.log1p(values[:, age_index]) - np.log1p(age))
        values[:, age_index] = age
    min_distances = pd.Series(age_distances).groupby(mix_indices).transform("min").to_numpy()
    is_nearest = age_distances == min_distances
    if (is_shifted := is_nearest & (age_distances > 0)).any():
        at_test_age = scale(model.predict_values(training_inputs[is_shifted]))
        targets[is_shifted] += scale(model.predict_values(values[is_shifted])) - at_test_age
    # The rows of a mix are averaged, so that no mix is in both halves of a split.
    table = pd.DataFrame(np.column_stack((model.encoder(values), targets))[is_nearest])
    means = table.groupby(mix_indices[is_nearest]).mean().to_numpy()
    distances = np.linalg.norm(means[:, None, :-1] - model.encoder(reference_mixes), axis=2)
    order = np.argsort(distances.min(1))
    near_count = _MAX_NEAR_MIXES if len(reference_mixes) == 1 else _MAX_NEAR_MIXES_OF_SEVERAL
    far_indices = random.permutation(order[near_count:])[:_MAX_FAR_MIXES]
    sample = means[np.r_[order[:near_count], far_indices]]
    return sample[:, :-1], sample[:, -1]


def _compute_covariance(queries: Tensor, points: Tensor, length_scale: float) -> Tensor:
    """Return the sum of a constant, a linear and a Matérn 3/2 kernel, as [queries, points]."""
    feature_count = queries.shape[1]
    radii = torch.cdist(queries, points).mul_((3 / feature_count) ** 0.5 / length_scale)
    matern = radii.neg().exp_().mul_(radii.add_(1))
    return matern.addmm_(queries, points.T, alpha=_LINEAR_VARIANCE / feature_count).add_(1)


def _select_hyperparameters(points: Tensor, targets: Tensor) -> tuple[float, float]:
    """Return the length scale and the noise variance with the minimum leave-one-out error."""
    scores = []
    for length_scale in _LENGTH_SCALES:
        covariance = _compute_covariance(points, points, length_scale)
        residuals = cross_validate_noise_variances(covariance, targets, _NOISE_VARIANCES)
        errors = zip(residuals.square().mean(1).tolist(), _NOISE_VARIANCES, strict=True)
        scores += [(mse, length_scale, noise_variance) for mse, noise_variance in errors]
    return min(scores)[1:]
