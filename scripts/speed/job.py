"""A benchmark case, and the data that every side runs it on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

YEH = Path(__file__).parents[2] / "concrete_torch" / "data" / "embedded" / "yeh.csv"

FOLDS = 5

# Takes a seed. Returns the units of work done (generations or network epochs) and the RMSE.
# For "convergence", that is each run's lowest RMSE after each generation.
Work = Callable[[int], tuple[float, float | list[list[float]]]]


@dataclass(frozen=True)
class Job:
    task: str  # "swarm", "convergence", "lm", "module", "architectures" or "product"
    rows: int
    hidden: tuple[int, ...]
    iterations: int
    population: int = 0
    runs: int = 1
    setting: str = ""  # concrete_torch's optimiser, or a peer's variant
    device: str = "cpu"

    def load_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of Yeh's table, drawn at random and scaled to [-1, 1], in float32."""
        table = np.loadtxt(YEH, delimiter=",", skiprows=1)
        table = np.random.default_rng(0).permutation(table)[: self.rows]
        scaled = (2 * (table - table.min(0)) / np.ptp(table, axis=0) - 1).astype(np.float32)
        return scaled[:, :-1].copy(), scaled[:, -1].copy()

    def describe(self) -> str:
        fields = [str(self.rows), "-".join(map(str, self.hidden))]
        description = ", ".join(filter(None, [*fields, str(self.population or "")]))
        return description + f" × {self.runs}" * (self.runs > 1)
