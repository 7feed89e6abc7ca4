"""Deciding whether a table is about concrete. If it is not, none of concrete's rules apply."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data import column_names
from concrete_torch.data.column_roles import MATERIALS
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Source
from concrete_torch.data.inference.age import has_standard_ages
from concrete_torch.data.inference.evidence import USER_SOURCES, EvidenceLog
from concrete_torch.data.inference.mass_balance import find_bulk_columns
from concrete_torch.data.inference.targets import GENERIC_NAME, infer_target_kind
from concrete_torch.data.schema import Target

_CONCRETE_ROLES = {*MATERIALS, "water_binder"}
# Looser than the evidence for a role: a false positive here costs only a question.
_MAX_DENSITY_VARIATION = 0.2
_SAMPLE_ROWS = 2000


def is_concrete_table(
    frame: pd.DataFrame,
    headers: Mapping[str, ColumnMetadata],
    log: EvidenceLog,
    target: ColumnMetadata,
    target_values: Floats,
) -> bool:
    """Return whether the `headers`, the user's roles in `log`, or the values show concrete.

    `frame` holds the numeric columns, without the `target`.
    """
    columns = {n: log.resolve(n) if log.has_user_role(n) else h for n, h in headers.items()}
    # One role is not enough: "ca" and "ash" also occur in medical and food data.
    roles = {column.role for column in columns.values()} & _CONCRETE_ROLES
    user_roles = {column.role for column in columns.values() if column.source in USER_SOURCES}
    assumed = Target(target.name, infer_target_kind(target.name, target.unit), target.unit or "MPa")
    is_generic = GENERIC_NAME.fullmatch(column_names.normalize_name(target.name))
    is_concrete_name = (assumed.is_strength or assumed.kind == "slump") and not is_generic
    sample, numeric = frame.head(_SAMPLE_ROWS).astype(float), {n: columns[n] for n in frame.columns}
    return bool(
        len(roles) > 1
        or user_roles & {*_CONCRETE_ROLES, "age"}
        or column_names.is_compressive_name(target.name)
        or (is_concrete_name and np.nanquantile(target_values, 0.99) <= assumed.bounds[1])
        # Placeholder names show nothing, so the stricter rules apply.
        or column_names.are_placeholders([*columns, target.name])
        or any(has_standard_ages(sample[name]) for name in numeric)
        or find_bulk_columns(sample.fillna(0), numeric, _MAX_DENSITY_VARIATION)
    )


def remove_concrete_terms(metadata: ColumnMetadata) -> ColumnMetadata:
    """Return a header's `metadata` without what only concrete's vocabulary implies."""
    if metadata.source in (Source.IDENTIFIER, Source.DATE):
        return metadata
    return replace(metadata, kind=ColumnKind.UNKNOWN, source=Source.DEFAULT, role=None)
