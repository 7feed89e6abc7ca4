from dataclasses import replace

import numpy as np
import pytest
from labs import STRENGTH, make_lab_table
from problems import make_training_set

from concrete_torch import StrengthRegressor
from concrete_torch.data.features import Encoder
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.inference.targets import infer_target
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.fitting.outliers import replace_outlying_targets


def replace_outliers(training, rows=(), factor=1.0):
    """Multiply `rows` by `factor`. Return the replaced rows and the resulting targets."""
    targets = training.targets.copy()
    targets[list(rows)] *= factor
    encoder = Encoder.fit_derived(training.values, training.schema)
    result = replace_outlying_targets(replace(training, targets=targets), encoder)
    return np.flatnonzero(result != targets).tolist(), result


@pytest.mark.parametrize("factor", [0.1, 10])
@pytest.mark.parametrize(
    "design", [(120, (28,), 1), (40, (3, 7, 28), 1), (15, (28,), 2), (250, (7, 28, 90), 1)]
)
def test_isolated_typos_are_replaced_by_predictions(design, factor):
    for seed in range(3):
        training = make_training_set(*design, seed=seed)
        assert replace_outliers(training)[0] == []
        rows = sorted(np.random.default_rng(seed).choice(len(training.targets), 1).tolist())
        replaced_rows, targets = replace_outliers(training, rows, factor)
        assert replaced_rows == rows
        assert targets[rows] == pytest.approx(training.targets[rows], rel=0.3)


def test_two_typos_do_not_mask_each_other():
    assert replace_outliers(make_training_set(120, (28,)), [5, 70], 0.1)[0] == [5, 70]


def test_mix_that_is_weak_at_every_age_is_retained():
    assert replace_outliers(make_training_set(60, (7, 28)), [10, 11], 0.1)[0] == []


def test_cluster_of_weak_mixes_is_retained():
    training = make_training_set(120, (28,))
    X = Encoder.fit_derived(training.values, training.schema)(training.values)
    rows = np.linalg.norm(X - X[0], axis=1).argsort()[:4]
    assert replace_outliers(training, rows, 0.1)[0] == []


@pytest.mark.parametrize(("mixes", "factor"), [(19, 0.1), (60, -1)])
def test_small_tables_and_signed_targets_are_unchanged(mixes, factor):
    assert replace_outliers(make_training_set(mixes, (28,)), [3], factor)[0] == []


def test_tenfold_typo_raises_error_on_other_mixes_by_at_most_ten_percent():
    inputs = make_lab_table(320, (28,))
    targets, errors = inputs.pop(STRENGTH).to_numpy(), []
    schema = infer_frame_schema(inputs, infer_target(STRENGTH, targets), None, {})[0]
    for factor in (1, 0.1, 10):
        y = targets[:120] * np.where(np.arange(120) == 7, factor, 1)
        model = StrengthRegressor().fit(inputs[:120], y, schema=schema)
        errors.append(compute_rmse(targets[120:], model.predict(inputs[120:])))
    assert max(errors[1:]) <= 1.1 * errors[0]
