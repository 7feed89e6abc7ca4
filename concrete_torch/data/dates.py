"""Parsing of date columns: typed text in any order, and spreadsheet serial numbers."""

import datetime
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.column_names import is_date_name, normalize_name
from concrete_torch.errors import InputError
from concrete_torch.io.options import DATE_ORDERS
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import format_cell, normalize_text

_DMY, _MDY, _YMD = range(len(DATE_ORDERS))
_EPOCH = datetime.date(1970, 1, 1)
_SERIAL_EPOCH, _SERIAL_EPOCH_1904 = datetime.date(1899, 12, 30), datetime.date(1904, 1, 1)
_YEARS = range(1940, 2100)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_SERIAL = re.compile(r"(\d{5})(?:[.,]\d*)?")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)")
_TIME_OF_DAY = re.compile(r"[ t,]+\d{1,2}:\d\d.*")
_TOKEN = re.compile(r"\d+|[^\W\d]+")
_TEST_DATE_NAME = re.compile(
    r"\b(?:test|break|broke|crush|ensa[yi]|essai|pruf|rotur|ruptur)|испыт|试验|试压"
)
# An order is excluded if it fails on over this many times as many dates as the best order.
_MAX_FAILURE_RATIO = 19
# It is also excluded if it spreads the dates over this many days and this multiple of another's
# span, as reading the day of the month as the year does.
_MIN_EXCLUDED_SPAN, _MAX_SPAN_RATIO = 5 * 365, 4
# If this fraction of a year's dates after the 12th is text, Excel was set to the other order.
_MIN_TEXT_FRACTION = 0.8
_MIN_TEXT_DATES = 5
_STANDARD_AGES = (3, 7, 14, 21, 28, 56, 60, 90, 91, 180, 365)


@dataclass(frozen=True)
class ParsedDates:
    """A parsed column of dates.

    Attributes:
        days: Days from 1 January 1970, with NaN where a cell is not a date.
        is_missing: The rows whose cell has no digit.
        diagnostics: Messages about the order in which the dates were read.
    """

    days: Floats
    is_missing: Mask
    diagnostics: list[str]


class AgeFromDates(NamedTuple):
    """Ages computed from two date columns.

    Attributes:
        days: The test date minus the casting date of each row, or NaN.
        casting_column: The name of the column of casting dates.
        test_column: The name of the column of test dates.
    """

    days: Floats
    casting_column: str
    test_column: str


