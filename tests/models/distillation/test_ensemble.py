"""An ensemble's export approximates the model, and contains no training composition."""

import runpy

import numpy as np
import pytest

from concrete_torch.metrics import compute_rmse
from concrete_torch.models.distillation import distill_ensemble


def list_leaf_values(value):
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in list_leaf_values(item)]
    return [value]


def test_model_of_only_networks_is_retained_exactly(fitted, yeh):
    distilled, X = distill_ensemble(fitted.model_), yeh.iloc[::20, :-1]
    assert not distilled.approximation_notice
    np.testing.assert_allclose(distilled.model.predict(X), fitted.predict(X), rtol=1e-12)


def test_export_approximates_the_ensemble_and_reports_its_error(run, blend, small, capsys):
    blend.save("model.safetensors")
    run("export", "run=model.safetensors", "out=model.py")
    exported = runpy.run_path("model.py")
    X = small.iloc[::5, :-1] * np.random.default_rng(0).uniform(0.98, 1.02, (24, 8))
    predicted = np.array([exported["predict"](row) for row in X.to_dict("records")])
    rms_error = compute_rmse(blend.predict(X), predicted)
    assert 0 < rms_error < 0.8
    reported = float(capsys.readouterr().out.split("differs from predict by ")[1].split()[0])
    assert reported == pytest.approx(rms_error, abs=0.5)

    # The ranges include individual training values, but never all the contents of one row.
    exported_values = set(list_leaf_values(exported["_MODEL"]))
    assert small.iloc[:, :7].isin(exported_values).all(axis=1).sum() == 0
