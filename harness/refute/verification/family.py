"""Holm-adjusted rank p-values over the studies that were sealed as one family.

No verdict waits for this. A plan is refused unless it has enough controls for rank 1 to survive the
adjustment whatever the other members find, so each PASS can be rechecked from its own run folder.
"""

from dataclasses import dataclass
from pathlib import Path

from refute.base.errors import PlanError, ReceiptError
from refute.plan.rules import Family
from refute.plan.sealing import SealedPlan, open_sealed
from refute.receipts.runs import latest_run
from refute.rules.judge import RULE_SETS
from refute.stats.rates import holm
from refute.verdict import Verdict
from refute.verification.run import verify_run


@dataclass(frozen=True)
class Member:
    study: str
    verdict: Verdict
    p: float
    adjusted_p: float


def adjust(root: Path, study: str, artifacts: Path) -> tuple[Family, list[Member]]:
    family = open_sealed(root, study).scored_plan.rules.family
    if not family:
        raise PlanError(f"{study} is in no family. Its plan would name one in [rules.family].")
    if study not in family.members:
        raise PlanError(f"{study} is not among its own rules.family.members")
    results = []
    for name in family.members:
        sealed = open_sealed(root, name)
        stated = sealed.scored_plan.rules.family
        if not stated or (set(stated.members), stated.alpha) != (set(family.members), family.alpha):
            raise PlanError(f"{study} counts {name} in its family, but the plan of {name} states another")
        results.append(_rank_p(sealed, artifacts))
    adjusted = holm([p for _, p in results])
    return family, [Member(name, *one, p) for name, one, p in zip(family.members, results, adjusted, strict=True)]


def _rank_p(sealed: SealedPlan, artifacts: Path) -> tuple[Verdict, float]:
    """From the worst rank under any scorer. A study with no rank has p = 1, and so helps no other."""
    run = latest_run(artifacts, sealed)
    if not run:
        return Verdict.NO_VERDICT, 1.0
    checked = verify_run(run)
    if checked.problems:
        raise ReceiptError(f"{run} is not intact: {checked.problems[0]}")
    receipt = checked.receipt
    if receipt.verdict not in (Verdict.PASS, Verdict.FAIL):
        return receipt.verdict, 1.0
    rule = RULE_SETS[sealed.scored_plan.rules.set].rank
    ranks = [finding.value for finding in receipt.findings if finding.rule == rule and finding.value]
    return receipt.verdict, max(ranks) / (sealed.scored_plan.controls.count + 1) if ranks else 1.0
