import io
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from refute.receipts.store import Store
from refute.report import write_claim_report, write_index
from tests.report import runs
from tests.support import browser, painted

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\"'{{7*7}}"
PROMPTS = [HOSTILE, "=1+1", "w" * 300, *painted.PROMPTS]
pytestmark = pytest.mark.slow
engine = browser.engine
# Anything past the screen edge, and any cell or badge whose text does not fit.
CLIPPED = """() => [...document.querySelectorAll("table, td, th, .badge, .bar")]
    .filter(one => one.getBoundingClientRect().right > innerWidth || one.scrollWidth > one.clientWidth + 1)
    .map(one => one.outerHTML)"""
LINES = """badge => {
    const range = document.createRange();
    range.selectNodeContents(badge);
    return range.getClientRects().length;
}"""


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    texts = {"statement": HOSTILE, "replication": HOSTILE, "ours": {HOSTILE: HOSTILE}}
    texts |= {"published": {HOSTILE: HOSTILE}, "data": {"prompts": PROMPTS}, "measure": {"positive": HOSTILE}}
    two = {"scorers": {"siglip": painted.COLOUR}, "rules": {"min_effect_in_sd": {"siglip": 0.5}}}
    for name, scores in {"holds": {}, "fails": {"effects": {"target": -1}}, "unsure": {"undetected": 5}}.items():
        runs.write(runs.seal(root, f"demo/{name}", crops=True, **texts, **two), size=(90, 30), **scores)
    write_claim_report(root / "artifacts", "demo")
    write_index(root / "artifacts")
    return root / "artifacts"


@pytest.mark.parametrize("screen", [browser.DESKTOP, browser.PHONE], ids=["desktop", "phone"])
def test_the_pages_fit_the_screen_and_keep_text_as_text(engine, artifacts, screen):
    with browser.visit(engine, artifacts / "index.html", screen) as page:
        assert not browser.overflows(page)
        assert page.inner_text("td i") == HOSTILE
        page.get_by_role("link", name="demo").click()
        page.wait_for_url("**/demo/report.html")
        assert page.inner_text("h1") == "demo: FAIL"
        assert page.inner_text(".statement i") == HOSTILE
        for part in page.locator("h1, .reason, .twins figure").all():
            box = part.bounding_box()
            assert 20 < box["height"] < screen["viewport"]["height"] - box["y"]
        assert page.locator(".twins figcaption").all_inner_texts() == ["Baseline", "Steered"]
        badges = page.locator(".verdict .badge")
        assert badges.all_inner_texts() == ["PASS", "FAIL", "INCONCLUSIVE"]
        assert badges.last.evaluate(LINES) == 1
        assert page.locator(".prompt").all_inner_texts()[:2] == PROMPTS[:2]
        assert page.locator("script, img").count() == 0
        for link in page.locator("nav a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert not browser.overflows(page)
        assert page.evaluate(CLIPPED) == []
        page.get_by_role("link", name="All claims").click()
        page.wait_for_url("**/index.html")


def test_a_saved_copy_prints_whole_with_the_answer_first_and_no_type_under_8_points(engine, artifacts, tmp_path):
    sizes = []

    def note_size(text, page_matrix, text_matrix, font, size):
        if text.strip():
            sizes.append(size * math.hypot(*page_matrix[:2]) * math.hypot(*text_matrix[:2]))

    with browser.visit(engine, Path(shutil.copy(artifacts / "demo/report.html", tmp_path))) as page:
        sheets = [sheet.extract_text(visitor_text=note_size) for sheet in browser.printed(page).pages]
    assert "".join(sheets[0].split()).startswith("demo:FAIL")
    assert "Steered" in sheets[0]
    assert "Made by refute" in sheets[-1]
    assert min(sizes) > 8


@browser.chromium_only
def test_forced_dark_mode_leaves_a_chart_as_it_is(engine, artifacts):
    def inside(screenshot):
        return np.asarray(Image.open(io.BytesIO(screenshot)).convert("L"), float)[2:-2, 2:-2]

    with browser.visit(engine, artifacts / "demo/report.html") as page:
        chart = page.locator(".chart > svg").first
        before = inside(chart.screenshot())
        page.context.new_cdp_session(page).send("Emulation.setAutoDarkModeOverride", {"enabled": True})
        assert np.abs(inside(chart.screenshot()) - before).mean() < 1


@browser.chromium_only
def test_a_crop_shows_the_pixels_that_were_scored(engine, tmp_path):
    run = runs.write(runs.seal(tmp_path, crops=True), size=(8, 8))
    source = Image.open(Store.of(tmp_path / "artifacts").image_path(runs.table(run)[0]["image"]))
    with browser.visit(engine, write_claim_report(tmp_path / "artifacts", "demo")) as page:
        drawn = Image.open(io.BytesIO(page.locator(".gallery figcaption > svg").first.screenshot()))
    # The box is the top left 4 x 4, so 1.3 times its side reaches to pixel 5.
    sampled = drawn.convert("RGB").resize((5, 5), Image.Resampling.NEAREST)
    assert np.array_equal(sampled, source.crop((0, 0, 5, 5)))
