"""Evidence for the units of contents, from the mass of a cubic metre of concrete."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from concrete_torch.data.column_roles import ADMIXTURES, AGGREGATES, BINDERS, MATERIALS
from concrete_torch.data.columns import ColumnMetadata, Source
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.inference.mass_balance import TYPICAL_DENSITY
from concrete_torch.data.inference.questions import Question, Topic
from concrete_torch.data.units import UNKNOWN, divide_by_volume, get_base_factor, get_unit_kind

METRIC, CUSTOMARY = "kg/m³", "lb/yd³"
# The range of the total contents in kg/m³, and the minimum of a normal-weight concrete.
_MIN_TOTAL, _MAX_TOTAL, _MIN_NORMAL_TOTAL = 1000.0, 3100.0, 1800.0
# Heavyweight concrete in kg/m³ has the total of normal concrete in lb/yd³, but less water.
_MIN_CUSTOMARY_WATER = 215.0
# Binder and water in kg/m³: the minima of any concrete and of a lightweight one, and the maxima.
_MIN_PASTE, _MAX_PASTE = ((100.0, 60.0), (280.0, 130.0)), (1700.0, 700.0)
# A unitless content whose maximum is below this is a fraction or a ratio.
_MIN_CONTENT = 5.0
# An admixture whose median exceeds these, in kg/m³ or in kg/kg, is in another unit.
_MAX_DOSE_KG, _MAX_DOSE_FRACTION = 60.0, 0.1
_BULK_ROLES = (*BINDERS, "water", *AGGREGATES)


def collect_content_units(
    frame: pd.DataFrame, log: EvidenceLog, user_units: Collection[str]
) -> None:
    """Add to `log` a unit for each material in `frame`. `user_units` are not questioned."""
    materials = [column for column in log.resolve_candidates().values() if column.role in MATERIALS]
    bulk = [c for c in materials if c.role in _BULK_ROLES and not _is_fraction(c, frame)]
    header_units = [str(c.unit) for c in bulk if get_unit_kind(c.unit) == "content"]
    implicit_units = {c.unit for c in bulk if c.unit is None or get_unit_kind(c.unit) == "mass"}
    systems = header_units[:1] or ([CUSTOMARY] if "lb" in implicit_units else [METRIC, CUSTOMARY])
    if header_units and implicit_units:
        # One header's unit is not always that of the unitless columns beside it.
        errors = {
            unit: abs(_compute_median_total(frame, bulk, _BULK_ROLES, unit) - TYPICAL_DENSITY)
            for unit in (*header_units, METRIC)
        }
        systems = [min(errors, key=errors.__getitem__)] if min(errors.values()) < 300 else systems
    is_per_volume = implicit_units <= {None, "kg", "lb"}
    system = next((u for u in systems if is_per_volume and _is_plausible(frame, bulk, u)), None)
    if system is None and header_units:
        system = header_units[0]
        total = _compute_median_total(frame, bulk, _BULK_ROLES, system)
        if total > _MAX_TOTAL and not any(column.name in user_units for column in bulk):
            message = (
                f"By their headers the contents typically add up to {total:,.0f} kg/m³, and "
                "normal concrete weighs about 2,400. Give the right unit with "
                f"data.units.contents={'lb/yd3' if system == METRIC else 'kg/m3'}, or confirm "
                "the headers' unit in the same way."
            )
            log.questions.append(Question(Topic.UNIT, tuple(c.name for c in bulk), message))
    units = {column.name: _infer_unit(column, frame, system) for column in materials}
    # A table's doses mostly share one unit, so one unknown unit makes them all unknown.
    doses = [c.name for c in materials if c.role in ADMIXTURES and c.unit is None]
    if any(units[name] == UNKNOWN for name in doses):
        units |= dict.fromkeys(doses, UNKNOWN)
    for column in materials:
        if units[column.name] != column.unit:
            log.add(column.name, Source.MASS_BALANCE, unit=units[column.name])


def _is_fraction(column: ColumnMetadata, frame: pd.DataFrame) -> bool:
    return column.unit is None and 0 < frame[column.name].max() <= _MIN_CONTENT


def _compute_median_total(
    frame: pd.DataFrame, bulk: list[ColumnMetadata], roles: tuple[str, ...], system: str
) -> float:
    """Sum the contents of `roles` in kg/m³, reading unitless columns in the unit `system`."""
    total = np.zeros(len(frame))
    for column in (column for column in bulk if column.role in roles):
        unit = _complete_unit(column.unit, system)
        if get_unit_kind(unit) in ("content", "volume_content"):
            total += np.nan_to_num(frame[column.name].to_numpy()) * get_base_factor(unit)
    return float(np.median(total[total > 0])) if (total > 0).any() else 0.0


def _is_plausible(frame: pd.DataFrame, bulk: list[ColumnMetadata], system: str) -> bool:
    """Return whether the contents, read in the unit `system`, make a cubic metre of concrete."""
    binder, water, aggregate = (
        _compute_median_total(frame, bulk, roles, system)
        for roles in (BINDERS, ("water",), AGGREGATES)
    )
    total = binder + water + aggregate
    if system == CUSTOMARY and all(column.unit is None for column in bulk):
        has_enough_water = not water or water >= _MIN_CUSTOMARY_WATER * get_base_factor(system)
        return 1900 <= total <= 2700 and has_enough_water
    # With only one aggregate recognised, the total may be incomplete.
    is_complete = sum(column.role in AGGREGATES for column in bulk) > 1
    # Lightweight concrete has a normal paste content, whereas half a batch has half of it.
    minima = (0, 0) if total >= _MIN_NORMAL_TOTAL else _MIN_PASTE[is_complete]
    return _MIN_TOTAL * is_complete <= total <= _MAX_TOTAL and all(
        not amount or minimum <= amount <= maximum
        for amount, minimum, maximum in zip((binder, water), minima, _MAX_PASTE, strict=True)
    )


def _complete_unit(unit: str | None, system: str) -> str:
    return divide_by_volume(unit, system.partition("/")[2]) or system


def _infer_unit(column: ColumnMetadata, frame: pd.DataFrame, system: str | None) -> str | None:
    values = frame[column.name].to_numpy()
    median = pd.Series(values[values > 0]).median()
    if (column.unit or "").startswith("kg/kg"):
        maximum = _MAX_DOSE_FRACTION if column.role in ADMIXTURES else 3.0
        return UNKNOWN if median > maximum else column.unit
    if system is None:
        return column.unit or UNKNOWN
    if column.unit is None and column.role in ADMIXTURES:
        # Beside lb/yd³, a dose may be in oz/yd³ or in oz/cwt.
        return system if system == METRIC and not median > _MAX_DOSE_KG else UNKNOWN
    return UNKNOWN if _is_fraction(column, frame) else _complete_unit(column.unit, system)
