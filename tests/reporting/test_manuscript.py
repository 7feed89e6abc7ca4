import json
import re
import shutil
import subprocess
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
from labs import STRENGTH, make_lab_table
from PIL import Image

from concrete_torch import StrengthRegressor, load
from concrete_torch.compare import COMMAND
from concrete_torch.estimators.equations import build_network_tables

RENAMED_COLUMNS = {"Cement": "水泥", "SP": "Δρ 50% & $x_1$"}
COLUMNS = ["水泥", "Water", "Δρ 50% & $x_1$", "Age"]


@pytest.fixture(scope="module")
def manuscript_run(tmp_path_factory):
    """The run directory of a comparison with manuscript=true, and its table."""
    directory = tmp_path_factory.mktemp("paper")
    table = make_lab_table(14).rename(columns=RENAMED_COLUMNS)[[*COLUMNS, STRENGTH]]
    table.to_csv(directory / "lab.csv", index=False)
    overrides = ["folds=2", "experiment.weights.iterations=3", "models=[cmrsa_ann_lm,linear]"]
    overrides.append(f"data.roles.input=['{RENAMED_COLUMNS['SP']}']")
    labels = ["+labels.Measured=Experimental", "+labels.water=Eau", "+labels.linear=MLR"]
    paths = [f"data.path={directory / 'lab.csv'}", f"out={directory / 'run'}"]
    COMMAND.run([*paths, *overrides, *labels, "explain=linear", "manuscript=true"])
    return directory / "run", table


def evaluate_equation_tables(equation, scaling, weights, table):
    """Predict `table` from a network's equation, scaling and weights tables alone."""
    namespace = {"ln": np.log, "max": np.maximum, "sqrt": np.sqrt, "exp": np.exp, "tanh": np.tanh}
    to_python = str.maketrans(
        {"−": "-", "×": "*", "²": "**2"} | dict(zip("₁₂₃₄", "1234", strict=True))
    )

    def evaluate_text(text):
        code = re.sub(r"\[(.+?)\]", lambda m: f"table[{m[1]!r}]", text).translate(to_python)
        return eval(re.sub(r"(W\d) ", r"\1 @ ", code), namespace | {"table": table})

    namespace["value"] = np.array([evaluate_text(text) for text in scaling["value"]])
    namespace |= {key: scaling[[key]].to_numpy() for key in ("centre", "spread")}
    for depth, layer in weights.groupby("layer"):
        matrix = layer["weight"].to_numpy().reshape(layer["network"].max(), layer["unit"].max(), -1)
        namespace |= {f"W{depth}": matrix[..., :-1], f"b{depth}": matrix[..., -1:]}
    namespace["mean"] = lambda y: y.mean(0)
    for line in equation["equation"]:
        left, right = line.split(" = ")
        result = namespace[left.translate(to_python)] = evaluate_text(right)
    return result.ravel()


def test_the_equation_and_its_constants_reproduce_a_papers_network(manuscript_run):
    run_directory, table = manuscript_run
    tables = [
        pd.read_csv(run_directory / f"tables/cmrsa_ann_lm_{name}.csv")
        for name in ("equation", "scaling", "weights")
    ]
    expected = load(run_directory).predict(table[COLUMNS])
    np.testing.assert_allclose(evaluate_equation_tables(*tables, table), expected, rtol=1e-6)
    printed = (run_directory / "tables/cmrsa_ann_lm_weights.tex").read_text("utf-8")
    tables[2]["weight"] = list(map(float, re.findall(r"& ([-\d.e]+) \\\\", printed)))
    np.testing.assert_allclose(evaluate_equation_tables(*tables, table), expected, rtol=1e-4)


def test_the_equation_covers_ratios_limits_and_several_networks():
    table = make_lab_table(14)
    X = table.drop(columns=STRENGTH)
    fitted = StrengthRegressor(members=2, iterations=2, detail=False, prior="none")
    fitted.fit(X, table[STRENGTH])
    model, tables = fitted.model_, build_network_tables(fitted) | fitted.report_tables()
    features = model.encoder(model.schema.to_values(X))[:, : fitted.networks_.input_count]
    outputs = fitted.networks_.predict(features).mean(0)
    predicted = evaluate_equation_tables(
        tables["equation"], tables["scaling"], tables["weights"], table
    )
    np.testing.assert_allclose(
        predicted, model.target_scale.inverse_transform(outputs.numpy()), rtol=1e-4
    )


def test_each_row_has_the_explained_models_shapley_values(manuscript_run):
    run_directory, table = manuscript_run
    shapley = pd.read_csv(run_directory / "tables/shapley_values.csv")
    intercept, *slopes = pd.read_csv(run_directory / "tables/mlr_coefficients.csv")["coefficient"]
    assert shapley["row"].tolist() == (table.index + 2).tolist()
    np.testing.assert_allclose(shapley["predicted"], table[COLUMNS] @ slopes + intercept)
    # A linear model's Shapley value is its slope times the distance from the reference mean.
    assert np.ptp(shapley["Eau"] - slopes[1] * table["Water"]) < 1e-9


def test_each_model_has_figures_for_print_with_the_users_labels(manuscript_run):
    run_directory, _ = manuscript_run
    for name in ("predicted_vs_measured", "mlr_predicted_vs_measured", "dependence_2_eau"):
        assert Image.open(run_directory / f"figures/{name}.png").info["dpi"] == pytest.approx(
            (300, 300), 1e-3
        )
        assert (run_directory / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    svg = (run_directory / "figures/mlr_predicted_vs_measured.svg").read_text("utf-8")
    assert (">MLR<" in svg, "Experimental (MPa)" in svg, "CMRSA" in svg) == (
        True,
        True,
        False,
    )
    assert "Eau (kg/m³)" in (run_directory / "figures/dependence.svg").read_text("utf-8")
    written = {
        path.relative_to(run_directory).as_posix() for path in run_directory.rglob("[!.]*.*")
    }
    listed = json.loads((run_directory / ".hydra/files.json").read_text("utf-8"))
    assert written - set(listed) == {".hydra/files.json"}


def test_word_document_contains_the_tables(manuscript_run):
    run_directory, _ = manuscript_run
    tables = docx.Document(run_directory / "tables/all_tables.docx").tables
    summary, columns = ([[cell.text for cell in row.cells] for row in t.rows] for t in tables[:2])
    expected = pd.read_csv(run_directory / "tables/summary.csv")
    assert [row[0] for row in summary] == ["Model", *expected["Model"]]
    assert float(summary[1][1]) == pytest.approx(expected.iloc[0, 1], abs=0.005)
    assert [row[0] for row in columns[1:5]] == COLUMNS


@pytest.mark.skipif(not shutil.which("xelatex"), reason="needs XeLaTeX")
def test_the_latex_compiles_with_greek_and_chinese_names(manuscript_run, tmp_path):
    source = manuscript_run[0] / "tables/all_tables.tex"
    command = ["xelatex", "-interaction=nonstopmode", "-no-pdf", source]
    subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    latex_log = Path(tmp_path, "all_tables.log").read_text("utf-8", errors="replace")
    assert ("水泥" in source.read_text("utf-8"), "Missing character" in latex_log) == (True, False)
