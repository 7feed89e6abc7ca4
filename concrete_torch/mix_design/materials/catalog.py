"""Each material's carbon factor, price, specific gravity, water fraction and role."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.data.column_names import (
    get_stem,
    infer_addition_role,
    normalize_name,
    parse_role,
    quote_names,
)
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.schema import Column
from concrete_torch.data.sheets import build_sheet
from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import format_cell, normalize_text
from concrete_torch.mix_design.materials.rates import RateUnit, parse_rate_unit, split_rate
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.specification.settings import TableSource
from concrete_torch.mix_design.specification.user_tables import read_user_table

_BUILTIN_PATH = Path(__file__).parent / "materials.csv"
_NUMERIC_COLUMNS = ("carbon", "price", "specific_gravity")
_TEXT_COLUMNS = ("role", "water_fraction")
_RATE_COLUMNS = ("carbon", "price")
# A header such as "Price ($/t)", "price per lb" or "Carbon factor, kg/t": a column and its unit.
_RATE_HEADER_PATTERN = re.compile(
    r"(?:unit |embodied )?(carbon|price)(?: factor)?"
    r"(?:,? ?[(\[](.*?)[)\]]?|(?:,| in)?((?: .*)?(?:/|\bper ).*))?"
)
# A denser material is a solid, whose price per volume would be for its bulk volume.
_MAX_LIQUID_GRAVITY = 1.6
_MIN_SPECIFIC_GRAVITY, _MAX_SPECIFIC_GRAVITY = 0.01, 10
# These roles cover unrelated materials, such as steel and polypropylene fibres, so a row for one
# material does not apply to another of the same role.
_HETEROGENEOUS_ROLES = ("admixture", "other_binder", "fibre", "other_material")
# Normalisations of a name, from the strictest to the loosest.
_NAME_KEYS: tuple[Callable[[str], str], ...] = (
    str,
    normalize_text,
    normalize_name,
    lambda name: normalize_name(re.sub(r"[(\[].*", "", name)).replace(" ", ""),
    get_stem,
)
_NO_MATCH = len(_NAME_KEYS)


class MaterialProperty(StrEnum):
    """A numeric field of `Material`."""

    CARBON = "carbon"
    PRICE = "price"
    SPECIFIC_GRAVITY = "specific_gravity"
    WATER_FRACTION = "water_fraction"

    @property
    def label(self) -> str:
        """The name of the property in messages."""
        return "carbon factor" if self is MaterialProperty.CARBON else self.replace("_", " ")


class Material(NamedTuple):
    """The properties of one material. NaN means unknown.

    Attributes:
        carbon: The carbon factor, in kg CO₂e per kg.
        price: The price per kg.
        specific_gravity: The density relative to water.
        source: The reference for the carbon factor.
        water_fraction: For an admixture, the fraction of its mass that is water.
        role: The role that the user's table states, if any.
        assumes_short_ton: Whether its price or carbon factor was per "ton", read as 2,000 lb.
    """

    carbon: float = math.nan
    price: float = math.nan
    specific_gravity: float = math.nan
    source: str = ""
    water_fraction: float = math.nan
    role: str | None = None
    assumes_short_ton: bool = False


class _Row(NamedTuple):
    """A row of a table. Its carbon factor and price are per litre where their unit says so."""

    material: Material = Material()
    carbon_unit: RateUnit = RateUnit()
    price_unit: RateUnit = RateUnit()


class MaterialCatalog:
    """The user's table of materials, with the built-in table for its missing values.

    Args:
        table: The user's table, or None to use only the built-in one.
        column_names: The model's inputs. A row that names one of them applies to no other,
            unless its name is a role.

    Raises:
        InputError: If `table` has no column "material", a duplicate row or an invalid value.
    """

    def __init__(self, table: TableSource | None = None, column_names: Sequence[str] = ()) -> None:
        self._tables = [*([] if table is None else [_read_table(table)]), _read_builtin_table()]
        self._best_ranks = {
            name: min((_rank_match(name, other) for other in column_names), default=_NO_MATCH)
            for rows in self._tables
            for name in rows
        }

    def get_material(self, column: Column) -> Material:
        """Look up a column's material. A row for its name has priority over one for its role.

        Args:
            column: An input of the model.

        Returns:
            Each property from the first matching row that has it.

        Raises:
            InputError: If several rows match equally well, or a value is per volume of a solid.
        """
        rows = []
        for table in self._tables:
            named_row = self._find_named_row(table, column.name)
            role_row = self._find_role_row(table, column, named_row is None)
            rows += [row for row in (named_row, role_row) if row is not None]

        def find_row(field: MaterialProperty) -> _Row:
            return next((row for row in rows if not math.isnan(getattr(row[0], field))), _Row())

        carbon_row, price_row = find_row(MaterialProperty.CARBON), find_row(MaterialProperty.PRICE)
        gravity = find_row(MaterialProperty.SPECIFIC_GRAVITY).material.specific_gravity

        def convert_to_per_kg(value: float, unit: RateUnit) -> float:
            if unit.is_per_litre and not gravity <= _MAX_LIQUID_GRAVITY:
                raise InputError(
                    f"materials: '{column.name}' has a value per volume. Give it per mass, or if "
                    "the material is a liquid, give its specific_gravity."
                )
            return value / gravity if unit.is_per_litre else value

        return Material(
            convert_to_per_kg(carbon_row.material.carbon, carbon_row.carbon_unit),
            convert_to_per_kg(price_row.material.price, price_row.price_unit),
            gravity,
            carbon_row.material.source,
            find_row(MaterialProperty.WATER_FRACTION).material.water_fraction,
            self.get_stated_role(column.name),
            carbon_row.carbon_unit.assumes_short_ton or price_row.price_unit.assumes_short_ton,
        )

    def get_stated_role(self, column_name: str) -> str | None:
        """Look up the role that the table states for a column.

        Args:
            column_name: The name of an input of the model.

        Returns:
            The `role` cell of the row that names the column, if there is one.

        Raises:
            InputError: If several rows match equally well.
        """
        row = self._find_named_row(self._tables[0], column_name)
        return None if row is None else row.material.role

    def _find_named_row(self, table: dict[str, _Row], column_name: str) -> _Row | None:
        ranks = {name: _rank_match(name, column_name) for name in table}
        for rank in range(_NO_MATCH):
            if names := [name for name in table if ranks[name] == rank <= self._best_ranks[name]]:
                return table[_require_single_name(names, column_name)]
        return None

    def _find_role_row(
        self, table: dict[str, _Row], column: Column, is_only_source: bool
    ) -> _Row | None:
        """Return the row named after the role, or else a synonym's, such as "GGBS" for slag."""
        if column.role is None:
            return None
        roles = [column.role]
        if column.role in ("filler", "pozzolan"):
            # Training assigns one of these two roles to a filler or a pozzolan.
            roles += ["other_binder", "other_material"]
        for role in roles:
            if names := [name for name in table if normalize_name(name) == normalize_name(role)]:
                return table[names[0]]
        synonyms = [
            name
            for name, row in table.items()
            if (row.material.role or parse_role(name)) == parse_role(name) == column.role
            and column.role not in _HETEROGENEOUS_ROLES
            and not any(map(str.isdigit, name))
            and self._best_ranks[name] == _NO_MATCH
        ]
        if not synonyms or (len(synonyms) > 1 and not is_only_source):
            return None
        return table[_require_single_name(synonyms, column.name)]


