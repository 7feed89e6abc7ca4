"""Reading a schema file: one row for each column of a table, as the user confirmed it."""

from pathlib import Path
from typing import NamedTuple

from concrete_torch.data.column_roles import DATE, IGNORE, INPUT, ROLES, TARGET
from concrete_torch.data.columns import Missing
from concrete_torch.data.units import UNKNOWN
from concrete_torch.errors import InputError, require_choice
from concrete_torch.io.files import read_grids
from concrete_torch.io.text import format_cell

SCHEMA_ROLES = (TARGET, IGNORE, INPUT, DATE, *ROLES)


class SchemaRow(NamedTuple):
    """One column's entry. None stands for an empty cell, which leaves the choice to inference."""

    name: str
    role: str | None
    unit: str | None
    missing: Missing | None


def read_schema_file(path: Path) -> list[SchemaRow]:
    """Read the CSV file or workbook at `path`. Only `column` and `role` are required headers."""
    grids = read_grids(path)
    cells = grids[0].cells.to_numpy().tolist() if grids else []
    header, *body = [[format_cell(cell).strip() for cell in row] for row in cells] or [[]]
    header = [name.lower() for name in header]
    if not {"column", "role"} <= set(header):
        raise InputError(
            f"data.schema={path.name} needs the headers 'column' and 'role' in its first row. "
            "Write one with python -m concrete_torch.audit."
        )
    rows: dict[str, SchemaRow] = {}
    for record in (dict(zip(header, row, strict=True)) for row in body):
        # CSV output puts an apostrophe before text that a spreadsheet would run as a formula.
        if not (name := record["column"].removeprefix("'")):
            continue
        location = f"In data.schema={path.name}, column '{name}':"
        role = record["role"].lower().replace(" ", "_") or None
        unit = None if record.get("unit", "") in ("", UNKNOWN) else record["unit"]
        missing = record.get("missing", "").lower()
        if name in rows:
            raise InputError(f"{location} it is listed twice. Delete one row.")
        if role:
            require_choice(f"{location} the role", role, SCHEMA_ROLES)
        if missing:
            require_choice(f"{location} missing", missing, list(Missing))
        rows[name] = SchemaRow(name, role, unit, Missing(missing) if missing else None)
    if sum(row.role == "age" for row in rows.values()) > 1:
        raise InputError(f"data.schema={path.name} gives several columns the role age. Keep one.")
    return list(rows.values())
