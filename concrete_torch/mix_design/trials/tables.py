"""Reading of the tables that a round of trials takes: ranges, candidates and pending mixes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from concrete_torch.arrays import Floats, combine_masks
from concrete_torch.data.alignment import AlignedInputs, align_to_schema, match_columns
from concrete_torch.data.column_names import normalize_name
from concrete_torch.data.column_roles import INGREDIENTS, TOTALS
from concrete_torch.data.columns import ColumnKind, parse_header
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.options import TableOptions
from concrete_torch.data.schema import Column, Schema, Target
from concrete_torch.data.sheets import build_sheet, describe_column, read_sheet
from concrete_torch.data.validation.extra_columns import FindingKind, is_output_column
from concrete_torch.errors import InputError
from concrete_torch.io.sheet import Sheet
from concrete_torch.io.text import format_cell
from concrete_torch.mix_design.materials.contents import DEFAULT_CONTENT_UNIT
from concrete_torch.mix_design.materials.proportions import PROPORTION_LABELS
from concrete_torch.mix_design.specification.settings import Bounds, TableSource
from concrete_torch.models.ensemble.model import StrengthModel

_MIN_HEADERS = ("min", "minimum", "low", "lower", "least", "from")
_MAX_HEADERS = ("max", "maximum", "high", "upper", "most", "to")
_LIMIT_NAMES = (*PROPORTION_LABELS, "water_cement")


class MaterialRanges(NamedTuple):
    """The content of `ranges=`.

    Attributes:
        bounds: A column for each input. The first row has its minimum, and the second its maximum.
        limits: The rows for sums and ratios, as entries of `limits`.
    """

    bounds: pd.DataFrame
    limits: dict[str, Bounds]


def read_ranges(source: TableSource) -> MaterialRanges:
    """Read a table with a row for each material, and the columns `min`, `max` and maybe `unit`."""

    def find_column(sheet: Sheet, titles: tuple[str, ...]) -> str | None:
        return next((n for n in sheet.names if normalize_name(n.split("(")[0]) in titles), None)

    sheet = (
        build_sheet(
            source if "material" in source else source.reset_index(drop=_is_numbered(source))
        )
        if isinstance(source, pd.DataFrame)
        else read_sheet(Path(source).expanduser(), lambda s: bool(find_column(s, _MIN_HEADERS)))
    )
    min_name, max_name = find_column(sheet, _MIN_HEADERS), find_column(sheet, _MAX_HEADERS)
    if min_name is None or max_name is None or sheet.names[0] in (min_name, max_name):
        raise InputError(
            "ranges needs the columns material, min and max, with a row such as 'cement,200,450'."
        )
    names = sheet.cells[find_column(sheet, ("material",)) or sheet.names[0]].map(format_cell)
    units = [describe_column(sheet, min_name).unit or ""] * len(names)
    if unit_name := find_column(sheet, ("unit", "units")):
        units = list(sheet.cells[unit_name].map(format_cell))
    bounds: dict[str, tuple[float, float]] = {}
    limits: dict[str, Bounds] = {}
    rows = zip(names, units, *map(sheet.parse_numbers, (min_name, max_name)), strict=True)
    for name, unit, minimum, maximum in rows:
        if not 0 <= minimum <= maximum < np.inf or not name:
            raise InputError(
                f"ranges: '{name}' needs a name, and 0 <= min <= max; got {minimum:g} and "
                f"{maximum:g}."
            )
        if names.tolist().count(name) > 1:
            raise InputError(f"ranges lists '{name}' twice. Remove one row.")
        role = parse_header(name).role
        if name in _LIMIT_NAMES or name.endswith("_share"):
            limits[name] = (f"{minimum} {unit}", f"{maximum} {unit}")
        elif role in TOTALS:
            limits[role.removeprefix("total_")] = (f"{minimum} {unit}", f"{maximum} {unit}")
        else:
            has_unit = parse_header(name).unit is not None
            bounds[f"{name} ({unit})" if unit and not has_unit else name] = minimum, maximum
    return MaterialRanges(pd.DataFrame(bounds, dtype=float), limits)


def _is_numbered(frame: pd.DataFrame) -> bool:
    return pd.api.types.is_numeric_dtype(frame.index)


def read_mixes(
    source: TableSource, schema: Schema | None, options: TableOptions | None = None
) -> Sheet:
    """Read a table with a row for each mix. Of a workbook, it is the sheet that `schema` fits."""

    def has_contents(sheet: Sheet) -> bool:
        headers = {h.name: parse_header(h.name, h.unit_text) for h in sheet.headers}
        if schema is None:
            return any(header.role == "water" for header in headers.values())
        return 2 * len(match_columns(schema, headers)) > len(schema.inputs)

    if isinstance(source, pd.DataFrame):
        return build_sheet(source)
    return read_sheet(Path(source).expanduser(), has_contents, options)


def parse_cells(sheet: Sheet) -> pd.DataFrame:
    """Return the cells of `sheet`, with numbers in each column that holds nothing else."""
    cells = sheet.cells.copy()
    for name, column in sheet.columns.items():
        if (column.is_number | column.is_missing).all() and not column.unit_counts:
            cells[name] = sheet.parse_numbers(name, strict=False)
    return cells


def infer_schema(sheet: Sheet, target: Target) -> Schema:
    """Infer the inputs of a table of mixes that have no results. The age is not one."""
    columns = {}
    for name in sheet.names:
        metadata = describe_column(sheet, name)
        is_input = metadata.kind is ColumnKind.INPUT and metadata.role != "age"
        is_output = is_output_column(name, sheet.names) or (
            name == "air" and "yield" in sheet.names
        )
        is_input &= not is_output
        if is_input and sheet.get_column(name).is_mostly_numeric:
            columns[name] = sheet.parse_numbers(name)
    if not columns:
        raise InputError("The table names no material. Use names such as cement, slag and water.")
    schema = infer_frame_schema(pd.DataFrame(columns), target)[0]
    inputs = tuple(column for column in schema.inputs if column.role != "age")
    return replace(schema, inputs=inputs, within_mix=())


def align_mixes(
    sheet: Sheet, schema: Schema, units: Mapping[str, str | None] | None = None
) -> AlignedInputs:
    """Align the mixes of `sheet`, whatever its ages. Inputs that it lacks are NaN."""
    ignored = [name for name in sheet.names if parse_header(name).role == "age"]
    fixed_values = {} if schema.age_index is None else {schema.age_index: 1.0}
    return align_to_schema(
        sheet, schema, units=units, ignored=ignored, fixed_values=fixed_values, allow_missing=True
    )


def extract_valid_mixes(aligned: AlignedInputs, schema: Schema) -> Floats:
    """Return the rows that have every required input, and no impossible value."""
    invalid = [item.rows for item in aligned.findings if item.kind is FindingKind.INVALID]
    is_incomplete = np.isnan(aligned.values[:, list(schema.required_indices)]).any(1)
    return aligned.values[~combine_masks([is_incomplete, *invalid], len(aligned.values))]


def add_unmodeled_ingredients(model: StrengthModel, sheet: Sheet | None) -> StrengthModel:
    """Append inputs, which predictions ignore, for the ingredients that the model does not take.

    Training omits an ingredient whose content is the same in every test, and `sheet` may bring a
    new one. Both count in the yield and the carbon.
    """
    schema = model.schema
    constants = {
        column.name: column.constant
        for column in schema.unused
        if isinstance(column.constant, float) and parse_header(column.name).role in INGREDIENTS
    }
    default_unit = next((c.unit for c in schema.inputs if c.role == "cement"), DEFAULT_CONTENT_UNIT)
    if sheet is not None:
        findings = align_mixes(sheet, schema).findings
        constants |= {f.column: 0.0 for f in findings if f.kind is FindingKind.NEW_INGREDIENT}
    if not constants:
        return model
    headers = [parse_header(name) for name in constants]
    columns = [Column(header.name, header.role, header.unit or default_unit) for header in headers]
    values = tuple(constants.values())

    def append_constants(tensor: Tensor) -> Tensor:
        return torch.cat((tensor, tensor.new_tensor(values).expand(*tensor.shape[:-1], -1)), -1)

    domain, encoder = model.domain, model.encoder
    unused = tuple(column for column in schema.unused if column.name not in constants)
    return replace(
        model,
        schema=replace(schema, inputs=(*schema.inputs, *columns), unused=unused),
        encoder=replace(
            encoder,
            fill_values=(*encoder.fill_values, *values),
            factors=(*encoder.factors, *[1.0] * len(values)),
        ),
        domain=replace(
            domain,
            training_inputs=append_constants(domain.training_inputs),
            input_min=append_constants(domain.input_min),
            input_max=append_constants(domain.input_max),
            replicate_inputs=append_constants(domain.replicate_inputs),
        ),
    )
