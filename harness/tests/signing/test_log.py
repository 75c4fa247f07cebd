import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refute.base.errors import SigningError
from refute.plan.deviations import record_deviation
from refute.plan.sealing import open_sealed
from refute.signing import keys
from refute.transparency import merkle
from refute.transparency.log import Log
from tests.receipts.helpers import REPOSITORY, edit_json, files_of, lab_plan, run_study
from tests.signing import stand_in
from tests.support import projects
from tests.support.command import refute

APPEND = """
import sys
from pathlib import Path
from refute.signing.keeper import Keeper
from refute.signing.keys import Signer
from refute.transparency.log import Entry

root, key, mark = sys.argv[1:]
print(flush=True)
input()
for number in range(20):
    with Keeper.locked(Path(root), Signer.open(Path(root), Path(key))) as keeper:
        keeper.save(keeper.extended([Entry(kind="receipt", sha256=f"{mark}{number:063}")]))
"""


@given(st.integers(1, 70), st.data())
def test_proofs_agree_with_a_plain_recursive_tree(size, data):
    leaves, index = [bytes([n]) for n in range(size)], data.draw(st.integers(0, size - 1))
    tree, then = merkle.Tree(leaves), stand_in.root_of(leaves[: index + 1])
    proof = tree.inclusion_proof(index, size)
    assert (tree.root, proof) == (stand_in.root_of(leaves), stand_in.path_of(index, leaves))
    assert merkle.root_at_leaf(merkle.leaf_hash(leaves[index]), index, size, tree.root, proof) == then
    consistency, forked = tree.consistency_proof(index + 1), stand_in.root_of([*leaves[:index], b"other"])
    assert merkle.is_consistent(index + 1, then, size, tree.root, consistency)
    assert not merkle.is_consistent(index + 1, forked, size, tree.root, consistency)


def test_signing_adds_only_what_is_new_and_names_nothing(author):
    assert "signed: plan lab/main\nsigned: plan lab/crops\n" in author.sign().text
    first = Log.open(author.log)
    assert "signed: " not in author.sign().text
    assert Log.open(author.log).checkpoint == first.checkpoint
    record_deviation(author.root, "lab/main", open_sealed(author.root, "lab/main").seal.sha256, "Late.", "Nothing.")
    assert "signed: deviation from lab/main" in author.sign().text
    assert Log.open(author.log).extends(first.head)
    assert "lab/" not in json.dumps(json.loads((author.log / "log.json").read_text())["entries"])
    assert not author.server.requests


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the Linux folder for user settings")
def test_the_key_is_made_outside_the_project_for_its_owner_alone(author, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(author.home / "settings"))
    monkeypatch.delenv("REFUTE_PRIVATE_KEY", raising=False)
    assert refute("sign", cwd=author.root).code == 0
    key = author.home / "settings/refute/signing-key.pem"
    assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert not any(b"PRIVATE" in (author.root / name).read_bytes() for name in files_of(author.root))
    key.chmod(0o644)
    assert "chmod 600" in refute("sign", cwd=author.root).text
    assert "inside the project" in refute("sign", "--private-key", "key.pem", cwd=author.root).text
    assert "A log has one key" in author.sign().text


def test_no_key_is_made_where_git_would_take_it(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    with pytest.raises(SigningError, match="could be committed"):
        keys.Signer.open(tmp_path / "project", tmp_path / "key.pem")
    monkeypatch.setattr("platformdirs.user_config_path", lambda name: tmp_path / name)
    assert keys.Signer.open(tmp_path / "project").path.with_name(".gitignore").read_text().endswith("\n*\n")


def test_signing_leaves_the_users_git_settings_alone(author):
    author.log.mkdir()
    (author.log / ".gitignore").write_text("mine")
    assert author.sign().code == 0
    assert (author.log / ".gitignore").read_text() == "mine"


def test_a_key_that_two_make_at_once_is_one_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        signers = list(pool.map(lambda _: keys.Signer.open(tmp_path / "project", tmp_path / "key.pem"), range(8)))
    assert len({keys.fingerprint(signer.public) for signer in signers}) == 1


def test_two_processes_append_at_once(author):
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "env": os.environ | {"PYTHONPATH": str(REPOSITORY / "harness")},
    }
    both = [
        subprocess.Popen([sys.executable, "-c", APPEND, author.root, author.private_key, m], **options) for m in "ab"
    ]
    for process in both:
        process.stdout.readline()
    for process in both:
        os.write(process.stdin.fileno(), b"\n")
    for process in both:
        process.communicate()
    assert [process.returncode for process in both] == [0, 0]
    assert len(set(Log.open(author.log).entries)) == 40


@pytest.mark.parametrize("writes", range(2))
def test_a_crash_in_any_write_leaves_the_log_whole(author, monkeypatch, writes):
    author.sign()
    before, write, left = Log.open(author.log).head, Path.write_bytes, iter(range(writes))
    projects.seal(author.root, "lab/more", lab_plan(statement="More."))

    def crashing(path, data):
        if next(left, None) is None:
            write(path, data[: len(data) // 2])
            raise OSError("the disk is gone")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", crashing)
        assert "the disk is gone" in author.sign().text
    assert Log.open(author.log).extends(before)
    assert (author.sign().code, Log.open(author.log).head.size) == (0, 3)


def test_an_edited_or_turned_back_log_is_not_signed_again(author):
    author.sign()
    older = shutil.copy(author.log / "log.json", author.home)
    projects.seal(author.root, "lab/more", lab_plan(statement="More."))
    author.sign()
    edit_json(author.log / "log.json", lambda log: log["entries"].reverse())
    assert "entries do not match its checkpoint" in author.sign().text
    shutil.copy(older, author.log)
    assert "lacks entries that this key has signed" in author.sign().text


def test_a_damaged_run_is_left_out_and_costs_no_other_its_signature(finished):
    damaged, whole = run_study(finished.root, "lab/main"), run_study(finished.root, "lab/main")
    (damaged / "scores.csv").write_text("")
    said = finished.sign()
    assert (said.code, f"not signed: {damaged}: scores.csv" in said.text) == (12, True)
    assert "note: the log holds 1 other receipt(s) of this plan" in refute("verify", whole, *finished.key).text
