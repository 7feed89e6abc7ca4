"""Score the 28-day forecast from an early result, `chance_below`, and the exported page.

The directory is that of benchmark_accuracy.py. The page is run in the Chromium on the PATH.
Prints Markdown tables.
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack, redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_accuracy import NOT_INPUTS, create_catboost, print_table
from numpy.typing import ArrayLike
from playwright.sync_api import Page, sync_playwright
from speed.harness import rerun_with_peers

from concrete_torch import StrengthRegressor, load
from concrete_torch.metrics import compute_rmse
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.workflows.export import export
from concrete_torch.workflows.settings import ExportSettings

LATER_AGE = 28
MIN_PAIR_COUNT = 15
SPECIFIED_STRENGTHS = np.arange(10.0, 100.0, 5.0)
PROBABILITY_BINS = [0, 0.01, 0.05, 0.15, 0.35, 0.65, 0.85, 0.95, 0.99, 1]
PAIR_COLUMNS = ["early", "later", "single early", "single later"]
BASELINES = ["composition alone", "linear regression", "CatBoost"]
METHODS = [*BASELINES, "forecast", "page"]
PAGE_SCRIPT = """([rows, age, results]) => rows.map((row, k) => {
    const outcome = createPredictor(row, age && {age, result: results[k]}).predictAt();
    return [outcome.predicted, outcome.lower, outcome.upper];
})"""


def pair_results(table: pd.DataFrame) -> tuple[float, pd.DataFrame] | None:
    """Return the tested age nearest to 7 days, and each composition's results at both ages.

    `early` and `later` are means over replicates, and `single early` and `single later` are the
    first tests. Returns None if there are fewer than `MIN_PAIR_COUNT` such compositions.
    """
    if "age" not in table:
        return None
    early_age = min(table["age"].unique(), key=lambda age: (abs(age - 7), age))
    keys = [*table.columns.drop(["age", "strength"]), "age"]
    results = table.groupby(keys, dropna=False)["strength"].agg(["mean", "first"]).unstack()
    pairs = results[list(product(("mean", "first"), (early_age, LATER_AGE)))].dropna()
    if len(pairs) < MIN_PAIR_COUNT:
        return None
    pairs = pairs.set_axis(PAIR_COLUMNS, axis=1)
    return early_age, pairs.reset_index().assign(age=LATER_AGE)


def compute_probabilities(
    model: StrengthModel,
    X: pd.DataFrame,
    measured: pd.Series,
    early_age: float | None = None,
    early_results: pd.Series | None = None,
) -> pd.DataFrame:
    """Return the predicted and the observed failure of each test at each specified strength."""
    indices = np.arange(len(X)).repeat(len(SPECIFIED_STRENGTHS))
    specified = np.tile(SPECIFIED_STRENGTHS, len(X))
    early = None if early_results is None else early_results.to_numpy()[indices]
    forecast = model.forecast(X.iloc[indices], early_age, early, specified)
    is_below = measured.to_numpy()[indices] < specified
    return pd.DataFrame({"predicted": forecast["chance_below"].to_numpy(), "observed": is_below})


def predict_in_page(
    page: Page | None,
    model: StrengthModel,
    X: pd.DataFrame,
    early_age: float | None = None,
    early_results: pd.Series | None = None,
) -> np.ndarray:
    """Return [3, rows]: the page's prediction, lower bound and upper bound. NaN without a page."""
    if page is None:
        return np.full((3, len(X)), np.nan)
    early = [None, None] if early_results is None else [float(early_age), early_results.tolist()]
    values = model.encoder.impute_missing(model.schema.to_values(X))
    return np.transpose(page.evaluate(PAGE_SCRIPT, [values.tolist(), *early]))


def compute_coverage(measured: pd.Series, lower: ArrayLike, upper: ArrayLike) -> pd.Series:
    """Return 100 for each test inside its interval, and 0 for the others."""
    return (100.0 * measured.between(lower, upper)).where(np.isfinite(lower))


def forecast_fold(
    page: Page | None,
    model: StrengthModel,
    early_age: float,
    training: pd.DataFrame,
    test: pd.DataFrame,
) -> pd.DataFrame:
    """Return each test pair's forecast by each of `METHODS`, and the intervals' metrics."""
    input_names = list(test.columns.drop([*NOT_INPUTS, *PAIR_COLUMNS], errors="ignore"))
    X, catboost_inputs = test[input_names], [*(n for n in input_names if n != "age"), "early"]
    single, baseline = model.forecast(X, early_age, test["single early"]), model.forecast(X)
    _, *page_bounds = predict_in_page(page, model, X, early_age, test["single early"])
    catboost = create_catboost().fit(training[catboost_inputs], training["later"])
    coefficients = np.polyfit(training["early"], training["later"], 1)
    columns = {
        "composition alone": baseline["predicted"],
        "linear regression": np.polyval(coefficients, test["early"]),
        "CatBoost": catboost.predict(test[catboost_inputs]),
        "forecast": model.forecast(X, early_age, test["early"])["predicted"],
        "page": predict_in_page(page, model, X, early_age, test["early"])[0],
        "coverage, %": compute_coverage(test["single later"], single["lower"], single["upper"]),
        "page coverage, %": compute_coverage(test["single later"], *page_bounds),
        "relative width": (single["upper"] - single["lower"])
        / (baseline["upper"] - baseline["lower"]),
    }
    return pd.DataFrame(columns, test.index)


