"""The assumptions and calculation steps of a design, for the console, report and batch sheet."""

import math
from collections import defaultdict

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.column_names import quote_names
from concrete_torch.mix_design.constraints.limits import format_bound
from concrete_torch.mix_design.current_mix import CurrentMix
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.materials.contents import ContentConverter
from concrete_torch.mix_design.problem import AdmissibleRegion, DesignProblem
from concrete_torch.mix_design.results.formatting import (
    format_number,
    format_range,
    format_required_strength,
    format_strength,
)
from concrete_torch.mix_design.results.proposals import Design
from concrete_torch.mix_design.results.savings import list_unmet_requirements
from concrete_torch.mix_design.search.space import Exclusion, ExclusionReason
from concrete_torch.mix_design.search.steps import Step, find_new_materials
from concrete_torch.mix_design.selection_bias.surrogates import SPLIT_COUNT
from concrete_torch.mix_design.specification.display_units import get_display_unit

_MAX_LISTED_INPUTS = 3
_EXCLUSION_TEMPLATES = {
    ExclusionReason.RARE_WITHOUT_PROPERTIES: (
        "rarely used, and a unit or a property is unknown (materials=FILE sets properties)"
    ),
    ExclusionReason.RARE_AT_STRENGTH: "rarely used at this strength (limits.NAME.min= requests it)",
    ExclusionReason.UNKNOWN_TO_PROPERTY_MODEL: "not an input of the {property_name} model",
}


def describe_design(design: Design) -> list[str]:
    """Return the lines of `attrs["working"]`."""
    problem = design.problem
    return [
        *describe_calculation(problem, design.mixes[0]),
        *describe_exposure(problem),
        *describe_adjustments(problem),
        describe_reference_ranges(problem),
        *describe_warnings(design),
        describe_scope(problem),
    ]


def describe_calculation(problem: DesignProblem, mix: Floats, mix_name: str = "mix 1") -> list[str]:
    """Describe how the required strengths and the corrections to a prediction are calculated.

    Args:
        problem: The problem, with its allowances.
        mix: [inputs], the mix whose allowances are described.
        mix_name: The name of `mix` in the text.

    Returns:
        One line for each step.
    """
    space = problem.space
    lines = []
    for requirement in problem.requirements:
        line = f"Required mean {requirement.age.description}: {requirement.calculation}"
        if requirement.code.unit != (unit := problem.units.strength_unit):
            line += (
                f", or {format_required_strength(requirement.required_mean, problem.units)} {unit}"
            )
        lines.append(f"{line}.")
    if problem.age.days is None:
        lines.append(
            "The model has no age input, so every strength here is at the age of the table's tests."
        )
    columns = problem.model.schema.inputs
    lines += [
        f"'{columns[index].name}' is not counted as a material. If it is one, list it in "
        "materials=FILE."
        for index, value in space.fixed_values.items()
        if value and columns[index].role is None and index not in space.converter.materials
    ][:_MAX_LISTED_INPUTS]
    if space.air.unmodeled_fraction:
        lines.append(space.air.calculation)
    lines += describe_ton_assumption(space.converter)
    lines += _describe_strength_allowances(problem, mix[None], mix_name)
    lines += _describe_property_allowances(problem, mix[None], mix_name)
    return lines


def describe_ton_assumption(converter: ContentConverter) -> list[str]:
    """State how "ton" was read in the table of materials.

    Args:
        converter: The materials.

    Returns:
        One line, or none if no value is per ton.
    """
    if not any(material.assumes_short_ton for material in converter.materials.values()):
        return []
    return ["A ton in materials= is read as a US short ton, 2,000 lb. For a tonne, write 't'."]


def describe_predictions(problem: DesignProblem, mix: Floats) -> list[str]:
    """Describe the predictions for a mix.

    Args:
        problem: The problem whose requirements and properties are described.
        mix: [inputs], in the model's units.

    Returns:
        One line for each strength requirement and each other property.
    """
    unit = problem.units.strength_unit
    prediction = problem.predict_strength(problem.create_candidates(mix[None]))
    lines = []
    for index, requirement in enumerate(problem.requirements):
        mean, lower, upper, _ = (
            format_strength(values[0, index], problem.units) for values in prediction
        )
        specified = format_required_strength(requirement.specified, problem.units)
        required_mean = format_required_strength(requirement.required_mean, problem.units)
        lines.append(
            f"Specified {specified} {unit} {requirement.age.description}, required mean "
            f"{required_mean}, predicted {mean} ({problem.level:.0%} interval {lower} to {upper})."
        )
    for property_model in problem.properties:
        result = property_model.predict_with_interval(mix[None], problem.level)
        mean, lower, upper = (
            format_number(problem.units.convert(values[0], property_model.unit), 3)
            for values in result
        )
        mean_with_unit = f"{mean} {problem.units.get_unit(property_model.unit) or ''}".rstrip()
        lines.append(
            f"Predicted {property_model.name}: {mean_with_unit} "
            f"({problem.level:.0%} interval {lower} to {upper})."
        )
    return lines


