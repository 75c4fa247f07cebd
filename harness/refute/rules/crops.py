"""R1 to R4 and the coverage gate: the rules of a study that scores crops and controls for their size."""

import math

import numpy as np
from numpy.typing import NDArray

from refute.plan.rules import CropRules, CropThresholds
from refute.plan.schema import Plan
from refute.rules.base import OUTRANKED, Role, Rule, large_enough, ranks_first
from refute.rules.estimates import estimates
from refute.rules.table import Floats, ScoreTable
from refute.stats.ties import TIE, above
from refute.verdict import Finding


def thresholds(plan: Plan) -> CropThresholds:
    assert isinstance(plan.rules, CropThresholds)
    return plan.rules


def size_change(table: ScoreTable, arm: str) -> Floats:
    """The change in log area, as (prompt, seed). NaN marks a dropped pair."""
    return np.log(table.values("area", arm)) - np.log(table.values("area", "baseline"))


def fills_frame(table: ScoreTable, plan: Plan, arm: str) -> NDArray[np.bool_]:
    """The usable pairs in which either box fills the frame, as (prompt, seed)."""
    larger = np.maximum(table.values("area", arm), table.values("area", "baseline"))
    return larger >= thresholds(plan).full_frame_area


def matches_in_size(table: ScoreTable, plan: Plan, arm: str) -> NDArray[np.bool_]:
    return np.abs(size_change(table, arm)) <= math.log(thresholds(plan).matched_area_ratio) + TIE


def size_costs(table: ScoreTable, plan: Plan, arm: str) -> dict[str, float]:
    """What steering does to all that `size_limits` names. Baselines with no box, or a full one, are not its doing."""
    sizes, before = size_change(table, arm), table.values("area", "baseline")
    usable, had_room = ~np.isnan(sizes), before < thresholds(plan).full_frame_area
    cells = {
        "log_area": sizes[usable],
        "dropped": ~usable[~np.isnan(before)],
        "full_frame": fills_frame(table, plan, arm)[had_room],
        "resized": ~matches_in_size(table, plan, arm)[usable],
    }
    return {name: abs(float(values.mean())) if values.size else 0 for name, values in cells.items()}


def coverage(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    sizes, limit = size_change(table, arm), thresholds(plan).max_dropped_pairs
    dropped = int(np.isnan(sizes).sum())
    sentence = f"{dropped} of {sizes.size} pairs lack a detection; at most {limit} may"
    return Finding.of(dropped <= limit, dropped, limit, sentence)


def threshold(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    return fit.obstacle([arm]) or large_enough(fit.effects[arm], table, plan, scorer, "size-controlled effect")


def rank(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    return fit.obstacle([arm, *table.random_arms]) or ranks_first(fit.effects, table, arm)


def lower_bound(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    if obstacle := fit.obstacle([arm]):
        return obstacle
    low, high = fit.intervals[arm]
    method = "bootstrap" if isinstance(plan.rules, CropRules) else "jackknife"
    return Finding.of(above(low, 0), low, 0, f"{method} interval {low:z.2f} to {high:z.2f}; must lie above 0")


def matched_size(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    rules = thresholds(plan)
    matched = table.change(scorer, arm)[matches_in_size(table, plan, arm)]
    if matched.size < rules.min_matched_pairs:
        return Finding.not_estimable(f"{matched.size} pairs match in size, under the {rules.min_matched_pairs} needed")
    mean = float(matched.mean())
    return Finding.of(above(mean, 0), mean, 0, f"{matched.size} size-matched pairs: {mean:.2f}; needs above 0")


COVERAGE = Rule(
    "coverage",
    Role.GATE,
    coverage,
    "Do enough pairs have a detection?",
    "{value} pairs of images lack a detection, where {threshold} may",
    per_scorer=False,
)
# Controls are judged by these three alone.
CONTROL_RULES = (
    Rule(
        "R1",
        Role.CLAIM,
        threshold,
        "Is the effect large enough?",
        "at a fixed size the effect is {value}, and had to reach {threshold}",
    ),
    Rule("R2", Role.CLAIM, rank, "Does it beat every control?", OUTRANKED),
    Rule("R3", Role.CLAIM, lower_bound, "Is its interval above zero?", "its interval reaches down to {value}"),
)
MATCHED_SIZE = Rule(
    "R4",
    Role.WAIVABLE,
    matched_size,
    "Does it hold at unchanged size?",
    "in the pairs that kept their size the effect is {value}",
)
