import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

from concrete_torch.data.dataset import load_yeh
from concrete_torch.data.grouping.mixes import factorize_labels, find_mixes
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.schema import Target
from concrete_torch.errors import InputError


def infer_mixes(frame, roles=None):
    schema = infer_frame_schema(frame, Target("strength"), roles)[0]
    return schema, find_mixes(schema.to_values(frame), schema)


def test_embedded_table_has_316_mixes():
    yeh = load_yeh()
    assert (len(yeh), yeh.mix_count, round(yeh.strength.mean(), 3)) == (1030, 316, 35.818)


def test_mixes_match_exhaustive_pairwise_linking(yeh):
    compositions = yeh.iloc[:, :7].to_numpy()
    tolerances = np.minimum(1, 0.02 * np.ptp(compositions, axis=0)) + 1e-9
    is_linked = (np.abs(compositions[:, None] - compositions) <= tolerances).all(2)
    expected = factorize_labels(connected_components(is_linked)[1])
    np.testing.assert_array_equal(load_yeh().mixes, expected)


@pytest.mark.parametrize("name", ["Age", "Time", "days", "Curing period (d)", "龄期", "x8"])
def test_age_under_any_name_does_not_split_a_mix(yeh, name):
    schema, mixes = infer_mixes(yeh.iloc[:, :-1].rename(columns={"age": name}))
    assert (schema.age_index, mixes.max()) == (7, 315)


def test_unrecognised_age_does_not_split_a_mix(yeh):
    frame = yeh.iloc[:, :-1].set_axis(list("abcdefgi"), axis=1)
    frame["i"] *= 23.5
    schema, mixes = infer_mixes(frame.assign(k=np.log(frame["i"])))
    assert (schema.age_index, schema.within_mix, mixes.max()) == (None, ("i", "k"), 315)


def test_age_role_can_be_set_or_disabled(yeh):
    frame = yeh.iloc[:, :-1].rename(columns={"age": "maturity"}).assign(Time=np.arange(1030) % 2)
    assert infer_mixes(frame, {"age": "Maturity"})[0].age_index == 7
    assert infer_mixes(frame, {"age": "none"})[0].age_index is None
    with pytest.raises(InputError, match=r"no column 'maturty'\. Did you mean 'maturity'"):
        infer_mixes(frame, {"age": "maturty"})


def test_elongated_cluster_is_split_but_dense_cluster_is_not():
    elongated = np.column_stack((np.arange(200, 500, 0.6), np.full(500, 150.0)))
    dense = np.random.default_rng(0).uniform(-1.5, 1.5, (3000, 2)) + np.array([300, 220])
    mixes = infer_mixes(pd.DataFrame(np.vstack((elongated, dense)), columns=["cement", "water"]))[1]
    assert len(set(mixes[:500])) > 20
    assert len(set(mixes[500:])) == 1
