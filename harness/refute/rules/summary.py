"""A study's verdict, as the terminal shows it."""

from collections.abc import Iterable, Mapping
from typing import Any

from refute.plan.base import BasePlan
from refute.rules.effects import Effect
from refute.rules.judge import questions, worth_showing
from refute.verdict import Judgement, Outcome, Verdict


def verdict_lines(
    study: str,
    judgement: Judgement,
    plan: BasePlan | None = None,
    figures: Mapping[str, Any] | None = None,
    *,
    notes: Iterable[str] = (),
    brief: bool = False,
) -> list[str]:
    """The verdict line, the reason and each rule. `brief` keeps only the verdict line and what went wrong."""
    effects = Effect.all_of(plan, judgement, figures) if figures else []
    qualifications = "; ".join([*judgement.notes, *notes])
    first = ". ".join([f"{study}: {judgement.verdict}", *map(str, effects[:1])])
    details = judgement.reason.splitlines() if not brief or judgement.verdict is Verdict.NO_VERDICT else []
    details += [f"{effect}." for effect in effects[1:] if not brief]
    findings = worth_showing(judgement.findings)
    if brief:
        telling = {Outcome.FAIL, *[Outcome.NOT_ESTIMABLE] * (judgement.verdict is Verdict.INCONCLUSIVE)}
        findings = [one for one in findings if one.outcome in telling]
    if findings and plan:
        asked = questions(plan)
        rows = [(one.outcome.replace("_", " "), str(one.check), asked[one.rule], one.sentence) for one in findings]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        details += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [first + (f" ({qualifications})" if qualifications else ""), *(f"  {line}" for line in details)]
