import math
from dataclasses import replace

import pytest
import reference
import torch
from torch.testing import assert_close

from concrete_torch import fit_lm
from concrete_torch.errors import InputError
from concrete_torch.kernels import get_vector_bits, use_vector_bits
from concrete_torch.kernels.layout import Layout
from concrete_torch.networks.batching import plan_batches
from concrete_torch.runtime.devices import CPU_PROFILE, use_cpu_profile

# With 40 rows, the small ones are solved by weights and the large ones by rows.
MIXED_ARCHITECTURES = [(3,), (2,), (3, 2), (2, 3), (9, 8), (8, 9), (4, 4, 4)]


def create_table(rows=40):
    random = torch.Generator().manual_seed(0)
    X = torch.rand(rows, 3, generator=random, dtype=torch.float64) * 2 - 1
    return X, (2 * X[:, 0]).sin() * X[:, 1] + 0.1 * torch.randn(
        rows, generator=random, dtype=torch.float64
    )


def assert_matches_reference(result, start, train_one):
    for k, hidden in enumerate(start.architectures):
        size = Layout(3, hidden).size
        weights, epochs = train_one(k, start.weights[k, :size], hidden)
        assert_close(result.networks.weights[k, :size], weights, atol=1e-6, rtol=1e-6)
        assert not result.networks.weights[k, size:].any()
        assert result.epochs[k] == epochs


@pytest.fixture(params=["cpu", "gpu"])
def device_profile(request):
    """A GPU runs the references and retries a fixed number of times; the CPU stops early."""
    is_cpu = request.param == "cpu"
    profile = replace(CPU_PROFILE, has_cheap_host_reads=is_cpu)
    with use_cpu_profile(profile), use_vector_bits(get_vector_bits() if is_cpu else 0):
        yield


def test_the_mixed_batch_covers_padding_and_both_systems():
    plans = plan_batches(3, MIXED_ARCHITECTURES, 40, torch.device("cpu"))
    assert {plan.cost.by_rows for plan in plans} == {True, False}
    assert any(len({MIXED_ARCHITECTURES[k] for k in plan.indices}) > 1 for plan in plans)


@pytest.mark.usefixtures("device_profile")
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize("options", [{}, {"penalty": 1e-3}, {"bayesian": True}])
def test_batched_steps_match_the_reference_lm(activation, options):
    X, y = create_table()
    start = fit_lm(X, y, MIXED_ARCHITECTURES, 0, activation=activation).networks
    result = fit_lm(X, y, MIXED_ARCHITECTURES, 6, activation=activation, **options)
    assert_matches_reference(
        result,
        start,
        lambda k, w, hidden: reference.train_lm(w, X, y, hidden, 6, activation, **options),
    )
    assert_close(result.rmse, (result.networks.predict(X) - y).square().mean(1).sqrt())


@pytest.mark.usefixtures("device_profile")
def test_each_network_stops_on_its_validation_rows():
    X, y = create_table(41)
    validation_mask = torch.arange(41) % 3 == torch.arange(len(MIXED_ARCHITECTURES))[:, None] % 3
    start = fit_lm(X, y, MIXED_ARCHITECTURES, 0, validation=validation_mask).networks
    result = fit_lm(X, y, MIXED_ARCHITECTURES, 14, validation=validation_mask)
    assert_matches_reference(
        result,
        start,
        lambda k, w, hidden: reference.train_lm(
            w,
            X[~validation_mask[k]],
            y[~validation_mask[k]],
            hidden,
            14,
            validation=(X[validation_mask[k]], y[validation_mask[k]]),
        ),
    )
    assert set(result.stop_reasons) == {"validation"}
    assert len(result.epochs.unique()) > 1
    errors = (result.networks.predict(X) - y).square()
    assert_close(
        result.validation_rmse, ((errors * validation_mask).sum(1) / validation_mask.sum(1)).sqrt()
    )


