"""The exported page, driven in a desktop browser."""

import re

import labs
import numpy as np
import pandas as pd
import pytest
from browser import open_page
from export_helpers import COMPOSITION, export_model, fit_model

from concrete_torch.models.forecasting.forecaster import Forecaster, ForecastStep
from concrete_torch.models.uncertainty.distribution import LEVELS

INJECTION = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"
KG_M3_PER_LB_YD3 = 0.5932764
MPA_PER_PSI = 0.006894757


@pytest.fixture(scope="module")
def model():
    """A model with a derived input (index 7) and a category with markup in it (index 8)."""
    table = labs.make_lab_table(60)
    table.insert(7, "W/C", (table["Water"] / table["Cement"]).round(3))
    table.insert(8, "<script>", np.repeat([INJECTION, "plain"] * 30, 3))
    return fit_model(table, model="networks", members=3, detail=False)


@pytest.fixture(scope="module")
def shared_page(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plant")
    export_model(model, directory, ["html"])
    with open_page(directory / "export.html") as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.set_viewport_size({"width": 1200, "height": 800})
    shared_page.click("#reset")
    fill_composition(shared_page, COMPOSITION.values())
    return shared_page


def fill_composition(page, values):
    for index, value in enumerate(values):
        page.fill(f"#input-{index}-A", f"{value:.10g}")


def read_number(page, selector=".predicted", mix_name="A"):
    text = page.text_content(f"#result-{mix_name} {selector}")
    return float(re.search(r"[\d.]+", text)[0])


def build_inputs(page, **overrides):
    """Return the model's inputs for `COMPOSITION` with `overrides`, and the page's category."""
    mix = COMPOSITION | {"Age": 28} | overrides
    return {**mix, "W/C": mix["Water"] / mix["Cement"], "<script>": page.input_value("#input-8-A")}


def test_entered_mix_gives_strength_ratio_yield_and_carbon(page, model):
    assert read_number(page) == pytest.approx(model.predict(build_inputs(page))[0], abs=0.051)
    masses = np.array(list(COMPOSITION.values()))
    assert read_number(page, ".ratio") == round(175 / 390, 2)
    volume = masses @ (1 / np.array([3.15, 2.3, 1, 1.1, 2.68, 2.64])) / 1000 + 0.02
    assert read_number(page, ".yield") == round(volume, 3)
    assert read_number(page, ".carbon") == round(masses @ [0.77, 0.033, 0, 3.2, 0.005, 0.005])
    assert page.locator("#chart .band").count() == 1


def test_slider_updates_its_input_and_the_derived_inputs(page, model):
    page.fill("#input-0-A-slider", "400")
    assert page.input_value("#input-0-A") == "400"
    assert float(page.input_value("#input-7-A")) == 175 / 400
    expected = model.predict(build_inputs(page, Cement=400))[0]
    assert read_number(page) == pytest.approx(expected, abs=0.051)


def test_prediction_is_the_same_in_both_unit_systems(page):
    unrounded_prediction = "evaluateMix(mixes[0]).prediction.predicted"
    strength = page.evaluate(unrounded_prediction)
    page.click("#US")
    assert page.evaluate(unrounded_prediction) == strength
    assert float(page.input_value("#input-0-A")) == round(330 / KG_M3_PER_LB_YD3, 1)
    fill_composition(page, [amount / KG_M3_PER_LB_YD3 for amount in COMPOSITION.values()])
    assert page.evaluate(unrounded_prediction) == pytest.approx(strength, rel=1e-7)
    assert read_number(page) == pytest.approx(strength / MPA_PER_PSI, abs=0.51)
    assert read_number(page, ".yield") == pytest.approx(27, rel=0.03)
    page.fill("#specified", "35")
    assert "too low to be in psi" in page.text_content("#specified-message")


def test_verdict_follows_the_risk_and_is_qualified_out_of_range(page):
    strength = read_number(page)
    for specified, verdict in ((strength + 1, "Fail"), (strength - 1, "At risk"), (15, "Pass")):
        page.fill("#specified", f"{specified:g}")
        assert page.text_content("#result-A .verdict b") == verdict
    page.fill("#input-0-A", "480")
    assert page.text_content("#result-A .verdict b") == "Pass, but a guess"
    assert "Outside the tested range: Cement" in page.text_content("#result-A")


def test_invalid_entry_gives_a_message_and_no_result(page):
    strength = read_number(page)
    for text in ["abc", "", "-5", "1e3", "99999", "3.3.0", "1,050", "0x10", "Infinity", "<b>"]:
        page.fill("#input-0-A", text)
        assert page.text_content("#input-0-A-message"), text
        assert page.locator(".predicted, #figure:visible").count() == 0, text
    page.fill("#input-0-A", " 330,0 ")
    assert read_number(page) == strength
    page.fill("#early-result-A", "25")
    for age in ["", "1", "28"]:
        page.fill("#early-age-A", age)
        assert page.text_content("#early-age-A-message"), age
        assert page.locator(".predicted").count() == 0, age


@pytest.mark.parametrize(("early_age", "age"), [(7, 28), (7, 90), (6, 14), (20, 56), (28, 90)])
def test_early_result_updates_the_forecast(page, model, early_age, age):
    for field_id, value in (("input-6", age), ("early-age-A", early_age), ("early-result-A", 27)):
        page.fill(f"#{field_id}", str(value))
    inputs = build_inputs(page, Age=age)
    values = model.schema.to_values(pd.DataFrame([inputs]))
    exported_steps = page.evaluate("MODEL.forecast.steps")
    distance = page.evaluate("estimateDomainDistance(evaluateMix(mixes[0]).row)")
    forecaster = Forecaster.from_model(model)

    def get_exported_step(early_index, later_index):
        step = exported_steps[later_index][early_index]
        weights = np.array(step["weights"])[np.r_[[True] * 4, forecaster.feature_mask]]
        width = step["widths"][LEVELS.index(0.9)] * (1 + step["growth"] * distance)
        return ForecastStep(lambda terms: terms @ weights, np.array([[width]]))

    # The reference is the forecaster's interpolation, applied to the page's linear steps.
    vars(forecaster)["get_step"] = get_exported_step
    predicted, widths, _ = forecaster.forecast_along_curve(
        values, early_age, np.array([27.0]), np.asarray
    )
    expected = model.forecast(inputs, early_age, 27).iloc[0]
    assert predicted[0] == pytest.approx(expected["predicted"], abs=1.5)
    upper = model.target_scale.inverse_transform(model.target_scale(predicted) + widths[0])
    on_page = page.evaluate("((p) => [p.predicted, p.upper])(evaluateMix(mixes[0]).prediction)")
    np.testing.assert_allclose(on_page, [predicted[0], upper[0]], rtol=1e-9)
    assert read_number(page) == round(predicted[0], 1)


def test_comparison_fits_a_narrow_screen_and_one_printed_page(page, model):
    page.set_viewport_size({"width": 340, "height": 700})
    page.click("#compare")
    assert read_number(page, mix_name="B") == read_number(page)
    page.fill("#input-0-B", "400")
    expected = [model.predict(build_inputs(page, Cement=cement))[0] for cement in (330, 400)]
    displayed = [read_number(page), read_number(page, mix_name="B")]
    assert displayed == pytest.approx(expected, abs=0.051)
    assert page.is_visible("#summary-bar")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


@pytest.mark.parametrize(
    ("system", "field_id", "text", "expected"),
    [
        ("US", "specified", "5,000", 5000 * MPA_PER_PSI),
        ("US", "specified", "5,000 psi", 5000 * MPA_PER_PSI),
        ("US", "input-4-A", "1,780.5", 1780.5 * KG_M3_PER_LB_YD3),
        ("US", "input-3-A", "5.125", 5.125 * KG_M3_PER_LB_YD3),
        ("SI", "input-4-A", "1,050", 1050),
        ("SI", "input-4-A", "1.050", 1050),
        ("SI", "input-4-A", "1.050,5", 1050.5),
        ("SI", "input-4-A", "1 050,5", 1050.5),
        ("SI", "input-4-A", "1'050.5", 1050.5),
        ("SI", "input-3-A", "3,125", 3.125),
        ("SI", "input-3-A", "3.125", 3.125),
    ],
)
def test_numbers_are_parsed_by_the_unit_system(page, system, field_id, text, expected):
    page.click(f"#{system}")
    page.fill(f"#{field_id}", text)
    value = page.evaluate("(id) => ALL_FIELDS.find(({ input }) => input.id === id).value", field_id)
    assert value == pytest.approx(expected, rel=1e-6)
    assert page.text_content(f"#{field_id}-message") == ""


def test_comparison_uses_a_single_early_result_only_for_its_verdict(page, model):
    page.click("#compare")
    page.fill("#input-0-B", "345")
    without_early_result = [read_number(page), read_number(page, mix_name="B")]
    page.fill("#early-result-A", "38")
    assert [read_number(page), read_number(page, mix_name="B")] == without_early_result
    strengths = [model.predict(build_inputs(page, Cement=cement))[0] for cement in (330, 345)]
    assert page.inner_text("#difference").replace("\xa0", " ") == (
        "Composition B against composition A: "
        f"compressive strength +{strengths[1] - strengths[0]:.1f} MPa, carbon +12 kg/m³."
    )
    page.fill("#specified", "30")
    page.fill("#early-result-A", "17")
    assert page.locator(".verdict b").all_text_contents() == ["Fail", "Pass"]


def test_markup_in_names_and_categories_is_displayed_as_text(page):
    assert page.title() == "Compressive strength calculator"
    assert page.locator("script").count() == 2
    assert page.locator("img").count() == 0
    assert "<script>" in page.locator(".name span").all_text_contents()
    assert INJECTION.lower() in page.locator("option").all_text_contents()


def test_stored_state_keeps_its_format(page):
    page.fill("#specified", "x")
    state = page.evaluate("JSON.parse(localStorage[`concrete-calculator-${MODEL.origin.hash}`])")
    assert list(state) == ["view", "fields", "batch", "savedAt"]
    assert state["view"] == {
        "system": "SI",
        "mixes": 1,
        "hasCompared": False,
        "isExample": [False, True],
    }
    assert state["fields"][:2] == [
        {"value": None, "text": "x", "fault": "This is not a number."},
        {"value": 330, "text": "330", "fault": ""},
    ]
