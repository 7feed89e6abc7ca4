"""A formula's expression tree: the single form from which it is evaluated, stored and printed.

An expression is a constant, or a tuple whose first element is its node type:

    ("input", index)               an input column, in the table's unit
    ("is", index, code)            1 where a categorical input has that code, else 0
    ("derived", name, expression)  a sum or ratio of inputs; a named one is printed separately
    (operation, expression, ...)   one of OPERATIONS
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from concrete_torch.arrays import Floats

Expression = float | tuple[Any, ...]

# A lower bound on divisors and on the argument of log. It is inactive within the training ranges.
# Outside them it keeps a prediction finite where the printed formula is undefined.
_EPSILON = 1e-100
OPERATIONS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda numerator, denominator: numerator / np.maximum(denominator, _EPSILON),
    "square": np.square,
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "log": lambda x: np.log(np.maximum(x, _EPSILON)),
    "max": np.maximum,
    "min": np.minimum,
}


def evaluate_expression(expression: Expression, values: Floats) -> Floats:
    """Evaluate an expression on each row.

    Args:
        expression: The expression tree.
        values: [rows, inputs], with no missing values.

    Returns:
        [rows].
    """
    match expression:
        case ("input", index):
            return values[:, index]
        case ("is", index, code):
            return np.asarray(values[:, index] == code, float)
        case ("derived", _, definition):
            return evaluate_expression(definition, values)
        case (operation, *operands):
            return OPERATIONS[operation](*(evaluate_expression(x, values) for x in operands))
    return np.full(len(values), expression, float)


def iterate_nodes(expression: Expression, expand_derived: bool = False) -> Iterator[Expression]:
    """Traverse an expression in post-order.

    Args:
        expression: The expression tree.
        expand_derived: Whether to include the nodes that define each derived input.

    Yields:
        Each node, after its operands.
    """
    if isinstance(expression, tuple) and expression[0] in OPERATIONS:
        for operand in expression[1:]:
            yield from iterate_nodes(operand, expand_derived)
    elif isinstance(expression, tuple) and expression[0] == "derived" and expand_derived:
        yield from iterate_nodes(expression[2], expand_derived)
    yield expression


def count_nodes(expression: Expression) -> int:
    """Compute the length of a formula.

    Args:
        expression: The expression tree.

    Returns:
        The number of constants, operations, inputs and derived inputs.
    """
    return sum(1 for _ in iterate_nodes(expression))


def chain_operands(operation: str, operands: list[Expression]) -> Expression:
    """Combine `operands` from left to right with the binary `operation`."""
    return reduce(lambda left, right: (operation, left, right), operands)


def round_significant(value: float, digits: int) -> float:
    """Round a number to significant digits.

    Args:
        value: The number.
        digits: The number of significant digits.

    Returns:
        The rounded number.
    """
    return float(f"{value:.{digits}g}")


def restore_formula(stored: Any) -> Expression:
    """Validate and convert the nested lists of a model file.

    Exports print an expression as code, so only numbers and the node types above are accepted.

    Args:
        stored: Untrusted parsed JSON.

    Returns:
        The expression tree.

    Raises:
        TypeError: If a list is not a valid node.
        ValueError: If a constant is not a number.
    """
    match stored:
        case ("input", int(index)):
            return ("input", index)
        case ("is", int(index), int(code)):
            return ("is", index, code)
        case ("derived", str(name), definition):
            return ("derived", name, restore_formula(definition))
        case (str(operation), *operands) if operation in OPERATIONS:
            return (operation, *map(restore_formula, operands))
    return float(stored)
