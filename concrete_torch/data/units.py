"""Parsing units in headers and cells, and converting between units of one kind.

A content or a dose is parsed as an amount over a divisor, so every such pair is supported. A units
library would lack the trade's units (% of binder, oz/cwt), and would slow the start of `predict`.
"""

# ruff: noqa: RUF001

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from concrete_torch.errors import InputError
from concrete_torch.io.text import normalize_text

# The unit of a column whose values or header rule out the default unit. It is never converted.
UNKNOWN = "unknown"


class Unit(NamedTuple):
    """A unit of measurement.

    Attributes:
        kind: The physical quantity. Only units of one kind are convertible.
        base_factor: Its size in the kind's base unit: MPa, days, kg/m³, l/m³, kg/kg, l/kg, m³/m³,
            kg, l, mm and so on.
        spelling: A pattern that matches it in normalized text.
        abbreviation: A pattern of spellings that are also words, and so match only in brackets.
        zero: Its reading at the base unit's zero.
    """

    kind: str
    base_factor: float
    spelling: str = ""
    abbreviation: str = ""
    zero: float = 0.0


_POUND, _FLUID_OUNCE, _CUBIC_YARD = 0.45359237, 0.0295735296, 0.764554858
_STRENGTHS = {
    "MPa": Unit("strength", 1.0, r"mpa|megapascals?|n ?[/_ ] ?mm\^?2|n\.? ?mm\^?-2|mn/m\^?2|мпа"),
    "GPa": Unit("strength", 1000.0, r"gpa|kn/mm\^?2|гпа"),
    "psi": Unit("strength", 0.006894757, r"psi|lbf?/in\^?2"),
    "ksi": Unit("strength", 6.894757, r"ksi"),
    "kPa": Unit("strength", 0.001, r"kpa|kn/m\^?2"),
    "kgf/cm²": Unit("strength", 0.0980665, r"k[gp]f? ?[/_ ] ?cm\^?2|ksc|кгс?/см2"),
    "daN/cm²": Unit("strength", 0.1, r"dan/cm\^?2", "bar"),
    "N/cm²": Unit("strength", 0.01, r"n/cm\^?2"),
}
_TIMES = {
    "days": Unit(
        "time",
        1.0,
        r"days?|d|дней|дни|дня|сут(?:ок|ки)?|天|日|jours?|d[ií]as?|tag(?:en?)?|giorni|g[uü]n|dagen",
        "j|gg",
    ),
    "hours": Unit("time", 1 / 24, r"hours?|hrs?|h|heures?|horas?|stunden?|час\w*|小时", "ч|ore"),
    "minutes": Unit("time", 1 / 1440, r"minutes?|minutos?|minuten|мин|分钟", "mins?"),
    "weeks": Unit("time", 7.0, r"weeks?|wks?|semaines?|semanas?|wochen?|недел\w+|周", "w"),
    # Laboratories call a test at 90 days one at three months.
    "months": Unit(
        "time",
        30.0,
        r"months?|mths?|mois|ay|mes(?:es|i)?|m[eê]s|monate?n?|мес(?:яц\w*)?|个?月",
        "mos?",
    ),
    "years": Unit("time", 365.0, r"years?|yrs?|années?|a[ñn]os?|jahre?n?|лет|года?|年", "y|ans?"),
}
# Admixtures are dosed in fluid ounces.
_AMOUNTS = {
    "kg": Unit("mass", 1.0, r"kgs?|kilo(?:gram(?:me)?)?s?|кг|千克|公斤"),
    "lb": Unit("mass", _POUND, r"lbs?|pounds?"),
    "g": Unit("mass", 0.001, r"gram(?:me)?s?", "g|gr|gm|г"),
    "t": Unit("mass", 1000.0, r"tonnes?", "t"),
    "ml": Unit("volume", 0.001, r"ml|мл", "cc"),
    "l": Unit("volume", 1.0, r"lit(?:re|er|ro)s?|ltrs?|升", "l|lts?|lit|л"),
    "fl oz": Unit("volume", _FLUID_OUNCE, r"(?:fl\.? ?|fluid )?(?:ozs?|ounces?)"),
    "gal": Unit("volume", 3.785411784, r"gal(?:lon)?s?"),
}
# In m³ of concrete, or in kg of binder.
_DIVISORS = {
    "m³": Unit("volume", 1.0, r"m\^?3|cum|cbm|cu\.? ?m|cubic met(?:er|re)s?|м3|立方米"),
    "yd³": Unit(
        "volume", _CUBIC_YARD, r"y(?:ar)?d\^?3|c\.?y|cu\.? ?yd|cubic y(?:ar)?ds?|y(?:ar)?d"
    ),
    "ft³": Unit("volume", _CUBIC_YARD / 27, r"ft\^?3|cft?|cu\.? ?ft|cubic f(?:oo|ee)?t"),
    "cm³": Unit("volume", 1e-6, r"cm\^?3|cc"),
    "l": Unit("volume", 0.001, r"dm\^?3|l"),
    "100 kg": Unit("mass", 100.0, r"100 ?(?:kg|кг)"),
    "50 kg": Unit("mass", 50.0, r"50 ?(?:kg|кг)"),
    "kg": Unit("mass", 1.0, r"kg|кг"),
    "cwt": Unit("mass", 100 * _POUND, r"cwt|100 ?(?:wt|lbs?)"),
}
_QUOTIENT_KINDS = {
    ("mass", "volume"): "content",
    ("volume", "volume"): "volume_content",
    ("mass", "mass"): "binder_share",
    ("volume", "mass"): "binder_dose",
}
_OTHERS = {
    "kg/m³": Unit("content", 1.0, r"kg[.·* ]?m\^?[-−]3"),
    "lb/yd³": Unit("content", 0.5932764, r"pcy"),
    "lb/ft³": Unit("content", 27 * _POUND / _CUBIC_YARD, r"pcf"),
    "%": Unit("share", 1.0, r"%|p(?:e|o|ou)r ?cent(?:age|aje|agem)?|prozent|pct|bwo[bc]"),
    "microstrain": Unit("strain", 1.0, r"micro ?-?strains?|[μu](?:ε|e|strains?|m/m)"),
    "m²/kg": Unit("specific_surface", 1.0, r"m\^?2[/_ ]kg"),
    "m²/g": Unit("specific_surface", 1000.0, r"m\^?2[/_ ]g"),
    "cm²/g": Unit("specific_surface", 0.1, r"cm\^?2[/_ ]g"),
    "mm/m": Unit("strain", 1000.0, r"mm/m"),
    "coulombs": Unit("charge", 1.0, r"coulombs?"),
    "km/s": Unit("speed", 1000.0, r"km/s(?:ec)?"),
    "m/s": Unit("speed", 1.0, r"m/s(?:ec)?"),
    "kN": Unit("force", 1000.0, r"kn|кн"),
    "lbf": Unit("force", 4.448222, r"lbf"),
    "kip": Unit("force", 4448.222, r"kips?"),
    "N": Unit("force", 1.0, r"newtons?", "n"),
    "°C": Unit("temperature", 1.0, r"° ?c|deg\.? ?c|celsius", r"[\Wo]?c"),
    "°F": Unit("temperature", 5 / 9, r"° ?f|deg\.? ?f|fahrenheit", r"[\Wo]?f", zero=32.0),
    # In "RCA 20 mm" it belongs to the sieve, not to the values.
    "mm": Unit("length", 1.0, r"(?<!\d)(?<!\d )(?:mm|мм)"),
    "cm": Unit("length", 10.0, "", "cm|см"),
    "in": Unit("length", 25.4, r"inch(?:es)?", r"in\.?"),
}


