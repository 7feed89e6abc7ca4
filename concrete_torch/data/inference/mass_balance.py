"""Evidence from arithmetic: totals, quotients, and the mass of a cubic metre of concrete."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import get_candidate_roles, normalize_name
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, FINE_AGGREGATES, INGREDIENTS
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Missing, Source
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.units import get_base_factor, get_unit_kind

# All in kg/m³. A table may omit additions and admixtures from its total.
TYPICAL_DENSITY, _MIN_DENSITY, _MAX_DENSITY = 2350.0, 2000.0, 2600.0
_MIN_BULK_CONTENT = 100.0
# In kg/m³ or lb/yd³, the median content of a powder is below this, and that of sand above it.
MIN_AGGREGATE_CONTENT = 450.0
# Tables are rounded: an identity must hold to this relative tolerance in this fraction of rows.
_TOLERANCE, _MIN_AGREEMENT = 0.015, 0.9
_MAX_ROWS = 2000


def collect_mass_balance(frame: pd.DataFrame, log: EvidenceLog) -> None:
    """Add to `log` the roles that sums and quotients of the columns of `frame` imply."""
    numeric = [name for name, c in log.resolve_candidates().items() if c.role != "category"]
    sample = frame[numeric].iloc[:: max(1, len(frame) // _MAX_ROWS)]
    _collect_totals(sample, log)
    table = sample.fillna(0)
    _collect_generic_aggregate(table, log)
    columns = {name: log.resolve(name) for name in numeric}
    has_paste = {"cement", "water"} <= {column.role for column in columns.values()}
    for name in find_bulk_columns(table, columns):
        role = "aggregate" if table[name].median() >= MIN_AGGREGATE_CONTENT else "other_material"
        log.add_input(name, Source.MASS_BALANCE, role if has_paste else None)
    _collect_fractions(table, log)


def find_bulk_columns(
    table: pd.DataFrame, columns: Mapping[str, ColumnMetadata], max_variation: float = 0.09
) -> list[str]:
    """Find the `columns` without a role that complete the mass of a cubic metre in `table`.

    The coefficient of variation of that mass must be below `max_variation`.
    """
    masses = [name for name, column in columns.items() if column.unit in (None, "kg", "kg/m³")]
    ingredients = [name for name in masses if columns[name].role in INGREDIENTS]
    subtotal = table[ingredients].sum(axis=1).to_numpy()
    # If the mass is already nearly complete, a further column must make it clearly steadier.
    is_complete = np.median(subtotal) >= _MIN_DENSITY - _MIN_BULK_CONTENT
    max_std = 0.7 * subtotal.std() if is_complete else np.inf
    candidates = [
        name
        for name in masses
        if columns[name].role is None
        and _MIN_BULK_CONTENT <= table[name].median() < _MIN_DENSITY
        # This excludes a specimen's dimensions.
        and table[name].std() > 0.01 * table[name].mean()
    ][:8]
    values, solutions = {name: table[name].to_numpy() for name in candidates}, []
    for count in range(max(1, 3 - len(ingredients)), len(candidates) + 1):
        for names in combinations(candidates, count):
            total = subtotal + sum(values[name] for name in names)
            if _MIN_DENSITY <= np.median(total) <= _MAX_DENSITY and total.std() < max_std:
                solutions.append((total.std() / total.mean(), names))
    variation, names = min(solutions, default=(1.0, ()))
    return list(names) if variation < max_variation else []


def _resolve_masses(table: pd.DataFrame, log: EvidenceLog) -> dict[str, ColumnMetadata]:
    """Resolve the columns of `table` whose unit allows a mass."""
    columns = map(log.resolve, table.columns)
    return {c.name: c for c in columns if get_unit_kind(c.unit or "kg") in ("mass", "content")}


def _collect_totals(sample: pd.DataFrame, log: EvidenceLog) -> None:
    """Find binder and aggregate totals, so that no content is counted twice."""
    columns = _resolve_masses(sample, log)
    table = sample.fillna(0).drop_duplicates()
    for name, column in columns.items():
        is_binder = column.role in ("cement", "binder")
        if not (is_binder or column.role in (*AGGREGATES, "total_aggregate")):
            continue
        family: tuple[str, ...] = BINDERS if is_binder else AGGREGATES
        candidates = [n for n, c in columns.items() if c.role in (*family, None, "other_material")]
        candidates = [other for other in candidates if other != name]
        parts = _find_parts(table[candidates], table[name].to_numpy())
        if not parts or table[name].nunique() < 3:
            continue
        log.add_input(name, Source.TOTAL, "binder" if is_binder else "total_aggregate")
        is_exact = _is_close(sample[parts].sum(axis=1).to_numpy(), sample[name].to_numpy())
        for part in sorted(parts, key=lambda part: -table[part].sum()):
            if (is_missing := sample[part].isna().to_numpy()).any():
                missing = Missing.ZERO if is_exact[is_missing].mean() > 0.5 else Missing.MEDIAN
                log.add(part, Source.PART_OF_TOTAL, missing=missing)
            if columns[part].role in family:
                continue
            has_cement = any(log.resolve(other).role == "cement" for other in parts)
            default = column.role if column.role in AGGREGATES else "aggregate"
            if is_binder:
                default = "other_binder" if has_cement else "cement"
            role = next((r for r in get_candidate_roles(part) if r in family), default)
            log.add_input(part, Source.PART_OF_TOTAL, role)


def _collect_generic_aggregate(table: pd.DataFrame, log: EvidenceLog) -> None:
    """Decide whether "Aggregate", beside a specific aggregate, includes it or complements it."""
    columns = _resolve_masses(table, log)
    roles = {name: column.role for name, column in columns.items() if column.role in INGREDIENTS}
    specific = [name for name, role in roles.items() if role in AGGREGATES and role != "aggregate"]
    for name in (name for name, role in roles.items() if role == "aggregate" and specific):
        if columns[name].source != Source.NAME:
            continue
        total = table[list(roles)].sum(axis=1)
        # The contents' unit is not yet known, so both systems are tried.
        densities = TYPICAL_DENSITY / np.array([1, get_base_factor("lb/yd³")])
        error_as_part, error_as_total = (
            np.abs(mass.median() / densities - 1).min()
            for mass in (total, total - table[specific].sum(axis=1))
        )
        is_fine = [roles[other] in FINE_AGGREGATES for other in specific]
        complement = "coarse_aggregate" if all(is_fine) else "fine_aggregate"
        role = complement if len(set(is_fine)) == 1 else "aggregate"
        is_total = error_as_total < error_as_part or "total" in normalize_name(name)
        log.add_input(name, Source.MASS_BALANCE, "total_aggregate" if is_total else role)


def _collect_fractions(table: pd.DataFrame, log: EvidenceLog) -> None:
    """Find unrecognised columns that sum to 100%, or that are a quotient of two contents."""
    columns = {name: log.resolve(name) for name in table.columns}
    unknown = [name for name, column in columns.items() if column.kind == ColumnKind.UNKNOWN]
    if not unknown:
        return
    percentages = [name for name, c in columns.items() if (c.unit or "%").startswith("%")]
    parts = _find_parts(table[percentages], np.full(len(table), 100.0))
    groups = [[name] for name, column in columns.items() if column.role in INGREDIENTS]
    groups += [
        [n for n, c in columns.items() if c.role in roles] for roles in (BINDERS, AGGREGATES)
    ]
    sums = np.column_stack([table[group].head(200).sum(axis=1) for group in groups])
    with np.errstate(all="ignore"):
        quotients = np.nan_to_num(sums[:, :, None] / sums[:, None, :], posinf=0)
    for name in unknown:
        values = table[name].head(200).to_numpy()
        # Zeros agree trivially.
        is_nonzero = values != 0
        errors = [
            np.quantile(np.abs(scale * quotients[is_nonzero].T / values[is_nonzero] - 1), 0.9, -1)
            for scale in ((1, 100) if len(np.unique(values[is_nonzero])) > 2 else ())
        ]
        if name in parts:
            log.add_input(name, Source.PART_OF_TOTAL)
        elif errors and np.min(errors) < 2 * _TOLERANCE < values.std() / abs(values).mean():
            log.add_input(name, Source.QUOTIENT)


def _find_parts(table: pd.DataFrame, total: Floats) -> list[str]:
    """Find two or more columns of `table` that sum to `total`."""
    values = table.to_numpy(float)
    is_smaller = (values <= total[:, None] * (1 + _TOLERANCE)).mean(0) >= _MIN_AGREEMENT
    indices = np.flatnonzero(is_smaller & (values >= 0).all(0) & values.any(0))
    values = values[:, indices]
    fitted = values @ np.linalg.lstsq(values, total)[0]
    if len(indices) < 2 or _is_close(fitted, total).mean() < 0.3:
        return []
    # Most tables have no total, and need not wait for this import.
    from scipy.optimize import lsq_linear

    is_part = np.abs(lsq_linear(values, total, (0, 1), "bvls").x - 1) < 0.3
    is_sum = _is_close(values[:, is_part].sum(1), total).mean() >= _MIN_AGREEMENT
    # A column that is smaller than the rounding error proves nothing.
    is_part &= (values > 2 * _TOLERANCE * total[:, None]).any(0)
    return table.columns[indices[is_part]].tolist() if is_sum and is_part.sum() > 1 else []


def _is_close(values: Floats, expected: Floats) -> np.ndarray:
    return np.asarray(np.abs(values - expected) <= _TOLERANCE * expected)
