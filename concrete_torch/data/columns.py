"""The metadata of one column, and what its header alone implies."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto, unique
from functools import lru_cache

from concrete_torch.data import column_names
from concrete_torch.data.column_roles import ADMIXTURES, INGREDIENTS
from concrete_torch.data.units import (
    DOSE_KINDS,
    UNKNOWN,
    find_unit,
    find_unparsed_brackets,
    get_unit_kind,
    parse_unit,
)

_RESULT_UNIT_KINDS = ("strength", "force", "charge", "strain", "speed")
_AMOUNT_UNIT_KINDS = (*DOSE_KINDS, "share", "mass", "volume", None)
_LETTER_IN_BRACKETS = re.compile(r"[(\[][A-Za-z][)\]]")
_LONE_LETTER = re.compile(r"(?<![^ _])[dDhH](?![^ _])")


class ColumnKind(StrEnum):
    """How training uses a column."""

    INPUT = auto()
    UNKNOWN = auto()  # no evidence so far
    TARGET = auto()
    RESULT = auto()  # measured after casting, so it would leak the target
    LABEL = auto()  # identifies the record, or states a specification
    DATE = auto()
    UNUSED = auto()


@unique
class Source(StrEnum):
    """The origin of a piece of evidence about a column, in descending order of precedence.

    The value is the display text.
    """

    # The user.
    SETTING = "a setting"
    SCHEMA_FILE = "the schema file"
    MODEL = "the trained model"
    # The choice of target, and age inputs that are not columns of the file.
    TARGET_NAME = "its name or unit"
    TARGET_AGES = "the targets' names"
    DATE_DIFFERENCE = "the difference of two dates"
    # Relations between values, which hold in any language.
    TARGET_COPY = "a copy of the target"
    TOTAL = "the sum of other columns"
    PART_OF_TOTAL = "a part of a total"
    MASS_BALANCE = "the mass balance"
    QUOTIENT = "a quotient of contents"
    DENSITY = "a density or a total"
    # The relevance test.
    UNCONFIRMED = "unconfirmed"
    NO_EFFECT = "not recognised, and no effect found"
    # The cells of the column alone.
    EMPTY = "empty"
    DATE = "a date"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    ROW_COUNTER = "a running number"
    VALUES = "its values"
    DASH = "its dashes"
    # The header.
    AMBIGUOUS_NAME = "an ambiguous name"
    UNIT = "its unit"
    CONTEXT = "a word in its name"
    NAME = "its name"
    RESULT_NAME = "another test result"
    SPECIFIED_STRENGTH = "a specified strength"
    COST_OR_CARBON = "computed from the mix"
    IDENTIFIER = "an identifier"
    UNNAMED = "no name"
    DEFAULT = "default"


class Missing(StrEnum):
    """The treatment of an input's missing cells."""

    ZERO = auto()
    MEDIAN = auto()  # of the training rows; for a category, the mode


@dataclass(frozen=True)
class ColumnMetadata:
    """What is known about one column.

    Attributes:
        name: The column's name in the table.
        kind: How training uses the column.
        source: The evidence for `kind` and `role`.
        role: One of `column_roles.ROLES`, or None for an input without a role.
        unit: A key of `units.UNITS`, `units.UNKNOWN`, or None if the column is unitless.
        missing: The treatment of missing cells, or None if it is not determined.
    """

    name: str
    kind: ColumnKind
    source: Source
    role: str | None = None
    unit: str | None = None
    missing: Missing | None = None


@lru_cache(maxsize=4096)
def parse_header(name: str, unit_text: str = "", unit: str | None = None) -> ColumnMetadata:
    """Return the kind, role and unit that a header implies.

    Args:
        name: The column's name.
        unit_text: The column's cell in a row of units, if the table has one.
        unit: A unit from the cells or from the user, which overrides the header's.

    Returns:
        The metadata. Its kind is `UNKNOWN` if the name is not recognised.
    """
    role = column_names.parse_role(name)
    label = _remove_symbols(name, role)
    unit = unit or parse_unit(unit_text) or find_unit(unit_text) or find_unit(label)
    if role is None and (ratio := column_names.parse_ratio_name(name)) and ratio[0] in INGREDIENTS:
        role, denominator = ratio
        if unit == "%":
            unit = f"% of {denominator}"
        elif unit is None:
            unit = "kg/kg" if denominator == "binder" else "kg/kg of cement"
    is_amount = get_unit_kind(unit) in _AMOUNT_UNIT_KINDS
    if role is not None and is_amount:
        if unit is None and role in INGREDIENTS and _has_unparsed_unit(label, unit_text, role):
            unit = UNKNOWN
        unit = "%" if role == "air" else unit
        return ColumnMetadata(name, ColumnKind.INPUT, Source.NAME, role, unit)
    if column_names.get_candidate_roles(name) and is_amount:
        return ColumnMetadata(name, ColumnKind.INPUT, Source.NAME, "other_material", unit)
    return ColumnMetadata(name, *_classify_name(name, unit), unit=unit)


def is_condition(metadata: ColumnMetadata) -> bool:
    """Return whether the column described by `metadata` is a curing or exposure condition."""
    return (
        metadata.role in ("condition", "air")
        or column_names.is_condition_name(metadata.name)
        or get_unit_kind(metadata.unit) == "temperature"
    )


def _remove_symbols(name: str, role: str | None) -> str:
    """Remove single letters, which are units only where the rest of `name` implies one."""
    if column_names.rank_age_name(name) or column_names.is_condition_name(name):
        return name
    if role is None:
        return _LONE_LETTER.sub("", _LETTER_IN_BRACKETS.sub("", name))
    # "Fly ash (F)" is a class, and "WR_HR" is a high-range water reducer.
    label = _LETTER_IN_BRACKETS.sub(lambda match: match[0] * (match[0][1] in "glL"), name)
    return "" if "(" not in label and get_unit_kind(find_unit(label)) == "time" else label


def _classify_name(name: str, unit: str | None) -> tuple[ColumnKind, Source]:
    """Classify a name that has no role."""
    is_condition_name = column_names.is_condition_name(name)
    if column_names.rank_age_name(name):
        return ColumnKind.INPUT, Source.NAME
    if column_names.is_date_name(name):
        return ColumnKind.DATE, Source.DATE
    if column_names.is_specified_strength(name):
        return ColumnKind.LABEL, Source.SPECIFIED_STRENGTH
    has_result_unit = get_unit_kind(unit) in _RESULT_UNIT_KINDS and not (
        is_condition_name or column_names.describes_material(name)
    )
    if has_result_unit or column_names.is_test_result(name):
        return ColumnKind.RESULT, Source.RESULT_NAME
    if column_names.is_cost_or_carbon(name):
        return ColumnKind.UNUSED, Source.COST_OR_CARBON
    if column_names.is_identifier(name) and not is_condition_name:
        return ColumnKind.LABEL, Source.IDENTIFIER
    return ColumnKind.UNKNOWN, Source.DEFAULT


def _has_unparsed_unit(name: str, unit_text: str, role: str) -> bool:
    """Brackets may hold a remark; any such text is treated as a unit for an admixture only."""
    texts = [*find_unparsed_brackets(name), unit_text.strip("-–()[] ")]
    return any(
        re.search(r"/|\bper\b", text) or (role in ADMIXTURES and not column_names.parse_role(text))
        for text in filter(None, texts)
    )
