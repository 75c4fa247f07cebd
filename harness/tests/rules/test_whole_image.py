from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refute.base.errors import PlanError
from refute.plan.reading import read_plan
from refute.power.sizes import resized
from refute.rules import mean_effect
from refute.rules.judge import judge
from refute.verdict import Outcome, Verdict


def failed(table, plan):
    return [finding.rule for finding in judge(table, plan).findings if finding.outcome is Outcome.FAIL]


def swapped_tables_that_pass(scores, rules):
    """Swap the cells themselves, and judge each table from nothing."""
    signs = np.array(list(product([1, -1], repeat=len(scores))))
    passed = 0
    for swap in np.random.default_rng(rules.seed).random((rules.shuffles, *scores.shape[:2])) < 0.5:
        table = scores.copy()
        table[swap, 0], table[swap, 1] = scores[swap, 1], scores[swap, 0]
        changes = table - table[:, :, :1]
        effects, by_prompt = changes.mean((0, 1)), changes[:, :, 1].mean(1)
        passed += (
            effects[1] >= rules.least_effect("clip", table[:, :, 0].std(ddof=1))
            and effects[1] > effects[3:].max()
            and changes[:, :, 1].mean(0).min() >= rules.min_seed_effect
            and (signs @ by_prompt >= by_prompt.sum() - 1e-9).mean() < rules.max_p
        )
    return passed


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    seeds=st.integers(1, 3),
    rival=st.floats(0, 4),
    unit=st.sampled_from(["min_effect", "min_effect_in_sd"]),
    least=st.floats(0.1, 1.5),
    least_seed=st.floats(-1, 1),
)
def test_shuffles_equal_brute_force_swapping(
    seed, seeds, rival, unit, least, least_seed, plans, make_table, with_rules
):
    thresholds = {"min_effect": {}, unit: {"clip": least}, "min_seed_effect": least_seed}
    plan = with_rules(resized(plans["whole_image"], 6, seeds), shuffles=100, max_p=0.3, seed=seed, **thresholds)
    table = make_table(plan, rival=rival, seed=seed)
    expected = swapped_tables_that_pass(table.columns["clip"], plan.rules)
    assert mean_effect.passing_shuffles(table, plan, "clip", "target") == expected


def test_batching_changes_no_shuffle(plans, make_table, with_rules, monkeypatch):
    plan = with_rules(resized(plans["whole_image"], 6, 2), shuffles=300, max_p=0.3)
    table = make_table(plan, 9)
    monkeypatch.setattr(mean_effect, "CELLS_PER_SHUFFLE_BATCH", 100)
    expected = swapped_tables_that_pass(table.columns["clip"], plan.rules)
    assert mean_effect.passing_shuffles(table, plan, "clip", "target") == expected > 10


def test_values_are_the_protocols(plans, make_table, edited):
    table = edited(make_table(plans["whole_image"], rival=5), "subject", np.s_[:, :, 1], 22)
    change = table.columns["clip"][:, :, 1] - table.columns["clip"][:, :, 0]
    values = {finding.rule: finding.value for finding in judge(table, plans["whole_image"]).findings}
    expected = {"P1": change.mean(), "P2": 2, "P3": 2**-20, "P4": change.mean(0).min(), "P5": 3}
    assert {rule: values[rule] for rule in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "drop", "rules"),
    [
        (2.0, 5.0, []),
        (1.999, 5.0, ["P1"]),
        (2.0, 5.001, ["P5"]),
        ([1.0, 3, 3, 3, 3], 0, []),
        ([0.999, 3, 3, 3, 3], 0, ["P4"]),
        # Six prompts carry it all: p = 1/64.
        ([[10]] * 6 + [[0]] * 14, 0, ["P3"]),
        (0, 0, ["P1", "P2", "P3", "P4"]),
    ],
)
def test_each_rule_at_its_threshold(change, drop, rules, plans, make_table, edited):
    table = make_table(plans["whole_image"])
    table = edited(table, "clip", np.s_[:, :, 1], table.columns["clip"][:, :, 0] + change)
    table = edited(table, "subject", np.s_[:, :, 1], 25 - drop)
    assert failed(table, plans["whole_image"]) == rules


def test_p_must_be_strictly_below_its_limit(plans, make_table, with_rules):
    table = make_table(plan := resized(plans["whole_image"], 7, 5))
    assert failed(table, with_rules(plan, max_p=2**-7)) == ["P3"]
    assert failed(table, plan) == []


def test_sampling_error_in_the_shuffles_fails_a_large_effect_only_as_published(plans, make_table, with_rules):
    passes = {}
    for rules in ("whole_image", "whole_image_strict"):
        plan = resized(plans[rules], 20, 1)
        verdicts = [judge(make_table(plan, 6, seed=seed), with_rules(plan, seed=seed)).verdict for seed in range(20)]
        passes[rules] = verdicts.count(Verdict.PASS)
    assert passes["whole_image"] <= 17
    assert passes["whole_image_strict"] == 20


def test_the_strict_clause_still_fails_a_rule_that_shuffles_can_meet(plans, make_table, with_rules):
    plan = with_rules(resized(plans["whole_image_strict"], 20, 1), max_p=0.05)
    assert failed(make_table(plan, 8), plan) == ["P3"]


def test_a_fake_that_wrecks_the_subject_does_not_invalidate(plans, make_table, edited):
    table = edited(make_table(plans["whole_image"], planted=4), "subject", np.s_[:, :, 2], 0)
    assert judge(table, plans["whole_image"]).verdict is Verdict.PASS


def test_too_few_prompts_for_p3(project, add_plan):
    six = f"[data]\nprompts = {list('abcdef')}"
    add_plan("few/published", six, like="feature_7446/main")
    advice = read_plan(project, "few/published").plan.rules.sealing_advice
    assert "cannot pass: with 6 prompts the sign-flip p is at least 0.016" in advice(20, 6)[-1]
    assert advice(20, 7) == ["Among its controls, luck alone comes first 1 time in 21."]
    add_plan("few/strict", six)
    with pytest.raises(PlanError, match="no claim could pass: with 6 prompts"):
        read_plan(project, "few/strict")
