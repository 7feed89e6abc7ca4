"""Concatenation of several files into one sheet, in the first file's columns and units."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data import ENTRAPPED_AIR
from concrete_torch.data.alignment import AlignedInputs, align_to_schema
from concrete_torch.data.column_names import (
    get_replicate_key,
    get_stem,
    is_compressive_result,
    parse_age,
    parse_property,
    quote_names,
    rank_age_name,
)
from concrete_torch.data.column_roles import AGGREGATES, BINDERS, INGREDIENTS
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Source
from concrete_torch.data.dates import compute_age_from_dates, is_date_column, read_date_texts
from concrete_torch.data.inference.targets import (
    infer_sheet_target,
    infer_target_kind,
    parse_target_age,
    read_target_values,
    select_target_columns,
)
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.schema import COMPRESSIVE, Column, Schema, Target
from concrete_torch.data.sheets import build_sheet, describe_column, read_column_values, read_sheet
from concrete_torch.data.units import get_conversion
from concrete_torch.data.validation.extra_columns import FindingKind, parse_test_conditions
from concrete_torch.errors import InputError
from concrete_torch.io.headers import Header
from concrete_torch.io.options import to_string_list
from concrete_torch.io.sheet import Sheet

_AGE = "age"
_REQUIRED_ROLES = ("cement", "water", "age", "coarse_aggregate", "fine_aggregate", "aggregate")
# A mix weighs 1.69 times as many lb/yd³ as kg/m³. Ordinary concretes differ by less.
_MAX_MASS_RATIO = 1.5
# The other units that can be confused differ by a factor of 6.9 (ksi and MPa) or more.
_MAX_STRENGTH_RATIO, _MAX_SCALE_RATIO = 3.0, 5.0


class DescribedTable(NamedTuple):
    """A sheet with the description of its columns.

    Attributes:
        sheet: The cells.
        metadata: Each column's description, by name.
        targets: The names of the result columns.
        target: What those columns measure.
        row_numbering: For joined files, sentences that give each file's first row number.
        row_offsets: The offset added to the row numbers of each further file.
    """

    sheet: Sheet
    metadata: dict[str, ColumnMetadata]
    targets: list[str]
    target: Target
    row_numbering: str = ""
    row_offsets: tuple[int, ...] = ()


def format_source_name(path: Path, sheet: Sheet) -> str:
    """Return the name of the file at `path`, with that of `sheet` if it is a worksheet."""
    return path.name + (f", sheet '{sheet.name}'" if sheet.name else "")


def join_files(
    first: DescribedTable, paths: Sequence[Path], options: ReadOptions, group: str | None
) -> tuple[DescribedTable, list[str]]:
    """Append the rows of further files to a table.

    Each file's rows are numbered from a multiple of a power of ten, so that they can be located.

    Args:
        first: The table that defines the columns and their units.
        paths: The further files.
        options: The user's settings, which refer to the first file.
        group: The column of `data.group`. A file that lacks it is one group.

    Returns:
        The joined table, and the source name of each further file.

    Raises:
        InputError: If a file has other columns, specimens or units that cannot be reconciled.
    """
    table, sources = _to_long_format(first, options), []
    for path in paths:
        try:
            original = _read_further_file(path, first, options)
            other, ignore = _to_long_format(original, options), to_string_list(options.ignore)
            cells, new_names = _align_file(table, other, ignore)
            _require_same_test(first, original, ignore)
            if group is not None:
                cells.setdefault(group, path.name)
            table = _append_rows(table, other, cells, new_names, path.name)
        except InputError as error:
            raise InputError(f"In '{path.name}': {error}") from error
        sources.append(format_source_name(path, other.sheet))
    return table, sources


def _read_further_file(path: Path, first: DescribedTable, options: ReadOptions) -> DescribedTable:
    # data.sheet refers to the first file. Here, a sheet of that name only breaks a tie.
    options = replace(options, sheet=None)
    sheet = read_sheet(path, lambda s: bool(_find_results(s, first)), options, first.sheet.name)
    if not (names := _find_results(sheet, first)):
        raise InputError(f"there is no {first.target.full_noun} to add. Fill the results in first.")
    # Among compressive strengths, `select_target_columns` also recognizes a mean of replicates.
    is_any_strength = first.target.kind == COMPRESSIVE and not _find_results(sheet, first, False)
    targets = select_target_columns(sheet, [] if is_any_strength else names)
    metadata = {name: describe_column(sheet, name) for name in sheet.names}
    units = [metadata[name].unit for name in targets]
    has_same_header = set(targets) <= set(first.targets)
    unit = options.unit if has_same_header else None if any(units) else first.target.unit
    target = infer_sheet_target(targets, read_target_values(sheet, targets, units), units, unit)
    return DescribedTable(sheet, metadata, targets, target)


def _require_same_test(first: DescribedTable, table: DescribedTable, ignore: list[str]) -> None:
    """Raise if `table` states another specimen or curing, in a column that training cannot use."""
    skipped = ignore + [name for name, m in first.metadata.items() if m.kind != ColumnKind.LABEL]
    expected = _find_test_conditions(first, skipped)
    for condition, name in _find_test_conditions(table, skipped).items():
        if condition not in expected:
            raise InputError(
                f"'{name}' states {condition} results, and the first file does not. To keep them "
                "apart, give the results one header, add a column 'Test' to both files, and give "
                "data.roles.category=Test. If the test is the same, use one header or data.ignore."
            )


def _find_results(sheet: Sheet, first: DescribedTable, by_kind: bool = True) -> list[str]:
    """Find the columns with the first file's kind of result, by name or else `by_kind`."""
    names = [name for name, column in sheet.columns.items() if column.is_number.any()]
    target, kind = first.targets[0], first.target.kind
    if len(first.targets) > 1:
        key = get_replicate_key(target)
        matches = [name for name in names if get_replicate_key(name) == key and parse_age(name)]
    else:
        matches = [name for name in names if get_stem(name) == get_stem(target)]
        matches = [target] if target in matches else matches
    if matches or not by_kind:
        return matches
    if kind == COMPRESSIVE:
        return list(filter(is_compressive_result, names))
    return [name for name in names if parse_property(name) == kind]


