"""TensorBoard events of runs and sweeps."""

import hashlib
import html
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from concrete_torch.evaluation.sweep.analysis import SweepAnalysis
from concrete_torch.evaluation.sweep.configurations import Configuration, SweepMetric, parse_number
from concrete_torch.metrics import Metrics
from concrete_torch.networks.lm import LMProgress
from concrete_torch.networks.stack import Networks
from concrete_torch.optimizers import Swarm
from concrete_torch.reporting.labels import format_file_stem

# TensorBoard expands the first two groups of tags, in alphabetical order.
_SEARCH_TAGS = ("convergence/best_fitness", "convergence/mean_fitness", "diagnostics/diversity")
_LM_TAGS = ("convergence/mse_in_lm", "diagnostics/log10_damping")
# The HParams table opens on the last values of the first five tags, so this one must sort first.
_TEST_RMSE_TAG = "accuracy/held_out_rmse"
_SWEEP_CURVE_TAG = "convergence/median_by_evaluations"
_SWEEP_QUARTILE_TAGS = ("quartiles/lower_by_evaluations", "quartiles/upper_by_evaluations")
# Statistics stay on their device for this many generations, to avoid a synchronization in each.
_BUFFERED_GENERATIONS = 32
_MAX_RUN_NAME_LENGTH = 100


class EventLog:
    """Writes the events of one TensorBoard run. As a context manager, it closes on exit.

    Args:
        directory: The TensorBoard run's directory.
    """

    def __init__(self, directory: Path) -> None:
        self._writer = SummaryWriter(str(directory), flush_secs=5)
        self._generations: list[int] = []
        self._statistics: list[Tensor] = []
        self._lm_steps: list[LMProgress] = []

    def log_generation(self, swarm: Swarm) -> None:
        """Log the best fitness, the mean fitness and the diversity, averaged over the runs.

        Diversity is the individuals' standard deviation, averaged over coordinates.

        Args:
            swarm: The state after a generation.
        """
        mean_fitness = swarm.fitness.nan_to_num(posinf=torch.nan).nanmean()
        offsets = swarm.positions - swarm.positions.mean(1, keepdim=True)
        diversity = offsets.square_().mean(1).sqrt_().mean()
        self._generations.append(swarm.generation)
        self._statistics.append(torch.stack((swarm.best_fitness.mean(), mean_fitness, diversity)))
        if len(self._generations) >= _BUFFERED_GENERATIONS:
            self._write_generations()

    def log_lm_step(self, progress: LMProgress) -> None:
        """Buffer a step of LM. `flush` writes the median loss and damping of each epoch.

        Args:
            progress: The state of the networks after the step.
        """
        self._lm_steps.append(progress)

    def log_curve(self, tag: str, values: Sequence[float], steps: Sequence[int]) -> None:
        """Log a series of scalars.

        Args:
            tag: The chart's name.
            values: The scalars.
            steps: The step of each scalar.
        """
        for step, value in zip(steps, values, strict=True):
            self._writer.add_scalar(tag, value, step)

    def log_convergence(self, table: pd.DataFrame) -> None:
        """Log one search's best fitness, on the chart of all searches and on that of its kind.

        Args:
            table: The search's rows of an estimator's convergence table.
        """
        values, generations = table["best"].tolist(), table["generation"].tolist()
        for chart in ("all_searches", format_file_stem(table["search"].iloc[0])):
            self.log_curve(f"convergence/{chart}", values, generations)

    def log_test_rmse(self, cumulative_rmse: Sequence[float]) -> None:
        """Log the held-out RMSE as folds or seeds accumulate, for the HParams table's first metric.

        Args:
            cumulative_rmse: The score after each fold or seed. The last value is the run's score.
        """
        self.log_curve(_TEST_RMSE_TAG, cumulative_rmse, range(1, len(cumulative_rmse) + 1))

    def log_weights(self, networks: Networks) -> None:
        """Log a histogram of each layer's weights.

        Args:
            networks: The networks, whose weights are pooled.
        """
        network_layers = [networks.get_layers(index) for index in range(len(networks))]
        for depth, layers in enumerate(zip(*network_layers, strict=True), 1):
            values = torch.cat([layer.flatten() for layer in layers])
            self._writer.add_histogram(f"weights/layer_{depth}", values, 0, bins="auto")

    def log_figure(self, tag: str, figure: Figure) -> None:
        """Log a figure as an image.

        Args:
            tag: The image's name.
            figure: The figure.
        """
        self._writer.add_figure(tag, figure, close=False)

    def log_text(self, tag: str, text: str) -> None:
        """Log preformatted text.

        Args:
            tag: The text's name.
            text: The text. It is wrapped in HTML, so that TensorBoard does not parse Markdown.
        """
        self._writer.add_text(tag, f"<pre>{html.escape(text)}</pre>")

    def log_hyperparameters(
        self, settings: Mapping[str, object], split_metrics: Mapping[str, Metrics]
    ) -> None:
        """Log this run's row of the HParams table, with its RMSE, MAE and R².

        Args:
            settings: Each hyperparameter's value: a string, a number or a boolean.
            split_metrics: The metrics by the prefix of their tags, such as "train" and "held_out".
        """
        scalars = {
            f"{prefix}/{name}": float(metrics[name] or 0.0)
            for prefix, metrics in split_metrics.items()
            for name in ("rmse", "mae", "r2")
        }
        self.log_session(settings, scalars)

    def log_session(self, settings: Mapping[str, object], scalars: Mapping[str, float]) -> None:
        """Log this run's row of the HParams table.

        Args:
            settings: Each hyperparameter's value: a string, a number or a boolean.
            scalars: The row's metrics, by tag.
        """
        # The experiment summary is omitted. TensorBoard would take its columns from one arbitrary
        # run's summary; with none, it collects them from all runs and lists those that vary first.
        # `add_hparams` would write that summary, and would also create a second run.
        _, session_start, session_end = hparams(dict(settings), dict(scalars))
        for summary in (session_start, session_end):
            self._writer.file_writer.add_summary(summary)  # type: ignore[attr-defined]
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, 0)

    def flush(self) -> None:
        """Write all buffered events to the file."""
        self._write_generations()
        self._write_lm_steps()
        self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()
        self._writer.close()

    def _write_generations(self) -> None:
        if self._generations:
            curves = torch.stack(self._statistics).T.tolist()
            for tag, values in zip(_SEARCH_TAGS, curves, strict=True):
                self.log_curve(tag, values, self._generations)
        self._generations, self._statistics = [], []

    def _write_lm_steps(self) -> None:
        if self._lm_steps:
            _, step_epochs, mse, damping = (
                torch.cat(field).cpu().numpy() for field in zip(*self._lm_steps, strict=True)
            )
            epochs = np.unique(step_epochs).tolist()
            for tag, values in zip(_LM_TAGS, (mse, np.log10(damping)), strict=True):
                medians = [float(np.median(values[step_epochs == epoch])) for epoch in epochs]
                self.log_curve(tag, medians, epochs)
        self._lm_steps = []


