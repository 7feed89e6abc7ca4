"""Compare an export's warnings and passes with `predict`'s. Prints Markdown tables.

The directory is that of benchmark_accuracy.py. For each table, the default model is fitted without
one fold and exported as a page, which runs in the Chromium on the PATH. The page evaluates that
fold's rows, and perturbed copies of them.
"""

import argparse
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_accuracy import NOT_INPUTS, print_table
from playwright.sync_api import Page, sync_playwright

from concrete_torch import StrengthRegressor, load
from concrete_torch.arrays import Floats
from concrete_torch.errors import InputError
from concrete_torch.models.ensemble.model import StrengthModel
from concrete_torch.models.forecasting.forecast import EarlyResults, compute_forecast
from concrete_torch.workflows.export import export
from concrete_torch.workflows.settings import ExportSettings

# The distillation's settings were tuned on these tables only.
TUNING_TABLES = ("yeh", "plant", "phoeuk", "biswal", "pervious")
PERTURBED_COUNT = 300  # for each kind of perturbation
# Specified strengths, as fractions of each mix's prediction.
SPECIFIED_FRACTIONS = np.arange(0.5, 1.0, 0.025)
MAX_RISK_TO_PASS, MAX_TOLERATED_RISK = 0.05, 0.075
# Returns [is warned, predicted, lower, upper, the risk at each specified value] for each row.
EVALUATE_ROWS_SCRIPT = """([rows, specified, earlyAge, earlyResults]) => rows.map((row, k) => {
    const [mix] = mixes;
    mix.inputFields.forEach((field, index) => field.setValue(row[index]));
    updateDerivedFields(mix);
    mix.earlyTestFields[0]?.setValue(earlyAge);
    mix.earlyTestFields[1]?.setValue(earlyResults && earlyResults[k]);
    const { errors, warnings, prediction } = evaluateMix(mix);
    if (errors) return [1, NaN, NaN, NaN, ...specified[k].map(() => 1)];
    const { predicted, lower, upper, getProbabilityBelow } = prediction;
    const risks = specified[k].map(getProbabilityBelow);
    return [Number(warnings.length > 0), predicted, lower, upper, ...risks];
})"""


def perturb_rows(model: StrengthModel, rows: Floats) -> dict[str, Floats]:
    """Return `rows`, and perturbed copies by name. The age and categories are not perturbed."""
    rng = np.random.default_rng(0)
    start = rows[rng.integers(len(rows), size=PERTURBED_COUNT)]
    is_amount = np.array([not c.categories and c.role != "age" for c in model.schema.inputs])
    is_selected = np.zeros(start.shape, bool)
    is_selected[range(len(start)), rng.choice(np.flatnonzero(is_amount), len(start))] = True
    endpoints = rows[rng.integers(len(rows), size=len(start))]
    uniform_draws = rng.uniform(
        model.domain.input_min.numpy(), model.domain.input_max.numpy(), start.shape
    )
    perturbed = {
        "5% noise": start * (1 + 0.05 * rng.normal(size=start.shape)),
        "within 15%": start * rng.uniform(0.85, 1.15, start.shape),
        "one input": np.where(is_selected, uniform_draws, start),
        "between two": start + rng.random((len(start), 1)) * (endpoints - start),
    }
    return {"held out": rows} | {k: np.where(is_amount, v, start) for k, v in perturbed.items()}


def compare_rows(
    page: Page, model: StrengthModel, rows: Floats, early: EarlyResults | None = None
) -> pd.DataFrame:
    """Return, for each row, the page's and the model's warnings and intervals, and pass counts."""
    specified_values = model.predict_values(rows)[:, None] * SPECIFIED_FRACTIONS
    specified_values = np.maximum(specified_values, page.evaluate("MODEL.specified.possible[0]"))
    early_arguments = [early.ages[0], early.results.tolist()] if early else [None, None]
    exported = np.array(
        page.evaluate(
            EVALUATE_ROWS_SCRIPT, [rows.tolist(), specified_values.tolist(), *early_arguments]
        ),
        float,
    )
    # One call for all specified values, since a forecaster is fitted on each call.
    repeats = np.arange(len(rows)).repeat(len(SPECIFIED_FRACTIONS))
    early = early and EarlyResults(early.ages[repeats], early.results[repeats])
    expected = compute_forecast(model, rows[repeats], early, specified_values.ravel(), 0.9)
    first_repeat = slice(None, None, len(SPECIFIED_FRACTIONS))
    is_warned = exported[:, 0] > 0
    is_pass = (exported[:, 4:] <= MAX_RISK_TO_PASS) & ~is_warned[:, None]
    is_risky = np.reshape(expected.chance_below, specified_values.shape) > MAX_TOLERATED_RISK
    return pd.DataFrame(
        {
            "outside": expected.outside_data[first_repeat],
            "warned": is_warned,
            "passes": is_pass.sum(1),
            "false passes": (is_pass & is_risky).sum(1),
            "predicted": exported[:, 1],
            "expected": expected.predicted[first_repeat],
            "lower": exported[:, 2],
            "upper": exported[:, 3],
            "width ratio": (exported[:, 3] - exported[:, 2])
            / (expected.upper - expected.lower)[first_repeat],
        }
    )


