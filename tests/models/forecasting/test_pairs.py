import numpy as np
import pytest

from concrete_torch.models.forecasting.pairs import pair_tests


# One character for each row: E for the early age, L for the later age, and "." for another.
@pytest.mark.parametrize(
    ("ages", "expected"),
    [
        ("ELEL", [(0, 1), (2, 3)]),
        ("LELE", [(1, 0), (3, 2)]),
        ("EELL", [(0, 2), (1, 3)]),
        ("LLEE", [(2, 0), (3, 1)]),
        ("EELELLE", [(1, 2), (3, 4)]),
        ("E.L", [(0, 2)]),
        ("EE", []),
    ],
)
def test_rows_are_paired_by_order(ages, expected):
    ages = np.array(list(ages))
    pairs = pair_tests(np.zeros(len(ages), int), ages == "E", ages == "L")
    assert list(zip(*pairs, strict=True)) == expected
