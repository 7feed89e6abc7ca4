"""The searches for a round of trials: among a list of mixes, or in the admissible region."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from concrete_torch.arrays import Floats, Integers
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.limits import Limit
from concrete_torch.mix_design.constraints.properties import PropertyLimit
from concrete_torch.mix_design.search.space import SpaceConstraint
from concrete_torch.mix_design.search.trust_regions import (
    TrustRegions,
    run_round,
    select_best_regions,
)
from concrete_torch.mix_design.trials.acquisition import ExpectedSaving
from concrete_torch.mix_design.trials.forecast import TrialForecaster
from concrete_torch.mix_design.trials.problem import TrialProblem
from concrete_torch.mix_design.trials.settings import TrialSettings
from concrete_torch.runtime.seeds import derive_seed

# A new trial differs from every other mix by this fraction of some paste material's range.
MIN_SEPARATION = 0.05
_SAMPLE_SIZE = 2048
# The best of a longer list are kept, by their individual expected saving.
_MAX_POOL_SIZE = 600
_CHUNK_SIZE = 4096
# The number of runs in each round of a search.
_FEASIBILITY_RUNS = (24, 24, 24, 16, 16, 16, 16, 16)
_FIRST_TRIAL_RUNS, _NEXT_TRIAL_RUNS, _BATCH_RUNS = (16, 12, 8, 4), (6, 4), (2, 2)
# Half the side of a run's first box, as a fraction of each material's range.
_TRIAL_RADIUS, _BATCH_RADIUS = 0.1, 0.01
# The fitness of an inadmissible batch, before its violation is added.
_REJECTED_FITNESS = 1000.0
# Bounds the space-filling criterion for two mixes that have the same content of a material.
_PROJECTION_OFFSET = 0.01
_EXCHANGE_PASSES = 3
# In kg/m³. It converts a lack of water to the scale of the other violations.
_WATER_SCALE = 100.0


def select_by_saving(
    forecaster: TrialForecaster, acquisition: ExpectedSaving, mixes: Floats, count: int
) -> Integers:
    """Add the best of `mixes` to the batch, `count` times. Each step scores every batch at once."""
    values = [
        acquisition.evaluate(forecaster.create_trials(chunk[:, None]))
        for chunk in np.split(mixes, range(_CHUNK_SIZE, len(mixes), _CHUNK_SIZE))
    ]
    indices = torch.cat(values).argsort(descending=True, stable=True)[:_MAX_POOL_SIZE].numpy()
    pool = forecaster.create_trials(mixes[indices, None])
    selected: list[int] = []
    for _ in range(min(count, len(indices))):
        scores = acquisition.evaluate(pool)
        scores[selected] = -np.inf
        selected.append(int(scores.argmax()))
        acquisition = acquisition.commit(forecaster.create_trials(mixes[indices[selected[-1:]]]))
    return indices[selected]


def select_space_filling(problem: TrialProblem, mixes: Floats, count: int) -> Integers:
    """Select `count` of `mixes` by exchanges that minimise the maximum projection criterion.

    The criterion (Joseph, Gul and Ba 2015) is the sum over pairs of 1 / prod_k (x_ik - x_jk)². It
    spreads the trials over every subset of the materials, and away from the pending mixes.
    """
    points = problem.scale_contents(mixes)

    def compute_repulsion(point: Floats) -> Floats:
        terms = np.log((points - point) ** 2 + _PROJECTION_OFFSET)
        return np.asarray(np.exp(-terms.sum(1)))

    pending = problem.scale_contents(problem.pending_mixes)
    background = sum(map(compute_repulsion, pending), np.zeros(len(points)))
    count = min(count, len(mixes))
    selected, repulsions = np.full(count, -1), np.zeros((count, len(points)))
    for position in list(range(count)) * _EXCHANGE_PASSES:
        is_other = np.arange(count) != position
        totals = background + repulsions[is_other].sum(0)
        totals[selected[is_other & (selected >= 0)]] = np.inf
        selected[position] = totals.argmin()
        repulsions[position] = compute_repulsion(points[selected[position]])
    return selected


def sample_admissible_mixes(problem: TrialProblem, settings: TrialSettings) -> Floats:
    """Return distinct admissible mixes: around the tested mixes, or throughout the ranges.

    Raises:
        InputError: If a search finds none.
    """
    space = problem.region.space
    points = qmc.Sobol(len(space.free_indices), rng=settings.seed).random(_SAMPLE_SIZE)
    if problem.model is not None:
        anchors = np.random.default_rng(settings.seed).choice(problem.anchor_mixes, len(points))
        anchors[:, space.free_indices] += (
            (2 * points - 1) * problem.step * problem.widths[space.free_indices]
        )
        points = space.encode(anchors)
    samples = [space.decode(points)]
    violations = _compute_violation(problem, samples[0])
    if (violations == 0).mean() < 1 / 8:

        def record_violation(batches: Floats) -> Floats:
            samples.append(batches[:, 0])
            return _compute_violation(problem, batches[:, 0])

        starts = samples[0][:, None]
        _minimize_batches(
            problem,
            record_violation,
            starts,
            violations,
            _FEASIBILITY_RUNS,
            _TRIAL_RADIUS,
            settings,
        )
    mixes = np.vstack(samples)
    mixes = mixes[np.sort(np.unique(mixes, axis=0, return_index=True)[1])]
    violations = _compute_violation(problem, mixes)
    if violations.min() > 0:
        raise InputError(_explain_violation(problem, mixes[violations.argmin()]))
    return mixes[violations == 0][:_SAMPLE_SIZE]


def search_trials(
    forecaster: TrialForecaster, acquisition: ExpectedSaving, pool: Floats, settings: TrialSettings
) -> Floats:
    """Maximise the expected saving: trial by trial from `pool`, and then of the whole batch.

    Returns:
        [trials, inputs]. They are fewer than `settings.count` if the region holds no more.
    """
    problem = forecaster.problem
    existing = np.vstack((problem.tested_mixes, problem.pending_mixes))

    def compute_fitness(batches: Floats, function: ExpectedSaving, others: Floats) -> Floats:
        mixes = batches.reshape(-1, batches.shape[2])
        violations = _compute_violation(problem, mixes).reshape(batches.shape[:2]).sum(1)
        violations += _compute_crowding(problem, batches, others)
        fitness = _REJECTED_FITNESS + violations
        if (mask := violations == 0).any():
            savings = function.evaluate(forecaster.create_trials(batches[mask]))
            fitness[mask] = -savings.clamp(min=1e-100).log().numpy()
        return fitness

    trials, conditional, starts = pool[:0], acquisition, pool[:, None]
    for index in range(settings.count):
        evaluate = partial(
            compute_fitness, function=conditional, others=np.vstack((existing, trials))
        )
        fitness = evaluate(starts)
        run_counts = _NEXT_TRIAL_RUNS if index else _FIRST_TRIAL_RUNS
        optima, optimum_fitness = _minimize_batches(
            problem, evaluate, starts, fitness, run_counts, _TRIAL_RADIUS, settings
        )
        if optimum_fitness[0] >= _REJECTED_FITNESS:
            break
        trials = np.vstack((trials, optima[0]))
        conditional = conditional.commit(forecaster.create_trials(optima[0]))
        starts = np.concatenate((optima, starts[fitness.argsort()[:_MAX_POOL_SIZE]]))
    if not len(trials):
        raise InputError(
            "Every admissible mix is almost the same as a tested or a pending one. Relax limits or "
            "fixed, or increase step."
        )
    evaluate = partial(compute_fitness, function=acquisition, others=existing)
    batches, fitness = _minimize_batches(
        problem,
        evaluate,
        trials[None],
        evaluate(trials[None]),
        _BATCH_RUNS,
        _BATCH_RADIUS,
        settings,
    )
    return batches[0]


def _minimize_batches(
    problem: TrialProblem,
    compute_fitness: Callable[[Floats], Floats],
    starts: Floats,
    start_fitness: Floats,
    run_counts: Sequence[int],
    radius: float,
    settings: TrialSettings,
) -> tuple[Floats, Floats]:
    """Search from the best of `starts` [batches, trials, inputs]. Each individual is a batch.

    Returns:
        Every batch that was the best of its generation or a start, and its fitness, best first.
    """
    space, trial_count = problem.region.space, starts.shape[1]
    indices = start_fitness.argsort(kind="stable")[np.arange(run_counts[0]) % len(starts)]
    best_batches, best_fitness = [starts[indices]], [start_fitness[indices]]

    def encode_batches(batches: Floats) -> Floats:
        return space.encode(batches.reshape(-1, batches.shape[2])).reshape(len(batches), -1)

    def evaluate_points(points: Floats) -> tuple[Floats, Floats]:
        mixes = space.decode(points.reshape(len(points) * trial_count, -1))
        batches = mixes.reshape(len(points), trial_count, -1)
        fitness = compute_fitness(batches)
        best_batches.append(batches[[fitness.argmin()]])
        best_fitness.append(fitness[[fitness.argmin()]])
        return encode_batches(batches), fitness

    centres = encode_batches(starts[indices])[None]
    axes = np.tile(radius * np.eye(centres.shape[2]), (*centres.shape[:2], 1, 1))
    regions = TrustRegions(centres, axes, start_fitness[indices][None])
    for round_index, run_count in enumerate(run_counts):
        seed = derive_seed(settings.seed, "trials", round_index)
        regions = select_best_regions(regions, run_count)
        regions = run_round(evaluate_points, regions, settings.optimizer, seed)
    order = np.concatenate(best_fitness).argsort(kind="stable")
    return np.concatenate(best_batches)[order], np.concatenate(best_fitness)[order]


def _compute_violation(problem: TrialProblem, mixes: Floats) -> Floats:
    """Return [mixes], which is 0 for a mix of 1 m³ that satisfies the limits and the step."""
    constraint = SpaceConstraint(problem.region.space)
    violations = np.maximum(constraint.compute_violation(problem.create_contents(mixes)), 0)
    if np.isfinite(problem.step):
        violations += np.maximum(problem.find_nearest_anchors(mixes)[0] - problem.step, 0)
        demands = problem.compute_water_demand(mixes)
        violations += np.maximum(problem.min_water_demand - demands, 0) / _WATER_SCALE
    return np.asarray(violations + problem.compute_limit_violation(mixes))


def _compute_crowding(problem: TrialProblem, batches: Floats, others: Floats) -> Floats:
    """Return [batches], how far their trials are within `MIN_SEPARATION` of any other mix."""
    space = problem.region.space
    indices = [k for k in space.free_indices if problem.widths[k]]
    indices = [k for k in indices if k not in space.free_aggregate_indices] or indices
    points, references = (m[..., indices] / problem.widths[indices] for m in (batches, others))
    distances = cdist(points.reshape(-1, len(indices)), references, "chebyshev").min(1)
    mutual = np.abs(points[:, :, None] - points[:, None]).max(3) + np.eye(batches.shape[1])
    distances = np.minimum(distances.reshape(batches.shape[:2]), mutual.min(2))
    return np.asarray(np.maximum(MIN_SEPARATION - distances, 0).sum(1))


def _explain_violation(problem: TrialProblem, mix: Floats) -> str:
    region, contents = problem.region, problem.create_contents(mix[None])
    constraints: list[SpaceConstraint | Limit | PropertyLimit] = [SpaceConstraint(region.space)]
    constraints += [*region.limits, *region.property_limits]
    unmet = [item.description for item in constraints if item.compute_violation(contents)[0] > 0]
    if problem.model is None:
        return (
            f"No mix in the ranges meets every limit. The closest violates: {'; '.join(unmet)}. "
            "Widen the ranges, or relax the limits."
        )
    return (
        f"No mix within step={problem.step:.0%} of a tested one satisfies every limit. The closest "
        f"violates: {'; '.join(unmet) or 'step or water'}. Increase step, or relax the limits."
    )
