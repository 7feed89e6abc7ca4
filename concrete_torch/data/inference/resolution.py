"""The order in which evidence is collected, for a sheet and for a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats
from concrete_torch.data.column_names import parse_age, quote_names, rank_age_name
from concrete_torch.data.column_roles import DATE
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Source, parse_header
from concrete_torch.data.dates import compute_age_from_dates
from concrete_torch.data.inference.age import collect_age, infer_constant_age
from concrete_torch.data.inference.cells import classify_by_neighbours, classify_cells
from concrete_torch.data.inference.content_units import collect_content_units
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.inference.mass_balance import collect_mass_balance
from concrete_torch.data.inference.missing import collect_missing
from concrete_torch.data.inference.names import (
    collect_ambiguous_names,
    collect_context,
    collect_magnitudes,
)
from concrete_torch.data.inference.overrides import (
    Overrides,
    RoleOverrides,
    add_missing_overrides,
    resolve_overrides,
    resolve_sheet_overrides,
)
from concrete_torch.data.inference.relevance import (
    collect_generic_inputs,
    collect_relevance,
    collect_target_copies,
)
from concrete_torch.data.inference.schema_builder import build_schema
from concrete_torch.data.inference.subject import is_concrete_table, remove_concrete_terms
from concrete_torch.data.inference.targets import (
    infer_sheet_target,
    read_target_values,
    select_target_columns,
)
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.rows import DERIVED_AGE, TableLayout, read_rows
from concrete_torch.data.schema import OTHER_PROPERTY, Schema, Target, UnusedColumn
from concrete_torch.data.sheets import describe_column
from concrete_torch.data.units import get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet


@dataclass(frozen=True)
class InferredTable:
    """The outcome of inference on a sheet.

    Attributes:
        layout: The sheet, and where its target and ages are.
        columns: The resolved metadata of every column, and of a derived age.
        unused: The columns that are not inputs, other than empty ones.
        overrides: The user's settings, and the log of all evidence and open questions.
    """

    layout: TableLayout
    columns: dict[str, ColumnMetadata]
    unused: list[UnusedColumn]
    overrides: Overrides

    @property
    def date_column(self) -> str | None:
        """The column that dates each test: `data.roles.date`, the casting date, or the first."""
        names = [name for name, column in self.columns.items() if column.kind == ColumnKind.DATE]
        names.sort(key=lambda name: name != self.layout.casting_column)
        return next(iter(self.overrides.roles.get(DATE, names)), None)


def infer_table(
    sheet: Sheet,
    options: ReadOptions,
    is_partial: bool = False,
    targets: Sequence[str] = (),
    trained_schema: Schema | None = None,
) -> InferredTable:
    """Collect and resolve the evidence about every column of a sheet.

    Args:
        sheet: The table.
        options: The user's settings.
        is_partial: Whether `options` may name columns that only another file has.
        targets: The target columns, if they are already selected.
        trained_schema: The schema of a model of this table, which selects the inputs.
    """
    overrides = resolve_sheet_overrides(sheet, options, is_partial)
    log = overrides.log
    targets = list(targets) or select_target_columns(sheet, overrides.targets, log.questions.append)
    headers = {n: describe_column(sheet, n, overrides.units.get(n)) for n in sheet.names}
    layout = _infer_layout(sheet, headers, targets, overrides)
    for name, header in headers.items():
        header = header if layout.is_concrete else remove_concrete_terms(header)
        log.append(classify_cells(sheet, classify_by_neighbours(sheet, header, targets)))
        if name in targets:
            source = Source.SETTING if overrides.targets else Source.TARGET_NAME
            is_from_file = options.target is None and log.has_source(name, Source.SCHEMA_FILE)
            log.add(name, Source.SCHEMA_FILE if is_from_file else source, ColumnKind.TARGET)
        elif trained_schema and name in trained_schema.names:
            column = trained_schema.inputs[trained_schema.names.index(name)]
            log.add_input(name, Source.MODEL, column.role)
        elif trained_schema:
            log.add(name, Source.MODEL, ColumnKind.UNUSED)
    layout = _derive_ages(layout, log)
    rows = read_rows(layout, log.resolve_candidates(), strict=False)
    frame, groups = rows.inputs, {header.name: header.group for header in sheet.headers}
    if frame.size:
        collect_target_copies(frame, rows.targets, log)
        _add_user_units(overrides)
        if layout.is_concrete:
            _collect_concrete_evidence(frame, overrides, groups)
            collect_relevance(frame, rows.targets, log)
        else:
            collect_generic_inputs(frame, rows.targets, log)
        collect_missing(frame, sheet, log)
    add_missing_overrides(log, sheet, options.missing)
    columns, unused = log.resolve_all(), _list_unused_columns(sheet, log)
    has_age = "age" in (*log.reserved_roles, *(column.role for column in columns.values()))
    if layout.is_concrete and not has_age and layout.target.days is None:
        constants = [(columns[n], value) for n, value in unused if isinstance(value, float)]
        days = next(filter(None, (infer_constant_age(*constant) for constant in constants)), None)
        layout = replace(layout, target=replace(layout.target, days=days))
    return InferredTable(layout, columns, unused, overrides)


def infer_frame_schema(
    frame: pd.DataFrame,
    target: Target,
    roles: RoleOverrides | None = None,
    units: Mapping[str, str] | None = None,
    target_values: Floats | None = None,
) -> tuple[Schema, dict[str, ColumnMetadata]]:
    """Infer roles and units for a frame whose columns are all confirmed inputs.

    Args:
        frame: The inputs.
        target: The target.
        roles: Columns by role, which override inference.
        units: Units by column or role, which override inference.
        target_values: The target's values. Without them, the table is assumed to be concrete.

    Returns:
        The schema, and each column's metadata.

    Raises:
        InputError: If `roles` or `units` is invalid, or the age or a unit is ambiguous.
    """
    numeric = [name for name in frame.columns if pd.api.types.is_numeric_dtype(frame[name])]
    numbers = {name: number for number, name in enumerate(frame.columns, 1)}
    overrides = resolve_overrides(numbers, roles, units, numbers.keys() - numeric)
    log = overrides.log
    headers = {name: parse_header(name, unit=overrides.units.get(name)) for name in numbers}
    target_header = parse_header(target.name, unit=target.unit)
    is_concrete = target_values is None or is_concrete_table(
        frame[numeric], headers, log, target_header, target_values
    )
    for name, header in headers.items():
        log.append(header if is_concrete else remove_concrete_terms(header))
        log.add_input(name, Source.SETTING, None if name in numeric else "category")
    _add_user_units(overrides)
    if is_concrete:
        _collect_concrete_evidence(frame.astype(dict.fromkeys(numeric, float)), overrides, {})
    else:
        unit = parse_header(target.name).unit
        target = Target(target.name, OTHER_PROPERTY, unit if target.is_strength else target.unit)
    for question in log.questions:
        raise InputError(question.message)
    columns = log.resolve_all()
    return build_schema(frame, columns, target, is_concrete=is_concrete), columns


def _infer_layout(
    sheet: Sheet, headers: Mapping[str, ColumnMetadata], targets: list[str], overrides: Overrides
) -> TableLayout:
    """Decide whether the table is about concrete, and read its target accordingly."""
    units, user_unit = [headers[name].unit for name in targets], overrides.target_unit
    user_unit = user_unit or overrides.units.get(targets[0])
    values = read_target_values(sheet, targets, units)
    others = {name: header for name, header in headers.items() if name not in targets}
    numeric = [name for name in others if sheet.get_column(name).is_mostly_numeric]
    frame = pd.DataFrame({name: sheet.parse_numbers(name, strict=False) for name in numeric})
    header = parse_header(targets[0], unit=user_unit or units[0])
    if len(targets) == 1 and not is_concrete_table(frame, others, overrides.log, header, values):
        target = Target(targets[0], OTHER_PROPERTY, header.unit)
        return TableLayout(sheet, targets, target, values, is_concrete=False)
    target = infer_sheet_target(targets, values, units, user_unit, overrides.log.questions.append)
    return TableLayout(sheet, targets, target, values)


def _derive_ages(layout: TableLayout, log: EvidenceLog) -> TableLayout:
    """Add an age input from the targets' names, or from a casting date and a test date."""
    columns = log.resolve_candidates()
    ranks = [2 if column.role == "age" else rank_age_name(n) for n, column in columns.items()]
    age_rank = max([2 * (DERIVED_AGE in layout.sheet.names), *ranks])
    if len(layout.target_names) > 1:
        if age_rank == 2:
            raise InputError(
                f"The table has an age column, and also {quote_names(layout.target_names)}. "
                "Choose one of those with data.target."
            )
        ages = np.array([parse_age(name) for name in layout.target_names], float)
        source, ages = Source.TARGET_AGES, np.broadcast_to(ages, layout.target_values.shape)
    else:
        is_needed = layout.is_concrete and not age_rank and "age" not in log.reserved_roles
        dates = [n for n, column in log.resolve_all().items() if column.kind == ColumnKind.DATE]
        ignored = [name for name in layout.sheet.names if name not in dates]
        result = compute_age_from_dates(layout.sheet, ignored) if is_needed and dates[1:] else None
        if result is None:
            return layout
        source, ages = Source.DATE_DIFFERENCE, result.days[:, None]
        layout = replace(layout, casting_column=result.casting_column)
    log.add(DERIVED_AGE, source, ColumnKind.INPUT, "age", "days")
    log.reserved_roles.discard("age")
    return replace(layout, ages=ages)


