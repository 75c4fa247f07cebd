import json
import os
import shutil
import socket
import subprocess
import time

import pytest

from refute.base.errors import PlanError, SealError
from refute.plan import anchor as plan_anchor
from refute.plan.sealing import open_sealed, seal_plan
from refute.receipts.runs import read_receipt
from refute.signing import services
from refute.transparency.log import Log, anchor_paths
from tests.receipts.helpers import edit_json, lab_plan, run_study
from tests.signing import stand_in
from tests.support import painted, projects
from tests.support.command import refute

ENTRIES = "/api/v2/log/entries"


def seeds(author):
    return open_sealed(author.root, "lab/crops").scored_plan.data.seeds


def anchor_file(author):
    return author.root / "prereg/lab/crops.anchor.json"


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_nothing_is_sent_without_a_yes(author, typed):
    assert author.anchor(typed=typed).code != 0
    assert (author.server.requests, Log.open(author.log).positions("submission")) == ([], [])


def test_what_is_shown_is_all_that_is_sent_and_it_is_sent_once(author):
    said = author.anchor()
    (request,) = (sent["hashedRekordRequestV002"] for sent in author.server.submissions)
    shown = dict(line.strip().rsplit(None, 1) for line in said.text.splitlines() if line.startswith("  "))
    verifier = {"publicKey": {"rawBytes": shown["public key"]}, "keyDetails": "PKIX_ECDSA_P256_SHA_256"}
    assert request == {
        "digest": stand_in.b64(bytes.fromhex(shown["digest"])),
        "signature": {"content": shown["signature"], "verifier": verifier},
    }
    assert "Nothing was sent" in author.anchor("--again", "--yes").text
    assert len(author.server.requests) == 2


@pytest.mark.parametrize(("status", "advice"), [(400, "refused"), (405, "frozen"), (503, "Try again later")])
def test_a_refusal_is_explained_and_not_retried(author, status, advice):
    author.server.replies[ENTRIES] = lambda *_: (status, b"no")
    said = author.anchor()
    assert (said.code, advice in said.text, "Nothing was published" in said.text) == (12, True, True)
    assert len(author.server.submissions) == 1
    author.server.replies.clear()
    assert author.anchor().code == 0


UNCERTAIN = {
    "already, and gives no proof of it (index": lambda *_: (409, b""),
    "cancelled": lambda *_: (499, b""),
    "failed while adding": lambda *_: (500, b""),
    "not documented": lambda *_: (307, b""),
    "RemoteProtocolError": lambda *_: (None, b""),
    "ReadTimeout": lambda *_: (time.sleep(1.5), b""),
    "not a Sigstore TransparencyLogEntry": lambda *_: (201, b"<html>"),
    "inclusion proof": lambda status, reply: (status, json.dumps(json.loads(reply) | {"logIndex": "0"}).encode()),
}


@pytest.mark.parametrize("cause", UNCERTAIN)
def test_an_entry_that_may_be_public_is_never_resubmitted_silently(author, monkeypatch, cause):
    author.server.replies[ENTRIES] = UNCERTAIN[cause]
    if cause == "ReadTimeout":
        monkeypatch.setattr(services, "TIMEOUT_SECONDS", 1.0)
    said = author.anchor()
    assert (said.code, cause in said.text, "may be public" in said.text) == (12, True, True)
    author.server.replies.clear()
    assert "--again" in author.anchor("--yes").text
    assert (len(author.server.submissions), anchor_file(author).exists()) == (1, False)
    assert author.anchor("--again").code == 0
    assert len(Log.open(author.log).positions("submission")) == 2


