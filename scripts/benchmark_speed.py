"""Time concrete_torch beside its peers, on the same data, networks and cores.

Prints Markdown tables. The peers are installed in separate environments.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, mean

from speed.harness import (
    PRODUCT_SIDE,
    Ratio,
    Side,
    Timing,
    create_peer_environment,
    time_alternately,
)
from speed.job import Job

# Over 100,000 individuals times rows in a generation.
LARGE_CASES = [
    Job("swarm", 824, (4, 3), iterations=300, population=150),
    Job("swarm", 300, (8,), iterations=200, population=400),
    Job("swarm", 824, (16, 16), iterations=100, population=150),
    Job("swarm", 500, (10, 8, 6), iterations=100, population=250),
    Job("swarm", 154, (12, 12), iterations=50, population=1000),
    Job("swarm", 824, (16, 16), iterations=12, population=2048),
    Job("swarm", 154, (4, 3), iterations=200, population=75, runs=10),
    Job("swarm", 824, (6,), iterations=100, population=40, runs=8),
    Job("swarm", 400, (7, 5, 3), iterations=50, population=60, runs=16),
]
SMALL_CASES = [
    Job("swarm", 154, (4, 3), iterations=300, population=75),
    Job("swarm", 824, (4, 3), iterations=300, population=75),
    Job("swarm", 100, (5,), iterations=300, population=30),
    Job("swarm", 300, (9, 5, 3), iterations=300, population=60),
]
LM_CASES = [
    Job("lm", rows, hidden, iterations=15, runs=32)
    for rows, layouts in (
        (187, [(6,), (7, 9), (11, 11), (16, 16, 16)]),
        (824, [(6,), (11, 11), (16, 16, 16)]),
    )
    for hidden in layouts
]
OPTIMIZERS = ("ga", "ssa", "cmrsa")
EVOSAX_LAYOUTS = ("rows x units", "units x rows")
REQUIREMENTS = {
    "evosax_side": ["evosax==0.3.2"],
    "torch_evolution_side": ["evox==1.4.1"],
    "torch_lm_side": ["torch-levenberg-marquardt==1.2.3"],
    # mealpy pins a numpy that has no build for this Python, and runs on the current one.
    "mealpy_side": [
        "--no-deps",
        "metaperceptron==2.2.0",
        "mealpy==3.0.3",
        "opfunu",
        "permetrics",
        "pytorch-lightning",
        "lightning-utilities",
        "torchmetrics",
        "torch-levenberg-marquardt==1.2.3",
    ],
}


@dataclass(frozen=True)
class Table:
    title: str
    cases: Sequence[Job]
    settings: Sequence[str]
    peer: str
    peer_settings: Sequence[str]
    max_rounds: int = 99
    like_for_like: bool = False  # each setting against the peer's of that name, not its fastest


TABLES = {
    "large": Table(
        "A large generation, beside evosax", LARGE_CASES, OPTIMIZERS, "evosax_side", EVOSAX_LAYOUTS
    ),
    "small": Table(
        "A small generation, beside evosax", SMALL_CASES, OPTIMIZERS, "evosax_side", EVOSAX_LAYOUTS
    ),
    "torch": Table(
        "A generation, beside EvoX",
        [SMALL_CASES[0], LARGE_CASES[0], LARGE_CASES[2], LARGE_CASES[5]],
        OPTIMIZERS,
        "torch_evolution_side",
        ("EvoX eager", "EvoX compiled"),
        max_rounds=3,
    ),
    "metaperceptron": Table(
        "A generation, beside MetaPerceptron",
        [replace(SMALL_CASES[0], iterations=60)],
        ("ga", "ssa", "goa"),
        "mealpy_side",
        ("ga", "ssa", "goa"),
        max_rounds=3,
        like_for_like=True,
    ),
    "lm": Table(
        "An LM epoch of one network, beside torch-levenberg-marquardt",
        LM_CASES,
        ("LM",),
        "torch_lm_side",
        ("float32 cholesky", "float32 solve", "float64 cholesky"),
        max_rounds=3,
    ),
    "module": Table(
        "An LM epoch of one residual module, beside torch-levenberg-marquardt",
        [replace(case, task="module") for case in LM_CASES],
        ("LM",),
        "torch_lm_side",
        ("float32 cholesky", "float32 solve"),
        max_rounds=3,
    ),
    "kandiri": Table(
        "Kandiri's whole search, beside mealpy driving torch-levenberg-marquardt",
        [Job("architectures", 234, (), iterations=100, population=30)],
        ("ssa",),
        "mealpy_side",
        ("ssa",),
        max_rounds=2,
    ),
}


def count_useful_flops(job: Job) -> float:
    """In one unit of work: the forward products, or half a Gram matrix and two factorisations."""
    layers = list(pairwise((8, *job.hidden, 1)))
    n, p = job.rows, sum((fan_in + 1) * units for fan_in, units in layers)
    if job.task == "swarm":
        return 2 * n * p * job.population * job.runs
    return min(n * p**2 + 2 * p**3 / 3, n**2 * sum(map(sum, layers)) + 2 * n**3 / 3)


def print_timing(case: str, name: str, timing: Timing, ratio: object, rate: float | None) -> None:
    job, extra = timing.job, ""
    if job.task == "architectures":
        extra = f"{mean(timing.units):.0f} architectures"
    elif rate is not None:
        extra = f"{count_useful_flops(job) / (timing.median / 1000) / rate:.0%} of the product rate"
    cold = "" if timing.cold_seconds is None else f"{timing.cold_seconds:.2f}"
    print(
        f"| {case} | {name} | {timing.median:.4g} | {ratio} | {timing.rmse:.3f} | {cold} | "
        f"{extra} |",
        flush=True,
    )


def print_comparison(
    table: Table, product: Side, peer: Side, rounds: int, device: str, rate: float
) -> None:
    print(f"\n### {table.title}\n")
    print(
        "| Case | Side | ms | Times faster (quartiles) | RMSE | First call, s | |\n"
        + "|---" * 7
        + "|"
    )
    sides = [
        *((peer, setting) for setting in table.peer_settings),
        *((product, setting) for setting in table.settings),
    ]
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for case in table.cases:
        entries = [(side, replace(case, setting=setting, device=device)) for side, setting in sides]
        timings = time_alternately(
            entries, min(rounds, table.max_rounds), warm_up=case.task != "architectures"
        )
        peer_timings = timings[: len(table.peer_settings)]
        for timing in peer_timings:
            print_timing(
                case.describe() * (timing is peer_timings[0]),
                f"peer, {timing.job.setting}",
                timing,
                "",
                None,
            )
        for index, timing in enumerate(timings[len(peer_timings) :]):
            ratio = Ratio.from_timings(
                peer_timings[index]
                if table.like_for_like
                else min(peer_timings, key=lambda t: t.median),
                timing,
            )
            ratios[timing.job.setting, "the peer's best"].append(ratio.median)
            for other in peer_timings if table.peer == "evosax_side" else ():
                ratios[timing.job.setting, other.job.setting].append(
                    Ratio.from_timings(other, timing).median
                )
            print_timing("", f"concrete_torch, {timing.job.setting}", timing, ratio, rate)
    print()
    for (setting, peer_setting), values in ratios.items():
        summary = f"geometric mean {geometric_mean(values):.2f}×, minimum {min(values):.2f}×"
        print(f"- {setting} against {peer_setting}: {summary}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES)
    parser.add_argument("--rounds", type=int, default=7, choices=range(2, 100), metavar="N")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="their directory")
    options = parser.parse_args()

    @cache
    def create_peer_side(module: str) -> Side:
        extras = ["jax[cuda12]"] * (module == "evosax_side" and options.device == "cuda")
        return Side(
            module, create_peer_environment(options.peers / module, REQUIREMENTS[module] + extras)
        )

    product = Side(PRODUCT_SIDE)
    (matrix_timing,) = time_alternately(
        [(product, Job("product", 2048, (), iterations=4, device=options.device))], 15
    )
    # The best round, since a load spike here would inflate every fraction of this rate.
    rate = 1000 / min(matrix_timing.milliseconds)
    print(f"A large float32 matrix product runs at {rate / 1e9:.0f} GFLOP/s.")
    for table in (TABLES[name] for name in options.only or TABLES):
        print_comparison(
            table, product, create_peer_side(table.peer), options.rounds, options.device, rate
        )


if __name__ == "__main__":
    main()
