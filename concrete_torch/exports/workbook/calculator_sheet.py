"""The sheet `Calculator`: the entry cells, their validation, and the results."""

import math
from enum import StrEnum
from typing import NamedTuple

from xlsxwriter import Workbook
from xlsxwriter.format import Format

from concrete_torch.data.schema import Column
from concrete_torch.exports.workbook.cells import CellRange
from concrete_torch.mix_design.specification.display_units import get_display_unit
from concrete_torch.models.serialization.description import Description

# Zero-based rows. The results take four rows: prediction, lower bound, upper bound and warning.
_FIRST_RESULT_ROW = 2
_FIRST_INPUT_ROW = 7
# Zero-based columns of the table of inputs.
_NAME_COLUMN, _ENTRY_COLUMN, _UNIT_COLUMN, _MIN_COLUMN, _MAX_COLUMN, _CHECK_COLUMN = range(6)
# The columns of the specification, to the right of the results.
_SPECIFIED_LABEL_COLUMN, _SPECIFIED_COLUMN = 3, 4
_CHARACTERS_PER_LINE = 110
_WARNING_COLOUR = "#B03A00"


class _EntryError(StrEnum):
    """The entries of the column `Check` that suppress the results."""

    IMPOSSIBLE = "impossible"
    NOT_A_NUMBER = "not a number"


class _Direction(StrEnum):
    MINIMUM = "Specified minimum"
    MAXIMUM = "Specified maximum"


class _Verdict(StrEnum):
    PASS = "Pass"
    PASS_WITH_WARNING = "Pass, but a guess"
    AT_RISK = "At risk"
    FAIL = "Fail"


# The font colour and the background colour.
_VERDICT_COLOURS = {
    _Verdict.PASS: ("#0D5A2B", "#DCF3E3"),
    _Verdict.PASS_WITH_WARNING: ("#6B4200", "#FFF1CF"),
    _Verdict.AT_RISK: ("#6B4200", "#FFF1CF"),
    _Verdict.FAIL: ("#931B14", "#FDE3E0"),
}


class ResultFormulas(NamedTuple):
    """The formulas or cell addresses of the results.

    Attributes:
        predicted: The point prediction.
        lower: The lower bound of its interval.
        upper: The upper bound of its interval.
        probability_below: The probability of a test below the specified value.
        is_out_of_domain: Whether the composition is far from the training data.
        batch_yield: The yield in m³, or None if the inputs give none.
        age_curve: [knots, 1]. The prediction at each knot age, or None if the model has no curve.
    """

    predicted: str
    lower: str
    upper: str
    probability_below: str
    is_out_of_domain: str
    batch_yield: str | None
    age_curve: CellRange | None


