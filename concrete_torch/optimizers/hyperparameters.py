"""Typed, validated hyperparameters. An algorithm declares them as a frozen dataclass."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, field, fields, is_dataclass
from functools import cache
from inspect import get_annotations
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from concrete_torch.errors import InputError, format_suggestion

type HyperparameterValue = bool | int | float | str | None
type OptimizerParams = Mapping[str, HyperparameterValue]

_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a finite number",
    str: "text",
    NoneType: "null",
}


def define_hyperparameter(
    default: HyperparameterValue, minimum: float = -math.inf, maximum: float = math.inf
) -> Any:
    """Declare a numeric field of an algorithm's `Params` dataclass, with its valid range.

    Args:
        default: The value that applies unless the user sets another.
        minimum: The lowest valid value.
        maximum: The highest valid value.

    Returns:
        A dataclass field.
    """
    return field(default=default, metadata={"range": (minimum, maximum)})


def create_params[Params](
    params_class: Callable[..., Params], overrides: OptimizerParams, optimizer_name: str
) -> Params:
    """Instantiate an algorithm's `Params` dataclass.

    Args:
        params_class: The dataclass.
        overrides: The values that replace its defaults.
        optimizer_name: The algorithm's name, for error messages.

    Returns:
        The instance.

    Raises:
        InputError: A key is not a field, a field has no value, or a value has the wrong type or
            is out of range.
    """
    declarations = _get_declarations(params_class)
    if not isinstance(overrides, Mapping):
        raise InputError(f"optimizer_params must map names to values; got {overrides!r}.")
    values = {}
    for name, value in overrides.items():
        if name not in declarations:
            raise InputError(
                f"The optimizer '{optimizer_name}' has no hyperparameter '{name}'."
                f"{format_suggestion(str(name), declarations)} "
                f"Its hyperparameters: {', '.join(declarations) or 'none'}."
            )
        values[name] = _validate_value(value, *declarations[name])
    for name, (declaration, _) in declarations.items():
        if name not in values and declaration.default is declaration.default_factory is MISSING:
            raise InputError(f"The optimizer '{optimizer_name}' needs a value for '{name}'.")
    return params_class(**values)


@cache
def _get_declarations(params_class: Any) -> dict[str, tuple[Field[Any], tuple[Any, ...]]]:
    """Map each settable field's name to the field and the alternatives of its annotation."""
    is_decorated = "__dataclass_fields__" in vars(params_class)
    if not is_decorated and (get_annotations(params_class) or not is_dataclass(params_class)):
        raise InputError(f"Decorate {params_class.__qualname__} with @dataclass(frozen=True).")
    hints = get_type_hints(params_class)
    return {f.name: (f, _split_union(hints[f.name])) for f in fields(params_class) if f.init}


def _split_union(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _validate_value(value: Any, declaration: Field[Any], types: tuple[Any, ...]) -> Any:
    """Check `value` against a field's types and range, and convert a number to the field's type."""
    name = f"optimizer.{declaration.name}"
    value = value.item() if isinstance(value, np.generic) else value
    choices = [choice for t in types if get_origin(t) is Literal for choice in get_args(t)]
    types = tuple(t for t in types if get_origin(t) is not Literal)
    if any(type(value) is type(choice) and value == choice for choice in choices):
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        minimum, maximum = declaration.metadata.get("range", (-math.inf, math.inf))
        if not minimum <= value <= maximum:
            raise InputError(f"{name} must be in [{minimum:g}, {maximum:g}]; got {value}.")
        if int in types and float(value).is_integer():
            return math.trunc(value)
        if float in types:
            return float(value)
    elif type(value) in types and not isinstance(value, float):
        return value
    if not _TYPE_NAMES.keys() >= set(types):  # any other type, such as a tuple, is not checked
        return value
    expected = " or ".join([*map(repr, choices), *(_TYPE_NAMES[t] for t in types)])
    raise InputError(f"{name} must be {expected}; got {value!r}.")
