"""Size-controlled effects with their intervals, as the published and the strict crop rules estimate them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from refute.plan.rules import CropRules, StrictCropRules
from refute.plan.schema import Plan
from refute.rules.table import Floats, ScoreTable
from refute.stats import jackknife, size_control
from refute.verdict import Finding

NO_VARIATION = "the change in area varies within no arm, in the table or in a resample of its prompts"
NO_AGREEMENT = "the two detectors do not measurably agree on which heads are larger"


@dataclass(frozen=True)
class Estimates:
    slope: float
    # By arm, for the arms that are estimable in the table and in every resample.
    effects: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    # Why size cannot be controlled at all, if it cannot.
    problem: str | None = None
    slope_interval: tuple[float, float] | None = None
    # (weighting, steered arm): the effects in the whole table, then in each resample of its prompts.
    resampled: Floats | None = None

    def obstacle(self, arms: Iterable[str]) -> Finding | None:
        """The finding of a rule that needs all of `arms`, if one of them is not estimable."""
        if self.problem:
            return Finding.not_estimable(f"{self.problem}, so size cannot be controlled")
        for arm in arms:
            if arm not in self.effects:
                return Finding.not_estimable(f"{arm} has too few usable pairs to be estimated in every resample")
        return None


def pair_changes(values: Floats) -> Floats:
    """Each steered arm minus its baseline, as (prompt, seed, steered arm)."""
    return values[:, :, 1:] - values[:, :, :1]


def estimates(table: ScoreTable, plan: Plan, scorer: str) -> Estimates:
    rules = plan.rules
    if isinstance(rules, StrictCropRules):
        return _instrumented(table, scorer, rules.lower_percentile)
    assert isinstance(rules, CropRules)
    return _bootstrapped(table, scorer, rules.resamples, rules.seed, rules.lower_percentile)


def fit_with_areas(
    table: ScoreTable, scorer: str, areas: Floats, weights: Floats, *, instrumented: bool
) -> size_control.Fit:
    sizes, instrument = _sizes(table, areas, instrumented=instrumented)
    return size_control.fit(pair_changes(table.columns[scorer]), sizes, weights, instrument)


def raw_means(changes: Floats, sizes: Floats, weights: Floats) -> Floats:
    """(weighting, steered arm): the mean change over the pairs that have a size."""
    usable = ~np.isnan(sizes)
    means: Floats = weights @ np.where(usable, changes, 0).sum(1) / np.maximum(weights @ usable.sum(1), 1)
    return means


def _sizes(table: ScoreTable, areas: Floats, *, instrumented: bool) -> tuple[Floats, Floats | None]:
    """The changes in log area, and their instrument."""
    sizes = pair_changes(np.log(areas))
    if not instrumented:
        return sizes, None
    second = np.where(np.isnan(sizes), np.nan, np.log(table.columns["area_2"][:, :, 1:]))
    return sizes, size_control.instrument_from(second)


@lru_cache(maxsize=1)
def _instrumented_sizes(table: ScoreTable) -> tuple[Floats, Floats | None]:
    """Every scorer has the same."""
    return _sizes(table, table.columns["area"], instrumented=True)


@lru_cache(maxsize=8)
def _bootstrapped(table: ScoreTable, scorer: str, resamples: int, seed: int, percentile: float) -> Estimates:
    prompts = len(table.prompts)
    weights = np.vstack([np.ones(prompts), size_control.bootstrap_weights(prompts, resamples, seed)])
    fit = fit_with_areas(table, scorer, table.columns["area"], weights, instrumented=False)
    if np.isnan(fit.slope).any():
        return Estimates(float(fit.slope[0]), {}, {}, NO_VARIATION)
    return _by_arm(table, fit, *size_control.percentile_interval(fit.effects[1:], percentile))


@lru_cache(maxsize=8)
def _instrumented(table: ScoreTable, scorer: str, percentile: float) -> Estimates:
    weights = jackknife.weights(len(table.prompts))
    changes, (sizes, instrument) = pair_changes(table.columns[scorer]), _instrumented_sizes(table)
    fit = size_control.fit(changes, sizes, weights, instrument)
    slope_interval = jackknife.ratio_interval(fit.rise, fit.run, percentile / 100)
    if slope_interval is None or np.isnan(fit.slope).any():
        return Estimates(np.nan, {}, {}, NO_AGREEMENT)
    # A slope that is extrapolated can make an effect out of nothing, so it may only ever lower one.
    both = (fit.effects, raw_means(changes, sizes, weights))
    low, high = np.min([jackknife.interval(effects, percentile / 100) for effects in both], axis=0)
    return _by_arm(table, replace(fit, effects=np.minimum(*both)), low, high, slope_interval)


def _by_arm(
    table: ScoreTable,
    fit: size_control.Fit,
    low: Floats,
    high: Floats,
    slope_interval: tuple[float, float] | None = None,
) -> Estimates:
    columns = zip(table.arms[1:], fit.effects[0].tolist(), low.tolist(), high.tolist(), strict=True)
    estimable = [row for row in columns if not math.isnan(row[2])]
    return Estimates(
        float(fit.slope[0]),
        {arm: effect for arm, effect, _, _ in estimable},
        {arm: (lower, upper) for arm, _, lower, upper in estimable},
        slope_interval=slope_interval,
        resampled=fit.effects,
    )
