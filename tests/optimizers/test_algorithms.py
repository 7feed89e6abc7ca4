"""Each batched update against a scalar loop over agents and coordinates, on the same draws."""

import math

import numpy as np
import pytest
import torch

from concrete_torch import minimize
from concrete_torch.kernels.randomness import RandomSource
from concrete_torch.optimizers import ALGORITHMS, Swarm, resolve_params
from concrete_torch.optimizers.base import SearchSpace
from concrete_torch.optimizers.cmrsa import compute_circle_map_orbit
from concrete_torch.optimizers.goa import compute_social_force
from concrete_torch.optimizers.rsa import INVENTORS_CODE_PARAMS

LOWER, UPPER = np.array([-1.0, -3.0, 0.5]), np.array([2.0, 3.0, 4.0])
WIDTH, RUNS, T, EPS = UPPER - LOWER, 2, 12, 2.0**-52


class RecordingSource(RandomSource):
    def __init__(self):
        super().__init__(5, torch.device("cpu"), torch.float64)
        self.uniforms, self.normals = [], []

    def uniform(self, *shape):
        values = super().uniform(*shape)
        self.uniforms.append(values.numpy().copy())
        return values

    def normal(self, *shape):
        values = super().normal(*shape)
        self.normals.append(values.numpy().copy())
        return values


def run_generation(name, population, generation, shift=0.0, **options):
    params = resolve_params(name, options)
    space = SearchSpace(
        torch.tensor(LOWER), torch.tensor(UPPER), RUNS, population, T, params=params
    )
    algorithm = ALGORITHMS[name](space)
    generator = np.random.default_rng(1)
    X, best = (LOWER + WIDTH * generator.random((RUNS, count, 3)) for count in (population, 1))
    fitness = generator.random((RUNS, population)) + shift
    swarm = Swarm(generation - 1, *map(torch.tensor, (X, fitness, best)), torch.zeros(RUNS, 1))
    random = RecordingSource()
    draws = tuple(block[0] for block in algorithm.draw(random, range(generation, generation + 1)))
    return algorithm, swarm, draws, random, algorithm.propose(swarm, draws).numpy().copy()


@pytest.mark.parametrize("population", [2, 7, 129, 301])
def test_ssa_matches_the_scalar_loop(population):
    _, swarm, _, random, proposals = run_generation("ssa", population, generation=2)
    step_scale = 2 * math.exp(-((4 * 3 / T) ** 2))
    for run in range(RUNS):
        x, best = swarm.positions[run].numpy().copy(), swarm.best_position[run, 0].numpy()
        for i in range(population):
            for j in range(3):
                if i < population // 2:
                    signed = 2 * random.uniforms[0][0, run, i, j] - 1
                    x[i, j] = best[j] + np.sign(signed) * step_scale * (
                        WIDTH[j] * abs(signed) + LOWER[j]
                    )
                else:
                    x[i, j] = (x[i, j] + x[i - 1, j]) / 2
        np.testing.assert_allclose(proposals[run], x, atol=1e-13)


def test_goa_matches_the_scalar_loop():
    _, swarm, _, _, proposals = run_generation("goa", 7, generation=3)
    comfort = 1 - 4 * (1 - 1e-5) / T
    for run in range(RUNS):
        x = swarm.positions[run].numpy()
        for i in range(7):
            force = np.zeros(3)
            for k in range(7):
                distance = np.linalg.norm(x[k] - x[i])
                r = 2 + distance % 2
                force += (
                    (0.5 * math.exp(-r / 1.5) - math.exp(-r)) * (x[k] - x[i]) / (distance + EPS)
                )
            expected = swarm.best_position[run, 0].numpy() + comfort**2 * WIDTH / 2 * force
            np.testing.assert_allclose(proposals[run, i], expected, atol=1e-12)


def test_social_force_matches_reference_values():
    distances = torch.tensor([2, 3 * math.log(2), 3, 3 * math.log(3)], dtype=torch.float64)
    np.testing.assert_allclose(
        compute_social_force(distances, 0.5, -1 / 1.5),
        [-0.00353671, 0, 0.01788057, 1 / 54],
        atol=1e-8,
    )


