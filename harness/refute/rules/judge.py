"""The verdict: one function of a score table and a plan."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from refute import usercode
from refute.errors import PlanError
from refute.plan.schema import Plan
from refute.rules import crops, whole_image
from refute.rules.base import Figures, Role, Rule, RuleSet, planted_fake_fails
from refute.rules.figures import crop_figures, whole_image_figures
from refute.scores import ScoreTable
from refute.verdict import Check, Finding, Judgement, Outcome, Verdict

AGREEMENT = Check("agreement")
RULE_SETS = {
    "whole_image": RuleSet(
        (planted_fake_fails(whole_image.CLAIM_RULES), *whole_image.CLAIM_RULES), whole_image_figures
    ),
    "crops": RuleSet(
        (crops.COVERAGE, planted_fake_fails(crops.CONTROL_RULES), *crops.CONTROL_RULES, crops.MATCHED_SIZE),
        crop_figures,
    ),
}


def listed_checks(plan: Plan) -> list[Check]:
    return [check for check, _ in _rules(plan)] + [AGREEMENT] * (len(plan.scorers) > 1)


def figures(table: ScoreTable, plan: Plan) -> Figures:
    return RULE_SETS[plan.rules.set].figures(table, plan)


def flags(reported: Mapping[str, Any]) -> list[str]:
    """Figures that a reader of the verdict must not miss."""
    return [
        f"Flag: under {scorer}, the random feature {arm} would pass against the other controls."
        for scorer, measured in reported.get("scorers", {}).items()
        for arm in measured["false_positives"]
    ]


def judge(table: ScoreTable, plan: Plan, *, given: Mapping[Check, Finding] | None = None) -> Judgement:
    """`given` supplies findings in place of running their rules, for a verifier who distrusts a plan's code."""
    found = []
    for check, rule in _rules(plan):
        finding = (given or {}).get(check) or rule.function(table, plan, check.scorer or "", "target")
        found.append((rule.role, replace(finding, rule=check.rule, scorer=check.scorer)))
    findings = [finding for _, finding in found]
    claims = [finding for role, finding in found if role in (Role.CLAIM, Role.WAIVABLE)]
    failures = [finding for finding in claims if finding.outcome is Outcome.FAIL]
    unknown = [f for role, f in found if f.outcome is Outcome.NOT_ESTIMABLE and role is not Role.WAIVABLE]
    passing = [name for name in plan.scorers if all(f.scorer not in (name, None) for f in failures)]
    if len(plan.scorers) > 1:
        findings.append(_agreement(passing, plan, estimable=not unknown))

    def failing(wanted: Role) -> list[Finding]:
        return [finding for role, finding in found if role is wanted and finding.outcome is Outcome.FAIL]

    failed_rules = ", ".join(str(finding.check) for finding in failures)
    if gates := failing(Role.GATE):
        verdict = Verdict.INCONCLUSIVE
        reason = f"The {gates[0].rule} gate stopped the study: {gates[0].sentence}. This says nothing of the claim."
    elif unknown:
        cause = next((finding for finding in unknown if finding in claims), unknown[0])
        verdict, reason = Verdict.INCONCLUSIVE, f"{cause.check} is not estimable: {cause.sentence}."
    elif fakes := failing(Role.VALIDITY):
        verdict = Verdict.INVALID
        reason = (
            f"The planted fake passed under {fakes[0].scorer}: this design cannot tell a feature from noise."
        )
    elif not failures:
        verdict, reason = Verdict.PASS, "Every rule that counts held, and the planted fake failed."
    elif not passing:
        verdict, reason = Verdict.FAIL, f"The claim failed {failed_rules}."
    else:
        verdict = Verdict.INCONCLUSIVE
        reason = f"The scorers disagree: the claim held under {', '.join(passing)} but failed {failed_rules}."
    return Judgement(verdict, reason, tuple(findings), _notes(plan))


def _notes(plan: Plan) -> tuple[str, ...]:
    if plan.featurizer and plan.featurizer.kind == "direction":
        return ("controls are random directions, the weaker kind",)
    return ()


def _agreement(passing: list[str], plan: Plan, *, estimable: bool) -> Finding:
    if estimable:
        count, scorers = len(passing), len(plan.scorers)
        sentence = f"the claim holds under {count} of {scorers} scorers; needs all or none"
        finding = Finding.of(count in (0, scorers), count, scorers, sentence)
    else:
        finding = Finding.not_estimable("a rule is not estimable, so the scorers cannot be compared")
    return replace(finding, rule=AGREEMENT.rule)


def _rules(plan: Plan) -> Iterator[tuple[Check, Rule]]:
    own = [_own_rule(name, reference) for name, reference in plan.rules.own.items()]
    for rule in [*RULE_SETS[plan.rules.set].rules, *own]:
        for scorer in plan.scorers if rule.per_scorer else [None]:
            yield Check(rule.name, scorer), rule


def _own_rule(name: str, reference: str) -> Rule:
    def function(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
        rule = usercode.load(reference, plan.files)
        # A copy, so that the user's code cannot change what the other rules see.
        copy = replace(table, columns={column: values.copy() for column, values in table.columns.items()})
        try:
            finding = rule(copy, plan, scorer, arm)
        except Exception as cause:
            raise PlanError(f"the rule {reference} raised {cause!r}") from cause
        if not isinstance(finding, Finding):
            raise PlanError(f"the rule {reference} must return a refute.verdict.Finding, not {finding!r}")
        if not all(math.isfinite(number or 0) for number in (finding.value, finding.threshold)):
            raise PlanError(
                f"the rule {reference} gave a value that is not finite. Use Finding.not_estimable."
            )
        return replace(finding, outcome=Outcome(finding.outcome))

    return Rule(name, Role.CLAIM, function)
