from dataclasses import replace

import numpy as np
import pytest
from sweep_runs import make_sweep_runs

from concrete_torch.evaluation.sweep.analysis import analyze_sweep
from concrete_torch.evaluation.sweep.configurations import SweepMetric
from concrete_torch.evaluation.sweep.records import SweepRun


@pytest.mark.parametrize(
    ("configuration_count", "seed_count", "failure_rate"), [(2, 12, 0), (4, 30, 0), (3, 20, 0.15)]
)
def test_false_positive_rate_is_at_most_about_five_percent(
    configuration_count, seed_count, failure_rate
):
    rng, offsets = np.random.default_rng(0), dict.fromkeys("abcd"[:configuration_count], 0.0)
    false_positives = []
    for _ in range(400):
        runs = make_sweep_runs(offsets, range(seed_count), rng=rng, convergence=None)
        analysis = analyze_sweep([run for run in runs if rng.random() >= failure_rate])
        # A significant pair implies an overall difference, so this counts every claim.
        assert analysis.has_significant_difference >= analysis.pairwise_tests["significant"].any()
        false_positives.append(analysis.has_significant_difference)
    # The upper limit is 5% plus two standard errors.
    assert 0.01 <= np.mean(false_positives) <= 0.072


def test_pairing_by_seed_detects_a_difference_smaller_than_the_variation_between_seeds():
    runs = make_sweep_runs({"ga": 0.25, "ssa": 0.0, "pso": 0.25}, range(20))
    np.random.default_rng(0).shuffle(runs)
    analysis = analyze_sweep(runs)
    assert analysis.pairwise_tests["significant"].tolist() == [True, True, False]
    assert analysis.pairwise_tests["first"].tolist()[:2] == ["ssa", "ssa"]
    assert [sorted(clique) for clique in analysis.find_cliques()] == [["ga", "pso"]]
    scores = [run.test_rmse for run in runs if run.settings["optimizer"] == "ssa"]
    assert analysis.configurations[0].summarize_scores(SweepMetric.TEST_RMSE) == pytest.approx(
        (min(scores), np.mean(scores), np.median(scores), np.std(scores, ddof=1), max(scores))
    )


def test_scores_that_differ_by_rounding_error_are_ties():
    runs = make_sweep_runs({"a": 0.0})
    for name, factor in (("b", 1 + 1e-15), ("c", 1)):
        runs += [
            replace(run, settings={"optimizer": name}, test_rmse=run.test_rmse * factor)
            for run in runs[:12]
        ]
    analysis = analyze_sweep(runs)
    assert (len(analysis.identical_pairs), analysis.friedman.p_value) == (3, 1)
    assert analysis.pairwise_tests["p_holm"].tolist() == [1, 1, 1]


def test_failed_and_repeated_runs_are_not_samples():
    runs = make_sweep_runs({"a": 0.0, "b": 1.0, "c": 2.0})
    runs[0] = SweepRun(runs[0].settings, 0, error="out of memory")
    failed = [SweepRun({"optimizer": "d"}, 0, error="bad"), replace(runs[1], error="interrupted")]
    analysis = analyze_sweep([*failed, *runs, *runs])
    counts = [(len(each.runs), len(each.failed_runs)) for each in analysis.configurations]
    assert counts == [(11, 1), (12, 0), (12, 0), (0, 1)]
    assert analysis.pairwise_tests["paired_count"].tolist() == [11, 11, 0, 12, 0, 0]
    assert (analysis.friedman.block_count, analysis.is_balanced) == (11, False)
    assert analysis.tested_pair_count == 3


def test_adaptive_sweep_is_ranked_by_its_objective():
    runs = make_sweep_runs({"20": 0.0, "40": 1.0}, [0], "optimizer.population")
    runs = [replace(run, objective=-run.test_rmse) for run in runs]
    assert analyze_sweep(runs).configurations[0].label == "population=20"
    assert analyze_sweep(runs, is_adaptive=True).configurations[0].label == "population=40"


def test_setting_effect_has_one_series_for_each_other_setting():
    runs = [
        SweepRun({"optimizer": name, "optimizer.population": size}, seed, float(size) + seed)
        for name in ("ga", "de")
        for size in ("100", "20")
        for seed in range(5)
    ]
    ((key, table),) = analyze_sweep(runs).setting_effects
    assert key == "optimizer.population"
    assert table.to_numpy().tolist()[1:3] == [
        [20, ("ga",), 21, 22, 23],
        [100, ("de",), 101, 102, 103],
    ]
