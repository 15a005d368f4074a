import shutil

import pytest
from playwright.sync_api import sync_playwright

from profagent._analysis import verdict
from profagent._report import html
from support import need, profagent

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need(shutil.which("chromium"), "Chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the page of a command or of some Evidence, or a file. No page may raise an error, or fetch anything."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}, has_touch=True), []
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def visit(*command, of=None, file=tmp_path / "page.html", **options):
        if command:
            profagent(*command, "--html", file)
        elif of:
            file.write_text(html.report(of, verdict.judge(of), **options))
        page.goto(file.as_uri())
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        return page

    yield visit
    page.close()
    assert not trouble