def _rank_match(row_name: str, column_name: str) -> int:
    """Return the index of the strictest of `_NAME_KEYS` under which the two names are equal."""
    for rank, key in enumerate(_NAME_KEYS):
        if key(row_name) == key(column_name) != "":
            return rank
    return _NO_MATCH


def _require_single_name(row_names: list[str], column_name: str) -> str:
    if len(row_names) > 1:
        raise InputError(
            f"materials: '{column_name}' may be any of the rows {quote_names(row_names)}. Name its "
            f"row exactly '{column_name}'."
        )
    return row_names[0]


@cache
def _read_builtin_table() -> dict[str, _Row]:
    return _read_table(_BUILTIN_PATH)


def _read_table(source: TableSource) -> dict[str, _Row]:
    if isinstance(source, pd.DataFrame):
        return _parse_table(build_sheet(source), "given by the user")
    path = Path(source).expanduser()
    sheet = read_user_table(path, lambda name: _parse_header(name)[0] == "material", _is_record)
    return _parse_table(sheet, path.name)


def _parse_header(header: str) -> tuple[str, str]:
    """Return the standard name of a column, and the unit of a price or carbon factor."""
    if match := _RATE_HEADER_PATTERN.fullmatch(normalize_text(header).replace("_", " ")):
        return match[1], (match[2] or match[3] or "").strip()
    return normalize_name(header.split("(")[0]).replace(" ", "_").removesuffix("s"), ""


def _is_record(cells: dict[str, str]) -> bool:
    """Return whether a row with no numeric cell has a material, and a role or a value."""
    texts = {_parse_header(header)[0]: text for header, text in cells.items()}
    has_value = any(re.search(r"\d", texts.get(key, "")) for key in _NUMERIC_COLUMNS)
    has_role = _find_role(texts.get("role", "")) is not None
    return bool(texts.get("material")) and (has_value or has_role)


