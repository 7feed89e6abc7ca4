"""Synthetic laboratory tables whose strengths follow Abrams' law."""

import numpy as np
import pandas as pd

INGREDIENTS = ["Cement", "Fly ash", "Water", "SP", "Coarse aggregate", "Sand"]
STRENGTH = "Strength (MPa)"
FINNISH_NAMES = dict(
    zip(
        [*INGREDIENTS, "Age"],
        ["Sementti", "Lentotuhka", "Vesi", "Notkistin", "Sepeli", "Hiekka", "Ikä"],
        strict=True,
    )
)


def make_compositions(count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Cement": random.integers(250, 440, count),
            "Fly ash": random.integers(30, 110, count) * (random.random(count) < 0.7),
            "Water": random.integers(150, 200, count),
            "SP": random.uniform(1, 6, count).round(1),
            "Coarse aggregate": random.integers(960, 1100, count),
        }
    ).astype(float)
    volume = table @ (1 / np.array([3.15, 2.3, 1, 1.1, 2.68]))
    return table.assign(Sand=((980 - volume) * 2.64).round())


def add_test_results(batches, ages=(7, 28, 90), cubes=1, seed=0):
    """Add one row for each age and cube, with a random effect for each batch."""
    random = np.random.default_rng(seed + 1000)
    rows = batches.reset_index(drop=True).loc[np.repeat(range(len(batches)), len(ages) * cubes)]
    age = np.tile(np.repeat(ages, cubes), len(batches))
    ratio = rows["Water"] / (rows["Cement"] + 0.4 * rows["Fly ash"])
    log_error = random.normal(0, 0.07, len(batches))[rows.index] + random.normal(0, 0.03, len(rows))
    strength = 150 / 15**ratio * age / (4 + 0.85 * age) * np.exp(log_error)
    return rows.assign(Age=age, **{STRENGTH: strength.round(1)}).reset_index(drop=True)


def make_lab_table(mixes=30, ages=(7, 28, 90), cubes=1, seed=0):
    return add_test_results(make_compositions(mixes, seed), ages, cubes, seed)
