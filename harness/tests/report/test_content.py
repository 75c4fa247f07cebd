import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refute.base.files import sha256
from refute.plan.sealing import open_sealed
from refute.receipts.store import Store
from refute.report.plotting import linear_axis, ratio_axis
from refute.report.text import fixed, value_and_threshold
from refute.rules.judge import listed_checks
from refute.verdict import Finding
from tests.report import runs
from tests.report.reading import answer, headline, page, section, text
from tests.support import painted, projects


def shown_images(markup):
    return re.findall(r'<image id="i(\w+)"', markup)


def test_the_selection_is_fixed_by_the_plan_and_shows_the_strongest_control(tmp_path):
    run = runs.write(runs.seal(tmp_path), images=96, effects={"random_3": 2})
    prompts = [painted.PROMPTS[at] for at in (0, 1, 2, 4, 5, 6)]
    due = [
        row["image"][:16]
        for row in runs.table(run)
        if row["prompt"] in prompts and row["seed"] == "0" and row["arm"] not in ("random_1", "random_2")
    ]
    markup = page(tmp_path)
    assert sorted(shown_images(markup)) == sorted(due)
    assert "you can no longer serve as a blind rater" in markup


def test_images_can_be_left_out(tmp_path):
    runs.write(runs.seal(tmp_path, crops=True))
    markup = page(tmp_path, images=False)
    assert "data:image" not in markup
    assert "Images were left out" in markup


def test_an_altered_or_pruned_image_is_missing_and_the_verdict_stands(tmp_path):
    run = runs.write(runs.seal(tmp_path, crops=True), images=96)
    store, (baseline, target, *_) = Store.of(tmp_path / "artifacts"), runs.table(run)
    shutil.copy(store.image_path(baseline["image"]), store.image_path(target["image"]))
    markup = page(tmp_path)
    assert len(shown_images(markup)) == 23
    assert "1 of the selected images" in markup
    shutil.rmtree(store.folder)
    markup = page(tmp_path, recheck=True)
    assert "24 of the selected images" in markup
    assert headline(markup).startswith("PASS")


CAVEATS = {
    "A slim lead": {"effects": {"random_2": 3.8}},
    "A control passed": {"effects": {"random_2": 3}},
    "Boxes fill the frame": {"area": 0.92},
    "Steering changes size": {"zoom": 1.3},
    "The size term makes the effect": {"zoom": 1.2, "slope": -22},
    "Not tested at unchanged size": {"zoom": 2},
    "Dropped pairs": {"undetected": 1},
}


@pytest.mark.parametrize("caveat", CAVEATS)
def test_a_caveat_appears_only_when_the_data_calls_for_it(tmp_path, caveat):
    sealed = runs.seal(tmp_path, crops=True)
    runs.write(sealed)
    assert caveat not in section(page(tmp_path), "caveats")
    runs.write(sealed, **CAVEATS[caveat])
    assert caveat in section(page(tmp_path), "caveats")


def test_published_figures_stand_apart_from_measured_ones(tmp_path):
    published = {"verdict": "FAIL", "effect": {"clip": 5.057}, "matched_pairs": 31, "mood": "fine"}
    sealed = runs.seal(
        tmp_path, crops=True, published=published, ours={"noise": "From the CPU."}, replication="Written later."
    )
    result = runs.result(sealed)
    runs.write(sealed, result)
    markup, effect = page(tmp_path), result.figures["scorers"]["clip"]["effects"]["target"]
    assert (
        "Published Measured here verdict FAIL PASS matched pairs 31 16 mood fine not measured "
        f"effect: clip 5.057 {effect:.2f} Choices that are ours noise ours From the CPU."
    ) in section(markup, "published")
    assert "A replication.</b> Written later." in markup


@pytest.mark.parametrize(
    "study", ["feature_7446/main", "feature_7446/amendment_2", "feature_7446/amendment_3", "feature_9820/crops"]
)
def test_each_figure_that_a_shipped_plan_quotes_has_a_counterpart(tmp_path, study):
    shutil.copytree(Path(__file__).parents[3] / "prereg", tmp_path / "prereg")
    runs.write(open_sealed(tmp_path, study))
    compared = section(page(tmp_path, study.split("/")[0]), "published")
    assert "Measured here verdict" in compared
    assert "not measured" not in compared
    uses_grounding_dino = study.endswith(("amendment_3", "crops"))
    assert ("5.21, had a fault in Grounding DINO" in compared) == uses_grounding_dino


