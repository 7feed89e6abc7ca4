import json
from importlib.resources import files

import numpy as np

from concrete_torch.metrics import compute_rmse
from concrete_torch.models.prior import Prior, SourceTable, fit_prior
from concrete_torch.models.prior.model import WEIGHT_COUNT


def test_packaged_prior_is_small_credited_and_monotone():
    packaged = json.loads(files("concrete_torch.models.prior").joinpath("prior.json").read_text())
    sources = packaged["sources"].values()
    weight_sets = [packaged["weights"], *(source["weights_without"] for source in sources)]
    assert sum(map(len, weight_sets)) < 300
    assert all("CC BY" in source["credit"] or "MIT" in source["credit"] for source in sources)
    for weights in weight_sets:
        hidden, output = Prior(tuple(weights), "").layers
        assert hidden[:, 0].max() <= 0 <= min(hidden[:, 1].min(), output[:-1].min())


def test_common_function_is_recovered_from_tables_with_different_offsets():
    scores = np.random.default_rng(0).normal(size=(600, 9))
    targets = 6 - np.tanh(0.5 * scores[:, 0]) + 0.5 * np.tanh(scores[:, 1])
    tables = zip(np.split(scores, 2), np.split(targets, 2), (-0.5, 0.5), strict=True)
    sources = [SourceTable(X, y + offset, np.arange(300)) for X, y, offset in tables]
    weights = fit_prior(sources, 1e-4)
    hidden, output = Prior(weights, "").layers
    predicted = np.tanh(scores @ hidden[:, :-1].T + hidden[:, -1]) @ output[:-1] + output[-1]
    assert len(weights) == WEIGHT_COUNT
    assert compute_rmse(targets, predicted) < 0.05
