"""Evidence from a column's header and its own cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from concrete_torch.arrays import Floats
from concrete_torch.data import column_names
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Source, is_condition
from concrete_torch.data.inference.evidence import CANDIDATE_KINDS
from concrete_torch.io.sheet import Sheet

MAX_CATEGORIES = 12
# A shorter sequence of consecutive integers may be a dose, so it goes to the relevance test.
_MIN_COUNTER_LENGTH = 20


def classify_cells(sheet: Sheet, metadata: ColumnMetadata) -> ColumnMetadata:
    """Refine `metadata`, which describes a header, with that column's cells in `sheet`."""
    column = sheet.get_column(metadata.name)
    if column.is_missing.all():
        return replace(metadata, kind=ColumnKind.UNUSED, source=Source.EMPTY)
    if column.is_mostly_dates:
        return replace(metadata, kind=ColumnKind.DATE, source=Source.DATE)
    if metadata.kind == ColumnKind.INPUT and column.is_number.any():
        # A constant ingredient stays an input, so that a new mix with another value is flagged.
        return metadata
    if not column.is_mostly_numeric:
        metadata = replace(metadata, role="category")
        if metadata.kind not in CANDIDATE_KINDS:
            return metadata
        label_count = len(set(column.get_labels()) - {None})
        if label_count > min(MAX_CATEGORIES, len(sheet.cells) / 3):
            return replace(metadata, kind=ColumnKind.LABEL, source=Source.FREE_TEXT)
        is_constant = label_count == 1
    else:
        values = sheet.parse_numbers(metadata.name, strict=False)
        values = values[np.isfinite(values)]
        if metadata.source == Source.IDENTIFIER and _is_cycle_count(values):
            return replace(metadata, kind=ColumnKind.UNKNOWN, source=Source.DEFAULT)
        if metadata.kind != ColumnKind.UNKNOWN:
            return metadata
        if metadata.unit is None and not is_condition(metadata) and _is_row_counter(values):
            return replace(metadata, kind=ColumnKind.LABEL, source=Source.ROW_COUNTER)
        is_constant = np.ptp(values) == 0 and not column.is_missing.any()
    if is_constant:
        return replace(metadata, kind=ColumnKind.UNUSED, source=Source.CONSTANT)
    return metadata


def classify_by_neighbours(
    sheet: Sheet, metadata: ColumnMetadata, targets: Sequence[str]
) -> ColumnMetadata:
    """Refine `metadata` with the other headers of `sheet`, among them those of `targets`."""
    header = sheet.get_header(metadata.name)
    if metadata.kind != ColumnKind.UNKNOWN or column_names.are_placeholders(sheet.names):
        return metadata
    if not header.is_named:
        return replace(metadata, kind=ColumnKind.UNUSED, source=Source.UNNAMED)
    target_keys = map(column_names.get_replicate_key, targets)
    is_replicate = column_names.get_replicate_key(metadata.name) in target_keys
    if is_replicate or column_names.is_marked_as_result(header.group):
        return replace(metadata, kind=ColumnKind.RESULT, source=Source.RESULT_NAME)
    return metadata


def _is_row_counter(values: Floats) -> bool:
    """Detect integers that increase by one down the table, or did before it was sorted."""
    unique_values, steps = np.unique(values), np.diff(values)
    if len(unique_values) < _MIN_COUNTER_LENGTH or (unique_values % 1).any():
        return False
    is_permutation = len(unique_values) == len(values) and np.ptp(values) < 1.25 * len(values)
    return bool(is_permutation or (steps == 1).sum() >= 0.8 * (steps != 0).sum())


def _is_cycle_count(values: Floats) -> bool:
    """Detect a few repeated, widely spaced levels that start at zero."""
    levels = np.unique(values)
    is_repeated = 2 < len(levels) <= len(values) / 3
    return bool(is_repeated and levels[0] == 0 and np.median(np.diff(levels)) >= 5)
