"""`fit_lm` and `search_weights` on `torch.nn.Module`s."""

import copy

import pytest
import torch
from scipy.optimize import least_squares
from tensors import draw_normal
from torch import nn
from torch.testing import assert_close

from concrete_torch import fit_lm, search_weights
from concrete_torch.errors import InputError

X = draw_normal(0, 50, 3).double() / 2
Y = (X[:, 0] * X[:, 1] + X[:, 2].sin()) / 2


class Wrapper(nn.Module):
    """Hides a perceptron from the conversion to `Networks`."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


class Residual(nn.Module):
    """With a buffer, a frozen parameter, tied weights, dropout and batch normalisation."""

    def __init__(self):
        super().__init__()
        self.register_buffer("projection", torch.randn(3, 4))
        self.offset = nn.Parameter(torch.randn(()), requires_grad=False)
        linear = nn.Linear(4, 4)
        self.block = nn.Sequential(linear, nn.GELU(), nn.Dropout(), linear, nn.BatchNorm1d(4))
        self.tied, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
        self.tied.weight = linear.weight

    def forward(self, x):
        x = x @ self.projection
        return self.head(self.tied(x) + self.block(x))[:, 0] + self.offset / 10


class Branching(nn.Module):
    """`torch.vmap` cannot run a branch on a tensor's value."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 1)

    def forward(self, x):
        output = self.linear(x)
        return output if self.linear.weight.isfinite().all() else output * 0


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 2, batch_first=True), nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.lstm(x[..., None])[0][:, -1])


class Convolutional(nn.Sequential):
    def __init__(self):
        layers = nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 3, 2), nn.SiLU(), nn.Flatten()
        super().__init__(*layers, nn.LayerNorm(6), nn.Linear(6, 1))


class Exponential(nn.Module):
    def __init__(self):
        super().__init__()
        self.coefficients = nn.Parameter(torch.tensor([1.0, 0.1, 0.0]))

    def forward(self, x):
        a, b, c = self.coefficients
        return a * (b * x[:, 2]).exp() + c * x[:, 0]


class Scaled(nn.Linear):
    """`scale` is an attribute, not a buffer. The output is a scalar for one row."""

    def __init__(self, scale=1.0):
        super().__init__(3, 1)
        self.scale = scale

    def forward(self, x):
        return super().forward(x * self.scale).squeeze()


class Centered(Scaled):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class Noisy(Scaled):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


