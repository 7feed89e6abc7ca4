"""Other libraries' models in `compare`, and the models and events that it saves."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from concrete_torch import load
from concrete_torch.errors import InputError
from concrete_torch.estimators.external import BOOSTERS
from concrete_torch.estimators.m5p import M5PRegressor
from concrete_torch.metrics import compute_rmse

KNN_CLASS_NAME = "sklearn.neighbors.KNeighborsRegressor"


@pytest.fixture
def compare(run, small_csv):
    defaults = [f"data.path={small_csv}", "folds=2", "report=false", "out=a"]
    return lambda *arguments: run("compare", *defaults, *arguments)


def test_imported_class_receives_its_params_and_the_common_folds(compare, small):
    compare(f"models=[linear,{KNN_CLASS_NAME}]", "params.KNeighborsRegressor.n_neighbors=1")
    predictions = pd.read_csv("a/predictions.csv")
    X, y, is_test = small.iloc[:, :-1], small.iloc[:, -1], predictions["fold"] == 0
    reference = make_pipeline(MinMaxScaler(), KNeighborsRegressor(1)).fit(X[~is_test], y[~is_test])
    is_close = np.isclose(
        predictions["KNeighborsRegressor"][is_test], reference.predict(X[is_test])
    )
    assert is_close.mean() > 0.95  # rounding breaks ties


@pytest.mark.parametrize("key", BOOSTERS)
def test_booster_prints_no_log_and_writes_no_extra_files(compare, key, capfd):
    pytest.importorskip(key)
    compare(f"models=[{key}]", f"params.{key}.n_estimators=20", "quiet=true")
    (row,) = pd.read_csv("a/comparison.csv").itertuples()
    assert (row.model, row.train_r2 > 0.5) == (BOOSTERS[key][0], True)
    output = capfd.readouterr()
    assert (output.out.count("\n"), output.err, list(Path().iterdir())) == (2, "", [Path("a")])


@pytest.mark.parametrize(
    ("key", "alias"),
    [
        *[("catboost", "random_seed=7"), ("catboost", "silent=true")],
        *[("catboost", "logging_level=Silent"), ("lightgbm", "seed=7"), ("xgboost", "seed=7")],
    ],
)
def test_an_alias_replaces_the_default_of_its_setting(compare, key, alias):
    pytest.importorskip(key)
    settings = [f"models=[{key}]", f"params.{key}.n_estimators=10", f"params.{key}.subsample=0.6"]
    settings += ["params.lightgbm.subsample_freq=1"] * (key == "lightgbm")
    compare(*settings, f"params.{key}.{alias}")
    seed = 7 if alias.endswith("=7") else 0
    compare(*settings, f"params.{key}.random_state={seed}", "out=expected")
    assert Path("a/predictions.csv").read_bytes() == Path("expected/predictions.csv").read_bytes()


def test_two_aliases_of_one_setting_are_rejected(compare):
    pytest.importorskip("catboost")
    with pytest.raises(InputError, match="silent and verbose are aliases"):
        compare("models=[catboost]", "params.catboost.silent=true", "params.catboost.verbose=0")
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["models=[xgboost]"], r"pip install .*\[boosting\]"),
        (["models=[sklearn.svm.SVRR]"], "Did you mean 'SVR'"),
        (["models=[sklearn.svm.SVC]"], "not a scikit-learn regressor"),
        (["models=[pathlib.Path]"], "not a scikit-learn regressor"),
        (["models=[sklearn.svm.SVR]", "params.SVR.c=1"], "Cannot construct .*'c'"),
        (["models=[m5p]", "params.SVR.C=1"], "params must be one of m5p"),
        (["models=[m5p]", "explain=elm"], "explain must be one of m5p"),
        (["models=[m5p]", "manuscript=true"], "leave out report=false"),
        (["models=[m5p,elm]", "+labels.m5p=ELM"], "the same name"),
    ],
)
def test_invalid_argument_is_rejected_before_any_fit(compare, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match=message):
        compare(*arguments)
    assert not Path("a").exists()


def test_stored_settings_cannot_trigger_an_import(compare, run, monkeypatch, tmp_path):
    def raise_interrupt(self, training):
        raise KeyboardInterrupt

    Path("user_module.py").write_text("from sklearn.linear_model import Ridge as Model")
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(M5PRegressor, "_fit", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            compare("models=[user_module.Model,m5p]", "params.Model.alpha=2")
    del sys.modules["user_module"]
    for overrides in ([], ["models=[m5p]"]):
        with pytest.raises(InputError, match=r"not enough to import.*\[user_module.Model,m5p\]"):
            run("compare", "resume=a", *overrides)
    with pytest.raises(InputError, match=r"params.Model.alpha=2"):
        run("compare", "resume=a", "models=[user_module.Model,m5p]")
    assert "user_module" not in sys.modules
    run("compare", "resume=a", "models=[user_module.Model,m5p]", "params.Model.alpha=2")
    assert pd.read_csv("a/comparison.csv")["rmse"].count() == 2
    del sys.modules["user_module"]
    run("compare", "resume=a")
    assert "user_module" not in sys.modules


def test_native_models_are_saved_and_their_searches_use_one_tensorboard_tag(compare, run, small):
    models = "models=[gaussian_process,cmrsa_ann,random_ann,linear]"
    compare(models, "experiment.weights.iterations=4", "explain=CMRSA-ANN")
    X, y = small.iloc[:, :-1], small.iloc[:, -1]
    scores = pd.read_csv("a/comparison.csv", index_col=0)["train_rmse"]
    for directory, model in (("a", "CMRSA-ANN"), ("a/models/gaussian_process", "Gaussian process")):
        assert compute_rmse(y, load(directory).predict(X)) == pytest.approx(scores[model], rel=1e-5)
    # The intervals of a paper's network are calibrated on the outer folds' errors.
    saved, out_of_fold = load("a"), pd.read_csv("a/predictions.csv")["CMRSA-ANN"]
    np.testing.assert_allclose(
        saved.domain.out_of_fold_errors * saved.target_scale.scale, out_of_fold - y
    )
    assert y.between(*saved.predict_interval(X, 0.99)).mean() > 0.9
    run("export", "run=a/models/random_ann", "out=model.py")
    exported = list(map(runpy.run_path("model.py")["predict"], X.to_dict("records")))
    assert compute_rmse(y, exported) == pytest.approx(scores["Random-ANN"], rel=1e-5)

    for key, model in (("cmrsa_ann", "CMRSA-ANN"), ("random_ann", "Random-ANN")):
        curve = (
            EventAccumulator(f"a/tensorboard/{key}").Reload().Scalars("convergence/all_searches")
        )
        assert (len(curve) > 3, curve[-1].value) == (True, pytest.approx(scores[model], rel=1e-4))

    Path("a/models/user_file.txt").touch()
    compare("models=[linear]", "overwrite=true")
    remaining = [
        *Path("a/models").iterdir(),
        *Path("a/tensorboard").iterdir(),
        *Path("a").glob("model.*"),
    ]
    assert [path.name for path in remaining] == ["user_file.txt", "linear"]
