"""`compare`: score many models on the same folds, and write one report."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd

from concrete_torch.data.dataset import Dataset
from concrete_torch.errors import InputError, require_choice
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.estimators.external import ExternalRegressor
from concrete_torch.estimators.trees import TreeEnsembleRegressor
from concrete_torch.evaluation.cross_validation import (
    EvaluationPlan,
    ModelEntry,
    allocate_cores,
    assign_device,
    evaluate_models,
    is_fitted_on_split,
    refit_reported_split,
)
from concrete_torch.evaluation.drift.analysis import analyze_drift, read_audited_timeline
from concrete_torch.evaluation.model_conversion import convert_to_model, is_convertible
from concrete_torch.evaluation.model_registry import RANDOM_SEARCH_CONTROLS, create_model_entries
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.evaluation.splits import (
    Split,
    build_cross_validation_protocol,
    build_kandiri_protocol,
    build_li_protocol,
)
from concrete_torch.metrics import METRIC_LABELS
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.serialization.model_file import MODEL_FILE
from concrete_torch.reporting.figures.style import use_report_style
from concrete_torch.reporting.formula import write_formula
from concrete_torch.reporting.sections.accuracy import build_prediction_table
from concrete_torch.reporting.sections.methods import Provenance
from concrete_torch.reporting.sections.search import describe_network_weight
from concrete_torch.reporting.tables import format_text_table, write_csv
from concrete_torch.runtime.process import release_freed_memory
from concrete_torch.runtime.workers import CoreAllocation
from concrete_torch.tracking.replacement import get_output_directory
from concrete_torch.tracking.run import Run, recover_finished_run
from concrete_torch.tracking.run_layout import COMPARISON_FILE, MODELS_DIRECTORY, PREDICTIONS_FILE
from concrete_torch.workflows.datasets import load_run_dataset
from concrete_torch.workflows.report_options import build_report_options
from concrete_torch.workflows.reports import create_compare_report
from concrete_torch.workflows.run_setup import (
    RunResult,
    check_run_settings,
    format_assignments,
    open_run,
)
from concrete_torch.workflows.settings import CompareSettings

_PRINTED_COLUMNS = (
    *("model", "rmse", "rmse_lower", "rmse_upper"),
    *("mae", "r2", "a20", "train_rmse", "error"),
)


@dataclass
class _FullDataFits:
    """The primary plan's estimators, fitted to all rows."""

    run: Run
    dataset: Dataset
    plan: EvaluationPlan
    core_allocation: CoreAllocation
    estimators: dict[str, TableRegressor] = field(default_factory=dict)  # by the entry's key

    def get_or_refit(self, entry: ModelEntry) -> TableRegressor:
        """Refit an estimator that was not retained, or was fitted before an interruption."""
        if entry.key not in self.estimators:
            with self.core_allocation.limit_threads():
                self.estimators[entry.key] = refit_reported_split(
                    entry, self.dataset, self.plan.protocol, self.run.checkpoint_directory
                )
        return self.estimators[entry.key]


def compare(settings: CompareSettings) -> Path:
    """Run the `compare` command.

    Args:
        settings: The command's settings. With `resume`, they are those of the saved run.

    Returns:
        The run directory.

    Raises:
        InputError: If a setting, the table or the output directory cannot be used, or every
            model fails.
    """
    if settings.resume is not None and recover_finished_run(Path(settings.resume).expanduser()):
        return get_output_directory(Path(settings.resume).expanduser())
    check_run_settings(settings)  # before the table is read
    return run_comparison(settings, load_run_dataset(settings.data)).directory


def plan_comparison(settings: CompareSettings, dataset: Dataset) -> list[EvaluationPlan]:
    """Return the leak-free protocol and then any paper's protocol, each with unfitted models."""
    check_run_settings(settings)
    experiment, seed = settings.experiment, settings.seed
    protocols = [build_cross_validation_protocol(dataset, settings.split, settings.folds, seed)]
    if experiment.name == "kandiri2021":
        protocols.append(build_kandiri_protocol(dataset, experiment.architectures.folds, seed))
    if experiment.name == "li2023":
        protocols.append(build_li_protocol(dataset, seed))
    return [
        EvaluationPlan(
            protocol,
            create_model_entries(
                settings, dataset.schema, protocol.follows_paper, settings.device, seed
            ),
        )
        for protocol in protocols
    ]


