"""Formatting Hydra's and OmegaConf's exceptions as one line that names the key."""

import re
from collections.abc import Collection, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from hydra.errors import MissingConfigException, OverrideParseException

from concrete_torch.errors import format_suggestion


def describe_config_error(error: BaseException, settings_class: type) -> str:
    """Return a one-line message for an exception from composing `settings_class`'s config."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if (group, name) == ("hydra/sweeper", "optuna"):
            return 'hydra/sweeper=optuna needs the optuna extra: pip install ".[optuna]".'
        return f"{group} must be one of {', '.join(error.options)}; got '{name}'."
    if isinstance(error, OverrideParseException):
        return f"Cannot read '{error.override}'."
    # Hydra raises one exception type for both of these, so only its text distinguishes them.
    if match := re.match(r"Could not override '([^']+)'", str(error)):
        return describe_unknown_key(match[1], list(iterate_keys(settings_class)))
    if match := re.match(r"Ambiguous value for argument '\+*(.+)'", str(error)):
        return (
            f"'{match[1]}' has several values. Add -m to sweep over them, or put a list in "
            "[brackets]."
        )
    root_cause = error
    while root_cause.__cause__ is not None:
        root_cause = root_cause.__cause__
    headline, reason = (str(e).strip().splitlines()[0].rstrip(".") for e in (error, root_cause))
    if root_cause is error:
        subject = getattr(error, "full_key", None)
    else:
        subject = headline.removeprefix("Error merging override ").lstrip("+")
    return f"{subject}: {reason}." if subject else f"{reason}."


def describe_unknown_key(key: str, valid_keys: Collection[str]) -> str:
    """Return the message for a `key` that nothing reads, with the closest of `valid_keys`."""
    nested_keys = [valid_key for valid_key in valid_keys if valid_key.endswith(f".{key}")]
    hint = (
        f" Did you mean '{nested_keys[0]}'?" if nested_keys else format_suggestion(key, valid_keys)
    )
    return f"There is no setting '{key}'.{hint or ' See --help.'}"


def iterate_keys(settings_class: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of every field of a settings dataclass, recursively."""
    for field in fields(settings_class):
        yield prefix + field.name
        if is_dataclass(field.type):
            yield from iterate_keys(field.type, f"{prefix}{field.name}.")
        elif callable(field.default_factory) and isinstance(keys := field.default_factory(), dict):
            yield from (f"{prefix}{field.name}.{key}" for key in keys)
