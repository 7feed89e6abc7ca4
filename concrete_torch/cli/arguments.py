"""Translating a command line to Hydra overrides, so that ordinary shell quoting is sufficient.

Hydra's grammar rejects spaces, brackets and non-ASCII letters unless they are quoted a second
time, and splits a file name at a comma. This module quotes the values that are free text.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from concrete_torch.errors import InputError
from concrete_torch.tracking.output_paths import find_resume_directory
from concrete_torch.workflows.settings import escape_interpolation

SWEEP_FLAGS = ("-m", "--multirun", "hydra.mode=MULTIRUN")
_PATH_KEYS = (
    "out",
    "run",
    "resume",
    "prior",
    "data.path",
    "data.schema",
    "materials",
    "ranges",
    "candidates",
    "exposure_rules",
)
_TEXT_KEYS = (
    "data.sheet",
    "data.group",
    "data.unit",
    "data.encoding",
    "ingredient",
    "early.strength",
    "early.age",
    "specified",
)
_TEXT_LIST_KEYS = (
    "data.target",
    "data.features",
    "data.ignore",
    "data.blank",
    "properties",
    "pending",
    "either",
    "exposure",
)
# The keys of these mappings are column names, which Hydra cannot parse, so they bypass Hydra.
_MAPPING_KEYS = (
    "mix",
    "fixed",
    "today",
    "limits",
    "least_dose",
    "labels",
    "data.units",
    "data.missing",
)
# The valid keys under these depend on the estimator or the optimiser. The schema accepts any, so
# Hydra's `+` prefix is redundant, and it would fail on a key that a config file lists.
_OPEN_KEY_PREFIXES = ("params.", "optimizer.")
_FLAGS_WITH_VALUE = (
    "--cfg",
    "-c",
    "--package",
    "-p",
    "--config-dir",
    "-cd",
    "--config-name",
    "-cn",
    "--config-path",
    "-cp",
    "--info",
    "-i",
)
# A list item is quoted, or extends to the next comma outside brackets.
_LIST_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|(?:\([^)]*\)|\[[^\]]*\]|[^,])+)""")


@dataclass
class Arguments:
    """A parsed command line.

    Attributes:
        argv: The arguments as the user typed them.
        is_sweep: Whether Hydra's multirun mode was requested.
        flags: Hydra's other flags, with their values.
        overrides: The `KEY=VALUE` arguments in Hydra's grammar.
        raw_values: The unquoted value of each key in `overrides`.
        mappings: The entries of each mapping that bypasses Hydra, such as `labels`.
    """

    argv: list[str]
    is_sweep: bool = False
    flags: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    raw_values: dict[str, str] = field(default_factory=dict)
    mappings: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        """Every key that the command line sets."""
        return {*self.raw_values, *self.mappings}


def parse_arguments(argv: Sequence[str]) -> Arguments:
    """Split `argv` into Hydra flags, Hydra overrides and mappings.

    Raises:
        InputError: If an argument is neither a flag nor `KEY=VALUE`.
    """
    arguments = Arguments(list(argv), is_sweep=any(flag in argv for flag in SWEEP_FLAGS))
    for previous, argument in zip(["", *argv], argv, strict=False):
        prefixed_key, separator, value = argument.partition("=")
        key = prefixed_key.lstrip("+")
        if argument in SWEEP_FLAGS:
            continue
        if argument.startswith("-") or (previous in _FLAGS_WITH_VALUE and not separator):
            arguments.flags.append(argument)
        elif not separator and not argument.startswith("~"):
            raise InputError(
                f"'{argument}' is not KEY=VALUE. If it is part of a name with spaces, quote the "
                "name."
            )
        elif mapping_key := next((k for k in _MAPPING_KEYS if f"{key}.".startswith(f"{k}.")), None):
            entries = _parse_mapping_entries(mapping_key, key, value)
            arguments.mappings.setdefault(mapping_key, {}).update(entries)
        else:
            value = _normalize_value(key, value)
            arguments.raw_values[key] = _unquote_text(value)
            arguments.overrides.append(
                _format_override(prefixed_key, value, arguments.is_sweep) if separator else argument
            )
    return arguments


def quote_text(text: str) -> str:
    """Return `text` as a string literal of Hydra's override grammar."""
    return QuotedString(escape_interpolation(_unquote_text(text)), Quote.single).with_quotes()


def format_value(value: object) -> str:
    """Return a setting's value as it would be typed on a command line."""
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _parse_mapping_entries(mapping_key: str, key: str, value: str) -> dict[str, str]:
    """Parse `MAPPING.NAME=VALUE`, `MAPPING={NAME: VALUE, ...}`, `today=FILE` or `today=ROW`."""
    name = key[len(mapping_key) + 1 :]
    has_pairs = re.search(r"=|:(?![\\/])", value)  # a drive letter's colon separates no pair
    if key == "today" and (Path(value).expanduser().is_file() or not has_pairs):
        name = "row" if value.isdecimal() else "file"
    return {name: _unquote_text(value)} if name else _parse_pairs(value, mapping_key)


def _normalize_value(key: str, value: str) -> str:
    if key == "properties" and not value.startswith("[") and value != "null":
        return f'["{_unquote_text(value)}"]'
    if key == "resume" and value != "null":
        # An interrupted overwrite has its saved settings in the staging directory.
        return str(find_resume_directory(Path(_unquote_text(value)).expanduser()))
    return value


def _format_override(prefixed_key: str, value: str, is_sweep: bool) -> str:
    key = prefixed_key.lstrip("+")
    if key.startswith(_OPEN_KEY_PREFIXES):
        return f"{key}={value}"
    if key == "data.roles":
        pairs = _parse_pairs(value, key).items()
        return f"{key}={{{','.join(f'{role}:{_quote_names(names)}' for role, names in pairs)}}}"
    accepts_list = key in _TEXT_LIST_KEYS or key.startswith("data.roles.")
    if value == "null" or not (accepts_list or key in _PATH_KEYS + _TEXT_KEYS):
        return f"{prefixed_key}={value}"
    # The name of an existing file may contain commas and brackets.
    is_single_path = key in _PATH_KEYS and (key != "data.path" or Path(value).expanduser().exists())
    accepts_list |= key == "data.path" and not is_single_path
    choices = _split_items(value) if is_sweep and not is_single_path else [value]
    return f"{key}={','.join(map(_quote_names if accepts_list else quote_text, choices))}"


def _quote_names(value: str) -> str:
    """Quote one name, or each name of a bracketed list."""
    if value.startswith("[") and value.endswith("]"):
        return f"[{','.join(map(quote_text, _split_items(value[1:-1])))}]"
    return quote_text(value)


def _parse_pairs(value: str, key: str) -> dict[str, str]:
    """Parse `{a: 1, b: 2}` or `a=1,b=2`."""
    matches = [
        re.fullmatch(r"(.+?)\s*[:=]\s*(.*)", item)
        for item in _split_items(value.removeprefix("{").removesuffix("}"))
    ]
    if not all(matches):
        raise InputError(f"{key} takes NAME=VALUE pairs, such as {key}.NAME=VALUE; got '{value}'.")
    return {_unquote_text(match[1]): _unquote_text(match[2]) for match in matches if match}


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def _unquote_text(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
