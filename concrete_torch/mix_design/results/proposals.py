"""The result of a design, and the table of `mixes.csv`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import FINE_AGGREGATES
from concrete_torch.mix_design.constraints.base import CandidateMixes, MixContents
from concrete_torch.mix_design.current_mix import CurrentMix
from concrete_torch.mix_design.materials.contents import is_mass_content
from concrete_torch.mix_design.materials.proportions import PROPORTION_LABELS, build_proportion
from concrete_torch.mix_design.problem import AdmissibleRegion, DesignProblem, Objective
from concrete_torch.mix_design.results.unit_conversion import convert_mix_table
from concrete_torch.mix_design.search.steps import Step

type _Columns = dict[str, Floats | float]


@dataclass(frozen=True)
class Design:
    """The proposals for a problem.

    Attributes:
        problem: The problem, with its selection-bias allowances.
        mixes: [proposals, inputs], the lowest carbon or cost first.
        current_mix: The mix in use, if the user gave one.
        steps: With a current mix, the step of each proposal; otherwise empty.
        requested_count: The number of proposals that the user requested.
    """

    problem: DesignProblem
    mixes: Floats
    current_mix: CurrentMix | None = None
    steps: tuple[Step, ...] = ()
    requested_count: int = 0

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the proposals.

        Returns:
            The table of `mixes.csv`, with a row for each proposal, in the displayed units.
        """
        table = build_mix_table(self.problem, self.mixes, self.current_mix)
        if self.steps:
            table[_avoid_collision("step", table)] = [step.value for step in self.steps]
        return convert_mix_table(self.problem, table)


def build_mix_table(
    problem: DesignProblem, mixes: Floats, current_mix: CurrentMix | None = None
) -> pd.DataFrame:
    """Tabulate the inputs, predictions, carbon, cost and proportions of `mixes` [mixes, inputs]."""
    candidates = problem.create_candidates(mixes)
    columns = {
        **_build_prediction_columns(problem, candidates),
        **build_property_columns(problem, candidates.mixes),
        **build_objective_columns(problem, mixes, current_mix),
        **build_proportion_columns(problem, candidates),
    }
    ranges = problem.reference_ranges
    if ranges.widening or ranges.overridden:
        columns["beyond_practice"] = ranges.compute_max_excess(candidates.masses)
    columns |= build_yield_columns(problem, candidates)
    return append_columns(problem.model.schema.to_frame(candidates.mixes), columns)


def append_columns(inputs: pd.DataFrame, columns: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Return `inputs` with `columns`, each renamed "NAME (design)" if `inputs` has its name."""
    return inputs.assign(
        **{
            _avoid_collision(name, inputs): np.asarray(values)[()]
            for name, values in columns.items()
        }
    )


def list_age_suffixes(problem: DesignProblem) -> list[str]:
    """Return the suffix of each age's columns: none for the primary age, and else as in "_7"."""
    return [f"_{age.days:g}" if index else "" for index, age in enumerate(problem.ages)]


def _avoid_collision(name: str, table: pd.DataFrame) -> str:
    return f"{name} (design)" if name in table else name


def _build_prediction_columns(problem: DesignProblem, candidates: CandidateMixes) -> _Columns:
    prediction = problem.predict_strength(candidates)
    columns: _Columns = {}
    for index, suffix in enumerate(list_age_suffixes(problem)):
        columns[f"predicted{suffix}"] = prediction.mean[:, index]
        columns[f"lower{suffix}"] = prediction.lower[:, index]
        columns[f"upper{suffix}"] = prediction.upper[:, index]
        columns[f"required{suffix}"] = problem.requirements[index].required_mean
        columns[f"allowance{suffix}"] = prediction.allowance[:, index]
    return columns


def build_property_columns(region: AdmissibleRegion, mixes: Floats) -> _Columns:
    """Return the prediction and the interval of each other property."""
    columns: _Columns = {}
    for property_model in region.properties:
        mean, lower, upper = property_model.predict_with_interval(mixes, region.level)
        name = property_model.name
        columns |= {name: mean, f"{name}_lower": lower, f"{name}_upper": upper}
    return columns


def build_objective_columns(
    region: AdmissibleRegion, mixes: Floats, current_mix: CurrentMix | None = None
) -> _Columns:
    """Return the carbon and the cost where they are known, with the savings from `current_mix`."""
    converter = region.space.converter
    columns: _Columns = {}
    for objective in Objective:
        totals = converter.compute_total(objective.material_property, mixes)
        if np.isnan(totals).any():
            continue
        columns[objective.value] = totals
        if current_mix is not None:
            current_total = converter.compute_total(objective.material_property, current_mix.mix)[0]
            if not np.isnan(current_total):
                columns[f"{objective}_saving"] = current_total - totals
    return columns


def build_proportion_columns(region: AdmissibleRegion, candidates: MixContents) -> _Columns:
    """Return the standard sums and ratios, such as water/binder."""
    space, masses = region.space, candidates.masses
    columns: _Columns = {
        name: build_proportion(space.converter, name).evaluate(masses) for name in PROPORTION_LABELS
    }
    if not space.converter.get_role_weights(FINE_AGGREGATES).any():
        del columns["sand_ratio"]
    return columns


def build_yield_columns(region: AdmissibleRegion, candidates: MixContents) -> _Columns:
    """Return the air, the yield, and the mass of each material that is dosed in another unit."""
    space, masses = region.space, candidates.masses
    columns: _Columns = {}
    columns["air"] = space.get_air_fractions(candidates.mixes)
    columns["yield"] = space.compute_yields(candidates.mixes)
    if space.air.unmodeled_fraction:
        columns["air_factor"] = space.air.strength_factor
    for index in space.used_indices:
        if not is_mass_content(space.schema.inputs[index]):
            columns[f"{space.schema.names[index]} in kg/m³"] = masses[:, index]
    return columns
