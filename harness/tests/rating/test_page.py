"""The page, in Chromium and Firefox. Every answer here is a script's, and must come out marked so."""

import io
import json
import shutil

import pytest
from PIL import Image

from refute.base.errors import Awaiting
from refute.rating import intake
from refute.rating.packet import pack
from refute.verdict import Verdict
from tests.rating import helpers
from tests.rating.helpers import NO_PAUSES, wait_for_pair
from tests.support import browser

HOSTILE = "</script><script>throw 1</script> =1+1 <b>\"'&"
PAIRS = 8
# Timers and the date stand still until `tick` moves them. Unlike Playwright's clock, it leaves `performance` alone.
CLOCK = """{
    let now = Date.now(), timers = [];
    Date.now = () => now;
    window.setTimeout = (act, ms) => timers.push({ act, due: now + ms });
    window.tick = (ms) => {
        now += ms;
        const due = timers.filter((timer) => timer.due <= now);
        timers = timers.filter((timer) => timer.due > now);
        for (const { act } of due) act();
    };
}"""
pytestmark = pytest.mark.slow
engine = browser.engine


@pytest.fixture(scope="module")
def packed(painted_once, tmp_path_factory):
    root = shutil.copytree(painted_once, tmp_path_factory.mktemp("page") / "project")
    raters = ["ann", "bob", HOSTILE, "__proto__"]
    pack(helpers.add_human(root, seeds=[0], catch_pairs=0, question=HOSTILE, raters=raters), root / "packet")
    return root


@pytest.fixture
def root(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "project")


@pytest.fixture
def visit(engine, root):
    return lambda screen=browser.DESKTOP, script=NO_PAUSES: browser.visit(
        engine, root / "packet/index.html", screen, script=script
    )


def fill_in(page, rater=None, pin=None, tick=None, then="start"):
    """The whole form in one call, as each call to a browser is slow."""
    page.wait_for_selector("#welcome")
    page.evaluate(
        """([rater, pin, tick, then]) => {
            const inputs = [...document.querySelectorAll("#welcome input")];
            inputs.find((input) => input.name === "rater" && input.value === rater)?.click();
            inputs.find((input) => [input.name, input.value].includes(tick))?.click();
            if (pin !== null) document.getElementById("pin").value = pin;
            document.getElementById(then)?.click();
        }""",
        [rater, pin, tick, then],
    )


def start(page, rater="ann", pin="1111", tick="nothing"):
    fill_in(page, rater, pin, tick)


def click(page, name):
    page.evaluate("name => document.getElementById(name).click()", name)


def answer(page, side, pairs=PAIRS):
    page.evaluate(
        """async ([side, pairs]) => {
            for (let left = pairs; left > 0; left -= 1) {
                while (!document.querySelector("#pair[aria-busy=false]")) await new Promise(setTimeout);
                document.getElementById(side).click();
            }
        }""",
        [side, pairs],
    )


def screen(page):
    return page.wait_for_selector("body > :is(form, main, section):not([hidden])").get_attribute("id")


def shown_answers(page):
    return json.loads(page.input_value("#text"))


def sides(given):
    return "".join(choice["side"][0] for choice in given["choices"])


def save(page, root):
    page.wait_for_function("document.querySelector('#done[aria-busy=false]')")
    path = browser.download(page, "#save", root)
    assert page.inner_text("#saved") == path.name
    return path


def second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def redder(page):
    """Judged from the screen, so that a page that swapped the sides would be caught."""
    pixels = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    boxes = page.evaluate("[...document.images].map((image) => image.getBoundingClientRect().toJSON())")
    left, right = (pixels.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))[0] for box in boxes)
    return "left" if left > right else "right"


def printed_text(page):
    [sheet] = browser.printed(page).pages
    return " ".join(sheet.extract_text().split())


def test_a_packet_is_rated_on_a_phone_then_by_keyboard_and_saved_and_printed(visit, root):
    with visit(browser.PHONE) as page:
        page.get_by_label(HOSTILE).check()
        page.get_by_label("Nothing").check()
        assert not browser.overflows(page)
        page.click("#start")
        wait_for_pair(page, 1)
        assert [page.inner_text(part) for part in ("#rating h1", "#name")] == [HOSTILE, HOSTILE]
        assert page.evaluate("document.documentElement.scrollHeight") <= page.viewport_size["height"]
        assert not browser.overflows(page)
        assert "1 of 8" in printed_text(page)
        for number in range(1, PAIRS + 1):
            if number == 3:
                page.set_viewport_size({"width": 800, "height": 500})
                page.reload()
            wait_for_pair(page, number)
            if number < 3:
                browser.tap(page, f"#{redder(page)}")
            else:
                page.keyboard.press(f"Arrow{redder(page).title()}")
        path = save(page, root)
        assert path.name in printed_text(page)
        assert "does not hold your answers" in printed_text(page)
    result = intake.score(helpers.custody(root), [path])
    assert (result.figures["steered"], list(result.figures["raters"])) == (PAIRS, [HOSTILE])
    assert (result.judgement.verdict, result.figures["scripted"]) == (Verdict.NO_VERDICT, True)


