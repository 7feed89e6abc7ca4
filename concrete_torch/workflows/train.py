"""`train`: fit a model to all rows, cross-validate its configuration, and write the run."""

from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch

from concrete_torch.data.dataset import Dataset
from concrete_torch.data.dates import format_iso_dates
from concrete_torch.data.timeline import Timeline
from concrete_torch.errors import InputError
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.estimators.strength import StrengthRegressor
from concrete_torch.evaluation.cross_validation import (
    EvaluationPlan,
    ModelEntry,
    allocate_cores,
    assign_device,
    evaluate_models,
)
from concrete_torch.evaluation.drift.analysis import (
    DriftAnalysis,
    analyze_drift,
    compute_period_scores,
    read_audited_timeline,
)
from concrete_torch.evaluation.results import Evaluation, ModelResult
from concrete_torch.evaluation.splits import (
    FORWARD,
    Split,
    build_cross_validation_protocol,
    build_selection_protocol,
)
from concrete_torch.metrics import Metrics
from concrete_torch.models.ensemble.model import StrengthModel, load
from concrete_torch.models.ensemble.settings import AUTO, NO_PRIOR
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.formula.notation import format_equations
from concrete_torch.models.serialization.model_file import MODEL_FILE
from concrete_torch.networks.architecture_search import EXHAUSTIVE, list_architectures
from concrete_torch.networks.architectures import format_architecture
from concrete_torch.networks.stack import Networks
from concrete_torch.optimizers import (
    count_generations,
    get_algorithm,
    get_optimizer_name,
    import_algorithm,
)
from concrete_torch.reporting.figures.accuracy import plot_predicted_against_measured
from concrete_torch.reporting.figures.style import use_report_style
from concrete_torch.reporting.formula import write_formula
from concrete_torch.reporting.sections.accuracy import build_metric_table
from concrete_torch.reporting.sections.drift import describe_shifts, format_period_scores
from concrete_torch.reporting.sections.methods import Provenance
from concrete_torch.reporting.sections.search import describe_network_weight
from concrete_torch.reporting.sections.summary import describe_rmse
from concrete_torch.reporting.tables import format_text_table, write_csv
from concrete_torch.runtime.storage import write_json
from concrete_torch.tracking.replacement import get_output_directory
from concrete_torch.tracking.run import Run, Verbosity, recover_finished_run
from concrete_torch.tracking.run_layout import ARCHITECTURES_FILE, METRICS_FILE, PREDICTIONS_FILE
from concrete_torch.tracking.tensorboard import EventLog
from concrete_torch.workflows.datasets import load_run_dataset
from concrete_torch.workflows.report_options import build_report_options
from concrete_torch.workflows.reports import create_train_report
from concrete_torch.workflows.run_setup import (
    RunResult,
    check_run_settings,
    format_assignments,
    open_run,
)
from concrete_torch.workflows.settings import TrainSettings

# TensorBoard's HParams tab shows the first five columns alphabetically, so the others get a prefix.
_LEADING_HPARAMS = ("data", "model", "optimizer", "search", "seed")


def train(settings: TrainSettings) -> Path:
    """Run the `train` command.

    Args:
        settings: The command's settings. With `resume`, they are those of the saved run.

    Returns:
        The run directory.

    Raises:
        InputError: If a setting, the table or the output directory cannot be used.
    """
    if settings.resume is not None and recover_finished_run(Path(settings.resume).expanduser()):
        return get_output_directory(Path(settings.resume).expanduser())
    # Invalid settings are reported before the table is read.
    _create_estimator(settings).resolve_budget()
    check_run_settings(settings)
    return run_training(settings, load_run_dataset(settings.data)).directory


def plan_training(settings: TrainSettings, dataset: Dataset) -> EvaluationPlan:
    """Return the protocol and the one unfitted model that `settings` define for `dataset`."""
    estimator = _create_estimator(settings)
    estimator.resolve_budget(len(dataset.schema.inputs))
    check_run_settings(settings)
    # The prior is resolved against all rows, so that it has seen no fold's test rows either.
    prior = estimator.resolve_prior(dataset.values, dataset.strength, dataset.schema)
    entry = ModelEntry("model", _format_model_label(settings), estimator.set_params(prior=prior))
    protocol = build_cross_validation_protocol(
        dataset, settings.split, settings.folds, settings.seed
    )
    if settings.optimizer.name == EXHAUSTIVE:
        if protocol.name == FORWARD:
            raise InputError("optimizer=exhaustive has no outer folds. Remove split=time.")
        protocol = build_selection_protocol(dataset)
    return EvaluationPlan(protocol, [entry])


