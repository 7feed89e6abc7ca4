"""The record of how a table was read, and its rendering as text and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from concrete_torch.data.column_names import get_candidate_roles, quote_names
from concrete_torch.data.column_roles import DATE, IGNORE, INPUT, TARGET
from concrete_torch.data.columns import ColumnKind, Missing, Source
from concrete_torch.data.units import UNKNOWN
from concrete_torch.io.text import format_cell

if TYPE_CHECKING:
    from concrete_torch.data.inference.resolution import InferredTable

_SAMPLE_COUNT, _NUMBER_LENGTH, _TEXT_LENGTH = 4, 9, 20


@dataclass
class Audit:
    """How a table's columns and rows were used.

    Attributes:
        source: The names of the files and sheets.
        row_count: The number of rows read, including excluded ones.
        columns: For display: each column's use, unit, count of missing cells and evidence.
        schema_table: The contents of the table's schema file.
        excluded_rows: The spreadsheet row numbers that were left out, by reason.
        flagged_rows: The row numbers that were retained but deserve a check, by reason.
        messages: Sentences that describe the reader's decisions.
        grouping: A description of how rows were grouped into mixes.
    """

    source: str
    row_count: int
    columns: pd.DataFrame
    schema_table: pd.DataFrame
    excluded_rows: dict[str, list[int]] = field(default_factory=dict)
    flagged_rows: dict[str, list[int]] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    grouping: str = ""

    def format_findings(self, max_ranges: int = 8) -> list[str]:
        """Describe the excluded and flagged rows.

        Args:
            max_ranges: The maximum number of row ranges listed for one reason.

        Returns:
            One sentence for each reason, followed by `messages`.
        """
        outcomes = {"Left out": self.excluded_rows, "Kept, and flagged": self.flagged_rows}
        return [
            f"{outcome}: {len(rows):,} with {reason} ({format_row_ranges(rows, max_ranges)})."
            for outcome, reasons in outcomes.items()
            for reason, rows in reasons.items()
        ] + self.messages

    def tabulate_rows(self) -> pd.DataFrame:
        """List the excluded and flagged rows.

        Returns:
            A frame with the columns `row`, `used` and `reason`, sorted by row.
        """
        records = [
            (row, is_used, str(reason))
            for is_used, reasons in ((False, self.excluded_rows), (True, self.flagged_rows))
            for reason, rows in reasons.items()
            for row in rows
        ]
        return pd.DataFrame(sorted(records), columns=["row", "used", "reason"])


def tabulate_schema(table: "InferredTable") -> pd.DataFrame:
    """Return the schema file of `table`: one row for each column of its sheet."""
    sheet, records = table.layout.sheet, []
    has_date_ages = any(c.source == Source.DATE_DIFFERENCE for c in table.columns.values())
    for name in sheet.names:
        column, cells = table.columns[name], sheet.get_column(name)
        role, unit, missing = IGNORE, None, None
        if column.kind == ColumnKind.TARGET:
            role, unit = TARGET, table.layout.target.unit
        elif column.kind == ColumnKind.INPUT:
            role, unit, missing = column.role or INPUT, column.unit, column.missing
        elif column.kind == ColumnKind.DATE and (name == table.date_column or has_date_ages):
            role = DATE
        length = _NUMBER_LENGTH if cells.is_mostly_numeric else _TEXT_LENGTH
        texts = (format_cell(cell)[:length] for cell in cells.unique_cells[:50])
        samples = " | ".join(list(filter(None, texts))[:_SAMPLE_COUNT])
        source, missing_count = str(column.source), int(cells.is_missing.sum())
        records.append((name, role, unit or "", str(missing or ""), source, missing_count, samples))
    headers = ["column", "role", "unit", "missing", "source", "blanks", "samples"]
    return pd.DataFrame(records, columns=headers)


def tabulate_columns(schema_table: pd.DataFrame) -> pd.DataFrame:
    """Condense `schema_table` to the table that commands print and reports show."""
    records = []
    for name, role, unit, _, source, missing_count, _ in schema_table.to_numpy():
        use = f"not used: {source}" if role in (IGNORE, DATE) else role.replace("_", " ")
        evidence = "" if role in (IGNORE, DATE, TARGET) else source
        records.append((name, use, unit, missing_count, evidence))
    return pd.DataFrame(records, columns=["column", "use", "unit", "blanks", "by"])


def describe_inference(table: "InferredTable") -> Iterator[str]:
    """Yield a sentence for each decision about `table` that the user should check."""
    layout, columns = table.layout, table.columns.values()
    age = next((column for column in columns if column.role == "age"), None)
    if not layout.is_concrete:
        yield "Nothing shows that the table is about concrete, so it is a plain regression."
    elif age is not None and age.source == Source.TARGET_AGES:
        yield f"Each result in {quote_names(layout.target_names)} is a separate row, with its age."
    elif age is not None:
        yield f"The age is '{age.name}', by {age.source}."
    elif layout.target.days is not None:
        yield f"Every test is taken to be at {layout.target.days:g} days."
    elif "age" not in table.overrides.roles:
        yield "No age column was found. If there is one, give data.roles.age=NAME."
    for column in columns:
        roles = " or ".join(get_candidate_roles(column.name)).replace("_", " ")
        if roles and column.role == "other_material" and column.source == Source.NAME:
            yield (
                f"'{column.name}' may be {roles}, so it counts as another material. "
                "data.roles can say which."
            )
    inputs = [column for column in columns if column.kind == ColumnKind.INPUT]
    incomplete_names = [n for n, cells in layout.sheet.columns.items() if cells.is_missing.any()]
    incomplete_inputs = [column for column in inputs if column.name in incomplete_names]
    templates = {
        "{} may count one material twice, so they have no role. data.roles can assign one.": [
            column for column in inputs if column.source == Source.AMBIGUOUS_NAME
        ],
        "The unit of {} is not known. That does not change the score, but design needs it: "
        "data.units.NAME=UNIT, or data.units.contents=UNIT for all.": [
            column for column in inputs if column.unit == UNKNOWN
        ],
        "Not recognised and with no detectable effect, so left out: {}. To use one, give "
        "data.roles.input=NAME.": [c for c in columns if c.source == Source.NO_EFFECT],
        "A blank in {} is 0. For not recorded, give data.missing.NAME=median.": [
            column for column in incomplete_inputs if column.missing == Missing.ZERO
        ],
        "A blank in {} takes the median of the training rows, or their commonest category. For "
        "none, give data.missing.NAME=zero.": [
            c for c in incomplete_inputs if c.missing == Missing.MEDIAN
        ],
    }
    for template, selected in templates.items():
        if selected:
            yield template.format(quote_names([column.name for column in selected]))


def format_row_ranges(rows: Sequence[int], max_ranges: int = 8) -> str:
    """Format `rows` as "rows 2, 5-9, 14", with at most `max_ranges` ranges."""
    ordered = sorted(set(rows))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1) if ordered else []
    ranges = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:max_ranges]]
    ranges += ["..."] * (len(runs) > max_ranges)
    return ("row " if len(ordered) == 1 else "rows ") + ", ".join(ranges)
