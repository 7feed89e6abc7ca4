"""Detection of the header among title, group and unit rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import accumulate

import numpy as np
import pandas as pd

from concrete_torch.arrays import Mask
from concrete_torch.io.cells import MIN_PLACEHOLDER_COUNT, is_placeholder_candidate, parse_cell
from concrete_torch.io.text import Lexicon, format_cell, normalize_text

_SAMPLE_ROWS = 200
_GENERIC_UNIT = re.compile(r"[(\[].*[)\]]|-|kg|g|l|cm|in|kn|min|° ?[cf]|units?|\w{1,3}/\w{1,3}")
_REPLICATE_NAME = re.compile(r"mean|average|avg\.?|sd|std\.?|\w+ ?\d")


@dataclass(frozen=True)
class Header:
    """The header of one column.

    Attributes:
        number: The 1-based column number in the spreadsheet.
        name: A name that is unique in the sheet.
        unit_text: The raw text under the name, if there is a row of units.
        group: The text above the name that spans this column and its neighbours.
        is_named: Whether the file gives the name. Otherwise it is "column N".
    """

    number: int
    name: str
    unit_text: str = ""
    group: str = ""
    is_named: bool = True


def find_headers(
    cells: pd.DataFrame, lexicon: Lexicon, missing_markers: Collection[str] = ()
) -> tuple[list[Header], int]:
    """Return each column's header, and the index of the first row below the header."""
    sample, column_numbers = cells.head(_SAMPLE_ROWS).to_numpy(), list(map(int, cells.columns))
    parse_cached = lru_cache(None, typed=True)(partial(parse_cell, is_unit=lexicon.is_unit))
    parsed = [list(map(parse_cached, row)) for row in sample]
    normalized = np.frompyfunc(cache(normalize_text), 1, 1)(sample)
    is_filled = np.array([[not (c.is_missing or c.is_error) for c in row] for row in parsed])
    is_filled &= ~np.isin(normalized, list(map(normalize_text, missing_markers)))
    is_number = is_filled & np.array([[cell.is_number for cell in row] for row in parsed])
    is_text = is_filled & ~is_number
    is_placeholder = _find_placeholders(normalized, is_text, is_number)
    data_start = _find_first_data_row(is_filled & ~is_placeholder, is_number)

    def get_texts(row: int) -> list[str]:
        # In a header, "NA" is natural aggregate and not a missing value.
        pairs = zip(map(format_cell, sample[row]), is_filled[row], strict=True)
        return [text if has_value or text == "NA" else "" for text, has_value in pairs]

    def count_names(row: int) -> int:
        return len({text for text in get_texts(row) if text and not _is_unit(text, lexicon)})

    text_rows = [row for row in range(data_start) if is_text[row].any()]
    width = is_filled[data_start:].any(0).sum() or is_filled.any(0).sum()
    if not text_rows or 3 * max(map(count_names, text_rows)) < width:
        return build_headers([""] * len(column_numbers), column_numbers), data_start
    name_row = last_row = max(text_rows, key=lambda row: (count_names(row), row))
    has_name, first_column = is_filled[name_row], is_filled[name_row].argmax()

    names, units, groups = get_texts(name_row), [""] * len(has_name), [""] * len(has_name)
    # A single cell at the left edge is a title, not a group header.
    if name_row and is_filled[name_row - 1, first_column + 1 :].any():
        groups = _forward_fill(get_texts(name_row - 1))
        names = [
            _qualify_name(name, group, cell_above, lexicon)
            for name, group, cell_above in zip(names, groups, get_texts(name_row - 1), strict=True)
        ]
    for row in range(name_row + 1, min(len(sample), max(data_start, name_row + 2))):
        # Ages under a merged "Strength" cell are numbers, but belong to the header.
        is_subheader = (is_filled[row] & ~has_name).sum() >= (is_filled[row] & has_name).sum() > 0
        is_data = row >= data_start or is_number[row].sum() > is_text[row].sum()
        if is_data and not (is_subheader and not is_filled[row, : first_column + 1].any()):
            break
        last_row = row
        for index, (text, parent) in enumerate(
            zip(get_texts(row), _forward_fill(names), strict=True)
        ):
            if _is_unit(text, lexicon) and names[index]:
                units[index] = text
            elif text and is_filled[row].sum() > 1:
                names[index] = f"{parent} {text}".strip()
    return build_headers(names, column_numbers, units, groups), last_row + 1


