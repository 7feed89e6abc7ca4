"""Measure how the default model follows a change of materials.

The directory is that of benchmark_accuracy.py. Its tables have no dates, so each mix is given a
random day, and the fall is simulated. `--log` scores a real log forward in time instead. Prints
Markdown tables.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_accuracy import NOT_INPUTS, print_table

from concrete_torch import StrengthRegressor
from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.options import ReadOptions
from concrete_torch.evaluation.cross_validation import EvaluationPlan, ModelEntry, evaluate_models
from concrete_torch.evaluation.splits import build_forward_protocol
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.drift import RowTimes

FALL, RESULTS_AFTER_FALL, PERIOD_COUNT = 0.12, 60, 5


def score_planted_fall(table: pd.DataFrame, seed: int) -> dict[str, float]:
    """Train on four folds, whose last results fall, and predict the fifth at the new level."""
    names = table.columns.drop(NOT_INPUTS)
    training, test = table[table["fold"] != seed % 5], table[table["fold"] == seed % 5]
    mixes = pd.factorize(training["mix"])[0]
    days = np.random.default_rng(seed).permutation(mixes.max() + 1)[mixes].astype(float)
    is_after = days >= np.sort(days)[-RESULTS_AFTER_FALL]
    fallen, measured = training["strength"] * (1 - FALL * is_after), test["strength"] * (1 - FALL)

    def fit_model(results: pd.Series, times: RowTimes | None) -> StrengthRegressor:
        return StrengthRegressor().fit(training[names], results, dates=times)

    # A model that finds no drift is the same as one without dates.
    stable = fit_model(training["strength"], RowTimes(days))
    undated = fit_model(training["strength"], None) if stable.model_.level_history else stable
    errors = [compute_rmse(test["strength"], m.predict(test[names])) for m in (stable, undated)]
    scores = {"no fall: RMSE over undated": errors[0] / errors[1]}
    # The fold's own bias is the same with and without a fall, so it is divided out.
    expected = undated.predict(test[names]).mean() * (1 - FALL)
    variants = {"pooled": None, "dates": RowTimes(days), "files": RowTimes(is_after * 1.0, False)}
    for name, times in variants.items():
        predicted = fit_model(fallen, times).predict(test[names]).mean()
        scores[f"{name}: bias, %"] = 100 * (predicted / measured.mean() - 1)
        scores[f"{name}: absolute level error, %"] = 100 * abs(predicted / expected - 1)
    return scores


def score_log(path: Path, inputs: list[str]) -> pd.DataFrame:
    """Score a dated log as `split=time` does, with and without `drift`."""
    dataset = load_dataset(path, ReadOptions(roles={"input": inputs}))
    protocol = build_forward_protocol(dataset, PERIOD_COUNT)
    entries = [
        ModelEntry(f"drift={d}", f"drift={d}", StrengthRegressor(drift=d)) for d in (False, True)
    ]
    scores = {}
    for result in evaluate_models(dataset, [EvaluationPlan(protocol, entries)])[0].model_results:
        lower, upper = result.interval
        is_covered = pd.Series((lower <= result.measured) & (result.measured <= upper))
        by_period = is_covered[result.test_mask].groupby(result.fold_indices[result.test_mask])
        scores[result.label] = {
            "RMSE": result.test_rmse,
            "coverage, %": 100 * is_covered[result.test_mask].mean(),
            "worst period, %": 100 * by_period.mean().min(),
            "width": (upper - lower)[result.test_mask].mean(),
        }
    return pd.DataFrame(scores).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--tables", nargs="+", default=["biswal", "boxcrete", "plant", "yeh"])
    parser.add_argument("--samples", type=int, default=5, help="random calendars for each table")
    parser.add_argument("--log", type=Path, help="a table with dates")
    parser.add_argument("--inputs", nargs="*", default=[], help="the log's data.roles.input")
    options = parser.parse_args()
    if options.log is not None:
        print_table("Forward in time", score_log(options.log, options.inputs), 2)
    if options.directory is not None:
        means = {}
        for name in options.tables:
            table = pd.read_csv(options.directory / f"{name}.csv")
            trials = [score_planted_fall(table, seed) for seed in range(options.samples)]
            means[name] = pd.DataFrame(trials).mean()
        title = f"A simulated fall of {FALL:.0%}, then {RESULTS_AFTER_FALL} results"
        print_table(title, pd.DataFrame(means).T, 3)


if __name__ == "__main__":
    main()
