"""Reading of the table of products (the setting `products`)."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Mask, combine_masks
from concrete_torch.data.alignment import AlignedInputs, align_to_schema, match_columns
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.column_names import normalize_name, quote_names
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.schema import Schema
from concrete_torch.data.sheets import build_sheet, describe_column, parse_header_unit
from concrete_torch.data.units import get_unit_kind, remove_units
from concrete_torch.errors import InputError
from concrete_torch.io.cells import CellColumn
from concrete_torch.io.sheet import NonDataRow, Sheet
from concrete_torch.io.text import format_cell, normalize_text
from concrete_torch.mix_design.specification.display_units import (
    CUBIC_METRES_PER_CUBIC_YARD,
    UnitSystem,
    detect_unit_system,
)
from concrete_torch.mix_design.specification.settings import TableSource
from concrete_torch.mix_design.specification.user_tables import read_user_table


class _Field(StrEnum):
    STRENGTH = "strength"
    EXPOSURE = "exposure class"
    VOLUME = "yearly volume"
    AGE = "age"
    CURRENT_MIX = "today's mix"
    NAME = "name"


# Each matches a normalised header without its units. The first match applies.
_HEADER_PATTERNS = {
    _Field.STRENGTH: r".*\b(?:strength|specified|grade|f ?c ?k?|festigkeit\w*|resist[ae]n\w+)\b.*",
    _Field.EXPOSURE: r".*\b(?:expos\w+|durability)\b.*|(?:concrete |en |aci )?class(?:es|e)?",
    _Field.VOLUME: r"(?!.*\bpaste\b).*\b(?:volumen?|annual|yearly|year|production|sales|menge)\b.*",
    _Field.AGE: r"(?:test |design )?age",
    _Field.CURRENT_MIX: r"(?:todays?|today s|current|existing)(?: mix| recipe)?(?: row| id| file)?",
    _Field.NAME: r"(?:(?:products?|produkt|mix)(?: name| code| id| no)?|name|code|id|description)",
}
# EN 206's strength classes, such as C30/37, and national ones with one number, such as M30.
_STRENGTH_CLASS_PATTERN = re.compile(
    r"\b(?:L?C ?(\d+) ?/ ?(\d+)|[CMB] ?(\d{2,3}))\b", re.IGNORECASE
)
_CONSISTENCE_CLASS_PATTERN = re.compile(r"[SFC][0-6]", re.IGNORECASE)
_CUBIC_YARD_PATTERN = re.compile(r"(?<![a-z])(?:y(?:ar)?ds?(?:\^?3)?|c\.?y)(?![a-z])")
_CUBIC_METRE_PATTERN = re.compile(r"(?<![a-z])(?:m\^?3|cu\.? ?m|cbm|cubic met(?:er|re)s?)(?![a-z])")
_VOLUME_CELL_PATTERN = re.compile(
    r"(.*?\d) ?((?:m\^?3|yd\^?3|cy|cu\.? ?(?:m|yd)|cubic \w+)(?: ?(?:/|per) ?(?:a|yr?|year))?)"
)
_PERIODS_PER_YEAR = {"month": 12, "week": 52, "quarter": 4}
_EMPTY_TEXTS = ("", "-", "–", "—", "none", "n/a")


class Product(NamedTuple):
    """One row of the table of products.

    Attributes:
        row_number: The row's number in the spreadsheet.
        name: The product's name.
        strength: The specified strength with any unit, or None if the row has none.
        cube_strength: For a class such as C30/37, its second number; `strength` is the first.
        age: The age with any unit, or None if the row has none.
        exposure: The exposure classes.
        volume: The yearly volume in m³, or NaN.
        current_mix_reference: The text that locates today's mix elsewhere, or "".
        current_mix: Today's contents, if the row has them: a table of one row.
        error: Why the row could not be read, or None.
    """

    row_number: int
    name: str
    strength: str | None = None
    cube_strength: str | None = None
    age: str | None = None
    exposure: tuple[str, ...] = ()
    volume: float = math.nan
    current_mix_reference: str = ""
    current_mix: AlignedInputs | None = None
    error: str | None = None


class ProductTable(NamedTuple):
    """The content of a table of products.

    Attributes:
        products: One for each row.
        diagnostics: Messages about the columns and rows that were not used, and assumed units.
    """

    products: list[Product]
    diagnostics: list[str]


def read_products(source: TableSource, schema: Schema, units: str | None = None) -> ProductTable:
    """Read a table with one row for each product.

    Args:
        source: A CSV file, a workbook or a frame.
        schema: The model's schema, to which the contents of today's mixes are aligned.
        units: The setting `units`. It, or else the model's units, applies to a unitless volume.

    Returns:
        The products. An invalid cell sets the `error` of its product, and raises nothing.

    Raises:
        InputError: If the file cannot be read, or its columns cannot be identified.
    """
    if isinstance(source, pd.DataFrame):
        sheet = build_sheet(source.set_axis(pd.RangeIndex(2, len(source) + 2)))
    else:
        sheet = read_user_table(Path(source).expanduser(), _is_specification_header, _is_record)
    metadata = {name: describe_column(sheet, name) for name in sheet.names}
    input_names = {
        name
        for input_name, name in match_columns(schema, metadata).items()
        if schema.inputs[schema.names.index(input_name)].role != "age"
    }
    content_names = [
        name
        for name, column in metadata.items()
        if name in input_names or (column.role in INGREDIENTS and _find_field(name) is None)
    ]
    headers = _assign_headers(sheet, [name for name in sheet.names if name not in content_names])
    used_names = {*content_names, *(name for names in headers.values() for name in names)}
    ignored_names = [name for name in sheet.names if name not in used_names]
    diagnostics = [f"Columns not used: {quote_names(ignored_names)}."] if ignored_names else []
    diagnostics += [
        f"Not read as products: {format_row_ranges(rows)} ({kind})."
        for kind, rows in sheet.non_data_rows.items()
        if kind != NonDataRow.HEADER
    ]

    system = detect_unit_system(schema.target.unit) if units is None else str(units).lower()
    default_volume_unit = "yd³" if system == UnitSystem.US else "m³"
    for name in headers[_Field.VOLUME]:
        texts = [name, sheet.get_header(name).unit_text, *sheet.cells[name]]
        if not any(map(_find_volume_factor, texts)):
            diagnostics.append(f"'{name}' has no unit, so it is read in {default_volume_unit}.")

    align_row = _create_row_aligner(sheet, schema, content_names)
    products = []
    for index, row_number in enumerate(sheet.cells.index):
        names = [_get_text(sheet, name, index) for name in headers[_Field.NAME]]
        product = Product(int(row_number), " ".join(filter(None, names)) or f"Row {row_number}")
        try:
            product = _read_specification(product, sheet, headers, index)
            for name in headers[_Field.VOLUME]:
                product = product._replace(
                    volume=_read_volume(sheet, name, index, default_volume_unit)
                )
            product = product._replace(current_mix=align_row(index))
        except InputError as error:
            product = product._replace(error=str(error))
        products.append(product)
    return ProductTable(products, diagnostics)


def _find_field(header: str) -> _Field | None:
    for text in (normalize_name(remove_units(header)), normalize_name(header)):
        for field, pattern in _HEADER_PATTERNS.items():
            if re.fullmatch(pattern, text):
                return field
    normalized = normalize_text(header)
    is_volume = _find_volume_factor(header) and not re.search(
        r"(?:/|per) ?(?:m|yd|c)\W?[3yu]", normalized
    )
    return _Field.VOLUME if is_volume else None


def _is_specification_header(header: str) -> bool:
    return _find_field(header) in (_Field.STRENGTH, _Field.EXPOSURE)


def _is_record(cells: dict[str, str]) -> bool:
    """Return whether a row with no numeric cell has a name, and a strength or a class."""
    has_specification = any(
        re.match(r"(?i)[a-z]{0,3} ?\d+(?! ?-?d|\d)", text)
        for header, text in cells.items()
        if _is_specification_header(header)
    )
    return has_specification and sum(map(bool, cells.values())) > 1


def _assign_headers(sheet: Sheet, names: list[str]) -> dict[_Field, list[str]]:
    """Return the columns of each field. Only a name and exposure classes may have several."""
    headers = {field: [name for name in names if _find_field(name) is field] for field in _Field}
    strength_names = headers[_Field.STRENGTH]
    # A table may also have measured strengths, or a strength class beside its value.
    for pattern in (r"\b(?:specified|f ?c ?k?)\b", r"^(?!.*\b(?:class|grade)\b)"):
        preferred = [name for name in strength_names if re.search(pattern, normalize_name(name))]
        strength_names = preferred or strength_names
    headers[_Field.STRENGTH] = strength_names
    if not strength_names and not headers[_Field.EXPOSURE]:
        raise InputError(
            "products needs a column 'strength', and may have 'name', 'class', 'volume' and "
            f"today's contents; got {quote_names(sheet.names)}."
        )
    for field in (_Field.STRENGTH, _Field.VOLUME, _Field.AGE, _Field.CURRENT_MIX):
        if len(headers[field]) > 1:
            raise InputError(
                f"products: any of {quote_names(headers[field])} may be the {field}. Remove or "
                "rename the others."
            )
    if not headers[_Field.NAME] and names[0] == sheet.names[0] and _find_field(names[0]) is None:
        headers[_Field.NAME] = names[:1]
    return headers


def _get_text(sheet: Sheet, name: str, index: int) -> str:
    cell = sheet.cells[name].iloc[index]
    text = "" if pd.isna(cell) else format_cell(cell)
    return "" if text.lower() in _EMPTY_TEXTS else text


def _read_quantity(sheet: Sheet, name: str, index: int, unit_kind: str) -> str | None:
    """Return a cell as a setting's text, with the unit of its header if it has none."""
    column = sheet.get_column(name)
    if not column.is_number[index]:
        return _get_text(sheet, name, index) or None
    header_unit = parse_header_unit(sheet.get_header(name))
    unit = column.units[index] or (header_unit if get_unit_kind(header_unit) == unit_kind else "")
    return f"{sheet.parse_numbers(name, strict=False)[index]:.10g} {unit}".strip()


