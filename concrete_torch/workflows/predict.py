"""The `predict` command: apply a saved model to a file, or to one mix."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch.arrays import Floats, Mask, drop_empty_masks
from concrete_torch.data.alignment import AlignedInputs
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.prediction_input import PredictionInput, parse_mix_settings
from concrete_torch.errors import InputError, require_at_least
from concrete_torch.models.ensemble.model import StrengthModel, load
from concrete_torch.models.forecasting.forecast import EarlyResults, Forecast, compute_forecast
from concrete_torch.reporting.tables import (
    format_text_table,
    replace_unprintable,
    write_csv,
    write_workbook,
)
from concrete_torch.tracking.output_paths import resolve_output_file
from concrete_torch.workflows.prediction_inputs import parse_specified_value, read_prediction_inputs
from concrete_torch.workflows.settings import PredictSettings

_OUTPUT_SUFFIXES = (".csv", ".xlsx")
_MIN_REPORTED_PROBABILITY = 0.05


@dataclass(frozen=True)
class OutputLimits:
    """The max sizes of the files that `predict` writes.

    Attributes:
        max_workbook_rows: The number of rows in an .xlsx file.
        max_nearest_rows: The number of rows in the table of nearest training mixes.
    """

    max_workbook_rows: int = 200_000
    max_nearest_rows: int = 100_000


def predict(settings: PredictSettings, limits: OutputLimits | None = None) -> pd.DataFrame:
    """Predict a file or one mix, print a summary, and write the output files.

    Args:
        settings: The command's settings.
        limits: The max sizes of the output files. None gives the defaults.

    Returns:
        The input's columns, followed by the predictions.

    Raises:
        InputError: If a setting or the file is invalid, or the output would exceed `limits`.
    """
    if settings.data.path is None and not settings.mix:
        raise InputError(
            "Give a file with data.path=, or one mix with mix.NAME=VALUE for each input."
        )
    require_at_least("nearest", settings.nearest, 0)
    model = load(settings.run)
    path = None if settings.data.path is None else Path(settings.data.path).expanduser()
    output_path, nearest_path = _resolve_output_paths(settings, path)

    fixed_values = parse_mix_settings(settings.mix, model.schema, "mix")
    specified = parse_specified_value(settings.specified, model)
    rows, early = read_prediction_inputs(model, path, settings.data, fixed_values, settings.early)
    model.require_same_percentages(rows.values)
    _require_output_size(len(rows.cells), settings.nearest, output_path, limits or OutputLimits())
    model = model.to(settings.device)
    hints = ["If a column does not matter, give data.ignore=[NAME]."] * bool(rows.warnings)
    rows = replace(rows, warnings=_collect_warnings(model, rows))
    values = rows.values[rows.is_valid]
    thresholds = None if specified is None else np.full(len(values), specified)
    forecast = compute_forecast(model, values, early, thresholds, settings.level)
    for mask in rows.warnings.values():
        forecast.outside_data[mask[rows.is_valid]] = True
    columns = forecast.to_columns() | ({} if early is None else {"early_result": early.results})
    table = _append_predictions(rows, columns)
    nearest = _tabulate_nearest_mixes(model, rows, settings.nearest)

    warnings = (
        f"Marked: {mask.sum():,} with {cause} "
        f"({format_row_ranges(rows.cells.index[mask].tolist())})."
        for cause, mask in rows.warnings.items()
    )
    summary = _format_summary(model, rows, forecast, early, settings.level)
    if specified is not None and forecast.chance_below is not None:
        summary.append(_format_probabilities(model, rows, forecast.chance_below, specified))
    summary += filter(None, [model.level_description])
    for line in (*rows.diagnostics, *warnings, *hints, *summary):
        print(replace_unprintable(line))
    if nearest is not None and len(table) == 1:
        print(f"Nearest tested mixes:\n{format_text_table(nearest.drop(columns='row'))}")
    for file, content in ((output_path, table), (nearest_path, nearest)):
        if file is not None and content is not None:
            (write_csv if file.suffix.lower() == ".csv" else write_workbook)(file, content)
            print(replace_unprintable(f"Saved as {file}"))
    return table


def _resolve_output_paths(
    settings: PredictSettings, input_path: Path | None
) -> tuple[Path | None, Path | None]:
    """Return the paths of the predictions and of the nearest mixes, where they are written."""
    name = settings.out or (input_path and f"{input_path.stem}-predicted.csv")
    if not name:
        return None, None
    sources = [source for source in (input_path, Path(settings.run).expanduser()) if source]
    output_path = resolve_output_file(name, _OUTPUT_SUFFIXES, settings.overwrite, sources)
    if not settings.nearest:
        return output_path, None
    name = str(output_path.with_stem(f"{output_path.stem}-nearest"))
    return output_path, resolve_output_file(name, _OUTPUT_SUFFIXES, settings.overwrite, sources)


def _require_output_size(
    row_count: int, nearest_count: int, output_path: Path | None, limits: OutputLimits
) -> None:
    if (
        output_path
        and output_path.suffix.lower() == ".xlsx"
        and row_count > limits.max_workbook_rows
    ):
        raise InputError(
            f"A workbook takes {limits.max_workbook_rows:,} rows at most; there are {row_count:,}. "
            "Give a .csv file as out=."
        )
    if row_count * nearest_count > limits.max_nearest_rows:
        raise InputError(
            f"nearest= lists {limits.max_nearest_rows:,} mixes at most, but there are "
            f"{row_count:,} rows. Lower it, or split the file."
        )


def _collect_warnings(model: StrengthModel, rows: PredictionInput) -> dict[str, Mask]:
    """Return the valid rows that have each thing that the prediction does not account for."""
    imputed = zip(model.schema.names, model.find_imputed_cells(rows.values).T, strict=True)
    warnings = rows.warnings | {
        f"a blank '{name}', taken as typical": mask for name, mask in imputed
    }
    warnings |= model.find_warnings(AlignedInputs(rows.values))
    is_valid = rows.is_valid
    return drop_empty_masks({cause: mask & is_valid for cause, mask in warnings.items()})


def _append_predictions(rows: PredictionInput, columns: dict[str, Floats | Mask]) -> pd.DataFrame:
    outputs = pd.DataFrame(columns, rows.cells.index[rows.is_valid]).reindex(rows.cells.index)
    outputs["outside_data"] = outputs["outside_data"].ne(False)
    if rows.warnings:
        texts = np.full(len(outputs), "", object)
        for cause, mask in rows.warnings.items():
            texts[mask] += np.where(texts[mask] == "", "It has ", "; ").astype(object) + cause
        outputs["caution"] = texts
    # The output of an earlier prediction keeps its values, under other names.
    new_names = {name: f"{name} (input)" for name in rows.cells.columns if name in outputs.columns}
    return pd.concat([rows.cells.rename(columns=new_names), outputs], axis=1)


def _tabulate_nearest_mixes(
    model: StrengthModel, rows: PredictionInput, count: int
) -> pd.DataFrame | None:
    if not count or not rows.is_valid.any():
        return None
    table = model.find_nearest_mixes(rows.values[rows.is_valid], count)
    row_numbers = rows.cells.index[rows.is_valid][table.pop("query")]
    table.insert(0, "row", row_numbers, allow_duplicates=True)
    return table


def _format_rows(rows: PredictionInput, mask: Mask) -> str:
    """Format the row numbers that `mask` selects among the valid rows, in parentheses."""
    row_numbers = rows.cells.index[rows.is_valid][mask].tolist()
    return f" ({format_row_ranges(row_numbers)})" if row_numbers else ""


def _format_summary(
    model: StrengthModel,
    rows: PredictionInput,
    forecast: Forecast,
    early: EarlyResults | None,
    level: float,
) -> list[str]:
    unit, is_outside = model.schema.target.unit or "", forecast.outside_data
    if len(rows.cells) != 1 or not rows.is_valid.all():
        return [
            f"Predicted {rows.is_valid.sum():,} rows in {unit or 'the training unit'}, with "
            f"{level:.0%} intervals.",
            f"{is_outside.sum():,} are marked outside_data{_format_rows(rows, is_outside)}.",
        ]
    predicted, lower, upper = forecast.predicted[0], forecast.lower[0], forecast.upper[0]
    lines = [f"Predicted {predicted:.2f} {unit}; {level:.0%} interval {lower:.2f} to {upper:.2f}."]
    status = "This mix is inside the data."
    if is_outside[0]:
        status = "This mix is outside the data, so the prediction is unreliable."
    if early is not None and not np.isnan(early.results[0]):
        baseline = model.predict_with_uncertainty(rows.values, level)
        lines.append(
            "That is from the early result. The composition alone gives "
            f"{baseline.predicted[0]:.2f} {unit}, "
            f"{baseline.lower[0]:.2f} to {baseline.upper[0]:.2f}."
        )
        if is_outside[0] and not baseline.outside_data[0] and not rows.warnings:
            status = (
                "The early result is beyond any in training, or too far from the composition's "
                "prediction, so the forecast is unreliable. Check the result."
            )
    return [*lines, status]


def _format_probabilities(
    model: StrengthModel, rows: PredictionInput, probabilities: Floats, specified: float
) -> str:
    threshold = f"{specified:g} {model.schema.target.unit or ''}".strip()
    if len(rows.cells) == len(probabilities) == 1:
        value = probabilities[0]
        text = "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"
        return f"The probability that a test falls below {threshold} is {text}."
    is_at_risk = probabilities > _MIN_REPORTED_PROBABILITY
    return (
        f"{is_at_risk.sum():,} have over a {_MIN_REPORTED_PROBABILITY:.0%} probability of falling "
        f"below {threshold}{_format_rows(rows, is_at_risk)}."
    )
