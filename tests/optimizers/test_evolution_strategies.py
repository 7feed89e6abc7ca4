"""SNES against a transcription of its paper, and CMA-ES against the `cmaes` package."""

import math

import cmaes
import numpy as np
import pytest
import torch

from concrete_torch import minimize
from concrete_torch.optimizers.cmaes import _unpack_distribution

D, POPULATION = 9, 14
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(D, D)))[0]
UNIT_CUBE = np.zeros(D), np.ones(D)


def compute_ellipsoid(x):
    """Rotated, with a condition number of 10^4."""
    return (((np.asarray(x) - 0.4) @ ROTATION * np.logspace(0, 2, D)) ** 2).sum(-1)


def record_states(optimizer, iterations, runs, **params):
    states = []
    budget = POPULATION, iterations, runs
    minimize(
        compute_ellipsoid,
        *UNIT_CUBE,
        optimizer,
        *budget,
        optimizer_params=params,
        callback=states.append,
    )
    return states


def test_snes_follows_the_papers_update(vector_bits):
    states = record_states("snes", 8, runs=2)
    weights = np.maximum(0, math.log(POPULATION / 2 + 1) - np.log(np.arange(1, POPULATION + 1)))
    utilities = weights / weights.sum() - 1 / POPULATION
    std_rate = (3 + math.log(D)) / (5 * math.sqrt(D))
    for run in range(2):
        mean, std = np.full(D, 0.5), np.full(D, 0.1)
        for state in states:
            samples = sorted(state.positions[run].numpy(), key=compute_ellipsoid)
            z = (np.array(samples) - mean) / std
            mean, std = (
                mean + std * (utilities @ z),
                std * np.exp(std_rate / 2 * utilities @ (z**2 - 1)),
            )
            np.testing.assert_allclose(state.memory[:, run, 0], [mean, std], rtol=1e-9)


@pytest.mark.parametrize("optimizer", ["snes", "cmaes"])
def test_samples_follow_the_initial_distribution(optimizer):
    result = minimize(lambda x: x.sum(-1), [0, 10], [1, 30], optimizer, 4001, 1)
    samples = result.state.positions[0]
    np.testing.assert_allclose(samples.mean(0), [0.5, 20], rtol=0.01)
    np.testing.assert_allclose(samples.std(0), [0.1, 2], rtol=0.05)


def test_cmaes_updates_its_mean_and_covariance_as_the_reference_does():
    """The whitening differs by a rotation, so the step sizes are equal only at first."""
    reference = cmaes.CMA(np.full(D, 0.5), 0.1, population_size=POPULATION)
    for state in record_states("cmaes", 8, runs=2):
        reference.tell([(x, compute_ellipsoid(x)) for x in state.positions[1].numpy()])
        distribution = _unpack_distribution(state.memory)
        sigma = distribution.sigma[1, 0, 0].item()
        assert sigma == pytest.approx(reference._sigma, rel=0.03 if state.generation else 1e-9)
        np.testing.assert_allclose(distribution.mean[1, 0], reference.mean, atol=1e-9)
        np.testing.assert_allclose(distribution.covariance[1], reference._C, atol=1e-7)
        reference._sigma = sigma


def test_cmaes_needs_as_many_generations_as_the_reference():
    def count_reference_generations(seed):
        reference = cmaes.CMA(np.full(D, 0.5), 0.1, population_size=POPULATION, seed=seed)
        while True:
            points = [reference.ask() for _ in range(POPULATION)]
            values = compute_ellipsoid(points)
            reference.tell(list(zip(points, values, strict=True)))
            if values.min() < 1e-10:
                return reference.generation

    best = torch.cat([state.best_fitness for state in record_states("cmaes", 400, runs=9)], 1)
    expected = np.median([count_reference_generations(seed) for seed in range(5)])
    assert (best >= 1e-10).sum(1).median() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("optimizer", ["snes", "cmaes"])
def test_a_long_search_stays_finite_on_a_bound_and_in_a_box_of_no_width(optimizer, dtype):
    def compute_distance(x):
        return (x - torch.tensor([0.3, 5, 2, -0.2])).square().sum(-1)

    box = [-1, -1, 2, -1], [1, 1, 2, 1]
    result = minimize(compute_distance, *box, optimizer, 12, 1500, 3, dtype=dtype)
    assert result.state.memory.isfinite().all()
    np.testing.assert_allclose(result.x, [[0.3, 1, 2, -0.2]] * 3, atol=5e-3)


def test_snes_rejects_the_state_of_another_algorithm():
    state = minimize(compute_ellipsoid, *UNIT_CUBE, "pso", iterations=2).state
    with pytest.raises(ValueError, match=r"distribution must be \[2, 1, 1, 9\]"):
        minimize(compute_ellipsoid, *UNIT_CUBE, "snes", state=state)