def _collect_concrete_evidence(
    frame: pd.DataFrame, overrides: Overrides, groups: Mapping[str, str]
) -> None:
    log = overrides.log
    collect_magnitudes(frame, log)
    collect_mass_balance(frame, log)
    collect_ambiguous_names(log)
    collect_age(frame, log, overrides.units)
    collect_content_units(frame, log, overrides.units)
    collect_context(frame, log, groups)


def _add_user_units(overrides: Overrides) -> None:
    """A mass or a volume, such as kg, is left to be completed with the volume of concrete."""
    for name, unit in overrides.units.items():
        if name in overrides.log.records and get_unit_kind(unit) not in ("mass", "volume"):
            overrides.log.add(name, Source.SETTING, unit=unit)


def _list_unused_columns(sheet: Sheet, log: EvidenceLog) -> list[UnusedColumn]:
    unused = []
    for name in (name for name in sheet.names if log.resolve(name).kind != ColumnKind.INPUT):
        cells = sheet.get_column(name)
        is_setting = log.resolve(name).source == Source.SETTING
        if is_setting or not log.has_source(name, Source.EMPTY, Source.CONSTANT):
            unused.append(UnusedColumn(name))
        elif cells.is_mostly_numeric:
            value = sheet.parse_numbers(name, strict=False)[cells.is_missing.argmin()]
            unused.append(UnusedColumn(name, float(value)))
        elif not cells.is_missing.all():
            unused.append(UnusedColumn(name, cells.get_labels()[cells.is_missing.argmin()]))
    return unused
