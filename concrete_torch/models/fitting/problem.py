"""The input that every base model is fitted to, and the result that each returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats
from concrete_torch.data.features import Encoder, TargetScale
from concrete_torch.data.schema import COMPRESSIVE
from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.fitting.outliers import replace_outlying_targets
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.prior.model import Prior, PriorInputs
from concrete_torch.models.prior.selection import get_base_unit_factor
from concrete_torch.networks.stack import Networks

# The prior's slope on the table is shrunk towards 1, with the weight of this many mixes.
_SLOPE_PRIOR_MIX_COUNT = 5.0


@dataclass(frozen=True)
class TrainingProblem:
    """Training rows that are encoded, on the device, and assigned to inner folds.

    Attributes:
        training: The rows before encoding, with each gross outlier among the targets replaced by
            a robust estimate.
        recorded_targets: [rows], the targets without that replacement.
        encoder: The map from input values to `features`.
        target_scale: The transform of the target.
        features: [rows, features]: those of `X`, then the totals that only the Gaussian process
            uses, then the prior's inputs.
        table_feature_count: The number of features before the prior's inputs.
        X: [rows, base features], the features that every base model uses.
        y: [rows], the transformed target minus the prior mean.
        fold_indices: [rows], each row's inner fold.
        mix_indices: [rows], each row's mix.
        prior: The prior mean as a network on `features`, or None.
        prior_weight: The weight of the prior, from 0 to 1, which `prior` already includes.
    """

    training: TrainingSet
    recorded_targets: Floats
    encoder: Encoder
    target_scale: TargetScale
    features: Tensor
    table_feature_count: int
    X: Tensor
    y: Tensor
    fold_indices: Tensor
    mix_indices: Tensor
    prior: Networks | None = None
    prior_weight: float = 0.0

    @classmethod
    def from_training_set(
        cls,
        training: TrainingSet,
        fold_count: int,
        device: torch.device,
        prior: Prior | None = None,
        include_totals: bool = False,
    ) -> Self:
        """Encode the rows, replace gross outliers, subtract the prior, and assign inner folds.

        Args:
            training: The training rows.
            fold_count: The number of inner folds.
            device: The device of the tensors.
            prior: The prior. It is ignored if the table lacks its inputs or has enough mixes.
            include_totals: Whether to add the total aggregate and the dry mass as features.

        Returns:
            The problem, with float32 features and target.
        """
        values, recorded_targets, schema = training.values, training.targets, training.schema
        encoder = Encoder.fit_derived(values, schema)
        targets = replace_outlying_targets(training, encoder)
        training = replace(training, targets=targets)
        base_feature_count = len(encoder.features)
        if include_totals:
            encoder = encoder.add_totals(values, schema)
        table_feature_count = len(encoder.features)
        target_scale = TargetScale.fit_standardized(targets, schema.target)
        y, prior_network = target_scale(targets), None

        prior_inputs = prior and PriorInputs.from_table(values, schema)
        prior_weight = prior.compute_weight(training.mix_count) if prior and prior_inputs else 0.0
        if prior and prior_inputs and prior_weight:
            prior_network, prior_mean = _adapt_prior(
                prior, prior_weight, prior_inputs, table_feature_count, training, target_scale
            )
            prior_network, y = prior_network.to(device), y - prior_mean
            extra = prior_inputs.encoder
            encoder = encoder.add_features(extra.features, extra.mean, extra.scale)

        features = torch.as_tensor(encoder(values), device=device).float()
        return cls(
            training=training,
            recorded_targets=recorded_targets,
            encoder=encoder,
            target_scale=target_scale,
            features=features,
            table_feature_count=table_feature_count,
            X=features[:, :base_feature_count].contiguous(),
            y=torch.as_tensor(y, device=device).float(),
            fold_indices=torch.as_tensor(training.inner_folds(fold_count), device=device),
            mix_indices=torch.as_tensor(training.mix_indices, device=device),
            prior=prior_network,
            prior_weight=prior_weight,
        )

    @cached_property
    def fold_count(self) -> int:
        """The number of inner folds."""
        return int(self.fold_indices.max()) + 1

    @property
    def prior_components(self) -> tuple[EnsembleComponent, ...]:
        """The terms that were subtracted from `y`: the prior, if there is one."""
        return () if self.prior is None else (EnsembleComponent(1.0, self.prior),)

    @property
    def age_feature_index(self) -> int | None:
        """The index of the age in `X`, or None."""
        index = self.encoder.find_feature_index(self.training.schema.age_index)
        return index if index is not None and index < self.X.shape[1] else None

    @property
    def water_input_indices(self) -> tuple[int, ...]:
        """The inputs in which a compressive strength must be non-increasing. Else empty."""
        schema = self.training.schema
        if schema.target.kind != COMPRESSIVE:
            return ()
        return schema.get_indices(["water", "water_binder"])

    @cached_property
    def water_signs(self) -> tuple[int, ...]:
        """For each feature, the sign of its derivative in those inputs: 1, -1 or 0."""
        water = set(self.water_input_indices)
        return tuple(
            bool(water & set(feature.numerator)) - bool(water & set(feature.denominator))
            for feature in self.encoder.features
        )

    @property
    def water_feature_index(self) -> int:
        """The index of water/binder, or else of the first feature that increases with water."""
        increasing = [index for index, sign in enumerate(self.water_signs) if sign > 0]
        ratios = (index for index in increasing if self.encoder.features[index].denominator)
        return next(ratios, increasing[0])

    def select_out_of_fold(self, predictions: Tensor) -> Tensor:
        """Select each row's prediction by the model that excluded its fold.

        Args:
            predictions: [..., folds, rows], from one model for each excluded fold.

        Returns:
            [..., rows].
        """
        rows = torch.arange(len(self.fold_indices), device=self.fold_indices.device)
        return predictions[..., self.fold_indices, rows]


@dataclass(frozen=True)
class BaseModelFit:
    """A fitted base model: all that stacking needs to know about it.

    Attributes:
        name: The name in reports.
        components: The terms whose sum predicts `TrainingProblem.y`.
        out_of_fold: [rows], the prediction of each row with its inner fold excluded.
        is_monotone_in_water: Whether the prediction is non-increasing in water for every mix.
        is_tuned_on_all_folds: Whether its many hyperparameters are fitted to all rows, which makes
            `out_of_fold` optimistic.
    """

    name: str
    components: tuple[EnsembleComponent, ...]
    out_of_fold: Tensor
    is_monotone_in_water: bool = False
    is_tuned_on_all_folds: bool = False


def _adapt_prior(
    prior: Prior,
    prior_weight: float,
    inputs: PriorInputs,
    table_feature_count: int,
    training: TrainingSet,
    target_scale: TargetScale,
) -> tuple[Networks, Floats]:
    """Fit the prior's intercept and slope to the table. Return the network and its predictions."""
    hidden, output = prior.layers
    unit_factor = get_base_unit_factor(training.schema.target)
    output = output[:-1] / (np.sqrt(unit_factor) * target_scale.scale)
    scores = inputs.compute_scores(training.values)
    predicted = np.tanh(scores @ hidden[:, :-1].T + hidden[:, -1]) @ output

    y = target_scale(training.targets)
    covariance, variance = np.mean((predicted - predicted.mean()) * y), predicted.var()
    ridge = _SLOPE_PRIOR_MIX_COUNT / training.mix_count * (variance or 1.0)
    slope = prior_weight * float(np.clip((covariance + ridge) / (variance + ridge), 0, 2))
    intercept = y.mean() - slope * predicted.mean()

    # The network takes every feature, with zero weights on the table's. The prior's inputs that
    # are constant in this table are folded into the bias.
    bias = hidden[:, -1] + hidden[:, :-1] @ inputs.constants
    zeros = np.zeros((len(hidden), table_feature_count))
    layer = np.column_stack((zeros, hidden[:, inputs.input_indices], bias))
    weights = torch.tensor(np.concatenate((layer.ravel(), slope * output, [intercept]))).float()
    network = Networks(layer.shape[1] - 1, ((len(hidden),),), "tanh", weights[None])
    return network, slope * predicted + intercept
