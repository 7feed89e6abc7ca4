"""Estimation of a search's selection bias, which is also called the optimiser's curse.

A search selects mixes where the model overestimates, so its optimum is weaker than predicted. To
estimate the bias, each surrogate selects its optimum among the mixes of a pilot search, and the
surrogate that was fitted to the other half of the training mixes predicts that optimum.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.properties import PropertyLimit
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.selection_bias.allowance import Allowance, BoundSide
from concrete_torch.mix_design.selection_bias.surrogates import SurrogateEnsemble
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.runtime.seeds import derive_seed

_MAX_CANDIDATE_COUNT = 4000


class _Pilot(NamedTuple):
    """A sample of one problem's pilot search.

    Attributes:
        problem: The problem that was searched.
        mixes: [mixes, inputs], at the primary age.
        objective: [mixes], the carbon or cost.
        thresholds: [mixes, requirements], the mean that satisfies both the required mean and the
            interval.
        is_satisfied: [mixes, requirements], whether the prediction reaches the threshold.
    """

    problem: DesignProblem
    mixes: Floats
    objective: Floats
    thresholds: Floats
    is_satisfied: Mask


def correct_selection_bias(
    problems: Sequence[DesignProblem], mixes: Sequence[Floats], seed: int
) -> list[DesignProblem]:
    """Estimate an allowance for each age and each bound on a property.

    Several problems share their surrogates, and the mean of their bias factors.

    Args:
        problems: One or more problems with the same model, ages and limits on properties.
        mixes: For each problem, [mixes, inputs] from a pilot search. They satisfy every
            constraint but strength.
        seed: The seed for sampling `mixes` and for fitting the surrogates.

    Returns:
        A copy of each problem with the allowances.
    """
    generator = np.random.default_rng(derive_seed(seed, "optimism"))
    max_count = round(_MAX_CANDIDATE_COUNT / len(problems) ** 0.5)
    pilots = [
        _evaluate_pilot(problem, generator.permutation(np.unique(rows, axis=0))[:max_count])
        for problem, rows in zip(problems, mixes, strict=True)
    ]
    first = problems[0]

    def fit_surrogates(model: StrengthModel, inputs: list[Floats]) -> SurrogateEnsemble:
        medians = np.array([np.median(rows, axis=0) for rows in inputs])
        return SurrogateEnsemble.fit(model, medians, generator)

    def estimate_strength_allowance(index: int) -> Allowance:
        inputs = [first.set_age(pilot.mixes, first.ages[index]) for pilot in pilots]
        surrogates, bias_factors = fit_surrogates(first.model, inputs), []
        for pilot, rows in zip(pilots, inputs, strict=True):
            strengths = pilot.problem.space.air.strength_factor * surrogates.predict(rows)
            satisfies_other_ages = np.delete(pilot.is_satisfied, index, axis=1).all(1)
            objective = _mask_objective(pilot.objective, satisfies_other_ages)
            margins = strengths - pilot.thresholds[:, index, None]
            bias_factors.append(estimate_bias_factor(margins, objective))
        return Allowance(surrogates, fmean(bias_factors))

    def correct_property_limit(limit: PropertyLimit) -> PropertyLimit:
        inputs = [limit.property_model.convert_inputs(pilot.mixes) for pilot in pilots]
        surrogates = fit_surrogates(limit.property_model.model, inputs)
        samples = [
            (surrogates.predict(rows), _mask_objective(pilot.objective, pilot.is_satisfied.all(1)))
            for pilot, rows in zip(pilots, inputs, strict=True)
        ]
        allowances = []
        for side, bound in ((BoundSide.LOWER, limit.minimum), (BoundSide.UPPER, limit.maximum)):
            if np.isfinite(bound):
                bias_factor = fmean(
                    estimate_bias_factor(side * (values - bound), objective)
                    for values, objective in samples
                )
                allowances.append(Allowance(surrogates, bias_factor, side))
        return replace(limit, allowances=tuple(allowances))

    allowances = tuple(map(estimate_strength_allowance, range(len(first.ages))))
    limits = tuple(map(correct_property_limit, first.property_limits))
    return [replace(problem, allowances=allowances, property_limits=limits) for problem in problems]


def _evaluate_pilot(problem: DesignProblem, mixes: Floats) -> _Pilot:
    candidates, targets = problem.create_candidates(mixes), problem.strength_targets
    prediction = problem.predict_strength(candidates)
    thresholds = np.maximum(
        targets.required_mean, targets.specified + prediction.mean - prediction.lower
    )
    objective = problem.compute_objective(mixes)
    return _Pilot(problem, candidates.mixes, objective, thresholds, prediction.mean >= thresholds)


def estimate_bias_factor(margins: Floats, objective: Floats) -> float:
    """Estimate by how many surrogate standard deviations a selected mix is overestimated.

    Each surrogate selects the candidate with the lowest objective among those that it predicts to
    be feasible, or else the one with the largest margin.

    Args:
        margins: [candidates, surrogates], each prediction minus its bound. Surrogates 2k and
            2k + 1 were fitted to complementary halves.
        objective: [candidates], the carbon or cost.

    Returns:
        Σ (selecting surrogate's margin − complementary surrogate's margin) / Σ std over the
        selected candidates, and at least 0.
    """
    feasible_objective = np.where(margins >= 0, objective[:, None], np.inf)
    has_feasible = np.isfinite(feasible_objective).any(0)
    selected = np.where(has_feasible, feasible_objective.argmin(0), margins.argmax(0))
    surrogate_indices = np.arange(margins.shape[1])
    gaps = margins[selected, surrogate_indices] - margins[selected, surrogate_indices ^ 1]
    return max(0.0, float(gaps.sum() / (margins[selected].std(1).sum() or 1)))


def _mask_objective(objective: Floats, is_eligible: Mask) -> Floats:
    """Set the objective of ineligible candidates to ∞, unless none is eligible."""
    return np.where(is_eligible | ~is_eligible.any(), objective, np.inf)
