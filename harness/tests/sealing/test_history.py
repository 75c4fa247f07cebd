"""What a later run may not hide: an earlier verdict, other images, or the libraries that made its results."""

import shutil

import pytest

from refute.api.conclusions import Conclusion, write_receipt
from refute.base import project
from refute.base.errors import SealError
from refute.receipts import provenance
from refute.receipts.runs import read_receipt
from refute.report import write_claim_report
from tests.support import command, painted, projects

STRICT = {"min_effect": {"clip": 9.0}}


def conclude(sealed, artifacts="artifacts"):
    result = projects.run(sealed)
    conclusion = Conclusion(sealed.root, sealed.study, result.judgement, sealed=sealed, result=result)
    write_receipt(conclusion, sealed.root / artifacts)
    return conclusion


def reseal(root, **changes):
    project.seal_path(root, "c/s").unlink()
    shutil.rmtree(root / "images")
    return painted.add_study(root, "c/s", **changes)


@pytest.mark.parametrize("artifacts", ["artifacts", "elsewhere"])
def test_a_fail_under_a_deleted_seal_is_named_everywhere(tmp_path, artifacts):
    failed = conclude(painted.add_study(tmp_path, "c/s", rules=STRICT)).run
    later, note = conclude(reseal(tmp_path), artifacts), f"an earlier run under another seal gave FAIL: {failed.name}"
    assert later.lines()[0].startswith("c/s: PASS") and note in later.lines()[0]
    assert note in read_receipt(later.run).notes
    assert note in command.refute("export", later.run, "-o", "e.zip", cwd=tmp_path).text
    assert note in command.refute("verify", "e.zip", cwd=tmp_path).text


@pytest.mark.parametrize("lost", ["folder", "receipt"])
def test_an_earlier_run_that_is_lost_is_still_named(tmp_path, lost):
    failed, sealed = conclude(painted.add_study(tmp_path, "c/s", rules=STRICT)).run, reseal(tmp_path)
    if lost == "folder":
        conclude(sealed)
        shutil.rmtree(failed)
    else:
        (failed / "receipt.json").unlink()
    assert [one.run for one in read_receipt(conclude(sealed).run).earlier_runs] == [failed.name]


def test_a_plain_rerun_names_none(tmp_path):
    sealed = painted.add_study(tmp_path, "c/s")
    conclude(sealed)
    assert "earlier" not in conclude(sealed).lines()[0]


def test_images_made_after_sealing_are_fixed_by_the_first_run(tmp_path):
    def seal_first(root, study, plan):
        for image in root.rglob("*.png"):
            image.unlink()
        return projects.seal_fully(root, study, plan)

    def repaint(target):
        shutil.rmtree(tmp_path / "images")
        painted.paint(tmp_path / "images/c/s", target, 0, 0)

    sealed = painted.add_study(tmp_path, "c/s", seal=seal_first)
    repaint(0)
    assert conclude(sealed).judgement.verdict == "FAIL"
    repaint(4)
    shutil.rmtree(tmp_path / "artifacts")
    with pytest.raises(SealError, match=r"images: 0_target\.png changed after c/s first ran"):
        projects.run(sealed)


def test_stored_results_keep_the_versions_that_made_them(tmp_path, monkeypatch):
    sealed, installed = painted.add_study(tmp_path, "c/s"), provenance.environment()
    conclude(sealed)
    monkeypatch.setattr(provenance, "environment", lambda: installed | {"pillow": "99.0"})
    later, made = conclude(sealed), f"pillow {installed['pillow']}"
    assert f"results were made with {made}" in later.lines()[0]
    assert f"results were made with {made}" in command.refute("verify", later.run).text
    page = write_claim_report(tmp_path / "artifacts", "c", images=False).read_text()
    assert made in page and "pillow 99.0" not in page
