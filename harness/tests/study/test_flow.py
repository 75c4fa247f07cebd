"""Controls, calibration and arms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from refute.base.errors import ExperimentError
from refute.compute.jobs import Generate
from refute.compute.reference import observe
from refute.models.featurizers.goodfire import BatchTopK
from refute.plan.design import Controls
from refute.receipts.schema import CALIBRATION_SCORES
from refute.study.controls import matched_controls
from tests.models import helpers
from tests.support.projects import crop_plan, whole_image_plan
from tests.support.shrunken import SAE_FILE


@given(st.lists(st.integers(0, 500), min_size=60, max_size=90), st.integers(0, 99))
def test_controls_are_distinct_live_features_among_the_nearest_in_log_density(counts, seed):
    active = [40, 0, *counts, *range(1, 16)]
    chosen = matched_controls(active, 0, Controls(count=4, named=[1], seed=seed))
    distances = sorted(abs(np.log(count / 40)) for count in active[2:] if count)
    assert len(set(chosen)) == 4
    assert chosen[0] == 1
    assert all(abs(np.log(active[feature] / 40)) <= distances[14] + 1e-12 for feature in chosen[1:])
    assert chosen == matched_controls(active, 0, Controls(count=4, named=[1], seed=seed))


def test_controls_that_cannot_be_matched_say_to_widen_the_reference():
    with pytest.raises(ExperimentError, match=r"only 9 other features.*Widen reference.prompts"):
        matched_controls([5] * 10, 0, Controls(count=2))


@pytest.mark.parametrize("difference", [False, True])
def test_reference_figures_against_plain_arithmetic(models, difference):
    generator, sae = helpers.generator(models), BatchTopK.load(models / "sae" / SAE_FILE, 10)
    site, _ = helpers.steering(generator)
    pairs, seen = [("a dog", 0), ("a cat", 1), ("a fox", 2)], []
    with torch.no_grad():
        basis = replace(generator.basis(site, sae, pairs), reads="output_minus_input" if difference else "output")
        result = observe(generator, basis, site, pairs)
        for pair in pairs:
            generator.observe([pair], site, lambda _, given, made: seen.append((given, made)))
    read = [made - given if difference else made for given, made in seen]
    features, patches = torch.cat([sae.encode(image) for image in read]), torch.cat(read)
    fvu = (patches - sae.decode(features)).square().sum() / (patches - patches.mean(0)).square().sum()
    reference = result["reference"]
    assert result["active"] == (features > 0).sum(0).tolist()
    assert reference["median_norm"] == pytest.approx(np.median([made.norm(dim=1) for _, made in seen]), rel=1e-4)
    assert [reference["fvu"], reference["fvu_by_scale"]["1"], reference["l0"]] == pytest.approx(
        [fvu.item(), fvu.item(), 10], rel=1e-3
    )


def test_trap_densities_and_controls_are_the_same_at_any_batch_size(study, models):
    small, large = (study(whole_image_plan(models, model={"batch": batch})).evidence.steering for batch in (2, 24))
    assert (small.batch, large.batch) == (2, 5)
    assert small.densities == large.densities


def test_calibration_pairs_share_a_batch_and_score_as_they_do_alone(study, models, started, rows):
    calibration = {"prompts": ["a goat", "a fox", "a pig"], "strengths": [1.0]}
    together = study(whole_image_plan(models, calibration=calibration))
    assert [(len(job.pairs), job.spare) for job in started if isinstance(job, Generate)][:2] == [(2, 0), (1, 1)]
    alone = study(whole_image_plan(models, calibration=calibration, model={"batch": 2}), stock=True)
    found, due = ([float(row["clip"]) for row in rows(one, CALIBRATION_SCORES)] for one in (together, alone))
    assert len(set(due)) == 6 and found == pytest.approx(due, abs=0.02)


def test_trap_a_zero_strength_arm_is_its_baseline_bit_for_bit_also_after_a_resume(study, models, tmp_path, rows):
    plan = whole_image_plan(models, intervention={"strength": 0.0}, model={"batch": 2})
    first = study(plan)
    assert len({row["image"] for row in rows(first)}) == 4
    next(tmp_path.glob(f"artifacts/_store/images/*/{rows(first)[0]['image']}.png")).unlink()
    resumed = study(plan)
    assert (resumed.evidence.effort.images_made, resumed.files["scores.csv"]) == (5, first.files["scores.csv"])
    assert all(
        maker.batch and maker.device == f"cpu x{torch.get_num_threads()}" for maker in resumed.evidence.makers.values()
    )


def test_padded_batches_give_each_arm_its_own_image_and_score(study, models, rows):
    whole, split = (rows(study(crop_plan(models, "owlvit", model={"batch": batch}))) for batch in (24, 2))
    assert len({row["image"] for row in split}) == 20
    for column in ("clip", "siglip", "area"):
        assert [float(row[column]) for row in split] == pytest.approx([float(row[column]) for row in whole], abs=0.05)


def test_every_steered_arm_gets_the_same_magnitude(study, models, started):
    steering = study().evidence.steering
    arms = next(job.arms for job in started if job.stage == "images" and job.size == 5)
    assert [arm.magnitude for arm in arms] == [0] + [2 * steering.reference.median_norm] * 4
    assert (
        study(whole_image_plan(models, intervention={"strength": None, "magnitude": 7.0})).evidence.steering.magnitude
        == 7
    )


def test_a_calibrated_plan_uses_that_strength_or_makes_no_test_image(study, models, started):
    with pytest.raises(ExperimentError, match="no calibration strength keeps the subject"):
        study(whole_image_plan(models, intervention={"strength": "calibrated"}, rules={"max_subject_drop": -99.0}))
    assert {job.pairs[0][0] for job in started if job.stage == "images"} == {"a goat"}
    steering = study(whole_image_plan(models, intervention={"strength": "calibrated"})).evidence.steering
    best = max(steering.calibration, key=lambda point: point.effect)
    assert steering.magnitude == best.strength * steering.reference.median_norm


def test_a_scorer_that_does_not_see_the_concept_stops_the_study_before_any_test_image(study, models, started):
    asking = {"seeds": [0, 1], "sensitivity": {"present": "{prompt}, mouth open"}}
    with pytest.raises(ExperimentError, match=r"the scorer clip moves by .* under the 50\.00"):
        study(whole_image_plan(models, calibration=asking, rules={"min_effect": {"clip": 50.0}}))
    assert {job.pairs[0][0] for job in started if job.stage == "images"} == {"a goat", "a goat, mouth open"}


def test_a_crop_study_alone_measures_subject_drop_on_whole_images(study, models):
    crops = study(crop_plan(models, "owlv2", rules={"max_subject_drop": 5.0}))
    drop = next(finding.value for finding in study().judgement.findings if finding.rule == "P5")
    assert crops.figures["subject_drop"] == drop != 0
