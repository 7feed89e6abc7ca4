"""Distillation of a whole model into a form that contains no training composition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.models.distillation.domain import DistilledDomain, distill_domain
from concrete_torch.models.distillation.ensemble import DistilledEnsemble, distill_ensemble
from concrete_torch.models.distillation.interval import (
    CalibrationSample,
    DistilledInterval,
    distill_interval,
)
from concrete_torch.models.distillation.sampling import sample_boundary_mixes
from concrete_torch.models.ensemble.example import build_example, get_public_fill
from concrete_torch.models.ensemble.model import StrengthModel

_CALIBRATION_MIX_COUNT = 6000


@dataclass(frozen=True)
class DistilledModel:
    """Everything that replaces a model in an export.

    Attributes:
        teacher: The original model.
        ensemble: Networks that approximate its predictions.
        domain: Networks that approximate its distance to the training data.
        interval: Its prediction interval, widened for the approximation error.
        example: [inputs]. A representative mix that is not a training composition.
        fill_values: [inputs]. The substitutes for missing values.
        calibration_mixes: [rows, inputs]. Synthetic mixes inside the distilled domain, to which no
            student network was fitted.
    """

    teacher: StrengthModel
    ensemble: DistilledEnsemble
    domain: DistilledDomain
    interval: DistilledInterval
    example: Floats
    fill_values: Floats
    calibration_mixes: Floats


def distill_model(
    model: StrengthModel, update_derived_inputs: Callable[[Floats], Floats]
) -> DistilledModel:
    """Distill a model's predictions, domain and interval. The result is deterministic.

    Args:
        model: The teacher.
        update_derived_inputs: Returns a copy of [rows, inputs] in which inputs such as
            water/binder are recomputed from the materials.

    Returns:
        The distilled model.
    """
    domain = distill_domain(model, update_derived_inputs)
    mixes = sample_boundary_mixes(model, _CALIBRATION_MIX_COUNT, np.random.default_rng(2))
    mixes = update_derived_inputs(mixes)
    is_inside = domain.find_inside_rows(mixes)
    if is_inside.any():
        mixes = mixes[is_inside]
    ensemble = distill_ensemble(model)
    sample = CalibrationSample.from_mixes(model, domain, mixes)
    return DistilledModel(
        teacher=model,
        ensemble=ensemble,
        domain=domain,
        interval=distill_interval(model, ensemble.model, sample),
        example=build_example(model),
        fill_values=get_public_fill(model),
        calibration_mixes=mixes,
    )
