"""Run campaigns from `ranges` alone in a simulated laboratory, whose optimum is known.

All strengths here are simulated. They follow Abrams' law, with additions whose efficiency falls as
their dose rises, and a loss when the water is below the demand that the superplasticizer leaves.
A campaign has five rounds of six trials, each tested at 7 and 28 days. Prints Markdown tables.
"""

import argparse

import numpy as np
import pandas as pd
from benchmark_replay import CARBON_FACTORS, print_calibration
from scipy.optimize import NonlinearConstraint, differential_evolution
from scipy.special import expit

import concrete_torch
from concrete_torch.arrays import Floats

RANGES = pd.DataFrame(
    [
        ("cement", 130, 450, 3.15),
        ("slag", 0, 250, 2.9),
        ("fly_ash", 0, 150, 2.3),
        ("water", 140, 200, 1.0),
        ("superplasticizer", 0, 8, 1.1),
        ("coarse_aggregate", 850, 1150, 2.68),
        ("fine_aggregate", 600, 950, 2.64),
    ],
    columns=["material", "min", "max", "specific_gravity"],
)
NAMES = list(RANGES["material"])
CARBON = np.array([CARBON_FACTORS.get(name, 0) for name in NAMES])
AIR, TARGET, TOLERANCE = 0.02, 45.0, 0.05
ROUND_COUNT, BATCH_SIZE = 5, 6
# The coefficients of variation between batches, and between the tests of one batch.
BATCH_VARIATION, TEST_VARIATION = 0.02, 0.02


def compute_true_strength(mixes: Floats, age: int = 28) -> Floats:
    cement, slag, ash, water, admixture, coarse, fine = mixes.T
    binder = cement + slag + ash
    effective = cement + 0.9 * slag / (1 + 0.35 * slag / cement) + 0.45 * ash / (1 + ash / cement)
    demand = 150 + 35 * np.exp(-admixture / binder / 0.006)
    compaction = 1 - 0.35 * expit((demand - 10 - water) / 6)
    grading = 1 - 2 * (fine / (fine + coarse) - 0.42) ** 2
    strength = 110 * np.exp(-2 * water / effective) * compaction * grading
    return strength if age == 28 else strength * (0.45 + 0.3 * cement / binder)


def simulate_tests(mixes: Floats, random: np.random.Generator) -> pd.DataFrame:
    batch_factors = random.normal(1, BATCH_VARIATION, len(mixes))
    return pd.concat(
        pd.DataFrame(mixes, columns=NAMES).assign(
            age=age,
            strength=compute_true_strength(mixes, age)
            * batch_factors
            * random.normal(1, TEST_VARIATION, len(mixes)),
        )
        for age in (7, 28)
    )


def find_optimal_carbon() -> float:
    """Minimise the carbon by differential evolution. The sand fills the cubic metre."""
    gravities = RANGES["specific_gravity"].to_numpy()

    def complete_mixes(points: Floats) -> Floats:
        contents = np.atleast_2d(points.T)
        sand = (1000 * (1 - AIR) - contents @ (1 / gravities[:-1])) * gravities[-1]
        return np.column_stack((contents, sand))

    def evaluate_constraints(points: Floats) -> Floats:
        mixes = complete_mixes(points)
        return np.stack((compute_true_strength(mixes), mixes[:, -1]))

    bounds = RANGES[["min", "max"]].to_numpy()
    result = differential_evolution(
        lambda points: complete_mixes(points) @ CARBON,
        bounds[:-1],
        constraints=NonlinearConstraint(
            evaluate_constraints, [TARGET, bounds[-1, 0]], [np.inf, bounds[-1, 1]]
        ),
        tol=1e-6,
        rng=0,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return float(result.fun)


def run_campaign(seed: int) -> pd.DataFrame:
    """Return a row for each trial, with its round, carbon, forecast and strengths."""
    random, model, tests, rounds = np.random.default_rng(seed), None, [], []
    for round_index in range(ROUND_COUNT):
        if tests:
            table = pd.concat(tests, ignore_index=True)
            model = concrete_torch.StrengthRegressor().fit(
                table[[*NAMES, "age"]], table["strength"]
            )
        trials = concrete_torch.suggest_trials(
            model, TARGET, count=BATCH_SIZE, ranges=RANGES, seed=seed
        )
        mixes = trials[NAMES].to_numpy()
        tests.append(simulate_tests(mixes, random))
        measured = tests[-1].query("age == 28")["strength"].to_numpy()
        true_strength = compute_true_strength(mixes)
        rounds.append(trials.assign(round=round_index + 1, measured=measured, true=true_strength))
    return pd.concat(rounds).assign(seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--trials", help="a CSV file to write every trial to")
    options = parser.parse_args()
    concrete_torch.tune_process()
    optimum = find_optimal_carbon()
    seeds = range(options.first_seed, options.first_seed + options.campaigns)
    trials = pd.concat(map(run_campaign, seeds), ignore_index=True)
    if options.trials:
        trials.to_csv(options.trials, index=False)

    print(f"Simulated laboratory: the optimum has {optimum:.1f} kg CO₂e/m³.\n")
    print(
        "| Qualifies by | Round | Median excess carbon | Campaigns within 5% |\n|---|---|---|---|"
    )
    for column in ("true", "measured"):
        for round_number in range(1, ROUND_COUNT + 1):
            rows = trials[(trials["round"] <= round_number) & (trials[column] >= TARGET)]
            best = rows.groupby("seed")["carbon"].min().reindex(seeds, fill_value=np.inf)
            excess = best / optimum - 1
            cells = f"{excess.median():.1%} | {(excess <= TOLERANCE).sum()} of {len(seeds)}"
            print(f"| {column} strength | {round_number} | {cells} |")
    forecasts = trials.dropna(subset="probability")
    print_calibration(
        forecasts["probability"].to_numpy(), (forecasts["measured"] >= TARGET).to_numpy()
    )
    coverage = forecasts["measured"].between(forecasts["lower"], forecasts["upper"]).mean()
    print(f"\nThe 90% intervals contain {coverage:.0%} of the results.")


if __name__ == "__main__":
    main()
