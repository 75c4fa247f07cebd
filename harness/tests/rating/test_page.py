"""The page, in Chromium. Every answer here is a script's, and must come out marked so."""

import io
import json

import pytest
from PIL import Image

from refute.base.errors import Awaiting
from refute.rating import intake
from refute.rating.packet import pack
from refute.verdict import Verdict
from tests.rating import helpers
from tests.support import browser

HOSTILE = "</script><script>throw 1</script> =1+1 <b>\"'&"


@pytest.fixture(scope="module")
def chromium():
    with browser.launch("chromium") as launched:
        yield launched


def packet_page(root, **changes):
    return pack(helpers.add_human(root, seeds=[0], catch_pairs=2, **changes)).packet / "index.html"


def start(page, declaration="Nothing"):
    page.get_by_label(declaration).check()
    page.click("#start")


def wait_for_pair(page, number):
    page.wait_for_selector(f'#rating:has(#position:text-is("{number} of 10")) [aria-busy=false]')


def redder(page):
    """Judged from the screen, so that a page that swapped the sides would be caught."""
    screen = Image.open(io.BytesIO(page.screenshot())).convert("RGB")

    def red(side):
        box = page.locator(f"#{side} img").bounding_box()
        return screen.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))[0]

    return max(["left", "right"], key=red)


def download(page, root):
    with page.expect_download() as saving:
        page.click("#save")
    saving.value.save_as(path := root / saving.value.suggested_filename)
    return path


@pytest.mark.parametrize("screen", [browser.DESKTOP, browser.PHONE], ids=["keyboard", "phone"])
def test_a_script_rates_a_whole_packet(root, chromium, screen):
    with browser.visit(chromium, packet_page(root), screen) as page:
        start(page)
        for number in range(1, 11):
            if number == 6:
                page.reload()
            wait_for_pair(page, number)
            if screen is browser.PHONE:
                assert page.evaluate("document.documentElement.scrollHeight") <= page.viewport_size["height"]
                assert not browser.overflows(page)
                page.tap(f"#{redder(page)}")
            else:
                page.keyboard.press(f"Arrow{redder(page).title()}")
        result = intake.score(helpers.custody(root), [download(page, root)])
    assert (result.figures["steered"], result.figures["scripted"]) == (8, True)
    assert result.judgement.verdict is Verdict.NO_VERDICT


@pytest.mark.slow
def test_progress_outlasts_reloads_in_a_busy_browser(root, chromium):
    with browser.visit(chromium, packet_page(root)) as page:
        start(page)
        wait_for_pair(page, 1)
        page.keyboard.press("ArrowLeft")
        with browser.stalling(chromium):
            for _ in range(10):
                page.reload()
                assert page.wait_for_selector("#rating:visible, #welcome:visible").get_attribute("id") == "rating"
        wait_for_pair(page, 2)


def stored_choices(page):
    [progress] = page.evaluate("Object.values(localStorage)")
    return json.loads(progress)["sittings"][0]["choices"]


def test_going_back_marking_and_holding_a_key(root, chromium):
    with browser.visit(chromium, packet_page(root)) as page:
        start(page)
        wait_for_pair(page, 1)
        page.keyboard.down("ArrowLeft")
        wait_for_pair(page, 2)
        page.keyboard.down("ArrowLeft")
        assert stored_choices(page) == [{"pair": 1, "side": "left", "seen_before": False}]
        page.keyboard.press("b")
        wait_for_pair(page, 1)
        assert page.get_attribute("#left", "aria-pressed") == "true"
        page.keyboard.press("s")
        page.evaluate("for (const _ of 'ab') document.getElementById('right').click()")
        wait_for_pair(page, 2)
        assert stored_choices(page) == [{"pair": 1, "side": "right", "seen_before": True}]
        assert not page.is_checked("#seen-before")


def test_a_declaration_is_required_and_one_who_saw_the_report_rates_nothing(root, chromium):
    with browser.visit(chromium, packet_page(root)) as page:
        page.click("#start")
        assert page.is_visible("#welcome")
        page.get_by_label("Nothing").check()
        page.get_by_label("its report").check()
        assert not page.get_by_label("Nothing").is_checked()
        page.click("#start")
        given = json.loads(download(page, root).read_text())
    assert (given["seen"], given["choices"]) == (["report"], [])
    with pytest.raises(Awaiting, match="does not count"):
        helpers.score(root, given | {"scripted": False})


def test_a_plans_text_stays_text_and_raters_keep_their_own_progress(root, chromium):
    file = packet_page(root, question=HOSTILE, raters=[HOSTILE, "__proto__"])
    with browser.visit(chromium, file, browser.PHONE) as page:
        assert not browser.overflows(page)
        page.get_by_label(HOSTILE).check()
        start(page)
        assert page.inner_text("#rating h1") == HOSTILE
        page.tap("#left")
        page.tap("#back")
        page.tap("#back")
        page.get_by_label("__proto__").check()
        start(page, "with labels")
        assert json.loads(page.input_value("#text"))["rater"] == "__proto__"
        assert len(stored_choices(page)) == 1


def test_a_pair_that_did_not_load_cannot_be_answered(root, chromium):
    file = packet_page(root)
    (file.parent / "images/0001-right.png").write_bytes(b"cut short")
    with browser.visit(chromium, file) as page:
        start(page)
        page.wait_for_selector("#broken")
        page.keyboard.press("ArrowLeft")
        assert stored_choices(page) == []
