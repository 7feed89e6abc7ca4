import numpy as np
import pandas as pd
import pytest
from casting_logs import START_DATE, make_casting_log
from hypothesis import given, settings
from hypothesis import strategies as st
from labs import make_lab_table

from concrete_torch.errors import InputError
from concrete_torch.evaluation.splits import build_forward_protocol


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), period_count=st.integers(2, 5))
def test_periods_are_consecutive_and_train_on_available_results(read_table, seed, period_count):
    rng, table = np.random.default_rng(seed), make_lab_table(30)
    # A third of the batches share one day.
    day = np.concatenate((rng.choice(900, 20, replace=False), [450] * 10)).repeat(3)
    dataset = read_table(table.assign(Date=START_DATE + pd.to_timedelta(day, "D")))
    try:
        _, *splits = build_forward_protocol(dataset, period_count).splits
    except InputError:
        assert len(np.unique(day[day >= np.sort(day)[45]])) < period_count
        return
    assert len(splits) == period_count
    for split in splits:
        assert np.array_equal(split.train_mask, day + table["Age"] < day[split.test_mask].min())
    assert np.array_equal(
        sum(split.test_mask for split in splits), day >= day[splits[0].test_mask].min()
    )


def test_log_with_too_few_days_is_rejected(read_table):
    with pytest.raises(InputError, match="needs 5 days of casting"):
        build_forward_protocol(read_table(make_casting_log(8)), 5)