def _read_specification(
    product: Product, sheet: Sheet, headers: dict[_Field, list[str]], index: int
) -> Product:
    strength = age = cube_strength = None
    for name in headers[_Field.STRENGTH]:
        strength = _read_quantity(sheet, name, index, "strength")
        if match := re.search(r"(\d+) ?-?(?:days?|d)\b", normalize_text(name)):
            age = match[1]
    for name in headers[_Field.AGE]:
        age = _read_quantity(sheet, name, index, "time") or age
    class_text = ",".join(_get_text(sheet, name, index) for name in headers[_Field.EXPOSURE])
    # A column "class" may have a strength class too, as in "C30/37 XC4".
    if match := _STRENGTH_CLASS_PATTERN.search(strength or class_text):
        strength, cube_strength = f"{match[1] or match[3]} MPa", match[2] and f"{match[2]} MPa"
    class_text = _STRENGTH_CLASS_PATTERN.sub("", class_text)
    class_names = re.split(r"[\s,;+/&]+", re.sub(r"(?<=[A-Z]) (?=\d)", "", class_text))
    if any(name.upper().startswith("X") for name in class_names):
        for name in filter(_CONSISTENCE_CLASS_PATTERN.fullmatch, class_names):
            raise InputError(
                f"Beside an EN class, '{name}' is a consistence class and not ACI's exposure "
                "class. Remove it, and set the slump with limits.slump.min=."
            )
    references = [_get_text(sheet, name, index) for name in headers[_Field.CURRENT_MIX]]
    return product._replace(
        strength=strength,
        cube_strength=cube_strength,
        age=age,
        exposure=tuple(filter(None, class_names)),
        current_mix_reference="".join(references),
    )