def run_comparison(
    settings: CompareSettings, dataset: Dataset, sweep_id: str | None = None
) -> RunResult:
    """Fit, score and write one run. `dataset` and `sweep_id` are as for `open_run`."""
    timeline = read_audited_timeline(dataset)
    plans = plan_comparison(settings, dataset)
    device_choice = assign_device(settings.device, dataset, plans)
    device_name, entries = str(device_choice.device), list(plans[0].entries)
    report_options = build_report_options(settings, dataset, entries)
    requested_entry = _find_entry(settings.explain, entries)

    with open_run(settings, dataset, settings.experiment.name, sweep_id) as run, use_report_style():
        run.log(f"Device: {device_choice.describe()}. Directory: {run.output_directory}")
        core_allocation = allocate_cores(dataset, plans, device_choice.device)
        fits = _FullDataFits(run, dataset, plans[0], core_allocation)
        evaluations = _fit_and_score(fits, plans)
        primary = evaluations[0]
        write_csv(run.directory / PREDICTIONS_FILE, _build_predictions(evaluations, dataset))
        if run.logs_events:
            _log_hyperparameters(run, settings, entries, primary, dataset)
        ranked_entries = _rank_entries(entries, primary)
        explained_entry, messages = next(iter(ranked_entries), None), []
        if requested_entry in ranked_entries:
            explained_entry = requested_entry
        elif requested_entry is not None:
            messages.append(f"{requested_entry.label} failed, so the best model is explained.")
        if explained_entry is not None:
            messages += _save_models(fits, primary, explained_entry)
        release_freed_memory(dataset.inputs.size)
        if settings.report:
            drift, explained_model = None, None
            if explained_entry is not None:
                drift = analyze_drift(dataset, timeline, settings.seed, device_name)
                estimator = fits.get_or_refit(explained_entry)
                explained_model = explained_entry.label, estimator.predict_values
            messages += create_compare_report(
                run.directory,
                dataset,
                evaluations,
                RANDOM_SEARCH_CONTROLS,
                settings.experiment.name,
                explained_model,
                drift,
                _build_provenance(settings, entries, device_name),
                report_options,
            )
        comparison = _build_comparison_table(evaluations)
        write_csv(run.directory / COMPARISON_FILE, comparison)
        _print_comparison(run, comparison, evaluations)
        run.log("\n".join(["", *messages]))
    run.log_summary(f"Saved in {run.directory}")
    return RunResult(run.directory, evaluations)


def _find_entry(name: str | None, entries: list[ModelEntry]) -> ModelEntry | None:
    """Return the entry whose key or label is the value of `explain=`."""
    if name is None:
        return None
    key = {entry.label.lower(): entry.key for entry in entries}.get(name.lower(), name)
    entries_by_key = {entry.key: entry for entry in entries}
    require_choice("explain", key, entries_by_key)
    return entries_by_key[key]


def _rank_entries(entries: list[ModelEntry], evaluation: Evaluation) -> list[ModelEntry]:
    """Return the entries that did not fail, the best first."""
    entries_by_label = {entry.label: entry for entry in entries}
    return [entries_by_label[result.label] for result in evaluation.ranked_results]


def _fit_and_score(fits: _FullDataFits, plans: list[EvaluationPlan]) -> list[Evaluation]:
    run = fits.run
    fit_costs = [
        entry.relative_cost
        for plan in plans
        for split in plan.protocol.splits
        for entry in plan.entries
        if is_fitted_on_split(entry, plan.protocol, split)
    ]
    run.log(f"Workload: {len(fits.plan.entries)} models, {len(fit_costs)} fits.")
    with run.show_progress(sum(fit_costs)):
        evaluations = evaluate_models(
            fits.dataset,
            [_attach_callbacks(fits, plan) for plan in plans],
            run.checkpoint_directory,
            fits.core_allocation,
            run.advance_progress,
        )
    if not any(evaluation.ranked_results for evaluation in evaluations):
        result = evaluations[0].model_results[0]
        raise InputError(f"No model finished. {result.label} failed with {result.error_message}")
    return evaluations


def _attach_callbacks(fits: _FullDataFits, plan: EvaluationPlan) -> EvaluationPlan:
    """Return `plan` with callbacks for the progress bar, TensorBoard and `fits`."""
    run, protocol = fits.run, plan.protocol

    def create_callback(entry: ModelEntry, split: Split) -> FitCallback:
        label = f"{protocol.name}, {split.name}: {entry.label}"
        return run.create_callback(label, entry.relative_cost)

    def record_fit(entry: ModelEntry, estimator: TableRegressor) -> None:
        # Tree ensembles can take hundreds of MB, and are refitted in seconds if they are needed.
        if plan is fits.plan and not isinstance(estimator, TreeEnsembleRegressor):
            fits.estimators[entry.key] = estimator
        if run.logs_events and (table := estimator.report_tables().get("convergence")) is not None:
            name = f"{entry.key}_paper" if protocol.follows_paper else entry.key
            # TensorBoard draws one curve for each subdirectory.
            for population, curve in (curves := table.groupby("population")):
                subdirectory = f"{name}_{population}" if len(curves) > 1 else name
                with run.open_event_log(subdirectory) as events:
                    events.log_convergence(curve)

    return EvaluationPlan(protocol, plan.entries, create_callback, record_fit)


