import hashlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from refute.base import project
from refute.base.errors import SealError
from refute.plan.deviations import record_deviation
from refute.plan.sealing import open_sealed, seal_plan
from tests.support import projects

ROOT = Path(__file__).parents[3]
MAIN, THIRD = "feature_7446/main", "feature_7446/amendment_3"


def append(path, text):
    path.write_text(path.read_text() + text)


def test_every_plan_of_this_project_is_sealed_and_intact():
    studies = [f"{path.parent.name}/{path.stem}" for path in ROOT.glob("prereg/[!_]*/[!_]*.toml")]
    assert {"feature_4045/crops", "feature_4071/crops", "feature_9820/crops", "feature_4977/main"} < set(studies)
    assert [open_sealed(ROOT, study).study for study in studies] == studies


def test_the_follow_ups_keep_the_published_rules_and_strength():
    third = open_sealed(ROOT, THIRD).plan
    plans = [open_sealed(ROOT, f"feature_{feature}/crops").plan for feature in (4045, 4071, 9820)]
    for plan in plans:
        assert plan.rules == third.rules.model_copy(update={"max_subject_drop": 5.0})
        assert (plan.intervention.magnitude, len(plan.data.pairs()), plan.controls.count) == (583.23, 100, 20)
        assert {"prompts", "text_pair", "detector", "strengths"} <= plan.ours.keys()
    assert [plan.controls.named for plan in plans] == [[], [], [9921]]
    assert len({plan.controls.planted_seed for plan in plans}) == 3


def test_the_hash_is_that_of_the_checksum_listing(root):
    names = ["_shared/goodfire_sae", "_shared/sdxl_turbo", "feature_7446/_images", "feature_7446/main"]
    paths = [f"prereg/{name}.toml" for name in names]
    listing = "".join(f"{hashlib.sha256((root / path).read_bytes()).hexdigest()}  {path}\n" for path in paths)
    assert open_sealed(root, MAIN).seal.sha256 == hashlib.sha256(listing.encode()).hexdigest()


@pytest.mark.parametrize("name", ["feature_7446/amendment_3", "_shared/sdxl_turbo", "feature_7446/main"])
@pytest.mark.parametrize("opener", [open_sealed, seal_plan])
def test_a_comment_in_the_plan_its_inheritance_or_a_parent_breaks_the_seal(root, name, opener):
    append(root / f"prereg/{name}.toml", "# harmless\n")
    with pytest.raises(SealError, match=f"{name}.toml changed after"):
        opener(root, THIRD)


@pytest.mark.parametrize("name", ["rule.py", "mask.png"])
def test_the_seal_covers_the_files_that_a_plan_names(read, root, name):
    for file in ("rule.py", "mask.png"):
        (root / file).write_text("")
    mask = {"mask": {"image": "mask.png"}}
    read(without="intervention.mask", intervention=mask, rules={"own": {"mine": "rule.py:f"}})
    seal_plan(root, "mine/study")
    append(root / name, " ")
    with pytest.raises(SealError, match=f"{name} changed after"):
        open_sealed(root, "mine/study")


def test_sealing_again_keeps_the_first_time(read, root):
    read()
    with pytest.raises(SealError, match="is not sealed"):
        open_sealed(root, "mine/study")
    assert seal_plan(root, "mine/study").seal == seal_plan(root, "mine/study").seal


def test_resealing_a_changed_parent_breaks_its_amendments(root):
    append(root / "prereg/feature_7446/main.toml", "# changed\n")
    project.seal_path(root, MAIN).unlink()
    seal_plan(root, MAIN)
    with pytest.raises(SealError, match=r"amendment\.parents\.main pins"):
        open_sealed(root, THIRD)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"sha256": "0" * 64}, "not the seal"), ({"study": "a/b"}, "not the seal"), ({"format": 3}, "Upgrade")],
)
def test_an_edited_seal_is_refused(root, change, message):
    path = project.seal_path(root, MAIN)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SealError, match=message):
        open_sealed(root, MAIN)


def test_an_amendment_knows_its_chain(root):
    third = open_sealed(root, THIRD)
    assert [plan.study for plan in third.chain] == [MAIN, "feature_7446/amendment_2", THIRD]
    assert third.follows_up == "feature_7446/amendment_2"


def test_a_plan_cannot_be_its_own_parent(root):
    amendment = {"seen": "Nothing.", "parents": {"loop": "0" * 64}}
    projects.write_plan(root, "feature_7446/loop", {"inherits": "main.toml", "amendment": amendment})
    with pytest.raises(SealError):
        seal_plan(root, "feature_7446/loop")
    assert not project.seal_path(root, "feature_7446/loop").exists()


@pytest.fixture
def deviations(root):
    digest = open_sealed(root, MAIN).seal.sha256
    return [record_deviation(root, MAIN, digest, what, "Nothing.") for what in ("First.", "Second.")]


def test_deviations_chain_from_the_plan_and_leave_its_hash_alone(root, deviations):
    sealed = open_sealed(root, MAIN)
    assert list(sealed.deviations) == deviations
    assert [one.parent for one in deviations] == [sealed.seal.sha256, deviations[0].sha256]


def test_an_edited_or_skipped_deviation_is_refused(root, deviations):
    first = root / "prereg/feature_7446/main.deviation-1.json"
    first.write_text(first.read_text().replace("First.", "Other."))
    with pytest.raises(SealError, match="changed after it was recorded"):
        open_sealed(root, MAIN)
    first.unlink()
    with pytest.raises(SealError, match=r"deviation-1\.json: no such file"):
        open_sealed(root, MAIN)


def test_trap_a_clone_with_autocrlf_is_still_sealed(root, deviations):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *identity, *arguments], cwd=root, env=environment, check=True, capture_output=True)

    for command in ("init", "add prereg", "commit -m plans", "clone -c core.autocrlf=true . clone"):
        git(*command.split())
    assert b"\r\n" in (root / "clone/prereg/feature_7446/main.toml").read_bytes()
    clone = open_sealed(root / "clone", THIRD)
    assert (clone.seal, list(clone.chain[0].deviations)) == (open_sealed(root, THIRD).seal, deviations)
