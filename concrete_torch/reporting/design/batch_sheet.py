"""The trial batch workbook: a sheet of weights for each proposal, and a sheet for the results.

The weights are formulas of the batch volume and the aggregates' moisture. Each formula is stored
with its initial result, so that programs that do not calculate can read the file.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.utility import xl_range, xl_rowcol_to_cell
from xlsxwriter.worksheet import Worksheet

from concrete_torch.arrays import Floats
from concrete_torch.data.column_roles import AGGREGATES
from concrete_torch.data.schema import Column
from concrete_torch.data.units import get_base_factor
from concrete_torch.exports.spreadsheet import create_workbook
from concrete_torch.mix_design.materials.catalog import Material
from concrete_torch.mix_design.materials.contents import is_mass_content
from concrete_torch.mix_design.problem import AdmissibleRegion
from concrete_torch.mix_design.results.descriptions import (
    describe_calculation,
    describe_conditions,
    describe_exposure,
    describe_predictions,
)
from concrete_torch.mix_design.results.summary import DesignSummary
from concrete_torch.mix_design.results.unit_conversion import convert_mix_table

_RESULTS_SHEET_NAME = "Results"
_BATCH_VOLUME_CELL = "$B$3"
_CHARACTERS_PER_LINE = 165
# Zero-based rows.
_MIX_HEADER_ROW, _FIRST_MATERIAL_ROW = 4, 5
_RESULTS_HEADER_ROW = 3
_MOISTURE_INSTRUCTIONS = (
    "Type each aggregate's total moisture and its absorption, in per cent of its oven-dry mass. "
    "The design's masses are taken as saturated and surface-dry, so an aggregate's batch weight is "
    "its mass × (100 + moisture) / (100 + absorption), and the water is reduced by the difference. "
    "If you know only the free moisture, type that and leave the absorption empty."
)
_RESULTS_INSTRUCTIONS = (
    "Fill in the shaded cells. If you batched otherwise, such as with more water, correct that "
    "content. Then train on this file and your table together: data.path=[TABLE,THIS FILE]."
)


class _SheetUnits(NamedTuple):
    """The units of a proposal's sheet. Contents and weights also appear in the other system."""

    mass: str
    content: str
    volume: str
    other_mass: str
    other_content: str
    volumes_per_unit: int  # the m³ in 1 m³ of concrete, or the ft³ in 1 yd³
    water_density: float  # in `mass` per `volume`
    default_batch_volume: float


_SI_UNITS = _SheetUnits("kg", "kg/m³", "m³", "lb", "lb/yd³", 1, 1000, 0.05)
_US_UNITS = _SheetUnits("lb", "lb/yd³", "ft³", "kg", "kg/m³", 27, 62.428, 2)


class _Column(IntEnum):
    """The zero-based columns of a proposal's sheet."""

    MATERIAL = 0
    MASS = 1
    OTHER_MASS = 2
    SPECIFIC_GRAVITY = 3
    VOLUME = 4
    CARBON_FACTOR = 5
    CARBON = 6
    MOISTURE = 7
    ABSORPTION = 8
    BATCH = 9
    OTHER_BATCH = 10

    def get_address(self, row: int) -> str:
        """Return the relative address, such as "B6", of this column's cell in a zero-based row."""
        return xl_rowcol_to_cell(row, self.value)


_HEADERS_AND_NUMBER_FORMATS = {
    _Column.MATERIAL: ("Material", "General"),
    _Column.MASS: ("{content}", "0.00"),
    _Column.OTHER_MASS: ("{other_content}", "0.0"),
    _Column.SPECIFIC_GRAVITY: ("Specific gravity", "0.00"),
    _Column.VOLUME: ("Volume ({volume})", "0.0000"),
    _Column.CARBON_FACTOR: ("{mass} CO₂e per {mass}", "0.000"),
    _Column.CARBON: ("{mass} CO₂e/{concrete}", "0.0"),
    _Column.MOISTURE: ("Moisture (%)", "0.0"),
    _Column.ABSORPTION: ("Absorption (%)", "0.0"),
    _Column.BATCH: ("Batch ({mass})", "0.000"),
    _Column.OTHER_BATCH: ("Batch ({other_mass})", "0.00"),
}
_BATCH_COLUMNS = (_Column.BATCH, _Column.OTHER_BATCH)
_SUMMED_COLUMNS = (
    _Column.MASS,
    _Column.OTHER_MASS,
    _Column.VOLUME,
    _Column.CARBON,
    *_BATCH_COLUMNS,
)


