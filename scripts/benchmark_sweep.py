"""Time a sweep of four optimisers over seeds at Li's budget, beside another checkout's.

Each version runs with its own defaults, including its reports, in a new process. Prints a Markdown
table. Needs Unix.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SWEEP_ARGUMENTS = (
    "optimizer=ga,ssa,goa,cmrsa",
    "refine=false",
    "search.hidden=[4,3]",
    "optimizer.population=75",
    "optimizer.iterations=300",
)


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    mean_rmse: float


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_sweep(checkout: Path, table: Path, seed_count: int) -> Measurement:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "concrete_torch.train", "-m", *SWEEP_ARGUMENTS]
        command += [f"seed=range({seed_count})", f"data.path={table}", f"out={output_directory}"]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        start_wall, start_cpu = time.perf_counter(), get_child_cpu_seconds()
        subprocess.run(command, cwd=checkout, env=environment, stdout=sys.stderr, check=True)
        return Measurement(
            time.perf_counter() - start_wall,
            get_child_cpu_seconds() - start_cpu,
            pd.read_csv(Path(output_directory, "summary.csv"))["rmse_mean"].mean(),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the table of Li et al. 2023, or any other")
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    parser.add_argument("--seeds", type=int, default=30, help="the number of seeds")
    options = parser.parse_args()
    checkouts = {"This version": REPOSITORY_ROOT}
    if options.beside is not None:
        checkouts["The other"] = options.beside.resolve()
    measurements = {
        label: measure_sweep(checkout, options.table.resolve(), options.seeds)
        for label, checkout in checkouts.items()
    }
    print("| Version | Wall time | CPU time | Mean held-out RMSE |\n|---|---|---|---|")
    for label, (wall_seconds, cpu_seconds, mean_rmse) in measurements.items():
        print(f"| {label} | {wall_seconds:.1f} s | {cpu_seconds:.1f} s | {mean_rmse:.3f} |")
    if options.beside is not None:
        current, other = measurements.values()
        print(f"\nWall time ratio: {current.wall_seconds / other.wall_seconds:.3f}")


if __name__ == "__main__":
    main()
