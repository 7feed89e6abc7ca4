"""The history of a campaign: the best mix after each round, and forecasts against results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.sheets import build_sheet
from concrete_torch.data.units import get_base_factor, parse_unit
from concrete_torch.mix_design.results.unit_conversion import get_objective_conversion
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.mix_design.trials.problem import TrialProblem
from concrete_torch.mix_design.trials.tables import align_mixes

# A row of results belongs to a forecast if no content differs by more than this fraction of its
# range. A laboratory may have corrected a content that it batched otherwise.
_MAX_CORRECTION = 0.25
_FORECAST_COLUMNS = ["predicted", "allowance", "lower", "upper", "probability"]


class RoundRecord(NamedTuple):
    """One file of a campaign's training data.

    Attributes:
        name: The file's name, for display.
        mixes: The mixes in it, under the model's names and units.
        forecasts: The `mixes.csv` that was written with it, or None.
    """

    name: str
    mixes: pd.DataFrame
    forecasts: pd.DataFrame | None


class Campaign(NamedTuple):
    """The results so far, in the displayed units.

    Attributes:
        mixes: For each tested mix, its `round`, `objective`, `measured` strength at the primary
            age, and whether it `qualifies`.
        rounds: For each round, its `file`, its counts of `tested` and `qualifying` mixes, and the
            `best` objective so far.
        forecasts: For each earlier trial with a forecast, its `round`, `mix`, `forecast`, `lower`,
            `upper`, `probability`, `measured` (NaN if pending) and whether it `qualifies`.
    """

    mixes: pd.DataFrame
    rounds: pd.DataFrame
    forecasts: pd.DataFrame


def summarize_campaign(problem: TrialProblem, records: Sequence[RoundRecord]) -> Campaign:
    """Assign each tested mix to the first of `records` that lists it, or else to round 0."""
    round_indices = np.zeros(len(problem.tested_mixes), int)
    for index, record in reversed(list(enumerate(records))):
        round_indices[
            problem.match_mixes(problem.tested_mixes, _align_table(problem, record.mixes)) >= 0
        ] = index
    region = problem.region
    factor = get_objective_conversion(region.units, region.objective).factor
    mixes = pd.DataFrame(
        {
            "round": round_indices,
            "objective": factor * region.compute_objective(problem.tested_mixes),
            "measured": region.units.convert_strength(problem.measured_strengths[:, 0]),
            "qualifies": problem.qualifies,
        }
    )
    names = [record.name for record in records] or ["the model's table"]
    rounds = pd.DataFrame(
        {
            "round": index,
            "file": name,
            "tested": mixes.loc[round_indices == index, "measured"].count(),
            "qualifying": mixes.loc[round_indices == index, "qualifies"].sum(),
            "best": mixes.loc[(round_indices <= index) & problem.qualifies, "objective"].min(),
        }
        for index, name in enumerate(names)
    )
    forecasts = [
        row
        for index, record in enumerate(records)
        for row in _match_forecasts(problem, record, index)
    ]
    columns = ["round", "mix", "forecast", "lower", "upper", "probability", "measured", "qualifies"]
    return Campaign(mixes, rounds, pd.DataFrame(forecasts, columns=columns))


def _extract_forecasts(table: pd.DataFrame, units: DisplayUnits) -> pd.DataFrame:
    """Return the forecast, its interval and its probability, in the displayed unit."""
    forecasts = pd.DataFrame(np.nan, table.index, _FORECAST_COLUMNS)
    for header in table.columns:
        name, _, unit_text = header.partition(" (")
        if name in _FORECAST_COLUMNS:
            unit = parse_unit(unit_text) or units.target_unit
            factor = get_base_factor(unit) / get_base_factor(units.strength_unit)
            values = pd.to_numeric(table[header], errors="coerce")
            forecasts[name] = values if name == "probability" else factor * values
    forecasts["predicted"] -= forecasts.pop("allowance")
    return forecasts


def _align_table(problem: TrialProblem, table: pd.DataFrame) -> Floats:
    return np.nan_to_num(align_mixes(build_sheet(table), problem.schema).values)


def _match_forecasts(
    problem: TrialProblem, record: RoundRecord, round_index: int
) -> list[tuple[float, ...]]:
    """Pair each mix of `record` with the nearest forecast, if that is for the primary age."""
    table, schema, units = record.forecasts, problem.schema, problem.region.units
    if table is None or not len(record.mixes):
        return []
    forecasts = _extract_forecasts(table, units)
    age_name = None if schema.age_index is None else schema.names[schema.age_index]
    if age_name in table and not np.allclose(
        table[age_name], problem.targets[0].age.input_value or 0
    ):
        return []
    planned = problem.scale_contents(_align_table(problem, table))
    batched = _align_table(problem, record.mixes)
    distances = np.abs(planned[:, None] - problem.scale_contents(batched)).max(2)
    matches, rows = problem.match_mixes(batched, problem.tested_mixes), []
    for index, row_index in enumerate(distances.argmin(1)):
        if (
            distances[:, row_index].argmin() != index
            or distances[index, row_index] > _MAX_CORRECTION
        ):
            continue
        match = matches[row_index]
        measured = problem.unadjusted_strengths[match] if match >= 0 else np.nan
        forecast, measured = forecasts.iloc[index], units.convert_strength(measured)
        if forecast.isna().any():
            continue
        rows.append(
            (round_index, index + 1, *forecast, measured, match >= 0 and problem.qualifies[match])
        )
    return rows
