"""The outputs of a sweep as a whole: its tables, its report and its TensorBoard events."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from concrete_torch.evaluation.sweep.analysis import analyze_sweep
from concrete_torch.evaluation.sweep.records import ConvergenceCurve, SweepRun
from concrete_torch.reporting.sweep_report import describe_sweep, write_sweep_report
from concrete_torch.reporting.tables import format_text_table, replace_unprintable
from concrete_torch.runtime.storage import observe_writes, write_json
from concrete_torch.tracking.run import open_event_log
from concrete_torch.tracking.run_layout import REPORT_OUTPUTS, TENSORBOARD_DIRECTORY
from concrete_torch.tracking.sweep import (
    SELECTION_FILE,
    FoldScore,
    JobRecord,
    ModelScores,
    SweepDirectory,
    compute_trial_objective,
)
from concrete_torch.tracking.sweep_summary import (
    build_summary_table,
    describe_job_failure,
    write_sweep_tables,
)
from concrete_torch.tracking.tensorboard import log_sweep
from concrete_torch.workflows.settings import RunSettings

_ANALYSIS_OUTPUTS = (*REPORT_OUTPUTS, "pairwise_tests.csv", SELECTION_FILE, TENSORBOARD_DIRECTORY)


def summarize_sweep(
    sweep: SweepDirectory, settings: RunSettings, is_adaptive: bool, is_complete: bool
) -> int:
    """Print and write the results of the jobs that have started.

    Args:
        sweep: The sweep's directory.
        settings: The sweep's `report`, `manuscript` and `labels`.
        is_adaptive: Whether the sweeper chose trials by their objective.
        is_complete: False after an interruption. Only the tables are then written.

    Returns:
        The exit status: 1 if a job failed, and otherwise 0.
    """
    records = sweep.read_records()
    if not records:
        return 0
    summary = build_summary_table(records)
    print("\nMean and standard deviation over seeds:")
    print(format_text_table(summary.drop(columns="errors")))
    failures = {r.name: reason for r in records if (reason := describe_job_failure(r))}
    for name, reason in failures.items():
        print(replace_unprintable(f"Failed: {name}: {reason}"))
    write_sweep_tables(sweep, records, summary)
    if is_complete and len(failures) < len(records):
        # An earlier analysis may have figures and curves that the new one does not replace.
        sweep.journal.remove_unmodified_files(_ANALYSIS_OUTPUTS)
        with observe_writes(sweep.journal):
            _write_analysis(sweep, records, settings, is_adaptive)
    print(f"Saved in {sweep.path}")
    return int(bool(failures))


def compute_nested_test_rmse(records: Sequence[JobRecord]) -> float | None:
    """Return the held-out RMSE of the tuning procedure, by nested cross-validation.

    Each outer fold is predicted by the trial with the lowest validation error on that fold's
    training rows, so its test rows take no part in the choice among trials.

    Returns:
        The pooled RMSE, averaged over seeds, or None if the trials have no common test folds.
    """
    candidates_by_seed: dict[int, list[Sequence[FoldScore]]] = defaultdict(list)
    test_sets = set()
    for record in records:
        for scores in filter(lambda scores: scores.folds, record.scores):
            candidates_by_seed[record.seed].append(scores.folds)
            row_counts = tuple(fold.test_row_count for fold in scores.folds)
            test_sets.add((record.seed, record.data_digest, scores.protocol, row_counts))
    if not test_sets or len(test_sets) > len(candidates_by_seed):
        return None
    rmses = []
    for candidates in candidates_by_seed.values():
        selected = [
            min(fold_scores, key=lambda fold: fold.validation_mse)
            for fold_scores in zip(*candidates, strict=True)
        ]
        if not (row_count := sum(fold.test_row_count for fold in selected)):
            return None
        rmses.append(math.sqrt(sum(fold.test_squared_error for fold in selected) / row_count))
    return fmean(rmses)


def _write_analysis(
    sweep: SweepDirectory, records: Sequence[JobRecord], settings: RunSettings, is_adaptive: bool
) -> None:
    nested_test_rmse = compute_nested_test_rmse(records)
    runs = [run for record in records for run in _convert_to_sweep_runs(record)]
    analysis = analyze_sweep(runs, is_adaptive=is_adaptive, nested_test_rmse=nested_test_rmse)
    log_sweep(analysis, partial(open_event_log, sweep.journal))
    messages = [describe_sweep(analysis)]
    if best_trial := _find_best_trial(records):
        selection = {
            "settings": _get_configuration(best_trial[0]),
            "directories": [record.name for record in best_trial],
            "nested_test_rmse": nested_test_rmse,
        }
        write_json(sweep.path / SELECTION_FILE, selection)
        messages.append(f"The best trial's run is {sweep.path / best_trial[0].name}")
    if settings.report:
        messages += write_sweep_report(sweep.path, analysis, settings.manuscript, settings.labels)
    print("\n".join(map(replace_unprintable, "\n".join(messages).split("\n"))))


def _get_configuration(record: JobRecord) -> dict[str, str]:
    return {key: value for key, value in record.overrides.items() if key != "seed"}


def _find_best_trial(records: Sequence[JobRecord]) -> list[JobRecord]:
    """Return the jobs of the trial with the lowest objective, or none if no trial has one."""
    trials = defaultdict(list)
    for record in records:
        trials[frozenset(_get_configuration(record).items())].append(record)
    best_trial = min(trials.values(), key=compute_trial_objective)
    return best_trial if math.isfinite(compute_trial_objective(best_trial)) else []


def _convert_to_sweep_runs(record: JobRecord) -> list[SweepRun]:
    """Return one `SweepRun` for each of the job's models under the primary protocol."""
    overrides = _get_configuration(record)
    if not record.scores:
        return [SweepRun(overrides, record.seed, error=describe_job_failure(record))]

    def convert_scores(scores: ModelScores) -> SweepRun:
        return SweepRun(
            overrides | ({"model": scores.model} if scores.model else {}),
            record.seed,
            test_rmse=math.nan if scores.rmse is None else scores.rmse,
            train_rmse=math.nan if scores.train_rmse is None else scores.train_rmse,
            convergence=ConvergenceCurve(*scores.convergence) if scores.convergence else None,
            network_weight=scores.network_weight,
            objective=scores.objective,
            unit=record.unit,
            protocol=scores.protocol,
            data_digest=record.data_digest,
            error=scores.error,
        )

    return [convert_scores(s) for s in record.scores if s.protocol == record.scores[0].protocol]
