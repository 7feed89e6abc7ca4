"""Hydra's multirun mode: from swept overrides to the jobs of a sweep.

Hydra's sweeper chooses the configurations. Composing a config costs about a tenth of a small job,
so seeds are expanded here instead, and an adaptive sweeper never treats the seed as a parameter
to optimise. Only a grid on another launcher leaves the seeds to Hydra, which submits one job each.
"""

import math
import shlex
from collections.abc import Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, ValueType
from omegaconf import DictConfig, OmegaConf

from concrete_torch.cli.arguments import Arguments, format_value, parse_arguments, quote_text
from concrete_torch.cli.composition import (
    create_settings,
    redirect_optimizer_override,
    register_schema,
    run_hydra,
)
from concrete_torch.cli.dispatch import call_with_schema_prompt, import_workflow
from concrete_torch.cli.resume import restore_sweep_argv
from concrete_torch.errors import InputError
from concrete_torch.runtime.process import tune_process
from concrete_torch.tracking.sweep import SweepCommand, open_sweep
from concrete_torch.workflows.settings import RunSettings, TrainSettings

if TYPE_CHECKING:
    from concrete_torch.workflows.sweep import Job, SweepRunner

_SEED_KEY = "seed"


@dataclass(frozen=True)
class _HydraOptions:
    """The parts of Hydra's own config that decide how a sweep runs."""

    is_adaptive: bool
    uses_basic_launcher: bool
    trial_count: int | None
    has_unseeded_sampler: bool

    @classmethod
    def from_current_job(cls) -> "_HydraOptions":
        config = HydraConfig.get()
        return cls(
            is_adaptive=not config.sweeper._target_.endswith(".BasicSweeper"),
            uses_basic_launcher=config.launcher._target_.endswith(".BasicLauncher"),
            trial_count=OmegaConf.select(config.sweeper, "n_trials"),
            has_unseeded_sampler=OmegaConf.select(config.sweeper, "sampler.seed", default=0)
            is None,
        )


@dataclass(frozen=True)
class _JobFactory:
    """Creates the jobs for one of Hydra's configs. A launcher may pickle it."""

    command_name: str
    settings_class: type
    arguments: Arguments
    swept_keys: list[str]
    fixed_keys: set[str]
    seeds: list[str]  # empty if the seed is fixed, or Hydra expands it

    def create_jobs(self, config: DictConfig, hydra_config: Any) -> list["Job"]:
        task_overrides = _parse_overrides(hydra_config.overrides.task)
        values = {item.key_or_group: format_value(item.value()) for item in task_overrides}
        # The sweeper's own config can add keys that the command line does not have.
        keys = dict.fromkeys([*self.swept_keys, *values])
        overrides = {
            key: values[key] for key in keys if key in values and key not in self.fixed_keys
        }
        jobs, first_index = [], hydra_config.job.num * max(1, len(self.seeds))
        for offset, seed in enumerate(self.seeds or [None]):
            if seed is not None:
                config.seed, overrides = seed, overrides | {_SEED_KEY: seed}
            settings = create_settings(self.command_name, config, self.arguments)
            jobs.append(import_workflow("sweep").Job(first_index + offset, overrides, settings))
        return jobs


def start_sweep(command_name: str, settings_class: type, arguments: Arguments) -> int:
    """Run a new sweep, and return the exit status: 1 if a job failed, and otherwise 0."""
    if "resume" in arguments.keys:
        raise InputError(
            f"There is no sweep to resume in '{arguments.raw_values['resume']}'. To resume a "
            "single run, remove -m."
        )
    return _run_sweep(SweepCommand(command_name, arguments.argv), settings_class, arguments)


def resume_sweep(command_name: str, settings_class: type, arguments: Arguments) -> int:
    """Repeat the sweep in `resume=`, reusing its finished jobs, and return the exit status."""
    directory = Path(arguments.raw_values["resume"])
    command = SweepCommand.load(directory)
    if command is None:
        raise InputError(
            f"The sweep in '{directory}' has no saved command, as in releases before 0.3.0. Resume "
            "each job's directory, or repeat the sweep with overwrite=true."
        )
    argv = restore_sweep_argv(command_name, settings_class, command, arguments)
    argv.append(f"out={directory.resolve()}")
    has_new_paths = bool(arguments.keys & {"data.path", "data.schema"})
    restores_directory = not has_new_paths and Path(command.working_directory).is_dir()
    with chdir(command.working_directory) if restores_directory else nullcontext():
        return _run_sweep(command, settings_class, parse_arguments(argv))


