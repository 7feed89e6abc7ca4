"""The `design` command and its output files."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design_helpers import (
    LAB_GRAVITIES,
    PLANT_COMPOSITIONS,
    PLANT_TABLE,
    SHORT_BUDGET_OVERRIDES,
    SMALL_TABLE,
    YEH_GRAVITIES,
    build_problem,
    compute_true_slump,
    fit_model,
    get_plant_model,
    get_slump_model,
)
from labs import INGREDIENTS
from openpyxl import load_workbook
from paths import FIXTURES

from concrete_torch import load
from concrete_torch.data.dataset import load_dataset
from concrete_torch.data.options import ReadOptions
from concrete_torch.design import COMMAND
from concrete_torch.errors import InputError
from concrete_torch.mix_design import load_current_mix
from concrete_torch.models.fitting.row_limits import RowLimits
from concrete_torch.workflows.trained_row import load_trained_row

TRAIN_OVERRIDES = ["folds=2", "search.members=2", "search.detail=false", "report=false"]


@pytest.fixture(scope="module")
def design_directory(tmp_path_factory):
    """The command's output for a specification with every kind of setting."""
    plant = get_plant_model()
    slump = get_slump_model()
    root = tmp_path_factory.mktemp("design")
    PLANT_TABLE.to_csv(root / "lab.csv", index=False)
    slump.save(root / "slump.safetensors")
    (root / "run/.hydra").mkdir(parents=True)
    (root / "run/.hydra/config.yaml").write_text(f"data:\n  path: {root / 'lab.csv'}\n")
    plant.save(root / "run/model.safetensors")
    prices = {"material": INGREDIENTS, "price": [0.12, 0.04, 0, 2, 0.02, 0.015]}
    pd.DataFrame(prices).to_csv(root / "prices.csv", index=False)
    row = PLANT_TABLE["Cement"].idxmax() + 2
    settings = "strength=28 exposure=[XC3,XF1] specimen=cylinder limits.slump.min=140 widen=20%"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        files = "run=run properties=slump.safetensors materials=prices.csv out=a"
        COMMAND.run([*SHORT_BUDGET_OVERRIDES, *settings.split(), *files.split(), f"today={row}"])
    return root


def fill_in_batch_sheet(design_directory, tmp_path):
    book = load_workbook(design_directory / "a/batch_sheet.xlsx")
    for name, moisture, absorption in (("Sand", 5, 1), ("Coarse aggregate", 0.5, 1.5)):
        row = next(row for row in book["Mix 1"].iter_rows() if row[0].value == name)
        row[7].value, row[8].value = moisture, absorption
    for row in list(book["Results"].iter_rows(min_row=5))[:3]:
        row[-3].value, row[-2].value, row[-1].value = 155, 30.5, 43
    book.save(tmp_path / "trials.xlsx")
    return tmp_path / "trials.xlsx"