def test_a_network_without_validation_rows_returns_its_latest_weights():
    X, y = create_table()
    validation_mask = torch.stack((torch.zeros(40, dtype=torch.bool), torch.arange(40) % 3 == 0))
    result = fit_lm(X, y, [(3,)] * 2, 5, validation=validation_mask)
    assert_close(result.networks.weights[0], fit_lm(X, y, [(3,)] * 2, 5).networks.weights[0])
    assert result.validation_rmse.isnan().tolist() == [True, False]


def test_a_row_weight_counts_like_copies_of_the_row():
    X, y = create_table()
    counts = torch.arange(40) % 3
    weighted = fit_lm(
        X.masked_fill(counts[:, None] == 0, math.nan), y, MIXED_ARCHITECTURES, 4, row_weights=counts
    )
    copied = fit_lm(
        X.repeat_interleave(counts, 0), y.repeat_interleave(counts), MIXED_ARCHITECTURES, 4
    )
    assert_close(weighted.networks.weights, copied.networks.weights, atol=1e-6, rtol=1e-6)


def test_summing_rows_in_chunks_gives_the_same_steps():
    X, y = create_table(2500)
    unchunked = fit_lm(X, y, [(4,)], 3)
    profile = replace(CPU_PROFILE, max_lm_batch_elements=1000, max_tile_elements=1000)
    with use_cpu_profile(profile), use_vector_bits(0):
        assert_close(fit_lm(X, y, [(4,)], 3).networks.weights, unchunked.networks.weights)


@pytest.mark.parametrize("hidden", [(3,), (9, 8)])
@pytest.mark.parametrize("bayesian", [False, True])
def test_non_finite_networks_do_not_affect_the_others(hidden, bayesian):
    X, y = create_table()
    start = fit_lm(X, y, [hidden] * 5, 0).networks
    weights = start.weights.clone()
    weights[1], weights[2], weights[3] = math.nan, 0.0, 1e140
    result = fit_lm(X, y, start=replace(start, weights=weights), epochs=6, bayesian=bayesian)
    alone = fit_lm(X, y, start=start.select([0, 4]), epochs=6, bayesian=bayesian)
    assert_close(result.networks.weights[[0, 4]], alone.networks.weights)
    assert result.stop_reasons[1] == "non_finite"
    assert result.networks.weights[2:].isfinite().all()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"goal": 0.05}, "goal"),
        ({"min_gradient": 0.01}, "gradient"),
        ({"penalty": 0.1, "min_gradient": -1}, "damping"),
        ({"epochs": 2}, "epochs"),
    ],
)
def test_the_result_has_the_stop_reason(options, reason):
    assert fit_lm(*create_table(), [(4,)], **options).stop_reasons == (reason,)


def test_float32_reaches_the_same_fit(yeh):
    scaled = torch.tensor((2 * (yeh - yeh.min()) / (yeh.max() - yeh.min()) - 1).to_numpy())[:300]
    single, double = (
        fit_lm(scaled[:, :-1], scaled[:, -1], [(6,)] * 8, 30, dtype=dtype).rmse.mean().item()
        for dtype in (torch.float32, torch.float64)
    )
    assert single == pytest.approx(double, rel=0.03)


def test_equal_architectures_get_different_weights_and_the_thread_count_is_restored():
    threads = torch.get_num_threads()
    first, second = fit_lm(*create_table(), [(3,), (3,), *MIXED_ARCHITECTURES], 1).networks.weights[
        :2
    ]
    assert not torch.equal(first, second)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architectures": []}, "at least one network"),
        ({"architectures": None}, "either"),
        ({"architectures": [(0,)]}, "positive"),
        ({"penalty": -1}, "penalty"),
        ({"row_weights": torch.zeros(40)}, "at least one"),
    ],
)
def test_the_error_names_an_invalid_argument(options, message):
    with pytest.raises(InputError, match=message):
        fit_lm(*create_table(), **{"architectures": [(2,)]} | options)
