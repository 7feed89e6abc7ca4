from pathlib import Path

import pandas as pd
import pytest
import torch

from concrete_torch.compare import COMMAND
from concrete_torch.errors import InputError
from concrete_torch.estimators.m5p import M5PRegressor
from concrete_torch.metrics import METRIC_LABELS, compute_rmse

SMALL_BUDGET_ARGUMENTS = [
    "folds=2",
    "experiment.weights.iterations=4",
    "experiment.tuning.population=2",
    "experiment.tuning.iterations=2",
    "experiment.tuning.folds=2",
    "experiment.architectures.population=3",
    "experiment.architectures.iterations=2",
    "out=a",
]


def test_a_failed_model_does_not_stop_the_others(run, small_csv, monkeypatch):
    monkeypatch.setattr(M5PRegressor, "_fit", lambda self, training: 1 / 0)
    run("compare", f"data.path={small_csv}", *SMALL_BUDGET_ARGUMENTS, "ingredient=Water")
    table = pd.read_csv("a/comparison.csv").set_index("model")
    assert set(METRIC_LABELS) < set(table.columns)
    assert table["error"].dropna().to_dict() == {"M5P tree": "ZeroDivisionError: division by zero"}
    assert {
        "Networks",
        "Blend",
        "Gaussian process",
        "ANN-GOA",
        "SOA-RF",
        "ELM",
        "Extra trees",
    } < set(table["rmse"].dropna().index)
    predictions = pd.read_csv("a/predictions.csv")
    assert predictions.groupby("mix")["fold"].nunique().max() == 1
    assert table["rmse"]["ELM"] == pytest.approx(
        compute_rmse(predictions["measured"], predictions["ELM"])
    )
    report = Path("a/report.html").read_text("utf-8")
    assert all(
        text in report
        for text in ("ZeroDivisionError", "no detectable difference", "Taylor diagram", "PAWN")
    )


def test_kandiri_protocol_reports_the_selection_folds(run, small):
    small.rename(columns={"fine_aggregate": "FA"}).to_csv("rac.csv", index=False)
    run(
        "compare",
        "experiment=kandiri2021",
        "data=rac",
        "data.path=rac.csv",
        *SMALL_BUDGET_ARGUMENTS,
    )
    assert pd.read_csv("a/comparison.csv").groupby("protocol")["rmse"].count().to_dict() == {
        "held_out": 7,
        "paper": 7,
    }
    paper = pd.read_csv("a/predictions.csv").query("protocol == 'paper'")
    assert paper.groupby("mix")["fold"].nunique().max() > 1
    fold_rmses = [
        compute_rmse(rows["measured"], rows["ANN-SSA"]) for _, rows in paper.groupby("fold")
    ]
    fitness = pd.read_csv("a/tables/ann_ssa_architectures_paper.csv")["fitness"][0]
    assert (len(fold_rmses), sum(fold_rmses) / 5) == pytest.approx((5, fitness), rel=1e-4)
    assert "FA,fine aggregate" in Path("a/tables/columns.csv").read_text("utf-8")
    assert Path("a/figures/m5p_tree_paper.png").exists()
    assert "claims no reproduction" in Path("a/report.html").read_text("utf-8")


def test_li_protocol_sweeps_populations_on_one_split(run, small):
    # Yeh's fly ash is relabelled only to give the table the shape of Li's.
    small.drop(columns="blast_furnace_slag").rename(columns={"fly_ash": "RHA"}).to_csv(
        "rha.csv", index=False
    )
    models = (
        "models=[cmrsa_ann,cmrsa_ann_lm,ann,elm,soa_svm,linear,linear_printed,linear_corrected]"
    )
    run(
        "compare",
        "experiment=li2023",
        "data=rha",
        "data.path=rha.csv",
        models,
        *SMALL_BUDGET_ARGUMENTS,
        "experiment.paper_populations=[3,5]",
    )
    assert pd.read_csv("a/comparison.csv").groupby("protocol")["rmse"].count().to_dict() == {
        "held_out": 8,
        "paper": 8,
    }
    assert pd.read_csv("a/predictions.csv")["protocol"].value_counts().to_dict() == {
        "held_out": 120,
        "paper": 24,
    }
    assert pd.read_csv("a/tables/cmrsa_ann_populations_paper.csv")["population"].tolist() == [3, 5]
    for model in ("ann", "elm"):
        sizes = pd.read_csv(f"a/tables/{model}_sizes_paper.csv")
        assert (len(sizes), sizes["chosen"].idxmax()) == (10, sizes["training RMSE"].idxmin())


def test_a_run_in_which_no_model_finishes_fails(run, small_csv, monkeypatch):
    monkeypatch.setattr(M5PRegressor, "_fit", lambda self, training: 1 / 0)
    with pytest.raises(InputError, match=r"No model finished.*ZeroDivisionError"):
        run("compare", f"data.path={small_csv}", "models=[m5p]", *SMALL_BUDGET_ARGUMENTS)


def test_running_out_of_gpu_memory_gives_one_line_and_a_resumable_run(run, small_csv, monkeypatch):
    def raise_out_of_memory(self, training):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee ...")

    with monkeypatch.context() as patch:
        patch.setattr(M5PRegressor, "_fit", raise_out_of_memory)
        arguments = [
            f"data.path={small_csv}",
            "models=[linear,m5p]",
            "report=false",
            *SMALL_BUDGET_ARGUMENTS,
        ]
        patch.setattr("sys.argv", ["compare", *arguments])
        with pytest.raises(SystemExit, match=r"^Error: the GPU ran out.*resume=a$"):
            COMMAND.main()
    run("compare", "resume=a", "device=cpu")
    assert pd.read_csv("a/comparison.csv")["rmse"].count() == 2


def test_a_hyperparameter_applies_to_the_models_whose_optimiser_declares_it(run, small_csv):
    arguments = [f"data.path={small_csv}", *SMALL_BUDGET_ARGUMENTS, "report=false"]
    arguments += ["models=[cmrsa_ann,random_ann,linear]", "experiment.weights.iterations=20"]
    run("compare", *arguments, "out=default")
    run("compare", *arguments, "optimizer.beta=0.9", "optimizer.timeout=600", "out=changed")
    default, changed = (pd.read_csv(f"{out}/comparison.csv") for out in ("default", "changed"))
    assert (default["rmse"] != changed["rmse"]).tolist() == [True, False, False]
    with pytest.raises(InputError, match=r"no setting 'optimizer\.crossover_rate'"):
        run("compare", *arguments, "optimizer.crossover_rate=0.6")
