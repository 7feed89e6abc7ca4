"""Write docs/api.md from the docstrings of every package's `__all__`."""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType

import docstring_parser

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "api.md"
# The other packages' `__all__` is an interface between layers, and may change in any release.
USER_MODULES = [
    import_module(f"concrete_torch{suffix}")
    for suffix in (
        *("", ".models.ensemble", ".models.forecasting", ".estimators", ".data", ".metrics"),
        *(".mix_design", ".mix_design.trials", ".networks", ".optimizers", ".kernels"),
    )
]
INTRODUCTION = """# API reference

Generated from the docstrings by `python scripts/build_api_reference.py`. The names here, and the
import paths that the other pages show, are public. Anything else may change in any release.
`InputError`, in `concrete_torch.errors`, is a `ValueError` that reports an invalid request.
"""


def iterate_public_objects(
    packages: Iterable[ModuleType],
) -> Iterator[tuple[ModuleType, str, object]]:
    """Each public function and class, under the first package that exports it."""
    visited_ids = set()
    for package in packages:
        for name in getattr(package, "__all__", ()):
            value = getattr(package, name)
            is_documentable = inspect.isclass(value) or inspect.isroutine(value)
            if is_documentable and id(value) not in visited_ids:
                visited_ids.add(id(value))
                yield package, name, value


def list_public_methods(cls: type) -> dict[str, object]:
    """The methods and properties that `cls` defines or inherits from within concrete_torch."""
    kinds = (property, cached_property, classmethod, staticmethod)
    return {
        name: getattr(cls, name)
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("concrete_torch.")
        for name, value in vars(base).items()
        if not name.startswith("_")
        and (isinstance(value, kinds) or inspect.isfunction(value))
        and not re.fullmatch(r"set_\w+_request", name)
    }


def parse_docstring(value: object) -> docstring_parser.Docstring:
    """A dataclass also gets the descriptions of the fields that it inherits."""
    docstring = docstring_parser.parse(inspect.getdoc(value) or "", docstring_parser.Style.GOOGLE)
    for base in filter(is_dataclass, value.__bases__ if inspect.isclass(value) else ()):
        names = {item.arg_name for item in docstring.params}
        docstring.meta += [p for p in parse_docstring(base).params if p.arg_name not in names]
    return docstring


def list_parameters(value: object) -> list[inspect.Parameter]:
    """Empty for a property, an enum or an exception, none of which declares any."""
    if not callable(value) or hasattr(value, "__members__"):
        return []
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return []
    return [p for p in parameters if p.name != "self" and not p.name.startswith("_")]


def format_signature(name: str, value: object) -> str:
    if not callable(value):
        return name
    parameters = [p.replace(annotation=p.empty) for p in list_parameters(value)]
    signature = str(inspect.Signature(parameters, __validate_parameters__=False))
    return name + re.sub(r"=<[^>]*>", "=...", signature)


def format_entry(name: str, value: object) -> list[str]:
    """The signature, the description, and one list item for each documented part."""
    docstring = parse_docstring(value)
    lines = [f"`{format_signature(name, value)}`: {docstring.short_description}", ""]
    if docstring.long_description:
        lines += [docstring.long_description, ""]
    items = [(f"`{item.arg_name}`", item.description) for item in docstring.params]
    items += [("Returns", item.description) for item in docstring.many_returns]
    items += [(f"Raises `{item.type_name}`", item.description) for item in docstring.raises]
    lines += [f"- {label}: {' '.join((text or '').split())}" for label, text in items]
    return [*lines, ""] if items else lines


def build_reference() -> str:
    """The page. An inherited method is described under the first class that has it."""
    lines, current_package, method_owners = [INTRODUCTION], None, {}
    for package, name, value in iterate_public_objects(USER_MODULES):
        if package is not current_package:
            lines += [f"## `{package.__name__}`", "", package.__doc__.partition("\n")[0], ""]
            current_package = package
        lines += [f"### {name}", "", *format_entry(name, value)]
        inherited = []
        methods = list_public_methods(value) if inspect.isclass(value) else {}
        for method_name, method in methods.items():
            owner = method_owners.setdefault((method_name, inspect.getdoc(method)), name)
            if owner == name:
                lines += format_entry(f"{name}.{method_name}", method)
            else:
                inherited.append(f"[`{method_name}`](#{owner.lower()})")
        if inherited:
            lines += [f"Also {', '.join(inherited)}.", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), "utf-8")
