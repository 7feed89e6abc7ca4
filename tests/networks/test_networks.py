import pytest
import reference
import torch
from tensors import draw_for_shape
from torch.testing import assert_close

from concrete_torch import fit_lm, search_weights
from concrete_torch.errors import InputError
from concrete_torch.kernels.layout import Layout
from concrete_torch.networks.stack import Networks
from concrete_torch.optimizers import ALGORITHMS


def test_weight_counts_match_the_papers():
    sizes = [Layout(9, hidden).size for hidden in ((11, 11), (7, 9), (6,))]
    assert [*sizes, Layout(6, (4, 3)).size] == [254, 152, 67, 47]


def test_a_stack_predicts_with_each_networks_architecture():
    architectures, X, weights = ((3,), (2, 4), (3,)), draw_for_shape(20, 4), draw_for_shape(3, 27)
    predicted = Networks(4, architectures, "logistic", weights).predict(X)
    for k, hidden in enumerate(architectures):
        assert_close(predicted[k], reference.compute_output(weights[k], X, hidden, "logistic"))


@pytest.mark.parametrize("zero_count", [0, 25])
def test_each_run_of_a_search_minimizes_its_weighted_rmse(zero_count):
    X, y, row_weights = draw_for_shape(60, 3), draw_for_shape(60), draw_for_shape(2, 60).abs()
    row_weights[0, :zero_count] = 0
    result = search_weights(X, y, (3,), population=9, iterations=4, runs=2, row_weights=row_weights)
    squares = (result.networks.predict(X) - y).square()
    assert_close(result.rmse, ((squares * row_weights).sum(1) / row_weights.sum(1)).sqrt())


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_weight_search_returns_networks_with_the_reported_rmse(optimizer):
    X, y = draw_for_shape(60, 3).float(), draw_for_shape(60).float()
    result = search_weights(
        X, y, (3,), optimizer=optimizer, population=11, iterations=8, runs=3, bound=1
    )
    assert_close(result.rmse, (result.networks.predict(X) - y).square().mean(1).sqrt())
    assert result.networks.weights.abs().max() <= 1


@pytest.mark.parametrize("optimizer", ["snes", "cmaes", "pso"])
def test_evolution_strategies_leave_the_default_box_but_not_an_explicit_one(optimizer):
    X = draw_for_shape(30, 2)
    default, explicit = (
        search_weights(
            X, X[:, 0] + 9, (1,), "tanh", optimizer, 12, 60, bound=bound
        ).networks.weights
        for bound in (None, 1.0)
    )
    assert (default.abs().max() > 1) == (optimizer != "pso")
    assert explicit.abs().max() == 1


@pytest.mark.parametrize(
    ("activation", "half_width", "minimum"), [("tanh", 2, -1), ("logistic", 4, 0)]
)
def test_initial_weights_follow_nguyen_widrow(activation, half_width, minimum):
    X = torch.tensor([[0.0, -3, 7], [10, 5, 7], [4, 1, 7]], dtype=torch.float64)
    initial = fit_lm(
        X, draw_for_shape(3), [(5, 3), (1, 2)], epochs=0, activation=activation
    ).networks
    first, second, last = initial.get_layers(0)
    assert not first[:, 2].any()
    spans = [([0.0, -3], [10.0, 5]), ([minimum] * 5, [1] * 5)]
    for layer, (low, high) in zip((first[:, [0, 1, 3]], second), spans, strict=True):
        low, high = torch.tensor([low, high], dtype=torch.float64)
        length = 0.7 * len(layer) ** (1 / len(low)) * half_width
        matrix = layer[:, :-1] * (high - low) / 2
        bias = layer[:, -1] + layer[:, :-1] @ (high + low) / 2
        assert_close(matrix.norm(dim=1), torch.full_like(bias, length))
        assert_close(
            bias,
            length * torch.linspace(-1, 1, len(layer), dtype=torch.float64) * matrix[:, 0].sign(),
        )
    assert last.abs().max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bound": -1}, "bound must be finite and not negative; got -1"),
        ({"runs": 2, "row_weights": [[1, 1, 1], [0, 0, 0]]}, "all zero for run 1"),
    ],
)
def test_a_weight_search_names_an_invalid_argument(options, message):
    with pytest.raises(InputError, match=message):
        search_weights(draw_for_shape(3, 2), draw_for_shape(3), **options)