def run_training(
    settings: TrainSettings, dataset: Dataset, sweep_id: str | None = None
) -> RunResult:
    """Fit, score and write one run. `dataset` and `sweep_id` are as for `open_run`."""
    if str(settings.prior).lower() not in (AUTO, NO_PRIOR):
        # An absolute path lets the run be resumed from another working directory.
        settings = replace(settings, prior=str(Path(str(settings.prior)).expanduser().resolve()))
    plan = plan_training(settings, dataset)
    budget = _create_estimator(settings).resolve_budget()
    report_options = build_report_options(settings, dataset, plan.entries)
    timeline = read_audited_timeline(dataset)
    device_choice = assign_device(settings.device, dataset, [plan])
    device_name = str(device_choice.device)

    with (
        open_run(settings, dataset, settings.optimizer.name, sweep_id) as run,
        use_report_style(),
        run.open_event_log() if run.logs_events else nullcontext() as events,
    ):
        run.log(f"Device: {device_choice.describe()}. Directory: {run.output_directory}")
        run.log(_describe_workload(settings, budget))
        evaluation = _fit_and_score(run, events, dataset, plan, device_choice.device)
        (result,) = evaluation.model_results
        model = load(run.directory)
        if model.formula is not None:
            write_formula(run.directory, model.formula, model)
            run.log("\n".join(["", *format_equations(model.formula, model.schema)]))
        prior = model.settings.get("prior")
        model_messages = [f"The model borrows from a prior fitted to {prior}."] if prior else []
        model_messages += filter(None, [model.level_description])
        drift = analyze_drift(dataset, timeline, settings.seed, device_name)
        _write_predictions(run.directory, dataset, timeline, result)
        if events is not None:
            flat_settings = _flatten_settings(settings, budget) | settings.optimizer.params
            _log_final_events(events, flat_settings, model, evaluation, dataset)
        if settings.report:
            method = " ".join([_describe_method(settings, budget), *model_messages])
            provenance = Provenance(method, settings.seed, device_name)
            for message in create_train_report(
                run.directory, dataset, evaluation, model, drift, provenance, report_options
            ):
                run.log(message)
        metrics = _build_metrics(settings, dataset, evaluation, device_name) | {"prior": prior}
        if drift is not None:
            metrics |= _build_drift_metrics(drift, result, dataset)
        write_json(run.directory / METRICS_FILE, metrics)
    for sentence in model_messages:
        run.log(sentence)
    _print_results(run, evaluation, dataset, drift)
    return RunResult(run.directory, [evaluation])


def list_hyperparameter_names(optimizer_name: str) -> list[str]:
    """Return the hyperparameters of a built-in optimiser, or import `module.Class` for its own."""
    if optimizer_name == EXHAUSTIVE:
        return []
    if "." in optimizer_name:
        import_algorithm(optimizer_name)
    return [field.name for field in fields(get_algorithm(optimizer_name).Params)]


def _create_estimator(settings: TrainSettings) -> StrengthRegressor:
    if "." in settings.optimizer.name:
        import_algorithm(settings.optimizer.name)  # a spawned worker has not imported it yet
    return StrengthRegressor.from_settings(settings, settings.device, settings.seed)


def _fit_and_score(
    run: Run, events: EventLog | None, dataset: Dataset, plan: EvaluationPlan, device: torch.device
) -> Evaluation:
    """Fit every split. The fit to all rows is saved, and logged to `events`."""

    def create_callback(entry: ModelEntry, split: Split) -> FitCallback:
        split_events = events if split.is_reported else None
        return run.create_callback(split.name.capitalize(), 1.0, split_events)

    def save_model(entry: ModelEntry, estimator: TableRegressor) -> None:
        cast(StrengthRegressor, estimator).save(run.directory / MODEL_FILE)
        if events is not None:
            events.flush()

    plans = [EvaluationPlan(plan.protocol, plan.entries, create_callback, save_model)]
    core_allocation = allocate_cores(dataset, plans, device)
    with run.show_progress(len(plan.protocol.splits)):
        (evaluation,) = evaluate_models(
            dataset, plans, run.checkpoint_directory, core_allocation, run.advance_progress
        )
    if (failure := evaluation.model_results[0].failure) is not None:
        raise failure
    return evaluation


