"""A formula for a manuscript: `formula.txt` and `formula.tex`."""

from pathlib import Path

from concrete_torch.models.ensemble.example import get_public_fill
from concrete_torch.models.ensemble.state import ModelState
from concrete_torch.models.formula.expression import Expression
from concrete_torch.models.formula.notation import (
    ATOM,
    POWER,
    PRODUCT,
    PYTHON_TEMPLATES,
    SUM,
    Notation,
    SymbolTable,
    Templates,
    format_constant,
    format_equations,
    split_terms,
)
from concrete_torch.reporting.latex import escape_latex
from concrete_torch.reporting.tables import replace_unprintable
from concrete_torch.runtime.storage import write_text

_LATEX_TEMPLATES: Templates = {
    **PYTHON_TEMPLATES,
    "*": (r"{} \cdot {}", PRODUCT, (PRODUCT, PRODUCT)),
    "/": (r"\frac{{{}}}{{{}}}", POWER, (SUM, SUM)),
    "square": ("{}^2", POWER, (ATOM,)),
    "sqrt": (r"\sqrt{{{}}}", POWER, (SUM,)),
    "log": (r"\ln\left({}\right)", POWER, (SUM,)),
    "max": (r"\max\left({}, {}\right)", ATOM, (SUM, SUM)),
    "min": (r"\min\left({}, {}\right)", ATOM, (SUM, SUM)),
}
_SUMMANDS_PER_LINE = 3


def write_formula(output_directory: Path, formula: Expression, model: ModelState) -> None:
    """Write a formula and its legend as `formula.txt` and `formula.tex`.

    The text is also valid Python, given `sqrt`, `log` and the inputs. The LaTeX needs amsmath.

    Args:
        output_directory: The directory of the files.
        formula: The formula.
        model: The model, which supplies the inputs' names, ranges and fill values.
    """
    write_text(output_directory / "formula.txt", _format_plain_text(formula, model))
    write_text(output_directory / "formula.tex", _format_latex(formula, model))


def _format_plain_text(formula: Expression, model: ModelState) -> str:
    legend = [f"# {symbol}: {definition}" for symbol, definition in _build_legend(formula, model)]
    comments = map(
        replace_unprintable, ["# log is the natural logarithm, and ** a power.", *legend]
    )
    return "\n".join([*comments, "", *format_equations(formula, model.schema), ""])


def _build_legend(formula: Expression, model: ModelState) -> list[tuple[str, str]]:
    """Return the symbol and the definition of the target and of each input."""
    symbols, target = SymbolTable(formula, model.schema), model.schema.target
    age = f", at {target.days:g} days" if target.days else ""
    legend = [(symbols.target_symbol, target.label.removesuffix(" ()") + age)]
    fill_values, domain = get_public_fill(model), model.domain
    for index in symbols.input_indices:
        column, fill = model.schema.inputs[index], fill_values[index]
        if column.categories:
            usage = f"a test of it is 1 if true, else 0; a blank is {column.categories[int(fill)]}"
        else:
            low, high = domain.input_min[index].item(), domain.input_max[index].item()
            usage = f"tested from {low:g} to {high:g}; a blank is {fill:.12g}"
        definition = f"{column.label.removesuffix(' ()')}; {usage}"
        legend.append((symbols.get_input_symbol(index), definition))
    return legend


def _format_latex(formula: Expression, model: ModelState) -> str:
    """The main sum is a separate equation, with one line for each term."""
    symbols, (outer, terms) = SymbolTable(formula, model.schema), split_terms(formula)

    def format_node(node: Expression) -> str | None:
        match node:
            case ("is", index, code):
                category = _format_upright(model.schema.inputs[index].categories[code])
                return f"[{_format_symbol(symbols.get_input_symbol(index))} = {category}]"
            case ("derived", "", ("/", numerator, denominator)):
                return f"({to_latex(numerator, PRODUCT)}/{to_latex(denominator, POWER)})"
        return _format_symbol(symbols.format_python_symbol(node) or "")

    notation = Notation(_LATEX_TEMPLATES, format_node, _format_number, r"\left({}\right)")
    to_latex = notation.format_expression
    outer_notation = Notation(_LATEX_TEMPLATES, lambda _: r"\Sigma", _format_number)
    (_, constant), *signed_terms = terms
    rows = [
        f"{_format_symbol(symbols.target_symbol)} &= {outer_notation.format_expression(outer)}",
        rf"\Sigma &= {to_latex(constant)}",
        *(rf"&\quad {sign} {to_latex(term)}" for sign, term in signed_terms),
    ]
    for node, total in symbols.named_sums.items():
        (_, first), *others = split_terms(total)[1]
        summands = [
            (r" \\ &\quad" * (position % _SUMMANDS_PER_LINE == 0)) + f" + {to_latex(summand)}"
            for position, (_, summand) in enumerate(others, 1)
        ]
        rows.append(f"{to_latex(node)} &= {to_latex(first)}{''.join(summands)}")
    items = [
        rf"\item ${_format_symbol(symbol)}$: {escape_latex(definition)}"
        for symbol, definition in _build_legend(formula, model)
    ]
    body = " \\\\\n".join(rows)
    lines = [r"\begin{equation}", r"\begin{aligned}", body, r"\end{aligned}", r"\end{equation}"]
    comment = "% For \\input, in a document that loads amsmath."
    return "\n".join([comment, *lines, r"\begin{itemize}", *items, r"\end{itemize}", ""])


def _format_symbol(symbol: str) -> str:
    return _format_upright(symbol.replace("_", " "))


def _format_upright(text: str) -> str:
    return rf"\text{{{escape_latex(text)}}}"


def _format_number(value: float) -> str:
    digits, _, exponent = format_constant(value).partition("e")
    return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits
