"""Time the commands and public functions as users call them, start-up included.

The tables are synthetic, and serve for timing only. Prints Markdown tables. Needs Unix.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

# ruff: noqa: E402
import concrete_torch

concrete_torch.tune_process()  # before torch loads, as in every command

import numpy as np
import pandas as pd
import torch

from concrete_torch.data.dataset import load_dataset

POPULATIONS = (30, 300, 3000, 10_000)
# A child's peak memory starts from its parent's, so a small process starts each command.
PEAK_MEMORY_SCRIPT = """import os, pathlib, re, subprocess, sys, threading, time
def read_pss_kb(pid):
    try:
        text = pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return 0
    return sum(map(int, re.findall(r"Pss: +(\\d+)", text)))
def sample_memory():
    while True:
        try:
            workers = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        except OSError:
            return
        samples.append(sum(map(read_pss_kb, [pid, *workers])))
        time.sleep(0.25)
child, samples = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL), []
pid = child.pid
threading.Thread(target=sample_memory, daemon=True).start()
_, status, usage = os.wait4(pid, 0)
print(max([*samples, usage.ru_maxrss]))
sys.exit(os.waitstatus_to_exitcode(status))"""


def create_synthetic_table(rows: int, inputs: int) -> pd.DataFrame:
    """Mixes tested at four ages, with strength after Abrams' law."""
    random = np.random.default_rng(0)
    ranges = {"cement": (250, 500), "water": (150, 210), "gravel": (950, 1100), "sand": (700, 850)}
    ranges |= {f"factor {k}": (0, 10) for k in range(inputs - 5)}
    mixes = pd.DataFrame(
        {name: random.uniform(*bounds, rows // 4).round(1) for name, bounds in ranges.items()}
    )
    table = mixes.loc[mixes.index.repeat(4)].assign(age=np.tile([3, 7, 28, 90], len(mixes)))
    mean = 110 / 7 ** (table["water"] / table["cement"]) * np.log1p(table["age"]) / np.log(29)
    return table.assign(strength=(mean * random.normal(1, 0.05, len(table))).round(2))


def measure_python(*arguments: object) -> str:
    started = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, *map(str, arguments)]
    )
    return f"{time.perf_counter() - started:.1f} s, {int(peak) / 1e6:.1f} GB"


def measure_command(name: str, *arguments: object) -> str:
    return measure_python("-m", f"concrete_torch.{name}", *arguments)


def time_call(function: object, *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def print_row(*cells: object, is_header: bool = False) -> None:
    lines = [f"| {' | '.join(map(str, cells))} |"]
    print(*(["", *lines, "|" + "---|" * len(cells)] if is_header else lines), sep="\n", flush=True)


def get_extra_inputs(table: pd.DataFrame) -> dict[str, float]:
    """The first mix's values of the inputs that a design does not choose."""
    return table.filter(like="factor").iloc[0].to_dict()


def time_commands(sizes: list[int], max_compared_cells: int) -> None:
    commands = ("`train`", "`predict`", "`export`", "`design`", "`compare folds=2`")
    print_row("Rows", "Inputs", "Reading", *commands, is_header=True)
    for inputs in (5, 50):
        for rows in sizes:
            name, table = f"{rows}x{inputs}", create_synthetic_table(rows, inputs)
            table.to_csv(data := f"{name}.csv", index=False)
            fixed = [f"fixed.{key}={value}" for key, value in get_extra_inputs(table).items()]
            print_row(
                f"{rows:,}",
                inputs,
                f"{time_call(load_dataset, data):.2f} s",
                measure_command("train", f"data.path={data}", f"out={name}"),
                measure_command("predict", f"run={name}", f"data.path={data}"),
                measure_command("export", f"run={name}", f"out={name}.xlsx"),
                measure_command("design", f"run={name}", "strength=30", *fixed),
                measure_command("compare", f"data.path={data}", "folds=2")
                if rows * inputs <= max_compared_cells
                else "",
            )
    create_synthetic_table(1_000_000, 9).to_csv("million.csv", index=False)
    print(
        "\n`predict` on 1,000,000 rows:",
        measure_command("predict", f"run={sizes[0]}x5", "data.path=million.csv"),
    )
    print("Importing torch:", measure_python("-c", "import torch"))


def time_engine(sizes: list[int]) -> None:
    print_row(
        "Rows",
        "Inputs",
        "`search_weights`, ms a generation of 75",
        "`fit_lm`, ms a network's epoch",
        is_header=True,
    )
    for inputs in (5, 50):
        for rows in sizes:
            X = torch.rand(rows, inputs) * 2 - 1
            # These compile the kernels.
            concrete_torch.search_weights(X, X[:, 0], iterations=2)
            concrete_torch.fit_lm(X[:2000], X[:2000, 0], [(8, 4)], epochs=1)
            generation_seconds = (
                time_call(concrete_torch.search_weights, X, X[:, 0] * X[:, 1], iterations=20) / 20
            )
            epoch_seconds = (
                time_call(concrete_torch.fit_lm, X, X[:, 0] * X[:, 1], [(8, 4)] * 4, epochs=4) / 16
            )
            print_row(
                f"{rows:,}",
                inputs,
                f"{1000 * generation_seconds:.1f}",
                f"{1000 * epoch_seconds:.1f}",
            )
    X, names = torch.rand(200, 8) * 2 - 1, ("ga", "ssa", "goa", "cmrsa", "soa")
    for name in names:
        concrete_torch.search_weights(X, X[:, 0], optimizer=name, iterations=12)
    print_row("Population", *(f"{name}, ms a generation" for name in names), is_header=True)
    for size in POPULATIONS:
        timings = [
            time_call(
                concrete_torch.search_weights,
                X,
                X[:, 0],
                optimizer=name,
                population=size,
                iterations=12,
            )
            for name in names
        ]
        print_row(f"{size:,}", *(f"{1000 * timing / 12:.1f}" for timing in timings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20_000, 200_000])
    parser.add_argument("--compare-up-to", type=int, default=1_000_000, help="rows x inputs")
    parser.add_argument("--only", choices=["engine", "commands"])
    options = parser.parse_args()
    if options.only != "commands":
        time_engine(options.rows)
    if options.only != "engine":
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            time_commands(options.rows, options.compare_up_to)


if __name__ == "__main__":
    main()