def test_two_people_on_one_browser_cannot_reach_each_others_answers(visit):
    with visit() as page:
        start(page)
        answer(page, "left", 2)
        tab = second_tab(page)
        assert screen(tab) == "welcome"
        fill_in(tab, "ann", "2222")
        assert tab.is_visible("#wrong-pin")
        click(tab, "afresh")
        start(tab, "ann", "2222")
        answer(tab, "right", 1)
        click(tab, "sign-out")
        start(tab, "__proto__", "3333")
        answer(tab, "right")
        assert (shown_answers(tab)["rater"], sides(shown_answers(tab))) == ("__proto__", "r" * 8)
        page.bring_to_front()
        wait_for_pair(page, 3)
        assert page.inner_text("#name") == "ann"
        page.goto(f"{page.url}?again")
        assert screen(page) == "welcome"
        fill_in(page, "ann", "1111")
        answer(page, "left", 6)
        assert sides(shown_answers(page)) == "l" * 8


@browser.chromium_only
def test_a_wrong_name_is_corrected_or_erased_by_its_owner_alone(visit):
    with visit() as page:
        start(page, "ann")
        answer(page, "left")
        click(page, "edit")
        for action in ("start", "erase"):
            fill_in(page, "bob", "9999", then=action)
            assert page.is_visible("#wrong-pin")
        fill_in(page, "bob", "1111")
        assert (shown_answers(page)["rater"], sides(shown_answers(page))) == ("bob", "l" * 8)
        click(page, "edit")
        fill_in(page, pin="1111", then="erase")
        assert page.is_visible("#erased")
        assert "left" not in page.evaluate("JSON.stringify(localStorage)")


def test_saving_is_final_and_a_corrected_file_has_a_name_of_its_own(visit, root):
    with visit() as page:
        start(page, "ann")
        answer(page, "left")
        first = save(page, root)
        assert page.input_value("#text") == ""
        click(page, "reopen")
        fill_in(page, pin="1111")
        page.keyboard.press("b")
        assert (screen(page), page.is_visible("#return")) == ("done", False)
        assert page.input_value("#text") == first.read_text()
        click(page, "edit")
        fill_in(page, pin="1111", tick="results")
        second = save(page, root)
    assert (first.name, second.name) == ("answers-ann.json", "answers-ann-2.json")
    for path in (first, second):
        with pytest.raises(Awaiting):
            helpers.score(root, json.loads(path.read_text()) | {"scripted": False})
    custody = helpers.custody(root)
    assert [one.seen for one in custody.open(custody.register()).answers] == [["results"]]


@browser.chromium_only
def test_a_declaration_is_required_and_cannot_vanish(visit):
    with visit() as page:
        start(page, tick=None)
        assert screen(page) == "welcome"
        fill_in(page, tick="nothing", then=None)
        start(page, tick="labelled_images")
        for rater, action in [("ann", "start"), ("bob", "start"), ("bob", "erase")]:
            assert (shown_answers(page)["seen"], shown_answers(page)["choices"]) == (["labelled_images"], [])
            click(page, "edit")
            fill_in(page, rater, "1111", "nothing", then=action)
        page.reload()
        for rater in ("ann", "bob"):
            start(page, rater, "2222")
            assert shown_answers(page)["seen"] == ["labelled_images"]
            click(page, "sign-out")


@browser.chromium_only
def test_a_declaration_in_a_later_sitting_is_reported_with_the_earlier_one(visit):
    with visit() as page:
        start(page)
        answer(page, "left")
        click(page, "sign-out")
        fill_in(page, "ann", then="afresh")
        start(page, "ann", "2222", "report")
        click(page, "sign-out")
        fill_in(page, "ann", "1111")
        assert (shown_answers(page)["seen"], sides(shown_answers(page))) == (["disputed"], "l" * 8)


