"""Importing a workflow and calling it."""

import gc
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from concrete_torch.data.inference.questions import UnconfirmedSchemaError
from concrete_torch.workflows.settings import DataSettings


@cache
def import_workflow(name: str) -> ModuleType:
    """Import `workflows.NAME`. This is deferred so that `--help` does not wait for torch."""
    # The objects that libraries create on import are never freed. Scanning them for cycles, during
    # the import and again at exit, would add half a second to every command.
    gc.disable()
    try:
        return import_module(f"concrete_torch.workflows.{name}")
    finally:
        gc.freeze()
        gc.enable()


def call_with_schema_prompt(
    function: Callable[[], object], data: DataSettings, command_name: str, argv: Sequence[str]
) -> None:
    """Call `function`. If the table's schema needs confirmation, ask the user and call it again.

    Args:
        function: Reads the table with `data`, before it writes anything.
        data: The data settings, which receive the user's answers in place.
        command_name: The command, for the message that shows what to run next.
        argv: The command's arguments, for the same message.

    Raises:
        InputError: If confirmation is needed and there is no terminal to prompt on.
    """
    try:
        function()
    except UnconfirmedSchemaError as error:
        command_line = ["python", "-m", f"concrete_torch.{command_name}", *argv]
        import_workflow("audit").resolve_questions(error, data, command_line)
    else:
        return
    function()
