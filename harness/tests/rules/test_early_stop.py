"""A FAIL that the baseline and the target settle is the verdict of the whole table, whatever else that holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refute.base.errors import TableError
from refute.plan.added_rules import Rival, Unchanged
from refute.plan.reading import read_plan
from refute.power.assumptions import Assumptions
from refute.power.simulation import Truth, faults_of, simulate
from refute.rules.judge import judge, settles_a_fail
from refute.rules.table import parse_table
from refute.verdict import Outcome, Verdict

ROOT = Path(__file__).parents[3]
EARLY = {"stop_early": True, "fake_clearance": 2.0, "shuffles": 100}
REST = Unchanged(margin=1.0, positive="a hat", negative="no hat")
ADDED = {"doses": [0.5], "rivals": {"ask": Rival(prompt="{prompt}!")}, "unchanged": {"rest": REST}}
SIZES = st.sampled_from([-50, -2, 0, 0.5, 1, 2, 50])


@pytest.fixture(scope="module")
def early_plans(plans, with_rules):
    whole, text, logits = (
        plans["whole_image_strict"],
        *(read_plan(ROOT, f"{claim}/main").plan for claim in ("gpt2_sentiment", "ioi_inhibition")),
    )
    two = whole.model_copy(update={"scorers": plans["crops_strict"].scorers})
    two = with_rules(two, min_effect_in_sd={"siglip": 1.0}, zoom_area=2.0)
    return [with_rules(plan, **EARLY, **more) for plan in (whole, two, text, logits) for more in ({}, ADDED)]


def test_stopping_early_never_changes_a_verdict(early_plans):
    seen = set()

    @settings(max_examples=300)
    @given(st.sampled_from(early_plans), st.floats(-1, 4), st.integers(0, 2**32), SIZES, SIZES, SIZES, st.data())
    def check(plan, effect, seed, fakes, controls, spread, data):
        rng, fault = np.random.default_rng(seed), data.draw(st.sampled_from([None, *faults_of(plan)]))
        table = simulate(plan, Assumptions.of(plan), Truth(effect, breaks=fault), rng)
        settled = settles_a_fail(table, plan)
        for scorer in plan.scorers:
            others, first_control = table.columns[scorer][:, :, 2:], len(plan.fixed_arms) - 2
            others[:] = table.values(scorer, "baseline")[:, :, None] + spread * rng.standard_normal(others.shape)
            others[:, :, :first_control] += fakes
            others[:, :, first_control:] += controls
        whole = judge(replace(table), plan)
        seen.add((settled, whole.verdict))
        assert settles_a_fail(replace(table), plan) == settled
        if settled:
            early = judge(table.pair_alone(), plan)
            assert early.verdict is whole.verdict is Verdict.FAIL
            assert {one for one in early.findings if one.outcome is not Outcome.NOT_RUN} <= {*whole.findings}

    check()
    assert seen >= {
        (True, Verdict.FAIL),
        *((False, verdict) for verdict in Verdict if verdict is not Verdict.NO_VERDICT),
    }


@pytest.mark.parametrize("change", [{"stop_early": False}, {"fake_clearance": None}, {"own": {"mine": "a.py:b"}}])
def test_trap_no_stop_where_the_plan_does_not_ask_or_another_arm_could_decide(
    early_plans, with_rules, make_table, as_csv, change
):
    table = make_table(early_plans[0], effect=0)
    assert settles_a_fail(table, early_plans[0])
    plan = with_rules(early_plans[0], **change)
    assert not settles_a_fail(table, plan)
    with pytest.raises(TableError, match="0 random features"):
        parse_table(as_csv(table.pair_alone()), Path("scores.csv"), plan)


def test_trap_leaving_out_the_controls_gives_no_pass(early_plans, make_table, as_csv):
    plan = early_plans[0]
    table = parse_table(as_csv(make_table(plan).pair_alone()), Path("scores.csv"), plan)
    with pytest.raises(TableError, match="settle no FAIL"):
        judge(table, plan)
