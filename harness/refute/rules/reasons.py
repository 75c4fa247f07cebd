"""Why a study has its verdict, in words that need no manual. Each rule supplies its own clause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from refute.plan.schema import Plan
from refute.rules.base import Rule
from refute.verdict import Finding, Outcome

MOST_CLAUSES = 3


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


@dataclass(frozen=True)
class Reasons:
    plan: Plan
    rules: Mapping[str, Rule]
    # The findings on the size of the effect, one for each scorer.
    effects: Sequence[Finding]

    def passed(self) -> str:
        controls = self.plan.controls.count
        beaten = "its control" if controls == 1 else f"any of {controls:,} controls"
        return f"{self._rise(self.effects[0])}, more than under {beaten}, and no rule fails."

    def failed(self, failures: Sequence[Finding]) -> str:
        """Too small an effect fails most other rules too, which then add nothing."""
        effect = next((one for one in self.effects if one.outcome is Outcome.PASS), None)
        if not effect:
            return f"{capitalised(self._clause(self.effects[0]))}."
        own = [replace(one, scorer=None) for one in failures if one.scorer in (effect.scorer, None)]
        clauses = [*map(self._clause, own)]
        if (more := len(clauses) - MOST_CLAUSES) > 1:
            clauses[MOST_CLAUSES:] = [f"{more} more rules fail"]
        return f"{self._rise(effect)}, but {'; and '.join(clauses)}."

    def disagreeing(self, passing: Sequence[str], failures: Sequence[Finding]) -> str:
        return f"The scorers disagree: the claim holds under {listing(passing)}, but {self._clause(failures[0])}."

    def gated(self, gate: Finding) -> str:
        return f"{capitalised(self._clause(gate))}. This says nothing of the claim."

    def invalid(self, fake: Finding) -> str:
        return f"{capitalised(self._clause(fake))}. This design cannot tell a feature from noise."

    def unanswered(self, finding: Finding, *, others_hold: bool) -> str:
        lead = "No rule fails, but a PASS needs an answer to" if others_hold else "The data cannot answer"
        return f"{lead} “{self.rules[finding.rule].question}”: {finding.sentence}."

    def _rise(self, effect: Finding) -> str:
        size = "at a fixed size " * bool(self.plan.detector)
        return capitalised(f"{self._under(effect)}{size}the score rises by {effect.value:.2f}")

    def _under(self, finding: Finding) -> str:
        return f"under {finding.scorer}, " if finding.scorer and len(self.plan.scorers) > 1 else ""

    def _clause(self, finding: Finding) -> str:
        value, threshold = (
            f"{number:z,.{finding.decimals * (number != int(number))}f}"
            for number in (finding.value or 0, finding.threshold or 0)
        )
        failure = self.rules[finding.rule].failure
        return self._under(finding) + failure.format(value=value, threshold=threshold, sentence=finding.sentence)
