"""The report of a sweep: which configurations differ, and by how much."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from concrete_torch.evaluation.statistics.rank_tests import MIN_FRIEDMAN_METHODS, SIGNIFICANCE_LEVEL
from concrete_torch.evaluation.sweep.analysis import SweepAnalysis
from concrete_torch.evaluation.sweep.configurations import Configuration, SweepMetric
from concrete_torch.reporting.figures.style import append_unit, use_report_style
from concrete_torch.reporting.figures.sweep import (
    plot_convergence_bands,
    plot_critical_difference,
    plot_score_boxes,
    plot_setting_effect,
)
from concrete_torch.reporting.labels import Labels, format_file_stem, require_distinct_names
from concrete_torch.reporting.page import ReportPage
from concrete_torch.reporting.sections.methods import describe_software
from concrete_torch.reporting.sections.search import format_network_weight
from concrete_torch.reporting.tables import write_csv

PAIRWISE_TESTS_FILE = "pairwise_tests.csv"
_MAX_PLOTTED_CONFIGURATIONS = 24
_MAX_PLOTTED_TRIALS = 7  # of an adaptive sweep
_MAX_LISTED_NAMES = 6
_METRIC_TITLES = {
    SweepMetric.TEST_RMSE: "Held-out RMSE",
    SweepMetric.TRAIN_RMSE: "Training RMSE",
    SweepMetric.FINAL_FITNESS: "Final fitness",
}
_LIMITATIONS = (
    "A seed sets the folds and the model's random numbers, so configurations are compared on the "
    "same folds. A significant difference is one that further seeds on this table would probably "
    "repeat.",
    "Every seed reuses the same rows. The tests therefore say nothing about other tables, and do "
    "not include the uncertainty from which mixes were sampled. To claim that a configuration is "
    "better in general, repeat the sweep on several tables and rank over those.",
    "With enough seeds, a difference that is too small to matter becomes significant, so read its "
    "size too. A difference that is not significant is not evidence of equality.",
)


def write_sweep_report(
    output_directory: Path,
    analysis: SweepAnalysis,
    manuscript: bool = False,
    labels: Mapping[str, str] | None = None,
) -> list[str]:
    """Write `report.html`, `pairwise_tests.csv`, `figures/` and `tables/` for a sweep.

    Args:
        output_directory: The sweep's directory.
        analysis: The result of `analyze_sweep`.
        manuscript: Whether to also write figures for print, and the tables for Word and LaTeX.
        labels: Replacement text by a part of a configuration's label, such as "ga", or by a title.

    Returns:
        Warnings for the console, about unused labels and missing fonts.

    Raises:
        InputError: If `labels` gives two configurations the same name.
    """
    with use_report_style():
        report = _SweepReport(output_directory, analysis, manuscript, Labels(labels or {}))
        write_csv(output_directory / PAIRWISE_TESTS_FILE, analysis.pairwise_tests)
        report.add_summary()
        if analysis.finished_runs:
            report.add_convergence()
            report.add_distributions()
            report.add_tests()
            report.add_setting_effects()
            report.add_methods()
        return report.page.write_files()


def describe_sweep(analysis: SweepAnalysis) -> str:
    """Describe the best configuration and the tests' conclusion, for the console.

    Args:
        analysis: The result of `analyze_sweep`.

    Returns:
        One line for each finding.
    """
    names = {configuration.label: configuration.label for configuration in analysis.configurations}
    return "\n".join(_list_findings(analysis, names))


class _SweepReport:
    """Adds the report's sections to `page`. `names` maps each label to its display text."""

    def __init__(
        self, output_directory: Path, analysis: SweepAnalysis, manuscript: bool, labels: Labels
    ) -> None:
        self.analysis, self.labels = analysis, labels
        self.names = {
            configuration.label: self._join_parts(list(configuration.label_parts.values()))
            or configuration.label
            for configuration in analysis.configurations
        }
        require_distinct_names(list(self.names.values()), "configurations")
        runs = analysis.finished_runs
        subtitle = (
            f"{_format_count(len(self.names), 'configuration')}, "
            f"{_format_count(len({run.seed for run in runs}), 'seed')}, "
            f"{_format_count(len(runs), 'finished run')}"
        )
        self.page = ReportPage(output_directory, "Sweep report", subtitle, manuscript, labels)
        max_plotted = _MAX_PLOTTED_TRIALS if analysis.is_adaptive else _MAX_PLOTTED_CONFIGURATIONS
        self.plotted = analysis.finished_configurations[:max_plotted]
        is_truncated = len(self.plotted) < len(analysis.finished_configurations)
        self.truncation_notice = f" Only the best {len(self.plotted)} are drawn." * is_truncated

    def add_summary(self) -> None:
        analysis, page = self.analysis, self.page
        page.add_section("Summary")
        page.add_bullets(_list_findings(analysis, self.names))
        if analysis.finished_runs:
            self._add_score_table("summary", SweepMetric.TEST_RMSE)
        failures = [
            (self.names[configuration.label], run.seed, run.error or "The RMSE is not finite.")
            for configuration in analysis.configurations
            for run in configuration.failed_runs
        ]
        if failures:
            page.add_table(
                "failures",
                pd.DataFrame(failures, columns=["Configuration", "Seed", "Error"]),
                "The failed runs. They are excluded from every statistic, which favours a "
                "configuration that fails on its hardest seeds.",
            )

    def add_convergence(self) -> None:
        bands = {
            self.names[configuration.label]: configuration.convergence
            for configuration in self.analysis.finished_configurations
            if configuration.convergence is not None
        }
        if not bands:
            return
        plotted_bands = dict(list(bands.items())[: len(self.plotted)])
        self.page.add_section("Convergence")
        self.page.add_figure(
            "convergence",
            plot_convergence_bands(plotted_bands, append_unit("Best fitness", self.analysis.unit)),
            "The best fitness so far against the fitness evaluations of one search, in the fit to "
            "all rows. A line is the median over seeds, and its band is the interquartile range. "
            "Fitness is the RMSE that the optimiser minimises, averaged over a fit's searches and "
            "converted approximately to the target's unit. It precedes any refinement by LM."
            + self.truncation_notice,
        )
        self._add_score_table("final_fitness", SweepMetric.FINAL_FITNESS)
        columns = ["Evaluations", "First quartile", "Median", "Third quartile"]
        tables = {
            name: pd.DataFrame(dict(zip(columns, band, strict=True)))
            for name, band in bands.items()
        }
        self.page.add_table(
            "convergence",
            pd.concat(tables, names=["Configuration"]).reset_index(0),
            "The values of the convergence curves.",
            collapsed=True,
            in_documents=False,
        )

    def add_distributions(self) -> None:
        self.page.add_section("Distribution over seeds")
        for name, metric in (
            ("box_plots", SweepMetric.TEST_RMSE),
            ("box_plots_final_fitness", SweepMetric.FINAL_FITNESS),
        ):
            scores = {
                self.names[configuration.label]: values
                for configuration in self.plotted
                if len(values := configuration.get_scores(metric))
            }
            if scores:
                self.page.add_figure(
                    name,
                    plot_score_boxes(scores, self._format_title(metric)),
                    f"{_METRIC_TITLES[metric]}, with a point for each seed. A box spans the "
                    "quartiles, with a line at the median and whiskers within 1.5 times its length."
                    + self.truncation_notice,
                )
        self._add_score_table("training_rmse", SweepMetric.TRAIN_RMSE, collapsed=True)

    def add_tests(self) -> None:
        analysis, page = self.analysis, self.page
        if len(analysis.finished_configurations) < 2:
            return
        page.add_section("Significance tests")
        if not analysis.tested_pair_count:
            page.add_paragraph(_describe_tests(analysis, self.names))
            return
        self._add_friedman_test()
        tests = analysis.pairwise_tests.dropna(subset="p_value")
        difference_title = append_unit("Median of second minus first", analysis.unit)
        counts = zip(tests["wins"], tests["ties"], tests["losses"], strict=True)
        table = pd.DataFrame(
            {
                "First": tests["first"].map(self.names),
                "Second": tests["second"].map(self.names),
                "Seeds": tests["paired_count"],
                "Wins / ties / losses": [" / ".join(map(str, row)) for row in counts],
                difference_title: tests["median_difference"],
                "p": tests["p_value"].map(_format_p_value),
                "Adjusted p": tests["p_holm"].map(_format_p_value),
                "Significant": tests["significant"].map({True: "yes", False: "no"}),
            }
        )
        page.add_table(
            "wilcoxon_tests",
            table,
            "Two-sided Wilcoxon signed-rank tests of the held-out RMSE, paired by seed, with "
            "Holm's correction. A win is a seed on which the first has the lower RMSE."
            + " A pair is significant only if Friedman's test is too."
            * analysis.is_balanced,
        )

    def add_setting_effects(self) -> None:
        if self.analysis.setting_effects:
            self.page.add_section("Swept numbers")
        for key, table in self.analysis.setting_effects:
            self.page.add_figure(
                f"error_against_{format_file_stem(key)}",
                plot_setting_effect(
                    table.assign(series=table["series"].map(self._join_parts)),
                    key,
                    self._format_title(SweepMetric.TEST_RMSE),
                ),
                f"Held-out RMSE against {key}. Each point is one configuration's median over "
                "seeds, and its bar is the interquartile range.",
            )

    def add_methods(self) -> None:
        analysis, page = self.analysis, self.page
        page.add_section("What repeated seeds can show")
        page.add_bullets(list(_LIMITATIONS))
        if len(analysis.finished_configurations) > 1 and not analysis.is_adaptive:
            page.add_paragraph(
                "The best configuration is selected by its held-out RMSE, so that score is "
                "optimistic for it, and more so with more configurations."
            )
        runs = analysis.finished_runs
        seeds = sorted({run.seed for run in runs})
        is_range = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
        seed_text = f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))
        keys = dict.fromkeys(
            key for configuration in analysis.configurations for key in configuration.label_parts
        )
        protocols = ", ".join(sorted({run.protocol for run in runs}))
        digests = _join_names(sorted({run.data_digest for run in runs}))
        tests = (
            " Configurations were compared on held-out RMSE with "
            + "Friedman's test and " * (analysis.friedman is not None)
            + "two-sided Wilcoxon signed-rank tests, paired by seed, with Holm's correction at a "
            f"family-wise level of {SIGNIFICANCE_LEVEL}."
        )
        page.add_section("Methods")
        page.add_paragraph(
            f"Swept settings: {', '.join(keys) or 'the seed alone'} (multirun.yaml has the "
            f"others). Seeds: {seed_text}. "
            f"Evaluation protocol: {protocols}. SHA-256 of the table as used: {digests}."
            f"{tests * bool(analysis.tested_pair_count)} Software: {describe_software()}."
        )

    def _add_friedman_test(self) -> None:
        analysis, page, friedman = self.analysis, self.page, self.analysis.friedman
        if friedman is None:
            page.add_paragraph(
                f"Friedman's test needs {MIN_FRIEDMAN_METHODS} configurations with at least two "
                "seeds in common, so the Wilcoxon tests decide alone."
            )
            return
        page.add_paragraph(
            f"Friedman's test of {len(friedman.mean_ranks)} configurations on "
            f"{friedman.block_count} seeds gives χ² = {friedman.statistic:.2f} with "
            f"{len(friedman.mean_ranks) - 1} degrees of freedom, and p = "
            f"{_format_p_value(friedman.p_value)}."
            + " It omits the seeds that some configuration lacks, so it is only descriptive, and "
            "the Wilcoxon tests decide alone." * (not analysis.is_balanced)
        )
        mean_ranks = {self.names[label]: rank for label, rank in friedman.mean_ranks.items()}
        if len(mean_ranks) <= _MAX_PLOTTED_CONFIGURATIONS:
            cliques = [[self.names[label] for label in group] for group in analysis.find_cliques()]
            page.add_figure(
                "critical_difference",
                plot_critical_difference(mean_ranks, cliques, friedman.critical_difference),
                "Critical-difference diagram of the held-out RMSE, where rank 1 is the best. A "
                "thick bar joins configurations among which no pairwise Wilcoxon test is "
                "significant. CD is Nemenyi's critical difference, for scale.",
            )
        page.add_table(
            "mean_ranks",
            pd.DataFrame(list(mean_ranks.items()), columns=["Configuration", "Mean rank"]),
            "The mean ranks in Friedman's test.",
            collapsed=True,
        )

    def _add_score_table(self, name: str, metric: SweepMetric, collapsed: bool = False) -> None:
        analysis, is_main_table = self.analysis, metric is SweepMetric.TEST_RMSE
        rows = []
        for configuration in analysis.configurations:
            summary = configuration.summarize_scores(metric)
            row: dict[str, object] = {
                "Configuration": self.names[configuration.label],
                "Runs": len(configuration.get_scores(metric)),
                "Best": summary.best,
                "Mean": summary.mean,
                "Standard deviation": summary.std,
                "Median": summary.median,
                "Worst": summary.worst,
            }
            if is_main_table and analysis.is_adaptive:
                row["Objective"] = configuration.summarize_scores(SweepMetric.OBJECTIVE).mean
            if is_main_table and analysis.median_network_weight is not None:
                weights = configuration.summarize_scores(SweepMetric.NETWORK_WEIGHT)
                row["Searched networks' weight"] = weights.median
            rows.append(row)
        table = pd.DataFrame(rows).dropna(axis=1, how="all")
        if table["Runs"].max() == 1:
            table = table.drop(columns=["Best", "Median", "Worst"])
            table = table.rename(columns={"Mean": _METRIC_TITLES[metric]})
        order = "the sweeper's objective" if analysis.is_adaptive else "mean held-out RMSE"
        caption = f"{self._format_title(metric)} over seeds, in order of {order}."
        self.page.add_table(name, table, caption, collapsed, significant_digits=4)

    def _format_title(self, metric: SweepMetric) -> str:
        return append_unit(_METRIC_TITLES[metric], self.analysis.unit)

    def _join_parts(self, label_parts: Sequence[str]) -> str:
        return ", ".join(map(self.labels.translate_text, label_parts))


