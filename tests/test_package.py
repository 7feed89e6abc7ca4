"""The package's structure, and what importing it does."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

from paths import REPOSITORY_ROOT

import concrete_torch

ROOT = Path(concrete_torch.__file__).parent
# Each may import only from those after it. docs/architecture.md has the same order.
ORDER = [
    *["audit", "train", "compare", "predict", "export", "design", "suggest", "cli", "workflows"],
    *[
        "tracking",
        "reporting",
        "exports",
        "mix_design",
        "evaluation",
        "estimators",
        "models",
        "data",
    ],
    *["metrics", "io", "symbolic", "networks", "optimizers", "kernels", "runtime"],
    *["arrays", "errors"],
]


def build_import_graph():
    """For each module, the modules of this package that it imports, wherever it does so."""
    names = {
        path: ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in ROOT.rglob("*.py")
        if path != ROOT / "__init__.py"
    }
    modules, graph = set(names.values()), {}
    for path, name in names.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        internal = {
            w.removeprefix("concrete_torch.") for w in imported if w.startswith("concrete_torch.")
        }
        graph[name] = internal & modules
    return graph


def get_package(module):
    return module.partition(".")[0]


def test_imports_follow_the_layer_order():
    upwards = [
        (module, other)
        for module, others in build_import_graph().items()
        for other in others
        if ORDER.index(get_package(other)) < ORDER.index(get_package(module))
    ]
    assert upwards == []


def test_no_modules_import_each_other():
    graph = build_import_graph()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_io_imports_no_other_layer():
    used = {
        get_package(o)
        for m, others in build_import_graph().items()
        if get_package(m) == "io"
        for o in others
    }
    assert used <= {"io", "arrays", "errors"}


def test_the_wheel_lists_every_package():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))
    paths = (path.parent.relative_to(ROOT.parent) for path in ROOT.rglob("__init__.py"))
    expected = {".".join(path.parts) for path in paths} | {"concrete_torch.conf"}
    assert set(project["tool"]["setuptools"]["packages"]) == expected


def test_the_source_has_no_assert():
    """`python -O` removes them, and one that narrows a type hides a missing type."""
    trees = {path.name: ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
    nodes = [(name, node) for name, tree in trees.items() for node in ast.walk(tree)]
    assert [(name, node.lineno) for name, node in nodes if isinstance(node, ast.Assert)] == []


def test_no_private_torch_api_is_used():
    private = re.compile(r"torch(\.\w+)*\._(?!_)\w+|from torch\S* import _")
    users = [path.name for path in ROOT.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == []


STATE = """
import json, logging, os, random
import matplotlib, numpy, pandas, scipy.stats, sklearn.ensemble, torch

def get_state():
    return {
        "environment": dict(os.environ),
        "threads": torch.get_num_threads(),
        "torch": [str(torch.get_default_dtype()), torch.is_grad_enabled()],
        "torch's generator": torch.get_rng_state().tolist(),
        "other generators": [repr(numpy.random.get_state()), random.getstate()],
        "logging": repr([logging.root.level, logging.root.handlers]),
        "matplotlib": repr(dict.items(matplotlib.rcParams)),
    }

before = get_state()
from concrete_torch import *
X = numpy.random.default_rng(0).random((40, 3))
StrengthRegressor(members=2, iterations=2, detail=False).fit(X, 30 + X.sum(1)).predict(X)
after = get_state()
tune_process()
print(json.dumps([[k for k in before if s[k] != before[k]] for s in (after, get_state())]))
"""


def test_importing_and_fitting_change_nothing_in_the_process():
    untuned = {k: v for k, v in os.environ.items() if not k.startswith(("GOMP_", "KMP_", "OMP_"))}
    output = subprocess.check_output([sys.executable, "-c", STATE], env=untuned)
    assert json.loads(output) == [[], ["environment"]]
