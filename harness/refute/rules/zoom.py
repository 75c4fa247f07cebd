"""Whole images cannot support a claim whose scorer would pass a mere close-up."""

from collections.abc import Iterator

from refute.plan.schema import Plan
from refute.rules.base import Role, Rule, baseline_sd
from refute.rules.table import ScoreTable
from refute.stats.ties import at_least
from refute.verdict import Finding, Outcome


def zoom_alone(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    # In either sense: where enlarging lowers the score, shrinking raises it.
    moved = abs(float((table.values(plan.zoom_columns[scorer], "baseline") - table.values(scorer, "baseline")).mean()))
    least = plan.rules.least_effect(scorer, baseline_sd(table, scorer))
    sentence = f"a digital zoom of {plan.rules.zoom_area:g}x in area moves the score by {moved:.2f}"
    if at_least(moved, least):
        return Finding.not_estimable(
            f"{sentence}, so whole images cannot tell the effect from a close-up. "
            "Test crops, which `refute new --detect` sets up"
        )
    return Finding.of(True, moved, least, f"{sentence}; must stay under {least:.2f}")


def zoom_notes(table: ScoreTable, plan: Plan) -> Iterator[str]:
    if (study := plan.rules.zoom_left_to) and any(
        zoom_alone(table, plan, scorer, "target").outcome is not Outcome.PASS for scorer in plan.scorers
    ):
        yield f"a close-up alone would pass here, so the claim rests on the study {study}"


ZOOM = Rule("zoom", Role.NEEDED_TO_PASS, zoom_alone, "Would a mere close-up fail?", "{sentence}", pair_alone=True)
