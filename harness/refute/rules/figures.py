"""Reported and exploratory figures. None of them can change a verdict."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from pydantic import JsonValue

from refute.plan.rules import CropThresholds, StrictCropRules
from refute.plan.schema import Plan
from refute.rules import crops, mean_effect
from refute.rules.base import Figures, Rule, baseline_sd, false_positives, figure
from refute.rules.estimates import estimates, fit_with_areas, pair_changes, raw_means
from refute.rules.table import Floats, ScoreTable
from refute.stats import jackknife, size_control

# For the intervals that are drawn beside mean effects, which no rule uses.
DISPLAY_RESAMPLES = 2000
DISPLAY_PERCENTILES = (2.5, 97.5)


def mean_effect_figures(rules: Sequence[Rule], table: ScoreTable, plan: Plan) -> Figures:
    seed = mean_effect.thresholds(plan).seed
    weights = size_control.bootstrap_weights(len(table.prompts), DISPLAY_RESAMPLES, seed)
    scorers: Figures = {}
    for scorer in plan.scorers:
        resampled = weights @ pair_changes(table.columns[scorer]).mean(1) / len(table.prompts)
        intervals = np.percentile(resampled, DISPLAY_PERCENTILES, axis=0).T
        scorers[scorer] = {
            "effects": dict(mean_effect.mean_effects(table, scorer)),
            "intervals": dict(zip(table.arms[1:], intervals.tolist(), strict=True)),
            "lead": _lead(table, plan, np.vstack([[*mean_effect.mean_effects(table, scorer).values()], resampled])),
            "baseline_mean": float(table.values(scorer, "baseline").mean()),
            "false_positives": false_positives(rules, table, plan, scorer),
            **_breakdown(table, scorer, table.change(scorer, "target")),
        }
    return {"scorers": scorers, **_shared(table, plan, np.ones((len(table.prompts), len(table.seeds)), bool))}


def crop_figures(table: ScoreTable, plan: Plan) -> Figures:
    kept = ~np.isnan(crops.size_change(table, "target"))
    detected = ~np.isnan(table.columns["area"])
    full_frame = table.columns["area"] >= crops.thresholds(plan).full_frame_area
    scorers: Figures = {}
    for scorer in plan.scorers:
        fit, sd = estimates(table, plan, scorer), baseline_sd(table, scorer)
        scorers[scorer] = {
            "effects": dict(fit.effects),
            "intervals": {arm: list(interval) for arm, interval in fit.intervals.items()},
            "lead": None if fit.resampled is None else _lead(table, plan, fit.resampled),
            "raw_effect": figure(_mean(table.change(scorer, "target")[kept])),
            "slope": figure(fit.slope),
            "effect_in_sd": figure(fit.effects.get("target", np.nan) / sd) if sd > 0 else None,
            "false_positives": false_positives(crops.CONTROL_RULES, table, plan, scorer),
            **_breakdown(table, scorer, np.where(kept, table.change(scorer, "target"), np.nan)),
        }
    return {
        "scorers": scorers,
        **_shared(table, plan, kept),
        "coverage_per_prompt": {
            prompt: {"baseline": found[:, 0].mean(), "target": found[:, 1].mean(), "steered": found[:, 1:].mean()}
            for prompt, found in zip(table.prompts, detected, strict=True)
        },
        "area_ratios": {arm: figure(np.exp(_mean(crops.size_change(table, arm)))) for arm in table.arms[1:]},
        "matched_pairs": int(crops.matches_in_size(table, plan, "target").sum()),
        "full_frame_pairs": int(crops.fills_frame(table, plan, "target").sum()),
        "exploratory": {
            "failures_as_whole_images": _refit(table, plan, np.where(detected, table.columns["area"], 1.0)),
            "without_full_frame_pairs": _refit(table, plan, np.where(full_frame, np.nan, table.columns["area"])),
        },
    }


def strict_crop_figures(table: ScoreTable, plan: Plan) -> Figures:
    second = np.log(table.columns["area_2"])
    intervals = {scorer: estimates(table, plan, scorer).slope_interval for scorer in plan.scorers}
    return crop_figures(table, plan) | {
        "slope_intervals": {scorer: list(ends) if ends else None for scorer, ends in intervals.items()},
        "second_detector": {
            "coverage": float((~np.isnan(second)).mean()),
            "area_ratio": figure(np.exp(_mean(pair_changes(second)[:, :, 0]))),
        },
    }


def tail_percentile(plan: Plan) -> float:
    """What each interval of an effect leaves out on either side."""
    return plan.rules.lower_percentile if isinstance(plan.rules, CropThresholds) else DISPLAY_PERCENTILES[0]


def _lead(table: ScoreTable, plan: Plan, effects: Floats) -> JsonValue:
    """The target's effect minus the best control's. `effects` has the table's own in its first row, then resamples."""
    by_arm = dict(zip(table.arms[1:], effects.T, strict=True))
    if not table.random_arms or any(np.isnan(by_arm[arm]).any() for arm in ("target", *table.random_arms)):
        return None
    best = max(table.random_arms, key=lambda arm: by_arm[arm][0])
    leads, tail = by_arm["target"] - by_arm[best], tail_percentile(plan)
    if isinstance(plan.rules, StrictCropRules):
        ends = np.array(jackknife.interval(leads, tail / 100))
    else:
        ends = np.percentile(leads[1:], [tail, 100 - tail])
    return {"over": best, "value": float(leads[0]), "interval": ends.tolist()}