def log_sweep(
    analysis: SweepAnalysis, open_event_log: Callable[[str], AbstractContextManager[EventLog]]
) -> None:
    """Log one TensorBoard run for each configuration, aggregated over its seeds.

    A run has the median and the quartiles of the best fitness against evaluations, and a row of
    the HParams table with the swept settings and the statistics of the held-out RMSE.

    Args:
        analysis: The result of `analyze_sweep`.
        open_event_log: Opens the log in a subdirectory of the sweep's TensorBoard directory.
    """
    configurations = analysis.finished_configurations
    # TensorBoard sorts and filters a column as numbers only if every value is a number.
    text_keys = {
        key
        for configuration in configurations
        for key, value in configuration.settings.items()
        if parse_number(value) is None
    }
    for configuration in configurations:
        settings = {
            key: value if key in text_keys else float(value)
            for key, value in configuration.settings.items()
        }
        with open_event_log(_format_run_name(configuration)) as events:
            events.log_session(
                settings | {"setting/seed_count": len(configuration.runs)},
                _collect_sweep_scalars(configuration),
            )
            scores = configuration.get_scores(SweepMetric.TEST_RMSE)
            events.log_test_rmse(pd.Series(scores).expanding().mean().tolist())
            if (band := configuration.convergence) is not None:
                tags = (_SWEEP_CURVE_TAG, *_SWEEP_QUARTILE_TAGS)
                for tag, values in zip(tags, (band.median, band.lower, band.upper), strict=True):
                    events.log_curve(tag, values.tolist(), band.evaluation_counts.tolist())


def _collect_sweep_scalars(configuration: Configuration) -> dict[str, float]:
    test_rmse = configuration.summarize_scores(SweepMetric.TEST_RMSE)
    scalars = {
        "held_out/rmse": test_rmse.mean,
        "held_out/rmse_std": test_rmse.std,
        "objective": configuration.summarize_scores(SweepMetric.OBJECTIVE).mean,
        "train/rmse": configuration.summarize_scores(SweepMetric.TRAIN_RMSE).mean,
    }
    return {tag: value for tag, value in scalars.items() if math.isfinite(value)}


def _format_run_name(configuration: Configuration) -> str:
    """Return a directory name. One with replaced or upper-case characters gets a unique hash."""
    exact = ",".join(configuration.label_parts.values()) or "all_seeds"
    safe = re.sub(r"[^\w.,=-]+|^\.", "-", exact.lower())[:_MAX_RUN_NAME_LENGTH]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