class Tanh(torch.autograd.Function):
    """`torch.func` rejects a function without `setup_context`."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(context, gradient):
        return gradient / context.saved_tensors[0].cosh().square()


class CustomTanh(nn.Module):
    def forward(self, x):
        return Tanh.apply(x)


class LayerList(nn.ModuleList):
    def __init__(self):
        super().__init__([nn.Linear(3, 2), nn.Linear(2, 1)])

    def forward(self, x):
        return self[1](self[0](x).sin())


def create_perceptron(width=4, unit=nn.Tanh):
    return nn.Sequential(nn.Linear(3, width), unit(), nn.Linear(width, 3), unit(), nn.Linear(3, 1))


@pytest.fixture(autouse=True)
def seeded_initialization():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def compute_rmse(modules, X=X, y=Y):
    with torch.no_grad():
        return torch.stack([(m(X).flatten() - y).square().mean().sqrt() for m in modules])


@pytest.mark.parametrize("width", [4, 12], ids=["by weights", "by rows"])
@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": 1e-3}, {"bayesian": True}, {"validation": torch.arange(50) % 4 == 0}],
    ids=["default", "penalty", "bayesian", "validation"],
)
def test_torch_func_takes_the_same_steps_as_the_kernels(width, options):
    perceptrons = [create_perceptron(width) for _ in range(3)]
    expected = fit_lm(X, Y, module=perceptrons, epochs=6, **options)
    result = fit_lm(X, Y, module=list(map(Wrapper, perceptrons)), epochs=6, **options)
    assert result.stop_reasons == expected.stop_reasons
    assert_close(result.rmse, expected.rmse, atol=1e-7, rtol=1e-5)
    with torch.no_grad():
        outputs = torch.stack([module(X)[:, 0] for module in result.modules])
    assert_close(outputs, expected.networks.predict(X), atol=1e-6, rtol=1e-5)


def test_lm_reaches_scipys_minimum():
    def compute_residuals(p):
        return (p[0] * (p[1] * X[:, 2]).exp() + p[2] * X[:, 0] - Y - 1).numpy()

    (module,) = fit_lm(X, Y + 1, module=Exponential()).modules
    expected = least_squares(compute_residuals, [1, 0.1, 0], method="lm").x
    assert_close(module.coefficients.detach(), torch.tensor(expected), atol=1e-5, rtol=0)


MODULES = [create_perceptron, Residual, Branching, Recurrent, Convolutional, Exponential]


@pytest.mark.parametrize("create_module", MODULES)
def test_lm_returns_trained_copies(create_module, dtype):
    modules, inputs, y = [create_module(), create_module()], X.to(dtype), Y.to(dtype)
    before = copy.deepcopy(modules)
    result = fit_lm(inputs, y, module=modules, epochs=4)
    assert_close(compute_rmse(result.modules, inputs, y), result.rmse, atol=1e-5, rtol=1e-4)
    assert (result.rmse < fit_lm(inputs, y, module=modules, epochs=0).rmse).all()
    for module, original, trained in zip(modules, before, result.modules, strict=True):
        assert_close(module.state_dict(), original.state_dict(), atol=0, rtol=0)
        assert (module.training, trained.training, type(trained)) == (True, False, type(module))


def test_each_module_keeps_its_buffers_and_frozen_parameters():
    modules = [Residual().double() for _ in range(3)]
    trained_modules = fit_lm(X, Y, module=modules, epochs=3).modules
    for module, trained in zip(modules, trained_modules, strict=True):
        assert torch.equal(trained.projection, module.projection)
        assert torch.equal(trained.offset, module.offset)
        assert trained.block[0].weight is trained.block[3].weight is trained.tied.weight


@pytest.mark.parametrize("create_module", MODULES)
def test_a_search_returns_each_runs_best_module(create_module, two_cores):
    row_weights = (torch.arange(50) % 3 != torch.arange(3)[:, None]).double()
    result = search_weights(
        X, Y, module=create_module(), runs=3, population=8, iterations=5, row_weights=row_weights
    )
    for module, mask, rmse in zip(result.modules, row_weights > 0, result.rmse, strict=True):
        assert_close(compute_rmse([module], X[mask], Y[mask])[0], rmse)
    assert len(result.rmse.unique()) == 3


def test_a_forward_hook_is_applied():
    module = create_perceptron()
    module[1].register_forward_hook(lambda _, inputs, output: output * 3)
    result = fit_lm(X, Y, module=module, epochs=3)
    assert_close(compute_rmse(result.modules), result.rmse)
    with pytest.raises(InputError, match="use the result's `modules`"):
        _ = result.networks


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_stacked_networks_convert_to_modules(activation):
    state = torch.get_rng_state()
    result = fit_lm(X, Y, [(3,), (4, 2)], epochs=3, activation=activation)
    assert_close(compute_rmse(result.modules), result.rmse)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("create_module", "message"),
    [
        (lambda: nn.Linear(3, 2), r"must return \[rows\] or \[rows, 1\]; got \[3, 2\]"),
        (lambda: nn.Linear(5, 1), "module fails on X"),
        (lambda: Scaled().requires_grad_(False), "no trainable parameter"),
        (lambda: [create_perceptron(4), create_perceptron(5)], "same class and parameter shapes"),
        (lambda: [create_perceptron(), create_perceptron(4, nn.ReLU)], r"module\[1\] differs"),
        (lambda: [Scaled(1.0), Scaled(2.0)], r"module\[1\] depends on more than X"),
        (Noisy, r"module\[0\] depends on more than X"),
        (Centered, "must not depend on the other rows"),
        (lambda: nn.Sequential(nn.BatchNorm1d(3, track_running_stats=False), Scaled()), "fails on"),
        (lambda: Scaled(torch.ones(3, requires_grad=True) * 2), "must support copy.deepcopy"),
        (lambda: nn.Linear, "must be a torch.nn.Module"),
        (list, "must be a torch.nn.Module"),
    ],
)
def test_an_unsupported_module_raises_an_input_error(create_module, message):
    with pytest.raises(InputError, match=message):
        fit_lm(X, Y, module=create_module())


def create_with_hook_and_zero_output():
    module = create_perceptron()
    module[1].register_forward_hook(lambda _, inputs, output: output * 3)
    nn.init.zeros_(module[4].weight)
    return module


def create_weight_normalized():
    return nn.utils.parametrizations.weight_norm(nn.Linear(3, 1))


@pytest.mark.parametrize(
    "create_module",
    [
        Scaled,
        LayerList,
        create_with_hook_and_zero_output,
        create_weight_normalized,
        lambda: nn.Sequential(nn.LazyLinear(2), nn.Tanh(), nn.LazyLinear(1)),
        lambda: nn.Sequential(nn.ELU(inplace=True), nn.Linear(3, 1)),
    ],
    ids=["squeeze", "ModuleList", "hook", "parametrized", "lazy", "in place"],
)
def test_the_reported_error_is_that_of_the_returned_module(create_module):
    inputs = X.clone()
    results = (
        fit_lm(inputs, Y, module=create_module(), epochs=3),
        fit_lm(inputs, Y, module=[create_module(), create_module()], epochs=3),
        search_weights(inputs, Y, module=create_module(), population=4, iterations=3),
    )
    assert torch.equal(inputs, X)
    for result in results:
        errors = torch.cat([compute_rmse([module], X.clone()) for module in result.modules])
        assert_close(errors, result.rmse)


def test_a_custom_autograd_function_takes_the_same_steps_as_the_kernels():
    perceptron, module = create_perceptron(), create_perceptron(unit=CustomTanh)
    module.load_state_dict(perceptron.state_dict())
    expected, result = (fit_lm(X, Y, module=m, epochs=3) for m in (perceptron, module))
    assert_close(result.rmse, expected.rmse)


@pytest.mark.parametrize("create_module", [Residual, Branching])
def test_lm_trains_a_module_inside_inference_mode(create_module):
    module = create_module()
    expected = fit_lm(X, Y, module=module, epochs=2).rmse
    with torch.inference_mode():
        result = fit_lm(X.clone(), Y, module=module, epochs=2)
        assert_close(compute_rmse(result.modules), expected)
