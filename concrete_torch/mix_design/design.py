"""From a specification to a few mixes for trial batches."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.errors import InputError, format_suggestion, require_at_least, require_choice
from concrete_torch.mix_design.constraints.property_loader import resolve_model
from concrete_torch.mix_design.current_mix import CurrentMix, load_current_mix
from concrete_torch.mix_design.infeasibility import InfeasibleDesignError, explain_infeasibility
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.problem_builder import build_design_problem
from concrete_torch.mix_design.results.descriptions import describe_design
from concrete_torch.mix_design.results.proposals import Design
from concrete_torch.mix_design.results.recommendation import build_recommendation
from concrete_torch.mix_design.search.goals import maximize_strength, minimize_objective
from concrete_torch.mix_design.search.optimization import SearchResult
from concrete_torch.mix_design.search.selection import (
    select_best_feasible,
    select_diverse_mixes,
)
from concrete_torch.mix_design.search.steps import Step, StepProblem, find_steps
from concrete_torch.mix_design.selection_bias.estimation import correct_selection_bias
from concrete_torch.mix_design.similar_mixes import estimate_mean_strengths, find_reference_ranges
from concrete_torch.mix_design.specification.settings import (
    ModelSource,
    Quantity,
    SearchBudget,
    SearchSettings,
    SettingValue,
    Specification,
)
from concrete_torch.optimizers import ALGORITHMS

# The multiples of the required strength whose reference ranges are tried, in order.
_REFERENCE_STRENGTH_FACTORS = (1.0, 1.15, 1.3)
# If the main search finds no feasible mix, this many of the strongest mixes are checked.
_FALLBACK_MIX_COUNT = 1000
# In a batch of n problems, each gets n to the power of minus this of the runs, and at least two.
_BUDGET_EXPONENT, _MIN_RUN_COUNT = 0.6, 2
# In a batch, this many of each problem's best pilot mixes may start the runs of every problem.
_SHARED_MIX_COUNT = 10


class _Optimum(NamedTuple):
    """A `problem` with its allowances, and `ranked_mixes` by objective, a feasible one first."""

    problem: DesignProblem
    ranked_mixes: Floats


def propose_mixes(
    model: ModelSource,
    strength: Quantity | Sequence[Quantity],
    age: Quantity | Sequence[Quantity] = DEFAULT_AGE_DAYS,
    **settings: SettingValue,
) -> pd.DataFrame:
    """Propose distinct mixes that meet a specification, the lowest carbon or cost first.

    Args:
        model: A fitted `StrengthRegressor`, a loaded model, or the path of a model file or run.
        strength: The specified strength, or one for each age.
        age: The age of each strength, in days unless it has a unit.
        **settings: The other fields of `Specification`, which the `design` command also takes.

    Returns:
        The table of `mixes.csv`. Its `attrs["recommendation"]` states which mix to try, and its
        `attrs["working"]` has the calculation steps. Both are lists of strings.

    Raises:
        InfeasibleDesignError: If no mix meets the specification.
        InputError: If a setting is invalid, or is incompatible with `model`.
    """
    strength_model = resolve_model(model, "propose_mixes")
    valid_names = [field.name for field in fields(Specification)]
    for name in settings.keys() - valid_names:
        raise InputError(
            f"propose_mixes has no setting '{name}'.{format_suggestion(name, valid_names)}"
        )
    specification = Specification(strength, age, **cast("dict[str, Any]", settings))
    problem = build_design_problem(strength_model, specification)
    design = find_design(problem, specification, load_current_mix(problem, specification.today))
    table = design.to_frame()
    table.attrs["recommendation"] = list(build_recommendation(design))
    table.attrs["working"] = describe_design(design)
    return table


def find_design(
    problem: DesignProblem, specification: Specification, current_mix: CurrentMix | None = None
) -> Design:
    """Estimate the selection bias, search for the optimum, and select distinct proposals.

    Args:
        problem: The result of `build_design_problem`.
        specification: Only its number of proposals and its `SearchSettings` are used.
        current_mix: The mix in use, from which up to three proposals are steps.

    Returns:
        The proposals, and the problem with its allowances.

    Raises:
        InfeasibleDesignError: If no mix meets the specification.
        InputError: If the number of proposals or the optimiser is invalid.
    """
    count = specification.proposals
    if not isinstance(count, Integral):
        raise InputError(f"proposals must be a whole number; got {count!r}.")
    require_at_least("proposals", count, 1)
    (outcome,) = find_designs([problem], [current_mix], specification, int(count))
    if isinstance(outcome, InfeasibleDesignError):
        raise outcome
    return outcome


def find_designs(
    problems: Sequence[DesignProblem],
    current_mixes: Sequence[CurrentMix | None],
    settings: SearchSettings,
    proposal_count: int = 1,
    include_middle: bool = True,
) -> list[Design | InfeasibleDesignError]:
    """Design for several problems, searching those with the same ages in one batch.

    The problems share their surrogates and starting mixes, and each gets fewer runs than it would
    alone. Each is first searched within the reference ranges of its required strength. After the
    allowance every mix there may be too weak, so the ranges of stronger mixes are tried next.

    Args:
        problems: Results of `build_design_problem` for one model, whose settings differ at most in
            strength, age, code and exposure.
        current_mixes: For each problem, the mix in use, or None.
        settings: The optimiser, the seed, and the budget for one problem.
        proposal_count: The number of mixes to which alternatives extend the steps.
        include_middle: Whether to search for a middle step from each current mix.

    Returns:
        For each problem, its design or the reason that no mix qualifies.

    Raises:
        InputError: If the optimiser is invalid.
    """
    require_choice("optimizer", settings.optimizer, ALGORITHMS)
    settings = _divide_budget(settings, len(problems))
    batches = defaultdict(list)
    for index, problem in enumerate(problems):
        batches[tuple(problem.ages)].append(index)
    outcomes: dict[int, Design | InfeasibleDesignError] = {}
    for indices in batches.values():
        attempts = {index: _generate_attempts(problems[index]) for index in indices}
        while batch := {i: attempt for i in indices if (attempt := next(attempts[i], None))}:
            optima, errors = _search_optima(batch, settings)
            step_problems = {
                index: StepProblem(problem, current.mix, ranked_mixes)
                for index, (problem, ranked_mixes) in optima.items()
                if (current := current_mixes[index]) is not None
            }
            steps = find_steps(list(step_problems.values()), settings, include_middle)
            steps_by_index = dict(zip(step_problems, steps, strict=True))
            # The error for the required strength's own ranges has priority over later ones.
            outcomes = {**errors, **outcomes}
            for index, optimum in optima.items():
                outcomes[index] = _select_proposals(
                    optimum, current_mixes[index], steps_by_index.get(index), proposal_count
                )
            indices = sorted(errors)
    return [outcomes[index] for index in range(len(problems))]


def _divide_budget(settings: SearchSettings, problem_count: int) -> SearchSettings:
    fraction = max(problem_count, 1) ** -_BUDGET_EXPONENT
    run_counts = {
        name: [max(round(fraction * count), min(count, _MIN_RUN_COUNT)) for count in counts]
        for name, counts in vars(settings.budget).items()
    }
    budget = SearchBudget(**run_counts)
    return SearchSettings(optimizer=settings.optimizer, seed=settings.seed, budget=budget)


def _generate_attempts(problem: DesignProblem) -> Iterator[DesignProblem]:
    """Yield `problem` with the reference ranges of increasingly strong mixes."""
    widening = problem.reference_ranges.widening
    factors = _REFERENCE_STRENGTH_FACTORS[: 1 if math.isinf(widening) else None]
    strengths = np.outer(factors, estimate_mean_strengths(problem, problem.requirements))
    for reference_ranges in find_reference_ranges(problem, problem.ages, strengths, widening):
        yield replace(problem, reference_ranges=reference_ranges)


def _search_optima(
    problems: dict[int, DesignProblem], settings: SearchSettings
) -> tuple[dict[int, _Optimum], dict[int, InfeasibleDesignError]]:
    """Return the optimum of each feasible problem and the error of each other, by their keys."""

    def search_strongest(keys: list[int]) -> dict[int, SearchResult]:
        results = maximize_strength([problems[key] for key in keys], settings)
        return dict(zip(keys, results, strict=True))

    results = minimize_objective(list(problems.values()), settings.budget.pilot_runs, settings)
    pilots = dict(zip(problems, results, strict=True))
    pilots |= search_strongest([key for key in pilots if not len(pilots[key].admissible_mixes)])
    failures = {key: pilot for key, pilot in pilots.items() if not len(pilot.admissible_mixes)}
    optima = {}
    if keys := [key for key in problems if key not in failures]:
        pilot_mixes = [pilots[key].admissible_mixes for key in keys]
        batch = correct_selection_bias([problems[key] for key in keys], pilot_mixes, settings.seed)
        problems = problems | dict(zip(keys, batch, strict=True))
        initial_mixes = [batch[0].space.training_inputs]
        if len(keys) > 1:
            initial_mixes += [pilots[key].rank_mixes()[:_SHARED_MIX_COUNT] for key in keys]
        results = minimize_objective(
            batch, settings.budget.main_runs, settings, np.vstack(initial_mixes)
        )
        for key, result in zip(keys, results, strict=True):
            if optimum := _select_optimum(problems[key], result.rank_mixes()):
                optima[key] = optimum
    for key, strongest in search_strongest([key for key in keys if key not in optima]).items():
        mixes = strongest.rank_mixes()[:_FALLBACK_MIX_COUNT]
        mixes = mixes[np.argsort(problems[key].compute_objective(mixes), kind="stable")]
        if optimum := _select_optimum(problems[key], mixes):
            optima[key] = optimum
        else:
            failures[key] = strongest
    errors = {
        key: InfeasibleDesignError(explain_infeasibility(problems[key], result))
        for key, result in failures.items()
    }
    return optima, errors


def _select_optimum(problem: DesignProblem, ranked_mixes: Floats) -> _Optimum | None:
    optimum = select_best_feasible(problem, ranked_mixes)
    return _Optimum(problem, np.vstack((optimum, ranked_mixes))) if len(optimum) else None


def _select_proposals(
    optimum: _Optimum,
    current_mix: CurrentMix | None,
    steps: dict[Step, Floats] | None,
    count: int,
) -> Design:
    problem, ranked_mixes = optimum
    steps = steps or {Step.OPTIMUM: ranked_mixes[:1]}
    mixes = select_diverse_mixes(problem, ranked_mixes, count, np.vstack(list(steps.values())))
    labels = [*steps, *[Step.ALTERNATIVE] * (len(mixes) - len(steps))]
    order = np.argsort(problem.compute_objective(mixes), kind="stable")
    ordered_labels = () if current_mix is None else tuple(labels[index] for index in order)
    return Design(problem, mixes[order], current_mix, ordered_labels, count)
