"""The day on which each row's concrete was cast, and the day on which its result was available."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.dates import is_test_date_name, parse_dates
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError

_FRESH_PROPERTIES = ("slump", "flow")
_MIN_OUTLIER_DAYS = 730


@dataclass(frozen=True)
class Timeline:
    """The dates of a dataset's rows, in days from 1970, with NaN for a row without a date.

    Attributes:
        recorded_days: The table's date, which is that of either the casting or the test.
        casting_days: The day of casting.
        result_days: The day of the test.
        diagnostics: Messages about how the dates were read, and which rows have none.
    """

    recorded_days: Floats
    casting_days: Floats
    result_days: Floats
    diagnostics: list[str]

    @property
    def has_date(self) -> Mask:
        """The rows that have a date."""
        return ~np.isnan(self.casting_days)

    def find_batches(self, mixes: Integers) -> Integers:
        """Group the rows by mix and day of casting.

        Args:
            mixes: Each row's mix index.

        Returns:
            Each row's batch index.
        """
        batches = pd.Series(mixes).groupby([self.casting_days, mixes], dropna=False)
        return np.asarray(batches.ngroup(), np.int64)


def read_timeline(dataset: Dataset) -> Timeline:
    """Parse a dataset's dates.

    Args:
        dataset: A training table.

    Returns:
        Its timeline.

    Raises:
        InputError: If it has no dates, their order is ambiguous, or over half of the rows lack one.
    """
    if dataset.dates is None:
        raise InputError("No column of dates was found.")
    name = str(dataset.dates.name or "date")
    dates, ages = parse_dates(dataset.dates.rename(name)), _get_ages_in_days(dataset)
    days = _remove_outliers(dates.days)
    lacks_date, rows = np.isnan(days), dataset.inputs.index
    if lacks_date.mean() > 0.5:
        raise InputError(
            f"'{name}' gives no date for {lacks_date.mean():.0%} of the results, from row "
            f"{rows[lacks_date][0]}. If a blank means the same as above, fill the cells down."
        )
    are_test_dates = _are_test_dates(dataset, name, days, ages)
    event = "the test" if are_test_dates else "casting"
    diagnostics = [f"'{name}' is taken as the day of {event}.", *dates.diagnostics]
    if dates.is_missing.any():
        ranges = format_row_ranges(rows[dates.is_missing].tolist())
        diagnostics.append(f"The date is blank in {ranges}.")
    if (is_invalid := lacks_date & ~dates.is_missing).any():
        diagnostics.append(
            "The date cannot be read, or is years from the others, in "
            f"{format_row_ranges(rows[is_invalid].tolist())} (such as "
            f"'{dataset.dates[is_invalid].iloc[0]}')."
        )
    casting_days = days - np.floor(ages) * are_test_dates
    return Timeline(days, casting_days, casting_days + ages, diagnostics)


def _remove_outliers(days: Floats) -> Floats:
    """A date with a mistyped year is further from the other dates than they span."""
    low = np.nanquantile(days, 0.05, method="higher")
    high = np.nanquantile(days, 0.95, method="lower")
    margin = max(high - low, _MIN_OUTLIER_DAYS)
    return np.where((days < low - margin) | (days > high + margin), np.nan, days)


def _get_ages_in_days(dataset: Dataset) -> Floats:
    """A missing age becomes the maximum, so that no result is treated as available too early."""
    schema = dataset.schema
    if (index := schema.age_index) is None:
        default_age = 0.0 if schema.target.kind in _FRESH_PROPERTIES else DEFAULT_AGE_DAYS
        return np.full(len(dataset), schema.target.days or default_age, float)
    ages = dataset.values[:, index] * get_base_factor(schema.inputs[index].unit)
    return np.nan_to_num(ages, nan=np.nanmax(ages))


def _are_test_dates(dataset: Dataset, name: str, days: Floats, ages: Floats) -> bool:
    """A batch's tests at several ages have one casting date. Without such tests, `name` decides."""

    def count_rows_in_series(casting_days: Floats) -> int:
        batches = pd.Series(ages).groupby([dataset.mixes, casting_days])
        return int((batches.transform("nunique") > 1).sum())

    as_casting, as_test = count_rows_in_series(days), count_rows_in_series(days - np.floor(ages))
    has_series = max(as_casting, as_test) > 0.1 * len(days)
    return as_test > as_casting if has_series else is_test_date_name(name)
