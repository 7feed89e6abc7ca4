"""The input of one fit."""

from dataclasses import dataclass, field

import numpy as np

from concrete_torch.arrays import Floats, Integers, Mask
from concrete_torch.data.grouping.folds import assign_folds
from concrete_torch.data.schema import Schema
from concrete_torch.models.fitting.cache import FitCache
from concrete_torch.models.fitting.callback import FitCallback
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.runtime.seeds import derive_seed


@dataclass(frozen=True)
class TrainingSet:
    """The training rows of one fit, with its seed and services.

    Attributes:
        values: [rows, inputs], in the schema's order and units, with NaN for a missing value.
        targets: [rows], the measured results.
        mix_indices: [rows], each row's mix, numbered from 0.
        group_indices: [rows], the groups that the inner folds do not split. Each is whole mixes.
        schema: The input columns and the target.
        seed: The seed from which every random stream of the fit is derived.
        callback: The observer of the fit.
        cache: The cache, bound to these rows and this seed.
        row_limits: The sizes to which a large table is subsampled.
    """

    values: Floats
    targets: Floats
    mix_indices: Integers
    group_indices: Integers
    schema: Schema
    seed: int
    callback: FitCallback
    cache: FitCache
    row_limits: RowLimits = field(default_factory=RowLimits)

    @property
    def mix_count(self) -> int:
        """The number of distinct mixes."""
        return int(self.mix_indices.max()) + 1

    def inner_folds(self, count: int) -> Integers:
        """Assign the rows to inner folds by group, or by mix if there is only one group.

        Args:
            count: The number of folds, which is capped at the number of groups.

        Returns:
            [rows], each row's fold index.
        """
        groups = self.group_indices if self.group_indices.any() else self.mix_indices
        return assign_inner_folds(groups, count, self.seed)

    def sample_fold_rows(self, masks: Mask, max_rows: int) -> Integers:
        """Sample the same number of rows from each fold.

        Args:
            masks: [folds, rows], the rows of each fold.
            max_rows: The maximum total size of the sample.

        Returns:
            Sorted row indices: all rows, if there are at most `max_rows`.
        """
        rows = np.arange(masks.shape[1])
        if len(rows) <= max_rows:
            return rows
        shuffled = np.random.default_rng(derive_seed(self.seed, "sample")).permutation(rows)
        samples = [shuffled[mask[shuffled]][: max_rows // len(masks)] for mask in masks]
        return np.sort(np.concatenate(samples))


def assign_inner_folds(group_indices: Integers, count: int, seed: int) -> Integers:
    """Assign training rows to folds by group, or by row if there is only one group.

    Args:
        group_indices: [rows], each row's group, numbered from 0.
        count: The number of folds, which is capped at the number of groups.
        seed: The seed of the fit.

    Returns:
        [rows], each row's fold index.
    """
    groups = group_indices if group_indices.any() else np.arange(len(group_indices))
    return assign_folds(groups, min(count, int(groups.max()) + 1), derive_seed(seed, "inner folds"))
