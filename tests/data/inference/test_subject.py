"""A table that is not about concrete is a plain regression."""

import numpy as np
import pandas as pd
import pytest

from concrete_torch import StrengthRegressor
from concrete_torch.data.inference.questions import UnconfirmedSchemaError


@pytest.fixture
def patients():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.integers(20, 80, 60),
            "weight": random.normal(80, 12, 60).round(1),
            "ca": random.integers(-1, 3, 60),
            "smoker": random.choice(["yes", "no"], 60),
        }
    )
    return table.assign(target=(4 * table["age"] + random.normal(0, 20, 60) - 20).round() * 1.5)


def test_no_rule_of_concrete_applies(read_table, patients):
    dataset = read_table(patients.assign(ID=range(60)), target="target")
    assert (len(dataset), dataset.strength.max() > 400) == (60, True)
    assert [(c.name, c.role, c.unit) for c in dataset.schema.inputs] == [
        *((name, None, None) for name in ("age", "weight", "ca")),
        ("smoker", "category", None),
    ]
    assert (dataset.schema.target.kind, dataset.schema.target.unit) == ("other", None)
    np.testing.assert_array_equal(dataset.inputs["ca"], patients["ca"])


def test_strength_of_steel_has_no_bound(read_table, patients):
    table = patients.rename(columns={"target": "Tensile strength (MPa)", "age": "Carbon"})
    dataset = read_table(table, target="Tensile strength")
    assert (len(dataset), dataset.schema.target.unit) == (60, "MPa")


def test_possible_strength_at_another_age_is_questioned(read_table, patients):
    table = patients.assign(target=patients["target"] / 5)
    with pytest.raises(UnconfirmedSchemaError, match="'age'"):
        read_table(table, target="target")


def test_estimator_applies_no_rule_of_concrete(patients):
    model = StrengthRegressor(model="networks", members=2, detail=False)
    schema = model.fit(patients.iloc[:, :-1], patients["target"]).schema_
    assert (schema.age_index, schema.target.kind, schema.target.unit) == (None, "other", None)
