"""The formulas from a mix's inputs to its point prediction.

A range has a row for each knot age at which the networks are evaluated, and a column for each
input or feature. The argument `values` is always the range [1, inputs] of parsed input values.
"""

import math
from typing import NamedTuple

from concrete_torch.exports.workbook.cells import (
    CalculationSheets,
    CellRange,
    SheetBuilder,
    format_literal,
)
from concrete_torch.exports.workbook.expression import format_cell_formula
from concrete_torch.exports.workbook.networks import write_networks
from concrete_torch.models.serialization.description import Description


class PredictionCells(NamedTuple):
    """The address of the prediction, and the range [knots, 1] of its age curve, if there is one."""

    predicted: str
    age_curve: CellRange | None


def format_standardized(value: str, target: Description) -> str:
    """Return the formula that converts `value` from the target's unit to the standardized scale."""
    transformed = f"SQRT({value})" if target["root"] else value
    return f"({transformed}-{format_literal(target['centre'])})/{format_literal(target['spread'])}"


def format_unstandardized(standardized: str, target: Description) -> str:
    """Return the inverse of `format_standardized`, capped at the target's physical maximum."""
    value = (
        f"({standardized})*{format_literal(target['spread'])}+{format_literal(target['centre'])}"
    )
    value = f"MAX({value},0)^2" if target["root"] else value
    return value if target["most"] is None else f"MIN({value},{format_literal(target['most'])})"


def write_features(
    sheets: CalculationSheets, values: CellRange, description: Description
) -> CellRange:
    """Write the networks' inputs [knots, features]: softly clipped z-scores of the features."""
    steps, constants = sheets
    features, curve = description["features"], description["age_curve"]
    ages = curve["knots"] if curve else [0.0]
    shape = len(ages), len(features)
    raw_features = steps.add_range(
        "Features at each knot age", *shape, [feature["name"] for feature in features]
    )
    input_cells = [
        values.get_address(0, index)
        + ("" if column["factor"] == 1 else f"*{format_literal(column['factor'])}")
        for index, column in enumerate(description["inputs"])
    ]
    for row, age in enumerate(ages):
        if curve:
            input_cells[curve["input"]] = format_literal(age)
        for index, feature in enumerate(features):
            raw_features.write_formula(row, index, _format_feature(feature, input_cells))
    means = constants.add_matrix("Feature means", [feature["centre"] for feature in features])
    scales = constants.add_matrix("Feature scales", [feature["spread"] for feature in features])
    z_scores = steps.add_array_formula("Z-scores", *shape, f"({raw_features}-{means})/{scales}")
    clipped = f"{z_scores}/SQRT(1+({z_scores}/{description['soft_limit']})^2)"
    return steps.add_array_formula("Softly clipped z-scores: the networks' inputs", *shape, clipped)


def write_prediction(
    sheets: CalculationSheets, values: CellRange, features: CellRange, description: Description
) -> PredictionCells:
    """Write the prediction of the symbolic formula if there is one, and else of the networks."""
    steps, curve = sheets.steps, description["age_curve"]
    if description["formula"] is not None:
        formula, age_curve = _write_symbolic_model(steps, values, description)
    else:
        outputs, weights = write_networks(sheets, "Prediction", features, description["networks"])
        ensemble = steps.add_array_formula(
            "Ensemble output", features.row_count, 1, f"MMULT({outputs},{weights})"
        )
        knot_predictions = [
            format_unstandardized(ensemble.get_address(row), description["target"])
            for row in range(ensemble.row_count)
        ]
        if curve is None:
            formula, age_curve = knot_predictions[0], None
        else:
            formula, age_curve = _write_age_curve(steps, values, knot_predictions, curve)
    return PredictionCells(steps.add_formula("Prediction", formula), age_curve)


def _format_feature(feature: Description, input_cells: list[str]) -> str:
    numerator = "+".join(input_cells[index] for index in feature["top"])
    denominator = "+".join(input_cells[index] for index in feature["bottom"])
    formula, log_shift = f"({numerator})", feature["log_shift"]
    if feature["level"] is not None:
        return f"IF({formula}={feature['level']},1,0)"
    if denominator:
        formula += f"/MAX({denominator},{format_literal(feature['floor'])})"
    return formula if log_shift is None else f"LN(MAX({formula},0)+{format_literal(log_shift)})"


def _write_symbolic_model(
    steps: SheetBuilder, values: CellRange, description: Description
) -> tuple[str, CellRange | None]:
    """Return the formula at the entered age, and the range of its values at the knot ages."""
    expression, curve = description["formula"], description["age_curve"]
    input_cells = [values.get_address(0, index) for index in range(values.column_count)]
    formula = format_cell_formula(expression, input_cells)
    if curve is None:
        return formula, None
    age_curve = steps.add_range("Formula at each knot age", len(curve["knots"]), 1)
    for row, age in enumerate(curve["knots"]):
        input_cells[curve["input"]] = format_literal(age)
        age_curve.write_formula(row, 0, format_cell_formula(expression, input_cells))
    return formula, age_curve


def _write_age_curve(
    steps: SheetBuilder, values: CellRange, knot_predictions: list[str], curve: Description
) -> tuple[str, CellRange]:
    """Make `knot_predictions` non-decreasing, and interpolate them in log age.

    Returns:
        The formula at the entered age, and the range of the values at the knot ages.
    """
    monotone = steps.add_range("Non-decreasing strength at each knot age", len(knot_predictions), 1)
    for row, formula in enumerate(knot_predictions):
        if row > curve["anchor"]:
            formula = f"MAX({formula},{monotone.get_address(row - 1)})"
        elif row < curve["anchor"]:
            formula = f"MIN({formula},{monotone.get_address(row + 1)})"
        monotone.write_formula(row, 0, formula)

    age, units_per_day = values.get_address(0, curve["input"]), curve["day"]
    log_age = steps.add_formula("Log age", f"LN(1+MAX({age},0)/{format_literal(units_per_day)})")
    log_knots = [math.log1p(knot / units_per_day) for knot in curve["knots"]]
    # MEDIAN(0, 1, x) clips x to [0, 1].
    increments = "".join(
        f"+MEDIAN(0,1,({log_age}-{format_literal(log_knots[k - 1])})"
        f"/{format_literal(log_knots[k] - log_knots[k - 1])})"
        f"*({monotone.get_address(k)}-{monotone.get_address(k - 1)})"
        for k in range(1, len(log_knots))
    )
    formula = steps.add_formula(
        "Strength interpolated in log age", monotone.get_address() + increments
    )
    if log_knots[0]:
        # Before the first knot, the prediction decreases linearly to zero at age zero.
        formula += f"*MIN({log_age}/{format_literal(log_knots[0])},1)"
    return formula, monotone
