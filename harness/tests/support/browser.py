"""The one way in which tests drive a browser: the system's Chromium and Firefox, through Playwright.

A test module takes the fixture with `engine = browser.engine`. `visit` gives a Playwright page in either browser,
with its usual `set_viewport_size`, `evaluate` and `screenshot`. `emulate_media` has an effect in Chromium only.
"""

import io
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakKeyDictionary

import psutil
import pytest

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
PROGRAMS = {"chromium": "chromium", "firefox": "firefox-esr"}
# Playwright turns off updates and telemetry. With name lookups off too, nothing that it misses can call home.
OPTIONS = {
    "chromium": {"args": ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]},
    "firefox": {
        # This channel speaks WebDriver BiDi to a stock Firefox, with no driver between them.
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            # Playwright relaxes this. As shipped, each file is an origin of its own, with its own storage.
            "security.fileuri.strict_origin_policy": True,
        },
    },
}
chromium_only = pytest.mark.parametrize("engine", ["chromium"], indirect=True)
TIMEOUT_S = 15
_download_folders = WeakKeyDictionary()


@pytest.fixture(scope="module", params=list(PROGRAMS))
def engine(request):
    """Each browser in turn, with one process for all of a module's tests."""
    with launch(request.param) as browser:
        yield browser


@contextmanager
def launch(name):
    """One at a time: a thread can run only one Playwright."""
    path = shutil.which(PROGRAMS[name]) or shutil.which(name)
    if not path:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{PROGRAMS[name]} is not on PATH")
    from playwright.sync_api import sync_playwright

    with (
        TemporaryDirectory() as downloads,
        sync_playwright() as playwright,
        playwright[name].launch(executable_path=path, downloads_path=downloads, **OPTIONS[name]) as browser,
    ):
        _download_folders[browser] = Path(downloads)
        yield browser


@contextmanager
def visit(browser, file, screen=DESKTOP, *, script=None):
    """A page in a new, offline profile. Fails if any tab raises, logs an error or asks for anything but a file.

    `script` runs before the page's own scripts, at every load.
    """
    problems = []
    with browser.new_context(offline=True, **screen) as context:
        context.set_default_timeout(TIMEOUT_S * 1000)
        context.on("weberror", lambda raised: problems.append(str(raised.error)))
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        if script:
            context.add_init_script(script)
        page = context.new_page()
        page.goto(file.resolve().as_uri())
        yield page
    assert problems == []


def tap(page, selector):
    """Tap where the element is, at once. Firefox makes no click of a driven touch, so it gets the mouse."""
    box = page.locator(selector).bounding_box()
    press = page.touchscreen.tap if page.context.browser.browser_type.name == "chromium" else page.mouse.click
    press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def download(page, selector, folder):
    """Click, and keep what is saved in `folder`, under the name that the page gave it."""
    browser = page.context.browser
    if browser.browser_type.name == "chromium":
        with page.expect_download() as saving:
            page.click(selector)
        saving.value.save_as(path := folder / saving.value.suggested_filename)
        return path
    # Firefox ESR gives a download no id, so Playwright drops its events. The file is empty until it is complete.
    page.click(selector)
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        files = list(_download_folders[browser].iterdir())
        if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
            return Path(shutil.move(files[0], folder / files[0].name))
        page.wait_for_timeout(20)
    pytest.fail(f"{selector} saved no file")


def printed(page):
    """The page on A4 paper with margins of 1 cm, as a pypdf reader."""
    from pypdf import PdfReader

    # Playwright sends Firefox its lengths in inches, and Firefox reads them as centimetres.
    cm = "cm" if page.context.browser.browser_type.name == "chromium" else "in"
    margin = dict.fromkeys(["top", "right", "bottom", "left"], f"1{cm}")
    return PdfReader(io.BytesIO(page.pdf(width=f"21{cm}", height=f"29.7{cm}", margin=margin)))


def overflows(page):
    """Whether the page scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


@contextmanager
def stalling(browser):
    """Pause Chromium's main process for most of the time, as a busy machine does, while its pages run on."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    [main] = [psutil.Process(one["id"]) for one in processes if one["type"] == "browser"]
    done = threading.Event()

    def stall():
        while not done.wait(0.002):
            main.suspend()
            time.sleep(0.015)
            main.resume()

    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(stall)
        try:
            yield
        finally:
            done.set()
        stalled.result()