@pytest.mark.parametrize("inventors_code", [False, True])
@pytest.mark.parametrize("t", [1, 3, 4, 6, 7, 9, 10, 12])
def test_rsa_matches_the_scalar_loop(t, inventors_code):
    overrides = INVENTORS_CODE_PARAMS if inventors_code else {}
    algorithm, swarm, draws, random, proposals = run_generation("rsa", 5, t, **overrides)
    beta = 0.005 if inventors_code else 0.1
    for run, i, j in np.ndindex(RUNS, 5, 3):
        x, b = swarm.positions[run].numpy(), swarm.best_position[run, 0, j].item()
        sense = 2 * (int(3 * random.uniforms[0][0, run, 0, 0]) - 1) * (1 - t / T)
        u, partner = math.modf(5 * random.uniforms[1][0, run, i, j])
        other = x[int(partner), j]
        p = 0.1 + (x[i, j] - x[i].mean()) / (b * WIDTH[j] + EPS)
        reduction = b - other / (b + EPS) if inventors_code else (b - other) / (b + EPS)
        if t <= T / 4:
            expected = b - b * p * beta - reduction * u
        elif t <= T / 2:
            expected = b * other * sense * u
        elif t <= 3 * T / 4:
            expected = b * p * u
        else:
            expected = b - b * p * EPS - reduction * u
        assert proposals[run, i, j] == pytest.approx(expected, abs=1e-12)

    fitness = swarm.fitness + torch.tensor([-1.0, 0, 1, -1, 0])
    survivors, _ = algorithm.select(swarm, torch.tensor(proposals), fitness, draws)
    np.testing.assert_array_equal(survivors[:, [0, 3]], proposals[:, [0, 3]])
    np.testing.assert_array_equal(survivors[:, [1, 2, 4]], swarm.positions[:, [1, 2, 4]])


def test_soa_matches_the_scalar_loop():
    _, swarm, _, random, proposals = run_generation("soa", 5, generation=4)
    control = 2 * (1 - 3 / T)
    for run, i, j in np.ndindex(RUNS, 5, 3):
        x, b = swarm.positions[run, i, j].item(), swarm.best_position[run, 0, j].item()
        first, second = (draw[0, run, i, j] for draw in random.uniforms)
        angle = 1 + (control - 1) * second
        distance = control * x + control * (2 * first - 1) * (b - x)
        assert proposals[run, i, j] == pytest.approx(
            b + distance * math.exp(angle) * math.cos(math.tau * angle)
        )


def record_search(name, population, monkeypatch):
    """Every point that a search scores, as [generations, runs, population, D], and its draws."""
    random, evaluated = RecordingSource(), []
    monkeypatch.setattr("concrete_torch.optimizers.loop._create_random_source", lambda *_: random)

    def record_and_evaluate(x):
        evaluated.append(x.numpy().copy())
        return torch.tensor(compute_multimodal(evaluated[-1]))

    minimize(record_and_evaluate, LOWER, UPPER, name, population, T, RUNS)
    return np.array(evaluated), random.uniforms[1:]


def compute_multimodal(x):
    return ((x - 1.8) ** 2 + np.sin(5 * x)).sum(-1)


def test_pso_matches_the_scalar_loop(monkeypatch):
    evaluated, (uniform_draws,) = record_search("pso", 6, monkeypatch)
    assert (evaluated == UPPER).any()
    for run in range(RUNS):
        x, personal_best, velocity = (
            evaluated[0, run].copy(),
            evaluated[0, run].copy(),
            np.zeros((6, 3)),
        )
        for t in range(1, T):
            best = min(personal_best, key=compute_multimodal).copy()
            for i, j in np.ndindex(6, 3):
                r1, r2 = uniform_draws[t - 1, :, run, i, j]
                v = 0.7298 * velocity[i, j]
                v += 1.49618 * (r1 * (personal_best[i, j] - x[i, j]) + r2 * (best[j] - x[i, j]))
                proposals = min(max(x[i, j] + v, LOWER[j]), UPPER[j])
                x[i, j], velocity[i, j] = proposals, proposals - x[i, j]
            for i in range(6):
                if compute_multimodal(x[i]) < compute_multimodal(personal_best[i]):
                    personal_best[i] = x[i]
            np.testing.assert_allclose(evaluated[t, run], x, atol=1e-10)