def _find_test_conditions(table: DescribedTable, skipped: list[str]) -> dict[str, str]:
    """Map each specimen or curing that a result's header or a label states to that column."""
    texts = {name: name for name in table.targets}
    for name, column in table.sheet.columns.items():
        has_labels = column.match_text(parse_test_conditions).mean() > 0.5
        if has_labels and get_stem(name) not in map(get_stem, skipped):
            texts |= dict.fromkeys(map(str, column.unique_cells), name)
    return {key: name for text, name in texts.items() for key in parse_test_conditions(text)}


def _to_long_format(table: DescribedTable, options: ReadOptions) -> DescribedTable:
    """Add an age column from the targets' names, with a row for each result, or from two dates."""
    sheet, targets, target, name = table.sheet, table.targets, table.target, table.targets[0]
    has_age = any(m.role == "age" or rank_age_name(n) == 2 for n, m in table.metadata.items())
    if len(targets) > 1 or (parse_target_age(name) and not has_age):
        ages = np.array([list(map(parse_age, targets))], float)
        has_noun = infer_target_kind(target.noun, target.unit) == target.kind != "other"
        name = target.noun if has_noun else get_replicate_key(name) or "result"
    elif not has_age and (dates := compute_age_from_dates(sheet, to_string_list(options.ignore))):
        ages = dates.days[:, None]
    else:
        return table
    results = read_target_values(sheet, targets, [table.metadata[name].unit for name in targets])
    is_error = np.column_stack([sheet.get_column(name).is_error for name in targets])
    keep_mask = np.isfinite(results) | is_error
    keep_mask[~keep_mask.any(1), 0] = True
    rows = np.nonzero(keep_mask)[0]
    frame = sheet.cells.drop(columns=targets).iloc[rows]
    frame[_AGE] = np.broadcast_to(ages, results.shape)[keep_mask]
    frame[name] = np.where(is_error, sheet.cells[targets].to_numpy(), results)[keep_mask]
    headers = [h for h in sheet.headers if h.name not in (*targets, _AGE, name)]
    columns = {h.name: sheet.get_column(h.name).select_rows(rows) for h in headers}
    columns |= build_sheet(frame[[_AGE, name]]).columns
    metadata = {header.name: table.metadata[header.name] for header in headers}
    metadata[_AGE] = ColumnMetadata(_AGE, ColumnKind.INPUT, Source.TARGET_AGES, "age", "days")
    metadata[name] = replace(table.metadata[targets[0]], name=name)
    number = sheet.headers[-1].number
    headers += [Header(number + 1, _AGE, "days"), Header(number + 2, name, target.unit or "")]
    sheet = replace(sheet, headers=headers, cells=frame, columns=columns)
    return DescribedTable(sheet, metadata, [name], replace(target, days=None))


