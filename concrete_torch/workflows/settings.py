"""The settings of every command, as dataclasses that Hydra validates a command line against.

This module imports no torch, so that `--help` is fast.
"""

import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from omegaconf import DictConfig, OmegaConf

from concrete_torch.data import DEFAULT_AGE_DAYS
from concrete_torch.data.options import ReadOptions, TableOptions
from concrete_torch.evaluation.experiments import ModelSelection
from concrete_torch.mix_design.specification.settings import Specification
from concrete_torch.models import DEFAULT_LEVEL
from concrete_torch.models.ensemble.settings import ModelSettings, OptimizerSettings

# OmegaConf's marker for a setting with no default.
REQUIRED: Any = "???"
# The field of `OptimizerSettings` whose entries a config lists directly under `optimizer`.
_HYPERPARAMETERS_FIELD = "params"


@dataclass
class DataSettings(ReadOptions):
    """The `data.*` settings of a training table: `ReadOptions`, and the table's location.

    Attributes:
        path: A file or a list of files. None selects Yeh's table.
        source: Where to obtain a named table that is not bundled with the package.
    """

    path: Any = None  # OmegaConf cannot validate a union of str and list
    source: str | None = None


@dataclass
class NewDataSettings(TableOptions):
    """The `data.*` settings of `predict`: `TableOptions`, and the table's location.

    Attributes:
        path: The file of rows to predict.
    """

    path: str | None = None


@dataclass
class RunSettings:
    """The settings that `train` and `compare` share.

    Attributes:
        data: The table, and how to read it.
        split: What cross-validation holds out: "mix", "row" or "time".
        folds: The number of outer folds, or of periods with `split="time"`.
        seed: Determines the folds and every random draw.
        device: "auto", "cpu", "cuda" or "cuda:N".
        ingredient: The input that the report plots the target against.
        report: Whether to write `report.html`. In a sweep, this is the sweep's report.
        manuscript: Whether the report also has figures for print, and Word and LaTeX tables.
        labels: Display names for columns, models and axes.
        quiet: Whether to print only a summary.
        out: The output directory. None creates one under `runs/`.
        overwrite: Whether existing results in `out` may be replaced.
        resume: The directory of an interrupted run or sweep to finish.
        job_reports: In a sweep, whether each job also writes a report and TensorBoard events.
        workers: In a sweep, the number of jobs that run at once. None uses every core.
    """

    data: DataSettings = field(default_factory=DataSettings)
    split: str = "mix"
    folds: int = 5
    seed: int = 0
    device: str = "auto"
    ingredient: str | None = None
    report: bool = True
    manuscript: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    quiet: bool = False
    out: str | None = None
    overwrite: bool = False
    resume: str | None = None
    job_reports: bool = False
    workers: int | None = None


@dataclass
class TrainSettings(ModelSettings, RunSettings):
    """The settings of `train`: those of `ModelSettings` and of `RunSettings`."""


@dataclass
class CompareSettings(ModelSelection, RunSettings):
    """The settings of `compare`: those of `ModelSelection` and of `RunSettings`, and `explain`.

    Attributes:
        explain: The key or label of the model that the report explains. None selects the best.
    """

    explain: str | None = None


@dataclass
class AuditSettings:
    """The settings of `audit`.

    Attributes:
        data: The table, and how to read it.
        out: The schema file to write.
        overwrite: Whether `out` may already exist.
    """

    data: DataSettings = field(default_factory=DataSettings)
    out: str | None = None
    overwrite: bool = False


@dataclass
class EarlyResult:
    """The `early.*` settings of `predict`: a test of the same batch at an earlier age.

    Attributes:
        age: The test's age, or the column that holds it.
        strength: The test's result, or the column that holds it.
    """

    age: str | None = None
    strength: str | None = None


