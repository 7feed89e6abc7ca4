"""Time the commands beside those of another checkout, each in a new process, alternately.

The directory is that of benchmark_accuracy.py. The wide tables are synthetic, and serve for timing
only. Prints a Markdown table. Needs Unix.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from benchmark_breadth import PEAK_MEMORY_SCRIPT, create_synthetic_table

ROOT = Path(__file__).parents[1]
SWEEP = (
    "optimizer=ga,ssa,goa,cmrsa seed=0,1,2 refine=false search.hidden=[4,3] "
    "optimizer.population=75 optimizer.iterations=300 report=false"
)
# A table's name or its synthetic rows, then the command.
CASES = {
    "default": ("yeh", "train"),
    "port": ("port", "train"),
    "architecture": ("yeh", "train", "search=architecture"),
    "sweep": ("yeh", "train", "-m", *SWEEP.split()),
    "compare": ("yeh", "compare"),
    "kandiri": ("biswal", "compare", "experiment=kandiri2021"),
    "li": ("biswal", "compare", "experiment=li2023"),
    "wide": (20_000, "compare", "folds=2"),
    "largest": (200_000, "compare", "folds=2"),
}


def time_command(checkout: Path, command: list[str], table: Path) -> tuple[float, str]:
    """The seconds, and a cell that adds the peak memory and the held-out RMSE."""
    with tempfile.TemporaryDirectory() as out:
        arguments = ["-m", f"concrete_torch.{command[0]}", *command[1:], f"data.path={table}"]
        started = time.perf_counter()
        peak = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, *arguments, f"out={out}"],
            cwd=checkout,
        )
        seconds = time.perf_counter() - started
        if "-m" in command:
            error = geometric_mean(pd.read_csv(Path(out, "summary.csv"))["rmse_mean"])
        elif command[0] == "train":
            error = json.loads(Path(out, "metrics.json").read_bytes())["held_out"]["rmse"]
        else:
            scores = pd.read_csv(Path(out, "comparison.csv")).query("protocol == 'held_out'")
            error = geometric_mean(scores["rmse"])
    return seconds, f"{seconds:.1f} s, {int(peak) / 1e6:.1f} GB, RMSE {error:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES)[:-1])
    options = parser.parse_args()
    print("| Case | This version | The other | Times faster |\n|---|---|---|---|")
    for name in options.only:
        source, *command = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(source, int):
                rows = create_synthetic_table(source, 50)
            else:
                rows = pd.read_csv(options.directory / f"{source}.csv").drop(
                    columns=["mix", "fold"]
                )
            rows.to_csv(table := Path(scratch, "table.csv"), index=False)
            seconds, cell = time_command(ROOT, command, table)
            other_seconds, other_cell = (
                time_command(options.beside, command, table) if options.beside else (0, "")
            )
        ratio = f"{other_seconds / seconds:.2f}" if other_seconds else ""
        print(f"| {name} | {cell} | {other_cell} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
