"""The batched least squares and the search for terms, on small random factor tables."""

import math

import numpy as np
import pytest
import torch

from concrete_torch.optimizers import ALGORITHMS
from concrete_torch.symbolic import (
    FactorTable,
    FormulaFitter,
    Penalties,
    eliminate_terms,
    search_formulas,
)

NO_PENALTY = Penalties(0.0, 0.0, 0.0)
ROW_COUNT = 60


def make_factor_table(factor_count=8, signs=None, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(factor_count, ROW_COUNT, generator=generator).double()
    values[0] = 1
    signs = torch.zeros(factor_count) if signs is None else torch.tensor(signs)
    tensors = (tensor.to(device) for tensor in (values, torch.ones(factor_count), signs))
    return FactorTable(*tensors, (torch.arange(factor_count, device=device),) * 2)


def make_fitter(table, y, run_count=1, penalties=NO_PENALTY):
    rows = torch.arange(len(y), device=y.device).expand(run_count, -1)
    return FormulaFitter(table, y, rows, torch.ones_like(y).expand(run_count, -1), penalties)


def test_batched_fit_matches_ridge_regression_of_each_formula():
    table, random = make_factor_table(), np.random.default_rng(0)
    y, weights = random.normal(size=ROW_COUNT), random.random((2, 40))
    rows, formulas = random.integers(ROW_COUNT, size=(2, 40)), random.integers(8, size=(2, 5, 3, 2))
    fitter = FormulaFitter(table, *map(torch.tensor, (y, rows, weights)), Penalties(0.1, 0.01, 0.0))
    fits = fitter.fit(torch.tensor(formulas))
    for run, individual in np.ndindex(2, 5):
        terms = table.values.numpy()[formulas[run, individual]].prod(1)[:, rows[run]].T
        w = weights[run] / weights[run].sum()
        ridge = 0.1 * w @ (terms - w @ terms) ** 2 + 0.01 + 1e-5 * w @ terms**2
        design = np.sqrt(w)[:, None] * np.c_[np.ones(40), terms]
        matrix = np.r_[design, np.c_[np.zeros(3), np.diag(np.sqrt(ridge))]]
        vector = np.r_[np.sqrt(w) * y[rows[run]], 0, 0, 0]
        expected, (squared_error,), *_ = np.linalg.lstsq(matrix, vector)
        actual = [fits.intercepts[run, individual], *fits.coefficients[run, individual]]
        np.testing.assert_allclose(actual, expected, atol=1e-8)
        assert fits.fitness[run, individual] == pytest.approx(math.sqrt(squared_error))


def test_term_with_the_wrong_sign_is_dropped_and_the_others_are_refitted():
    table = make_factor_table(4, signs=[0.0, 0, 1, -1])
    fitter = make_fitter(table, table.values[1] - table.values[2] - table.values[3])
    fits = fitter.fit(torch.tensor([[[[0, 1], [0, 2], [0, 3]], [[0, 1], [0, 0], [0, 3]]]]))
    assert fits.coefficients[0, 0, 1] == 0 > fits.coefficients[0, 0, 2]
    torch.testing.assert_close(fits.coefficients[0, 0], fits.coefficients[0, 1])


def test_search_recovers_the_true_terms_and_elimination_drops_the_smallest_first():
    table, history = make_factor_table(), []
    x = table.values
    fitter = make_fitter(table, 3 * x[1] * x[2] - x[5], 2, Penalties(0.0, 0.0, 1e-2))
    formulas = search_formulas(fitter, 3, "ga", 30, 60, 0, history.append)
    torch.testing.assert_close(history[-1].best_fitness, fitter.fit(formulas[:, None]).fitness)
    for _, one_term, two_terms, _ in eliminate_terms(fitter, formulas).sort().values.tolist():
        assert sorted(one_term) == [[0, 0], [0, 0], [1, 2]]
        assert sorted(two_terms) == [[0, 0], [0, 5], [1, 2]]


@pytest.mark.parametrize("optimizer", ALGORITHMS)
def test_search_never_synchronizes_with_the_host(optimizer):
    y = torch.empty(ROW_COUNT, device="meta").double()
    fitter = make_fitter(make_factor_table(device="meta"), y, 2)
    formulas = search_formulas(fitter, 3, optimizer, 5, 2, 0)
    assert eliminate_terms(fitter, formulas).shape == (2, 4, 3, 2)