def test_a_saved_reply_is_finished_without_a_new_request(author, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("refute.signing.anchoring.anchor_paths", lambda *_: 1 / 0)
        assert author.anchor().code == 12
    assert "Anchored at" in author.anchor(typed="").text
    assert (len(author.server.requests), anchor_file(author).exists()) == (2, True)


def test_no_entry_is_made_without_a_fresh_timestamp(author):
    stale = []
    for reply in [lambda *usual: stale.append(usual) or (500, b""), lambda *_: stale[0], lambda *_: (200, b"text")]:
        author.server.replies["/timestamp"] = reply
        assert "gave no timestamp" in author.anchor().text
    assert not author.server.submissions


def test_a_log_that_is_down_and_a_config_that_cannot_work(author, tmp_path):
    def anchor(change):
        files = [shutil.copy(path, tmp_path) for path in (author.server.root, author.server.config)]
        change(*map(type(tmp_path), files))
        return author.anchor("--trusted-root", files[0], "--signing-config", files[1]).text

    def move_log(root, config):
        edit_json(config, lambda fields: fields["rekorTlogUrls"][0].update(url=closed))
        if root:
            edit_json(root, lambda fields: fields["tlogs"][0].update(baseUrl=closed))

    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{ours.getsockname()[1]}"
        assert "no current key" in anchor(lambda _, config: move_log(None, config))
        only_v1 = lambda fields: fields["rekorTlogUrls"][0].update(majorApiVersion=1)  # noqa: E731
        assert "no current Rekor v2 log" in anchor(lambda _, config: edit_json(config, only_v1))
        assert not author.server.requests
        assert "cannot be reached" in anchor(move_log)
    assert author.anchor().code == 0


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not on PATH: conda-forge has it")
def test_cosign_verifies_our_bundle_offline(author, tmp_path):
    author.anchor()
    checkpoint, bundle = anchor_paths(author.log, Log.open(author.log).anchors[0].size)
    author.server.requests.clear()
    # The stand-in is its proxy, and would note and refuse any request.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HTTPS_PROXY": author.server.url}
    command = ["cosign", "verify-blob", *author.trust, "--use-signed-timestamps", "--bundle", bundle, checkpoint]
    accepted = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (accepted.returncode, accepted.stderr.strip()) == (0, "Verified OK")
    checkpoint.write_bytes(checkpoint.read_bytes() + b"\n")
    assert subprocess.run(command, env=environment, capture_output=True, check=False).returncode != 0
    assert not author.server.requests


def test_a_plan_that_draws_its_seeds_seals_but_has_no_verdict_until_it_is_anchored(author):
    assert refute("seal", "lab/crops", cwd=author.root).code == 0
    said = refute("judge", "lab/crops", "scores.csv", cwd=author.root)
    assert (said.code, "Run `refute anchor`" in said.text) == (12, True)
    with pytest.raises(SealError, match="Run `refute anchor`"):
        run_study(author.root, "lab/crops")


def test_existing_images_cannot_draw_seeds(tmp_path):
    with pytest.raises(PlanError, match="existing images already have their seeds"):
        painted.add_study(tmp_path, "paint/main", data={"seeds_from_anchor": True})


def test_the_run_the_receipt_and_the_judge_see_the_same_draw(finished):
    plan, claim = open_sealed(finished.root, "lab/crops").plan, read_receipt(finished.run).claim
    used = {int(line.split(",")[1]) for line in (finished.run / "scores.csv").read_text().splitlines()[1:]}
    assert used == set(plan.data.seeds) == set(claim.data["seeds"])
    assert used.isdisjoint({0, 1})
    assert claim.controls["seed"] == plan.controls.seed != 0 != plan.controls.planted_seed
    assert refute("judge", "lab/crops", finished.run / "scores.csv", cwd=finished.root).code != 12
    assert open_sealed(finished.root, "lab/main").plan.data.seeds == [0, 1]


def test_the_draw_is_the_documented_function_of_rekors_root_at_the_entry(author):
    author.anchor()
    root = stand_in.root_of(author.server.leaves[:-1])
    assert seeds(author) == [int.from_bytes(stand_in.sha256(b"refute/1/noise/%d/" % n + root)[:4]) for n in (0, 1)]


def test_drawn_seeds_differ_in_their_low_32_bits(author, monkeypatch):
    plan = open_sealed(author.root, "lab/crops").plan
    monkeypatch.setattr(plan_anchor, "count", lambda: iter([0, 0, 1]))
    first, second = plan_anchor.with_drawn_seeds(plan, b"root").data.seeds
    assert first != second and max(first, second) < 2**32


def test_seeds_cannot_be_shopped_for(author):
    projects.seal(author.root, "lab/reworded", lab_plan(statement="Reworded.", data={"seeds_from_anchor": True}))
    author.anchor()
    drawn, index = seeds(author), len(author.server.leaves) - 2
    assert open_sealed(author.root, "lab/reworded").plan.data.seeds == drawn
    projects.seal(author.root, "lab/more", lab_plan(statement="More."))
    anchor_file(author).unlink()
    (author.root / "prereg/lab/crops.seal.json").unlink()
    seal_plan(author.root, "lab/crops")
    assert "Anchored at" in author.anchor().text
    assert seeds(author) == drawn
    later_proof = [author.server.entry(index)]
    edit_json(anchor_file(author), lambda one: one["bundle"]["verificationMaterial"].update(tlogEntries=later_proof))
    assert seeds(author) == drawn


@pytest.mark.parametrize(
    "change",
    [
        lambda anchor: anchor["entry"].update(plan="0" * 64),
        lambda anchor: anchor.update(position=0),
        lambda anchor: anchor.update(checkpoint=anchor["checkpoint"].replace("refute-log", "other-log")),
        lambda anchor: anchor["bundle"]["verificationMaterial"]["tlogEntries"][0].update(logIndex="1"),
        lambda anchor: anchor.update(bundle=[]),
    ],
)
def test_a_broken_anchor_gives_no_seeds_and_can_be_restored(author, change):
    author.anchor()
    drawn = seeds(author)
    edit_json(anchor_file(author), change)
    with pytest.raises(SealError, match="delete this file"):
        seeds(author)
    anchor_file(author).unlink()
    assert (author.anchor(typed="").code, seeds(author)) == (0, drawn)
