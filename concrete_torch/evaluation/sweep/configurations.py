"""Grouping of a sweep's runs by configuration, and aggregation over seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Integers
from concrete_torch.evaluation.sweep.records import ConvergenceCurve, SweepRun

QUARTILES = (0.25, 0.5, 0.75)
_MAX_CURVE_POINTS = 400
# The values of these settings are names that need no key in a label: "ga", not "optimizer=ga".
_SELF_DESCRIBING_SETTINGS = ("optimizer", "model", "experiment", "data")


class SweepMetric(StrEnum):
    """A score of one run. Each value is the name of an attribute of `SweepRun`."""

    TEST_RMSE = "test_rmse"
    TRAIN_RMSE = "train_rmse"
    FINAL_FITNESS = "final_fitness"
    OBJECTIVE = "objective"
    NETWORK_WEIGHT = "network_weight"


class ScoreSummary(NamedTuple):
    """Statistics of one metric over seeds. An undefined statistic is NaN.

    Attributes:
        best: The minimum.
        mean: The arithmetic mean.
        median: The median.
        std: The sample standard deviation, with n - 1 degrees of freedom.
        worst: The maximum.
    """

    best: float = math.nan
    mean: float = math.nan
    median: float = math.nan
    std: float = math.nan
    worst: float = math.nan


class ConvergenceBand(NamedTuple):
    """Quartiles over seeds of the best fitness so far. Each array has shape [points].

    Attributes:
        evaluation_counts: The number of fitness evaluations.
        lower: The first quartile.
        median: The median.
        upper: The third quartile.
    """

    evaluation_counts: Integers
    lower: Floats
    median: Floats
    upper: Floats


@dataclass(frozen=True)
class Configuration:
    """The runs that differ only in their seed.

    Attributes:
        settings: The swept overrides.
        label_parts: The display text of each setting that varies in the sweep, by its key.
        runs: The finished runs, one for each seed.
        failed_runs: The runs of the seeds that never finished.
    """

    settings: Mapping[str, str]
    label_parts: Mapping[str, str]
    runs: list[SweepRun]
    failed_runs: list[SweepRun]

    @property
    def label(self) -> str:
        """A name that is unique in the sweep, such as "ga, mutation_rate=0.1"."""
        return ", ".join(self.label_parts.values()) or "base configuration"

    @cached_property
    def convergence(self) -> ConvergenceBand | None:
        """The quartiles of the runs' convergence curves, or None if no run has one."""
        return aggregate_curves([run.convergence for run in self.runs if run.convergence])

    def get_scores(self, metric: SweepMetric) -> Floats:
        """Return the finite values of a metric.

        Args:
            metric: The metric to read from each finished run.

        Returns:
            At most one value for each seed.
        """
        scores = np.array([getattr(run, metric) for run in self.runs], dtype=float)
        return scores[np.isfinite(scores)]

    def summarize_scores(self, metric: SweepMetric) -> ScoreSummary:
        """Compute the statistics of a metric over seeds.

        Args:
            metric: The metric to summarize.

        Returns:
            The statistics, which are all NaN if no run has the metric.
        """
        scores = self.get_scores(metric)
        if not len(scores):
            return ScoreSummary()
        std = scores.std(ddof=1) if len(scores) > 1 else math.nan
        statistics = scores.min(), scores.mean(), np.median(scores), std, scores.max()
        return ScoreSummary(*map(float, statistics))


def group_runs(runs: Sequence[SweepRun]) -> list[Configuration]:
    """Group runs by their settings, in order of first appearance.

    A sweeper may repeat a configuration with the same seed. A repeat is not an independent
    sample, so each seed counts once: its first finished run or, failing that, its first failure.
    """
    runs_by_settings: dict[frozenset[tuple[str, str]], dict[int, SweepRun]] = {}
    for run in sorted(runs, key=lambda run: not run.is_finished):
        runs_by_settings.setdefault(frozenset(run.settings.items()), {}).setdefault(run.seed, run)
    groups = [list(runs_by_seed.values()) for runs_by_seed in runs_by_settings.values()]
    all_settings = [group[0].settings for group in groups]
    return [
        Configuration(
            settings,
            label_parts,
            [run for run in group if run.is_finished],
            [run for run in group if not run.is_finished],
        )
        for settings, label_parts, group in zip(
            all_settings, _format_label_parts(all_settings), groups, strict=True
        )
    ]


def parse_number(text: str) -> float | None:
    """Return the finite number that a setting's value denotes, or None."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def aggregate_curves(curves: Sequence[ConvergenceCurve]) -> ConvergenceBand | None:
    """Compute quartiles over curves at common evaluation counts, or None without a finite value.

    Each curve is a step function. One that ends early, as after a timeout, keeps its last value.
    """
    steps = []
    for evaluation_counts, best_fitness in curves:
        if (is_finite := np.isfinite(best_fitness)).any():
            steps.append(
                (np.asarray(evaluation_counts)[is_finite], np.asarray(best_fitness)[is_finite])
            )
    if not steps:
        return None
    grid = np.unique(np.concatenate([counts for counts, _ in steps]))
    grid = grid[grid >= max(counts[0] for counts, _ in steps)]
    if len(grid) > _MAX_CURVE_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MAX_CURVE_POINTS).round().astype(int)]
    values = [fitness[np.searchsorted(counts, grid, "right") - 1] for counts, fitness in steps]
    return ConvergenceBand(grid, *np.quantile(values, QUARTILES, axis=0))


def _format_label_parts(all_settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Abbreviate keys and round numbers, unless two configurations would get the same label."""
    keys = list(dict.fromkeys(key for settings in all_settings for key in settings))
    varied_keys = [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]
    suffixes = [key.rpartition(".")[2] for key in varied_keys]

    def abbreviate_setting(key: str, value: str) -> str:
        if key in _SELF_DESCRIBING_SETTINGS:
            return value
        if (number := parse_number(value)) is not None and not number.is_integer():
            value = f"{number:.4g}"
        suffix = key.rpartition(".")[2]
        return f"{suffix if suffixes.count(suffix) == 1 else key}={value}"

    abbreviated = [
        {key: abbreviate_setting(key, settings[key]) for key in varied_keys if key in settings}
        for settings in all_settings
    ]
    if len({tuple(parts.values()) for parts in abbreviated}) == len(all_settings):
        return abbreviated
    return [
        {key: f"{key}={settings[key]}" for key in varied_keys if key in settings}
        for settings in all_settings
    ]
