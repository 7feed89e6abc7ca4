import numpy as np

from concrete_torch.evaluation.statistics.error_breakdown import bin_ages, bin_values


def test_bin_names_state_their_ranges():
    bins = bin_values(np.array([*np.linspace(12, 58, 50), 20, 400]))
    assert (bins[0], bins[-2], bins[-1]) == ("under 20", "20 to 30", "50 and over")
    assert set(bin_values(np.full(9, 3.0))) == {"all"}
    ages = np.array([*np.repeat([0.0, 1, 3, 7, 14, 28, 56, 90], 2), 29, 365, np.nan])
    assert list(bin_ages(ages)[[0, 6, 10, -3, -2, -1]]) == (
        ["0", "7", "28 to 29", "28 to 29", "90 to 365", "blank"]
    )
