"""The order of verdicts, and what holds for every rule set."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refute.rules.judge import figures, judge, listed_checks
from refute.verdict import Check, Outcome, Verdict

CROP_SETS = ["crops", "crops_strict"]
ALL_SETS = ["whole_image", "whole_image_strict", *CROP_SETS]
TARGET, PLANTED, CONTROL = 1, 2, 3


def outcomes(judgement, wanted):
    return [str(finding.check) for finding in judgement.findings if finding.outcome is wanted]


@pytest.mark.parametrize("rules", ALL_SETS)
@pytest.mark.parametrize(
    ("truth", "verdict"),
    [
        ({}, Verdict.PASS),
        ({"effect": 0}, Verdict.FAIL),
        ({"effect": -4}, Verdict.FAIL),
        ({"rival": 5}, Verdict.FAIL),
        ({"planted": 4}, Verdict.INVALID),
        ({"planted": 4, "effect": 0}, Verdict.INVALID),
        # The fake is ranked against the random features alone, and the target too.
        ({"planted": 3, "rival": 3.5}, Verdict.PASS),
    ],
)
def test_each_verdict(rules, truth, verdict, plans, make_table):
    judgement = judge(make_table(plans[rules], **truth), plans[rules])
    assert judgement.verdict is verdict
    assert [finding.check for finding in judgement.findings] == listed_checks(plans[rules])
    assert judgement.notes == ("luck alone comes first 1 time in 21",) * (verdict is Verdict.PASS)


@pytest.mark.parametrize("rules", CROP_SETS)
class TestCropOrder:
    @pytest.mark.parametrize("arm", [0, TARGET])
    def test_coverage_comes_before_the_planted_fake(self, rules, arm, plans, make_table, edited):
        twenty = edited(make_table(plans[rules], planted=4), "area", np.s_[:, 0, arm], np.nan)
        assert judge(twenty, plans[rules]).verdict is Verdict.INVALID
        assert judge(edited(twenty, "area", (0, 1, arm), np.nan), plans[rules]).lacks_coverage

    def test_the_fake_under_one_scorer_comes_before_disagreement(self, rules, plans, make_table):
        judgement = judge(make_table(plans[rules], [4, 0], planted=[0, 4]), plans[rules])
        assert judgement.verdict is Verdict.INVALID
        assert "Under siglip, a planted fake" in judgement.reason

    def test_disagreement_names_the_rules_that_failed(self, rules, plans, make_table):
        judgement = judge(make_table(plans[rules], rival=[0, 5]), plans[rules])
        assert judgement.verdict is Verdict.INCONCLUSIVE
        assert not judgement.lacks_coverage
        assert outcomes(judgement, Outcome.FAIL) == ["R2[siglip]", "agreement"]

    def test_scorers_that_fail_different_rules_agree(self, rules, plans, make_table):
        assert judge(make_table(plans[rules], [0.3, 4], rival=[0, 5]), plans[rules]).verdict is Verdict.FAIL

    @pytest.mark.parametrize("arm", [PLANTED, CONTROL])
    @pytest.mark.parametrize("prompts_left", [0, 1])
    def test_a_control_without_pairs_is_inconclusive(self, rules, arm, prompts_left, plans, make_table, edited):
        table = edited(make_table(plans[rules]), "area", np.s_[prompts_left:, :, arm], np.nan)
        judgement = judge(table, plans[rules])
        assert judgement.verdict is Verdict.INCONCLUSIVE
        assert "The data cannot answer" in judgement.reason
        assert not judgement.lacks_coverage

    @pytest.mark.parametrize("area", [1, 0.3, np.nan])
    def test_degenerate_areas_are_inconclusive_and_still_reported(self, rules, area, plans, make_table, edited):
        table = edited(make_table(plans[rules]), "area", ..., area)
        judgement = judge(table, plans[rules])
        assert judgement.verdict is Verdict.INCONCLUSIVE
        assert judgement.lacks_coverage == np.isnan(area)
        assert {"R1[clip]", "R2[clip]", "R3[clip]"} <= {*outcomes(judgement, Outcome.NOT_ESTIMABLE)}
        assert json.loads(json.dumps(figures(table, plans[rules]), allow_nan=False))["scorers"]["clip"]["slope"] is None

    def test_a_threshold_in_sds_needs_baselines_that_vary(self, rules, plans, make_table, edited):
        judgement = judge(edited(make_table(plans[rules]), "siglip", np.s_[:, :, 0], 0.1), plans[rules])
        assert judgement.verdict is Verdict.INCONCLUSIVE
        assert "R1[siglip]" in outcomes(judgement, Outcome.NOT_ESTIMABLE)


@pytest.mark.parametrize("rules", ALL_SETS)
def test_a_tie_with_a_control_fails(rules, plans, make_table, edited):
    table = make_table(plans[rules])
    for column, values in table.columns.items():
        table = edited(table, column, np.s_[:, :, CONTROL], values[:, :, TARGET] - 1e-12)
    judgement = judge(table, plans[rules])
    assert judgement.verdict is Verdict.FAIL
    assert {finding.value for finding in judgement.findings if finding.outcome is Outcome.FAIL} == {2}


@pytest.mark.parametrize("rules", ALL_SETS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), effect=st.floats(0, 4), shift=st.floats(-1e4, 1e4), scale=st.floats(0.1, 1))
def test_shifted_scores_and_scaled_areas_change_no_finding(rules, seed, effect, shift, scale, plans, make_table):
    plan = plans[rules]
    table = make_table(plan, effect, box_noise=0.1, seed=seed)
    moved = {name: cells * scale if "area" in name else cells + shift for name, cells in table.columns.items()}
    before, after = judge(table, plan), judge(replace(table, columns=moved), plan)
    assert [f.outcome for f in after.findings] == [f.outcome for f in before.findings]
    assert [f.value for f in after.findings] == pytest.approx([f.value for f in before.findings], abs=1e-6)


@pytest.mark.parametrize("rules", ["whole_image", "crops"])
def test_strict_sets_report_every_published_figure(rules, plans, make_table):
    published, strict = (figures(make_table(plans[name]), plans[name]) for name in (rules, f"{rules}_strict"))
    assert published.keys() <= strict.keys()
    assert published["scorers"]["clip"].keys() == strict["scorers"]["clip"].keys()
    assert Check("planted_fake", "clip") in listed_checks(plans[f"{rules}_strict"])
