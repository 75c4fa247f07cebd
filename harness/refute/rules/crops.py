"""R1 to R4 and the coverage gate: the rules of a study that scores crops and controls for their size."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from refute.plan.rules import CropRules
from refute.plan.schema import Plan
from refute.rules.base import Role, Rule, large_enough, ranks_first
from refute.scores import Floats, ScoreTable
from refute.stats import size_control
from refute.stats.ties import TIE, above
from refute.verdict import Finding


@dataclass(frozen=True)
class Estimates:
    slope: float
    # By arm, for the arms that are estimable in the table and in every resample.
    effects: dict[str, float]
    intervals: dict[str, tuple[float, float]]

    def obstacle(self, arms: list[str]) -> Finding | None:
        """The finding of a rule that needs all of `arms`, if one of them is not estimable."""
        if np.isnan(self.slope):
            return Finding.not_estimable(
                "the change in area varies within no arm, so size cannot be controlled"
            )
        for arm in arms:
            if arm not in self.effects:
                return Finding.not_estimable(
                    f"{arm} has too few usable pairs to be estimated in every resample"
                )
        return None


def thresholds(plan: Plan) -> CropRules:
    assert isinstance(plan.rules, CropRules)
    return plan.rules


def pair_changes(values: Floats) -> Floats:
    """Each steered arm minus its baseline, as (prompt, seed, steered arm)."""
    return values[:, :, 1:] - values[:, :, :1]


def size_change(table: ScoreTable, arm: str) -> Floats:
    """The change in log area, as (prompt, seed). NaN marks a dropped pair."""
    return np.log(table.values("area", arm)) - np.log(table.values("area", "baseline"))


def estimates(table: ScoreTable, plan: Plan, scorer: str) -> Estimates:
    rules = thresholds(plan)
    return _estimates(table, scorer, rules.resamples, rules.seed, rules.lower_percentile)


@lru_cache(maxsize=8)
def _estimates(table: ScoreTable, scorer: str, resamples: int, seed: int, percentile: float) -> Estimates:
    prompts = len(table.prompts)
    weights = np.vstack([np.ones(prompts), size_control.bootstrap_weights(prompts, resamples, seed)])
    sizes = pair_changes(np.log(table.columns["area"]))
    fit = size_control.fit(pair_changes(table.columns[scorer]), sizes, weights)
    low, high = np.percentile(fit.effects[1:], [percentile, 100 - percentile], axis=0)
    estimable = [(arm, at) for at, arm in enumerate(table.arms[1:]) if not np.isnan(low[at])]
    return Estimates(
        float(fit.slope[0]),
        {arm: float(fit.effects[0, at]) for arm, at in estimable},
        {arm: (float(low[at]), float(high[at])) for arm, at in estimable},
    )


def coverage(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    sizes, limit = size_change(table, arm), thresholds(plan).max_dropped_pairs
    dropped = int(np.isnan(sizes).sum())
    sentence = f"{dropped} of {sizes.size} pairs lack a detection; at most {limit} may"
    return Finding.of(dropped <= limit, dropped, limit, sentence)


def threshold(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    return fit.obstacle([arm]) or large_enough(
        fit.effects[arm], table, plan, scorer, "size-controlled effect"
    )


def rank(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    return fit.obstacle([arm, *table.random_arms]) or ranks_first(fit.effects, table, arm)


def lower_bound(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    fit = estimates(table, plan, scorer)
    if obstacle := fit.obstacle([arm]):
        return obstacle
    low, high = fit.intervals[arm]
    return Finding.of(above(low, 0), low, 0, f"bootstrap interval {low:.2f} to {high:.2f}; must lie above 0")


def matched_size(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    rules = thresholds(plan)
    matched = table.change(scorer, arm)[
        np.abs(size_change(table, arm)) <= np.log(rules.matched_area_ratio) + TIE
    ]
    if matched.size < rules.min_matched_pairs:
        return Finding.not_estimable(
            f"{matched.size} pairs match in size, under the {rules.min_matched_pairs} needed; not counted"
        )
    mean = float(matched.mean())
    return Finding.of(
        above(mean, 0), mean, 0, f"{matched.size} size-matched pairs: {mean:.2f}; needs above 0"
    )


COVERAGE = Rule("coverage", Role.GATE, coverage, per_scorer=False)
# Controls are judged by these three alone.
CONTROL_RULES = (
    Rule("R1", Role.CLAIM, threshold),
    Rule("R2", Role.CLAIM, rank),
    Rule("R3", Role.CLAIM, lower_bound),
)
MATCHED_SIZE = Rule("R4", Role.WAIVABLE, matched_size)
