"""The options for reading a table, which are also the commands' `data.*` settings."""

from dataclasses import dataclass, field

from concrete_torch.data.column_roles import DATE, INPUT, ROLES
from concrete_torch.io.options import FileOptions, OneOrMore


@dataclass
class TableOptions(FileOptions):
    """Options for any table of mixes. A column is referred to by its name or its number.

    Attributes:
        units: Units by column, by role, or under the key `contents` for all bulk ingredients.
        ignore: Columns to leave out.
    """

    units: dict[str, str] = field(default_factory=dict)
    ignore: OneOrMore = None


@dataclass
class ReadOptions(TableOptions):
    """Options for a training table. Each overrides the schema file and all inference.

    Attributes:
        target: The target column, or several columns that each hold the results of one age.
        unit: The target's unit.
        features: The input columns. All other columns are then left out.
        group: A column whose groups are held out whole.
        roles: Columns by role. `input` confirms an input without a role, `date` selects the
            column of dates, and the value `none` states that no column has the role.
        known_roles: Default `roles`, which apply only where the table has these columns.
        missing: The treatment of missing cells by column or role: `zero` or `median`.
        schema: The path of a schema file, as written by the `audit` command.
    """

    target: OneOrMore = None
    unit: str | None = None
    features: OneOrMore = None
    group: str | None = None
    roles: dict[str, OneOrMore] = field(
        default_factory=lambda: dict.fromkeys((*ROLES, DATE, INPUT))
    )
    known_roles: dict[str, list[str]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    schema: str | None = None