class CalculatorSheet:
    """The sheet that the user sees. Constructing it writes the title and the table of inputs.

    Attributes:
        entry_cells: [inputs, 1]. The cells in which the user enters a mix.
        specified_cell: The address of the cell in which the user enters the specified value.
    """

    def __init__(self, workbook: Workbook, description: Description) -> None:
        self._workbook, self._description = workbook, description
        self._sheet = sheet = workbook.add_worksheet("Calculator")
        self._input_table = CellRange(sheet, _FIRST_INPUT_ROW, 0, len(description["inputs"]), 6)
        self._results = CellRange(sheet, _FIRST_RESULT_ROW, 0, 4, 6)
        self.entry_cells = self._input_table.select_columns(_ENTRY_COLUMN)
        self.specified_cell = self._results.get_address(0, _SPECIFIED_COLUMN)
        self._check_cells = self._input_table.select_columns(_CHECK_COLUMN)
        self._has_input_error = (
            "+".join(f'COUNTIF({self._check_cells},"{error}")' for error in _EntryError) + ">0"
        )
        self._max_risk_to_pass = (1 - description["interval"]["level"]) / 2

        self._check_format = self._add_format(font_color=_WARNING_COLOUR, indent=1)
        self._unit_format = self._add_format(indent=1)
        self._heading_format = self._add_format(bold=True, bottom=1)
        self._right_heading_format = self._add_format(bold=True, bottom=1, align="right")
        self._entry_format = self._add_format(
            bg_color="#FFF6D6", border=1, align="right", locked=False
        )
        self._set_page_layout()
        self._write_title()
        self._write_input_table()

    def add_category_list(self, index: int, labels: CellRange, category_index_cell: str) -> None:
        """Give input `index` a drop-down list of `labels`, and a check of its entry."""
        self._add_drop_down(_FIRST_INPUT_ROW + index, _ENTRY_COLUMN, f"={labels}")
        entry = self.entry_cells.get_address(index)
        missing_check = f'IF(ISBLANK({entry}),"blank: taken as typical","")'
        check = f'IF({category_index_cell}<0,"never tested",{missing_check})'
        self._check_cells.write_formula(index, 0, check, self._check_format)

    def set_derived_input(self, index: int, formula: str) -> None:
        """Replace the entry cell of input `index` with a locked `formula`."""
        number_format = _get_input_number_format(self._description["inputs"][index])
        cell_format = self._add_format(num_format=number_format, border=1)
        self.entry_cells.write_formula(index, 0, formula, cell_format)

    def write_results(self, formulas: ResultFormulas) -> None:
        """Write the prediction, the warning, the verdict, the age curve and the footnotes."""
        target = self._description["target"]
        typical_value = target["centre"] ** 2 if target["root"] else target["spread"]
        number_format = _get_number_format(typical_value)
        self._write_prediction(formulas, number_format)
        self._write_warning(formulas)
        self._write_specification()
        self._write_verdict(formulas.probability_below)
        row = _FIRST_INPUT_ROW + self._input_table.row_count + 1
        if formulas.age_curve is not None:
            self._write_age_curve(row, formulas.age_curve, number_format)
            row += formulas.age_curve.row_count + 2
        self._write_footnotes(row)

    def _set_page_layout(self) -> None:
        sheet = self._sheet
        name_length = max(len(column["name"]) for column in self._description["inputs"])
        sheet.set_column(_NAME_COLUMN, _NAME_COLUMN, min(60, max(28, 2 + name_length)))
        sheet.set_column(_ENTRY_COLUMN, _MAX_COLUMN, 19)
        sheet.set_column(_CHECK_COLUMN, _CHECK_COLUMN, 26)
        sheet.set_row(_FIRST_RESULT_ROW, 22)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 1)
        sheet.hide_gridlines(2)
        sheet.set_footer("&LPrinted &D &T")

    def _write_title(self) -> None:
        noun, origin = self._description["target"]["noun"], self._description["origin"]
        title = f"{noun[:1].upper()}{noun[1:]} calculator"
        subtitle = (
            f"Type in the shaded cells. A prediction, not a test result. Model: {origin['name']} "
            f"({origin['hash']}), exported {origin['date']}."
        )
        self._sheet.write_string(0, 0, title, self._add_format(bold=True, font_size=14))
        self._sheet.write_string(1, 0, subtitle)

    def _write_input_table(self) -> None:
        sheet = self._sheet
        indented_format = self._add_format(bold=True, bottom=1, indent=1)
        headings = {
            "Input": self._heading_format,
            "Value": self._right_heading_format,
            "Unit": indented_format,
            "Lowest tested": self._right_heading_format,
            "Highest tested": self._right_heading_format,
            "Check": indented_format,
        }
        for column_index, (heading, cell_format) in enumerate(headings.items()):
            sheet.write_string(_FIRST_INPUT_ROW - 1, column_index, heading, cell_format)
        derived_indices = {derived["input"] for derived in self._description["batch"]["derived"]}
        for index, column in enumerate(self._description["inputs"]):
            row, categories = _FIRST_INPUT_ROW + index, column["categories"]
            unit = "from the materials" if index in derived_indices else _format_unit(column)
            sheet.write_string(row, _NAME_COLUMN, column["name"])
            sheet.write_string(row, _UNIT_COLUMN, unit, self._unit_format)
            if categories:
                example = categories[int(column["typical"])]
                sheet.write_string(row, _ENTRY_COLUMN, example, self._entry_format)
            else:
                self._write_numeric_input(index, column)

    def _write_numeric_input(self, index: int, column: Description) -> None:
        row, interval = _FIRST_INPUT_ROW + index, self._description["interval"]
        range_format = self._add_format(num_format=_get_input_number_format(column))
        self._sheet.write_number(row, _ENTRY_COLUMN, column["typical"], self._entry_format)
        self._sheet.write_row(row, _MIN_COLUMN, [column["low"], column["high"]], range_format)

        entry, minimum, maximum = (
            self._input_table.get_address(index, column_index)
            for column_index in (_ENTRY_COLUMN, _MIN_COLUMN, _MAX_COLUMN)
        )
        tolerance = interval["rounding"] * interval["ranges"][index]
        is_out_of_range = f"MAX({minimum}-{entry},{entry}-{maximum})>{tolerance:G}"
        range_check = f'IF({is_out_of_range},"outside the tested range","")'
        substitute = "typical" if column["blank_is_a_guess"] else "none"
        check = (
            f'IF(ISBLANK({entry}),"blank: taken as {substitute}",'
            f"{_format_validation(entry, column['possible'], range_check)})"
        )
        self._check_cells.write_formula(index, 0, check, self._check_format)

    def _write_prediction(self, formulas: ResultFormulas, number_format: str) -> None:
        target, level = self._description["target"], self._description["interval"]["level"]
        bound_format = self._add_format(num_format=number_format, align="right")
        prediction_format = self._add_format(
            num_format=number_format, align="right", bold=True, font_size=14, border=1
        )
        title = f"Predicted at {target['days']:g} days only" if target["days"] else "Predicted"
        lines = [
            (title, formulas.predicted, prediction_format),
            (f"{level:.0%} of tests are from", formulas.lower, bound_format),
            ("to", formulas.upper, bound_format),
        ]
        for offset, (label, formula, cell_format) in enumerate(lines):
            row = _FIRST_RESULT_ROW + offset
            self._sheet.write_string(row, 0, label, self._add_format(bold=offset == 0))
            guarded = f'IF({self._has_input_error},"see Check",{formula})'
            self._results.write_formula(offset, 1, guarded, cell_format)
            self._sheet.write_string(row, 2, target["unit"] or "", self._unit_format)

    def _write_warning(self, formulas: ResultFormulas) -> None:
        has_check_message = f"SUMPRODUCT(LEN({self._check_cells}))>0"
        reason = (
            f'IF({has_check_message},"see Check.",'
            '"each value is in range, but together they are unlike the tested mixes.")'
        )
        warning = (
            f"IF(OR({has_check_message},{formulas.is_out_of_domain}),"
            f'"Treat this as a guess: "&{reason},"")'
        )
        if volume := formulas.batch_yield:
            min_yield, max_yield = self._description["batch"]["yield_range"]
            warning = (
                f"IF(OR({volume}<{min_yield:G},{volume}>{max_yield:G}),"
                f'"Treat this as a guess: these amounts make "&FIXED({volume},2)&'
                f'" times the volume that they should.",{warning})'
            )
        cell_format = self._add_format(font_color=_WARNING_COLOUR)
        self._results.write_formula(3, 0, f'IF({self._has_input_error},"",{warning})', cell_format)

    def _write_specification(self) -> None:
        sheet, row, specified = self._sheet, _FIRST_RESULT_ROW, self._description["specified"]
        direction = _Direction.MAXIMUM if specified["is_most"] else _Direction.MINIMUM
        # A specified strength is always a minimum. For another property, the user selects.
        if specified["is_strength"]:
            label_format = self._add_format(bold=True)
        else:
            label_format = self._entry_format
            self._add_drop_down(row, _SPECIFIED_LABEL_COLUMN, list(map(str, _Direction)))
        sheet.write_string(row, _SPECIFIED_LABEL_COLUMN, direction.value, label_format)
        sheet.write_blank(row, _SPECIFIED_COLUMN, None, self._entry_format)
        unit = self._description["target"]["unit"] or ""
        sheet.write_string(row, _SPECIFIED_COLUMN + 1, unit, self._unit_format)

    def _write_verdict(self, probability_below: str) -> None:
        results, specified = self._results, self.specified_cell
        self._sheet.write_column(
            _FIRST_RESULT_ROW + 1, _SPECIFIED_LABEL_COLUMN, ["Chance of missing it", "Verdict"]
        )
        direction = results.get_address(0, _SPECIFIED_LABEL_COLUMN)
        risk = f'IF({direction}="{_Direction.MAXIMUM}",1-{probability_below},{probability_below})'
        risk = _format_validation(specified, self._description["specified"]["possible"], risk)
        results.write_formula(
            1,
            _SPECIFIED_COLUMN,
            f'IF(OR(ISBLANK({specified}),{self._has_input_error}),"",{risk})',
            self._add_format(num_format="0.0%", align="right"),
        )

        risk_cell, warning_cell = results.get_address(1, _SPECIFIED_COLUMN), results.get_address(3)
        verdict_formula = (
            f'IF(NOT(ISNUMBER({risk_cell})),"",IF({risk_cell}>0.5,"{_Verdict.FAIL}",'
            f'IF({risk_cell}>{self._max_risk_to_pass:G},"{_Verdict.AT_RISK}",'
            f'IF({warning_cell}="","{_Verdict.PASS}","{_Verdict.PASS_WITH_WARNING}"))))'
        )
        verdict_format = self._add_format(bold=True, align="right")
        results.write_formula(2, _SPECIFIED_COLUMN, verdict_formula, verdict_format)
        position = _FIRST_RESULT_ROW + 2, _SPECIFIED_COLUMN
        for verdict, (font_colour, background_colour) in _VERDICT_COLOURS.items():
            rule = {
                "type": "cell",
                "criteria": "==",
                "value": f'"{verdict}"',
                "format": self._add_format(font_color=font_colour, bg_color=background_colour),
            }
            self._sheet.conditional_format(*position, *position, rule)

    def _write_age_curve(self, heading_row: int, age_curve: CellRange, number_format: str) -> None:
        sheet, curve = self._sheet, self._description["age_curve"]
        age_unit = self._description["inputs"][curve["input"]]["unit"] or "days"
        unit = self._description["target"]["unit"]
        headings = f"The same mix by age ({age_unit})", f"Strength ({unit})" if unit else "Strength"
        sheet.write_string(heading_row, 0, headings[0], self._heading_format)
        sheet.write_string(heading_row, 1, headings[1], self._right_heading_format)
        sheet.write_column(heading_row + 1, 0, curve["knots"], self._add_format(align="left"))
        strengths = CellRange(sheet, heading_row + 1, 1, age_curve.row_count, 1)
        cell_format = self._add_format(num_format=number_format, align="right")
        for row in range(strengths.row_count):
            formula = f'IF({self._has_input_error},"",{age_curve.get_address(row)})'
            strengths.write_formula(row, 0, formula, cell_format)

    def _write_footnotes(self, first_row: int) -> None:
        verdict_rule = (
            f"Pass means that one test has at most a {self._max_risk_to_pass:.0%} chance of "
            "missing what was specified, and fail that it is likelier to miss than not. That is no "
            "code's acceptance rule. The formulas are locked against accidental edits, with no "
            "password."
        )
        footnotes = filter(None, (self._description["note"], verdict_rule))
        cell_format = self._add_format(text_wrap=True, valign="top", font_color="#55626F")
        for row, text in enumerate(footnotes, first_row):
            self._sheet.merge_range(row, 0, row, _CHECK_COLUMN, text, cell_format)
            self._sheet.set_row(row, 4 + 15 * math.ceil(len(text) / _CHARACTERS_PER_LINE))

    def _add_format(self, **properties: str | int) -> Format:
        return self._workbook.add_format(properties)

    def _add_drop_down(self, row: int, column: int, source: str | list[str]) -> None:
        self._sheet.data_validation(
            row, column, row, column, {"validate": "list", "source": source}
        )


def _format_unit(column: Description) -> str:
    if column["categories"]:
        return "from the list"
    unit = get_display_unit(Column(column["name"], column["role"], column["unit"]))
    return unit or "as in training"


def _get_number_format(magnitude: float) -> str:
    """Return a number format that gives a value of this `magnitude` at least three digits."""
    decimals = max(0, 2 - math.floor(math.log10(magnitude or 1)))
    return f"{0:.{decimals}f}"


def _get_input_number_format(column: Description) -> str:
    return _get_number_format(max(abs(column["low"]), abs(column["high"])))


def _format_validation(cell: str, valid_range: list[float | None], valid_formula: str) -> str:
    """Return a formula that gives an `_EntryError` if `cell` is invalid, else `valid_formula`."""
    comparisons = [
        f"{cell}+0{operator}{bound:G}"
        for operator, bound in zip("<>", valid_range, strict=True)
        if bound is not None
    ]
    is_impossible = f"OR({','.join(['FALSE', *comparisons])})"
    return (
        f'IF(ISERROR({cell}+0),"{_EntryError.NOT_A_NUMBER}",'
        f'IF({is_impossible},"{_EntryError.IMPOSSIBLE}",{valid_formula}))'
    )
