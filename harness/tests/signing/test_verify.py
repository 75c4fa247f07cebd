import json
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refute.plan.deviations import record_deviation
from refute.plan.sealing import open_sealed
from refute.transparency.log import Log, anchor_paths, read_anchor
from tests.receipts.helpers import edit_json, files_of, forge, lab_plan, recompute_sums, run_study
from tests.signing.stand_in import StandIn
from tests.support import projects
from tests.support.command import refute

EVERY_LEVEL = "lab/crops: verified (intact, signed, anchored, seeds drawn from the plan's anchor)"


def assert_refused(said, message):
    assert (said.code, said.headline) == (1, "lab/crops: NOT VERIFIED")
    assert message in said.text


def test_each_level_holds_only_under_what_the_verifier_supplies(finished):
    plain = refute("verify", finished.run)
    assert (plain.code, plain.headline) == (0, "lab/crops: verified (intact)")
    assert "a log is present, but counts only under a key that you supply" in plain.text
    assert refute("verify", finished.run, *finished.key).headline == "lab/crops: verified (intact, signed)"
    whole = refute(
        "verify", finished.run, *finished.trust, "--witnesses", finished.server.witnesses, "--min-witnesses", 1
    )
    assert (whole.code, whole.headline, "cosigned by witness.test" in whole.text) == (0, EVERY_LEVEL, True)
    parent = refute("verify", next(finished.root.glob("artifacts/lab/main/*")), *finished.trust)
    assert parent.headline == "lab/main: verified (intact, signed, anchored)"
    assert "not proved: that the plan came before the outputs" in parent.text
    assert not finished.server.requests


def test_an_archive_alone_holds_every_level(finished, tmp_path):
    archive = tmp_path / "evidence.zip"
    assert "the signed log" in refute("export", finished.run, "-o", archive).text
    shutil.rmtree(finished.root)
    assert refute("verify", archive, *finished.trust).headline == EVERY_LEVEL
    with zipfile.ZipFile(archive) as whole, zipfile.ZipFile(tmp_path / "stripped.zip", "w") as stripped:
        for name in whole.namelist():
            if not name.startswith("log/"):
                stripped.writestr(name, whole.read(name))
    assert_refused(refute("verify", tmp_path / "stripped.zip", *finished.key), "nothing is signed")


@settings(max_examples=80)
@given(data=st.data(), edit=st.sampled_from(["change", "remove", "swap"]), new_sums=st.booleans())
def test_any_one_file_changed_removed_or_swapped_is_named(finished_once, data, edit, new_sums):
    with tempfile.TemporaryDirectory() as folder:
        run = shutil.copytree(finished_once.run, Path(folder, "run"))
        # Recomputing the sums would only undo an edit to them.
        names = [name for name in files_of(run) if not (new_sums and name == "SHA256SUMS")]
        name = data.draw(st.sampled_from(names))
        contents, due = bytearray((run / name).read_bytes()), name
        if edit == "change":
            contents[data.draw(st.integers(0, len(contents) - 1))] ^= 1 << data.draw(st.integers(0, 7))
            (run / name).write_bytes(contents)
        elif edit == "remove":
            (run / name).unlink()
        else:
            other = run / data.draw(st.sampled_from([one for one in names if one != name]))
            (run / name).write_bytes(other.read_bytes())
            other.write_bytes(contents)
            # Without a receipt there is nothing to hold the other file against.
            due = other.name if other.name == "receipt.json" else name
        if new_sums:
            recompute_sums(run)
        said = refute("verify", run, *finished_once.trust, "--log", finished_once.log)
    assert said.code != 0
    assert due in said.text


def test_a_forgery_that_is_consistent_in_itself_is_caught_by_the_signature(finished):
    forge(finished.run, lambda receipt: receipt["evidence"].update(pairs_imaged_before_seal=0, makers={}))
    assert refute("verify", finished.run).code == 0
    assert_refused(refute("verify", finished.run, *finished.key), "receipt.json is not in the signed log")


def test_a_forgers_own_log_and_key_prove_nothing(finished, tmp_path):
    key = ["--key", shutil.copy(finished.key[1], tmp_path)]
    shutil.rmtree(finished.log)
    shutil.rmtree(finished.private_key.parent)
    assert finished.sign().code == 0
    assert_refused(refute("verify", finished.run, *key), "log.json is not signed by the key that you gave")


def test_every_file_of_the_log_is_needed_whole(finished):
    names = [name for name in files_of(finished.log) if not name.startswith(".")]
    assert len(names) == 5
    for path in (finished.log / name for name in names):
        contents = path.read_bytes()
        for damage in (path.unlink, lambda: path.write_bytes(contents.replace(b"1", b"2"))):  # noqa: B023
            damage()
            assert_refused(refute("verify", finished.run, *finished.key), path.name)
        path.write_bytes(contents)


