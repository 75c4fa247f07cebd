"""The verdict: one function of a score table and a plan."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from refute.base import usercode
from refute.base.errors import PlanError, TableError
from refute.plan.base import BasePlan
from refute.plan.human import HumanPlan
from refute.plan.schema import ControlKind, Plan
from refute.rules import crops, mean_effect, strict_crops, text_gates
from refute.rules.added import added_rules
from refute.rules.base import Figures, Role, Rule, RuleSet
from refute.rules.fakes import fakes_rule
from refute.rules.figures import crop_figures, mean_effect_figures, strict_crop_figures
from refute.rules.reasons import Reasons
from refute.rules.table import ScoreTable
from refute.rules.zoom import zoom_notes
from refute.verdict import Check, Finding, Judgement, Outcome, Verdict

AGREEMENT = Check("agreement")
NOT_RUN = Finding(Outcome.NOT_RUN, None, None, "the baseline and the target had settled the FAIL")
RATING_QUESTIONS = {
    "H1": "Are the choices more than chance?",
    "H2": "Is the steered image chosen often enough?",
    "H3": "Does it hold across prompts?",
    AGREEMENT.rule: "Do the raters agree?",
}


def _mean_effect_set(rules: Sequence[Rule], gates: Sequence[Rule] = ()) -> RuleSet:
    """The planted fake and the controls are judged by `rules` alone."""
    return RuleSet((fakes_rule(rules), *rules, *gates), partial(mean_effect_figures, rules))


_WHOLE_IMAGE = _mean_effect_set(mean_effect.WHOLE_IMAGE_RULES)
_CROP_RULES = (fakes_rule(crops.CONTROL_RULES), *crops.CONTROL_RULES)
RULE_SETS = {
    "whole_image": _WHOLE_IMAGE,
    "whole_image_strict": _WHOLE_IMAGE,
    "sampled_text": _mean_effect_set(mean_effect.EFFECT_RULES, text_gates.GATES),
    "next_token": _mean_effect_set(mean_effect.EFFECT_RULES),
    "crops": RuleSet((crops.COVERAGE, *_CROP_RULES, crops.MATCHED_SIZE), crop_figures, "R1", "R2"),
    "crops_strict": RuleSet(
        (crops.COVERAGE, *strict_crops.GATES, *_CROP_RULES, strict_crops.MATCHED_SIZE, strict_crops.SUBJECT),
        strict_crop_figures,
        "R1",
        "R2",
    ),
}


def listed_checks(plan: BasePlan) -> list[Check]:
    """Everything that must be tested for this plan to get a verdict."""
    if isinstance(plan, HumanPlan):
        listed = {"H1": True, "H2": True, "H3": plan.rules.by_prompt, "agreement": len(plan.raters) > 1}
        return [Check(rule) for rule, applies in listed.items() if applies]
    assert isinstance(plan, Plan)
    return [check for check, _ in _rules(plan)] + [AGREEMENT] * (len(plan.scorers) > 1)


def questions(plan: BasePlan) -> dict[str, str]:
    if not isinstance(plan, Plan):
        return RATING_QUESTIONS
    return {rule.name: rule.question for _, rule in _rules(plan)} | {AGREEMENT.rule: "Do the scorers agree?"}


def worth_showing(findings: Iterable[Finding]) -> list[Finding]:
    """Scorers that all refute a claim agree, but a "pass" for that would read as support."""
    return [one for one in findings if (one.check, one.outcome, one.value) != (AGREEMENT, Outcome.PASS, 0)]


def figures(table: ScoreTable, plan: Plan) -> Figures:
    return RULE_SETS[plan.rules.set].figures(table, plan)


def flags(reported: Mapping[str, Any]) -> list[str]:
    """Figures that a reader of the verdict must not miss."""
    return [
        f"Flag: under {scorer}, the control {arm} would pass against the other controls."
        for scorer, measured in reported.get("scorers", {}).items()
        for arm in measured["false_positives"]
    ]


def judge(table: ScoreTable, plan: Plan, *, given: Mapping[Check, Finding] | None = None) -> Judgement:
    """`given` supplies findings in place of their rules, for a verifier who distrusts a plan's code."""
    judgement = _judge(table, plan, given or {})
    if table.is_pair_alone and judgement.verdict is not Verdict.FAIL:
        raise TableError("the table has only baselines and targets, which settle no FAIL. Add the plan's other arms.")
    return judgement


def settles_a_fail(table: ScoreTable, plan: Plan) -> bool:
    """Whether the baseline and the target fail the claim, whatever the other arms would show."""
    return plan.rules.stops_early and _judge(table.pair_alone(), plan, {}).verdict is Verdict.FAIL