class _Formats:
    """The workbook's cell formats. `values` and `totals` have one for each `_Column`."""

    def __init__(self, workbook: Workbook) -> None:
        self.values: dict[_Column, Format] = {}
        self.totals: dict[_Column, Format] = {}
        for column, (_, number_format) in _HEADERS_AND_NUMBER_FORMATS.items():
            base = {"num_format": number_format}
            self.values[column] = workbook.add_format(base | {"bold": column in _BATCH_COLUMNS})
            self.totals[column] = workbook.add_format(base | {"bold": True, "top": 1})
        header = {"bold": True, "bottom": 1, "text_wrap": True}
        self.title = workbook.add_format({"bold": True, "font_size": 14})
        self.header = workbook.add_format(header | {"align": "right"})
        self.left_header = workbook.add_format(header)
        self.right_aligned = workbook.add_format({"align": "right"})
        self.paragraph = workbook.add_format({"text_wrap": True, "valign": "top"})
        self.entry = workbook.add_format({"bg_color": "#FFF6D6", "border": 1})


class BatchSheets(NamedTuple):
    """The content of a trial batch workbook.

    Attributes:
        region: The materials, the air and the other properties.
        mixes: [mixes, inputs], in the model's units.
        masses: [mixes, inputs], in kg/m³.
        labels: For each mix, a phrase to add to its title, or an empty string.
        paragraphs: For each mix, the text below its weights.
        test_ages: The ages in days that get a column of results. With none, the target gets one.
    """

    region: AdmissibleRegion
    mixes: Floats
    masses: Floats
    labels: Sequence[str]
    paragraphs: Sequence[Sequence[str]]
    test_ages: Sequence[float]


def write_batch_sheets(path: Path, summary: DesignSummary) -> None:
    """Write a sheet of batch weights for each proposal, and a sheet that `train` can read back.

    Args:
        path: The `.xlsx` file to write, atomically.
        summary: The values to render.
    """
    design, problem = summary.design, summary.design.problem
    paragraphs = [
        [*describe_predictions(problem, mix), *describe_calculation(problem, mix, "this mix")]
        for mix in design.mixes
    ]
    labels = design.steps or [""] * len(design.mixes)
    write_batch_workbook(
        path,
        BatchSheets(problem, design.mixes, summary.masses, labels, paragraphs, summary.trial_ages),
    )


def write_batch_workbook(path: Path, content: BatchSheets) -> None:
    """Write a sheet of batch weights for each mix, and a sheet that `train` can read back.

    Args:
        path: The `.xlsx` file to write, atomically.
        content: The values to render.
    """
    with create_workbook(path) as workbook:
        formats = _Formats(workbook)
        for mix_index in range(len(content.mixes)):
            sheet = workbook.add_worksheet(f"Mix {mix_index + 1}")
            _write_mix_sheet(sheet, formats, content, mix_index)
        _write_results_sheet(workbook.add_worksheet(_RESULTS_SHEET_NAME), formats, content)
        for sheet in workbook.worksheets():
            sheet.set_landscape()
            sheet.fit_to_pages(1, 1)


