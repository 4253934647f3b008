"""Reports as Chromium renders them."""

import shutil

import pytest

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
RESULT_FIXTURES = ["demo_search", "demo_scan", "classifier_run", "unlabelled_run", "comparison"]
FIND_CLIPPED_TEXT_SCRIPT = """() => [...document.querySelectorAll("figure text")].filter(text => {
    const box = text.getBoundingClientRect(), frame = text.closest("svg").getBoundingClientRect();
    return box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    # Without its content policy, so that only the page's content prevents requests.
    with browser.new_page(bypass_csp=True, offline=True) as page:
        yield page


@pytest.mark.parametrize("fixture_name", RESULT_FIXTURES)
def test_figures_render_at_every_width_without_network_requests(fixture_name, page, request):
    result, requested_urls = request.getfixturevalue(fixture_name), []
    url = (result.path / "report.html").as_uri()
    page.on("request", lambda event: requested_urls.append(event.url))
    page.goto(url)

    assert requested_urls == [url]
    assert page.locator("figure").count() == len(result.figures) > 0
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(FIND_CLIPPED_TEXT_SCRIPT) == []
        for name in result.figures:
            box = page.locator(f"#figure-{name} svg").bounding_box()
            assert box["width"] > 300
            assert box["height"] > 80


def test_html_and_mathtext_in_names_are_escaped(page, classifier_run, unsafe_names):
    page.goto((classifier_run.path / "report.html").as_uri())

    assert page.locator("img, i, td b, th b").count() == 0
    assert "<i>$flows$" in page.title()
    assert {"<b>bold</b>", "$a$", *unsafe_names} <= set(page.locator("th").all_text_contents())
    for name in ("scores", "detection_by_type", "confusion", "generated_rows", "latent_detection"):
        assert set(unsafe_names) <= set(page.locator(f"#figure-{name} text").all_text_contents())
