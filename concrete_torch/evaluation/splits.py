"""Evaluation protocols: the training and test rows of each split."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from concrete_torch.arrays import Integers, Mask
from concrete_torch.data.column_names import quote_names
from concrete_torch.data.dataset import MIN_ROWS, Dataset
from concrete_torch.data.grouping.folds import assign_folds
from concrete_torch.data.timeline import read_timeline
from concrete_torch.errors import InputError, require_at_least, require_choice
from concrete_torch.models.fitting.training_set import assign_inner_folds
from concrete_torch.runtime.seeds import derive_seed

NO_FOLD = -1
SPLITS = ("mix", "row", "time")
HELD_OUT, FORWARD = "held_out", "forward"
_LI_FOLD_COUNT = 5  # the last fold is the test set


class Split(NamedTuple):
    """One partition of the rows, on which every model is fitted.

    Attributes:
        name: The name in progress messages and checkpoint directories.
        train_mask: The training rows, of shape [rows].
        test_mask: The test rows, of shape [rows].
        is_reported: Whether this split's models supply the training error and the search tables.
    """

    name: str
    train_mask: Mask
    test_mask: Mask
    is_reported: bool = False

    @property
    def prediction_mask(self) -> Mask:
        """The rows to predict: the test rows and, for a reported split, the training rows."""
        return self.test_mask | (self.train_mask & self.is_reported)


@dataclass(frozen=True)
class EvaluationProtocol:
    """A set of splits, and how to fit and score models on them.

    Attributes:
        name: The identifier in `metrics.json` and `comparison.csv`.
        title: A noun phrase for the test rows, such as "held-out mixes".
        description: A clause that explains the protocol.
        splits: The splits. Each row is a test row in at most one.
        follows_paper: Whether inner folds hold out single rows, and sizes are selected by training
            error.
        scores_on_inner_folds: Whether an architecture search is scored on the folds that stopped
            its training and selected its winner.
        cluster_indices: For each row, the cluster of rows with correlated errors. None means the
            dataset's groups.
    """

    name: str
    title: str
    description: str
    splits: list[Split]
    follows_paper: bool = False
    scores_on_inner_folds: bool = False
    cluster_indices: Integers | None = None

    @property
    def sentence(self) -> str:
        """`description` as a complete sentence."""
        return f"{self.description[0].upper()}{self.description[1:]}."

    @property
    def has_test_rows(self) -> bool:
        """Whether any split holds out a row."""
        return any(split.test_mask.any() for split in self.splits)

    @property
    def fold_indices(self) -> Integers:
        """For each row, the index of the fold that tests it, or `NO_FOLD`."""
        test_masks = np.array([split.test_mask for split in self.splits if split.test_mask.any()])
        if not len(test_masks):
            return np.full(len(self.splits[0].test_mask), NO_FOLD)
        return np.where(test_masks.any(0), test_masks.argmax(0), NO_FOLD)


def build_cross_validation_protocol(
    dataset: Dataset, split: str, fold_count: int, seed: int
) -> EvaluationProtocol:
    """Build a protocol with one split of all rows, followed by one for each fold.

    Args:
        dataset: The rows to split.
        split: "mix" to hold out whole mixes, "row" for single rows, or "time" for later periods.
        fold_count: The number of folds or periods.
        seed: The seed of the assignment to folds.

    Returns:
        The protocol.

    Raises:
        InputError: If `split` is unknown, or the dataset cannot fill `fold_count` folds.
    """
    require_choice("split", split, SPLITS)
    if split == "time":
        return build_forward_protocol(dataset, fold_count)
    splits = _build_splits(assign_outer_folds(dataset, split, fold_count, seed))
    if split == "mix":
        description = "each mix is kept whole, so every tested mix is new to the model"
        return EvaluationProtocol(HELD_OUT, "held-out mixes", description, splits)
    description = (
        "single rows are held out, as in the papers; a mix can be on both sides, so this is "
        "optimistic"
    )
    return EvaluationProtocol(
        "row_split", "held-out rows", description, splits, cluster_indices=np.arange(len(dataset))
    )


def build_forward_protocol(dataset: Dataset, period_count: int) -> EvaluationProtocol:
    """Build a protocol that predicts each period from the results available before it.

    The later half of the rows is cut into periods of about equal size. The cut-offs depend on the
    dates alone.

    Args:
        dataset: The rows to split, with dates.
        period_count: The number of periods.

    Returns:
        The protocol.

    Raises:
        InputError: If the dates cannot be read, or there are too few days of casting.
    """
    try:
        timeline = read_timeline(dataset)
    except InputError as error:
        raise InputError(
            f"split=time needs dates. {error} data.roles.date=NAME chooses the column."
        ) from error
    casting_days, result_days = timeline.casting_days, timeline.result_days
    sorted_casting, sorted_results = (
        np.sort(days[timeline.has_date]) for days in (casting_days, result_days)
    )
    min_rows_day = sorted_results[min(MIN_ROWS, len(sorted_results)) - 1]
    median_day = sorted_casting[len(sorted_casting) // 2]
    test_days = sorted_casting[(sorted_casting >= median_day) & (sorted_casting > min_rows_day)]
    days, row_counts = np.unique(test_days, return_counts=True)
    if len(days) < period_count:
        raise InputError(
            f"split=time needs {period_count} days of casting in the table's later half, after its "
            f"first {MIN_ROWS} results were available; there are {len(days)}. Set "
            f"{f'folds={len(days)} or ' * (len(days) > 1)}split=mix."
        )
    # Each period starts on a distinct day, however many rows one day has.
    periods = np.arange(period_count)
    starts = np.searchsorted(row_counts.cumsum(), periods * len(test_days) / period_count, "right")
    starts = np.minimum(np.maximum.accumulate(starts - periods), len(days) - period_count) + periods
    splits = [
        Split(
            f"period {index}", result_days < start, (casting_days >= start) & (casting_days < end)
        )
        for index, (start, end) in enumerate(pairwise([*days[starts], np.inf]), 1)
    ]
    description = (
        "each period is predicted from only the results that were known before it began, so this "
        "is the error to expect from now on"
    )
    return EvaluationProtocol(
        FORWARD,
        "later periods",
        description,
        [_build_all_rows_split(len(dataset)), *splits],
        cluster_indices=timeline.find_batches(dataset.mixes),
    )


def build_selection_protocol(dataset: Dataset) -> EvaluationProtocol:
    """Build a protocol with no outer folds, for an exhaustive architecture search.

    Args:
        dataset: The rows, all of which are training rows.

    Returns:
        The protocol, whose score comes from the search's inner folds.
    """
    description = (
        "no outer folds: the winner's error on the inner folds that stopped its training and "
        "chose it, so this is optimistic"
    )
    splits = [_build_all_rows_split(len(dataset))]
    return EvaluationProtocol(
        "selection", "inner folds", description, splits, scores_on_inner_folds=True
    )


def build_kandiri_protocol(dataset: Dataset, fold_count: int, seed: int) -> EvaluationProtocol:
    """Build the protocol of Kandiri et al. 2021.

    Models without an architecture search are tested on the inner folds that the search draws.

    Args:
        dataset: The rows to split.
        fold_count: The search's number of inner folds.
        seed: The search's seed.

    Returns:
        The protocol.
    """
    description = (
        "as in the paper, single rows are shuffled into folds, all rows set the scaling, and the "
        "folds that stop training and choose the architecture are also the ones reported. It is "
        "optimistic"
    )
    splits = _build_splits(assign_inner_folds(np.arange(len(dataset)), fold_count, seed))
    return _build_paper_protocol(description, splits, scores_on_inner_folds=True)


def build_li_protocol(dataset: Dataset, seed: int) -> EvaluationProtocol:
    """Build the protocol of Li et al. 2023: one 80/20 split of single rows.

    Args:
        dataset: The rows to split.
        seed: The seed of the split.

    Returns:
        The protocol.
    """
    description = (
        "as in the paper, there is one 80/20 split of single rows, so a mix can be on both sides, "
        "with sizes and populations chosen by training error. It is optimistic, and rests on few "
        "test rows"
    )
    test_mask = assign_outer_folds(dataset, "row", _LI_FOLD_COUNT, seed) == _LI_FOLD_COUNT - 1
    splits = [Split("split", ~test_mask, test_mask, is_reported=True)]
    return _build_paper_protocol(description, splits, scores_on_inner_folds=False)


def assign_outer_folds(dataset: Dataset, split: str, fold_count: int, seed: int) -> Integers:
    """Assign each row to a test fold.

    Args:
        dataset: The rows to split.
        split: "mix" to keep each of the dataset's groups in one fold, or "row".
        fold_count: The number of folds.
        seed: The seed of the assignment.

    Returns:
        Each row's fold index, of shape [rows].

    Raises:
        InputError: If `fold_count` is below 2 or above the number of groups.
    """
    require_at_least("folds", fold_count, 2)
    groups = dataset.groups if split == "mix" else np.arange(len(dataset))
    if split == "mix" and groups.max() + 1 < fold_count:
        raise InputError(_describe_too_few_groups(dataset, fold_count))
    return assign_folds(groups, fold_count, derive_seed(seed, "outer folds"))


def _build_paper_protocol(
    description: str, splits: list[Split], scores_on_inner_folds: bool
) -> EvaluationProtocol:
    return EvaluationProtocol(
        "paper",
        "the paper's protocol",
        description,
        splits,
        follows_paper=True,
        scores_on_inner_folds=scores_on_inner_folds,
    )


def _build_all_rows_split(row_count: int) -> Split:
    return Split("all rows", np.ones(row_count, bool), np.zeros(row_count, bool), is_reported=True)


def _build_splits(fold_indices: Integers) -> list[Split]:
    """The split of all rows is first, so that TensorBoard has curves from the start."""
    fold_splits = [
        Split(f"fold {index + 1}", fold_indices != index, fold_indices == index)
        for index in range(fold_indices.max() + 1)
    ]
    return [_build_all_rows_split(len(fold_indices)), *fold_splits]


def _describe_too_few_groups(dataset: Dataset, fold_count: int) -> str:
    group_count, schema = int(dataset.groups.max()) + 1, dataset.schema
    remedy = f" Give folds={group_count}, or test more mixes." if group_count > 1 else ""
    if group_count < dataset.mix_count:
        return (
            f"{fold_count} folds need {fold_count} groups that share no mix, but mixes recur "
            f"across those of data.group and join them into {group_count}.{remedy} Or leave "
            "data.group out."
        )
    within_mix_names = [
        column.name
        for column in schema.inputs
        if column.name in schema.within_mix and column.role != "age"
    ]
    hint = (
        f" Rows that differ only in {quote_names(within_mix_names)} are one mix. If one of those "
        "is the amount of a material, give data.roles.other_material=NAME."
    )
    return (
        f"{fold_count} folds need at least {fold_count} distinct mixes; there are {group_count}."
        f"{remedy}{hint * bool(within_mix_names)} split=row scores new tests of the same mixes "
        "instead."
    )