def _compute_scores(evaluation: Evaluation) -> dict[str, Metrics]:
    """A score on the folds that selected the model is stored as "selection", not "held_out"."""
    (result,) = evaluation.model_results
    test_key = "held_out" if evaluation.protocol.has_test_rows else "selection"
    return {"train": result.compute_train_metrics(), test_key: result.compute_test_metrics()}


def _format_model_label(settings: TrainSettings) -> str:
    name = settings.optimizer.name
    if name in ("random", EXHAUSTIVE):
        optimizer_label = f"{name.capitalize()}-search"
    else:
        optimizer_label = get_optimizer_name(name) if "." in name else name.upper()
    return f"{optimizer_label} {_get_model_kind(settings)}"


def _get_model_kind(settings: TrainSettings) -> str:
    return "formula" if settings.search.name == "formula" else settings.model


def _describe_workload(settings: TrainSettings, budget: dict[str, int]) -> str:
    member_count, architecture_count = budget["members"], len(list_architectures())
    if settings.optimizer.name == EXHAUSTIVE:
        return (
            f"Workload: all {architecture_count:,} architectures on {member_count} folds, "
            f"{architecture_count * member_count:,} LM trainings."
        )
    fit_count, split_noun = settings.folds + 1, "periods" if settings.split == "time" else "folds"
    fits = f"{fit_count} fits ({settings.folds} {split_noun}, and all rows)"
    generation_count = count_generations(settings.optimizer.name, budget["iterations"])
    search_size = f"{budget['population']} individuals over {generation_count} generations"
    if settings.search.name != "architecture":
        refinement = ", then LM" if settings.search.name == "weights" and settings.refine else ""
        return f"Workload: {fits}, each with {member_count} searches of {search_size}{refinement}."
    max_candidate_count = min(architecture_count, budget["population"] * generation_count)
    return (
        f"Workload: {fits}, each a search of {search_size} on {member_count} inner folds: at most "
        f"{fit_count * max_candidate_count * member_count:,} LM trainings, and usually under "
        "half, since no architecture is trained twice."
    )


def _flatten_settings(settings: TrainSettings, budget: dict[str, int]) -> dict[str, object]:
    """Return the settings as scalars, with the same keys for every kind of search."""
    searches_weights = settings.search.name == "weights"
    return {
        "optimizer": settings.optimizer.name,
        "seed": settings.seed,
        "search": settings.search.name,
        "model": settings.model,
        **({"epochs": 0, "terms": 0} | budget),
        "hidden": "-".join(map(str, settings.search.hidden)) if searches_weights else "searched",
        "activation": settings.search.activation,
        "refine": settings.refine,
        "detail": settings.search.detail and settings.refine and searches_weights,
        "split": settings.split,
    }


def _describe_method(settings: TrainSettings, budget: dict[str, int]) -> str:
    values = _flatten_settings(settings, budget)
    if settings.search.name == "formula":
        values = {key: values[key] for key in ("optimizer", "seed", "search", *budget, "split")}
    else:
        del values["terms"]
    if settings.optimizer.timeout is not None:
        values["timeout"] = f"{settings.optimizer.timeout:g} s"
    values |= settings.optimizer.params
    return f"The model was fitted with {format_assignments(values)}."


def _write_predictions(
    directory: Path, dataset: Dataset, timeline: Timeline | None, result: ModelResult
) -> None:
    table = pd.DataFrame(
        {
            "row": dataset.inputs.index,
            "mix": dataset.mixes,
            "fold": result.fold_indices,
            "measured": dataset.strength,
            "predicted": result.predicted,
            "lower": result.interval[0],
            "upper": result.interval[1],
        }
    )
    if timeline is not None:
        table["date"] = format_iso_dates(timeline.recorded_days)
    elif dataset.dates is not None:
        table["date"] = dataset.dates.to_numpy()
    if not np.array_equal(dataset.groups, dataset.mixes):
        table["group"] = dataset.groups
    write_csv(directory / PREDICTIONS_FILE, table[result.test_mask])
    if result.ranking is not None:
        write_csv(directory / ARCHITECTURES_FILE, result.ranking.to_frame())


