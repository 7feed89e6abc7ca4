"""The `audit` command, and the one question that `train` and `compare` ask about a table."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from concrete_torch.data.column_names import find_column
from concrete_torch.data.column_roles import IGNORE, TARGET
from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.inference.questions import UnconfirmedSchemaError
from concrete_torch.data.schema_file import SCHEMA_ROLES
from concrete_torch.data.units import parse_unit
from concrete_torch.errors import InputError
from concrete_torch.reporting.tables import (
    format_text_table,
    replace_unprintable,
    write_csv,
    write_workbook,
)
from concrete_torch.runtime.storage import find_unused_path
from concrete_torch.tracking.output_paths import resolve_output_file
from concrete_torch.workflows.datasets import list_data_paths
from concrete_torch.workflows.settings import AuditSettings, DataSettings

_PROMPT = (
    "Press Enter to accept this, type corrections such as 'Slump=ignore; Age=hours', or type n to "
    "edit it in a spreadsheet: "
)


def audit(settings: AuditSettings) -> pd.DataFrame:
    """Print how a table is read, and write its schema file.

    Args:
        settings: The table, its `data.*` settings, and the output file.

    Returns:
        The schema, with one row for each column of the table.

    Raises:
        InputError: If the table or a setting cannot be used.
    """
    paths = list_data_paths(settings.data)
    output_path = resolve_output_file(
        settings.out or f"{paths[0].stem}-schema.csv", (".csv", ".xlsx"), settings.overwrite, paths
    )
    try:
        dataset = load_dataset(paths, settings.data)
        table = dataset.audit.schema_table
        findings = [dataset.summary(), *dataset.audit.format_findings()]
    except UnconfirmedSchemaError as error:
        table = error.schema_table
        findings = [f"To confirm: {question.message}" for question in error.questions]
    (write_workbook if output_path.suffix.lower() == ".xlsx" else write_csv)(output_path, table)
    print(format_text_table(table), *map(replace_unprintable, findings), sep="\n")
    setting = shlex.quote(f"data.schema={output_path}")
    print(f"Saved in {output_path}. Correct it if needed, and train with {setting}.")
    return table


def resolve_questions(
    error: UnconfirmedSchemaError,
    data: DataSettings,
    command: Sequence[str],
    interactive: bool | None = None,
) -> None:
    """Write the proposed schema in the working directory, and ask the user to confirm it.

    Args:
        error: The open questions and the proposed schema.
        data: The settings. If the user confirms, `data.schema` is set to the confirmed file.
        command: The words of the command line that raised `error`.
        interactive: Whether to prompt. By default, only if the input and output are a terminal.

    Raises:
        InputError: If the schema is not confirmed. The message has the command to run next.
    """
    if interactive is None:
        interactive = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    confirmed_table = _prompt_for_schema(error) if interactive else None
    path = Path(f"{list_data_paths(data)[0].stem}-schema.csv")
    # An existing file may hold the user's corrections.
    path = find_unused_path(path, "new") if path.exists() else path
    write_csv(path, error.schema_table if confirmed_table is None else confirmed_table)
    if confirmed_table is None:
        words = [word for word in command if not word.startswith("data.schema=")]
        raise InputError(
            f"{error} Or check the proposed schema in '{path}', correct it, and run: "
            f"{shlex.join([*words, f'data.schema={path}'])}"
        )
    data.schema = str(path.resolve())
    print(f"Saved in {path}. Next time, give {shlex.quote(f'data.schema={path}')}.")


def _prompt_for_schema(error: UnconfirmedSchemaError) -> pd.DataFrame | None:
    """Return the confirmed schema, or None if the user declines."""
    table = error.schema_table
    names = [name for question in error.questions for name in question.columns]
    questioned = table.loc[table["column"].isin(names), ["column", "role", "unit", "samples"]]
    print(*(replace_unprintable(question.message) for question in error.questions), sep="\n")
    print("Proposed:", format_text_table(questioned), sep="\n")
    while True:
        try:
            answer = input(_PROMPT).strip()
            if answer.lower() in ("n", "no"):
                return None
            return table if answer.lower() in ("", "y", "yes") else _apply_answer(table, answer)
        except EOFError:
            return None
        except InputError as answer_error:
            print(replace_unprintable(str(answer_error)))


def _apply_answer(table: pd.DataFrame, answer: str) -> pd.DataFrame:
    """Apply corrections of the form COLUMN=ROLE or COLUMN=UNIT, separated by semicolons."""
    table = table.copy()
    numbers = {name: number for number, name in enumerate(table["column"], 1)}
    is_proposed_target = table["role"] == TARGET
    for correction in filter(str.strip, answer.split(";")):
        reference, _, value = map(str.strip, correction.rpartition("="))
        role = value.lower().replace(" ", "_")
        if not reference or not (role in SCHEMA_ROLES or parse_unit(value)):
            raise InputError(
                f"'{correction.strip()}' must be COLUMN=UNIT or COLUMN=ROLE. The roles are "
                f"{', '.join(SCHEMA_ROLES)}."
            )
        is_selected = table["column"] == find_column(reference, numbers, "The correction")
        if role == TARGET:
            table.loc[is_proposed_target & ~is_selected, ["role", "unit"]] = IGNORE, ""
            is_proposed_target &= False
        table.loc[is_selected, "role" if role in SCHEMA_ROLES else "unit"] = (
            role if role in SCHEMA_ROLES else parse_unit(value)
        )
    return table
