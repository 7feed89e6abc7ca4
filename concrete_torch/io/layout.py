"""The positions of a table's numbers, text and missing cells, and the footnotes they identify."""

import numpy as np

from concrete_torch.arrays import Mask, combine_masks
from concrete_torch.io.sheet import Sheet


class Layout:
    """Cell types of a sheet. If any named column has numbers, unnamed columns are excluded.

    Attributes:
        names: The names of the included columns.
        columns: Those columns.
        is_number: [rows, columns].
        is_text: [rows, columns].
        is_missing: [rows, columns].
        is_empty: [rows], true where every cell of the sheet's row is missing.
        value_counts: [rows], the count of numbers and spreadsheet errors.
        has_numbers: [rows]. Errors alone make no record, since formulas are often filled down.
        median_count: The median of `value_counts` over the rows with numbers.
        is_full: [rows], true where `value_counts` exceeds half of `median_count`.
        is_numeric_column: [columns].
    """

    def __init__(self, sheet: Sheet) -> None:
        self.names = [header.name for header in sheet.headers if header.is_named]
        if not any(sheet.get_column(name).is_number.any() for name in self.names):
            self.names = sheet.names
        self.columns = [sheet.get_column(name) for name in self.names]
        self.is_number = np.array([column.is_number for column in self.columns]).T
        self.is_text = np.array([column.is_text for column in self.columns]).T
        self.is_missing = np.array([column.is_missing for column in self.columns]).T
        self.is_empty = np.logical_and.reduce([c.is_missing for c in sheet.columns.values()])
        self.value_counts = counts = (~self.is_text & ~self.is_missing).sum(1)
        self.has_numbers: Mask = np.asarray(self.is_number.any(1))
        self.median_count = np.median(counts[self.has_numbers]) if self.has_numbers.any() else 0
        self.is_full = is_full = self.has_numbers & (counts > self.median_count / 2)
        self.is_numeric_column = self.is_number[is_full].sum(0) > self.is_text[is_full].sum(0)


def find_footnote_rows(layout: Layout) -> Mask:
    """Find the rows that are text with one or two numbers, such as `1, Cured at 20 C`."""
    is_sparse: Mask = layout.has_numbers & ~layout.is_full
    if not is_sparse.any():
        return is_sparse
    indices = np.arange(len(is_sparse))
    is_below_table = indices > indices[layout.is_full].max(initial=-1)
    # A record with placeholders for its missing values is as wide as any other; a footnote is not.
    widths = (~layout.is_missing).sum(1)
    is_short = widths <= max(2, np.median(widths[layout.is_full]) / 2)
    long_texts = (c.match_text(lambda text: len(text.strip()) > 4) for c in layout.columns)
    has_prose = combine_masks(long_texts, len(indices))
    has_one_number = layout.value_counts == 1
    has_misplaced_text = layout.is_text[:, layout.is_numeric_column].any(1)
    # A single number at the left edge, beside prose, is a footnote's number or value.
    is_numbered = (layout.median_count > 2) & layout.is_number[:, 0]
    if layout.median_count > 4:
        is_numbered |= is_short & layout.is_number[:, 1]
    is_trailing = is_below_table & has_prose
    is_footnote = is_short & has_misplaced_text & (has_one_number | is_trailing)
    return np.asarray(is_sparse & (is_footnote | (is_trailing & has_one_number & is_numbered)))
