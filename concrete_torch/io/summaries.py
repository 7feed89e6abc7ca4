"""Detection of rows of means, deviations and totals by their values, and so in any language.

A data row can equal a statistic by coincidence, so each match has a score (see `statistics`). A row
that resembles the data rows needs a much higher score than one with a distinct label or pattern.
"""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.io.layout import Layout
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.statistics import (
    STRONG_SCORE,
    WEAK_SCORE,
    Statistic,
    compute_rounding_error,
    match_statistic,
    score_subtotal,
)
from concrete_torch.io.text import normalize_text

# At either end of a table, these labels suffice even if the values are out of date.
_SUMMARY_LABEL = re.compile(
    r"(mean|average|avg|median|total|sum|count|skewness|kurtosis|variance"
    r"|st(andar)?d?\.? ?dev(iation)?)( value)?[.:]?"
)
# These may also name a mix, such as SD for sawdust.
_AMBIGUOUS_LABEL = re.compile(r"(min(imum)?|max(imum)?|range|s\.?d|cov|std?)( value)?[.:]?")
_MAX_LEADING_ROWS, _MAX_TRAILING_ROWS = 12, 20
_MIN_BLOCK_ROWS = 4
_GROUPING_COLUMNS = 3
_MAX_ROWS_AFTER_SUBTOTAL = 3
_MAX_PASSES = 50
_SAMPLED_BLOCKS = 20


def find_summary_rows(sheet: Sheet, layout: Layout, is_candidate: Mask, is_data: Mask) -> Mask:
    """Find the rows of `is_candidate` that are statistics of rows of `is_data`."""
    is_summary = np.zeros(len(is_data), bool)
    if layout.is_numeric_column.any() and is_data.any():
        finder = _SummaryFinder(sheet, layout, np.flatnonzero(is_candidate), is_data)
        finder.mark_trailing_rows()
        has_leading_rows = finder.mark_leading_rows()
        if finder.mark_subtotals() or has_leading_rows:
            finder.mark_trailing_rows()
        is_summary[finder.indices[finder.is_summary]] = True
    return is_summary


