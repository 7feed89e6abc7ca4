"""The workbook of a product range: its ranking, its mixes and their assumptions."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range
from xlsxwriter.worksheet import Worksheet

from concrete_torch.exports.spreadsheet import create_workbook
from concrete_torch.mix_design.products.summary import ProductSummary

# In characters, and in points.
_NUMBER_WIDTH, _MAX_TEXT_WIDTH, _PARAGRAPH_WIDTH = 12, 70, 130
_LINE_HEIGHT = 15
_DEFINITIONS = (
    "The optimum is the lowest carbon or cost found. The cautious step has only today's "
    "materials, and is the nearest mix that achieves a third of the optimum's saving, or as much "
    "as those materials allow. A negative saving is an increase.",
    "Savings are against today's mix scaled to its yield, and are predictions until trial batches "
    "confirm them.",
)


def write_product_workbook(path: Path, summary: ProductSummary, diagnostics: Sequence[str]) -> None:
    """Write the sheets `Savings`, `Mixes` and `Assumptions`.

    Args:
        path: The `.xlsx` file to write, atomically.
        summary: The tables to render.
        diagnostics: Further statements about the input and the search.
    """
    lines = [*_DEFINITIONS, *diagnostics, *summary.assumptions]
    assumptions = pd.concat([pd.DataFrame({"Product": "All", "Detail": lines}), summary.details])
    with create_workbook(path) as workbook:
        sheet = _write_table(workbook, "Savings", summary.ranking, _MAX_TEXT_WIDTH)
        _write_totals(workbook, sheet, summary)
        _write_table(workbook, "Mixes", summary.mixes, _MAX_TEXT_WIDTH)
        _write_table(workbook, "Assumptions", assumptions, _PARAGRAPH_WIDTH).freeze_panes(1, 1)


def _write_table(workbook: Workbook, name: str, table: pd.DataFrame, max_width: int) -> Worksheet:
    sheet = workbook.add_worksheet(name)
    line_counts = [1] * len(table)
    for column, (header, values) in enumerate(table.items()):
        is_numeric = pd.api.types.is_numeric_dtype(values)
        if is_numeric:
            width = max(_NUMBER_WIDTH, *(len(word) + 2 for word in str(header).split()))
            properties: dict[str, str | int] = {"num_format": _select_number_format(values)}
        else:
            lengths = values.fillna("").astype(str).str.len()
            width = min(max_width, max(_NUMBER_WIDTH, lengths.max() + 2))
            line_counts = list(map(max, line_counts, (math.ceil(n / width) for n in lengths)))
            properties = {"text_wrap": True, "align": "left", "indent": 1}
        sheet.set_column(column, column, width)
        header_properties = {"align": "right"} if is_numeric else {"align": "left", "indent": 1}
        header_format = {"bold": True, "bottom": 1, "text_wrap": True, **header_properties}
        sheet.write_string(0, column, str(header), workbook.add_format(header_format))
        cell_format = workbook.add_format({"valign": "top", **properties})
        for row, value in enumerate(values, 1):
            if not pd.isna(value):
                write_cell = sheet.write_number if is_numeric else sheet.write_string
                write_cell(row, column, value if is_numeric else str(value), cell_format)
    sheet.set_row(0, 5 * _LINE_HEIGHT if table.shape[1] > 2 else _LINE_HEIGHT)
    for row, line_count in enumerate(line_counts, 1):
        sheet.set_row(row, _LINE_HEIGHT * line_count)
    sheet.freeze_panes(1, 2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    return sheet


def _select_number_format(values: "pd.Series[float]") -> str:
    """Return a format with more decimals the smaller the values are."""
    maximum = values.abs().max()
    if not maximum < 1000 or (values.dropna() % 1 == 0).all():
        return "#,##0"
    return "0.000" if maximum < 1.1 else "0.00" if maximum < 20 else "0.0"


def _write_totals(workbook: Workbook, sheet: Worksheet, summary: ProductSummary) -> None:
    ranking, row = summary.ranking, len(summary.ranking) + 1
    for column, name in enumerate(ranking.columns):
        properties = {"bold": True, "top": 1}
        if name in summary.yearly_columns:
            cell_format = workbook.add_format(
                {"num_format": _select_number_format(ranking[name]), **properties}
            )
            formula = f"=SUM({xl_range(1, column, row - 1, column)})"
            sheet.write_formula(row, column, formula, cell_format, ranking[name].sum())
        else:
            label = "Total" if name == "Product" else ""
            sheet.write_string(
                row,
                column,
                label,
                workbook.add_format({"align": "left", "indent": 1, **properties}),
            )
