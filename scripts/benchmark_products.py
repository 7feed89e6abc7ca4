"""Time `design products=`, and compare its optima and the Pareto front with separate designs.

python scripts/benchmark_products.py runs/plant
"""

import argparse
import resource
import subprocess
import sys
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from concrete_torch import load, propose_mixes
from concrete_torch.mix_design import build_design_problem, find_design
from concrete_torch.mix_design.results import evaluate_training_mixes
from concrete_torch.mix_design.search import find_pareto_front
from concrete_torch.mix_design.search.goals import minimize_objective
from concrete_torch.mix_design.specification import Specification
from concrete_torch.models.ensemble.model import StrengthModel

PRODUCT_COUNT = 20
CLASSES = ("", "XC1", "XC2", "XC4", "XD1")
# Today's mix is the tested one whose result is nearest to the specified strength plus this, in MPa.
CURRENT_MARGIN = 13


def build_products(model: StrengthModel) -> pd.DataFrame:
    """Return products of 20 to 45 MPa, each with a tested mix as today's."""
    problem = build_design_problem(model, Specification(30, widen="all"))
    training_mixes = evaluate_training_mixes(problem)
    training_mixes = training_mixes[
        [not mix[list(problem.space.exclusions)].any() for mix in training_mixes["inputs"]]
    ]
    rows = []
    for strength, name in zip(np.linspace(20, 45, PRODUCT_COUNT).round(), cycle(CLASSES)):
        mix = training_mixes["inputs"][
            (training_mixes["measured"] - strength - CURRENT_MARGIN).abs().idxmin()
        ]
        contents = {model.schema.names[i]: mix[i] for i in problem.space.converter.indices}
        specification = {"strength": strength, "class": name, "volume": 1000}
        rows.append({"name": f"P{len(rows) + 1}", **specification, **contents})
    return pd.DataFrame(rows)


def time_command(run: str, products: pd.DataFrame, directory: Path) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds of the command, which writes to `directory`."""
    products.to_csv(path := directory.with_suffix(".csv"), index=False)
    settings = [f"run={run}", f"products={path}", "specimen=cylinder", f"out={directory}"]
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "concrete_torch.design", *settings]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def compare_optima(model: StrengthModel, products: pd.DataFrame, workbook: Path) -> list[float]:
    """Return each product's carbon in `workbook`, divided by that of its separate design."""
    mixes = pd.read_excel(workbook, "Mixes", engine="calamine").query("Step == 'optimum'")
    carbon = mixes.set_index("Product")["carbon (kg CO₂e/m³)"]
    ratios = []
    for name, strength, exposure, *_ in products.itertuples(index=False):
        settings = {"exposure": exposure or None, "specimen": "cylinder", "proposals": 1}
        ratios.append(carbon[name] / propose_mixes(model, strength, **settings)["carbon"][0])
    return ratios


def compare_front(model: StrengthModel) -> list[float]:
    """Return the carbon of five points of a front, divided by that of a full search at each."""
    specification = Specification(35)
    design = find_design(build_design_problem(model, specification), specification)
    front = find_pareto_front(design.problem, design.mixes, specification)
    ratios = []
    for index in np.linspace(0, len(front.mixes) - 1, 7)[1:-1].astype(int):
        strength = front.strengths[index, 0]
        problem = build_design_problem(model, Specification(strength, code="none"))
        problem = replace(problem, allowances=design.problem.allowances)
        (result,) = minimize_objective([problem], specification.budget.main_runs, specification)
        if len(mixes := result.rank_mixes()[:1]):
            ratios.append(front.totals[index, 0] / problem.compute_objective(mixes)[0])
    return ratios


def main() -> None:
    """Print the times and the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a model of strength in MPa")
    parser.add_argument("--compare", type=int, default=7, help="products to design separately")
    options = parser.parse_args()
    model = load(options.run)
    products = build_products(model)
    with TemporaryDirectory() as name:
        one = time_command(options.run, products.iloc[[PRODUCT_COUNT // 2]], Path(name, "one"))
        every = time_command(options.run, products, Path(name, "all"))
        for label, single, total in zip(("Wall clock", "CPU"), one, every, strict=True):
            print(
                f"{label}: one {single:.1f} s, twenty {total:.1f} s, {total / single:.1f} times",
                flush=True,
            )
        if options.compare:
            sample = products.iloc[np.linspace(0, PRODUCT_COUNT - 1, options.compare).astype(int)]
            ratios = compare_optima(model, sample, Path(name, "all/products.xlsx"))
            print("Carbon, batch / separate design:", np.round(ratios, 3), flush=True)
            print("Carbon, front / full search:", np.round(compare_front(model), 3))


if __name__ == "__main__":
    main()
