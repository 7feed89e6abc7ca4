"""Score Li et al. 2023's models on Li's test rows, and probe the gaps to their Table 5.

Give it the near copy of their table that docs/methods.md describes, with the columns of
benchmark_accuracy.py. Prints a Markdown table of RMSE in MPa.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from benchmark_accuracy import NOT_INPUTS, print_table
from sklearn.svm import SVR

from concrete_torch import fit_lm, search_weights
from concrete_torch.estimators.base import ScaledRegressor
from concrete_torch.estimators.hybrids import WeightSearchRegressor
from concrete_torch.estimators.linear import LinearFormulaRegressor
from concrete_torch.estimators.sized import ELMRegressor, PlainANNRegressor
from concrete_torch.estimators.tuned import (
    SVR_EPSILON,
    SVR_GRID,
    TunedForestRegressor,
    TunedSVRRegressor,
)
from concrete_torch.metrics import compute_rmse

# As a spreadsheet numbers them, under one row of headers.
TEST_ROWS = [
    *[2, 3, 12, 20, 25, 38, 50, 51, 61, 63, 65, 69, 70, 72, 75, 83, 90, 100, 106, 107, 119, 121],
    *[127, 129, 133, 137, 140, 145, 148, 151, 155, 167, 174, 176, 177, 179, 181, 184],
]
SEEDS = 10


class Network(ScaledRegressor):
    """Li's network and budget, with another optimiser, other bounds, or trainbr afterwards."""

    def __init__(self, optimizer="cmrsa", bound=1.0, bayesian=False, random_state=0):
        self.optimizer, self.bound, self.bayesian = optimizer, bound, bayesian
        self.random_state = random_state

    def _fit_scaled(self, X, y, training):
        result = search_weights(
            X, y, (4, 3), "logistic", self.optimizer, 75, 300, seed=training.seed, bound=self.bound
        )
        self.networks_ = result.networks
        if self.bayesian:
            self.networks_ = fit_lm(X, y, start=result.networks, epochs=200, bayesian=True).networks

    def _predict_scaled(self, X):
        return self.networks_.predict(X)[0].numpy()


class FixedSVR(ScaledRegressor):
    def __init__(self, C=1.0, gamma=1.0):
        self.C, self.gamma = C, gamma

    def _fit_scaled(self, X, y, training):
        self.model_ = SVR(C=self.C, gamma=self.gamma, epsilon=SVR_EPSILON).fit(X, y)

    def _predict_scaled(self, X):
        return self.model_.predict(X)


def compute_errors(model, table: pd.DataFrame) -> tuple[float, float]:
    """On the training rows and on the test rows."""
    X, y = table.drop(columns=NOT_INPUTS), table["strength"].to_numpy()
    test = np.isin(table.index + 2, TEST_ROWS)
    predicted = model.fit(X[~test], y[~test]).predict(X)
    return compute_rmse(y[~test], predicted[~test]), compute_rmse(y[test], predicted[test])


def summarize_seeds(create_model, table: pd.DataFrame, seeds: int = SEEDS) -> list[float]:
    train, test = np.transpose(
        [compute_errors(create_model(random_state=seed), table) for seed in range(seeds)]
    )
    return [np.median(train), np.median(test), test.min(), test.max()]


def find_best_grid_point(table: pd.DataFrame) -> list[float]:
    """Selected on the test rows, over every third grid line: a lower bound, not a score."""
    cells = product(SVR_GRID[::3], repeat=2)
    train, test = min(
        (compute_errors(FixedSVR(*cell), table) for cell in cells), key=lambda pair: pair[1]
    )
    return [train, test, test, test]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    table = pd.read_csv(parser.parse_args().table)
    log_age = table.assign(age=np.log1p(table["age"]))
    torch.set_num_threads(1)
    rows = {
        "CMRSA-ANN": summarize_seeds(partial(WeightSearchRegressor, refine=False), table),
        "CMRSA-ANN + LM": summarize_seeds(WeightSearchRegressor, table),
        "ANN": summarize_seeds(partial(PlainANNRegressor, selection="training"), table),
        "SOA-SVM": summarize_seeds(TunedSVRRegressor, table, 1),
        "SOA-RF": summarize_seeds(TunedForestRegressor, table, 1),
        "ELM": summarize_seeds(partial(ELMRegressor, selection="training"), table),
        "ELM, sized on inner folds": summarize_seeds(ELMRegressor, table),
        "Linear, as printed": summarize_seeds(
            lambda **_: LinearFormulaRegressor("printed"), table, 1
        ),
        "CMRSA, weights within 5": summarize_seeds(partial(Network, bound=5.0), table),
        "PSO, weights within 5": summarize_seeds(partial(Network, "pso", 5.0), table),
        "CMRSA + trainbr": summarize_seeds(partial(Network, bayesian=True), table),
        "CMRSA + trainbr, log age": summarize_seeds(partial(Network, bayesian=True), log_age),
        "SVR, best cell": find_best_grid_point(table),
        "SOA-SVM, log age": summarize_seeds(TunedSVRRegressor, log_age, 1),
    }
    columns = ["training, median", "test, median", "test, min", "test, max"]
    print_table("RMSE, MPa", pd.DataFrame(rows, index=columns).T, 2)


if __name__ == "__main__":
    main()
