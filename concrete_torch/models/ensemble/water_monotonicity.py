"""The constraint that predicted strength does not increase with the water content.

The Gaussian process satisfies it by construction. The other base models do not, so their weights
are reduced until the blend satisfies it approximately around the training mixes.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from concrete_torch.arrays import Floats
from concrete_torch.models.components import predict_weighted_sum
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem

_MAX_SAMPLED_MIXES = 150
# The water of each sampled mix is multiplied by each of these: about ±15 kg/m³.
_WATER_FACTORS = np.linspace(0.91, 1.09, 7)
# A mix violates the constraint if its prediction rises by this fraction of the mean strength.
_RELATIVE_TOLERANCE = 0.028
_MAX_VIOLATION_RATE = 0.015


def enforce_water_monotonicity(
    problem: TrainingProblem, base_models: Sequence[BaseModelFit], weights: Floats
) -> Floats:
    """Shift the stacking weights towards the monotone base model, as little as is needed.

    Args:
        problem: The encoded training rows.
        base_models: The fitted base models, of which at most one is monotone in water.
        weights: [base models], the unconstrained weights.

    Returns:
        [base models], the constrained weights. They equal `weights` if no base model is monotone.
    """
    monotone_weights = np.array([model.is_monotone_in_water for model in base_models], float)
    if not monotone_weights.any() or weights @ monotone_weights == 1:
        return weights
    curves = _predict_water_curves(problem, base_models)
    tolerance = _RELATIVE_TOLERANCE * problem.training.targets.mean()
    for fraction in np.linspace(0, 1, 11):
        shifted = (1 - fraction) * weights + fraction * monotone_weights
        predicted = problem.target_scale.inverse_transform(curves @ np.append(shifted, 1))
        increases = (predicted - np.minimum.accumulate(predicted, 1)).max(1)
        if np.mean(increases > tolerance) <= _MAX_VIOLATION_RATE:
            break
    return shifted


def _predict_water_curves(problem: TrainingProblem, base_models: Sequence[BaseModelFit]) -> Floats:
    """Return [mixes, water factors, base models + 1], transformed. The prior comes last."""
    training = problem.training
    first_rows = np.unique(training.mix_indices, return_index=True)[1]
    rows = first_rows[:: math.ceil(len(first_rows) / _MAX_SAMPLED_MIXES)]
    values = problem.encoder.impute_missing(training.values[rows]).repeat(len(_WATER_FACTORS), 0)
    values[:, problem.water_input_indices] *= np.tile(_WATER_FACTORS, len(rows))[:, None]
    features = torch.as_tensor(problem.encoder(values)).to(problem.X)
    terms = [*(model.components for model in base_models), problem.prior_components]
    curves = torch.stack([predict_weighted_sum(components, features) for components in terms], 1)
    return curves.double().cpu().numpy().reshape(len(rows), len(_WATER_FACTORS), -1)
