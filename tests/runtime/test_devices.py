"""The `meta` device substitutes for a GPU: it raises on a stray CPU tensor or a host read."""

import pytest
import torch

from concrete_torch import minimize, search_weights
from concrete_torch.kernels.activations import ACTIVATIONS
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch
from concrete_torch.networks.fourier import FourierSettings, fit_fourier_networks
from concrete_torch.networks.initialization import apply_nguyen_widrow
from concrete_torch.networks.lm_batch import LMBatch, LMSettings
from concrete_torch.networks.lm_models import PerceptronModel
from concrete_torch.optimizers import ALGORITHMS


def create_meta_tensor(*shape, dtype=torch.float32):
    return torch.empty(shape, device="meta", dtype=dtype)


@pytest.mark.parametrize("optimizer", ALGORITHMS)
@pytest.mark.parametrize("population", [7, 150])
def test_a_generation_stays_on_the_device(optimizer, population):
    result = search_weights(
        create_meta_tensor(30, 3),
        create_meta_tensor(30),
        optimizer=optimizer,
        population=population,
        iterations=4,
        runs=2,
    )
    assert result.rmse.is_meta
    assert minimize(
        lambda x: x.sum(-1),
        create_meta_tensor(3),
        create_meta_tensor(3),
        optimizer,
        population,
        2,
        2,
    ).x.shape == (
        2,
        3,
    )


@pytest.mark.parametrize(
    ("by_rows", "bayesian", "activation"), [(True, True, "tanh"), (False, False, "logistic")]
)
def test_an_lm_step_stays_on_the_device(by_rows, bayesian, activation):
    layout, units = Layout(3, (4, 2)), ACTIVATIONS[activation]
    rows = RowBatch(
        create_meta_tensor(2, 3, 20), create_meta_tensor(2, 20), create_meta_tensor(2, 20), 20
    )
    weights = apply_nguyen_widrow(
        create_meta_tensor(2, layout.size), layout, create_meta_tensor(2, 2), rows.inputs, units
    )
    start = (
        create_meta_tensor(2, dtype=torch.int64),
        create_meta_tensor(2, layout.size, dtype=torch.bool),
        weights,
    )
    batch = LMBatch(
        PerceptronModel(layout, units),
        by_rows,
        LMSettings(5, 0, 1e-7, 6, bayesian, True),
        rows,
        rows,
        start,
        create_meta_tensor(2),
    )
    batch._take_step()
    assert batch.state.best_weights.is_meta


def test_fourier_training_stays_on_the_device():
    trained = fit_fourier_networks(
        create_meta_tensor(30, 3),
        create_meta_tensor(2, 30),
        create_meta_tensor(2, 30),
        FourierSettings(1.0, 2),
        2,
        seed=0,
        report_progress=lambda _: None,
    )
    assert trained.predict(create_meta_tensor(5, 3)).shape == (2, 5)
