import numpy as np
import pandas as pd
import pytest
from scipy import stats

from concrete_torch.evaluation.inspection.sensitivity import compute_pawn_indices


def test_pawn_matches_scipy_includes_the_max_age_and_identifies_noise():
    rng = np.random.default_rng(0)
    values = np.column_stack((rng.choice([7, 28, 90], 192), rng.random((192, 2))))
    output = (np.log(values[:, 0]) + 4 * values[:, 1]).round(1)
    result = compute_pawn_indices(values, output)
    for column, slices in ((0, values[:, 0]), (1, pd.qcut(values[:, 1], 10, labels=False))):
        distances = [
            stats.ks_2samp(output[slices == k], output, method="asymp").statistic
            for k in np.unique(slices)
        ]
        assert result["index"][column] == pytest.approx(np.median(distances), abs=1e-6)
    assert (result["index"] > result["noise floor"]).tolist() == [True, True, False]
    assert result["noise floor"][2] == pytest.approx(0.21, abs=0.025)
