"""Installs the libraries to compare with (the peers), and times each library alternately."""

import importlib.util
import json
import os
import site
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from speed.job import Job

SCRIPTS = Path(__file__).parents[1]
PRODUCT_SIDE = "concrete_torch_side"

# Long enough for the last side's idle threads to stop spinning.
_PAUSE_SECONDS = 0.05


def create_peer_environment(directory: Path, requirements: Sequence[str]) -> Path:
    """Install `requirements` in a venv that inherits this one's torch, and return its Python."""
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(directory, with_pip=True)
    query = "import site; print(site.getsitepackages()[-1])"
    packages = Path(subprocess.check_output([python, "-c", query], text=True).strip())
    (packages / "base.pth").write_text("\n".join([*site.getsitepackages(), str(SCRIPTS.parent)]))
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def rerun_with_peers(directory: Path) -> None:
    """Restart the current script in a venv with CatBoost and XGBoost, if either is missing."""
    if not all(map(importlib.util.find_spec, ("catboost", "xgboost"))):
        python = create_peer_environment(
            directory / "trees", ["catboost==1.2.10", "xgboost-cpu==3.2.0"]
        )
        sys.exit(subprocess.call([python, *sys.argv]))


def create_environment(threads: int | None) -> dict[str, str]:
    """Create the environment variables for a process with `threads` threads; None is all."""
    return os.environ | ({} if threads is None else {"OMP_NUM_THREADS": str(threads)})


class Side:
    """A worker process that runs the jobs of one `*_side` module."""

    def __init__(
        self, module: str, python: Path | str = sys.executable, threads: int | None = None
    ) -> None:
        # The cache starts empty, so that the time of a first call includes compilation.
        self.cache = tempfile.TemporaryDirectory()
        self.process = subprocess.Popen(
            [os.path.abspath(python), "-m", "speed.worker", module],  # noqa: PTH100 (keeps the link)
            cwd=SCRIPTS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=create_environment(threads)
            | {
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
                "TORCHINDUCTOR_CACHE_DIR": self.cache.name,
                "XDG_CACHE_HOME": self.cache.name,
            },
        )

    def run(self, job: Job, seed: int) -> tuple[float, float, float]:
        """Run `job`, and return its seconds, units of work and RMSE."""
        time.sleep(_PAUSE_SECONDS)
        print(json.dumps([asdict(job), seed]), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise RuntimeError(f"{self.process.args[-1]} failed on {job}")
        return tuple(json.loads(reply))


@dataclass
class Timing:
    job: Job
    cold_seconds: float | None
    milliseconds: list[float] = field(default_factory=list)  # for each unit of work, by round
    units: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    @property
    def rmse(self) -> float:
        return statistics.mean(self.errors)


def time_alternately(
    entries: Sequence[tuple[Side, Job]], rounds: int, warm_up: bool = True
) -> list[Timing]:
    """Run each entry once cold, then all in turn, so that a load spike affects every side."""
    timings = [Timing(job, side.run(job, 0)[0] if warm_up else None) for side, job in entries]
    for seed in range(1, rounds + 1):
        for (side, job), timing in zip(entries, timings, strict=True):
            seconds, units, rmse = side.run(job, seed)
            # An architecture search is timed whole, however many candidates it trains.
            timing.milliseconds.append(
                1000 * seconds / (1 if job.task == "architectures" else units)
            )
            timing.units.append(units)
            timing.errors.append(rmse)
    return timings


@dataclass(frozen=True)
class Ratio:
    """The speedup of concrete_torch over a peer: the median over rounds, and the quartiles."""

    median: float
    low: float
    high: float

    @classmethod
    def from_timings(cls, peer: Timing, product: Timing) -> "Ratio":
        ratios = [a / b for a, b in zip(peer.milliseconds, product.milliseconds, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
        return cls(median, low, high)

    def __str__(self) -> str:
        return f"{self.median:.2f}× ({self.low:.2f}–{self.high:.2f})"
