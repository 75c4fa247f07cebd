"""What the strict rules add to a crop study: gates that stop it where size could decide the verdict."""

from dataclasses import replace

import numpy as np

from refute.plan.rules import StrictCropRules
from refute.plan.schema import Plan
from refute.rules import crops
from refute.rules.base import SUBJECT_LOST, Role, Rule, baseline_sd, subject_kept
from refute.rules.crops import fills_frame, size_change, threshold
from refute.rules.estimates import estimates
from refute.rules.table import ScoreTable
from refute.stats.ties import at_least
from refute.verdict import Finding, Outcome

NO_PAIRS = Finding.not_estimable("no pair has a detection in both images")


def thresholds(plan: Plan) -> StrictCropRules:
    assert isinstance(plan.rules, StrictCropRules)
    return plan.rules


def area_ratio(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    """The further the target moves size, the more any error in the slope is multiplied."""
    sizes, limit = size_change(table, arm), thresholds(plan).max_area_ratio
    if np.isnan(sizes).all():
        return NO_PAIRS
    ratio = float(np.exp(np.nanmean(sizes)))
    sentence = f"the area changes {ratio:.2f}x; must stay within {1 / limit:.2f}x to {limit:.2f}x"
    return Finding.of(at_least(limit, ratio) and at_least(ratio, 1 / limit), ratio, limit, sentence)


def full_frame(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    """A box that fills the frame cannot grow, so it hides any zoom."""
    pairs, limit = int((~np.isnan(size_change(table, arm))).sum()), thresholds(plan).max_full_frame_share
    if not pairs:
        return NO_PAIRS
    full = int(fills_frame(table, plan, arm).sum())
    sentence = f"a box fills the frame in {full} of {pairs} pairs; at most {100 * limit:g}% may"
    return Finding.of(at_least(limit, full / pairs), full / pairs, limit, sentence)


def size_margin(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    """R1 must come out the same at every plausible slope, and at every plausible amount of zoom."""
    fitted = threshold(table, plan, scorer, arm)
    if fitted.outcome is Outcome.NOT_ESTIMABLE:
        return fitted
    fit, rules = estimates(table, plan, scorer), thresholds(plan)
    assert fit.slope_interval
    slopes = np.array([*fit.slope_interval, rules.slope_margin * fit.slope])
    scores, sizes = table.change(scorer, arm), size_change(table, arm)
    usable = ~np.isnan(sizes)
    # Pairs that fill the frame may show none of the zoom. Then all that was seen of it belongs to the others.
    free = max(int((usable & ~fills_frame(table, plan, arm)).sum()), 1)
    zooms = sizes[usable].sum() / np.array([usable.sum(), free])
    raw, least = scores[usable].mean(), rules.least_effect(scorer, baseline_sd(table, scorer))
    effects = raw - np.outer(slopes, zooms)
    # Size may be hiding an effect. That is believed only if some pairs kept their size, to show it.
    spans_no_change = sizes[usable].min() <= 0 <= sizes[usable].max()
    low, high = min(effects.min(), raw), min(effects.max(), np.inf if spans_no_change else raw)
    sentence = (
        f"allowing for errors in size, the effect is {low:.2f} to {high:.2f}; must stay on one side of {least:.2f}"
    )
    nearest = low if fitted.outcome is Outcome.PASS else high
    return Finding.of(at_least(low, least) == at_least(high, least), nearest, least, sentence)


GATES = (
    Rule(
        "area_ratio",
        Role.GATE,
        area_ratio,
        "Does size change little?",
        "the subject's area changes {value}x, which is too much for size to be held fixed",
        per_scorer=False,
    ),
    Rule(
        "full_frame",
        Role.GATE,
        full_frame,
        "Do few boxes fill the frame?",
        "the subject fills the frame too often for a zoom to show",
        per_scorer=False,
    ),
    Rule(
        "size_margin",
        Role.GATE,
        size_margin,
        "Is the result safe from errors in size?",
        "errors in measuring size could put the effect on either side of the {threshold} that it needs",
    ),
)
SUBJECT = Rule("R5", Role.CLAIM, subject_kept, "Does the subject survive?", SUBJECT_LOST, per_scorer=False)
MATCHED_SIZE = replace(crops.MATCHED_SIZE, role=Role.NEEDED_TO_PASS)
