"""`-m`: run the jobs of a sweep of `train` or `compare`, in parallel and resumably."""

import copy
import math
import os
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

import joblib
import numpy as np
import torch
from tqdm import tqdm

from concrete_torch.data.dataset import Dataset
from concrete_torch.errors import InputError, require_at_least
from concrete_torch.estimators.external import ExternalRegressor
from concrete_torch.evaluation.cross_validation import EvaluationPlan, assign_device
from concrete_torch.evaluation.results import Evaluation, ModelResult
from concrete_torch.evaluation.validation import compute_validation_mse, list_outer_splits
from concrete_torch.reporting.tables import replace_unprintable
from concrete_torch.runtime.device_selection import assign_job_device
from concrete_torch.runtime.workers import CoreAllocation, run_forked_jobs
from concrete_torch.tracking.manifest import read_file_hashes
from concrete_torch.tracking.output_paths import find_resume_directory
from concrete_torch.tracking.replacement import has_staged_run
from concrete_torch.tracking.run_layout import (
    CONFIG_FILE,
    SWEEP_ID_FILE,
    is_run_finished,
    require_no_link,
)
from concrete_torch.tracking.sweep import (
    FoldScore,
    JobRecord,
    JobStatus,
    ModelScores,
    SweepDirectory,
    compute_trial_objective,
    format_job_name,
)
from concrete_torch.workflows.compare import plan_comparison, run_comparison
from concrete_torch.workflows.datasets import load_run_dataset
from concrete_torch.workflows.run_setup import summarize_audit
from concrete_torch.workflows.settings import (
    CompareSettings,
    DataSettings,
    RunSettings,
    TrainSettings,
)
from concrete_torch.workflows.sweep_results import summarize_sweep
from concrete_torch.workflows.train import plan_training, run_training

_SINGLE_THREAD = CoreAllocation(thread_count=1)
# A job on its own fits this many splits in parallel, so fewer jobs than this gain nothing.
_SPLITS_PER_JOB = 6
# A spawned worker takes seconds to import torch, which fewer jobs do not recover.
_MIN_JOBS_TO_SPAWN = 4
# Upper bounds on a job's memory, for tables up to `_MAX_SMALL_TABLE_ROWS` rows and beyond.
_MAX_SMALL_TABLE_ROWS, _SMALL_JOB_BYTES, _LARGE_JOB_BYTES = 2500, 2**29, 2**31
_DEFAULT_MEMORY_BYTES = 2**33  # where the system does not report it


class Job(NamedTuple):
    """One run of a sweep.

    Attributes:
        sweep_index: The job's position in the sweep.
        overrides: The value of each swept setting, as text.
        settings: The settings that Hydra composed for the job.
    """

    sweep_index: int
    overrides: dict[str, str]
    settings: TrainSettings | CompareSettings

    @property
    def name(self) -> str:
        """The name of the job's run directory."""
        return format_job_name(self.overrides)


def check_sweep_settings(settings: RunSettings) -> None:
    """Raise `InputError` for an invalid setting that applies to the sweep as a whole."""
    if settings.workers is not None:
        require_at_least("workers", settings.workers, 1)
    if settings.manuscript and not (settings.report or settings.job_reports):
        raise InputError("manuscript=true adds to the report. Remove report=false.")


