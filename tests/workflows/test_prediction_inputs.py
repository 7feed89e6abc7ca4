"""Reading the early results of `predict`."""

from dataclasses import replace

import pytest

from concrete_torch.data.options import TableOptions
from concrete_torch.errors import InputError
from concrete_torch.workflows.prediction_inputs import read_prediction_inputs
from concrete_torch.workflows.settings import EarlyResult


def test_early_result_must_be_from_the_specimen_shape_of_the_target(fitted, yeh, tmp_path):
    schema = fitted.model_.schema
    target = replace(schema.target, name="Cube strength")
    model = replace(fitted.model_, schema=replace(schema, target=target))
    path = tmp_path / "batches.csv"

    def read_column(name):
        yeh.iloc[:3, :-1].assign(age=28, **{name: [30, 31, 32]}).to_csv(path, index=False)
        return read_prediction_inputs(model, path, TableOptions(), {}, EarlyResult("7", name))

    assert read_column("Early cube")[1].results.tolist() == [30, 31, 32]
    with pytest.raises(InputError, match="measured on cylinders"):
        read_column("Early cylinder")