def summarize_rows(results: pd.DataFrame) -> dict[str, float]:
    is_outside = results["outside"]
    return {
        "outside": is_outside.sum(),
        "inside": (~is_outside).sum(),
        "outside warned, %": 100 * results["warned"][is_outside].mean(),
        "inside warned, %": 100 * results["warned"][~is_outside].mean(),
        "false passes, %": 100
        * results["false passes"].sum()
        / (results["passes"].sum() or np.nan),
        "width ratio": results["width ratio"][~is_outside].median(),
    }


def compare_forecasts(page: Page, model: StrengthModel, table: pd.DataFrame) -> dict[str, float]:
    """Forecast each held-out composition's first 28-day result from its first early result."""
    if not page.evaluate("Boolean(MODEL.forecast)"):
        return {}
    early_age = page.evaluate("MODEL.forecast.usual_age")
    keys = [name for name in model.schema.names if name != "age"]
    early, later = (table[table["age"] == age].drop_duplicates(keys) for age in (early_age, 28))
    pairs = later.merge(early[[*keys, "strength"]], on=keys, suffixes=("", " early"))
    if pairs.empty:
        return {}
    early_results = EarlyResults(
        np.full(len(pairs), early_age, float), pairs["strength early"].values
    )
    try:
        results = compare_rows(
            page, model, model.schema.to_values(pairs[model.schema.names]), early_results
        )
    except InputError as error:
        print(f"No forecasts: {error}")
        return {}
    errors = results[["predicted", "expected"]].sub(pairs["strength"], axis=0).dropna()
    page_rmse, predict_rmse = np.sqrt((errors**2).mean())
    return summarize_rows(results) | {"RMSE over predict's": page_rmse / predict_rmse}


def score_table(path: Path, fold: int, model_directory: Path, page: Page) -> pd.DataFrame:
    """Return a row of scores for each kind of perturbation of the held-out `fold`."""
    table, model_file = pd.read_csv(path), model_directory / f"{path.stem}-{fold}.safetensors"
    training, held_out = table[table["fold"] != fold], table[table["fold"] == fold]
    if not model_file.exists():
        estimator = StrengthRegressor().fit(training.drop(columns=NOT_INPUTS), training["strength"])
        estimator.save(model_file)
    model, output = load(model_file), str(model_file.with_suffix(".html"))
    with redirect_stdout(None):
        page.goto(
            export(ExportSettings(str(model_file), output, overwrite=True)).resolve().as_uri()
        )
    rows = model.encoder.impute_missing(model.schema.to_values(held_out[model.schema.names]))
    results = {k: compare_rows(page, model, v) for k, v in perturb_rows(model, rows).items()}
    summaries = {name: summarize_rows(result) for name, result in results.items()}
    summaries["all"] = summarize_rows(pd.concat(results.values()))
    lower, upper = results["held out"][["lower", "upper"]].to_numpy().T
    summaries["all"]["coverage, %"] = 100 * held_out["strength"].between(lower, upper).mean()
    summaries["early result"] = compare_forecasts(page, model, held_out)
    return pd.DataFrame(summaries).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--tables", nargs="+", help="only these, by name")
    parser.add_argument("--fold", type=int, default=0, help="the fold that is held out")
    parser.add_argument("--models", type=Path, help="a directory in which to cache fitted models")
    options = parser.parse_args()
    paths = sorted(options.directory.glob("*.csv"))
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        scores = pd.concat(
            {
                path.stem: score_table(
                    path, options.fold, options.models or Path(temporary_directory), page
                )
                for path in paths
                if path.stem in (options.tables or [path.stem])
            }
        )
    for perturbation, table_scores in scores.groupby(level=1, sort=False):
        table_scores = table_scores.droplevel(1).dropna(axis=1, how="all")
        for is_tuning, subset in table_scores.groupby(table_scores.index.isin(TUNING_TABLES)):
            print_table(
                f"{perturbation}: tables {'' if is_tuning else 'not '}used in tuning", subset, 2
            )


if __name__ == "__main__":
    main()