def _mean(values: Floats) -> float:
    present = values[~np.isnan(values)]
    return float(present.mean()) if present.size else np.nan


def _breakdown(table: ScoreTable, scorer: str, change: Floats) -> Figures:
    """The target's raw change by prompt and by seed."""
    return {
        "baseline_sd": figure(baseline_sd(table, scorer)),
        "per_prompt": {prompt: figure(_mean(row)) for prompt, row in zip(table.prompts, change, strict=True)},
        "per_seed": {str(seed): figure(_mean(row)) for seed, row in zip(table.seeds, change.T, strict=True)},
    }


def _shared(table: ScoreTable, plan: Plan, kept: np.ndarray) -> Figures:
    correlations: Figures = {}
    for first, second in combinations(plan.scorers, 2):
        changes = np.array([table.change(scorer, "target")[kept] for scorer in (first, second)])
        varies = kept.sum() > 1 and bool(np.ptp(changes, axis=1).all())
        correlations[f"{first}~{second}"] = figure(np.corrcoef(changes)[0, 1]) if varies else None
    drop = -float(table.change("subject", "target").mean()) if "subject" in table.columns else None
    return {"pairs": int(kept.sum()), "scorer_correlations": correlations, "subject_drop": drop}


def _refit(table: ScoreTable, plan: Plan, areas: Floats) -> JsonValue:
    """The target's size-controlled effect under other areas; None for a scorer that lacks the scores.

    `effects_as_ruled` is estimated as the rules do it: the strict ones cap an effect at its raw mean.
    """
    sizes, weights = pair_changes(np.log(areas)), np.ones((1, len(table.prompts)))
    is_strict = isinstance(plan.rules, StrictCropRules)
    effects: Figures = {}
    as_ruled: Figures = {}
    for scorer in plan.scorers:
        changes = pair_changes(table.columns[scorer])
        fitted = fit_with_areas(table, scorer, areas, weights, instrumented=is_strict).effects[0, 0]
        fitted = np.nan if np.isnan(changes[~np.isnan(sizes)]).any() else fitted
        cap = raw_means(changes, sizes, weights)[0, 0] if is_strict else np.inf
        effects[scorer], as_ruled[scorer] = figure(fitted), figure(np.minimum(fitted, cap))
    return {"pairs": int((~np.isnan(sizes[:, :, 0])).sum()), "effects": effects, "effects_as_ruled": as_ruled}