def test_gwo_matches_the_scalar_loop(monkeypatch):
    evaluated, (first, second) = record_search("gwo", 5, monkeypatch)
    for run, t in np.ndindex(RUNS, T - 1):
        leaders = sorted(evaluated[: t + 1, run].reshape(-1, 3), key=compute_multimodal)[:3]
        a = 2 - 2 * t / T
        for i, j in np.ndindex(5, 3):
            total = 0
            for k, leader in enumerate(leaders):
                A, C = 2 * a * first[t, run, k, i, j] - a, 2 * second[t, run, k, i, j]
                total += leader[j] - A * abs(C * leader[j] - evaluated[t, run, i, j])
            assert evaluated[t + 1, run, i, j] == pytest.approx(
                np.clip(total / 3, LOWER[j], UPPER[j])
            )


@pytest.mark.parametrize("n", [4, 9])
def test_de_matches_the_scalar_loop(n, monkeypatch):
    evaluated, (crossover_draws, forced_gene_draws, *partner_draws) = record_search(
        "de", n, monkeypatch
    )
    for run in range(RUNS):
        x = evaluated[0, run].copy()
        for t in range(T - 1):
            trials = x.copy()
            for i in range(n):
                others = [k for k in range(n) if k != i]
                a, b, c = (
                    x[others.pop(int(partner_draw[t, run, i] * len(others)))]
                    for partner_draw in partner_draws
                )
                for j in range(3):
                    if crossover_draws[t, run, i, j] < 0.9 or j == int(
                        3 * forced_gene_draws[t, run, i, 0]
                    ):
                        trials[i, j] = np.clip(a[j] + 0.5 * (b[j] - c[j]), LOWER[j], UPPER[j])
            np.testing.assert_allclose(evaluated[t + 1, run], trials, atol=1e-10)
            x = np.array(
                [min(pair, key=compute_multimodal) for pair in zip(x, trials, strict=True)]
            )


def test_random_search_ignores_the_swarm():
    _, _, _, random, proposals = run_generation("random", 5, generation=4)
    np.testing.assert_allclose(proposals, LOWER + WIDTH * random.uniforms[0][0])


