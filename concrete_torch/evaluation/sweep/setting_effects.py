"""The held-out error as a function of each swept number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from concrete_torch.evaluation.sweep.configurations import (
    QUARTILES,
    Configuration,
    SweepMetric,
    parse_number,
)


class SettingEffect(NamedTuple):
    """The held-out RMSE at each value of one numeric setting.

    Attributes:
        key: The setting, such as "optimizer.population".
        table: One row for each configuration, in ascending order of `value`. `series` is a tuple
            of the label parts of its other settings. `lower`, `median` and `upper` are the
            quartiles of its held-out RMSE over seeds.
    """

    key: str
    table: pd.DataFrame


def compute_setting_effects(configurations: Sequence[Configuration]) -> list[SettingEffect]:
    """Return an effect for each setting with two or more numeric values in finished runs."""
    rows_by_key: dict[str, list[tuple[object, ...]]] = {}
    for configuration in configurations:
        if not configuration.runs:
            continue
        quartiles = np.quantile(configuration.get_scores(SweepMetric.TEST_RMSE), QUARTILES)
        parts = configuration.label_parts
        for key in parts:
            if (value := parse_number(configuration.settings[key])) is not None:
                series = tuple(part for other_key, part in parts.items() if other_key != key)
                rows_by_key.setdefault(key, []).append((value, series, *quartiles))
    columns = ["value", "series", "lower", "median", "upper"]
    return [
        SettingEffect(key, pd.DataFrame(rows, columns=columns).sort_values(["value", "series"]))
        for key, rows in rows_by_key.items()
        if len({row[0] for row in rows}) > 1
    ]
