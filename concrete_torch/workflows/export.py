"""The `export` command: distill a model, and write it as a web page, a workbook or a module."""

import hashlib
from datetime import date
from pathlib import Path

from concrete_torch.exports.description import ModelOrigin, describe_export, describe_forecast
from concrete_torch.exports.page import describe_page, write_page
from concrete_torch.exports.python_module import write_python_module
from concrete_torch.exports.workbook.writer import write_workbook
from concrete_torch.mix_design.materials.mass_balance import MassBalance
from concrete_torch.mix_design.results.descriptions import describe_ton_assumption
from concrete_torch.models.distillation.distilled_model import distill_model
from concrete_torch.models.distillation.forecast import distill_forecast
from concrete_torch.models.ensemble.model import load
from concrete_torch.models.serialization.model_file import MODEL_FILE
from concrete_torch.reporting.tables import replace_unprintable
from concrete_torch.tracking.output_paths import resolve_output_file
from concrete_torch.workflows.settings import ExportSettings

_WRITERS = {".html": write_page, ".xlsx": write_workbook, ".py": write_python_module}


def export(settings: ExportSettings) -> Path:
    """Export the model in `settings.run`, in the format that the suffix of `settings.out` selects.

    Args:
        settings: The command's settings.

    Returns:
        The path of the written file.

    Raises:
        InputError: The model cannot be loaded, the suffix is not supported, or the file exists
            and `settings.overwrite` is false.
    """
    model = load(settings.run)
    input_paths = [Path(name).expanduser() for name in (settings.run, settings.materials) if name]
    path = resolve_output_file(settings.out, list(_WRITERS), settings.overwrite, input_paths)
    write_export = _WRITERS[path.suffix.lower()]
    mass_balance = MassBalance.from_model(model, settings.materials)
    distilled = distill_model(model, mass_balance.update_derived_inputs)
    origin = _identify_model(Path(settings.run).expanduser())
    description = describe_export(distilled, mass_balance, origin)
    if write_export is write_page:
        forecast = distill_forecast(distilled)
        description["forecast"] = None if forecast is None else describe_forecast(forecast)
        description["page"] = describe_page(model)
    write_export(path, description)

    messages = [description["note"], *describe_ton_assumption(mass_balance.converter)]
    if distilled.ensemble.rms_error:
        messages.append(
            "Around the tested mixes it differs from predict by "
            f"{distilled.ensemble.rms_error_text} (root mean square)."
        )
    for message in filter(None, [*messages, f"Saved as {path}"]):
        print(replace_unprintable(message))
    return path


def _identify_model(run_path: Path) -> ModelOrigin:
    """`run_path` is a run directory or a model file."""
    model_file = (run_path / MODEL_FILE if run_path.is_dir() else run_path).resolve()
    name = model_file.parent.name if model_file.name == MODEL_FILE else model_file.stem
    file_hash = hashlib.sha256(model_file.read_bytes()).hexdigest()[:8]
    return ModelOrigin(replace_unprintable(name), file_hash, date.today())
