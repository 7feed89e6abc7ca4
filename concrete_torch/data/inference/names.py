"""Evidence from names that needs the values or the other columns to interpret."""

import re
from collections.abc import Mapping

import pandas as pd

from concrete_torch.data import column_names
from concrete_torch.data.column_roles import INPUT
from concrete_torch.data.columns import ColumnKind, Source, is_condition
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.inference.mass_balance import MIN_AGGREGATE_CONTENT
from concrete_torch.data.units import DOSE_KINDS, get_unit_kind

_MAX_WATER_BINDER_RATIO = 5.0
# A larger median content, in kg/m³, is a density or a total.
_MAX_CONTENT = 1500.0


def collect_magnitudes(frame: pd.DataFrame, log: EvidenceLog) -> None:
    """Check names in `log` against the magnitudes in `frame`: "FA" is fly ash or fine aggregate."""
    columns = log.resolve_candidates()
    for name, column in columns.items():
        if column.role == "water_binder" and not frame[name].median() < _MAX_WATER_BINDER_RATIO:
            log.add(name, Source.VALUES, role=INPUT)
        may_be_sand = "fine_aggregate" in column_names.get_candidate_roles(name)
        if column.role == "other_material" and may_be_sand:
            if frame[name].median() >= MIN_AGGREGATE_CONTENT:
                log.add(name, Source.VALUES, role="fine_aggregate")
            elif any(other.role == "fine_aggregate" for other in log.resolve_all().values()):
                log.add(name, Source.VALUES, role="fly_ash")


def collect_ambiguous_names(log: EvidenceLog) -> None:
    """Withdraw a role from columns that may count one material twice, since roles are summed."""
    names_by_role: dict[str, list[str]] = {}
    for name, column in log.resolve_candidates().items():
        is_content = get_unit_kind(column.unit) in (None, "content", "mass")
        if column.source == Source.NAME and is_content and column.role not in (None, "category"):
            names_by_role.setdefault(str(column.role), []).append(name)
    for role, names in names_by_role.items():
        has_units = any(log.resolve(name).unit for name in names)
        get_key = column_names.get_stem if has_units else column_names.normalize_name
        has_duplicates = len({get_key(re.sub(r" \[\d+\]$", "", n)) for n in names}) < len(names)
        has_total = any("total" in column_names.normalize_name(name) for name in names)
        if len(names) > 1 and (role in ("water", "binder") or has_total or has_duplicates):
            for name in names:
                log.add(name, Source.AMBIGUOUS_NAME, role=INPUT)


def collect_context(frame: pd.DataFrame, log: EvidenceLog, groups: Mapping[str, str]) -> None:
    """Add the columns without a role whose headers show that they are known before casting.

    Such a header names a condition, a dose or a material. `groups` has the heading above each
    column of `frame`, where there is one.
    """
    for name, column in log.resolve_candidates().items():
        is_material = column_names.mentions_material(f"{groups.get(name, '')} {name}")
        unit_kind = get_unit_kind(column.unit) or ""
        if column.role is not None:
            if column.kind == ColumnKind.UNKNOWN and (is_material or is_condition(column)):
                log.add_input(name, Source.CONTEXT, column.role)
            continue
        is_density = unit_kind == "content" and (
            frame[name].median() > _MAX_CONTENT or "density" in column_names.normalize_name(name)
        )
        if is_condition(column):
            log.add_input(name, Source.CONTEXT, "condition")
        elif unit_kind in DOSE_KINDS and not (is_density or column_names.is_cost_or_carbon(name)):
            role = "admixture" if "dose" in unit_kind else "other_material"
            log.add_input(name, Source.UNIT, role)
        elif is_material or unit_kind == "specific_surface":
            is_code = column_names.is_category_name(name) and has_integer_codes(frame[name])
            log.add_input(name, Source.CONTEXT, "category" if is_code else None)
        elif is_density:
            log.add(name, Source.DENSITY, ColumnKind.RESULT)


def has_integer_codes(values: "pd.Series[float]") -> bool:
    """Return whether `values` are three or more small integers, as category codes are."""
    levels = values.dropna().unique()
    return bool(len(levels) > 2 and set(levels) <= set(range(min(len(levels) + 2, 20))))