@dataclass
class SweepRunner:
    """Runs jobs and stores their records. A launcher may pickle it to another process.

    Attributes:
        sweep: The sweep's directory.
        job_count: The total number of jobs, for the progress display; 0 if it is unknown.
        is_adaptive: Whether the sweeper chooses trials by their objective.
    """

    sweep: SweepDirectory
    job_count: int
    is_adaptive: bool
    _start_time: float = field(default_factory=time.time)
    # By the `repr` of a job's data settings: those settings with the user's answers, and the table.
    _datasets: dict[str, tuple[DataSettings, Dataset]] = field(default_factory=dict)

    def preload_dataset(self, key: str, data: DataSettings) -> None:
        """Read the table with `data`, for every job whose data settings have the `repr` `key`."""
        dataset = load_run_dataset(data)
        self._datasets[key] = data, dataset
        _print_line(summarize_audit(dataset))

    def run_jobs(self, jobs: Sequence[Job]) -> float:
        """Run the jobs that have not finished. A failure is recorded, and stops no other job.

        Args:
            jobs: All jobs of a grid, or one trial's jobs, which differ only by seed.

        Returns:
            The mean objective of `jobs`, or infinity if one of them has none.

        Raises:
            InputError: If a finished job was run on other data.
        """
        pending_jobs = []
        # In seed order, the configurations of an interrupted sweep have the same seeds.
        for job in sorted(jobs, key=lambda job: job.settings.seed):
            if self._has_status(job, JobStatus.FINISHED):
                self._require_same_data(job)
                self._run_job(job)
            else:
                pending_jobs.append(job)
        for job in self._run_in_parallel(pending_jobs):
            self._run_job(job)
        return compute_trial_objective([self.sweep.read_record(job.name) for job in jobs])

    def summarize(self, settings: RunSettings, is_complete: bool = True) -> int:
        """Write the sweep's tables and report, and return 1 if a job failed, or otherwise 0."""
        return summarize_sweep(self.sweep, settings, self.is_adaptive, is_complete)

    def _has_status(self, job: Job, *statuses: JobStatus) -> bool:
        record = self.sweep.read_record(job.name)
        return record is not None and record.status in statuses

    def _require_same_data(self, job: Job) -> None:
        record = self.sweep.read_record(job.name)
        if record and record.data_digest != self._get_dataset(job.settings.data)[1].digest:
            raise InputError(
                f"The data has changed since the sweep in '{self.sweep.path}' began, so it cannot "
                "be resumed. Restore the data, or start again with overwrite=true."
            )

    def _get_dataset(self, data: DataSettings) -> tuple[DataSettings, Dataset]:
        if repr(data) not in self._datasets:
            self.preload_dataset(repr(data), data)
        return self._datasets[repr(data)]

    def _run_in_parallel(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Run `jobs` in worker processes if that is faster, and return those that remain."""
        if len(jobs) < 2:
            return jobs
        process_count, can_fork = self._plan_processes(jobs)
        if process_count < 2:
            return jobs
        if not self.is_adaptive:
            _print_line(f"Running {len(jobs)} jobs in {process_count} processes.")
        if can_fork:
            run_forked_jobs(
                lambda i: self._run_job_on_one_thread(jobs[i]), len(jobs), process_count
            )
        else:
            with suppress(BrokenExecutor):
                joblib.Parallel(process_count, batch_size=1)(
                    joblib.delayed(self._run_job_on_one_thread)(job) for job in jobs
                )
        # A worker may have been killed, for example when memory ran out.
        return [j for j in jobs if not self._has_status(j, JobStatus.FINISHED, JobStatus.FAILED)]

    def _plan_processes(self, jobs: Sequence[Job]) -> tuple[int, bool]:
        """Return the number of processes for `jobs`, and whether those can be forked."""
        row_count, uses_gpu, can_fork = 0, False, sys.platform == "linux"
        for settings in {
            repr(replace(job.settings, seed=0)): job.settings for job in jobs
        }.values():
            with suppress(Exception):  # the job raises it again, and it is recorded there
                dataset = self._get_dataset(settings.data)[1]
                row_count = max(row_count, len(dataset))
                plans = _create_plans(settings, dataset)
                uses_gpu |= assign_device(settings.device, dataset, plans).device.type != "cpu"
                # CUDA and other libraries' thread pools do not survive a fork.
                can_fork &= not uses_gpu and not any(
                    isinstance(entry.estimator, ExternalRegressor) for entry in plans[0].entries
                )
        if (worker_count := jobs[0].settings.workers) is not None:
            return min(worker_count, len(jobs)), can_fork
        core_count = torch.get_num_threads()
        min_job_count = min(core_count, _SPLITS_PER_JOB) if can_fork else _MIN_JOBS_TO_SPAWN
        if uses_gpu or core_count < 2 or len(jobs) < min_job_count:
            return 1, can_fork
        # A few more processes than cores finish sooner than a last round that leaves cores idle.
        process_count = len(jobs) if can_fork and len(jobs) < 2 * core_count else core_count
        job_bytes = _SMALL_JOB_BYTES if row_count <= _MAX_SMALL_TABLE_ROWS else _LARGE_JOB_BYTES
        return min(process_count, len(jobs), _get_memory_bytes() // job_bytes), can_fork

    def _run_job_on_one_thread(self, job: Job) -> None:
        with _SINGLE_THREAD.limit_threads():
            self._run_job(job)

    def _run_job(self, job: Job) -> None:
        """Run `job` unless it has finished, as when the sweeper repeats it, and print progress."""
        with self.sweep.lock_job(job.name):
            previous = self.sweep.read_record(job.name)
            indices = sorted({job.sweep_index, *(previous.indices if previous else [])})
            if previous is not None and previous.status is JobStatus.FINISHED:
                if indices != previous.indices:
                    self.sweep.write_record(replace(previous, indices=indices))
                self.sweep.count_completed_job(is_reused=True)
                return
            record = JobRecord(job.overrides, job.settings.seed, indices)
            self.sweep.write_record(record)
            start_time = time.monotonic()
            try:
                self._execute_job(job, record)
                record.status = JobStatus.FINISHED
            except Exception as error:
                record.status, record.error = JobStatus.FAILED, str(error)
                if not isinstance(error, InputError | OSError):
                    traceback.print_exc()
                    record.error = f"{type(error).__name__}: {error}"
            record.seconds = round(time.monotonic() - start_time, 3)
            self.sweep.write_record(record)
        self._print_progress(record)

    def _execute_job(self, job: Job, record: JobRecord) -> None:
        data, shared_dataset = self._get_dataset(job.settings.data)
        dataset = copy.deepcopy(shared_dataset)  # a run adds messages to the audit
        settings = self._create_run_settings(job, data)
        if isinstance(settings, TrainSettings):
            evaluations = run_training(settings, dataset, self.sweep.sweep_id).evaluations
        else:
            evaluations = run_comparison(settings, dataset, self.sweep.sweep_id).evaluations
        scores = [
            _extract_scores(evaluation, result, isinstance(settings, CompareSettings))
            for evaluation in evaluations
            for result in evaluation.model_results
        ]
        if self.is_adaptive:
            for index, folds in enumerate(_score_folds(settings, dataset, evaluations[0])):
                objective = math.sqrt(np.mean([fold.validation_mse for fold in folds]))
                if scores[index].error is None and math.isfinite(objective):
                    scores[index] = replace(scores[index], objective=objective, folds=folds)
        record.scores, record.data_digest = scores, dataset.digest
        record.unit = dataset.schema.target.unit

    def _create_run_settings(self, job: Job, data: DataSettings) -> TrainSettings | CompareSettings:
        """Return the job's settings for its own run directory, which it may have started before."""
        directory, has_report = self.sweep.path / job.name, job.settings.job_reports
        require_no_link(directory)
        settings = replace(
            job.settings,
            data=data,
            out=str(directory),
            quiet=True,
            device=assign_job_device(job.settings.device, job.sweep_index),
            report=has_report,
            manuscript=job.settings.manuscript and has_report,
        )
        if not read_file_hashes(directory) and not has_staged_run(directory):
            # An attempt that was killed before its first file has left only a journal.
            return replace(settings, overwrite=True)
        resume_directory = find_resume_directory(directory)
        if not _is_run_of_sweep(resume_directory, self.sweep.sweep_id):
            return settings
        if (resume_directory / CONFIG_FILE).is_file() and not is_run_finished(resume_directory):
            return replace(settings, resume=str(directory))
        # The job's record has no scores, and a finished run no longer has its checkpoints.
        return replace(settings, overwrite=True)

    def _print_progress(self, record: JobRecord) -> None:
        completed_count, executed_count = self.sweep.count_completed_job(is_reused=False)
        progress = str(completed_count)
        if completed_count <= self.job_count:
            seconds_per_job = (time.time() - self._start_time) / executed_count
            time_left = tqdm.format_interval(seconds_per_job * (self.job_count - completed_count))
            progress = f"{completed_count}/{self.job_count}, {time_left} left"
        _print_line(f"[{progress}] {record.name}: {_describe_record(record)}")


def _print_line(text: str) -> None:
    """Write and flush in one call, so that the lines of several processes do not interleave."""
    print(f"{replace_unprintable(text)}\n", end="", flush=True)


def _describe_record(record: JobRecord) -> str:
    if record.status is JobStatus.FAILED:
        return f"failed: {record.error}"
    unit = f" {record.unit}" if record.unit else ""
    if record.objective is not None:
        return f"validation RMSE {record.objective:.4g}{unit}"
    protocol = record.scores[0].protocol
    rmses = [s.rmse for s in record.scores if s.protocol == protocol and s.rmse is not None]
    qualifier = "best " if record.scores[0].model else ""
    return f"{qualifier}{protocol} RMSE {min(rmses, default=math.nan):.4g}{unit}"


def _get_memory_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return _DEFAULT_MEMORY_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _is_run_of_sweep(directory: Path, sweep_id: str) -> bool:
    id_path = directory / SWEEP_ID_FILE
    return id_path.is_file() and id_path.read_bytes() == sweep_id.encode()


def _create_plans(
    settings: TrainSettings | CompareSettings, dataset: Dataset
) -> list[EvaluationPlan]:
    if isinstance(settings, TrainSettings):
        return [plan_training(settings, dataset)]
    return plan_comparison(settings, dataset)


def _extract_scores(evaluation: Evaluation, result: ModelResult, has_label: bool) -> ModelScores:
    scores = ModelScores(evaluation.protocol.name, result.label if has_label else None)
    if result.failure is not None:
        return replace(scores, error=result.error_message)
    # Only a metric that is not used here, the grade, is text.
    test_metrics, train_metrics = cast(
        tuple[dict[str, float | None], ...],
        (result.compute_test_metrics(), result.compute_train_metrics()),
    )
    return replace(
        scores,
        rmse=test_metrics["rmse"],
        mae=test_metrics["mae"],
        r2=test_metrics["r2"],
        train_rmse=train_metrics["rmse"],
        network_weight=result.network_weight,
        convergence=result.convergence_curve,
    )


def _score_folds(
    settings: TrainSettings | CompareSettings, dataset: Dataset, evaluation: Evaluation
) -> list[list[FoldScore]]:
    """Return each model's validation and test errors on each outer split of `evaluation`."""
    plan = _create_plans(settings, dataset)[0]
    device = assign_device(settings.device, dataset, [plan]).device
    validation_mse = compute_validation_mse(dataset, plan, settings.seed, device)
    test_masks = [split.test_mask for split in list_outer_splits(plan.protocol)]
    scores = []
    for result, model_mse in zip(evaluation.model_results, validation_mse.tolist(), strict=True):
        squared_errors = (result.predicted - result.measured) ** 2
        scores.append(
            [
                FoldScore(mse, float(squared_errors[mask].sum()), int(mask.sum()))
                for mse, mask in zip(model_mse, test_masks, strict=True)
            ]
        )
    return scores
