"""Composing a command's config with Hydra, and converting it to typed settings."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from concrete_torch.cli.arguments import Arguments
from concrete_torch.cli.dispatch import import_workflow
from concrete_torch.cli.errors import describe_unknown_key, iterate_keys
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.models.ensemble.settings import OptimizerSettings
from concrete_torch.workflows.settings import (
    TrainSettings,
    convert_to_settings,
    create_config_schema,
)

# A wheel has conf/ inside the package, and a clone has it beside the package.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_CONFIG_DIRECTORY = next(
    directory
    for directory in (_PACKAGE_DIRECTORY / "conf", _PACKAGE_DIRECTORY.parent / "conf")
    if directory.is_dir()
)


def register_schema(command_name: str, settings_class: type) -> None:
    """Register the schema and the resolvers that `conf/COMMAND_NAME.yaml` refers to."""
    schema = create_config_schema(settings_class)
    ConfigStore.instance().store(name=f"{command_name}_schema", node=schema)
    OmegaConf.register_new_resolver("local_job_count", _count_local_jobs, replace=True)


def run_hydra(command_name: str, argv: Sequence[str], task: Callable[[DictConfig], object]) -> None:
    """Call `task` with each config that Hydra composes from `argv`; never for `--help`."""
    original_argv = sys.argv
    sys.argv = [f"python -m concrete_torch.{command_name}", *argv]
    # Hydra then raises its exceptions, instead of printing several lines and exiting.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    decorate_task = hydra.main(str(_CONFIG_DIRECTORY), command_name, version_base="1.3")
    try:
        with _disable_help_validation():
            decorate_task(lambda config: task(config))()  # Hydra needs a plain function
    finally:
        sys.argv = original_argv


def redirect_optimizer_override(overrides: Sequence[str]) -> list[str]:
    """Translate `optimizer=module.Class`, which is not in the config group, to `optimizer.name`."""
    overrides = [
        override.replace("optimizer=", "optimizer.name=", 1)
        if override.startswith("optimizer=") and "." in override
        else override
        for override in overrides
    ]
    keys = {override.partition("=")[0] for override in overrides}
    if "optimizer.name" in keys and "optimizer" not in keys:
        # This option has no hyperparameters, so the default optimiser's are not inherited.
        return ["optimizer=random", *overrides]
    return overrides


def create_settings(command_name: str, config: DictConfig, arguments: Arguments) -> Any:
    """Convert a composed config and the command line's mappings to the command's dataclass.

    A user's optimiser class that `config` names is imported.

    Raises:
        InputError: If a required key is missing, or nothing reads a key.
    """
    for key in sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"{command_name} needs {key}=. See --help.")
    settings = convert_to_settings(config)
    valid_keys = list(iterate_keys(type(settings)))
    unknown_mappings = [key for key in arguments.mappings if key not in valid_keys]
    for key in [*_find_undeclared_keys(settings), *unknown_mappings]:
        raise InputError(describe_unknown_key(key, valid_keys))
    for key, mapping in arguments.mappings.items():
        reduce(getattr, key.split("."), settings).update(mapping)
    if isinstance(settings, TrainSettings):
        _check_hyperparameter_keys(settings.optimizer)
    return settings


def _check_hyperparameter_keys(optimizer: OptimizerSettings) -> None:
    names = import_workflow("train").list_hyperparameter_names(optimizer.name)
    valid_keys = [f"optimizer.{name}" for name in (*names, "population", "iterations", "timeout")]
    for name in sorted(optimizer.params.keys() - set(names)):
        raise InputError(
            f"There is no setting 'optimizer.{name}' for optimizer={optimizer.name}, whose "
            f"hyperparameters are: {', '.join(names) or 'none'}."
            f"{format_suggestion(f'optimizer.{name}', valid_keys)}"
        )


def _find_undeclared_keys(settings: Any, prefix: str = "") -> Iterator[str]:
    """Yield the keys added with `+`, which OmegaConf sets as attributes outside the fields."""
    field_names = {field.name for field in fields(settings)}
    for name, value in vars(settings).items():
        if name not in field_names:
            yield prefix + name
        elif is_dataclass(value):
            yield from _find_undeclared_keys(value, f"{prefix}{name}.")


@contextmanager
def _disable_help_validation() -> Iterator[None]:
    """Python 3.14's argparse rejects the lazy help text of one of Hydra 1.3's flags."""
    parser_class: Any = argparse.ArgumentParser
    parser_class._check_help = lambda self, action: None
    try:
        yield
    finally:
        del parser_class._check_help  # the base class defines the original


def _count_local_jobs(device: str) -> int:
    from concrete_torch.runtime.device_selection import count_local_jobs

    return count_local_jobs(device)