def _log_hyperparameters(
    run: Run,
    settings: CompareSettings,
    entries: list[ModelEntry],
    evaluation: Evaluation,
    dataset: Dataset,
) -> None:
    common = {"data": dataset.audit.source, "seed": settings.seed, "setting/split": settings.split}
    for entry, result in zip(entries, evaluation.model_results, strict=True):
        if result.failure is None:
            scores = {
                "train": result.compute_train_metrics(),
                "held_out": result.compute_test_metrics(),
            }
            with run.open_event_log(entry.key) as events:
                events.log_test_rmse(result.compute_cumulative_rmse())
                events.log_hyperparameters(common | {"model": entry.key}, scores)


def _save_models(
    fits: _FullDataFits, evaluation: Evaluation, explained_entry: ModelEntry
) -> list[str]:
    """Save each convertible model, and as the run's model the explained or else the best one."""
    directory, output_directory = fits.run.directory, fits.run.output_directory
    ranked_entries = _rank_entries(list(fits.plan.entries), evaluation)
    convertible = {
        entry.key: (entry, result)
        for entry, result in zip(ranked_entries, evaluation.ranked_results, strict=True)
        if is_convertible(entry.estimator, evaluation.protocol)
    }
    if not convertible:
        return []
    main_key = (
        explained_entry.key if explained_entry.key in convertible else next(iter(convertible))
    )
    # One model is in memory at a time, since each holds a summary of the table.
    for key, (entry, result) in convertible.items():
        release_freed_memory(fits.dataset.inputs.size)
        model = convert_to_model(fits.get_or_refit(entry), result, fits.dataset)
        model.save(directory / MODELS_DIRECTORY / key / MODEL_FILE)
        if model.formula is not None:
            write_formula(directory / MODELS_DIRECTORY / key, model.formula, model)
        if key == main_key:
            model.save(directory / MODEL_FILE)
    return [
        f"For predict, export and design, run={output_directory} is {main_key}. Under "
        f"{output_directory / MODELS_DIRECTORY} are {', '.join(convertible)}."
    ]


def _build_comparison_table(evaluations: list[Evaluation]) -> pd.DataFrame:
    rows = []
    for evaluation in evaluations:
        for result in evaluation.model_results:
            row: dict[str, object] = {
                "model": result.label,
                "protocol": evaluation.protocol.name,
                "error": result.error_message,
            }
            if result.failure is None:
                row |= result.compute_test_metrics()
                row |= {f"train_{k}": value for k, value in result.compute_train_metrics().items()}
            rows.append(row)
    test_columns = [*METRIC_LABELS, "coverage", "rmse_lower", "rmse_upper"]
    train_columns = [f"train_{name}" for name in METRIC_LABELS]
    columns = ["model", "protocol", *test_columns, *train_columns, "error"]
    return pd.DataFrame(rows).reindex(columns=columns)


def _build_predictions(evaluations: list[Evaluation], dataset: Dataset) -> pd.DataFrame:
    tables = {
        evaluation.protocol.name: build_prediction_table(evaluation.ranked_results, dataset)
        for evaluation in evaluations
        if evaluation.ranked_results
    }
    return pd.concat(tables, names=["protocol"]).reset_index(0)


def _print_comparison(run: Run, comparison: pd.DataFrame, evaluations: list[Evaluation]) -> None:
    for protocol in (evaluation.protocol for evaluation in evaluations):
        rows = comparison[comparison["protocol"] == protocol.name].sort_values("rmse")
        table = rows[list(_PRINTED_COLUMNS)].dropna(axis=1, how="all")
        run.log(f"\n{protocol.name}: {protocol.description}.\n{format_text_table(table)}")
    for result in evaluations[0].ranked_results:
        if weight_sentence := describe_network_weight(result):
            run.log(weight_sentence)


def _build_provenance(
    settings: CompareSettings, entries: list[ModelEntry], device_name: str
) -> Provenance:
    experiment = settings.experiment
    budgets = "; ".join(
        f"{name}: {format_assignments(asdict(budget))}"
        for name, budget in experiment.get_budgets().items()
    )
    sentences = [f"The experiment was '{experiment.name}'. Searches had these budgets ({budgets})."]
    if experiment.paper_populations:
        populations = ", ".join(map(str, experiment.paper_populations))
        sentences.append(f"Under the paper's protocol, populations of {populations} were tried.")
    if settings.optimizer:
        sentences.append(f"The optimisers had {format_assignments(settings.optimizer)}.")
    sentences += [f"{key} had {format_assignments(p)}." for key, p in settings.params.items()]
    libraries = {e.estimator.library for e in entries if isinstance(e.estimator, ExternalRegressor)}
    other_libraries = sorted(name for name in libraries if not name.startswith("sklearn "))
    return Provenance(" ".join(sentences), settings.seed, device_name, tuple(other_libraries))
