"""The summary that opens a design: which mix to try, why, and what limits it."""

from typing import NamedTuple

from concrete_torch.arrays import Floats
from concrete_torch.mix_design.constraints.base import ConstraintKind
from concrete_torch.mix_design.materials.contents import DEFAULT_CONTENT_UNIT
from concrete_torch.mix_design.problem import DesignProblem, Objective
from concrete_torch.mix_design.results.formatting import format_required_strength, format_strength
from concrete_torch.mix_design.results.proposals import Design
from concrete_torch.mix_design.results.savings import (
    evaluate_training_mixes,
    list_unmet_requirements,
)
from concrete_torch.mix_design.results.unit_conversion import get_objective_conversion
from concrete_torch.mix_design.search.steps import Step

# A constraint is active if its slack is below this fraction of its scale.
_ACTIVE_SLACK = 0.01
# The uncertainty of a tested mix's yield from typical specific gravities, in m³.
_YIELD_TOLERANCE = 0.01


class Recommendation(NamedTuple):
    """The parts of a recommendation, each of one or more sentences.

    Attributes:
        action: The mix to try first, or the advice to keep the current mix.
        rationale: The strength and the carbon or cost of the recommended proposal.
        active_constraints: What prevents a lower carbon or cost than the best proposal's.
        training_comparison: Whether a training mix that qualifies is better than the proposals.
    """

    action: str
    rationale: str
    active_constraints: str
    training_comparison: str


def build_recommendation(design: Design) -> Recommendation:
    """Recommend the smallest step from the current mix, or without one the best proposal.

    Args:
        design: The proposals to select from.

    Returns:
        The text of the recommendation.
    """
    problem, mixes, current = design.problem, design.mixes, design.current_mix
    if current is not None and is_current_mix_sufficient(problem, current.mix, mixes[:1]):
        index = 0
        objective = _format_objective(problem, problem.compute_objective(current.mix)[0])
        action = (
            "Keep today's mix: it is predicted to meet the specification, and no proposal improves "
            f"on its {objective}. For an alternative, try mix 1: "
            f"{_describe_contents(problem, mixes[0])}."
        )
    else:
        steps = [
            step for step in (Step.CAUTIOUS, Step.MIDDLE, Step.OPTIMUM) if step in design.steps
        ]
        index = design.steps.index(steps[0]) if steps else 0
        action = f"Try mix {index + 1} first: {_describe_contents(problem, mixes[index])}."
    constraints = "; ".join(_list_active_constraints(problem, mixes[:1]))
    return Recommendation(
        action,
        f"{_describe_strength(problem, mixes[[index]])} {_describe_benefit(design, index)}",
        "Active constraints on mix 1: "
        f"{constraints or 'none; the search found no better mix that qualifies'}.",
        _compare_with_training_mixes(design),
    )


def _list_active_constraints(problem: DesignProblem, mix: Floats) -> list[str]:
    """Describe each requirement that `mix` [1, inputs] meets with almost no slack."""
    candidates, unit = problem.create_candidates(mix), problem.units.strength_unit
    prediction = problem.predict_strength(candidates)
    active = []
    for index, requirement in enumerate(problem.requirements):
        margin = prediction.allowance[0, index] + _ACTIVE_SLACK * requirement.required_mean
        suffix = f"{unit} {requirement.age.description}"
        if prediction.mean[0, index] - margin < requirement.required_mean:
            required_mean = format_required_strength(requirement.required_mean, problem.units)
            active.append(f"the required mean of {required_mean} {suffix}")
        if prediction.lower[0, index] - margin < problem.strength_targets.specified[index]:
            specified = format_required_strength(requirement.specified, problem.units)
            active.append(f"the interval's lower end, at least {specified} {suffix}")

    active += [
        constraint.description
        for constraint in problem.constraints
        if constraint.kind is not ConstraintKind.SEARCH_SPACE
        and constraint.compute_violation(candidates)[0] > -_ACTIVE_SLACK
        and not constraint.is_trivially_satisfied(candidates)[0]
    ]

    domain = problem.model.domain
    for index in problem.space.free_indices:
        minimum, maximum = domain.input_min[index].item(), domain.input_max[index].item()
        for label, bound in (("minimum", minimum), ("maximum", maximum)):
            if bound > 0 and abs(mix[0, index] - bound) < _ACTIVE_SLACK * (maximum - minimum):
                active.append(f"the tested {label} of '{problem.space.schema.names[index]}'")
    return list(dict.fromkeys(active))