def _format_quotient(amount: str, divisor: str) -> str:
    return "oz/cwt" if (amount, divisor) == ("fl oz", "cwt") else f"{amount}/{divisor}"


UNITS = {
    **{
        _format_quotient(amount, divisor): Unit(
            _QUOTIENT_KINDS[a.kind, b.kind], a.base_factor / b.base_factor
        )
        for (amount, a), (divisor, b) in product(_AMOUNTS.items(), _DIVISORS.items())
    },
    **_STRENGTHS,
    **_OTHERS,
    **_TIMES,
    **_AMOUNTS,
    "% of binder": Unit("binder_share", 0.01),
    "% by volume": Unit("volume_share", 0.01),
}
UNITS |= {
    f"{name.removesuffix(' of binder')} of cement": unit._replace(
        kind=unit.kind.replace("binder", "cement")
    )
    for name, unit in UNITS.items()
    if unit.kind.startswith("binder")
}
# The kinds of unit that measure the amount of a material in a mix.
DOSE_KINDS = frozenset(
    [*_QUOTIENT_KINDS.values(), "cement_share", "cement_dose", "volume_share"],
)
TIME_SPELLINGS = "|".join(unit.spelling for unit in _TIMES.values())

_OF_CEMENT = r"cement\b|cemento?\b|opc|цемента"
_OF_BINDER = r"binders?|cementitious(?: materials?)?|powder|t?cm|scm"
_BY = r"(?: ?(?:of|by|the|total|to|wt|weight|mass|w/w|[.,]))* ?"
_BASES = {
    "volume": re.compile(rf"{_BY}\(?(?:vol(?:ume)?\b|v/v)"),
    "binder": re.compile(rf"{_BY}(?:{_OF_BINDER}|bwob|b)\b"),
    "cement": re.compile(rf"{_BY}(?:{_OF_CEMENT}|bwoc|c\b)"),
}
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]*?)\s*[)\]]|, ?([^\W\d_]{1,4})$")


