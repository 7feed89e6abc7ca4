import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from concrete_torch import StrengthRegressor, load
from concrete_torch.errors import InputError
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.neural import searches
from concrete_torch.networks.architecture_search import search_architecture


def read_metrics(run_directory):
    return json.loads(Path(run_directory, "metrics.json").read_text("utf-8"))


def test_a_default_run_writes_every_documented_output(run, small, small_csv, capsys):
    run("train", f"data.path={small_csv}")
    (run_directory,) = Path("runs").iterdir()
    metrics, predictions = (
        read_metrics(run_directory),
        pd.read_csv(run_directory / "predictions.csv"),
    )
    assert (metrics["rows"], metrics["unit"], metrics["features"]) == (
        120,
        "MPa",
        list(small.columns[:-1]),
    )
    assert list(predictions.columns) == [
        "row",
        "mix",
        "fold",
        "measured",
        "predicted",
        "lower",
        "upper",
    ]
    assert predictions.groupby("mix")["fold"].nunique().max() == 1
    assert metrics["held_out"]["rmse"] == pytest.approx(
        compute_rmse(predictions["measured"], predictions["predicted"])
    )
    assert metrics["held_out"]["coverage"] == predictions.eval("lower <= measured <= upper").mean()
    output = capsys.readouterr()
    assert "The age is 'age', by its name." in output.out
    assert f"Device: {metrics['device']}" in output.out
    assert output.err == ""

    X = small.iloc[:, :-1]
    np.testing.assert_allclose(
        load(run_directory).predict(X), StrengthRegressor().fit(X, small.iloc[:, -1]).predict(X)
    )
    report = (run_directory / "report.html").read_text("utf-8")
    assert metrics["data_sha256"] in report
    assert (
        report.count("<img")
        == len(list(run_directory.glob("figures/*.png")))
        == len(list(run_directory.glob("figures/*.svg")))
        > 0
    )
    assert (
        report.count("<table")
        == len(list(run_directory.glob("tables/*.csv")))
        == len(list(run_directory.glob("tables/*.tex")))
    )
    assert "http" not in report.replace("http-equiv", "")
    assert not (run_directory / "checkpoints").exists()

    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    tags = events.Tags()
    assert {
        "convergence/best_fitness",
        "convergence/mean_fitness",
        "convergence/mse_in_lm",
        "diagnostics/diversity",
        "diagnostics/log10_damping",
    } < set(tags["scalars"])
    # TensorBoard opens on the first two groups of tags.
    expanded_groups = sorted({tag.partition("/")[0] for tag in tags["scalars"] + tags["images"]})[
        :2
    ]
    assert all(
        len(events.Scalars(t)) > 1 for t in tags["scalars"] if t.startswith(tuple(expanded_groups))
    )
    assert (len(tags["histograms"]), tags["images"]) == (3, ["predicted_vs_measured"])
    assert events.Scalars("held_out/rmse")[0].value == pytest.approx(metrics["held_out"]["rmse"])
    assert events.PluginTagToContent("hparams")
    assert len(list((run_directory / "tensorboard").iterdir())) == 1


@pytest.mark.parametrize(
    "search", [["search.detail=true"], ["search=architecture", "optimizer.population=3"]]
)
def test_changing_a_folds_targets_leaves_its_predictions_unchanged(train, small, search):
    train("out=before", *search)
    before = pd.read_csv("before/predictions.csv")
    test_mask = before["fold"] == 0
    small.assign(compressive_strength=small["compressive_strength"].mask(test_mask, 150.0)).to_csv(
        "changed.csv", index=False
    )
    train("out=after", "data.path=changed.csv", *search)
    after, columns = pd.read_csv("after/predictions.csv"), ["fold", "predicted", "lower", "upper"]
    pd.testing.assert_frame_equal(
        after[test_mask][columns], before[test_mask][columns], check_exact=True
    )
    assert not np.allclose(after["predicted"][~test_mask], before["predicted"][~test_mask])


def test_a_row_split_is_labelled(train, capsys):
    train("split=row", "out=a")
    assert pd.read_csv("a/predictions.csv").groupby("mix")["fold"].nunique().max() > 1
    assert (read_metrics("a")["split"], read_metrics("a")["protocol"]) == ("row", "row_split")
    assert "optimistic" in capsys.readouterr().out


def test_exhaustive_search_has_no_outer_folds(train, monkeypatch, capsys):
    # A single unit for each layer leaves three architectures to score.
    monkeypatch.setattr(searches, "search_architecture", partial(search_architecture, units=1))
    train("search=architecture", "optimizer=exhaustive", "out=a", "report=true")
    assert (read_metrics("a")["held_out"], read_metrics("a")["protocol"]) == (None, "selection")
    assert sorted(pd.read_csv("a/architectures.csv")["hidden units"]) == ["1", "1-1", "1-1-1"]
    assert "How close each optimiser comes" in capsys.readouterr().out


def test_names_need_only_shell_quoting_and_are_never_evaluated(train, small):
    names = {
        "cement": "=1+1",
        "water": "<script>alert(1)</script>",
        "fly_ash": "$x_1$ ${oc.env:HOME}",
        "compressive_strength": "Résultat, 强度 (MPa)",
    }
    small.rename(columns=names).assign(**{"a, [b]": 1.5}).to_csv(
        "Lab (2026), béton ${x}.csv", index=False
    )
    train(
        "data.path=Lab (2026), béton ${x}.csv",
        "data.target=Résultat, 强度 (MPa)",
        'data.ignore=["a, [b]", superplasticizer]',
        "data.roles.fly_ash=$x_1$ ${oc.env:HOME}",
        "out=my run (1)",
        "report=true",
    )
    run_directory = Path("my run (1)")
    assert read_metrics(run_directory)["target"] == names["compressive_strength"]
    assert "superplasticizer" not in read_metrics(run_directory)["features"]
    assert (
        OmegaConf.load(run_directory / ".hydra/config.yaml").data.roles.fly_ash == names["fly_ash"]
    )
    assert "<script>" not in (run_directory / "report.html").read_text("utf-8")
    assert "\n'=1+1," in (run_directory / "tables/columns.csv").read_text("utf-8")
    assert r"\$x\_1\$ \$\{oc.env:HOME\}" in (run_directory / "tables/columns.tex").read_text(
        "utf-8"
    )
    assert "$x_1$" in (run_directory / "figures/pawn.svg").read_text("utf-8")
    text = (
        EventAccumulator(str(run_directory / "tensorboard"))
        .Reload()
        .Tensors("data/text_summary")[0]
    )
    assert b"&lt;script&gt;" in text.tensor_proto.string_val[0]


def test_a_hyperparameter_changes_the_result_and_is_saved(train):
    arguments = ["optimizer=ga", "refine=false"]
    train(*arguments, "out=default")
    train(*arguments, "+optimizer.mutation_rate=0.9", "out=changed")
    assert read_metrics("changed")["held_out"] != read_metrics("default")["held_out"]
    assert OmegaConf.load("changed/.hydra/config.yaml").optimizer.mutation_rate == 0.9
    with pytest.raises(InputError, match="mutation_rate"):
        train(*arguments, "optimizer.mutation_rate=2")


def test_a_timeout_ends_each_search(train):
    train("refine=false", "optimizer.iterations=100000000", "optimizer.timeout=0.05", "out=a")
    assert read_metrics("a")["held_out"]["rmse"] > 0
