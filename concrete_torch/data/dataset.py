"""A training table, read from files and validated."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers
from concrete_torch.data.audit import Audit, describe_inference, tabulate_columns, tabulate_schema
from concrete_torch.data.column_roles import TARGET
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Missing, Source
from concrete_torch.data.dates import read_date_texts
from concrete_torch.data.grouping.mixes import MIX_RULE, factorize_labels, find_mixes, merge_groups
from concrete_torch.data.inference.overrides import has_column
from concrete_torch.data.inference.questions import Topic, UnconfirmedSchemaError
from concrete_torch.data.inference.resolution import InferredTable, infer_table
from concrete_torch.data.inference.schema_builder import build_schema
from concrete_torch.data.inference.targets import find_target_candidates
from concrete_torch.data.joining import DescribedTable, format_source_name, join_files
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.rows import TableRows, read_rows
from concrete_torch.data.schema import Schema, Target, UnusedColumn
from concrete_torch.data.schema_file import read_schema_file
from concrete_torch.data.sheets import read_sheet
from concrete_torch.data.validation.completeness import require_complete_rows
from concrete_torch.data.validation.entry_errors import find_flagged_rows, find_invalid_rows
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.io.sheet import Sheet

YEH_PATH = Path(__file__).parent / "embedded" / "yeh.csv"
MIN_ROWS = 10
MAX_ROWS = 1_000_000
MAX_INPUTS = 200


@dataclass(frozen=True)
class Dataset:
    """The rows that training uses.

    Attributes:
        inputs: The inputs, indexed by spreadsheet row. A row with several ages appears for each.
        strength: The target's values, [rows], whatever property it is.
        mixes: The index of each row's composition, [rows].
        groups: The index of the group that a split keeps whole, [rows]: the mixes, merged by
            `data.group` if that is set.
        schema: The inputs' names, roles and units, and the target.
        audit: How the table's columns and rows were used.
        dates: Each row's date as text, "" where it is missing; None if the table has no dates.
        file_indices: The index in `data.path` of each row's file, [rows]; None for one file.
    """

    inputs: pd.DataFrame
    strength: Floats
    mixes: Integers
    groups: Integers
    schema: Schema
    audit: Audit
    dates: "pd.Series[str] | None" = None
    file_indices: Integers | None = None

    def __len__(self) -> int:
        return len(self.strength)

    @property
    def mix_count(self) -> int:
        """The number of distinct mixes."""
        return int(self.mixes.max()) + 1

    @property
    def values(self) -> Floats:
        """The inputs as an array, [rows, inputs]."""
        return self.schema.to_values(self.inputs)

    @property
    def digest(self) -> str:
        """The SHA-256 of all that training uses, which does not depend on the file's format."""
        digest = hashlib.sha256(self.schema.serialize().encode())
        for array in (self.values, self.strength, self.mixes, self.groups):
            digest.update(array.tobytes())
        if self.dates is not None:
            digest.update("\n".join(self.dates).encode())
        return digest.hexdigest()

    def summary(self) -> str:
        """Describe the table's size.

        Returns:
            One sentence with the counts of rows, results and mixes.
        """
        return (
            f"{self.audit.source}: {self.audit.row_count:,} rows read; "
            f"{len(self):,} results of {self.mix_count:,} distinct mixes used."
        )


def load_yeh() -> Dataset:
    """Load I-C. Yeh's 1,030 compressive tests (1998; UCI repository; CC BY 4.0).

    Returns:
        The dataset, in kg/m³, days and MPa.
    """
    return load_dataset(YEH_PATH)


