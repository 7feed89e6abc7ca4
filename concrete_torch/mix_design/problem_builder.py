"""Validation of a specification against a model, which gives a complete problem."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.prediction_input import parse_mix_settings
from concrete_torch.data.schema import Schema
from concrete_torch.errors import InputError, require_choice
from concrete_torch.mix_design.constraints.base import MixContents
from concrete_torch.mix_design.constraints.exposure import ExposureRules, build_exposure_limits
from concrete_torch.mix_design.constraints.limit_parser import parse_limits, parse_property_limits
from concrete_torch.mix_design.constraints.limits import Limit
from concrete_torch.mix_design.constraints.properties import PropertyModel
from concrete_torch.mix_design.constraints.property_loader import (
    align_property_model,
    find_matching_names,
    load_property_models,
)
from concrete_torch.mix_design.constraints.reference_ranges import parse_widening
from concrete_torch.mix_design.materials.catalog import MaterialCatalog, MaterialProperty
from concrete_torch.mix_design.materials.classification import classify_inputs
from concrete_torch.mix_design.materials.doses import is_rare, parse_dose_rules
from concrete_torch.mix_design.materials.roles import require_essential_roles, resolve_roles
from concrete_torch.mix_design.problem import AdmissibleRegion, DesignProblem, MixProblem, Objective
from concrete_torch.mix_design.search.bounds import compute_bounds
from concrete_torch.mix_design.search.space import Exclusion, ExclusionReason, MixSpace
from concrete_torch.mix_design.search.validation import (
    require_free_aggregate,
    require_specific_roles,
    validate_space,
)
from concrete_torch.mix_design.similar_mixes import estimate_mean_strengths, find_reference_ranges
from concrete_torch.mix_design.specification.ages import DesignAge, resolve_age
from concrete_torch.mix_design.specification.air import AirRequirement, resolve_air_content
from concrete_torch.mix_design.specification.codes import parse_standard
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.mix_design.specification.exposure_classes import (
    ExposureClass,
    load_exposure_classes,
)
from concrete_torch.mix_design.specification.exposure_requirements import (
    apply_exposure_strength,
    find_air_requirement,
    resolve_specimen,
    select_standard,
)
from concrete_torch.mix_design.specification.input_ranges import InputRanges
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.specification.settings import MixSettings, Quantity, Specification
from concrete_torch.mix_design.specification.strength import (
    parse_code,
    parse_requirements,
    require_compressive_strength,
)
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.uncertainty.calibration import require_level

# A positive minimum on a sum of at most this many materials is a request for those materials.
_MAX_REQUESTED_TERMS = 2


def build_mix_problem(
    model: StrengthModel, settings: MixSettings, age: Quantity = DEFAULT_AGE_DAYS
) -> MixProblem:
    """Build the materials, limits, exposure rules and search space, with no strength requirement.

    Args:
        model: A model of compressive strength.
        settings: The settings to validate.
        age: The primary age, in days unless it has a unit.

    Returns:
        A problem for `search_mixes`. The minimum strength of an exposure class is not applied.

    Raises:
        InputError: If a setting is invalid, or is incompatible with `model`.
    """
    require_compressive_strength(model.schema.target)
    classes = load_exposure_classes(settings.exposure, settings.exposure_rules)
    design_age = resolve_age(model, parse_number(age, "days", "age"))
    air_requirement = find_air_requirement(classes, model.schema.target)
    problem = _assemble_mix_problem(model, settings, design_age, classes, air_requirement)
    require_specific_roles(problem.space, problem.user_limits, classes)
    return problem


def build_design_problem(model: StrengthModel, specification: Specification) -> DesignProblem:
    """Build the problem that a specification states.

    Args:
        model: A model of compressive strength.
        specification: The settings to validate.

    Returns:
        A problem for `find_design`, without selection-bias allowances.

    Raises:
        InputError: If a setting is invalid, or is incompatible with `model`.
    """
    target = model.schema.target
    require_compressive_strength(target)
    widening = parse_widening(specification.widen)
    classes = load_exposure_classes(specification.exposure, specification.exposure_rules)
    standard = select_standard(classes)
    if specification.code is not None:
        standard = parse_standard(str(specification.code).lower(), "code")
    code = parse_code(standard, specification.deviation, specification.tests, target.unit)
    specimen = resolve_specimen(specification.specimen, target)
    display_unit = DisplayUnits.from_setting(specification.units, target.unit).strength_unit
    requirements = parse_requirements(
        model, specification.strength, specification.age, code, display_unit
    )
    requirements, min_strength = apply_exposure_strength(classes, model, requirements, specimen)
    air_requirement = find_air_requirement(classes, target, requirements, specimen)

    ages = [requirement.age for requirement in requirements]
    problem = _assemble_mix_problem(model, specification, ages[0], classes, air_requirement)
    strengths = estimate_mean_strengths(problem, requirements)
    (reference_ranges,) = find_reference_ranges(problem, ages, strengths[None], widening)
    space = problem.space
    if not widening:
        space = _exclude_rare_materials(problem, reference_ranges.similar_masses)
    require_specific_roles(space, problem.user_limits, classes)
    exposure = problem.exposure._replace(strength=min_strength)
    problem = replace(problem, space=space, exposure=exposure)
    return DesignProblem(
        **{field.name: getattr(problem, field.name) for field in fields(problem)},
        requirements=requirements,
        reference_ranges=reference_ranges,
    )


def _assemble_mix_problem(
    model: StrengthModel,
    settings: MixSettings,
    age: DesignAge,
    classes: tuple[ExposureClass, ...],
    air_requirement: AirRequirement | None,
) -> MixProblem:
    ranges = InputRanges.from_model(model)
    require_essential_roles(resolve_roles(model.schema, _load_catalog(settings, model.schema)))
    region = build_region(ranges, settings, age.days, classes, air_requirement, model.device)
    return MixProblem(**vars(restrict_to_batchable(region)), model=model, age=age)


def build_region(
    ranges: InputRanges,
    settings: MixSettings,
    age_days: float | None,
    classes: tuple[ExposureClass, ...],
    air_requirement: AirRequirement | None,
    device: str = "cpu",
) -> AdmissibleRegion:
    """Parse the materials, limits and other properties. A search needs `restrict_to_batchable` too.

    Args:
        ranges: The inputs, and their ranges before any limit.
        settings: The settings to validate.
        age_days: The age at which other properties are predicted, or None for their default.
        classes: The exposure classes that apply.
        air_requirement: The air that `classes` require, if any.
        device: The device of the other properties' models.

    Returns:
        The region.

    Raises:
        InputError: If a setting is invalid, or is incompatible with `ranges`.
    """
    require_choice("objective", settings.objective, list(Objective))
    objective = Objective(settings.objective)
    require_level(level := parse_number(settings.level, None, "level"))
    units = DisplayUnits.from_setting(settings.units, ranges.schema.target.unit)
    catalog = _load_catalog(settings, ranges.schema)
    schema = resolve_roles(ranges.schema, catalog)

    property_models = load_property_models(settings.properties, device)
    fixed_values = _parse_fixed_values(settings.fixed, ranges.schema, property_models.values())
    properties = tuple(
        align_property_model(name, property_model, ranges.schema, age_days, settings.fixed)
        for name, property_model in property_models.items()
    )
    property_limits, limit_settings = parse_property_limits(settings.limits, properties)
    air = resolve_air_content(ranges, settings.air, fixed_values, air_requirement)

    training_inputs = ranges.reference_inputs
    converter, derived_inputs = classify_inputs(schema, catalog, training_inputs)
    # A derived input such as water/binder follows the materials, so fixing it is a limit on them.
    equalities = {
        schema.names[index]: (fixed_values.pop(index),) * 2
        for index in derived_inputs
        if index in fixed_values
    }
    fixed_values |= air.input_values
    training_mixes = MixContents(training_inputs, converter.compute_masses(training_inputs))
    user_limits = tuple(
        replace(limit, units=units)
        for entries in (limit_settings, equalities)
        for limit in parse_limits(entries, converter, training_mixes)
    )
    property_limits = tuple(replace(limit, units=units) for limit in property_limits)
    exposure_limits = tuple(
        replace(limit, units=units) for limit in build_exposure_limits(classes, converter)
    )
    exposure = ExposureRules(classes, exposure_limits, air_requirement)
    dose_rules = parse_dose_rules(settings.least_dose, settings.either, converter, training_inputs)

    lower, upper = compute_bounds(
        converter,
        ranges.lower,
        ranges.upper,
        fixed_values,
        [*user_limits, *exposure.limits],
        dose_rules.exclusive_indices,
    )
    space = MixSpace(
        converter, derived_inputs, fixed_values, air, lower, upper, dose_rules, training_inputs
    )
    return AdmissibleRegion(
        replace(space, units=units),
        objective,
        level,
        user_limits,
        exposure,
        properties,
        property_limits,
    )


def restrict_to_batchable(region: AdmissibleRegion) -> AdmissibleRegion:
    """Exclude the materials that lack data, and check that every mix can be batched.

    Args:
        region: The result of `build_region`.

    Returns:
        A copy of `region`, whose space can be searched.

    Raises:
        InputError: If a unit, a factor or the value of an input is unknown.
    """
    required_properties = [
        MaterialProperty.CARBON,
        region.objective.material_property,
        MaterialProperty.SPECIFIC_GRAVITY,
    ]
    space = _exclude_unusable_materials(
        region.space, region.user_limits, region.properties, required_properties
    )
    validate_space(space, required_properties)
    return replace(region, space=space)


def _load_catalog(settings: MixSettings, schema: Schema) -> MaterialCatalog:
    return MaterialCatalog(settings.materials, schema.names)


def _parse_fixed_values(
    fixed: Mapping[str, Quantity], schema: Schema, property_models: Collection[StrengthModel]
) -> dict[int, float]:
    """Parse `fixed` by input index, without the entries that only a property model takes."""
    property_names = {
        name for model in property_models for name in find_matching_names(fixed, model.schema)
    }
    ignored_names = property_names.difference(find_matching_names(fixed, schema))
    settings = {name: value for name, value in fixed.items() if name not in ignored_names}
    values = parse_mix_settings(settings, schema, "fixed")
    if schema.age_index in values:
        raise InputError("fixed cannot set the age. Use age= instead.")
    return values


def _find_requested_indices(space: MixSpace, limits: Sequence[Limit]) -> set[int]:
    """Return the inputs for which a fixed value, a minimum dose or a limit requests some."""
    indices = {index for index, value in space.fixed_values.items() if value}
    indices.update(space.dose_rules.explicit_indices)
    for limit in limits:
        if limit.minimum > 0 and len(limit.input_indices) <= _MAX_REQUESTED_TERMS:
            indices.update(limit.input_indices)
    return indices


def _exclude_unusable_materials(
    space: MixSpace,
    limits: Sequence[Limit],
    properties: Sequence[PropertyModel],
    required_properties: Sequence[MaterialProperty],
) -> MixSpace:
    """Exclude rare materials with missing data, and materials that a property model lacks."""
    converter, amounts = space.converter, space.training_inputs
    requested_indices = _find_requested_indices(space, limits)
    data = [converter.kilograms_per_unit, *map(converter.get_property, required_properties)]
    has_missing_data = np.isnan(np.array(data)).any(0)
    present_indices = [index for index in converter.indices if amounts[:, index].any()]
    exclusions = {
        index: Exclusion(ExclusionReason.RARE_WITHOUT_PROPERTIES)
        for index in present_indices
        if has_missing_data[index] and is_rare(amounts[:, index]) and index not in requested_indices
    }
    for property_model in properties:
        unmatched = [i for i in present_indices if not property_model.conversion[i].any()]
        if mandatory := [i for i in unmatched if i in requested_indices or amounts[:, i].all()]:
            names = quote_names([space.schema.names[index] for index in mandatory])
            raise InputError(
                f"The {property_model.name} model does not take {names}. Train both models on the "
                "same ingredients, under the same names."
            )
        exclusion = Exclusion(ExclusionReason.UNKNOWN_TO_PROPERTY_MODEL, property_model.name)
        exclusions |= dict.fromkeys(unmatched, exclusion)
    return space.exclude_materials(exclusions)


def _exclude_rare_materials(problem: MixProblem, similar_masses: Floats) -> MixSpace:
    """Exclude the materials that few similar mixes contain, unless the user requests them."""
    requested_indices = _find_requested_indices(problem.space, problem.user_limits)
    exclusions = {
        index: Exclusion(ExclusionReason.RARE_AT_STRENGTH)
        for index in problem.space.free_indices
        if index not in requested_indices and is_rare(similar_masses[:, index])
    }
    space = problem.space.exclude_materials(exclusions)
    require_free_aggregate(space)
    return space
