"""The exported page on a phone, with emulated touch events: scrolling, reloading and printing."""

import re
from datetime import date

import labs
import pytest
from browser import open_page
from export_helpers import COMPOSITION, export_model, fit_model

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
SLIDER = "#input-0-A-slider"


@pytest.fixture(scope="module")
def shared_page(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("runs") / "north<b>yard"
    export_model(fit_model(labs.make_lab_table(60)), run_directory, ["html"])
    with open_page(run_directory / "export.html", locale="en-US", **PHONE) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.emulate_media(media="screen")
    shared_page.tap("#reset")
    for index, value in enumerate(COMPOSITION.values()):
        shared_page.fill(f"#input-{index}-A", str(value))
    shared_page.fill("#specified", "25")
    assert get_verdict(shared_page) == "Pass"
    return shared_page


def get_verdict(page):
    return page.inner_text("#summary-bar .chip")


def swipe_slider(page, start_fraction, offsets):
    """Touch the cement slider at `start_fraction` of its track, and move through `offsets`.

    Returns the distance in pixels by which the page scrolled.
    """
    page.locator(SLIDER).evaluate("(slider) => slider.scrollIntoView({block: 'center'})")
    box, session = page.locator(SLIDER).bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + start_fraction * box["width"], box["y"] + box["height"] / 2
    scroll_before = page.evaluate("scrollY")
    for index, (dx, dy) in enumerate([(0, 0), *offsets]):
        event = {"type": "touchMove" if index else "touchStart"}
        session.send(
            "Input.dispatchTouchEvent", event | {"touchPoints": [{"x": x + dx, "y": y + dy}]}
        )
    # A pause before `touchEnd` prevents inertial scrolling, which would continue after the test.
    page.wait_for_timeout(150)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_timeout(100)
    return page.evaluate("scrollY") - scroll_before


@pytest.mark.parametrize("start_fraction", [0.42, 0.9], ids=["thumb", "track"])
@pytest.mark.parametrize("drift", [0, 0.6])
def test_scroll_that_starts_on_a_slider_changes_no_value(page, start_fraction, drift):
    initial_text = page.inner_text("#summary-bar")
    offsets = [(-drift * dy, -dy) for dy in range(5, 150, 10)]
    assert swipe_slider(page, start_fraction, offsets) > 50
    assert page.input_value("#input-0-A") == page.input_value(SLIDER) == "330"
    assert page.inner_text("#summary-bar") == initial_text


@pytest.mark.parametrize(
    "offsets", [[], [(20, 0), (30, -10), (35, -60), (40, -150)]], ids=["tap", "curved swipe"]
)
def test_tap_or_curved_swipe_changes_no_value(page, offsets):
    swipe_slider(page, 0.8, offsets)
    assert page.input_value("#input-0-A") == page.input_value(SLIDER) == "330"


def test_horizontal_drag_changes_the_value_by_the_distance_dragged(page):
    width = page.locator(SLIDER).bounding_box()["width"]
    span = page.locator(SLIDER).evaluate("(slider) => slider.max - slider.min")
    swipe_slider(page, 0.1, [(dx, 2) for dx in range(10, 101, 10)])
    assert float(page.input_value("#input-0-A")) == pytest.approx(330 + 100 / width * span, abs=1)
    assert page.input_value(SLIDER) == page.input_value("#input-0-A")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"input-4-A": "1095", "input-5-A": "850", "input-2-A": "195"},
            "do not make a cubic metre",
        ),
        ({"input-1-A": ""}, "Left blank, and counted as none: Fly ash"),
        ({"early-result-A": "73"}, "above any on record"),
    ],
)
def test_warning_is_visible_in_the_summary_bar_and_qualifies_a_pass(page, changes, message):
    page.fill("#specified", "15")
    for field_id, text in changes.items():
        page.fill(f"#{field_id}", text)
    assert get_verdict(page) == "Pass, but a guess"
    assert message in page.inner_text("#summary-bar .alert")
    box = page.locator("#summary-bar .alert").bounding_box()
    assert 0 < box["y"] < box["y"] + box["height"] <= PHONE["viewport"]["height"]


def test_summary_bar_names_an_invalid_field(page):
    page.fill("#specified", "5,0,0")
    assert "No verdict. Specified: This is not a number." in page.inner_text("#summary-bar")
    page.fill("#input-2-A", "")
    assert page.inner_text("#summary-bar") == "Water: Enter a number."


def test_all_entries_persist_across_a_reload(page):
    page.tap("#US")
    page.tap("#compare")
    entries = {"batch": "T-104", "input-0-B": "600", "input-1-B": "", "early-result-A": "4,000"}
    for field_id, text in entries.items():
        page.fill(f"#{field_id}", text)
    initial_text = page.inner_text("#results")
    page.reload()
    assert page.inner_text("#results") == initial_text
    assert page.input_value("#batch") == "T-104"
    assert "mix that you left" in page.inner_text("#restored")
    new_tab = page.context.new_page()
    new_tab.goto(page.url)
    assert new_tab.inner_text("#results") == initial_text
    new_tab.close()


def test_entries_persist_when_web_storage_is_denied(page):
    tab = page.context.new_page()
    tab.add_init_script(
        "for (const name of ['localStorage', 'sessionStorage'])"
        " Object.defineProperty(window, name, {get() { throw new Error('denied'); }});"
    )
    tab.goto(page.url)
    assert "Example" in tab.inner_text("#summary-bar")
    tab.fill("#input-0-A", "351")
    tab.reload()
    assert tab.input_value("#input-0-A") == "351"
    assert "Example" not in tab.inner_text("#summary-bar")
    tab.close()


def test_printout_has_the_model_date_batch_and_disclaimer(page):
    page.fill("#batch", "<i>T-104")
    page.emulate_media(media="print")
    text, today = page.inner_text("body"), date.today()
    assert "This is a prediction, not a test result." in text
    assert "Batch: <i>T-104" in text
    assert f"Printed: {today:%b} {today.day}, {today.year}" in text
    assert re.search(rf"Model: north<b>yard \([0-9a-f]{{8}}\), exported {today}", text)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


def test_page_text_has_no_command_line_syntax(page):
    text = page.text_content("main") + page.text_content("footer")
    assert "approximates the full model" in text
    assert re.findall(r"\w+=|\w+_\w+|\bpredict\b|\btrain\w*", text) == []