@browser.chromium_only
def test_a_slow_double_tap_acts_once_and_an_idle_page_locks(visit):
    def look(number):
        page.evaluate("tick(200)")
        wait_for_pair(page, number, "shown")
        page.evaluate("tick(600)")

    with visit(browser.PHONE, CLOCK) as page:
        start(page)
        browser.tap(page, "#seen-before")
        assert not page.is_checked("#seen-before")
        look(1)
        browser.tap(page, "#left")
        page.evaluate("tick(200)")
        wait_for_pair(page, 2, "shown")
        page.evaluate("tick(550)")
        browser.tap(page, "#left")
        page.keyboard.press("ArrowLeft")
        page.evaluate("tick(50)")
        assert page.inner_text("#position") == "2 of 8"
        for number in range(3, PAIRS + 1):
            click(page, "right")
            look(number)
        browser.tap(page, "#right")
        page.evaluate("tick(750)")
        for selector in ("#save", "#return"):
            browser.tap(page, selector)
        assert (screen(page), page.is_visible("#switch")) == ("done", False)
        assert sides(shown_answers(page)) == "lrrrrrrr"
        page.evaluate("tick(120_000)")
        page.keyboard.press("b")
        assert (screen(page), page.input_value("#text"), page.is_visible("#idle")) == ("welcome", "", True)


def test_back_forward_and_the_mark_of_a_pair_seen_elsewhere(visit):
    with visit() as page:
        start(page)
        wait_for_pair(page, 1)
        page.keyboard.down("ArrowLeft")
        wait_for_pair(page, 2)
        page.keyboard.down("ArrowLeft")
        page.keyboard.up("ArrowLeft")
        page.keyboard.type("fs")
        page.reload()
        wait_for_pair(page, 2)
        assert page.is_checked("#seen-before")
        answer(page, "right", 7)
        page.keyboard.type("bbs")
        wait_for_pair(page, 7)
        assert (page.is_visible("#left .chosen"), page.is_visible("#right .chosen")) == (False, True)
        page.keyboard.press("f")
        page.click("#forward")
        given = shown_answers(page)
    assert sides(given) == "lrrrrrrr"
    assert [choice["pair"] for choice in given["choices"] if choice["seen_before"]] == [2, 7]


def test_a_new_pair_has_no_focus_ring_and_says_when_it_is_slow_or_broken(visit, root):
    image = root / "packet/images/0003-right.png"
    whole = image.read_bytes()
    image.write_bytes(b"cut short")
    with visit() as page:
        start(page)
        wait_for_pair(page, 1)
        page.evaluate("""() => {
            const { decode } = Image.prototype, slow = new Promise((resolve) => (window.arrive = resolve));
            Image.prototype.decode = function () { return slow.then(() => decode.call(this)); };
        }""")
        page.press("#left", "Enter")
        page.wait_for_selector("#loading")
        page.evaluate("arrive()")
        wait_for_pair(page, 2)
        assert page.locator("#pair :focus, #loading:visible, .chosen:visible").count() == 0
        page.keyboard.press("ArrowLeft")
        page.wait_for_selector("#broken")
        page.keyboard.press("ArrowLeft")
        image.write_bytes(whole)
        page.click("#retry")
        wait_for_pair(page, 3)


@browser.chromium_only
def test_progress_from_before_there_were_pins_is_kept(visit, root):
    choices = [{"pair": number, "side": "right", "seen_before": number == 2} for number in (1, 2)]
    older = {"rater": "ann", "scripted": True, "started_at": "2027-01-01T00:00:00Z", "seen": ["results"]}
    progress = {"rater": "ann", "sittings": [older | {"choices": choices, "at": 2}]}
    key = f"refute-rating-1-{helpers.custody(root).register().key}"
    with visit() as page:
        page.wait_for_selector("#welcome")
        page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, json.dumps(progress)])
        page.reload()
        fill_in(page, "ann", "1111")
        answer(page, "left", 6)
        given = shown_answers(page)
        assert (given["choices"][:2], given.items() >= older.items()) == (choices, True)
        page.reload()
        click(page, "sign-out")
        fill_in(page, "ann", "2222")
        assert page.is_visible("#wrong-pin")


@browser.chromium_only
def test_a_browser_that_keeps_nothing_says_so_and_copying_the_text_is_final(visit):
    with visit(script=f"{NO_PAUSES}; Storage.prototype.setItem = () => {{ throw Error('full'); }}") as page:
        start(page)
        answer(page, "left")
        page.click("#fallback summary")
        page.press("#text", "Control+c")
        page.keyboard.press("b")
        assert (screen(page), page.is_visible("#forgetful"), sides(shown_answers(page))) == ("done", True, "l" * 8)


@browser.chromium_only
def test_progress_outlasts_reloads_in_a_busy_browser(engine, visit):
    with visit() as page:
        start(page)
        answer(page, "left", 1)
        with browser.stalling(engine):
            for _ in range(10):
                page.reload()
                assert screen(page) == "rating"
        wait_for_pair(page, 2)
