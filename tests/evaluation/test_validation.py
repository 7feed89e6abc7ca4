from dataclasses import replace

import numpy as np
import torch

from concrete_torch.estimators.linear import LinearFormulaRegressor
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry
from concrete_torch.evaluation.splits import build_cross_validation_protocol
from concrete_torch.evaluation.validation import compute_validation_mse, list_outer_splits


def test_a_splits_test_rows_do_not_affect_its_validation_error(read_table, small):
    dataset = read_table(small)
    protocol = build_cross_validation_protocol(dataset, "mix", 3, 0)
    plan = EvaluationPlan(protocol, [ModelEntry("linear", "Linear", LinearFormulaRegressor())])
    test_mask = list_outer_splits(protocol)[0].test_mask
    changed = replace(dataset, strength=np.where(test_mask, 150.0, dataset.strength))
    before, after = (
        compute_validation_mse(table, plan, 0, torch.device("cpu"))[0]
        for table in (dataset, changed)
    )
    assert after[0] == before[0]
    assert not np.isclose(after[1:], before[1:]).any()
