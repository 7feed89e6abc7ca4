"""Reading of the exposure class table, which a user can replace with national rules."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.data.column_names import normalize_name, quote_names
from concrete_torch.data.column_roles import BINDERS, NATURAL_POZZOLANS
from concrete_torch.data.units import get_base_factor
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.io.files import read_grids
from concrete_torch.io.options import to_string_list
from concrete_torch.io.text import format_cell
from concrete_torch.mix_design.specification.codes import Standard, parse_standard
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.specification.settings import TableSource


class AdditionCap(NamedTuple):
    """The additions whose total fraction of the binder a rule limits."""

    label: str
    roles: tuple[str, ...]


class _RuleColumn(NamedTuple):
    """The default unit of a numeric column, and its valid range."""

    unit: str | None
    minimum: float
    maximum: float


_BUILTIN_PATH = Path(__file__).parent / "exposure.csv"
_ADDITIONS = ("fly_ash", "slag", "silica_fume")
# The roles to which each column `k_NAME` applies.
K_VALUE_ROLES = {
    **{role: (role,) for role in _ADDITIONS},
    "other": (*NATURAL_POZZOLANS, "other_binder"),
    "filler": ("filler",),
}
# By column name.
ADDITION_CAPS = {
    "most_fly_ash": AdditionCap("fly ash and natural pozzolans", ("fly_ash", *NATURAL_POZZOLANS)),
    "most_slag": AdditionCap("slag", ("slag",)),
    "most_silica_fume": AdditionCap("silica fume", ("silica_fume",)),
    "most_ash_and_fume": AdditionCap(
        "ash, pozzolans and fume", ("fly_ash", *NATURAL_POZZOLANS, "silica_fume")
    ),
    "most_replacement": AdditionCap("replacement", BINDERS[1:]),
}
_RULE_COLUMNS = {
    "most_water_binder": _RuleColumn(None, 0.1, 2),
    "least_cement": _RuleColumn("kg/m³", 20, 1500),
    "least_cylinder": _RuleColumn("MPa", 1, 250),
    "least_cube": _RuleColumn("MPa", 1, 250),
    "least_cylinder_psi": _RuleColumn("psi", 150, 36_000),
    "least_air": _RuleColumn(None, 0, 0.12),
    "reduced_air": _RuleColumn(None, 0, 0.12),
    "reduced_air_from": _RuleColumn("MPa", 1, 250),
    "reduced_air_from_psi": _RuleColumn("psi", 150, 36_000),
    "admixture_water_above": _RuleColumn("l/m³", 0, 100),
    **dict.fromkeys(ADDITION_CAPS, _RuleColumn(None, 0, 1)),
    **{f"k_{name}": _RuleColumn(None, 0, 3) for name in K_VALUE_ROLES},
    **{f"counted_{role}": _RuleColumn(None, 0, 3) for role in _ADDITIONS},
}
_COLUMN_NAMES = (*_RULE_COLUMNS, "class", "code", "not_checked", "source")
# EN 206's classes and their national variants, such as XM1 or XC4(F).
_EN_CLASS_PATTERN = re.compile(r"X(?:0|[A-Z]{1,2} ?\d)", re.IGNORECASE)


class ExposureClass(NamedTuple):
    """One row of the exposure class table.

    Attributes:
        name: The name of the class, such as "XC4".
        rules: The value of each numeric column that is not empty, by column name.
        unchecked_requirements: The requirements that a design cannot check, such as cover.
        source: The reference for the rules.
        standard: The standard whose strength margin applies by default.
    """

    name: str
    rules: Mapping[str, float]
    unchecked_requirements: tuple[str, ...]
    source: str
    standard: Standard | None

    @property
    def depends_on_binder(self) -> bool:
        """Whether any rule depends on which materials are binders."""
        columns = ("most_water_binder", "least_cement", *ADDITION_CAPS)
        return not self.rules.keys().isdisjoint(columns)

    @property
    def depends_on_addition_kind(self) -> bool:
        """Whether any cap depends on the kind of a cementitious addition."""
        return not self.rules.keys().isdisjoint(ADDITION_CAPS.keys() - {"most_replacement"})

    def get_strength(self, column: str, is_inch_pound: bool) -> float | None:
        """Look up a strength rule, which may have an inch-pound variant `{column}_psi`.

        Args:
            column: The name of the metric column.
            is_inch_pound: Whether to prefer the inch-pound variant.

        Returns:
            The strength in MPa, or None if the class has neither variant.
        """
        psi = self.rules.get(f"{column}_psi")
        if psi is not None and (is_inch_pound or column not in self.rules):
            return psi * get_base_factor("psi")
        return self.rules.get(column)


def load_exposure_classes(
    exposure: str | Sequence[str] | None, table: TableSource | None
) -> tuple[ExposureClass, ...]:
    """Return the classes named in `exposure`, from `table` or else from the built-in table."""
    names = [
        name for text in to_string_list(exposure) for name in re.split(r"\s*[,+]\s*", text.strip())
    ]
    if not names:
        if table is not None:
            raise InputError("exposure_rules needs a class to apply, as in exposure=XC4.")
        return ()
    registry = _read_classes(_BUILTIN_PATH if table is None else table)
    for name in names:
        if name.upper() not in registry:
            hint = format_suggestion(name.upper(), registry)
            hint = hint or f" The classes are {quote_names(list(registry), 40)}."
            raise InputError(f"exposure: there is no class '{name}'.{hint}")
    return tuple(registry[name] for name in dict.fromkeys(map(str.upper, names)))


def _read_classes(source: TableSource) -> dict[str, ExposureClass]:
    """Return every class in `source`, by upper-case name."""
    if isinstance(source, pd.DataFrame):
        cells = source.astype(object).where(source.notna(), "")
        default_source = "given by the user"
    else:
        path = Path(source).expanduser()
        cells = _read_cells(path)
        default_source = path.name
    cells = cells.rename(columns=lambda name: normalize_name(str(name)).replace(" ", "_"))
    for name in cells.columns.difference(list(_COLUMN_NAMES)):
        hint = format_suggestion(name, _COLUMN_NAMES) or f" Start from a copy of {_BUILTIN_PATH}."
        raise InputError(f"exposure_rules: there is no rule '{name}'.{hint}")
    if "class" not in cells:
        raise InputError("exposure_rules needs a column 'class'.")
    registry: dict[str, ExposureClass] = {}
    for row in cells.map(format_cell).to_dict("records"):
        exposure_class = _parse_row({str(key): text for key, text in row.items()}, default_source)
        if exposure_class.name.upper() in registry:
            raise InputError(f"exposure_rules lists '{exposure_class.name}' twice. Remove one row.")
        registry[exposure_class.name.upper()] = exposure_class
    return registry


def _read_cells(path: Path) -> pd.DataFrame:
    """Locate the header by its cell "class": the table is too sparse for header detection."""
    for grid in read_grids(path):
        texts = grid.cells.map(format_cell)
        header_indices = np.flatnonzero((texts.map(normalize_name) == "class").any(axis=1))
        if len(header_indices):
            header = texts.iloc[header_indices[0]].tolist()
            body = texts.iloc[header_indices[0] + 1 :].set_axis(header, axis=1)
            return body.loc[(body != "").any(axis=1), body.columns != ""]
    raise InputError(f"exposure_rules needs a column 'class', and '{path.name}' has none.")


def _parse_row(row: Mapping[str, str], default_source: str) -> ExposureClass:
    name = row["class"]
    rules = {}
    for column, (unit, minimum, maximum) in _RULE_COLUMNS.items():
        if (text := row.get(column, "")).strip("-–— "):
            setting = f"exposure_rules: {name}'s {column}"
            rules[column] = parse_number(text, unit, setting)
            if not minimum <= rules[column] <= maximum:
                suffix = unit or "(or a percentage with %)"
                raise InputError(
                    f"{setting} must be {minimum:g} to {maximum:g} {suffix}; got {text}."
                )
    if ("reduced_air" in rules) != ("reduced_air_from" in rules or "reduced_air_from_psi" in rules):
        raise InputError(f"exposure_rules: {name} needs both reduced_air and reduced_air_from.")
    standard = Standard.EN if _EN_CLASS_PATTERN.match(name) else None
    if code := row.get("code", "").lower():
        standard = parse_standard(code, f"exposure_rules: {name}'s code")
    unchecked = tuple(filter(None, map(str.strip, row.get("not_checked", "").split(";"))))
    return ExposureClass(name, rules, unchecked, row.get("source") or default_source, standard)
