"""Parsing of the numbers in a specification, which may have units."""

import math
from numbers import Real

from concrete_torch.data.sheets import parse_quantity
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.errors import InputError
from concrete_torch.mix_design.specification.settings import Quantity

PERCENTAGE_UNITS = ("%", "% of binder", "% of cement", "% by volume")


def parse_number_and_unit(value: Quantity, setting: str) -> tuple[float, str | None]:
    """Split `value` into a finite number and its unit. Errors name `setting`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number, unit = parse_quantity(float(str(value)) if is_number else str(value), setting)
    if not math.isfinite(number):
        raise InputError(f"{setting} must be a number; got '{value}'.")
    return number, unit


def parse_number(value: Quantity, unit: str | None, setting: str) -> float:
    """Convert a number, or text such as "5000 psi" or "30%", to `unit`. Errors name `setting`."""
    number, value_unit = parse_number_and_unit(value, setting)
    if value_unit in (None, unit) or (value_unit == "%" and unit in PERCENTAGE_UNITS):
        return number
    if value_unit == "%" and unit is None:
        return number / 100
    if get_unit_kind(value_unit) != get_unit_kind(unit):
        expected = "a unitless number" if unit is None else f"in {unit} or a unit of that kind"
        raise InputError(f"{setting}={value} is in {value_unit}, but must be {expected}.")
    return number * get_base_factor(value_unit) / get_base_factor(unit)
