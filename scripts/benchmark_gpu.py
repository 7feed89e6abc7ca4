"""Run the CUDA tests, then time the GPU beside this machine's CPU and the peers installed here.

Prints Markdown tables, in under 8 minutes. It installs nothing.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmark_speed import EVOSAX_LAYOUTS, LARGE_CASES
from speed.harness import PRODUCT_SIDE, SCRIPTS, Side, create_environment, time_alternately
from speed.job import Job

CPU_THREADS = 2
PEER_PACKAGES = {
    "evosax_side": ["evosax"],
    "torch_evolution_side": ["evox"],
    "torch_lm_side": ["torch_levenberg_marquardt"],
    "mealpy_side": ["mealpy", "torch_levenberg_marquardt"],
}
COMMANDS = ([], ["model=networks"], ["search=architecture", "optimizer=ga"])

# A column's title, its side's module, its setting and its device.
Entry = tuple[str, str, str, str]


@cache
def get_side(module: str) -> Side:
    return Side(module, threads=CPU_THREADS)


def is_installed(module: str) -> bool:
    return all(map(importlib.util.find_spec, PEER_PACKAGES.get(module, [])))


def print_heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def time_table(title: str, cases: Sequence[Job], entries: Sequence[Entry], rounds: int) -> None:
    """Each cell gives the median milliseconds, then the RMSE and the first call's seconds."""
    entries = [entry for entry in entries if is_installed(entry[1])]
    print_heading(title, ["Case", *(entry[0] for entry in entries)])
    for case in cases:
        jobs = [(get_side(m), replace(case, setting=s, device=d)) for _, m, s, d in entries]
        timings = time_alternately(jobs, rounds, warm_up=case.task != "architectures")
        cells = [f"{t.median:.3g} ({t.rmse:.3f}, {t.cold_seconds or 0:.1f} s)" for t in timings]
        print(f"| {case.describe()} | {' | '.join(cells)} |", flush=True)


def time_generations(gpu: str) -> None:
    entries = [
        *((name.upper(), PRODUCT_SIDE, name, gpu) for name in ("ga", "ssa", "cmrsa", "snes")),
        (f"SSA on {CPU_THREADS} cores", PRODUCT_SIDE, "ssa", "cpu"),
        *((f"evosax, {layout}", "evosax_side", layout, gpu) for layout in EVOSAX_LAYOUTS),
        *((name, "torch_evolution_side", name, gpu) for name in ("EvoX eager", "EvoX compiled")),
    ]
    cases = [LARGE_CASES[0], LARGE_CASES[2], replace(LARGE_CASES[5], population=10_000)]
    time_table("A generation, ms", cases, entries, rounds=3)


def time_lm_epochs(gpu: str) -> None:
    entries = [
        ("GPU", PRODUCT_SIDE, "LM", gpu),
        (f"{CPU_THREADS} cores", PRODUCT_SIDE, "LM", "cpu"),
        *(
            (f"torch-levenberg-marquardt, {device}", "torch_lm_side", "float32 cholesky", device)
            for device in (gpu, "cpu")
        ),
    ]
    shapes = (187, (7, 9), 32), (187, (7, 9), 512), (824, (11, 11), 32), (824, (16, 16, 16), 16)
    cases = [Job("lm", rows, hidden, iterations=15, runs=runs) for rows, hidden, runs in shapes]
    time_table("An LM epoch of one network, ms", cases, entries, rounds=2)


def time_kandiri(gpu: str) -> None:
    entries = [
        ("GPU", PRODUCT_SIDE, "ssa", gpu),
        (f"{CPU_THREADS} cores", PRODUCT_SIDE, "ssa", "cpu"),
        ("mealpy and torch-levenberg-marquardt, cpu", "mealpy_side", "ssa", "cpu"),
    ]
    case = Job("architectures", 234, (), iterations=100, population=30)
    time_table("Kandiri's whole search, ms", [case], entries, rounds=1)


def time_commands(gpu: str) -> None:
    print_heading("train on Yeh's table, s (held-out RMSE)", ["", "GPU", f"{CPU_THREADS} cores"])
    for settings in COMMANDS:
        cells = []
        for device in (gpu, "cpu"):
            with tempfile.TemporaryDirectory() as directory:
                command = ["-m", "concrete_torch.train", f"device={device}", f"out={directory}"]
                started = time.perf_counter()
                subprocess.run(
                    [sys.executable, *command, *settings],
                    env=create_environment(CPU_THREADS),
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
                seconds = time.perf_counter() - started
                scores = json.loads(Path(directory, "metrics.json").read_bytes())["held_out"]
            cells.append(f"{seconds:.1f} ({scores['rmse']:.2f})")
        print(f"| {' '.join(settings) or 'default'} | {' | '.join(cells)} |", flush=True)


def run_tests(gpu: str) -> None:
    # The project's pytest options need pytest-xdist, which may be missing.
    workers = [
        "-o",
        "addopts=--import-mode=importlib",
        *["-n", "6"] * bool(importlib.util.find_spec("xdist")),
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-k", gpu, *workers]
    subprocess.run(command, cwd=SCRIPTS.parent, check=True)


def main() -> None:
    sections = {
        "tests": run_tests,
        "generations": time_generations,
        "lm_epochs": time_lm_epochs,
        "kandiri": time_kandiri,
        "commands": time_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()

    import torch

    from concrete_torch.runtime.device_selection import choose_device

    print(f"{choose_device(options.device).describe()}, torch {torch.__version__}")
    for name in options.only or sections:
        sections[name](options.device)


if __name__ == "__main__":
    main()
