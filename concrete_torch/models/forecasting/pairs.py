"""Pairing the training rows that are tests of one batch at two ages."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.schema import Schema


class RowPairs(NamedTuple):
    """The row indices of paired tests.

    Attributes:
        early: [pairs], each batch's earlier test.
        later: [pairs], its later test.
    """

    early: Integers
    later: Integers


def assign_series_indices(values: Floats, mix_indices: Integers, schema: Schema) -> Integers:
    """Label each series: a set of rows that differ only in age.

    Compositions that were tested at one age only are merged if they have the same mix and curing,
    because compiled data sets round a composition differently at different ages.

    Args:
        values: [rows, inputs], with no missing value.
        mix_indices: [rows], each row's mix.
        schema: The columns of `values`, which must include an age.

    Returns:
        [rows], labels that are equal within a series. They are not consecutive.
    """
    ages = values[:, schema.age_index]
    other_indices = [index for index in range(values.shape[1]) if index != schema.age_index]
    exact_series = _label_distinct_rows(np.column_stack((mix_indices, values[:, other_indices])))
    first_rows = np.unique(exact_series, return_index=True)[1][exact_series]
    has_two_ages = np.bincount(exact_series, ages != ages[first_rows]) > 0
    conditions = values[:, [k for k in other_indices if k not in schema.composition_indices]]
    merged_series = _label_distinct_rows(np.column_stack((mix_indices, conditions)))
    return np.where(has_two_ages[exact_series], exact_series, len(values) + merged_series)


def pair_tests(series_indices: Integers, is_early: Mask, is_later: Mask) -> RowPairs:
    """Pair each test with at most one adjacent test of its series at the other age.

    A table does not identify batches, so they are inferred from the row order. A log lists each
    batch's ages consecutively, with some missing. A table sorted by age lists the batches in the
    same order at each age.

    Args:
        series_indices: [rows], from `assign_series_indices`.
        is_early: [rows], the tests at the earlier age.
        is_later: [rows], the tests at the later age.

    Returns:
        The pairs.
    """
    has_both_ages = np.isin(
        series_indices, np.intersect1d(series_indices[is_early], series_indices[is_later])
    )
    # For each series, its rows split into runs of consecutive tests at one age.
    runs_by_series: dict[int, list[list[int]]] = {}
    for row in np.flatnonzero((is_early | is_later) & has_both_ages).tolist():
        runs = runs_by_series.setdefault(series_indices[row], [])
        if not runs or is_early[runs[-1][0]] != is_early[row]:
            runs.append([])
        runs[-1].append(row)
    pairs = []
    for runs in runs_by_series.values():
        early_first: list[tuple[int, int]] = []
        later_first: list[tuple[int, int]] = []
        for previous_run, next_run in pairwise(runs):
            previous_run = previous_run[-len(next_run) :]
            if is_early[previous_run[0]]:
                early_first += zip(previous_run, next_run, strict=False)
            else:
                later_first += zip(next_run, previous_run, strict=False)
        pairs += later_first if len(later_first) > len(early_first) else early_first
    return RowPairs(*np.array(pairs, np.int64).reshape(-1, 2).T)


def _label_distinct_rows(matrix: Floats) -> Integers:
    return np.unique(matrix, axis=0, return_inverse=True)[1].astype(np.int64)
