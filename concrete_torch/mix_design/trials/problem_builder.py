"""Validation of the settings and tables of a round of trials, which gives a `TrialProblem`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.column_roles import AGGREGATES, INGREDIENTS
from concrete_torch.data.columns import parse_header
from concrete_torch.data.schema import COMPRESSIVE, Schema, Target
from concrete_torch.data.sheets import build_sheet
from concrete_torch.data.validation.extra_columns import FindingKind
from concrete_torch.errors import InputError, require_at_least, require_choice
from concrete_torch.io.sheet import Sheet
from concrete_torch.mix_design.materials.roles import require_essential_roles
from concrete_torch.mix_design.problem import AdmissibleRegion
from concrete_torch.mix_design.problem_builder import build_region, restrict_to_batchable
from concrete_torch.mix_design.search.validation import require_specific_roles
from concrete_torch.mix_design.specification.codes import Standard
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.mix_design.specification.exposure_classes import load_exposure_classes
from concrete_torch.mix_design.specification.exposure_requirements import find_air_requirement
from concrete_torch.mix_design.specification.input_ranges import InputRanges
from concrete_torch.mix_design.specification.quantities import parse_number, parse_number_and_unit
from concrete_torch.mix_design.specification.settings import TableSource
from concrete_torch.mix_design.specification.strength import (
    INCH_POUND_UNITS,
    parse_code,
    parse_requirements,
    require_compressive_strength,
)
from concrete_torch.mix_design.trials.problem import CandidateList, StrengthTarget, TrialProblem
from concrete_torch.mix_design.trials.settings import TrialSettings
from concrete_torch.mix_design.trials.tables import (
    add_unmodeled_ingredients,
    align_mixes,
    extract_valid_mixes,
    infer_schema,
    parse_cells,
    read_mixes,
    read_ranges,
)
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.optimizers import ALGORITHMS

MAX_TRIAL_COUNT = 100
# Aggregates may leave their tested range by this fraction, since they correct a mix's yield.
_YIELD_CORRECTION = 0.3
# The range of an aggregate is taken as at least this fraction of its largest content.
_MIN_AGGREGATE_RANGE = 0.1
_REFERENCE_MIX_COUNT = 256


def build_trial_problem(
    model: StrengthModel | None, settings: TrialSettings, step: float
) -> TrialProblem:
    """Validate `settings`, and read their tables.

    Args:
        model: The strength model, or None before the first results.
        settings: The settings to validate.
        step: The largest distance from a tested mix, in ranges.

    Returns:
        The problem.

    Raises:
        InputError: If a setting or a table is invalid, or is incompatible with `model`.
    """
    _validate_settings(model, settings)
    sheet = None
    if settings.candidates is not None:
        sheet = read_mixes(settings.candidates, None if model is None else model.schema)
    elif settings.ranges is not None:
        bounds, limits = read_ranges(settings.ranges)
        sheet = build_sheet(bounds)
        settings = replace(settings, limits={**limits, **settings.limits})

    targets: tuple[StrengthTarget, ...] = ()
    if model is not None:
        targets = _parse_targets(model, settings)
        model = add_unmodeled_ingredients(model, sheet)
        schema = model.schema
    elif sheet is not None:
        schema = infer_schema(sheet, _create_target(settings))
    else:
        raise InputError(
            "suggest needs a model of earlier results (run=), the materials' ranges (ranges=FILE) "
            "or a list of mixes (candidates=FILE)."
        )

    candidates = None
    if sheet is not None and settings.candidates is not None:
        values = _align_candidates(sheet, schema)
        table = settings.candidates
        if not isinstance(table, pd.DataFrame):
            table = parse_cells(sheet)
        ranges, step = _get_candidate_ranges(schema, model, values), np.inf
        widths = ranges.upper - ranges.lower
        region = _build_region(ranges, settings, model, targets)
        candidates = CandidateList(table, _complete_candidates(region, model, sheet, values))
    else:
        ranges, widths = _get_search_ranges(schema, model, sheet, step, settings.seed)
        region = _build_searchable_region(_build_region(ranges, settings, model, targets), model)
        step = np.inf if model is None else step

    sheets = [read_mixes(source, schema) for source in _list_pending(settings)]
    cast_values = [_read_cast_mixes(item, region, model) for item in sheets]
    cast = np.vstack([np.empty((0, len(widths))), *cast_values])
    has_water_range = sheet is not None and any(
        parse_header(name).role == "water" for name in sheet.names
    )
    return TrialProblem(region, model, targets, widths, step, cast, candidates, has_water_range)


def _validate_settings(model: StrengthModel | None, settings: TrialSettings) -> None:
    count = settings.count
    if not isinstance(count, Integral) or count > MAX_TRIAL_COUNT:
        raise InputError(f"count must be a whole number up to {MAX_TRIAL_COUNT}; got {count!r}.")
    require_at_least("count", count, 1)
    require_at_least("seed", settings.seed, 0)
    require_choice("optimizer", settings.optimizer, ALGORITHMS)
    if settings.candidates is not None and settings.ranges is not None:
        raise InputError("Set either candidates or ranges. To filter candidates, use limits.")
    if settings.step is not None and (model is None or settings.candidates is not None):
        raise InputError("step applies only to a search around tested mixes. Remove step=.")


def _parse_targets(model: StrengthModel, settings: TrialSettings) -> tuple[StrengthTarget, ...]:
    require_compressive_strength(model.schema.target)
    if settings.strength is None:
        raise InputError(
            "suggest needs strength=, the mean strength to reach, such as strength=45."
        )
    # Only the parsed values are used, so the code's margin has no effect.
    unit = model.schema.target.unit
    code = parse_code(Standard.ACI, None, None, unit)
    display_unit = DisplayUnits.from_setting(settings.units, unit).strength_unit
    requirements = parse_requirements(model, settings.strength, settings.age, code, display_unit)
    return tuple(StrengthTarget(item.age, item.specified) for item in requirements)


def _create_target(settings: TrialSettings) -> Target:
    """Return the target of a first round: in the inch-pound unit of `strength`, or else in MPa."""
    strengths = [] if settings.strength is None else np.atleast_1d(settings.strength).tolist()
    units = [parse_number_and_unit(value, "strength")[1] for value in strengths]
    unit = next((unit for unit in units if unit in INCH_POUND_UNITS), "MPa")
    return Target("strength", COMPRESSIVE, unit)


def parse_step(step: float | str) -> float:
    """Parse the setting `step` into a positive fraction."""
    if not 0 < (fraction := parse_number(step, None, "step")) <= 5:
        raise InputError(f"step must be a fraction above 0, such as 0.3 or 30%; got {step}.")
    return fraction


def _list_pending(settings: TrialSettings) -> Sequence[TableSource]:
    if isinstance(settings.pending, str | Path | pd.DataFrame):
        return [settings.pending]
    return settings.pending or []


def _align_candidates(sheet: Sheet, schema: Schema) -> Floats:
    aligned = align_mixes(sheet, schema)
    for finding in aligned.findings:
        if finding.kind is FindingKind.INVALID:
            raise InputError(
                f"candidates: row {sheet.cells.index[int(finding.rows.argmax())]} has "
                f"{finding.description}. Correct or remove it."
            )
    if not len(aligned.values):
        raise InputError("candidates has no rows.")
    return aligned.values


def _complete_candidates(
    region: AdmissibleRegion, model: StrengthModel | None, sheet: Sheet, values: Floats
) -> Floats:
    """Fill in the missing cells: from `fixed`, or with 0 for an optional ingredient."""
    schema = region.space.schema
    values = _fill_missing(region, values)
    if model is not None:
        # A column that the list lacks is constant if it was constant in training.
        is_constant = (model.domain.input_min == model.domain.input_max).numpy()
        is_filled = np.isnan(values) & is_constant
        values = np.where(is_filled, model.domain.input_min.numpy(), values)
    is_invalid = np.isnan(values) | (values < 0) & [bool(c.categories) for c in schema.inputs]
    for row, index in np.argwhere(is_invalid).tolist():
        raise InputError(
            f"candidates: row {sheet.cells.index[row]} has no '{schema.names[index]}' that the "
            "model takes. Correct it, or give one value for all rows as fixed.NAME=VALUE."
        )
    if model is not None:
        factors = region.space.converter.get_property(region.objective.material_property)
        masses = region.space.converter.compute_masses(values)
        is_unknown = (masses != 0).any(0) & (factors != 0) & np.isnan(masses + factors).any(0)
        if is_unknown.any():
            names = quote_names([schema.names[index] for index in np.flatnonzero(is_unknown)])
            raise InputError(
                f"No {region.objective.material_property.label} or no unit is known for {names}. "
                "Set it in a table with the columns material, carbon and price (materials=FILE)."
            )
    return values


def _fill_missing(region: AdmissibleRegion, values: Floats) -> Floats:
    space, defaults = region.space, np.full(values.shape[1], np.nan)
    optional = set(space.schema.get_indices(INGREDIENTS)) - set(space.schema.required_indices)
    defaults[list(optional)] = 0
    defaults[list(space.fixed_values)] = list(space.fixed_values.values())
    return np.where(np.isnan(values), defaults, values)


def _read_cast_mixes(sheet: Sheet, region: AdmissibleRegion, model: StrengthModel | None) -> Floats:
    schema = region.space.schema
    aligned = align_mixes(sheet, schema)
    required = [
        k for k in schema.get_indices(["cement", "water"]) if np.isnan(aligned.values[:, k]).all()
    ]
    if required and len(aligned.values):
        raise InputError(
            f"pending: a table lacks '{schema.names[required[0]]}'. Give a batch sheet, or a table "
            "with a row for each mix."
        )
    values = _fill_missing(region, extract_valid_mixes(aligned, schema))
    return np.nan_to_num(values) if model is None else model.encoder.impute_missing(values)


def _get_candidate_ranges(
    schema: Schema, model: StrengthModel | None, values: Floats
) -> InputRanges:
    if model is not None:
        values = np.vstack(
            (model.domain.training_inputs.numpy(), model.encoder.impute_missing(values))
        )
    values = np.nan_to_num(values)
    return InputRanges(schema, values.min(0), values.max(0), values)


def _get_search_ranges(
    schema: Schema, model: StrengthModel | None, bounds: Sheet | None, step: float, seed: int
) -> tuple[InputRanges, Floats]:
    """Return the box to search, and the width of each input's range.

    The box is the user's range where there is one, and else the tested range extended by `step`.
    """
    stated = np.full((2, len(schema.inputs)), np.nan)
    if bounds is not None:
        aligned = align_mixes(bounds, schema)
        stated = aligned.values
        if unknown := [name for name in bounds.names if name not in aligned.matches.values()]:
            raise InputError(
                f"ranges: {quote_names(unknown)} is neither a known material nor an input of the "
                "model. Name it by its kind, such as 'filler (NAME)' or 'pozzolan (NAME)'."
            )
        if schema.age_index is not None:
            stated[:, schema.age_index] = np.nan
    if model is None:
        points = qmc.Sobol(len(schema.inputs), rng=seed).random(_REFERENCE_MIX_COUNT)
        widths = stated[1] - stated[0]
        return InputRanges(schema, stated[0], stated[1], stated[0] + points * widths), widths

    _, lower, upper, training_inputs = InputRanges.from_model(model)
    is_ingredient = np.array([column.role in INGREDIENTS for column in schema.inputs])
    is_aggregate = np.array([column.role in AGGREGATES for column in schema.inputs])
    widths = np.maximum(upper - lower, _MIN_AGGREGATE_RANGE * upper * is_aggregate)
    margins = step * widths * is_ingredient
    lower = np.where(is_ingredient, np.maximum(lower - margins, 0), lower)
    lower = lower * (1 - _YIELD_CORRECTION * is_aggregate)
    upper = (upper + margins) * (1 + _YIELD_CORRECTION * is_aggregate)
    lower, upper = np.where(np.isnan(stated), (lower, upper), stated)
    widths = np.fmax(widths, stated[1] - stated[0])
    return InputRanges(schema, lower, upper, training_inputs), widths


def _build_region(
    ranges: InputRanges,
    settings: TrialSettings,
    model: StrengthModel | None,
    targets: Sequence[StrengthTarget],
) -> AdmissibleRegion:
    classes = load_exposure_classes(settings.exposure, settings.exposure_rules)
    air_requirement = find_air_requirement(classes, ranges.schema.target)
    days = targets[0].age.days if targets else None
    device = "cpu" if model is None else model.device
    return build_region(ranges, settings, days, classes, air_requirement, device)


def _build_searchable_region(
    region: AdmissibleRegion, model: StrengthModel | None
) -> AdmissibleRegion:
    space = region.space
    if model is not None:
        require_essential_roles(space.schema)
    else:
        if not all(map(space.schema.get_indices, (["cement"], ["water"], AGGREGATES))):
            raise InputError(
                "ranges needs a row for the cement, for the water and for an aggregate; got "
                f"{quote_names(space.schema.names)}."
            )
        # Random points of the box do not yield 1 m³, which would be reported as a wrong unit.
        mixes = space.project(space.training_inputs)
        mixes = np.where(np.isnan(mixes), space.training_inputs, mixes)
        region = replace(region, space=replace(space, training_inputs=mixes))
    region = restrict_to_batchable(region)
    require_specific_roles(region.space, region.user_limits, region.exposure.classes)
    return region
