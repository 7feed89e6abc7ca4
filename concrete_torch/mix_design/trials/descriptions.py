"""The sentences that describe a round of trials, for the console, the report and the sheets."""

import numpy as np

from concrete_torch.mix_design.problem import Objective
from concrete_torch.mix_design.results.descriptions import (
    describe_exclusions,
    describe_ton_assumption,
)
from concrete_torch.mix_design.results.formatting import (
    format_number,
    format_required_strength,
    format_strength,
)
from concrete_torch.mix_design.results.unit_conversion import get_objective_conversion
from concrete_torch.mix_design.trials.problem import WORKABILITY_KINDS, TrialProblem
from concrete_torch.mix_design.trials.results import MIN_USEFUL_SAVING, TrialRound

SCOPE = (
    "These mixes are experiments. Their targets are mean strengths with no code margin, and some "
    "are expected to fail. Use design to propose a mix for production."
)
_MAX_CHANGE_COUNT = 3


def describe_round(trials: TrialRound) -> list[str]:
    """Return the state of the campaign, and what the round is expected to achieve."""
    problem, forecast, count = trials.problem, trials.forecast, len(trials.mixes)
    if forecast is None:
        source = "ranges" if problem.candidates is None else "candidates"
        return [
            f"With no results yet, these {count} trials cover the {source} evenly. Test each at 7 "
            "and 28 days: training needs at least 10 results."
        ]
    targets = describe_targets(problem)
    if problem.best_objective is None or forecast.expected_saving is None:
        return [
            f"No tested mix within the limits has reached {targets}, so these {count} trials look "
            f"for one. The most promising has a probability of "
            f"{format_probability(forecast.probability.max())}."
        ]
    best, saving = problem.best_objective, forecast.expected_saving
    fraction = saving / (abs(best) or 1)
    clause = ", beyond what the mixes that await results may save" * forecast.has_open_mixes
    lines = [
        f"The best tested mix that reaches {targets} has {format_objective(problem, best)}.",
        f"These {count} trials are expected to lower that by {fraction:.1%}{clause}.",
    ]
    if trials.is_unlikely_to_pay:
        lines.append(f"That is below {MIN_USEFUL_SAVING:.0%}, so another round is unlikely to pay.")
    return lines


def describe_diagnostics(trials: TrialRound) -> list[str]:
    """Return how far the trials step, what is pending, and what was not considered."""
    problem, region, lines = trials.problem, trials.problem.region, []
    if len(trials.mixes) < trials.requested_count:
        lines.append(f"Only {len(trials.mixes)} distinct new mixes satisfy the limits.")
    if np.isfinite(problem.step):
        lines.append(
            f"Each trial yields 1 {region.units.volume_unit}. No content differs from the nearest "
            f"tested mix's by more than {problem.step:.0%} of its range (step=)."
        )
    if np.isfinite(problem.min_water_demand):
        lines.append(
            "No trial has much less water than the driest tested mixes, unless it has more water "
            "reducer. limits.water.min= replaces this rule."
        )
    if count := len(problem.pending_mixes):
        lines.append(f"Cast but not yet tested, and not suggested again: {count} of the mixes.")
    if region.space.air.unmodeled_fraction and trials.forecast is not None:
        lines.append(region.space.air.calculation)
    if problem.model is not None and (level_description := problem.model.level_description):
        lines.append(f"{level_description} Tested strengths are adjusted to that level.")
    if region.exposure.classes:
        lines.append(
            "An exposure class limits the contents and the air here, but not the strength."
        )
    if all(item.model.schema.target.kind not in WORKABILITY_KINDS for item in region.properties):
        lines.append("With no slump model (properties=), workability is not predicted.")
    return [
        *lines,
        *describe_exclusions(region),
        *describe_ton_assumption(region.space.converter),
        SCOPE,
    ]


def describe_trial(trials: TrialRound, index: int) -> list[str]:
    """Return the forecast of one trial."""
    problem, forecast = trials.problem, trials.forecast
    if forecast is None:
        return [SCOPE]
    units, lines = problem.region.units, []
    for column, (age, strength) in enumerate(problem.targets):
        mean, lower, upper = (
            format_strength(values[index, column], units)
            for values in (forecast.mean, forecast.lower, forecast.upper)
        )
        lines.append(
            f"Target {format_required_strength(strength, units)} {units.strength_unit} "
            f"{age.description}: forecast {mean} ({problem.region.level:.0%} interval {lower} to "
            f"{upper})."
        )
    probability = format_probability(forecast.probability[index])
    return [*lines, f"Probability of reaching every target: {probability}.", SCOPE]


def describe_changes(trials: TrialRound) -> list[str]:
    """Return for each trial its largest differences from the nearest tested mix."""
    problem = trials.problem
    indices = [index for index in problem.region.space.converter.indices if problem.widths[index]]
    if problem.model is None or not indices:
        return []
    nearest = problem.anchor_mixes[problem.find_nearest_anchors(trials.mixes)[1]]
    descriptions = []
    for differences in trials.mixes - nearest:
        sizes = np.abs(differences[indices]) / problem.widths[indices]
        largest = [indices[k] for k in np.argsort(-sizes)[:_MAX_CHANGE_COUNT] if sizes[k] > 0.01]
        descriptions.append(
            ", ".join(
                f"{'more' if differences[index] > 0 else 'less'} {problem.schema.names[index]}"
                for index in largest
            )
        )
    return descriptions


def describe_targets(problem: TrialProblem) -> str:
    """Return a phrase such as "45 MPa at 28 days and 15 MPa at 1 day"."""
    units = problem.region.units
    return " and ".join(
        f"{format_required_strength(strength, units)} {units.strength_unit} {age.description}"
        for age, strength in problem.targets
    )


def format_objective(problem: TrialProblem, value: float) -> str:
    """Return a phrase such as "215 kg CO₂e/m³"."""
    unit, factor, _ = get_objective_conversion(problem.region.units, problem.region.objective)
    prefix = "a cost of " * (problem.region.objective is Objective.COST)
    return f"{prefix}{format_number(factor * value)} {unit}"


def format_probability(probability: float) -> str:
    """Return whole per cent, and never 0% or 100%."""
    if probability < 0.01:
        return "below 1%"
    return "above 99%" if probability > 0.99 else f"{probability:.0%}"
