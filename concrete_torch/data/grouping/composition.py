"""Identification of the inputs that define a mix. The others may vary between its tests."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from concrete_torch.arrays import Integers
from concrete_torch.data.column_names import describes_material, is_identifier
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, INGREDIENTS
from concrete_torch.data.columns import ColumnMetadata, is_condition
from concrete_torch.data.units import DOSE_KINDS, get_unit_kind

# The roles of each constituent of concrete, and the derived role that can substitute for them.
_CONSTITUENTS = ((BINDERS, "binder"), (("water",), "water_binder"), (AGGREGATES, "total_aggregate"))
# Columns vary within a mix if dropping them merges this fraction of the unique rows.
_MIN_MERGED_FRACTION = 0.2
_MIN_MIXES, _MAX_DOSE_LEVELS = 5, 25
# The median cement, water and aggregate contents exceed this in both kg/m³ and lb/yd³.
_MIN_BULK_CONTENT = 100
_MAX_COMPARISONS = 2 * 10**8


def has_complete_composition(columns: Collection[ColumnMetadata]) -> bool:
    """Return whether the roles of `columns` cover the binder, the water and the aggregate."""
    roles = {column.role for column in columns}
    return all(roles & {*primary, substitute} for primary, substitute in _CONSTITUENTS)


def find_composition_columns(
    frame: pd.DataFrame, metadata: Mapping[str, ColumnMetadata]
) -> list[str]:
    """Return the ingredients if their roles are known, or else the columns constant in a mix."""
    roles = {name: metadata[name].role for name in frame.columns}
    substitutes = [role for primary, role in _CONSTITUENTS if not {*primary} & {*roles.values()}]
    ingredients = [name for name, role in roles.items() if role in (*INGREDIENTS, *substitutes)]
    if not has_complete_composition([metadata[name] for name in roles]):
        names = [n for n, role in roles.items() if role != "age" and not is_condition(metadata[n])]
        varying = find_within_mix_columns(frame[names], fixed=ingredients)
        return [name for name in names if name not in varying]
    if len(frame[ingredients].head(10_000).drop_duplicates()) >= _MIN_MIXES:
        return ingredients
    # A series on one base composition varies a dose or a material that has no role.
    has_age = "age" in roles.values()
    others = (name for name in roles if name not in ingredients)
    return ingredients + [n for n in others if _is_design_factor(metadata[n], frame[n], has_age)]


def _is_design_factor(column: ColumnMetadata, values: "pd.Series[float]", has_age: bool) -> bool:
    if column.role not in (None, "category") or is_condition(column):
        return False
    if column.role == "category":
        return describes_material(column.name) and not is_identifier(column.name)
    # With no age input, a unitless column that starts at zero may be the time.
    has_control = values.fillna(0).min() == 0 and values.nunique() <= _MAX_DOSE_LEVELS
    return has_control and (has_age or get_unit_kind(column.unit) in (*DOSE_KINDS, "share"))


def find_within_mix_columns(frame: pd.DataFrame, fixed: Collection[str] = ()) -> list[str]:
    """Return the columns, other than `fixed`, that vary among rows equal in all other columns."""
    codes = {name: pd.factorize(frame[name], use_na_sentinel=False)[0] for name in frame.columns}
    medians = frame.select_dtypes("number").median()
    bulk_names = set(medians.index[medians >= _MIN_BULK_CONTENT])
    varying: list[str] = []
    while len(codes) > 1:
        rows = np.unique(_hash_rows(codes), return_index=True)[1]
        candidates = [name for name in _rank_varying_columns(codes, rows) if name not in fixed]
        max_mix_count, dropped = (1 - _MIN_MERGED_FRACTION) * len(rows), []
        for count in range(1, min(len(candidates), max(1, 2 * len(codes) // 3)) + 1):
            remaining = {name: c for name, c in codes.items() if name not in candidates[:count]}
            # Weighed contents all vary slightly, but they still identify a mix.
            if len(bulk_names & remaining.keys()) < min(2, len(bulk_names) - 1):
                break
            mix_count = len(pd.unique(_hash_rows(remaining)))
            if (_MIN_MIXES if varying else 2) <= mix_count <= max_mix_count:
                dropped = candidates[:count]
                break
        if not dropped:
            break
        varying, codes = varying + dropped, remaining
    return varying


def _hash_rows(codes: Mapping[str, Integers]) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(codes), index=False).to_numpy()


def _rank_varying_columns(codes: Mapping[str, Integers], rows: Integers) -> list[str]:
    """Rank the columns in which a majority of rows differ from their nearest neighbour."""
    table = np.column_stack(list(codes.values()))[rows].astype(np.int32)
    queries = np.arange(min(len(rows), 400, max(40, _MAX_COMPARISONS // table.size)))
    similarity = np.zeros((len(queries), len(rows)), np.float32)
    for column in np.ascontiguousarray(table.T):
        # Inverse frequency weights: a common rare value is more informative than a common zero.
        weights = np.log(len(rows) / np.bincount(column)[column[queries]]).astype(np.float32)
        np.add(similarity, weights[:, None], out=similarity, where=column[queries, None] == column)
    similarity[queries, queries] = -1
    differs = table[queries] != table[similarity.argmax(1)]
    differs = differs[(differs.mean(1) <= 0.5) | ((~differs).sum(1) >= 5)]
    if len(differs) < _MIN_MERGED_FRACTION * len(queries):
        return []
    fractions = pd.Series(differs.mean(0), list(codes)).sort_values(ascending=False, kind="stable")
    return fractions.index[fractions >= 0.5].tolist()
