"""Regressors from other libraries, with this package's folds and input validation."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from concrete_torch.arrays import Floats
from concrete_torch.data.features import Encoder
from concrete_torch.errors import InputError, format_suggestion
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.models.fitting.training_set import TrainingSet

# The label and the class of each model in the `boosting` extra.
BOOSTERS = {
    "xgboost": ("XGBoost", "xgboost.XGBRegressor"),
    "catboost": ("CatBoost", "catboost.CatBoostRegressor"),
    "lightgbm": ("LightGBM", "lightgbm.LGBMRegressor"),
}
# These suppress the log of each boosting round and CatBoost's output directory. CatBoost's
# `get_params` lists only the parameters that were passed, so `random_state` must be among them.
_DEFAULT_PARAMS: dict[str, dict[str, Any]] = {
    "catboost": {"verbose": 0, "allow_writing_files": False, "random_state": 0},
    "lightgbm": {"verbose": -1},
}
# The aliases of each parameter that this module sets. CatBoost rejects two aliases of one
# parameter, and the other libraries silently ignore one of them.
_ALIASES: dict[str, tuple[set[str], ...]] = {
    "catboost": (
        {"random_state", "random_seed"},
        {"verbose", "silent", "logging_level", "verbose_eval"},
    ),
    "lightgbm": ({"random_state", "random_seed", "seed"}, {"verbose", "verbosity"}),
    "xgboost": ({"random_state", "seed"},),
}


class ExternalRegressor(TableRegressor):
    """A wrapper for any regressor with scikit-learn's interface.

    Inputs are imputed and scaled to [-1, 1]. The target is not scaled.

    Args:
        estimator: The regressor, which is cloned for each fit.

    Attributes:
        estimator_: The fitted clone.
        encoder_: The imputation and the scaling of the inputs.
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    @property
    def library(self) -> str:
        """The name and the version of the estimator's library."""
        name = type(self.estimator).__module__.partition(".")[0]
        return f"{name} {getattr(import_module(name), '__version__', '')}".strip()

    def _fit(self, training: TrainingSet) -> None:
        self.encoder_ = Encoder.fit_min_max(training.values, training.schema)
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(self.encoder_(training.values), training.targets)

    def predict_values(self, values: Floats) -> Floats:
        """Predict from aligned inputs.

        Args:
            values: [rows, inputs], in the schema's order, units and category codes.

        Returns:
            [rows], in the target's unit.
        """
        predictions = self.estimator_.predict(self.encoder_(values))
        return np.asarray(predictions, float).reshape(len(values))


def import_regressor(
    path: str, params: Mapping[str, Any], device: str, seed: int
) -> TableRegressor:
    """Import and construct a regressor.

    Importing executes code, so `path` must come from the user and never from a stored file.

    Args:
        path: The class's qualified name, such as "sklearn.svm.SVR".
        params: The constructor's keyword arguments.
        device: The default for `device`. Only a `TableRegressor` receives it, because other
            libraries use different values.
        seed: The default for `random_state`.

    Returns:
        The regressor, wrapped in `ExternalRegressor` unless it is a `TableRegressor`.

    Raises:
        InputError: If `path` is not an importable regressor, or it does not accept `params`.
    """
    regressor_class, library = _import_regressor_class(path), path.partition(".")[0]
    overridden = set(params)
    for aliases in _ALIASES.get(library, ()):
        if len(duplicates := sorted(aliases & set(params))) > 1:
            raise InputError(
                f"{' and '.join(duplicates)} are aliases of one setting of '{path}'. Give only one."
            )
        overridden |= aliases if duplicates else set()
    defaults = {k: v for k, v in _DEFAULT_PARAMS.get(library, {}).items() if k not in overridden}
    try:
        estimator = regressor_class(**defaults, **params)
    except TypeError as error:
        raise InputError(f"Cannot construct '{path}': {error}. Check its params.") from error
    is_native = isinstance(estimator, TableRegressor)
    run_params = {"random_state": seed} | ({"device": device} if is_native else {})
    settable = estimator.get_params().keys() - overridden
    estimator.set_params(**{name: value for name, value in run_params.items() if name in settable})
    return estimator if is_native else ExternalRegressor(estimator)


def _import_regressor_class(path: str) -> type:
    module_name, _, name = path.rpartition(".")
    if not all(part.isidentifier() for part in path.split(".")):
        raise InputError(f"'{path}' is not a class's full name, such as sklearn.svm.SVR.")
    try:
        module = import_module(module_name)
    except ImportError as error:
        remedy = ' Install it with pip install ".[boosting]".' * (module_name in BOOSTERS)
        raise InputError(f"Cannot import '{path}': {error}.{remedy}") from error
    regressor_class = getattr(module, name, None)
    if not isinstance(regressor_class, type):
        suggestion = format_suggestion(name, dir(module))
        raise InputError(f"'{module_name}' has no class '{name}'.{suggestion}")
    # A classifier has the same methods, but would treat each target value as a class.
    is_classifier = any("Classifier" in base.__name__ for base in regressor_class.__mro__)
    has_methods = all(hasattr(regressor_class, m) for m in ("fit", "predict", "get_params"))
    if is_classifier or not has_methods:
        raise InputError(
            f"'{path}' is not a scikit-learn regressor. Name one, such as sklearn.svm.SVR."
        )
    return regressor_class
