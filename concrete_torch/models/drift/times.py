"""When each training row was cast: its date, or else the position of its file."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.timeline import read_timeline
from concrete_torch.errors import InputError


class RowTimes(NamedTuple):
    """The order of rows in time.

    Attributes:
        values: [rows], the day of casting from 1970, or the index of the file. NaN is unknown.
        are_dates: Whether `values` are days.
    """

    values: Floats
    are_dates: bool = True

    @classmethod
    def from_dates(cls, dates: ArrayLike) -> Self:
        """Convert the `dates` argument of `fit`.

        Args:
            dates: [rows], date objects or ISO 8601 strings, with None or NaT for no date.

        Returns:
            The days.

        Raises:
            InputError: If a value is not such a date.
        """
        remedy = "dates must be date objects, or strings such as '2026-03-25'"
        series = pd.Series(np.ravel(dates)).infer_objects()
        if pd.api.types.is_numeric_dtype(series) and series.notna().any():
            raise InputError(f"{remedy}; got the number {series.dropna().iloc[0]}.")
        parsed = pd.to_datetime(series, errors="coerce", utc=True, format="ISO8601")
        if (is_invalid := parsed.isna() & series.notna() & (series != "")).any():
            raise InputError(f"{remedy}; got '{series[is_invalid].iloc[0]}'.")
        days = (parsed - pd.Timestamp(0, tz="UTC")).dt.days
        return cls(np.asarray(days, float))

    def select_rows(self, mask: Mask) -> Self:
        """Select rows.

        Args:
            mask: [rows], True for the rows to select.

        Returns:
            Their times.
        """
        return self._replace(values=self.values[mask])


def read_row_times(dataset: Dataset) -> RowTimes | None:
    """Return the days of casting, or else the file indices, or None for one file without dates."""
    files = dataset.file_indices
    try:
        days = read_timeline(dataset).casting_days
    except InputError:  # a run reports unreadable dates in its audit
        return None if files is None else RowTimes(files.astype(float), are_dates=False)
    # A last file with no dates is the latest, as it is if no file has any.
    if files is not None and np.isnan(days[files == files.max()]).all():
        days = np.where(files == files.max(), np.nanmax(days) + 1, days)
    return RowTimes(days)
