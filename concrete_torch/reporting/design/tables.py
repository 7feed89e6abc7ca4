"""A design's tables as display text, with a column for each mix."""

import math

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.schema import Column
from concrete_torch.mix_design.constraints.limits import format_bound
from concrete_torch.mix_design.materials.proportions import PROPORTION_LABELS
from concrete_torch.mix_design.problem import AdmissibleRegion, Objective
from concrete_torch.mix_design.results.formatting import (
    format_number,
    format_range,
    format_required_strength,
)
from concrete_torch.mix_design.results.summary import DesignSummary, RuleCheck
from concrete_torch.mix_design.results.unit_conversion import (
    convert_mix_values,
    get_header,
    get_objective_conversion,
)
from concrete_torch.mix_design.specification.display_units import DisplayUnits
from concrete_torch.reporting.figures.style import append_unit

OBJECTIVE_NAMES = {Objective.CARBON: "Carbon", Objective.COST: "Cost"}

# The display labels of the columns of `mixes.csv`.
_COLUMN_LABELS = PROPORTION_LABELS | {
    "carbon_saving": "carbon saved",
    "cost_saving": "cost saved",
    "beyond_practice": "outside reference ranges (widths)",
    "air_factor": "strength factor for air",
}
# These columns are in the target's unit, and may have an age as a suffix, as in `predicted_7`.
_STRENGTH_COLUMNS = ("predicted", "lower", "upper", "required", "allowance")


def get_objective_label(units: DisplayUnits, objective: Objective) -> str:
    """Return a label such as "Carbon (kg CO₂e/m³)" or "Cost per yd³"."""
    name, unit = OBJECTIVE_NAMES[objective], get_objective_conversion(units, objective).unit
    return f"{name} {unit}" if objective is Objective.COST else f"{name} ({unit})"


def build_proposal_table(summary: DesignSummary) -> pd.DataFrame:
    """Tabulate the contents, strengths and proportions of the proposals and the current mix.

    Args:
        summary: The values to render.

    Returns:
        A column of labels, and then a column of text for each mix.
    """
    design = summary.design
    table = convert_mix_values(design.problem, summary.mix_table)
    cells = table.map(_format_cell)
    for objective in ("carbon", "cost"):
        if (saving_column := f"{objective}_saving") in table:
            # The savings are relative to the current mix, which is the last row.
            savings, current_value = table[saving_column], table[objective].iloc[-1]
            cells[saving_column] = [
                f"{_format_cell(saving)} ({fraction:z.0%})"
                for saving, fraction in zip(savings, savings / current_value, strict=True)
            ]
    if design.current_mix is not None:
        cells.insert(0, "step", [*design.steps, ""], allow_duplicates=True)
        # The current mix was not selected by the search, so it has no allowance and no saving.
        cells.loc[len(cells) - 1, cells.columns.str.contains(r"^allowance|_saving$")] = ""
    absent_materials = [
        design.problem.model.schema.names[index]
        for index in design.problem.space.exclusions
        if not summary.mixes[:, index].any()
    ]
    cells = cells.drop(columns=absent_materials).rename(
        columns=build_column_labels(design.problem, list(table.columns))
    )
    return cells.set_axis(_list_mix_names(summary)).T.reset_index(names="")


def build_reference_range_table(summary: DesignSummary) -> pd.DataFrame:
    """Tabulate each reference range, with the value of each mix.

    Args:
        summary: The values to render.

    Returns:
        A row for each range. A value outside its range is followed by its excess, as a percentage
        of the range's width.
    """
    rows = [
        [
            append_unit(check.reference_range.name, check.reference_range.unit),
            format_range(check.reference_range),
            *_append_excess([format_number(value, 3) for value in check.values], check.excess),
        ]
        for check in summary.range_checks.values()
    ]
    joint = summary.joint_range_check
    min_count = summary.design.problem.reference_ranges.min_precedent_count
    counts = _append_excess(list(map(str, joint.precedent_counts)), joint.precedent_excess)
    rows.append(["mixes with no more water and dose", f"at least {min_count}", *counts])
    ratios = [
        f"{ratio:.2f} ≥ {minimum:.2f}" if ratio >= minimum else f"{ratio:.2f}"
        for ratio, minimum in zip(joint.water_binder, joint.min_water_binder, strict=True)
    ]
    ratios = _append_excess(ratios, joint.water_binder_excess)
    rows.append(["water/binder", "minimum at that dose", *ratios])
    return pd.DataFrame(rows, columns=["", "usual", *_list_mix_names(summary)])