@dataclass
class PredictSettings:
    """The settings of `predict`.

    Attributes:
        run: A run directory or a model file.
        data: The file of rows to predict, and how to read it.
        mix: Input values by column name or role. With a file, they apply to every row.
        early: An earlier result to forecast from.
        specified: The specified strength, for the probability of a test below it.
        level: The coverage of the prediction interval.
        nearest: The number of nearest training mixes to list for each row.
        device: "auto", "cpu", "cuda" or "cuda:N".
        out: The .csv or .xlsx file to write.
        overwrite: Whether `out` may already exist.
    """

    run: str = REQUIRED
    data: NewDataSettings = field(default_factory=NewDataSettings)
    mix: dict[str, str] = field(default_factory=dict)
    early: EarlyResult = field(default_factory=EarlyResult)
    specified: str | None = None
    level: float = DEFAULT_LEVEL
    nearest: int = 0
    device: str = "auto"
    out: str | None = None
    overwrite: bool = False


@dataclass
class ExportSettings:
    """The settings of `export`.

    Attributes:
        run: A run directory or a model file.
        out: The .html, .xlsx or .py file to write.
        overwrite: Whether `out` may already exist.
        materials: A table of carbon factors, specific gravities and roles, as `design` takes.
    """

    run: str = REQUIRED
    out: str = "calculator.xlsx"
    overwrite: bool = False
    materials: str | None = None


@dataclass
class DesignSettings(Specification):
    """The settings of `design`: a `Specification`, and where to read and write.

    Attributes:
        run: The run directory or model file of the strength model.
        products: A table with a row for each product. Without it, `strength` is required.
        device: The device on which to predict.
        out: The output directory. The default is a new directory under runs/.
        overwrite: Whether to replace a design in `out`.
    """

    # OmegaConf cannot validate the union types of these fields, so the mix_design parsers do.
    strength: Any = None
    age: Any = DEFAULT_AGE_DAYS
    deviation: Any = None
    air: Any = None
    widen: Any = 0
    either: Any = None
    exposure: Any = None
    limits: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    least_dose: dict[str, Any] = field(default_factory=dict)
    # On a command line, tables and models are paths.
    materials: str | None = None
    exposure_rules: str | None = None
    today: dict[str, str] = field(default_factory=dict)
    properties: list[str] = field(default_factory=list)

    run: str = REQUIRED
    products: str | None = None
    device: str = "auto"
    out: str | None = None
    overwrite: bool = False


def create_config_schema(settings_class: type) -> DictConfig:
    """Return the structured config of `settings_class`, with its defaults.

    `optimizer` and `params` accept any key, which the selected optimiser or model then validates.
    """
    schema: DictConfig = OmegaConf.structured(settings_class)
    if settings_class is TrainSettings:
        OmegaConf.set_struct(schema.optimizer, False)
        schema.optimizer.pop(_HYPERPARAMETERS_FIELD)
    elif settings_class is CompareSettings:
        OmegaConf.set_struct(schema.optimizer, False)
        OmegaConf.set_struct(schema.params, False)
    return schema


def convert_to_settings(config: DictConfig) -> Any:
    """Return the dataclass instance of a config that is based on `create_config_schema`."""
    settings = OmegaConf.to_object(config)
    if isinstance(settings, TrainSettings):
        # OmegaConf sets each key that is not a field as an attribute.
        attributes = vars(settings.optimizer)
        field_names = {item.name for item in fields(OptimizerSettings)}
        hyperparameter_names = [name for name in attributes if name not in field_names]
        settings.optimizer.params |= {name: attributes.pop(name) for name in hyperparameter_names}
    return settings


def escape_interpolation(text: str) -> str:
    """Escape `${`, which OmegaConf would otherwise evaluate in a file or column name."""
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)


def format_settings_yaml(settings: Any) -> str:
    """Return a settings dataclass as YAML, with the keys that its command line has."""
    content = asdict(settings)
    if isinstance(settings, TrainSettings):
        content["optimizer"] |= content["optimizer"].pop(_HYPERPARAMETERS_FIELD)
    return OmegaConf.to_yaml(_escape_strings(content))


def _escape_strings(value: object) -> object:
    if isinstance(value, dict):
        return {key: _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape_strings, value))
    return escape_interpolation(value) if isinstance(value, str) else value