def load_dataset(
    path: Path | str | Sequence[Path | str],
    options: ReadOptions | None = None,
    trained_schema: Schema | None = None,
) -> Dataset:
    """Read a training table as the commands do.

    Args:
        path: A file, or several. The first defines the columns and units, and the others add rows.
        options: The `data.*` settings.
        trained_schema: The schema of a model that was trained on this table. It selects the
            inputs, so that no column needs confirmation.

    Returns:
        The validated dataset.

    Raises:
        UnconfirmedSchemaError: If a decision needs the user's confirmation.
        InputError: If a file or a setting cannot be used.
    """
    paths = [Path(path)] if isinstance(path, str | Path) else list(map(Path, path))
    if len({path.resolve() for path in paths}) != max(1, len(paths)):
        raise InputError(f"data.path must list one or more files, each once; got {len(paths)}.")
    options, is_joined = options or ReadOptions(), len(paths) > 1
    target_names = to_string_list(options.target)
    if options.schema is not None and not (target_names or is_joined):
        schema_rows = read_schema_file(Path(options.schema).expanduser())
        target_names = [row.name for row in schema_rows if row.role == TARGET]
    sheet = read_sheet(paths[0], lambda sheet: has_target(sheet, target_names), options)
    sources = [format_source_name(paths[0], sheet)]
    _require_row_limit(paths[0], sheet)
    table = infer_table(sheet, options, is_joined, trained_schema=trained_schema)
    if not is_joined:
        return _build_dataset(table, paths[0], sources[0])

    # Later files are converted to the first's units. Roles are settled on the joined table.
    if any(question.topic != Topic.ROLE for question in table.overrides.log.questions):
        _require_confirmed(table)
    undecided = (Source.UNCONFIRMED, Source.NO_EFFECT)
    columns = {
        name: replace(column, kind=ColumnKind.UNKNOWN) if column.source in undecided else column
        for name, column in table.columns.items()
        if name in sheet.names
    }
    first = DescribedTable(sheet, columns, table.layout.target_names, table.layout.target)
    options = replace(options, unit=table.overrides.target_unit)
    joined, later_sources = join_files(first, paths[1:], options, table.overrides.group)
    _require_row_limit(paths[0], joined.sheet)
    try:
        table = infer_table(joined.sheet, options, True, joined.targets, trained_schema)
        # The join drops an ignored column that only a later file has.
        dropped = [n for n in to_string_list(options.ignore) if not has_column(joined.sheet, n)]
        table = replace(table, unused=[*table.unused, *map(UnusedColumn, dropped)])
        dataset = _build_dataset(table, paths[0], " + ".join(sources + later_sources))
    except UnconfirmedSchemaError:
        raise
    except InputError as error:
        raise InputError(f"{error} {joined.row_numbering}".strip()) from error
    return replace(dataset, file_indices=np.searchsorted(joined.row_offsets, dataset.inputs.index))


def _build_dataset(table: InferredTable, path: Path, source: str) -> Dataset:
    layout, sheet = table.layout, table.layout.sheet
    rows, schema = _read_valid_rows(table, path)
    inputs = _fill_zeros(rows.inputs, table.columns)
    values, raw_values = schema.to_values(inputs), schema.to_values(rows.inputs)
    # Where empty cells are a column's only zeros, one may be an omission. Grouping then links its
    # row to an otherwise identical mix, so that a split cannot separate them.
    is_uncertain = ~(raw_values == 0).any(0)
    is_uncertain[list(schema.required_indices)] = False
    groups = mixes = find_mixes(np.where(is_uncertain, raw_values, values), schema)
    grouping, dates = MIX_RULE, None
    if (group := table.overrides.group) is not None:
        labels = _select_rows(sheet, sheet.get_column(group).get_labels(), rows)
        if labels.isna().any():
            raise InputError(
                f"Row {labels.isna().idxmax()}, column '{group}': data.group must not be blank. "
                "Fill it in, or delete the row."
            )
        groups = merge_groups(mixes, factorize_labels(labels))
        grouping += f" Rows with the same '{group}', or the same mix, were held out together."
    if (name := table.date_column) is not None:
        dates = _select_rows(sheet, read_date_texts(sheet, name), rows).rename(name)

    messages = list(describe_inference(table))
    units = table.overrides.target_unit, *(table.columns[n].unit for n in layout.target_names)
    if layout.is_concrete and not any(units) and path != YEH_PATH:
        unit = f"is taken as {layout.target.unit}" if layout.target.unit else "has none"
        messages.append(
            f"'{layout.target.name}' states no known unit, and {unit}. data.unit can give it."
        )
    messages += sheet.diagnostics + rows.diagnostics
    schema_table = tabulate_schema(table)
    audit = Audit(
        source,
        sheet.cells.index.nunique() + sum(map(len, sheet.non_data_rows.values())),
        tabulate_columns(schema_table),
        schema_table,
        {str(reason): numbers for reason, numbers in sheet.non_data_rows.items()}
        | rows.excluded_rows,
        rows.list_row_numbers(find_flagged_rows(values, rows.targets, mixes, schema)),
        messages,
        grouping,
    )
    return Dataset(inputs, rows.targets, mixes, groups, schema, audit, dates)