def build_exposure_table(summary: DesignSummary) -> pd.DataFrame:
    """Tabulate each exposure rule, with the value of each mix.

    Args:
        summary: The values to render.

    Returns:
        The columns `class`, `rule` and `limit`, then one for each mix, and `source`.
    """
    design, mix_names = summary.design, _list_mix_names(summary)
    rules, units = design.problem.exposure, design.problem.units
    rows = []
    for limit, check in zip(rules.limits, summary.exposure_checks, strict=True):
        has_maximum = math.isfinite(limit.maximum)
        prefix, value = ("at most", limit.maximum) if has_maximum else ("at least", limit.minimum)
        bound = f"{prefix} {format_bound(value, limit.unit, units)}"
        rule = append_unit(limit.name, units.get_unit(limit.unit))
        cells = _format_rule_check(check._replace(values=units.convert(check.values, limit.unit)))
        rows.append((limit.exposure_class, rule, bound, cells))
    if (strength := rules.strength) and strength.is_checked:
        rule = f"specified strength on {strength.specimen_description} ({units.strength_unit})"
        bound = f"at least {format_required_strength(strength.minimum, units)}"
        cells = [format_required_strength(summary.specified_at_28_days, units)] * len(design.mixes)
        if design.current_mix is not None:
            cells.append("")
        rows.append((strength.exposure_class, rule, bound, cells))
    if rules.air and summary.air_check:
        bound = f"at least {100 * rules.air.minimum:g}"
        cells = _format_rule_check(summary.air_check)
        rows.append((rules.air.exposure_class, "air (%)", bound, cells))
    return pd.DataFrame(
        [
            [exposure_class.name, rule, bound, *cells, exposure_class.source]
            for exposure_class, rule, bound, cells in rows
        ],
        columns=["class", "rule", "limit", *mix_names, "source"],
    )


def _list_mix_names(summary: DesignSummary) -> list[str]:
    """Return the names of the proposals, and then that of the current mix."""
    names = [f"Mix {index + 1}" for index in range(len(summary.design.mixes))]
    return names if summary.design.current_mix is None else [*names, "Today"]


def build_column_labels(region: AdmissibleRegion, column_names: list[str]) -> dict[str, str]:
    """Return a display label, with the displayed unit, for each column of `mixes.csv`."""
    schema, units = region.space.schema, region.units
    labels = {name: get_header(region, name) for name in column_names} | _COLUMN_LABELS
    labels["paste"] = get_header(region, "paste")
    labels["cost"] = f"cost per {units.volume_unit}"
    labels |= dict.fromkeys(("air", "air (design)"), f"air ({units.volume_unit})")
    labels["yield"] = f"yield ({units.volume_unit})"
    for column_name in column_names:
        quantity, _, age = column_name.partition("_")
        if quantity in _STRENGTH_COLUMNS:
            label = f"{quantity} at {age} days" if age else quantity
            labels[column_name] = append_unit(label, units.strength_unit)
    for property_model in region.properties:
        name = property_model.name
        column = units.convert_column(Column(name, unit=property_model.unit))
        labels[name] = column.name if "(" in column.name else append_unit(column.name, column.unit)
        labels |= {f"{name}_{bound}": f"{column.name}, {bound}" for bound in ("lower", "upper")}
    for column in schema.inputs:
        is_converted = units.convert_column(column) is not column
        labels[column.name] = units.get_header(column) if is_converted else column.label
    return labels


def _format_cell(value: float | str) -> str:
    """Format a number with more decimals the smaller it is."""
    if not isinstance(value, float | int):
        return str(value)
    if value == 0:
        return "0"
    decimals = 3 if abs(value) < 1.1 else 2 if abs(value) < 10 else 1
    return f"{value:z.{decimals}f}"


def _append_excess(cells: list[str], excesses: Floats) -> list[str]:
    return [
        f"{cell} ({excess:.0%} out)" if excess > 0 else cell
        for cell, excess in zip(cells, excesses, strict=True)
    ]


def _format_rule_check(check: RuleCheck) -> list[str]:
    return [
        "not known" if np.isnan(value) else format_number(value, 3) + (" (fails)" if fails else "")
        for value, fails in zip(check.values, check.is_violated, strict=True)
    ]
