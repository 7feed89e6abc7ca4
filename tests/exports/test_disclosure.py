"""No export contains a training composition, even one that makes up most of the table."""

import re

import labs
import numpy as np
import openpyxl
from export_helpers import export_model, fit_model

from concrete_torch.reporting.formula import write_formula


def test_exports_and_formula_omit_the_dominant_composition(tmp_path):
    compositions = labs.make_compositions(20)
    compositions.loc[0] = dominant = [337.17, 81.23, 176.31, 2.737, 1033.43, 739.59]
    table = labs.add_test_results(compositions.loc[[*range(20), *[0] * 23]])
    model = fit_model(table, search="formula", iterations=10)
    assert model.encoder.fill_values[0] == dominant[0]
    export_model(model, tmp_path)
    write_formula(tmp_path, model.formula, model)
    file_names = ["export.py", "export.html", "formula.txt", "formula.tex"]
    texts = [(tmp_path / file_name).read_text("utf-8") for file_name in file_names]
    workbook = openpyxl.load_workbook(tmp_path / "export.xlsx")
    texts.append(str([list(sheet.values) for sheet in workbook]))
    # A workbook's formulas have 17 digits, so 337.17 may appear as 337.16999999999996.
    literals = [literal for value in dominant for literal in (str(value), f"{value:.17G}")]
    assert [literal for literal in literals for text in texts if literal in text] == []


def test_page_omits_every_composition_of_a_small_table(tmp_path):
    compositions = labs.make_compositions(5) + np.random.default_rng(0).random((5, 6)).round(4)
    table = labs.add_test_results(compositions.loc[[0, 1, 2, 3, 4] + [2] * 10])
    export_model(fit_model(table, model="networks", members=3, detail=False), tmp_path, ["html"])
    page_text = (tmp_path / "export.html").read_text("utf-8")
    # The page displays each input's minimum and maximum, so only interior values can be absent.
    is_interior = (compositions > compositions.min()) & (compositions < compositions.max())
    interior_values = compositions.where(is_interior).stack().dropna()
    assert len(interior_values) == 18
    page_values = np.array(re.findall(r"\d+\.\d+", page_text), float)
    assert [v for v in interior_values if np.isclose(page_values, v, 0, 1e-10).any()] == []
