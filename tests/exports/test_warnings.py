"""An export warns wherever `predict` does, and is never more optimistic than its model."""

import labs
import numpy as np
import openpyxl
import pandas as pd
import pytest
from browser import open_page
from export_helpers import (
    COMPOSITION,
    SMALL_NETWORKS,
    export_model,
    fit_model,
    load_exported_module,
    recalculate_workbooks,
)

MIX = COMPOSITION | {"Age": 28}


def evaluate_workbook(directory, mixes, specified):
    """Enter each of `mixes` in `export.xlsx`, and return its sheet `Calculator` as text."""
    workbook = openpyxl.load_workbook(directory / "export.xlsx")
    sheet = workbook["Calculator"]
    sheet["E3"] = specified
    paths = [directory / f"mix{index}.xlsx" for index in range(len(mixes))]
    for mix, path in zip(mixes, paths, strict=True):
        for name_cell, entry_cell in sheet.iter_rows(min_row=8, max_col=2):
            if name_cell.value in mix:
                entry_cell.value = mix[name_cell.value]
        workbook.save(path)
    return recalculate_workbooks(paths)


@pytest.fixture(scope="module")
def two_clusters(tmp_path_factory):
    """A blend fitted to two clusters of mixes, whose mean lies in the gap between them."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("clusters")
    centres = np.repeat([[260, 45, 187, 1.2, 1010, 835], [440, 60, 158, 6, 1040, 710]], 30, 0)
    # Each cluster is a series in which cement replaces sand.
    compositions = (centres + rng.uniform(-1, 1, (60, 1)) * [25, 0, 0, 0, 0, -21]).round(1)
    model = fit_model(labs.add_test_results(pd.DataFrame(compositions, columns=labs.INGREDIENTS)))
    starts, ends = (compositions[rng.integers(60, size=300)] for _ in range(2))
    interpolated = starts + rng.random((300, 1)) * (ends - starts)
    mixes = pd.DataFrame(interpolated * rng.normal(1, 0.001, (300, 6)), columns=labs.INGREDIENTS)
    mixes[:150] *= rng.normal(1, 0.06, (150, 6))
    # Clipped to the training ranges, so that only the distilled distance can cause a warning.
    mixes = mixes.clip(compositions.min(0), compositions.max(0), axis=1)
    export_model(model, directory)
    return model, load_exported_module(directory), mixes.assign(Age=28), directory


def test_export_warns_where_predict_does(two_clusters):
    model, exported, mixes, _ = two_clusters
    is_outside = model.outside_data(mixes)
    is_warned = np.array([bool(exported["cautions"](mix)) for mix in mixes.to_dict("records")])
    assert min(is_outside.sum(), (~is_outside).sum()) > 50
    assert is_warned[is_outside].mean() >= 0.9
    assert is_warned[~is_outside].mean() <= 0.15


def test_pass_at_the_threshold_has_low_risk_in_predict(two_clusters):
    model, exported, mixes, _ = two_clusters
    records = [mix for mix in mixes.to_dict("records") if not exported["cautions"](mix)]
    lower_bounds = [exported["predict_interval"](mix)[0] for mix in records]
    risks = model.forecast(pd.DataFrame(records), specified=lower_bounds)["chance_below"]
    assert (risks > 0.075).mean() <= 0.03
    assert 0.02 < risks.median() <= 0.055


def test_every_format_warns_of_an_out_of_domain_combination(two_clusters):
    model, exported, _, directory = two_clusters
    # Each value is in range, but neither cluster has both so little water and so little admixture.
    outside = dict(zip(MIX, [300, 50, 160, 1.5, 1030, 830, 28], strict=True))
    inside = dict(zip(MIX, [262, 45, 187, 1.2, 1010, 833, 28], strict=True))
    assert model.outside_data(outside)[0]
    assert "unlike the tested mixes" in exported["cautions"](outside)[0]
    assert exported["cautions"](inside) == []
    with open_page(directory / "export.html") as page:
        page.fill("#specified", "10")
        for mix, verdict in ((inside, "Pass"), (outside, "Pass, but a guess")):
            for index, name in enumerate(COMPOSITION):
                page.fill(f"#input-{index}-A", str(mix[name]))
            assert page.text_content("#result-A .verdict b") == verdict
    inside_sheet, outside_sheet = evaluate_workbook(directory, [inside, outside], 10)
    assert [inside_sheet[4, 4], outside_sheet[4, 4]] == ["Pass", "Pass, but a guess"]
    assert "unlike the tested mixes" in outside_sheet[5, 0]


def compute_derived_inputs(mix):
    binder = mix["Cement"] + mix["Fly ash"]
    return {"Total binder": binder, "w/b": mix["Water"] / binder}


@pytest.fixture(scope="module")
def with_derived_inputs(tmp_path_factory):
    table, directory = labs.make_lab_table(60), tmp_path_factory.mktemp("derived")
    model = fit_model(table.assign(**compute_derived_inputs(table)).round(3), **SMALL_NETWORKS)
    export_model(model, directory)
    return model, load_exported_module(directory), directory


def test_python_export_computes_derived_inputs_and_checks_supplied_ones(with_derived_inputs):
    model, exported, _ = with_derived_inputs
    mix = MIX | {"Cement": 310, "Sand": 775}
    consistent, inconsistent = compute_derived_inputs(mix), compute_derived_inputs(MIX)
    expected = model.predict(mix | consistent)[0]
    for supplied in ({}, consistent, inconsistent):
        assert exported["predict"](mix | supplied) == pytest.approx(expected, rel=1e-9)
    assert exported["cautions"](mix) == exported["cautions"](mix, **{"w/b": 0.47}) == []
    assert exported["cautions"](mix | inconsistent) == [
        "'Total binder' is 390, but the materials give 370, which is used.",
        f"'w/b' is {175 / 390}, but the materials give 0.473, which is used.",
    ]


def test_workbook_and_python_export_warn_of_missing_value_and_wrong_yield(with_derived_inputs):
    model, exported, directory = with_derived_inputs
    valid = MIX | {"Cement": 310, "Sand": 775}
    missing_fly_ash = MIX | {"Fly ash": None, "Sand": 827}
    excess_volume = MIX | {"Coarse aggregate": 1095, "Sand": 850, "Water": 195}
    sheets = evaluate_workbook(directory, [valid, missing_fly_ash, excess_volume], 15)
    expected = model.predict(valid | compute_derived_inputs(valid))[0]
    assert float(sheets[0][2, 1]) == pytest.approx(expected, abs=0.051)
    assert [sheet[4, 4] for sheet in sheets] == ["Pass", *["Pass, but a guess"] * 2]
    assert sheets[1][8, 5] == "blank: taken as none"
    assert exported["cautions"](missing_fly_ash) == ["'Fly ash' is blank, and taken as none."]
    assert "make 1.08 times the volume" in sheets[2][5, 0]
    assert "make 1.08 times the volume" in exported["cautions"](excess_volume)[-1]
