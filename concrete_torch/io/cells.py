"""Parsing of cells: numbers with either decimal mark, missing values, errors and text."""

import copy
import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.io.text import format_cell, match_nothing, normalize_text

# The text that replaces a formula with no cached value.
UNCALCULATED = "#UNCALCULATED!"
# A short word is a placeholder for a missing value if it occurs this often among numbers.
MIN_PLACEHOLDER_COUNT = 3

_DASH = re.compile(r"[-–—−]+")
_MISSING = re.compile(r"[-–—−_./?]*|n[/.]?a\.?|n[/.]d\.?|nan|null")
# Errors in any language (#REF!, #¿NOMBRE?, #ДЕЛ/0!, #N/D, #NV), LibreOffice's Err:502, and the ####
# of a narrow column. "#57" is an aggregate size, not an error.
_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/. ]*[!?]|#[^\W\d]+/[^\W\d]+|#{3,}|err: ?5\d\d")
_UPPERCASE_ERROR = re.compile(r"#[^\W\d]{2,}|#[^\W\d](?:\.[^\W\d]\.?)+")
_DITTO = re.compile(r"""[-–— ]*(?:["“”„〃»]|''|,,|do\.?|ditto|idem|同上)[-–— ]*""")
_NUMBER_AND_UNIT = re.compile(r"([-+]?[\d.,][\d.,' ]*?(?:e[-+]?\d+)?)[-_ ]?([^\d.,' ].*)?")
_POINT_NUMBER = re.compile(
    r"[-+]?(?:[1-9]\d{0,2}(?:[,' ]\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d+)?"
)
_AMBIGUOUS_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")
_DATE = re.compile(
    r"\d{1,4}([-/.])(?:\d{1,2}|[a-z]{3,9})\1\d{1,4}(?:[ t].*)?|\d{1,2}:\d\d(?::\d\d)?"
    r"|(?:\d\d? [a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?,) (?:19|20)\d\d|\d{2,4}年\d\d?月\d\d?日"
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_REMOVE_GROUPING = str.maketrans("", "", ",' ")


class ParsedCell(NamedTuple):
    """One parsed cell.

    Attributes:
        point_value: The number if the decimal mark is a point, or NaN.
        comma_value: The number if the decimal mark is a comma, or NaN.
        unit: The normalized text after the number.
        is_missing: Whether the cell is empty or marks a missing value.
        is_error: Whether the cell is a spreadsheet error.
    """

    point_value: float = math.nan
    comma_value: float = math.nan
    unit: str | None = None
    is_missing: bool = False
    is_error: bool = False

    @property
    def is_number(self) -> bool:
        """Whether the cell is a number with either decimal mark."""
        return math.isfinite(self.point_value) or math.isfinite(self.comma_value)


def parse_cell(cell: object, is_unit: Callable[[str], bool] = match_nothing) -> ParsedCell:
    """Parse one cell with both decimal marks.

    Args:
        cell: A number, text or any other cell value.
        is_unit: Whether a text is a unit that may follow a number.

    Returns:
        The parsed cell. Text has no number and no flag set.
    """
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return ParsedCell(cell, cell, is_missing=math.isnan(cell))
    text = normalize_text(cell).replace("−", "-").replace("’", "'")  # noqa: RUF001
    if cell is None or _MISSING.fullmatch(text):
        return ParsedCell(is_missing=True)
    match = _NUMBER_AND_UNIT.fullmatch(text)
    if not match or (match[2] and not is_unit(match[2])):
        is_uppercase_error = str(cell).isupper() and _UPPERCASE_ERROR.fullmatch(text)
        return ParsedCell(is_error=bool(_ERROR.fullmatch(text) or is_uppercase_error))
    number, unit = match.groups()
    return ParsedCell(_parse_float(number), _parse_float(number.translate(_SWAP_MARKS)), unit)


def _parse_float(text: str) -> float:
    return float(text.translate(_REMOVE_GROUPING)) if _POINT_NUMBER.fullmatch(text) else math.nan


def is_placeholder_candidate(text: str) -> bool:
    """Return whether `text` is like `x` or `NR`. With a digit, as in `<5`, it is a measurement."""
    return len(text) <= 4 and not any(map(str.isdigit, text))


def is_ditto(cell: object) -> bool:
    """Return whether `cell` is a mark that repeats the cell above."""
    return isinstance(cell, str) and len(cell) < 12 and bool(_DITTO.fullmatch(normalize_text(cell)))


def normalize_category(cell: object) -> str:
    """Normalize a categorical value.

    Args:
        cell: The cell's value.

    Returns:
        A label that ignores spacing, letter case and a final period.
    """
    return normalize_text(format_cell(cell)).removesuffix(".")


class ParsedValues(NamedTuple):
    """The fields of `ParsedCell` as arrays over a column's unique cells.

    A placeholder is missing as a number, but is still a category label.
    """

    point_values: Floats
    comma_values: Floats
    units: NDArray[np.object_]
    is_missing: Mask
    is_error: Mask
    is_placeholder: Mask

    @property
    def is_number(self) -> Mask:
        return np.isfinite(self.point_values) | np.isfinite(self.comma_values)

    @property
    def is_text(self) -> Mask:
        return ~(self.is_number | self.is_missing | self.is_error)


def _parse_floats(cells: list[object]) -> ParsedValues | None:
    """The fast path for a column that `float` parses unambiguously; None for any other."""
    try:
        values = np.array([math.nan if cell == "" else cell for cell in cells], float)
    except (TypeError, ValueError):
        return None
    texts = [cell for cell in cells if isinstance(cell, str)]
    decimals = [text for text in texts if "." in text]
    # `float` parses "1_2" as 12, and "1.234" may have a thousands separator.
    if any("_" in text for text in texts) or (
        decimals and all(map(_AMBIGUOUS_THOUSANDS.fullmatch, decimals))
    ):
        return None
    comma_values, unset = values * math.nan if decimals else values, np.zeros(len(values), bool)
    units = np.full(len(values), None)
    return ParsedValues(values, comma_values, units, np.isnan(values), unset, unset)


def _parse_cells(cells: list[object], is_unit: Callable[[str], bool]) -> ParsedValues:
    point, comma, units, *flags = zip(*(parse_cell(cell, is_unit) for cell in cells), strict=True)
    numbers = np.array(point, float), np.array(comma, float)
    masks = np.array(flags[0]), np.array(flags[1]), np.zeros(len(cells), bool)
    return ParsedValues(*numbers, np.array(units, object), *masks)


class CellColumn:
    """One parsed column. Each unique cell is parsed once, which keeps long files fast.

    Args:
        cells: The raw cells, indexed by row number.
        is_unit: Whether a text is a unit that may follow a number.
        markers: Further texts and numbers that denote a missing value.

    Attributes:
        row_numbers: The spreadsheet row number of each row.
        unique_cells: The distinct raw cells.
        codes: Each row's index into `unique_cells`.
        parsed: The parsed `unique_cells`.
        is_missing: For each row, whether it has no value.
        is_number: For each row, whether it is a number.
        is_error: For each row, whether it is a spreadsheet error or an uncalculated formula.
        is_text: For each row, whether it is none of these.
    """

    def __init__(
        self,
        cells: "pd.Series[object]",  # type: ignore[type-var]
        is_unit: Callable[[str], bool] = match_nothing,
        markers: Collection[str] = (),
    ) -> None:
        self.row_numbers = cells.index
        self.codes, unique_cells = pd.factorize(cells.to_numpy(), use_na_sentinel=False)
        self.unique_cells: list[object] = unique_cells.tolist()
        parsed = _parse_floats(self.unique_cells) or _parse_cells(self.unique_cells, is_unit)
        self._set_parsed(self._apply_markers(parsed, markers) if markers else parsed)

    def _set_parsed(self, parsed: ParsedValues) -> None:
        self.parsed = parsed
        self.is_missing: Mask = parsed.is_missing[self.codes]
        self.is_number: Mask = parsed.is_number[self.codes]
        self.is_error: Mask = parsed.is_error[self.codes]
        self.is_text: Mask = ~(self.is_missing | self.is_number | self.is_error)

    def _apply_markers(self, parsed: ParsedValues, markers: Collection[str]) -> ParsedValues:
        point, comma = parsed.point_values, parsed.comma_values
        texts = set(map(normalize_text, markers))
        numbers = [parse_cell(marker).point_value for marker in markers]
        is_marker = np.isin(np.where(np.isfinite(point), point, comma), numbers)
        is_marker &= parsed.is_number
        is_marker |= self._match_unique(~parsed.is_number, lambda t: normalize_text(t) in texts)
        return parsed._replace(
            point_values=np.where(is_marker, math.nan, point),
            comma_values=np.where(is_marker, math.nan, comma),
            is_missing=parsed.is_missing | is_marker,
            is_error=parsed.is_error & ~is_marker,
        )

    def mark_placeholder(self, text: str) -> None:
        """Treat a word as a missing number. It remains a category label.

        Args:
            text: The normalized word.
        """
        parsed = self.parsed
        is_match = self._match_unique(parsed.is_text, lambda cell: normalize_text(cell) == text)
        is_missing, is_placeholder = parsed.is_missing | is_match, parsed.is_placeholder | is_match
        self._set_parsed(parsed._replace(is_missing=is_missing, is_placeholder=is_placeholder))

    def select_rows(self, rows: Mask | Integers) -> "CellColumn":
        """Select rows without parsing them again.

        Args:
            rows: A mask or indices.

        Returns:
            A new column.
        """
        subset = copy.copy(self)
        subset.row_numbers = self.row_numbers[rows]
        subset.codes, old_codes = pd.factorize(self.codes[rows])
        subset.unique_cells = [self.unique_cells[code] for code in old_codes.tolist()]
        subset._set_parsed(ParsedValues._make(array[old_codes] for array in self.parsed))
        return subset

    def match_text(self, predicate: Callable[[str], object]) -> Mask:
        """Find the text cells that satisfy a predicate.

        Args:
            predicate: A test on the raw text, called once for each unique text cell.

        Returns:
            A mask of the rows.
        """
        return self._match_unique(self.parsed.is_text, predicate)[self.codes]

    def _match_unique(self, mask: Mask, predicate: Callable[[str], object]) -> Mask:
        """Return the part of `mask`, over `unique_cells`, whose text satisfies `predicate`."""
        is_match = mask.copy()
        is_match[mask] = [bool(predicate(str(self.unique_cells[c]))) for c in np.flatnonzero(mask)]
        return is_match

    @property
    def is_categorical(self) -> bool:
        """Whether the column holds labels rather than numbers."""
        return bool(self.is_text.any()) and not self.is_mostly_numeric

    @property
    def cells(self) -> NDArray[np.object_]:
        """The raw cell of each row."""
        return np.array(self.unique_cells, object)[self.codes]

    @property
    def is_dash(self) -> Mask:
        """For each row, whether it is missing because it holds only dashes."""
        is_missing = self.parsed.is_missing
        is_dash = self._match_unique(is_missing, lambda text: _DASH.fullmatch(normalize_text(text)))
        return is_dash[self.codes]

    @property
    def is_mostly_numeric(self) -> bool:
        """Whether numbers outnumber text cells."""
        return bool(np.count_nonzero(self.is_number) > np.count_nonzero(self.is_text))

    @property
    def is_mostly_dates(self) -> bool:
        """Whether over half of the first 50 values are dates or times."""
        codes = self.codes[~self.is_missing][:50]
        texts = (normalize_text(self.unique_cells[c]) for c in codes[self.parsed.is_text[codes]])
        return sum(bool(_DATE.fullmatch(text)) for text in texts) > len(codes) / 2

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some cell proves, by being a number with that mark only."""
        point, comma = np.isfinite(self.parsed.point_values), np.isfinite(self.parsed.comma_values)
        return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}

    @property
    def units(self) -> NDArray[np.object_]:
        """The text after each row's number, as in `10%` or `7-day`, or None."""
        return self.parsed.units[self.codes]

    @property
    def unit_counts(self) -> dict[str, int]:
        """The number of rows with each of `units`, in descending order."""
        has_unit = self.parsed.units.astype(bool)[self.codes]
        return dict(Counter(self.parsed.units[self.codes[has_unit]]).most_common())

    def get_labels(self) -> NDArray[np.object_]:
        """Interpret the cells as categories.

        Returns:
            Each row's normalized label, or None where it is missing or an error.
        """
        labels = np.array([normalize_category(cell) for cell in self.unique_cells], dtype=object)
        labels[(self.parsed.is_missing & ~self.parsed.is_placeholder) | self.parsed.is_error] = None
        return labels[self.codes]

    def find_first_cell(self, unique_mask: Mask) -> tuple[int, str]:
        """Locate a cell for an error message.

        Args:
            unique_mask: A mask of `unique_cells`.

        Returns:
            The row number and text of the first row that holds one of them.
        """
        index = int(unique_mask[self.codes].argmax())
        return int(self.row_numbers[index]), format_cell(self.unique_cells[self.codes[index]])
