"""Measure how often a sweep's report claims a difference between equal configurations.

Each simulated RMSE is a seed's effect, which all configurations share, plus independent log-normal
noise. The output is a Markdown table.
"""

import argparse

import numpy as np

from concrete_torch.evaluation.sweep.analysis import analyze_sweep
from concrete_torch.evaluation.sweep.records import SweepRun

# Each case is (configurations, seeds, fraction of runs that fail).
CASES = ((2, 30, 0.0), (4, 10, 0.0), (4, 30, 0.0), (8, 30, 0.0), (4, 30, 0.1))


def simulate_runs(
    configuration_count: int, seed_count: int, failure_rate: float, rng: np.random.Generator
) -> list[SweepRun]:
    noise = rng.lognormal(-1, 1, (configuration_count, seed_count))
    scores = rng.normal(6, 0.5, seed_count) + noise
    return [
        SweepRun({"optimizer": str(index)}, seed, float(rmse))
        for (index, seed), rmse in np.ndenumerate(scores)
        if rng.random() >= failure_rate
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000, help="for each case")
    sweep_count, rng = parser.parse_args().sweeps, np.random.default_rng(0)
    print(
        "| Configurations | Seeds | Failed runs | Any difference claimed | Any pair significant |"
    )
    print("|---" * 5 + "|")
    for case in CASES:
        analyses = (analyze_sweep(simulate_runs(*case, rng)) for _ in range(sweep_count))
        claims = [
            (analysis.has_significant_difference, analysis.pairwise_tests["significant"].any())
            for analysis in analyses
        ]
        overall, pairwise = np.mean(claims, axis=0)
        print(
            f"| {case[0]} | {case[1]} | {case[2]:.0%} | {overall:.1%} | {pairwise:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
