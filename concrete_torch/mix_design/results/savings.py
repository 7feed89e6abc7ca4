"""Comparison of a design with the existing mixes: the training mixes and the current mix."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.base import Constraint
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.results.proposals import Design
from concrete_torch.mix_design.results.unit_conversion import get_objective_conversion

# The model file stores the training mixes in float32.
_FLOAT32_TOLERANCE = 1e-6
# A measured air content may differ from the design's by this many percentage points.
_AIR_TOLERANCE = 1.0


class TrainingMixes(NamedTuple):
    """The distinct compositions of the training table, compared with a specification.

    Attributes:
        inputs: [mixes, inputs], as recorded, at the primary age.
        strengths: [mixes, ages], the mean result after the correction for air, or NaN.
        satisfies_limits: [mixes], for the limits and the fixed values.
        qualifies: [mixes], whether every required mean is also reached.
        yield_factor: The factor on carbon and cost for the air that the design adds.
    """

    inputs: Floats
    strengths: Floats
    satisfies_limits: Mask
    qualifies: Mask
    yield_factor: float


def evaluate_training_mixes(problem: DesignProblem) -> pd.DataFrame:
    """Check each composition that was tested at the primary age against the specification.

    A composition qualifies if it satisfies the limits and fixed values, and its mean measured
    strength reaches the required mean at every age. Its other properties are predicted. Air that
    the design adds lowers its strength and increases its yield, as for a proposal.

    Args:
        problem: The problem whose requirements apply.

    Returns:
        A row for each composition, with the columns `inputs` (an array), `objective`, `measured`
        and `qualifies`.
    """
    training = collect_training_mixes(problem)
    columns = {
        "inputs": list(training.inputs),
        "objective": problem.compute_objective(training.inputs) * training.yield_factor,
        "measured": training.strengths[:, 0],
        "qualifies": training.qualifies,
    }
    return pd.DataFrame(columns).dropna()


def collect_training_mixes(problem: DesignProblem) -> TrainingMixes:
    """Return every composition, checked as `evaluate_training_mixes` describes."""
    space, air = problem.space, problem.space.air
    compositions, measured = _collect_measured_strengths(problem)
    candidates = problem.create_candidates(compositions)
    mask = np.count_nonzero(compositions[:, space.exclusive_indices], axis=1) <= 1
    for property_limit in problem.property_limits:
        mask &= property_limit.remove_allowances().compute_violation(candidates) <= 0
    for limit in problem.limits:
        mask &= limit.compute_violation(candidates) <= _FLOAT32_TOLERANCE
    for index, value in space.fixed_values.items():
        tolerance = _AIR_TOLERANCE if index in air.input_indices else 0
        mask &= np.isclose(compositions[:, index], value, atol=tolerance)
    required_means = problem.strength_targets.required_mean
    is_strong = (measured >= required_means * (1 - _FLOAT32_TOLERANCE)).all(1)
    yield_factor = (1 - air.fraction) / (1 - air.fraction + air.unmodeled_fraction)
    return TrainingMixes(compositions, measured, mask, mask & is_strong, yield_factor)


def compute_savings(design: Design) -> pd.DataFrame:
    """Compare the best proposal with the current mix and the qualifying training mixes.

    Args:
        design: The design to compare.

    Returns:
        A row for each reference, with the columns `against`, `reference`, `proposal` and
        `saving (%)`, in the displayed units. A negative saving is an increase.
    """
    problem = design.problem
    references = {}
    if design.current_mix is not None:
        references["Today's mix"] = problem.compute_objective(design.current_mix.mix)[0]
    objective = evaluate_training_mixes(problem).query("qualifies")["objective"]
    if count := len(objective):
        references["The best tested mix that qualifies"] = objective.min()
        references[f"The median of the {count} tested mixes that qualify"] = objective.median()
    table = pd.DataFrame(
        {"against": list(references), "reference": np.array(list(references.values()), float)}
    )
    table["proposal"] = problem.compute_objective(design.mixes[:1])[0]
    table[["reference", "proposal"]] *= get_objective_conversion(
        problem.units, problem.objective
    ).factor
    table["saving (%)"] = 100 * (1 - table["proposal"] / table["reference"])
    return table


def list_unmet_requirements(problem: DesignProblem, mix: Floats) -> list[str]:
    """Describe what an existing `mix` [1, inputs] violates, with no allowance for bias."""
    candidates = problem.create_candidates(mix)
    strengths = problem.predict_mean_strength(mix, problem.ages)[0]
    limits: list[Constraint] = [*problem.limits]
    limits += [limit.remove_allowances() for limit in problem.property_limits]
    return [
        *(
            f"the required mean {requirement.age.description}"
            for requirement, strength in zip(problem.requirements, strengths, strict=True)
            if strength < requirement.required_mean
        ),
        *(limit.description for limit in limits if limit.compute_violation(candidates)[0] > 0),
    ]


def _collect_measured_strengths(problem: DesignProblem) -> tuple[Floats, Floats]:
    """Return the distinct compositions, and their mean strengths [compositions, ages] or NaN."""
    domain, age_index = problem.model.domain, problem.model.schema.age_index
    inputs = domain.replicate_inputs.double().numpy()
    strengths = domain.replicate_mean_targets.double().numpy() * problem.space.air.strength_factor
    compositions, composition_indices = np.unique(
        problem.set_age(inputs, problem.age), axis=0, return_inverse=True
    )
    measured = np.full((len(compositions), len(problem.requirements)), np.nan)
    for column, age in enumerate(problem.ages):
        is_at_age = np.ones(len(inputs), bool)
        if age.input_value is not None:
            is_at_age = np.isclose(inputs[:, age_index], age.input_value)
        measured[composition_indices[is_at_age], column] = strengths[is_at_age]
    return compositions, measured
