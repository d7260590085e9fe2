"""report.html, in a real browser."""

import shutil
import sys

import pytest

from leakrepro.record.model import ScenarioRun
from leakrepro.record.storage import load_record
from leakrepro.report.content import describe
from leakrepro.report.page import render_page
from leakrepro.report.repro import make_repro
from leakrepro.units import MIB
from leakrepro.views.content.result import Figure, Result, Series
from leakrepro.views.content.run import run_result
from leakrepro.views.documents.plot import render_plot
from tests.support import record_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
READINGS = {
    "live": [(100 + step) * MIB for step in range(1, 102)],
    "anon": [300 * MIB] * 101,
    "mapped": [900 * MIB] * 101,
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on the PATH")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. It must ask for nothing else, and log no error."""
    requests, errors, path = [], [], tmp_path / "report.html"

    def open_page(result, **options):
        record = result.records[0]
        html = render_page(describe(result, make_repro(record, record)), render_plot(result, "png"))
        path.write_text(html, encoding="utf-8")
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert (requests, errors) == ([path.as_uri()], [])


def hover_over_the_middle(page):
    box = page.locator(".series").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator(".readout").inner_text().split("\n")


def test_layers_toggle_and_hovering_gives_their_values(show):
    page = show(run_result(record_of(**READINGS)))
    live, resident = "Live memory (malloc): 151 MiB", "Resident memory (anonymous): 300 MiB"
    assert hover_over_the_middle(page) == ["step 51", live]
    page.get_by_label("Resident memory").check()
    assert hover_over_the_middle(page) == ["step 51", live, resident]

    page.get_by_label("Resident memory").uncheck()
    page.get_by_label("Writable address space").check()
    assert page.locator(".series").count() == 2
    assert hover_over_the_middle(page) == ["step 51", live, "Writable address space: 900 MiB"]
    assert "800 MiB" in page.locator("svg").text_content()

    page.get_by_label("Live memory").uncheck()
    page.get_by_label("Writable address space").uncheck()
    assert page.locator(".series").count() == 0
    assert page.locator(".readout").is_hidden()


def test_users_text_stays_text(show):
    text = "</script><!--<img src=x onerror=alert(1)><b>'\"&amp;"
    figure = Figure(text, text, [Series(text, [1, 2, 3], [MIB, 2 * MIB, 3 * MIB], "points")])
    record = record_of(ScenarioRun(name=text), log_tail=text, live=[])
    page = show(Result({}, text, text, [figure], [record], headings=[text], rows=[[text]], facts=[(text, text)]))
    assert page.title() == text
    for selector in ("h1", "figcaption", "label", "th", "td", "dd", "details pre"):
        assert page.locator(selector).first.text_content() == text
    assert hover_over_the_middle(page) == [f"{text} 2", f"{text}: 2 MiB"]
    assert page.locator("img, b").count() == 0


def test_without_scripts_a_picture_stands_in_and_fits_a_phone(show):
    page = show(run_result(record_of(**READINGS)), java_script_enabled=False, viewport={"width": 360, "height": 700})
    picture = page.get_by_alt_text("The memory curve").bounding_box()
    assert 200 < picture["height"] < picture["width"] <= 360


def test_the_flame_graph_opens_on_what_grew_and_a_click_widens_a_box(cli, show):
    source = """
        import time
        table, kept = b"x" * (200 << 20), []
        for step in range(300):
            kept.append(b"x" * 300_000)  # <img src=x>
            kept.append(b"y" * 100_000)
            time.sleep(0.004)
    """
    cli("watch", "--memory-limit=1GiB", "--out=r.json", "--", sys.executable, cli.write("train.py", source))
    page = show(run_result(load_record(cli.folder / "r.json")))
    grown, peak = page.locator(".flame").all()
    assert ("table, kept" in grown.inner_text(), "table, kept" in peak.inner_text()) == (False, True)
    large, small = (grown.locator(".box", has_text=text) for text in ("<img src=x>", 'b"y"'))
    whole = grown.locator(".box").first.bounding_box()["width"]
    assert large.bounding_box()["width"] == pytest.approx(0.75 * whole, rel=0.1)
    small.click()
    assert (small.bounding_box()["width"], large.is_hidden()) == (pytest.approx(whole, rel=0.02), True)
    assert page.locator("img[src=x]").count() == 0
