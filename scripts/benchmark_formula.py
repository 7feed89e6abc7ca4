"""Compare search=formula, with every optimiser, against Operon on fixed folds of whole mixes.

The tables are those of benchmark_accuracy.py. Operon needs `pip install pyoperon==0.6.2`.
Every fit runs on one thread and is timed in CPU seconds. Prints Markdown tables.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
import torch
from benchmark_accuracy import NOT_INPUTS, print_table

from concrete_torch import StrengthRegressor
from concrete_torch.data.features import Encoder
from concrete_torch.estimators.laws import EQUATIONS, LawRegressor
from concrete_torch.estimators.linear import LinearFormulaRegressor
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.ensemble.settings import SEARCH_DEFAULTS
from concrete_torch.models.formula.expression import count_nodes
from concrete_torch.optimizers import ALGORITHMS, count_generations

GENERATION_COUNT = count_generations("ga", SEARCH_DEFAULTS["formula"]["iterations"])
OPERON_SYMBOLS = "add,sub,mul,div,constant,variable,log,sqrt,square"
# Operon's default. It counts a constant times an input as one node, and `count_nodes` as three.
OPERON_MAX_LENGTH = 50

# Maps (X, y, X_test) to the predictions, the formula's length and the fit's CPU seconds.
FitFunction = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], tuple[np.ndarray, float, float]]


def fit_operon(X, y, X_test, *, evaluations: int, seed: int) -> tuple[np.ndarray, float, float]:
    """Fit Operon to the derived features, and clip its predictions to the training range."""
    from pyoperon.sklearn import SymbolicRegressor

    schema = LinearFormulaRegressor().fit(X, y).schema_
    encoder = Encoder.fit_derived(schema.to_values(X), schema)
    linear_encoder = replace(
        encoder, features=tuple(replace(f, log_shift=None) for f in encoder.features)
    )
    train_features, test_features = (
        linear_encoder.compute_features(schema.to_values(rows)) for rows in (X, X_test)
    )
    train_features, test_features = (
        np.asfortranarray(rows / train_features.std(0), "f4")
        for rows in (train_features, test_features)
    )
    model = SymbolicRegressor(
        OPERON_SYMBOLS, max_length=OPERON_MAX_LENGTH, max_evaluations=evaluations, random_state=seed
    )
    start_time = time.process_time()
    model.fit(train_features, np.array(y, "f4"))
    seconds = time.process_time() - start_time
    predicted = np.nan_to_num(model.predict(test_features), nan=y.mean()).clip(y.min(), y.max())
    return predicted, model.stats_["model_complexity"], seconds


def cross_validate(fit: FitFunction, table: pd.DataFrame) -> dict[str, float]:
    X, y = table.drop(columns=NOT_INPUTS), table["strength"]
    predicted, costs = np.full(len(table), np.nan), []
    for fold in sorted(table["fold"].unique()):
        is_test = (table["fold"] == fold).to_numpy()
        predicted[is_test], *cost = fit(X[~is_test], y[~is_test], X[is_test])
        costs.append(cost)
    length, seconds = np.mean(costs, axis=0)
    return {"rmse": compute_rmse(y.to_numpy(), predicted), "length": length, "seconds": seconds}


def fit_formula_model(
    X, y, X_test, *, optimizer: str, seed: int
) -> tuple[np.ndarray, float, float]:
    """Time the whole fit: the three searches, the selection and the calibration."""
    # Some optimisers count the initial population as an iteration.
    iterations = GENERATION_COUNT - count_generations(optimizer, 0)
    model = StrengthRegressor(
        optimizer, search="formula", iterations=iterations, device="cpu", random_state=seed
    )
    start_time = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start_time
    return model.predict(X_test), count_nodes(model.model_.formula), seconds


def fit_law(X, y, X_test, *, name: str, seed: int) -> tuple[np.ndarray, float, float]:
    return LawRegressor(name).fit(X, y).predict(X_test), np.nan, np.nan


def run_jobs(
    jobs: list[tuple[str, int, Callable]], tables: dict[str, pd.DataFrame], cache_path: Path
) -> pd.DataFrame:
    """Run the jobs that are not in `cache_path`, and append each result to that file."""
    lines = cache_path.read_text().splitlines() if cache_path.exists() else []
    cached = {(r["model"], r["table"], r["seed"]): r for r in map(json.loads, lines)}
    records = []
    for (model, seed, fit), (name, table) in product(jobs, tables.items()):
        if (record := cached.get((model, name, seed))) is None:
            record = {"model": model, "table": name, "seed": seed}
            record |= cross_validate(partial(fit, seed=seed), table)
            with cache_path.open("a") as file:
                print(json.dumps(record), file=file)
        records.append(record)
    return pd.DataFrame(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--optimizers", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--operon-evaluations", type=int, default=200_000)
    parser.add_argument("--cache", type=Path, required=True, help="a JSON Lines file of results")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # about rows excluded from a fit

    operon_label = f"Operon, {options.operon_evaluations:,}"
    jobs = [
        (operon_label, 0, partial(fit_operon, evaluations=options.operon_evaluations)),
        *((name.capitalize(), 0, partial(fit_law, name=name)) for name in EQUATIONS),
        *(
            (name, seed, partial(fit_formula_model, optimizer=name))
            for seed in range(options.seeds)
            for name in dict.fromkeys([*options.optimizers, "random"])
        ),
    ]
    tables = {path.stem: pd.read_csv(path) for path in sorted(options.data_directory.glob("*.csv"))}
    results = run_jobs(jobs, tables, options.cache)
    means = results.groupby(["model", "table"], sort=False).mean()
    errors, seconds, lengths = (means[c].unstack(sort=False) for c in ("rmse", "seconds", "length"))
    print_table("RMSE in MPa, the mean over seeds", errors, 2)
    print_table("CPU seconds a fit", seconds, 2)
    print_table("Length", lengths, 0)
    summary = {
        "RMSE over Operon's": errors / errors.loc[operon_label],
        "RMSE over random search's": errors / errors.loc["random"],
        "Time over Operon's": seconds / seconds.loc[operon_label],
        "Length over Operon's": lengths / lengths.loc[operon_label],
    }
    summary = {name: np.exp(np.log(ratios).mean(axis=1)) for name, ratios in summary.items()}
    print_table("Geometric means over the tables", pd.DataFrame(summary), 3)
    by_seed = results.groupby(["model", "seed"], sort=False)["rmse"].agg(geometric_mean).unstack()
    by_seed = by_seed.rename(columns="seed {}".format) / by_seed.loc[operon_label, 0]
    print_table("RMSE over Operon's, by seed", by_seed.dropna(), 3)


if __name__ == "__main__":
    main()