def test_the_command_writes_mixes_a_batch_sheet_and_a_report(run, model_file, yeh):
    Path("prices.csv").write_text(
        "Material;Price\nOPC;0,12\nGGBS;0,3\nfly ash;0,04\nwater;0\nSP;2\ngravel;0,02\nsand;0,015\n"
    )
    today = [f"today.{name}={value}" for name, value in (1.03 * yeh.iloc[0, :7]).items()]
    arguments = [
        f"run={model_file}",
        "strength=40",
        "code=en",
        "deviation=4",
        "objective=cost",
        "materials=prices.csv",
        "out=a",
    ]
    run("design", *SHORT_BUDGET_OVERRIDES, *arguments, "limits.water=[150,190]", *today)
    mixes = pd.read_csv("a/mixes.csv")
    np.testing.assert_allclose(
        mixes["cost"], mixes.iloc[:, :7] @ [0.12, 0.3, 0.04, 0, 2, 0.02, 0.015]
    )
    assert mixes["cost"].is_monotonic_increasing
    assert mixes["predicted"].min() >= 48
    sheet = pd.read_excel("a/batch_sheet.xlsx", header=4, index_col=0, engine="calamine")
    assert sheet.loc["Total", ["Volume (m³)", "kg CO₂e/m³"]].tolist() == pytest.approx(
        [1, mixes["carbon"][0]], abs=1e-3
    )
    page = Path("a/report.html").read_text("utf-8")
    assert (page.count("trial batches"), "40 + 2 × 4 = 48.00" in page) == (1, True)
    front = pd.read_csv("a/pareto_front.csv")
    np.testing.assert_allclose(front["corrected"], front["predicted"] - front["allowance"])
    assert front["corrected"].is_monotonic_increasing
    assert (front[["carbon", "cost"]].diff()[1:] > 0).any(axis=1).all()
    is_as_strong = front["corrected"] >= mixes["predicted"][0] - mixes["allowance"][0] - 1e-9
    assert front["cost"][is_as_strong].min() <= mixes["cost"][0] + 1e-9
    savings = pd.read_csv("a/tables/savings.csv")
    original_yield = yeh.iloc[0, :7] @ (1 / YEH_GRAVITIES) / 1000 / 0.98
    assert f"yields {1.03 * original_yield:.3f} m³" in page
    assert savings["reference"][0] == pytest.approx(
        yeh.iloc[0, :7] @ [0.12, 0.3, 0.04, 0, 2, 0.02, 0.015] / original_yield
    )
    with pytest.raises(InputError, match=r"already (holds|contains)"):
        run("design", *SHORT_BUDGET_OVERRIDES, *arguments)
    with pytest.raises(InputError, match="contains a training run"):
        run(
            "design",
            *SHORT_BUDGET_OVERRIDES,
            *arguments,
            f"out={model_file.parent}",
            "overwrite=true",
        )


def test_air_reduces_strength_and_every_output_has_the_calculation(fitted, run, model_file, capsys):
    run("design", *SHORT_BUDGET_OVERRIDES, f"run={model_file}", "strength=30", "air=6%", "out=a")
    mixes = pd.read_csv("a/mixes.csv")
    np.testing.assert_allclose(
        mixes[["predicted", "lower", "upper"]].T,
        0.8 * np.array([fitted.predict(mixes), *fitted.predict_interval(mixes)]),
    )
    assert (mixes["predicted"].min() >= 38.3, mixes["lower"].min() >= 30) == (True, True)
    sheet = pd.read_excel("a/batch_sheet.xlsx", engine="calamine").to_csv()
    for text in (capsys.readouterr().out, Path("a/report.html").read_text("utf-8"), sheet):
        assert "1 − 5 × 0.04 = 0.8" in text
    assert build_problem(fitted.model_, 40, air="1%").space.air.strength_factor == 1


