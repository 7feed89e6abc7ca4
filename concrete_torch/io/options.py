"""Settings that resolve what a file leaves ambiguous."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

# OmegaConf, which validates the command line, rejects a union with a list. The union is therefore
# given as metadata.
OneOrMore = Annotated[Any, str | float | list[str | float] | None]
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass
class FileOptions:
    """How to parse a file. These are also `data.*` settings of the commands.

    Attributes:
        sheet: The name or 1-based tab number of a workbook's sheet.
        encoding: The encoding of a text file. None detects it.
        decimal: The decimal mark, "point" or "comma", for numbers such as `1,234`.
        date_order: "dmy", "mdy" or "ymd", for a column whose dates do not prove their order.
        blank: Texts and numbers that denote a missing value.
        sheet_setting: The name of the `sheet` setting in messages.
    """

    sheet_setting: ClassVar[str] = "data.sheet"

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    blank: OneOrMore = None


def to_string_list(value: object) -> list[str]:
    """Convert a setting that takes one value or several to a list.

    Args:
        value: None, a scalar, or a list or tuple of scalars.

    Returns:
        Each value as a string. None gives an empty list.
    """
    if value is None:
        return []
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
