"""`today=ROW`: a row of the training table, verified against what the run recorded."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from concrete_torch.arrays import Floats, Mask
from concrete_torch.data.dataset import YEH_PATH, Dataset, load_dataset
from concrete_torch.errors import InputError
from concrete_torch.io.options import to_string_list
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.tracking.run_layout import CONFIG_FILE, DIGEST_FILE
from concrete_torch.workflows.settings import DataSettings

# Model files may hold the training rows in float32.
_RELATIVE_TOLERANCE = 1e-6


def load_trained_row(run: str, row: str, model: StrengthModel) -> "pd.Series[Any]":
    """Return the inputs that row number `row` had when `model` was trained.

    Args:
        run: The run directory, or the model file in it.
        row: The spreadsheet's row number, as typed.
        model: The run's model.

    Returns:
        The row's inputs, by column name.

    Raises:
        InputError: If the table no longer holds the trained row at that number.
    """
    return create_trained_row_loader(run, model)(row)


def create_trained_row_loader(run: str, model: StrengthModel) -> "Callable[[str], pd.Series[Any]]":
    """Return `load_trained_row` as a function of the row, which reads the table only once."""
    path = Path(run).expanduser()
    run_directory = path.parent if path.is_file() else path

    @cache
    def load_training_table() -> Dataset:
        saved_settings = OmegaConf.load(run_directory / CONFIG_FILE).data
        data: Any = OmegaConf.to_object(
            OmegaConf.merge(OmegaConf.structured(DataSettings), saved_settings)
        )
        paths = to_string_list(data.path) or YEH_PATH
        return load_dataset(paths, data, trained_schema=model.schema)

    def load_row(row: str) -> "pd.Series[Any]":
        if not (run_directory / CONFIG_FILE).is_file() or not row.isdecimal():
            raise InputError(
                "today.row= takes a row's number in the table that a run directory was trained on. "
                "For a standalone model file, or a row's label, also give today.file=TABLE."
            )
        remedy = f"For that row of a file as it is now, give today.file=TABLE today.row={row}."
        try:
            dataset = load_training_table()
        except InputError as error:
            raise InputError(f"today={row} needs the training table: {error} {remedy}") from error
        row_numbers = dataset.inputs.index
        if int(row) not in row_numbers:
            raise InputError(
                f"today.row: the training table has no tested mix in row {row}. Its rows are "
                f"{row_numbers.min()} to {row_numbers.max()}."
            )
        index = int(np.argmax(row_numbers == int(row)))
        if not _is_trained_row(dataset, index, model, run_directory):
            raise InputError(
                f"today={row}: '{dataset.audit.source}' has changed since training, so row {row} "
                f"may not be the mix that was trained on. Restore the file, or train again. "
                + remedy
            )
        return dataset.inputs.iloc[index]

    return load_row


def _read_recorded_results(run_directory: Path) -> pd.DataFrame:
    """Return the columns `row` and `measured` of `predictions.csv`; no rows if it is unreadable."""
    columns = ["row", "measured"]
    try:
        return pd.read_csv(run_directory / "predictions.csv", usecols=columns, dtype=float)
    except (OSError, ValueError):
        return pd.DataFrame(columns=columns, dtype=float)


def _is_trained_row(
    dataset: Dataset, index: int, model: StrengthModel, run_directory: Path
) -> bool:
    """Compare the rows up to `index` with the model's values and the run's row numbers."""
    if dataset.schema.names != model.schema.names:
        return False
    row, recorded = dataset.inputs.index[index], _read_recorded_results(run_directory)
    current = pd.DataFrame({"row": dataset.inputs.index.astype(float), "result": dataset.strength})
    pairs = recorded[recorded["row"] <= row].reset_index().merge(current, how="left", on="row")
    pairs["agrees"] = np.isclose(pairs["measured"], pairs["result"], rtol=_RELATIVE_TOLERANCE)
    if not pairs.groupby("index")["agrees"].any().all():
        return False
    digest_file = run_directory / DIGEST_FILE
    if digest_file.is_file() and dataset.digest.encode() in digest_file.read_bytes():
        return True
    # The model's schema codes the categories as training did.
    values = np.column_stack((model.schema.to_values(dataset.inputs), dataset.strength))
    domain = model.domain
    trained = np.column_stack((domain.training_inputs.numpy(), model.measured_targets))
    if index < len(trained) and _match_rows(values[: index + 1], trained[: index + 1]).all():
        return True
    # The model of a long table holds a sample of its rows, but every distinct row of inputs.
    is_sample = not domain.has_all_replicates or len(recorded) > len(trained)
    has_match = _match_rows(values[index, :-1], domain.replicate_inputs.numpy()).any()
    return bool(is_sample and has_match and (recorded["row"] == row).any())


def _match_rows(values: Floats, trained: Floats) -> Mask:
    """A missing value matches anything, since training imputed it."""
    is_equal = np.isclose(values, trained, rtol=_RELATIVE_TOLERANCE) | np.isnan(values)
    return np.asarray(is_equal.all(-1))
