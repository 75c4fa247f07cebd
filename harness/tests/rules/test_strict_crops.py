from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from refute.plan.sealing import open_sealed
from refute.rules.estimates import estimates
from refute.rules.judge import judge
from refute.stats.size_control import instrument_from
from refute.verdict import Outcome, Verdict


@pytest.fixture
def plan(plans):
    return plans["crops_strict"]


def failed(table, plan):
    return [str(finding.check) for finding in judge(table, plan).findings if finding.outcome is Outcome.FAIL]


def test_effect_and_interval_equal_dense_two_stage_refits(plan, make_table, edited):
    table, rng = make_table(plan, zoom=1.3, box_noise=0.15), np.random.default_rng(1)
    table = edited(table, "area", rng.random((20, 5, 23)) < 0.05, np.nan)
    table = edited(table, "area_2", rng.random((20, 5, 23)) < 0.3, np.nan)
    scores, first, second = table.columns["clip"], *(np.log(table.columns[name]) for name in plan.detectors)
    changes, sizes = (values[:, :, 1:] - values[:, :, :1] for values in (scores, first))
    instrument = instrument_from(second[:, :, 1:] + 0 * sizes)

    def effect(without):
        kept = ~np.isnan(sizes) & (np.arange(20) != without)[:, None, None]
        x, z = (np.column_stack([np.eye(22)[np.nonzero(kept)[2]], last[kept]]) for last in (sizes, instrument))
        return np.linalg.solve(z.T @ x, z.T @ changes[kept])[0]

    pseudovalues = [20 * effect(-1) - 19 * effect(prompt) for prompt in range(20)]
    values = {str(finding.check): finding.value for finding in judge(table, plan).findings}
    assert values["R1[clip]"] == pytest.approx(effect(-1))
    assert values["R3[clip]"] == pytest.approx(effect(-1) - stats.t.ppf(0.975, 19) * stats.sem(pseudovalues))


def test_intervals_cover_the_truth_as_often_as_they_say(plan, make_table):
    fits = [estimates(make_table(plan, 2, zoom=1.3, box_noise=0.2, seed=seed), plan, "clip") for seed in range(400)]
    for intervals, truth in [([f.intervals["target"] for f in fits], 2), ([f.slope_interval for f in fits], 4)]:
        assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.98


@pytest.mark.parametrize(
    ("world", "gate"), [({"zoom": 2.8, "box_noise": 0.2}, "area_ratio"), ({"zoom": 2.8, "area": 0.74}, "full_frame")]
)
def test_zoom_that_fools_the_published_rules_is_stopped(world, gate, plans, plan, make_table):
    table = make_table(plan, 0, **world)
    assert judge(table, plans["crops"]).verdict is Verdict.PASS
    judgement = judge(table, plan)
    assert judgement.verdict is Verdict.INCONCLUSIVE
    assert not judgement.lacks_coverage
    assert next(one.rule for one in judgement.findings if one.outcome == "fail") == gate
    assert judgement.reason.endswith("This says nothing of the claim.")


def test_moderate_zoom_under_noisy_boxes_fails(plans, plan, make_table):
    table = make_table(plan, 0, zoom=1.4, box_noise=0.3)
    assert estimates(table, plans["crops"], "clip").effects["target"] > 0.8
    assert judge(table, plan).verdict is Verdict.FAIL


@pytest.mark.parametrize(("ratio", "holds"), [(1.5, True), (1.501, False), (1 / 1.5, True), (0.666, False)])
def test_the_area_gate_holds_both_ways(ratio, holds, plan, make_table, edited):
    table = make_table(plan, 9)
    table = edited(table, "area", np.s_[:, :, 1], ratio * table.columns["area"][:, :, 0])
    assert failed(table, plan) == ([] if holds else ["area_ratio"])


def test_over_half_of_the_usable_pairs_may_not_fill_the_frame(plan, make_table, edited):
    half = edited(make_table(plan, 9, area=0.4), "area", np.s_[:10, :, :2], 0.9)
    assert failed(half, plan) == []
    assert failed(edited(half, "area", (19, 0, 1), np.nan), plan) == ["full_frame"]


def test_zoom_hidden_in_under_half_of_the_pairs_does_not_pass(plan, make_table, edited):
    table = make_table(plan, 0, zoom=2, area=0.1)
    for column in plan.detectors:
        table = edited(table, column, np.s_[:9], 1)
    assert failed(table, plan)[:2] == ["size_margin[clip]", "size_margin[siglip]"]
    assert "R1[clip]" not in failed(table, plan)


