"""The table of `pareto_front.csv`, and why tested mixes that dominate the front are not on it."""

from collections import Counter
from enum import StrEnum

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.mix_design.constraints.base import ConstraintKind, compute_total_violation
from concrete_torch.mix_design.problem import DesignProblem
from concrete_torch.mix_design.results.proposals import (
    append_columns,
    build_mix_table,
    list_age_suffixes,
)
from concrete_torch.mix_design.results.savings import TrainingMixes
from concrete_torch.mix_design.results.unit_conversion import convert_mix_table
from concrete_torch.mix_design.search.pareto import (
    ParetoFront,
    compute_totals,
    find_dominating_mixes,
)


class DominanceReason(StrEnum):
    """Why a tested mix that dominates the front is not on it. The first that applies is given.

    The values are those of the column `reason`.
    """

    LIMIT = "it violates a limit or a fixed value"
    EXCLUDED_MATERIAL = "it contains a material that the design excludes"
    REFERENCE_RANGE = "its proportions are outside the reference ranges"
    MEASUREMENT = "it measured higher than the model predicts for it"
    ALLOWANCE = "its advantage is smaller than the selection-bias allowance"
    ADJUSTMENT = "it does not dominate once it is adjusted to the design's yield and minimum doses"


def build_front_table(problem: DesignProblem, front: ParetoFront) -> pd.DataFrame:
    """Tabulate the front.

    Args:
        problem: The problem, with its allowances.
        front: The result of `find_pareto_front`.

    Returns:
        The table of `pareto_front.csv`, in the displayed units.
    """
    table, suffixes = build_mix_table(problem, front.mixes), list_age_suffixes(problem)
    omitted = {"beyond_practice", *(f"required{suffix}" for suffix in suffixes)}
    table = table.drop(columns=list(omitted - set(problem.space.schema.names)), errors="ignore")
    columns = {
        **{f"corrected{suffix}": front.strengths[:, i] for i, suffix in enumerate(suffixes)},
        "qualifies": problem.is_feasible(front.mixes),
    }
    return convert_mix_table(problem, append_columns(table, columns))


def explain_dominating_mixes(
    problem: DesignProblem, front: ParetoFront, training: TrainingMixes
) -> pd.DataFrame:
    """Explain each tested mix whose measured strength and recorded contents dominate the front.

    Args:
        problem: The problem, with its allowances.
        front: The result of `find_pareto_front`.
        training: The tested mixes.

    Returns:
        A row for each such mix, in the displayed units and indexed as in `training`: its inputs,
        its carbon and cost, its measured and predicted strengths, and a `DominanceReason`.
    """
    totals = training.yield_factor * compute_totals(problem, front.objectives, training.inputs)
    indices = np.flatnonzero(find_dominating_mixes(front, totals, training.strengths))
    if not len(indices):
        return pd.DataFrame({"reason": []})
    mixes, totals, measured = training.inputs[indices], totals[indices], training.strengths[indices]
    space, candidates = problem.space, problem.create_candidates(mixes)
    prediction = problem.predict_strength(candidates)
    limits = [
        item for item in problem.common_constraints if item.kind is ConstraintKind.PROPERTY_LIMIT
    ]

    def lacks_advantage(strengths: Floats) -> Mask:
        return ~find_dominating_mixes(
            front, totals, np.where(np.isnan(measured), np.nan, strengths)
        )

    masks = {
        DominanceReason.LIMIT: ~training.satisfies_limits[indices]
        | (compute_total_violation(limits, candidates) > 0),
        DominanceReason.EXCLUDED_MATERIAL: mixes[:, list(space.exclusions)].any(1),
        DominanceReason.REFERENCE_RANGE: front.range_constraint.compute_violation(candidates) > 0,
        DominanceReason.MEASUREMENT: lacks_advantage(prediction.mean),
        DominanceReason.ALLOWANCE: lacks_advantage(prediction.corrected_mean),
        DominanceReason.ADJUSTMENT: np.ones(len(mixes), bool),
    }
    columns = {objective.value: totals[:, i] for i, objective in enumerate(front.objectives)}
    for index, suffix in enumerate(list_age_suffixes(problem)):
        columns[f"measured{suffix}"] = measured[:, index]
        columns[f"predicted{suffix}"] = prediction.mean[:, index]
        columns[f"allowance{suffix}"] = prediction.allowance[:, index]
    columns["yield"] = space.compute_yields(mixes) - space.air.unmodeled_fraction
    table = convert_mix_table(problem, append_columns(space.schema.to_frame(mixes), columns))
    reasons = [list(masks)[index] for index in np.array(list(masks.values())).argmax(0)]
    table.insert(0, "reason", np.array(reasons, object), allow_duplicates=True)
    return table.set_axis(indices)


def describe_dominating_mixes(table: pd.DataFrame) -> list[str]:
    """Summarise the result of `explain_dominating_mixes`.

    Args:
        table: The dominating mixes.

    Returns:
        One line for each reason, the most frequent first.
    """
    return [
        f"For {count} of them, {reason}." if len(table) > 1 else f"The reason is that {reason}."
        for reason, count in Counter(table.iloc[:, 0]).most_common()
    ]