def parse_dates(
    cells: "pd.Series[str]", date_order: str | None = None, uses_1904_dates: bool = False
) -> ParsedDates:
    """Parse a column of dates, in one order of day, month and year.

    Args:
        cells: The cells as text. The series' name appears in messages.
        date_order: One of `DATE_ORDERS`, used if the cells allow more than one order.
        uses_1904_dates: Whether serial numbers count from 1904.

    Returns:
        The parsed column.

    Raises:
        InputError: If the cells are not dates, or their order is ambiguous.
    """
    codes, unique_cells = pd.factorize(cells.fillna(""))
    texts = [normalize_text(cell) for cell in unique_cells]
    parsed = np.array([_parse_date(text, uses_1904_dates) for text in texts], float)
    candidates, is_stored = parsed[:, :-1], parsed[:, -1] > 0
    is_missing = np.array([not re.search(r"\d", text) for text in texts])
    is_date = np.isfinite(candidates).any(1)
    if is_date.sum() <= (~is_missing).sum() / 2:
        example = next((f"; one cell is '{cell}'" for cell in unique_cells[~is_missing]), "")
        raise InputError(f"'{cells.name}' does not hold dates with a day, month and year{example}.")

    days, diagnostics = np.fmax(candidates[:, _DMY], candidates[:, _MDY]), []
    orders = [_DMY]
    depends_on_order = is_date & (candidates != candidates[:, :1]).any(1)
    if depends_on_order.any():
        has_dots = all("." in text for text in np.array(texts)[depends_on_order])
        orders = _find_possible_orders(candidates[depends_on_order], has_dots)
    if date_order is not None and DATE_ORDERS.index(date_order) in orders:
        orders = [DATE_ORDERS.index(date_order)]
    selected = np.fmax.reduce(candidates[:, orders], 1)
    is_ambiguous = selected > np.fmin.reduce(candidates[:, orders], 1)
    if is_ambiguous.any():
        has_conflict = np.isnan(candidates[is_date][:, orders]).any(0).all()
        raise InputError(
            f"'{cells.name}' {'has both orders, so it ' * bool(has_conflict)}does not show the "
            f"order of day, month and year in '{unique_cells[is_ambiguous][0]}'. Give "
            f"{' or '.join(f'data.date_order={DATE_ORDERS[order]}' for order in orders)}, or type "
            "the dates as 2026-03-25."
        )
    # A date that is impossible in the column's order is read in the other.
    if orders == [_YMD] or (np.abs(candidates[:, _DMY] - candidates[:, _MDY]) > 0).any():
        days = np.where(np.isnan(selected), days, selected)
        field = ("day", "month", "year")[orders[0]]
        diagnostics.append(f"'{cells.name}' is read with the {field} first.")
    else:
        is_text = depends_on_order & ~np.isnan(days)
        days, diagnostics = _undo_excel_swaps(days, is_stored, is_text, codes)
    return ParsedDates(days[codes], is_missing[codes], diagnostics)


def parse_date_candidates(cells: NDArray[np.object_]) -> Floats:
    """Return [rows, orders]: the days from 1970 in each of `DATE_ORDERS`, or NaN."""
    codes, unique_cells = pd.factorize(cells, use_na_sentinel=False)
    days = [_parse_date(normalize_text(format_cell(cell)))[:-1] for cell in unique_cells]
    return np.array(days, float).reshape(-1, len(DATE_ORDERS))[codes]


def read_date_texts(sheet: Sheet, name: str, to_iso: bool = False) -> NDArray[np.object_]:
    """Return a date column as text that `parse_dates` reads correctly without the sheet.

    Args:
        sheet: The table. A message about the date order is added to its diagnostics.
        name: The column's name.
        to_iso: Whether to rewrite the dates as 2026-03-25 where the column proves their order.
            That is always done if the sheet has a `date_order` or counts its dates from 1904.

    Returns:
        One string for each row, empty where the cell is missing. Other cells stay as typed.
    """
    texts = _get_texts(sheet, name)
    if to_iso or sheet.date_order or sheet.uses_1904_dates:
        # An ambiguous column is reported later, and only if its dates are needed.
        with suppress(InputError):
            cells = pd.Series(texts, name=name)
            dates = parse_dates(cells, sheet.date_order, sheet.uses_1904_dates)
            sheet.diagnostics += [d for d in dates.diagnostics if d not in sheet.diagnostics]
            return np.where(np.isnan(dates.days), texts, format_iso_dates(dates.days))
    return texts


def _get_texts(sheet: Sheet, name: str) -> NDArray[np.object_]:
    column = sheet.get_column(name)
    texts = np.array(list(map(format_cell, column.unique_cells)), object)[column.codes]
    return np.where(column.is_missing | column.is_error, "", texts)


def is_date_column(sheet: Sheet, name: str) -> bool:
    """Return whether the column `name` holds dates, by its name or its cells."""
    column = sheet.get_column(name)
    if not (is_date_name(name) or is_test_date_name(name) or column.is_mostly_dates):
        return False
    sample = parse_date_candidates(column.cells[~column.is_missing][:50])
    return bool(np.isfinite(sample).any(1).sum() > len(sample) / 2)


def is_test_date_name(name: str) -> bool:
    """Return whether `name`, as the name of a date column, refers to the day of the test."""
    return bool(_TEST_DATE_NAME.search(normalize_name(name)))


