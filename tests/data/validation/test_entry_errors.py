"""A row is excluded only if it is impossible or contradicted. An unusual one is flagged."""

import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor
from concrete_torch.data.dataset import load_yeh
from concrete_torch.data.validation.outliers import find_outlying_targets


@pytest.mark.parametrize("layout", [{}, {"cubes": 3}])
@pytest.mark.parametrize("row", [0, 31, 62])
@pytest.mark.parametrize(
    ("column", "factor"),
    [(STRENGTH, 10), (STRENGTH, 0.1), ("Cement", 10), ("Sand", 0.1), ("Water", 0), ("SP", 10)],
)
def test_contradicted_value_is_excluded_and_listed(read_table, column, factor, row, layout):
    table = make_lab_table(**layout)
    table.loc[row, column] = round(table.loc[row, column] * factor, 2)
    assert list(read_table(table).audit.excluded_rows.values()) == [[row + 2]]


def test_two_entry_errors_do_not_mask_each_other(read_table):
    table = make_lab_table()
    table.loc[[3, 40], "Cement"] *= 10
    assert list(read_table(table).audit.excluded_rows.values()) == [[5, 42]]


def test_unusual_mix_is_retained_and_a_late_low_result_is_flagged(read_table):
    table = make_lab_table()
    table.loc[:2, STRENGTH] = [150, 185, 200]
    table.loc[5, STRENGTH] = table.loc[4, STRENGTH] / 2
    audit = read_table(table).audit
    assert audit.excluded_rows == {}
    assert audit.flagged_rows == {"a strength far below the same mix's earlier one": [7]}


def test_weak_family_at_one_age_does_not_contradict_other_mixes(read_table):
    weak = make_lab_table(24, (28,), seed=1)
    weak = weak.assign(Cement=weak["Cement"] / 4, **{STRENGTH: weak[STRENGTH] / 15})
    assert len(read_table(pd.concat([make_lab_table(8, (7, 28, 56)), weak]))) == 48


def test_replacement_series_down_to_zero_is_retained(read_table):
    table = make_lab_table(60, (28,)).assign(**{"Rubber (kg/m3)": 0.0})
    fractions = np.linspace(0, 1, 11)
    series = table.loc[[0] * 11].assign(
        Sand=750 * (1 - fractions), **{"Rubber (kg/m3)": 300 * fractions}
    )
    assert len(read_table(pd.concat([table, series]))) == 71


@pytest.mark.parametrize("factor", [0.1, 6])
def test_lone_outlier_is_flagged_and_retained(read_table, factor):
    table = make_lab_table(60, (28,))
    table.loc[10, STRENGTH] *= factor
    dataset = read_table(table)
    assert (len(dataset), list(dataset.audit.flagged_rows.values())) == (60, [[12]])


def test_yeh_has_no_outlier_in_any_fold():
    yeh = load_yeh()
    for fold in range(5):
        rows = yeh.mixes % 5 != fold
        targets = yeh.strength[rows]
        assert not find_outlying_targets(yeh.values[rows], targets, yeh.schema).any()


def test_estimator_excludes_the_same_rows_as_the_commands():
    table = make_lab_table()
    table.loc[4, STRENGTH] *= 10
    with pytest.warns(UserWarning, match="row 4, from 0"):
        model = StrengthRegressor(members=2, detail=False).fit(table.iloc[:, :-1], table[STRENGTH])
    assert model.model_.domain.training_targets.max() < 100
