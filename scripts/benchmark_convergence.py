"""How well, and how soon, each optimiser trains a network, beside evosax's algorithms.

Every optimiser gets the same rows, network, population and number of generations. Prints one
Markdown table for each case. evosax is installed in a separate environment.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmark_speed import REQUIREMENTS
from speed.harness import PRODUCT_SIDE, Side, create_peer_environment, time_alternately
from speed.job import Job

from concrete_torch.optimizers import ALGORITHMS

CASES = [
    Job("swarm", 300, (5, 3), iterations=300, population=60, runs=8),
    Job("swarm", 700, (9, 5), iterations=300, population=80, runs=8),
    Job("swarm", 154, (4, 3), iterations=300, population=76, runs=8),
    Job("swarm", 1000, (12,), iterations=200, population=120, runs=8),
    Job("swarm", 500, (10, 8, 6), iterations=500, population=40, runs=8),
]
EVOSAX_ALGORITHMS = ("SNES", "CMA_ES", "Sep_CMA_ES", "PSO")
# The target RMSEs, as multiples of evosax's lowest final one.
TARGET_RATIOS = (1.5, 1.25, 1.05)


def print_case(case: Job, product: Side, peer: Side, rounds: int) -> None:
    entries = {name: (product, replace(case, setting=name)) for name in ALGORITHMS}
    for name in EVOSAX_ALGORITHMS:
        entries[f"evosax {name}"] = peer, replace(case, setting=f"{name}: units x rows")
    curves = {}
    for name, (side, job) in entries.items():
        curve = np.median(side.run(replace(job, task="convergence", runs=8), seed=1)[2], axis=0)
        curves[name] = curve[: case.iterations]
    timings = dict(zip(entries, time_alternately(list(entries.values()), rounds), strict=True))
    best_peer = min((name for name in curves if "evosax" in name), key=lambda n: curves[n][-1])
    targets = [ratio * curves[best_peer][-1] for ratio in TARGET_RATIOS]
    columns = ["Optimiser", "RMSE", "ms", *(f"ms to {target:.3f}" for target in targets)]
    print(f"\n### {case.describe()}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, curve in sorted(curves.items(), key=lambda item: item[1][-1]):
        milliseconds = timings[name].median
        cells = [
            f"{(np.argmax(curve <= target) + 1) * milliseconds:.0f}" if curve[-1] <= target else ""
            for target in targets
        ]
        total = milliseconds * case.iterations
        print(f"| {name} | {curve[-1]:.3f} | {total:.0f} | {' | '.join(cells)} |")
    best = min(ALGORITHMS, key=lambda name: curves[name][-1])
    for name in dict.fromkeys((best, "snes")):
        print(
            f"\n{name} over {best_peer}: RMSE {curves[name][-1] / curves[best_peer][-1]:.2f}, "
            f"time {timings[name].median / timings[best_peer].median:.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--runs", type=int, default=8, help="searches that are timed at once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="their directory")
    options = parser.parse_args()
    python = create_peer_environment(options.peers / "evosax_side", REQUIREMENTS["evosax_side"])
    product, peer = Side(PRODUCT_SIDE), Side("evosax_side", python)
    for index in options.cases:
        print_case(replace(CASES[index], runs=options.runs), product, peer, options.rounds)


if __name__ == "__main__":
    main()