def _align_file(
    table: DescribedTable, other: DescribedTable, ignore: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the cells of `other` in the names and units of `table`, and its new materials."""
    metadata, target, values = table.metadata, table.targets[0], _read_measurements(table)
    # A column with categories is matched, but not parsed as numbers.
    inputs = [Column(n, m.role, m.unit, () if n in values else ("",)) for n, m in metadata.items()]
    schema = Schema(tuple(column for column in inputs if column.name != target), table.target)
    stems = set(map(get_stem, ignore))
    ignored = [n for n in other.sheet.names if n in other.targets or get_stem(n) in stems]
    aligned = align_to_schema(other.sheet, schema, ignored=ignored, allow_missing=True)
    matches = aligned.matches | {target: other.targets[0]}
    other_values = dict(zip(schema.names, aligned.values.T, strict=True))
    results = read_column_values(other.sheet, matches[target], other.metadata[matches[target]].unit)
    if other.target.unit and table.target.unit:
        results *= get_conversion(other.target.unit, table.target.unit, matches[target])[0]
    other_values = {n: other_values.get(n, results) for n in matches if n in values}
    # The remaining date columns correspond in order, whatever their names.
    extra_names = [name for name in other.sheet.names if name not in (*ignored, *matches.values())]
    date_names = [n for n, m in metadata.items() if m.kind == ColumnKind.DATE and n not in matches]
    other_dates = (name for name in extra_names if is_date_column(other.sheet, name))
    matches |= dict(zip(date_names, other_dates, strict=False))

    new_names = _find_new_materials(other, aligned, extra_names, np.isfinite(results))
    absent = [n for n, m in metadata.items() if n not in matches and m.kind == ColumnKind.INPUT]
    # An absent optional material may be a new column under another name.
    renamed = quote_names([name for name in new_names if other.metadata[name].role != "air"])
    required_roles = (*_REQUIRED_ROLES, *(INGREDIENTS if renamed else ()))
    if names := quote_names([name for name in absent if metadata[name].role in required_roles]):
        hint = f" If that is {renamed}, give both the same name; if not, add a column of 0."
        raise InputError(f"there is no column for {names}.{hint * bool(renamed)}")
    unitless = [
        n for n in other_values if None in (metadata[n].unit, other.metadata[matches[n]].unit)
    ]
    _require_same_scale(schema, values, other_values, unitless)
    cells = {n: _get_cells(other.sheet, m, other_values.get(n)) for n, m in matches.items()}
    return cells, new_names


def _append_rows(
    table: DescribedTable,
    other: DescribedTable,
    cells: dict[str, Any],
    new_names: list[str],
    file: str,
) -> DescribedTable:
    """Append the aligned `cells` of `other`, and fill in the materials that either table lacks."""
    sheet, metadata, values = table.sheet, dict(table.metadata), _read_measurements(table)
    first_cells = {name: _get_cells(sheet, name, values.get(name)) for name in sheet.names}
    # The joined numbers are unitless, so a unit in the cells moves to the header.
    units = {n: metadata[n].unit or "" for n, c in sheet.columns.items() if c.unit_counts}
    headers = [replace(h, unit_text=units.get(h.name, h.unit_text)) for h in sheet.headers]
    step = 10 ** max(3, len(str(other.sheet.cells.index.max())))
    last_row = max([sheet.cells.index.max(), *map(max, sheet.non_data_rows.values())])
    offset = step * (int(last_row) // step + 1)
    numbering = f"Row 1 of '{file}' is numbered {offset + 1}, and so on."
    messages = [*sheet.diagnostics, numbering, *other.sheet.diagnostics]
    for name, column in table.metadata.items():
        if name not in cells and column.kind == ColumnKind.INPUT and column.role in INGREDIENTS:
            cells[name] = 0.0
            messages.append(f"'{file}' has no '{name}', so its mixes are taken to hold none.")
    for name in new_names:
        metadata[name] = column = other.metadata[name]
        headers.append(Header(headers[-1].number + 1, name, column.unit or ""))
        first_cells[name] = default = 100 * ENTRAPPED_AIR if column.role == "air" else 0.0
        amounts = read_column_values(other.sheet, name, column.unit)
        cells[name] = _get_cells(other.sheet, name, amounts)
        messages.append(f"Only '{file}' has '{name}', so earlier mixes are given {default:g}.")
    non_data_rows = dict(sheet.non_data_rows)
    for kind, rows in other.sheet.non_data_rows.items():
        non_data_rows[kind] = non_data_rows.get(kind, []) + [row + offset for row in rows]
    frame = pd.DataFrame(dict.fromkeys(sheet.names, "") | cells, other.sheet.cells.index + offset)
    joined = build_sheet(pd.concat([pd.DataFrame(first_cells, sheet.cells.index), frame]))
    joined.name, joined.headers, joined.date_order = sheet.name, headers, sheet.date_order
    joined.non_data_rows, joined.diagnostics = non_data_rows, messages
    numbering = f"{table.row_numbering} {numbering}".lstrip()
    offsets = (*table.row_offsets, offset)
    return DescribedTable(joined, metadata, table.targets, table.target, numbering, offsets)


def _read_measurements(table: DescribedTable) -> dict[str, Floats]:
    """Read the numeric columns that training may use."""
    kinds = ColumnKind.INPUT, ColumnKind.UNKNOWN, ColumnKind.TARGET
    return {
        name: read_column_values(table.sheet, name, column.unit)
        for name, column in table.metadata.items()
        if (column.kind in kinds or column.source is Source.CONSTANT)
        and table.sheet.get_column(name).is_mostly_numeric
    }


def _get_cells(sheet: Sheet, name: str, values: Floats | None) -> Any:
    """Return a column's cells in a form that does not depend on its file's conventions."""
    column = sheet.get_column(name)
    if values is None and is_date_column(sheet, name):
        return read_date_texts(sheet, name, to_iso=True)
    cells = np.where(column.is_missing & ~column.is_dash, "", column.cells)
    if values is None and column.is_mostly_numeric and not column.unit_counts:
        values = sheet.parse_numbers(name, strict=False)
    return cells if values is None else np.where(column.is_number, values, cells)


def _find_new_materials(
    table: DescribedTable, aligned: AlignedInputs, extra_names: list[str], has_result: Mask
) -> list[str]:
    """Return the extra columns that are materials or air. Raise for others that may matter."""
    findings = [f for f in aligned.findings if (f.rows & has_result).any()]
    for finding in (f for f in findings if f.kind is FindingKind.OTHER_AGE):
        raise InputError(
            f"row {table.sheet.cells.index[finding.rows & has_result][0]} has "
            f"{finding.description}. Give each file one column of ages."
        )
    flagged = {f.column for f in findings if f.kind is not FindingKind.CONTRADICTION}
    new_names, unknown_names = [], []
    for name in (name for name in extra_names if not is_date_column(table.sheet, name)):
        metadata, column = table.metadata[name], table.sheet.get_column(name)
        # In any language, a repeated label may be a curing regime or a type of material.
        has_repeats = column.is_text.sum() >= 2 * column.parsed.is_text.sum() > 0
        if name in flagged and metadata.role in (*INGREDIENTS, "air") and column.is_mostly_numeric:
            new_names.append(name)
        elif name in flagged or (has_repeats and metadata.kind == ColumnKind.UNKNOWN):
            unknown_names.append(name)
    if unknown_names:
        raise InputError(
            f"the first file has no column like {quote_names(unknown_names)}, which may affect the "
            "result. Add it to the first file, give both the same name, or exclude it with "
            f'"data.ignore=[{",".join(unknown_names)}]".'
        )
    return new_names


def _require_same_scale(
    schema: Schema, reference: dict[str, Floats], values: dict[str, Floats], names: list[str]
) -> None:
    """Columns with no stated unit are in the first file's, which their magnitudes must confirm."""

    def require_ratio(subject: str, pair: list[Floats], max_ratio: float, tail: float) -> None:
        expected, actual = (np.abs(array[np.nan_to_num(array) != 0]) for array in pair)
        if len(expected) and len(actual):
            low, high = np.quantile(expected, (tail, 1 - tail))
            if not low / max_ratio <= np.median(actual) <= high * max_ratio:
                raise InputError(
                    f"{subject} is typically {np.median(actual):,.4g}, and in the first file "
                    f"{np.median(expected):,.4g}, so the units may differ. Give their units in the "
                    "headers of both files, as in 'Cement (lb/yd3)' or 'Strength (ksi)'."
                )

    bulk = schema.get_mass_indices((*BINDERS, "water", *AGGREGATES))
    factors = {schema.names[index]: schema.mass_factors[index] for index in bulk}
    masses = [[t[n] * f for n, f in factors.items() if n in t] for t in (reference, values)]
    totals = [np.atleast_1d(np.nansum(contents, axis=0)) for contents in masses]
    require_ratio("the sum of the contents", totals, _MAX_MASS_RATIO, 0.5)
    # An input may extend the first file's range, so it is compared with that range's ends.
    for name in (c.name for c in schema.inputs if c.name in names and c.role != "age"):
        require_ratio(f"'{name}'", [reference[name], values[name]], _MAX_SCALE_RATIO, 0)
    for name in set(names) - set(schema.names):
        max_ratio = _MAX_STRENGTH_RATIO if schema.target.is_strength else _MAX_SCALE_RATIO
        require_ratio(f"'{name}'", [reference[name], values[name]], max_ratio, 0.5)
