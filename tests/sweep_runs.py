"""Synthetic sweep results."""

import numpy as np

from concrete_torch.evaluation.sweep.records import ConvergenceCurve, SweepRun


def make_sweep_runs(offsets, seeds=range(12), key="optimizer", rng=None, **fields):
    """Make one run for each seed and each value of `key`, with an RMSE of about 5 + its offset.

    As in a real sweep, most of the variance comes from the seed, which all configurations share.
    """
    rng = rng or np.random.default_rng(0)
    seed_effects = rng.normal(0, 0.5, len(seeds))
    runs = []
    for value, offset in offsets.items():
        for seed, effect in zip(seeds, seed_effects, strict=True):
            rmse = float(5 + offset + effect + rng.normal(0, 0.1))
            curve = ConvergenceCurve([10, 20, 30], [3 * rmse, 2 * rmse, rmse - 1])
            defaults = {"unit": "MPa", "protocol": "held_out", "convergence": curve}
            runs.append(SweepRun({key: value}, seed, rmse, rmse - 1, **defaults | fields))
    return runs
