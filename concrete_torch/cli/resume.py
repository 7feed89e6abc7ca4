"""Restoring the settings of a run or the command line of a sweep, for `resume=`.

A saved directory is untrusted input. A setting that can name code to import takes effect only if
the user repeats it on the command line.
"""

import re
import shlex
from dataclasses import fields, replace
from pathlib import Path

from omegaconf import OmegaConf

from concrete_torch.cli.arguments import SWEEP_FLAGS, Arguments, format_value
from concrete_torch.errors import InputError
from concrete_torch.tracking.run_layout import CONFIG_FILE, is_run_finished
from concrete_torch.tracking.sweep import SweepCommand
from concrete_torch.workflows.settings import (
    CompareSettings,
    RunSettings,
    TrainSettings,
    convert_to_settings,
    create_config_schema,
)

# Any other setting keeps its saved value, because it could change the result.
_KEYS_ALLOWED_ON_RESUME = {"resume", "data.path", "data.schema", "device"}
_KEYS_ALLOWED_ON_SWEEP_RESUME = _KEYS_ALLOWED_ON_RESUME | {"workers"}
_MODEL_CLASS_KEYS = ("models", "params")
_OPTIMIZER_CLASS_KEYS = {"optimizer", "optimizer.name"}
# With a dot or a slash in its value, each of these could name a class or a config file.
_NAME_KEYS = {
    *_OPTIMIZER_CLASS_KEYS,
    *("models", "search", "data", "experiment", "launcher", "hydra/sweeper"),
}
_HYDRA_INTEGER_OVERRIDE = re.compile(
    r"hydra\.(sweeper\.(n_trials|n_jobs|sampler\.\w+)|launcher\.n_jobs)=-?\d+"
)


def restore_run_settings(
    command_name: str, settings: RunSettings, directory: Path, arguments: Arguments
) -> RunSettings:
    """Return the settings saved in `directory`, with the changes that resuming allows.

    Args:
        command_name: "train" or "compare".
        settings: The settings composed from the current command line.
        directory: The run directory to resume.
        arguments: The current command line.

    Raises:
        InputError: If `directory` holds no run of this command, the command line changes a saved
            setting, or it does not repeat a class that the run names.
    """
    names_optimizer_class = isinstance(settings, TrainSettings) and "." in settings.optimizer.name
    keys = arguments.keys - _KEYS_ALLOWED_ON_RESUME
    if names_optimizer_class:
        keys -= _OPTIMIZER_CLASS_KEYS
    for key in sorted(keys):
        if key.partition(".")[0] not in _MODEL_CLASS_KEYS:
            raise InputError(_describe_fixed_key(key))
    saved = _load_saved_settings(command_name, type(settings), directory)
    is_finished = is_run_finished(directory)
    if isinstance(saved, CompareSettings) and isinstance(settings, CompareSettings):
        if is_finished:
            saved.models, saved.params = [], {}  # nothing remains to be fitted
        else:
            _require_same_models(saved, settings, "models" in keys)
    elif isinstance(saved, TrainSettings) and isinstance(settings, TrainSettings):
        involves_class = names_optimizer_class or "." in saved.optimizer.name
        if involves_class and not is_finished:
            _require_same_optimizer(saved.optimizer.name, settings.optimizer.name)
    saved.data.path = settings.data.path or saved.data.path
    saved.data.schema = settings.data.schema or saved.data.schema
    device = settings.device if "device" in arguments.keys else saved.device
    return replace(saved, resume=settings.resume, device=device, quiet=False)


