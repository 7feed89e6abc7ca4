"""The CUDA kernel: in Triton's interpreter, compiled for two architectures, and on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from concrete_torch.kernels.activations import ACTIVATIONS
from concrete_torch.kernels.layout import Layout

triton = pytest.importorskip("triton")


def test_the_kernel_matches_the_reference_in_the_interpreter():
    # Triton reads the variable when it is first imported.
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    script = Path(__file__).with_name("triton_cases.py")
    output = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert output.strip() == "checked"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_kernel_matches_the_reference_on_cuda():
    from triton_cases import check_squared_errors

    check_squared_errors("cuda")


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("hidden", "activation"), [((4, 3), "tanh"), ((64, 9, 20), "logistic")])
def test_the_kernel_compiles_and_stores_only_its_sum(
    capability, hidden, activation, tmp_path, monkeypatch
):
    from triton.backends.compiler import GPUTarget

    from concrete_torch.kernels.cuda.networks import get_constants, squared_errors_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants, names = (
        get_constants(Layout(17, hidden), ACTIVATIONS[activation]),
        squared_errors_kernel.arg_names,
    )
    types = ["*fp32"] * 5 + ["i32"] * 4 + ["constexpr"] * len(constants)
    source = triton.compiler.ASTSource(
        squared_errors_kernel, dict(zip(names, types, strict=True)), constants
    )
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
    assert compiled.asm["cubin"]
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["ptx"].count("st.global") == 1
