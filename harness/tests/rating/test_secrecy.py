"""What may be committed, and what is kept from git and from other users."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from refute.base.errors import ExperimentError, ReceiptError
from refute.plan.sealing import open_sealed
from refute.rating.packet import pack
from refute.receipts.housekeeping import prune
from refute.receipts.runs import find_runs, write_run
from refute.receipts.store import Store
from refute.report import write_claim_report
from tests.rating import helpers
from tests.report import runs
from tests.support.command import refute


def staged(root):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True).stdout

    git("init")
    git("add", "-A")
    return git("ls-files").splitlines()


def test_git_takes_receipts_and_reports_but_no_key_and_no_store(root):
    artifacts, main = root / "artifacts", open_sealed(root, "paint/main")
    scripted = helpers.human_run(root, scripted=True)
    write_claim_report(artifacts, "paint")
    Store.of(artifacts / "_screen").put_image(b"any")
    rehearsal = runs.EVIDENCE.model_copy(update={"rehearsal": True})
    write_run(artifacts, main, replace(runs.result(main), evidence=rehearsal))
    assert refute("export", scripted, cwd=root).code == 0
    files = staged(root)
    (run,) = find_runs(artifacts, "paint", "main")
    assert {"artifacts/paint/report.html", f"{run.relative_to(root)}/receipt.json"} <= set(files)
    assert not [name for name in files if name.startswith(("artifacts/_", "artifacts/paint/human", "_keys"))]
    secrets = [*root.rglob("key.json"), *root.rglob("*.zip")]
    assert [path.stat().st_mode & 0o077 for path in secrets] == [0, 0, 0]
    assert "not verified" not in refute("verify", scripted).text.lower()


def test_once_people_have_rated_their_run_is_committed_whole(root):
    assert f"{helpers.human_run(root).relative_to(root)}/key.json" in staged(root)


def test_a_key_from_before_the_folders_had_a_gitignore(root):
    pack(custody := helpers.add_human(root))
    for file in custody.artifacts.glob("_[kp]*/.gitignore"):
        file.unlink()
    custody.register()
    assert not [name for name in staged(root) if name.startswith("artifacts/_")]


def test_pruning_keeps_the_images_of_a_key(root):
    pack(custody := helpers.add_human(root))
    shutil.rmtree(custody.artifacts / "paint")
    prune(custody.artifacts)
    pack(custody)


def test_a_packet_goes_neither_over_a_page_that_quotes_its_hash_nor_into_a_run(root):
    key = pack(custody := helpers.add_human(root)).dossier.register.key
    (root / "site").mkdir()
    (root / "site/index.html").write_text(f"Our key is sealed as {key}")
    with pytest.raises(ExperimentError, match="something else"):
        pack(custody, root / "site")
    with pytest.raises(ReceiptError, match="would damage the run"):
        pack(custody, find_runs(custody.artifacts)[0] / "packet")


def test_a_report_that_cannot_be_written_does_not_change_the_verdict(root, monkeypatch):
    key = pack(helpers.add_human(root)).dossier.key
    monkeypatch.setattr("refute.report.pages._templates", None)
    said = refute("rate", "score", helpers.STUDY, helpers.save(root, helpers.answers(key)), cwd=root)
    assert (said.code, "could not be written" in said.text) == (0, True)
