"""A study's headline figures: the target's effect, and its lead over the best control."""

import re
from collections.abc import Mapping
from typing import Any, Self

from refute.base.files import json_digest
from refute.base.records import Record
from refute.plan.base import BasePlan
from refute.plan.rules import CropThresholds
from refute.plan.schema import Plan
from refute.rules.figures import tail_percentile
from refute.rules.judge import RULE_SETS
from refute.verdict import Check, Judgement, Outcome, Verdict


class Lead(Record):
    over: str
    value: float
    interval: list[float]


class Effect(Record):
    scorer: str
    value: float
    unit: str
    interval: list[float]
    # Of both intervals, in per cent.
    level: float
    large_enough: bool
    # None if no control was made, or one cannot be estimated.
    lead: Lead | None
    # The same in studies that score the same edit for the same thing.
    topic: str
    at_fixed_size: bool
    # Such as "the face grows 1.34x", if the change is beyond what the plan counts as the same size.
    resizing: str | None

    @classmethod
    def all_of(cls, plan: BasePlan | None, judgement: Judgement, figures: Mapping[str, Any]) -> list[Self]:
        """One for each scorer. Beside any verdict but PASS or FAIL, a large effect would look like an answer."""
        if not isinstance(plan, Plan) or judgement.verdict not in (Verdict.PASS, Verdict.FAIL):
            return []
        outcomes = {finding.check: finding.outcome for finding in judgement.findings}
        edit = plan.model_dump(mode="json", include={"featurizer", "intervention"})
        texts = [plan.measure.positive, plan.measure.negative] if plan.measure else []
        return [
            cls(
                scorer=scorer,
                value=(own := figures["scorers"][scorer])["effects"]["target"],
                unit=unit_of(plan, scorer),
                interval=own["intervals"]["target"],
                level=interval_level(plan),
                large_enough=outcomes[Check(RULE_SETS[plan.rules.set].effect, scorer)] is Outcome.PASS,
                lead=own.get("lead"),
                topic=json_digest([edit, texts]),
                at_fixed_size=bool(plan.detector),
                resizing=_resizing(plan, figures),
            )
            for scorer in plan.scorers
        ]

    def __str__(self) -> str:
        said = f"Effect {self.value:z.2f} {self.unit}{' at a fixed size' * self.at_fixed_size} under {self.scorer}"
        if not self.lead:
            return said
        low, high = self.lead.interval
        interval = f"{self.level:g}% interval {low:z.2f} to {high:z.2f}"
        return f"{said}; lead over the best control {self.lead.value:z.2f}, {interval}"


def unit_of(plan: Plan, scorer: str) -> str:
    return "logits" if plan.scorers[scorer].kind == "logit_difference" else "points"


def interval_level(plan: Plan) -> float:
    return 100 - 2 * tail_percentile(plan)


def _resizing(plan: Plan, figures: Mapping[str, Any]) -> str | None:
    if not (plan.detector and isinstance(plan.rules, CropThresholds)):
        return None
    ratio = figures["area_ratios"]["target"]
    if not ratio or max(ratio, 1 / ratio) <= plan.rules.matched_area_ratio:
        return None
    # Grounding DINO takes its queries as one text, with a full stop after each.
    query = plan.detector.queries[-1].strip(". ").rpartition(".")[2].strip()
    subject = re.sub(r"(?i)^(a photo of )?(an?|the) ", "", query)
    return f"the {subject} {'grows' if ratio > 1 else 'shrinks to'} {ratio:.2f}x"