@pytest.mark.parametrize("max_reference_rows", [5000, 20])
def test_training_row_is_loaded_only_if_the_table_is_unchanged(run, max_reference_rows):
    table = SMALL_TABLE[:40]
    table.to_csv("lab.csv", index=False)
    run("train", "data.path=lab.csv", *TRAIN_OVERRIDES, "out=run")
    if max_reference_rows < len(table):
        # The model of a large table stores only a sample of its rows.
        dataset, row_limits = (
            load_dataset("lab.csv"),
            RowLimits(max_reference_rows=max_reference_rows),
        )
        model = fit_model(
            dataset.inputs, dataset.strength, schema=dataset.schema, row_limits=row_limits
        )
        model.save("run/model.safetensors")
    trained = load("run")
    for unchanged in (table, SMALL_TABLE[:50]):
        unchanged.to_csv("lab.csv", index=False)
        row = load_trained_row("run", "9", trained)
        assert row[INGREDIENTS].tolist() == table.loc[7, INGREDIENTS].tolist()
    for text in (
        table[::-1].to_csv(index=False),
        table[2:].to_csv(index=False),
        table.assign(Cement=table["Cement"] + 5 * (table.index // 2 == 3)).to_csv(index=False),
        "Our tests\n" + table.to_csv(index=False),
    ):
        Path("lab.csv").write_text(text)
        with pytest.raises(InputError, match=r"has changed since training.*today\.file=TABLE"):
            run("design", *SHORT_BUDGET_OVERRIDES, "run=run", "strength=30", "today=9")
    Path("lab.csv").unlink()
    with pytest.raises(InputError, match="today=9 needs the training table"):
        run("design", *SHORT_BUDGET_OVERRIDES, "run=run", "strength=30", "today=9")


def test_training_row_is_loaded_from_a_format_1_run(tmp_path):
    fixtures = FIXTURES / "format1_runs"
    run_directory = shutil.copytree(fixtures / "networks", tmp_path / "run")
    table_path = (fixtures / "mixes.csv").as_posix()
    (run_directory / ".hydra/config.yaml").write_text(f"data:\n  path: {table_path}\n")
    row = load_trained_row(str(run_directory), "30", load(run_directory))
    assert row.tolist() == pd.read_csv(table_path).loc[28, row.index].tolist()


def test_three_steps_increase_the_saving_over_the_current_mix(design_directory):
    mixes = pd.read_csv(design_directory / "a/mixes.csv")
    steps = mixes.set_index("step").loc[["cautious", "middle", "optimum"]]
    today = PLANT_TABLE.loc[PLANT_TABLE["Cement"].idxmax(), INGREDIENTS]
    today *= 980 / (today @ (1 / LAB_GRAVITIES))
    carbon, cost = (
        today @ [0.77, 0.033, 0, 3.2, 0.005, 0.005],
        today @ [0.12, 0.04, 0, 2, 0.02, 0.015],
    )
    np.testing.assert_allclose(mixes["carbon"] + mixes["carbon_saving"], carbon)
    np.testing.assert_allclose(mixes["cost"] + mixes["cost_saving"], cost)
    assert (steps["carbon_saving"].diff()[1:] > 0).all()
    assert steps["carbon_saving"].iloc[0] >= steps["carbon_saving"].iloc[2] / 3 > 0
    assert (today["Cement"] - steps["Cement"]).is_monotonic_increasing
    assert (mixes["predicted"] - mixes["allowance"] >= 38 - 1e-9).all()


def test_output_files_are_valid_sources_of_the_current_mix(design_directory):
    plant = get_plant_model()
    problem = build_problem(plant, 30)
    second = pd.read_csv(design_directory / "a/mixes.csv").loc[1, INGREDIENTS].to_numpy(float)
    for source in (
        {"file": design_directory / "a/mixes.csv", "row": 3},
        {"file": design_directory / "a/batch_sheet.xlsx", "sheet": "Mix 2"},
    ):
        np.testing.assert_allclose(load_current_mix(problem, source).mix[0, :6], second, rtol=1e-3)


def test_report_lists_exposure_rules_and_unchecked_requirements(design_directory):
    mixes, table = (
        pd.read_csv(design_directory / "a" / name) for name in ("mixes.csv", "tables/exposure.csv")
    )
    counted = mixes["Cement"] + 0.4 * np.minimum(mixes["Fly ash"], 0.33 * mixes["Cement"])
    assert table["limit"].tolist() == ["at most 0.55", "at least 300", "at least 30"]
    water = mixes["Water"] + 0.7 * mixes["SP"] * (mixes["SP"] > 3.3)
    np.testing.assert_allclose(table["Mix 1"], [water[0] / counted[0], counted[0], 30], 3e-3)
    assert table["source"].str.contains("EN 206").all()
    page = (design_directory / "a/report.html").read_text("utf-8")
    assert page.count("freeze-thaw resisting aggregate") == 1
    assert 0 < mixes["beyond_practice"].max() <= 0.2
    assert "% out)" in page


def test_us_units_apply_to_every_output(design_directory, run, capsys):
    settings = "strength=28 exposure=[XC3,XF1] specimen=cylinder limits.slump.min=140 widen=20%"
    files = {"run": "run", "properties": "slump.safetensors", "materials": "prices.csv"}
    arguments = [f"{name}={design_directory / path}" for name, path in files.items()]
    arguments += [f"today={PLANT_TABLE['Cement'].idxmax() + 2}", "units=us", "out=us"]
    run("design", *SHORT_BUDGET_OVERRIDES, *settings.split(), *arguments)
    factors = {
        "Cement (lb/yd³)": 1.685555,
        "slump (in)": 1 / 25.4,
        "predicted (psi)": 145.0377,
        "carbon (lb CO₂e/yd³)": 1.685555,
        "cost (per yd³)": 0.764555,
    }
    for name in ("mixes.csv", "pareto_front.csv"):
        si, us = pd.read_csv(design_directory / "a" / name), pd.read_csv(Path("us", name))
        for header, factor in factors.items():
            np.testing.assert_allclose(us[header], factor * si[header.split()[0]], rtol=1e-5)

    texts = [path.read_text("utf-8") for path in Path("us/tables").glob("*.csv")]
    texts += [
        capsys.readouterr().out,
        re.sub(r"base64,[^\"]*", "", Path("us/report.html").read_text("utf-8")),
    ]
    # EN's own rules are quoted in their units.
    quotations = r"38\.00 MPa, or|above 3 l/m³|\"?EN 206.*"
    assert not re.findall(
        r".{0,30}(?:MPa|\bkg\b|m³|\bmm\b)", re.sub(quotations, "", "\n".join(texts))
    )
    sheet = pd.read_excel("us/batch_sheet.xlsx", header=4, index_col=0, engine="calamine")
    assert sheet.loc["Total", "Volume (ft³)"] == pytest.approx(27, abs=0.02)
    assert sheet.loc["Cement", "Batch (lb)"] == pytest.approx(
        sheet.loc["Cement", "lb/yd³"] * 2 / 27
    )

    book = load_workbook("us/batch_sheet.xlsx")
    book["Results"][5][-1].value = 5000
    book.save("trials.xlsx")
    data = load_dataset([design_directory / "lab.csv", "trials.xlsx"])
    first_mix = pd.read_csv(design_directory / "a/mixes.csv")[INGREDIENTS].iloc[0]
    np.testing.assert_allclose(data.inputs[INGREDIENTS].iloc[-1], first_mix)
    assert data.strength[-1] == pytest.approx(34.474, abs=1e-3)


def test_completed_batch_sheet_joins_the_training_table(design_directory, tmp_path):
    mixes, trials = (
        pd.read_csv(design_directory / "a/mixes.csv")[INGREDIENTS][:3],
        fill_in_batch_sheet(design_directory, tmp_path),
    )
    data = load_dataset([design_directory / "lab.csv", trials])
    np.testing.assert_allclose(data.inputs[INGREDIENTS][-6::2], mixes)
    assert data.strength[len(PLANT_TABLE) :].tolist() == [30.5, 43] * 3
    assert data.inputs["Age"][-6:].tolist() == [7, 28] * 3
    PLANT_COMPOSITIONS.assign(slump=compute_true_slump(PLANT_COMPOSITIONS)).to_csv(
        tmp_path / "slump.csv", index=False
    )
    data = load_dataset([tmp_path / "slump.csv", trials], ReadOptions(target="slump"))
    assert data.strength[len(PLANT_COMPOSITIONS) :].tolist() == [155] * 3
    with pytest.raises(InputError, match="Fill the results in first"):
        load_dataset([design_directory / "lab.csv", design_directory / "a/batch_sheet.xlsx"])


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_the_batch_sheet_corrects_for_moisture(design_directory, tmp_path):
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    convert = [
        "--headless",
        "--convert-to",
        "csv",
        "--outdir",
        tmp_path,
        fill_in_batch_sheet(design_directory, tmp_path),
    ]
    subprocess.run(["soffice", profile, *convert], check=True, capture_output=True)
    sheet = pd.read_csv(Path(tmp_path / "trials.csv"), header=4, index_col=0, encoding="latin-1")
    mix = 0.05 * pd.read_csv(design_directory / "a/mixes.csv").loc[0, INGREDIENTS].astype(float)
    sand, gravel = mix["Sand"] / 1.01, mix["Coarse aggregate"] / 1.015
    expected = [1.05 * sand, 1.005 * gravel, mix["Water"] - 0.04 * sand + 0.01 * gravel, mix.sum()]
    weights = sheet.loc[["Sand", "Coarse aggregate", "Water", "Total"], "Batch (kg)"]
    np.testing.assert_allclose(weights.astype(float), expected, atol=1e-3)
