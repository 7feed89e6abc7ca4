"""Distillation of the distance to the nearest training composition, for the exports.

`Domain.compute_neighbour_distance` needs every training composition, which an export must not
disclose. Student networks learn its logarithm from the whitened features of synthetic mixes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, Mask
from concrete_torch.models.components import EnsembleComponent, move_predictor, predict_weighted_sum
from concrete_torch.models.distillation.sampling import get_size_factor, sample_boundary_mixes
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.networks.fourier import FourierSettings, fit_fourier_networks
from concrete_torch.runtime.parallel import CancelCheck, run_tasks, use_single_threaded_torch

# `steps` and `_SAMPLE_COUNT` are multiplied by `get_size_factor`.
_STUDENT_SETTINGS = FourierSettings(
    frequency_scale=0.15,
    steps=4000,
    hidden=(96, 64, 32),
    frequency_count=2,
    batch_rows=256,
    learning_rate=0.01,
    weight_decay=0.02,
    input_noise=0.0,
)
# The maximum estimate is used, so a mix on which the students disagree gets a warning.
_STUDENT_COUNT, _SAMPLE_COUNT = 3, 200_000
# Samples are drawn in chunks to bound the memory.
_CHUNK_COUNT = 8
# An export warns above this fraction of the distance threshold, so its errors favour a warning.
_WARNING_FRACTION = 0.93
# The target is constant below this fraction of the threshold, so no composition is a minimum of it.
_MIN_DISTANCE_FRACTION = 0.3
# A lower bound on the target's scale, for a degenerate threshold.
_MIN_DISTANCE_SCALE = 0.05
# Scales the target so that typical errors reach the linear part of the robust loss.
_TARGET_GAIN = 2.0
# Sample weight: `_BASE_WEIGHT` plus a Gaussian of this width in log(distance / threshold).
_BASE_WEIGHT, _BOUNDARY_WIDTH = 0.15, 0.4


@dataclass(frozen=True)
class DistilledDomain:
    """distance = scale * exp(clip(max over `components` on the whitened features, log_bounds)).

    Attributes:
        model: The model whose domain is approximated.
        components: The student networks.
        scale: The distance at which a student's output is 0.
        log_bounds: The minimum and the maximum of log(distance / scale).
    """

    model: StrengthModel
    components: tuple[EnsembleComponent, ...]
    scale: float
    log_bounds: tuple[float, float]

    @property
    def warning_distance(self) -> float:
        """The estimated distance above which an export warns."""
        return _WARNING_FRACTION * self.model.domain.distance_threshold

    def estimate_distance(self, values: Floats) -> Floats:
        """Approximate `Domain.compute_neighbour_distance`.

        Args:
            values: [rows, inputs], in the schema's order and units.

        Returns:
            [rows].
        """
        points = torch.from_numpy(self.model.encoder(values)) @ self.model.domain.whitening
        estimates = torch.stack([predict_weighted_sum([c], points) for c in self.components])
        return self.scale * estimates.amax(0).clamp(*self.log_bounds).exp().numpy()

    def find_inside_rows(self, values: Floats) -> Mask:
        """Find the rows for which an export gives no warning about the domain.

        Args:
            values: [rows, inputs], in the schema's order and units.

        Returns:
            [rows], true within the training ranges and `warning_distance`.
        """
        is_in_range = self.model.domain.compute_range_excess(torch.from_numpy(values)).numpy() == 0
        return np.asarray(is_in_range & (self.estimate_distance(values) <= self.warning_distance))


def distill_domain(
    model: StrengthModel, update_derived: Callable[[Floats], Floats]
) -> DistilledDomain:
    """Fit student networks to the distance from a model's training compositions.

    Args:
        model: A fitted model.
        update_derived: Takes mixes [rows, inputs], and returns them with the inputs that are
            functions of the contents, such as water/binder, recomputed.

    Returns:
        The approximation.
    """
    size_factor, random = get_size_factor(model), np.random.default_rng(1)
    chunk_size = round(_SAMPLE_COUNT * size_factor / _CHUNK_COUNT)
    scale = max(model.domain.distance_threshold, _MIN_DISTANCE_SCALE)
    settings = replace(_STUDENT_SETTINGS, steps=round(_STUDENT_SETTINGS.steps * size_factor))
    with use_single_threaded_torch():
        chunks = []
        for index in range(_CHUNK_COUNT):
            values = sample_boundary_mixes(model, chunk_size, random)
            # An export recomputes derived inputs, but a table stores them rounded.
            chunks.append(_encode_chunk(model, update_derived(values) if index % 4 else values))
        points, distances = map(torch.cat, zip(*chunks, strict=True))
        targets = (distances / scale).clamp(min=_MIN_DISTANCE_FRACTION).log()
        weights = _BASE_WEIGHT + (-((targets / _BOUNDARY_WIDTH) ** 2) / 2).exp()

        def fit_student(seed: int, check_cancelled: CancelCheck) -> EnsembleComponent:
            student = fit_fourier_networks(
                points,
                _TARGET_GAIN * targets.float()[None],
                weights.float()[None],
                settings,
                None,
                seed,
                lambda _: check_cancelled(),
            )
            return EnsembleComponent(
                1 / _TARGET_GAIN, move_predictor(student, "cpu", torch.float64)
            )

        components = run_tasks(fit_student, range(_STUDENT_COUNT), points.device)
    log_bounds = math.log(_MIN_DISTANCE_FRACTION), float(targets.max())
    return DistilledDomain(model, tuple(components), scale, log_bounds)


def _encode_chunk(model: StrengthModel, values: Floats) -> tuple[Tensor, Tensor]:
    """Return the whitened features of `values` in float32, and their distances."""
    features, domain = torch.from_numpy(model.encoder(values)), model.domain
    return (features @ domain.whitening).float(), domain.compute_neighbour_distance(features)
