"""The HTML pages, in Chromium."""

import json
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import sync_playwright

from support import BIN, ROOT, need, profagent
from synthetic import GpuTrace, archived_run

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror='document.title=1'><!-- {{7*7}} & \u2028"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PAINTED = "c => new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need(shutil.which("chromium"), "Chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """No page may raise an error, or fetch anything."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: request.url.endswith("page.html") or trouble.append(request.url))

    def visit(*command):
        profagent(*command, "--html", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("img").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 1200
        return page

    yield visit
    page.close()
    assert not trouble


def test_a_real_run_s_page_opens_with_the_verdict_and_draws_every_chart(visit):
    page = visit("report", next(ROOT.glob("tests/fixtures/archive-1/*/*/*")))
    assert (
        page.locator("h1").inner_text().startswith("The job waits for rank 1") and page.locator("#budget").is_visible()
    )
    for chart in ("#breakdown", "#heat", "#pace", "#timeline", "#hardware canvas"):
        assert page.locator(chart).first.evaluate(PAINTED) > 5
    whole = float(page.get_attribute("#timeline", "data-shown-ms"))
    page.click("#zoom-in")
    assert float(page.get_attribute("#timeline", "data-shown-ms")) == pytest.approx(whole / 2)
    page.select_option("#timeline-rank", index=1)
    page.get_by_role("button", name="calls").first.click()
    calls = list(map(int, page.locator("#operators td:nth-child(2)").all_inner_texts()))
    assert calls == sorted(calls, reverse=True) and len(calls) > 5


def test_markup_in_a_kernel_s_name_stays_text(visit, tmp_path):
    page = visit(
        "report",
        GpuTrace()
        .steps(lambda trace: (trace.launch(900, MARKUP), trace.work(900, MARKUP)))
        .save(tmp_path / "<b>.json"),
    )
    assert page.locator("#kernels td").first.text_content() == MARKUP and page.title().startswith("<b>.json")
    page.locator("#timeline").hover(position={"x": 600, "y": 32})
    assert page.locator("#tip").text_content().startswith(MARKUP)


def test_512_ranks_stay_readable_and_a_job_s_name_stays_text(visit, tmp_path):
    archived_run(tmp_path / "archive", 1, ranks=512, late=300, name=MARKUP)
    archived_run(tmp_path / "archive", 2, name=MARKUP, kernel=MARKUP)
    page = visit("report", 1)
    assert "rank 300 on n37" in page.locator("h1").inner_text() and MARKUP in page.locator("header").text_content()
    assert page.evaluate("document.body.scrollHeight") < 3000 and (tmp_path / "page.html").stat().st_size < 300_000
    width = page.locator("#heat").bounding_box()["width"]
    page.locator("#heat").hover(position={"x": 62 + (width - 62) * 300.5 / 512, "y": 10})
    assert page.locator("#tip").text_content().startswith("rank 300 on n37")
    assert MARKUP in visit("fleet").locator("main").text_content()
    assert "gone" in visit("compare", 1, 2).locator("main").text_content()


def test_view_serves_the_report_on_loopback_only_behind_its_secret(tmp_path):
    archived_run(tmp_path / "archive", 1)
    with subprocess.Popen([BIN / "profagent", "view", "1", "--json"], stdout=subprocess.PIPE, text=True) as server:
        try:
            said = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")
            assert said["url"].startswith("http://127.0.0.1:") and said["ssh"].startswith("ssh -N -L ")
            assert b"Nothing to fix" in urllib.request.urlopen(said["url"]).read()
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(said["url"][:-5])
        finally:
            server.terminate()
    assert server.returncode == 0
