"""Formatting of a formula, as Python or with the templates of another notation."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from concrete_torch.data.schema import Schema
from concrete_torch.models.formula.expression import OPERATIONS, Expression, iterate_nodes

# Operator precedences, from lowest to highest.
SUM, PRODUCT, POWER, ATOM = 1, 2, 3, 4
# For each operation: its template, its precedence, and the minimum precedence at which each
# operand needs no brackets.
Templates = Mapping[str, tuple[str, int, tuple[int, ...]]]
PYTHON_TEMPLATES: Templates = {
    "+": ("{} + {}", SUM, (SUM, SUM)),
    "-": ("{} - {}", SUM, (SUM, PRODUCT)),
    "*": ("{} * {}", PRODUCT, (PRODUCT, PRODUCT)),
    "/": ("{} / {}", PRODUCT, (PRODUCT, POWER)),
    "square": ("{}**2", POWER, (ATOM,)),
    "sqrt": ("sqrt({})", ATOM, (SUM,)),
    "log": ("log({})", ATOM, (SUM,)),
    "max": ("max({}, {})", ATOM, (SUM, SUM)),
    "min": ("min({}, {})", ATOM, (SUM, SUM)),
}
_BRACKETED_TEXT = re.compile(r"[(\[][^()\[\]]*[)\]]")
_TARGET_KEY = "target"


def format_constant(value: float) -> str:
    """Format a number without loss of precision.

    Args:
        value: The number.

    Returns:
        Its shortest representation, with no trailing ".0".
    """
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True)
class Notation:
    """The rules for printing an expression in one language.

    Attributes:
        templates: The template and the precedences of each operation.
        format_symbol: Returns the text of an input, a category indicator or a derived input. If it
            returns None for a derived input, the definition is printed instead.
        format_number: Returns the text of a constant.
        brackets: The template that encloses an operand of insufficient precedence.
    """

    templates: Templates
    format_symbol: Callable[[Expression], str | None]
    format_number: Callable[[float], str] = format_constant
    brackets: str = "({})"

    def format_expression(self, expression: Expression, min_precedence: int = SUM) -> str:
        """Print an expression.

        Args:
            expression: The expression tree.
            min_precedence: The expression is bracketed if its precedence is lower than this.

        Returns:
            The text.
        """
        if not isinstance(expression, tuple):
            text, precedence = self.format_number(expression), ATOM if expression >= 0 else SUM
        elif expression[0] in OPERATIONS:
            template, precedence, operand_precedences = self.templates[expression[0]]
            operands = map(self.format_expression, expression[1:], operand_precedences)
            text = template.format(*operands)
        else:
            # Within a product, a ratio such as water / binder is bracketed for readability.
            return self.format_symbol(expression) or self.format_expression(
                expression[2], SUM if min_precedence == SUM else POWER
            )
        return text if precedence >= min_precedence else self.brackets.format(text)


@dataclass(frozen=True)
class SymbolTable:
    """Unique Python identifiers for the target, the inputs and the named sums of a formula.

    Attributes:
        formula: The expression tree.
        schema: The columns to which it refers.
    """

    formula: Expression
    schema: Schema

    @cached_property
    def input_indices(self) -> list[int]:
        """The sorted indices of the inputs that occur in the formula."""
        nodes = (node for node in iterate_nodes(self.formula, True) if isinstance(node, tuple))
        return sorted({node[1] for node in nodes if node[0] in ("input", "is")})

    @cached_property
    def named_sums(self) -> dict[Expression, Expression]:
        """The definition of each derived input that has a name."""
        nodes = (node for node in iterate_nodes(self.formula, True) if isinstance(node, tuple))
        return {node: node[2] for node in nodes if node[0] == "derived" and node[1]}

    @property
    def target_symbol(self) -> str:
        """The identifier of the target."""
        return self._symbols[_TARGET_KEY]

    def get_input_symbol(self, index: int) -> str:
        """Look up the identifier of an input.

        Args:
            index: The input's index in `schema`.

        Returns:
            The identifier.
        """
        return self._symbols[index]

    def format_python_symbol(self, node: Expression) -> str | None:
        """Print a leaf of the formula as Python.

        Args:
            node: An input, a category indicator or a derived input.

        Returns:
            The text, or None for a derived input that has no name.
        """
        match node:
            case ("input", index):
                return self.get_input_symbol(index)
            case ("is", index, code):
                label = self.schema.inputs[index].categories[code]
                return f"({self.get_input_symbol(index)} == {label!r})"
        return self._symbols.get(node)

    @cached_property
    def _symbols(self) -> dict[Expression | str, str]:
        names: dict[Expression | str, str] = dict(enumerate(self.schema.names))
        names[_TARGET_KEY] = self.schema.target.name
        names |= {node: node[1] for node in self.named_sums if isinstance(node, tuple)}
        short_names = [_to_short_identifier(name) for name in names.values()]
        symbols, reserved = {}, set(OPERATIONS)
        # Names that are already identifiers are assigned first, so that they stay unchanged.
        for key, name in sorted(names.items(), key=lambda item: not item[1].isidentifier()):
            symbol = _to_short_identifier(name)
            # Bracketed text is retained only if two columns differ in nothing else.
            stem = symbol = symbol if short_names.count(symbol) == 1 else _to_identifier(name)
            suffix = 1
            while symbol in reserved or keyword.iskeyword(symbol):
                suffix += 1
                symbol = f"{stem}_{suffix}"
            reserved.add(symbol)
            symbols[key] = symbol
        return symbols


def _to_short_identifier(name: str) -> str:
    """Convert `name` without its bracketed text, unless no letter would remain."""
    stripped = _BRACKETED_TEXT.sub(" ", name)
    return _to_identifier(stripped if any(map(str.isalpha, stripped)) else name)


def _to_identifier(name: str) -> str:
    normalized = unicodedata.normalize("NFKC", name)
    words = "".join(char if f"_{char}".isidentifier() else " " for char in normalized).split()
    identifier = "_".join(words)
    return identifier if identifier.isidentifier() else f"x{identifier}"


def split_terms(formula: Expression) -> tuple[Expression, list[tuple[str, Expression]]]:
    """Separate a formula's sum from the min, max and square nodes that enclose it.

    Args:
        formula: An expression in which each enclosing node has the sum in its last operand.

    Returns:
        The formula with the placeholder ("sum",) for its sum, and the sign and the expression of
        each term. The first is the intercept, whose sign is "".
    """
    if isinstance(formula, tuple) and formula[0] in ("min", "max", "square"):
        inner, terms = split_terms(formula[-1])
        return (*formula[:-1], inner), terms
    terms = []
    while isinstance(formula, tuple) and formula[0] in ("+", "-"):
        terms.append((formula[0], formula[2]))
        formula = formula[1]
    return ("sum",), [("", formula), *terms[::-1]]


def format_one_line(formula: Expression, schema: Schema) -> str:
    """Print a formula as one line of Python.

    Args:
        formula: The expression tree.
        schema: The columns to which it refers.

    Returns:
        The assignments of the named sums and of the target, separated by semicolons.
    """
    symbols = SymbolTable(formula, schema)
    text = Notation(PYTHON_TEMPLATES, symbols.format_python_symbol).format_expression(formula)
    return "; ".join([*_format_named_sums(symbols), f"{symbols.target_symbol} = {text}"])


def format_equations(formula: Expression, schema: Schema) -> list[str]:
    """Print a formula as Python statements.

    Args:
        formula: The expression tree.
        schema: The columns to which it refers.

    Returns:
        The assignment of each named sum, then that of the target with one line for each term.
    """
    symbols, (outer, terms) = SymbolTable(formula, schema), split_terms(formula)
    notation = Notation(PYTHON_TEMPLATES, symbols.format_python_symbol)
    lines = (f"{sign} {notation.format_expression(term)}".strip() for sign, term in terms)
    sum_text = "".join(f"\n    {line}" for line in lines) + "\n"
    text = Notation(PYTHON_TEMPLATES, lambda _: sum_text).format_expression(outer)
    text = text.replace(" \n", "\n", 1)
    return [*_format_named_sums(symbols), f"{symbols.target_symbol} = {text}"]


def _format_named_sums(symbols: SymbolTable) -> list[str]:
    notation = Notation(PYTHON_TEMPLATES, symbols.format_python_symbol)
    return [
        f"{notation.format_expression(node)} = {notation.format_expression(definition)}"
        for node, definition in symbols.named_sums.items()
    ]
