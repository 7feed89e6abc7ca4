"""Refusing tables in which a composition or an age is written once for several rows."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from concrete_torch.data.schema import Schema
from concrete_torch.errors import InputError

_MAX_MISSING_FRACTION = 0.3
_MIN_OMISSIONS = 4


def require_complete_rows(
    inputs: pd.DataFrame, schema: Schema, zero_names: Collection[str]
) -> None:
    """Raise `InputError` if missing cells of `inputs` appear to mean "the same as above".

    Imputing such cells would invent mixes. In the columns `zero_names` they are known to be zeros.
    """
    values, row_numbers = schema.to_values(inputs), inputs.index
    is_missing = np.isnan(values)
    bulk = [index for index in schema.required_indices if index != schema.age_index]
    has_no_mix = schema.find_rows_without_composition(values)
    has_no_mix |= is_missing[:, bulk].all(1) & (len(bulk) > 2)
    if has_no_mix.any():
        raise InputError(
            f"Row {row_numbers[has_no_mix][0]} has a test result, but no mix. If it belongs to the "
            "mix above, fill that row's cells down."
        )
    is_missing[:, np.isin(schema.names, list(zero_names))] = False
    if len(bulk) > 1 and schema.age_index is not None:
        # The rows of one mix are consecutive, in ascending order of age.
        starts_mix = (np.diff(values[:, bulk], axis=0) != 0).any(1)
        starts_mix |= np.diff(values[:, schema.age_index]) < 0
        later_rows = np.flatnonzero(~starts_mix) + 1
        for index in schema.composition_indices:
            omitted = later_rows[
                is_missing[later_rows, index] & (values[later_rows - 1, index] > 0)
            ]
            if len(omitted) >= max(_MIN_OMISSIONS, 0.1 * starts_mix.sum()):
                raise InputError(
                    f"Row {row_numbers[omitted[0]]} and others leave '{schema.names[index]}' blank "
                    "under the same mix's amount. Fill the cells down, or type 0 for none."
                )
    for role in ("cement", "water", "age"):
        indices = schema.get_indices([role])
        mask = is_missing[:, indices].any(1)
        if len(indices) == 1 and mask.mean() > _MAX_MISSING_FRACTION and not mask[0]:
            raise InputError(
                f"'{schema.names[indices[0]]}' is blank in {mask.mean():.0%} of the rows, from row "
                f"{row_numbers[mask][0]}. If a blank means the same as above, fill the cells down. "
                "Otherwise give data.missing.NAME=zero, or leave the column out with data.ignore."
            )
