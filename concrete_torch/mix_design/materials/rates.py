"""Parsing of prices and carbon factors with units, such as $/ton, €/t, $/gal and kg CO₂e/t."""

import re
from typing import NamedTuple

from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError
from concrete_torch.io.text import normalize_text
from concrete_torch.mix_design.specification.display_units import CUBIC_METRES_PER_CUBIC_YARD

_POUND, _TONNE, _SHORT_TON = get_base_factor("lb"), 1000.0, 2000 * get_base_factor("lb")
# Kilograms and litres, by spelling.
_MASSES = {
    r"kgs?|kilo(?:gram(?:me)?)?s?": 1.0,
    r"g|gram(?:me)?s?": 0.001,
    r"lbs?|pounds?": _POUND,
    r"t|mt|tonnes?|metric ton(?:ne)?s?|1[, ]?000 ?kg": _TONNE,
    r"(?:us )?short tons?|us tons?|2,?000 ?lbs?": _SHORT_TON,
    r"long tons?": 2240 * _POUND,
    r"cwt|100 ?lbs?": 100 * _POUND,
    r"100 ?kg": 100.0,
}
_VOLUMES = {
    r"l|lit(?:re|er)s?": 1.0,
    r"(?:us )?gal(?:lon)?s?": get_base_factor("gal"),
    r"fl\.? ?oz": get_base_factor("fl oz"),
    r"m\^?3": 1000.0,
    r"yd\^?3|cy": 1000 * CUBIC_METRES_PER_CUBIC_YARD,
}
_TON_PATTERN = re.compile(r"tons?")
_CARBON_DIOXIDE_PATTERN = re.compile(r"(?:of )?co2[ -]?(?:eq?\.?|equivalents?)?")
_CURRENCY_PATTERN = re.compile(r"|[a-z]{0,2}[$€£¥₹₽₩₺]|(?!cts)[a-z]{3}|kr|zł|元|dollars?|euros?")
_CURRENCY_ALIASES = {"$": "usd|us\\$|dollars?", "€": "eur|euros?", "£": "gbp", "₹": "inr"}
_CELL_PATTERN = re.compile(r"([^\d/.,+−-]{0,4}?) ?([+−-]?[.,]?\d(?:[\d.,]|[ ']\d|e[+-]?\d)*) ?(.*)")
_EXAMPLES = {True: "$/kg, €/t, $/lb, $/short ton or $/gal", False: "kg/kg, kg/t or lb/short ton"}


class RateUnit(NamedTuple):
    """The unit of a price or a carbon factor.

    Attributes:
        factor: Converts a value to money or kg CO₂e, per kg or per litre.
        is_per_litre: Whether the value is per volume of the material.
        currency: The currency of a price, or "" if it is not stated.
        assumes_short_ton: Whether an unqualified "ton" was read as 2,000 lb.
    """

    factor: float = 1.0
    is_per_litre: bool = False
    currency: str = ""
    assumes_short_ton: bool = False


def split_rate(text: str) -> tuple[str, str] | None:
    """Split a cell such as "$120/ton" into "120" and "$/ton". Returns None if it has no number."""
    match = _CELL_PATTERN.fullmatch(normalize_text(text))
    return (match[2], f"{match[1]}{match[3]}".strip()) if match else None


def parse_rate_unit(texts: list[str], is_price: bool, location: str) -> RateUnit:
    """Parse a unit whose numerator and denominator may be in different places.

    Args:
        texts: The units in a cell, in its row's column of units and in its header. The first
            numerator and the first denominator apply. The defaults are money or kg, per kg.
        is_price: Whether the value is a price, and not a carbon factor.
        location: Names the value in errors.

    Raises:
        InputError: If a unit is unknown, or "ton" may mean a tonne.
    """
    parts = [re.split(r" ?/ ?|(?:^| )per ", normalize_text(text), maxsplit=1) for text in texts]
    if is_price:
        # A column of units may state only what a price is per.
        parts = [
            ["", *part] if len(part) == 1 and _is_quantity(part[0]) else part for part in parts
        ]
    numerator = next(filter(None, (part[0] for part in parts)), "")
    denominator = next((part[1] for part in parts if len(part) > 1), "")
    error = InputError(
        f"{location} has the unknown unit '{next(filter(None, texts), '')}'. Give it per kg, or in "
        f"a unit such as {_EXAMPLES[is_price]}."
    )

    if is_price:
        if _is_quantity(numerator) or not _CURRENCY_PATTERN.fullmatch(numerator):
            raise error
        aliases = (key for key, name in _CURRENCY_ALIASES.items() if re.fullmatch(name, numerator))
        amount, currency = 1.0, next(aliases, numerator)
        is_us = currency == "$"
    else:
        mass = _look_up(_MASSES, _CARBON_DIOXIDE_PATTERN.sub("", numerator).strip() or "kg")
        if mass is None or (mass != 1 and not denominator):
            raise error
        amount, currency, is_us = mass, "", mass == _POUND

    if _TON_PATTERN.fullmatch(denominator):
        if not is_us:
            raise InputError(
                f"{location} is per ton, which may be 1,000 kg or 2,000 lb. Write 't' or "
                "'short ton' in place of 'ton'."
            )
        return RateUnit(amount / _SHORT_TON, False, currency, assumes_short_ton=True)
    if kilograms := _look_up(_MASSES, denominator or "kg"):
        return RateUnit(amount / kilograms, False, currency)
    if litres := _look_up(_VOLUMES, denominator):
        return RateUnit(amount / litres, True, currency)
    raise error


def _is_quantity(text: str) -> bool:
    return bool(_look_up(_MASSES | _VOLUMES, text) or _TON_PATTERN.fullmatch(text))


def _look_up(sizes: dict[str, float], text: str) -> float | None:
    return next((size for pattern, size in sizes.items() if re.fullmatch(pattern, text)), None)
