import pytest

from concrete_torch import StrengthRegressor


@pytest.fixture(scope="session")
def small_model_file(small, tmp_path_factory):
    """A model of small networks only, which `export` writes without a slow distillation."""
    path = tmp_path_factory.mktemp("small_model") / "model.safetensors"
    estimator = StrengthRegressor(model="networks", members=2, detail=False, prior="none")
    estimator.fit(small.iloc[:, :-1], small.iloc[:, -1]).save(path)
    return path
