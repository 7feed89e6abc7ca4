"""Design from half of a table's mixes, and evaluate the proposals with models of the other half.

The held-out prediction is the mean of `model=blend` and default CatBoost. Each file is a table in
kg/m³, days and MPa. Prints a Markdown table.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from speed.harness import rerun_with_peers

from concrete_torch import StrengthRegressor, propose_mixes
from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.column_roles import BINDERS
from concrete_torch.data.dataset import YEH_PATH, Dataset, load_dataset
from concrete_torch.mix_design.infeasibility import InfeasibleDesignError
from concrete_torch.mix_design.problem_builder import build_design_problem
from concrete_torch.mix_design.results.savings import evaluate_training_mixes
from concrete_torch.mix_design.specification.settings import Specification
from concrete_torch.models.ensemble.model import StrengthModel

SPECIFIED_STRENGTHS = (25, 35, 45)
WATER_TOLERANCE = 3.0  # kg/m³
DOSE_TOLERANCE = 0.001  # of the binder
INFEASIBLE_RANK = -1
# The built-in table lacks these, so they take the carbon factors of aggregate and superplasticizer.
MATERIALS = pd.DataFrame(
    {
        "material": ["recycled_aggregate", "vma"],
        "carbon": [0.005, 3.2],
        "specific_gravity": [2.35, 1.1],
    }
)
HEADERS = (
    "Table",
    "Specified strength",
    "Feasible designs",
    "Mean overestimate, mix 1",
    "Mean allowance, mix 1",
    "Mean margin over required mean: mix 1, all",
    "Minimum margin over specified strength",
    "Relative carbon: mix 1, all",
    "Minimum precedent count",
)


def count_precedents(dataset: Dataset, row_mask: Mask, proposals: Floats) -> Integers:
    """For each proposal, count the concretes in `row_mask` with no more water and dose."""

    def sum_roles(values: Floats, *roles: str) -> Floats:
        return values[:, dataset.schema.get_indices(roles)].sum(1)

    def compute_dose(values: Floats) -> Floats:
        return sum_roles(values, "superplasticizer") / sum_roles(values, *BINDERS)

    mixes = dataset.values[row_mask][np.unique(dataset.mixes[row_mask], return_index=True)[1]]
    mixes = mixes[sum_roles(mixes, "coarse_aggregate", "recycled_aggregate", "aggregate") > 0]
    max_water = sum_roles(proposals, "water")[:, None] + WATER_TOLERANCE
    max_dose = compute_dose(proposals)[:, None] + DOSE_TOLERANCE
    return ((sum_roles(mixes, "water") <= max_water) & (compute_dose(mixes) <= max_dose)).sum(1)


def fit_model(dataset: Dataset, row_mask: Mask, model_name: str) -> StrengthModel:
    X, y = dataset.inputs[row_mask], dataset.strength[row_mask]
    return StrengthRegressor(model=model_name).fit(X, y, schema=dataset.schema).model_


def evaluate_split(
    dataset: Dataset, seed: int, options: argparse.Namespace
) -> Iterator[dict[str, float]]:
    """Yield a record for each proposal, designing from each half of one random split in turn."""
    from catboost import CatBoostRegressor

    mix_order = np.random.default_rng(seed).permutation(dataset.mix_count)[dataset.mixes]
    halves = [mix_order % 2 == index for index in (0, 1)]
    blends = [fit_model(dataset, row_mask, "blend") for row_mask in halves]
    for design_half, test_half in ((0, 1), (1, 0)):
        row_mask = halves[design_half] & (mix_order < 2 * (options.mixes or dataset.mix_count))
        model = blends[design_half]
        if options.mixes or options.model != "blend":
            model = fit_model(dataset, row_mask, options.model)
        booster = CatBoostRegressor(verbose=0, allow_writing_files=False, thread_count=1)
        booster.fit(dataset.values[halves[test_half]], dataset.strength[halves[test_half]])
        for strength in SPECIFIED_STRENGTHS:
            try:
                mixes = propose_mixes(model, strength, materials=MATERIALS)
            except InfeasibleDesignError:
                yield {"strength": strength, "rank": INFEASIBLE_RANK}
                continue
            values = mixes[dataset.schema.names].to_numpy()
            held_out = (blends[test_half].predict_values(values) + booster.predict(values)) / 2
            problem = build_design_problem(model, Specification(strength, materials=MATERIALS))
            median = evaluate_training_mixes(problem).query("qualifies")["objective"].median()
            records = mixes[["allowance"]].assign(
                strength=strength,
                rank=range(len(mixes)),
                overestimate=mixes["predicted"] - held_out,
                required_margin=held_out - mixes["required"],
                specified_margin=held_out - strength,
                relative_carbon=mixes["carbon"] / median,
                precedent_count=count_precedents(dataset, row_mask, values),
            )
            yield from records.to_dict("records")


def format_row(table_name: str, strength: str, records: pd.DataFrame) -> str:
    proposals, best = records[records["rank"] >= 0], records[records["rank"] == 0]
    design_count = len(best) + (records["rank"] == INFEASIBLE_RANK).sum()
    cells = [table_name, strength, f"{len(best)} of {design_count}"]
    if len(proposals):
        cells += [
            f"{best['overestimate'].mean():.1f}",
            f"{best['allowance'].mean():.1f}",
            f"{best['required_margin'].mean():+.1f}, {proposals['required_margin'].mean():+.1f}",
            f"{proposals['specified_margin'].min():+.1f}",
            f"{best['relative_carbon'].mean():.2f}, {proposals['relative_carbon'].mean():.2f}",
            f"{proposals['precedent_count'].min():.0f}",
        ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="tables to use in addition to Yeh's")
    parser.add_argument("--no-yeh", action="store_true", help="use only those tables")
    parser.add_argument("--halvings", type=int, default=3, help="random splits of each table")
    parser.add_argument("--model", default="blend", help="the model to design with")
    parser.add_argument("--mixes", type=int, help="design from only this many mixes of the half")
    parser.add_argument(
        "--peers", type=Path, default=Path(".venv-peers"), help="the environment with CatBoost"
    )
    options = parser.parse_args()
    rerun_with_peers(options.peers)

    print(f"| {' | '.join(HEADERS)} |\n|" + "---|" * len(HEADERS))
    tables = []
    for path in options.files if options.no_yeh else [YEH_PATH, *options.files]:
        dataset = load_dataset(path)
        splits = (evaluate_split(dataset, seed, options) for seed in range(options.halvings))
        tables.append(pd.DataFrame([record for records in splits for record in records]))
        for strength, records in tables[-1].groupby("strength"):
            print(format_row(path.stem, str(strength), records), flush=True)
    print(format_row("All", "", pd.concat(tables)))


if __name__ == "__main__":
    main()