def describe_exposure(problem: AdmissibleRegion) -> list[str]:
    """Describe how the exposure classes were applied, and what was not checked.

    Args:
        problem: The problem to describe.

    Returns:
        The lines, or none if no class applies.
    """
    rules = problem.exposure
    lines = [
        f"For {name}, the counted binder is {definition}."
        for name, definition in rules.binder_definitions.items()
    ]
    if (strength := rules.strength) and strength.is_governing:
        minimum = format_required_strength(strength.minimum, problem.units)
        lines.append(
            f"{strength.exposure_class.name} raises the specified strength at "
            f"{DEFAULT_AGE_DAYS:g} days to {minimum} "
            f"{problem.units.strength_unit} on {strength.specimen_description}."
        )
    if unchecked := rules.unchecked_requirements:
        lines.append(f"Not checked for {rules.class_names}: {'; '.join(unchecked)}.")
    return lines


def describe_exclusions(region: AdmissibleRegion) -> list[str]:
    """Describe the materials that are excluded although the user did not ask for that.

    Args:
        region: The region to describe.

    Returns:
        One line for each reason.
    """
    names_by_exclusion: dict[Exclusion, list[str]] = defaultdict(list)
    for index, exclusion in region.space.exclusions.items():
        names_by_exclusion[exclusion].append(region.space.schema.names[index])
    return [
        f"Excluded {quote_names(names)}: "
        f"{_EXCLUSION_TEMPLATES[reason].format(property_name=property_name)}."
        for (reason, property_name), names in names_by_exclusion.items()
    ]


def describe_adjustments(problem: DesignProblem) -> list[str]:
    """Describe the materials that the design excluded, and the ranges that it overrode.

    Args:
        problem: The problem to describe.

    Returns:
        One line for each reason.
    """
    lines = describe_exclusions(problem)
    reference = problem.reference_ranges
    if overridden := [reference.ranges[quantity].name for quantity in reference.overridden]:
        lines.append(
            f"The limits conflict with the reference range of {' and '.join(overridden)}, and "
            "override it."
        )
    return lines


def describe_reference_ranges(problem: DesignProblem) -> str:
    """Describe the reference ranges, and how strictly they apply.

    Args:
        problem: The problem to describe.

    Returns:
        One paragraph.
    """
    reference, unit = problem.reference_ranges, problem.units.strength_unit
    ranges = "; ".join(
        f"{item.name} {format_range(item)} {item.unit or ''}".rstrip()
        for item in (each.convert(problem.units) for each in reference.ranges.values())
    )
    if math.isinf(reference.widening):
        rule = "With widen=all, these ranges do not apply."
    elif reference.widening:
        rule = f"Proposals may exceed each range by {reference.widening:.0%} of its width."
    else:
        rule = "Proposals stay within these ranges."
    strengths = problem.units.convert_strength(reference.similar_strengths)
    return (
        f"Reference ranges, from the {len(strengths)} most similar tested mixes "
        f"({strengths.min():.0f} to {strengths.max():.0f} {unit}): {ranges}. {rule}"
    )


def describe_conditions(problem: AdmissibleRegion) -> list[str]:
    """Describe the limits, the rules for doses, and the fixed inputs.

    Args:
        problem: The problem to describe.

    Returns:
        One line for each.
    """
    schema, doses, units = problem.space.schema, problem.space.dose_rules, problem.units
    lines = [f"Limit: {item.description}." for item in (*problem.limits, *problem.property_limits)]
    for index in doses.explicit_indices:
        column = schema.inputs[index]
        dose_text = format_bound(doses.min_doses[index], get_display_unit(column), units)
        lines.append(f"{units.convert_column(column).label}: none, or at least {dose_text}.")
    if exclusive_names := [schema.names[index] for index in doses.exclusive_indices]:
        lines.append(f"Only one of {quote_names(exclusive_names)}.")
    for index, value in problem.space.fixed_values.items():
        column = schema.inputs[index]
        value_text = format_bound(value, get_display_unit(column), units)
        if column.categories:
            value_text = column.categories[int(value)]
        lines.append(f"Fixed: {units.convert_column(column).label} = {value_text}.")
    return lines


def describe_scope(problem: DesignProblem) -> str:
    """State that the proposals need trial batches, and what the design did not consider.

    Args:
        problem: The problem to describe.

    Returns:
        One paragraph.
    """
    text = "These are candidates for trial batches."
    property_kinds = {item.model.schema.target.kind for item in problem.properties}
    if property_kinds.isdisjoint(("slump", "flow")):
        text += " With no slump model (properties=), workability is not predicted."
    if not problem.exposure.classes:
        text += " No exposure class (exposure=) was applied."
    if (level_description := problem.model.level_description) is not None:
        text += f" {level_description} Tested strengths are adjusted to that level."
    return text


