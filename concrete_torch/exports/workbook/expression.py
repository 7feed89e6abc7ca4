"""Translation of a symbolic model's expression tree to a spreadsheet formula."""

from collections.abc import Sequence

from concrete_torch.models.formula.expression import Expression
from concrete_torch.models.formula.notation import (
    ATOM,
    POWER,
    PYTHON_TEMPLATES,
    SUM,
    Notation,
    Templates,
    format_constant,
)

_TEMPLATES: Templates = {
    operator: (template.replace(" ", "").upper(), precedence, operand_precedences)
    for operator, (template, precedence, operand_precedences) in PYTHON_TEMPLATES.items()
} | {"square": ("{}^2", POWER, (ATOM,)), "log": ("LN({})", ATOM, (SUM,))}


def format_cell_formula(expression: Expression, input_cells: Sequence[str]) -> str:
    """Return `expression` without a leading "=". In `input_cells`, a category is its index."""

    def format_symbol(node: Expression) -> str | None:
        match node:
            case ("input", input_index):
                return input_cells[input_index]
            case ("is", input_index, category_index):
                return f"({input_cells[input_index]}={category_index})"
        return None

    notation = Notation(_TEMPLATES, format_symbol, lambda value: format_constant(value).upper())
    return notation.format_expression(expression)