def _parse_table(sheet: Sheet, default_source: str) -> dict[str, _Row]:
    headers = {_parse_header(name)[0]: name for name in sheet.names}
    value_columns = [*_NUMERIC_COLUMNS, *_TEXT_COLUMNS]
    if "material" not in headers or headers.keys().isdisjoint(value_columns):
        raise InputError(
            f"materials needs a column 'material', and any of {', '.join(value_columns)}."
        )
    names = _get_texts(sheet, headers["material"])
    (carbon, carbon_units), (prices, price_units) = (
        _parse_rates(sheet, headers, key) for key in _RATE_COLUMNS
    )
    if len(currencies := sorted({unit.currency for unit in price_units} - {""})) > 1:
        raise InputError(f"materials has prices in {quote_names(currencies)}. Use one currency.")
    gravities = np.full(len(names), np.nan)
    if "specific_gravity" in headers:
        gravities = sheet.parse_numbers(headers["specific_gravity"])
    sources, roles, water_fractions = (
        _get_texts(sheet, headers.get(key)) for key in ("source", *_TEXT_COLUMNS)
    )

    rows: dict[str, _Row] = {}
    for index, name in enumerate(names):
        material = Material(
            carbon[index],
            prices[index],
            float(gravities[index]),
            sources[index] or default_source,
            _parse_water_fraction(water_fractions[index], name),
            _parse_stated_role(roles[index], name),
        )
        _validate_material(material, name)
        if normalize_text(name) in map(normalize_text, rows):
            raise InputError(f"materials lists '{name}' twice. Remove one row.")
        rows[name] = _Row(material, carbon_units[index], price_units[index])
    return rows


def _get_texts(sheet: Sheet, header: str | None) -> list[str]:
    if header is None:
        return [""] * len(sheet.cells)
    return ["" if pd.isna(cell) else format_cell(cell) for cell in sheet.cells[header]]


def _parse_rates(
    sheet: Sheet, headers: dict[str, str], key: str
) -> tuple[list[float], list[RateUnit]]:
    """Return each row's carbon factor or price, per kg or per litre, and its original unit."""
    row_count = len(sheet.cells)
    if (header := headers.get(key)) is None:
        return [math.nan] * row_count, [RateUnit()] * row_count
    splits = [split_rate(text) or (text, "") for text in _get_texts(sheet, header)]
    numbers = [
        number if unit or pd.isna(cell) else cell
        for (number, unit), cell in zip(splits, sheet.cells[header], strict=True)
    ]
    column = CellColumn(pd.Series(numbers, sheet.cells.index, dtype=object))
    values = replace(sheet, columns=sheet.columns | {header: column}).parse_numbers(header)

    # A column "unit" is the prices', if there are any.
    is_default = key == "price" or "price" not in headers
    unit_header = headers.get(f"{key}_unit", headers.get("unit") if is_default else None)
    header_unit = _parse_header(header)[1] or sheet.get_header(header).unit_text.strip("()[] ")
    names, row_units = _get_texts(sheet, headers["material"]), _get_texts(sheet, unit_header)
    units = []
    for index, (_, cell_unit) in enumerate(splits):
        texts = [] if np.isnan(values[index]) else [cell_unit, row_units[index], header_unit]
        location = f"materials: the {MaterialProperty(key).label} of '{names[index]}'"
        units.append(parse_rate_unit(texts, key == "price", location))
    return [float(value) * unit.factor for value, unit in zip(values, units, strict=True)], units


def _validate_material(material: Material, name: str) -> None:
    if material.price < 0:
        raise InputError(
            f"materials: the price of '{name}' must be at least 0; got {material.price:g}."
        )
    gravity = material.specific_gravity
    if gravity <= _MIN_SPECIFIC_GRAVITY or gravity > _MAX_SPECIFIC_GRAVITY:
        raise InputError(
            f"materials: the specific_gravity of '{name}' must be relative to water, such as 2.65; "
            f"got {gravity:g}."
        )


def _is_missing(cell: str) -> bool:
    return not cell.strip("-–— ")


def _parse_water_fraction(cell: str, name: str) -> float:
    if _is_missing(cell):
        return math.nan
    setting = f"materials: the water_fraction of '{name}'"
    if not 0 <= (fraction := parse_number(cell, None, setting)) <= 1:
        raise InputError(f"{setting} must be 0 to 1, as 0.6 or 60%; got {cell}.")
    return fraction


def _parse_stated_role(cell: str, name: str) -> str | None:
    if _is_missing(cell):
        return None
    if (role := _find_role(cell)) is None:
        raise InputError(
            f"materials: the role of '{name}' must be one of {', '.join(INGREDIENTS)}; got "
            f"'{cell}'."
        )
    return role


def _find_role(text: str) -> str | None:
    roles = normalize_name(text).replace(" ", "_"), infer_addition_role(text), parse_role(text)
    return next((role for role in roles if role in INGREDIENTS), None)
