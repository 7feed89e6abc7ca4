"""The interface between the base models and the ensemble: weighted predictors."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from concrete_torch.models.gaussian_process.model import GaussianProcess
from concrete_torch.models.trees.model import Forest
from concrete_torch.networks.fourier import FourierNetworks
from concrete_torch.networks.stack import Networks

# Each is a frozen dataclass whose `predict` maps [rows, features] to [replicas, rows].
Predictor = Networks | FourierNetworks | GaussianProcess | Forest


class EnsembleComponent(NamedTuple):
    """One term of an ensemble's prediction.

    Attributes:
        weight: The coefficient of the term.
        predictor: The fitted predictor. The outputs of its networks or trees are averaged.
    """

    weight: float
    predictor: Predictor


def predict_weighted_sum(components: Iterable[EnsembleComponent], features: Tensor) -> Tensor:
    """Compute `sum_k weight_k * mean(predictor_k(features))`.

    Args:
        components: The terms of the sum.
        features: [rows, features]. A network with `k` inputs takes the first `k` features.

    Returns:
        [rows], on the transformed target scale.
    """
    total = features.new_zeros(len(features))
    if not len(features):
        return total
    for weight, predictor in components:
        X = features
        if isinstance(predictor, Networks | FourierNetworks):
            X = features[:, : predictor.input_count]
        total.add_(predictor.predict(X).mean(0), alpha=weight)
    return total


def move_predictor[PredictorT: Predictor](
    predictor: PredictorT, device: torch.device | str, dtype: torch.dtype | None = None
) -> PredictorT:
    """Move a predictor's tensors to a device.

    Args:
        predictor: The predictor, which is not modified.
        device: The destination device.
        dtype: The new type of the floating-point tensors, or None to leave it unchanged.

    Returns:
        A predictor of the same class.
    """
    moved_tensors: dict[str, Any] = {
        field.name: value.to(device, dtype if value.is_floating_point() else None)
        for field in fields(predictor)
        if isinstance(value := getattr(predictor, field.name), Tensor)
    }
    return replace(predictor, **moved_tensors)
