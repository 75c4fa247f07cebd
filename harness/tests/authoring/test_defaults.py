"""The faults that the defaults must not have, on the lab, in designs that are cut down but for what is at stake."""

import json
from pathlib import Path

import pytest
import tomlkit

from refute.lab.prompts import CONCEPTS
from refute.lab.species import TEST
from refute.plan.reading import read_plan
from refute.plan.sealing import open_sealed
from refute.receipts.runs import write_run
from refute.verdict import Verdict
from tests.support import projects

pytestmark = pytest.mark.slow
SMALL = {
    "data": {"seeds": [0]},
    "calibration": {"seeds": [0]},
    "reference": {"seeds": [0]},
    "controls": {"count": 3, "fakes": 2},
}


@pytest.fixture
def run(refute):
    def study(concept, options, name="main", **changes):
        positive, negative = (f"a photo of an animal {phrase}" for phrase in CONCEPTS[concept])
        refute(f"new it --preset lab {options}", "--positive", positive, "--negative", negative)
        claim = Path("prereg/it/_claim.toml")
        claim.write_text(
            tomlkit.dumps(projects.merged(projects.merged(tomlkit.parse(claim.read_text()).unwrap(), SMALL), changes))
        )
        refute("seal it")
        sealed = open_sealed(Path.cwd(), f"it/{name}")
        result = projects.run(sealed)
        return result, write_run(Path("artifacts").resolve(), sealed, result)

    return study


def test_a_sibling_is_reported_and_is_no_control(run, refute):
    result, folder = run("eyes_shut", "--feature 1211 --mask full", controls={"candidates_per_control": 1})
    assert result.judgement.verdict is Verdict.PASS
    assert result.evidence.steering.siblings["366"] == pytest.approx(0.69, abs=0.01)
    assert "random_366," not in result.files["scores.csv"]
    assert "366 (cosine 0.69)" in refute("verify", folder)


@pytest.mark.parametrize(
    ("concept", "feature", "verdict"), [("mouth", 1001, Verdict.INCONCLUSIVE), ("hat", 1563, Verdict.PASS)]
)
def test_with_no_crop_study_a_close_up_does_not_pass_and_a_hat_does(run, concept, feature, verdict):
    Path("own.txt").write_text("\n".join(f"a photo of a {animal}" for animal in [*TEST][:15]))
    result, _ = run(concept, f"--feature {feature} --prompts own.txt")
    assert result.judgement.verdict is verdict
    assert ("--detect" in result.judgement.reason) == (verdict is Verdict.INCONCLUSIVE)


def test_a_crop_study_is_calibrated_within_its_gates(run):
    result, _ = run("mouth", "--feature 1001 --mask full", "crops")
    *_, strongest = result.evidence.steering.calibration
    assert strongest.rises["log_area"] > 0.41 and result.evidence.steering.strength < strongest.strength
    assert result.judgement.verdict is Verdict.FAIL


def test_night_gets_the_full_grid_says_so_and_reproduces(run, refute):
    result, folder = run("night", "--feature 1853")
    assert result.figures["scorers"]["clip"]["effects"]["target"] > 5
    assert "on the full grid, which did better" in refute("verify", folder)
    refute("reproduce --device cpu --pairs 1", folder)
    refute("report it")
    assert "on the full grid" in Path("artifacts/it/report.html").read_text()


def test_a_mask_that_was_asked_for_is_kept(run):
    result, _ = run("night", "--feature 1853 --mask centre")
    assert not result.evidence.steering.full_mask


def test_close_ups_cannot_be_left_to_a_study_that_is_not_there(new, refute):
    new("--feature 1563")
    Path("prereg/hat/crops.toml").unlink()
    assert "hat/crops is no crop study" in refute("seal hat", code=12)


def test_power_takes_the_noise_that_a_screen_saw(refute):
    positive, negative = (f"a photo of an animal {phrase}" for phrase in CONCEPTS["eyes_shut"])
    refute("new it --preset lab --controls 5", "--positive", positive, "--negative", negative)
    refute("screen it --top 3 --features 366,1200-1230")
    claim = Path("prereg/it/_claim.toml")
    claim.write_text(claim.read_text().replace("# feature = 0", "feature = 1211"))
    for study in ("main", "crops"):
        report = json.loads(refute(f"power it/{study} --json --no-sizes --datasets 1"))
        assumed = report["assumptions"]
        assert {assumed["sources"][name] for name in ("control_sd", "fake_sd", "pair_sd")} == {"screen"}
        # Of these 32, features 366, 1211 and 1225 close the eyes.
        assert (assumed["sibling_share"], assumed["sibling_effect"]) == pytest.approx((2 / 32, 1), rel=0.1)
        assert 32 in [row["screened"] for row in report["rows"]]


def test_a_removal_is_written_on_prompts_that_show_what_it_removes(new):
    texts = "--positive 'a photo of an animal without a hat' --negative 'a photo of an animal wearing a hat'"
    new(f"--edit remove --feature 1563 {texts}")
    plan = read_plan(Path.cwd(), "hat/crops").plan
    assert all(
        "wearing a hat" in text for part in (plan.data, plan.calibration, plan.reference) for text in part.prompts
    )
    assert plan.prompt_sets["calibration"][5:7] == [
        "a photo of a goat without a hat",
        "a photo of a goat wearing a hat",
    ]

    Path("own.txt").write_text("\n".join(f"A {animal} in a party hat, smiling" for animal in TEST))
    assert "--concept" in new(f"--edit remove --feature 1563 --prompts own.txt {texts}", name="own", code=12)
    new(f"--edit remove --feature 1563 --prompts own.txt --concept 'in a party hat' {texts}", name="own")
    data = read_plan(Path.cwd(), "own/main").plan.data
    assert data.subject_of(data.prompts[0]) == "A dog, smiling"


def test_a_repeated_feature_option_makes_a_set(new, refute):
    new("--feature 1563 --feature 1211 --edit clamp")
    assert [one.feature for one in read_plan(Path.cwd(), "hat/main").plan.intervention.members] == [1563, 1211]
    assert "one at a time" in refute("screen hat", code=12)
