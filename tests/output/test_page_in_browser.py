"""The report in headless Chromium."""

import os
import shutil

import numpy as np
import pytest

import leastwise as lw

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="Chromium is not installed")

SCRIPT, DOLLARS, LONG = "<script>alert(1)</script>", "50% & $up$_", "a_name_with_no_place_to_break_" * 4
TITLE = "</title><b>{{ 7*7 }}</b>"
STICKING_OUT = """() => [...document.querySelectorAll("body *")].filter(element =>
    element.getBoundingClientRect().right > innerWidth + 0.5
    || (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1)
).map(element => element.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "CI must have Chromium on its PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def wages(path):
    dag = "distance -> education -> tenure -> occupation -> wage; education -> wage; experience -> wage; gender -> wage"
    fit = lw.ols("log(wage) ~ education + experience + experience^2 + gender", lw.example("wages"))
    return lw.report(fit, path, dag=dag, exposure="education")


def odd_names(path):
    rng = np.random.default_rng(0)
    x, z, w, noise = rng.normal(size=(4, 5000))
    levels = rng.choice(["=1+1", '"><img src=x>', "\u202eright"], 5000)
    data = {SCRIPT: 1e6 * (x + x**2 + noise), DOLLARS: x, LONG: 1e12 * z, "[red]": levels, "w": 1e-7 * w}
    return lw.report(lw.ols(f"`{SCRIPT}` ~ `{DOLLARS}` + {LONG} * `[red]` + w", data), path, title=TITLE)


@pytest.fixture(scope="module", params=[wages, odd_names])
def opened(request, browser, tmp_path_factory):
    address = request.param(tmp_path_factory.mktemp("report") / "report.html").as_uri()
    page, events = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda sent: sent.url == address or sent.url.startswith("data:") or events.append(sent.url))
    page.goto(address)
    return page, events


def test_it_loads_silently_and_offline(opened):
    page, events = opened
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 7
    assert min(widths) > 0
    assert events == []
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


@pytest.mark.parametrize(("media", "width"), [("screen", 320), ("screen", 390), ("screen", 780), ("print", 680)])
@pytest.mark.parametrize("font", ["", "'DejaVu Sans'", "monospace", "serif"])
def test_nothing_overflows(opened, media, width, font):
    page, _ = opened
    page.evaluate("font => { document.body.style.fontFamily = font }", font)
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate(STICKING_OUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("opened", [odd_names], indirect=True)
def test_names_stay_text(opened):
    page, _ = opened
    text = page.inner_text("body")
    assert page.title() == TITLE
    assert all(name in text for name in (TITLE, SCRIPT, DOLLARS, "[red]", "=1+1", '"><img src=x>', r"\u202eright"))
    assert page.locator("script, b, img:not([src^='data:'])").count() == 0
