import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from paths import FIXTURES

from concrete_torch import StrengthRegressor, load
from concrete_torch.errors import InputError


@pytest.mark.parametrize("model_fixture", ["fitted", "blend"])
def test_round_trip_preserves_predictions(request, yeh, tmp_path, model_fixture):
    model, X = request.getfixturevalue(model_fixture), yeh.iloc[::20, :-1]
    model.save(tmp_path / "model.safetensors")
    loaded = load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.predict_interval(X, 0.8), model.predict_interval(X, 0.8))


def test_large_table_stores_every_replicate_mean_in_small_file(yeh, tmp_path):
    random = np.random.default_rng(0)
    compositions = yeh.iloc[random.integers(0, 1030, 10_000), :7]
    compositions = (compositions * random.normal(1, 0.02, (10_000, 7))).round(1)
    X = pd.concat([compositions.assign(age=age) for age in (7, 7, 28, 28)])
    y = 15 * X["cement"] / X["water"] + X["age"] / 4 + np.repeat([-1, 1, -1, 1], 10_000)
    model = StrengthRegressor(detail=False, refine=False, members=2, iterations=2).fit(X, y)
    model.save(tmp_path / "model.safetensors")
    domain = load(tmp_path).domain
    assert domain.replicate_inputs.shape == (20_000, 8)
    cement, water, age = domain.replicate_inputs[:, [0, 3, 7]].T
    torch.testing.assert_close(domain.replicate_mean_targets, 15 * cement / water + age / 4)
    assert (tmp_path / "model.safetensors").stat().st_size < 1.5e6


def test_format1_model_round_trips_and_widens_with_level(tmp_path):
    rows = pd.read_csv(FIXTURES / "format1.csv")
    original = load(FIXTURES / "format1.safetensors")
    original.save(tmp_path / "model.safetensors")
    model = load(tmp_path)
    np.testing.assert_array_equal(model.predict_interval(rows), original.predict_interval(rows))
    levels = [0.01, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.999999]
    assert np.diff([model.predict_interval(rows, level)[1][0] for level in levels]).min() > 0
    assert model.domain.has_all_replicates


@pytest.mark.parametrize("name", ["format1", "format2", "format3"])
def test_each_format_reproduces_its_recorded_predictions(name):
    model, rows = load(FIXTURES / f"{name}.safetensors"), pd.read_csv(FIXTURES / f"{name}.csv")
    np.testing.assert_allclose(
        [model.predict(rows), *model.predict_interval(rows)],
        rows[["predicted", "lower", "upper"]].T,
        rtol=1e-6,
    )
    assert model.outside_data(rows).tolist() == rows["outside_data"].tolist()


def set_newer_format_version(content):
    header_size = int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8 : 8 + header_size])["__metadata__"] | {"format_version": "4"}
    return safetensors.torch.save(safetensors.torch.load(content), metadata)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda _: b"", "truncated"),
        (lambda _: b"cos\nsystem\n(S'touch ran'\ntR.", "not a model file"),
        (lambda _: safetensors.torch.save({"weight": torch.ones(2)}), "not a concrete_torch model"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
        (set_newer_format_version, "format 4, newer"),
    ],
)
def test_invalid_file_raises_input_error(model_file, tmp_path, corrupt, message):
    (tmp_path / "invalid").write_bytes(corrupt(model_file.read_bytes()))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "invalid")