def _write_mix_sheet(
    sheet: Worksheet, formats: _Formats, content: BatchSheets, mix_index: int
) -> None:
    sheet.set_column(0, 0, 28)
    sheet.set_column(1, len(_Column) + 1, 12)
    step = f" ({content.labels[mix_index]})" if content.labels[mix_index] else ""
    sheet.write_string(0, 0, f"Trial batch: mix {mix_index + 1}{step}", formats.title)
    units = _US_UNITS if content.region.units.is_us else _SI_UNITS
    sheet.write_string(2, 0, f"Batch volume ({units.volume})")
    sheet.write_number(_BATCH_VOLUME_CELL, units.default_batch_volume, formats.entry)
    sheet.set_row(_MIX_HEADER_ROW, 30)
    for column, (template, _) in _HEADERS_AND_NUMBER_FORMATS.items():
        header = template.format(**units._asdict(), concrete=content.region.units.volume_unit)
        header_format = formats.left_header if column is _Column.MATERIAL else formats.header
        sheet.write_string(_MIX_HEADER_ROW, column.value, header, header_format)
    total_row = _write_material_table(sheet, formats, content, mix_index, units)
    paragraphs = [
        _MOISTURE_INSTRUCTIONS,
        f"Enter the slump and the strengths on the sheet '{_RESULTS_SHEET_NAME}'.",
        *content.paragraphs[mix_index],
        *describe_conditions(content.region),
        *describe_exposure(content.region),
    ]
    for row, paragraph in enumerate(paragraphs, total_row + 2):
        sheet.merge_range(row, 0, row, len(_Column) - 1, paragraph, formats.paragraph)
        sheet.set_row(row, 15 * (1 + len(paragraph) // _CHARACTERS_PER_LINE))


def _write_material_table(
    sheet: Worksheet, formats: _Formats, content: BatchSheets, mix_index: int, units: _SheetUnits
) -> int:
    """Write a row for each material, one for the air, and the totals. Returns the totals' row."""
    space = content.region.space
    mix = space.units.convert_mixes(space.schema, content.mixes[mix_index])
    masses = content.masses[mix_index] / get_base_factor(units.content)
    inputs = list(map(space.units.convert_column, space.schema.inputs))
    present_indices = [index for index in space.used_indices if mix[index] > 0]
    input_index_by_row = dict(enumerate(present_indices, _FIRST_MATERIAL_ROW))
    aggregate_rows = [row for row, k in input_index_by_row.items() if inputs[k].role in AGGREGATES]
    water_index = max(space.schema.get_indices(["water"]), key=lambda index: masses[index])
    totals: dict[_Column, float] = defaultdict(float)
    for row, index in input_index_by_row.items():
        sheet.write_string(row, 0, inputs[index].name)
        if row in aggregate_rows:
            _write_moisture_entries(sheet, formats, row)
        batch_formula = _format_batch_formula(row, aggregate_rows, index == water_index, units)
        cells = _build_material_cells(
            row, masses[index], space.converter.materials[index], batch_formula, units
        )
        for column, (formula, value) in cells.items():
            totals[column] += value
            if formula is None:
                sheet.write_number(row, column.value, value, formats.values[column])
            else:
                sheet.write_formula(row, column.value, formula, formats.values[column], value)
        if not is_mass_content(inputs[index]):
            # Repeat the dose in its displayed unit.
            dose = [mix[index], inputs[index].unit]
            sheet.write_row(_MIX_HEADER_ROW, len(_Column), ["Dose", "Dose unit"], formats.header)
            sheet.write_row(row, len(_Column), dose, formats.right_aligned)

    air_row = _FIRST_MATERIAL_ROW + len(present_indices)
    sheet.write_string(air_row, 0, "Air")
    air_cell = _Column.VOLUME.get_address(air_row)
    air_volume = space.air.fraction * units.volumes_per_unit
    sheet.write_number(air_cell, air_volume, formats.values[_Column.VOLUME])
    totals[_Column.VOLUME] += air_volume
    total_row = air_row + 1
    for column, total_format in formats.totals.items():
        if column in _SUMMED_COLUMNS:
            formula = f"=SUM({xl_range(_FIRST_MATERIAL_ROW, column.value, air_row, column.value)})"
            sheet.write_formula(total_row, column.value, formula, total_format, totals[column])
        else:
            label = "Total" if column is _Column.MATERIAL else ""
            sheet.write_string(total_row, column.value, label, total_format)
    return total_row


def _format_batch_formula(
    row: int, aggregate_rows: list[int], is_water: bool, units: _SheetUnits
) -> str:
    """Return the formula of a batch weight, corrected for the aggregates' free moisture."""

    def format_uncorrected_weight(material_row: int) -> str:
        divisor = f"/{units.volumes_per_unit}" if units.volumes_per_unit != 1 else ""
        return f"{_Column.MASS.get_address(material_row)}*{_BATCH_VOLUME_CELL}{divisor}"

    formula = f"={format_uncorrected_weight(row)}"
    if row in aggregate_rows:
        moisture, absorption = (
            _Column.MOISTURE.get_address(row),
            _Column.ABSORPTION.get_address(row),
        )
        formula += f"*(100+{moisture})/(100+{absorption})"
    elif is_water:
        formula += "".join(
            f"-({_Column.BATCH.get_address(other_row)}-{format_uncorrected_weight(other_row)})"
            for other_row in aggregate_rows
        )
    return formula


def _build_material_cells(
    row: int, mass: float, material: Material, batch_formula: str, units: _SheetUnits
) -> dict[_Column, tuple[str | None, float]]:
    """Return each cell's formula, or None for a constant, and its initial value."""
    mass_cell, gravity_cell, factor_cell, batch_cell = (
        column.get_address(row)
        for column in (
            _Column.MASS,
            _Column.SPECIFIC_GRAVITY,
            _Column.CARBON_FACTOR,
            _Column.BATCH,
        )
    )
    content_divisor = get_base_factor(units.other_content) / get_base_factor(units.content)
    mass_divisor = get_base_factor(units.other_mass) / get_base_factor(units.mass)
    batch_mass = mass * units.default_batch_volume / units.volumes_per_unit
    gravity, density = material.specific_gravity, units.water_density
    return {
        _Column.MASS: (None, mass),
        _Column.OTHER_MASS: (f"={mass_cell}/{content_divisor}", mass / content_divisor),
        _Column.SPECIFIC_GRAVITY: (None, gravity),
        _Column.VOLUME: (f"={mass_cell}/{gravity_cell}/{density}", mass / gravity / density),
        _Column.CARBON_FACTOR: (None, material.carbon),
        _Column.CARBON: (f"={mass_cell}*{factor_cell}", mass * material.carbon),
        _Column.BATCH: (batch_formula, batch_mass),
        _Column.OTHER_BATCH: (
            f"={batch_cell}/{mass_divisor}",
            batch_mass / mass_divisor,
        ),
    }


def _write_moisture_entries(sheet: Worksheet, formats: _Formats, row: int) -> None:
    for column in (_Column.MOISTURE, _Column.ABSORPTION):
        cell = column.get_address(row)
        sheet.write_blank(cell, None, formats.entry)
        # A spreadsheet stores an entry of 4% as 0.04, so values between 0 and 0.15 are rejected.
        validation = {
            "validate": "custom",
            "value": f"=AND(ISNUMBER({cell}),OR({cell}=0,{cell}>=0.15),{cell}<=40)",
            "error_message": "Type the per cent without its sign: 4 for 4%.",
        }
        sheet.data_validation(cell, validation)


def _write_results_sheet(sheet: Worksheet, formats: _Formats, content: BatchSheets) -> None:
    """Write constants only, under the training table's column names, for `train` to read back."""
    schema, air = content.region.space.schema, content.region.space.air
    age_columns = [schema.names[index] for index in schema.get_indices(["age"])]
    inputs = schema.to_frame(content.mixes).drop(columns=age_columns)
    inputs = convert_mix_table(content.region, inputs)
    if air.unmodeled_fraction:
        inputs["Air (%)"] = 100 * air.fraction
    result_headers = [*_list_property_headers(content), *_list_strength_headers(content)]
    headers = ["Mix", "Date", *inputs.columns, *result_headers]
    for column, header in enumerate(headers):
        longest_word = max(map(len, header.split()), default=0)
        sheet.set_column(column, column, max(11, 3 + longest_word))
    sheet.write_string(0, 0, "Results of the trial batches", formats.title)
    sheet.write_string(1, 0, _RESULTS_INSTRUCTIONS)
    sheet.set_row(_RESULTS_HEADER_ROW, 45)
    sheet.write_row(_RESULTS_HEADER_ROW, 0, headers, formats.header)
    entry_columns = [1, *range(len(headers) - len(result_headers), len(headers))]
    for mix_number, values in enumerate(inputs.to_numpy(object).tolist(), 1):
        row = _RESULTS_HEADER_ROW + mix_number
        sheet.write_string(row, 0, f"Mix {mix_number}", formats.right_aligned)
        sheet.write_row(row, 2, values)
        for column in entry_columns:
            sheet.write_blank(row, column, None, formats.entry)


def _list_property_headers(content: BatchSheets) -> list[str]:
    """Return a header for each modelled property, and for the slump even if it has no model."""
    region, headers = content.region, []
    if all(other.model.schema.target.kind != "slump" for other in region.properties):
        is_us = region.units.strength_unit in ("psi", "ksi")
        headers.append("Slump (in)" if is_us else "Slump (mm)")
    for property_model in region.properties:
        schema, unit = property_model.model.schema, region.units.get_unit(property_model.unit)
        target, age_index = schema.target, schema.age_index
        if age_index is None:
            column = region.units.convert_column(Column(target.name, unit=property_model.unit))
            headers.append(column.label if unit else target.name)
        else:
            days = property_model.offset[age_index] * get_base_factor(schema.inputs[age_index].unit)
            header = f"{target.title}, {days:.4g} days"
            headers.append(f"{header} ({unit})" if unit else header)
    return headers


def _list_strength_headers(content: BatchSheets) -> list[str]:
    target, units = content.region.space.schema.target, content.region.units
    if not content.test_ages:
        return [units.convert_column(Column(target.name, unit=target.unit)).label]
    return [f"Strength, {days:.4g} days ({units.strength_unit})" for days in content.test_ages]
