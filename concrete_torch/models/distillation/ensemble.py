"""Distillation of an ensemble into networks, for the exports.

A Gaussian process and trees contain the training mixes, which an export must not disclose. Student
networks are therefore trained on those components' predictions for synthetic mixes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from concrete_torch.kernels.layout import Layout
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.components import EnsembleComponent, move_predictor, predict_weighted_sum
from concrete_torch.models.distillation.sampling import get_size_factor, sample_synthetic_mixes
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.gaussian_process.model import GaussianProcess
from concrete_torch.networks.fourier import FourierNetworks, FourierSettings, fit_fourier_networks
from concrete_torch.networks.stack import Networks
from concrete_torch.runtime.parallel import CancelCheck, run_tasks, use_single_threaded_torch

# The teacher's outputs have no noise, so the frequencies are much higher than for test results.
# `steps` and `_SAMPLE_COUNT` are multiplied by `get_size_factor`.
_STUDENT_SETTINGS = FourierSettings(
    frequency_scale=25.0,
    steps=2200,
    hidden=(96, 32),
    frequency_count=16,
    octaves=5.0,
    batch_rows=256,
    learning_rate=0.01,
    weight_decay=0.1,
    input_noise=0.0,
)
_STUDENT_COUNT, _SAMPLE_COUNT = 2, 30_000
_VALIDATION_SAMPLE_COUNT = 2000


class DistilledEnsemble(NamedTuple):
    """The result of `distill_ensemble`.

    Attributes:
        model: A model whose components are all networks that take every feature.
        rms_error: Its RMS difference from the original on new synthetic mixes, in the target's
            unit. It is 0 if the original had only networks.
    """

    model: StrengthModel
    rms_error: float

    @property
    def approximation_notice(self) -> str:
        """The text that tells an export's users about `rms_error`, or "" if it is 0."""
        if not self.rms_error:
            return ""
        return (
            "So that it holds no tested mix, this calculator approximates the full model. The two "
            f"typically differ by {self.rms_error_text}, and its range of results allows for that."
        )

    @property
    def rms_error_text(self) -> str:
        """`rms_error` to two significant digits, with its unit."""
        return f"{self.rms_error:.2g} {self.model.schema.target.unit or ''}".strip()


def distill_ensemble(model: StrengthModel) -> DistilledEnsemble:
    """Replace the components that are not networks by student networks.

    Args:
        model: A fitted model.

    Returns:
        The approximation and its error. Network components are retained exactly.
    """
    feature_count = len(model.encoder.features)
    networks, teachers = [], []
    for weight, predictor in model.components:
        if isinstance(predictor, Networks | FourierNetworks):
            expanded = _expand_inputs(predictor, list(range(predictor.input_count)), feature_count)
            networks.append(EnsembleComponent(weight, expanded))
        else:
            teacher = move_predictor(predictor, "cpu", torch.float32)
            teachers.append(EnsembleComponent(weight, teacher))
    if not teachers:
        return DistilledEnsemble(replace(model, components=tuple(networks)), 0.0)
    random = np.random.default_rng(0)
    with use_single_threaded_torch():
        students = _fit_students(model, teachers, random)
    distilled = replace(model, components=(*networks, *students))
    values = sample_synthetic_mixes(model, _VALIDATION_SAMPLE_COUNT, random)
    rms_error = compute_rmse(model.predict_values(values), distilled.predict_values(values))
    return DistilledEnsemble(distilled, rms_error)


def _fit_students(
    model: StrengthModel, teachers: list[EnsembleComponent], random: np.random.Generator
) -> list[EnsembleComponent]:
    size_factor = get_size_factor(model)
    values = sample_synthetic_mixes(model, round(_SAMPLE_COUNT * size_factor), random)
    features = torch.from_numpy(model.encoder(values)).float()
    targets = predict_weighted_sum(teachers, features)
    # The students take the Gaussian process's features, which exclude the water. The export then
    # has the same monotonicity in the water as the model.
    feature_indices = [
        index
        for _, predictor in teachers
        if isinstance(predictor, GaussianProcess)
        for index in predictor.feature_indices.tolist()
    ] or list(range(features.shape[1]))
    age_index = model.encoder.find_feature_index(model.schema.age_index)
    settings = replace(_STUDENT_SETTINGS, steps=round(_STUDENT_SETTINGS.steps * size_factor))
    mean, scale = float(targets.mean()), float(targets.std()) or 1.0

    def fit_student(seed: int, check_cancelled: CancelCheck) -> EnsembleComponent:
        student = fit_fourier_networks(
            features[:, feature_indices],
            ((targets - mean) / scale)[None],
            torch.ones(1, len(targets)),
            settings,
            feature_indices.index(age_index) if age_index in feature_indices else None,
            seed,
            lambda _: check_cancelled(),
        )
        expanded = _expand_inputs(student, feature_indices, features.shape[1])
        expanded.weights[:, -1] += mean / scale
        return EnsembleComponent(scale / _STUDENT_COUNT, expanded)

    return run_tasks(fit_student, range(_STUDENT_COUNT), features.device)


def _expand_inputs(
    networks: Networks | FourierNetworks, feature_indices: list[int], feature_count: int
) -> Networks | FourierNetworks:
    """Return equivalent networks on all features, with zero weights outside `feature_indices`."""

    def scatter_columns(tensor: Tensor) -> Tensor:
        expanded = tensor.new_zeros(*tensor.shape[:-1], feature_count)
        expanded[..., feature_indices] = tensor
        return expanded

    layout = (
        Layout(networks.input_count, networks.architectures[0])
        if isinstance(networks, Networks)
        else networks.layout
    )
    first_layer, *other_layers = layout.split(networks.weights)
    matrix = scatter_columns(first_layer[..., :-1].unflatten(2, (-1, len(feature_indices))))
    layers = [torch.cat((matrix.flatten(2), first_layer[..., -1:]), 2), *other_layers]
    weights = torch.cat([layer.flatten(1) for layer in layers], 1)
    if isinstance(networks, Networks):
        return replace(networks, input_count=feature_count, weights=weights)
    frequencies, phases = scatter_columns(networks.frequencies), scatter_columns(networks.phases)
    return FourierNetworks(networks.hidden, frequencies, phases, weights)