def _run_sweep(command: SweepCommand, settings_class: type, arguments: Arguments) -> int:
    override_texts = arguments.overrides
    if settings_class is TrainSettings:
        override_texts = redirect_optimizer_override(override_texts)
    # The last override of a key applies, as in a single run.
    overrides = {item.key_or_group: item for item in _parse_overrides(override_texts)}
    swept_keys = [key for key, item in overrides.items() if item.is_sweep_override()]
    first_job = _compose_first_job(command.name, arguments, list(overrides.values()))
    if first_job is None:
        return 0
    settings, options = first_job
    for key in swept_keys:
        if overrides[key].is_interval_sweep() and not options.is_adaptive:
            raise InputError(
                f"'{overrides[key].input_line}' is an interval, which a grid cannot sweep. List "
                "the values, or add hydra/sweeper=optuna."
            )

    hydra_overrides = {key: str(item.input_line) for key, item in overrides.items()}
    seeds = []
    if _SEED_KEY in swept_keys and (options.is_adaptive or options.uses_basic_launcher):
        seeds = _list_choices(overrides[_SEED_KEY])
        if not seeds:
            raise InputError(f"seed takes a list or a range; got '{hydra_overrides[_SEED_KEY]}'.")
        hydra_overrides[_SEED_KEY] = f"{_SEED_KEY}={seeds[0]}"
    if options.has_unseeded_sampler:
        # Resuming relies on the sampler proposing the same trials again.
        hydra_overrides["hydra.sweeper.sampler.seed"] = (
            f"hydra.sweeper.sampler.seed={settings.seed}"
        )
    fixed_keys = overrides.keys() - swept_keys
    factory = _JobFactory(command.name, settings_class, arguments, swept_keys, fixed_keys, seeds)
    if options.is_adaptive:
        job_count = (options.trial_count or 0) * max(1, len(seeds))
    else:
        job_count = math.prod(len(_list_choices(overrides[key])) for key in swept_keys)

    workflow = import_workflow("sweep")
    workflow.check_sweep_settings(settings)
    with open_sweep(settings.out, command, settings.overwrite) as sweep:
        runner: SweepRunner = workflow.SweepRunner(sweep, job_count, options.is_adaptive)
        if not any(key.partition(".")[0] == "data" for key in swept_keys):
            # An unreadable table is then one error or one prompt, instead of one for each job.
            data = replace(settings.data)
            load_table = partial(runner.preload_dataset, repr(data), data)
            call_with_schema_prompt(load_table, data, command.name, command.arguments)
        argv = ["-m", *arguments.flags, *hydra_overrides.values()]
        argv.append(f"hydra.sweep.dir={quote_text(str(sweep.path))}")
        try:
            if options.uses_basic_launcher and not options.is_adaptive:
                jobs = _collect_jobs(factory, argv)
                runner.job_count = len(jobs)
                runner.run_jobs(jobs)
            else:
                run_hydra(command.name, argv, partial(_run_trial, factory, runner))
        except InputError:
            raise  # resuming would not help
        except BaseException as error:
            if sweep.read_records():
                error.add_note(f"Continue with resume={shlex.quote(str(sweep.path))}")
                runner.summarize(settings, is_complete=False)
            raise
        return runner.summarize(settings)


def _compose_first_job(
    command_name: str, arguments: Arguments, overrides: Sequence[Override]
) -> tuple[RunSettings, _HydraOptions] | None:
    """Compose the config with the first value of each sweep. Return None after `--help`."""
    argv = list(arguments.flags)
    for override in overrides:
        value = override.value()
        if not override.is_sweep_override():
            argv.append(str(override.input_line))
        elif isinstance(value, IntervalSweep):
            argv.append(f"{override.get_key_element()}={value.start}")
        elif choices := _list_choices(override):
            argv.append(f"{override.get_key_element()}={choices[0]}")
    results: list[tuple[DictConfig, _HydraOptions]] = []
    run_hydra(
        command_name,
        argv,
        lambda config: results.append((config, _HydraOptions.from_current_job())),
    )
    for config, options in results:
        return create_settings(command_name, config, arguments), options
    return None


def _collect_jobs(factory: _JobFactory, argv: list[str]) -> list["Job"]:
    """Return all jobs of a grid, so that an invalid key is reported before any job runs."""
    configs: list[tuple[DictConfig, Any]] = []
    run_hydra(
        factory.command_name, argv, lambda config: configs.append((config, HydraConfig.get()))
    )
    return [job for config, hydra in configs for job in factory.create_jobs(config, hydra)]


def _run_trial(factory: _JobFactory, runner: "SweepRunner", config: DictConfig) -> float:
    """Hydra's task function: run one config, and return the objective to minimise."""
    # A launcher may call this in a new process.
    tune_process()
    register_schema(factory.command_name, factory.settings_class)
    return runner.run_jobs(factory.create_jobs(config, HydraConfig.get()))


def _parse_overrides(texts: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(texts))


def _list_choices(override: Override) -> list[str]:
    """Return a sweep's values, or none for an interval or a glob, which only a sweeper expands."""
    if override.is_discrete_sweep() and override.value_type is not ValueType.GLOB_CHOICE_SWEEP:
        return list(override.sweep_string_iterator())
    return []
