"""Converting compared estimators to models that `predict`, `export` and `design` can open."""

from dataclasses import replace

import torch

from concrete_torch.data.dataset import Dataset
from concrete_torch.estimators.assembled import AssembledRegressor
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.estimators.hybrids import ArchitectureSearchRegressor, WeightSearchRegressor
from concrete_torch.estimators.sized import PlainANNRegressor
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.evaluation.splits import HELD_OUT, EvaluationProtocol
from concrete_torch.models.components import EnsembleComponent
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.domain import fit_domain

_NETWORK_BASELINES = ArchitectureSearchRegressor, WeightSearchRegressor, PlainANNRegressor
# Every export applies a soft limit to the features. At this value it changes no digit.
_NO_SOFT_LIMIT = 1e12


def is_convertible(estimator: TableRegressor, protocol: EvaluationProtocol) -> bool:
    """Return whether `convert_to_model` accepts `estimator` after an evaluation under `protocol`.

    A network baseline has no prediction intervals, and only held-out mixes can calibrate them.
    """
    can_calibrate = isinstance(estimator, _NETWORK_BASELINES) and protocol.name == HELD_OUT
    return can_calibrate or isinstance(estimator, AssembledRegressor)


def convert_to_model(
    estimator: TableRegressor, result: ModelResult, dataset: Dataset
) -> StrengthModel:
    """Return a model with the same predictions as `estimator`.

    Args:
        estimator: An estimator that `is_convertible`, fitted to all rows of `dataset`.
        result: Its out-of-fold predictions, which calibrate a network baseline's intervals.
        dataset: The table.

    Raises:
        TypeError: If `estimator` is not convertible.
    """
    if isinstance(estimator, AssembledRegressor):
        return estimator.model_
    if not isinstance(estimator, _NETWORK_BASELINES):
        raise TypeError(f"{type(estimator).__name__} cannot be converted to a StrengthModel.")
    encoder = replace(estimator.encoder_, soft_limit=_NO_SOFT_LIMIT)
    target_scale = estimator.target_scale_
    values = encoder.impute_missing(dataset.values)
    errors = target_scale(result.predicted) - target_scale(dataset.strength)
    domain, distances = fit_domain(
        torch.from_numpy(values),
        torch.from_numpy(encoder(values)),
        torch.tensor(dataset.strength),
        torch.tensor(errors),
        torch.tensor(dataset.mixes),
        torch.tensor(result.fold_indices),
        encoder.find_feature_index(dataset.schema.age_index),
    )
    return StrengthModel(
        schema=dataset.schema,
        encoder=encoder,
        target_scale=target_scale,
        components=(EnsembleComponent(1.0, estimator.networks_),),
        age_curve=None,
        domain=domain,
        calibration=Calibration.fit(errors, distances.numpy(), dataset.mix_count),
        settings={"model": result.label, **estimator.get_params()},
    )