class _SummaryFinder:
    """A `row` or a `block` indexes the candidates. Their indices in the sheet are `indices`."""

    def __init__(self, sheet: Sheet, layout: Layout, indices: Integers, is_data: Mask) -> None:
        self.layout, self.indices, self.is_data = layout, indices, is_data[indices]
        names = np.array(layout.names, object)[layout.is_numeric_column]
        self.values: Floats = np.array([sheet.parse_numbers(n, False)[indices] for n in names]).T
        self.first_columns = first = layout.is_missing[indices].argmin(1)
        # The row's first cell is text in a numeric column.
        self.has_label = layout.is_text[indices, first] & layout.is_numeric_column[first]
        self.is_summary = np.zeros(len(indices), bool)
        self.has_subtotal_match = False  # Until then, the costly `patterns` are not computed.
        # The row follows an empty row, a heading or a header.
        self.starts_section = np.diff(sheet.cells.index[indices], prepend=-1) > 1

    def get_label(self, row: int) -> str:
        """Return the row's first cell if it is text, and otherwise ""."""
        index, column = self.indices[row], self.layout.columns[self.first_columns[row]]
        cell = column.unique_cells[column.codes[index]]
        return normalize_text(cell) if column.is_text[index] else ""

    @cached_property
    def patterns(self) -> Integers:
        """Equal for rows with the same missing cells and, digits aside, the same label."""
        layout = self.layout
        keys = [*np.packbits(layout.is_missing, axis=1).T, *np.packbits(layout.is_text, axis=1).T]
        for column in layout.columns[:_GROUPING_COLUMNS]:
            stems = np.full(len(column.unique_cells), "", object)
            for code in np.flatnonzero(column.parsed.is_text):
                stems[code] = re.sub(r"[\d\W]+", "", normalize_text(column.unique_cells[code]))
            keys.append(pd.factorize(stems)[0][column.codes])
        patterns = np.zeros(len(self.indices), np.int64)
        for key in keys:
            patterns = pd.factorize(patterns * (int(key.max()) + 1) + key[self.indices])[0]
        return patterns

    def is_distinct(self, row: int, block: Integers) -> bool:
        """Return whether a label, its pattern or a gap separates `row` from `block`."""
        patterns = np.unique(self.patterns[block])
        is_new = self.patterns[row] not in patterns and len(patterns) <= len(block) / 2
        first, last, section = np.cumsum(self.starts_section)[[block[0], block[-1], row]]
        return bool(self.has_label[row] or is_new or first == last != section)

    def mark_trailing_rows(self) -> None:
        """Try each of the last rows as the start of a run of summaries of the rows above."""
        count = len(self.indices)
        self._mark_labeled_rows(range(count - 1, max(count - _MAX_TRAILING_ROWS, 0), -1))
        for start in range(max(count - _MAX_TRAILING_ROWS, _MIN_BLOCK_ROWS), count):
            block = np.flatnonzero((self.is_data & ~self.is_summary)[:start])
            section = block[block >= np.flatnonzero(self.starts_section[:start]).max(initial=0)]
            if self._mark_run(start, block) or (
                len(section) < len(block) and self._mark_run(start, section)
            ):
                return

    def mark_leading_rows(self) -> bool:
        """Try the first rows as a run of summaries of the rows below."""
        limit = min(_MAX_LEADING_ROWS, len(self.indices) - _MIN_BLOCK_ROWS)
        self._mark_labeled_rows(range(limit))
        rows = np.flatnonzero(self.is_data & ~self.is_summary)
        has_run = any(self._mark_run(0, rows[rows >= stop], stop) for stop in range(limit, 0, -1))
        return bool(has_run or self.is_summary[0])

    def _mark_labeled_rows(self, rows: range) -> None:
        """Mark `rows` in order, while each has a summary's label that few others have."""
        labels = [self.get_label(row) for row in rows]
        for row, label in zip(rows, labels, strict=True):
            if self.is_summary[row] or not self.is_data[row]:
                continue
            is_labeled = bool(_SUMMARY_LABEL.fullmatch(label))
            if _AMBIGUOUS_LABEL.fullmatch(label):
                others = np.delete(np.arange(len(self.indices)), rows)
                is_labeled = self.has_label[row] or self._is_outlier(row, others)
            if not is_labeled or labels.count(label) > max(1, len(labels) / 2):
                break
            self.is_summary[row] = True

    def _mark_run(self, start: int, block: Integers, stop: int | None = None) -> bool:
        """Mark the rows from `start` that summarize `block`. With `stop`, they must reach it."""
        if len(block) < _MIN_BLOCK_ROWS:
            return False
        # A slice avoids a copy of a long table.
        is_contiguous = block[-1] - block[0] == len(block) - 1
        values = (self.values[block[0] : block[-1] + 1] if is_contiguous else self.values[block]).T
        statistics, is_confirmed = set(), False
        run: list[int] = []
        for row in range(start, stop or min(start + _MAX_TRAILING_ROWS, len(self.indices))):
            statistic, score = match_statistic(self.values[row], values)
            if self.is_summary[row]:
                is_confirmed |= statistic is not None
            elif statistic is not None:
                statistics.add(statistic)
                is_distinct = self.is_distinct(row, block)
                if not (score >= WEAK_SCORE or is_distinct):
                    break
                is_confirmed |= (
                    (score >= STRONG_SCORE and statistic < Statistic.MIN)
                    or (score >= WEAK_SCORE and is_distinct)
                    or {Statistic.MIN, Statistic.MAX} <= statistics
                )
                # The last row of a factorial design is the maximum of every column.
                if not (run or is_confirmed or statistic == Statistic.MIN):
                    return False
            elif not ((is_confirmed or run) and self._is_unlike_data(row, block)):
                break
            run.append(row)
        is_confirmed &= stop in (None, start + len(run))
        self.is_summary[run] |= is_confirmed
        return bool(is_confirmed and run)

    def _is_unlike_data(self, row: int, block: Integers) -> bool:
        """Next to a summary, a row that resembles no record is another statistic."""
        is_sparse = not self.layout.is_full[self.indices[row]] and self.is_distinct(row, block)
        return bool(self.has_label[row] or is_sparse) or self._is_outlier(row, block)

    def _is_outlier(self, row: int, block: Integers) -> bool:
        others, values = self.values[block], self.values[row]
        low, high = np.fmin.reduce(others, initial=np.inf), np.fmax.reduce(others, initial=-np.inf)
        # A new record may be outside the range of the others, but not by a factor of two.
        is_outside = (values < np.minimum(low, low / 2)) | (values > np.maximum(high, 2 * high))
        return bool(is_outside.sum() >= max(2, np.isfinite(values).sum() / 3))

    def mark_subtotals(self) -> bool:
        """Mark the means and sums of blocks of rows, and the statistics that follow them."""
        initial_count = self.is_summary.sum()
        for starts in self._propose_block_starts():
            self._mark_block_subtotals(starts)
        for row in np.flatnonzero(self.has_label & ~self.is_summary).tolist():
            self.is_summary[row] = bool(_SUMMARY_LABEL.fullmatch(self.get_label(row)))
        for _ in range(_MAX_PASSES if self.is_summary[:-_MAX_TRAILING_ROWS].any() else 0):
            if not self._mark_block_subtotals(_find_previous(np.r_[True, self.is_summary[:-1]])):
                break
        return bool(self.is_summary.sum() > initial_count)

    def _propose_block_starts(self) -> Iterator[Integers]:
        """Yield, for each hypothesis, the start of the block that each row would summarize."""
        yield np.zeros(len(self.indices), np.int64)
        if self.starts_section[1:].any():
            yield _find_previous(self.starts_section)
            yield np.r_[0, _find_previous(self.starts_section)[:-1]]
        if self.has_label.any():
            yield _find_previous(np.r_[True, self.has_label[:-1]])
        for column in self.layout.columns[:_GROUPING_COLUMNS]:
            starts_group = np.diff(column.codes[self.indices], prepend=-1) != 0
            yield np.r_[0, _find_previous(starts_group)[:-1]]
        if self.has_subtotal_match:
            rows = pd.Series(np.arange(len(self.indices)))
            previous = rows.groupby(self.patterns).shift(fill_value=-1).to_numpy()
            for offset in range(1, _MAX_ROWS_AFTER_SUBTOTAL + 2):
                yield np.where(previous < 0, 0, np.minimum(previous + offset, rows))

    def _mark_block_subtotals(self, starts: Integers) -> bool:
        is_record = self.is_data & ~self.is_summary
        rows = _find_means_and_sums(self.values, is_record, starts)
        rows = rows[~self.is_summary[rows]]
        if not len(rows):
            return False
        self.has_subtotal_match = True

        def get_block(row: int) -> Integers:
            return np.asarray(starts[row] + np.flatnonzero(is_record[starts[row] : row]))

        # If nearly every row of a pattern matches, the scores of those rows are summed.
        patterns = self.patterns[rows]
        is_pooled = np.bincount(patterns)[patterns] >= 0.8 * np.bincount(self.patterns)[patterns]
        is_accepted, pooled_scores = np.zeros(len(rows), bool), np.zeros(patterns.max() + 1)
        for index, (row, pattern) in enumerate(zip(rows, patterns, strict=True)):
            if pooled_scores[pattern] >= STRONG_SCORE:
                continue
            score = score_subtotal(self.values[row], self.values[get_block(row)].T)
            pooled_scores[pattern] += score * is_pooled[index]
            is_sparse = not self.layout.is_full[self.indices[row]]
            min_score = WEAK_SCORE * (0.5 if self.has_label[row] else 2 if is_sparse else np.inf)
            is_labeled = any(map(_SUMMARY_LABEL.fullmatch, re.findall(r"\w+", self.get_label(row))))
            is_accepted[index] = is_pooled[index] and (is_labeled or score >= min_score)
            is_accepted[index] |= score >= STRONG_SCORE + np.log10(len(starts))
        subtotals = rows[is_accepted | (pooled_scores[patterns] >= STRONG_SCORE)]
        self.is_summary[subtotals] = True
        has_following_rows = False
        for index, row in enumerate(subtotals):
            if index >= _SAMPLED_BLOCKS and not has_following_rows:
                break
            has_following_rows |= self._mark_following_rows(row, get_block(row))
        return bool(len(subtotals))

    def _mark_following_rows(self, subtotal: int, block: Integers) -> bool:
        """Mark rows such as a standard deviation below the mean of `block`."""
        values, row = self.values[block].T, subtotal + 1
        while row < len(self.indices) and not self.is_summary[row]:
            statistic, score = match_statistic(self.values[row], values)
            is_distinct = self.has_label[row] or self.patterns[row] not in self.patterns[block]
            is_strong = score >= STRONG_SCORE and statistic in range(Statistic.MIN)
            if not (is_strong or (is_distinct and score >= WEAK_SCORE)):
                break
            self.is_summary[row] = True
            row += 1
        return row > subtotal + 1


def _find_previous(mask: Mask) -> Integers:
    """For each index, return the nearest true index at or before it."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), 0))


def _find_means_and_sums(values: Floats, is_record: Mask, starts: Integers) -> Integers:
    """Return each row whose numbers are all the mean or the sum of `values[starts[row] : row]`."""
    sizes = np.r_[0, np.cumsum(is_record)]
    rows = np.flatnonzero((sizes[:-1] - sizes[starts] >= 2) & np.isfinite(values).any(1))
    for column in values.T[::-1]:
        if not len(rows):
            break
        is_counted = is_record & np.isfinite(column)
        sums = np.r_[0, np.cumsum(np.where(is_counted, column, 0))]
        counts = np.r_[0, np.cumsum(is_counted)]
        total, count = sums[rows] - sums[starts[rows]], counts[rows] - counts[starts[rows]]
        cells = column[rows]
        errors = np.minimum(np.abs(cells - total), np.abs(cells - total / np.maximum(count, 1)))
        is_close = np.isnan(cells) | ((count > 0) & (errors <= 0.51))
        rows, cells, errors = rows[is_close], cells[is_close], errors[is_close]
        rows = rows[np.isnan(cells) | (errors <= compute_rounding_error(cells))]
    return rows