def score_table(
    path: Path, model_directory: Path, page: Page | None
) -> tuple[pd.Series, dict[str, pd.DataFrame]]:
    """Return a table's metrics, and its failure probabilities with and without an early result."""
    table = pd.read_csv(path)
    input_names = list(table.columns.drop(NOT_INPUTS))
    early_age, pairs = pair_results(table) or (None, None)
    coverages, forecasts, probabilities = [], [], {"composition": [], "early": []}
    for fold, test in table.groupby("fold"):
        model_path = model_directory / f"{path.stem}-{fold}.safetensors"
        if not model_path.exists():
            training = table.drop(test.index)
            StrengthRegressor().fit(training[input_names], training["strength"]).save(model_path)
        model, X = load(model_path), test[input_names]
        if page is not None:
            page_path = model_directory / "page.html"
            settings = ExportSettings(str(model_path), str(page_path), overwrite=True)
            with redirect_stdout(None):
                page.goto(export(settings).resolve().as_uri())
        coverages.append(compute_coverage(test["strength"], *predict_in_page(page, model, X)[1:]))
        probabilities["composition"].append(compute_probabilities(model, X, test["strength"]))
        if pairs is None or not (is_test := pairs["fold"] == fold).any():
            continue
        test_pairs = pairs[is_test]
        forecasts.append(forecast_fold(page, model, early_age, pairs[~is_test], test_pairs))
        later, early = test_pairs["single later"], test_pairs["single early"]
        probabilities["early"].append(
            compute_probabilities(model, test_pairs[input_names], later, early_age, early)
        )

    metrics = {"export coverage, %": pd.concat(coverages).mean()}
    if forecasts:
        rows = pd.concat(forecasts).sort_index()
        rmse = {method: compute_rmse(pairs["later"], rows.pop(method)) for method in METHODS}
        best = min(rmse[method] for method in BASELINES)
        ratios = {"ratio": rmse["forecast"] / best, "page ratio": rmse["page"] / best}
        metrics = {"compositions": len(rows), **rmse, **ratios, **rows.mean(), **metrics}
    pooled = {name: pd.concat(frames) for name, frames in probabilities.items() if frames}
    return pd.Series(metrics), pooled


def compute_reliability(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Bin by predicted probability, and average with each table weighted equally, in per cent."""
    means = [
        table.groupby(pd.cut(table["predicted"], PROBABILITY_BINS), observed=True).mean()
        for table in tables
    ]
    return 100 * pd.concat(means).groupby(level=0, observed=True).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", type=Path, help="a directory that caches the fitted models")
    parser.add_argument(
        "--peers", type=Path, default=Path(".venv-peers"), help="CatBoost's environment"
    )
    parser.add_argument("--tables", nargs="+", help="only these, by name")
    parser.add_argument("--no-page", action="store_true", help="skip the exported page")
    options = parser.parse_args()
    rerun_with_peers(options.peers)

    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        page = None
        if not options.no_page:
            chromium = stack.enter_context(sync_playwright()).chromium
            page = chromium.launch(executable_path=shutil.which("chromium")).new_page()
        results = {
            path.stem: score_table(path, options.models or Path(temporary_directory), page)
            for path in sorted(options.directory.glob("*.csv"))
            if path.stem in (options.tables or [path.stem])
        }
    summary = pd.DataFrame([metrics for metrics, _ in results.values()], list(results))
    means = summary.filter(regex="coverage|width").mean()
    for name in ("ratio", "page ratio"):
        means[name] = np.exp(np.log(summary[name]).mean())
    summary.loc["mean"] = means
    summary = summary.dropna(axis=1, how="all")
    print_table("RMSE at 28 days, its ratio to the best baseline's, and coverage", summary, 3)
    titles = {"early": "With an early result", "composition": "From the composition alone"}
    for name, title in titles.items():
        tables = [pooled[name] for _, pooled in results.values() if name in pooled]
        reliability = compute_reliability(tables)
        print_table(f"{title}: predicted and observed failure rate, %", reliability, 1)


if __name__ == "__main__":
    main()
