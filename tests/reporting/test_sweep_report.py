import math
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from sweep_runs import make_sweep_runs

from concrete_torch.errors import InputError
from concrete_torch.evaluation.sweep.analysis import analyze_sweep
from concrete_torch.evaluation.sweep.records import ConvergenceCurve, SweepRun
from concrete_torch.reporting.sweep_report import describe_sweep, write_sweep_report

THREE_OPTIMIZERS = {"ga": 0.0, "de": 1.0, "pso": 1.0}


def list_figures(directory):
    return {path.stem for path in directory.glob("figures/*.svg")}


def test_manuscript_has_every_figure_and_table_with_the_users_labels(tmp_path):
    runs = make_sweep_runs({"20": 0.0, "40": 1.0, "80": 1.0}, key="optimizer.population")
    labels = {"population=20": "Small <N>", "unused": "x"}
    warnings = write_sweep_report(tmp_path, analyze_sweep(runs), manuscript=True, labels=labels)
    assert warnings == ["labels.unused matches no column, model or title."]
    assert (
        list_figures(tmp_path)
        == {path.stem for path in tmp_path.glob("figures/*.pdf")}
        == {
            "convergence",
            "box_plots",
            "box_plots_final_fitness",
            "critical_difference",
            "error_against_optimizer_population",
        }
    )
    tests = pd.read_csv(tmp_path / "pairwise_tests.csv")
    assert tests["significant"].tolist() == [True, True, False]
    assert tests["first"][0] == "population=20"
    header, best, *_ = docx.Document(tmp_path / "tables/all_tables.docx").tables[0].rows
    cells = {title.text: cell.text for title, cell in zip(header.cells, best.cells, strict=True)}
    scores = [run.test_rmse for run in runs[:12]]
    assert cells["Configuration"] == "Small <N>"
    assert [
        float(cells[title]) for title in ("Best", "Mean", "Standard deviation", "Worst")
    ] == pytest.approx(
        [min(scores), np.mean(scores), np.std(scores, ddof=1), max(scores)], abs=1e-3
    )
    html = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in html for text in ("Friedman", "Holm", "other tables", "Small &lt;N&gt;"))


@pytest.mark.parametrize(
    ("runs", "expected_figures", "expected_text"),
    [
        (
            make_sweep_runs(THREE_OPTIMIZERS, [0], convergence=None),
            {"box_plots"},
            "No difference can be tested",
        ),
        (
            make_sweep_runs({"ga": 0.0}, convergence=None),
            {"box_plots"},
            "The mean held-out RMSE is",
        ),
        (
            make_sweep_runs({"ga": 0.0, "de": 1.0}, convergence=None),
            {"box_plots"},
            "ga is significantly better than de",
        ),
        (
            [SweepRun({"optimizer": name}, seed, 5.0) for name in "abc" for seed in range(3)],
            {"box_plots", "critical_difference"},
            "no effect",
        ),
        (
            [
                *make_sweep_runs({"ga": 0.0}, convergence=None),
                SweepRun({"optimizer": "de"}, 0, error="x"),
            ],
            {"box_plots"},
            "exclude 1 failed run",
        ),
        ([SweepRun({"optimizer": name}, 0, error="x") for name in "ab"], set(), "No run finished"),
    ],
    ids=[
        "one seed",
        "one configuration",
        "two configurations",
        "identical",
        "failure",
        "all failed",
    ],
)
def test_degenerate_sweep_gets_a_report(tmp_path, runs, expected_figures, expected_text):
    analysis = analyze_sweep(runs)
    write_sweep_report(tmp_path, analysis)
    assert list_figures(tmp_path) == expected_figures
    assert expected_text in (tmp_path / "report.html").read_text("utf-8")
    assert len(pd.read_csv(tmp_path / "pairwise_tests.csv")) == math.comb(
        len(analysis.configurations), 2
    )


def test_adaptive_sweep_of_many_configurations_reports_the_nested_rmse(tmp_path):
    offsets = {str(rate): rate for rate in np.random.default_rng(0).random(40)}
    runs = make_sweep_runs(offsets, [0], "optimizer.mutation_rate", convergence=None)
    runs = [replace(run, objective=-run.test_rmse) for run in runs]
    write_sweep_report(tmp_path, analyze_sweep(runs, is_adaptive=True, nested_test_rmse=6.5))
    assert pd.read_csv(tmp_path / "tables/summary.csv")["Objective"].is_monotonic_increasing
    assert "nested RMSE, 6.500 MPa" in (tmp_path / "report.html").read_text("utf-8")


def test_description_warns_of_few_seeds_blended_networks_and_different_data():
    runs = make_sweep_runs(THREE_OPTIMIZERS, range(4), network_weight=0.03)
    text = describe_sweep(analyze_sweep([replace(runs[0], data_digest="other"), *runs[1:]]))
    for expected in ("need at least 7", "a weight of 0.03", "refine=false", "differ in their data"):
        assert expected in text
    unblended = make_sweep_runs(THREE_OPTIMIZERS, network_weight=1.0)
    assert "refine=false" not in describe_sweep(analyze_sweep(unblended))


def test_description_warns_of_unequal_budgets():
    runs = make_sweep_runs(THREE_OPTIMIZERS, [0])
    assert "evaluations" not in describe_sweep(analyze_sweep(runs))
    runs[0] = replace(runs[0], convergence=ConvergenceCurve([100], [4.0]))
    assert "different numbers of fitness evaluations" in describe_sweep(analyze_sweep(runs))


def test_labels_must_keep_configurations_distinct(tmp_path):
    with pytest.raises(InputError, match="two configurations the same name, 'de'"):
        write_sweep_report(
            tmp_path, analyze_sweep(make_sweep_runs(THREE_OPTIMIZERS)), labels={"ga": "de"}
        )