def describe_warnings(design: Design) -> list[str]:
    """Describe where a design is incomplete, or its comparison is uncertain.

    Args:
        design: The design to describe.

    Returns:
        One line for each warning.
    """
    lines = []
    if len(design.mixes) < design.requested_count:
        lines.append("No further mix that qualifies differs enough to justify a trial batch.")
    if design.current_mix is not None:
        lines += _describe_current_mix(design, design.current_mix)
    if not design.problem.model.domain.has_all_replicates:
        lines.append(
            "This model file has an older format, which contains only a sample of the tested "
            "mixes. Train again to compare with all of them."
        )
    return lines


def _describe_current_mix(design: Design, current: CurrentMix) -> list[str]:
    problem = design.problem
    lines = [*describe_current_mix_input(problem, current), *describe_comparison(design, current)]
    if Step.MIDDLE not in design.steps:
        lines.append("The mixes that qualify are too similar to give three distinct steps.")
    if np.isnan(problem.space.converter.compute_total(MaterialProperty.PRICE, design.mixes)).any():
        lines.append("To see the saving in cost too, set prices in materials=FILE.")
    return lines


def describe_current_mix_input(problem: DesignProblem, current: CurrentMix) -> list[str]:
    """Return a line for each assumption in reading the current mix."""
    space, unit, lines = problem.space, problem.units.volume_unit, []
    if current.has_yield_error:
        lines.append(
            f"Today's mix yields {current.original_yield:.3f} {unit} as entered, with "
            f"{space.get_air_fractions(current.mix)[0]:.1%} air. It is scaled to 1 {unit} for "
            "display and comparison."
        )
    if omitted := [space.schema.names[index] for index in current.omitted_indices]:
        lines.append(f"Today's mix has no amount for {quote_names(omitted)}, so 0 is assumed.")
    return lines


def describe_comparison(design: Design, current: CurrentMix) -> list[str]:
    """Return a line for each warning about the comparison with the current mix."""
    problem, lines = design.problem, []
    if current.is_outside_domain:
        lines.append("Today's mix is outside the training data, so its prediction is unreliable.")
    if problem.compute_objective(current.mix)[0] <= problem.compute_objective(design.mixes)[0]:
        lines.append("No proposal improves on today's mix.")
    has_new_material = find_new_materials(problem, current.mix, design.mixes[:1]).any()
    if Step.CAUTIOUS not in design.steps and has_new_material:
        lines.append("There is no cautious step: no better mix of today's materials was found.")
    if unmet := list_unmet_requirements(problem, current.mix):
        lines.append(f"As predicted, today's mix does not meet: {'; '.join(unmet)}.")
    return lines


def _describe_strength_allowances(problem: DesignProblem, mix: Floats, name: str) -> list[str]:
    unit, air_factor = problem.units.strength_unit, problem.space.air.strength_factor
    prediction = problem.predict_strength(problem.create_candidates(mix))
    lines = []
    for index, allowance in enumerate(problem.allowances):
        age = problem.requirements[index].age
        mean, total = prediction.mean[:, index], prediction.allowance[0, index]
        terms = allowance.compute_terms(problem.set_age(mix, age), mean / air_factor)
        optimism, surrogate_std = (
            format_strength(air_factor * term[0], problem.units) for term in terms
        )
        total_text, corrected_text, mean_text = (
            format_strength(value, problem.units) for value in (total, mean[0] - total, mean[0])
        )
        line = (
            f"Selection-bias allowance {age.description}, for {name}: {optimism} + "
            f"{allowance.bias_factor:.2f} × {surrogate_std} = {total_text} {unit}, "
            f"which leaves {corrected_text} of the {mean_text} predicted."
        )
        if index == 0:
            line += (
                f" {2 * SPLIT_COUNT} surrogate models, each fitted to half of the tested mixes, "
                f"predict {optimism} below the model, with a standard deviation of "
                f"{surrogate_std}. When one half selected the best mix, the other half predicted "
                f"it {allowance.bias_factor:.2f} standard deviations weaker."
            )
        lines.append(line)
    return lines


def _describe_property_allowances(problem: DesignProblem, mix: Floats, name: str) -> list[str]:
    lines = []
    for limit in problem.property_limits:
        predicted, allowances = limit.predict_with_allowances(mix)
        for side, allowance in allowances.items():
            predicted_text, corrected_text = (
                format_number(problem.units.convert(values[0], limit.property_model.unit), 3)
                for values in (predicted, predicted - side * allowance)
            )
            lines.append(
                f"Selection-bias allowance on {limit.property_model.name}: {name}'s predicted "
                f"{predicted_text} counts as {corrected_text} against the {side.name.lower()} "
                "limit."
            )
    return lines
