"""The base classes of every estimator, which validate a table and infer its schema and mixes."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd
import torch
from joblib import parallel_config
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.alignment import AlignedInputs, InputTable, align_to_schema
from concrete_torch.data.audit import format_row_ranges
from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.features import Encoder, TargetScale
from concrete_torch.data.grouping.mixes import factorize_labels, find_mixes, merge_groups
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.inference.targets import infer_target
from concrete_torch.data.schema import Schema
from concrete_torch.data.validation.entry_errors import find_invalid_rows
from concrete_torch.errors import InputError
from concrete_torch.models.drift.times import RowTimes
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.results import ArchitectureRanking, Tables
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.models.fitting.training_set import TrainingSet
from concrete_torch.runtime.device_selection import NO_WORKLOAD, Workload, resolve_device

PREDICTION_CHUNK_SIZE = 2**14


def select_rows(frame: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """Select rows, without copying the frame if all are selected.

    Args:
        frame: The table.
        mask: [rows], True for the rows to select.

    Returns:
        The selected rows.
    """
    return frame if mask.all() else frame[mask]


def fit_on_all_cores[EstimatorT: BaseEstimator](
    model: EstimatorT, X: Floats, y: Floats
) -> EstimatorT:
    """Fit a scikit-learn forest on torch's number of threads.

    Setting its `n_jobs` instead would also parallelise `predict`, whose summation order would then
    be nondeterministic.

    Args:
        model: The unfitted forest.
        X: [rows, features].
        y: [rows].

    Returns:
        `model`, fitted.
    """
    with parallel_config("threading", n_jobs=torch.get_num_threads()):
        model.fit(X, y)
    return model


class TableRegressor(RegressorMixin, BaseEstimator, metaclass=ABCMeta):
    """The base class of estimators for tables of mixes.

    A subclass implements `_fit(training)` and `predict_values`, and stores its results in
    attributes with a trailing underscore.

    Attributes:
        schema_: The input columns and the target, with their roles and units.
        left_out_: For each reason, the indices of the rows that were excluded from the fit.
        ranking_: The result of an architecture search, or None.
    """

    def fit(
        self,
        X: pd.DataFrame | ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        dates: ArrayLike | RowTimes | None = None,
        schema: Schema | None = None,
        mixes: Integers | None = None,
        callback: FitCallback | None = None,
        cache: FitCache | None = None,
        row_limits: RowLimits | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: [rows, inputs], a frame or an array. Every column is an input.
            y: [rows], the measured results.
            groups: [rows], labels such as studies, whose rows stay in one inner fold. The rows of
                a mix always do.
            dates: [rows], each row's day of casting, as date objects or ISO 8601 strings.
                `StrengthRegressor` then predicts for the latest materials. Others ignore it.
            schema: The columns' roles and units, from a validated table. Without it they are
                inferred, and impossible rows and gross entry errors are excluded with a warning
                and listed in `left_out_`.
            mixes: [rows], each row's mix. Without it, mixes are inferred from the compositions.
            callback: An observer of the fit's progress.
            cache: A cache that shares searches among fits on the same rows, and saves checkpoints.
            row_limits: The sizes to which a large table is subsampled, or None for the defaults.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If a setting is invalid, `y`, `groups` or `dates` differs from `X` in
                length, or over half of the rows are invalid.
            ValueError: If `X` or `y` fails scikit-learn's validation.
        """
        frame, targets = self._validate_training_data(X, y)
        labels = None if groups is None else factorize_labels(groups)
        times = (
            dates if dates is None or isinstance(dates, RowTimes) else RowTimes.from_dates(dates)
        )
        for name, array in {"groups": labels, "dates": times and times.values}.items():
            if array is not None and array.shape != targets.shape:
                raise InputError(
                    f"{name} must have one entry for each of the {len(targets)} rows; "
                    f"got {array.size}."
                )
        self.left_out_: dict[str, list[int]] = {}
        if schema is None:
            schema = self._infer_schema(frame, targets, getattr(y, "name", None))
            self.left_out_ = _find_excluded_rows(schema.to_values(frame), targets, schema)
        excluded_rows = [row for rows in self.left_out_.values() for row in rows]
        keep_mask = ~np.isin(range(len(frame)), excluded_rows)
        values = schema.to_values(select_rows(frame, keep_mask))
        mixes = find_mixes(values, schema) if mixes is None else factorize_labels(mixes[keep_mask])
        group_indices = mixes if labels is None else merge_groups(mixes, labels[keep_mask])
        self.schema_ = schema
        self.ranking_: ArchitectureRanking | None = None
        data = values, targets[keep_mask], mixes, group_indices, schema, self._resolve_seed()
        cache = FitCache() if cache is None else cache.bind_data(*data)
        training = TrainingSet(*data, callback or FitCallback(), cache, row_limits or RowLimits())
        if times is None:
            self._fit(training)
        else:
            self._fit_over_time(training, times.select_rows(keep_mask))
        return self

    def predict(self, X: InputTable) -> Floats:
        """Predict the target.

        Args:
            X: A frame, matched by column name, or an array in the training order.

        Returns:
            [rows], in the unit of the training target.

        Raises:
            InputError: If an input column is missing, or a row has an impossible value or an
                ingredient or age that is not in the training data.
        """
        return self.predict_values(self._align_inputs(X).require_valid_values())

    def predict_with_interval(self, X: InputTable) -> tuple[Floats, Floats | None]:
        """Predict the target and, if the model has one, its 90% interval.

        Args:
            X: A frame, matched by column name, or an array in the training order.

        Returns:
            The predictions [rows], and the lower and upper bounds [2, rows] or None.
        """
        return self.predict(X), None

    def predict_at_times(
        self, X: InputTable, times: RowTimes | None
    ) -> tuple[Floats, Floats | None]:
        """Predict each row for the materials of its period, if the model follows a drift.

        Args:
            X: A frame, matched by column name, or an array in the training order.
            times: The time of each row, or None for the latest materials.

        Returns:
            The same as `predict_with_interval`.
        """
        return self.predict_with_interval(X)

    def report_tables(self) -> Tables:
        """Tabulate the fitted model for a report.

        Returns:
            Tables by name, for display only.
        """
        return {}

    @property
    def searches_architectures(self) -> bool:
        """Whether the fit sets `ranking_`."""
        return False

    def estimate_workload(self, row_count: int, input_count: int) -> Workload:
        """Estimate the work of one fit that a GPU could run, from which `device="auto"` decides.

        Args:
            row_count: The number of training rows.
            input_count: The number of inputs.

        Returns:
            The workload.
        """
        return NO_WORKLOAD

    @abstractmethod
    def _fit(self, training: TrainingSet) -> None:
        """Fit to validated rows."""

    def _fit_over_time(self, training: TrainingSet, times: RowTimes) -> None:
        """Fit to validated rows whose times are known. By default, the times are not used."""
        self._fit(training)

    @abstractmethod
    def predict_values(self, values: Floats) -> Floats:
        """Predict the target, without aligning or validating the inputs.

        Args:
            values: [rows, inputs], in the order, units and category codes of `schema_`.

        Returns:
            [rows], the predictions.
        """

    def _resolve_device(self, training: TrainingSet) -> torch.device:
        workload = self.estimate_workload(*training.values.shape)
        return resolve_device(getattr(self, "device", "cpu"), workload)

    def _resolve_seed(self) -> int:
        random_state = getattr(self, "random_state", 0)
        if isinstance(random_state, int | np.integer):
            return int(random_state)
        return int(check_random_state(random_state).randint(2**31))

    def _validate_training_data(
        self, X: pd.DataFrame | ArrayLike, y: ArrayLike | None
    ) -> tuple[pd.DataFrame, Floats]:
        if y is None:
            # scikit-learn's estimator checks require this wording.
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(X, pd.DataFrame) and len(X) > 1 and X.size:
            frame = validate_data(self, X, skip_check_array=True).infer_objects()
        else:
            frame = pd.DataFrame(self._validate_array(X, is_training=True))
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(frame.shape[1])])
        targets = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y"
        )
        if len(targets) != len(frame):
            raise InputError(f"X has {len(frame)} rows, but y has {len(targets)}.")
        return frame.set_axis(list(names), axis=1), targets

    def _validate_array(self, X: InputTable, is_training: bool) -> Floats:
        array: Floats = validate_data(
            self,
            X,
            reset=is_training,
            dtype=float,
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if is_training else 1,
        )
        return array

    def _infer_schema(self, frame: pd.DataFrame, targets: Floats, target_name: Hashable) -> Schema:
        name = target_name if isinstance(target_name, str) else "strength"
        units = dict(getattr(self, "units", None) or {})
        target = infer_target(name, targets, user_unit=units.pop(name, None))
        return infer_frame_schema(frame, target, getattr(self, "roles", None), units, targets)[0]

    def _align_inputs(self, X: InputTable) -> AlignedInputs:
        check_is_fitted(self, "schema_")
        if isinstance(X, pd.DataFrame | dict) and hasattr(self, "feature_names_in_"):
            return align_to_schema(X, self.schema_)
        return align_to_schema(self._validate_array(X, is_training=False), self.schema_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class ScaledRegressor(TableRegressor):
    """The base class of models on inputs and a target scaled to [-1, 1], with no derived feature.

    A subclass implements `_fit_scaled(X, y, training)` and `_predict_scaled(X)`.

    Attributes:
        encoder_: The imputation and scaling of the inputs.
        target_scale_: The scaling of the target.
    """

    def _fit(self, training: TrainingSet) -> None:
        self.encoder_ = Encoder.fit_min_max(training.values, training.schema)
        self.target_scale_ = TargetScale.fit_min_max(training.targets)
        self._fit_scaled(
            self.encoder_(training.values), self.target_scale_(training.targets), training
        )

    def predict_values(self, values: Floats) -> Floats:
        """Predict the target in chunks, without aligning or validating the inputs.

        Args:
            values: [rows, inputs], in the order, units and category codes of `schema_`.

        Returns:
            [rows], the predictions.
        """
        chunks = np.split(values, range(PREDICTION_CHUNK_SIZE, len(values), PREDICTION_CHUNK_SIZE))
        scaled = np.concatenate([self._predict_scaled(self.encoder_(chunk)) for chunk in chunks])
        return self.target_scale_.inverse_transform(scaled)

    @abstractmethod
    def _fit_scaled(self, X: Floats, y: Floats, training: TrainingSet) -> None:
        """Fit to scaled features `X` [rows, features] and the scaled target `y` [rows]."""

    @abstractmethod
    def _predict_scaled(self, X: Floats) -> Floats:
        """Predict the scaled target [rows] from scaled features `X` [rows, features]."""


def _find_excluded_rows(values: Floats, targets: Floats, schema: Schema) -> dict[str, list[int]]:
    """Find the invalid rows, and warn of them. A table with no recognised ingredient has none."""
    if not schema.get_indices(INGREDIENTS):
        return {}
    rows_by_reason = {
        reason: np.flatnonzero(mask).tolist()
        for reason, mask in find_invalid_rows(values, targets, schema).items()
        if mask.any()
    }
    summary = "; ".join(
        f"{reason} ({format_row_ranges(rows)}, from 0)" for reason, rows in rows_by_reason.items()
    )
    if len({row for rows in rows_by_reason.values() for row in rows}) > len(targets) / 2:
        raise InputError(
            f"Over half of the rows of X cannot be concrete: {summary}. Pass unscaled contents."
        )
    if rows_by_reason:
        warnings.warn(f"Excluded from the fit: {summary}.", stacklevel=3)
    return rows_by_reason
