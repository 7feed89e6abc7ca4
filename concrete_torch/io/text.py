"""Normalization and formatting of cell text."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass


def normalize_text(text: object) -> str:
    """Normalize text for comparison.

    Args:
        text: Any cell or name.

    Returns:
        The text in NFKC form ("m³" becomes "m3"), case-folded, with single spaces.
    """
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def format_cell(cell: object) -> str:
    """Format a cell as a spreadsheet displays it.

    Args:
        cell: The cell's value.

    Returns:
        One line of text. An integral float has no decimal point.
    """
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return " ".join(str(cell).split())


def format_column_letters(column_number: int) -> str:
    """Return the letters of a 1-based column number: 1 is A, and 27 is AA."""
    quotient, remainder = divmod(column_number - 1, 26)
    return (format_column_letters(quotient) if quotient else "") + chr(ord("A") + remainder)


def match_nothing(text: str) -> bool:
    """The default predicate of a `Lexicon`.

    Args:
        text: A cell's text.

    Returns:
        False.
    """
    return False


@dataclass(frozen=True)
class Lexicon:
    """The caller's domain knowledge, as predicates on a cell's text.

    Attributes:
        is_unit: Whether the text is only a unit, so that "28 days" is a number and "28 B" is not.
        is_result_name: Whether the text names a test result. As a group header, such a text is
            prefixed to the names of its replicates.
        is_qualifier: Whether the text, such as "at 28 days", needs the group header above it.
    """

    is_unit: Callable[[str], bool] = match_nothing
    is_result_name: Callable[[str], bool] = match_nothing
    is_qualifier: Callable[[str], bool] = match_nothing