def _list_findings(analysis: SweepAnalysis, names: Mapping[str, str]) -> list[str]:
    if not analysis.finished_runs:
        return ["No run finished."]
    runs, best = analysis.finished_runs, analysis.finished_configurations[0]
    findings = [_describe_best(analysis, best, names[best.label])]
    if analysis.nested_test_rmse is not None:
        findings.append(
            f"The score to publish for the tuned model is the nested RMSE, "
            f"{_format_score(analysis.nested_test_rmse, analysis.unit)}: each outer fold selects a "
            "configuration from its own training rows."
        )
    if len(analysis.finished_configurations) > 1:
        findings.append(_describe_tests(analysis, names))
    if pairs := analysis.identical_pairs:
        listed = _join_names([f"{names[first]} and {names[second]}" for first, second in pairs])
        findings.append(
            f"These have the same held-out RMSE on every seed, so the swept setting has no "
            f"effect: {listed}."
        )
    if len({(run.data_digest, run.protocol) for run in runs}) > 1:
        findings.append(
            "The runs differ in their data or evaluation protocol, so a difference in RMSE is not "
            "due to the model alone."
        )
    if not analysis.has_equal_budgets:
        findings.append(
            "The configurations used different numbers of fitness evaluations. The convergence "
            "figure compares them at equal numbers."
        )
    if failure_count := sum(
        len(configuration.failed_runs) for configuration in analysis.configurations
    ):
        findings.append(f"The statistics exclude {_format_count(failure_count, 'failed run')}.")
    if (weight := analysis.median_network_weight) is not None:
        findings.append(format_network_weight(weight, "the median blend"))
    return findings