def compute_age_from_dates(sheet: Sheet, ignored: Collection[str] = ()) -> AgeFromDates | None:
    """Compute the age as the difference of a casting date and a test date.

    A pair of date columns qualifies if its differences are mostly within a day of standard test
    ages, which holds in any language, or if the later column is named as the date of the test.

    Args:
        sheet: The table.
        ignored: Names of columns that are not considered.

    Returns:
        The ages of the pair that best matches standard ages, or None if no pair qualifies.

    Raises:
        InputError: If the order of the dates is ambiguous, or two pairs match equally well.
    """
    names = [name for name in sheet.names if name not in ignored and is_date_column(sheet, name)]
    if len(names) < 2:
        return None
    # One file has one order, so any of its columns can prove it.
    cells: pd.Series[Any] = pd.Series(
        np.concatenate([_get_texts(sheet, n) for n in names]), name="' with '".join(names)
    )
    all_days = parse_dates(cells, sheet.date_order, sheet.uses_1904_dates).days
    days = dict(zip(names, np.split(all_days, len(names)), strict=True))
    pairs: dict[tuple[bool, float], list[AgeFromDates]] = {}
    for casting, test in permutations(names, 2):
        ages = days[test] - days[casting]
        if len(finite_ages := ages[np.isfinite(ages)]) and np.mean(finite_ages > 0) > 0.8:
            is_named = is_test_date_name(test) and not is_test_date_name(casting)
            if (
                is_named
                or np.isin(finite_ages, np.add.outer(_STANDARD_AGES, (-1, 0, 1))).mean() > 0.5
            ):
                score = is_named, float(np.isin(ages, _STANDARD_AGES).mean())
                pairs.setdefault(score, []).append(AgeFromDates(ages, casting, test))
    if not pairs:
        return None
    best, *ties = pairs[max(pairs)]
    for other in (tie for tie in ties if not np.array_equal(tie.days, best.days, equal_nan=True)):
        raise InputError(
            f"The age may run from '{best.casting_column}' to '{best.test_column}', or from "
            f"'{other.casting_column}' to '{other.test_column}'. Exclude a date with data.ignore, "
            "or add a column of ages."
        )
    return best


def to_datetimes(days: ArrayLike) -> NDArray[np.datetime64]:
    """Convert day counts to dates.

    Args:
        days: Days from 1 January 1970.

    Returns:
        The dates, with NaT for NaN.
    """
    return np.asarray(days, float).astype("datetime64[D]")


def format_iso_dates(days: ArrayLike) -> NDArray[np.str_]:
    """Format day counts as ISO 8601 dates.

    Args:
        days: Days from 1 January 1970.

    Returns:
        Strings such as "2026-03-25", and "" for NaN.
    """
    return np.where(np.isnan(np.asarray(days)), "", np.datetime_as_string(to_datetimes(days)))


def _parse_date(text: str, uses_1904_dates: bool = False) -> tuple[float, float, float, bool]:
    """Return the day count in each order, and whether the cell is how Excel stores a date."""
    text = _TIME_OF_DAY.sub("", text)
    if serial := _SERIAL.fullmatch(text):
        epoch = _SERIAL_EPOCH_1904 if uses_1904_dates else _SERIAL_EPOCH
        date = epoch + datetime.timedelta(int(serial[1]))
        day = _count_days(str(date.year), date.month, date.day)
        return day, day, day, True
    compact = _COMPACT.fullmatch(text)
    tokens = list(compact.groups()) if compact else _TOKEN.findall(text)
    fields = [token for token in tokens if token.isdecimal() and len(token) <= 4]
    prefixes = [token for token in tokens if len(token) >= 3]
    months = [
        i for token in prefixes for i, name in enumerate(_MONTHS, 1) if name.startswith(token)
    ]
    if len(months) == 1 and len(fields) == 2:
        year, day_of_month = fields if len(fields[0]) == 4 else reversed(fields)
        day = _count_days(year, months[0], int(day_of_month))
        return day, day, day, False
    if len(fields) != 3:
        return np.nan, np.nan, np.nan, False
    first, second, third = map(int, fields)
    day = _count_days(fields[0], second, third)
    if len(fields[0]) == 4 or "年" in text:
        return day, day, day, "-" in text
    return _count_days(fields[2], second, first), _count_days(fields[2], first, second), day, False


