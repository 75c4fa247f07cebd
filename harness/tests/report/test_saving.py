"""Writing a page loses no file, and leaves no old verdict in the newest one's place."""

import errno
from pathlib import Path

import pytest

from refute.report import pages, write_claim_report, write_index
from tests.report import runs
from tests.report.reading import text
from tests.support.command import refute


@pytest.fixture
def sealed(tmp_path):
    runs.write(sealed := runs.seal(tmp_path))
    return sealed


@pytest.fixture
def artifacts(sealed):
    return sealed.root / "artifacts"


def pages_in(artifacts):
    return {path.name: path.read_text("utf-8") for path in artifacts.rglob("*.html")}


def fill_disk(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)


def test_the_users_pages_stay_and_ours_go_beside_them(sealed, artifacts):
    for name in "index.html", "demo/report.html":
        (artifacts / name).write_text("mine")
    write_claim_report(artifacts, "demo")
    assert pages_in(artifacts).keys() == {"index.html", "report.html", "report-2.html"}
    write_index(artifacts)
    runs.write(sealed, effects={"target": 0})
    write_index(artifacts)
    found = pages_in(artifacts)
    assert [found.pop("index.html"), found.pop("report.html")] == ["mine", "mine"]
    assert all("FAIL" in text(page) for page in found.values())
    assert 'href="../index-2.html"' in found["report-2.html"]
    assert 'href="./demo/report-2.html"' in found["index-2.html"]


def test_only_a_page_that_was_edited_is_kept_when_it_is_replaced(artifacts):
    path = artifacts / "demo/report.html"
    path.write_text("<footer>Made by refute 0.1.0 from run folders.</footer>")
    for edit in (b"\n", b"\r\n"), (b"</body>", b"My notes</body>"):
        assert write_claim_report(artifacts, "demo") == path
        assert list(pages_in(artifacts)) == ["report.html"]
        path.write_bytes(path.read_bytes().replace(*edit))
    write_claim_report(artifacts, "demo")
    assert [name for name, page in pages_in(artifacts).items() if "My notes" in page] == ["report-outdated.html"]


def test_on_a_full_disk_pages_that_are_still_true_stay(artifacts, monkeypatch):
    assert refute("report", "--artifacts", artifacts).code == 0
    before = pages_in(artifacts)
    fill_disk(monkeypatch)
    assert refute("report", "--artifacts", artifacts).code == 12
    assert pages_in(artifacts) == before


@pytest.mark.parametrize("fault", [fill_disk, lambda patch: patch.setattr(pages, "_templates", None)])
def test_pages_that_cannot_follow_a_new_run_are_kept_as_outdated(sealed, artifacts, monkeypatch, fault):
    assert refute("report", "--artifacts", artifacts).code == 0
    before = pages_in(artifacts)
    runs.write(sealed, effects={"target": 0})
    fault(monkeypatch)
    assert refute("report", "--artifacts", artifacts).code == 12
    assert pages_in(artifacts) == {name.replace(".", "-outdated."): page for name, page in before.items()}
