"""Train on a few mixes of each table, and measure the intervals' coverage on the remaining mixes.

The directory is that of benchmark_accuracy.py. Prints a Markdown table.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from concrete_torch import StrengthRegressor

MIX_COUNTS = (10, 20, 40)
LEVELS = (0.9, 0.95, 0.99, 0.999)
SAMPLE_COUNT = 8


def measure_coverage(table: pd.DataFrame, mix_count: int, seed: int) -> list[float]:
    """Return the coverage at each of `LEVELS`, after training on `mix_count` random mixes."""
    random = np.random.default_rng([seed, mix_count])
    is_training = table["mix"].isin(random.choice(table["mix"].unique(), mix_count, replace=False))
    training, test = table[is_training], table[~is_training]
    input_names = table.columns.drop(["strength", "mix", "fold"])
    model = StrengthRegressor().fit(training[input_names], training["strength"])
    return [
        test["strength"].between(*model.predict_interval(test[input_names], level)).mean()
        for level in LEVELS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    tables = [pd.read_csv(path) for path in sorted(parser.parse_args().directory.glob("*.csv"))]
    print("| Training mixes |", *(f"{100 * level:g}% |" for level in LEVELS))
    print("|" + "---|" * (len(LEVELS) + 1))
    for mix_count in MIX_COUNTS:
        coverages = [
            measure_coverage(table, mix_count, seed)
            for table in tables
            for seed in range(SAMPLE_COUNT)
        ]
        print(f"| {mix_count} |", *(f"{mean:.1%} |" for mean in np.mean(coverages, 0)), flush=True)


if __name__ == "__main__":
    main()
