"""What rule sets are made of, and the rules that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

import numpy as np
from pydantic import JsonValue

from refute.plan.schema import Plan
from refute.rules.table import ScoreTable
from refute.stats.ties import above, at_least, rank
from refute.verdict import Finding, Outcome

# (table, plan, scorer, arm). The arm is judged as if it were the claimed feature.
RuleFunction = Callable[[ScoreTable, Plan, str, str], Finding]
Figures = dict[str, JsonValue]
OUTRANKED = "it comes in place {value} among its controls, and had to come first"
SUBJECT_LOST = "the images lose {value} points of likeness to their prompts, where {threshold} are allowed"


class Role(Enum):
    GATE = auto()  # if it fails: INCONCLUSIVE
    VALIDITY = auto()  # if it fails: INVALID
    CLAIM = auto()  # if it fails, the claim fails under that scorer
    WAIVABLE = auto()  # as CLAIM, but not counted where it is not estimable
    NEEDED_TO_PASS = auto()  # as WAIVABLE, but where it is not estimable a PASS becomes INCONCLUSIVE


@dataclass(frozen=True)
class Rule:
    name: str
    role: Role
    function: RuleFunction
    # What it asks, in plain words.
    question: str
    # What its failure means, as a clause. It may name the finding's {value}, {threshold} and {sentence}.
    failure: str
    per_scorer: bool = True
    # Whether the baseline and the target are all that it reads, so that it can end a study early.
    pair_alone: bool = False


@dataclass(frozen=True)
class RuleSet:
    rules: Sequence[Rule]
    # What is reported beside the verdict and decides nothing.
    figures: Callable[[ScoreTable, Plan], Figures]
    # The rules whose values are the target's effect, and its rank.
    effect: str = "P1"
    rank: str = "P2"


@lru_cache(maxsize=8)
def baseline_sd(table: ScoreTable, scorer: str) -> float:
    """Over the baselines that have a detection, where the study detects."""
    scores = table.values(scorer, "baseline")
    if "area" in table.columns:
        scores = scores[~np.isnan(table.values("area", "baseline"))]
    return float(scores.std(ddof=1)) if scores.size > 1 else float("nan")


def large_enough(effect: float, table: ScoreTable, plan: Plan, scorer: str, noun: str) -> Finding:
    threshold = plan.rules.least_effect(scorer, baseline_sd(table, scorer))
    if not above(threshold, 0):
        return Finding.not_estimable("baseline scores do not vary, so a threshold in SDs has no size")
    sentence = f"{noun} {effect:.2f}; needs at least {threshold:.2f}"
    return Finding.of(at_least(effect, threshold), effect, threshold, sentence)


def ranks_first(effects: Mapping[str, float], table: ScoreTable, arm: str) -> Finding:
    rivals = {rival: effects[rival] for rival in table.random_arms if rival != arm}
    place = rank(effects[arm], list(rivals.values()))
    sentence = f"rank {place} of {len(rivals) + 1}; needs rank 1"
    if rivals:
        best = max(rivals, key=rivals.__getitem__)
        sentence += f" (best control: {best}, {rivals[best]:.2f})"
    return Finding.of(place == 1, place, 1, sentence)


def subject_kept(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    drop, limit = -float(table.change("subject", arm).mean()), plan.rules.max_subject_drop
    assert limit is not None
    return Finding.of(at_least(limit, drop), drop, limit, f"subject drop {drop:.2f}; at most {limit:.2f} allowed")


def meets_all(rules: Sequence[Rule], table: ScoreTable, plan: Plan, scorer: str, arm: str) -> bool:
    return all(rule.function(table, plan, scorer, arm).outcome is Outcome.PASS for rule in rules)


def false_positives(rules: Sequence[Rule], table: ScoreTable, plan: Plan, scorer: str) -> list[JsonValue]:
    """The random features that would pass, each against the others."""
    return [arm for arm in table.random_arms if meets_all(rules, table, plan, scorer, arm)]


def figure(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None