def _find_volume_factor(text: object) -> float | None:
    """Return the m³ in the unit of volume that `text` mentions, if any."""
    if _CUBIC_YARD_PATTERN.search(normalized := normalize_text(text)):
        return CUBIC_METRES_PER_CUBIC_YARD
    return 1.0 if _CUBIC_METRE_PATTERN.search(normalized) else None


def _read_volume(sheet: Sheet, name: str, index: int, default_unit: str) -> float:
    """Return a row's yearly volume in m³, or NaN."""
    if not (text := _get_text(sheet, name, index)):
        return math.nan
    match = _VOLUME_CELL_PATTERN.fullmatch(normalize_text(text))
    number, unit_text = match.groups() if match else (sheet.cells[name].iloc[index], "")
    if isinstance(number, str) and re.fullmatch(r"[1-9]\d{0,2}(?:[,.]\d{3})+", number):
        # A yearly volume is not given to three decimals, so these marks separate thousands.
        number = re.sub(r"[,.]", "", number)
    cells: pd.Series[Any] = pd.Series([number], sheet.cells.index[[index]], dtype=object)
    column = CellColumn(cells)
    volume = replace(sheet, columns={name: column}).parse_numbers(name, strict=False)[0]
    if not volume >= 0:
        raise InputError(f"'{name}' must be a volume of at least 0, in m³ or yd³; got '{text}'.")
    header_text = f"{name} {sheet.get_header(name).unit_text}".lower()
    factors = map(_find_volume_factor, (unit_text, header_text, default_unit))
    periods = (count for period, count in _PERIODS_PER_YEAR.items() if period in header_text)
    return float(volume * next(filter(None, factors)) * next(periods, 1))


def _create_row_aligner(
    sheet: Sheet, schema: Schema, content_names: list[str]
) -> Callable[[int], AlignedInputs | None]:
    """Return a function from a row's index to its contents, or to None if it has none."""
    ignored = [name for name in sheet.names if name not in content_names]
    columns = [sheet.get_column(name) for name in content_names]
    # A row with text among its contents is aligned alone, so that only that row fails.
    is_valid = ~combine_masks((column.is_text for column in columns), len(sheet.cells))

    def align_rows(mask: Mask) -> AlignedInputs:
        selected = {name: column.select_rows(mask) for name, column in sheet.columns.items()}
        rows = replace(sheet, cells=sheet.cells[mask], columns=selected)
        return align_to_schema(rows, schema, ignored=ignored, allow_missing=True)

    aligned = align_rows(is_valid) if columns and is_valid.any() else None

    def align_row(index: int) -> AlignedInputs | None:
        if all(column.is_missing[index] for column in columns):
            return None
        if aligned is None or not is_valid[index]:
            return align_rows(np.arange(len(is_valid)) == index)
        rows = [int(is_valid[:index].sum())]
        findings = [finding._replace(rows=finding.rows[rows]) for finding in aligned.findings]
        return replace(aligned, values=aligned.values[rows], findings=findings)

    return align_row
