import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from concrete_torch.data.grouping import assign_folds


@given(sizes=st.lists(st.integers(1, 30), min_size=5, max_size=60), seed=st.integers(0, 99))
def test_folds_split_no_group_and_are_balanced(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = assign_folds(groups, 5, seed)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert np.bincount(folds, minlength=5).min() > 0
    assert np.ptp(np.bincount(folds)) <= max(sizes)