def _describe_best(analysis: SweepAnalysis, best: Configuration, name: str) -> str:
    summary = best.summarize_scores(SweepMetric.TEST_RMSE)
    score = _format_score(summary.mean, analysis.unit)
    if len(best.runs) > 1:
        score += f" (standard deviation {summary.std:.2g} over {len(best.runs)} seeds)"
    quantity = "mean held-out RMSE" if len(best.runs) > 1 else "held-out RMSE"
    if len(analysis.configurations) == 1:
        return f"The {quantity} is {score}."
    if analysis.is_adaptive:
        return f"The sweeper's objective is lowest for {name}, whose {quantity} is {score}."
    return f"The lowest {quantity} is {score}, for {name}."


def _describe_tests(analysis: SweepAnalysis, names: Mapping[str, str]) -> str:
    tests, required = analysis.pairwise_tests, analysis.required_seed_count
    if not analysis.tested_pair_count:
        remedy = "Repeat the best few" if analysis.is_adaptive else "Repeat the sweep"
        return (
            "No difference can be tested, because no two configurations have two seeds in common. "
            f'{remedy} with "seed=range(30)".'
        )
    if significant_count := int(tests["significant"].sum()):
        best = analysis.finished_configurations[0].label
        significant_wins = tests[
            (tests["first"] == best) & tests["significant"] & (tests["statistic"] > 0)
        ]
        return (
            f"Pairs that differ significantly: {significant_count} of "
            f"{analysis.tested_pair_count} (Wilcoxon tests with Holm's correction, level "
            f"{SIGNIFICANCE_LEVEL}). {names[best]} is significantly better than "
            f"{_join_names([names[label] for label in significant_wins['second']]) or 'no other'}."
        )
    conclusion = (
        "Friedman's test finds that the configurations differ, but no single pair is significant."
        if analysis.has_significant_difference
        else f"No significant difference was found at a level of {SIGNIFICANCE_LEVEL}."
    )
    if (seed_count := tests["paired_count"].max()) < required:
        return (
            f"{conclusion} With {seed_count} seeds no pair can be significant: these "
            f"configurations need at least {required}."
        )
    return conclusion


def _join_names(names: Sequence[str]) -> str:
    """List the first few names, separated by semicolons if they contain commas."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = [f"and {omitted_count} more"] if omitted_count > 0 else []
    separator = "; " if any("," in name for name in names) else ", "
    return separator.join([*names[:_MAX_LISTED_NAMES], *suffix])


def _format_score(score: float, unit: str | None) -> str:
    return f"{score:#.4g} {unit or ''}".strip()


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _format_p_value(p_value: float) -> str:
    return f"{p_value:.3f}" if p_value >= 0.001 else f"{p_value:.1e}"
