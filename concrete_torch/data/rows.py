"""Converting a sheet to rows of inputs, each with one target value."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask, combine_masks
from concrete_torch.data.column_names import rank_age_name
from concrete_torch.data.columns import ColumnMetadata, is_condition
from concrete_torch.data.schema import Target
from concrete_torch.data.sheets import find_error_rows, find_missing_sentinel, read_column_values
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet

# The name of the age input, where it is not a column of the sheet.
DERIVED_AGE = "age"


@dataclass(frozen=True)
class TableLayout:
    """A sheet and the location of its target.

    Attributes:
        sheet: The table.
        target_names: The target column, or one column for each age.
        target: The predicted quantity.
        target_values: [rows, target columns], in the target's unit.
        ages: The age in days of each of `target_values`, if it is not a column of the sheet.
        casting_column: The column of casting dates, if `ages` is a difference of dates.
        is_concrete: Whether concrete's rules apply.
    """

    sheet: Sheet
    target_names: list[str]
    target: Target
    target_values: Floats
    ages: Floats | None = None
    casting_column: str | None = None
    is_concrete: bool = True


@dataclass(frozen=True)
class TableRows:
    """The tests of a table.

    Attributes:
        inputs: The inputs, indexed by spreadsheet row number.
        targets: The target value of each row.
        diagnostics: Messages about numbers such as -1 that were read as missing.
        excluded_rows: The spreadsheet row numbers that were left out, by reason.
    """

    inputs: pd.DataFrame
    targets: Floats
    diagnostics: list[str]
    excluded_rows: dict[str, list[int]] = field(default_factory=dict)

    def exclude_rows(self, reasons: Mapping[str, Mask]) -> "TableRows":
        """Return a copy without the rows in `reasons`, and without rows that have no target."""
        keep_mask = ~(combine_masks(reasons.values(), len(self.targets)) | np.isnan(self.targets))
        excluded_rows = self.excluded_rows | self.list_row_numbers(reasons)
        inputs, targets = self.inputs[keep_mask], self.targets[keep_mask]
        return TableRows(inputs, targets, self.diagnostics, excluded_rows)

    def list_row_numbers(self, reasons: Mapping[str, Mask]) -> dict[str, list[int]]:
        """Convert each non-empty mask in `reasons` to spreadsheet row numbers."""
        index = self.inputs.index
        return {why: index[mask].unique().tolist() for why, mask in reasons.items() if mask.any()}


def read_rows(
    layout: TableLayout, columns: Mapping[str, ColumnMetadata], strict: bool = True
) -> TableRows:
    """Read the inputs `columns` from `layout`.

    If `strict`, a cell that is not a number raises `InputError`, and a spreadsheet error excludes
    its row. Otherwise both are missing values, so that an unused column has no effect.
    """
    sheet, names = layout.sheet, [name for name in columns if name in layout.sheet.names]
    target_values, age_count = layout.target_values.copy(), len(layout.target_names)
    has_target = ~np.isnan(target_values).all(1)
    for name in names if strict else ():
        if sheet.get_column(name).is_error[has_target].mean() > 0.5:
            raise InputError(sheet.describe_errors(name))
    arrays = {name: _read_input(sheet, columns[name], strict) for name in names}
    non_negative = dict(zip(layout.target_names, target_values.T, strict=True)) | {
        name: values
        for name, values in arrays.items()
        if values.dtype != object and not is_condition(columns[name])
    }
    diagnostics = []
    for name, values in non_negative.items() if layout.is_concrete else ():
        if (sentinel := find_missing_sentinel(values)) is not None:
            values[values == sentinel] = np.nan
            diagnostics.append(f"In '{name}', {sentinel:g} is taken to mean not measured.")
    inputs = pd.DataFrame(arrays, sheet.cells.index)
    has_no_input = inputs.isna().all(axis=1).to_numpy().repeat(age_count) & bool(names)
    if layout.ages is not None:
        inputs = inputs.iloc[np.arange(len(inputs)).repeat(age_count)]
        inputs = inputs.assign(**{DERIVED_AGE: layout.ages.ravel()})
    rows = TableRows(inputs, target_values.ravel(), diagnostics)

    input_errors = find_error_rows(sheet, names if strict else ())
    errors = {reason: mask.repeat(age_count) for reason, mask in input_errors.items()}
    for index, name in enumerate(layout.target_names):
        for reason, mask in find_error_rows(sheet, [name]).items():
            errors[reason] = np.outer(mask, np.arange(age_count) == index).ravel()
    is_valid = ~combine_masks(errors.values(), len(inputs))
    reasons = {
        # With one column for each age, only a row without any result is reported.
        f"a blank {layout.target.noun}": np.isnan(target_values).all(1).repeat(age_count)
        & is_valid,
        "every input blank": has_no_input & is_valid & ~np.isnan(rows.targets),
    }
    return rows.exclude_rows(reasons | errors)


def _read_input(sheet: Sheet, column: ColumnMetadata, strict: bool) -> np.ndarray:
    # An age is never a category, so its text is reported as an error.
    if column.role == "category" and not (strict and rank_age_name(column.name) == 2):
        return sheet.get_column(column.name).get_labels()
    try:
        return read_column_values(sheet, column.name, column.unit)
    except InputError:
        if strict:
            raise
        return sheet.parse_numbers(column.name, strict=False)
