"""Reptile search from a circle-map start (Li et al. 2023).

The map z <- (z + frequency - nonlinearity / (2 pi) * sin(2 pi z)) mod 1 takes N x D steps in
sequence. With the default constants it is a rotation under a smooth change of variable,
z_n = h(t + n * rotation), so all steps are computed at once. Otherwise it is iterated.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers.hyperparameters import define_hyperparameter
from concrete_torch.optimizers.rsa import ReptileSearch

_HARMONIC_COUNT = 40
_SAMPLE_STEPS = 3000
_NEWTON_STEPS = 6
_MAX_CONJUGACY_ERROR = 1e-8


class CircleMapReptileSearch(ReptileSearch):
    @dataclass(frozen=True)
    class Params(ReptileSearch.Params):
        frequency: float = define_hyperparameter(0.2)
        nonlinearity: float = define_hyperparameter(0.5, 0)

    params: Params

    def start(self, random: RandomSource) -> Tensor:
        runs, population, dimensions = self.shape
        constants = self.params.frequency, self.params.nonlinearity
        orbit = compute_circle_map_orbit(random.uniform(runs), population, dimensions, *constants)
        return torch.addcmul(self.space.lower, orbit.to(self.width.dtype), self.width)


def compute_circle_map_orbit(
    origin: Tensor, row_count: int, column_count: int, frequency: float, nonlinearity: float
) -> Tensor:
    """z_1, z_2, ... after each z_0 in `origin` [runs], filling [runs, rows, columns] by rows."""
    conjugacy = _fit_rotation(frequency, nonlinearity)
    if conjugacy is None:
        step_count = row_count * column_count
        orbits = [_iterate_map(z, step_count, frequency, nonlinearity)[1:] for z in origin.tolist()]
        unwrapped = torch.tensor(orbits, dtype=torch.float64, device=origin.device)
        return unwrapped.view(-1, row_count, column_count) % 1
    rotation, mean, coefficients = conjugacy
    coefficients = coefficients.to(origin.device)
    slopes = (
        coefficients
        * 2j
        * math.pi
        * torch.arange(1, _HARMONIC_COUNT + 1, device=origin.device).double()
    )
    target = origin.double() - mean
    phase = target
    for _ in range(_NEWTON_STEPS):
        harmonics = _compute_harmonics(phase)
        phase = phase - (phase + (harmonics @ coefficients).real - target) / (
            1 + (harmonics @ slopes).real
        )

    steps = torch.arange(max(row_count, column_count), dtype=torch.float64, device=origin.device)
    row_phase = (phase[:, None] + steps[:row_count] * column_count * rotation) % 1
    column_phase = (steps[:column_count] + 1) * rotation % 1
    periodic_term = (
        (_compute_harmonics(row_phase) * coefficients) @ _compute_harmonics(column_phase).T
    ).real
    return (row_phase[..., None] + column_phase + mean + periodic_term) % 1


def _compute_harmonics(phase: Tensor) -> Tensor:
    orders = torch.arange(1, _HARMONIC_COUNT + 1, dtype=phase.dtype, device=phase.device)
    angle = 2 * math.pi * phase[..., None] * orders
    return torch.complex(angle.cos(), angle.sin())


def _iterate_map(z: float, step_count: int, frequency: float, nonlinearity: float) -> list[float]:
    """z_0 ... z_step_count, without the reduction mod 1."""
    orbit = [z]
    for _ in range(step_count):
        orbit.append(z := z + frequency - nonlinearity / math.tau * math.sin(math.tau * z))
    return orbit


@cache
def _fit_rotation(frequency: float, nonlinearity: float) -> tuple[float, float, Tensor] | None:
    """The rotation, and the mean and Fourier coefficients of h(t) - t, or None if there is no h.

    They are averages over one sample orbit, whose smooth window makes them converge to rounding.
    """
    unwrapped = _iterate_map(0.0, _SAMPLE_STEPS, frequency, nonlinearity)
    orbit = torch.tensor(unwrapped, dtype=torch.float64)
    steps = torch.arange(_SAMPLE_STEPS, dtype=torch.float64)
    fraction = (steps + 0.5) / _SAMPLE_STEPS
    window = torch.softmax(-1 / (fraction * (1 - fraction)), 0)
    rotation = float(window @ orbit.diff())
    offsets, harmonics = orbit[:-1] - steps * rotation, _compute_harmonics(steps * rotation % 1)
    mean = float((window * offsets).sum())
    coefficients = 2 * (window * offsets + 0j) @ harmonics.conj()
    # h must carry the rotation to the map at every phase, not only along the sample orbit.
    phases = torch.stack((fraction, fraction + rotation))
    z, successor = phases + mean + (_compute_harmonics(phases) @ coefficients).real
    error = (z + frequency - nonlinearity / math.tau * (math.tau * z).sin() - successor).abs().max()
    return (rotation, mean, coefficients) if error < _MAX_CONJUGACY_ERROR else None
