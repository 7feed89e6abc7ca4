"""Escaping text for LaTeX, and a document of tables that loads the fonts that they need."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

_SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "−": "$-$",
    "√": r"$\surd$",
    "\N{PRIME}": "$'$",
    "\N{DEGREE CELSIUS}": r"\textdegree{}C",
}
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
# TeX has a command for each Greek letter that does not look like a Latin one.
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split()  # noqa: SIM905
_GREEK = "[\u0370-\u03ff\u1f00-\u1fff]"
# One or two Greek letters are symbols, as in ΔT. Three or more are a word, which needs a font.
_TOKEN = re.compile(f"{_GREEK}{{3,}}|[^ a-zA-Z0-9.,]")
_CJK = re.compile("[\u2e80-\u9fff\uff00-\uffef]")
# Characters that need a Unicode font: all except Latin, common punctuation and CJK.
_OTHER_SCRIPT = re.compile("[^\u0000-\u017f\u2010-\u2030\u2e80-\u9fff\uff00-\uffef]")
_ROWS_PER_PAGE = 50


def escape_latex(text: str) -> str:
    """Escape special characters, and convert symbols to commands that pdfLaTeX supports."""
    return _TOKEN.sub(lambda match: _convert_token(match[0]), text)


@cache
def _convert_token(token: str) -> str:
    if len(token) > 1:
        return token
    if token in _SYMBOLS or not token.isprintable():
        return _SYMBOLS.get(token, " ")
    normalized = unicodedata.normalize("NFKC", token)
    if command := _SCRIPTS.get(unicodedata.decomposition(token).partition(" ")[0]):
        return f"\\{command}{{{escape_latex(normalized)}}}"
    if letter := re.fullmatch(
        r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(normalized[0], "")
    ):
        name = letter[2].lower().replace("lamda", "lambda")
        if letter[1] == "SMALL" and "\u03b1" <= normalized <= "\u03c9" and name != "omicron":
            return f"$\\{name}$"
        if letter[1] == "CAPITAL" and name.capitalize() in _GREEK_CAPITALS:
            return f"$\\{name.capitalize()}$"
    return token


def format_tabular(
    header: Sequence[str], rows: Sequence[Sequence[str]], is_numeric: Sequence[bool]
) -> str:
    """Format a `tabular` for the booktabs package. Numeric columns are aligned right."""
    alignment = "".join("r" if flag else "l" for flag in is_numeric)
    head, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in [header, *rows])
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def format_captioned_table(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], is_numeric: Sequence[bool]
) -> str:
    """Format a table for `format_document`, split into pages and scaled to the page's width."""
    pages = (rows[i : i + _ROWS_PER_PAGE] for i in range(0, len(rows), _ROWS_PER_PAGE))
    fitted = (f"\\fitted{{%\n{format_tabular(header, page, is_numeric)}}}\n" for page in pages)
    return f"\\tablecaption{{{escape_latex(caption)}}}\n" + "\n".join(fitted)


def format_document(title: str, tables: Sequence[str]) -> str:
    """Join results of `format_captioned_table`. The first line names the engine, for editors."""
    body = "\n".join([f"\\section*{{{escape_latex(title)}}}", *tables])
    fonts = [r"\usepackage{xeCJK}"] * bool(_CJK.search(body))
    if _OTHER_SCRIPT.search(body):
        fonts += [r"\usepackage{fontspec}", r"\setmainfont{DejaVuSerif.ttf}"]
    lines = [
        f"% !TeX program = {'xelatex' if fonts else 'pdflatex'}",
        r"\documentclass{article}",
        r"\usepackage[a4paper,margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        *(fonts or [r"\usepackage[T1]{fontenc}", r"\usepackage{lmodern}"]),
        r"\setlength{\parindent}{0pt}",
        r"\newcounter{tablenumber}",
        r"\newcommand{\tablecaption}[1]{%",
        r"  \par\bigskip\stepcounter{tablenumber}\parbox{\linewidth}{Table \thetablenumber. #1}%",
        r"  \par\nobreak\smallskip}",
        r"\newcommand{\fitted}[1]{%",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small#1}}",
        r"\begin{document}",
        r"\raggedright",
        body,
        r"\end{document}",
    ]
    return "\n".join([*lines, ""])
