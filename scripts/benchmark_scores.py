"""Measure the coverage of the RMSE's interval, or with --shifts the accuracy of shift detection.

Coverage: a sample of each table's mixes is scored as `train` does, and the interval is compared
with the saved model's RMSE on the table's other mixes. Shifts: each mix gets a random date, with
and without an injected drop in strength.

The directory is that of benchmark_accuracy.py. The output is a Markdown table.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch import StrengthRegressor
from concrete_torch.arrays import Floats
from concrete_torch.data.dataset import Dataset, load_dataset
from concrete_torch.data.dates import format_iso_dates
from concrete_torch.data.grouping.mixes import factorize_labels
from concrete_torch.data.options import ReadOptions
from concrete_torch.data.timeline import read_timeline
from concrete_torch.estimators.base import TableRegressor
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry, evaluate_models
from concrete_torch.evaluation.drift.change_points import compute_residual_series
from concrete_torch.evaluation.results import ModelResult
from concrete_torch.evaluation.splits import build_cross_validation_protocol
from concrete_torch.metrics import compute_rmse

CALENDAR_COUNT = 100
MODELS = {"default": StrengthRegressor, "process": ProcessRegressor}


def load_benchmark_table(path: Path) -> Dataset:
    """Every column except `strength`, `mix` and `fold` is an input."""
    names = pd.read_csv(path, nrows=0).columns.drop(["strength", "mix", "fold"]).tolist()
    return load_dataset(path, ReadOptions(target="strength", features=names))


def cross_validate(dataset: Dataset, model: str, seed: int) -> tuple[ModelResult, TableRegressor]:
    """Return the results on five folds of whole mixes, and the model fitted to all rows."""
    fitted_models: list[TableRegressor] = []
    plan = EvaluationPlan(
        build_cross_validation_protocol(dataset, "mix", 5, seed),
        [ModelEntry(model, model, MODELS[model]())],
        on_reported_fit=lambda _, fitted: fitted_models.append(fitted),
    )
    return evaluate_models(dataset, [plan])[0].model_results[0], fitted_models[0]


def run_coverage_trial(dataset: Dataset, model: str, mix_count: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, mix_count, len(dataset)])
    mask = np.isin(dataset.mixes, rng.choice(dataset.mix_count, mix_count, replace=False))
    mixes = factorize_labels(dataset.mixes[mask])
    sample = replace(
        dataset,
        inputs=dataset.inputs[mask],
        strength=dataset.strength[mask],
        mixes=mixes,
        groups=mixes,
    )
    result, fitted = cross_validate(sample, model, seed)
    lower, upper = result.rmse_interval
    true_rmse = compute_rmse(dataset.strength[~mask], fitted.predict_values(dataset.values[~mask]))
    return {"below": true_rmse < lower, "above": true_rmse > upper, "ratio": upper / lower}


def assign_random_dates(dataset: Dataset, seed: int, drop: float = 0.0) -> Dataset:
    """Date the mixes over two years, and lower the strength by `drop` in the last 30% of them."""
    days = np.random.default_rng(seed).integers(0, 730, dataset.mix_count)[dataset.mixes]
    dates = pd.Series(format_iso_dates(days + 18_000), dataset.inputs.index)
    return replace(dataset, dates=dates, strength=dataset.strength * (1 - drop * (days >= 511)))


def has_shift(dataset: Dataset, predicted: Floats) -> bool:
    return bool(compute_residual_series(dataset, read_timeline(dataset), predicted).shifts)


def print_shift_detection(datasets: list[Dataset], model: str, sample_count: int) -> None:
    print(f"| Table | Mixes | False alarms of {CALENDAR_COUNT} | Detections of {sample_count} |")
    print("|---" * 4 + "|")
    for dataset in datasets:
        # Dates are not an input, so one fit serves every calendar that has no shift.
        predicted = cross_validate(dataset, model, 0)[0].predicted
        false_alarms = sum(
            has_shift(assign_random_dates(dataset, seed), predicted)
            for seed in range(CALENDAR_COUNT)
        )
        shifted = (assign_random_dates(dataset, seed, 0.1) for seed in range(sample_count))
        detections = sum(
            has_shift(each, cross_validate(each, model, 0)[0].predicted) for each in shifted
        )
        cells = dataset.audit.source, dataset.mix_count, false_alarms, detections
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_coverage(
    datasets: list[Dataset], model: str, mix_counts: list[int], sample_count: int
) -> None:
    print("| Mixes | Samples | Coverage | True RMSE below | Above | Upper bound / lower |")
    print("|---" * 6 + "|")
    for mix_count in mix_counts:
        trials = pd.DataFrame(
            run_coverage_trial(dataset, model, mix_count, seed)
            for dataset in datasets
            if dataset.mix_count >= 1.9 * mix_count
            for seed in range(sample_count)
        )
        below, above = trials["below"].mean(), trials["above"].mean()
        print(
            f"| {mix_count} | {len(trials)} | {1 - below - above:.0%} | {below:.0%} | {above:.0%} "
            f"| {trials['ratio'].median():.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--mixes", type=int, nargs="+", default=[25])
    parser.add_argument("--samples", type=int, default=10, help="from each table")
    parser.add_argument("--model", choices=MODELS, default="default")
    parser.add_argument("--shifts", action="store_true")
    arguments = parser.parse_args()
    datasets = list(map(load_benchmark_table, sorted(arguments.directory.glob("*.csv"))))
    if arguments.shifts:
        print_shift_detection(datasets, arguments.model, arguments.samples)
    else:
        print_coverage(datasets, arguments.model, arguments.mixes, arguments.samples)


if __name__ == "__main__":
    main()