def _find_placeholders(texts: np.ndarray, is_text: Mask, is_number: Mask) -> Mask:
    """Find short words that recur among numbers, so that a row of `x` is not a header."""
    is_numeric_column = is_number.sum(0) > is_text.sum(0)
    is_among_numbers = is_text & is_numeric_column & is_number.any(1, keepdims=True)
    counts = Counter(texts[is_among_numbers])
    below_numbers = set(texts[is_among_numbers & (np.cumsum(is_number, axis=0) > 0)])
    recurring = (text for text in below_numbers if counts[text] >= MIN_PLACEHOLDER_COUNT)
    placeholders = list(filter(is_placeholder_candidate, recurring))
    return np.asarray(is_among_numbers & np.isin(texts, placeholders))


def _find_first_data_row(is_filled: Mask, is_number: Mask) -> int:
    """Return the first well-filled row that has numbers in the numeric columns."""
    number_counts = is_number.sum(1)
    if not number_counts.any():
        return len(is_filled)
    is_body = number_counts >= np.median(number_counts[number_counts > 0]) / 2
    is_numeric_column = is_number[is_body].sum(0) * 2 >= is_filled[is_body].sum(0)
    text_counts = (is_filled & ~is_number)[:, is_numeric_column].sum(1)
    # Below a header, a data row may have one text cell as an entry error.
    max_text_counts = np.cumsum(text_counts > 1) > 0
    is_data = is_body & (text_counts <= max_text_counts) & (number_counts > text_counts)
    return int(is_data.argmax() if is_data.any() else is_body.argmax())


def _is_unit(text: str, lexicon: Lexicon) -> bool:
    if len(text) <= 1 and text.isascii():
        return text in ("%", "d")
    return bool(lexicon.is_unit(text) or _GENERIC_UNIT.fullmatch(normalize_text(text)))


def _forward_fill(texts: list[str]) -> list[str]:
    """A merged cell is stored in its first column; copy its text to the others."""
    return list(accumulate(texts, lambda previous, text: text or previous, initial=""))[1:]


def _qualify_name(name: str, group: str, cell_above: str, lexicon: Lexicon) -> str:
    """Prefix the group header to a name that is incomplete without it."""
    if not name:
        return cell_above
    if cell_above and lexicon.is_unit(name):
        return f"{cell_above} ({name.strip('()')})"
    is_incomplete = (
        lexicon.is_qualifier(name)
        or parse_cell(name, lexicon.is_unit).is_number
        or _is_unit(name, lexicon)
        or _REPLICATE_NAME.fullmatch(normalize_text(name))
    )
    return f"{group} {name}" if is_incomplete and lexicon.is_result_name(group) else name


def build_headers(
    names: Sequence[str],
    column_numbers: Sequence[int],
    units: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> list[Header]:
    """Build headers with unique names.

    Args:
        names: Each column's name. An empty one becomes "column N", and a repeated one "name [2]".
        column_numbers: Each column's 1-based number.
        units: Each column's `unit_text`, or empty.
        groups: Each column's `group`, or empty.

    Returns:
        One header for each column.
    """
    counts: Counter[str] = Counter()
    headers, empty = [], [""] * len(names)
    for name, number, unit, group in zip(
        names, column_numbers, units or empty, groups or empty, strict=True
    ):
        label = name or f"column {number}"
        counts[key := normalize_text(label)] += 1
        suffix = f" [{counts[key]}]" if counts[key] > 1 else ""
        headers.append(Header(number, label + suffix, unit, group, bool(name)))
    return headers
