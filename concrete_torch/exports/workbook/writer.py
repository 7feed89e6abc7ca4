"""Assembly of the workbook, from the entry cells to the results."""

from pathlib import Path

from concrete_torch.exports.spreadsheet import create_workbook
from concrete_torch.exports.workbook.calculator_sheet import CalculatorSheet, ResultFormulas
from concrete_torch.exports.workbook.cells import (
    CalculationSheets,
    CellRange,
    SheetBuilder,
    format_literal,
)
from concrete_torch.exports.workbook.mass_balance import (
    format_derived_input,
    write_masses,
    write_yield,
)
from concrete_torch.exports.workbook.prediction import (
    format_standardized,
    format_unstandardized,
    write_features,
    write_prediction,
)
from concrete_torch.exports.workbook.uncertainty import (
    write_domain_distance,
    write_half_widths,
    write_probability_below,
)
from concrete_torch.models.serialization.description import Description


def write_workbook(path: Path, description: Description) -> None:
    """Write the calculator as an Excel workbook.

    Args:
        path: The file to write, atomically.
        description: The result of `describe_export`.
    """
    with create_workbook(path) as workbook:
        calculator = CalculatorSheet(workbook, description)
        sheets = CalculationSheets(
            SheetBuilder(workbook, "Steps"), SheetBuilder(workbook, "Constants")
        )
        values = _write_input_values(sheets, calculator, description["inputs"])
        calculator.write_results(_write_calculation(sheets, calculator, values, description))
        # The protection prevents accidental edits, so it has no password.
        for sheet in workbook.worksheets():
            sheet.protect("", {"format_columns": True, "format_rows": True})


def _write_input_values(
    sheets: CalculationSheets, calculator: CalculatorSheet, inputs: list[Description]
) -> CellRange:
    """Write the entries as numbers [1, inputs]. A category not in the training data becomes -1."""
    names = [column["name"] for column in inputs]
    values = sheets.steps.add_range(
        "Inputs, with missing values imputed and categories as indices", 1, len(names), names
    )
    for index, column in enumerate(inputs):
        entry = calculator.entry_cells.get_address(index)
        value = f"{entry}+0"
        if categories := column["categories"]:
            title = f"Categories of {column['name']}"
            codes = sheets.constants.add_range(title, 1, len(categories), categories)
            codes.sheet.write_row(codes.first_row, 0, range(1, len(categories) + 1))
            labels = codes._replace(first_row=codes.first_row - 1)
            normalized = f'SUBSTITUTE(SUBSTITUTE(LOWER(TRIM({entry})),"³","3"),"²","2")'
            value = f"SUMPRODUCT(EXACT({normalized},{labels})*{codes})-1"
            calculator.add_category_list(index, labels, values.get_address(0, index))
        fill_value = format_literal(column["fill"])
        values.write_formula(0, index, f"IF(ISBLANK({entry}),{fill_value},{value})")
    return values


def _write_calculation(
    sheets: CalculationSheets,
    calculator: CalculatorSheet,
    values: CellRange,
    description: Description,
) -> ResultFormulas:
    target, interval = description["target"], description["interval"]
    domain, mass_balance = description["domain"], description["batch"]
    features = write_features(sheets, values, description)
    predicted, age_curve = write_prediction(sheets, values, features, description)

    distance = write_domain_distance(sheets, features, domain)
    half_widths = write_half_widths(sheets, calculator.entry_cells, values, distance, description)
    half_width = half_widths.get_address(0, interval["levels"].index(interval["level"]))
    median = sheets.steps.add_formula(
        "Standardized prediction", format_standardized(predicted, target)
    )
    offset = f"{format_standardized(calculator.specified_cell, target)}-{median}"
    probability_below = write_probability_below(sheets, offset, half_widths, interval)

    mass_cells = write_masses(sheets.steps, values, mass_balance["materials"])
    for derived in mass_balance["derived"]:
        calculator.set_derived_input(derived["input"], format_derived_input(derived, mass_cells))
    return ResultFormulas(
        predicted=predicted,
        lower=format_unstandardized(f"{median}-{half_width}", target),
        upper=format_unstandardized(f"{median}+{half_width}", target),
        probability_below=probability_below,
        is_out_of_domain=f"{distance}>{format_literal(domain['warning_distance'])}",
        batch_yield=write_yield(sheets.steps, values, mass_cells, mass_balance),
        age_curve=age_curve,
    )
