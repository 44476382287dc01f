import pytest
from playwright.sync_api import expect

from tests.integration.serve.browser import DESKTOP, launched

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(browser, address):
    """At the module's `address`. A script error, a dialog or a request to another host fails the test."""
    page, problems = browser.new_page(base_url=address, viewport=DESKTOP), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    page.on("request", lambda one: one.url.startswith("http://127.0.0.1:") or problems.append(one.url))
    yield page
    page.close()
    assert not problems
