"""How large the report's page is, and how soon it can be used."""

import shutil
import time

from playwright.sync_api import sync_playwright

from measure import medians, show, timed
from support import PUBLIC_TRACES
from synthetic import archived_run

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def page(folder):
    timed(["profagent", "report", PUBLIC_TRACES / "a100-training-26mb", "--html", folder / "report.html"])
    (folder / "empty.html").write_text("<!doctype html><button id=zoom-in>+</button>")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])

        def until_a_zoom_is_drawn(name):
            with browser.new_page() as tab:
                began = time.perf_counter()
                tab.goto((folder / name).as_uri())
                tab.evaluate(f"document.getElementById('zoom-in').click(); {NEXT_FRAME}")
                return time.perf_counter() - began

        ours, empty = medians(
            7, *(lambda name=name: until_a_zoom_is_drawn(name) for name in ("report.html", "empty.html"))
        )
    size = (folder / "report.html").stat().st_size / 1e6
    figures = f"{size:.2f} MB; opened and zoomed in {ours:.2f} s, an empty page in {empty:.2f} s"
    show("the page of a 26 MB trace", figures, "5 MB, 1 s", size < 5 and ours < 1)


def page_of_many_ranks(folder):
    archived_run(folder / "archive", 1, ranks=1024, late=7, kernel="k" * 300, table_rows=150)
    commands = ["profagent", "report", 1], ["profagent", "report", 1, "--html", folder / "report.html"]
    without, with_page = medians(5, *(lambda command=command: timed(command)[0] for command in commands))
    size = (folder / "report.html").stat().st_size / 1e6
    figures = f"{size:.2f} MB; {with_page / without:.1f} times the report alone: {with_page:.2f} s"
    show("the page of 1,024 ranks", figures, "5 MB, 2 times", size < 5 and with_page <= 2 * without)


BENCHMARKS = page, page_of_many_ranks
