"""A real browser, with no network, in which any error of a page fails the test."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    context, faults = browser.new_context(offline=True, has_touch=True), []
    page = context.new_page()
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))
    page.on("console", lambda message: faults.append(message.text))
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda fault: faults.append(fault))
    yield page
    context.close()
    assert faults == []