def _judge(table: ScoreTable, plan: Plan, given: Mapping[Check, Finding]) -> Judgement:
    rules, found = list(_rules(plan)), []
    for check, rule in rules:
        if table.is_pair_alone and not rule.pair_alone:
            finding = NOT_RUN
        else:
            finding = given.get(check) or rule.function(table, plan, check.scorer or "", "target")
        found.append((rule.role, replace(finding, rule=check.rule, scorer=check.scorer)))
    findings = [finding for _, finding in found]
    claims = [finding for role, finding in found if role not in (Role.GATE, Role.VALIDITY)]
    failures = [finding for finding in claims if finding.outcome is Outcome.FAIL]
    not_estimable = [(role, finding) for role, finding in found if finding.outcome is Outcome.NOT_ESTIMABLE]
    unknown = [finding for role, finding in not_estimable if role not in (Role.WAIVABLE, Role.NEEDED_TO_PASS)]
    needed = [finding for role, finding in not_estimable if role is Role.NEEDED_TO_PASS]
    passing = [name for name in plan.scorers if all(f.scorer not in (name, None) for f in failures)]
    if len(plan.scorers) > 1:
        findings.append(_agreement(passing, plan, estimable=not unknown))

    def failing(wanted: Role) -> list[Finding]:
        return [finding for role, finding in found if role is wanted and finding.outcome is Outcome.FAIL]

    effects = [finding for finding in findings if finding.rule == RULE_SETS[plan.rules.set].effect]
    why = Reasons(plan, {rule.name: rule for _, rule in rules}, effects)
    if gates := failing(Role.GATE):
        verdict, reason = Verdict.INCONCLUSIVE, why.gated(gates[0])
    elif unknown:
        cause = next((finding for finding in unknown if finding in claims), unknown[0])
        verdict, reason = Verdict.INCONCLUSIVE, why.unanswered(cause, others_hold=False)
    elif (fakes := failing(Role.VALIDITY)) and not (failures and plan.rules.fake_clearance):
        verdict, reason = Verdict.INVALID, why.invalid(fakes[0])
    elif needed and not failures:
        verdict, reason = Verdict.INCONCLUSIVE, why.unanswered(needed[0], others_hold=True)
    elif not failures:
        verdict, reason = Verdict.PASS, why.passed()
    elif not passing:
        verdict, reason = Verdict.FAIL, why.failed(failures)
    else:
        verdict, reason = Verdict.INCONCLUSIVE, why.disagreeing(passing, failures)
    notes: Iterable[str] = ()
    if table.is_pair_alone:
        skipped = ", ".join(dict.fromkeys(one.rule for one in findings if one.outcome is Outcome.NOT_RUN))
        notes = [f"stopped early, as no control could change the verdict; not run: {skipped}"]
    elif verdict is Verdict.PASS:
        notes = _limits_of_a_pass(table, plan)
    return Judgement(verdict, reason, tuple(findings), tuple(notes))


def _limits_of_a_pass(table: ScoreTable, plan: Plan) -> Iterator[str]:
    yield plan.rules.chance_level(plan.controls.count)
    if plan.control_kind is ControlKind.ISOTROPIC:
        yield "controls are random directions, the weaker kind"
    yield from zoom_notes(table, plan)


def _agreement(passing: list[str], plan: Plan, *, estimable: bool) -> Finding:
    if estimable:
        count, scorers = len(passing), len(plan.scorers)
        sentence = f"the claim holds under {count} of {scorers} scorers; needs all or none"
        finding = Finding.of(count in (0, scorers), count, scorers, sentence)
    else:
        finding = Finding.not_estimable("a rule is not estimable, so the scorers cannot be compared")
    return replace(finding, rule=AGREEMENT.rule)


def _rules(plan: Plan) -> Iterator[tuple[Check, Rule]]:
    built_in = [*RULE_SETS[plan.rules.set].rules, *added_rules(plan)]
    if taken := sorted(plan.rules.own.keys() & {AGREEMENT.rule, *(rule.name for rule in built_in)}):
        raise PlanError(f"rules.own.{taken[0]}: a built-in rule has that name. Choose another.")
    for rule in [*built_in, *(_own_rule(name, reference) for name, reference in plan.rules.own.items())]:
        for scorer in plan.scorers if rule.per_scorer else [None]:
            yield Check(rule.name, scorer), rule


def _own_rule(name: str, reference: str) -> Rule:
    def function(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
        rule = usercode.load(reference, plan.files)
        # A copy, so that the user's code cannot change what the other rules see.
        copy = deepcopy(table)
        try:
            finding = rule(copy, plan, scorer, arm)
        # A rule that calls sys.exit(0) must not be read as a PASS.
        except (Exception, SystemExit) as cause:
            raise PlanError(f"the rule {reference} raised {cause!r}") from cause
        if not isinstance(finding, Finding) or finding.outcome not in list(Outcome):
            raise PlanError(f"the rule {reference} must return a refute.verdict.Finding, not {finding!r}")
        numbers = (finding.value, finding.threshold)
        if not all(number is None or (isinstance(number, Real) and math.isfinite(number)) for number in numbers):
            raise PlanError(
                f"the rule {reference} gave a value that is not a finite number. Use Finding.not_estimable."
            )
        value, threshold = (None if number is None else float(number) for number in numbers)
        return Finding(Outcome(finding.outcome), value, threshold, str(finding.sentence))

    return Rule(
        name,
        Role.CLAIM,
        function,
        "Does the plan's own rule hold?",
        f"the plan's own rule “{name}” fails: {{sentence}}",
    )
