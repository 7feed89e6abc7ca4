"""Synthetic models and shortened searches for the tests of mix design."""

from functools import cache

import numpy as np
from labs import INGREDIENTS, STRENGTH, make_lab_table

from concrete_torch import StrengthRegressor, propose_mixes
from concrete_torch.mix_design import build_design_problem
from concrete_torch.mix_design.specification import SearchBudget, Specification

SHORT_BUDGET = SearchBudget(
    main_runs=[32, 32, 16, 16, *[8] * 10], auxiliary_runs=[4, 4, 2, 2, 2, 2]
)
SHORT_BUDGET_OVERRIDES = [
    f"budget.{name}=[{','.join(map(str, counts))}]" for name, counts in vars(SHORT_BUDGET).items()
]
# The specific gravities and carbon factors of the materials in the Yeh and synthetic tables.
YEH_GRAVITIES = np.array([3.15, 2.9, 2.3, 1.0, 1.1, 2.68, 2.64])
YEH_CARBON = np.array([0.77, 0.095, 0.033, 0, 3.2, 0.005, 0.005])
LAB_GRAVITIES = np.delete(YEH_GRAVITIES, 1)
LAB_CARBON = np.delete(YEH_CARBON, 1)

PLANT_TABLE = make_lab_table(90, ages=(7, 28))
PLANT_COMPOSITIONS = PLANT_TABLE[INGREDIENTS].drop_duplicates()
SMALL_TABLE = make_lab_table(60, ages=(7, 28))


def propose_with_short_budget(model, *arguments, **settings):
    return propose_mixes(model, *arguments, budget=SHORT_BUDGET, **settings)


def build_problem(model, *arguments, **settings):
    return build_design_problem(model, Specification(*arguments, **settings))


def fit_model(X, y, **fit_arguments):
    regressor = StrengthRegressor(model="networks", detail=False, members=4)
    return regressor.fit(X, y, **fit_arguments).model_


def fit_table(table):
    return fit_model(table.drop(columns=STRENGTH), table[STRENGTH])


def compute_true_strength(mixes):
    """The 28-day strength from which `make_lab_table` generates its results."""
    return 150 / 15 ** (mixes["Water"] / (mixes["Cement"] + 0.4 * mixes["Fly ash"])) * 28 / 27.8


def compute_true_slump(mixes):
    return 2.5 * (mixes["Water"] - 150) + 20 * mixes["SP"]


@cache
def get_plant_model():
    return fit_table(PLANT_TABLE)


@cache
def get_small_model():
    return fit_table(SMALL_TABLE)


@cache
def get_slump_model():
    """Its table has other units, names and column order than `PLANT_TABLE`."""
    names = {"Cement": "OPC", "Sand": "Fine aggregate"}
    X = PLANT_COMPOSITIONS / 0.5932764
    X = X.rename(columns=lambda name: f"{names.get(name, name)} (lb/yd3)")
    noise = np.random.default_rng(0).normal(0, 8, len(X))
    return fit_model(
        X.iloc[:, ::-1], (compute_true_slump(PLANT_COMPOSITIONS) + noise).rename("slump")
    )
