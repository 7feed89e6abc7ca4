import numpy as np

from concrete_torch.evaluation.sweep.configurations import aggregate_curves, group_runs
from concrete_torch.evaluation.sweep.records import ConvergenceCurve, SweepRun


def get_labels(*all_settings):
    return [each.label for each in group_runs([SweepRun(each, 0, 1.0) for each in all_settings])]


def test_labels_are_abbreviated_only_while_they_stay_unique():
    constant = {"refine": "false"}
    assert get_labels(
        {"optimizer": "ga", "optimizer.rate": "0.123456789", **constant},
        {"optimizer": "de", "optimizer.rate": "0.5", **constant},
    ) == ["ga, rate=0.1235", "de, rate=0.5"]
    assert get_labels({"a.b": "0.100001"}, {"a.b": "0.100002"}) == ["a.b=0.100001", "a.b=0.100002"]


def test_curves_are_aggregated_as_step_functions_of_evaluations():
    band = aggregate_curves(
        [
            ConvergenceCurve([10, 20, 30], [9.0, 5.0, 1.0]),
            ConvergenceCurve([10, 20], [8.0, 6.0]),
            ConvergenceCurve([5, 15, 25], [np.inf, 7.0, 3.0]),
        ]
    )
    np.testing.assert_array_equal(band.evaluation_counts, [15, 20, 25, 30])
    np.testing.assert_allclose(band.median, [8, 6, 5, 3])
    np.testing.assert_allclose((band.lower[-1], band.upper[-1]), (2, 4.5))
    assert aggregate_curves([ConvergenceCurve([], [])]) is None
