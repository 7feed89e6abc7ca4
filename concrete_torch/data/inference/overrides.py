"""Evidence from the user: the `data.*` settings and the schema file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from concrete_torch.data.column_names import find_column, get_stem, is_date_name
from concrete_torch.data.column_roles import (
    ADMIXTURES,
    DATE,
    IGNORE,
    INPUT,
    MATERIALS,
    ROLES,
    TARGET,
)
from concrete_torch.data.columns import ColumnKind, Missing, Source, parse_header
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.schema_file import read_schema_file
from concrete_torch.data.units import get_unit_kind, require_unit
from concrete_torch.errors import InputError, require_choice
from concrete_torch.io.options import to_string_list
from concrete_torch.io.sheet import Sheet

NO_COLUMN = "none"
ALL_CONTENTS = "contents"
# Assigning one of these roles to a column does not withdraw it from other columns.
_NON_EXCLUSIVE_ROLES = {"other_material", "condition", "category", INPUT, DATE}
_NON_INPUT_KINDS = {IGNORE: ColumnKind.UNUSED, TARGET: ColumnKind.UNUSED, DATE: ColumnKind.DATE}

RoleOverrides = Mapping[str, str | int | Sequence[str | int] | None]


@dataclass
class Overrides:
    """The user's settings, with column references resolved to names.

    Attributes:
        log: The evidence log, initialised with the user's roles.
        roles: The columns of each role that `data.roles` sets.
        units: Units by column name, and under `age` for whichever column is the age.
        targets: The target columns; empty if they are to be inferred.
        target_unit: The target's unit, if set.
        group: The column of `data.group`, if set.
    """

    log: EvidenceLog
    roles: dict[str, list[str]]
    units: dict[str, str]
    targets: list[str] = field(default_factory=list)
    target_unit: str | None = None
    group: str | None = None


def resolve_overrides(
    column_numbers: Mapping[str, int],
    roles: RoleOverrides | None,
    units: Mapping[str, str] | None,
    text_columns: Collection[str],
) -> Overrides:
    """Resolve `roles` and `units` against a table with `column_numbers` and `text_columns`."""
    resolved: dict[str, list[str]] = {}
    for role, references in (roles or {}).items():
        require_choice("A role", role, (*ROLES, INPUT, DATE))
        if references is not None:
            names = [name for name in to_string_list(references) if name.lower() != NO_COLUMN]
            resolved[role] = [find_column(n, column_numbers, f"data.roles.{role}") for n in names]
    names = [name for names in resolved.values() for name in names]
    if len(set(names)) < len(names) or any(len(resolved.get(r, [])) > 1 for r in ("age", DATE)):
        raise InputError(
            "data.roles must give a column one role at most, and the age and the date one column."
        )
    log = EvidenceLog({name: [] for name in column_numbers})
    log.reserved_roles = resolved.keys() - _NON_EXCLUSIVE_ROLES
    for role, names in resolved.items():
        for name in names:
            _add_role(log, name, Source.SETTING, role, name in text_columns)
    return Overrides(log, resolved, resolve_units(units, column_numbers, resolved))


def resolve_sheet_overrides(sheet: Sheet, options: ReadOptions, is_partial: bool) -> Overrides:
    """Resolve `options` against `sheet`.

    If `is_partial`, the sheet is one of several, and `options` may name columns that it lacks.
    """
    numbers = sheet.column_numbers
    text_columns = [name for name, column in sheet.columns.items() if column.is_categorical]

    def find_columns(references: object, option: str, is_optional: bool = False) -> list[str]:
        names = [r for r in to_string_list(references) if not is_optional or has_column(sheet, r)]
        return list(dict.fromkeys(find_column(name, numbers, option) for name in names))

    roles = dict(options.roles)
    assigned = {n for role, names in roles.items() for n in find_columns(names, role, True)}
    for role, default_names in options.known_roles.items():
        names = [name for name in numbers if get_stem(name) in map(get_stem, default_names)]
        if names and roles.get(role) is None and assigned.isdisjoint(names):
            roles[role] = names
    overrides = resolve_overrides(numbers, roles, options.units, text_columns)
    overrides.targets = find_columns(options.target, "data.target")
    overrides.target_unit = options.unit
    overrides.group = next(iter(find_columns(options.group, "data.group")), None)

    features = find_columns(options.features, "data.features")
    inputs = features + [name for names in overrides.roles.values() for name in names]
    ignored = find_columns(options.ignore, "data.ignore", is_partial)
    if conflicts := [name for name in inputs if name in (*overrides.targets, *ignored)]:
        raise InputError(
            f"'{conflicts[0]}' cannot be in data.features or data.roles, and also be the target "
            "or ignored. Remove it from one setting."
        )
    for name in numbers:
        # A split by time needs the dates, although data.features does not list them.
        is_date = is_date_name(name) or sheet.get_column(name).is_mostly_dates
        is_unlisted = name not in inputs and (name == overrides.group or (features and not is_date))
        if name in features:
            overrides.log.add_input(name, Source.SETTING)
        elif name in ignored or is_unlisted:
            overrides.log.add(name, Source.SETTING, ColumnKind.UNUSED)
    if options.schema is not None:
        _add_schema_file(overrides, sheet, Path(options.schema).expanduser(), is_partial)
    return overrides


def resolve_units(
    units: Mapping[str, object] | None,
    column_numbers: Mapping[str, int],
    roles: Mapping[str, list[str]],
) -> dict[str, str]:
    """Return `data.units` by column name.

    A key of `units` is a column, a role, or `contents` for all bulk ingredients. The key `age` is
    retained if `roles` has no age, because the age may be identified only by its values.
    """
    role_by_name = {name: parse_header(name).role for name in column_numbers}
    role_by_name |= {name: role for role, names in roles.items() for name in names}
    resolved: dict[str, str] = {}
    for key, text in sorted((units or {}).items(), key=lambda item: item[0] != ALL_CONTENTS):
        names = [name for name, role in role_by_name.items() if role == key]
        if key == ALL_CONTENTS:
            names = [
                name
                for name, role in role_by_name.items()
                if role in {*MATERIALS} - {*ADMIXTURES}
                and get_unit_kind(parse_header(name).unit) in (None, "content", "mass")
            ]
        if key in column_numbers or not (names or key == "age"):
            names = [find_column(key, column_numbers, "data.units")]
        resolved |= dict.fromkeys(names or [key], require_unit(text, f"data.units.{key}"))
    return resolved


def add_missing_overrides(log: EvidenceLog, sheet: Sheet, missing: Mapping[str, str]) -> None:
    """Add `data.missing` to `log`. A key of `missing` is a column of `sheet` or a role."""
    numbers = sheet.column_numbers
    for key, value in missing.items():
        require_choice(f"data.missing.{key}", value, list(Missing))
        names = [name for name in numbers if key not in numbers and log.resolve(name).role == key]
        for name in names or [find_column(key, numbers, "data.missing")]:
            log.add(name, Source.SETTING, missing=Missing(value))


def has_column(sheet: Sheet, reference: str) -> bool:
    """Return whether `reference`, a name or a number, identifies one column of `sheet`."""
    try:
        return bool(find_column(reference, sheet.column_numbers, ""))
    except InputError:
        return False


def _add_role(log: EvidenceLog, name: str, source: Source, role: str, is_text: bool) -> None:
    if is_text and role == "age":
        raise InputError(f"The age column '{name}' must hold numbers. Select another column.")
    is_category = is_text and role in (INPUT, "condition")
    if role in _NON_INPUT_KINDS:
        log.add(name, source, _NON_INPUT_KINDS[role])
    else:
        log.add_input(name, source, "category" if is_category else role)


def _add_schema_file(overrides: Overrides, sheet: Sheet, path: Path, is_partial: bool) -> None:
    """Add the file's rows, below the precedence of the settings."""
    log, has_target_setting = overrides.log, bool(overrides.targets)
    for row in read_schema_file(path):
        is_target = row.role == TARGET and not has_target_setting
        if is_target:
            overrides.target_unit = overrides.target_unit or row.unit
        if (is_partial or row.role == IGNORE) and not has_column(sheet, row.name):
            continue
        name = find_column(row.name, sheet.column_numbers, f"data.schema={path.name}")
        if row.role is not None:
            _add_role(log, name, Source.SCHEMA_FILE, row.role, sheet.columns[name].is_categorical)
        log.add(name, Source.SCHEMA_FILE, missing=row.missing)
        if is_target:
            overrides.targets.append(name)
        elif name in overrides.targets:
            overrides.target_unit = overrides.target_unit or row.unit
        elif row.unit and row.role not in _NON_INPUT_KINDS:
            unit = require_unit(row.unit, f"data.schema={path.name}, column '{name}'")
            if row.role != "age" or "age" not in overrides.units:
                overrides.units.setdefault(name, unit)
