"""Synthetic laboratory logs with dates of casting."""

import numpy as np
import pandas as pd
from labs import STRENGTH, add_test_results, make_compositions

START_DATE = pd.Timestamp("2024-01-01")


def make_casting_log(batch_count=160, mix_count=20, drop_date=None):
    """Make one batch every third day, tested at 7 and 28 days, and 10% weaker from `drop_date`."""
    mix_indices = np.random.default_rng(0).integers(0, mix_count, batch_count)
    table = add_test_results(make_compositions(mix_count).iloc[mix_indices], ages=(7, 28))
    table["Date"] = START_DATE + pd.to_timedelta(table.index // 2 * 3, "D")
    if drop_date is not None:
        table.loc[table["Date"] >= drop_date, STRENGTH] *= 0.9
    return table