def _delimit_pattern(spelling: str) -> str:
    return rf"(?<![^\W\d_])(?:{spelling})(?![^\W_])"


def _join_spellings(unit: Unit) -> str:
    return "|".join(filter(None, (unit.spelling, unit.abbreviation)))


_QUOTIENT = re.compile(
    _delimit_pattern(
        f"({'|'.join(map(_join_spellings, _AMOUNTS.values()))})"
        r"\.?[ _]?(?:/|per|pro|por|par|in(?: a| one)?)?[ _]?(?:1 ?)?"
        f"({'|'.join(map(_join_spellings, _DIVISORS.values()))})(?: mixture)?"
    )
)
# In order of precedence: a strength's unit overrides the age beside it.
_SIMPLE = _STRENGTHS | _OTHERS | _TIMES | _AMOUNTS
_PATTERNS = {
    name: re.compile(
        rf"%|{_delimit_pattern(unit.spelling)}" if name == "%" else _delimit_pattern(unit.spelling)
    )
    for name, unit in _SIMPLE.items()
    if unit.spelling
}


# Contexts in which a match, replaced by NUL, is not the column's unit: "28 days", "day 7" and
# "60% OPC" are quantities. By default, "$/kg" is not a mass.
_FALSE_UNITS = {"time": r"\d[-_ ]?\0|\0[-_ ]?\d", "share": r"(?<![\w.])[\d.]+ ?\0"}


def _match_unit(text: str, units: dict[str, Unit]) -> str | None:
    return next(
        (name for name, unit in units.items() if re.fullmatch(_join_spellings(unit), text)), None
    )


def _search_unit(text: str) -> tuple[str, int, int] | None:
    """Return the unit in the normalized `text`, with its start and end offsets."""
    for match in _QUOTIENT.finditer(text):
        # Run together, "ll" and "gl" are parts of words.
        if len(match[0]) > 2:
            amount, divisor = _match_unit(match[1], _AMOUNTS), _match_unit(match[2], _DIVISORS)
            return _add_basis(_format_quotient(str(amount), str(divisor)), text, *match.span())
    for name, pattern in _PATTERNS.items():
        for match in pattern.finditer(text):
            context = f"{text[: match.start()]}\0{text[match.end() :]}"
            if not re.search(_FALSE_UNITS.get(UNITS[name].kind, "/\0"), context):
                return _add_basis(name, text, *match.span())
    for match in _BRACKETED.finditer(text):
        if unit := _match_unit(match[1] or match[2] or " ", _SIMPLE):
            return unit, *match.span()
    return None


