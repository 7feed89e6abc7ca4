"""The diagnosis of a specification that no mix meets."""

import math

import numpy as np

from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.mix_design.constraints.base import ConstraintKind
from concrete_torch.mix_design.constraints.domain import StrengthDomainConstraint
from concrete_torch.mix_design.problem import DesignProblem, StrengthPrediction
from concrete_torch.mix_design.search.optimization import SearchResult
from concrete_torch.mix_design.search.space import MixSpace

# A constraint is reported as active if its slack is below this.
_ACTIVE_SLACK = 0.02
_WIDENING_HINT = " To exceed the reference ranges at this strength, set widen=50% or widen=all."


class InfeasibleDesignError(InputError):
    """No mix meets the specification. The message names the cause and an attainable strength."""


def explain_infeasibility(problem: DesignProblem, result: SearchResult) -> str:
    """Return the error message for `problem`, from the `result` of `maximize_strength`."""
    if not len(result.feasible_mixes):
        return _explain_conflicting_constraints(problem, result)
    strongest = problem.create_candidates(result.rank_mixes()[:1])
    active = [
        constraint
        for constraint in problem.constraints
        if constraint.kind not in (ConstraintKind.SEARCH_SPACE, ConstraintKind.STRENGTH_DOMAIN)
        and constraint.compute_violation(strongest)[0] > -_ACTIVE_SLACK
    ] or [StrengthDomainConstraint()]
    prediction = problem.predict_strength(strongest)
    attainable_strengths = " and ".join(
        _describe_attainable_strength(problem, prediction, index)
        for index in range(len(problem.requirements))
    )
    message = (
        "No mix qualifies. Active constraints: "
        f"{'; '.join(constraint.description for constraint in active)}. The highest attainable "
        f"specified strength is about {attainable_strengths}."
    )
    if any(constraint.kind is ConstraintKind.REFERENCE_RANGE for constraint in active):
        message += _WIDENING_HINT
    if problem.space.air.unmodeled_fraction:
        message += f" {problem.space.air.calculation}"
    return message


def _explain_conflicting_constraints(problem: DesignProblem, result: SearchResult) -> str:
    nearest = problem.create_candidates(result.fittest_mixes)
    violated = [
        constraint.description
        for constraint in problem.constraints
        if constraint.compute_violation(nearest)[0] > 0
    ]
    limits = [
        *(limit.description for limit in (*problem.limits, *problem.property_limits)),
        *(f"fixed {problem.space.schema.names[index]}" for index in problem.space.fixed_values),
    ]
    return (
        f"No mix of any strength satisfies every limit ({'; '.join(limits) or 'none is set'}) "
        f"inside the training data. The nearest mix violates: {'; '.join(violated)}."
        + _explain_excess_air(problem.space)
        + (_WIDENING_HINT if math.isfinite(problem.reference_ranges.widening) else "")
    )


def _describe_attainable_strength(
    problem: DesignProblem, prediction: StrengthPrediction, index: int
) -> str:
    requirement, unit = problem.requirements[index], problem.model.schema.target.unit
    mean, lower, _, allowance = (values[0, index] for values in prediction)
    mpa_per_unit = get_base_factor(unit)
    code_limit = requirement.code.find_max_specified((mean - allowance) * mpa_per_unit)
    interval_limit = np.inf if requirement.is_mean else lower - allowance
    specified = max(0, min(interval_limit, code_limit / mpa_per_unit))
    values = np.array([specified, mean, allowance, lower, requirement.required_mean])
    specified, mean, allowance, lower, required_mean = problem.units.convert_strength(values)
    return (
        f"{np.floor(10 * specified) / 10:g} {problem.units.strength_unit} "
        f"{requirement.age.description} (predicted mean {mean:.1f} minus {allowance:.1f} for "
        f"selection bias, with its interval from {lower:.1f}, against {required_mean:.1f} required)"
    )


def _explain_excess_air(space: MixSpace) -> str:
    """Added air reduces every content, which alone can move a mix outside the training data."""
    volumes = np.nansum(space.converter.compute_volumes(space.training_inputs), axis=1)
    available_fraction = 1 - np.quantile(volumes, 0.05)
    if not space.air.unmodeled_fraction or available_fraction >= space.air.fraction:
        return ""
    return (
        f" The tested mixes leave a volume of about {max(available_fraction, 0):.1%} for air, not "
        f"{space.air.fraction:.1%}. Lower air=, or train on air-entrained mixes with a column of "
        "their air content."
    )
