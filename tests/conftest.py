# ruff: noqa: E402
import concrete_torch

concrete_torch.tune_process()  # before torch loads

import os
from importlib import import_module

import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, settings

from concrete_torch.data.dataset import YEH_PATH, load_dataset
from concrete_torch.data.options import ReadOptions
from concrete_torch.kernels import use_vector_bits

# `vector_bits` and `dtype` hold no state that one example could leave for the next.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Files of tests run side by side. Commands then also fit in this process, where tests can watch.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start


@pytest.fixture
def two_cores():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(params=[0, 128, 256, 512], ids=["reference", "neon", "avx2", "avx512"])
def vector_bits(request):
    """LLVM compiles any vector width for any CPU, so every width runs here."""
    with use_vector_bits(request.param):
        yield request.param


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def yeh():
    return pd.read_csv(YEH_PATH)


@pytest.fixture(scope="session")
def small(yeh):
    """120 rows that hold whole series of ages."""
    return pd.concat([yeh.iloc[184:264], yeh.iloc[749:789]], ignore_index=True)


@pytest.fixture(scope="session")
def small_csv(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "small.csv"
    small.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def fitted(yeh):
    model = concrete_torch.StrengthRegressor(model="networks", device="cpu")
    return model.fit(yeh.iloc[:, :-1], yeh.iloc[:, -1])


@pytest.fixture(scope="session")
def blend(small):
    return concrete_torch.StrengthRegressor().fit(small.iloc[:, :-1], small.iloc[:, -1])


@pytest.fixture(scope="session")
def model_file(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    fitted.save(path)
    return path


@pytest.fixture
def short_search():
    """Overrides that shorten the `design` command's searches."""
    main_runs = "[32,32,16,16,8,8,8,8,8,8,8,8,8,8]"
    return [f"budget.main_runs={main_runs}", "budget.auxiliary_runs=[4,4,2,2,2,2]"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in this process, from an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(name, *arguments):
        return import_module(f"concrete_torch.{name}").COMMAND.run(list(map(str, arguments)))

    return run_command


@pytest.fixture
def train(run, small_csv):
    """`train` on the small table, at a small budget."""
    overrides = [
        "folds=2",
        "search.members=2",
        "search.detail=false",
        "optimizer.iterations=4",
        "report=false",
    ]
    return lambda *arguments: run("train", f"data.path={small_csv}", *overrides, *arguments)


@pytest.fixture(scope="session")
def read_table(tmp_path_factory):
    """A frame, saved as CSV and read as the commands do."""
    path = tmp_path_factory.mktemp("tables") / "lab.csv"

    def read(table, **options):
        path.write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")
        return load_dataset(path, ReadOptions(**options))

    return read
