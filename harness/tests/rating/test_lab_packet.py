"""A script rates every pair of lab_mouth in Chromium, by the pixel reader, from what the page shows."""

import os
import shutil
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
import torch
from PIL import Image

from refute.authoring.demo import copy_demo
from refute.lab.reader import read
from refute.plan.sealing import open_sealed
from refute.receipts.runs import write_run
from tests.rating.helpers import NO_PAUSES, wait_for_pair
from tests.support import browser, projects
from tests.support.command import refute

pytestmark = pytest.mark.lab


def mouth(page, side):
    file = url2pathname(urlparse(page.locator(f"#{side} img").evaluate("image => image.currentSrc")).path)
    return read(torch.from_numpy(np.array(Image.open(file).convert("RGB"))).permute(2, 0, 1)[None]).mouth.item()


def test_a_whole_lab_packet_is_rated_and_scored_as_scripted(tmp_path, pytestconfig):
    copy_demo(tmp_path, "lab_mouth")
    # CI has just made these images. Anyone else's store may be far too large to copy.
    if os.environ.get("CI") and (made := pytestconfig.rootpath / "artifacts/_store").is_dir():
        shutil.copytree(made, tmp_path / "artifacts/_store")
    main = open_sealed(tmp_path, "lab_mouth/main")
    write_run(tmp_path / "artifacts", main, projects.run(main))
    plan = {
        "format": 1,
        "kind": "human",
        "statement": "The mouth is seen to open.",
        "images_from": "main",
        "question": "Which image shows the mouth more open?",
        "raters": ["rater_1"],
        "catch_pairs": 8,
        "amendment": {"seen": "The verdict of main.", "parents": {"main": main.seal.sha256}},
        "rules": {"max_p": 0.01, "min_share": 0.7},
    }
    projects.seal(tmp_path, "lab_mouth/human", plan)
    assert refute("rate", "pack", "lab_mouth/human", "--out", tmp_path / "packet", cwd=tmp_path).code == 0
    with (
        browser.launch("chromium") as chromium,
        browser.visit(chromium, tmp_path / "packet/index.html", script=NO_PAUSES) as page,
    ):
        page.get_by_label("Nothing").check()
        page.click("#start")
        for number in range(1, 109):
            wait_for_pair(page, number)
            page.keyboard.press("ArrowLeft" if mouth(page, "left") > mouth(page, "right") else "ArrowRight")
        saved = browser.download(page, "#save", tmp_path)
    scored = refute("rate", "score", "lab_mouth/human", saved, cwd=tmp_path)
    assert scored.code == 12
    assert "scripted answers, not a human result" in scored.headline
    assert "100 of 100" in scored.text