def _read_valid_rows(table: InferredTable, path: Path) -> tuple[TableRows, Schema]:
    layout, log = table.layout, table.overrides.log
    columns = {name: c for name, c in table.columns.items() if c.kind == ColumnKind.INPUT}
    if not columns or any(question.topic != Topic.ROLE for question in log.questions):
        _require_confirmed(table)
    rows = read_rows(layout, columns, strict=not log.questions)
    _require_enough_rows(rows, layout.target)
    inputs = _fill_zeros(rows.inputs, columns)
    if not 1 <= len(columns) <= MAX_INPUTS:
        raise InputError(
            f"'{path.name}' has {len(columns)} usable input columns; training takes 1 to "
            f"{MAX_INPUTS}. Choose them with data.features."
        )
    schema = build_schema(inputs, columns, layout.target, table.unused, layout.is_concrete)
    if layout.is_concrete:
        # This precedes the question, since a confirmed schema would turn such cells into zeros.
        zero_names = [name for name in columns if log.has_zero_evidence(name)]
        require_complete_rows(rows.inputs, schema, zero_names)
    _require_confirmed(table)
    values = schema.to_values(inputs)
    reasons = find_invalid_rows(values, rows.targets, schema) if layout.is_concrete else {}
    if any(mask.any() for mask in reasons.values()):
        rows = rows.exclude_rows(reasons)
        _require_enough_rows(rows, layout.target)
        inputs = _fill_zeros(rows.inputs, columns)
        schema = build_schema(inputs, columns, layout.target, table.unused)
    return rows, schema


def _fill_zeros(inputs: pd.DataFrame, columns: Mapping[str, ColumnMetadata]) -> pd.DataFrame:
    numeric = (column for column in columns.values() if column.role != "category")
    return inputs.fillna({c.name: 0.0 for c in numeric if c.missing == Missing.ZERO})


def has_target(sheet: Sheet, target_names: Sequence[str]) -> bool:
    """Return whether `sheet` has the columns `target_names`, or else a likely target."""
    has_names = all(has_column(sheet, name) for name in target_names)
    return has_names and bool(target_names or find_target_candidates(sheet))


def _select_rows(sheet: Sheet, cells: np.ndarray, rows: TableRows) -> "pd.Series[str]":
    """In a joined sheet, a row with several ages has a repeated row number."""
    index = sheet.cells.index
    return pd.Series(cells, index)[~index.duplicated()].loc[rows.inputs.index]


def _require_confirmed(table: InferredTable) -> None:
    if questions := table.overrides.log.questions:
        raise UnconfirmedSchemaError(questions, tabulate_schema(table))


def _require_row_limit(path: Path, sheet: Sheet) -> None:
    if len(sheet.cells) > MAX_ROWS:
        raise InputError(
            f"'{path.name}' has {len(sheet.cells):,} rows; training takes {MAX_ROWS:,} at most."
        )


def _require_enough_rows(rows: TableRows, target: Target) -> None:
    if len(rows.targets) < MIN_ROWS:
        causes = "".join(f" {len(r):,} have {reason}." for reason, r in rows.excluded_rows.items())
        raise InputError(
            f"Training needs at least {MIN_ROWS} usable rows; there are {len(rows.targets)}."
            + causes
        )
    if np.ptp(rows.targets) == 0:
        raise InputError(
            f"The target '{target.name}' is constant. Select another with data.target."
        )
