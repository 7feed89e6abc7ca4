"""Fitting estimators on each split's training rows and predicting its test rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import clone

from concrete_torch.data.dataset import Dataset
from concrete_torch.errors import is_out_of_gpu_memory
from concrete_torch.estimators.base import TableRegressor, select_rows
from concrete_torch.estimators.equations import build_network_tables
from concrete_torch.estimators.external import ExternalRegressor
from concrete_torch.estimators.strength import StrengthRegressor
from concrete_torch.evaluation.results import Evaluation, ModelResult, SplitResult
from concrete_torch.evaluation.splits import EvaluationProtocol, Split
from concrete_torch.models.drift.times import read_row_times
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.runtime.device_selection import NO_WORKLOAD, DeviceChoice, choose_device
from concrete_torch.runtime.process import release_freed_memory
from concrete_torch.runtime.workers import SINGLE_PROCESS, CoreAllocation, run_forked_jobs

# Pairs of (max rows, concurrent splits) that together use under 2 GB. With more rows, operations
# are large enough for threads to be as fast as processes.
_CONCURRENT_SPLIT_LIMITS = ((1200, 6), (2500, 3))


class ModelEntry(NamedTuple):
    """One model to evaluate.

    Attributes:
        key: The identifier in settings, checkpoints and directory names.
        label: The display name.
        estimator: The unfitted estimator, which is cloned for each split.
        relative_cost: The approximate time of one fit, for the progress bar.
    """

    key: str
    label: str
    estimator: TableRegressor
    relative_cost: float = 1.0


class EvaluationPlan(NamedTuple):
    """A protocol and the models to evaluate under it.

    Attributes:
        protocol: The splits.
        entries: The models.
        create_callback: Called at the start of each fit, to create that fit's callback.
        on_reported_fit: Called with each estimator that is fitted on the reported split.
    """

    protocol: EvaluationProtocol
    entries: Sequence[ModelEntry]
    create_callback: Callable[[ModelEntry, Split], FitCallback] = lambda entry, split: FitCallback()
    on_reported_fit: Callable[[ModelEntry, TableRegressor], None] = lambda entry, fitted: None


def evaluate_models(
    dataset: Dataset,
    plans: Sequence[EvaluationPlan],
    checkpoint_directory: Path | None = None,
    core_allocation: CoreAllocation = SINGLE_PROCESS,
    on_poll: Callable[[], None] = lambda: None,
) -> list[Evaluation]:
    """Fit every entry on every split, and collect the predictions.

    If a model raises an exception, its result records it, and the other models continue.

    Args:
        dataset: The rows that the plans' splits refer to.
        plans: The protocols and their models.
        checkpoint_directory: Where finished fits are saved, so that an evaluation can resume.
        core_allocation: With more than one process, forked workers save their fits in
            `checkpoint_directory`. Only the first plan's reported split is then guaranteed to be
            fitted in this process.
        on_poll: Called periodically while this process waits for workers.

    Returns:
        One evaluation for each plan.

    Raises:
        OSError: If a checkpoint cannot be read or written.
        MemoryError: If a fit runs out of memory. torch's error for a GPU propagates too.
    """
    evaluations = [
        Evaluation(
            plan.protocol,
            [
                ModelResult.create_empty(entry.label, dataset, plan.protocol)
                for entry in plan.entries
            ],
        )
        for plan in plans
    ]
    jobs = [
        (plan, split, evaluation.model_results)
        for plan, evaluation in zip(plans, evaluations, strict=True)
        for split in plan.protocol.splits
    ]
    # A reported split takes the longest, so it starts first.
    jobs.sort(key=lambda job: not job[1].is_reported)
    pending_jobs = dict(enumerate(jobs))

    def run_job(job_index: int) -> None:
        with core_allocation.limit_threads():
            _evaluate_split(dataset, *pending_jobs.pop(job_index), checkpoint_directory)

    if core_allocation.process_count > 1 and checkpoint_directory is not None:
        run_forked_jobs(run_job, len(jobs), core_allocation.process_count, on_poll)
    for job_index in list(pending_jobs):
        run_job(job_index)
    return evaluations


def assign_device(
    device_name: str, dataset: Dataset, plans: Sequence[EvaluationPlan]
) -> DeviceChoice:
    """Choose one device for all fits, and set it on each estimator that has `device_name`.

    Args:
        device_name: The `device` setting, such as "auto".
        dataset: The rows that the plans' splits refer to.
        plans: The fits whose total workload decides.

    Returns:
        The device and the reason for it.
    """
    input_count = len(dataset.schema.inputs)
    workloads = [
        entry.estimator.estimate_workload(int(split.train_mask.sum()), input_count)
        for plan in plans
        for split in plan.protocol.splits
        for entry in plan.entries
        if is_fitted_on_split(entry, plan.protocol, split)
    ]
    choice = choose_device(device_name, sum(workloads, NO_WORKLOAD))
    for entry in (entry for plan in plans for entry in plan.entries):
        if getattr(entry.estimator, "device", None) == device_name:
            entry.estimator.set_params(device=str(choice.device))
    return choice


def allocate_cores(
    dataset: Dataset, plans: Sequence[EvaluationPlan], device: torch.device
) -> CoreAllocation:
    """Allocate cores to as many concurrent splits as fit in memory.

    Args:
        dataset: The rows, whose count determines the memory of one fit.
        plans: The fits. Another library's model may not be fork-safe, so it forces one process.
        device: The device of the fits.

    Returns:
        The number of processes and their threads.
    """
    estimators = (entry.estimator for plan in plans for entry in plan.entries)
    if any(isinstance(estimator, ExternalRegressor) for estimator in estimators):
        return SINGLE_PROCESS
    max_concurrent = next(
        (count for max_rows, count in _CONCURRENT_SPLIT_LIMITS if len(dataset) <= max_rows), 1
    )
    split_count = sum(len(plan.protocol.splits) for plan in plans)
    return CoreAllocation.from_job_count(min(max_concurrent, split_count), device)


def is_fitted_on_split(entry: ModelEntry, protocol: EvaluationProtocol, split: Split) -> bool:
    """Check whether an evaluation fits a model on a split.

    Args:
        entry: The model.
        protocol: The protocol that `split` belongs to.
        split: The split.

    Returns:
        False for the outer folds of a search that is scored on its inner folds, otherwise True.
    """
    uses_inner_folds = protocol.scores_on_inner_folds and entry.estimator.searches_architectures
    return split.is_reported or not uses_inner_folds


def fit_split(
    entry: ModelEntry,
    dataset: Dataset,
    protocol: EvaluationProtocol,
    split: Split,
    callback: FitCallback | None = None,
    cache: FitCache | None = None,
) -> TableRegressor:
    """Fit a clone of an entry's estimator on a split's training rows.

    Args:
        entry: The model.
        dataset: The rows that `split` refers to.
        protocol: The protocol. A paper's protocol treats each row as its own mix.
        split: The split.
        callback: Receives the fit's progress.
        cache: Shared searches and checkpoints.

    Returns:
        The fitted clone.
    """
    mixes, groups, train_mask = dataset.mixes, dataset.groups, split.train_mask
    if protocol.follows_paper:
        mixes = groups = np.arange(len(dataset))
    times = None if protocol.follows_paper else read_row_times(dataset)
    estimator: TableRegressor = clone(entry.estimator)
    return estimator.fit(
        select_rows(dataset.inputs, train_mask),
        dataset.strength[train_mask],
        groups[train_mask],
        dates=times and times.select_rows(train_mask),
        schema=dataset.schema,
        mixes=mixes[train_mask],
        callback=callback,
        cache=cache,
    )


def refit_reported_split(
    entry: ModelEntry,
    dataset: Dataset,
    protocol: EvaluationProtocol,
    checkpoint_directory: Path | None,
) -> TableRegressor:
    """Fit a model on the reported split again, since checkpoints store predictions but no model.

    Args:
        entry: The model.
        dataset: The rows that the protocol refers to.
        protocol: The protocol.
        checkpoint_directory: The evaluation's checkpoints, whose finished searches are reused.

    Returns:
        The fitted estimator.
    """
    split = next(split for split in protocol.splits if split.is_reported)
    cache = _create_cache(checkpoint_directory, protocol, split)
    return fit_split(entry, dataset, protocol, split, cache=cache)


def _evaluate_split(
    dataset: Dataset,
    plan: EvaluationPlan,
    split: Split,
    model_results: list[ModelResult],
    checkpoint_directory: Path | None,
) -> None:
    """Fit all entries on one split, with one cache, so that they share their searches."""
    protocol = plan.protocol
    cache = _create_cache(checkpoint_directory, protocol, split)
    for entry, result in zip(plan.entries, model_results, strict=True):
        if result.failure is not None or not is_fitted_on_split(entry, protocol, split):
            continue
        callback, checkpoint_name = plan.create_callback(entry, split), f"fit-{entry.key}"
        try:
            if (tensors := cache.load_checkpoint(checkpoint_name)) is None:
                release_freed_memory(dataset.inputs.size)
                fitted = fit_split(entry, dataset, protocol, split, callback, cache)
                tensors = _predict_split(fitted, dataset, split).to_tensors()
                if split.is_reported:
                    plan.on_reported_fit(entry, fitted)
                del fitted  # a forest takes hundreds of MB, which the next fit needs
                cache.save_checkpoint(checkpoint_name, tensors)
        except Exception as error:
            # These errors come from the environment, so the run can resume once they are fixed.
            if isinstance(error, OSError | MemoryError) or is_out_of_gpu_memory(error):
                raise
            result.failure = error
            continue
        finally:
            callback.on_progress(1.0)
        # Always deserialized, so that resumed and uninterrupted runs have identical results.
        result.add_split(SplitResult.from_tensors(tensors), split)
        if protocol.scores_on_inner_folds and (ranking := result.ranking) is not None:
            result.fold_indices, result.predicted = ranking.fold_indices, ranking.predicted


def _create_cache(
    checkpoint_directory: Path | None, protocol: EvaluationProtocol, split: Split
) -> FitCache:
    return FitCache(checkpoint_directory and checkpoint_directory / f"{protocol.name}-{split.name}")


def _predict_split(fitted: TableRegressor, dataset: Dataset, split: Split) -> SplitResult:
    inputs = select_rows(dataset.inputs, split.prediction_mask)
    times = read_row_times(dataset)
    predicted, interval = fitted.predict_at_times(
        inputs, times and times.select_rows(split.prediction_mask)
    )
    if not np.isfinite(predicted).all():
        raise FloatingPointError("the model predicts values that are not finite")
    if not split.is_reported:
        return SplitResult(predicted, interval)
    tables = fitted.report_tables() | build_network_tables(fitted)
    return SplitResult(predicted, interval, fitted.ranking_, tables, _get_network_weight(fitted))


def _get_network_weight(fitted: TableRegressor) -> float | None:
    if not isinstance(fitted, StrengthRegressor) or fitted.search == "formula":
        return None
    # The searched networks are the first base model.
    return fitted.stacking_results_[0].weight