def test_the_margin_stops_zoom_when_the_detectors_share_their_errors(plan, make_table, with_rules):
    table = make_table(plan, 0.35, zoom=1.45, box_noise=0.2, seed=3)
    table = replace(table, columns=table.columns | {"area_2": table.columns["area"]})
    assert judge(table, with_rules(plan, slope_margin=1)).verdict is Verdict.PASS
    assert judge(table, plan).verdict is Verdict.INCONCLUSIVE
    assert "size_margin[clip]" in failed(table, plan)


def test_the_margin_also_stops_a_fail_that_size_could_explain(plan, make_table):
    table = make_table(plan, 0.7, zoom=0.7)
    assert {"R1[clip]", "size_margin[clip]"} <= {*failed(table, plan)}
    assert judge(table, plan).verdict is Verdict.INCONCLUSIVE


@pytest.fixture
def steady_zoom(plan, make_table):
    """Every pair is enlarged alike, and the slight variation in size shows a slope that the zoom does not have."""

    def make(raw_effect, slope):
        table, rng = make_table(plan), np.random.default_rng(0)
        sizes, noise = rng.normal(0, 0.005, (2, 20, 5, 23))
        is_target = np.arange(23) == 1
        scores = rng.normal(0, 1, (20, 5, 1)) + slope * sizes + noise + raw_effect * is_target
        areas = 0.3 * np.exp(sizes) * 1.4**is_target
        return replace(
            table, columns=table.columns | {"clip": scores, "siglip": scores, "area": areas, "area_2": areas}
        )

    return make


def test_an_extrapolated_slope_cannot_make_an_effect_out_of_nothing(steady_zoom, plans, plan):
    assert judge(steady_zoom(0, -6), plans["crops"]).verdict is Verdict.PASS
    assert judge(steady_zoom(0, -6), plan).verdict is Verdict.FAIL


def test_a_pass_needs_pairs_that_kept_their_size(steady_zoom, plans, plan):
    assert judge(steady_zoom(2, 0), plans["crops"]).verdict is Verdict.PASS
    judgement = judge(steady_zoom(2, 0), plan)
    assert judgement.verdict is Verdict.INCONCLUSIVE
    assert "a PASS needs an answer to “Does it hold at unchanged size?”: 0 pairs match in size" in judgement.reason


def test_where_control_would_raise_the_effect_the_raw_one_is_used(plan, make_table):
    table = make_table(plan, 5, zoom=0.8)
    raw = stats.ttest_1samp(table.change("clip", "target").mean(1), 0)
    fit = estimates(table, plan, "clip")
    assert fit.effects["target"] == pytest.approx(table.change("clip", "target").mean())
    assert fit.intervals["target"] == pytest.approx(tuple(raw.confidence_interval()))


def test_a_second_detector_that_misses_whole_species_drops_no_pair(plan, make_table, edited):
    judgement = judge(edited(make_table(plan, box_noise=0.2), "area_2", np.s_[:9], np.nan), plan)
    assert (judgement.verdict, judgement.findings[0].value) == (Verdict.PASS, 0)


@pytest.mark.parametrize("second", [np.nan, 0.5, np.random.default_rng(5).uniform(0.1, 0.3, (20, 5, 23))])
def test_a_useless_second_detector_is_inconclusive(second, plan, make_table, edited):
    judgement = judge(edited(make_table(plan), "area_2", ..., second), plan)
    assert judgement.verdict is Verdict.INCONCLUSIVE
    assert "detectors do not measurably agree" in judgement.reason


def test_subject_drop_decides_only_under_the_strict_rules(plans, plan, make_table, edited):
    table = edited(make_table(plan), "subject", np.s_[:, :, 1], 19.9)
    assert judge(table, plans["crops"]).verdict is Verdict.PASS
    assert (judge(table, plan).verdict, failed(table, plan)) == (Verdict.FAIL, ["R5"])


@pytest.mark.parametrize(("strict", "replication"), [("main", "main"), ("crops", "amendment_3")])
def test_the_strict_claim_is_sealed_on_the_replications_images(strict, replication):
    root = Path(__file__).parents[3]
    ours = open_sealed(root, f"feature_7446_strict/{strict}").plan
    theirs = open_sealed(root, f"feature_7446/{replication}").plan
    shared = {"model", "featurizer", "intervention", "data", "reference", "controls", "measure", "scorers", "detector"}
    assert ours.model_dump(include=shared) == theirs.model_dump(include=shared)
    assert ours.calibration.sensitivity
    assert not ours.published
