"""The validity gate: directions that were made up must not pass for the claimed one."""

from collections.abc import Sequence
from statistics import median

from refute.plan.schema import Plan
from refute.rules.base import Role, Rule, meets_all
from refute.rules.table import ScoreTable
from refute.stats.ties import above
from refute.verdict import Finding, Outcome

UNJUDGED = Finding.not_estimable("the planted fake cannot be judged")


def fakes_rule(rules: Sequence[Rule]) -> Rule:
    """Each fake is judged by `rules`, against the controls. The first rule's value is an arm's effect."""

    def function(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
        if plan.rules.fake_clearance:
            return _stands_clear(rules, table, plan, scorer, arm)
        findings = [_fails(rules, table, plan, scorer, fake) for fake in table.fake_arms]
        return UNJUDGED if UNJUDGED in findings else max(findings, key=lambda finding: finding.value or 0)

    failure = "a planted fake, a random edit that was judged as if it were the claimed one, cannot be told from it"
    return Rule("planted_fake", Role.VALIDITY, function, "Is it told apart from a planted fake?", failure)


def _fails(rules: Sequence[Rule], table: ScoreTable, plan: Plan, scorer: str, fake: str) -> Finding:
    """Its value is how many of the rules the fake meets."""
    outcomes = {rule.name: rule.function(table, plan, scorer, fake).outcome for rule in rules}
    if Outcome.NOT_ESTIMABLE in outcomes.values():
        return UNJUDGED
    failed = [name for name, outcome in outcomes.items() if outcome is Outcome.FAIL]
    sentence = f"fails {', '.join(failed)}, as it should" if failed else f"meets {', '.join(outcomes)}"
    return Finding.of(bool(failed), len(rules) - len(failed), len(rules) - 1, f"the planted fake {sentence}")


def _stands_clear(rules: Sequence[Rule], table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    """A random direction may really move the score, so one that passes is no fault unless it rivals the target."""
    assert plan.rules.fake_clearance
    effects = {one: rules[0].function(table, plan, scorer, one).value for one in (arm, *table.fake_arms)}
    effect = effects.pop(arm) or 0
    judged = {fake: value for fake, value in effects.items() if value is not None}
    passing = {fake: value for fake, value in judged.items() if meets_all(rules, table, plan, scorer, fake)}
    sentence = f"{len(passing)} of {len(judged)} planted fakes pass"
    if judged and not passing:
        return Finding.of(True, effect, 0, sentence)
    if not meets_all(rules, table, plan, scorer, arm):
        return Finding.of(True, effect, 0, f"{sentence}; the target does not, so there is no PASS to block")
    if not judged:
        return UNJUDGED
    bar = max(*passing.values(), plan.rules.fake_clearance * median(passing.get(fake, 0) for fake in judged))
    return Finding.of(
        above(effect, bar), effect, bar, f"{sentence}; to stand clear, the target's {effect:.2f} must be over {bar:.2f}"
    )
