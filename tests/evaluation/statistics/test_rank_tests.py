from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from concrete_torch.evaluation.statistics.rank_tests import (
    apply_holm_correction,
    count_required_blocks,
    run_friedman_test,
    run_wilcoxon_tests,
)


def test_friedman_matches_the_textbook_formula_and_nemenyis_table():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(14, 4)), columns=list("abcd"))
    result, ranks = run_friedman_test(scores), scores.rank(axis=1).mean()
    statistic = 12 * 14 / (4 * 5) * ((ranks**2).sum() - 4 * 5**2 / 4)
    assert (result.statistic, result.p_value) == pytest.approx(
        (statistic, stats.chi2.sf(statistic, 3))
    )
    assert result.mean_ranks == pytest.approx(ranks.to_dict())
    assert list(result.mean_ranks.values()) == sorted(result.mean_ranks.values())
    # Demšar (2006) gives 2.569 * sqrt(4 * 5 / (6 * 14)) for four methods on 14 data sets.
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)


def test_friedman_needs_three_methods_and_two_blocks_and_accepts_all_ties():
    assert run_friedman_test(pd.DataFrame(np.eye(5, 2))) is None
    assert run_friedman_test(pd.DataFrame([[1, 2, 3], [1, 2, np.nan]])) is None
    assert run_friedman_test(pd.DataFrame([[1, 1, 1], [2, 2, 2]])).p_value == 1


def test_wilcoxon_matches_an_enumeration_of_signs_on_the_common_blocks():
    differences = np.array([0.5, -0.2, 0.9, 1.4, 0.3, -0.6, 1.1])
    scores = pd.DataFrame({"a": np.zeros(9), "b": [*differences, 0, np.nan]})
    (pair,) = run_wilcoxon_tests(scores).itertuples()
    ranks = stats.rankdata(np.abs(differences))
    null_statistics = np.array(list(product((-1, 1), repeat=7))) @ ranks
    assert (pair.paired_count, pair.wins, pair.ties, pair.losses) == (8, 5, 1, 2)
    assert pair.statistic == np.sign(differences) @ ranks
    assert pair.p_value == pytest.approx(np.mean(np.abs(null_statistics) >= pair.statistic))


def test_holm_correction_is_monotone_and_skips_missing_tests():
    adjusted = apply_holm_correction(np.array([0.01, np.nan, 0.04, 0.03, 0.005, 0.9]))
    np.testing.assert_allclose(adjusted, [0.04, np.nan, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize(("method_count", "expected"), [(2, 6), (4, 8)])
def test_required_block_count_is_the_first_at_which_a_pair_is_significant(method_count, expected):
    assert count_required_blocks(method_count * (method_count - 1) // 2) == expected
    scores = pd.DataFrame(np.outer(np.arange(1, expected + 1), np.arange(method_count)))
    assert run_wilcoxon_tests(scores)["p_holm"].max() < 0.05
    assert run_wilcoxon_tests(scores[1:])["p_holm"].min() >= 0.05
