import numpy as np
import pandas as pd
import pytest

from concrete_torch import StrengthRegressor
from concrete_torch.models.fitting.row_limits import RowLimits


def test_out_of_domain_rows_are_flagged_and_get_wider_intervals(fitted, yeh):
    X = yeh.iloc[:, :-1]
    assert not fitted.outside_data(X).any()
    typical = X.iloc[[200]]
    outside = pd.concat(
        [
            # Each value is in range, but the combination is not.
            typical.assign(cement=530, blast_furnace_slag=350, water=125, superplasticizer=0),
            typical.assign(age=1000),
            typical.assign(water=260),
        ]
    )
    assert fitted.outside_data(outside).all()
    lower, upper = np.sqrt(fitted.predict_interval(pd.concat([typical, outside])))
    assert ((upper - lower)[1:] > 1.5 * (upper - lower)[0]).all()


def test_nearest_mixes_are_distinct_and_at_closest_age(fitted, yeh):
    nearest = fitted.model_.nearest_mixes(yeh.iloc[[186]], count=3)
    assert nearest.iloc[0, 1:].tolist() == pytest.approx(
        [0, yeh.iloc[186, -1], *yeh.iloc[186, :-1]], abs=1e-9
    )
    assert nearest["distance"].diff()[1:].min() > 0.01


def test_reference_rows_are_sampled_but_ranges_cover_every_row(small):
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    estimator = StrengthRegressor(members=2, detail=False)
    domain = estimator.fit(X, y, row_limits=RowLimits(max_reference_rows=30)).model_.domain
    assert len(domain.training_inputs) == len(domain.training_targets) == 30
    np.testing.assert_array_equal([domain.input_min, domain.input_max], [X.min(), X.max()])
