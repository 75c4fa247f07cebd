import io

import numpy as np
import pytest
from PIL import Image

from refute.receipts.store import Store
from refute.report import write_claim_report, write_index
from tests.report import runs
from tests.support import browser, painted

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\"'{{7*7}}"
PROMPTS = [HOSTILE, "=1+1", "w" * 300, *painted.PROMPTS]


@pytest.fixture(scope="module")
def chromium():
    with browser.launch("chromium") as running:
        yield running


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
def test_the_pages_fit_the_screen_and_keep_text_as_text(chromium, artifacts, screen):
    with browser.visit(chromium, artifacts / "index.html", screen) as page:
        assert not browser.overflows(page)
        page.get_by_role("link", name=HOSTILE).click()
        page.wait_for_url("**/demo/report.html")
        assert page.inner_text("h1") == HOSTILE
        assert page.locator(".verdict .badge").all_inner_texts() == ["PASS", "FAIL", "INCONCLUSIVE"]
        assert page.locator(".prompt").all_inner_texts()[:2] == PROMPTS[:2]
        assert page.locator("script, img").count() == 0
        for link in page.locator("nav a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert not browser.overflows(page)


def test_a_crop_shows_the_pixels_that_were_scored(chromium, tmp_path):
    run = runs.write(runs.seal(tmp_path, crops=True), size=(8, 8))
    source = Image.open(Store.of(tmp_path / "artifacts").image_path(runs.table(run)[0]["image"]))
    with browser.visit(chromium, write_claim_report(tmp_path / "artifacts", "demo")) as page:
        drawn = Image.open(io.BytesIO(page.locator(".gallery figcaption > svg").first.screenshot()))
    # The box is the top left 4 x 4, so 1.3 times its side reaches to pixel 5.
    sampled = drawn.convert("RGB").resize((5, 5), Image.Resampling.NEAREST)
    assert np.array_equal(sampled, source.crop((0, 0, 5, 5)))
