"""Checks on the columns of new data that match no input of the model.

Each such column passes through, is compared with the inputs, or flags the rows that have a value.
"""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask, combine_masks
from concrete_torch.data import ENTRAPPED_AIR
from concrete_torch.data.column_names import (
    describes_material,
    get_stem,
    normalize_name,
    parse_age,
    rank_age_name,
)
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Source, is_condition
from concrete_torch.data.dates import is_test_date_name, parse_date_candidates
from concrete_torch.data.inference.age import infer_age_unit
from concrete_torch.data.inference.cells import classify_cells
from concrete_torch.data.schema import Schema
from concrete_torch.data.sheets import read_column_values
from concrete_torch.data.units import get_base_factor, get_unit_kind
from concrete_torch.data.validation.derived_columns import (
    find_contradictions,
    get_ages_in_days,
    is_derived_column,
)
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet

# The columns that `predict` and `design` write beside a mix, so that their tables can be reused.
_OUTPUT_COLUMNS = re.compile(
    r"(?:predicted|lower|upper|required|allowance|outside_data|carbon|air_factor|yield)"
    r"(?:_[\d.]+)?|paste|sand_ratio|(?:replacement|admixture)_share|beyond_practice"
    r"|chance_below|early_result|probability|purpose|distance"
    r"|.*_(?:saving|lower|upper)"
    r"|.* (?:\((?:design|input|used)\)|in kg/m³)"
)
# These hold a fraction of the volume.
_DESIGN_AIR_COLUMNS = ("air", "air (design)")
_AIR_TOLERANCE = 0.0005
_AGE_RELATIVE_TOLERANCE = 0.02
# A specimen is not always tested on the day that it is due.
_DATE_RELATIVE_TOLERANCE, _DATE_TOLERANCE_DAYS = 0.1, 1.0
_EMPTY_VALUES = (0, "0", "no", "none")
# Each of these changes the measured strength of the same concrete.
_TEST_CONDITIONS = {
    "cube": r"\bcub(?:es?|os?|ic[ao]|ique|ett[io])\b|\bf ?cu\b|wurfel|kubus|куб|立方体",
    "cylinder": r"[cz][iy]lind|\bcyl\b|цилиндр|圆柱",
    "core": r"\bcores?\b|bohrkern|carotte|testigo|керн|芯样",
    "prism": r"\bprism|призм|棱柱",
    "heat curing": r"\b(?:steam|autoclav|vap(?:o|eu)r|dampf|accelerated|oven\b|heat\b)|пропар|蒸",
}


class FindingKind(Enum):
    """What is wrong with some rows of new data.

    Attributes:
        INVALID: An input is impossible, or is a spreadsheet error.
        NEW_INGREDIENT: The mix has an ingredient that is not an input.
        OTHER_AGE: A column gives another age than the prediction is for.
        CONTRADICTION: A column such as water/cement contradicts the inputs.
        UNMODELED: A column that is not an input may or may not affect the result.
    """

    INVALID = auto()
    NEW_INGREDIENT = auto()
    OTHER_AGE = auto()
    CONTRADICTION = auto()
    UNMODELED = auto()


class Finding(NamedTuple):
    """One problem with some rows of new data.

    Attributes:
        kind: The type of problem.
        description: Display text that completes "The row has ...".
        rows: The mask of the affected rows.
        column: The name of the extra column that has the problem, if there is one.
    """

    kind: FindingKind
    description: str
    rows: Mask
    column: str = ""


def parse_test_conditions(text: str) -> set[str]:
    """Return the specimen shapes and curing regimes that a header or a label states."""
    words = normalize_name(text)
    return {name for name, pattern in _TEST_CONDITIONS.items() if re.search(pattern, words)}


