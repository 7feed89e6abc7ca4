"""`suggest`: select the next trials, and write them with a batch sheet and a report."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.options import TableOptions
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.mix_design.materials.catalog import MaterialProperty
from concrete_torch.mix_design.specification.quantities import parse_number
from concrete_torch.mix_design.trials.campaign import RoundRecord, summarize_campaign
from concrete_torch.mix_design.trials.descriptions import (
    describe_diagnostics,
    describe_round,
    describe_trial,
)
from concrete_torch.mix_design.trials.problem import TrialProblem
from concrete_torch.mix_design.trials.results import TrialRound
from concrete_torch.mix_design.trials.suggestion import plan_round
from concrete_torch.mix_design.trials.tables import (
    add_unmodeled_ingredients,
    align_mixes,
    extract_valid_mixes,
    read_mixes,
)
from concrete_torch.models.ensemble.model import StrengthModel, load
from concrete_torch.models.serialization.model_file import MODEL_FILE
from concrete_torch.reporting.design.batch_sheet import BatchSheets, write_batch_workbook
from concrete_torch.reporting.figures.style import use_report_style
from concrete_torch.reporting.tables import format_text_table, replace_unprintable, write_csv
from concrete_torch.reporting.trials import build_trial_table, write_trial_report
from concrete_torch.runtime.storage import write_text
from concrete_torch.tracking.output_paths import check_output_directory, write_run_atomically
from concrete_torch.tracking.replacement import get_output_directory
from concrete_torch.tracking.run_layout import CHECKPOINT_DIRECTORY, COMPARISON_FILE, CONFIG_FILE
from concrete_torch.workflows.settings import DataSettings, format_settings_yaml
from concrete_torch.workflows.suggest_settings import SuggestSettings

_MIXES_FILE, _BATCH_SHEET_FILE = "mixes.csv", "batch_sheet.xlsx"
_OUTPUTS = (_MIXES_FILE, _BATCH_SHEET_FILE, "report.html", "figures", "tables", CONFIG_FILE)
_TRAINING_OUTPUTS = (MODEL_FILE, COMPARISON_FILE, CHECKPOINT_DIRECTORY)
_EARLY_AGE_DAYS = 7.0


def suggest(settings: SuggestSettings) -> Path:
    """Select the next round of trials, and write and print it.

    Args:
        settings: The settings of the command.

    Returns:
        The output directory.

    Raises:
        InputError: If a setting is invalid, `out` is in use, or no new mix satisfies the limits.
    """
    settings.pending = to_string_list(settings.pending)
    model = None if settings.run is None else load(settings.run).to(settings.device)
    data = _load_data_settings(settings.run)
    tables = [settings.ranges, settings.candidates, settings.materials, settings.exposure_rules]
    sources = [settings.run, *settings.properties, *settings.pending, *to_string_list(data.path)]
    input_paths = [Path(path).expanduser() for path in (*sources, *tables) if path]
    if settings.out is not None:
        output_directory = Path(settings.out).expanduser()
        if any((output_directory / name).exists() for name in _TRAINING_OUTPUTS):
            raise InputError(
                f"out='{output_directory}' contains a training run. Set out= to another directory."
            )
        check_output_directory(output_directory, _OUTPUTS, settings.overwrite, input_paths)

    records, warnings = ([], []) if model is None else _read_rounds(data, model)
    trials = plan_round(
        model, replace(settings, pending=[*settings.pending, *(r.mixes for r in records)])
    )
    campaign = None if model is None else summarize_campaign(trials.problem, records)
    summary, messages = describe_round(trials), [*warnings, *describe_diagnostics(trials)]
    sheets = _build_batch_sheets(trials, settings)
    if sheets is None:
        messages.append(
            "There is no batch sheet, since a material's mass, gravity or carbon is unknown."
        )
    with (
        write_run_atomically(
            settings.out, "suggest", _OUTPUTS, settings.overwrite, input_paths
        ) as staging_directory,
        use_report_style(),
    ):
        write_text(staging_directory / CONFIG_FILE, format_settings_yaml(settings))
        if sheets is not None:
            write_batch_workbook(staging_directory / _BATCH_SHEET_FILE, sheets)
        write_trial_report(staging_directory, trials, campaign, summary, messages)
        write_csv(staging_directory / _MIXES_FILE, trials.to_frame())

    output_directory = get_output_directory(staging_directory)
    print(*map(replace_unprintable, summary), "", sep="\n")
    print(format_text_table(build_trial_table(trials)), "", sep="\n")
    print(*map(replace_unprintable, [*messages, f"Saved in {output_directory}"]), sep="\n")
    return output_directory


def _load_data_settings(run: str | None) -> DataSettings:
    """Return the `data` settings of a run directory, or the defaults for a model file alone."""
    if run is None:
        return DataSettings()
    path = Path(run).expanduser()
    config_file = (path.parent if path.is_file() else path) / CONFIG_FILE
    if not config_file.is_file():
        return DataSettings()
    saved = OmegaConf.select(OmegaConf.load(config_file), "data", default={})
    config = OmegaConf.merge(OmegaConf.structured(DataSettings), saved)
    return cast("DataSettings", OmegaConf.to_object(config))


def _read_rounds(data: DataSettings, model: StrengthModel) -> tuple[list[RoundRecord], list[str]]:
    """Read each training file as a round. Returns a warning for each that cannot be read."""
    model = add_unmodeled_ingredients(model, None)
    records, warnings = [], []
    for index, name in enumerate(to_string_list(data.path)):
        path = Path(name).expanduser()
        try:
            # The `data` settings refer to the first file.
            sheet = read_mixes(path, model.schema, TableOptions() if index else data)
            mixes = extract_valid_mixes(align_mixes(sheet, model.schema), model.schema)
        except (InputError, OSError) as error:
            warnings.append(f"Any untested mixes in '{name}' are unknown; use pending=. {error}")
            continue
        table = model.schema.to_frame(model.encoder.impute_missing(mixes))
        records.append(
            RoundRecord(f"{path.parent.name}/{path.name}".lstrip("/"), table, _read_forecasts(path))
        )
    return records, warnings


def _read_forecasts(path: Path) -> pd.DataFrame | None:
    """Return the `mixes.csv` beside a workbook, if it is readable."""
    try:
        return pd.read_csv(path.with_name(_MIXES_FILE)) if path.suffix == ".xlsx" else None
    except (OSError, ValueError):
        return None


def _build_batch_sheets(trials: TrialRound, settings: SuggestSettings) -> BatchSheets | None:
    """Return None for candidates that cannot be weighed, such as those given as ratios."""
    problem, indices = trials.problem, range(len(trials.mixes))
    contents, space = problem.create_contents(trials.mixes), problem.region.space
    totals = space.compute_yields(trials.mixes) + space.converter.compute_total(
        MaterialProperty.CARBON, trials.mixes
    )
    if np.isnan(totals).any() or not problem.schema.get_indices(["water"]):
        return None
    return BatchSheets(
        problem.region,
        contents.mixes,
        contents.masses,
        trials.purposes,
        [describe_trial(trials, index) for index in indices],
        _list_test_ages(problem, settings),
    )


def _list_test_ages(problem: TrialProblem, settings: SuggestSettings) -> list[float]:
    """Return the targets' ages and 7 days, or none if the age of the model's tests is unknown."""
    if problem.model is None:
        ages = [parse_number(age, "days", "age") for age in np.atleast_1d(settings.age).tolist()]
        return sorted({*ages, _EARLY_AGE_DAYS, DEFAULT_AGE_DAYS})
    days = [target.age.days for target in problem.targets if target.age.days is not None]
    return sorted({*days, _EARLY_AGE_DAYS}) if days else []
