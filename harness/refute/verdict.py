"""Findings, verdicts and their exit codes."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    """Each equals its text, as in `verdict == "PASS"`."""

    # In order of precedence: over several studies, the first that occurs sets the exit code.
    NO_VERDICT = "NO VERDICT"
    INVALID = "INVALID"
    FAIL = "FAIL"
    INCONCLUSIVE = "INCONCLUSIVE"
    PASS = "PASS"

    @property
    def exit_code(self) -> int:
        return {"NO VERDICT": 12, "INVALID": 11, "FAIL": 1, "INCONCLUSIVE": 10, "PASS": 0}[self.value]


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    """NO VERDICT where there is none."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.NO_VERDICT)


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    NOT_ESTIMABLE = "not_estimable"
    # The study had failed before the outputs that this rule needs were made.
    NOT_RUN = "not_run"


class Check(NamedTuple):
    """One rule under one scorer, or under none. Each has one finding and one test."""

    rule: str
    scorer: str | None = None

    def __str__(self) -> str:
        return f"{self.rule}[{self.scorer}]" if self.scorer else self.rule


@dataclass(frozen=True)
class Finding:
    """What a rule found. A rule's function leaves `rule` and `scorer` for the judge to fill in."""

    outcome: Outcome
    value: float | None
    threshold: float | None
    sentence: str
    rule: str = ""
    scorer: str | None = None

    @classmethod
    def of(cls, holds: bool, value: float, threshold: float, sentence: str) -> "Finding":
        return cls(Outcome.PASS if holds else Outcome.FAIL, float(value), float(threshold), sentence)

    @classmethod
    def not_estimable(cls, sentence: str) -> "Finding":
        return cls(Outcome.NOT_ESTIMABLE, None, None, sentence)

    @property
    def check(self) -> Check:
        return Check(self.rule, self.scorer)

    @property
    def decimals(self) -> int:
        """Enough of them that a near miss does not read as a tie."""
        value, threshold = self.value or 0, self.threshold or 0
        return next((more for more in range(2, 9) if round(value, more) != round(threshold, more)), 2)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...]
    # Qualifications that belong on the verdict line.
    notes: tuple[str, ...] = ()

    @property
    def stopped_early(self) -> bool:
        return any(finding.outcome is Outcome.NOT_RUN for finding in self.findings)

    @property
    def lacks_coverage(self) -> bool:
        """No other verdict can be set aside by an amendment that follows its study up."""
        return self.verdict is Verdict.INCONCLUSIVE and any(
            finding.rule == "coverage" and finding.outcome is Outcome.FAIL for finding in self.findings
        )
