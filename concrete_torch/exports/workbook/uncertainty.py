"""The formulas for the domain distance, the prediction interval and the probability of failure."""

import numpy as np

from concrete_torch.exports.workbook.cells import CalculationSheets, CellRange, format_literal
from concrete_torch.exports.workbook.networks import write_networks
from concrete_torch.models.serialization.description import Description


def write_domain_distance(
    sheets: CalculationSheets, features: CellRange, domain: Description
) -> str:
    """Write the estimated distance to the nearest training composition, and return its address."""
    whitening = sheets.constants.add_matrix("Whitening matrix", np.transpose(domain["whitening"]))
    # The whitening ignores the age, so the first knot's row is sufficient.
    whitened = sheets.steps.add_array_formula(
        "Whitened features",
        1,
        whitening.column_count,
        f"MMULT({features._replace(row_count=1)},{whitening})",
    )
    outputs, weights = write_networks(sheets, "Log distance", whitened, domain["networks"])
    estimates = ",".join(
        f"{outputs.get_address(0, k)}*{weights.get_address(k)}" for k in range(weights.row_count)
    )
    lower_bound, upper_bound = map(format_literal, domain["log_bounds"])
    log_distance = f"MEDIAN({lower_bound},MAX({estimates}),{upper_bound})"
    return sheets.steps.add_formula(
        "Estimated distance to the nearest training composition",
        f"{format_literal(domain['scale'])}*EXP({log_distance})",
    )


def write_half_widths(
    sheets: CalculationSheets,
    entry_cells: CellRange,
    values: CellRange,
    domain_distance: str,
    description: Description,
) -> CellRange:
    """Write the interval's half-widths [1, levels] on the standardized scale.

    half_width = width * (1 + growth * distance), where the distance adds `domain_distance`, the
    largest excess of `values` over a training range, and a penalty for each empty entry cell.
    """
    steps, constants = sheets
    interval, inputs = description["interval"], description["inputs"]
    minimums = constants.add_matrix("Training minimums", [column["low"] for column in inputs])
    maximums = constants.add_matrix("Training maximums", [column["high"] for column in inputs])
    range_widths = constants.add_matrix("Widths of the training ranges", interval["ranges"])
    range_excess = steps.add_array_formula(
        "Excess over each training range",
        1,
        len(inputs),
        f"(ABS(2*{values}-{minimums}-{maximums})-{maximums}+{minimums})/2/{range_widths}",
    )
    penalties = constants.add_matrix(
        "Distance for each missing input", np.c_[interval["per_blank"]]
    )
    distance = steps.add_formula(
        "Total distance",
        f"{domain_distance}+{interval['per_range']}"
        f"*MEDIAN(0,MAX({range_excess})-{interval['rounding']},{interval['most_overshoot']})"
        f"+SUMPRODUCT(ISBLANK({entry_cells})*{penalties})",
    )
    widths = constants.add_matrix("Half-widths at distance 0", interval["widths"])
    return steps.add_array_formula(
        "Half-width at each level",
        1,
        widths.column_count,
        f"{widths}*(1+{format_literal(interval['growth'])}*{distance})",
    )


def write_probability_below(
    sheets: CalculationSheets, offset_formula: str, half_widths: CellRange, interval: Description
) -> str:
    """Write the probability of a test below the specified value, and return its address.

    `offset_formula` is the specified value minus the prediction, on the standardized scale. The
    probability is (1 + sign(offset) * level) / 2, at the level whose half-width is |offset|.
    """
    steps, constants = sheets
    levels = constants.add_matrix("Interval levels", interval["levels"])
    offset = steps.add_formula("Standardized specified value minus prediction", offset_formula)
    index = steps.add_formula(
        "Index of the last half-width within that offset",
        f"MIN(MATCH(ABS({offset}),{half_widths},1),{half_widths.column_count - 1})",
    )
    width, next_width = f"INDEX({half_widths},{index})", f"INDEX({half_widths},{index}+1)"
    level, next_level = f"INDEX({levels},{index})", f"INDEX({levels},{index}+1)"
    fraction = f"MIN((ABS({offset})-{width})/({next_width}-{width}),1)"
    return steps.add_formula(
        "Probability of a test below the specified value",
        f"(1+SIGN({offset})*({level}+{fraction}*({next_level}-{level})))/2",
    )
