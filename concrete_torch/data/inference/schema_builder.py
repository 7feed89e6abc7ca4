"""Building a model's `Schema` from resolved column metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from concrete_torch.data.columns import ColumnMetadata
from concrete_torch.data.grouping.composition import find_composition_columns
from concrete_torch.data.schema import Column, Schema, Target, UnusedColumn
from concrete_torch.io.cells import CellColumn


def build_schema(
    frame: pd.DataFrame,
    columns: Mapping[str, ColumnMetadata],
    target: Target,
    unused: Sequence[UnusedColumn] = (),
    is_concrete: bool = True,
) -> Schema:
    """Return the schema of the inputs in `frame`, which `columns` describes.

    Unless `is_concrete`, every input counts as part of the composition.
    """
    inputs = []
    for name in frame.columns:
        column, categories = columns[name], []
        if column.role == "category":
            labels = CellColumn(frame[name].dropna().astype(object)).get_labels()
            categories = sorted(set(labels) - {None}) or [""]
        inputs.append(Column(name, column.role, column.unit, tuple(categories), column.missing))
    composition = find_composition_columns(frame, columns) if is_concrete else frame.columns
    if any(column.role == "age" for column in inputs):
        target = replace(target, days=None)
    within_mix = tuple(name for name in frame.columns if name not in composition)
    return Schema(tuple(inputs), target, within_mix, tuple(unused))
