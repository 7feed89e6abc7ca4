import re

from hypothesis import given
from hypothesis import strategies as st

from concrete_torch.reporting.latex import escape_latex


def test_symbols_need_no_unicode_font():
    assert escape_latex("Δσ CO₂ m³") == r"$\Delta$$\sigma$ CO\textsubscript{2} m\textsuperscript{3}"


@given(st.text())
def test_all_special_characters_are_escaped(text):
    commands = r"\\[&%$#_{}]|\$(\\[a-zA-Z]+|[-'])\$|\\text[a-z]+"
    remainder = re.sub(commands, "", escape_latex(text))
    assert not set(remainder) & set("\\&%$#_~^\n")
    assert remainder.count("{") == remainder.count("}")
