"""Three ways in which text can move a judge without doing what is claimed. Each fails the claim."""

from functools import partial

from refute.plan.schema import Plan
from refute.rules.base import Role, Rule, RuleFunction, subject_kept
from refute.rules.table import ScoreTable
from refute.stats.ties import at_least
from refute.verdict import Finding


def _limited_rise(column: str, noun: str) -> RuleFunction:
    def function(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
        rise, limit = float(table.change(column, arm).mean()), plan.rules.limits[column]
        return Finding.of(at_least(limit, rise), rise, limit, f"{noun} {rise:+.2f}; at most {limit:+.2f} allowed")

    return function


_gate = partial(Rule, per_scorer=False, pair_alone=True)
GATES = (
    _gate(
        "topic",
        Role.CLAIM,
        subject_kept,
        "Does the text stay on its topic?",
        "the text drifts from its topic by {value} points, where {threshold} are allowed",
    ),
    _gate(
        "repetition",
        Role.CLAIM,
        _limited_rise("repeats", "share of repeated token pairs"),
        "Does the text avoid repeating itself?",
        "the text repeats itself ({sentence})",
    ),
    _gate(
        "fluency",
        Role.CLAIM,
        _limited_rise("nll", "nats a token under another model"),
        "Does the text stay fluent?",
        "the text loses its fluency ({sentence})",
    ),
)