def is_current_mix_sufficient(problem: DesignProblem, current_mix: Floats, optimum: Floats) -> bool:
    """Return whether `current_mix` meets the specification, and is no worse than `optimum`."""
    candidates = problem.create_candidates(current_mix)
    _, is_outside_domain = candidates.domain_result
    air_requirement = problem.exposure.air
    # Without an air input, the air content of the current mix is unknown.
    has_required_air = air_requirement is None or (
        bool(problem.space.air.input_indices)
        and problem.space.get_air_fractions(current_mix)[0] >= air_requirement.minimum
    )
    lower = problem.predict_strength(candidates).lower[0]
    return bool(
        problem.compute_objective(current_mix)[0] <= problem.compute_objective(optimum)[0]
        and has_required_air
        and not is_outside_domain[0]
        and (lower >= problem.strength_targets.specified).all()
        and not list_unmet_requirements(problem, current_mix)
    )


def _describe_contents(problem: DesignProblem, mix: Floats) -> str:
    schema = problem.space.schema
    columns = list(map(problem.units.convert_column, schema.inputs))
    indices = [index for index in problem.space.converter.indices if mix[index]]
    digits = 6 if tuple(columns) == schema.inputs else 4
    values = problem.units.convert_mixes(schema, mix)
    amounts = [
        f"{columns[index].name} {float(f'{values[index]:.{digits}g}'):g}" for index in indices
    ]
    units = [columns[index].unit or DEFAULT_CONTENT_UNIT for index in indices]
    if len(set(units)) == 1:
        return f"{', '.join(amounts)} ({units[0]})"
    return ", ".join(f"{amount} {unit}" for amount, unit in zip(amounts, units, strict=True))


def _format_objective(problem: DesignProblem, value: float) -> str:
    unit, factor, _ = get_objective_conversion(problem.units, problem.objective)
    decimals = 1 if problem.objective is Objective.CARBON else 2
    return f"{factor * value:.{decimals}f} {unit}"


def _format_difference(value: float, reference: float) -> str:
    change = (value - reference) / (abs(reference) or 1)
    decimals = 1 if abs(change) < 0.01 else 0
    return f"{abs(change):.{decimals}%} {'more' if change > 0 else 'less'}"


def _describe_benefit(design: Design, index: int) -> str:
    problem = design.problem
    values = problem.compute_objective(design.mixes)
    value_text = _format_objective(problem, values[index])
    optimum_text = f"It has the lowest {problem.objective} of the mixes found that qualify"
    if design.current_mix is None:
        return f"{optimum_text}, {value_text}."
    current_value = problem.compute_objective(design.current_mix.mix)[0]
    comparison = f"{value_text}, {_format_difference(values[index], current_value)} than today's"
    if index == 0:
        return f"{optimum_text}: {comparison}."
    return (
        f"It is the smallest step from today's mix, at {comparison}. Mix 1 is a larger step, with "
        f"the lowest {problem.objective}: {_format_difference(values[0], current_value)} than "
        "today's."
    )


def _describe_strength(problem: DesignProblem, mix: Floats) -> str:
    unit = problem.units.strength_unit
    prediction = problem.predict_strength(problem.create_candidates(mix))
    phrases = []
    for index, requirement in enumerate(problem.requirements):
        mean, corrected = prediction.mean[0, index], prediction.corrected_mean[0, index]
        mean_text, corrected_text, required_text = (
            format_strength(value, problem.units)
            for value in (mean, corrected, requirement.required_mean)
        )
        phrases.append(
            f"{mean_text} {unit} {requirement.age.description}, or {corrected_text} after the "
            f"selection-bias allowance, against a required mean of {required_text}"
        )
    return f"Its predicted strength is {'; and '.join(phrases)}."


def _compare_with_training_mixes(design: Design) -> str:
    """Describe the best training mix that qualifies, if it is better than the best proposal."""
    problem, air = design.problem, design.problem.space.air
    qualifying = evaluate_training_mixes(problem).query("qualifies")
    if qualifying.empty:
        return "No tested mix meets this specification."
    proposal_objective = problem.compute_objective(design.mixes)[0]
    better = qualifying[qualifying["objective"] < proposal_objective].sort_values("objective")
    if better.empty:
        return "No tested mix that qualifies is better than mix 1."

    best = better.iloc[0]
    text = (
        f"A tested mix is better: {_describe_contents(problem, best['inputs'])}. It measured "
        f"{format_strength(best['measured'] / air.strength_factor, problem.units)} "
        f"{problem.units.strength_unit} {problem.age.description}"
    )
    if air.unmodeled_fraction:
        text += f" ({format_strength(best['measured'], problem.units)} with this design's air)"
    text += (
        f", at {_format_objective(problem, best['objective'])}, "
        f"{_format_difference(best['objective'], proposal_objective)} than mix 1."
    )
    volume = problem.space.compute_yields(best["inputs"][None])[0] - air.unmodeled_fraction
    if abs(volume - 1) > _YIELD_TOLERANCE:
        text += f" As recorded it yields {volume:.3f} {problem.units.volume_unit}."
    if len(better) > 1:
        text += f" It is the best of {len(better)} such mixes."
    return f"{text} Its result may be an outlier, so batch it alongside the proposal."
