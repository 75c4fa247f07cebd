import json

import numpy as np
import pytest

from refute.base.errors import SealError
from refute.plan.sealing import seal_plan
from tests.support.command import refute


@pytest.fixture
def judge_with(project, add_plan, refute, plans, make_table, as_csv):
    def run(body):
        source = "import sys\nimport numpy as np\nfrom refute.verdict import Finding\n"
        (project / "own.py").write_text(f"{source}def rule(table, plan, scorer, arm):\n    {body}\n")
        add_plan("mine/crops", '[rules.own]\nmine = "own.py:rule"', like="feature_7446_strict/crops")
        seal_plan(project, "mine/crops")
        (project / "s.csv").write_bytes(as_csv(make_table(plans["crops_strict"])))
        code, output = refute("judge", "mine/crops", "s.csv", "--json")
        return code, json.loads(output)

    return run


def test_an_own_rule_is_run_under_each_scorer(judge_with, plans, make_table):
    code, result = judge_with("low = table.change(scorer, arm).min(); return Finding.of(low > -9, low, -9, '')")
    table = make_table(plans["crops_strict"])
    assert code == 0
    assert {rule["scorer"]: rule["value"] for rule in result["rules"] if rule["rule"] == "mine"} == {
        scorer: np.min(table.change(scorer, "target")) for scorer in ("clip", "siglip")
    }


@pytest.mark.parametrize(
    ("body", "code", "reason"),
    [
        ("return Finding.of(False, 0, 1, 'no')", 1, "the plan's own rule “mine” fails: no"),
        ("return Finding.of(scorer == 'clip', 0, 1, '')", 10, "scorers disagree"),
        ("return Finding.not_estimable('too few')", 10, "own rule hold?”: too few"),
        ("return Finding('pass', np.float32(1), 1, '')", 0, "no rule fails"),
        ("return True", 12, "must return a refute.verdict.Finding"),
        ("return Finding('maybe', 1, 1, '')", 12, "must return a refute.verdict.Finding"),
        ("return Finding('pass', 'big', 1, '')", 12, "not a finite number"),
        ("return Finding.of(True, np.nan, 1, '')", 12, "not a finite number"),
        ("return 1 / 0", 12, "ZeroDivisionError"),
        ("sys.exit(0)", 12, "SystemExit"),
    ],
)
def test_what_an_own_rule_does_to_the_verdict(body, code, reason, judge_with):
    exit_code, result = judge_with(body)
    assert exit_code == code
    assert reason in result["reason"]


def test_an_own_rule_cannot_change_the_table(judge_with):
    _, result = judge_with("table.columns[scorer][:] = 0; return Finding.of(True, 0, 0, '')")
    assert result["figures"]["scorers"]["clip"]["baseline_sd"] > 1


def test_an_own_rule_edited_after_sealing_gives_no_verdict(judge_with):
    assert judge_with("return Finding.of(False, 0, 1, '')")[0] == 1
    with pytest.raises(SealError, match=r"own\.py changed after"):
        judge_with("return Finding.of(True, 0, 1, '')")


@pytest.mark.parametrize("name", ["P1", "planted_fake", "agreement"])
def test_an_own_rule_may_not_take_a_built_in_name(name, project, add_plan):
    add_plan("mine/main", f'[rules.own]\n{name} = "own.py:rule"')
    (project / "own.py").write_text("def rule(table, plan, scorer, arm): ...")
    said = refute("seal", "mine/main", cwd=project)
    assert (said.code, "a built-in rule has that name" in said.text) == (12, True)