def test_exploratory_effects_and_caveats_agree_with_an_effect_that_is_capped_at_its_raw_mean(tmp_path):
    sealed = runs.seal(tmp_path, **runs.STRICT_CROPS)
    result = runs.result(sealed, effects={"target": 40 * np.log(1.34)}, zoom=1.34, slope=-40)
    runs.write(sealed, result)
    markup, effect = page(tmp_path), result.figures["scorers"]["clip"]["effects"]["target"]
    assert result.figures["exploratory"]["without_full_frame_pairs"]["effects"]["clip"] > 5 > abs(effect)
    assert re.findall(r" 16 (\S+)", section(markup, "exploratory")) == [fixed(effect)] * 2
    assert "plain mean change" in section(markup, "caveats")
    assert "leans on" not in section(markup, "caveats")
    runs.write(sealed, zoom=1.34, slope=40)
    assert "leans on the fitted size term" in section(page(tmp_path), "caveats")


@pytest.mark.parametrize("design", [{}, {"crops": True}, runs.STRICT_CROPS], ids=["whole", "crops", "strict"])
def test_the_lead_over_the_best_control_has_a_unit_and_an_interval_with_its_level(tmp_path, design):
    runs.write(runs.seal(tmp_path, **design), effects={"random_2": 1.5}, slope=20)
    said = re.search(r"(\S+) points lead over the best control 95% interval (\S+) to (\S+)", headline(page(tmp_path)))
    lead, low, high = map(float, said.groups())
    assert low < lead < high
    assert lead == pytest.approx(2.5, abs=0.6)


def test_an_amendment_says_what_it_changed(tmp_path):
    parents = {"main": runs.seal(tmp_path).seal.sha256}
    changes = {"rules": {"min_effect": {"clip": 1.999}}, "data": {"seeds": [0, 1, 7]}}
    runs.write(runs.seal(tmp_path, "demo/again", amendment={"parents": parents, "seen": "Nothing."}, **changes))
    said = "Its changes from main: data.seeds: adds 7 rules.min_effect.clip: from 2.0 to 1.999 Seen by then"
    assert said in section(page(tmp_path), "history")


def test_a_strength_that_the_plan_fixes_does_not_read_as_a_deviation(tmp_path):
    shutil.copytree(Path(__file__).parents[3] / "prereg", tmp_path / "prereg")
    runs.write(open_sealed(tmp_path, "feature_7446/amendment_2"))
    assert "The sealed plan fixes the strength, at 2, so this curve decided nothing" in text(
        page(tmp_path, "feature_7446")
    )


def test_a_fail_is_told_without_codes_or_a_chance_level_and_every_term_is_explained(tmp_path):
    two = {"scorers": {"siglip": painted.COLOUR}, "rules": {"min_effect": {"siglip": 2.0}}}
    runs.write(runs.seal(tmp_path, published={"fvu": 0.5}, **two), effects={"random_2": 6})
    markup = page(tmp_path)
    assert "but it comes in place 2 among its controls, and had to come first" in answer(markup)
    assert not re.search(r"\b[PR]\d\b|luck|%\)", answer(markup) + headline(markup))
    assert "Do the scorers agree?" not in text(markup)
    assert {"Planted fake", "Arm", "FVU", "L0"} <= set(re.findall("<dt>(.*?)</dt>", markup.partition('id="terms"')[2]))


def test_studies_of_the_same_images_share_a_gallery_and_others_are_folded_away(tmp_path):
    first = runs.result(runs.seal(tmp_path, crops=True))
    for study in "demo/main", "demo/again":
        runs.write(runs.seal(tmp_path, study, crops=True), first)
    assert page(tmp_path).count('class="gallery"') == 1
    runs.write(runs.seal(tmp_path, "demo/other"))
    assert [part.count('class="gallery"') for part in page(tmp_path).split('<details class="further">')] == [1, 1]


