import pytest
from table_files import write_file

from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.options import ReadOptions


@pytest.fixture
def yeh_sample(yeh):
    return yeh.iloc[184:208].reset_index(drop=True)


@pytest.fixture
def write_csv(tmp_path):
    return lambda content: write_file(tmp_path, content)


@pytest.fixture
def load_csv(write_csv):
    return lambda content, **options: load_dataset(write_csv(content), ReadOptions(**options))
