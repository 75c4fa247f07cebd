import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refute.base.errors import PlanError
from refute.plan.reading import read_plan
from refute.plan.rules import Family
from refute.plan.sealing import seal_plan
from refute.receipts.evidence import AppliedEdit, Effort, Evidence, Reference, Weights
from refute.receipts.runs import StudyResult, write_run
from refute.rules.judge import figures, judge
from refute.stats.rates import holm

MEMBERS = ["smile/main", "frown/main", "wink/main"]


def family_plan(controls, members=MEMBERS, alpha=0.3):
    return f"[controls]\ncount = {controls}\n[rules.family]\nmembers = {members}\nalpha = {alpha}"


@pytest.fixture
def run_study(project, add_plan, make_table, as_csv):
    for study in MEMBERS:
        add_plan(study, family_plan(9), like="feature_7446_strict/crops")
        seal_plan(project, study)

    def run(study, **truth):
        sealed = seal_plan(project, study)
        table = make_table(plan := sealed.plan, **truth)
        evidence = Evidence(
            rehearsal=False,
            weights={name: Weights(source="", revision=None, files=s.sha256) for name, s in plan.sources.items()},
            steering=AppliedEdit(
                magnitude=291.6,
                batch=12,
                reference=Reference(median_norm=145.8, patches=1, l0=None, fvu=None, fvu_by_scale={}),
                densities={},
                calibration=[],
                calibrated_strength=None,
                calibration_coverage={},
                sensitivity={},
            ),
            makers={},
            pairs_imaged_before_seal=0,
            pairs_scored_before_seal=0,
            effort=Effort(),
        )
        header, *rows = as_csv(table).decode().splitlines()
        scores = "\n".join([f"{header},image", *(f"{row},{'0' * 64}" for row in rows)])
        result = StudyResult(judge(table, plan), figures(table, plan), evidence, {"scores.csv": scores})
        return write_run(project / "artifacts", sealed, result)

    return run


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=9), st.sampled_from([0.01, 0.03, 0.05, 0.07, 0.1]))
def test_with_the_needed_controls_rank_one_always_survives(others, alpha):
    family = Family(members=[f"c{n}/s" for n in range(len(others) + 1)], alpha=alpha)
    assert holm([1 / (family.controls_needed + 1), *others])[0] <= alpha + 1e-12
    assert holm([1 / family.controls_needed] + [1] * len(others))[0] > alpha


def test_too_few_controls_are_refused_before_sealing(project, add_plan, refute):
    add_plan("smile/main", family_plan(58, alpha=0.05))
    code, output = refute("seal", "smile/main")
    assert code == 12
    assert "a family of 3 at alpha 0.05 needs 59 controls" in output
    assert not list(project.glob("prereg/smile/*.json"))
    add_plan("smile/main", family_plan(59, alpha=0.05))
    assert read_plan(project, "smile/main").plan.rules.sealing_advice(59) == [
        "Among its controls, luck alone comes first 1 time in 60, or at most 3 times in 60 over its family of 3.",
        "Holm's adjustment: a family of 3 at alpha 0.05 needs 59 controls, and this plan has 59.",
    ]


@pytest.mark.parametrize("members", [["smile/main"], ["smile/main"] * 2, ["smile/main", "frown"]])
def test_a_malformed_family_is_refused(members, project, add_plan):
    add_plan("smile/main", family_plan(99, members))
    with pytest.raises(PlanError, match="members"):
        read_plan(project, "smile/main")


def test_adjusted_p_values_come_from_the_receipts(run_study, refute):
    def members():
        code, output = refute("family", "frown/main", "--json")
        found = json.loads(output)["members"]
        return code, [one["verdict"] for one in found], [round(one["adjusted_p"], 9) for one in found]

    run_study("smile/main")
    # First under one scorer and second under the other: the worse rank counts.
    run_study("frown/main", effect=[0.4, 4], rival=[0, 5])
    assert members() == (12, ["PASS", "FAIL", "NO VERDICT"], [0.3, 0.4, 1])
    run_study("wink/main", planted=4)
    assert members() == (11, ["PASS", "FAIL", "INVALID"], [0.3, 0.4, 1])
    run_study("wink/main")
    assert members() == (1, ["PASS", "FAIL", "PASS"], [0.3, 0.3, 0.3])
    assert "frown/main  FAIL          rank p 0.2      Holm-adjusted 0.3" in refute("family", "wink/main")[1]


def test_an_altered_run_is_not_counted(run_study, refute):
    (run_study("smile/main") / "scores.csv").write_text("")
    code, output = refute("family", "frown/main")
    assert code == 12
    assert "is not intact: scores.csv" in output


def test_members_must_state_the_same_family(project, add_plan, refute):
    add_plan("smile/main", family_plan(9, MEMBERS[:2]))
    add_plan("frown/main", "")
    for study in MEMBERS[:2]:
        seal_plan(project, study)
    assert "the plan of frown/main states another" in refute("family", "smile/main")[1]
    assert "is in no family" in refute("family", "frown/main")[1]
