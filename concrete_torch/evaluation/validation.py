"""Scores for tuning: errors on an inner holdout of each outer split's training rows."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from concrete_torch.arrays import Floats
from concrete_torch.data.dataset import Dataset
from concrete_torch.data.grouping.folds import assign_folds
from concrete_torch.evaluation.cross_validation import (
    EvaluationPlan,
    allocate_cores,
    evaluate_models,
)
from concrete_torch.evaluation.splits import EvaluationProtocol, Split
from concrete_torch.runtime.seeds import derive_seed

# The holdout is one of this many folds of whole groups.
_INNER_FOLD_COUNT = 5


def list_outer_splits(protocol: EvaluationProtocol) -> list[Split]:
    """Return the splits of `protocol` that have test rows, or all of them if none has."""
    return [split for split in protocol.splits if split.test_mask.any()] or protocol.splits


def compute_validation_mse(
    dataset: Dataset, plan: EvaluationPlan, seed: int, device: torch.device
) -> Floats:
    """Fit each model to 80% of each outer split's training rows, and score it on the other 20%.

    A split's test rows take no part in that split's score. The holdout depends only on the rows
    and `seed`, so it is the same for every model and every trial.

    Args:
        dataset: The table.
        plan: The protocol that defines the outer splits, and the models.
        seed: Selects the holdouts.
        device: The device that the models use.

    Returns:
        Mean squared errors [models, outer splits], with NaN for a fit that failed.
    """
    plans = [
        EvaluationPlan(_build_holdout_protocol(dataset, split, seed), plan.entries)
        for split in list_outer_splits(plan.protocol)
    ]
    # Worker processes return their results through checkpoints.
    with tempfile.TemporaryDirectory() as checkpoint_directory:
        evaluations = evaluate_models(
            dataset, plans, Path(checkpoint_directory), allocate_cores(dataset, plans, device)
        )
    return np.array(
        [
            [np.nan if result.failure else result.test_rmse**2 for result in e.model_results]
            for e in evaluations
        ]
    ).T


def _build_holdout_protocol(dataset: Dataset, split: Split, seed: int) -> EvaluationProtocol:
    groups = dataset.groups[split.train_mask]
    fold_count = min(_INNER_FOLD_COUNT, len(np.unique(groups)))
    inner_folds = assign_folds(groups, fold_count, derive_seed(seed, "validation", split.name))
    holdout_mask = np.zeros(len(dataset), bool)
    holdout_mask[split.train_mask] = inner_folds == 0
    holdout = Split(split.name, split.train_mask & ~holdout_mask, holdout_mask)
    description = "whole groups are held out from an outer split's training rows"
    return EvaluationProtocol("validation", "inner holdout", description, [holdout])