def check_extra_columns(
    values: Floats, schema: Schema, sheet: Sheet, columns: Sequence[ColumnMetadata]
) -> list[Finding]:
    """Check the `columns` of `sheet` that match no input against `values` [rows, inputs]."""
    names = {metadata.name for metadata in columns}
    is_design = {"required", "allowance"} <= names
    constants = {get_stem(column.name): column.constant for column in schema.unused}
    constants[get_stem(schema.target.name)] = None
    findings: list[Finding | None] = []
    date_names = []
    for metadata in columns:
        name, stem, column = metadata.name, get_stem(metadata.name), sheet.get_column(metadata.name)
        is_design_air = is_design and name in _DESIGN_AIR_COLUMNS
        is_unused = stem in constants and constants[stem] is None
        if (is_unused or is_output_column(name, names)) and not is_design_air:
            continue
        if metadata.kind == ColumnKind.DATE or column.is_mostly_dates:
            date_names.append(name)
            continue
        cells, is_unreadable = _read_cells(sheet, metadata)
        if is_design_air and cells.dtype != object:
            finding: Finding | None = _check_design_air(values, schema, name, cells)
        elif (constant := constants.get(stem)) is not None:
            finding = _check_constant(name, cells, constant)
        elif _may_affect_result(sheet, metadata, cells):
            finding = _check_cells(values, schema, metadata, cells, is_design)
        else:
            findings.append(_check_specimens(schema, sheet, name))
            continue
        description = f"an error or an unreadable value in '{name}'"
        findings += [finding, Finding(FindingKind.UNMODELED, description, is_unreadable, name)]
    findings.append(_check_dates(values, schema, sheet, date_names))
    return [finding for finding in findings if finding and finding.rows.any()]


def is_output_column(name: str, names: Collection[str]) -> bool:
    """Return whether `name` is a result in a table, with the columns `names`, of a command."""
    is_named = f"{name}_lower" in names or bool(_OUTPUT_COLUMNS.fullmatch(name))
    return is_named and ("predicted" in names or {"probability", "purpose"} <= set(names))


def _read_cells(sheet: Sheet, metadata: ColumnMetadata) -> tuple[np.ndarray, Mask]:
    """Return numbers with NaN or labels with None, and the rows that are neither."""
    column = sheet.get_column(metadata.name)
    if column.is_categorical:
        return column.get_labels(), column.is_error
    is_unreadable = column.is_error | column.is_text
    if metadata.kind == ColumnKind.INPUT and column.unit_counts:
        try:
            return read_column_values(sheet, metadata.name, metadata.unit), is_unreadable
        except InputError:
            is_unreadable = ~column.is_missing
    return sheet.parse_numbers(metadata.name, strict=False), is_unreadable


def _may_affect_result(sheet: Sheet, metadata: ColumnMetadata, cells: np.ndarray) -> bool:
    if _is_age_name(metadata):
        return True
    if cells.dtype != object and np.isfinite(cells).any():
        # A column that is constant in the new rows may still differ from the training rows.
        classified = classify_cells(sheet, metadata)
        metadata = metadata if classified.source is Source.CONSTANT else classified
    # Text is a comment, unless it is about a material or the curing.
    is_about_mix = metadata.role or describes_material(metadata.name) or is_condition(metadata)
    is_candidate = metadata.kind in (ColumnKind.INPUT, ColumnKind.UNKNOWN)
    return is_candidate and bool(cells.dtype != object or is_about_mix)


def _is_age_name(metadata: ColumnMetadata) -> bool:
    """Accept "Age at break" and "Strength age", but not "Strength at age 7" or "Cement age"."""
    name = metadata.name
    is_qualified_age = (
        "age" in normalize_name(name).split()
        and get_unit_kind(metadata.unit) in (None, "time")
        and parse_age(name) is None
        and not describes_material(name)
    )
    return is_qualified_age or rank_age_name(name) > 1


def _check_constant(name: str, cells: np.ndarray, constant: float | str) -> Finding:
    display_text = constant if isinstance(constant, str) else f"{constant:g}"
    differs = pd.notna(cells) & (cells != (display_text if cells.dtype == object else constant))
    description = f"a '{name}' other than the {display_text} of every test"
    return Finding(FindingKind.UNMODELED, description, differs, name)