def _add_basis(name: str, text: str, start: int, end: int) -> tuple[str, int, int]:
    """Qualify a percentage or a dose with its basis: binder, cement or volume."""
    if name != "%" and not UNITS[name].kind.startswith("binder"):
        return name, start, end
    after = start if text.startswith("bwo", start) else end
    for base, pattern in _BASES.items():
        if match := pattern.match(text, after):
            percentage = "% by volume" if base == "volume" else f"% of {base}"
            dose = f"{name} of cement" if base == "cement" else name
            return percentage if name == "%" else dose, start, match.end()
    if name == "%" and (before := re.search(r"\bvol(?:ume)?(?: fraction)?\W*$", text[:start])):
        return "% by volume", before.start(), end
    return name, start, end


@lru_cache(maxsize=4096)
def find_unit(text: str) -> str | None:
    """Return the key of `UNITS` that the header `text` mentions, if any."""
    result = _search_unit(normalize_text(text))
    return result[0] if result else None


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> str | None:
    """Return the key of `UNITS` that `text` spells, if it holds nothing else."""
    normalized = normalize_text(text).strip("()[] ").removesuffix(".")
    result = _search_unit(normalized)
    if result and result[1:] == (0, len(normalized)):
        return result[0]
    return _match_unit(normalized, _SIMPLE) if normalized else None


def require_unit(text: object, option: str) -> str:
    """Parse `text` as a unit, or raise an `InputError` that names the setting `option`."""
    if (unit := str(text) if text in UNITS else parse_unit(str(text))) is None:
        raise InputError(
            f"{option}: '{text}' is not a known unit. Examples are MPa, psi, days, months, kg/m3, "
            "lb/yd3, oz/cwt, ml/kg, l/m3 and '% of binder'."
        )
    return unit


@lru_cache(maxsize=4096)
def remove_units(text: str) -> str:
    """Return `text`, normalized and without its units."""
    normalized = normalize_text(text)
    while result := _search_unit(normalized):
        normalized = f"{normalized[: result[1]]} {normalized[result[2] :]}"
    return re.sub(_delimit_pattern(TIME_SPELLINGS), " ", normalized)


def find_unparsed_brackets(text: str) -> list[str]:
    """Return the bracketed parts of the header `text` that are not recognised units."""
    return [inside for inside, _ in _BRACKETED.findall(remove_units(text)) if inside]


def get_unit_kind(unit: str | None) -> str | None:
    """Return the physical quantity that `unit` measures, or None if it is not in `UNITS`."""
    return UNITS[unit].kind if unit in UNITS else None


def get_base_factor(unit: str | None) -> float:
    """Return the size of `unit` in its kind's base unit, or 1 if it is not in `UNITS`."""
    return UNITS[unit].base_factor if unit in UNITS else 1.0


def divide_by_volume(unit: str | None, volume: str) -> str | None:
    """Divide an amount such as kg by `volume`, m³ or yd³. Any other `unit` is unchanged."""
    return _format_quotient(unit, volume) if unit in _AMOUNTS else unit


def get_conversion(source: str, target: str, column: str) -> tuple[float, float]:
    """Return the factor and offset that convert the unit `source` to the unit `target`.

    Raises:
        InputError: If the units are of different kinds. The message names `column`.
    """
    if source == target:
        return 1.0, 0.0
    if get_unit_kind(source) is None or get_unit_kind(source) != get_unit_kind(target):
        raise InputError(
            f"'{column}' is in {source}, which cannot be converted to {target}. Give it in "
            f"{target}."
        )
    factor = get_base_factor(source) / get_base_factor(target)
    return factor, UNITS[target].zero - factor * UNITS[source].zero
