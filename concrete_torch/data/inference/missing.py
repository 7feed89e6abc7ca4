"""Evidence for whether an ingredient's missing cells mean "none" or "not recorded"."""

import numpy as np
import pandas as pd

from concrete_torch.data.column_roles import INGREDIENTS
from concrete_torch.data.columns import Missing, Source
from concrete_torch.data.inference.evidence import EvidenceLog
from concrete_torch.data.schema import Column, Schema, Target
from concrete_torch.io.sheet import Sheet

_MIN_MASS_COLUMNS = 3


def collect_missing(frame: pd.DataFrame, sheet: Sheet, log: EvidenceLog) -> None:
    """Add to `log` a treatment for each input of `frame`, which was read from `sheet`."""
    columns = tuple(Column(c.name, c.role, c.unit) for c in log.resolve_candidates().values())
    schema = Schema(columns, Target(""))
    masses = {
        columns[index].name: frame[columns[index].name].to_numpy() * schema.mass_factors[index]
        for index in schema.get_mass_indices(INGREDIENTS)
    }
    total = np.nansum(list(masses.values()), axis=0)
    for index, column in enumerate(columns):
        name, is_missing = column.name, frame[column.name].isna().to_numpy()
        is_optional = column.role in INGREDIENTS and index not in schema.required_indices
        if not is_missing.any() or name not in sheet.names or column.role in ("category", "age"):
            log.add(name, Source.DEFAULT, missing=Missing.ZERO if is_optional else Missing.MEDIAN)
            continue
        cells, has_zeros = sheet.get_column(name), bool((frame[name] == 0).any())
        if cells.is_dash.any() and (is_optional or has_zeros):
            log.add(name, Source.DASH, missing=Missing.ZERO)
        # Where a column has no zeros, its empty cells stand for them.
        is_empty = cells.cells[cells.is_missing] == ""
        is_zero = is_optional and not has_zeros and 2 * is_empty.sum() > len(is_empty)
        log.add(name, Source.DEFAULT, missing=Missing.ZERO if is_zero else Missing.MEDIAN)
        has_balance = name in masses and len(masses) >= _MIN_MASS_COLUMNS and column.role != "water"
        if has_balance and (masses[name] > 0).any():
            content = np.median(masses[name][masses[name] > 0])
            expected = np.median(total[~is_missing])
            noise = 3 * np.median(np.abs(total[~is_missing] - expected)) + 0.03 * expected
            if content > noise:
                is_zero = expected - np.median(total[is_missing]) < content / 2
                missing = Missing.ZERO if is_zero else Missing.MEDIAN
                log.add(name, Source.MASS_BALANCE, missing=missing)