def test_a_rule_of_the_users_own_is_shown_as_theirs(tmp_path):
    (tmp_path / "own.py").write_text(
        "from refute.verdict import Finding\nrule = lambda *given: Finding.of(False, 3, 7, 'too few teeth')"
    )
    runs.write(runs.seal(tmp_path, rules={"own": {"teeth": "own.py:rule"}}))
    assert "Does the plan's own rule hold? teeth[clip] fail 3 7 too few teeth" in section(page(tmp_path), "evidence")


def test_the_strict_rules_are_all_shown(tmp_path):
    sealed = runs.seal(tmp_path, **runs.STRICT_CROPS)
    runs.write(sealed)
    markup = page(tmp_path)
    assert re.findall(r'data-check="(.*?)"', markup) == [str(check) for check in listed_checks(sealed.plan)]
    assert "Second detector finds a box in 100% of images" in section(markup, "evidence")


def test_a_study_that_made_its_images_shows_how(tmp_path, models):
    sealed = projects.seal(tmp_path, "demo/main", projects.whole_image_plan(models, published={"fvu": 0.53}))
    result = projects.run(sealed, models)
    runs.write(sealed, result)
    markup, steering = page(tmp_path), result.evidence.steering
    assert f"at magnitude {steering.magnitude:,.2f}" in section(markup, "evidence")
    assert 'aria-label="Calibration"' in markup
    assert "Strength at the top of its grid" in section(markup, "caveats")
    assert f"FVU 0.53 {steering.reference.fvu:,.2f}" in section(markup, "published")
    assert all(digest in markup for one in result.evidence.weights.values() for digest in one.files.values())


def test_a_plain_direction_has_no_densities_and_weaker_controls(tmp_path, models):
    from tests.support import shrunken

    np.save(tmp_path / "d.npy", np.ones(shrunken.WIDTH))
    direction = {"kind": "direction", "path": ".", "file": "d.npy", "features": 1}
    direction["sha256"] = {"d.npy": sha256((tmp_path / "d.npy").read_bytes())}
    sealed = projects.seal(tmp_path, "demo/main", projects.whole_image_plan(models) | {"featurizer": direction})
    runs.write(sealed, projects.run(sealed, models))
    markup = page(tmp_path)
    assert "Direction 0 of" in section(markup, "evidence")
    assert not {"FVU", "Density"} & set(section(markup, "evidence").split())
    assert "Weaker controls" in section(markup, "caveats")


def test_a_large_claim_of_noisy_images_stays_under_5_mb(tmp_path):
    six = {"data": {"prompts": painted.PROMPTS[:6], "seeds": [0]}, "controls": {"count": 1}}
    for number in range(4):
        runs.write(runs.seal(tmp_path, f"demo/s{number}", crops=True, **six), size=(288, 288))
    prompts = [f"prompt {number} " * 20 for number in range(100)]
    large = {"data": {"prompts": prompts, "seeds": [0]}, "controls": {"count": 120}}
    runs.write(runs.seal(tmp_path, "demo/large", crops=True, **large))
    for number in range(4, 9):
        runs.write(runs.seal(tmp_path, f"demo/s{number}", crops=True, **six))
    markup = page(tmp_path)
    assert len(shown_images(markup)) == 4 * 24
    assert len(markup.encode()) < 5_000_000
    assert "70 more lie between" in markup
    assert headline(markup, "s8").startswith("PASS")


def test_the_command_rebuilds_pages_and_index_without_torch(tmp_path):
    runs.write(runs.seal(tmp_path))
    command = [sys.executable, "-X", "importtime", "-m", "refute", "report", "claims/demo/", "--no-images"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    report, index = (tmp_path / "artifacts" / name for name in ("demo/report.html", "index.html"))
    assert done.stdout.splitlines() == [str(report), str(index)]
    assert "data:image" not in report.read_text("utf-8")
    assert not re.search(r"\| +(torch|matplotlib|scipy)$", done.stderr, re.M)


def test_a_near_miss_does_not_read_as_a_tie():
    assert value_and_threshold(Finding.of(False, 1.9996, 2, "")) == ("1.9996", "2")


@given(st.lists(st.floats(-1e12, 1e12), max_size=5), st.lists(st.floats(-20, 20), max_size=5))
def test_an_axis_holds_its_values_and_has_labelled_ticks(values, logs):
    for axis, held in (linear_axis("", values), values), (ratio_axis("", logs), logs):
        assert all(0 <= axis.share(value) <= 1 for value in [*held, *axis.ticks])
        assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8
