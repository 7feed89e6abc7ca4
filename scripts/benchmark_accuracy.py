"""Compare StrengthRegressor with CatBoost on held-out mixes. Prints Markdown tables.

The directory holds CSV files in kg/m³, days and MPa, with the inputs, `strength` or other
targets (PROPERTIES), and the columns `mix` and `fold`.
No score uses a prior that was fitted to the scored table.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold
from speed.harness import rerun_with_peers

from concrete_torch import StrengthRegressor
from concrete_torch.data.inference.resolution import infer_frame_schema
from concrete_torch.data.inference.targets import infer_target
from concrete_torch.estimators.assembled import AssembledRegressor
from concrete_torch.estimators.strength import ProcessRegressor
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.distillation.ensemble import distill_ensemble
from concrete_torch.models.prior.model import Prior
from concrete_torch.models.prior.selection import select_prior

PROPERTIES = [
    "slump",
    "tensile_strength",
    "flexural_strength",
    "elastic_modulus",
    "chloride_permeability",
]
NOT_INPUTS = ["strength", "mix", "fold"]
# The water of each held-out mix is offset by these amounts, in kg/m³. A larger rise in predicted
# strength than the tolerance violates the water constraint.
WATER_OFFSETS = np.arange(-15, 16, 3)
WATER_TOLERANCE_MPA = 1.0
MAX_SWEPT_MIXES = 150


class BenchmarkTable(NamedTuple):
    inputs: pd.DataFrame
    targets: pd.Series
    mix_indices: np.ndarray
    fold_indices: np.ndarray
    prior: Prior | None  # checked for overlap with every row, including the held-out ones


# Takes the table, the mask of training rows and the seed.
EstimatorFactory = Callable[[BenchmarkTable, np.ndarray, int], BaseEstimator]


def create_catboost(seed: int = 0, **settings: float) -> BaseEstimator:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(random_seed=seed, verbose=0, allow_writing_files=False, **settings)


def create_tuned_catboost(table: BenchmarkTable, is_training: np.ndarray, _: int) -> BaseEstimator:
    """Select the depth and the learning rate on three inner folds, grouped by mix."""
    grid = {"depth": [4, 6], "learning_rate": [0.04, 0.15]}
    folds = GroupKFold(3).split(table.inputs[is_training], groups=table.mix_indices[is_training])
    return GridSearchCV(
        create_catboost(border_count=64), grid, scoring="neg_mean_squared_error", cv=list(folds)
    )


def make_factory(estimator_class: type = StrengthRegressor, **settings: object) -> EstimatorFactory:
    return lambda table, _, seed: estimator_class(
        **{"prior": table.prior, "random_state": seed} | settings
    )


MODELS: dict[str, EstimatorFactory] = {
    "catboost": lambda *_: create_catboost(),
    "tuned catboost": create_tuned_catboost,
    "default": make_factory(),
    "networks": make_factory(model="networks"),
    "architecture": make_factory(search="architecture"),
    "architecture, networks": make_factory(search="architecture", model="networks"),
    "no prior": make_factory(prior="none"),
    "process alone": make_factory(ProcessRegressor),
    "swarm alone": make_factory(refine=False, prior="none", population=75, iterations=300),
    "swarm and LM": make_factory(model="networks", detail=False),
    "networks, random search": make_factory(model="networks", optimizer="random"),
}


def read_tables(directory: Path, use_properties: bool) -> Iterator[tuple[str, BenchmarkTable]]:
    """Yield each table with `strength` as its target, or once for each of its `PROPERTIES`."""
    target_names = PROPERTIES if use_properties else ["strength"]
    for path, target_name in product(sorted(directory.glob("*.csv")), target_names):
        rows = pd.read_csv(path)
        if target_name not in rows:
            continue
        rows = rows.dropna(subset=target_name).reset_index(drop=True)
        inputs = rows.drop(columns=[*NOT_INPUTS, *PROPERTIES, "flow"], errors="ignore")
        targets = rows[target_name].to_numpy()
        schema = infer_frame_schema(inputs, infer_target(target_name, targets), None, {})[0]
        prior = select_prior("auto", schema.to_values(inputs), targets, schema)
        table = BenchmarkTable(
            inputs, rows[target_name], rows["mix"].to_numpy(), rows["fold"].to_numpy(), prior
        )
        yield f"{path.stem} {target_name}" if use_properties else path.stem, table


def build_training_masks(
    table: BenchmarkTable, mix_count: int | None, draw_count: int
) -> list[np.ndarray]:
    """Return the table's folds, or `draw_count` random samples of `mix_count` mixes."""
    if mix_count is None:
        return [table.fold_indices != fold for fold in np.unique(table.fold_indices)]
    mixes = np.unique(table.mix_indices)
    generators = (np.random.default_rng([mix_count, draw]) for draw in range(draw_count))
    samples = (generator.choice(mixes, mix_count, replace=False) for generator in generators)
    return [np.isin(table.mix_indices, sample) for sample in samples]


