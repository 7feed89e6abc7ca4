"""Assembling fitted base models into a calibrated `StrengthModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from concrete_torch.arrays import Floats
from concrete_torch.data.age_trend import is_increasing_with_age
from concrete_torch.data.units import get_base_factor
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.components import EnsembleComponent, move_predictor
from concrete_torch.models.ensemble.age_curve import AgeCurve
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.ensemble.stacking import compute_stacked_errors, fit_stacking_weights
from concrete_torch.models.fitting.problem import BaseModelFit, TrainingProblem
from concrete_torch.models.fitting.results import StackingResult
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.models.uncertainty.calibration import Calibration
from concrete_torch.models.uncertainty.domain import Domain, compute_replicate_means, fit_domain
from concrete_torch.runtime.process import release_freed_memory

# The minimum number of replicate tests from which their variation is estimated.
_MIN_REPLICATE_COUNT = 10


def assemble_model(
    problem: TrainingProblem,
    base_models: Sequence[BaseModelFit],
    settings: dict[str, Any],
    prior_weights: Sequence[float] | None = None,
) -> tuple[StrengthModel, list[StackingResult]]:
    """Stack the base models, and calibrate the intervals on the stacked out-of-fold errors.

    Args:
        problem: The encoded training rows.
        base_models: The fitted base models.
        settings: The settings of the fit, which the model records.
        prior_weights: The prior stacking weight of each base model, or None for equal weights.

    Returns:
        The model, and each base model's weight and out-of-fold RMSE.
    """
    training, target_scale = problem.training, problem.target_scale
    error_columns = [base_model.out_of_fold - problem.y for base_model in base_models]
    errors = torch.stack(error_columns, 1).double().cpu().numpy()  # [rows, base models]
    weights = fit_stacking_weights(problem, base_models, errors, prior_weights)
    stacked_errors = compute_stacked_errors(base_models, errors, weights, training.mix_count)

    release_freed_memory(training.values.size)
    values = problem.encoder.impute_missing(training.values)
    domain, distances = _fit_training_domain(problem, values, stacked_errors)
    replicate_error = _estimate_replicate_error(training, values, stacked_errors)
    model = StrengthModel(
        schema=training.schema,
        encoder=problem.encoder,
        target_scale=target_scale,
        components=_merge_components(problem, base_models, weights),
        age_curve=_fit_age_curve(training, values),
        domain=domain,
        calibration=Calibration.fit(stacked_errors, distances, training.mix_count, replicate_error),
        settings=settings,
    )
    y, results = target_scale(training.targets), []
    for base_model, weight, error in zip(base_models, weights.tolist(), errors.T, strict=True):
        rmse = compute_rmse(training.targets, target_scale.inverse_transform(y + error))
        results.append(StackingResult(base_model.name, weight, rmse))
    return model, results


def _merge_components(
    problem: TrainingProblem, base_models: Sequence[BaseModelFit], weights: Floats
) -> tuple[EnsembleComponent, ...]:
    """List the prior and the weighted predictors on the CPU, with each shared predictor once."""
    merged = {id(component.predictor): component for component in problem.prior_components}
    for base_model, weight in zip(base_models, weights.tolist(), strict=True):
        for coefficient, predictor in base_model.components if weight else ():
            key = id(predictor)
            total = weight * coefficient + (merged[key].weight if key in merged else 0.0)
            merged[key] = EnsembleComponent(total, predictor)
    return tuple(
        EnsembleComponent(weight, move_predictor(predictor, "cpu"))
        for weight, predictor in merged.values()
    )


def _fit_training_domain(
    problem: TrainingProblem, values: Floats, errors: Floats
) -> tuple[Domain, Floats]:
    """Return the domain, and each row's out-of-fold domain distance."""
    training = problem.training
    inputs, targets = torch.from_numpy(values), torch.tensor(problem.recorded_targets)
    # The means of a large table take much memory, so all models of these rows share one copy.
    replicate_means = training.cache.get_or_compute(
        "replicate means", lambda: compute_replicate_means(inputs, targets)
    )
    domain, distances = fit_domain(
        inputs,
        torch.from_numpy(problem.encoder(values)),
        targets,
        torch.tensor(errors),
        problem.mix_indices.cpu(),
        problem.fold_indices.cpu(),
        problem.age_feature_index,
        feature_count=problem.X.shape[1],
        replicate_means=replicate_means,
        max_reference_rows=training.row_limits.max_reference_rows,
    )
    return domain, distances.numpy()


def _fit_age_curve(training: TrainingSet, values: Floats) -> AgeCurve | None:
    """Return the age constraint, or None if there is no age or the target does not rise with it."""
    schema, age_index = training.schema, training.schema.age_index
    if age_index is None or not is_increasing_with_age(
        values, training.targets, training.mix_indices, schema
    ):
        return None
    units_per_day = 1 / get_base_factor(schema.inputs[age_index].unit)
    return AgeCurve.fit(values[:, age_index], age_index, units_per_day)


def _estimate_replicate_error(training: TrainingSet, values: Floats, errors: Floats) -> float:
    """Return the mean absolute difference of a test from the other tests of its mix and age."""
    age_index = training.schema.age_index
    ages = np.zeros(len(values)) if age_index is None else values[:, age_index]
    replicates = pd.Series(errors).groupby([training.mix_indices, ages])
    counts = replicates.transform("size")
    deviations = ((errors - replicates.transform("mean")) * counts / (counts - 1))[counts > 1]
    return float(deviations.abs().mean()) if len(deviations) >= _MIN_REPLICATE_COUNT else 0.0
