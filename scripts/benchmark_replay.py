"""Replay campaigns on tables of measured mixes: `suggest_trials`, BoTorch and random choice.

Each mix has its mean 28-day strength, and the target is the table's 70th percentile. A campaign
starts from ten random mixes, none among the best tenth of those that qualify, and reveals five more
in each of four rounds. The regret is the lowest carbon among the revealed mixes that qualify, from
0 at the table's best to 1 at its median qualifying mix (also if it is higher, or none qualifies).

Each file is a table in kg/m³, days and MPa with the columns `strength` and `mix`. The method
`botorch` needs `pip install botorch`. Prints Markdown tables.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

import concrete_torch
from concrete_torch.arrays import Floats, Integers

INITIAL_COUNT, BATCH_SIZE, ROUND_COUNT = 10, 5, 4
TARGET_QUANTILE, EXCLUDED_FRACTION = 0.7, 0.1
# The built-in factors, and that of natural aggregate for recycled. Other materials count as 0.
CARBON_FACTORS = {
    "cement": 0.77,
    "slag": 0.095,
    "fly_ash": 0.033,
    "silica_fume": 0.028,
    "metakaolin": 0.423,
    "rice_husk_ash": 0.1032,
    "superplasticizer": 3.2,
    "coarse_aggregate": 0.005,
    "fine_aggregate": 0.005,
    "recycled_aggregate": 0.005,
    "aggregate": 0.005,
}
CONDITIONS = ("source", "temperature")
PROBABILITY_BINS = (0, 0.1, 0.25, 0.5, 0.75, 1)


class Table(NamedTuple):
    inputs: pd.DataFrame
    strength: Floats
    carbon: Floats
    target: float

    @property
    def materials(self) -> pd.DataFrame:
        names = [name for name in self.inputs if name not in CONDITIONS]
        return pd.DataFrame(
            {"material": names, "carbon": [CARBON_FACTORS.get(n, 0) for n in names]}
        )


# Maps a table, its revealed rows and a seed to the next rows and their stated probabilities.
type Selector = Callable[[Table, Integers, int], tuple[Integers, Floats]]


def load_table(path: Path) -> Table:
    rows = pd.read_csv(path)
    if "age" in rows:
        rows = rows[rows["age"] == 28]
    inputs = rows.groupby("mix").mean().reset_index(drop=True)
    strength = inputs.pop("strength").to_numpy()
    inputs = inputs.drop(columns=["age", "fold"], errors="ignore")
    carbon = inputs.to_numpy() @ [CARBON_FACTORS.get(name, 0) for name in inputs]
    return Table(inputs, strength, carbon, float(np.quantile(strength, TARGET_QUANTILE)))


def list_hidden_rows(table: Table, revealed: Integers) -> Integers:
    return np.setdiff1d(np.arange(len(table.strength)), revealed)


def select_randomly(table: Table, revealed: Integers, seed: int) -> tuple[Integers, Floats]:
    rows = np.random.default_rng(seed).choice(list_hidden_rows(table, revealed), BATCH_SIZE, False)
    return rows, np.full(BATCH_SIZE, np.nan)


def select_with_suggest(table: Table, revealed: Integers, seed: int) -> tuple[Integers, Floats]:
    strength = pd.Series(table.strength[revealed], revealed, name="strength")
    model = concrete_torch.StrengthRegressor().fit(table.inputs.iloc[revealed], strength)
    trials = concrete_torch.suggest_trials(
        model,
        strength=table.target,
        count=BATCH_SIZE,
        candidates=table.inputs.iloc[list_hidden_rows(table, revealed)],
        materials=table.materials,
        seed=seed,
    )
    return trials.index.to_numpy(), trials["probability"].to_numpy()


def select_with_botorch(table: Table, revealed: Integers, seed: int) -> tuple[Integers, Floats]:
    """A default `SingleTaskGP`, and `qLogExpectedImprovement` of the known carbon."""
    from botorch.acquisition import GenericMCObjective, qLogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf_discrete
    from botorch.sampling import SobolQMCNormalSampler
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    values = torch.tensor(table.inputs.to_numpy())
    lower, width = values.amin(0), (values.amax(0) - values.amin(0)).clamp(min=1e-9)
    points = (values - lower) / width
    factors = values.new_tensor([CARBON_FACTORS.get(name, 0) for name in table.inputs])
    model = SingleTaskGP(points[revealed], torch.tensor(table.strength[revealed, None]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    qualifying = revealed[table.strength[revealed] >= table.target]
    best_carbon = table.carbon[qualifying].min(initial=table.carbon.max())
    acquisition = qLogExpectedImprovement(
        model,
        best_f=-best_carbon,
        sampler=SobolQMCNormalSampler(torch.Size([256]), seed=seed),
        objective=GenericMCObjective(
            lambda samples, X: (-(X * width + lower) @ factors).expand(samples.shape[:-1])
        ),
        constraints=[lambda samples: table.target - samples[..., 0]],
    )
    # Only a mix with less carbon can improve, so the others need no evaluation.
    hidden = list_hidden_rows(table, revealed)
    hidden = hidden[np.argsort(table.carbon[hidden], kind="stable")]
    hidden = hidden[: max(BATCH_SIZE, (table.carbon[hidden] < best_carbon).sum())]
    batch, _ = optimize_acqf_discrete(acquisition, BATCH_SIZE, points[hidden])
    return hidden[torch.cdist(batch, points[hidden]).argmin(1).numpy()], np.full(BATCH_SIZE, np.nan)


SELECTORS: dict[str, Selector] = {
    "random": select_randomly,
    "botorch": select_with_botorch,
    "suggest": select_with_suggest,
}


def replay_campaign(table: Table, select_rows: Selector, seed: int) -> dict[str, list[float]]:
    """Return the regret after each round, and each trial's probability and outcome."""
    is_qualified = table.strength >= table.target
    best, excluded, median = np.quantile(table.carbon[is_qualified], [0, EXCLUDED_FRACTION, 0.5])
    eligible = np.flatnonzero(~is_qualified | (table.carbon > excluded))
    revealed = np.random.default_rng(seed).choice(eligible, INITIAL_COUNT, replace=False)
    result: dict[str, list[float]] = {"regret": [], "probability": [], "success": []}
    for round_index in range(ROUND_COUNT):
        rows, probabilities = select_rows(table, revealed, ROUND_COUNT * seed + round_index)
        revealed = np.concatenate((revealed, rows))
        lowest = table.carbon[revealed[is_qualified[revealed]]].min(initial=median)
        result["regret"].append(float((lowest - best) / (median - best)))
        result["probability"] += probabilities.tolist()
        result["success"] += is_qualified[rows].tolist()
    return result


