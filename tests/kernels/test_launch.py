"""Threads, forks, interrupts and other processors."""

import math
import os
import signal
import subprocess
import sys

import llvmlite.binding as llvm
import pytest
import torch
from tensors import draw_normal

from concrete_torch import StrengthRegressor, fit_lm, search_weights
from concrete_torch.kernels import use_vector_bits
from concrete_torch.kernels.activations import RELU
from concrete_torch.kernels.layout import Layout
from concrete_torch.kernels.networks import RowBatch, sum_squared_errors
from concrete_torch.kernels.simd import launch, threads
from concrete_torch.kernels.simd.networks import emit_jacobian_factors, emit_squared_errors
from concrete_torch.kernels.simd.normal_equations import emit_shifted_solve, emit_weight_gram

X = draw_normal(0, 900, 8).float()
Y = X[:, 0].sin() * X[:, 1]


@pytest.fixture(params=["openmp", "python"])
def run_on_thread_counts(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(threads, "_load_openmp", lambda: None)

    def run(function):
        results = []
        try:
            for thread_count in (1, 2, 5):
                torch.set_num_threads(thread_count)
                results.append(function())
                assert torch.get_num_threads() == thread_count
        finally:
            torch.set_num_threads(1)
        return results

    return run


@pytest.mark.parametrize("optimizer", ["ga", "ssa", "cmrsa", "goa"])
def test_a_search_is_the_same_on_any_number_of_cores(run_on_thread_counts, optimizer):
    first, *others = run_on_thread_counts(
        lambda: search_weights(X, Y, (9, 5), "tanh", optimizer, 401, 4, 3).networks.weights
    )
    assert all(torch.equal(first, other) for other in others)


def test_lm_is_the_same_on_any_number_of_cores(run_on_thread_counts):
    architectures = [(9, 5), (9, 5), (8, 6), (30, 30), (3,)]
    first, *others = run_on_thread_counts(
        lambda: fit_lm(X, Y, architectures, 3, penalty=1e-4).networks.weights
    )
    assert all(torch.equal(first, other) for other in others)


@pytest.fixture
def interrupt_handler():
    """A shell's background job starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interrupt_handler")
def test_long_work_is_split_into_calls_between_which_an_interrupt_is_raised(monkeypatch):
    call_count = 0

    def interrupt_first_call(*arguments):
        nonlocal call_count
        call_count += 1
        threads.run_on_threads(*arguments)
        signal.raise_signal(signal.SIGINT)

    layout = Layout(8, (256, 256))
    rows, weights = (
        RowBatch.from_shared_table(X, Y, torch.ones(1, 900)),
        torch.zeros(80, layout.size),
    )
    sums = sum_squared_errors(weights, rows, layout, RELU)
    assert sums.tolist() == pytest.approx([Y.square().sum().item()] * 80)
    monkeypatch.setattr(launch, "run_on_threads", interrupt_first_call)
    with pytest.raises(KeyboardInterrupt):
        sum_squared_errors(weights, rows, layout, RELU)
    assert call_count == 1


FORK_SCRIPT = """
import multiprocessing, torch
from concrete_torch import search_weights

torch.set_num_threads(2)
X = torch.rand(900, 8)

def search(_):
    return search_weights(X, X[:, 0], (9, 5), population=200, iterations=3).rmse.item()

expected = search(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(search, range(2)) == [expected, search(0)])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_process_uses_threads_after_its_parent_has_and_needs_no_compiler():
    command, environment = [sys.executable, "-c", FORK_SCRIPT], os.environ | {"PATH": ""}
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert output.strip() == "True"


@pytest.mark.parametrize(
    ("triple", "processor", "bit_count", "register"),
    [
        ("aarch64-linux-gnu", "neoverse-n1", 128, ".4s"),
        ("x86_64-linux-gnu", "skylake-avx512", 512, "%zmm"),
    ],
)
def test_kernels_compile_to_other_processors_vectors(triple, processor, bit_count, register):
    with use_vector_bits(bit_count):
        search_weights(X, Y, optimizer="ga", iterations=2)
        fit_lm(X, Y, [(3,)], 1)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor)
    emitters = {emit_squared_errors, emit_jacobian_factors, emit_weight_gram, emit_shifted_solve}
    keys = {k[0]: k for k in launch._compiled_kernels if k[2][0] == X.dtype and k[3] == bit_count}
    for emitter in emitters:
        module = llvm.parse_assembly(launch.generate_ir(*keys[emitter]))
        assert register in machine.emit_assembly(module)


@pytest.mark.parametrize("non_finite_value", [math.inf, math.nan])
def test_a_non_finite_individual_is_never_the_result_of_a_search(non_finite_value):
    states = []
    search_weights(X, Y, optimizer="de", population=8, iterations=1, callback=states.append)
    positions = states[0].positions.clone()
    positions[:, :4] = non_finite_value
    result = search_weights(
        X,
        Y,
        optimizer="de",
        population=8,
        iterations=9,
        state=states[0]._replace(positions=positions),
    )
    assert result.networks.weights.isfinite().all()
    assert result.rmse <= states[0].best_fitness


def test_a_fit_ignores_torchs_default_float_type(small):
    def fit_and_predict():
        model = StrengthRegressor(members=2, iterations=3).fit(
            small.iloc[:, :-1], small.iloc[:, -1]
        )
        return model.predict(small.iloc[:, :-1]).tolist()

    expected = fit_and_predict()
    torch.set_default_dtype(torch.float64)
    try:
        assert fit_and_predict() == pytest.approx(expected, rel=1e-3)
    finally:
        torch.set_default_dtype(torch.float32)
