"""Every value that a design's report, tables and batch sheet display."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.units import get_base_factor
from concrete_torch.evaluation.inspection.age_curves import AgeCurves, compute_age_curves
from concrete_torch.mix_design.constraints.base import CandidateMixes
from concrete_torch.mix_design.constraints.reference_ranges import ReferenceQuantity, ReferenceRange
from concrete_torch.mix_design.problem import DesignProblem, Objective
from concrete_torch.mix_design.results.front import build_front_table, explain_dominating_mixes
from concrete_torch.mix_design.results.proposals import Design, build_mix_table
from concrete_torch.mix_design.results.recommendation import Recommendation, build_recommendation
from concrete_torch.mix_design.results.savings import (
    TrainingMixes,
    collect_training_mixes,
    compute_savings,
)
from concrete_torch.mix_design.results.unit_conversion import (
    convert_mix_table,
    get_objective_conversion,
)
from concrete_torch.mix_design.search.pareto import ParetoFront, compute_totals, find_non_dominated
from concrete_torch.mix_design.search.space import MixSpace
from concrete_torch.mix_design.specification.ages import DesignAge
from concrete_torch.mix_design.specification.air import AIR_TOLERANCE
from concrete_torch.mix_design.specification.strength import get_specified_at_28_days

_NEIGHBOUR_COUNT = 3
_MAX_AGE_CURVE_COUNT = 8
# A trial is also tested at each of these ages, in days, that the training data have.
_STANDARD_TEST_AGES = (7, DEFAULT_AGE_DAYS)


class RuleCheck(NamedTuple):
    """One exposure rule, evaluated for the compared mixes.

    Attributes:
        values: [compared mixes], the limited quantity, or NaN where it is unknown.
        is_violated: [compared mixes].
    """

    values: Floats
    is_violated: Mask


class RangeCheck(NamedTuple):
    """One reference range, evaluated for several sets of mixes.

    Attributes:
        reference_range: The quantity and its range.
        values: [compared mixes], the quantity.
        excess: [compared mixes], the distance outside the range in range widths; negative inside.
        similar_values: [similar mixes], the quantity.
        training_values: [distinct training rows], the quantity.
    """

    reference_range: ReferenceRange
    values: Floats
    excess: Floats
    similar_values: Floats
    training_values: Floats


class JointRangeCheck(NamedTuple):
    """The joint reference ranges of water and water reducer. Each field is [compared mixes].

    Attributes:
        precedent_counts: The number of similar mixes with no more water and no higher dose.
        precedent_excess: The distance from enough precedents, in range widths.
        water_binder: The water/binder ratio.
        min_water_binder: The lowest ratio allowed at the mix's dose.
        water_binder_excess: The distance from an allowed ratio and dose, in range widths.
    """

    precedent_counts: Integers
    precedent_excess: Floats
    water_binder: Floats
    min_water_binder: Floats
    water_binder_excess: Floats


class TradeOffPanel(NamedTuple):
    """One objective against the strength at one age, in the displayed units.

    Each set of points is [2, points]: the strengths, and then the carbon or cost.

    Attributes:
        objective: The quantity on the vertical axis.
        age: The age of the strengths.
        required_mean: The required mean at that age.
        front: Every point of the front, minus the allowance.
        envelope: The points that are not dominated in these two criteria, by strength.
        compared: The proposals minus the allowance, and then any current mix without one.
        measured: The measured results of the training mixes, or NaN.
    """

    objective: Objective
    age: DesignAge
    required_mean: float
    front: Floats
    envelope: Floats
    compared: Floats
    measured: Floats


@dataclass(frozen=True)
class DesignSummary:
    """The computed content of a design's outputs.

    The compared mixes are the proposals, followed by the current mix if there is one.

    Attributes:
        design: The design.
        recommendation: The text that opens the outputs.
        mixes: [compared mixes, inputs], at the primary age.
        masses: [compared mixes, inputs], in kg/m³.
        mix_table: The columns of `mixes.csv` without `step`, for the compared mixes.
        interval: The ends of the best proposal's prediction interval at the primary age.
        age_curves: The first eight proposals' strengths by age, or None without an age curve.
        savings: The result of `compute_savings`.
        range_checks: The check of each reference range.
        joint_range_check: The check of the joint reference ranges.
        exposure_checks: The check of each of the problem's `exposure.limits`.
        air_check: The check of the exposure classes' air content in per cent, if they set one.
        specified_at_28_days: The strength to compare with the exposure classes' minimum.
        front_table: The table of `pareto_front.csv`.
        trade_offs: A panel for each objective of the front, and each age.
        training_mixes: The tested compositions.
        dominating_mixes: Those that dominate the front, each with the reason that it is not on it.
        nearest_mixes: The nearest training mixes to each proposal, whose index is in `query`.
        material_table: The role and properties of each material that a proposal may contain.
        trial_ages: The ages in days at which to test a trial, or none without an age input.
    """

    design: Design
    recommendation: Recommendation
    mixes: Floats
    masses: Floats
    mix_table: pd.DataFrame
    interval: tuple[float, float]
    age_curves: AgeCurves | None
    savings: pd.DataFrame
    range_checks: dict[ReferenceQuantity, RangeCheck]
    joint_range_check: JointRangeCheck
    exposure_checks: list[RuleCheck]
    air_check: RuleCheck | None
    specified_at_28_days: float
    front_table: pd.DataFrame
    trade_offs: list[TradeOffPanel]
    training_mixes: TrainingMixes
    dominating_mixes: pd.DataFrame
    nearest_mixes: pd.DataFrame
    material_table: pd.DataFrame
    trial_ages: list[float]


def summarize_design(design: Design, front: ParetoFront) -> DesignSummary:
    """Compute the content of a design's outputs.

    Args:
        design: The design to summarise.
        front: The result of `find_pareto_front`.

    Returns:
        The values to render.
    """
    problem, proposal_count = design.problem, len(design.mixes)
    mixes = design.mixes
    if design.current_mix is not None:
        mixes = np.vstack((mixes, design.current_mix.mix))
    candidates = problem.create_candidates(mixes)
    masses = np.nan_to_num(candidates.masses)
    prediction = problem.predict_strength(candidates)
    is_proposal = np.arange(len(mixes)) < proposal_count
    strengths = np.where(is_proposal[:, None], prediction.corrected_mean, prediction.mean)
    training = collect_training_mixes(problem)
    proposals = candidates.mixes[is_proposal]
    return DesignSummary(
        design=design,
        recommendation=build_recommendation(design),
        mixes=candidates.mixes,
        masses=masses,
        mix_table=build_mix_table(problem, mixes, design.current_mix),
        interval=(prediction.lower[0, 0], prediction.upper[0, 0]),
        age_curves=_compute_displayed_curves(problem, proposals[:_MAX_AGE_CURVE_COUNT]),
        savings=compute_savings(design),
        range_checks=_check_ranges(problem, masses),
        joint_range_check=_check_joint_ranges(problem, masses),
        exposure_checks=[
            RuleCheck(limit.compute_value(candidates), limit.compute_violation(candidates) > 0)
            for limit in problem.exposure.limits
        ],
        air_check=_check_air(problem, candidates, is_proposal),
        specified_at_28_days=get_specified_at_28_days(problem.requirements),
        front_table=build_front_table(problem, front),
        trade_offs=_build_trade_offs(problem, front, mixes, strengths, training),
        training_mixes=training,
        dominating_mixes=explain_dominating_mixes(problem, front, training),
        nearest_mixes=convert_mix_table(
            problem, problem.model.find_nearest_mixes(proposals, _NEIGHBOUR_COUNT)
        ),
        material_table=_build_material_table(problem.space),
        trial_ages=_list_trial_ages(problem),
    )


def _build_trade_offs(
    problem: DesignProblem,
    front: ParetoFront,
    mixes: Floats,
    strengths: Floats,
    training: TrainingMixes,
) -> list[TradeOffPanel]:
    units, objectives = problem.units, front.objectives
    factors = np.array([get_objective_conversion(units, item).factor for item in objectives])
    training_totals = training.yield_factor * compute_totals(problem, objectives, training.inputs)
    point_sets = [
        (units.convert_strength(set_strengths), factors * totals)
        for set_strengths, totals in (
            (front.strengths, front.totals),
            (strengths, compute_totals(problem, objectives, mixes)),
            (training.strengths, training_totals),
        )
    ]
    panels = []
    for row, objective in enumerate(objectives):
        for column, (age, _, required_mean, *_) in enumerate(problem.requirements):
            points, compared, measured = (
                np.array([x[:, column], y[:, row]]) for x, y in point_sets
            )
            envelope = points[:, find_non_dominated(points.T * [-1, 1])]
            envelope = envelope[:, envelope[0].argsort()]
            displayed_mean = units.convert_strength(required_mean)
            panels.append(
                TradeOffPanel(objective, age, displayed_mean, points, envelope, compared, measured)
            )
    return panels


def _compute_displayed_curves(problem: DesignProblem, mixes: Floats) -> AgeCurves | None:
    factor = problem.units.convert_strength(problem.space.air.strength_factor)
    if (curves := compute_age_curves(problem.model, mixes, problem.level, factor)) is None:
        return None
    return curves._replace(target=replace(curves.target, unit=problem.units.strength_unit))


def _check_ranges(problem: DesignProblem, masses: Floats) -> dict[ReferenceQuantity, RangeCheck]:
    space, reference = problem.space, problem.reference_ranges
    training_masses = space.converter.compute_masses(np.unique(space.training_inputs, axis=0))
    ranges = {quantity: item.convert(problem.units) for quantity, item in reference.ranges.items()}
    return {
        quantity: RangeCheck(
            reference_range,
            values=reference_range.expression.evaluate(masses),
            excess=reference_range.compute_excess(masses),
            similar_values=reference_range.expression.evaluate(reference.similar_masses),
            training_values=reference_range.expression.evaluate(training_masses),
        )
        for quantity, reference_range in ranges.items()
    }


def _check_joint_ranges(problem: DesignProblem, masses: Floats) -> JointRangeCheck:
    reference = problem.reference_ranges
    return JointRangeCheck(
        reference.count_precedents(masses),
        reference.compute_precedent_excess(masses),
        reference.water_binder.evaluate(masses),
        reference.compute_min_water_binder(masses),
        reference.compute_water_binder_excess(masses),
    )


def _check_air(
    problem: DesignProblem, candidates: CandidateMixes, is_proposal: Mask
) -> RuleCheck | None:
    if (requirement := problem.exposure.air) is None:
        return None
    fractions = problem.space.get_air_fractions(candidates.mixes)
    if not problem.space.air.input_indices:
        # Without an air input, the air content of the current mix is unknown.
        fractions = np.where(is_proposal, fractions, np.nan)
    return RuleCheck(100 * fractions, fractions < requirement.minimum - AIR_TOLERANCE)


def _build_material_table(space: MixSpace) -> pd.DataFrame:
    rows, mass_unit = [], space.units.mass_unit
    for index in space.used_indices:
        column, material = space.schema.inputs[index], space.converter.materials[index]
        rows.append(
            {
                "material": space.units.convert_column(column).name,
                "role": (column.role or "").replace("_", " "),
                f"{mass_unit} CO₂e per {mass_unit}": material.carbon,
                f"price per {mass_unit}": material.price * get_base_factor(mass_unit),
                "specific gravity": material.specific_gravity,
                "source of the carbon factor": material.source,
            }
        )
    return pd.DataFrame(rows)


def _list_trial_ages(problem: DesignProblem) -> list[float]:
    schema = problem.model.schema
    if (index := schema.age_index) is None:
        return []
    days_per_unit = get_base_factor(schema.inputs[index].unit)
    training_days = problem.space.training_inputs[:, index] * days_per_unit
    ages = {age.days or DEFAULT_AGE_DAYS for age in problem.ages}
    ages |= {days for days in _STANDARD_TEST_AGES if np.isclose(training_days, days).any()}
    return sorted(ages)
