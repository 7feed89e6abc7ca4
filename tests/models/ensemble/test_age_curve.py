import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from concrete_torch.models.ensemble.age_curve import AgeCurve


@given(ages=st.lists(st.sampled_from([0, 1, 3, 7, 27, 28, 56, 90, 365]), min_size=1, max_size=30))
def test_increasing_function_is_unchanged_at_knots(ages):
    def predict(values):
        return 5 + np.sqrt(values[:, 0])

    curve = AgeCurve.fit(np.array(ages, float), age_index=0, units_per_day=1.0)
    knots = np.array(curve.knots)[:, None]
    np.testing.assert_allclose(curve.predict_monotone(predict, knots), predict(knots))