def restore_sweep_argv(
    command_name: str, settings_class: type, saved: SweepCommand, arguments: Arguments
) -> list[str]:
    """Return the saved sweep's arguments, with the changes that resuming allows.

    Args:
        command_name: "train" or "compare".
        settings_class: The command's settings dataclass.
        saved: The sweep's saved command.
        arguments: The current command line: `resume=` alone, or with the saved arguments.

    Raises:
        InputError: If the command line changes a saved setting, or does not repeat saved
            arguments that could import code.
    """
    directory = arguments.raw_values["resume"]
    if saved.name != command_name:
        raise InputError(f"The sweep in '{directory}' was not started by {command_name}.")
    saved_arguments = _select_fixed_arguments(saved.arguments)
    repeated_arguments = _select_fixed_arguments(arguments.argv)
    if repeated_arguments != saved_arguments:
        for argument in repeated_arguments:
            if argument not in saved_arguments:
                raise InputError(_describe_fixed_key(_get_key(argument)))
        if not all(_is_inert(argument, settings_class) for argument in saved_arguments):
            repeated_line = shlex.join([f"resume={directory}", *saved_arguments])
            raise InputError(
                "A saved setting is not enough to import a class or to configure Hydra. If you "
                f"trust the sweep's arguments, repeat them: {repeated_line}"
            )
    changes = [a for a in arguments.argv if _get_key(a) in _KEYS_ALLOWED_ON_SWEEP_RESUME]
    changed_keys = set(map(_get_key, changes))
    unchanged = [
        argument
        for argument in saved.arguments
        if _get_key(argument) not in changed_keys and argument not in SWEEP_FLAGS
    ]
    return ["-m", *unchanged, *(a for a in changes if _get_key(a) != "resume")]


def _load_saved_settings(command_name: str, settings_class: type, directory: Path) -> RunSettings:
    if not (directory / CONFIG_FILE).is_file():
        raise InputError(f"There is no run to resume in '{directory}'.")
    config = OmegaConf.load(directory / CONFIG_FILE)
    if ("experiment" in config) != (settings_class is CompareSettings):
        raise InputError(f"The run in '{directory}' was not started by {command_name}.")
    schema = create_config_schema(settings_class)
    schema.merge_with(config)
    return convert_to_settings(schema)


def _describe_fixed_key(key: str) -> str:
    return f"resume= uses the saved settings, so {key} cannot be given. Remove it."


def _describe_untrusted_class(override: str) -> str:
    return (
        "A saved setting is not enough to import a class. If you trust it, repeat the run's "
        f"{override}."
    )


def _require_same_models(
    saved: CompareSettings, settings: CompareSettings, has_models_override: bool
) -> None:
    if settings.models != saved.models:
        override = f"models={shlex.quote(format_value(saved.models))}"
        if any("." in key for key in saved.models):
            raise InputError(_describe_untrusted_class(override))
        if has_models_override:
            raise InputError(f"resume= uses the run's {override}. Repeat that, or remove models=.")
    if settings.params != saved.params:
        overrides = shlex.join(
            f"params.{model}.{key}={format_value(value)}"
            for model, params in saved.params.items()
            for key, value in params.items()
        )
        raise InputError(f"To resume, repeat the run's params: {overrides or 'it had none'}.")


def _require_same_optimizer(saved_name: str, name: str) -> None:
    if saved_name == name:
        return
    if "." in saved_name:
        raise InputError(_describe_untrusted_class(f"optimizer={shlex.quote(saved_name)}"))
    raise InputError(_describe_fixed_key("optimizer"))


def _get_key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+")


def _select_fixed_arguments(argv: list[str]) -> list[str]:
    """Return the arguments of a sweep that resuming can neither change nor ignore."""
    free_keys = _KEYS_ALLOWED_ON_SWEEP_RESUME | {"out", "overwrite"}
    return [a for a in argv if a not in SWEEP_FLAGS and _get_key(a) not in free_keys]


def _is_inert(argument: str, settings_class: type) -> bool:
    """Return whether `argument` is plain data, which can neither import nor run code."""
    key, value = _get_key(argument), argument.partition("=")[2]
    if key in _NAME_KEYS:
        return re.fullmatch(r"[\w,\[\] ]+", value) is not None
    if _HYDRA_INTEGER_OVERRIDE.fullmatch(argument):
        return True
    data_fields = {field.name for field in fields(settings_class)} - set(_MODEL_CLASS_KEYS)
    is_setting = key.partition(".")[0] in data_fields and not re.search(r"[@/\[]", key)
    return is_setting and "${" not in argument
