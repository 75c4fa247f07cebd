"""Pruning keeps all that a run still names, wherever that run has been put, and all that is not refute's."""

import shutil
from dataclasses import replace

import pytest

from refute.base.errors import ReceiptError
from refute.receipts.housekeeping import prune
from refute.receipts.runs import write_run
from refute.receipts.store import Store
from tests.report import runs


@pytest.fixture
def run(tmp_path):
    return runs.write(runs.seal(tmp_path))


def images(tmp_path):
    return len(list(tmp_path.glob("artifacts/_store/images/*/*.png")))


@pytest.mark.parametrize("place", ["demo/main/paper-run", "paper-run", "_old/2026/demo/main/.run", "../linked/run"])
def test_a_run_that_was_renamed_or_moved(run, tmp_path, place):
    artifacts = tmp_path / "artifacts"
    (tmp_path / "linked").mkdir()
    (artifacts / "link").symlink_to("../linked")
    (artifacts / "loop").symlink_to(".")
    (artifacts / place).parent.mkdir(parents=True, exist_ok=True)
    run.rename(artifacts / place)
    prune(artifacts)
    assert images(tmp_path) == 24
    shutil.rmtree(artifacts / place)
    prune(artifacts)
    assert images(tmp_path) == 0


def test_a_run_that_lost_its_receipt(run, tmp_path):
    (run / "receipt.json").unlink()
    with pytest.raises(ReceiptError, match="cannot tell what"):
        prune(tmp_path / "artifacts")


def test_runs_on_a_disk_that_is_not_there(run, tmp_path):
    (tmp_path / "artifacts/other").symlink_to("../unmounted")
    with pytest.raises(ReceiptError, match="cannot tell what runs"):
        prune(tmp_path / "artifacts")


@pytest.mark.parametrize("other", ["beside", "far/away"])
def test_a_store_that_two_folders_share(run, tmp_path, other):
    first, second = tmp_path / "artifacts", tmp_path / other
    second.mkdir(parents=True)
    (second / "_store").symlink_to(first / "_store")
    if other == "far/away":
        Store.of(second).put("0" * 64, None)
    (first / "demo").rename(second / "demo")
    prune(first)
    (second / "demo").rename(first / "demo")
    prune(second)
    assert images(tmp_path) == 24
    Store.of(second).put("0" * 64, None)
    second.rename(tmp_path / "moved")
    with pytest.raises(ReceiptError, match="shares this store, and is not there"):
        prune(first)


def test_a_store_that_is_partly_a_link(run, tmp_path):
    (tmp_path / "second/_store").mkdir(parents=True)
    (tmp_path / "second/_store/images").symlink_to(tmp_path / "artifacts/_store/images")
    with pytest.raises(ReceiptError, match="which is a link"):
        prune(tmp_path / "second")


def test_the_users_files_among_ours(run, tmp_path):
    names = ["_store/images/ab/best.png", "_store/entries/ab/notes.json", "demo/main/.upload.partial"]
    files = [tmp_path / "artifacts" / name for name in [*names, "_rehearsal/_store-notes/a.txt"]]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    prune(tmp_path / "artifacts")
    assert all(file.exists() for file in files)


def test_a_study_of_text(tmp_path):
    sealed, store = runs.seal(tmp_path), Store.of(tmp_path / "artifacts")
    used, unused = "a" * 64, "b" * 64
    for key in used, unused:
        store.put(key, ["Once, upon a time"], maker={"model": "any"})
    tables = {"scores.csv": 'prompt,arm,text\na,target,"Once,\nupon"\n', "units.csv": f"phase,key\ntest,{used}\n"}
    write_run(tmp_path / "artifacts", sealed, replace(runs.result(sealed), files=tables))
    prune(tmp_path / "artifacts")
    assert list(store.get_many([used, unused])) == [used]