def print_calibration(probabilities: Floats, successes: Floats) -> None:
    trials = pd.DataFrame({"probability": probabilities, "success": successes}).dropna()
    print(
        "\n| Stated probability | Trials | Mean stated | Fraction that qualified |\n"
        + "|---" * 4
        + "|"
    )
    for interval, group in trials.groupby(
        pd.cut(trials["probability"], PROBABILITY_BINS, include_lowest=True)
    ):
        cells = f"{len(group)} | {group['probability'].mean():.2f} | {group['success'].mean():.2f}"
        print(f"| {max(interval.left, 0):g} to {interval.right:g} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="+", choices=SELECTORS, default=list(SELECTORS))
    parser.add_argument("--campaigns", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="a directory for each campaign's result")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    concrete_torch.tune_process()

    records = []
    for path in options.files:
        table = load_table(path)
        for method in options.methods:
            for seed in range(options.campaigns):
                cache_file = options.cache and options.cache / f"{method}-{path.stem}-{seed}.json"
                if cache_file and cache_file.exists():
                    result = json.loads(cache_file.read_text())
                else:
                    result = replay_campaign(table, SELECTORS[method], seed)
                    if cache_file:
                        options.cache.mkdir(parents=True, exist_ok=True)
                        cache_file.write_text(json.dumps(result))
                records.append({"table": path.stem, "method": method, **result})

    results = pd.DataFrame(records)
    results["mean"] = results["regret"].map(np.mean)
    print(
        "| Table | "
        + " | ".join(options.methods)
        + " |\n"
        + "|---" * len(options.methods)
        + "|---|"
    )
    for name, group in (*results.groupby("table", sort=False), ("All", results)):
        regrets = group.groupby("method", sort=False)["mean"].agg(["mean", "sem"])
        cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in regrets.to_numpy()]
        print(f"| {name} | {' | '.join(cells)} |")
    print_calibration(np.concatenate(results["probability"]), np.concatenate(results["success"]))


if __name__ == "__main__":
    main()
