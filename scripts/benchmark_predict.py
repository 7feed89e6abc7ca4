"""Time `predict` in Python and as a command, beside another checkout, with one model file.

The rows are Yeh's with each content perturbed by up to 5%, so all are distinct. They serve for
timing only. Prints a Markdown table.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from speed.job import YEH

ROOT = Path(__file__).parents[1]
# Prints the seconds of the first call, which includes compiling the kernels.
PYTHON_CALL = """import sys, time, pandas
from concrete_torch import load
model, rows = load(sys.argv[1]), pandas.read_csv(sys.argv[2], nrows=100_000)
start = time.perf_counter()
model.predict(rows)
print(time.perf_counter() - start)"""


def perturb_yeh(row_count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.read_csv(YEH).iloc[:, :-1].sample(row_count, replace=True, random_state=0)
    contents = rows.columns[:-1]
    rows[contents] = rows[contents] * random.uniform(0.95, 1.05, (row_count, len(contents)))
    return rows.round(2)


def run_python(checkout: Path, *arguments: object) -> tuple[float, str]:
    """The process's seconds and its output."""
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *map(str, arguments)], cwd=checkout, text=True
    )
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, required=True, help="a checkout of another version")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run, tall, short, output = (
            Path(directory, name) for name in ("run", "tall.csv", "short.csv", "out.csv")
        )
        perturb_yeh(200_000).to_csv(tall, index=False)
        perturb_yeh(1).to_csv(short, index=False)
        run_python(options.beside, "-m", "concrete_torch.train", "report=false", f"out={run}")

        def time_command(checkout: Path, table: Path) -> float:
            output.unlink(missing_ok=True)
            settings = f"run={run}", f"data.path={table}", f"out={output}"
            return run_python(checkout, "-m", "concrete_torch.predict", *settings)[0]

        cases = {
            "Python, 100,000 rows": lambda c: float(run_python(c, "-c", PYTHON_CALL, run, tall)[1]),
            "The command, 200,000 rows": lambda checkout: time_command(checkout, tall),
            "The command, one row": lambda checkout: time_command(checkout, short),
        }
        print("| Case | This version, s | The other, s | Times faster |\n|---|---|---|---|")
        for name, measure in cases.items():
            rounds = [(measure(ROOT), measure(options.beside)) for _ in range(options.rounds)]
            seconds, other_seconds = map(median, zip(*rounds, strict=True))
            print(
                f"| {name} | {seconds:.2f} | {other_seconds:.2f} | {other_seconds / seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