def test_a_receipt_that_is_only_signed_is_not_anchored(finished):
    run = run_study(finished.root, "lab/crops")
    assert "no signature" in refute("export", run, cwd=finished.home).text
    assert_refused(refute("verify", run, *finished.key), "never signed")
    finished.sign()
    assert refute("verify", run, *finished.key).code == 0
    assert_refused(refute("verify", run, *finished.trust), "no anchor in log.json covers receipt.json")


def test_another_trusted_root_or_too_few_witnesses(finished, tmp_path):
    with StandIn(tmp_path) as other:
        other.shutdown()
    verify = ["verify", finished.run, *finished.key, "--trusted-root"]
    assert_refused(refute(*verify, other.root), "timestamp is not a trusted authority's")
    stamps = json.loads(finished.server.root.read_text())["timestampAuthorities"]
    edit_json(other.root, lambda root: root.update(timestampAuthorities=stamps))
    assert_refused(refute(*verify, other.root), "no key for this log")
    ours = json.loads(finished.server.root.read_text())["tlogs"][0]
    edit_json(other.root, lambda root: root["tlogs"][0].update(logId=ours["logId"], baseUrl=ours["baseUrl"]))
    assert_refused(refute(*verify, other.root), "Rekor's checkpoint is not signed")
    said = refute(*verify, finished.server.root, "--witnesses", other.witnesses, "--min-witnesses", 1)
    assert_refused(said, "0 of your witnesses cosigned")


def test_an_option_that_would_check_nothing_is_refused(finished):
    said = refute("verify", finished.run, "--trusted-root", finished.server.root)
    assert (said.code, "needs --key" in said.text) == (2, True)


def test_a_rewritten_history_is_caught_by_an_earlier_checkpoint(finished, tmp_path):
    kept = shutil.copy(finished.log / "log.json", tmp_path)
    record_deviation(finished.root, "lab/crops", open_sealed(finished.root, "lab/crops").seal.sha256, "Late.", "All.")
    finished.sign()
    said = refute("verify", finished.run, *finished.key, "--since", kept)
    assert (said.code, "1 deviation(s) that this receipt lacks" in said.text) == (0, True)
    shutil.rmtree(finished.log)
    finished.sign()
    assert_refused(refute("verify", finished.run, *finished.key, "--since", kept), "history was rewritten")


def test_seeds_from_a_second_anchor_are_refused(finished):
    log = Log.open(finished.log)
    checkpoint, bundle = read_anchor(finished.log, log, log.anchors[1])
    proof = [node.hex() for node in log.tree.inclusion_proof(1, checkpoint.size)]
    edit_json(
        finished.root / "prereg/lab/crops.anchor.json",
        lambda anchor: anchor.update(checkpoint=checkpoint.text, bundle=bundle, proof=proof),
    )
    run = run_study(finished.root, "lab/crops")
    finished.anchor()
    assert_refused(refute("verify", run, *finished.key), "crops.anchor.json is not the first anchor of this plan")


def test_a_submission_that_left_no_anchor_is_reported(author):
    author.server.replies["/api/v2/log/entries"] = lambda *_: (500, b"")
    author.anchor()
    author.server.replies.clear()
    author.anchor("--again")
    run_study(author.root, "lab/crops")
    author.anchor()
    assert "note: 1 earlier submission(s) of this plan" in refute("verify", author.run, *author.trust).text


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("our_attributes", [True, False])
def test_trap_everything_verifies_in_a_clone_made_with_autocrlf(finished, tmp_path, our_attributes):
    if not our_attributes:
        (finished.log / ".gitattributes").unlink()
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "-f", "prereg", "artifacts/lab"], ["commit", "-m", "all"]):
        subprocess.run([*git, *command], cwd=finished.root, capture_output=True, check=True)
    subprocess.run(
        [*git, "clone", finished.root.rename(tmp_path / "origin"), finished.root], capture_output=True, check=True
    )
    checkpoint = anchor_paths(finished.log, Log.open(finished.log).anchors[0].size)[0]
    converted = [finished.root / "prereg/lab/crops.toml", *(finished.run / name for name in files_of(finished.run))]
    assert all(b"\r\n" in path.read_bytes() for path in converted)
    assert (b"\r\n" in checkpoint.read_bytes()) != our_attributes
    assert open_sealed(finished.root, "lab/crops").scored_plan
    assert refute("verify", finished.run, *finished.trust).headline == EVERY_LEVEL
    refute("export", finished.run, "-o", tmp_path / "evidence.zip")
    assert refute("verify", tmp_path / "evidence.zip", *finished.trust).headline == EVERY_LEVEL
    projects.seal(finished.root, "lab/more", lab_plan(statement="More."))
    assert [line for line in finished.sign().text.splitlines() if "signed: " in line] == ["signed: plan lab/more"]