def find_water_violations(
    model: BaseEstimator, table: BenchmarkTable, is_test: np.ndarray
) -> np.ndarray:
    """Return, for a sample of held-out mixes, whether predicted strength increases with water."""
    if "water" not in table.inputs or table.targets.name != "strength":
        return np.array([np.nan])
    rows = table.inputs[is_test].groupby(table.mix_indices[is_test]).sample(1, random_state=0)
    rows = rows.sample(min(len(rows), MAX_SWEPT_MIXES), random_state=0)
    grid = rows.loc[rows.index.repeat(len(WATER_OFFSETS))]
    grid = grid.assign(water=(grid["water"] + np.tile(WATER_OFFSETS, len(rows))).clip(lower=0))
    curves = model.predict(grid).reshape(len(rows), -1)
    return (curves - np.minimum.accumulate(curves, axis=1)).max(1) > WATER_TOLERANCE_MPA


def score_model(
    create_estimator: EstimatorFactory, table: BenchmarkTable, options: argparse.Namespace
) -> dict[str, float]:
    """Return the metrics of the held-out predictions, pooled over the splits."""
    predictions, violations, fit_seconds = [], [], []
    for is_training in build_training_masks(table, options.mixes, options.draws):
        start_time = time.perf_counter()
        model = create_estimator(table, is_training, options.seed)
        model.fit(table.inputs[is_training], table.targets[is_training])
        fit_seconds.append(time.perf_counter() - start_time)
        X = table.inputs[~is_training]
        rows = pd.DataFrame({"measured": table.targets[~is_training]})
        if isinstance(model, AssembledRegressor):
            rows["predicted"], (rows["lower"], rows["upper"]) = model.predict_with_interval(X)
            if options.export:
                rows["exported"] = distill_ensemble(model.model_).model.predict(X)
        else:
            rows["predicted"] = model.predict(X)
        predictions.append(rows)
        violations.append(find_water_violations(model, table, ~is_training))
    rows = pd.concat(predictions)
    rmse = compute_rmse(rows["measured"], rows["predicted"])
    violation_percent = 100 * np.concatenate(violations).mean()
    metrics = {
        "RMSE": rmse,
        f"Mixes that gain over {WATER_TOLERANCE_MPA:g} MPa from water, %": violation_percent,
        "Seconds per fit": np.mean(fit_seconds),
    }
    if "lower" in rows:
        is_covered = rows["measured"].between(rows["lower"], rows["upper"])
        metrics["Coverage of the 90% interval, %"] = 100 * is_covered.mean()
        metrics["Median interval width / RMSE"] = (rows["upper"] - rows["lower"]).median() / rmse
    if "exported" in rows:
        export_rmse = compute_rmse(rows["measured"], rows["exported"])
        metrics["Export RMSE / model RMSE"] = export_rmse / rmse
    return metrics


def print_table(title: str, table: pd.DataFrame, digits: int) -> None:
    print(f"\n### {title}\n\n| | {' | '.join(table.columns)} |\n|{'---|' * (table.shape[1] + 1)}")
    for name, row in table.dropna(how="all").iterrows():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["default"])
    parser.add_argument("--tables", nargs="+", help="score only the tables with these names")
    parser.add_argument("--properties", action="store_true", help="score the targets in PROPERTIES")
    parser.add_argument("--mixes", type=int, help="train on this many mixes, and test on the rest")
    parser.add_argument("--draws", type=int, default=6, help="number of random samples of --mixes")
    parser.add_argument("--export", action="store_true", help="also score each model's export")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--peers", type=Path, default=Path(".venv-peers"), help="CatBoost's environment"
    )
    options = parser.parse_args()
    rerun_with_peers(options.peers)

    tables = dict(read_tables(options.directory, options.properties))
    names = list(dict.fromkeys(["catboost", *options.models]))
    results = pd.DataFrame(
        {
            (name, table_name): score_model(MODELS[name], tables[table_name], options)
            for name in names
            for table_name in options.tables or tables
        }
    )
    by_metric = {metric: row.unstack().loc[names] for metric, row in results.iterrows()}
    ratios = by_metric["RMSE"] / by_metric["RMSE"].loc["catboost"]
    means = {"geometric mean": ratios.apply(geometric_mean, axis=1)}
    print_table("RMSE / CatBoost's RMSE", ratios.assign(**means), 3)
    for metric, table in by_metric.items():
        print_table(metric, table.assign(mean=table.mean(axis=1)), 3)


if __name__ == "__main__":
    main()
