"""Conversion of a table of mixes to the units that the user requested."""

import re

import pandas as pd

from concrete_torch.mix_design.problem import AdmissibleRegion, Objective
from concrete_torch.mix_design.specification.display_units import (
    Conversion,
    DisplayUnits,
    find_conversion,
    get_display_unit,
)

# These columns are strengths. They may have an age as a suffix, as in `predicted_7`.
_STRENGTH_PATTERN = re.compile(
    r"(?:predicted|lower|upper|required|allowance|corrected|measured|target)(?:_[\d.]+)?"
)
_MASS_SUFFIX = " in kg/m³"


def get_objective_conversion(units: DisplayUnits, objective: Objective) -> Conversion:
    """Return the displayed unit of carbon or cost, and the factor from its value per m³."""
    if objective is Objective.COST:
        return Conversion(f"per {units.volume_unit}", units.cubic_metres_per_volume)
    return Conversion(f"{units.mass_unit} CO₂e/{units.volume_unit}", units.convert(1.0, "kg/m³"))


def find_column_conversion(region: AdmissibleRegion, name: str) -> Conversion:
    """Return the conversion of the column `name` of `mixes.csv`. Its unit is None for a ratio."""
    units, schema = region.units, region.space.schema
    if name in schema.names:
        column = schema.inputs[schema.names.index(name)]
        return find_conversion(get_display_unit(column), units.system)
    name = name.removesuffix(" (design)")
    if (objective := name.removesuffix("_saving")) in list(Objective):
        return get_objective_conversion(units, Objective(objective))
    unit_by_name: dict[str, str | None] = {"paste": "l/m³"}
    for model in region.properties:
        unit_by_name |= {model.name + suffix: model.unit for suffix in ("", "_lower", "_upper")}
    if _STRENGTH_PATTERN.fullmatch(name):
        unit_by_name[name] = units.target_unit
    elif name.endswith(_MASS_SUFFIX):
        unit_by_name[name] = "kg/m³"
    return find_conversion(unit_by_name.get(name), units.system)


def convert_mix_values(region: AdmissibleRegion, table: pd.DataFrame) -> pd.DataFrame:
    """Convert the values of a table with the columns of `mixes.csv`, and keep its headers."""
    converted = table.copy()
    for index, name in enumerate(table.columns):
        _, factor, offset = find_column_conversion(region, name)
        if (factor, offset) != (1, 0):
            converted.isetitem(index, table.iloc[:, index].to_numpy(float) * factor + offset)
    return converted


def convert_mix_table(region: AdmissibleRegion, table: pd.DataFrame) -> pd.DataFrame:
    """Convert a table with the columns of `mixes.csv` to the units of the setting `units`.

    Args:
        region: The inputs, the other properties and the displayed units.
        table: Any of those columns, in the model's units. Other columns are copied.

    Returns:
        `table` itself if `units` is not set. Otherwise, a copy in which the header of each
        converted input, and of each result that has a unit, states that unit.
    """
    if region.units.system is None:
        return table
    return convert_mix_values(region, table).rename(columns=lambda name: get_header(region, name))


def get_header(region: AdmissibleRegion, name: str) -> str:
    """Return the header of the column `name` of `mixes.csv`, with its displayed unit."""
    units, schema = region.units, region.space.schema
    if name in schema.names:
        return units.get_header(schema.inputs[schema.names.index(name)])
    unit = find_column_conversion(region, name).unit
    if name.endswith(_MASS_SUFFIX):
        return f"{name.removesuffix(_MASS_SUFFIX)} in {unit}"
    return f"{name} ({unit})" if unit else name
