"""`design products=FILE` and its workbook."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design_helpers import (
    LAB_CARBON,
    LAB_GRAVITIES,
    PLANT_TABLE,
    SHORT_BUDGET_OVERRIDES,
    get_plant_model,
    propose_with_short_budget,
)
from labs import INGREDIENTS
from openpyxl import load_workbook

from concrete_torch.design import COMMAND
from concrete_torch.errors import InputError

RICH_MIX = [440, 0, 172, 3, 1050, 720]
PRODUCTS = pd.DataFrame(
    [
        ["=Wall", 25, "XC1", 1000, *RICH_MIX],
        ["Slab", 25, None, 9000, 400, 60, 172, 3, 1030, 700],
        ["Kerb", 25, "XD1", 3000, *RICH_MIX],
        ["Tower", 120, None, 500, *RICH_MIX],
        ["Typo", 30, "XQ9", 500, *RICH_MIX],
        ["New", 30, None, 700, *[None] * 6],
    ],
    columns=["Product", "Specified strength (MPa)", "Class", "Yearly volume (m3)", *INGREDIENTS],
)
YEARLY_SAVING = "Yearly carbon saving (t CO₂e)"


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("products")
    PLANT_TABLE.to_csv(root / "lab.csv", index=False)
    (root / "run/.hydra").mkdir(parents=True)
    (root / "run/.hydra/config.yaml").write_text(f"data:\n  path: {root / 'lab.csv'}\n")
    get_plant_model().save(root / "run/model.safetensors")
    return root / "run"


@pytest.fixture(scope="module")
def workbook_path(run_directory):
    root = run_directory.parent
    PRODUCTS.to_csv(root / "range.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        settings = "run=run products=range.csv specimen=cylinder out=range"
        COMMAND.run([*SHORT_BUDGET_OVERRIDES, *settings.split()])
    return root / "range/products.xlsx"


def read_sheet(path, name):
    input_names = {column.label: column.name for column in get_plant_model().schema.inputs}
    return pd.read_excel(path, name, engine="calamine").rename(columns=input_names)


def test_products_are_ranked_by_yearly_saving(workbook_path):
    ranking = read_sheet(workbook_path, "Savings").set_index("Product")
    mixes = read_sheet(workbook_path, "Mixes").set_index(["Product", "Step"])
    assert list(ranking.index) == ["Slab", "Kerb", "=Wall", "New", "Tower", "Typo", "Total"]
    for name, _, _, volume, *contents in PRODUCTS[:3].itertuples(index=False):
        today = np.array(contents) * 980 / (contents @ (1 / LAB_GRAVITIES))
        saving = (today - mixes.loc[(name, "optimum"), INGREDIENTS]) @ LAB_CARBON
        assert ranking.loc[name, YEARLY_SAVING] == pytest.approx(volume * saving / 1000)
    assert ranking.loc["Total", YEARLY_SAVING] == pytest.approx(ranking[YEARLY_SAVING][:3].sum())
    assert load_workbook(workbook_path)["Savings"]["B4"].data_type == "s"


def test_failed_products_are_reported(workbook_path):
    ranking = read_sheet(workbook_path, "Savings").set_index("Product")
    assert ranking.loc[["Tower", "Typo"], "Status"].tolist() == ["not designed"] * 2
    assert "highest attainable specified strength" in ranking.loc["Tower", "Notes"]
    assert "Row 6: exposure: there is no class 'XQ9'" in ranking.loc["Typo", "Notes"]
    assert ranking.loc["New", "Status"] == "no mix to compare with"


def test_each_mix_meets_its_own_specification(workbook_path):
    mixes = read_sheet(workbook_path, "Mixes").query("Step != 'today'").set_index("Product")
    strength = get_plant_model().predict_values(mixes[[*INGREDIENTS, "Age"]].to_numpy(float))
    required = mixes.index.map({"=Wall": 33, "Slab": 33.3, "Kerb": 38, "New": 38.3})
    assert (strength - mixes["allowance (MPa)"] >= required - 1e-9).all()
    np.testing.assert_allclose(mixes[INGREDIENTS] @ (1 / LAB_GRAVITIES), 980, atol=0.5)
    kerb = mixes.loc[["Kerb"]]
    assert (kerb["Cement"] + 0.4 * np.minimum(kerb["Fly ash"], 0.33 * kerb["Cement"]) >= 300).all()
    alone = propose_with_short_budget(get_plant_model(), 30, proposals=1)["carbon"][0]
    assert mixes.loc["New", "carbon (kg CO₂e/m³)"] == pytest.approx(alone, rel=0.04)


def test_cautious_step_adds_no_new_material(workbook_path):
    mixes = read_sheet(workbook_path, "Mixes").set_index(["Product", "Step"])
    assert mixes.loc[("=Wall", "optimum"), "Fly ash"] > 0
    assert mixes.loc[("=Wall", "cautious"), "Fly ash"] == 0
    assert mixes.loc[("=Wall", "cautious"), "carbon_saving (kg CO₂e/m³)"] > 0
    ranking = read_sheet(workbook_path, "Savings").set_index("Product")
    assert ranking.loc["=Wall", "New materials in the optimum"] == "Fly ash"


def test_training_rows_added_air_and_us_units(run, run_directory):
    row = PLANT_TABLE["Cement"].idxmax() + 2
    rows = f"A,3000,,1000,{row}\nB,3000,AIR,1000,{row}\nC,3000,,1000,9999\n"
    Path("range.csv").write_text(f"name,strength,class,volume,today\n{rows}")
    Path("rules.csv").write_text("class,least_air,least_cylinder\nAIR,2.5%,3500 psi\n")
    settings = [
        "products=range.csv",
        "units=us",
        "exposure_rules=rules.csv",
        "specimen=cylinder",
        "out=a",
    ]
    run("design", *SHORT_BUDGET_OVERRIDES, f"run={run_directory}", *settings)
    ranking = read_sheet("a/products.xlsx", "Savings").set_index("Product")
    assert ranking.loc[["A", "B"], "Specified strength (psi)"].tolist() == pytest.approx(
        [3000, 3500]
    )
    assert ranking.loc["A", "Yearly carbon saving (short tons CO₂e)"] == pytest.approx(
        1000 * ranking.loc["A", "Carbon saving (lb CO₂e/yd³)"] / 2000
    )
    assert "no tested mix in row 9999" in ranking.loc["C", "Notes"]
    optima = read_sheet("a/products.xlsx", "Mixes").query("Step == 'optimum'").set_index("Product")
    inputs = optima[[f"{name} (lb/yd³)" for name in INGREDIENTS]].to_numpy() * 0.5932764
    psi = get_plant_model().predict_values(np.column_stack((inputs, [28, 28]))) / 0.006894757
    np.testing.assert_allclose(psi * (1 - 5 * (optima["air"] - 0.02)), optima["predicted (psi)"])
    margins = optima["predicted (psi)"] - optima["allowance (psi)"] - optima["required (psi)"]
    assert (optima.loc["B", "air"], margins.min() >= 0) == (0.025, True)


def test_nothing_is_written_if_no_product_can_be_designed(run, run_directory):
    Path("range.csv").write_text("name,strength,volume\nA,C30/37,100\nB,C30/37,200\n")
    with pytest.raises(InputError, match=r"No product could be designed\.\n'A', 'B': .*specimen="):
        run("design", f"run={run_directory}", "products=range.csv", "out=a")
    with pytest.raises(InputError, match="design needs strength=, or products="):
        run("design", f"run={run_directory}", "out=a")
    assert not list(Path("a").glob("*"))
