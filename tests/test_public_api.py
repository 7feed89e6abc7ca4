"""Everything in a package's `__all__` is typed and documented, and docs/api.md is current."""

import ast
import inspect
import pkgutil
import runpy
import textwrap
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import pytest
from paths import REPOSITORY_ROOT

import concrete_torch

reference = SimpleNamespace(
    **runpy.run_path(str(REPOSITORY_ROOT / "scripts/build_api_reference.py"))
)


def list_packages():
    """The package and its subpackages, without the Hydra configuration."""
    subpackages = pkgutil.walk_packages(concrete_torch.__path__, "concrete_torch.")
    names = [info.name for info in subpackages if info.ispkg and not info.name.endswith(".conf")]
    return [concrete_torch, *map(import_module, names)]


def list_public_objects():
    objects = {}
    for _, name, value in reference.iterate_public_objects(
        reference.USER_MODULES + list_packages()
    ):
        objects[name] = value
        methods = reference.list_public_methods(value) if inspect.isclass(value) else {}
        for method_name, method in methods.items():
            if method not in objects.values():
                objects[f"{name}.{method_name}"] = method
    return [pytest.param(value, id=name) for name, value in objects.items()]


def list_raised_exceptions(function):
    """The names in the `raise` statements of `function` itself."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    raised = [node.exc for node in ast.walk(tree) if isinstance(node, ast.Raise) and node.exc]
    return {ast.unparse(node.func) for node in raised if isinstance(node, ast.Call)}


def test_every_package_states_its_interface():
    packages = list_packages()
    assert [p.__name__ for p in packages if not (p.__doc__ and hasattr(p, "__all__"))] == []


@pytest.mark.parametrize("value", list_public_objects())
def test_every_parameter_result_and_exception_is_typed_and_documented(value):
    docstring, parameters = reference.parse_docstring(value), reference.list_parameters(value)
    assert docstring.short_description
    documented = {item.arg_name.lstrip("*") for item in docstring.params if item.description}
    names = {parameter.name for parameter in parameters}
    assert names - documented == set()
    assert [p.name for p in parameters if p.annotation in (p.empty, object, Any)] == []
    if inspect.isroutine(value) and callable(value):
        assert documented - names == set()
        result_type = inspect.signature(value).return_annotation
        assert result_type not in (inspect.Signature.empty, object)
        assert result_type is None or docstring.returns
        assert list_raised_exceptions(value) <= {item.type_name for item in docstring.raises}


def test_the_reference_page_is_current():
    is_current = reference.REFERENCE_PATH.read_text("utf-8") == reference.build_reference()
    assert is_current, "Run `python scripts/build_api_reference.py`."
