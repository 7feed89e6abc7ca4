from dataclasses import replace

import numpy as np
import pytest

from concrete_torch.data.columns import Missing
from concrete_torch.data.features import Encoder, compute_fill_values
from concrete_torch.data.schema import Column, Schema, Target


def make_schema(*roles):
    columns = (Column(role, role, "days" if role == "age" else "kg/m³") for role in roles)
    return Schema(tuple(columns), Target("strength"))


def test_min_max_scaling_and_ratios_with_zero_denominators():
    schema = make_schema("cement", "slag", "water", "fine_aggregate", "age")
    values = np.array([[0.0, 0, 0, 700, 0], [200, 100, 150, 700, 7], [400, 0, 200, 700, 28]])
    min_max = Encoder.fit_min_max(values, schema)
    np.testing.assert_allclose(min_max(np.array([[600.0, 50, 0, 1, 14]])), [[2, 0, -1, 0]])
    derived = Encoder.fit_derived(values, schema)
    assert np.isfinite(derived(values)).all()
    features = dict(zip(derived.names, derived.compute_features(values)[1], strict=True))
    actual = features["binder"], features["additions/binder"], features["log age"]
    assert actual == pytest.approx((300, 1 / 3, np.log(8)))


def test_missing_value_becomes_median_mode_or_zero():
    cement, fly_ash, slag = make_schema("cement", "fly_ash", "slag").inputs
    kind, nan = Column("kind", "category", categories=("a", "b")), np.nan
    values = np.array([[300, 50, 0, 0], [310, 80, 90, 1], [400, nan, 100, 1], [nan] * 4])
    schema = Schema((cement, fly_ash, slag, kind), Target("strength"))
    imputed = Encoder.fit_min_max(values, schema).impute_missing(values)
    np.testing.assert_array_equal(imputed[3], [310, 0, 90, 1])
    inputs = (
        cement,
        replace(fly_ash, missing=Missing.MEDIAN),
        replace(slag, missing=Missing.ZERO),
        kind,
    )
    assert compute_fill_values(values, replace(schema, inputs=inputs)) == (310, 65, 0, 1)