def _check_specimens(schema: Schema, sheet: Sheet, name: str) -> Finding:
    """If the target's name states a specimen, flag the labels that state only others."""
    expected, column = parse_test_conditions(schema.target.name), sheet.get_column(name)
    rows = column.match_text(lambda text: expected and parse_test_conditions(text) - expected)
    description = f"a '{name}' other than the {' and '.join(sorted(expected))} of every test"
    return Finding(FindingKind.UNMODELED, description, rows, name)


def _check_cells(
    values: Floats, schema: Schema, metadata: ColumnMetadata, cells: np.ndarray, is_design: bool
) -> Finding | None:
    name, kind = metadata.name, FindingKind.UNMODELED
    description = f"'{name}', which the model does not take"
    rows = pd.notna(cells) & ~pd.Series(cells).isin(_EMPTY_VALUES).to_numpy()
    if cells.dtype == object:
        return Finding(kind, description, rows, name)
    if rank_age_name(name) or _is_age_name(metadata):
        return _check_age(values, schema, metadata, cells)
    if is_derived_column(metadata, schema):
        contradictions = find_contradictions(values, schema, metadata, cells, any_binder=is_design)
        if contradictions is None:
            return None if is_design else Finding(kind, description, rows, name)
        kind, rows = FindingKind.CONTRADICTION, contradictions
        description = f"a '{name}' that contradicts its contents"
    elif metadata.role in INGREDIENTS:
        kind, description = FindingKind.NEW_INGREDIENT, f"'{name}', which the model never saw"
    return Finding(kind, description, rows, name)


def _check_age(
    values: Floats, schema: Schema, metadata: ColumnMetadata, cells: Floats
) -> Finding | None:
    if (expected := get_ages_in_days(values, schema)) is None:
        return None
    if schema.age_index is None:
        days = expected.max(initial=0)
        description = f"an age other than {days:g} days, the only one that the model knows"
        unit = infer_age_unit(metadata, pd.Series(cells))
    else:
        age = schema.inputs[schema.age_index]
        description = f"a '{metadata.name}' that contradicts its '{age.name}'"
        unit = str(metadata.unit if get_unit_kind(metadata.unit) == "time" else age.unit)
    rows = np.abs(cells * get_base_factor(unit) - expected) > _AGE_RELATIVE_TOLERANCE * expected
    # Beside an age, a name such as "time" or "days" may refer to the mixing or the curing.
    is_age = rank_age_name(metadata.name) >= (1 if schema.age_index is None else 2)
    kind = FindingKind.OTHER_AGE if is_age else FindingKind.UNMODELED
    return Finding(kind, description, rows, metadata.name)


def _check_design_air(values: Floats, schema: Schema, name: str, cells: Floats) -> Finding:
    if indices := schema.get_indices(["air"]):
        description = f"an '{name}' that contradicts its '{schema.names[indices[0]]}'"
        excess = np.abs(cells - values[:, indices[0]] / 100)
    else:
        description = (
            f"an '{name}' above {ENTRAPPED_AIR:.0%}, whose loss of strength is not included"
        )
        excess = cells - ENTRAPPED_AIR
    return Finding(FindingKind.UNMODELED, description, excess > _AIR_TOLERANCE, name)


def _check_dates(values: Floats, schema: Schema, sheet: Sheet, names: list[str]) -> Finding | None:
    """In some date order, a test date must follow another date by the age."""
    test_names = list(filter(is_test_date_name, names))
    ages = get_ages_in_days(values, schema)
    if ages is None or len(test_names) in (0, len(names)):
        return None
    days = {name: parse_date_candidates(sheet.get_column(name).cells) for name in names}
    pairs = product(test_names, set(names) - set(test_names))
    errors = [np.abs(days[end] - days[start] - ages[:, None]) for end, start in pairs]
    tolerance = np.maximum(_DATE_TOLERANCE_DAYS, _DATE_RELATIVE_TOLERANCE * ages)[:, None]
    has_dates = combine_masks((np.isfinite(error).any(1) for error in errors), len(ages))
    is_consistent = combine_masks(((error <= tolerance).any(1) for error in errors), len(ages))
    description = f"a '{test_names[0]}' that contradicts its age"
    return Finding(FindingKind.UNMODELED, description, has_dates & ~is_consistent)
