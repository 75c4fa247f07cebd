import shlex
from pathlib import Path

import pytest

from refute.base.files import sha256
from refute.receipts.runs import write_run
from tests.support import painted, projects

WEIGHTS = sha256(b"weights")


@pytest.fixture
def runs(tmp_path):
    """Two runs of a study that pins a hub model, and one of a study that does not."""
    folder = tmp_path / "models/Reader"
    folder.mkdir(parents=True)
    (folder / "w.bin").write_bytes(b"weights")
    model = {"repo": "some/Reader", "revision": "abcdef12" * 5, "sha256": {"w.bin": WEIGHTS}}
    pinning = painted.add_study(tmp_path, "a/main", scorers={"clip": model})
    other = painted.add_study(tmp_path, "b/main")
    return [
        write_run(tmp_path / "artifacts", sealed, projects.run(sealed, folder.parent))
        for sealed in (pinning, pinning, other)
    ]


def test_a_model_commit_or_file_finds_every_receipt_that_pins_it(runs, refute):
    for query in ("some/Reader", "reader", "some/reader@abcdef1", "abcdef12", WEIGHTS, f"sha256:{WEIGHTS[:7].upper()}"):
        output = refute("stale", query)
        assert [run.name in output for run in runs] == [True, True, False], query
        assert output.count("rerun: pytest claims/a/test_main.py\n") == 2
    for query in ("some/reader@1234567", "read", WEIGHTS[:3], WEIGHTS[1:], ""):
        assert "0 of 3 receipts" in refute("stale", query)
    assert "3 of 3 receipts" in refute("stale", sha256(Path("readers.py").read_bytes()))


def test_the_command_suits_the_current_folder_and_artifacts(runs, refute, monkeypatch):
    Path("artifacts").rename("my runs")
    monkeypatch.chdir("claims")
    rerun = refute("stale reader --refute-artifacts '../my runs'").partition("rerun: ")[2].splitlines()[0]
    assert shlex.split(rerun) == ["pytest", "a/test_main.py", "--refute-artifacts=../my runs"]


def test_a_damaged_receipt_is_reported_and_hides_no_other(runs, refute):
    (runs[0] / "receipt.json").write_text("{")
    output = refute("stale reader", code=12)
    assert "1 of 3 receipts" in output and f"{runs[0].name}/receipt.json is damaged" in output