def _count_days(year: str, month: int, day: int) -> float:
    # A two-digit year is expanded as by `strptime`.
    full_year = int(year) + (len(year) == 2) * (2000 if int(year) < 69 else 1900)
    try:
        date = datetime.date(full_year, month, day)
        return (date - _EPOCH).days if full_year in _YEARS else np.nan
    except ValueError:
        return np.nan


def _find_possible_orders(candidates: Floats, has_dots: bool) -> list[int]:
    """Return the orders that `candidates` [dates, orders] do not exclude."""
    failures = np.isnan(candidates).sum(0)
    finite = (days[np.isfinite(days)] for days in candidates.T)
    spans = np.array([np.ptp(np.quantile(d, (0.05, 0.95))) if len(d) else np.inf for d in finite])
    is_frequent = failures <= failures.min() + len(candidates) / 4
    is_possible = spans <= max(_MIN_EXCLUDED_SPAN, _MAX_SPAN_RATIO * spans[is_frequent].min())
    is_possible[_YMD] &= is_frequent[_YMD]
    failures -= np.isnan(candidates[:, is_possible]).all(1).sum()
    # A mistyped date may be valid only with the year first, which is no proof of that order.
    min_failures = (failures + (np.arange(len(failures)) == _YMD))[is_possible].min()
    is_possible &= failures <= _MAX_FAILURE_RATIO * min_failures
    # No locale writes the month first with dots.
    is_possible[_MDY] &= not (has_dots and is_possible[_DMY] and not failures[_DMY])
    return list(map(int, np.flatnonzero(is_possible)))


def _undo_excel_swaps(
    days: Floats, is_stored: Mask, is_text: Mask, codes: Integers
) -> tuple[Floats, list[str]]:
    """Restore the day and month of dates that Excel parsed in the wrong order.

    Excel set to month first stores a typed 3/10/2019 as 10 March, and leaves 23/10/2019 as text.
    The reverse also occurs. A swap preserves the year, so each year is tested separately.
    """
    dates = pd.DatetimeIndex(to_datetimes(days))
    is_swappable = is_stored & (dates.day <= 12)
    swapped, result, diagnostics = days.copy(), days.copy(), []
    swapped[is_swappable] = [_count_days(str(d.year), d.day, d.month) for d in dates[is_swappable]]
    for year in np.unique(dates.year[is_text]):
        is_in_year = dates.year == year
        text_count = (is_in_year & is_text).sum()
        stored_count = (is_in_year & is_stored & ~is_swappable).sum()
        # The total variation down the rows is smaller in the order that is chronological.
        rows = codes[is_in_year[codes]]
        as_stored, as_swapped = (np.abs(np.diff(order[rows])).sum() for order in (days, swapped))
        is_suspect = text_count >= _MIN_TEXT_DATES or as_swapped < 0.7 * as_stored
        if not (is_in_year & is_swappable).any() or as_stored < 0.7 * as_swapped or not is_suspect:
            continue
        is_swapped = text_count >= _MIN_TEXT_FRACTION * (text_count + stored_count)
        if is_swapped:
            result[is_in_year] = swapped[is_in_year]
        diagnostics.append(
            f"In {year:.0f}, dates after the 12th were left as text, so Excel may have swapped day "
            f"and month in the others. They are {'swapped back' if is_swapped else 'not changed'}."
        )
    return result, diagnostics
