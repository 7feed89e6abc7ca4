"""The steps that `train` and `compare` share: checking settings and opening the run directory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from concrete_torch.data.column_names import find_column
from concrete_torch.data.dataset import Dataset
from concrete_torch.errors import require_at_least
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.reporting.tables import format_text_table, write_csv
from concrete_torch.runtime.device_selection import resolve_device
from concrete_torch.tracking.output_paths import claim_run_directory
from concrete_torch.tracking.replacement import get_output_directory
from concrete_torch.tracking.run import Run, Verbosity, reopen_run_directory, track_run
from concrete_torch.tracking.run_layout import CONFIG_FILE, RUN_OUTPUTS, SCHEMA_FILE, SWEEP_ID_FILE
from concrete_torch.workflows.datasets import list_data_paths
from concrete_torch.workflows.settings import RunSettings, format_settings_yaml


class RunResult(NamedTuple):
    """A finished run's directory, and its evaluations with the primary protocol's first."""

    directory: Path
    evaluations: list[Evaluation]


def check_run_settings(settings: RunSettings) -> None:
    """Raise `InputError` for an invalid `device` or `folds`, which needs no data to detect."""
    resolve_device(settings.device)
    require_at_least("folds", settings.folds, 2)


def resolve_ingredient(settings: RunSettings, dataset: Dataset) -> str | None:
    """Return the name of the numeric input column that `ingredient=` refers to, if it is set."""
    if settings.ingredient is None:
        return None
    names = [c.name for c in dataset.schema.inputs if c.role not in ("age", "category")]
    return find_column(settings.ingredient, dict.fromkeys(names, 0), "ingredient")


@contextmanager
def open_run(
    settings: RunSettings, dataset: Dataset, label: str, sweep_id: str | None = None
) -> Iterator[Run]:
    """Start or resume a run, save its settings and schema, and commit it when the block succeeds.

    Args:
        settings: The run's settings.
        dataset: The table, as `settings.data` reads it.
        label: The suffix of the directory's name, if `settings.out` is None.
        sweep_id: The sweep of which the run is a job. Such a run prints nothing, and logs
            TensorBoard events only if it has its own report.

    Raises:
        InputError: If the directory cannot be used, or a resumed run's data has changed.
    """
    data_paths = [path.resolve() for path in list_data_paths(settings.data)]
    schema_path = settings.data.schema and Path(settings.data.schema).expanduser().resolve()
    if settings.resume is None:
        claim = claim_run_directory(
            settings.out, label, RUN_OUTPUTS, settings.overwrite, data_paths
        )
    else:
        claim = reopen_run_directory(Path(settings.resume).expanduser(), dataset.digest)
    verbosity = Verbosity.SUMMARY if settings.quiet else Verbosity.FULL
    metadata = {}
    if sweep_id is not None:
        verbosity, metadata[SWEEP_ID_FILE] = Verbosity.NONE, sweep_id
    with claim as directory:
        if settings.resume is None:
            # Absolute paths let the run be resumed from another working directory.
            data = replace(settings.data, schema=str(schema_path) if schema_path else None)
            if data.path is not None:
                data.path = (
                    str(data_paths[0]) if len(data_paths) == 1 else list(map(str, data_paths))
                )
            out = str(get_output_directory(directory))
            saved_settings = replace(settings, data=data, out=out, overwrite=False)
            metadata[CONFIG_FILE] = format_settings_yaml(saved_settings)
        with track_run(directory, dataset.digest, metadata, verbosity) as run:
            write_csv(directory / SCHEMA_FILE, dataset.audit.schema_table)
            run.logs_events = sweep_id is None or settings.report
            _log_audit(run, dataset)
            yield run


def summarize_audit(dataset: Dataset) -> str:
    """Return the audit as one line: the row and mix counts, and the reader's messages."""
    return " ".join([dataset.summary(), *dataset.audit.messages])


def format_assignments(values: Mapping[str, object]) -> str:
    """Return text such as "population = 30, iterations = 100", for a report's methods."""
    return ", ".join(f"{key} = {value}" for key, value in values.items())


def _log_audit(run: Run, dataset: Dataset) -> None:
    if run.verbosity is Verbosity.SUMMARY:
        run.log_summary(f"{run.output_directory.name}: {summarize_audit(dataset)}")
    elif run.verbosity is Verbosity.FULL:
        columns = format_text_table(dataset.audit.columns)
        run.log("\n".join([dataset.summary(), columns, *dataset.audit.format_findings(), ""]))
