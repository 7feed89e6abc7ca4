"""Tables as CSV, Excel, LaTeX and console text. A user's text is never run as code."""

import io
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.reporting.latex import format_tabular
from concrete_torch.runtime.storage import write_atomically, write_bytes, write_text

# Text that a spreadsheet would evaluate as a formula. Signed numbers and dashes do not match.
_FORMULA_PREFIX = re.compile(r"\s*(?:[=@]|[-+](?![-\d.,%\s]*(?:[eE][-+]?\d+)?$))")
MAX_LATEX_ROWS = 5000


class FormattedTable(NamedTuple):
    """A table whose cells are display text. `is_numeric` marks the right-aligned columns."""

    caption: str
    header: list[str]
    rows: list[tuple[str, ...]]
    is_numeric: list[bool]


def format_table(
    table: pd.DataFrame,
    caption: str = "",
    full_precision: bool = False,
    significant_digits: int | None = None,
) -> FormattedTable:
    """Format each column with one number of decimals. A missing value becomes an empty cell."""
    columns = [
        _format_column(each, full_precision, significant_digits) for _, each in table.items()
    ]
    is_numeric = [dtype.kind in "iuf" for dtype in table.dtypes]
    header = list(map(str, table.columns))
    return FormattedTable(caption, header, list(zip(*columns, strict=True)), is_numeric)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table atomically as CSV, with text escaped against formula injection.

    Args:
        path: The file.
        table: The table. Its index is not written.
    """
    table = table.rename(columns=_escape_formula)
    is_ascii = all(str(name).isascii() for name in table.columns)
    for index, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = table.iloc[:, index].to_numpy(object)
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
            table.isetitem(
                index, np.array(list(map(_escape_formula, distinct)), dtype=object)[codes]
            )
            is_ascii &= all(str(cell).isascii() for cell in distinct)
    with write_atomically(path) as temporary_path:
        # Excel decodes UTF-8 correctly only with a byte-order mark.
        table.to_csv(temporary_path, index=False, encoding="ascii" if is_ascii else "utf-8-sig")


def write_workbook(path: Path, table: pd.DataFrame) -> None:
    """Write a table atomically as an Excel workbook.

    Args:
        path: The file.
        table: The table. Its index is not written.
    """
    # Imported here, so that writing a CSV file does not load XlsxWriter.
    from concrete_torch.exports.spreadsheet import WORKBOOK_OPTIONS

    content = io.BytesIO()
    table.to_excel(
        content, index=False, engine="xlsxwriter", engine_kwargs={"options": WORKBOOK_OPTIONS}
    )
    write_bytes(path, content.getvalue())


def write_latex(
    path: Path,
    table: pd.DataFrame,
    full_precision: bool = False,
    significant_digits: int | None = None,
) -> None:
    """Write the first `MAX_LATEX_ROWS` rows as a `tabular` for the booktabs package."""
    formatted = format_table(table.head(MAX_LATEX_ROWS), "", full_precision, significant_digits)
    text = format_tabular(formatted.header, formatted.rows, formatted.is_numeric)
    if len(table) > MAX_LATEX_ROWS:
        text += f"% The first {MAX_LATEX_ROWS} of {len(table)} rows; the CSV file has all.\n"
    write_text(path, text)


def format_text_table(table: pd.DataFrame) -> str:
    """Format a table for a terminal.

    Args:
        table: The table. Its index is not shown.

    Returns:
        Lines with text aligned left, numbers aligned right and no control characters.
    """
    _, header, body, is_numeric = format_table(table)
    rows = [list(map(replace_unprintable, row)) for row in [header, *body]]
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    alignments = [">" if numeric else "<" for numeric in is_numeric]
    return "\n".join(
        "  ".join(
            f"{cell:{alignment}{width + len(cell) - _get_display_width(cell)}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def replace_unprintable(text: str) -> str:
    """Make text safe to print.

    Args:
        text: Any text.

    Returns:
        The text with a space in place of each unprintable character.
    """
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def _format_column(
    column: "pd.Series[float]", full_precision: bool, significant_digits: int | None
) -> list[str]:
    if column.dtype.kind == "b":
        return ["yes" if cell else "" for cell in column]
    if column.dtype.kind != "f":
        return ["" if pd.isna(cell) else str(cell) for cell in column]
    spec = "z.7g" if full_precision else f"z.{_choose_decimals(column, significant_digits)}f"
    return ["" if np.isnan(cell) else format(cell, spec) for cell in column]


def _choose_decimals(column: "pd.Series[float]", significant_digits: int | None) -> int:
    magnitudes = column[np.isfinite(column)].abs()
    if not (magnitudes % 1).any():
        return 0
    median = magnitudes[magnitudes > 0].median()
    if significant_digits is not None:
        return min(max(0, significant_digits - 1 - math.floor(math.log10(median))), 8)
    thresholds = ((1000, 0), (100, 1), (1, 2), (0.01, 3))
    return next((decimals for threshold, decimals in thresholds if median >= threshold), 5)


def _get_display_width(text: str) -> int:
    """A terminal gives each wide East Asian character two cells."""
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)