@pytest.mark.parametrize("shift", [0.0, -0.5])
@pytest.mark.parametrize("n", [6, 7])
def test_ga_matches_the_scalar_loop(n, shift):
    algorithm, swarm, draws, random, proposals = run_generation("ga", n, generation=1, shift=shift)
    parent_draws, crossover_draws, blend_draws, survival_draws, gap_draws = (
        draw[0] for draw in random.uniforms
    )
    child_fitness = torch.tensor(np.random.default_rng(2).random((RUNS, n)) + shift)
    survivors, survivor_fitness = algorithm.select(
        swarm, torch.tensor(proposals), child_fitness, draws
    )

    def compute_weights(f):
        return 1 / (f + 1e-12) if f.min() >= 0 else f.max() - f + 1e-12

    pairs = (n + 1) // 2
    for run in range(RUNS):
        x, cumulative = (
            swarm.positions[run].numpy(),
            compute_weights(swarm.fitness[run].numpy()).cumsum(),
        )
        parents = [
            x[next(k for k in range(n) if cumulative[k] >= parent_draw * cumulative[-1])]
            for parent_draw in parent_draws[run]
        ]
        children = np.empty((2 * pairs, 3))
        for pair, j in np.ndindex(pairs, 3):
            a, b = parents[pair][j], parents[pairs + pair][j]
            fraction = (
                1.25 - 1.5 * blend_draws[run, pair, j] if crossover_draws[run, pair, 0] < 0.9 else 1
            )
            children[pair, j] = fraction * a + (1 - fraction) * b
            children[pairs + pair, j] = fraction * b + (1 - fraction) * a
        gene_index = -1
        for u, noise in zip(gap_draws[run], random.normals[0][0, run], strict=True):
            gene_index += 1 + math.floor(math.log1p(-u) / math.log(1 - 1 / 3))
            if gene_index < 3 * n:
                children[gene_index // 3, gene_index % 3] += 0.1 * WIDTH[gene_index % 3] * noise
        np.testing.assert_allclose(proposals[run], children[:n], atol=1e-12)

        union = np.vstack((x, proposals[run]))
        fitness = np.append(swarm.fitness[run], child_fitness[run])
        sort_keys = -np.log1p(-survival_draws[run]) / compute_weights(fitness)
        sort_keys[fitness.argmin()] = -1
        survivor_indices = sorted(np.argsort(sort_keys)[:n], key=lambda k: fitness[k])
        np.testing.assert_array_equal(
            survivors[run][survivor_fitness[run].argsort()], union[survivor_indices]
        )


@pytest.mark.parametrize(("rate", "expected"), [(None, 0.2), (0.03, 0.03), (0.9, 0.9), (1, 1)])
def test_each_gene_mutates_at_the_mutation_rate(rate, expected):
    params = resolve_params("ga", {"mutation_rate": rate})
    space = SearchSpace(torch.zeros(5), torch.ones(5), 1, 8, 4000, params=params)
    draws = ALGORITHMS["ga"](space).draw(
        RandomSource(0, torch.device("cpu"), torch.float32), range(4000)
    )
    noise = torch.zeros(4000, 40).scatter_add_(1, draws[2][:, 0], draws[3][:, 0])
    np.testing.assert_allclose(noise.count_nonzero(0) / 4000, np.full(40, expected), atol=0.025)
    assert noise[noise != 0].std() == pytest.approx(0.1, rel=0.03)


def test_a_ga_without_crossover_or_mutation_only_copies_parents():
    _, swarm, _, _, proposals = run_generation("ga", 6, 1, crossover_rate=0, mutation_rate=0)
    for parents, offspring in zip(swarm.positions.tolist(), proposals.tolist(), strict=True):
        assert all(child in parents for child in offspring)


def test_ga_always_selects_the_elite():
    algorithm, swarm, draws, _, proposals = run_generation("ga", 6, 1, elite_count=5)
    fitness = swarm.fitness.flip(0)
    _, survivor_fitness = algorithm.select(swarm, torch.tensor(proposals), fitness, draws)
    expected = torch.cat((swarm.fitness, fitness), 1).sort(1).values[:, :5]
    assert torch.equal(survivor_fitness.sort(1).values[:, :5], expected)


def test_circle_map_matches_reference_values():
    orbit = compute_circle_map_orbit(torch.tensor([0.7], dtype=torch.float64), 1, 4, 0.2, 0.5)
    np.testing.assert_allclose(
        orbit[0, 0], [0.97568267, 0.18779408, 0.31421794, 0.44103094], atol=1e-8
    )


# The default, a pure rotation, two mode-locked maps, and one that is not invertible.
@pytest.mark.parametrize(("a", "b"), [(0.2, 0.5), (0.31, 0), (0.05, 0.5), (0.5, 0.9), (0.1, 1.2)])
def test_circle_map_start_follows_the_recurrence(a, b):
    origins = [0.7, 0.1, 0.3]
    orbits = compute_circle_map_orbit(torch.tensor(origins, dtype=torch.float64), 70, 47, a, b)
    for z, orbit in zip(origins, orbits.flatten(1).numpy(), strict=True):
        expected = [z := (z + a - b / math.tau * math.sin(math.tau * z)) % 1 for _ in orbit]
        np.testing.assert_allclose((orbit - expected + 0.5) % 1, 0.5, atol=1e-8)
