import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from refute.plan.sealing import open_sealed
from tests.support import painted

CLAIM, MAIN = Path("prereg/hat/_claim.toml"), Path("prereg/hat/main.toml")


def seals():
    return sorted(path.name for path in Path("prereg").rglob("*.seal.json"))


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


@pytest.fixture
def hat(new):
    new("--feature 1563")


@pytest.mark.parametrize("names", ["hat", "hat/", "prereg/hat", "claims/hat/", "hat/crops prereg/hat/main.toml hat"])
def test_a_whole_claim_is_sealed_with_advice(hat, refute, names):
    output = refute(f"seal {names}")
    assert seals() == ["crops.seal.json", "main.seal.json"]
    digest = open_sealed(Path.cwd(), "hat/main").seal.sha256
    assert f"sha256 {digest}\n  Among its controls, luck alone comes first 1 time in 100" in output
    assert output.count("`refute anchor`") == 1
    assert refute(f"seal {names}").count("already sealed") == 2


def test_a_claim_with_no_feature_yet_is_not_sealed(new, refute):
    new()
    assert "_claim.toml: intervention: feature is missing" in refute("seal hat", code=12)
    assert "there is no plan in" in refute("seal hats", code=12)


@pytest.mark.parametrize(
    ("section", "source", "message"),
    [
        ("rule", "def own(:", "own.py: cannot be loaded: SyntaxError"),
        ("rule", "import sys; sys.exit(0)", "own.py: cannot be loaded: SystemExit"),
        ("rule", "def other(): pass", "defines no 'own'"),
        ("rule", "def own(table): pass", "must take (table, plan, scorer, arm)"),
        ("scorer", "class own: pass", "must take (folder, device)"),
        ("scorer", "class own:\n def __init__(self, folder, device): pass", "has no method similarity"),
    ],
)
def test_faulty_code_in_one_study_leaves_all_unsealed(hat, refute, section, source, message):
    Path("own.py").write_text(source)
    scorer = 'own = 1.0\n[scorers.own]\nkind = "custom"\ncode = "own.py:own"\n'
    append(MAIN, scorer if section == "scorer" else '[rules.own]\nmine = "own.py:own"\n')
    assert message in refute("seal hat", code=12)
    assert not seals()


def test_a_black_mask_is_refused(new, refute):
    Image.new("L", (8, 8), 255).save("mask.png")
    new("--feature 1 --mask mask.png")
    Image.new("L", (8, 8)).save("mask.png")
    assert "mask.png is all black" in refute("seal hat", code=12)


def test_local_weights_are_checked_if_they_are_there(new, refute):
    Path("probe").mkdir()
    np.save("probe/d.npy", np.ones(96))
    new("--sae probe --site down_blocks.2.attentions.1")
    np.save("probe/d.npy", -np.ones(96))
    assert "but the plan pins" in refute("seal hat", code=12)
    shutil.rmtree("probe")
    assert "there is no folder probe yet" in refute("seal hat")


def test_a_manifest_may_precede_its_images_but_may_not_lack_a_row(new, refute):
    painted.paint(Path("images"), 4, 0, 0)
    new("--images images/manifest.csv --origin Painted.")
    rows = Path("images/manifest.csv").read_text()
    Path("images/manifest.csv").write_text(rows.rpartition("\n")[0])
    assert "there is no row for 'a photo of animal 7', seed 1, random_3" in refute("seal hat", code=12)
    Path("images/manifest.csv").write_text(rows)
    Path("images/0_target.png").unlink()
    assert "line 3: there is no file" in refute("seal hat", code=12)
    for image in Path("images").glob("*.png"):
        image.unlink()
    assert "None of the files" in refute("seal hat")


def test_an_amendment_pins_its_chain_and_says_what_was_seen(hat, refute):
    assert "is not sealed" in refute("seal hat/crops --amend wider", code=12)
    refute("seal hat")
    refute("seal hat/crops --amend wider")
    assert "amendment.seen: is missing" in refute("seal hat", code=12)
    path = Path("prereg/hat/wider.toml")
    path.write_text(path.read_text().replace('# seen = ""', 'seen = "Nothing."').replace("# follows_up", "follows_up"))
    append(path, "[measure]\ncrop_scale = 2.0\n")
    refute("seal hat")
    refute("seal hat/wider --amend again --seen", seen := 'The "scores",\nall of them. \\ \x1b')
    refute("seal hat/again")
    again = open_sealed(Path.cwd(), "hat/again")
    assert [plan.study for plan in again.chain] == ["hat/crops", "hat/wider", "hat/again"]
    assert (again.plan.measure.crop_scale, again.plan.amendment.seen) == (2.0, seen)
    assert (again.follows_up, again.chain[1].follows_up) == (None, "hat/crops")
    assert 'class TestAgain(CropStudy):\n    plan = "hat/again"' in Path("claims/hat/test_again.py").read_text()


def test_an_amendment_overwrites_nothing(hat, refute):
    refute("seal hat")
    Path("claims/hat/test_next.py").write_text("mine")
    for name in ("crops", "next"):
        assert "exists, so nothing was written" in refute(f"seal hat/main --amend {name}", code=12)
    assert "is not a study's name" in refute("seal hat/main --amend ../out", code=12)
    assert not Path("prereg/hat/next.toml").exists()
    assert refute("seal hat").count("already sealed") == 2


def test_parents_are_sealed_before_their_amendments(hat, refute):
    refute("seal hat/main")
    refute("seal hat/main --amend a --seen Nothing.")
    Path("prereg/hat/main.seal.json").unlink()
    refute("seal hat")
    assert seals() == ["a.seal.json", "crops.seal.json", "main.seal.json"]


def test_a_published_hash_is_checked_against_the_text_and_not_the_seal(hat, refute):
    refute("seal hat")
    digest = open_sealed(Path.cwd(), "hat/main").seal.sha256
    assert "hat/main: matches" in refute("seal hat/main --check", f"sha256 {digest.upper()}")
    assert "give the whole hash" in refute(f"seal hat/main --check {digest[:8]}", code=12)
    append(CLAIM, "# a later thought\n")
    assert "DOES NOT MATCH" in refute(f"seal hat/main --check {digest}", code=1)


def test_a_deviation_needs_one_study_and_what_was_seen(hat, refute):
    refute("seal hat")
    assert "takes one study" in refute("seal hat --deviation Late. --seen Nothing.", code=12)
    assert "what had been seen" in refute("seal hat/main --deviation Late.", code=12)
    refute("seal hat/main --deviation Late. --seen Nothing.")
    assert [one.what for one in open_sealed(Path.cwd(), "hat/main").deviations] == ["Late."]


def test_a_git_blob_id_pins_a_file_as_a_sha256_does(new, refute):
    np.save("d.npy", np.ones(96))
    new("--sae d.npy --site down_blocks.2.attentions.1")
    blob = subprocess.run(["git", "hash-object", "d.npy"], check=True, capture_output=True, text=True).stdout.strip()
    models = Path("prereg/hat/_models.toml")
    pin = f'[featurizer.git_blob]\n"d.npy" = "{blob}"'
    models.write_text(re.sub(r'\[featurizer\.sha256\]\n"d\.npy" = ".*"', pin, models.read_text()))
    np.save("d.npy", -np.ones(96))
    assert f"but the plan pins {blob}" in refute("seal hat", code=12)
    np.save("d.npy", np.ones(96))
    refute("seal hat")
