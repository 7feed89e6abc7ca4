"""The search for a formula's terms. Each gene selects one factor of one term."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from concrete_torch.optimizers import Optimizer, OptimizerParams, Swarm, minimize
from concrete_torch.symbolic.least_squares import FormulaFitter

# The range of a gene repeats its slot's choices this often, so a small step can reach any factor.
_CHOICE_REPEAT_COUNT = 8
# GA's roulette selection barely distinguishes RMSEs of 0.30 and 0.31, so the objective is a high
# power of the fitness. The other optimisers only compare values, so the power does not affect them.
_FITNESS_EXPONENT = 100
# Keeps the smallest objective above the roulette's epsilon, and the largest within float64.
_FITNESS_SCALE = 200.0


def search_formulas(
    fitter: FormulaFitter,
    term_count: int,
    optimizer: Optimizer,
    population: int,
    iterations: int,
    seed: int,
    callback: Callable[[Swarm], None] | None = None,
    *,
    optimizer_params: OptimizerParams | None = None,
    timeout: float | None = None,
) -> Tensor:
    """Minimise the fitness over the choice of factors, independently in each run of `fitter`.

    Args:
        fitter: Provides the factors and the fitness.
        term_count: The number of terms in a formula.
        optimizer: The optimiser, as for `minimize`.
        population: The number of individuals in each run.
        iterations: The optimiser's iteration count.
        seed: The random seed.
        callback: Called with each generation, whose fitness is the penalised RMSE.
        optimizer_params: Overrides of the optimiser's hyperparameters.
        timeout: The time limit of the search, in seconds, or None for no limit.

    Returns:
        [runs, terms, slots], the factor indices of each run's best formula.
    """
    slot_choices = fitter.table.slot_choices
    choices = pad_sequence(list(slot_choices))
    choice_counts = torch.tensor(list(map(len, slot_choices)), device=choices.device)
    slots = torch.arange(len(slot_choices), device=choices.device)

    def decode_genomes(genomes: Tensor) -> Tensor:
        genes = genomes.unflatten(-1, (term_count, len(slots)))
        positions = (genes * (_CHOICE_REPEAT_COUNT * choice_counts)).long() % choice_counts
        return choices[positions, slots]

    def compute_objective(genomes: Tensor) -> Tensor:
        fitness = fitter.fit(decode_genomes(genomes)).fitness
        return fitness.double().mul_(_FITNESS_SCALE).pow_(_FITNESS_EXPONENT)

    def report_generation(swarm: Swarm) -> None:
        if callback is not None:
            fitness, best_fitness = (
                objective.pow(1 / _FITNESS_EXPONENT) / _FITNESS_SCALE
                for objective in (swarm.fitness, swarm.best_fitness)
            )
            callback(swarm._replace(fitness=fitness, best_fitness=best_fitness))

    upper = torch.ones(term_count * len(slots), dtype=torch.float64, device=choices.device)
    result = minimize(
        compute_objective,
        0 * upper,
        upper,
        optimizer,
        population,
        iterations,
        fitter.run_count,
        seed,
        callback=report_generation,
        nonnegative=True,
        optimizer_params=optimizer_params,
        timeout=timeout,
    )
    return decode_genomes(result.x)


def eliminate_terms(fitter: FormulaFitter, formulas: Tensor) -> Tensor:
    """Apply backward elimination: repeatedly drop the term whose removal gives the best fitness.

    Args:
        fitter: Provides the fitness.
        formulas: [runs, terms, slots], factor indices.

    Returns:
        [runs, terms + 1, terms, slots], in which entry k of the second axis retains k terms.
    """
    run_count, term_count, _ = formulas.shape
    leave_one_out = ~torch.eye(term_count, dtype=torch.bool, device=formulas.device)
    is_active = torch.ones_like(formulas[..., 0], dtype=torch.bool)
    run_indices, steps = torch.arange(run_count, device=formulas.device), [formulas]
    for _ in range(term_count):
        trial_masks = is_active[:, None] & leave_one_out
        fitness = fitter.fit(formulas[:, None] * trial_masks[..., None]).fitness
        best_indices = fitness.nan_to_num().masked_fill(~is_active, torch.inf).argmin(1)
        is_active = trial_masks[run_indices, best_indices]
        steps.append(formulas * is_active[..., None])
    return torch.stack(steps[::-1], 1)
