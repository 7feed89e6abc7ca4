"""The statistical comparison of a sweep's configurations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from concrete_torch.evaluation.statistics.rank_tests import (
    MIN_BLOCKS,
    SIGNIFICANCE_LEVEL,
    FriedmanResult,
    count_required_blocks,
    run_friedman_test,
    run_wilcoxon_tests,
)
from concrete_torch.evaluation.sweep.configurations import Configuration, SweepMetric, group_runs
from concrete_torch.evaluation.sweep.records import SweepRun
from concrete_torch.evaluation.sweep.setting_effects import SettingEffect, compute_setting_effects

# Scores that agree to this many significant digits differ only by rounding error, and are ties.
_SIGNIFICANT_DIGITS = 10


@dataclass(frozen=True)
class SweepAnalysis:
    """The statistics that a sweep's report and TensorBoard events show.

    Attributes:
        configurations: Every configuration, the best first: by mean held-out RMSE or, if
            `is_adaptive`, by mean objective. Those with no finished run are last.
        is_adaptive: Whether a sweeper chose the configurations by minimizing the objective.
        friedman: Friedman's test of the held-out RMSE, or None if it does not apply.
        is_balanced: Whether `friedman` covers every finished run, and therefore gates the
            pairwise tests.
        pairwise_tests: The table of `run_wilcoxon_tests` for the held-out RMSE, paired by seed,
            with the boolean column `significant`.
        setting_effects: The held-out RMSE against each swept number.
        nested_test_rmse: The RMSE of nested cross-validation of an adaptive sweep, or None.
    """

    configurations: list[Configuration]
    is_adaptive: bool
    friedman: FriedmanResult | None
    is_balanced: bool
    pairwise_tests: pd.DataFrame
    setting_effects: list[SettingEffect]
    nested_test_rmse: float | None = None

    @property
    def finished_configurations(self) -> list[Configuration]:
        """The configurations with at least one finished run, the best first."""
        return [configuration for configuration in self.configurations if configuration.runs]

    @property
    def finished_runs(self) -> list[SweepRun]:
        """The finished runs of all configurations."""
        return [run for configuration in self.configurations for run in configuration.runs]

    @property
    def unit(self) -> str | None:
        """The target's unit, or None if the runs do not have a common one."""
        units = {run.unit for run in self.finished_runs}
        return units.pop() if len(units) == 1 else None

    @property
    def tested_pair_count(self) -> int:
        """The number of pairs of configurations with enough common seeds for a test."""
        return int(self.pairwise_tests["p_value"].notna().sum())

    @property
    def required_seed_count(self) -> int:
        """The minimum number of seeds at which a pairwise test can be significant."""
        return count_required_blocks(math.comb(len(self.finished_configurations), 2))

    @property
    def has_significant_difference(self) -> bool:
        """Whether the sweep rejects the hypothesis that all configurations are equal."""
        if self.friedman is not None and self.is_balanced:
            return self.friedman.p_value < SIGNIFICANCE_LEVEL
        return bool(self.pairwise_tests["significant"].any())

    @property
    def identical_pairs(self) -> list[tuple[str, str]]:
        """The labels of the pairs with the same held-out RMSE on every common seed."""
        tests = self.pairwise_tests
        identical = tests[(tests["ties"] == tests["paired_count"]) & (tests["ties"] > 0)]
        return list(zip(identical["first"], identical["second"], strict=True))

    @property
    def has_equal_budgets(self) -> bool:
        """Whether the configurations' numbers of fitness evaluations agree within 5%."""
        bands = (configuration.convergence for configuration in self.configurations)
        counts = [int(band.evaluation_counts[-1]) for band in bands if band is not None]
        return not counts or max(counts) <= 1.05 * min(counts)

    @property
    def median_network_weight(self) -> float | None:
        """The searched networks' median weight in the runs that blend them, or None."""
        weights = [run.network_weight for run in self.finished_runs]
        blended = [weight for weight in weights if weight is not None and weight < 1]
        return float(np.median(blended)) if blended else None

    def find_cliques(self) -> list[list[str]]:
        """Find the groups that a critical-difference diagram joins with a bar.

        Returns:
            The labels of each maximal group of two or more configurations that are consecutive in
            mean rank and contain no significant pair. Empty if `friedman` is None.
        """
        labels = list(self.friedman.mean_ranks) if self.friedman else []
        tests = self.pairwise_tests[self.pairwise_tests["significant"]]
        separated = {frozenset(pair) for pair in zip(tests["first"], tests["second"], strict=True)}
        cliques, stop = [], 0
        for start in range(len(labels)):
            previous_stop = stop
            while stop < len(labels) and not any(
                frozenset((label, labels[stop])) in separated for label in labels[start:stop]
            ):
                stop += 1
            if stop > max(previous_stop, start + 1):
                cliques.append(labels[start:stop])
        return cliques


def analyze_sweep(
    runs: Sequence[SweepRun], is_adaptive: bool = False, nested_test_rmse: float | None = None
) -> SweepAnalysis:
    """Aggregate a sweep over seeds, and test which configurations differ in held-out RMSE.

    If all configurations finished the same seeds, Friedman's test decides whether any differs, and
    a pair is significant only if that test and its Holm-adjusted Wilcoxon test both reject.
    Otherwise the Wilcoxon tests decide alone. Either way, equal configurations are reported as
    different with a probability of at most about `SIGNIFICANCE_LEVEL`.

    Args:
        runs: The result of each job, including failed and repeated ones.
        is_adaptive: Whether a sweeper such as Optuna chose the configurations. They are then
            ranked by `SweepRun.objective`, not by held-out RMSE.
        nested_test_rmse: The held-out RMSE when each outer fold selects its own configuration,
            which is an unbiased score of the whole tuning procedure.

    Returns:
        The configurations, the tests and the effect of each swept number.
    """
    is_adaptive = is_adaptive and any(run.objective is not None for run in runs)
    ranking_metric = SweepMetric.OBJECTIVE if is_adaptive else SweepMetric.TEST_RMSE

    def get_sort_key(configuration: Configuration) -> tuple[bool, float]:
        mean = configuration.summarize_scores(ranking_metric).mean
        return not configuration.runs, math.inf if math.isnan(mean) else mean

    configurations = sorted(group_runs(runs), key=get_sort_key)
    scores = pd.DataFrame(
        {
            configuration.label: {
                run.seed: float(f"{run.test_rmse:.{_SIGNIFICANT_DIGITS}g}")
                for run in configuration.runs
            }
            for configuration in configurations
        },
        dtype=float,
    )
    friedman = run_friedman_test(scores.loc[:, scores.count() >= MIN_BLOCKS])
    is_balanced = friedman is not None and bool(
        friedman.block_count * len(friedman.mean_ranks) == scores.count().sum()
    )
    tests = run_wilcoxon_tests(scores)
    tests["significant"] = tests["p_holm"] < SIGNIFICANCE_LEVEL
    if friedman is not None and is_balanced and friedman.p_value >= SIGNIFICANCE_LEVEL:
        tests["significant"] = False
    effects = compute_setting_effects(configurations)
    return SweepAnalysis(
        configurations, is_adaptive, friedman, is_balanced, tests, effects, nested_test_rmse
    )