def _log_final_events(
    events: EventLog,
    flat_settings: dict[str, object],
    model: StrengthModel,
    evaluation: Evaluation,
    dataset: Dataset,
) -> None:
    for component in model.components:
        # A prior and a Gaussian process's mean function are single networks, and are not searched.
        if isinstance(component.predictor, Networks) and len(component.predictor) > 1:
            events.log_weights(component.predictor)
    figure = plot_predicted_against_measured(evaluation.model_results, dataset.schema.target.unit)
    events.log_figure("predicted_vs_measured", figure)
    events.log_text("data", f"{dataset.summary()}\n{format_text_table(dataset.audit.columns)}")
    hyperparameters = {
        key if key in _LEADING_HPARAMS else f"setting/{key}": value
        for key, value in (flat_settings | {"data": dataset.audit.source}).items()
    }
    if evaluation.protocol.has_test_rows:
        events.log_test_rmse(evaluation.model_results[0].compute_cumulative_rmse())
    events.log_hyperparameters(hyperparameters, _compute_scores(evaluation))
    events.flush()


def _build_metrics(
    settings: TrainSettings, dataset: Dataset, evaluation: Evaluation, device_name: str
) -> dict[str, object]:
    schema = dataset.schema
    return {
        "rows": len(dataset),
        "mixes": dataset.mix_count,
        "target": schema.target.name,
        "property": schema.target.kind,
        "unit": schema.target.unit,
        "features": schema.names,
        "age": None if schema.age_index is None else schema.names[schema.age_index],
        "device": device_name,
        "optimizer": settings.optimizer.name,
        "search": settings.search.name,
        "model": _get_model_kind(settings),
        "seed": settings.seed,
        "split": settings.split,
        "protocol": evaluation.protocol.name,
        "protocol_description": evaluation.protocol.description,
        "data_sha256": dataset.digest,
        "held_out": None,
        **_compute_scores(evaluation),
    }


def _build_drift_metrics(
    drift: DriftAnalysis, result: ModelResult, dataset: Dataset
) -> dict[str, object]:
    """A shift's `change` is a fraction for a strength, and in the target's unit otherwise."""
    shifts = [
        {"date": str(format_iso_dates(day)), "change": change} for day, change in drift.shifts
    ]
    if not result.folds_are_periods:
        return {"shifts": shifts}
    periods = compute_period_scores(drift.timeline, result, dataset)
    return {"shifts": shifts, "periods": periods.to_dict("records")}


def _print_results(
    run: Run, evaluation: Evaluation, dataset: Dataset, drift: DriftAnalysis | None
) -> None:
    (result,), protocol = evaluation.model_results, evaluation.protocol
    unit, protocol_label = dataset.schema.target.unit, protocol.name.replace("_", " ")
    if run.verbosity is not Verbosity.FULL:
        run.log_summary(
            f"{run.directory.name}: {protocol.name} RMSE {result.test_rmse:.4g} {unit or ''}"
        )
        return
    test_metrics = result.compute_test_metrics()
    scores = {"train": result.compute_train_metrics(), protocol_label: test_metrics}
    run.log(f"\n{format_text_table(build_metric_table(scores, unit, ''))}")
    run.log(f"{protocol_label.capitalize()}: {protocol.description}.")
    run.log(describe_rmse(result, unit))
    if "coverage" in test_metrics:
        run.log(f"The 90% interval covered {test_metrics['coverage']:.1%} of those rows.")
    if weight_sentence := describe_network_weight(result):
        run.log(weight_sentence)
    if drift is not None:
        if result.folds_are_periods:
            period_scores = compute_period_scores(drift.timeline, result, dataset)
            run.log(f"\n{format_text_table(format_period_scores(period_scores, unit))}")
        run.log(describe_shifts(drift, dataset))
    if result.ranking is not None:
        architectures = result.ranking.architectures
        run.log(
            f"Selected: hidden units {format_architecture(architectures[0])}, of "
            f"{len(architectures):,} architectures scored."
        )
    if "swarms" in result.tables:
        run.log(f"\nHow close each optimiser comes:\n{format_text_table(result.tables['swarms'])}")
    run.log(f"Saved in {run.directory}")
