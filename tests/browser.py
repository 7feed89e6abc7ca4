"""A headless browser for the exported page: the system's Chromium or Chrome."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_EXECUTABLE = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chrome"])), None)


@contextmanager
def open_page(path, **context_options):
    """Open `path` offline, and fail on any script error, console message or further request.

    `context_options` are those of a playwright context, such as `has_touch`.
    """
    if _EXECUTABLE is None:
        pytest.skip("no Chromium")
    url, violations = Path(path).resolve().as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_EXECUTABLE)
        page = browser.new_context(offline=True, **context_options).new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", violations.append)
        page.on("console", violations.append)
        page.on("request", lambda request: request.url == url or violations.append(request.url))
        page.goto(url)
        yield page
    assert violations == []
