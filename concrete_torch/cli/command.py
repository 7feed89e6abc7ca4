"""The entry point of every command: from a command line to one call of a workflow."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from concrete_torch.cli.arguments import parse_arguments
from concrete_torch.cli.composition import (
    create_settings,
    redirect_optimizer_override,
    register_schema,
    run_hydra,
)
from concrete_torch.cli.dispatch import call_with_schema_prompt, import_workflow
from concrete_torch.cli.errors import describe_config_error
from concrete_torch.cli.resume import restore_run_settings
from concrete_torch.cli.sweep import resume_sweep, start_sweep
from concrete_torch.errors import InputError, is_out_of_gpu_memory
from concrete_torch.runtime.process import tune_process
from concrete_torch.runtime.storage import observe_writes
from concrete_torch.tracking.journal import SiblingJournals
from concrete_torch.tracking.sweep import is_sweep_directory
from concrete_torch.workflows.settings import (
    AuditSettings,
    ExportSettings,
    PredictSettings,
    RunSettings,
    TrainSettings,
)

_SWEEP_ONLY_KEYS = {"job_reports", "workers"}
_INTERRUPTED_EXIT_STATUS = 130


@dataclass(frozen=True)
class Command:
    """A command such as `python -m concrete_torch.train`.

    Attributes:
        name: The name of its config in `conf/`, its module in `workflows/`, and the function in
            that module that takes the settings.
        settings_class: The dataclass of its settings.
    """

    name: str
    settings_class: type

    def main(self) -> None:
        """Run with `sys.argv` and exit. A user's error is printed as one line.

        Raises:
            SystemExit: Always, with the exit status or the error message.
        """
        # Redirected output is otherwise cp1252 on Windows, which lacks − and ₂.
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
        os.environ["PYTHONIOENCODING"] = "utf-8:replace"  # for worker processes
        try:
            sys.exit(self.run(sys.argv[1:]))
        except (HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {describe_config_error(error, self.settings_class)}")
        except (InputError, OSError) as error:
            sys.exit(f"Error: {error}")
        except (MemoryError, RuntimeError) as error:
            if is_out_of_gpu_memory(error):
                cause = "the GPU ran out of memory. Free it, or set device=cpu."
            elif isinstance(error, MemoryError):
                cause = "out of memory. Use fewer rows, or a smaller population."
            else:
                raise
            sys.exit(_append_exception_notes(f"Error: {cause}", error))
        except KeyboardInterrupt as interrupt:
            print(_append_exception_notes("Interrupted.", interrupt), file=sys.stderr)
            sys.exit(_INTERRUPTED_EXIT_STATUS)

    def run(self, argv: Sequence[str]) -> int:
        """Run the command in this process.

        Args:
            argv: The arguments, without the program's name.

        Returns:
            The exit status: 1 if a job of a sweep failed, and otherwise 0.

        Raises:
            InputError: If a setting or an input file is invalid.
        """
        tune_process()
        register_schema(self.name, self.settings_class)
        arguments = parse_arguments(argv)
        is_run_command = issubclass(self.settings_class, RunSettings)
        resume = arguments.raw_values.get("resume")
        if is_run_command and resume and is_sweep_directory(Path(resume)):
            return resume_sweep(self.name, self.settings_class, arguments)
        if arguments.is_sweep:
            if not is_run_command:
                raise InputError(f"{self.name} cannot be swept. Remove -m.")
            return start_sweep(self.name, self.settings_class, arguments)
        for key in sorted(arguments.keys & _SWEEP_ONLY_KEYS) if is_run_command else ():
            raise InputError(f"{key} applies only to a sweep. Add -m, or remove {key}=.")
        overrides = arguments.overrides
        if self.settings_class is TrainSettings:
            overrides = redirect_optimizer_override(overrides)
        # The workflow runs outside Hydra, which would add its own lines to an error.
        configs: list[DictConfig] = []
        run_hydra(self.name, [*arguments.flags, *overrides], configs.append)
        for config in configs:
            settings = create_settings(self.name, config, arguments)
            if isinstance(settings, RunSettings) and settings.resume is not None:
                directory = Path(settings.resume).expanduser()
                settings = restore_run_settings(self.name, settings, directory, arguments)
            self._call_workflow(settings, argv)
        return 0

    def _call_workflow(self, settings: Any, argv: Sequence[str]) -> None:
        run_workflow = partial(getattr(import_workflow(self.name), self.name), settings)
        if isinstance(settings, RunSettings):
            call_with_schema_prompt(run_workflow, settings.data, self.name, argv)
        elif isinstance(settings, PredictSettings | ExportSettings | AuditSettings):
            # These write standalone files, so no run directory's journal records them.
            with observe_writes(SiblingJournals()):
                run_workflow()
        else:
            run_workflow()


def _append_exception_notes(message: str, error: BaseException) -> str:
    return " ".join([message, *getattr(error, "__notes__", [])])
